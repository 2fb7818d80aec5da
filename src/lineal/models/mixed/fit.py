"""The result of a multilevel model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, warn_of
from lineal.fit.prediction import Columns, Interval, noise_variance, with_interval
from lineal.fit.printing import statistic
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame
from lineal.formula.levels import UNSEEN
from lineal.formula.terms import has_random_term
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property
from lineal.models.mixed import estimate as mixed
from lineal.models.mixed.estimate import MixedEstimate, MixedOptions, MixedProblem
from lineal.models.mixed.groups import (
    POPULATION_REMARK,
    ConditionalModes,
    GroupEffects,
    blups_of,
    codes_of,
    group_part,
    mark_new_groups,
    uncertainty,
    with_estimated_variances,
    without_groupings,
)
from lineal.models.mixed.levels import levels_of
from lineal.models.mixed.multilevel_fit import MultilevelFit
from lineal.models.mixed.profile import profile_intervals
from lineal.models.mixed.reml_fit import REMLFit
from lineal.models.mixed.simulation import bootstrap, draw_noise
from lineal.models.mixed.small_sample import VarianceErrors, variance_errors
from lineal.models.mixed.terms import joint_roots
from lineal.models.mixed.variance_test import restricted_ratio
from lineal.models.mixed.variances import fixed_variance, variance_entries, variance_table
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level
from lineal.numerics.double_double import Real
from lineal.options import argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.rows import Rows
from lineal.runtime import serial
from lineal.schema import saved
from lineal.sources.source import Source


@saved("mixed", "for_population")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedFit(MultilevelFit, REMLFit, model="mixed"):
    """Random effects, and independent residuals of one variance."""

    _has_leverage = True

    options: MixedOptions
    estimate: MixedEstimate

    _estimate = staticmethod(mixed.fit)

    @classmethod
    def of(cls, design: Design, options: Any) -> Any:
        if not design.encoding.formula.random:
            plain = "gls" if design.encoding.formula.residual or options.has_unequal_variances else "ols"
            raise LinealError(f"mixed needs a random term, such as (1 | group). Without one, use {plain}.")
        if design.encoding.formula.residual or options.has_unequal_variances or options.cluster is not None:
            from lineal.models.gls.mixed_fit import extended_fit

            return extended_fit(design, options)
        return super().of(design, options)

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def variances(
        self, interval: Literal["profile", "bootstrap"] | None = None, level: float = 0.95, draws: int = 1000
    ) -> pl.DataFrame:
        """A row for each variance and covariance. An `interval` adds bounds for `sd_or_correlation`.

        Parameters
        ----------
        interval : {"profile", "bootstrap"}, optional
            Limits from the profile likelihood, or from refits to simulated responses.
        level : float, default 0.95
            The confidence level of the intervals.
        draws : int, default 1000
            How many refits the bootstrap makes.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.variances()["group"].to_list()
        ['species', 'Residual']
        """
        estimate, problem = self.estimate, self.estimate.problem
        limits = None if interval is None else self._variance_intervals(interval, level, draws)
        entries = variance_entries(problem.groupings, problem.terms, estimate.roots, estimate.sigma)
        return variance_table(entries, limits)

    def summary(self) -> Summary:
        summary = self._summary_with(self._groupings, [], [Section("Variances", self.variances())])
        s = {name: statistic(name, value) for name, value in self._statistics().items()}
        remarks = [f"ICC {s['icc']}, marginal R² {s['r2_marginal']}, conditional R² {s['r2_conditional']}"]
        remarks.append(summary.remarks[0])
        if self._is_calibrated:
            method = "REML" if self.options.reml else "ML"
            remarks.append(f"Profiles use {method}. Groups' intervals allow for the variances' error (Prasad-Rao).")
        if self.for_population:
            remarks.append(POPULATION_REMARK)
        sections = [*self._by_level(summary.sections[0].table), *summary.sections[1:]]
        return replace(summary, sections=sections, remarks=[*remarks, *summary.remarks[1:]])

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        return "|" in formula and has_random_term(formula)

    def _table_rows(self) -> dict[str, float | None]:
        return self._rows_for(self.variances(), self._groupings)

    def _restricted_ratio(self, smaller: Any) -> tuple[float, float | None] | None:
        if not isinstance(smaller, MixedFit) and not (smaller.model == "ols" and smaller.is_classical):
            return None
        null = smaller._for_f_tests().estimate if isinstance(smaller, MixedFit) else None
        return restricted_ratio(null, self._for_f_tests().estimate, self.options.seed)

    @property
    def _groupings(self) -> list[str]:
        return [each.name for each in self._problem.groupings]

    @cached_property
    def _unadjusted(self) -> Coefficients:
        """The coefficients with the covariance that takes the variances as known."""
        estimate, solution = self.estimate, self.estimate.problem.solution
        centred = (solution.r_inverse @ estimate.shift[:, None] + solution.coef)[:, 0]
        return Coefficients.on(solution, centred, solution.y_center[0], solution.r_inverse @ estimate.root, np.inf)

    @cached_property
    def _conditional_modes(self) -> list[ConditionalModes]:
        return list(blups_of(self.estimate))

    @cached_property
    def _group_effects(self) -> list[GroupEffects]:
        estimate = self.estimate
        roots = [estimate.sigma * root for root in joint_roots(self._problem.terms, estimate.roots)]
        return list(map(GroupEffects, self._groupings, roots, estimate.effects))

    @property
    def _problem(self) -> MixedProblem:
        return self.estimate.problem

    def _group_part(self, rows: Rows, effects: Sequence[Array]) -> Array:
        return group_part(self._problem.groupings, rows, effects)

    def _noise(self, source: Source, draws: int, seed: int) -> Callable[[NewRows], Array]:
        sigma = self.estimate.sigma
        return lambda new: draw_noise(new.rows.position, draws, [seed]) * np.sqrt(noise_variance(new, sigma))

    @cached_property
    def _variance_errors(self) -> VarianceErrors:
        return variance_errors(self.estimate.point)

    @property
    def _is_calibrated(self) -> bool:
        return self.options.inference == "calibrated"

    def _refitted(self, options: MixedOptions) -> Self:
        estimate = mixed.solve(self.estimate.problem, options)
        notices = [notice for notice in self.notices if notice not in self.estimate.notices] + estimate.notices
        return replace(self, options=options, estimate=estimate, notices=notices)

    def _unit_root(self, outcome: int) -> Real:
        root = self.coefficients[0].root
        assert root is not None
        return root * (1 / self.estimate.sigma)

    def _anova_root(self, type: int, outcome: int) -> Real:
        """Type 2 is car's, which uses the fit's covariance. In lmerTest, the design alone sets a term's hypothesis."""
        if type == 2 and self._is_calibrated:
            return super()._anova_root(type, outcome)
        return self.estimate.problem.solution.r_inverse

    def _statistics(self, **own: float) -> dict[str, Any]:
        icc = float(self._icc.sum())
        fixed = fixed_variance(self.estimate) * (1 - icc)  # Over the variance that the fixed terms leave.
        r2 = {"r2_marginal": fixed / (fixed + 1), "r2_conditional": (fixed + icc) / (fixed + 1)}
        return super()._statistics(sigma=self.estimate.sigma, icc=icc, **r2)

    def _by_level(self, table: pl.DataFrame) -> list[Section]:
        """The table of coefficients, in a section for each level at which their predictors vary."""
        groupings = self._problem.groupings
        levels = levels_of(self._problem, self.encoding)
        has_two_levels = len(groupings) == 1
        if not has_two_levels and all(f is None for f, _ in levels[self.encoding.fixed.intercept :]):
            return [Section("", table)]
        order = sorted(range(len(groupings)), key=lambda f: groupings[f].size)
        headings: dict[tuple[int | None, bool], str] = {}
        if has_two_levels:
            headings[0, False] = f"Between groups of {groupings[0].name} (level 2)"
            headings[None, False] = f"Within groups of {groupings[0].name} (level 1)"
        else:
            for f in order:
                headings[f, False] = f"Between groups of {groupings[f].name}"
            headings[None, False] = "Within groups"
        headings |= {(f, True): f"Cross-level: how slopes differ between groups of {groupings[f].name}" for f in order}
        return [
            Section(heading, serial.rows_at(table, np.flatnonzero([level == key for level in levels])))
            for key, heading in headings.items()
            if key in levels
        ]

    def _variance_intervals(self, interval: str, level: float, draws: int) -> Array:
        check_level(level)
        if interval == "profile":
            profiled = self if self._is_calibrated or not self.options.reml else self._by_other_likelihood
            return profile_intervals(profiled.estimate, level)
        if interval != "bootstrap":
            raise LinealError(f"interval must be 'profile', 'bootstrap' or None; got {interval!r}.")
        draws = argument("draws", draws, int, "[2, inf)")
        values = bootstrap(self.estimate, self.require_design("The bootstrap"), draws, self.options.seed)
        if len(values) < draws:
            failed = f"{draws - len(values):,} of {draws:,} simulated responses could not be fitted"
            if len(values) < 0.9 * draws:
                raise LinealError(f"{failed}, so the bootstrap gives no intervals. Simplify the random terms.")
            warn_of([f"{failed}, and were left out."])
        defined = [each[~np.isnan(each)] for each in values.T]  # An SD of zero has no correlations.
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.array([np.quantile(each, tails) if len(each) else [-1, 1] for each in defined]).T

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        reader = super()._reader(source, responses=responses, weights=weights)
        return without_groupings(reader, self._groupings) if self.for_population else reader

    def _noise_sd(self, outcome: int) -> float:
        return self.estimate.sigma

    def _fitted(self, new: NewRows) -> list[Array]:
        mark_new_groups(new, self._groupings)
        return [super()._fitted(new)[0] + self._group_part(new.rows, self.estimate.effects)]

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        (mean,) = self._fitted(new)
        if interval is None:
            return {"prediction": mean}
        estimate = self.estimate
        groupings, small_sample = estimate.problem.groupings, estimate.small_sample
        includes_groups = interval == "prediction" or not self.for_population
        parts = uncertainty(estimate, new.rows)
        if self._is_calibrated and includes_groups:
            parts = with_estimated_variances(parts, estimate, self._variance_errors, new.rows)
        fixed, known, unknown = parts.fixed @ estimate.root, parts.known, parts.new
        between = np.square(fixed if small_sample.inflation is None else fixed @ small_sample.inflation).sum(axis=1)
        variance = between + known
        if not self.for_population:
            variance = variance + unknown.sum(axis=0)
        df = small_sample.df(fixed)
        if includes_groups:
            between = between + unknown.sum(axis=0)
            for grouping, codes in zip(groupings, codes_of(groupings, new.rows), strict=True):
                df = np.fmin(df, np.where(codes == UNSEEN, grouping.size - 1, np.inf))
        within = known + (noise_variance(new, estimate.sigma) if interval == "prediction" else 0)
        # Welch's degrees of freedom for the sum of the two parts.
        total = between + within
        df_within = max(estimate.problem.moments.n - estimate.n_parameters, 1)
        share = between / np.where(total > 0, total, 1)
        df = 1 / (share**2 / np.nan_to_num(df, nan=df_within) + (1 - share) ** 2 / df_within)
        std_error = np.where(np.isfinite(mean), np.sqrt(variance), np.nan)
        return with_interval(mean, std_error, np.sqrt(total), df, level)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        """Leverage is the weight of a row's own response in its fitted value, which includes its groups' effects."""
        if self.for_population:
            return {}
        estimate, weights = self.estimate, 1.0 if new.rows.weights is None else new.rows.weights
        fixed, known, unknown = uncertainty(estimate, new.rows)
        leverage = weights * (np.square(fixed @ estimate.root).sum(axis=1) + known) / estimate.sigma**2
        leverage = np.where(new.complete & ~np.isnan(residual) & ~unknown.any(axis=0), leverage, np.nan)
        one_minus_leverage = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        standardised = residual * np.sqrt(weights / one_minus_leverage) / estimate.sigma
        cooks_d = standardised**2 * leverage / one_minus_leverage / (estimate.problem.solution.rank or np.nan)
        return {"leverage": leverage, "std_residual": standardised, "cooks_d": cooks_d}
