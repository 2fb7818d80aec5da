"""Excel and OpenDocument workbooks. A sheet becomes delimited text, so that its cells follow the same rules."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from xml.etree import ElementTree

import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.sources.blocks import Text
from lineal.sources.delimited import Delimited
from lineal.sources.disk import File
from lineal.sources.header import find_header
from lineal.sources.settings import Settings, option

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}
_ERROR_CELL = re.compile(rb"""<(?:\w+:)?c ([^>]*\bt=["']e["'][^>]*)(?<!/)>.*?v>(#[^<]*)<""", re.DOTALL)


def open_sheet(file: File, settings: Settings, wanted: Collection[str]) -> Delimited:
    import fastexcel

    with (
        file.reading(fastexcel.FastExcelError, zipfile.BadZipFile, ElementTree.ParseError),
        open(file.path, "rb") as stream,
    ):
        data = stream.read()
        book = fastexcel.read_excel(data)
        name = _chosen(book, file, settings, wanted)
        content = _as_text(book, data, name, settings.decimal).encode()
    text = Text(file, replace(settings, sep=",", encoding=None), content)
    return Delimited(text, wanted, f"sheet {name!r} in {file.name}", "row")


def _chosen(book: Any, file: File, settings: Settings, wanted: Collection[str]) -> str:
    """The sheet that the user names, or else the one that holds the formula's columns."""
    names: list[str] = book.sheet_names
    sheet = settings.sheet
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
            found[name] = len(settings.names) or header.found, top.visible == "visible"
    best = [name for name, score in found.items() if score == max(found.values())]
    if len(best) > 1 and found[best[0]][0]:
        sheets = listed([repr(name) for name in best])
        raise LinealError(f"The sheets {sheets} of {file.name} each hold the columns. Pass {option('sheet', best[0])}.")
    return (best or names)[0]


def _load(book: Any, name: str, dtype: str, **more: Any) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, **more)


def _as_text(book: Any, data: bytes, name: str, decimal: str | None) -> str:
    """A line per row of the sheet. Cells read as text keep only nine decimals, so numbers are read apart."""
    sheet = _load(book, name, "string")
    if not sheet.width:
        return ""
    columns: list[pl.Series] = []
    for text, numbers in zip(sheet.to_polars(), _load(book, name, "float").to_polars(), strict=True):
        shown = text.cast(pl.Float64, strict=False)
        text = numbers.cast(pl.String).zip_with((shown != numbers).fill_null(False), text).alias(text.name)
        if decimal == ",":
            text = text.str.replace(".", ",", literal=True).zip_with(shown.is_not_null(), text)
        text = _with_durations(text, book, name, len(columns))
        columns.append(text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace_all(r"[\r\n]+", " "))
    faults: dict[int, dict[int, str]] = {}
    parts = zipfile.ZipFile(io.BytesIO(data)).namelist() if data.startswith(b"PK") else []
    if "xl/workbook.xml" in parts:
        for row, column, error in _errors_in_xlsx(data, name):
            faults.setdefault(column - sheet.selected_columns[0].absolute_index, {})[row] = error
    elif "content.xml" not in parts and find_spec("pyarrow") and any(column.has_nulls() for column in columns):
        for row, column, error in _errors_in_binary(sheet):
            faults.setdefault(column, {})[row] = error
    for column, cells in faults.items():
        columns[column] = columns[column].scatter(list(cells), list(cells.values()))
    return pl.DataFrame(columns).write_csv(include_header=False)


def _with_durations(text: pl.Series, book: Any, name: str, column: int) -> pl.Series:
    """With durations and times of day as hours:minutes:seconds. As text they come as moments from 1899 or 1904 on."""
    early = text.str.contains(r"^(1899|190\d)-\d\d-\d\d \d\d:").arg_true()
    if early.is_empty():
        return text
    cell = book.load_sheet(name, header_row=None, skip_rows=early[0], n_rows=1).selected_columns[column]
    if cell.dtype != "duration" and not text.str.starts_with("1899-12-31 ").any():
        return text
    spans = _load(book, name, "duration").to_polars().to_series(column).dt.total_milliseconds()
    written = pl.Series(text.name, [None if span is None else _clock(span) for span in spans], pl.String)
    return written.zip_with(spans.is_not_null(), text)


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(abs(milliseconds), 60_000)
    sign = "-" if milliseconds < 0 else ""
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{rest / 1000:06.3f}"


def _errors_in_binary(sheet: Any) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each error in an xls or xlsb sheet. fastexcel reports them only through pyarrow."""
    errors = sheet.to_arrow_with_errors()[1]
    for each in errors.errors if errors else ():
        if kind := re.search(r"Error\((\w+)\)", each.detail):
            row, column = each.offset_position
            yield row, column, _ERRORS.get(kind[1], "#VALUE!")


def _errors_in_xlsx(data: bytes, name: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each error in an xlsx sheet. fastexcel gives them as empty cells."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        ids = [
            value for each in sheets if each.get("name") == name for key, value in each.items() if key.endswith("}id")
        ]
        target = next(link.attrib["Target"] for link in links if link.get("Id") in ids)
        cells = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    for attributes, error in _ERROR_CELL.findall(cells) if b">#" in cells else ():
        if address := re.search(rb"\br=.([A-Z]+)(\d+)", attributes):
            column = sum((letter - ord("@")) * 26**k for k, letter in enumerate(reversed(address[1])))
            yield int(address[2]) - 1, column - 1, error.decode()
