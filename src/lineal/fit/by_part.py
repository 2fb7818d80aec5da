"""Any fit's predictions beside what was observed, a part of a source at a time.

Smearing, calibration and scores are all built on this, so they serve every model, and fits by group too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from lineal.fit.prediction import Interval
from lineal.formula.terms import sides
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.design import require_columns
from lineal.rows.new_rows import read_new
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.solvers.responses import with_trials
from lineal.sources.source import Needs, Run, Source, Table

if TYPE_CHECKING:
    from lineal.fit.base import Fit

S = TypeVar("S")

_ROWS_A_PART = 2**18


class Observed(NamedTuple):
    """What some rows hold. A row that lacks any of it has NaN there."""

    y: Array  # A row per response; of successes and failures, the share of successes.
    precisions: Array  # Precision weights, and trials.
    sampling: Array  # Sampling weights.
    counts: Array

    @property
    def weights(self) -> Array:
        """What each row counts for in a sum."""
        return self.precisions * self.sampling * self.counts

    def response(self, outcome: int) -> Array:
        """Several quantiles share one response."""
        y: Array = self.y[outcome % len(self.y)]
        return y


@dataclass(frozen=True, eq=False)
class ByPart:
    """A fit without its rows, and the columns that it reads of one source. It can go to a worker."""

    fit: Fit
    observer: Reader  # Of the responses and the weights alone.
    needs: Needs
    settings: Mapping[str, Any]  # Further arguments of `predict`.
    suffixes: list[str]  # For each outcome, what the names of its columns end in.
    has_trials: bool

    @staticmethod
    def of(fit: Fit, source: Source, *, responses: bool, **settings: Any) -> ByPart:
        example = fit._example
        encoding = example.encoding
        numbers = example._known_reader(source, responses=False, weights=True).numbers
        named = tuple((name, numbers[name]) for name in ("weights", "sampling_weights", "counts") if name in numbers)
        if (responses, named) not in example._readers:
            alone = replace(encoding, text=f"{sides(encoding.text)[0].text} ~ 1", dot=(), keys={}, fills=None)
            observed = encoding.formula.responses if responses else ()
            example._readers[responses, named] = Reader(alone, observed, (), dict(named))
        observer = example._readers[responses, named]
        needs = {**observer.needs, **fit._needs(source, responses=False, weights=True)}
        require_columns(needs, source)
        labels = getattr(example, "labels", encoding.responses)
        suffixes = [f"_{label}" for label in labels] if len(labels) > 1 else [""]
        return ByPart(fit._for_workers, observer, needs, settings, suffixes, len(encoding.responses) > len(labels))

    def predicted(self, part: Table, interval: Interval = None, level: float = 0.95) -> pl.DataFrame:
        """The model's own `predict`, on the scale of the formula's left side."""
        return serial.concat(each for _, each in self.fit.predict_batches(part, interval, level, **self.settings))

    def values(self, predicted: pl.DataFrame) -> Array:
        """The predictions, with a row for each outcome."""
        return np.array([predicted[f"prediction{suffix}"].to_numpy() for suffix in self.suffixes], dtype=float)

    def observed(self, part: Table) -> Observed:
        pieces = []
        for new in read_new(self.observer, part, self.fit.tally, extended=False):
            rows = with_trials(new.rows) if self.has_trials else new.rows
            ones = np.ones(len(rows))
            weights, sampling, counts = (rows.numbers.get(n, ones) for n in ("weights", "sampling_weights", "counts"))
            precisions = weights / np.where(sampling > 0, sampling, 1)
            y = np.where(np.isfinite(rows.response), rows.response, np.nan)
            pieces.append(np.array([new.for_every_row(each) for each in (*y, precisions, sampling, counts)]))
        columns = np.hstack(pieces)
        return Observed(columns[:-3], *columns[-3:])

    def members(self, part: Table) -> Codes:
        """Which of a fit's groups or windows serves each row. A single fit is its own member 0."""
        return self.fit._members_of(part)

    def in_new_group(self, predicted: pl.DataFrame) -> Mask:
        """The rows for which a multilevel model does not know, or was told to leave out, a group's effect."""
        if self.fit.for_population or self.settings.get("population"):
            return np.ones(predicted.height, dtype=bool)
        found = np.zeros(predicted.height, dtype=bool)
        if self.fit.encoding.formula.random:
            for text in serial.unique(predicted["status"]):
                if "new group of" in text:
                    found |= (predicted["status"] == text).to_numpy()
        return found

    def for_population(self) -> ByPart | None:
        """The same without the groups' effects; None unless this is a multilevel model that uses them."""
        example = self.fit._example
        if example.for_population or not example._population().for_population:
            return None
        if example is self.fit:
            return replace(self, fit=self.fit._population())
        return replace(self, settings={"population": True})

    @property
    def run(self) -> Run:
        return replace(run_of(self.fit.options), batch_rows=max(_ROWS_A_PART, self.fit._rows_together))

    def reduce(self, source: Source, summarise: Callable[[Table], S], merge: Callable[[S, S], S]) -> S:
        return source.reduce(self.needs, summarise, merge, self.run)
