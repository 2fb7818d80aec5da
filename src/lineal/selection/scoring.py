"""One fold of a comparison: each model fitted to the training rows, and all scored in one pass over the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.smearing import Smearing, smearing_over
from lineal.formula.scales import InverseTransform
from lineal.grouped.many import ManyFits
from lineal.inference.held_out import Ranking
from lineal.numerics.arrays import Array, Mask
from lineal.rows.design import rows_of
from lineal.rows.reader import Reader
from lineal.runtime import serial
from lineal.selection.candidates import Candidate
from lineal.selection.options import HeldOutLoss
from lineal.solvers.responses import with_trials
from lineal.sources.selection import Chosen, narrowed, selected
from lineal.sources.source import Needs, Run, Source, Table

_LARGEST = 1e70  # Squares of the squares of larger errors could overflow.


class Observed(NamedTuple):
    """The response on the common scale, and what each row counts for."""

    y: Array
    weights: Array  # Times the counts.
    counts: Array


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit to a fold's training rows, as it predicts on the common scale."""

    candidate: Candidate
    fit: Fit
    needs: Needs  # By the pool's names.
    column: str  # Which of the fit's predictions is scored.
    inverse: InverseTransform
    smearing: Smearing | None = None

    def __call__(self, part: Table) -> tuple[Array, pl.Series]:
        """Each row's prediction on the common scale, and its status."""
        rows = narrowed(part, {name: pooled for name, pooled in self.candidate.columns.items() if pooled in self.needs})
        answer = serial.concat(each for _, each in self.fit.predict_batches(rows))
        smearing = None
        if self.smearing is not None:
            is_new_group = answer["status"].str.contains("new group of").to_numpy()
            smearing = self.smearing.of_rows(0, self.fit._members_of(rows), is_new_group)
        with np.errstate(over="ignore"):
            prediction = self.inverse(answer[self.column].to_numpy(), smearing)
        if (too_large := np.abs(prediction) > _LARGEST).any():
            row = int(too_large.argmax())
            raise LinealError(
                f"{self.candidate.name} predicts {prediction[row]:g} for {part.place(row)}, which is too large to "
                "score. Leave out that model, or that row."
            )
        return prediction, answer["status"]


@dataclass(frozen=True, eq=False)
class Score:
    """Sums over the held-out rows that every model predicts."""

    n: float
    weight: float
    losses: Array  # Per model.
    unpredicted: tuple[Counter[str], ...]  # Per model: how many rows it could not predict, by status.
    rankings: tuple[Ranking, ...] = ()  # Per model, if they predict chances.

    def merge(self, later: Score) -> Score:
        unpredicted = tuple(a + b for a, b in zip(self.unpredicted, later.unpredicted, strict=True))
        rankings = tuple(map(Ranking.merge, self.rankings, later.rankings)) or self.rankings or later.rankings
        return Score(self.n + later.n, self.weight + later.weight, self.losses + later.losses, unpredicted, rankings)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Trains each candidate on some rows of the pool, and sums the loss of its predictions over others."""

    pool: Source
    reader: Reader  # Of the common response, with its weights and counts.
    columns: Mapping[str, str]  # From the reader's names to the pool's.
    loss: HeldOutLoss
    run: Run

    def smears(self, candidate: Candidate, inverse: InverseTransform) -> bool:
        """Whether predictions need Duan's smearing.

        Squared error and deviance reward the mean, and the exponential of a mean is not a mean.
        """
        return inverse.curve is not None and self.loss.metric in ("squared", "deviance") and not candidate.quantiles

    def trained(self, candidate: Candidate, inverse: InverseTransform, needs: Needs, training: Chosen) -> Predictor:
        rows = selected(self.pool, candidate.columns, training)
        fit = candidate.fit(rows, self.run)
        column = f"prediction_{self.loss.tau}" if len(candidate.quantiles) > 1 else "prediction"
        smearing = None
        if self.smears(candidate, inverse):
            smearing = smearing_over(fit, rows, len(fit) if isinstance(fit, ManyFits) else 1, [inverse])
        return Predictor(candidate, fit, needs, column, inverse, smearing)

    def score(self, predictors: Sequence[Predictor], held_out: Chosen) -> Score:
        """One pass over the held-out rows, for all models."""
        observed = partial(_observed, self.reader, self.columns)
        loss = self.loss

        def summarise(part: Table) -> Score:
            if not part.rows:
                return Score(0.0, 0.0, np.zeros(len(predictors)), tuple(Counter() for _ in predictors))
            y, weights, counts = observed(part)
            answers = [predict(part) for predict in predictors]
            predictions = np.array([prediction for prediction, _ in answers])
            lost = np.isnan(predictions)
            kept = ~lost.any(axis=0)
            reasons = tuple(_tallied(status, rows) for (_, status), rows in zip(answers, lost, strict=True))
            losses = loss(y[kept], predictions[:, kept]) @ weights[kept]
            rankings = [Ranking.of(y[kept], each[kept], weights[kept]) for each in predictions if loss.ranks]
            return Score(float(counts[kept].sum()), float(weights[kept].sum()), losses, reasons, tuple(rankings))

        needs = {self.columns[name]: role for name, role in self.reader.needs.items()}
        for predictor in predictors:
            # A column that anyone uses as a label is read as one.
            needs |= {name: role for name, role in predictor.needs.items() if needs.get(name) != "label"}
        batch_rows = max(self.run.batch_rows, *(predictor.fit._rows_together for predictor in predictors))
        source = selected(self.pool, {name: name for name in needs}, held_out)
        return source.reduce(needs, summarise, Score.merge, replace(self.run, batch_rows=batch_rows))


def _observed(reader: Reader, columns: Mapping[str, str], part: Table) -> Observed:
    table = narrowed(part, {name: columns[name] for name in reader.needs})
    (raw,) = reader.raw(table, table.rows)
    rows = with_trials(rows_of(reader, raw, table))
    ones = np.ones(table.rows)
    weights = ones if rows.total_weights is None else rows.total_weights
    return Observed(rows.y[0], weights, ones if rows.counts is None else rows.counts)


def _tallied(status: pl.Series, rows: Mask) -> Counter[str]:
    """How many of these rows have each status."""
    return Counter(dict(status.filter(rows).value_counts().rows())) if rows.any() else Counter()
