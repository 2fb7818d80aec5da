"""How a comparison cuts its folds and scores its predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from lineal.errors import LinealError
from lineal.inference.held_out import held_out_deviance
from lineal.numerics.arrays import Array
from lineal.options import option
from lineal.rows.validation import Validated
from lineal.solvers.families import Binomial, Family, NegativeBinomial, Poisson
from lineal.solvers.links import LINKS

Metric: TypeAlias = Literal["squared", "absolute", "quantile", "deviance", "auc"]


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Validated):
    metric: Metric | None = option(
        None, "the loss; by default deviance or quantile where all models fit that, else squared"
    )
    tau: float | None = option(None, "the quantile, for the quantile metric", within="(0, 1)")

    def check(self) -> None:
        super().check()
        if self.tau is not None and self.metric not in (None, "quantile"):
            raise LinealError(f"tau belongs to metric='quantile', and metric is {self.metric!r}.")


@dataclass(frozen=True)
class HeldOutLoss:
    metric: Metric
    tau: float = 0.5  # The quantile that it rewards; for the squared loss, the one that stands in for the mean.
    family: Family | None = None  # That of the models which have one, if they agree on its deviance.

    @staticmethod
    def chosen(options: CompareOptions, taus: list[list[float]], families: Sequence[Family | None] = ()) -> HeldOutLoss:
        """`taus` has each model's quantiles: none for a model of the mean. `families` has its family, if any."""
        shared, family = set.intersection(*map(set, taus)), _common_family([each for each in families if each])
        usual: Metric = "deviance" if family and all(families) else "squared"
        metric = options.metric or ("quantile" if options.tau or all(taus) else usual)
        if metric == "deviance" and family is None and any(families):
            raise LinealError("The models' families have different deviances. Use metric='squared' or 'absolute'.")
        if metric == "auc" and not isinstance(family, Binomial):
            raise LinealError("metric='auc' is for a yes-or-no response, so some model needs family='binomial'.")
        if metric != "quantile":
            return HeldOutLoss("squared" if metric == "deviance" and family is None else metric, family=family)
        if options.tau is None and len(shared) != 1 and 0.5 not in shared:
            raise LinealError("Give the quantile to compare the models at, such as tau=0.5, or another metric.")
        return HeldOutLoss(metric, options.tau or (shared.pop() if len(shared) == 1 else 0.5))

    @property
    def ranks(self) -> bool:
        """Whether the predictions are chances, whose AUC is worth giving."""
        return isinstance(self.family, Binomial)

    def __call__(self, y: Array, predictions: Array) -> Array:
        """Each row's loss, for each row of `predictions`. The AUC is no sum over rows, so it has none."""
        if self.metric == "deviance" and self.family and len(y):
            return np.array([held_out_deviance(self.family, y, each) for each in predictions])
        residual = y - predictions
        if self.metric == "quantile":
            return residual * (self.tau - (residual < 0))
        return np.square(residual) if self.metric == "squared" else np.abs(residual)

    def __str__(self) -> str:
        if self.metric == "auc":
            return "one less the AUC"
        if self.metric == "deviance" and self.family:
            return f"mean {self.family.name.removeprefix('quasi').replace('_', ' ')} deviance"
        return f"mean quantile loss at tau {self.tau:g}" if self.metric == "quantile" else f"mean {self.metric} error"


def _common_family(families: Sequence[Family]) -> Family | None:
    """The family whose deviance suits all. Models of counts that differ in their variance share Poisson's."""
    unlinked = {replace(each, link=LINKS["log"], name=each.name.removeprefix("quasi")) for each in families}  # type: ignore[arg-type]
    if len(unlinked) == 1:
        return families[0]
    if families and all(isinstance(each, Poisson | NegativeBinomial) for each in families):
        return Poisson("poisson", LINKS["log"])
    return None
