"""A table of ready-made text, set as plain text, Markdown, LaTeX or HTML. Every cell is escaped here."""

from __future__ import annotations

import html
import os
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple

from lineal.errors import LinealError
from lineal.fit.printing import printable
from lineal.formula.syntax import display_width
from lineal.runtime.writing import atomic_write

FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html"}

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"{{{each}}}" for each in "[]*"}  # After the end of a row, these would be read as its arguments.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "²": r"\textsuperscript{2}",
    }
)


class Figure(NamedTuple):
    """A cell of numbers, as against words."""

    text: str
    stars: str = ""


Row = Sequence[str | Figure]


@dataclass(frozen=True, repr=False)
class RegressionTable:
    """The first cell of a row names it. A rule separates the `head` and each of the `blocks`."""

    head: Sequence[Row]
    blocks: Sequence[Sequence[Row]]
    notes: Sequence[str]
    caption: str | None = None

    def text(self) -> str:
        """The table as `print` shows it, with its columns aligned.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> text = lineal.table([fit]).text()
        """
        blocks = _padded(_tightened(self, self._cells(printable, _hanging(self))))
        lines = [["  ".join(row).rstrip() for row in block] for block in blocks]
        rule = "-" * display_width("  ".join(blocks[0][0]))
        notes = [textwrap.fill(printable(note), max(len(rule), 100), subsequent_indent="  ") for note in self.notes]
        caption = [printable(self.caption)] if self.caption else []
        return "\n".join([*caption, rule, *chain.from_iterable([*block, rule] for block in lines), *notes])

    def markdown(self) -> str:
        """The table in Markdown.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> text = lineal.table([fit]).markdown()
        """
        cells = self._cells(_markdown, lambda figure: figure.text + _markdown(figure.stars))
        first, *rest = chain.from_iterable(_padded(cells))
        dashes = ["-" * max(display_width(cell) - 1, 2) for cell in first]
        rows = [first, [f":{dashes[0]}", *(f"{each}:" for each in dashes[1:])], *rest]
        caption = [f"Table: {_markdown(self.caption)}", ""] if self.caption else []
        notes = [f"- {_markdown(note)}" for note in self.notes]
        return "\n".join([*caption, *(f"| {' | '.join(row)} |" for row in rows), "", *notes])

    def latex(self) -> str:
        """A `table` environment, for a document that uses the booktabs package.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> text = lineal.table([fit], caption="Body mass").latex()
        """

        def figure(cell: Figure) -> str:
            text = re.sub(r"e([-+])0*(\d+)", r"\\times10^{\1\2}", re.sub(r",(?=\d)", "{,}", cell.text))
            stars = "{}^{" + cell.stars + "}" if cell.stars else ""  # The empty group allows a power before it.
            return "$" + text.replace("{+", "{") + stars + "$"

        blocks = [
            "\n".join(" & ".join(row) + r" \\" for row in block) for block in _padded(self._cells(_latex, figure))
        ]
        return "\n".join(
            [
                r"\begin{table}[htbp]",
                r"\centering",
                *([rf"\caption{{{_latex(self.caption)}}}"] if self.caption else []),
                rf"\begin{{tabular}}{{l{'c' * (len(self.head[0]) - 1)}}}",
                r"\toprule",
                "\n\\midrule\n".join(blocks),
                r"\bottomrule",
                r"\end{tabular}",
                r"\par\smallskip\footnotesize\raggedright",
                *(rf"{_latex(note)}\par" for note in self.notes),
                r"\end{table}",
            ]
        )

    def html(self) -> str:
        """A fragment in ASCII, so that it reads the same in a page of any encoding.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> text = lineal.table([fit]).html()
        """

        def cell(text: str, is_head: bool, is_first: bool) -> str:
            tag, scope = ("th", f' scope="{"col" if is_head else "row"}"') if is_head or is_first else ("td", "")
            style = "text-align:left;font-weight:normal" if is_first else "text-align:center;white-space:nowrap"
            return f'<{tag}{scope} style="padding:0.1em 0.8em;{style}">{text}</{tag}>'

        def figure(cell: Figure) -> str:
            return _html(cell.text) + f"<sup>{cell.stars}</sup>" * bool(cell.stars)

        parts = [f'<caption style="text-align:left">{_html(self.caption)}</caption>'] if self.caption else []
        for k, block in enumerate(self._cells(_html, figure)):
            rows = ("".join(cell(text, k == 0, j == 0) for j, text in enumerate(row)) for row in block)
            tag = "tbody" if k else "thead"
            parts += [f'<{tag} style="border-block:1px solid">', *(f"<tr>{row}</tr>" for row in rows), f"</{tag}>"]
        notes = f'<p style="font-size:smaller">{"<br>".join(map(_html, self.notes))}</p>'
        opening = '<div class="lineal tex2jax_ignore mathjax_ignore"><table style="border-collapse:collapse">'
        return "\n".join([opening, *parts, f"</table>{notes}</div>"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, whole or not at all, in the format of the file's ending: .txt, .md, .tex or .html.

        Parameters
        ----------
        path : str or path
            The file to write.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> lineal.table([fit]).save("mass.tex")
        """
        if (format := FORMATS.get(PurePath(path).suffix.lower())) is None:
            raise LinealError(f"A table's file must end in one of {', '.join(FORMATS)}; got {os.fspath(path)!r}.")
        with atomic_write(path) as file:
            file.write(f"{getattr(self, format)()}\n".encode())

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def _cells(self, words: Callable[[str], str], figure: Callable[[Figure], str]) -> list[list[list[str]]]:
        blocks = [block for block in (self.head, *self.blocks) if block]
        return [[[figure(c) if isinstance(c, Figure) else words(c) for c in row] for row in block] for block in blocks]


def _hanging(table: RegressionTable) -> Callable[[Figure], str]:
    """Stars and closing brackets hang to the right, so that the last digits of a column line up."""
    figures = [cell for block in table.blocks for row in block for cell in row if isinstance(cell, Figure)]
    hang = max([1, *(len(figure.stars) for figure in figures)])
    return lambda figure: figure.text + figure.stars.ljust(hang - figure.text.endswith((")", "]")))


def _tightened(table: RegressionTable, blocks: list[list[list[str]]]) -> list[list[list[str]]]:
    """A column in which nothing hangs keeps no room for it."""
    rows = [row for block in table.blocks for row in block]
    for j, column in enumerate(zip(*rows, strict=True)):
        if not any(isinstance(cell, Figure) and (cell.stars or cell.text.endswith((")", "]"))) for cell in column):
            for row in chain.from_iterable(blocks):
                row[j] = row[j].rstrip()
    return blocks


def _padded(blocks: list[list[list[str]]]) -> list[list[list[str]]]:
    widths = [max(map(display_width, column)) for column in zip(*chain.from_iterable(blocks), strict=True)]

    def padded(j: int, text: str) -> str:
        gap = " " * (widths[j] - display_width(text))
        return gap + text if j else text + gap

    return [[[padded(j, text) for j, text in enumerate(row)] for row in block] for block in blocks]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$^#@]|^[-+]|(?<=^\d)[.)](?= )", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def _html(text: str) -> str:
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()
