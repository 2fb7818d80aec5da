"""The options of a model that is tuned by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from lineal.errors import LinealError
from lineal.formula.derived import has_shifts
from lineal.options import Common, Groups, PerRow, option
from lineal.rows.design import Design
from lineal.rows.folds import Folds, GivenFolds

_FOLDS = 10


@dataclass(frozen=True, kw_only=True)
class Validated(Common):
    cv: int | None = option(_FOLDS, "how many folds to cross-validate on", within="[2, 10000]")
    cv_groups: Groups | None = option(None, "keep the rows of each of these groups in one fold", reads="groups")
    cv_time: PerRow | None = option(None, "predict each fold from the rows earlier in this column", reads="numbers")
    cv_ordered: bool = option(False, "predict each fold from the rows above it, or earlier in time=")
    rule: Literal["min", "1se"] = option("min", "take the least error, or the simplest model within one SE of it")

    def check(self) -> None:
        super().check()
        if (self.cv_groups is not None) + (self.cv_time is not None) + self.cv_ordered > 1:
            raise LinealError("Give only one of cv_groups, cv_time and cv_ordered.")

    def folds(self, design: Design) -> Folds:
        if design.source.given_folds is not None:
            return GivenFolds.from_table(design.source.given_folds)
        count = self.cv or _FOLDS
        if self.cv_groups is not None:
            return Folds.by_group(design, "cv_groups", count, self.seed)
        # Among random folds, a training row would hold a held-out response as its lag.
        if self.cv_time is not None or self.cv_ordered or has_shifts(design.request.formula):
            return Folds.in_time(design, count)
        return Folds.random(count, self.seed)
