"""The moments of each fold of a cross-validation, from one pass, and the curve of held-out errors."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Literal

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.rows.folds import Folds
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel, kept_threads
from lineal.schema import saved
from lineal.solvers.moments import Moments

_MANY_COLUMNS = 256
_HELD_CELLS = 5 * 2**20


@dataclass(frozen=True, eq=False)
class FoldMoments:
    """The moments of each fold. They give every split's fit and its held-out error, without another pass."""

    folds: Folds
    each: dict[int, Moments]  # Of the folds that have rows.

    def merge(self, later: FoldMoments) -> FoldMoments:
        both = {k: moments.merge(later.each[k]) for k, moments in self.each.items() if k in later.each}
        return FoldMoments(self.folds, self.each | later.each | both)

    @functools.cached_property
    def _onward(self) -> dict[int, Moments]:
        """For each fold, the moments of it and of all later ones."""
        backwards = sorted(self.each, reverse=True)
        return dict(zip(backwards, accumulate((self.each[k] for k in backwards), Moments.merge), strict=True))

    @property
    def total(self) -> Moments:
        return self._onward[min(self.each)]

    def splits(self) -> Iterator[tuple[Moments, Moments]]:
        """The moments of each split's training rows and held-out rows.

        Training moments are sums of other folds: taking a fold from the total would lose digits to its outliers.
        """
        present = self.folds.used(self.each)
        tested = self.folds.tested(present)
        before: list[Moments] = []
        for k, following in zip_longest(present, present[1:]):
            after = [] if following is None or self.folds.is_forward else [self._onward[following]]
            if k in tested:
                yield functools.reduce(Moments.merge, before + after), self.each[k]
            if following is not None:
                before = [functools.reduce(Moments.merge, [*before, self.each[k]])]


def fold_moments(stream: RowStream, folds: Folds) -> FoldMoments:
    """Find the moments of each fold, in one pass."""

    def summarise(rows: Rows) -> FoldMoments:
        by_fold = rows.split(folds.of(rows))
        return FoldMoments(folds, {k: Moments.of(fold, overwrite=True) for k, fold in by_fold.items()})

    width = stream.encoding.fixed.width
    if width >= _MANY_COLUMNS and stream.design.source.is_in_memory:
        by_fold = _fold_by_fold(stream, folds)
    else:  # Each fold of a batch needs enough rows to outweigh the handling of its square matrix.
        by_fold = stream.reduce(summarise, FoldMoments.merge, least=8 * folds.count * width)
    for moments in by_fold.each.values():
        moments.require_in_range()
    return by_fold


@kept_threads()
def _fold_by_fold(stream: RowStream, folds: Folds) -> FoldMoments:
    """The threads share out the folds of the same rows. With rows of its own, each would hold a matrix per fold."""
    each: dict[int, Moments] = {}
    waiting: dict[int, list[Rows]] = {}

    def summed(k: int) -> tuple[int, Moments]:
        moments = Moments.of(Rows.join(waiting.pop(k)), overwrite=True)
        return k, each[k].merge(moments) if k in each else moments

    def gather(held: int, rows: Rows) -> int:
        for k, fold in rows.split(folds.of(rows)).items():
            waiting.setdefault(k, []).append(fold)
        cells = len(rows) * len(rows.joint.vectors)
        if held + 2 * cells <= _HELD_CELLS:  # There is room for another batch.
            return held + cells
        each.update(in_parallel(summed, list(waiting), stream.design.run.threads))
        return 0

    stream.fold(gather, 0)
    each.update(in_parallel(summed, list(waiting), stream.design.run.threads))
    return FoldMoments(folds, each)


@saved("error_curve", "error std_error method")
@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The held-out mean squared error of each candidate model, simplest first, and how it was measured."""

    error: Array
    std_error: Array
    method: str

    @staticmethod
    def of(squares: Sequence[Array], weights: Sequence[float], folds: Folds) -> ErrorCurve:
        """From each split's weighted sums of squared errors, one per candidate, and its held-out weight."""
        if not weights:
            raise LinealError("No split of cv has rows of positive weight both to train on and to test.")
        shares = folds.shares(weights)
        each = np.array(squares) / np.array(weights)[:, None]
        error = shares @ each
        size = np.where(error > 0, error, 1.0)  # Squares of squares could overflow.
        std_error = size * np.sqrt(shares @ np.square((each - error) / size) / (len(each) - 1 or np.nan))
        return ErrorCurve(error, std_error, folds.described(len(each)))

    def choose(self, rule: Literal["min", "1se"]) -> int:
        """The candidate with the least error, or the simplest within one standard error of it."""
        best = int(np.nanargmin(self.error))
        slack = np.nan_to_num(self.std_error[best]) if rule == "1se" else 0.0
        return int(np.argmax(self.error <= self.error[best] * (1 + 1e-12) + slack))
