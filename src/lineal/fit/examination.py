"""The tests of one outcome's residuals, each in the form that suits the model's groups, clusters and time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.fit import masking
from lineal.fit.base import Fit
from lineal.fit.evidence import Evidence, Extreme, Figures
from lineal.fit.linear import LinearFit
from lineal.fit.structure import Structure
from lineal.inference import checks
from lineal.inference.checks import SURPRISING, Finding, VarianceTest, worst_of, worst_place
from lineal.inference.serial_correlation import Series, correlation_within, repeated_pairs_effect
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.distributions import t_p_value

_LEAST_CORRELATION = 0.1
_TIME_BLOCKS = 16  # Where errors may correlate over time, so many spans of it stand in for clusters.


class Autocorrelation(NamedTuple):
    finding: Finding
    correlation: float = 0.0
    series: str | None = None
    crosses_clusters: bool = False


@dataclass(frozen=True, eq=False)
class Examination:
    """The residual diagnostics of one outcome, made on the sample of rows in its `evidence`."""

    fit: Fit
    structure: Structure
    evidence: Evidence
    tau: float | None  # The quantile that this outcome estimates.
    allowed: frozenset[str]  # The checks whose findings the model allows for.

    @cached_property
    def rows(self) -> Figures:
        return self.evidence.sample.trimmed().pieces[0]

    @property
    def is_whole(self) -> bool:
        """Whether the sample has every row."""
        return bool(self.rows["count"].sum() == self.evidence.totals[0])

    @cached_property
    def variance_test(self) -> VarianceTest:
        rows, kept = self.rows, self._free
        Z = np.vstack([self._predictors.T, _z_scores(rows["fitted"])]).T[kept]
        noise, standardised = _unit_scaled(rows["noise"])[kept], self._standardised[kept]
        return checks.unequal_variance(Z, noise, standardised, rows["count"][kept], self._design_effect)

    def non_normality(self) -> Finding:
        """A changing spread, which has its own check, is first divided out."""
        rows, kept = self.rows, self._free
        standardised = self._standardised[kept] / self.variance_test.relative_sd
        noise = _unit_scaled(rows["noise"])[kept]
        finding = checks.non_normality(noise, standardised, rows["count"][kept], self._design_effect)
        response = rows["response"]
        low, high = response.min(), response.max()
        if "normal_residual" not in rows and low < high and ((response == low) | (response == high)).all():
            return finding._replace(problem="The response has only two values, so its errors cannot be normal.")
        return finding

    def non_linearity(self) -> Finding:
        """A multilevel fit's group effects take up any curve between groups, so that is tested on their means."""
        rows, Z = self.rows, self._predictors
        fixed = _z_scores(rows.get("fixed", rows["fitted"]))
        residual, weights = _unit_scaled(rows["residual"]), rows["weight"] / rows["weight"].mean()
        if self.tau is not None:
            residual, weights = self._signs, np.ones(len(weights))
        found = [checks.non_linearity(Z, fixed, residual, weights, rows["count"], self._independent_sets)]
        for text in {term.group.text for term in self.fit.encoding.formula.random} & {self.structure.series[0]}:
            if "fixed" in rows and (groups := self._codes(text)).max() >= 2 * Z.shape[1] + 5:
                marginal = _unit_scaled(rows["residual"] + rows["fitted"] - rows["fixed"])
                shares = rows["count"] / np.bincount(groups, rows["count"])[groups]
                means: Array = np.array([np.bincount(groups, shares * each) for each in (*Z.T, fixed, marginal)])
                ones = np.ones(means.shape[1])
                found.append(checks.non_linearity(means[:-2].T, means[-2], means[-1], ones, ones))
        return worst_of(found)

    @cached_property
    def autocorrelation(self) -> Autocorrelation:
        """Clusters allow for correlation within them, so neighbours in different clusters are looked at first."""
        untested = Autocorrelation(Finding("Durbin-Watson", np.nan))
        if self.fit.options.counts is not None or self._is_sorted_by_response:
            return untested
        candidates = self.structure.series if self.is_whole else self.structure.series[:1]
        found = [each for series in candidates for each in self._within(series)]
        for crossing in (True, False):
            if same := [each for each in found if each.crosses_clusters == crossing]:
                findings = [each.finding for each in same]
                worst = same[worst_place(findings)]._replace(finding=worst_of(findings))
                if worst.finding.problem or not crossing:
                    return worst
        return untested

    def influence(self, name: Callable[[Extreme], str]) -> Finding:
        """A row must lie further from the others than chance would put it. Cook's distance alone does not say so."""
        n, leverage, squares = self.evidence.totals[:3]
        row, df = self.evidence.largest_residual, n - leverage
        usual = np.sqrt(squares / df) * self.variance_test.greatest_sd if df > 1 and squares else np.nan
        has_long_tails = checks.has_long_tails(self._standardised, self.rows["count"])
        finding = checks.outlier(row.size / usual, df, n, name(row), has_long_tails)
        cooks_d = self.evidence.largest_cooks_d
        if cooks_d is None or self.fit.encoding.groups or np.isnan(finding.statistic):
            return finding
        problem = ""
        if finding.problem:
            problem = f"{finding.problem[:-1]}, and its Cook's distance is {row.cooks_d:.2g}."
        elif np.isinf(cooks_d.size):
            problem = f"A coefficient rests on {name(cooks_d)} alone: its leverage is 1."
        return Finding("largest Cook's distance", cooks_d.size, np.nan, finding.p_value, problem)

    def masked_outliers(self) -> masking.Masked | None:
        """Rows that pull a least-squares fit towards them together, so that none of them stands out alone."""
        fit, rows = self.fit, self.rows
        is_least_squares = isinstance(fit, LinearFit) and fit._unit_root(0) is not None
        if not is_least_squares or fit.encoding.groups or "normal_residual" in rows or self.evidence.is_exact:
            return None
        return masking.find(rows, self.evidence.totals[0], fit.encoding.fixed.intercept)

    def _within(self, series: str | None) -> list[Autocorrelation]:
        """The test of all neighbours within a grouping, and that of the neighbours that share no cluster."""
        rows, structure = self.rows, self.structure
        codes = np.zeros(len(rows["time"]), dtype=int) if series is None else self._codes(series)
        if not self.is_whole:
            codes = _dense_ranks(codes * len(codes) + _dense_ranks(rows["draw"]))
        order = np.lexsort((rows["time"], codes))
        is_plain = self.tau is None and "normal_residual" not in rows
        roots = np.sqrt(rows["weight"] / rows["weight"].mean() if is_plain else np.ones(len(codes)))[:, None]
        noise = _unit_scaled(rows["noise"]) if self.tau is None else self._signs
        effects, Z = ((each * roots).T.take(order, axis=1).T for each in (self._effects(series), self._predictors))
        ordered = Series.of(codes[order], noise[order], effects, Z)
        if ordered.residual @ ordered.residual < 1e-20 * (noise @ noise):
            return []
        pairs = (np.diff(codes[order]) == 0) & (np.diff(rows["time"][order]) > 0)
        clusterings = [self._codes(text)[order] for text in structure.clusters]
        choices = {False: pairs}
        if clusterings:
            choices[True] = pairs & (np.diff(clusterings) != 0).all(axis=0)
        where = f"In the order of {structure.clock.name}" if structure.clock else "In the rows' order"
        if series:
            where += f" within {series}"
        found = []
        for crossing, chosen in choices.items():
            if (test := ordered.correlation(chosen, "unequal variance" not in self.allowed)) is None:
                continue
            z = test.z / np.sqrt(repeated_pairs_effect(ordered.residual, chosen, clusterings) if crossing else 1)
            p = float(t_p_value(z, np.inf))
            if crossing or not self._knows_all_effects(series):  # What else was fitted leaves a negative correlation.
                p = p / 2 if z > 0 else 1 - p / 2
            which = "neighbouring residuals in different clusters" if crossing else "neighbouring residuals"
            problem = f"{where}, {which} have a correlation of {test.correlation:.2f}."
            matters = p < SURPRISING and abs(test.correlation) > _LEAST_CORRELATION
            finding = Finding("Durbin-Watson", test.durbin_watson, np.nan, p, problem if matters else "")
            found.append(Autocorrelation(finding, test.correlation, series, crossing))
        return found

    def _knows_all_effects(self, series: str | None) -> bool:
        encoding = self.fit.encoding
        has_all_columns = isinstance(self.fit, LinearFit) and self._predictors.shape[1] > encoding.fixed.width
        return has_all_columns and all(node.text == series for node in encoding.groups)

    def _effects(self, series: str | None) -> Array:
        """The columns for which each series has coefficients of its own."""
        ones = np.ones((len(self.rows["time"]), int(series in self.structure.with_effects)))
        terms = enumerate(self.fit.encoding.formula.random)
        return np.hstack([ones, *(self.rows["effects", k] for k, term in terms if term.group.text == series)])

    def _codes(self, text: str) -> Codes:
        return _dense_ranks(self.rows["group", text])

    @cached_property
    def _predictors(self) -> Array:
        """A constant and the model's columns, in standard units; or the constant alone beside too many columns."""
        X = self.rows["X"]
        X = X if X.shape[1] <= self.rows["count"].sum() / 2 + 1 else X[:, :0]
        return np.vstack([np.ones(len(X)), _z_scores(X).T]).T

    @cached_property
    def _leverage(self) -> Array:
        """Absorbed factors give none, but the finest of them accounts for most of it."""
        rows, absorbed = self.rows, self.fit.encoding.absorbed
        if not absorbed or not self.is_whole or "normal_residual" in rows:
            return rows["leverage"]
        groups = [self._codes(node.text) for node in absorbed]
        shares = [rows["weight"] / np.bincount(each, rows["weight"] * rows["count"])[each] for each in groups]
        return np.asarray(np.max(shares, axis=0))

    @cached_property
    def _free(self) -> Mask | slice:
        """The rows that the fit does not have to pass through; all rows, if it passes through all."""
        free = self._leverage < 1 - 1e-6
        return free if 0 < np.count_nonzero(free) < len(free) else slice(None)

    @cached_property
    def _standardised(self) -> Array:
        return _unit_scaled(self.rows["noise"]) / np.sqrt((1 - self._leverage).clip(1e-6))

    @cached_property
    def _signs(self) -> Array:
        """All that a quantile assumes is that a share τ of the rows lies below it, wherever they are."""
        assert self.tau is not None
        residual = self.rows["residual"]
        on_the_fit = np.abs(residual) <= 1e-12 * np.abs(self.rows["fitted"])
        return np.where(on_the_fit, 0, self.tau - (residual < 0))

    @cached_property
    def _is_sorted_by_response(self) -> bool:
        steps = np.diff(self.rows["response"])
        return not self.structure.clock and bool((steps >= 0).all() or (steps <= 0).all())

    @cached_property
    def _independent_sets(self) -> Codes | None:
        """Sets of rows between which errors are independent, where the model allows correlation within them."""
        if self.structure.clusters:
            return min(map(self._codes, self.structure.clusters), key=np.max)
        if "autocorrelation" in self.allowed:
            times = _dense_ranks(self.rows["time"])
            return _dense_ranks(times * _TIME_BLOCKS // (times.max() + 1))
        return None

    @cached_property
    def _design_effect(self) -> float:
        """How many times the correlation that the model allows inflates the variance of a sum of squared residuals."""
        effect, reach, noise = 1.0, np.inf, _unit_scaled(self.rows["noise"])
        for clusters in map(self._codes, self.structure.clusters):
            reach = float(np.square(np.bincount(clusters)).sum() / len(noise))  # The size of the usual row's cluster.
            effect += (reach - 1) * correlation_within(noise - noise.mean(), clusters) ** 2
        if "autocorrelation" not in self.allowed:
            return effect
        square = min(self.autocorrelation.correlation**2, 0.99)
        return max(effect, min((1 + square) / (1 - square), reach))


def _unit_scaled(values: Array) -> Array:
    """The values over the greatest of their sizes, so that their powers cannot overflow."""
    return values / (np.abs(values).max() or 1.0)


def _z_scores(columns: Array) -> Array:
    """The columns with mean 0 and SD 1. A column that varies by no more than rounding is zero."""
    mean = columns.mean(axis=0)
    centred = columns - mean
    sd = np.sqrt(np.einsum("i...,i...->...", centred, centred) / len(columns))
    return np.asarray(centred / np.where(sd > 1e-13 * np.abs(mean), sd, np.inf))


def _dense_ranks(values: Array | Codes) -> Codes:
    """Each value's rank among the distinct values, from 0."""
    return np.unique(values, return_inverse=True)[1]
