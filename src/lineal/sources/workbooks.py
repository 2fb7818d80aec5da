"""Excel and OpenDocument workbooks. A sheet becomes delimited text, so that its cells follow the same rules."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.sources.blocks import Text
from lineal.sources.delimited import Delimited
from lineal.sources.disk import File
from lineal.sources.header import find_header
from lineal.sources.settings import Settings, option

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}


def open_sheet(file: File, settings: Settings, wanted: Collection[str]) -> Delimited:
    import fastexcel

    with file.reading(fastexcel.FastExcelError), open(file.path, "rb") as stream:
        book = fastexcel.read_excel(stream.read())
        name = _chosen(book, file, settings.sheet, wanted)
        content = _as_text(book, name, settings.decimal).encode()
    text = Text(file, replace(settings, sep=",", encoding=None), content)
    return Delimited(text, wanted, f"sheet {name!r} in {file.name}", "row")


def _chosen(book: Any, file: File, sheet: str | int | None, wanted: Collection[str]) -> str:
    """The sheet that the user names, or else the one that holds the formula's columns."""
    names: list[str] = book.sheet_names
    if sheet in names:
        return str(sheet)
    if sheet is not None:
        if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
            return names[int(sheet) - 1]
        raise LinealError(f"{file.name} has no sheet {sheet!r}. {did_you_mean(str(sheet), names)}")
    found = {}
    for name in names if len(names) > 1 else ():
        top = _load(book, name, "string", n_rows=200)
        lines = top.to_polars().write_csv(include_header=False).splitlines(keepends=True) if top.width else []
        if header := find_header(lines, wanted, ","):
            found[name] = header.found, top.visible == "visible"
    best = [name for name, score in found.items() if score == max(found.values())]
    if len(best) > 1 and found[best[0]][0]:
        sheets = listed([repr(name) for name in best])
        raise LinealError(f"The sheets {sheets} of {file.name} each hold the columns. Pass {option('sheet', best[0])}.")
    return (best or names)[0]


def _load(book: Any, name: str, dtype: str, **more: Any) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, **more)


def _as_text(book: Any, name: str, decimal: str | None) -> str:
    """A line per row of the sheet. Cells read as text keep only nine decimals, so numbers are read apart."""
    sheet = _load(book, name, "string")
    if not sheet.width:
        return ""
    batch, errors = sheet.to_arrow_with_errors()
    columns = []
    for text, numbers in zip(pl.DataFrame(batch), _load(book, name, "float").to_polars(), strict=True):
        shown = text.cast(pl.Float64, strict=False)
        text = numbers.cast(pl.String).zip_with((shown != numbers).fill_null(False), text).alias(text.name)
        if decimal == ",":
            text = text.str.replace(".", ",", literal=True).zip_with(shown.is_not_null(), text)
        columns.append(text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace_all(r"[\r\n]+", " "))
    faults: dict[int, dict[int, str]] = {}
    for error in errors.errors if errors else ():
        row, column = error.offset_position
        code = re.search(r"Error\((\w+)\)", error.detail)
        faults.setdefault(column, {})[row] = _ERRORS.get(code[1] if code else "", "#VALUE!")
    for column, cells in faults.items():
        columns[column] = columns[column].scatter(list(cells), list(cells.values()))
    return pl.DataFrame(columns).write_csv(include_header=False)
