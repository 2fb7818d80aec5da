"""The result of a multilevel model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed, warn_of
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval, noise_variance, with_interval
from lineal.fit.printing import statistic
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame, led
from lineal.formula.levels import UNSEEN
from lineal.formula.terms import has_random_term
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property
from lineal.models.mixed import estimate as mixed
from lineal.models.mixed.estimate import MixedEstimate, MixedOptions
from lineal.models.mixed.groups import (
    ConditionalModes,
    blups_of,
    codes_of,
    group_part,
    uncertainty,
    with_estimated_variances,
)
from lineal.models.mixed.levels import group_coefficients_of, levels_of
from lineal.models.mixed.new_responses import simulate
from lineal.models.mixed.optimiser import NewtonStep
from lineal.models.mixed.profile import profile_intervals
from lineal.models.mixed.simulation import bootstrap
from lineal.models.mixed.small_sample import VarianceErrors, variance_errors
from lineal.models.mixed.variances import entries_of, shares, variances_at
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level
from lineal.numerics.double_double import Real
from lineal.options import argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.runtime import serial
from lineal.schema import saved
from lineal.sources.opening import Data
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot


@saved("mixed", "for_population")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedFit(LinearFit, model="mixed"):
    title = "Multilevel model"
    description = "A group with few rows borrows from the others, so its effects are pulled towards the average."
    takes = frozenset({"random", "residual"})

    _has_leverage = True

    options: MixedOptions
    estimate: MixedEstimate
    for_population: bool = False  # Whether rows are read without their groups.

    _estimate = staticmethod(mixed.fit)

    @classmethod
    def of(cls, design: Design, options: Any) -> Any:
        if design.encoding.formula.residual or options.has_unequal_variances or options.cluster is not None:
            from lineal.models.gls.mixed_fit import extended_fit

            return extended_fit(design, options)
        return super().of(design, options)

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        plain, small_sample = self._unadjusted, self.estimate.small_sample
        root = plain.root
        if root is not None and small_sample.inflation is not None:
            root = root @ small_sample.inflation
        return [replace(plain, root=root, df=small_sample.df(plain.raw_root / self.estimate.sigma))]

    @property
    def error_kind(self) -> str:
        return "Kenward-Roger" if self.options.df == "kenward-roger" else "model-based"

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
        entries = [(problem.terms[t], a, b) for t, a, b in entries_of(problem.terms)]
        covariance, scaled = variances_at(problem.terms, estimate.roots, estimate.sigma)
        others = [None if a == b else term.names[b] for term, a, b in entries]
        columns = {
            "group": [*(problem.groupings[term.grouping].name for term, _, _ in entries), "Residual"],
            "term": pl.Series([*(term.names[a] for term, a, _ in entries), None], dtype=pl.String),
            "other_term": pl.Series([*others, None], dtype=pl.String),
            "covariance": covariance,
            "sd_or_correlation": scaled,
        }
        if interval is not None:
            columns["conf_low"], columns["conf_high"] = self._variance_intervals(interval, level, draws)
        return frame(columns)

    def effects(self) -> pl.DataFrame:
        """Each group's departure from the fixed part, as a conditional mean and SD: a row per group and term.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.effects()["level"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        tables = []
        for term, means, sds in self._effects:
            group = self.estimate.problem.groupings[term.grouping].name
            for name, mean, sd in zip(term.names, means, sds, strict=True):
                table = frame({"level": self.encoding.levels[group].labels, "effect": mean, "sd": sd})
                tables.append(led(led(table, "term", name), "group", group)[["group", "level", "term", "effect", "sd"]])
        return serial.concat(tables)

    def group_coefficients(self, group: str | None = None) -> pl.DataFrame:
        """Each group's own intercept and slopes, with its group-level predictors and the groups that hold it.

        Parameters
        ----------
        group : str, optional
            The grouping. It must be named if the model has several.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.group_coefficients().columns
        ['species', 'Intercept']
        """
        problem = self.estimate.problem
        names = [each.name for each in problem.groupings]
        if group is None and len(names) > 1:
            raise LinealError(f"Name the grouping: one of {listed([repr(name) for name in names])}.")
        if group is not None and group not in names:
            raise LinealError(f"The model has no grouping {group!r}. {did_you_mean(str(group), names)}")
        f = names.index(group or names[0])
        by_group = group_coefficients_of(problem, self.encoding, self.coefficients[0].estimate, self._effects, f)
        return frame({names[f]: self.encoding.levels[names[f]].labels, **by_group})

    def icc(self) -> pl.DataFrame:
        """Each grouping's share of the variance that the fixed terms leave. The shares sum to `glance`'s `icc`.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.icc()["icc"].round(2).item()
        0.86
        """
        random, groupings = shares(self.estimate)[1], self.estimate.problem.groupings
        names, sizes = [each.name for each in groupings], [each.size for each in groupings]
        return frame({"group": names, "n_groups": sizes, "icc": random / (1 + random.sum())})

    def predict(
        self, data: Data = None, interval: Interval = None, level: float = 0.95, population: bool = False, **more: Any
    ) -> Any:
        """With a known group's effects. With `population`, for the average group, and no group columns are needed.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response.
        level : float, default 0.95
            The confidence level of the intervals.
        population : bool, default False
            Whether to leave out the groups' effects.
        **more
            `scale`, as for any fit.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> table = fit.predict({"sex": ["male"], "species": ["Gentoo"]}, interval="prediction")
        """
        return super(MixedFit, self.population() if population else self).predict(data, interval, level, **more)

    def population(self) -> Self:
        """This fit as it predicts for the average group: `predict` and `augment` leave out the groups' effects.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.population().predict({"sex": ["male"]})["status"].item()
        'ok'
        """
        return replace(self, for_population=True)

    def simulate(self, data: Data = None, draws: int = 1, seed: int | None = None, conditional: bool = False) -> Any:
        """Responses for each row, with new effects for each group; if `conditional`, known groups keep their own.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        draws : int, default 1
            How many responses for each row.
        seed : int, optional
            By default, the fit's own.
        conditional : bool, default False
            Whether the fitted groups keep their effects.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.simulate(draws=2).columns
        ['draw_1', 'draw_2']
        """
        draws = argument("draws", draws, int, "[1, inf)")
        seed = int(argument("seed", self.options.seed if seed is None else seed, int, "[0, inf)"))
        source = self._source(data, "simulate")
        reader = self._reader(source, responses=False, weights=True)
        return source.answer(simulate(self, source, reader, draws, seed, conditional))

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        return self._joint(contrasts)[0]

    def contrast_scale(self, contrasts: Array, outcome: int = 0) -> float:
        return self._joint(contrasts)[1]

    def comparable(self, others: Sequence[Fit]) -> Self:
        """REML's likelihoods compare only where the fixed columns are the same; otherwise this is the ML fit."""
        same = (getattr(fit.options, "reml", False) and getattr(fit, "terms", None) == self.terms for fit in others)
        return self if all(same) else self._by_ml

    def summary(self) -> Summary:
        s = {name: statistic(name, value) for name, value in self._statistics().items()}
        method = "REML" if self.options.reml else "ML"
        groups = [f"{counted(each.size, 'group')} of {each.name}" for each in self.estimate.problem.groupings]
        facts = [*groups, method, f"{self.options.df.title()} tests", "95% intervals"]
        remarks = [
            f"ICC {s['icc']}, marginal R² {s['r2_marginal']}, conditional R² {s['r2_conditional']}",
            f"{method} log-likelihood {s['loglik']}, AIC {s['aic']}, BIC {s['bic']}",
        ]
        if self._is_calibrated:
            remarks.append(f"Profiles use {method}. Groups' intervals allow for the variances' error (Prasad-Rao).")
        if self.for_population:
            remarks.append("Predictions are for the population: they leave out the groups' effects.")
        summary = self._summary(facts, remarks, [Section("Variances", self.variances())])
        return replace(summary, sections=[*self._by_level(summary.sections[0].table), *summary.sections[1:]])

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        return "|" in formula and has_random_term(formula)

    def _population(self) -> Self:
        return self.population()

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import EFFECTS

        return [EFFECTS]

    def _table_rows(self) -> dict[str, float | None]:
        """The SDs and correlations of the random effects, and the number of groups."""
        rows: dict[str, float | None] = {}
        for group, term, other_term, value in self.variances().drop("covariance").rows():
            if other_term:
                rows[f"Correlation: {term}, {other_term} | {group}"] = value
            elif term:
                rows[f"SD: {term} | {group}"] = value
            else:
                rows["SD: residual"] = value
        return rows | {f"Groups: {group}": size for group, size, _ in self.icc().rows()}

    @cached_property
    def _unadjusted(self) -> Coefficients:
        """With the covariance that takes the variances as known."""
        estimate, solution = self.estimate, self.estimate.problem.solution
        centred = (solution.r_inverse @ estimate.shift[:, None] + solution.coef)[:, 0]
        return Coefficients.on(solution, centred, solution.y_center[0], solution.r_inverse @ estimate.root, np.inf)

    @cached_property
    def _effects(self) -> list[ConditionalModes]:
        return list(blups_of(self.estimate))

    @cached_property
    def _variance_errors(self) -> VarianceErrors:
        return variance_errors(self.estimate.point)

    @property
    def _is_calibrated(self) -> bool:
        return self.options.inference == "calibrated"

    @cached_property
    def _by_ml(self) -> Self:
        return self._refitted(reml=False)

    def _for_f_tests(self) -> Self:
        """ML's variances are too small, so F tests use REML's."""
        return self._refitted(reml=True)

    def _refitted(self, reml: bool) -> Self:
        if self.options.reml == reml:
            return self
        options = replace(self.options, reml=reml, df="satterthwaite")
        estimate = mixed.solve(self.estimate.problem, options)
        notices = [notice for notice in self.notices if notice not in self.estimate.notices] + estimate.notices
        return replace(self, options=options, estimate=estimate, notices=notices)

    def _joint(self, contrasts: Array) -> tuple[float, float]:
        return self.estimate.small_sample.joint(np.atleast_2d(contrasts) @ self._unadjusted.raw_root)

    def _unit_root(self, outcome: int) -> Real:
        root = self.coefficients[0].root
        assert root is not None
        return root * (1 / self.estimate.sigma)

    def _anova_root(self, type: int, outcome: int) -> Real:
        """Type 2 is car's, which uses the fit's covariance. In lmerTest, the design alone sets a term's hypothesis."""
        if type == 2 and self._is_calibrated:
            return super()._anova_root(type, outcome)
        return self.estimate.problem.solution.r_inverse

    def _statistics(self) -> dict[str, Any]:
        estimate, n, count = self.estimate, self.estimate.problem.moments.n, self.estimate.n_parameters
        fixed, each = shares(estimate)
        random = each.sum()
        return {
            "n": int(n),
            "n_parameters": count,
            "df_resid": int(n) - count,
            "sigma": estimate.sigma,
            "icc": random / (random + 1),
            "r2_marginal": fixed / (fixed + random + 1),
            "r2_conditional": (fixed + random) / (fixed + random + 1),
            "loglik": estimate.loglik,
            "aic": 2 * count - 2 * estimate.loglik,
            "bic": np.log(n) * count - 2 * estimate.loglik,
        }

    def _by_level(self, table: pl.DataFrame) -> list[Section]:
        groupings = self.estimate.problem.groupings
        levels, two = levels_of(self.estimate.problem, self.encoding), len(groupings) == 1
        if not two and all(f is None for f, _ in levels[self.encoding.fixed.intercept :]):
            return [Section("", table)]
        order = sorted(range(len(groupings)), key=lambda f: groupings[f].size)
        headings: dict[tuple[int | None, bool], str] = {
            (f, False): f"Between groups of {groupings[f].name}{' (level 2)' * two}" for f in order
        }
        headings[None, False] = f"Within groups of {groupings[0].name} (level 1)" if two else "Within groups"
        headings |= {(f, True): f"Cross-level: how slopes differ between groups of {groupings[f].name}" for f in order}
        return [
            Section(heading, serial.rows_at(table, np.flatnonzero([level == key for level in levels])))
            for key, heading in headings.items()
            if key in levels
        ]

    def _variance_intervals(self, interval: str, level: float, draws: int) -> Array:
        check_level(level)
        if interval == "profile":
            profiled = self if self._is_calibrated else self._by_ml
            return profile_intervals(NewtonStep(profiled.estimate.point, exact=True), level)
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
        if not self.for_population:
            return reader
        random = {each.name for each in self.estimate.problem.groupings}
        return replace(reader, groups=[node for node in reader.groups if node.text not in random])

    def _noise_sd(self, outcome: int) -> float:
        return self.estimate.sigma

    def _fitted(self, new: NewRows) -> list[Array]:
        groupings = self.estimate.problem.groupings
        for each in groupings:
            if each.name in new.rows.groups:
                new.mark(new.rows.groups[each.name] == UNSEEN, f"new group of {each.name}")
        return [super()._fitted(new)[0] + group_part(groupings, new.rows, self.estimate.effects)]

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        (mean,) = self._fitted(new)
        if interval is None:
            return {"prediction": mean}
        estimate, groupings, small_sample = self.estimate, self.estimate.problem.groupings, self.estimate.small_sample
        parts = uncertainty(estimate, new.rows)
        if self._is_calibrated and (interval == "prediction" or not self.for_population):
            parts = with_estimated_variances(parts, estimate, self._variance_errors, new.rows)
        fixed, known, unknown = parts.fixed @ estimate.root, parts.known, parts.new
        between = np.square(fixed if small_sample.inflation is None else fixed @ small_sample.inflation).sum(axis=1)
        variance, df = between + known + unknown.sum(axis=0) * (not self.for_population), small_sample.df(fixed)
        if interval == "prediction" or not self.for_population:
            between = between + unknown.sum(axis=0)
            for grouping, codes in zip(groupings, codes_of(groupings, new.rows), strict=True):
                df = np.fmin(df, np.where(codes == UNSEEN, grouping.size - 1, np.inf))
        within = known + (noise_variance(new, estimate.sigma) if interval == "prediction" else 0)
        # Welch's degrees of freedom for the sum of the two parts.
        total, df_within = between + within, max(estimate.problem.moments.n - estimate.n_parameters, 1)
        share = between / np.where(total > 0, total, 1)
        df = 1 / (share**2 / np.nan_to_num(df, nan=df_within) + (1 - share) ** 2 / df_within)
        return with_interval(mean, np.sqrt(variance) + 0 * mean, np.sqrt(total), df, level)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        """Leverage is the weight of a row's own response in its fitted value, which includes its groups' effects."""
        if self.for_population:
            return {}
        estimate, weights = self.estimate, 1.0 if new.rows.weights is None else new.rows.weights
        fixed, known, unknown = uncertainty(estimate, new.rows)
        leverage = weights * (np.square(fixed @ estimate.root).sum(axis=1) + known) / estimate.sigma**2
        leverage = np.where(new.complete & ~np.isnan(residual) & ~unknown.any(axis=0), leverage, np.nan)
        room = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        standardised = residual * np.sqrt(weights / room) / estimate.sigma
        cooks_d = standardised**2 * leverage / room / (estimate.problem.solution.rank or np.nan)
        return {"leverage": leverage, "std_residual": standardised, "cooks_d": cooks_d}
