"""`check()` and `vif()` for every model: two passes over the residuals, and a sentence on each finding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.assumptions import Check
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.residuals import Residuals, reduce_residuals
from lineal.fit.tables import frame, stacked
from lineal.inference.checks import Finding, ResidualSums, collinearity, inflation
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.runtime.forks import require_polars_threads
from lineal.solvers.moments import Moments
from lineal.solvers.rank import orthonormal_basis, principal_axes
from lineal.sources.source import Source

S = TypeVar("S")

_MOST_COLUMNS = 500  # Beyond this the checks look at the fitted values alone.


class _Wording(NamedTuple):
    sound: str
    advice: str
    impossible: str


_CHECKS = {
    "unequal variance": _Wording(
        "No sign that the residuals' spread changes.",
        "Standard errors and intervals may be wrong: use ols with cov='HC3', give weights, or model log(y).",
        "The fitted values or the residuals' sizes do not vary enough to tell.",
    ),
    "non-linearity": _Wording(
        "No sign of a curve that the model misses.",
        "Give a predictor more freedom, as in ns(x, 4), add an interaction, or transform the response.",
        "The fitted values take too few values to show a curve.",
    ),
    "non-normality": _Wording(
        "The residuals look normal.",
        "Prediction intervals, and tests on few rows, may mislead: transform the response, or use quantile.",
        "There are too few different residuals to tell.",
    ),
    "autocorrelation": _Wording(
        "Neighbouring residuals look independent.",
        "If the order is that of time, use ols with cov='HAC'; if of groups, cluster= or a random term.",
        "It needs eight or more rows, and no counts.",
    ),
    "collinearity": _Wording(
        "No term is nearly given by the others.",
        "Predictions stand, but single coefficients are unsteady: drop or centre a predictor, or use ridge.",
        "The model has no terms, or too many columns to tell.",
    ),
    "influential rows": _Wording(
        "No single row stands out.",
        "Look for a mistake there, and compare the fit without it; augment() shows every row.",
        "There are too few rows to tell.",
    ),
}


class _Outcome(NamedTuple):
    """The rows of a batch that have a residual."""

    rows: Rows
    fitted: Array
    residual: Array
    cooks_d: Array | None


def check(fit: Fit, source: Source) -> pl.DataFrame:
    require_polars_threads()
    is_narrow = fit.encoding.fixed.width <= _MOST_COLUMNS

    def first_pass(outcome: _Outcome) -> tuple[Moments, Moments | None]:
        ones = np.ones(len(outcome.fitted))
        joint = Matrix(
            np.array([ones, outcome.fitted, outcome.residual]), np.arange(3), np.empty((0, len(ones)), int), 3
        )
        return Moments.of(replace(outcome.rows, joint=joint)), Moments.of(outcome.rows) if is_narrow else None

    def both(a: tuple[Moments, Any], b: tuple[Moments, Any]) -> tuple[Moments, Moments | None]:
        return a[0].merge(b[0]), a[1] and a[1].merge(b[1])

    firsts = _reduce(fit, source, lambda label, outcome: first_pass(outcome), both)
    scales = {label: _standardising(fit, *each) for label, each in firsts.items()}
    sums = _reduce(fit, source, lambda label, outcome: scales[label](outcome), ResidualSums.merge)
    tables, own = [], fit._own_checks(source)
    for label, (pair, moments) in firsts.items():
        findings = dict(zip(_CHECKS, _findings(fit, sums[label], moments), strict=True))
        # Residuals within the rounding of the fitted values tell nothing.
        is_exact = pair.lengths[2] <= 1e-13 * pair.lengths[1]
        checks = [Check(name, finding, *_CHECKS[name]) for name, finding in findings.items()] + own
        rows = [_row(fit, each, is_exact and each.name != "collinearity") for each in checks]
        tables.append({name: [row[name] for row in rows] for name in rows[0]})
    if isinstance(fit, LinearFit):
        return stacked(tables, fit.outcome, fit.labels)
    return stacked(tables, "response", list(firsts))


def vif(fit: Fit, source: Callable[[], Source]) -> pl.DataFrame:
    moments = None
    if _unit_root(fit) is None:
        fit.encoding.fixed.refuse_beyond(10 * _MOST_COLUMNS)
        moments, *_ = _reduce(fit, source(), lambda label, outcome: Moments.of(outcome.rows), Moments.merge).values()
    return _inflation(fit, moments)


def _findings(fit: Fit, sums: ResidualSums, moments: Moments | None) -> Iterator[Finding]:
    yield from (sums.unequal_variance(), sums.non_linearity(), sums.non_normality())
    is_ordered = fit.options.counts is None
    yield sums.autocorrelation(not fit.encoding.groups) if is_ordered else Finding("Durbin-Watson", np.nan)
    factors = _inflation(fit, moments).drop_nulls() if moments or _unit_root(fit) is not None else pl.DataFrame()
    worst = factors.sort("vif_per_df").select("term", "vif_per_df").row(-1) if len(factors) else ("", np.nan)
    yield collinearity(*worst)
    yield sums.influence()


def _row(fit: Fit, wording: Check, is_exact: bool) -> dict[str, Any]:
    name, finding, assumptions = wording.name, wording.finding, fit._assumptions
    if name in assumptions.not_assumed:
        finding, status, advice = Finding(finding.method, np.nan), "not checked", assumptions.not_assumed[name]
    elif is_exact:
        finding, status, advice = Finding(finding.method, np.nan), "not checked", "The fit is exact."
    elif np.isnan(finding.statistic):
        status, advice = "not checked", wording.impossible
    elif not finding.problem:
        status, advice = "ok", wording.sound
    elif name in fit._allows_for:
        status, advice = "ok", f"{finding.problem} {fit._allows_for[name]} for that."
    else:
        status, advice = "warning", f"{finding.problem} {assumptions.advice.get(name, wording.advice)}"
    numbers = {key: float(getattr(finding, key)) for key in ("statistic", "df", "p_value")}
    return {"check": name, "method": finding.method, **numbers, "status": status, "advice": advice}


def _standardising(fit: Fit, pair: Moments, moments: Moments | None) -> Callable[[_Outcome], ResidualSums]:
    centre, sd = pair.mean[1], np.sqrt(max(pair.scatter[1, 1], 0) / pair.weight)
    sd = sd if sd > 1e-13 * abs(centre) else np.inf
    size = pair.lengths[2] / np.sqrt(pair.n) or 1.0
    basis = None
    if moments is not None:
        places = _predictors(fit)
        axes = orthonormal_basis(moments.scatter[places, places])
        if axes.shape[1] < pair.n / 2:
            basis = axes * np.sqrt(moments.weight)
            shift = moments.shift[places]
            rest = (moments.mean - moments.shift)[places] @ basis

    def summarise(outcome: _Outcome) -> ResidualSums:
        rows, ones = outcome.rows, np.ones(len(outcome.rows))
        Z = np.empty((len(rows), 0)) if basis is None else to_float(rows.X.shifted(shift) @ basis) - rest
        weights, counts = (ones if each is None else each for each in (rows.weights, rows.counts))
        f = (outcome.fitted - centre) / sd
        return ResidualSums.of(Z, f, outcome.residual / size, weights, counts, outcome.cooks_d, rows.position)

    return summarise


def _predictors(fit: Fit) -> slice:
    """X's columns among those of `Rows.joint`."""
    layout = fit.encoding.fixed
    return slice(int(not layout.intercept), layout.width + (not layout.intercept))


