"""Fits side by side: a column for each, a row for each term, and their statistics beneath."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast, get_args

import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.naming import Fits, named
from lineal.fit.tables import notes_of
from lineal.formula.layout import INTERCEPT
from lineal.grouped.groups import GroupedFit
from lineal.numerics.distributions import check_level
from lineal.report.result_tables import Results, chosen, named_results, one_result, rows_by_label
from lineal.report.table_style import Stars, Style
from lineal.report.typesetting import Figure, RegressionTable, Row

Below = Literal["std_error", "interval", "statistic", "p_value"]

_MOST_GROUPS = 50
_LONGEST_KIND = 28  # A longer account of the standard errors goes in the notes.
_USUAL = ("r2", "adj_r2", "within_r2", "pseudo_r2", "r2_marginal", "r2_conditional", "icc", "penalty", "components")
_NAMES = {
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "within_r2": "Within R²",
    "pseudo_r2": "Pseudo-R²",
    "r2_marginal": "Marginal R²",
    "r2_conditional": "Conditional R²",
    "icc": "ICC",
    "aic": "AIC",
    "bic": "BIC",
    "loglik": "Log-likelihood",
    "statistic": "F",
    "penalty": "Penalty",
    "components": "Components",
    "sigma": "Sigma",
}


class _Column(NamedTuple):
    """One set of coefficients. `name` is that of the fit as it was given, which may have several."""

    name: str
    part: str  # Its group and quantile, where the fit has them.
    response: str
    fit: LinearFit
    terms: dict[str, dict[str, Any]]
    statistics: dict[str, Any]

    @property
    def likelihood(self) -> str:
        """Which likelihood its AIC and BIC come from, if it has one."""
        if self.statistics.get("loglik") is None:
            return ""
        return "REML" if getattr(self.fit.options, "reml", False) else "ML"


def table(
    fits: Fits | Results,
    *,
    below: Below | None = "std_error",
    level: float = 0.95,
    stars: Stars = False,
    digits: int = 4,
    decimals: int | None = None,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    statistics: Sequence[str] | None = None,
    caption: str | None = None,
) -> RegressionTable:
    """Fits side by side, or any result table, set for a paper: `print` it, or take `.latex()` and the like.

    Parameters
    ----------
    fits : fit, result table, list or mapping
        Several fits, or several tables of estimates, get a column each. A mapping gives their headings.
    below : {"std_error", "interval", "statistic", "p_value"} or None
        What stands under each estimate, where they are side by side.
    level : float
        Of the fits' intervals.
    stars : bool, list of float or mapping
        True marks p-values below 0.05, 0.01 and 0.001. Give other levels in a list, or as `{"+": 0.1, "*": 0.05}`.
    digits, decimals : int
        The number of significant digits, or else a fixed number of decimals.
    keep, drop : list of str
        Coefficients or whole terms; for one result table, its columns. `keep` also gives their order.
    labels : mapping
        New names for terms, responses, statistics, headings and levels.
    statistics : list of str
        The columns of `glance` to show beneath fits.
    caption : str
        A title.

    Examples
    --------
    >>> fit = lineal.ols("body_mass_g ~ species", "examples/penguins.csv")
    >>> "| 32.4 |" in " ".join(lineal.table(fit.contrasts("species", against="Adelie"), decimals=1).markdown().split())
    True
    """
    check_level(level)
    if below not in (None, *get_args(Below)):
        raise LinealError(f"below must be {', '.join(map(repr, get_args(Below)))} or None; got {below!r}.")
    style = Style.of(digits, decimals, stars)
    renamed = {key: str(value) for key, value in (labels or {}).items()}
    caption = None if caption is None else str(caption)
    results = named_results(fits)
    if statistics is not None and (results or isinstance(fits, pl.DataFrame)):
        raise LinealError("statistics= is for a table of fits.")
    if isinstance(fits, pl.DataFrame):
        return replace(one_result(fits, style, keep, drop, renamed), caption=caption)
    if results:
        return replace(_results_side_by_side(results, below, style, keep, drop, renamed), caption=caption)

    given = named(cast(Fits, fits), "table()")
    columns = [column for name, fit in given.items() for column in _columns(name, fit, level)]
    body = _body([each.terms for each in columns], _terms(columns, keep, drop), below, style, renamed)
    blocks = [body, _structure(columns, style), _foot(columns, statistics, _NAMES | renamed, style)]
    notes = [*_legend(below, f"{100 * level:g}% intervals"), *style.legend, *_notes(given, columns)]
    if _shows_reml(columns, _statistics(columns, statistics)):
        notes.append("REML's likelihood, AIC and BIC compare only with REML's for the same fixed terms.")
    return RegressionTable(_head(columns, renamed), blocks, notes, caption)


def _results_side_by_side(
    results: Mapping[str, pl.DataFrame],
    below: Below | None,
    style: Style,
    keep: Sequence[str] | None,
    drop: Sequence[str],
    labels: Mapping[str, str],
) -> RegressionTable:
    columns = [rows_by_label(name, each, labels) for name, each in results.items()]
    names = chosen(dict.fromkeys(name for rows in columns for name in rows), keep, drop, "row")
    notes = _gathered({name: notes_of(each) for name, each in results.items()})
    body = _body(columns, names, below, style, labels)
    return RegressionTable([["", *results]], [body], [*_legend(below, "Intervals"), *style.legend, *notes])


def _body(
    columns: Sequence[Mapping[str, Mapping[str, Any]]],
    names: Sequence[str],
    below: Below | None,
    style: Style,
    labels: Mapping[str, str],
) -> list[Row]:
    """A row of estimates for each name, and a row of what stands below them."""
    body: list[Row] = []
    for name in names:
        rows = [each.get(name) for each in columns]
        body.append([labels.get(name, name), *(_estimate(row, style) for row in rows)])
        if below and any(under := [_under(row or {}, below, style) for row in rows]):
            body.append(["", *under])
    return body


def _head(columns: Sequence[_Column], labels: Mapping[str, str]) -> list[Row]:
    """Each column's name, then its group or quantile if any has one, then its response."""
    head: list[Row] = [["", *(each.name for each in columns)]]
    if any(each.part for each in columns):
        head.append(["", *(each.part for each in columns)])
    head.append(["", *(labels.get(each.response, each.response) for each in columns)])
    return head


