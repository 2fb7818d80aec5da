"""Numbers and tables as text for a terminal, and as HTML for a notebook."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import Any

import polars as pl

from lineal.formula.syntax import display_width

WIDTH = 100
_GAP = "  "
_LONGEST_CELL = 40  # A last column with longer text, such as advice, is printed beneath its rows.
_STYLE = "padding:0.15em 0.7em;text-align:{}"
_LIKELIHOODS = ("loglik", "aic", "bic", "log_evidence")
_HEADINGS = {
    "std_error": "Std. error",
    "p_value": "p-value",
    "conf_low": "Lower",
    "conf_high": "Upper",
    "difference_std_error": "Its std. error",
    "df_resid": "Residual df",
    "sd_or_correlation": "SD or correlation",
    "loglik": "Log-likelihood",
    "r2": "R²",
    "pseudo_r2": "Pseudo-R²",
    "partial_eta2": "Partial η²",
    "partial_r2": "Partial R²",
    "effective_f": "Effective F",
    "conditional_f": "Conditional F",
    "q25": "25%",
    "q75": "75%",
    **{name: name for name in ("df", "n", "tau", "edf")},
    **{name: name.upper() for name in ("sd", "aic", "bic", "icc", "vip")},
}
_FIGURES = {"estimate", "statistic", *_HEADINGS} - {"tau"}


def number(value: Any, digits: int = 4) -> str:
    """A number as a table shows it: whole numbers in full, others to `digits` significant digits."""
    if value is None or value != value:
        return "-"
    if abs(value) < 1e9 and (value == round(value) or abs(value) >= 10 ** (digits - 1) - 0.5):
        return f"{value + 0:,.0f}"
    return f"{value:#.{digits}g}"


def p_value(value: float | None) -> str:
    if value is None or value != value:
        return "-"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def statistic(name: str, value: Any, digits: int = 4) -> str:
    """A statistic as suits its name. Likelihoods are read by their differences, so they keep two decimals."""
    if name == "p_value":
        return p_value(value)
    if name in _LIKELIHOODS and value is not None and abs(value) < 1e13:
        return f"{value:,.2f}"
    if name in ("df", "df_resid") and value is not None and abs(value) < 1e9:
        return number(round(value, 4), digits)
    return number(value, digits)


def printable(text: str) -> str:
    """The text, with the characters that would steer a terminal written out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cells(column: pl.Series) -> list[str]:
    if not column.dtype.is_float():
        return [("-" if column.dtype.is_integer() else "") if value is None else str(value) for value in column]
    if column.name not in _FIGURES and all(x is not None and float(f"{x:.4g}") == x and abs(x) < 1e3 for x in column):
        return [f"{value + 0:g}" for value in column]  # Settings, such as doses, read as they were given.
    return [statistic(column.name, value) for value in column]


def headings(names: Sequence[str], users_names: Sequence[str] = ()) -> list[str]:
    """A reader's headings for the columns of a result. Those that the user named stay as they are."""
    return [name if name in users_names else _HEADINGS.get(name, name.replace("_", " ").capitalize()) for name in names]


def wrapped(line: str, indent: str = "") -> str:
    line = printable(" ".join(line.split()))
    return textwrap.fill(
        line,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent or _GAP,
        max_lines=12,
        placeholder=" ...",
        break_on_hyphens=False,
    )


def text_table(table: pl.DataFrame, most: int | None = None, names: Sequence[str] | None = None) -> str:
    """The first `most` rows in aligned columns, under the columns' own names or under `names`."""
    shown = table.head(most or table.height)
    columns = [_aligned(name, column) for name, column in zip(names or table.columns, shown, strict=True)]
    return "\n".join(_lines(columns) + _left_out(table, most))


def fitted_table(table: pl.DataFrame, most: int) -> str:
    """Like `text_table`, but within the width of a terminal, and with nothing cut.

    A last column of sentences goes beneath its rows. Columns that do not fit go to further blocks, each of which
    repeats the leading columns of labels.
    """
    shown = table.head(most).get_columns()
    sentences: list[str] = []
    if len(shown) > 1 and shown[-1].dtype == pl.String and max(map(len, cells(shown[-1])), default=0) > _LONGEST_CELL:
        sentences = cells(shown.pop())
    columns = [_aligned(column.name, column) for column in shown]
    labels = next((j for j, column in enumerate(shown) if column.dtype.is_numeric()), 0)
    blocks = [_lines(block) for block in _blocks(columns[:labels], columns[labels:])]
    for row, sentence in enumerate(sentences, 1):
        if sentence:
            blocks[-1][row] += "\n" + wrapped(sentence, 2 * _GAP)
    blocks[-1] += _left_out(table, most)
    return "\n\n".join("\n".join(lines) for lines in blocks)


def html_table(
    table: pl.DataFrame, caption: str = "", most: int | None = None, names: Sequence[str] | None = None
) -> str:
    styles = [_STYLE.format("right" if dtype.is_numeric() else "left") for dtype in table.dtypes]

    def row(tag: str, texts: Sequence[str]) -> str:
        pairs = zip(texts, styles, strict=True)
        return "<tr>" + "".join(f'<{tag} style="{css}">{html.escape(text)}</{tag}>' for text, css in pairs) + "</tr>"

    head = row("th", names or table.columns)
    body = "".join(row("td", texts) for texts in zip(*map(cells, table.head(most or table.height)), strict=True))
    heading = f'<caption style="text-align:left">{html.escape(caption)}</caption>' if caption else ""
    return f"<table>{heading}<thead>{head}</thead><tbody>{body}</tbody></table>{paragraph(_left_out(table, most))}"


def paragraph(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""


def for_notebook(parts: Sequence[str]) -> str:
    """Join pieces of HTML. The classes keep a notebook from reading text between dollar signs as mathematics."""
    return f'<div class="lineal tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _aligned(name: str, column: pl.Series) -> list[str]:
    texts = [printable(text) for text in (name, *cells(column))]
    widest = max(map(display_width, texts))
    padding = [" " * (widest - display_width(text)) for text in texts]
    if column.dtype.is_numeric():
        return [spaces + text for spaces, text in zip(padding, texts, strict=True)]
    return [text + spaces for spaces, text in zip(padding, texts, strict=True)]


def _blocks(labels: list[list[str]], columns: list[list[str]]) -> list[list[list[str]]]:
    blocks = [[*labels, *columns[:1]]]
    for column in columns[1:]:
        if sum(display_width(each[0]) + len(_GAP) for each in blocks[-1]) + display_width(column[0]) > WIDTH + 20:
            blocks.append([*labels])
        blocks[-1].append(column)
    return blocks


def _lines(columns: list[list[str]]) -> list[str]:
    return [_GAP.join(row).rstrip() for row in zip(*columns, strict=True)]


def _left_out(table: pl.DataFrame, most: int | None) -> list[str]:
    if most is None or table.height <= most:
        return []
    return [f"... and {table.height - most:,} more rows"]
