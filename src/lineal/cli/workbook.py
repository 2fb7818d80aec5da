"""Tables as the sheets of an Excel workbook, in which text is never taken for a formula, a number or a link."""

import datetime as dt
import io
import math
import tempfile
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, BinaryIO

import polars as pl

from lineal.errors import LinealError

_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_FIRST_YEAR = 1901  # Excel has no dates before 1900, and miscounts the days of that year.
_STYLES = {
    dt.date: "yyyy-mm-dd",
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def write_workbook(sheets: Mapping[str, Iterable[pl.DataFrame]], file: BinaryIO) -> None:
    """Write a sheet for each name, from the parts of its table."""
    import xlsxwriter

    zipped = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="lineal-") as folder:
        book = xlsxwriter.Workbook(zipped, {"constant_memory": True, "tmpdir": folder})
        styles = {kind: book.add_format({"num_format": style}) for kind, style in _STYLES.items()}
        for name, parts in sheets.items():
            _write_sheet(book.add_worksheet(name), parts, styles)
        try:
            book.close()
        except xlsxwriter.exceptions.XlsxFileError as error:
            raise OSError(str(error)) from error
    file.write(zipped.getbuffer())


def _write_sheet(sheet: Any, parts: Iterable[pl.DataFrame], styles: Mapping[type, Any]) -> None:
    row = 0
    for part in parts:
        if max(row, 1) + part.height > _MOST_ROWS or part.width > _MOST_COLUMNS:
            raise LinealError(
                f"A sheet holds {_MOST_ROWS - 1:,} rows and {_MOST_COLUMNS:,} columns at most. Write .parquet or .csv."
            )
        if row == 0:
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(part.columns):
                sheet.set_column(column, column, min(max(len(name) + 2, 20), 60))
                _write_text(sheet, 0, column, name)
            row = 1
        for values in part.iter_rows():
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value, styles)
            row += 1


def _write_cell(sheet: Any, row: int, column: int, value: Any, styles: Mapping[type, Any]) -> None:
    """A value that Excel would change, such as a long ID or a time with a zone, is written as text."""
    if value is None or value != value:
        return
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif _is_exact_number(value):
        sheet.write_number(row, column, float(value))
    elif type(value) in styles and _is_exact_time(value):
        sheet.write_datetime(row, column, value, styles[type(value)])
    else:
        _write_text(sheet, row, column, str(value))


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _MOST_DIGITS
    return isinstance(value, float) and math.isfinite(value)


def _is_exact_time(value: Any) -> bool:
    if isinstance(value, dt.timedelta):
        return value >= dt.timedelta(0)
    return getattr(value, "tzinfo", None) is None and getattr(value, "year", _FIRST_YEAR) >= _FIRST_YEAR


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if len(text) > _MOST_CHARACTERS:
        raise LinealError(
            f"A cell holds {_MOST_CHARACTERS:,} characters at most, and one in row {row:,} has {len(text):,}. "
            "Write .parquet or .csv."
        )
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would pass this on as its own markup.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, column, text)
