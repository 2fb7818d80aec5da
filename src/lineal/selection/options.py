"""How a comparison cuts its folds and scores its predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.options import option
from lineal.rows.validation import Validated

Metric: TypeAlias = Literal["squared", "absolute", "quantile"]


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Validated):
    metric: Metric | None = option(None, "the loss; by default quantile if all models fit one quantile, else squared")
    tau: float | None = option(None, "the quantile, for the quantile metric", within="(0, 1)")

    def check(self) -> None:
        super().check()
        if self.tau is not None and self.metric not in (None, "quantile"):
            raise LinealError(f"tau belongs to metric='quantile', and metric is {self.metric!r}.")


@dataclass(frozen=True)
class HeldOutLoss:
    metric: Metric
    tau: float = 0.5  # The quantile that it rewards; for the squared loss, the one that stands in for the mean.

    @staticmethod
    def chosen(options: CompareOptions, taus: list[list[float]]) -> HeldOutLoss:
        """`taus` has each model's quantiles: none for a model of the mean."""
        shared = set.intersection(*map(set, taus))
        metric = options.metric or ("quantile" if options.tau or all(taus) else "squared")
        if metric != "quantile":
            return HeldOutLoss(metric)
        if options.tau is None and len(shared) != 1 and 0.5 not in shared:
            raise LinealError("Give the quantile to compare the models at, such as tau=0.5, or another metric.")
        return HeldOutLoss(metric, options.tau or (shared.pop() if len(shared) == 1 else 0.5))

    def __call__(self, residual: Array) -> Array:
        if self.metric == "quantile":
            return residual * (self.tau - (residual < 0))
        return np.square(residual) if self.metric == "squared" else np.abs(residual)

    def __str__(self) -> str:
        return f"mean quantile loss at tau {self.tau:g}" if self.metric == "quantile" else f"mean {self.metric} error"
