"""`fit.report`: one HTML file that needs nothing else, and runs nothing."""

from __future__ import annotations

import base64
import io
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import polars as pl

from lineal.errors import LinealError, LinealWarning
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.printing import cells, headings
from lineal.fit.summary import number, p_value
from lineal.grouped.many import ManyFits
from lineal.inference.averages import Predictors
from lineal.report import words
from lineal.report.canvas import figure_of, notes_of
from lineal.report.findings import findings
from lineal.report.plots import Plotter, plots_of
from lineal.report.prose import Prose
from lineal.report.view import Plot, PlotSettings
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.writing import atomic_write
from lineal.sources.opening import Data
from lineal.version import __version__

_MOST_ROWS = 200
_MOST_CHECKED = 12  # Groups: each takes passes of its own.
_MOST_FOR_A_CURVE = 5  # Columns.
_MOST_FINDINGS = 12
_MOST_QUANTILES_CHECKED = 3  # Of more, only the one nearest the median is listed.
_MOST_TESTED = 200  # Columns.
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
_ONE_AT_A_TIME = threading.Lock()  # The warning filters and the settings of matplotlib belong to the whole process.
# Text stays text in the pictures, so that the browser sets any script; and the same fit gives the same file.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "lineal", "svg.image_inline": True}
_METADATA = ("Creator", "Date", "Format", "Type")


class _Table(NamedTuple):
    heading: str
    names: list[str]
    is_number: list[bool]
    rows: list[tuple[str, ...]]
    more: int  # How many rows are left out.

    @staticmethod
    def of(heading: str, table: pl.DataFrame, users_names: Sequence[str] = ()) -> _Table:
        rows = list(zip(*map(cells, table.head(_MOST_ROWS)), strict=True))
        is_number = [dtype.is_numeric() for dtype in table.dtypes]
        return _Table(heading, headings(table.columns, users_names), is_number, rows, more=len(table) - len(rows))


class _Picture(NamedTuple):
    heading: str
    notes: str
    address: str = ""  # Empty where it could not be drawn, and the notes say why.
    width: int = 0


def write(fit: Fit, path: str | os.PathLike[str], data: Data = None, title: str | None = None) -> None:
    require_polars_threads()
    if not isinstance(path, str | os.PathLike):
        raise LinealError(f"The first argument is the file to write, such as 'report.html'; got {type(path).__name__}.")
    with atomic_write(path) as file:
        file.write(page(fit, data, title).encode())


def page(fit: Fit, data: Data = None, title: str | None = None) -> str:
    """The report as HTML. Any warning that arises while it is made becomes one of its notices."""
    summary = fit.summary()
    data = None if data is None else fit._source(data, "report")
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")  # Such as of a glyph that only the browser will need.
        warnings.simplefilter("always", LinealWarning)
        tests = [_Table.of(*each) for each in _term_tests(fit)]
        checks, unchecked = _checks(fit, data)
        plotter = Plotter(fit, PlotSettings(), data)
        pictures = list(_pictures(plotter, data))
        in_words = findings(plotter.view)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["prose"] = Prose(fit)
    return environment.from_string(template).render(
        title=title or summary.title,
        summary=summary,
        figures=_figures(fit),
        description=words.description(fit),
        findings=in_words,
        is_adjusted=len(fit.encoding.fixed.blocks) > 1 or bool(fit.encoding.absorbed),
        notices=list(dict.fromkeys([*summary.notices, *(str(each.message) for each in caught)])),
        tables=[_Table.of(*each, summary.users_names) for each in summary.sections],
        tests=tests,
        checks=checks,
        unchecked=unchecked,
        pictures=pictures,
        version=__version__,
    )


def _figures(fit: Fit) -> dict[str, str]:
    """The few numbers at the head of the page, by their labels."""
    figures = {"Rows": number(fit.tally.n)}
    if isinstance(fit, ManyFits):
        return figures | {f"{fit.noun.capitalize()}s": number(len(fit))}
    statistics = fit._headlines()
    return figures | {label: number(statistics[name], 3) for name, label in _FIGURES.items() if statistics.get(name)}


