"""One pass over the residuals of a fit, from which its checks and its plots take what they need."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lineal.fit.base import Fit
from lineal.fit.prediction import Columns, map_batches
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.design import require_columns
from lineal.rows.grouping import Subset, taken
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.sources.source import Needs, Source, Table

K = TypeVar("K", bound=Hashable)
S = TypeVar("S")
Membership = tuple[Needs, Callable[[Table], Codes]]  # The columns that tell which fit each row belongs to, and how.


@dataclass(frozen=True, eq=False)
class Residuals:
    """A batch of rows, with the `columns` that `augment`, or another method of the fit, gives for them."""

    member: int  # Which of the fits this is.
    fit: Fit
    reader: Reader
    new: NewRows
    columns: Columns
    part: Table  # The batch was read from this table, whose rows have the `part_positions` in the source.
    part_positions: Codes

    @property
    def suffixes(self) -> list[str]:
        """How the names of each outcome's columns end: "" for a single outcome, or else such as "_y1" or "_0.9"."""
        return [name.removeprefix("residual") for name in self.columns if name.startswith("residual")]

    @property
    def places(self) -> Codes:
        """Where each row of the batch is in `part`."""
        return self.new.rows.position - self.part.start

    def used(self, suffix: str) -> Mask:
        """The rows that a fit would use, and that have a residual for this outcome."""
        used = self.new.complete & np.isfinite(self.columns[f"residual{suffix}"])
        weights = self.new.rows.total_weights
        return used if weights is None else used & (weights > 0)


def reduce_residuals(
    fits: Mapping[int, Fit],
    source: Source,
    summarise: Callable[[Residuals], dict[K, S]],
    merge: Callable[[S, S], S],
    membership: Membership | None = None,
    columns: Callable[[Fit, NewRows], Columns] = lambda fit, new: fit._augment(new),
    also: Needs | None = None,
) -> dict[K, S]:
    """Summarise each batch under any keys, and merge the summaries that share a key, in the order of the rows.

    `fits` holds one fit, or several fits of one model with a `membership` that gives each row's key in `fits`.
    `also` names further columns for each batch's `part` to have.
    """
    fits = {k: fit._detached() if membership else fit._for_rows_of(source) for k, fit in fits.items()}
    readers = {k: fit._reader(source, responses=True, weights=True) for k, fit in fits.items()}
    first = next(iter(fits))
    needs = {**(also or {}), **readers[first].needs, **(membership[0] if membership else {})}
    responses = [name for node in fits[first].encoding.formula.responses for name in node.columns]
    require_columns([*needs, *responses], source)
    kinds = {name: source.kind(name) for name in needs}

    def rows_of_each_fit(part: Table) -> Iterator[tuple[int, Table, Codes]]:
        if membership is None:
            yield first, part, np.arange(part.start, part.start + part.rows)
            return
        codes = membership[1](part)
        for k in fits:
            if len(places := np.flatnonzero(codes == k)):
                yield k, Subset(taken(part, places), kinds), part.start + places

    def merged(earlier: dict[K, S], later: dict[K, S]) -> dict[K, S]:
        return earlier | {key: merge(earlier[key], each) if key in earlier else each for key, each in later.items()}

    def on_rows(k: int, table: Table, positions: Codes) -> dict[K, S]:
        fit = fits[k]

        def on_batch(new: NewRows) -> dict[K, S]:
            return summarise(Residuals(k, fit, readers[k], new, columns(fit, new), table, positions))

        summaries = map_batches(
            on_batch, readers[k], table, fit.tally, fit.options.threads, fit._is_extended, fit._rows_together
        )
        return functools.reduce(merged, summaries, {})

    def on_part(part: Table) -> dict[K, S]:
        return functools.reduce(merged, (on_rows(*each) for each in rows_of_each_fit(part)), {})

    run = run_of(fits[first].options)
    run = replace(run, batch_rows=max(run.batch_rows, fits[first]._rows_together))
    return source.reduce(needs, on_part, merged, run)
