"""`center(x, by=g)` and `mean(x, by=g)`, which learn a mean for each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.formula.levels import Levels, Seen, levels_of, merge_seen, see
from lineal.formula.syntax import Call
from lineal.formula.transforms import Learning, Step, Transform
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.schema import saved
from lineal.sources.columns import Column


@saved("group_means", "levels means subtracts")
@dataclass(frozen=True, eq=False)
class GroupMeans(Transform):
    """Each group's mean in the rows of the fit. New rows get the same means, and a new group has none."""

    levels: Levels
    means: Array
    subtracts: bool  # Whether it gives the distance from the mean, or the mean itself.

    @staticmethod
    def learner(call: Call) -> Learning[GroupMeans]:
        if len(call.arguments) != 1 or len(call.keywords) != 1 or not call.keywords[0][1].columns:
            raise call.place.error(f"{call.function}() takes one column and its groups: {call.function}(x, by=g).")
        return _learned(subtracts=call.function == "center")

    def of(self, x: Real, key: Sequence[Column]) -> Real:
        means = np.append(self.means, np.nan)[self.levels.codes(*key)]
        return x - means if self.subtracts else means

    def __call__(self, *x: Real) -> Real:
        raise NotImplementedError("The means of groups need each row's group. Call `of`.")


def _learned(subtracts: bool) -> Learning[GroupMeans]:
    """One pass finds the groups, and another their sums. Each batch comes as its values and the groups' columns."""

    def groups(batch: Any, counts: Array) -> Seen:
        return see(batch[1])

    levels = levels_of((yield Step(groups, merge_seen)))

    def sums(batch: Any, counts: Array) -> Array:
        x, key = batch
        codes = levels.codes(*key)
        return np.array([np.bincount(codes, each, len(levels)) for each in (x * counts, counts)])

    totals, rows = yield Step(sums, np.add)
    return GroupMeans(levels, totals / rows, subtracts)
