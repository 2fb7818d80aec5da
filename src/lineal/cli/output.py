"""Where a subcommand's answer goes: to a file that is written whole, or to standard output."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import polars as pl

from lineal.cli.formats import BINARY_FORMATS, TABLE_FORMATS, format_for, write_tables
from lineal.errors import LinealError
from lineal.fit.printing import text_table
from lineal.runtime.writing import atomic_write
from lineal.sources.disk import paths_of

_FORMATS = ("text", *TABLE_FORMATS)


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--format", choices=_FORMATS, help=f"by default from the output's ending, else {default}")
    parser.add_argument("--output", "-o", metavar="FILE", help="write the answer here rather than to standard output")
    parser.set_defaults(default_format=default)


def format_of(parsed: argparse.Namespace) -> str:
    """The format that the flags of `add_output` choose."""
    return format_for(parsed.output, parsed.format, parsed.default_format, _FORMATS)


def refuse_overwriting(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Raise an error if a file to write is among those to read, or is to be written twice."""
    taken = [path for each in inputs if each for path in (["/dev/stdin"] if each == "-" else paths_of(each))]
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
def destination(path: str | None, format: str) -> Iterator[BinaryIO]:
    """The file at `path`, or standard output where there is none."""
    if path is not None and path != "-":
        with atomic_write(path) as file:
            yield file
    elif sys.stdout is None:
        raise LinealError("Standard output is closed. Name a file with --output.")
    elif format in BINARY_FORMATS and sys.stdout.isatty():
        raise LinealError(f"A terminal cannot show {format}. Name a file with --output.")
    else:
        yield sys.stdout.buffer
        sys.stdout.flush()


def write_answer(parts: Iterable[pl.DataFrame], name: str, path: str | None, format: str) -> None:
    """Write the parts of one table. In a workbook, `name` is its sheet's."""
    with destination(path, format) as file:
        if format == "text":
            write_text(text_table(pl.concat(parts, how="vertical_relaxed"), most=None), file)
        else:
            write_tables(parts, format, file, name)


def write_text(text: str, file: BinaryIO) -> None:
    """Write text for a person to read: in the console's encoding on standard output, and in UTF-8 in a file."""
    is_console = sys.stdout is not None and file is sys.stdout.buffer
    file.write(f"{text}\n".encode(sys.stdout.encoding if is_console else "utf-8", "backslashreplace"))
