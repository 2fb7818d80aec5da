"""The result of a generalised linear model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted
from lineal.fit.absorbing import AbsorbingFit
from lineal.fit.criteria import criteria_line, information_criteria
from lineal.fit.generalised import GeneralisedFit
from lineal.fit.sandwich import SandwichFit
from lineal.fit.summary import Summary, number
from lineal.fit.tables import frame, notes_of, result
from lineal.inference.anova import type_note
from lineal.inference.averages import Averages
from lineal.inference.coefficients import Coefficients, wald_table
from lineal.inference.margins import Margins, Names, Scale
from lineal.lazy import cached_property
from lineal.models.glm import estimate as glm
from lineal.models.glm.absorbed_slopes import split_error, with_effects
from lineal.models.glm.estimate import GLMEstimate, GLMOptions
from lineal.models.glm.likelihood import Likelihood
from lineal.models.glm.solving import solve
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value, t_multiplier
from lineal.options import argument
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.solvers.families import Family, with_theta
from lineal.sources.opening import Data

if TYPE_CHECKING:
    from lineal.report.view import Plot


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLMFit(GeneralisedFit, AbsorbingFit, SandwichFit, model="glm"):
    """A generalised linear model: g(μ) = Xβ + offset, with a variance that the family ties to the mean μ."""

    title = "Generalised linear model"
    description = "It takes the coefficients under which the responses are most likely, which have the least deviance."
    takes = frozenset({"responses", "absorbed"})

    options: GLMOptions
    estimate: GLMEstimate

    _estimate = staticmethod(glm.fit)

    @classmethod
    def require_suitable(cls, design: Design) -> None:
        if design.encoding.formula.random:
            raise LinealError(
                "glm takes no random term such as (1 | g). Absorb the groups, as in y ~ x | g, allow for them with "
                "cluster='g', or use gam, which takes random terms with a family."
            )
        super().require_suitable(design)

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        return "family" in options

    def tidy(
        self,
        level: float = 0.95,
        *,
        exponentiate: bool = False,
        interval: Literal["wald", "profile"] = "wald",
        standardize: bool = False,
        data: Data = None,
    ) -> pl.DataFrame:
        """A row per coefficient, with its test and interval.

        Parameters
        ----------
        level : float
            The intervals' level.
        exponentiate : bool
            Give odds, rate or hazard ratios. The standard error is then the ratio's, and the test is as before.
        interval : {"wald", "profile"}
            "profile" gives the values that a likelihood-ratio test would accept. It reads the rows again.
        standardize : bool
            Give each slope per SD of its column, over the fit's rows or those of `data`.
        data : table or path, optional
            The rows for `standardize`; by default, those given to the fit.

        Examples
        --------
        >>> fit = lineal.glm("sex ~ body_mass_g", "examples/penguins.csv", family="binomial")
        >>> fit.tidy(exponentiate=True, interval="profile")["term"].to_list()
        ['Intercept', 'body_mass_g']
        """
        table = super().tidy(level)
        if argument("interval", interval, Literal["wald", "profile"]) == "profile":
            low, high = self._profile_limits(level)
            table = frame(table.to_dict() | {"conf_low": low, "conf_high": high})
        if argument("standardize", standardize, bool):
            table = self._in_standard_units(table, data)
        return self._as_ratios(table) if argument("exponentiate", exponentiate, bool) else table

    def glance(self) -> pl.DataFrame:
        """One row: the deviances, the dispersion, θ, the likelihood, and a test that all slopes are zero.

        The test is the likelihood ratio's under classical errors, and otherwise Wald's. Its `statistic` is a χ².

        Examples
        --------
        >>> fit = lineal.glm("sex ~ body_mass_g + species", "examples/penguins.csv", family="binomial")
        >>> fit.glance()["deviance"].round(1).item()
        212.1
        """
        return frame(self._statistics())

    def anova(
        self, type: int = 2, test: Literal["LR", "Wald"] | None = None, *, by: Names = None, data: Data = None
    ) -> pl.DataFrame:
        """A test for each term, whose `statistic` is a χ², or `df` times an F where `df_resid` is finite.

        Parameters
        ----------
        type : {1, 2, 3}
            Test a term after the earlier ones, after all that do not contain it, or after all others.
        test : {"LR", "Wald"}, optional
            By default the likelihood ratio, which reads the rows again. Robust errors and absorbed factors get Wald's.
        by : str or list of str, optional
            Give Wald tests within each level of these, with numbers at their means in the fit's rows or in `data`.
        data : table or path, optional
            The rows for `by`; by default, those given to the fit.

        Examples
        --------
        >>> fit = lineal.glm("sex ~ body_mass_g + species", "examples/penguins.csv", family="binomial")
        >>> fit.anova()["df"].to_list()
        [1, 2]
        """
        test = argument("test", test, Literal["LR", "Wald"] | None)
        if test == "LR" and by:
            raise LinealError("Tests within levels are Wald's, so by= cannot go with test='LR'.")
        if test == "LR" or (test is None and not by and self._trusts_likelihood and not self.encoding.absorbed):
            type = argument("type", type, Literal[1, 2, 3])
            likelihood = self._likelihood("A likelihood-ratio test (unlike test='Wald')")
            table = frame(likelihood.anova(type, self._dispersion, self._likelihood_df))
            return result(table, [type_note(type), "The statistics are likelihood ratios."])
        tests = super().anova(type, by=by, data=data)
        notes = [*notes_of(tests), "The statistics are Wald's, on the scale of the link."]
        return result(frame(tests.to_dict() | {"statistic": tests["statistic"] * tests["df"]}), notes)

    def _slopes(
        self, averages: Averages, find: Callable[[Averages], Margins], level: float, scale: Scale
    ) -> pl.DataFrame:
        """With absorbed factors, the model is solved again, for the part of each slope's error that is theirs."""
        if not (self.encoding.absorbed and self._link_to(scale, 0)):
            return super()._slopes(averages, find, level, scale)
        if self.design is None or averages.source is not self.design.source:
            raise LinealError(
                "With absorbed factors, slopes of the mean need the fit's own rows, which a loaded model lacks. "
                "Leave out data=, or use scale='link'."
            )
        solved = solve(self.design, self.options.distribution)
        linked = with_effects(averages, solved)
        found = find(linked)
        estimate = found.contrasts @ linked.tangent.coef
        dispersion = self._dispersion if self._trusts_likelihood else None
        contrasts, added = split_error(found.contrasts[:, :-1], solved, dispersion)
        wald = self.wald()
        valid = wald.estimable(contrasts)
        tests = wald.each(contrasts, estimate - wald.estimate(contrasts), level, valid)
        tests = wald_table(tests["estimate"], np.sqrt(tests["std_error"] ** 2 + added), tests["df"], level)
        return result(frame(self._labelled(found.labels, tests)), found.notes)

    def summary(self) -> Summary:
        return self._summary([*self._family_facts(), self._robust.method, "95% intervals"], self._remarks())

    @cached_property
    def coefficients(self) -> Sequence[Coefficients]:
        """A coefficient that separation leaves without an estimate is null, but still serves to predict other rows."""
        (coefficients,) = self._robust.coefficients
        if not self.estimate.separated.any():
            return [coefficients]
        return [replace(coefficients, estimable=self.estimate.solution.estimable & ~self.estimate.separated)]

    def _statistics(self) -> dict[str, Any]:
        estimate, family = self.estimate, self._family
        n = self.tally.n if estimate.absorbed is None else estimate.n
        lost = int((estimate.separated & ~estimate.solution.estimable).sum())  # They count in the likelihood.
        parameters = estimate.parameters + lost + family.has_dispersion + (estimate.theta is not None)
        df = estimate.solution.rank - self.encoding.fixed.intercept
        chi_squared = estimate.covariance.statistic[0] * df
        df_test = estimate.covariance.df
        if self._trusts_likelihood and estimate.absorbed is None:
            df += lost
            explained = max(estimate.null_deviance - estimate.deviance, 0)
            chi_squared = explained / (self._dispersion or np.nan) if df else np.nan
            df_test = self._likelihood_df
        return {
            "n": np.int64(n),
            "df_resid": np.int64(estimate.df_resid),
            "deviance": estimate.deviance,
            "null_deviance": estimate.null_deviance,
            "pseudo_r2": 1 - estimate.deviance / (estimate.null_deviance if estimate.null_deviance > 0 else np.nan),
            "dispersion": self._dispersion,
            "theta": np.nan if estimate.theta is None else estimate.theta,
            "statistic": chi_squared,
            "df": df,
            "p_value": f_p_value(chi_squared / max(df, 1), df, df_test),
            **information_criteria(estimate.loglik, parameters, n),
        }

    def _remarks(self) -> list[str]:
        estimate, figures = self.estimate, self._statistics()
        line = f"deviance {number(figures['deviance'])} on {counted(figures['df_resid'], 'degree')} of freedom"
        line += f", null deviance {number(figures['null_deviance'])}"
        if self._family.has_dispersion:
            line += f", dispersion {number(figures['dispersion'])}"
        if estimate.theta is not None:
            line += f", theta {number(estimate.theta)}"
        remarks = [*self._absorbed_remarks(), line]
        if np.isfinite(estimate.loglik):
            remarks.append(criteria_line(figures))
        if estimate.is_robust_by_default:
            cause = "The response is not a whole count"
            if estimate.is_whole and estimate.overdispersion:
                ratio = number(estimate.overdispersion.test(estimate.parameters)[0], 3)
                cause = f"The response is overdispersed, with {ratio} times the {self._family.name} variance"
            remarks.append(f"{cause}, so the standard errors are robust. cov='classical' gives the family's own.")
        return remarks

    def _table_rows(self) -> dict[str, float | None]:
        rows: dict[str, float | None] = {"Deviance": self.estimate.deviance}
        return rows if self.estimate.theta is None else rows | {"Theta": self.estimate.theta}

    @cached_property
    def _family(self) -> Family:
        return with_theta(self.options.distribution, self.estimate.theta)

    @property
    def _dispersion(self) -> float:
        return self.estimate.pearson / (self.estimate.df_resid or np.nan) if self._family.has_dispersion else 1.0

    @property
    def _is_binary(self) -> bool:
        return self.estimate.is_binary

    @property
    def _weights_are_trials(self) -> bool:
        return not self.estimate.is_count and self._family.name != "negative_binomial"

    @property
    def _is_whole(self) -> bool:
        return self.estimate.is_whole

    @property
    def _parameters(self) -> float:
        return self.estimate.parameters

    @property
    def _has_leverage(self) -> bool:  # type: ignore[override]
        return self.estimate.absorbed is None

    @property
    def _is_extended(self) -> bool:
        return False

    @property
    def _trusts_likelihood(self) -> bool:
        return self.options.covariance == "classical" and not self.estimate.is_robust_by_default

    @property
    def _likelihood_df(self) -> float:
        return (self.estimate.df_resid or np.nan) if self._family.has_dispersion else np.inf

    def _likelihood(self, purpose: str) -> Likelihood:
        if self.encoding.absorbed:
            raise LinealError(f"{purpose} does not take absorbed factors. Add them as terms, with factor().")
        if not self._trusts_likelihood:
            raise LinealError(
                f"{purpose} rests on the family's variance, and these errors are robust. Use cov='classical'."
            )
        return Likelihood(self.require_design(purpose), self._family)

    def _profile_limits(self, level: float) -> Array:
        likelihood, coefficients = self._likelihood("A profile interval"), self.coefficients[0]
        multiplier = float(t_multiplier(level, self._likelihood_df))
        limits = np.full((2, len(self.terms)), np.nan)
        for j in np.flatnonzero(coefficients.std_error > 0).tolist():
            for side, sign in enumerate((-1, 1)):
                reach = sign * multiplier * coefficients.std_error[j]
                limits[side, j] = likelihood.limit(j, coefficients.estimate[j], reach, multiplier**2 * self._dispersion)
        return limits

    def _variance(self, mean: Array, weights: Array) -> Array:
        """The family's variance, with the excess that the rows show where counts are overdispersed."""
        estimate, variance = self.estimate, super()._variance(mean, weights)
        if estimate.overdispersion is None or self.options.cov == "classical":
            return variance
        constant, growth = estimate.overdispersion.growth(estimate.parameters)
        return variance * (1 + constant + growth * mean * weights)

    def _unit_leverage(self, rows: Rows) -> tuple[Array, float] | None:
        solution = self.estimate.solution
        if self.estimate.absorbed is not None:
            return None
        return rows.X.shifted(solution.x_center).squared_lengths(solution.r_inverse), solution.rank

    @property
    def _allows_for(self) -> dict[str, str]:
        checks = [] if self._trusts_likelihood else ["unequal variance"]
        if self.options.covariance != "classical":  # Whoever gets robust errors unasked should hear why.
            checks.append("overdispersion")
        if self.options.allows_correlation:
            checks.append("autocorrelation")
        return dict.fromkeys(checks, f"The {self.error_kind} standard errors allow")

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import COEFFICIENTS, EFFECTS

        return [COEFFICIENTS, EFFECTS] if self.encoding.absorbed else []
