"""The results of ridge, lasso and elastic net."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.linear import LinearFit
from lineal.fit.summary import BIASED, Section, Summary, how_chosen, number
from lineal.fit.tables import frame
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property
from lineal.models.penalised import routes
from lineal.models.penalised.estimate import PenalisedEstimate
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, Penalised, RidgeOptions
from lineal.solvers.standardised import anchored

if TYPE_CHECKING:
    from lineal.report.view import Plot
    from lineal.rows.design import Design

_MOST_WITH_ZEROS = 30  # A summary of more terms leaves out those that are zero.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PenalisedFit(LinearFit):
    """A penalty biases the estimates, so there are no standard errors, p-values or intervals."""

    _error_name: ClassVar[str] = "squared error"

    options: Penalised
    estimate: PenalisedEstimate

    _estimate = staticmethod(routes.fit)

    @classmethod
    def of(cls, design: Design, options: Any) -> Self:
        from lineal.models.penalised.generalised_fit import WITH_FAMILY

        if options.distribution.is_least_squares or cls is WITH_FAMILY[cls.model]:
            return super().of(design, options)
        return cast(Self, WITH_FAMILY[cls.model].of(design, options))

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        estimate = self.estimate
        layout = self.encoding.fixed
        centred, shift = np.zeros((2, layout.width))
        places = estimate.columns + layout.intercept
        centred[places], shift[places] = estimate.slopes[:, estimate.chosen], estimate.x_center
        return [Coefficients(*anchored(centred, shift, layout), estimate.y_center)]

    def path(self) -> pl.DataFrame:
        """`penalty`, `term`, `estimate` for each penalty, largest first. Terms that are always zero are left out.

        Examples
        --------
        >>> fit = lineal.lasso("body_mass_g ~ .", "examples/penguins.csv")
        >>> fit.path().columns
        ['penalty', 'term', 'estimate']
        """
        estimate = self.estimate
        intercept = self.encoding.fixed.intercept
        places, values = estimate.columns + intercept, estimate.slopes
        if intercept:
            places, values = np.append(0, places), np.vstack([estimate.y_centers - estimate.x_center @ values, values])
        terms = pl.Series(self.terms).gather(np.tile(places, len(estimate.penalties)))
        return frame(
            {"penalty": np.repeat(estimate.penalties, len(places)), "term": terms, "estimate": values.T.ravel()}
        )

    def cv_curve(self) -> pl.DataFrame:
        """For each `penalty`: the held-out mean squared `error` or deviance, its `std_error`, the `nonzero` slopes.

        Examples
        --------
        >>> fit = lineal.lasso("body_mass_g ~ .", "examples/penguins.csv")
        >>> fit.cv_curve().columns
        ['penalty', 'error', 'std_error', 'nonzero', 'chosen']
        """
        estimate = self.estimate
        if estimate.curve is None:
            raise LinealError("The penalty was given, so nothing was cross-validated. Leave it out, or give several.")
        return frame(
            {
                "penalty": estimate.penalties,
                "error": estimate.curve.error,
                "std_error": estimate.curve.std_error,
                "nonzero": np.count_nonzero(estimate.slopes, axis=0),
                "chosen": np.arange(len(estimate.penalties)) == estimate.chosen,
            }
        )

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        estimate = self.estimate
        s = {name: number(value) for name, value in self._statistics().items()}
        slopes = len(self.terms) - self.encoding.fixed.intercept
        remarks = [f"{self._goodness_in_words()}, {s['edf']} effective degrees of freedom"]
        if estimate.curve:
            remarks.append(how_chosen("penalty", len(estimate.penalties), estimate.curve.method, self.options.rule))
            remarks.append(f"held-out mean {self._error_name} {s['cv_error']}, SE {s['cv_std_error']}")
        remarks.append(BIASED)
        scale = " on standardised columns" if self.options.standardize else ""
        facts = [*self._leading_facts(), f"penalty {estimate.penalty:.4g}{scale}"]
        if "l1_ratio" in s:
            facts.append(f"l1_ratio {self._statistics()['l1_ratio']:g}")
        if s["nonzero"] != number(slopes):
            facts.append(f"{s['nonzero']} of {slopes:,} slopes nonzero")
        summary = self._summary(facts, remarks)
        if len(self.terms) <= _MOST_WITH_ZEROS:
            return summary
        return replace(summary, sections=[Section("", self.tidy().filter(pl.col("estimate") != 0))])

    @property
    def _allows_for(self) -> dict[str, str]:
        return self._model_allows("collinearity")

    def _plots(self) -> list[Plot]:
        from lineal.models.penalised.plots import plots_of

        return plots_of(self)

    def _statistics(self) -> dict[str, float]:
        estimate = self.estimate
        n = self.tally.n
        columns: dict[str, float] = {
            "n": int(n),
            "penalty": estimate.penalty,
            "nonzero": int(np.count_nonzero(estimate.slopes[:, estimate.chosen])),
            "edf": estimate.edf,
            "df_resid": n - estimate.edf,
            **self._goodness(),
            "loss": (estimate.rss + estimate.cost) / self._divisor,
        }
        if estimate.curve:
            columns |= {
                "cv_error": estimate.curve.error[estimate.chosen],
                "cv_std_error": estimate.curve.std_error[estimate.chosen],
                "penalty_min": estimate.penalties[estimate.curve.choose("min")],
                "penalty_1se": estimate.penalties[estimate.curve.choose("1se")],
            }
        return columns

    def _goodness(self) -> dict[str, float]:
        """The columns of `glance` that say how close the fit is."""
        estimate = self.estimate
        df_resid = self.tally.n - estimate.edf
        return {
            "sigma": np.sqrt(estimate.rss / df_resid) if df_resid > 1e-9 else np.nan,
            "r2": 1 - estimate.rss / (estimate.total_squares or np.nan),
        }

    def _goodness_in_words(self) -> str:
        goodness = self._goodness()
        return f"sigma {number(goodness['sigma'])}, R² {number(goodness['r2'])}"

    def _leading_facts(self) -> list[str]:
        return []

    @property
    def _divisor(self) -> float:
        """Of RSS, in the loss."""
        return 2 * self.estimate.weight


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RidgeFit(PenalisedFit, model="ridge"):
    title = "Ridge regression"
    description = "A ridge penalty pulls all slopes towards zero, which accepts some bias for steadier predictions."

    options: RidgeOptions

    @property
    def _divisor(self) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LassoFit(PenalisedFit, model="lasso"):
    title = "Lasso"
    description = "A lasso penalty pulls the slopes towards zero, and sets those that add little to exactly zero."

    options: LassoOptions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ElasticNetFit(PenalisedFit, model="elastic_net"):
    title = "Elastic net"
    description = "The penalty pulls the slopes towards zero, drops some, and tends to keep correlated ones together."

    options: ElasticNetOptions

    def _statistics(self) -> dict[str, float]:
        return super()._statistics() | {"l1_ratio": self.options.l1_ratio}
