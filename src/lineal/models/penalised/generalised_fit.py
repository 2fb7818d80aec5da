"""The results of ridge, lasso and elastic net for a family."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lineal.errors import LinealError
from lineal.fit.generalised import GeneralisedFit
from lineal.fit.summary import number
from lineal.lazy import cached_property
from lineal.models.penalised import generalised
from lineal.models.penalised.fit import ElasticNetFit, LassoFit, PenalisedFit, RidgeFit
from lineal.models.penalised.generalised import GeneralisedEstimate
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, Penalised, RidgeOptions
from lineal.schema import saved
from lineal.solvers.families import Family, with_theta

if TYPE_CHECKING:
    from lineal.rows.design import Design


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PenalisedGLMFit(GeneralisedFit, PenalisedFit):
    """Its coefficients are on the link's scale, and its errors are deviances."""

    takes = frozenset({"responses"})
    _error_name = "deviance"

    options: Penalised
    estimate: GeneralisedEstimate

    _estimate = staticmethod(generalised.fit)

    @classmethod
    def require_suitable(cls, design: Design) -> None:
        if design.encoding.formula.random:
            raise LinealError("A random term such as (1 | g) cannot be fitted with a family. Make the groups a term.")
        super().require_suitable(design)

    @cached_property
    def _family(self) -> Family:
        return with_theta(self.options.distribution, self.estimate.theta)

    @property
    def _dispersion(self) -> float:
        if not self._family.has_dispersion:
            return 1.0
        df_resid = self.tally.n - self.estimate.edf
        return self.estimate.pearson / df_resid if df_resid > 1e-9 else np.nan

    @property
    def _parameters(self) -> float:
        return super()._parameters if np.isnan(self.estimate.edf) else self.estimate.edf

    @property
    def _is_whole(self) -> bool:
        return self.estimate.is_whole

    @property
    def _is_binary(self) -> bool:
        return self.estimate.is_binary

    def _goodness(self) -> dict[str, float]:
        estimate = self.estimate
        columns = {
            "deviance": estimate.rss,
            "null_deviance": estimate.total_squares,
            "pseudo_r2": 1 - estimate.rss / (estimate.total_squares or np.nan),
            "dispersion": self._dispersion,
        }
        return columns if estimate.theta is None else columns | {"theta": estimate.theta}

    def _goodness_in_words(self) -> str:
        words = f"deviance {number(self.estimate.rss)}, null deviance {number(self.estimate.total_squares)}"
        if self._family.has_dispersion:
            words += f", dispersion {number(self._dispersion)}"
        return words if self.estimate.theta is None else f"{words}, theta {number(self.estimate.theta)}"

    def _leading_facts(self) -> list[str]:
        return self._family_facts()

    def _table_rows(self) -> dict[str, float | None]:
        return {"Deviance": self.estimate.rss}


@saved("ridge.generalised")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RidgeGLMFit(PenalisedGLMFit, RidgeFit):
    options: RidgeOptions


@saved("lasso.generalised")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LassoGLMFit(PenalisedGLMFit, LassoFit):
    options: LassoOptions


@saved("elastic_net.generalised")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ElasticNetGLMFit(PenalisedGLMFit, ElasticNetFit):
    options: ElasticNetOptions


WITH_FAMILY: dict[str, type[PenalisedGLMFit]] = {
    each.model: each for each in (RidgeGLMFit, LassoGLMFit, ElasticNetGLMFit)
}
