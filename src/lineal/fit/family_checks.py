"""The checks that suit a family: overdispersion, excess zeros and calibration."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lineal.fit.assumptions import Assumptions, Check
from lineal.fit.residuals import Residuals, reduce_residuals
from lineal.fit.summary import number
from lineal.inference.checks import SURPRISING, Finding
from lineal.inference.overdispersion import Overdispersion
from lineal.inference.predictive import chance_of_zero
from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.solvers.families import Binomial
from lineal.solvers.responses import with_trials
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.fit.generalised import GeneralisedFit

_OVERDISPERSED = 1.15  # Each check also has a floor, below which its finding does not matter.
_MANY_ZEROS = 1.1
_MISCALIBRATED = 0.05  # The typical gap between the observed and the fitted rates, in SDs of one trial.
_BINS = 480  # Of the log odds, from -12 to 12. They are merged into groups with equal numbers of rows.
_GROUPS = 10


def assumptions(fit: GeneralisedFit) -> Assumptions:
    """How the usual checks apply to a family. Those of spread and shape are made on its quantile residuals."""
    family = fit._family
    if family.is_least_squares:
        return Assumptions()
    not_assumed = {}
    if fit._is_binary:
        not_assumed = dict.fromkeys(("unequal variance", "non-normality"), "A yes or no has no shape beside its mean.")
    elif not (family.has_likelihood and fit._is_whole):
        not_assumed = {"non-normality": "The model gives the response a mean and a variance, but no distribution."}
    advice = {
        "unequal variance": "The family's variance does not suit the rows: use cov='HC3', or another family.",
        "non-linearity": "Give a predictor more freedom, as in ns(x, 4), add an interaction, or use another link.",
        "non-normality": f"These are quantile residuals, so the response is not {family.name.replace('_', ' ')}: "
        "prediction intervals and AIC may mislead. Try another family.",
        "autocorrelation": "If the order is that of time, use cov='HAC'; if of groups, cluster=.",
    }
    return Assumptions(not_assumed=not_assumed, advice=advice)


@dataclass(frozen=True, eq=False)
class _Sums:
    overdispersion: Overdispersion
    zeros: Array  # The number observed, the number expected, and its variance.
    bins: Array  # For each bin: its rows, and the sum, the variance and the sum of squares of its errors.

    def merge(self, later: _Sums) -> _Sums:
        return _Sums(self.overdispersion.merge(later.overdispersion), self.zeros + later.zeros, self.bins + later.bins)


def checks(fit: GeneralisedFit, source: Source) -> list[Check]:
    """The checks of a family of counts or trials, from one pass."""
    family = fit._family
    if not family.is_discrete:
        return []

    def columns(member: Any, new: Any) -> Any:
        mean = family.mean(member._fitted(new)[0])
        return {"fitted": mean, "residual": with_trials(new.rows).response[0] - mean}

    if not (found := reduce_residuals({0: fit}, source, _summary, _Sums.merge, columns=columns)):
        return []
    sums = found[0]
    is_own = fit.design is not None and source is fit.design.source  # On other rows, no parameter was fitted.
    made = []
    if family.name in ("poisson", "binomial") and fit._is_whole and not fit._is_binary:
        made.append(_overdispersion(fit, sums.overdispersion, fit._parameters if is_own else 0))
    if isinstance(family, Binomial):
        made.append(_calibration(sums.bins, fitted=2 if is_own else 0, is_binary=fit._is_binary))
    elif fit._is_whole:
        made.append(_excess_zeros(sums.zeros, family.name))
    return made


def _summary(batch: Residuals) -> dict[int, _Sums]:
    fit: Any = batch.fit
    family, rows = fit._family, with_trials(batch.new.rows)
    used = batch.used("") & family.allows(rows.response[0]) & (rows.numbers.get("trials", 1) > 0)
    if not used.any():
        return {}
    rows, mean = rows.take(used), batch.columns["fitted"][used]
    y, trials = rows.response[0], fit._trials(rows)
    counts = np.ones(len(y)) if rows.counts is None else rows.counts
    zeros: Array = np.zeros(3)
    bins = np.zeros((4, _BINS))
    if isinstance(family, Binomial):
        places = np.clip((special.logit(mean) + 12) * _BINS / 24, 0, _BINS - 1).astype(int)
        errors = trials * (y - mean)
        each = (1.0, errors, trials * family.variance(mean), np.square(errors))
        bins = np.array([np.bincount(places, counts * values, _BINS) for values in each], dtype=float)
    else:
        chance = chance_of_zero(mean * trials, fit._dispersion * family.variance(mean) * trials)
        zeros = np.array([y == 0, chance, chance * (1 - chance)]) @ counts
    return {0: _Sums(Overdispersion.of(family, y, mean, trials, rows.counts), zeros, bins)}


def _overdispersion(fit: GeneralisedFit, sums: Overdispersion, parameters: float) -> Check:
    name = fit._family.name
    ratio, p_value = sums.test(parameters)
    is_found = p_value < SURPRISING and ratio > _OVERDISPERSED
    problem = f"The response has {number(ratio, 3)} times the variance that the {name} family allows."
    other = "negative_binomial" if name == "poisson" else "quasibinomial"
    advice = f"Classical errors, likelihood-ratio tests and AIC mislead: keep robust errors, or use family={other!r}."
    finding = Finding("variance ratio", ratio, np.nan, p_value, problem if is_found else "")
    return Check("overdispersion", finding, "The response varies about as much as the family allows.", advice)


def _excess_zeros(zeros: Array, name: str) -> Check:
    observed, expected, variance = zeros.tolist()
    p_value = float(special.gammainc(observed, expected)) if observed else 1.0  # Right where zeros are rare.
    if variance > 10:
        p_value = float(special.ndtr((expected - observed + 0.5) / np.sqrt(variance)))
    is_found = p_value < SURPRISING and observed > _MANY_ZEROS * expected
    problem = f"There are {observed:,.0f} zeros, where the model expects {number(expected, 3)}." if is_found else ""
    advice = "Model whether the count is zero with family='binomial', and the other counts apart."
    if name != "negative_binomial":
        advice = f"Try family='negative_binomial'. Or {advice[0].lower()}{advice[1:]}"
    finding = Finding("zeros over expected", min(observed / max(expected, 1e-300), 1e12), np.nan, p_value, problem)
    return Check("excess zeros", finding, "There are about as many zeros as the model expects, or fewer.", advice)


def _calibration(bins: Array, fitted: int, is_binary: bool) -> Check:
    """Hosmer and Lemeshow's test, in groups that each expect a few events. Trials may be overdispersed."""
    count = int(min(_GROUPS, bins[2].sum() / 3, bins[0].sum() / 5))
    groups = (np.cumsum(bins[2]) - bins[2] / 2) * count // max(bins[2].sum(), 1e-300)
    rows, errors, variances, squares = (np.bincount(groups.clip(0, _GROUPS).astype(int), each) for each in bins)
    present = variances > 0
    df = int(present.sum()) - fitted
    statistic = p_value = np.nan
    problem = ""
    if df > 0 and count > 2:
        noise = variances if is_binary else np.maximum(variances, squares - errors**2 / np.maximum(rows, 1))
        inflation = 1.0 if is_binary else max(squares.sum() / variances.sum(), 1)
        statistic = float((errors[present] ** 2 / np.maximum(noise, variances * inflation)[present]).sum())
        p_value = float(special.chdtrc(df, statistic))
        if p_value < SURPRISING and statistic - df > _MISCALIBRATED**2 * rows.sum():
            problem = "At some fitted chances, the observed rate of events is not the fitted one."
    return Check(
        "calibration",
        Finding("Hosmer-Lemeshow", statistic, df if df > 0 else np.nan, p_value, problem),
        "Events occur about as often as the fitted chances say.",
        "See plot('calibration'). Give a predictor more freedom, add an interaction, or use another link.",
        "There are too few events, or too few different chances, to tell.",
    )
