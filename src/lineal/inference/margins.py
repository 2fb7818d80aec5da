"""Average slopes, marginal means and their pairwise contrasts, each as labelled contrasts of the coefficients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.formula.syntax import quoted
from lineal.inference.averages import Averages, Held, crossed
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.numerics.studentised_range import range_p_value, range_quantile
from lineal.rows.grouping import Grouping
from lineal.rows.tally import Tally
from lineal.runtime.forks import require_polars_threads
from lineal.solvers.links import Link
from lineal.sources.columns import as_column, as_series, as_text
from lineal.sources.source import set_aside

Names: TypeAlias = str | Sequence[str] | None
At: TypeAlias = Mapping[str, Any] | None  # A value, or a list of them, for some columns.
Over = Literal["balanced", "rows"]
Scale = Literal["response", "link"]
Adjust = Literal["tukey", "holm", "bonferroni", "none"]

_MOST_PAIRS = 20_000


class Margins(NamedTuple):
    """A row of `contrasts` ends with a constant, from the offsets. `among` is how many means each model compares."""

    labels: pl.DataFrame
    contrasts: Array
    among: int = 0
    link: Link | None = None  # If there is one, the contrasts are on its scale, and the table is to be of their means.

    def reported(self, table: dict[str, Array]) -> dict[str, Array]:
        """A table of the contrasts on the scale that was asked for. Tests stay as they are."""
        if self.link is None:
            return table
        changed = {"estimate": self.link.mean(table["estimate"])}
        if "std_error" in table:
            changed["std_error"] = table["std_error"] * np.abs(self.link.slope(table["estimate"]))
            limits = self.link.limits(table["estimate"], table["conf_low"], table["conf_high"])
            changed["conf_low"], changed["conf_high"] = limits
        return table | changed


def slopes(averages: Averages, tally: Tally, variables: Names, by: Names, at: At) -> Margins:
    """Average marginal effects: the mean slope in each number, and each level's difference from its baseline."""
    require_polars_threads()
    predictors = averages.predictors
    source = averages.source
    texts = [quoted(text) if text in source.names else text for text in names_of(by)]
    grouping = Grouping.learn(texts, source, averages.run) if texts else None
    held, size = crossed(_settings(averages, at))
    keys = [grouping.keys] if grouping else []
    if shared := set(held) & set(grouping.names if grouping else ()):
        raise LinealError(f"{shared.pop()} cannot be in both by= and at=.")
    tables, rows = [], []
    contrasts: Array
    for name in map(predictors.column, predictors.columns() if variables is None else names_of(variables)):
        if name in predictors.columns("label"):
            if name in held:
                if variables is None:
                    continue
                raise LinealError(f"at= holds {name} fixed, so its levels cannot be compared.")
            levels = averages.values(name)
            grid, cells = crossed(_settings(averages, at) | {name: levels})
            means = averages.changing(name, grid, cells, grouping).reshape(
                -1, len(levels), predictors.encoding.fixed.width + 1
            )
            contrasts = means[:, 1:] - means[:, :1]
            first, *others = as_text(levels)
            labels = [f"{level} - {first}" for level in others]
        else:
            for node in (node for node in predictors.factors if name in node.columns):
                raise LinealError(f"{name} has no slope where {node.text} steps. Compare its values with contrasts().")
            low, high = tally.range_of(name)
            contrasts = averages.observed(held, size, grouping, (name, high - low or abs(high) or 1.0))
            labels = ["slope"]
        terms = pl.DataFrame({"term": [name] * len(labels), "contrast": labels}, [("term", str), ("contrast", str)])
        tables.append(_product([*keys, *([pl.DataFrame(held)] if held else []), terms]))
        rows.append(contrasts.reshape(-1, contrasts.shape[-1]))
    if not rows:
        raise LinealError("The model has no predictor to take a slope in.")
    every = np.vstack(rows)
    has_rows = np.flatnonzero(~np.isnan(every).any(axis=1))
    return Margins(pl.concat(tables)[has_rows], every[has_rows])


def means(averages: Averages, factors: Names, by: Names, at: At, over: Over) -> Margins:
    """Marginal means, with a row for each level of the `factors` within each setting of `by` and `at`."""
    held, size, among = _grid(averages, factors, by, at, over)
    contrasts, link = averages.means(held, size, over == "rows")
    return Margins(pl.DataFrame(held), contrasts, among, link)


