"""`check()` and `vif()` for every model: a status and a sentence for each finding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit import advice
from lineal.fit.assumptions import Check
from lineal.fit.base import Fit
from lineal.fit.evidence import MOST_COLUMNS, Extreme, gather
from lineal.fit.examination import Examination
from lineal.fit.linear import LinearFit
from lineal.fit.masking import rows_named
from lineal.fit.residuals import Residuals, reduce_residuals
from lineal.fit.structure import Structure
from lineal.fit.tables import frame, stacked
from lineal.inference.checks import Finding, collinearity, inflation
from lineal.numerics.double_double import to_float
from lineal.rows.grouping import in_origin
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.threads import single_blas_thread
from lineal.solvers.moments import Moments
from lineal.solvers.rank import principal_axes
from lineal.sources.source import Source

_LEAST_COVERAGE = 0.9  # Of 95% prediction intervals, among the rows that vary most.
_HIGH_COOKS_D = 0.5


def check(fit: Fit, source: Source) -> pl.DataFrame:
    """The table of `Fit.check`: the usual checks and the model's own, for each outcome."""
    require_polars_threads()
    structure = Structure.of(fit, source)
    found = gather(fit, source, structure)
    own = {each.name: each for each in fit._own_checks(source)}
    collinear = own["collinearity"].finding if "collinearity" in own else _collinearity(fit, source)
    tables = []
    for k, evidence in enumerate(found.values()):
        allowed = advice.allowances(fit)
        tau = fit.quantiles[k] if fit.quantiles else None
        examination = Examination(fit, structure, evidence, tau, frozenset(allowed))
        with single_blas_thread():  # The sample's products are too narrow to repay more.
            usual = {each.name: each for each in _usual_checks(examination, collinear, source)}
        usual |= {
            name: usual[name]._replace(advice=text) for name, text in fit._assumptions.advice.items() if name in usual
        }
        for name, text in _beyond_allowances(examination, allowed):
            usual[name] = usual[name]._replace(advice=text)
            allowed.pop(name, None)
        rows = [_row(_if_testable(fit, each, evidence.is_exact), allowed) for each in (usual | own).values()]
        tables.append({name: [row[name] for row in rows] for name in rows[0]})
    if isinstance(fit, LinearFit):
        return stacked(tables, fit.outcome, fit.labels)
    return stacked(tables, "response", list(found))


def vif(fit: Fit, source: Callable[[], Source]) -> pl.DataFrame:
    """The table of `Fit.vif`. `source` is called only if the fit needs its rows for that."""
    return frame(_inflation(fit, source))


def _usual_checks(examination: Examination, collinear: Finding, source: Source) -> Iterator[Check]:
    fit, response, clock = examination.fit, examination.rows["response"], examination.structure.clock
    yield Check(
        "unequal variance",
        examination.variance_test.finding,
        "No sign that the residuals' spread changes enough to matter.",
        advice.on_unequal_variance(fit, response),
        "The fitted values or the residuals' sizes do not vary enough to tell.",
    )
    yield Check(
        "non-linearity",
        examination.non_linearity(),
        "No sign of a curve that the model misses.",
        advice.on_non_linearity(fit, response),
        "There are too few different fitted values, rows or clusters to show a curve.",
    )
    yield Check(
        "non-normality",
        examination.non_normality(),
        "No sign of skewness or tails that would matter.",
        advice.on_non_normality(fit, response),
        "There are too few different residuals to tell.",
    )
    finding, _, series, crosses_clusters = examination.autocorrelation
    order = f"the order of {clock.name}" if clock else "the rows' order"
    yield Check(
        "autocorrelation",
        finding,
        f"In {order}{f' within {series}' if series else ''}, neighbouring residuals look independent.",
        advice.on_autocorrelation(fit, series, clock.name if clock else None, crosses_clusters),
        "It needs eight or more rows, with no counts, no sorting by the response, and groups of three or more.",
    )
    yield Check(
        "collinearity",
        collinear,
        "No term is nearly given by the others.",
        advice.on_collinearity(fit),
        "The model has no terms, or too many columns to tell.",
    )
    finding = examination.influence(lambda row: _named(row, source))
    cooks_d = examination.evidence.largest_cooks_d
    sound = "No row lies so far from the fit that it is likely to be a mistake."
    if cooks_d and cooks_d.size == finding.statistic and cooks_d.size > _HIGH_COOKS_D:
        sound += f" The fit leans most on {_named(cooks_d, source)}."
    remedy = advice.on_influence(fit)
    if masked := examination.masked_outliers():
        problem = f"{finding.problem} {masked.described(source)}".lstrip()
        finding = finding._replace(problem=problem, p_value=min(finding.p_value, masked.p_value))
        remedy = "Look for a mistake there, or for a second kind of row; robust gives the fit to the other rows."
    yield Check("influential rows", finding, sound, remedy, "There are too few rows to tell.")


