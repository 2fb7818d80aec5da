"""Where a subcommand's answer goes, and its tables as text, JSON or CSV."""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import polars as pl

from lineal.errors import LinealError
from lineal.results.summary import text_table
from lineal.sources.disk import paths_of
from lineal.sources.output import atomic_write


def add_output(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument("--format", choices=["text", "json", "csv"], default=default, help="how to write the answer")
    parser.add_argument("--output", "-o", metavar="FILE", help="write the answer here rather than to standard output")


def refuse_overwriting(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    taken = [path for each in inputs for path in (["/dev/stdin"] if each == "-" else paths_of(each))]
    for path in (os.path.expanduser(path) for path in outputs if path and path != "-"):
        if os.path.exists(path) and not os.path.isfile(path):  # A terminal or a pipe loses nothing.
            continue
        for other in taken:
            both_exist = os.path.exists(path) and os.path.exists(other)
            if os.path.samefile(path, other) if both_exist else os.path.realpath(path) == os.path.realpath(other):
                raise LinealError(
                    f"Writing {path!r} would replace {other!r}, which this command uses. Choose another name."
                )
        taken.append(path)


@contextmanager
def destination(path: str | None) -> Iterator[BinaryIO]:
    if path is None or path == "-":
        yield sys.stdout.buffer
    else:
        with atomic_write(path) as file:
            yield file


def write_tables(tables: Iterable[pl.DataFrame], format: str, file: BinaryIO) -> None:
    """The parts of one table, written as they come."""
    if format == "text":
        file.write(f"{text_table(pl.concat(tables), most=None)}\n".encode())
    elif format == "csv":
        for k, table in enumerate(tables):
            file.write(_inert(table).write_csv(include_header=k == 0).encode())
    else:
        rows = (table.write_json()[1:-1] for table in tables if table.height)
        file.write(b"[" + next(rows, "").encode())
        for more in rows:
            file.write(f",{more}".encode())
        file.write(b"]\n")


def write_json(document: dict[str, Any], file: BinaryIO) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, pl.DataFrame):
            return [{name: plain(cell) for name, cell in row.items()} for row in value.to_dicts()]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    text = json.dumps({name: plain(value) for name, value in document.items()}, indent=2, default=str)
    file.write(f"{text}\n".encode())


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """With a quote before text that a spreadsheet would run as a formula. Signed numbers stay as they are."""

    def guarded(text: pl.Series) -> pl.Series:
        runs = text.str.contains(r"^[=@\t\r]|^[-+].") & ~text.str.contains(r"^[-+][\d.,\s]+([eE][-+]?\d+)?%?$")
        return ("'" + text).zip_with(runs, text).alias(text.name) if runs.any() else text

    texts = table.select(pl.selectors.by_dtype(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    names = guarded(pl.Series(table.columns, dtype=pl.String))
    return table.with_columns(map(guarded, texts)).rename(dict(zip(table.columns, names, strict=True)))
