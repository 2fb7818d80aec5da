"""`lineal columns`."""

import argparse
from collections.abc import Sequence

import polars as pl

from lineal.cli.arguments import AddParser, add_data, data_of
from lineal.cli.output import add_output, format_of, refuse_overwriting, write_answer
from lineal.errors import LinealError
from lineal.formula.syntax import quoted
from lineal.sources.columns import as_text
from lineal.sources.source import Run, Source

_EXAMPLES = 3
_KINDS = {"float32": "number", "flag": "true or false", "other": "unusable"}


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "List a file's columns as a formula names them, with their kinds and their first few distinct values."
    parser = add_parser("columns", help="list a file's columns", description=about)
    add_data(parser)
    add_output(parser, "text")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], [parsed.data])
    format = format_of(parsed)
    source = data_of(parsed).open(())
    rows = [(quoted(name), *_described(source, name)) for name in source.names if name]
    table = pl.DataFrame(rows, schema=["column", "kind", "examples"], orient="row")
    write_answer([table], "columns", parsed.output, format)


def _described(source: Source, name: str) -> tuple[str, str]:
    """The column's kind and some values. One that cannot be read gets the reason, and the others are still listed."""
    try:
        kind = source.kind(name)
        if kind == "other":
            return _KINDS[kind], ""
        first = next(source.parts({name: "shown"}, Run(progress=False)))
    except LinealError as error:
        return "unclear", str(error)
    values = as_text(first.columns[name][:1000]).drop_nulls().unique(maintain_order=True)
    return _KINDS.get(kind, kind), ", ".join(values.head(_EXAMPLES))
