"""`fit.report`: one HTML file that needs nothing else, and runs nothing."""

from __future__ import annotations

import base64
import io
import os
import threading
import warnings
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import polars as pl

import lineal
from lineal.errors import LinealError, LinealWarning
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import cells, number
from lineal.grouped.many import ManyFits
from lineal.inference.averages import Predictors
from lineal.report import words
from lineal.report.canvas import figure_of, notes_of
from lineal.report.plots import KINDS, Plotter, kinds_of
from lineal.report.view import PlotSettings
from lineal.runtime.writing import atomic_write
from lineal.sources.opening import Data

_MOST_ROWS = 200
_MOST_CHECKED = 12  # Groups: each takes passes of its own.
_MOST_FOR_A_CURVE = 5  # Columns.
_MOST_FINDINGS = 12
_MOST_TESTED = 200  # Columns.
_WITHIN_DIAGNOSTICS = ("residuals", "qq", "spread", "leverage", "observed")
_FIGURES = {
    "r2": "R²",
    "pseudo_r2": "Pseudo-R²",
    "within_r2": "Within R²",
    "r2_marginal": "Marginal R²",
    "r2_conditional": "Conditional R²",
    "icc": "ICC",
    "sigma": "Residual SD",
    "cv_error": "Held-out error",
    "penalty": "Penalty",
    "components": "Components",
    "bandwidth": "Bandwidth",
    "span": "Span",
}
# Text stays text in the pictures, so that the browser sets any script; and the same fit gives the same file.
_ONE_AT_A_TIME = threading.Lock()  # The warning filters and the settings of matplotlib belong to the whole process.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "lineal", "svg.image_inline": True}
_METADATA = ("Creator", "Date", "Format", "Type")


class _Table(NamedTuple):
    heading: str
    names: list[str]
    is_number: list[bool]
    rows: list[tuple[str, ...]]
    more: int

    @staticmethod
    def of(heading: str, table: pl.DataFrame) -> _Table:
        rows = list(zip(*map(cells, table.head(_MOST_ROWS)), strict=True))
        return _Table(
            heading, table.columns, [each.is_numeric() for each in table.dtypes], rows, len(table) - len(rows)
        )


class _Picture(NamedTuple):
    heading: str
    notes: str
    address: str = ""  # Empty where it could not be drawn, and the notes say why.
    width: int = 0


def write(fit: Fit, path: str | os.PathLike[str], data: Data = None, title: str | None = None) -> None:
    if not isinstance(path, str | os.PathLike):
        raise LinealError(f"The first argument is the file to write, such as 'report.html'; got {type(path).__name__}.")
    with atomic_write(path) as file:
        file.write(page(fit, data, title).encode())


def page(fit: Fit, data: Data = None, title: str | None = None) -> str:
    summary = fit.summary()
    data = None if data is None else fit._source(data, "report")
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")  # Such as of a glyph that only the browser will need.
        warnings.simplefilter("always", LinealWarning)
        tests = [_Table.of(*each) for each in _term_tests(fit)]
        checks, unchecked = _checks(fit, data)
        pictures = list(_pictures(fit, data))
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        title=title or summary.title,
        summary=summary,
        figures=_figures(fit),
        description=words.description(fit),
        readings=words.readings(fit),
        is_adjusted=len(fit.encoding.fixed.blocks) > 1 or bool(fit.encoding.absorbed),
        notices=list(dict.fromkeys([*summary.notices, *(str(each.message) for each in caught)])),
        tables=[_Table.of(*each) for each in summary.sections],
        tests=tests,
        checks=checks,
        unchecked=unchecked,
        pictures=pictures,
        version=lineal.__version__,
    )


def _figures(fit: Fit) -> dict[str, str]:
    figures = {"Rows": number(fit.tally.n)}
    if isinstance(fit, ManyFits):
        return figures | {f"{fit.noun.capitalize()}s": number(len(fit))}
    glance = fit.glance()
    row = glance.row(0, named=True) if len(glance) == 1 else {}
    if fit.model == "bayes":  # Its penalty is only another way to state the prior.
        del row["penalty"]
    return figures | {label: number(row[name], 3) for name, label in _FIGURES.items() if row.get(name)}


def _term_tests(fit: Fit) -> list[tuple[str, pl.DataFrame]]:
    """Where a term has several columns, so that no one coefficient tests it."""
    if not isinstance(fit, LinearFit) or fit.model not in ("ols", "mixed") or len(fit.terms) > _MOST_TESTED:
        return []
    if all(block.width <= 1 for block in fit.encoding.fixed.blocks):
        return []
    try:
        return [("Tests of whole terms (type 2)", fit.anova())]
    except LinealError:  # A loaded model may need its rows for them.
        return []


def _checks(fit: Fit, data: Data) -> tuple[list[dict[str, str]], str]:
    """The findings, and a sentence on any that are left out."""
    if isinstance(fit, ManyFits) and (len(fit) > _MOST_CHECKED or data is not None):
        return [], f"Each {fit.noun} has its own checks: see fit[...].check()."
    if data is None and fit.design is None:
        return [], "A saved model holds no rows, so the checks and the plots of residuals are left out."
    table = fit.check(data)
    if isinstance(fit, LinearFit) and "tau" in table.columns and len(fit.labels) > 3:
        table = table.filter(tau=min(fit.labels, key=lambda tau: abs(float(tau) - 0.5)))
    leads, checks, rest = table.columns[: table.columns.index("check")], [], ""
    if len(table) > _MOST_FINDINGS:
        rest = f"{(table['status'] == 'ok').sum():,} of {len(table):,} checks found nothing amiss, and are not listed."
        table = table.filter(pl.col("status") != "ok").head(_MOST_ROWS)
    for row, p in zip(table.iter_rows(named=True), cells(table["p_value"]), strict=True):
        if row["status"] is not None:
            statistic = f" {number(row['statistic'])}" * (row["statistic"] is not None)
            about = ", ".join(f"{name} {row[name]}" for name in leads)
            checks.append(row | {"about": about, "evidence": row["method"] + statistic + f", p {p}" * (p != "-")})
    return checks, rest


def _pictures(fit: Fit, data: Data) -> Iterator[_Picture]:
    plotter, kinds = Plotter(fit, PlotSettings(), data), kinds_of(fit, has_rows=data is not None)
    for kind in _worth_showing(fit, kinds):
        try:
            panels = plotter.panels(kind)
        except LinealError as error:
            yield _Picture(KINDS[kind].heading, str(error))
            continue
        with matplotlib.style.context("default"), matplotlib.rc_context(_SVG):
            figure = figure_of(panels, standalone=False)
            figure.savefig(svg := io.BytesIO(), format="svg", dpi=160, metadata=dict.fromkeys(_METADATA))
        address = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        yield _Picture(KINDS[kind].heading, notes_of(panels), address, round(96 * figure.get_figwidth()))


def _worth_showing(fit: Fit, kinds: list[str]) -> list[str]:
    """The default, and those that add to it."""
    if isinstance(fit, ManyFits):
        spare = set(kinds) - {"coefficients", "residuals"}
    else:
        spare = {*_WITHIN_DIAGNOSTICS, "surface"}
    layout = fit.encoding.fixed
    if (
        "process" in kinds
        or "posterior" in kinds
        or (layout.width - layout.intercept < 2 and not isinstance(fit, ManyFits))
    ):
        spare.add("coefficients")
    if len(Predictors(fit.encoding).columns()) > _MOST_FOR_A_CURVE:
        spare.add("fit")
    return [kind for kind in kinds if kind == kinds[0] or kind not in spare]
