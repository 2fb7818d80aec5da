"""A fit's summary as a value, and how it reads in a terminal and a notebook."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from lineal.formula.syntax import display_width

BIASED = "A penalty biases the estimates, so they have no standard errors or p-values."

_LIKELIHOODS = ("loglik", "aic", "bic", "log_evidence")
_WIDTH = 100
_MOST_ROWS = 60
_STYLE = "padding:0.15em 0.7em;text-align:{}"


class Section(NamedTuple):
    heading: str
    table: pl.DataFrame


@dataclass(frozen=True)
class Summary:
    """`facts` are lines under the title; `remarks` follow the tables, and say how things were computed or chosen."""

    title: str
    formula: str
    facts: Sequence[str]
    sections: Sequence[Section]
    remarks: Sequence[str] = field(default_factory=list)
    notices: Sequence[str] = field(default_factory=list)

    def __repr__(self) -> str:
        blocks = [[_wrapped(f"{self.title}: {self.formula}"), *map(_wrapped, self.facts)]]
        for heading, table in self.sections:
            blocks.append([printable(heading), text_table(table)] if heading else [text_table(table)])
        blocks += [list(map(_wrapped, self.remarks)), [_wrapped(f"Notice: {notice}") for notice in self.notices]]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def _repr_html_(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""

        parts = [f"<p><strong>{html.escape(self.title)}</strong>: <code>{html.escape(self.formula)}</code></p>"]
        parts += [paragraph(self.facts), *(html_table(table, heading) for heading, table in self.sections)]
        parts += [paragraph(self.remarks), paragraph([f"Notice: {notice}" for notice in self.notices])]
        # The classes keep a notebook from reading the text between two dollar signs as mathematics.
        return f'<div class="lineal tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def number(value: Any, digits: int = 4) -> str:
    """A number as a table shows it: whole numbers in full, others to `digits` significant digits."""
    if value is None or value != value:
        return "-"
    if abs(value) < 1e9 and (value == round(value) or abs(value) >= 10 ** (digits - 1) - 0.5):
        return f"{value + 0:,.0f}"
    return f"{value:#.{digits}g}"


def p_value(value: float | None) -> str:
    """A p-value as a table shows it, to four places."""
    if value is None or value != value:
        return "-"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def statistic(name: str, value: Any, digits: int = 4) -> str:
    """A statistic as suits its name. Likelihoods are read by their differences, so they keep two decimals."""
    if name == "p_value":
        return p_value(value)
    if name in _LIKELIHOODS and value is not None and abs(value) < 1e13:
        return f"{value:,.2f}"
    return number(value, digits)


def how_chosen(setting: str, candidates: int, method: str, rule: str = "min") -> str:
    why = "has the least error" if rule == "min" else "gives the simplest fit within one SE of the best"
    return f"The {setting} {why} among {candidates:,}, by {method}."


def printable(text: str) -> str:
    """With the characters that would steer a terminal written out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cells(column: pl.Series) -> list[str]:
    if not column.dtype.is_float():
        return ["" if value is None else str(value) for value in column]
    return [statistic(column.name, value) for value in column]


def text_table(table: pl.DataFrame, most: int | None = _MOST_ROWS) -> str:
    columns = []
    for column in table.head(most or table.height):
        texts = list(map(printable, [column.name, *cells(column)]))
        widths = list(map(display_width, texts))
        widest = max(widths)
        gaps = [widest - width for width in widths]
        right = column.dtype.is_numeric()
        columns.append([" " * gap + text if right else text + " " * gap for text, gap in zip(texts, gaps, strict=True)])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(lines + _left_out(table, most))


def html_table(table: pl.DataFrame, caption: str = "", most: int | None = _MOST_ROWS) -> str:
    styles = [_STYLE.format("right" if dtype.is_numeric() else "left") for dtype in table.dtypes]

    def row(tag: str, texts: Sequence[str]) -> str:
        each = (
            f'<{tag} style="{style}">{html.escape(text)}</{tag}>' for text, style in zip(texts, styles, strict=True)
        )
        return f"<tr>{''.join(each)}</tr>"

    body = "".join(row("td", texts) for texts in zip(*map(cells, table.head(most or table.height)), strict=True))
    heading = f'<caption style="text-align:left">{html.escape(caption)}</caption>' if caption else ""
    more = "".join(f"<p>{line}</p>" for line in _left_out(table, most))
    return f"<table>{heading}<thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table>{more}"


def _left_out(table: pl.DataFrame, most: int | None) -> list[str]:
    return [f"... and {table.height - most:,} more rows"] if most and table.height > most else []


def _wrapped(line: str) -> str:
    line = printable(" ".join(line.split()))
    return textwrap.fill(line, _WIDTH, subsequent_indent="  ", max_lines=12, placeholder=" ...", break_on_hyphens=False)
