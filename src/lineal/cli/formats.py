"""Tables as CSV, JSON, Parquet or a workbook, and which of these a file's ending asks for."""

import io
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import polars as pl

from lineal.cli.workbook import write_workbook
from lineal.errors import LinealError, listed

TABLE_FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")
BINARY_FORMATS = ("parquet", "xlsx")

_ENDINGS = {f".{name}": name for name in TABLE_FORMATS} | {".pq": "parquet", ".ndjson": "jsonl", ".tab": "tsv"}
# A program that opens a file with one of these endings would find it damaged if it held text.
_NOT_WRITTEN = (
    ".xls .xlsm .xlsb .ods .dta .sav .sas7bdat .xpt .rds .rdata .feather .arrow .ipc .orc .avro .h5 .pkl .npy "
    ".gz .bz2 .xz .zst .zip .pdf .doc .docx .png .db .sqlite"
).split()


def format_for(path: str | None, asked: str | None, default: str, offered: Sequence[str]) -> str:
    """The format that `--format` asks for, or else the ending of `path`, or else the `default`."""
    ending = PurePath(path or "").suffix.lower()
    implied = _ENDINGS.get(ending)
    if ending in _NOT_WRITTEN or (implied and implied not in offered):
        endings = [f".{name}" for name in offered if name in (*TABLE_FORMATS, "html")]
        raise LinealError(f"This command does not write {ending} files. It writes {listed(endings, most=10)}.")
    if asked and implied and asked != implied and (asked in BINARY_FORMATS or implied in BINARY_FORMATS):
        raise LinealError(f"--format {asked} does not fit the ending of {path!r}. Leave out --format.")
    return asked or implied or default


def write_tables(tables: Iterable[pl.DataFrame], format: str, file: BinaryIO, name: str = "table") -> None:
    """The parts of one table, written as they come. In a workbook, `name` is its sheet's."""
    if format == "xlsx":
        write_workbook({name: tables}, file)
    elif format == "parquet":
        _write_parquet(tables, file)
    elif format == "json":
        rows = (table.write_json()[1:-1] for table in tables if table.height)
        file.write(b"[" + next(rows, "").encode())
        for more in rows:
            file.write(f",{more}".encode())
        file.write(b"]\n")
    elif format == "jsonl":
        for table in tables:
            file.write(table.write_ndjson().encode())
    else:
        separator = "\t" if format == "tsv" else ","
        for k, table in enumerate(tables):
            file.write(_inert(_flat(table)).write_csv(include_header=k == 0, separator=separator).encode())


def write_document(tables: dict[str, pl.DataFrame], about: dict[str, Any], format: str, file: BinaryIO) -> None:
    """All `tables` and the facts `about` them in JSON or a workbook. The other formats hold the first table."""
    if format == "json":
        document = {name: _plain(value) for name, value in (about | tables).items()}
        file.write(f"{json.dumps(document, indent=2, default=str)}\n".encode())
    elif format == "xlsx":
        facts = [(name, str(each)) for name, value in about.items() for each in _as_list(value)]
        sheets = tables | {"about": pl.DataFrame(facts, schema=["name", "value"], orient="row")}
        write_workbook({name: [table] for name, table in sheets.items()}, file)
    else:
        write_tables([next(iter(tables.values()))], format, file)


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _plain(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return [{name: _plain(cell) for name, cell in row.items()} for row in value.to_dicts()]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_parquet(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """polars cannot append to a Parquet file, so the parts wait on disk, and a long table never fills the memory."""
    with tempfile.TemporaryDirectory(prefix="lineal-") as folder:
        parts = []
        for k, table in enumerate(tables):
            buffer, path = io.BytesIO(), Path(folder, f"{k}.parquet")
            table.write_parquet(buffer, compression="lz4")
            path.write_bytes(buffer.getbuffer())
            parts.append(pl.scan_parquet(path, glob=False))
        whole = Path(folder, "whole.parquet")
        try:
            pl.concat(parts, how="vertical_relaxed").sink_parquet(whole)
        except pl.exceptions.PolarsError as error:  # It is how polars reports a full disk.
            raise OSError(str(error)) from error
        with whole.open("rb") as written:
            shutil.copyfileobj(written, file)


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    """With durations in seconds, and lists and bytes as text, since CSV has no such types."""
    changed = []
    for column in table:
        if column.dtype == pl.Duration:
            changed.append(column.dt.total_seconds(fractional=True))
        elif column.dtype.is_nested() or column.dtype == pl.Binary:
            cells = [None if value is None else str(value) for value in column.to_list()]
            changed.append(pl.Series(column.name, cells, dtype=pl.String))
    return table.with_columns(changed)


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """With a quote before text that a spreadsheet would run as a formula. Signed numbers stay as they are."""

    def guarded(text: pl.Series) -> pl.Series:
        runs = text.str.contains(r"^[=@\t\r]|^[-+].") & ~text.str.contains(r"^[-+][\d.,\s]+([eE][-+]?\d+)?%?$")
        return ("'" + text).zip_with(runs, text).alias(text.name) if runs.any() else text

    texts = table.select(pl.selectors.by_dtype(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    names = guarded(pl.Series(table.columns, dtype=pl.String))
    return table.with_columns(map(guarded, texts)).rename(dict(zip(table.columns, names, strict=True)))