def _grid(averages: Averages, factors: Names, by: Names, at: At, over: Over) -> tuple[Held, int, int]:
    """The settings at which means are taken, their number, and how many of them each comparison is among."""
    require_polars_threads()
    if over not in get_args(Over):
        raise LinealError(f"over must be 'balanced' or 'rows'; got {over!r}.")
    column = averages.predictors.column
    settings = _settings(averages, at)
    inner, outer = (list(dict.fromkeys(map(column, names_of(each)))) for each in (factors, by))
    if shared := set(inner) & set(outer):
        raise LinealError(f"{shared.pop()} cannot be both compared and in by=.")
    names = [*dict.fromkeys(name for name in (*settings, *outer) if name not in inner), *inner]
    values = {name: settings[name] if name in settings else averages.values(name) for name in names}
    held, size = crossed(values, averages.predictors.encoding.fixed.width // 10 + 1)
    return held, size, int(np.prod([len(values[name]) for name in inner]))


def pairs(averages: Averages, factors: Names, by: Names, at: At, over: Over) -> Margins:
    """Each mean less each later one, within each setting of the others."""
    held, size, among = _grid(averages, factors, by, at, over)
    labels = pl.DataFrame(held)
    contrasts = averages.balanced(held, size) if over == "balanced" else averages.observed(held, size)[0]
    if among < 2:
        raise LinealError("Contrasts need two or more levels. For a number, give its values, as in at={'x': [1, 2]}.")
    if (count := len(contrasts) * (among - 1) // 2) > _MOST_PAIRS:
        raise LinealError(f"That makes {count:,} pairs, and {_MOST_PAIRS:,} is the most. Choose levels with at=.")
    inner = list(dict.fromkeys(map(averages.predictors.column, names_of(factors))))
    starts = np.arange(0, len(contrasts), among)[:, None]
    first, second = ((starts + each).ravel() for each in np.triu_indices(among, 1))
    cells = pl.select(pl.concat_str([as_text(labels[name]) for name in inner], separator=":")).to_series()
    outer = [each[first] for each in labels.drop(inner)]
    named = (cells[first] + " - " + cells[second]).to_frame("contrast")
    return Margins(beside(pl.DataFrame(outer), named), contrasts[first] - contrasts[second], among)


def adjusted(table: dict[str, Array], among: int, method: Adjust, level: float) -> dict[str, Array]:
    """p values and intervals that hold for all pairs of a model at once. Holm's intervals are Bonferroni's."""
    if method not in get_args(Adjust):
        raise LinealError(f"adjust must be 'tukey', 'holm', 'bonferroni' or 'none'; got {method!r}.")
    if method == "none" or among == 2 or "p_value" not in table:
        return table
    p, df = (table[name].reshape(-1, among * (among - 1) // 2) for name in ("p_value", "df"))
    tested = np.maximum((~np.isnan(p)).sum(axis=1, keepdims=True), 1)
    if method == "tukey":
        k = np.broadcast_to(np.ceil((1 + np.sqrt(1 + 8 * tested)) / 2).astype(int), p.shape).ravel().tolist()
        q = np.sqrt(2) * np.abs(table["statistic"])
        df = table["df"].tolist()
        p = np.array([range_p_value(*each) for each in zip(q, k, df, strict=True)])
        multiplier = np.array([range_quantile(level, *each) for each in zip(k, df, strict=True)]) / np.sqrt(2)
    else:
        multiplier = np.concatenate(
            [t_multiplier(1 - (1 - level) / m, its_df) for (m,), its_df in zip(tested, df, strict=True)]
        )
        if method == "holm":
            order = np.argsort(p, axis=1)
            stepped = np.maximum.accumulate(np.take_along_axis(p, order, 1) * (tested - np.arange(p.shape[1])), axis=1)
            p = np.take_along_axis(stepped, np.argsort(order, axis=1), 1)
        else:
            p = p * tested
    estimate = table["estimate"]
    margin = multiplier * table["std_error"]
    return table | {"p_value": np.minimum(p, 1).ravel(), "conf_low": estimate - margin, "conf_high": estimate + margin}


def names_of(given: Names) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise LinealError(f"Expected a column's name, or a list of names; got {given!r:.60}.")
    return list(map(str, names))


def _settings(averages: Averages, at: At) -> dict[str, pl.Series]:
    if not isinstance(at, Mapping | None):
        raise LinealError(f"at must be a mapping such as {{'x': [1, 2]}}; got {at!r:.60}.")
    settings = {}
    for name, given in (at or {}).items():
        values = as_series(as_column(str(name), given if np.ndim(given) else [given]))
        if values.is_empty() or values.has_nulls() or (values.dtype.is_float() and not values.is_finite().all()):
            raise LinealError(f"at= needs one or more values of {name}, none missing or infinite; got {given!r:.60}.")
        settings[averages.predictors.column(name)] = values
    return settings


def _product(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Every combination of the tables' rows, the last varying fastest."""
    places = np.indices([table.height for table in tables]).reshape(len(tables), -1)
    whole = pl.DataFrame()
    for table, rows in zip(tables, places, strict=True):
        whole = beside(whole, table[rows])
    return whole


def beside(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """Two tables side by side. A name that both have is changed on the left."""
    return pl.DataFrame([*left.rename(set_aside(left.columns, right.columns)), *right])
