"""Result tables, such as those of `contrasts` and `anova`, set for a paper."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.fit.naming import distinct
from lineal.fit.printing import headings
from lineal.fit.tables import notes_of
from lineal.report.table_style import Style
from lineal.report.typesetting import Figure, RegressionTable, Row

Results: TypeAlias = pl.DataFrame | Sequence[pl.DataFrame] | Mapping[str, pl.DataFrame]

_MOST_ROWS = 20_000
_HEADINGS = {"sum_sq": "Sum of squares", "partial_eta2": "Partial eta²"}
_FIGURES = {"estimate", "std_error", "statistic", "df", "df_resid", "p_value", "conf_low", "conf_high", "sum_sq"}


def named_results(given: Any) -> dict[str, pl.DataFrame] | None:
    """Several result tables by their headings; None if that is not what was given."""
    if not isinstance(given, Mapping | list | tuple) or not given:
        return None
    tables = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(each, pl.DataFrame) for each in tables):
        return None
    names = list(map(str, given)) if isinstance(given, Mapping) else [f"({k + 1})" for k in range(len(tables))]
    return dict(zip(distinct(names), tables, strict=True))


def one_result(
    table: pl.DataFrame, style: Style, keep: Sequence[str] | None, drop: Sequence[str], labels: Mapping[str, str]
) -> RegressionTable:
    """Its rows as they are, under a reader's headings. `keep` and `drop` name its columns."""
    names = chosen(table.columns, keep, drop, "column")
    if not names or table.height > _MOST_ROWS:
        raise LinealError(f"A table needs a column, and takes {_MOST_ROWS:,} rows at most; got {table.height:,}.")
    starred = next((name for name in ("estimate", "statistic", "p_value") if name in names), None)
    keys = _keys(table)
    as_given = [name for name in keys if table[name].dtype.is_numeric() and "estimate" in table.columns]

    def cell(name: str, row: Mapping[str, Any]) -> str | Figure:
        if (value := row[name]) is None or value != value:
            return ""
        if not table[name].dtype.is_numeric():
            return labels.get(str(value), str(value))
        if name in as_given:
            return Figure(f"{value:.6g}" if isinstance(value, float) else str(value))
        return Figure(style.statistic(name, value), style.stars(row.get("p_value")) if name == starred else "")

    body: list[Row] = [[cell(name, row) for name in names] for row in table.iter_rows(named=True)]
    head = [{**_HEADINGS, **labels}.get(name, heading) for name, heading in zip(names, headings(names), strict=True)]
    return RegressionTable([head], [body], [*(style.legend if "p_value" in table.columns else ()), *notes_of(table)])


def rows_by_label(name: str, table: pl.DataFrame, labels: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """The rows of a table of estimates, each under the words in the columns that lead it."""
    if "estimate" not in table.columns or table.height > _MOST_ROWS:
        raise LinealError(f"Tables side by side need an estimate, in {_MOST_ROWS:,} rows at most, and {name} does not.")

    def words(key: str, value: Any) -> str:
        if isinstance(value, str):
            return "" if (key, value) == ("contrast", "slope") else labels.get(value, value)
        return f"{labels.get(key, key)} = {f'{value:.6g}' if isinstance(value, float) else value}"

    keys, rows = _keys(table), table.to_dicts()
    names = [", ".join(filter(None, (words(key, row[key]) for key in keys))) for row in rows]
    return dict(zip(distinct(names), rows, strict=True))


def chosen(known: Iterable[str], keep: Sequence[str] | None, drop: Sequence[str], what: str) -> list[str]:
    known = list(known)
    kept, dropped = (
        [each] if isinstance(each, str) else list(each) for each in (known if keep is None else keep, drop)
    )
    for name in (name for name in (*kept, *dropped) if name not in known):
        raise LinealError(f"The table has no {what} {name!r}. {did_you_mean(str(name), known)}")
    return [name for name in kept if name not in dropped]


def _keys(table: pl.DataFrame) -> list[str]:
    """The columns before the first of the figures."""
    return table.columns[: next((j for j, name in enumerate(table.columns) if name in _FIGURES), 0)]
