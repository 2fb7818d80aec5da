"""Fits side by side: a column for each, a row for each term, and their statistics beneath."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.naming import Fits, named
from lineal.fit.printing import statistic
from lineal.fit.summary import number, p_value
from lineal.formula.layout import INTERCEPT
from lineal.grouped.groups import GroupedFit
from lineal.numerics.distributions import check_level
from lineal.report.typesetting import Figure, RegressionTable, Row

Below = Literal["std_error", "interval", "statistic", "p_value"]

_MOST_GROUPS = 50
_LONGEST_KIND = 28  # A longer account of the standard errors goes in the notes.
_STARS = (0.05, 0.01, 0.001)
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
    fits: Fits,
    *,
    below: Below | None = "std_error",
    level: float = 0.95,
    stars: bool = False,
    digits: int = 4,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    statistics: Sequence[str] | None = None,
    caption: str | None = None,
) -> RegressionTable:
    """Coefficients side by side, with n and the kind of standard error: `print` it, or take `.latex()` and the like.

    `fits` is a list, or a mapping from headings to fits. `below` is what stands under each estimate. `keep` and `drop`
    name coefficients or whole terms, and `keep` gives their order. `labels` rename terms, responses and statistics.
    `statistics` are columns of `glance`. `digits` are significant digits.
    """
    check_level(level)
    if below not in (None, *get_args(Below)):
        raise LinealError(f"below must be {', '.join(map(repr, get_args(Below)))} or None; got {below!r}.")
    if type(digits) is not int or not 1 <= digits <= 15:
        raise LinealError(f"digits must be a whole number from 1 to 15; got {digits!r}.")
    given = named(fits, "table()")
    columns = [column for name, fit in given.items() for column in _columns(name, fit, level)]
    renamed = {key: str(value) for key, value in (labels or {}).items()}

    body: list[Row] = []
    for term in _terms(columns, keep, drop):
        rows = [each.terms.get(term) for each in columns]
        body.append([renamed.get(term, term), *(_estimate(row, digits, stars) for row in rows)])
        if below and any(under := [_under(row or {}, below, digits) for row in rows]):
            body.append(["", *under])

    blocks = [body, _structure(columns, digits), _foot(columns, statistics, _NAMES | renamed, digits)]
    notes = [*_legend(below, level, stars), *_notes(given, columns)]
    if _shows_reml(columns, _statistics(columns, statistics)):
        notes.append("REML's likelihood, AIC and BIC compare only with REML's for the same fixed terms.")
    return RegressionTable(_head(columns, renamed), blocks, notes, None if caption is None else str(caption))


def _head(columns: Sequence[_Column], labels: Mapping[str, str]) -> list[Row]:
    """Each column's name, then its group or quantile if any has one, then its response."""
    head: list[Row] = [["", *(each.name for each in columns)]]
    if any(each.part for each in columns):
        head.append(["", *(each.part for each in columns)])
    head.append(["", *(labels.get(each.response, each.response) for each in columns)])
    return head


def _foot(
    columns: Sequence[_Column], wanted: Sequence[str] | None, labels: Mapping[str, str], digits: int
) -> list[Row]:
    """The number of rows, the kind of standard errors, and the statistics."""

    def cell(name: str, value: float | None) -> str | Figure:
        if value is None:
            return ""
        return Figure(statistic(name, value, digits))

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


def _estimate(row: Mapping[str, Any] | None, digits: int, stars: bool) -> str | Figure:
    if row is None:
        return ""
    if row["estimate"] is None:
        return "not estimable"
    p = row.get("p_value") if stars else None
    earned = 0 if p is None else sum(p < threshold for threshold in _STARS)
    return Figure(number(row["estimate"], digits), "*" * earned)


def _under(row: Mapping[str, Any], below: Below, digits: int) -> str | Figure:
    if (value := row.get("conf_low" if below == "interval" else below)) is None:
        return ""
    if below == "interval":
        return Figure(f"[{number(value, digits)}, {number(row['conf_high'], digits)}]")
    return Figure(f"({p_value(value) if below == 'p_value' else number(value, digits)})")


def _structure(columns: Sequence[_Column], digits: int) -> list[Row]:
    """The rows between the coefficients and the statistics: absorbed factors, and those that each model adds."""
    rows: dict[str, list[str | Figure]] = {}
    for j, fit in enumerate(each.fit for each in columns):
        cells: dict[str, str | Figure] = {f"Absorbed: {node.text}": "yes" for node in fit.encoding.absorbed}
        for name, value in fit._table_rows().items():
            cells[name] = "" if value is None else Figure(number(value, digits))
        for name, cell in cells.items():
            rows.setdefault(name, [name, *[""] * len(columns)])[j + 1] = cell
    return list(rows.values())


def _legend(below: Below | None, level: float, stars: bool) -> list[str]:
    meanings = {
        "std_error": "Standard errors in parentheses.",
        "interval": f"{100 * level:g}% intervals in brackets.",
        "statistic": "Test statistics in parentheses.",
        "p_value": "p-values in parentheses.",
    }
    legend = [meanings[below]] if below else []
    if stars:
        legend.append(", ".join(f"{'*' * k} p < {threshold:g}" for k, threshold in enumerate(_STARS, 1)))
    return legend


def _notes(fits: Mapping[str, Fit], columns: Sequence[_Column]) -> Iterator[str]:
    """What the cells cannot say, each once, after the fits that it is about."""
    about: dict[str, dict[str, None]] = {}
    for each in columns:
        notes = []
        if each.fit.options.weights is not None:
            notes.append(f"Weighted by {each.fit.options.weights}.")
        if len(each.fit.error_kind or "") > _LONGEST_KIND:
            notes.append(f"Standard errors: {each.fit.error_kind}.")
        for note in (*notes, *fits[each.name].notices):
            about.setdefault(note, {})[each.name] = None
    for note, names in about.items():
        yield note if len(names) == len(fits) else f"{listed(list(names), most=len(fits))}: {note}"


def _shortened(kind: str) -> str:
    """A kind of standard error, cut to its method where the whole is too long for a cell."""
    if len(kind) <= _LONGEST_KIND:
        return kind
    return f"{re.split(' by | with | from ', kind)[0]} (see note)"
