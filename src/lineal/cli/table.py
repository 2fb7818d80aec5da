"""`lineal table`."""

import argparse
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, get_args

import polars as pl

from lineal.cli.arguments import AddParser, add_level, names_of
from lineal.cli.formats import TABLE_FORMATS, format_for, write_tables
from lineal.cli.output import destination, refuse_overwriting, write_text
from lineal.errors import LinealError
from lineal.fit.base import Fit, load
from lineal.fit.naming import distinct
from lineal.report.table import Below, table
from lineal.report.typesetting import FORMATS, Figure, RegressionTable

_FORMATS = (*FORMATS.values(), *TABLE_FORMATS)
_EXAMPLES = """example:
  lineal table short.json long.json --names Short Long --stars --drop Intercept --output wages.tex"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Put the coefficients of saved models side by side."
    parser = add_parser("table", help="put saved models side by side", description=about, epilog=_EXAMPLES)
    add = parser.add_argument
    add("saved", nargs="+", metavar="MODEL", help="files from 'lineal fit --save', or its tables as CSV")
    add("--names", nargs="+", metavar="NAME", help="a heading for each (default: its file's name)")
    add("--below", choices=[*get_args(Below), "none"], default="std_error", help="what stands under each estimate")
    add_level(parser)
    add("--stars", action="store_true", help="mark p-values below 0.05, 0.01 and 0.001")
    add("--star-levels", nargs="+", type=float, metavar="P", help="mark p-values below these instead")
    add("--decimals", type=int, metavar="N", help="a fixed number of decimals, in place of --digits")
    add("--digits", type=int, default=4, metavar="N", help="significant digits (default: 4)")
    add("--keep", nargs="+", metavar="TERM", help="show only these, in this order")
    add("--drop", nargs="+", default=[], metavar="TERM", help="leave these out")
    add("--label", nargs=2, action="append", default=[], metavar=("TERM", "TEXT"), help="rename; may be repeated")
    add("--statistics", nargs="*", metavar="NAME", help="the statistics to show after n, such as r2 aic")
    add("--caption", metavar="TEXT", help="a title for the table")
    add("--format", choices=_FORMATS, help="by default from the output's ending, else text")
    add("--output", "-o", metavar="FILE", help="write the table here rather than to standard output")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], parsed.saved)
    default = FORMATS.get(PurePath(parsed.output or "").suffix.lower(), "text")
    format = format_for(parsed.output, parsed.format, default, _FORMATS)
    names = names_of(parsed.names, [PurePath(path).stem for path in parsed.saved])
    given = {name: getattr(parsed, name) for name in ("level", "digits", "decimals", "keep", "drop", "statistics")}
    opened: dict[str, Any] = dict(zip(names, map(_opened, parsed.saved), strict=True))
    first, *others = opened.values()
    made = table(
        first if isinstance(first, pl.DataFrame) and not others else opened,
        stars=parsed.star_levels or parsed.stars,
        below=None if parsed.below == "none" else parsed.below,
        labels=dict(parsed.label),
        caption=parsed.caption,
        **given,
    )
    with destination(parsed.output, format) as file:
        if format in TABLE_FORMATS:
            write_tables([_as_frame(made)], format, file)
        elif format == "text":
            write_text(made.text(), file)
        else:
            file.write(f"{getattr(made, format)()}\n".encode("utf-8", "backslashreplace"))


def _opened(path: str) -> Fit | pl.DataFrame:
    if PurePath(path).suffix.lower() != ".csv":
        return load(path)
    try:
        return pl.read_csv(Path(path).read_bytes(), infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        raise LinealError(f"{path} is not a table as 'lineal fit --format csv' writes it.") from error


def _as_frame(made: RegressionTable) -> pl.DataFrame:
    """The cells as they are printed, with the caption and the notes in the last rows of the first column."""
    heading, *rows = (
        [cell.text + cell.stars if isinstance(cell, Figure) else cell for cell in row]
        for block in (made.head, *made.blocks)
        for row in block
    )
    blanks = [""] * (len(heading) - 1)
    rows += [[note, *blanks] for note in (made.caption, *made.notes) if note]
    cells = [[cell or None for cell in row] for row in rows]
    return pl.DataFrame(cells, schema=dict.fromkeys(distinct(["term", *heading[1:]]), pl.String), orient="row")
