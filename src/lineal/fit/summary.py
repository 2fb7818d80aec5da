"""A fit's summary as a value, and how it reads in a terminal and a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from lineal.fit.printing import for_notebook, headings, html_table, paragraph, printable, text_table, wrapped
from lineal.fit.printing import number as number
from lineal.fit.printing import p_value as p_value
from lineal.fit.printing import statistic as statistic

BIASED = "A penalty biases the estimates, so they have no standard errors or p-values."

_MOST_ROWS = 60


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
    remarks: Sequence[str] = ()
    notices: Sequence[str] = ()
    users_names: Sequence[str] = ()  # The columns of its tables that the user named, such as those of `by`.

    def __repr__(self) -> str:
        blocks = [[wrapped(f"{self.title}: {self.formula}"), *map(wrapped, self.facts)]]
        for heading, table in self.sections:
            text = text_table(table, _MOST_ROWS, self.headings_of(table))
            blocks.append([printable(heading), text] if heading else [text])
        blocks.append([wrapped(remark) for remark in self.remarks])
        blocks.append([wrapped(f"Notice: {notice}") for notice in self.notices])
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def _repr_html_(self) -> str:
        title = f"<p><strong>{html.escape(self.title)}</strong>: <code>{html.escape(self.formula)}</code></p>"
        tables = [html_table(table, heading, _MOST_ROWS, self.headings_of(table)) for heading, table in self.sections]
        notices = [f"Notice: {notice}" for notice in self.notices]
        return for_notebook([title, paragraph(self.facts), *tables, paragraph(self.remarks), paragraph(notices)])

    def headings_of(self, table: pl.DataFrame) -> list[str]:
        return headings(table.columns, self.users_names)


def how_chosen(setting: str, candidates: int, method: str, rule: str = "min") -> str:
    why = "has the least error" if rule == "min" else "gives the simplest fit within one SE of the best"
    return f"The {setting} {why} among {candidates:,}, by {method}."