def _foot(
    columns: Sequence[_Column], wanted: Sequence[str] | None, labels: Mapping[str, str], style: Style
) -> list[Row]:
    """The number of rows, the kind of standard errors, and the statistics."""

    def cell(name: str, value: float | None) -> str | Figure:
        if value is None:
            return ""
        return Figure(style.statistic(name, value))

    foot: list[Row] = [
        [labels.get("n", "n"), *(Figure(f"{each.statistics['n']:,.0f}") for each in columns)],
        ["Standard errors", *(_shortened(each.fit.error_kind or "none") for each in columns)],
    ]
    shown = _statistics(columns, wanted)
    for name in shown:
        foot.append([labels.get(name, name), *(cell(name, each.statistics.get(name)) for each in columns)])
    if _shows_reml(columns, shown):
        foot.append(["Likelihood", *(each.likelihood for each in columns)])
    return foot


def _shows_reml(columns: Sequence[_Column], shown: Sequence[str]) -> bool:
    return bool({"loglik", "aic", "bic"} & set(shown)) and any(each.likelihood == "REML" for each in columns)


def _columns(name: str, fit: Fit, level: float, group: str = "") -> Iterator[_Column]:
    """A column for each of a fit's groups and outcomes."""
    if isinstance(fit, GroupedFit):
        if len(fit) > _MOST_GROUPS:
            raise LinealError(f"{name} has {len(fit):,} groups, and a table takes {_MOST_GROUPS}. Use tidy().")
        for key, member in fit.items():
            yield from _columns(name, member, level, ":".join(map(str, key if isinstance(key, tuple) else [key])))
        return
    if not isinstance(fit, LinearFit):
        raise LinealError(f"{name} has no single set of coefficients to put in a table. Use its tidy().")
    tidy = fit.tidy(level)
    width = len(fit.terms)
    responses = fit.encoding.responses
    for k, statistics in enumerate(fit.glance().iter_rows(named=True)):
        part = ", ".join(filter(None, [group, f"tau {statistics['tau']:g}" if "tau" in statistics else ""]))
        terms = {row["term"]: row for row in tidy.slice(k * width, width).iter_rows(named=True)}
        yield _Column(name, part, responses[k % len(responses)], fit, terms, statistics)


