"""What a fit through a link adds: means on the response's scale, and the residuals and checks of its family."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit import family_checks
from lineal.fit.assumptions import Assumptions, Check
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval, noise_variance
from lineal.fit.tables import frame, notes_of, result
from lineal.inference import predictive
from lineal.inference.influence import standardised
from lineal.inference.margins import Scale
from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.numerics.row_hash import row_hashes, uniform
from lineal.options import argument
from lineal.rows.events import event_labels
from lineal.rows.new_rows import NewRows
from lineal.rows.rows import Rows
from lineal.solvers.families import Binomial, Family, FamilyOptions, Gaussian
from lineal.solvers.links import Link
from lineal.solvers.responses import with_trials
from lineal.sources.opening import Data
from lineal.sources.source import Source

_RATIOS = {"logit": "odds ratios", "log": "ratios of means", "cloglog": "hazard ratios"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GeneralisedFit(LinearFit):
    """Its options are `FamilyOptions`, and its `coefficients` and `_fitted` are on the link's scale.

    A model gives `_dispersion` if its family has one, `_family` if it estimates θ, and `_unit_leverage` if it can.
    """

    @property
    def _family(self) -> Family:
        assert isinstance(self.options, FamilyOptions)
        return self.options.distribution

    @property
    def _dispersion(self) -> float:
        return 1.0

    def _unit_leverage(self, rows: Rows) -> tuple[Array, float] | None:
        """Each row's leverage per unit of working weight, and the leverages' sum over the fit's own rows."""
        return None

    def _variance(self, mean: Array, weights: Array) -> Array:
        """The variance of a new response about its mean."""
        return self._dispersion * self._family.variance(mean) / weights

    @property
    def labels(self) -> list[str]:
        return self.encoding.responses[:1]

    def tidy(
        self, level: float = 0.95, *, exponentiate: bool = False, standardize: bool = False, data: Data = None
    ) -> pl.DataFrame:
        """A row per coefficient.

        Parameters
        ----------
        level : float
            Of the intervals.
        exponentiate : bool
            Give odds, rate or hazard ratios. The standard error is then the ratio's, and the test is as before.
        standardize : bool
            Give each slope per SD of its column; without a link, in SDs of the response.
        data : table or path, optional
            The rows whose SDs those are. By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.glm("sex ~ body_mass_g", "examples/penguins.csv", family="binomial")
        >>> fit.tidy(exponentiate=True, standardize=True)["estimate"][1] > 1
        True
        """
        table = super().tidy(level, standardize=standardize, data=data)
        return self._as_ratios(table) if argument("exponentiate", exponentiate, bool) else table

    def _as_ratios(self, table: pl.DataFrame) -> pl.DataFrame:
        if self._family.link.name not in _RATIOS:
            raise LinealError(f"With link={self._family.link.name!r}, exp(estimate) is not a ratio. Use slopes().")
        columns = {name: table[name] for name in table.columns}
        with np.errstate(over="ignore"):
            for name in columns.keys() & {"estimate", "conf_low", "conf_high"}:
                columns[name] = pl.Series(name, np.exp(table[name].to_numpy()), nan_to_null=True)
        if "std_error" in columns:
            columns["std_error"] = columns["std_error"] * columns["estimate"]
        note = f"Estimates and limits are {_RATIOS[self._family.link.name]}, and each test is of a ratio of 1."
        return result(frame(columns), [*notes_of(table), note])

    def _family_facts(self) -> list[str]:
        """The words on the family for the head of a summary."""
        family = self._family
        power = f" of power {getattr(family, 'power', 0):g}" if family.name == "tweedie" else ""
        facts = [f"{family.name.replace('_', ' ')} family{power}", f"{family.link.name.replace('_', ' ')} link"]
        if isinstance(family, Binomial) and (labels := event_labels(self.encoding)):
            facts.append(f"the event is {self.labels[0]} = {labels[1]!r}")
        return facts

    def _predict_on(self, scale: Scale) -> Callable[[NewRows, Interval, float], Columns]:
        return self._predict if scale == "response" else self._predict_link

    def _predict_link(self, new: NewRows, interval: Interval, level: float) -> Columns:
        if interval == "prediction" and not self._family.is_least_squares:
            raise LinealError("A prediction interval is for a new response, so it needs scale='response'.")
        return super()._predict(new, interval, level)

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        family = self._family
        if family.is_least_squares:
            return self._predict_link(new, interval, level)
        if interval == "prediction" and isinstance(family, Binomial):
            raise LinealError("A yes-or-no response has no prediction interval. Use interval='confidence'.")
        linear = self._predict_link(new, None if interval is None else "confidence", level)
        eta = linear["prediction"]
        mean = family.mean(eta)
        new.mark(np.isnan(mean) & ~np.isnan(eta), "mean out of range")
        if interval is None:
            return {"prediction": mean}
        with np.errstate(all="ignore"):
            std_error = np.where(np.isnan(mean), np.nan, linear["std_error"] * np.abs(family.link.slope(eta)))
            if interval == "confidence":
                lower, upper = np.clip(family.link.limits(eta, linear["lower"], linear["upper"]), *family.bounds)
            else:
                lower, upper = self._limits_of_new(mean, std_error, 1 / noise_variance(new, 1.0), level)
                # Far from the rows, the mean's error is too skewed for its variance to describe.
                highest = family.link.limits(eta, linear["lower"], linear["upper"])[1]
                upper = np.fmax(upper, np.floor(highest) if family.is_discrete else highest)
        lower, upper = np.where(np.isnan(std_error), np.nan, [lower, upper])
        return {"prediction": mean, "std_error": std_error, "lower": lower, "upper": upper}

    def _limits_of_new(self, mean: Array, std_error: Array, weights: Array, level: float) -> tuple[Array, Array]:
        """The family's quantiles, with the variance of the fitted mean added to that of the response.

        Where the variance is estimated, the tails are as far out as Student's t would put them.
        """
        family, variance = self._family, self._variance(mean, weights) + std_error**2
        df = self.coefficients[0].least_df if family.has_dispersion else np.inf
        multiplier = float(t_multiplier(level, df))
        if isinstance(family, Gaussian):
            return mean - multiplier * np.sqrt(variance), mean + multiplier * np.sqrt(variance)
        tail = max(float(special.ndtr(-multiplier)), 1e-12)
        units = weights if family.is_discrete else 1.0  # A rate of weight w is a count over w.
        low, high = (predictive.quantile(family, mean * units, variance * units**2, p) for p in (tail, 1 - tail))
        return low / units, high / units

    def _noise_sd(self, outcome: int) -> float:
        return float(np.sqrt(self._dispersion))

    def _augment(self, new: NewRows) -> Columns:
        columns = dict(self._residuals(new))
        for name in ("response", "working_residual", "weight"):
            columns.pop(name, None)
        return columns

    def _residuals(self, new: NewRows) -> Columns:
        """The columns of `augment`, and the `response`, `working_residual` and `weight` that checks and plots need."""
        family, rows, eta = self._family, with_trials(new.rows), self._fitted(new)[0]
        mean = family.mean(eta)
        if not rows.responses:
            return {"fitted": mean, "linear_predictor": eta}
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        prior = weights / rows.numbers.get("sampling_weights", 1.0)  # Those say nothing of a row's variance.
        y = np.where(family.allows(rows.response[0]) & (rows.numbers.get("trials", 1) > 0), rows.response[0], np.nan)
        with np.errstate(all="ignore"):
            working = family.working(y, eta)
            weight = working.weights * weights
            pearson = np.sign(y - mean) * np.abs(working.residual) * np.sqrt(working.weights * prior)
            deviance = np.sign(y - mean) * np.sqrt(prior * np.maximum(family.deviance(y, eta), 0))
            columns = {
                "fitted": mean,
                "residual": y - mean,
                "linear_predictor": eta,
                "pearson_residual": pearson,
                "deviance_residual": deviance,
                "quantile_residual": self._quantile_residuals(rows, y, mean, prior, deviance),
            }
            if found := self._unit_leverage(rows):
                leverage = np.where(new.complete & ~np.isnan(y - mean), found[0] * weight, np.nan)
                columns |= standardised(leverage, pearson, np.sqrt(self._dispersion), round(found[1]))
        return columns | {"response": y, "working_residual": working.residual, "weight": weight}

    def _quantile_residuals(self, rows: Rows, y: Array, mean: Array, prior: Array, deviance: Array) -> Array:
        """Those of the family as it was fitted. Where it has no distribution, they are the deviance residuals."""
        family, dispersion = self._family, self._dispersion or np.nan
        if family.name == "quasibinomial" or not self._is_whole:
            return deviance / np.sqrt(dispersion)
        draws = uniform(row_hashes(rows.position, self.options.seed), 7)
        variance = dispersion * family.variance(mean)
        if isinstance(family, Binomial):
            residuals = predictive.quantile_residuals(family, y, mean, variance, self._trials(rows), draws)
        elif family.is_discrete:
            units = self._trials(rows)
            residuals = predictive.quantile_residuals(family, y * units, mean * units, variance * units, units, draws)
        else:
            residuals = predictive.quantile_residuals(family, y, mean, variance / prior, prior, draws)
        return np.where(np.isnan(deviance) | (prior == 0), np.nan, residuals)

    def _trials(self, rows: Rows) -> Array:
        """What each row's response is a mean of: its trials, or the exposure of a rate."""
        if rows.weights is None or not (self._weights_are_trials or "trials" in rows.numbers):
            return np.ones(len(rows))
        return rows.numbers.get("trials", rows.weights)

    @property
    def _weights_are_trials(self) -> bool:
        """Whether the response is a share or a rate, which its weights make a whole count."""
        return isinstance(self._family, Binomial) and not self._is_binary

    @property
    def _trusts_likelihood(self) -> bool:
        """Whether a fall in its deviance is a valid test. `glance` then has `deviance`, `dispersion` and `df_resid`."""
        return False

    @property
    def _is_whole(self) -> bool:
        """Whether the responses can have the family's distribution, as counts that are not whole cannot."""
        return True

    @property
    def _parameters(self) -> float:
        """How many degrees of freedom the fit uses."""
        return float(np.count_nonzero(np.nan_to_num(self.coefficients[0].estimate)))

    @property
    def _is_binary(self) -> bool:
        """Whether each row is one yes or no, so that any weights are not trials."""
        if not isinstance(self._family, Binomial) or len(self.encoding.responses) > 1:
            return False
        return self.options.weights is None

    def _plotted_figures(self, new: NewRows) -> Columns:
        return {"trials": self._trials(with_trials(new.rows))}

    def _checked(self, new: NewRows) -> Columns:
        columns = self._residuals(new)
        if "residual" not in columns or self._family.is_least_squares:
            return columns
        renamed = {"fitted": "linear_predictor", "residual": "working_residual", "normal_residual": "quantile_residual"}
        return {**columns, "mean": columns["fitted"], **{name: columns[other] for name, other in renamed.items()}}

    @property
    def _assumptions(self) -> Assumptions:
        return family_checks.assumptions(self)

    def _own_checks(self, source: Source) -> list[Check]:
        return family_checks.checks(self, source)

    @property
    def _link(self) -> Link | None:
        return None if self._family.link.name == "identity" else self._family.link

    @property
    def _has_response_units(self) -> bool:
        return self._link is None


def family_of(fit: Fit) -> Family | None:
    """A fit's family; None if it is a model of a mean or a quantile on the response's own scale."""
    return fit._family if isinstance(fit, GeneralisedFit) and not fit._family.is_least_squares else None