def _beyond_allowances(examination: Examination, allowed: Mapping[str, str]) -> list[tuple[str, str]]:
    """The findings that go beyond what robust standard errors allow for, each with its advice."""
    fit, found = examination.fit, examination.autocorrelation
    beyond = []
    if found.crosses_clusters:
        beyond.append(("autocorrelation", advice.on_autocorrelation(fit, found.series, None, crosses_clusters=True)))
    allowance = allowed.get("unequal variance", "")
    coverage = examination.variance_test.coverage
    has_one_variance = not (fit.quantiles or fit.encoding.absorbed or "normal_residual" in examination.rows)
    if has_one_variance and "standard errors" in allowance and coverage < _LEAST_COVERAGE:
        text = advice.on_prediction_intervals(fit, examination.rows["response"], allowance, coverage)
        beyond.append(("unequal variance", text))
    return beyond


def _if_testable(fit: Fit, check: Check, is_exact: bool) -> Check:
    """The check, without its finding if the model does not assume it or there are no residuals."""
    reason = "The fit is exact." if is_exact and check.name != "collinearity" else None
    if reason := fit._assumptions.not_assumed.get(check.name, reason):
        return check._replace(finding=Finding(check.finding.method, np.nan), impossible=reason)
    return check


def _row(check: Check, allowed: Mapping[str, str]) -> dict[str, Any]:
    finding = check.finding
    if np.isnan(finding.statistic):
        status, text = "not checked", check.impossible
    elif not finding.problem:
        status, text = "ok", check.sound
    elif check.name in allowed:
        status, text = "ok", f"{finding.problem} {allowed[check.name]} for that."
    else:
        status, text = "warning", f"{finding.problem} {check.advice}"
    numbers = {key: float(getattr(finding, key)) for key in ("statistic", "df", "p_value")}
    return {"check": check.name, "method": finding.method, **numbers, "status": status, "advice": text}


def _named(row: Extreme, source: Source) -> str:
    """A row by its label in a pandas index, or else by its place."""
    if in_origin(source, np.array([row.position]))[0].metadata.index is None:
        return row.place
    return rows_named(np.array([row.position]), source)


def _collinearity(fit: Fit, source: Source) -> Finding:
    if _unit_root(fit) is None and fit.encoding.fixed.width > MOST_COLUMNS:
        return collinearity("", np.nan)
    table = _inflation(fit, lambda: source)
    factors = table["vif_per_df"]
    if np.isnan(factors).all():
        return collinearity("", np.nan)
    worst = np.flatnonzero(factors == np.nanmax(factors))[-1]
    return collinearity(table["term"][worst], factors[worst])


def _unit_root(fit: Fit) -> Any:
    return fit._unit_root(0) if isinstance(fit, LinearFit) else None


def _inflation(fit: Fit, source: Callable[[], Source]) -> dict[str, Any]:
    """The columns of `vif`. A model other than least squares reads the rows for their cross-products."""
    layout = fit.encoding.fixed
    if (unit := _unit_root(fit)) is not None:
        root = to_float(unit)
    else:
        layout.refuse_beyond(10 * MOST_COLUMNS)
        moments = _moments(fit, source())
        products = moments.scatter if layout.intercept else to_float(moments.system(intercept=False).gram)
        axes, squares = principal_axes(products[: layout.width, : layout.width])
        root = axes / np.sqrt(squares.clip(1e-20))
    return inflation(layout, root, np.count_nonzero(root, axis=1) > 0)


def _moments(fit: Fit, source: Source) -> Moments:
    """Those of the rows that have a residual."""

    def on_batch(batch: Residuals) -> dict[None, Moments]:
        used = batch.used(batch.suffixes[0])
        return {None: Moments.of(batch.new.rows.take(used))} if used.any() else {}

    if not (found := reduce_residuals({0: fit}, source, on_batch, Moments.merge)):
        raise LinealError("No row of the data has a residual to check.")
    return found[None]