def _terms(columns: Sequence[_Column], keep: Sequence[str] | None, drop: Sequence[str]) -> list[str]:
    """The terms to show: in order of first appearance, after the intercept, with a factor's levels together."""
    within: dict[str, dict[str, None]] = {}
    for layout in (each.fit.encoding.fixed for each in columns):
        if layout.intercept:
            within = {INTERCEPT: {INTERCEPT: None}} | within
        for block in (block for block in layout.blocks if not block.is_smooth):
            within.setdefault(block.name, {}).update(dict.fromkeys(layout.names[j] for j in block.columns))
    every = dict.fromkeys(term for terms in within.values() for term in terms)
    known = {term: {term: None} for term in every} | within

    def meant(names: Sequence[str], what: str) -> dict[str, None]:
        return {term: None for name in _checked(names, known, what) for term in known[name]}

    dropped = meant(drop, "term to drop")
    return [term for term in (every if keep is None else meant(keep, "term to keep")) if term not in dropped]


def _statistics(columns: Sequence[_Column], wanted: Sequence[str] | None) -> list[str]:
    known = {name: None for each in columns for name, x in each.statistics.items() if not isinstance(x, str)}
    if wanted is None:
        return [name for name in _USUAL if any(each.statistics.get(name) is not None for each in columns)]
    return [name for name in _checked(wanted, known, "statistic") if name != "n"]


def _checked(names: Sequence[str], known: Collection[str], what: str) -> Sequence[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in known:
            raise LinealError(f"No fit has the {what} {name!r}. {did_you_mean(str(name), known)}")
    return names


def _estimate(row: Mapping[str, Any] | None, style: Style) -> str | Figure:
    if row is None:
        return ""
    if row["estimate"] is None:
        return "not estimable"
    return Figure(style.number(row["estimate"]), style.stars(row.get("p_value")))


def _under(row: Mapping[str, Any], below: Below, style: Style) -> str | Figure:
    if (value := row.get("conf_low" if below == "interval" else below)) is None:
        return ""
    if below == "interval":
        return Figure(f"[{style.number(value)}, {style.number(row['conf_high'])}]")
    return Figure(f"({style.statistic(below, value)})")


def _structure(columns: Sequence[_Column], style: Style) -> list[Row]:
    """The rows between the coefficients and the statistics: absorbed factors, and those that each model adds."""
    rows: dict[str, list[str | Figure]] = {}
    for j, fit in enumerate(each.fit for each in columns):
        cells: dict[str, str | Figure] = {f"Absorbed: {node.text}": "yes" for node in fit.encoding.absorbed}
        for name, value in fit._table_rows().items():
            cells[name] = "" if value is None else Figure(style.number(value))
        for name, cell in cells.items():
            rows.setdefault(name, [name, *[""] * len(columns)])[j + 1] = cell
    return list(rows.values())


def _legend(below: Below | None, intervals: str) -> list[str]:
    meanings = {
        "std_error": "Standard errors in parentheses.",
        "interval": f"{intervals} in brackets.",
        "statistic": "Test statistics in parentheses.",
        "p_value": "p-values in parentheses.",
    }
    return [meanings[below]] if below else []


def _notes(fits: Mapping[str, Fit], columns: Sequence[_Column]) -> Iterator[str]:
    """What the cells cannot say."""
    about: dict[str, list[str]] = {name: [] for name in fits}
    for each in columns:
        if each.fit.options.weights is not None:
            about[each.name].append(f"Weighted by {each.fit.options.weights}.")
        if len(each.fit.error_kind or "") > _LONGEST_KIND:
            about[each.name].append(f"Standard errors: {each.fit.error_kind}.")
        about[each.name] += fits[each.name].notices
    return _gathered(about)


def _gathered(notes: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Each note once, after the columns that it is about unless it is about them all."""
    for note in dict.fromkeys(note for each in notes.values() for note in each):
        names = [name for name, each in notes.items() if note in each]
        yield note if len(names) == len(notes) else f"{listed(names, most=len(notes))}: {note}"


def _shortened(kind: str) -> str:
    """A kind of standard error, cut to its method where the whole is too long for a cell."""
    if len(kind) <= _LONGEST_KIND:
        return kind
    return f"{re.split(' by | with | from ', kind)[0]} (see note)"
