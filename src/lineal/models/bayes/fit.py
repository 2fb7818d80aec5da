"""The result of Bayesian regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.printing import statistic
from lineal.fit.summary import Summary
from lineal.fit.tables import frame, result
from lineal.fit.updating import merged_moments
from lineal.inference.coefficients import Coefficients
from lineal.inference.margins import Margins
from lineal.inference.multiplicity import Adjust
from lineal.inference.wald import Wald
from lineal.lazy import cached_property
from lineal.models.bayes import estimate as bayes
from lineal.models.bayes.estimate import BayesEstimate, BayesOptions
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.options import argument
from lineal.rows.new_rows import NewRows
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.solvers.standardised import anchored
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot


@dataclass(frozen=True, eq=False)
class Posterior(Coefficients):
    """A multivariate t, whose scale matrix is `root root'`."""

    @property
    def widening(self) -> float:
        """The ratio of its SD to its scale."""
        df = float(self.df)
        return float(np.sqrt(1 / (1 - 2 / df))) if df > 2 else np.nan

    @property
    def covariance(self) -> Array:
        return super().covariance * self.widening**2

    def table(self, level: float) -> dict[str, Array]:
        mean, scale = self.estimate, self.std_error
        margin = t_multiplier(level, self.df) * scale
        return {
            "estimate": mean,
            "std_error": scale * self.widening,
            "conf_low": mean - margin,
            "conf_high": mean + margin,
        }


@saved("bayes", "has_wald_margins")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BayesFit(LinearFit, model="bayes"):
    """The posterior is symmetric, so `coef` is its mode as well as its mean."""

    title = "Bayesian regression"
    description = "The coefficients have a normal prior, which the rows turn into a posterior: a distribution for each."

    _interval_name = "credible"

    options: BayesOptions
    estimate: BayesEstimate
    has_wald_margins: bool = False  # The margins of a model saved in format 1 have tests.

    _estimate = staticmethod(bayes.fit)

    @cached_property
    def coefficients(self) -> list[Posterior]:
        estimate, scaling = self.estimate, self.estimate.scaling
        kept = None if scaling.usable.all() else np.append(np.ones(int(scaling.intercept), dtype=bool), scaling.usable)
        (mean, shift), (root, _) = (
            anchored(each, scaling.shift, self.encoding.fixed) for each in (estimate.mean, estimate.root)
        )
        return [Posterior(mean, shift, float(scaling.y_center[0]), root, estimate.df, kept)]

    def priors(self) -> pl.DataFrame:
        """Each slope's prior `mean` and `sd`, in its column's own units. A flat prior has an infinite SD.

        Examples
        --------
        >>> fit = lineal.bayes("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.priors().columns
        ['term', 'mean', 'sd']
        """
        estimate = self.estimate
        mean, sd = np.where(estimate.scaling.usable, [estimate.prior_mean, estimate.prior_sd], np.nan)
        return frame({"term": self.terms[estimate.scaling.intercept :], "mean": mean, "sd": sd})

    def evidence(self) -> float:
        """The logarithm of the responses' density, with the coefficients integrated out.

        Examples
        --------
        >>> fit = lineal.bayes("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> other = lineal.bayes("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
        >>> fit.evidence() > other.evidence()
        True
        """
        return self.estimate.log_evidence

    def draws(self, n: int = 4000, seed: int | None = None) -> pl.DataFrame:
        """`n` independent draws from the posterior: a column per term, and `sigma` for the SD of the noise.

        Parameters
        ----------
        n : int, default 4000
            How many draws.
        seed : int, optional
            By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.bayes("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.draws(1000).columns
        ['Intercept', 'flipper_length_mm', 'sigma']
        """
        n, seed = argument("n", n, int, "[1, inf)"), argument("seed", seed, int | None, "[0, inf)")
        require_memory(24.0 * n * len(self.terms), f"A table of {n:,} draws", "Take fewer.")
        posterior = self.coefficients[0]
        rng = np.random.default_rng(self.options.seed if seed is None else seed)
        stretch = np.ones(n) if np.isinf(posterior.df) else np.sqrt(posterior.df / rng.chisquare(posterior.df, n))
        values = (
            posterior.estimate[:, None]
            + posterior.raw_root @ rng.standard_normal((posterior.raw_root.shape[1], n)) * stretch
        )
        sigma = "sigma"
        while sigma in self.terms:
            sigma += "_"
        return frame({**dict(zip(self.terms, values, strict=True)), sigma: self.estimate.noise_sd * stretch})

    def wald(self, outcome: int = 0, *, tested: bool = False) -> Wald:
        if tested:
            raise LinealError("A posterior has no p-values. Use draws() for the probability of a hypothesis.")
        return super().wald(outcome)

    @property
    def error_kind(self) -> str:
        return "posterior SD"

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        options, s = self.options, {name: statistic(name, value) for name, value in self._statistics().items()}
        noise = f"The noise is unknown, so the posterior is Student's t with {s['df_resid']} degrees of freedom."
        remarks = [
            f"sigma {s['sigma']}, R² {s['r2']}, {s['edf']} effective degrees of freedom",
            f"log evidence {s['log_evidence']}",
            *self._prior_remarks(s["prior_sd"]),
            "The noise is given, so the posterior is normal." if options.noise_sd else noise,
        ]
        return self._summary(["posterior means and SDs", "95% credible intervals"], remarks)

    def _prior_remarks(self, sd: str) -> list[str]:
        options, clear = self.options, self.estimate.clear
        per = "per SD of each column" if options.standardize else "per unit of each column"
        others = " of the other terms" if options.prior_sd else ""
        if clear is not None:
            shared = "" if sd == "-" else f" Slopes share an SD of {sd} {per}."
            spared = [f"Clear effects are hardly shrunk: {listed(clear)}."] if clear else []
            return [f"The prior{others} is adaptive, with a learned SD for each factor.{shared}", *spared]
        if not np.isnan(self.estimate.shared_sd):
            return [f"The prior SD{others}, {sd} {per}, is set by the evidence."]
        if isinstance(options.prior_sd, Mapping) and not options.named_per_sd:
            per = "per unit of each column"
        return [f"The prior SD is given{'' if sd == '-' else ' as ' + sd}, {per}."]

    def _margins(self, found: Sequence[Margins], level: float, adjust: Adjust = "none") -> pl.DataFrame:
        """As in `tidy`: a posterior SD and a credible interval, which no other row of the table widens."""
        if self.has_wald_margins:
            return super()._margins(found, level, adjust)
        table = super()._margins(found, level, "none" if adjust in ("tukey", "dunnett") else adjust)
        return result(table, ["Errors are posterior SDs, and the intervals are credible intervals."])

    def _margin_columns(self, tests: dict[str, Any]) -> dict[str, Any]:
        if self.has_wald_margins:
            return tests
        kept = {name: column for name, column in tests.items() if name not in ("statistic", "df", "p_value")}
        return kept | {"std_error": tests["std_error"] * self.coefficients[0].widening}

    @property
    def _allows_for(self) -> dict[str, str]:
        return self._model_allows("collinearity")

    def _plots(self) -> list[Plot]:
        from lineal.models.bayes.plots import plots_of

        return plots_of(self)

    def _headlines(self) -> dict[str, Any]:
        """The penalty is left out, since it is only another way to state the prior."""
        return super()._headlines() | {"penalty": None}

    def _statistics(self) -> dict[str, float]:
        estimate, given = self.estimate, self.options.prior_sd
        prior_sd = given if isinstance(given, float) else estimate.shared_sd
        return {
            "n": int(estimate.moments.n),
            "df_resid": estimate.df if np.isfinite(estimate.df) else estimate.moments.n - estimate.edf,
            "sigma": estimate.noise_sd,
            "r2": 1 - estimate.rss / (estimate.total_squares or np.nan),
            "edf": estimate.edf,
            "prior_sd": prior_sd,
            "penalty": (estimate.noise_sd / (prior_sd or np.nan)) ** 2,
            "log_evidence": estimate.log_evidence,
        }

    def _noise_sd(self, outcome: int) -> float:
        return self.estimate.noise_sd

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        columns = super()._predict(new, interval, level)
        return {**columns, "std_error": columns["std_error"] * self.coefficients[0].widening} if interval else columns

    def _updated(self, rows: Source) -> Self:
        """From the summaries, so a loaded model can be updated too; the new fit then holds no rows."""
        if merged := merged_moments(self, self.estimate.moments, rows):
            design, moments = merged
            estimate, notices, accurate = bayes.posterior(moments, design.encoding, self.options)
            if accurate:
                design.notices += notices
                return self._from(design, self.options, estimate)._detached()
        return super()._updated(rows)