def _term_tests(fit: Fit) -> list[tuple[str, pl.DataFrame]]:
    """The tests of whole terms, where one has several columns, so that no single coefficient tests it."""
    if not isinstance(fit, LinearFit) or not fit._reports_term_tests or len(fit.terms) > _MOST_TESTED:
        return []
    if all(block.width <= 1 for block in fit.encoding.fixed.blocks):
        return []
    try:
        return [("Tests of whole terms (type 2)", fit.anova())]
    except LinealError:  # The model has no tests, or it was loaded and needs its rows for them.
        return []


def _checks(fit: Fit, data: Data) -> tuple[list[dict[str, str]], str]:
    """The findings of `check`, and a sentence on any that are left out."""
    if isinstance(fit, ManyFits) and (len(fit) > _MOST_CHECKED or data is not None):
        return [], f"Each {fit.noun} has its own checks, which are left out here."
    if data is None and fit.design is None:
        return [], "A saved model holds no rows, so the checks and the plots of residuals are left out."
    table = fit.check(data)
    if not isinstance(fit, ManyFits) and len(fit.quantiles) > _MOST_QUANTILES_CHECKED:
        table = table.filter(tau=min(fit.quantiles, key=lambda tau: abs(tau - 0.5)))
    left_out = ""
    if len(table) > _MOST_FINDINGS:
        sound = (table["status"] == "ok").sum()
        left_out = f"{sound:,} of {len(table):,} checks found nothing amiss, and are not listed."
        table = table.filter(pl.col("status") != "ok").head(_MOST_ROWS)
    keys = table.columns[: table.columns.index("check")]
    return [_finding(row, keys) for row in table.iter_rows(named=True) if row["status"] is not None], left_out


def _finding(row: dict[str, Any], keys: list[str]) -> dict[str, str]:
    """A row of `check`, with its `evidence` in words and the group or outcome that it is `about`."""
    evidence = row["method"]
    if row["statistic"] is not None:
        evidence += f" {number(row['statistic'])}"
    if row["p_value"] is not None:
        evidence += f", p {p_value(row['p_value'])}"
    return row | {"about": ", ".join(f"{name} {row[name]}" for name in keys), "evidence": evidence}


def _pictures(plotter: Plotter, data: Data) -> Iterator[_Picture]:
    """Each plot that is worth showing, as an SVG inside a data address."""
    fit = plotter.fit
    for plot in _worth_showing(fit, list(plots_of(fit, has_rows=data is not None).values())):
        try:
            panels = plotter.panels(plot)
        except LinealError as error:
            yield _Picture(plot.heading, str(error))
            continue
        svg = io.BytesIO()
        with matplotlib.style.context("default"), matplotlib.rc_context(_SVG):
            figure = figure_of(panels, standalone=False)
            figure.savefig(svg, format="svg", dpi=160, metadata=dict.fromkeys(_METADATA))
        address = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        yield _Picture(plot.heading, notes_of(panels), address, round(96 * figure.get_figwidth()))


def _worth_showing(fit: Fit, plots: list[Plot]) -> list[Plot]:
    """The default plot, and those that add to it, with the means first."""
    if isinstance(fit, ManyFits):
        wanted = {"coefficients", "residuals"}
    else:
        wanted = {plot.kind for plot in plots if plot.in_report}
        layout = fit.encoding.fixed
        if layout.width - layout.intercept < 2:
            wanted.discard("coefficients")
    wanted -= {plot.replaces for plot in plots}
    predictors = Predictors(fit.encoding)
    if len(predictors.columns()) > _MOST_FOR_A_CURVE:
        wanted.discard("fit")
    if not predictors.factors or len(predictors.columns()) == 1 or "interactions" in wanted:
        wanted.discard("means")
    others = [plot for plot in plots[1:] if plot.kind in wanted]
    return plots[:1] + sorted(others, key=lambda plot: plot.kind not in ("interactions", "means"))
