"""The result of quantile regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval, side_by_side
from lineal.fit.summary import BIASED, Section, Summary, number, p_value
from lineal.fit.tables import frame, result
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.sandwich import default_lags
from lineal.models.quantile import estimate as quantile
from lineal.models.quantile.adaptive import combined_df
from lineal.models.quantile.estimate import QuantileEstimate, QuantileOptions
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import f_p_value, t_multiplier
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.runtime.forks import require_polars_threads

_MOST_TABLES = 5  # With more quantiles, the summary has one table of estimates.
_MOST_TESTED = 500  # The summary leaves a larger test of equal slopes to `equal_slopes`.
_MERE_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class QuantileFit(LinearFit, model="quantile"):
    title = "Quantile regression"
    description = "Each quantile has its own coefficients, so a predictor may move the top and the bottom differently."
    outcome = "tau"
    _reports_term_tests = False

    options: QuantileOptions
    estimate: QuantileEstimate

    _estimate = staticmethod(quantile.fit)

    @property
    def coefficients(self) -> Sequence[Coefficients]:
        return self.estimate.coefficients

    @property
    def labels(self) -> list[float]:
        return self.options.taus

    @property
    def quantiles(self) -> list[float]:
        return sorted(self.labels)

    @property
    def _allows_for(self) -> dict[str, str]:
        return dict.fromkeys(("unequal variance", "non-normality"), "The quantile model allows")

    @property
    def error_kind(self) -> str | None:
        if self.options.penalty or not self.options.cov:
            return None
        if self.estimate.clusters:
            return f"{self.options.cov} by {self._clusters_in_words}"
        return self.options.cov

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        error, coefficients = self.estimate.density_error, self.coefficients[outcome]
        if error is None or not coefficients.has_error(contrasts).all():
            return super().contrast_df(contrasts, outcome)
        meat_df = coefficients.contrast_df.joint(contrasts)[0] if coefficients.contrast_df else error.meat_df
        return float(combined_df(1 / np.mean(1 / error.of_contrasts(contrasts, outcome)), meat_df))

    @property
    def _meat_df(self) -> float:
        """The degrees of freedom, were the densities known."""
        error = self.estimate.density_error
        return float(self.coefficients[0].df) if error is None else error.meat_df

    @property
    def _panel_periods(self) -> int | None:
        """The number of periods, where HAC summed several rows in each and so took its degrees of freedom from them."""
        df = self._meat_df
        if (
            self.options.cov not in ("HAC", "NW")
            or self.options.time is None
            or np.isnan(df)
            or df == self.tally.n - self.estimate.rank
        ):
            return None
        return int(df) + 1

    @property
    def _clusters_in_words(self) -> str:
        return listed([f"{text} ({counted(size, 'cluster')})" for text, size in self.estimate.clusters.items()])

    @property
    def _method_in_words(self) -> str:
        method = f"{self.options.cov} standard errors"
        if self.estimate.meat:
            return f"{self.estimate.meat}, adaptive densities"
        if self.options.cov in ("HAC", "NW"):
            lags = self.options.lags
            if lags is None:
                lags = default_lags(self._panel_periods or int(self.tally.n))
            method += f" with {counted(lags, 'lag')}"
        if self.options.cov == "bootstrap":
            method += f" from {self.options.draws:,} draws"
        if self.estimate.clusters:
            method += f" clustered by {self._clusters_in_words}"
        return method

    def glance(self) -> pl.DataFrame:
        estimate = self.estimate
        n = int(self.tally.n)
        same = np.ones(len(self.labels), dtype=int)
        unexplained = estimate.loss / np.where(estimate.null_loss > 0, estimate.null_loss, np.nan)
        columns = {"tau": np.array(self.labels), "n": n * same}
        if self.options.penalty:
            used = [np.count_nonzero(each.estimate[self.encoding.fixed.intercept :]) for each in self.coefficients]
            columns |= {"penalty": self.options.penalty * same, "edf": np.add(used, self.encoding.fixed.intercept)}
        else:
            columns["df_resid"] = (n - estimate.rank) * same
        return frame(columns | {"loss": estimate.loss, "pseudo_r2": 1 - np.minimum(unexplained, 1)})

    def process(self, level: float = 0.95) -> pl.DataFrame:
        """Each coefficient as a function of τ: `tidy`, always with the column `tau`, by term and then by τ.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Examples
        --------
        >>> fit = lineal.quantile("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", tau=[0.25, 0.75])
        >>> fit.process()["tau"].to_list()
        [0.25, 0.75, 0.25, 0.75]
        """
        require_polars_threads()
        table = (
            self.tidy(level).with_columns(tau=np.repeat(self.labels, len(self.terms))).select("tau", pl.exclude("tau"))
        )
        rows = np.argsort(self.labels) * len(self.terms) + np.arange(len(self.terms))[:, None]
        return result(table[rows.ravel()])

    def equal_slopes(self) -> pl.DataFrame:
        """Wald tests that slopes are the same at all fitted quantiles: of all together, then of each term's.

        Examples
        --------
        >>> fit = lineal.quantile("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", tau=[0.25, 0.75])
        >>> fit.equal_slopes().columns
        ['term', 'df', 'df_resid', 'statistic', 'p_value']
        """
        if len(self.labels) < 2:
            raise LinealError("equal_slopes compares quantiles. Fit several, such as tau=[0.25, 0.5, 0.75].")
        self._with_errors(self.coefficients[0])
        blocks = self.encoding.fixed.blocks
        if not self.encoding.fixed.intercept or not blocks:
            raise LinealError("equal_slopes needs a formula with an intercept and a predictor.")
        sets = {"(all)": range(1, len(self.terms))} | {block.name: block.columns for block in blocks}
        df, df_resid, statistic = np.array([self._equality(columns) for columns in sets.values()]).T
        return frame(
            {
                "term": list(sets),
                "df": df.astype(int),
                "df_resid": df_resid,
                "statistic": statistic,
                "p_value": f_p_value(statistic, df, df_resid),
            }
        )

    def summary(self) -> Summary:
        options = self.options
        glance = serial.without(self.glance(), "n", "df_resid")
        facts, remarks, sections = [], [], []
        if len(self.labels) == 1:
            facts.append(f"tau {self.labels[0]}")
        if options.penalty:
            columns = " on standardised columns" if options.standardize else ""
            facts.append(f"L1 penalty {options.penalty:.4g}{columns}")
            remarks.append(BIASED)
        elif options.cov:
            facts += [self._method_in_words, "95% intervals"]
        if len(self.labels) == 1:
            remarks.insert(0, f"loss {number(glance['loss'][0])}, pseudo-R² {number(glance['pseudo_r2'][0])}")
        else:
            sections.append(Section("", serial.without(glance, "penalty").cast({"tau": pl.String})))
            remarks += self._equality_remark()
        if len(self.labels) <= _MOST_TABLES:
            return self._summary(facts, remarks, sections)
        estimates = np.array([each.estimate for each in self.coefficients]).T
        shown = dict(list(zip(self.terms, estimates, strict=True))[:7])
        table = frame({"tau": list(map(str, self.labels))} | {f" {term}": each for term, each in shown.items()})
        which = " of the first terms" if len(shown) < len(self.terms) else ""
        remarks.append(f"These are the estimates{which}; tidy() has all.")
        whole = self._summary([fact for fact in facts if fact != "95% intervals"], remarks)
        return Summary(self.title, self.formula, whole.facts, [Section("", table), *sections], remarks, self.notices)

    def _plots(self) -> list[Any]:
        from lineal.models.quantile.plots import plots_of

        return plots_of(self)

    def _equality_remark(self) -> list[str]:
        tested = (len(self.labels) - 1) * (len(self.terms) - 1)
        if self.estimate.correlation is None or not self.encoding.fixed.intercept or not 0 < tested <= _MOST_TESTED:
            return []
        df, df_resid, statistic = self._equality(range(1, len(self.terms)))
        if np.isnan(statistic):
            return []
        p = p_value(float(f_p_value(statistic, df, df_resid)))
        return [f"Equal slopes at all quantiles: F({number(df)}, {number(df_resid)}) {number(statistic)}, p {p}"]

    def _equality(self, columns: range) -> tuple[int, float, float]:
        """The two degrees of freedom and F (Koenker and Bassett 1982); NaN where the covariance is too poor for it."""
        first, correlation, m = self.coefficients[0], self.estimate.correlation, len(self.labels)
        assert correlation is not None
        kept = [j for j in columns if first.estimable is None or first.estimable[j]]
        k, df = len(kept), len(kept) * (m - 1)
        is_grouped = bool(self.estimate.clusters or self._panel_periods)
        df_resid = self._meat_df if is_grouped else self.tally.n * m - df
        roots = np.concatenate([each.raw_root[kept] for each in self.coefficients])
        if not k or np.isnan(roots).any() or (is_grouped and not self.estimate.meat and df > df_resid):
            return df, df_resid, np.nan
        factor = 1.0
        if self.estimate.density_error:
            df_resid, factor = self._adaptive_equality(kept, df)
        # Orthonormal combinations of the columns give the same test, and keep its digits where they are collinear.
        try:
            pooled = np.transpose(np.linalg.qr(np.hstack(np.split(roots, m)).T, mode="r"))
            roots = np.linalg.solve(pooled, roots.reshape(m, k, -1)).reshape(m * k, -1)
            slopes = np.linalg.solve(pooled, np.array([each.estimate[kept] for each in self.coefficients]).T).T
        except np.linalg.LinAlgError:
            return df, df_resid, np.nan
        joint = (roots @ roots.T).reshape(m, k, m, k) * correlation[:, None, :, None]
        values, vectors = np.linalg.eigh(np.diff(np.diff(joint, axis=0), axis=2).reshape(df, df))
        if not values[0] > _MERE_ROUNDING * values[-1]:
            return df, df_resid, np.nan
        return df, df_resid, float(np.square(np.diff(slopes, axis=0).ravel() @ vectors) @ (1 / values) / df * factor)

    def _adaptive_equality(self, kept: list[int], df: int) -> tuple[float, float]:
        """The denominator degrees of freedom and the factor on F, which for clusters or a series is Hotelling's."""
        error, contrasts = self.estimate.density_error, np.eye(len(self.terms))[kept]
        assert error is not None
        density_df = 1 / np.mean([1 / error.of_contrasts(contrasts, k) for k in range(len(self.labels))])
        meats = [each.contrast_df.joint(contrasts)[0] + len(kept) - 1 for each in self.coefficients if each.contrast_df]
        meat_df = float(np.min(meats or error.meat_df))
        left = meat_df - df + 1 if self.estimate.meat else meat_df
        return (float(combined_df(density_df, left)), left / meat_df) if left > 0 else (np.nan, np.nan)

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        fitted, rising = np.array(self._fitted(new)), np.argsort(self.labels)
        columns = {"prediction": fitted}
        if interval == "confidence":
            variances = [self._with_errors(each).variance(new.rows.X) for each in self.coefficients]
            error = np.where(np.isnan(fitted), np.nan, np.sqrt(variances))
            margin = t_multiplier(level, self._prediction_df(new)) * error
            columns |= {"std_error": error, "lower": fitted - margin, "upper": fitted + margin}
        if len(rising) > 1:
            falls = -np.diff(fitted[rising], axis=0) > _MERE_ROUNDING * np.abs(fitted).max(axis=0)
            new.mark(falls.any(axis=0), "quantiles crossed and were sorted" if self.options.sort else "quantiles cross")
            if self.options.sort:
                columns = _sorted(columns, rising)
        each = [{name: values[k] for name, values in columns.items()} for k in range(len(rising))]
        if interval != "prediction":
            return side_by_side(each, self.labels)
        ends = self._ends(level)
        lower, upper = columns["prediction"][ends]
        offset = 0.0 if self.estimate.offsets is None else self.estimate.offsets[ends[0]]
        new.mark(np.full(len(lower), np.isnan(offset)), "too few rows for this level")
        return {**side_by_side(each, self.labels), "lower": lower - offset, "upper": upper + offset}

    def _prediction_df(self, new: NewRows) -> Array | float:
        error, X = self.estimate.density_error, new.rows.X
        if error is None:
            return self._meat_df
        meat_df = np.array(
            [each.prediction_df(X) if each.contrast_df else [error.meat_df] for each in self.coefficients]
        )
        return combined_df(error.of_predictions(X), meat_df)

    def _ends(self, level: float) -> list[int]:
        """The fitted quantiles between which a new response falls with the chance `level`."""
        wanted = [(1 - level) / 2, (1 + level) / 2]
        gaps = np.abs(np.subtract.outer(wanted, self.labels))
        if gaps.min(axis=1).max() > 1e-9:
            raise LinealError(
                f"At {100 * level:g}%, a prediction interval runs between two fitted quantiles. "
                f"Fit with tau=[{wanted[0]:.10g}, 0.5, {wanted[1]:.10g}], or ask for interval='confidence'."
            )
        return list(gaps.argmin(axis=1))


def _sorted(columns: dict[str, Array], rising: np.ndarray) -> dict[str, Array]:
    """Rearrange the predictions and each limit on its own (Chernozhukov, Fernández-Val and Galichon 2010)."""
    back, order = np.argsort(rising), np.argsort(columns["prediction"][rising], axis=0, kind="stable")
    return {
        name: (np.take_along_axis(x[rising], order, 0) if name == "std_error" else np.sort(x[rising], axis=0))[back]
        for name, x in columns.items()
    }
