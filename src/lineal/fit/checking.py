"""`check()` and `vif()` for every model: two passes over the residuals, and a sentence on each finding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.tables import frame, stacked
from lineal.inference.checks import Finding, ResidualSums, collinearity, inflation, principal_axes
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows, read_new
from lineal.rows.request import run_of
from lineal.rows.rows import Rows
from lineal.runtime.threads import blas_for
from lineal.solvers.moments import Moments
from lineal.sources.source import Source, Table

S = TypeVar("S")

_MOST_COLUMNS = 500  # Beyond this the checks look at the fitted values alone.


class _Wording(NamedTuple):
    sound: str
    advice: str
    impossible: str
    allowed_by: str  # The models and covariances that do not assume it.


_CHECKS = {
    "unequal variance": _Wording(
        "No sign that the residuals' spread changes.",
        "Standard errors and intervals may be wrong: use ols with cov='HC3', give weights, or model log(y).",
        "The fitted values or the residuals' sizes do not vary enough to tell.",
        "quantile local loess HC0 HC1 HC2 HC3 HAC CR1 CR2 bootstrap wild",
    ),
    "non-linearity": _Wording(
        "No sign of a curve that the model misses.",
        "Give a predictor more freedom, as in ns(x, 4), add an interaction, or transform the response.",
        "The fitted values take too few values to show a curve.",
        "",
    ),
    "non-normality": _Wording(
        "The residuals look normal.",
        "Prediction intervals, and tests on few rows, may mislead: transform the response, or use quantile.",
        "There are too few different residuals to tell.",
        "quantile",
    ),
    "autocorrelation": _Wording(
        "Neighbouring residuals look independent.",
        "If the order is that of time, use ols with cov='HAC'; if of groups, cluster= or a random term.",
        "It needs eight or more rows, and no counts.",
        "HAC CR1 CR2 wild",
    ),
    "collinearity": _Wording(
        "No term is nearly given by the others.",
        "Predictions stand, but single coefficients are unsteady: drop or centre a predictor, or use ridge.",
        "The model has no terms, or too many columns to tell.",
        "ridge lasso elastic_net bayes pls",
    ),
    "influential rows": _Wording(
        "No single row stands out.",
        "Look for a mistake there, and compare the fit without it; augment() shows every row.",
        "There are too few rows to tell.",
        "",
    ),
}


class _Outcome(NamedTuple):
    """The rows of a batch that have a residual."""

    rows: Rows
    fitted: Array
    residual: Array
    cooks_d: Array | None


def check(fit: Fit, source: Source) -> pl.DataFrame:
    is_narrow = fit.encoding.fixed.width <= _MOST_COLUMNS

    def first_pass(own: _Outcome) -> tuple[Moments, Moments | None]:
        ones = np.ones(len(own.fitted))
        joint = Matrix(np.array([ones, own.fitted, own.residual]), np.arange(3), np.empty((0, len(ones)), int), 3)
        return Moments.of(replace(own.rows, joint=joint)), Moments.of(own.rows) if is_narrow else None

    def both(a: tuple[Moments, Any], b: tuple[Moments, Any]) -> tuple[Moments, Moments | None]:
        return a[0].merge(b[0]), a[1] and a[1].merge(b[1])

    firsts = _reduce(fit, source, lambda label, own: first_pass(own), both)
    scales = {label: _standardising(fit, *each) for label, each in firsts.items()}
    sums = _reduce(fit, source, lambda label, own: scales[label](own), ResidualSums.merge)
    tables = []
    for label, (pair, moments) in firsts.items():
        findings = dict(zip(_CHECKS, _findings(fit, sums[label], moments), strict=True))
        # Residuals within the rounding of the fitted values tell nothing.
        is_exact = pair.lengths[2] <= 1e-13 * pair.lengths[1]
        rows = [_row(fit, name, finding, is_exact and name != "collinearity") for name, finding in findings.items()]
        tables.append({name: [row[name] for row in rows] for name in rows[0]})
    if isinstance(fit, LinearFit):
        return stacked(tables, fit.outcome, fit.labels)
    return stacked(tables, "response", list(firsts))


def vif(fit: Fit, source: Callable[[], Source]) -> pl.DataFrame:
    moments = None
    if _unit_root(fit) is None:
        fit.encoding.fixed.refuse_beyond(10 * _MOST_COLUMNS)
        moments, *_ = _reduce(fit, source(), lambda label, own: Moments.of(own.rows), Moments.merge).values()
    return _inflation(fit, moments)


def _findings(fit: Fit, sums: ResidualSums, moments: Moments | None) -> Iterator[Finding]:
    yield from (sums.unequal_variance(), sums.non_linearity(), sums.non_normality())
    is_ordered = fit.options.counts is None
    yield sums.autocorrelation(not fit.encoding.groups) if is_ordered else Finding("Durbin-Watson", np.nan)
    factors = _inflation(fit, moments).drop_nulls() if moments or _unit_root(fit) is not None else pl.DataFrame()
    worst = factors.sort("vif_per_df").select("term", "vif_per_df").row(-1) if len(factors) else ("", np.nan)
    yield collinearity(*worst)
    yield sums.influence()


def _row(fit: Fit, name: str, finding: Finding, is_exact: bool) -> dict[str, Any]:
    wording, method = _CHECKS[name], getattr(fit.options, "covariance", fit.model)
    method = fit.model if method == "classical" else method
    if is_exact:
        finding, status, advice = Finding(finding.method, np.nan), "not checked", "The fit is exact."
    elif np.isnan(finding.statistic):
        status, advice = "not checked", wording.impossible
    elif not finding.problem:
        status, advice = "ok", wording.sound
    elif method in wording.allowed_by.split():
        subject = f"The {method} model allows" if method == fit.model else f"The {method} standard errors allow"
        status, advice = "ok", f"{finding.problem} {subject} for that."
    else:
        status, advice = "warning", f"{finding.problem} {wording.advice}"
    numbers = {key: float(getattr(finding, key)) for key in ("statistic", "df", "p_value")}
    return {"check": name, "method": finding.method, **numbers, "status": status, "advice": advice}


def _standardising(fit: Fit, pair: Moments, moments: Moments | None) -> Callable[[_Outcome], ResidualSums]:
    centre, spread = pair.mean[1], np.sqrt(max(pair.scatter[1, 1], 0) / pair.weight)
    spread = spread if spread > 1e-13 * abs(centre) else np.inf
    size = pair.lengths[2] / np.sqrt(pair.n) or 1.0
    basis = None
    if moments is not None:
        places = _predictors(fit)
        axes, squares = principal_axes(moments.scatter[places, places])
        if (kept := squares > 1e-12).sum() < pair.n / 2:
            basis = axes[:, kept] / np.sqrt(squares[kept] / moments.weight)
            shift, rest = moments.shift[places], (moments.mean - moments.shift)[places] @ basis

    def summarise(own: _Outcome) -> ResidualSums:
        rows, ones = own.rows, np.ones(len(own.rows))
        Z = np.empty((len(rows), 0)) if basis is None else to_float(rows.X.shifted(shift) @ basis) - rest
        weights, counts = (ones if each is None else each for each in (rows.weights, rows.counts))
        f = (own.fitted - centre) / spread
        return ResidualSums.of(Z, f, own.residual / size, weights, counts, own.cooks_d, rows.position)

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
    """A pass over the rows that a fit would use. An outcome goes by what follows `residual_` in `augment`."""
    fit, reader = fit._detached(), fit._reader(source, responses=True, weights=True)
    require_columns(
        [*reader.needs, *(name for node in fit.encoding.formula.responses for name in node.columns)], source
    )

    def on_batch(new: NewRows) -> dict[str, S]:
        columns, weights, found = fit._augment(new), new.rows.total_weights, {}
        for label in (name.removeprefix("residual") for name in columns if name.startswith("residual")):
            used = new.complete & np.isfinite(columns[f"residual{label}"]) & (True if weights is None else weights > 0)
            if used.any():
                fitted, residual, cooks_d = (columns.get(name + label) for name in ("fitted", "residual", "cooks_d"))
                assert fitted is not None and residual is not None
                rows = new.rows if used.all() and not fit._is_extended else new.rows.take(used)
                own = _Outcome(rows, fitted[used], residual[used], None if cooks_d is None else cooks_d[used])
                found[label[1:]] = summarise(label[1:], own)
        return found

    def merged(earlier: dict[str, S], later: dict[str, S]) -> dict[str, S]:
        return earlier | {key: merge(earlier[key], each) if key in earlier else each for key, each in later.items()}

    def on_part(part: Table) -> dict[str, S]:
        batches = read_new(reader, part, fit.tally, fit._is_extended, fit._rows_together)
        with blas_for(part.rows, fit.encoding.fixed.width, fit.options.threads):
            return functools.reduce(merged, map(on_batch, batches), {})

    run = run_of(fit.options)
    run = replace(run, batch_rows=max(run.batch_rows, fit._rows_together))
    if not (sums := source.reduce(reader.needs, on_part, merged, run)):
        raise LinealError("No row of the data has a residual to check.")
    return sums