def _unit_root(fit: Fit) -> Any:
    return fit._unit_root(0) if isinstance(fit, LinearFit) else None


def _inflation(fit: Fit, moments: Moments | None) -> pl.DataFrame:
    layout = fit.encoding.fixed
    if (unit := _unit_root(fit)) is not None:
        root = to_float(unit)
    else:
        assert moments is not None
        places = _predictors(fit)
        products = moments.scatter if layout.intercept else to_float(moments.about(0 * moments.shift).gram)
        axes, squares = principal_axes(products[places, places])
        root = axes / np.sqrt(squares.clip(1e-20))
    return frame(inflation(layout, root, np.count_nonzero(root, axis=1) > 0))


def _reduce(
    fit: Fit, source: Source, summarise: Callable[[str, _Outcome], S], merge: Callable[[S, S], S]
) -> dict[str, S]:
    """A summary of each outcome's residuals, by the outcome's label."""

    def on_batch(batch: Residuals) -> dict[str, S]:
        return {
            suffix[1:]: summarise(suffix[1:], _outcome(batch, suffix, used))
            for suffix in batch.suffixes
            if (used := batch.used(suffix)).any()
        }

    if not (sums := reduce_residuals({0: fit}, source, on_batch, merge, columns=lambda fit, new: fit._checked(new))):
        raise LinealError("No row of the data has a residual to check.")
    return sums


def _outcome(batch: Residuals, suffix: str, used: Mask) -> _Outcome:
    rows = batch.new.rows
    if batch.fit._is_extended or not used.all():
        rows = rows.take(used)
    columns = batch.columns
    cooks_d = columns[f"cooks_d{suffix}"][used] if f"cooks_d{suffix}" in columns else None
    if f"weight{suffix}" in columns:
        rows = replace(rows, numbers={**rows.numbers, "weights": columns[f"weight{suffix}"][used]})
    return _Outcome(rows, columns[f"fitted{suffix}"][used], columns[f"residual{suffix}"][used], cooks_d)
