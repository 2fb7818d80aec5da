"""`lineal predict`."""

import argparse
from collections.abc import Sequence
from typing import get_args

from lineal.cli.arguments import AddParser, add_data, add_level, add_saved, data_of
from lineal.cli.output import add_output, format_of, refuse_overwriting, write_answer
from lineal.errors import LinealError
from lineal.fit.base import load
from lineal.grouped.many import ManyFits
from lineal.inference.margins import Scale
from lineal.sources.source import set_aside

_EXAMPLES = """example:
  lineal predict wage.json new.csv --interval prediction --keep id --output scored.csv"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Write a prediction and a status for each row of a file, in order; as CSV by default."
    parser = add_parser("predict", help="predict from a saved model", description=about, epilog=_EXAMPLES)
    add_saved(parser)
    add_data(parser)
    parser.add_argument("--interval", choices=["confidence", "prediction"], help="for the mean, or for a new response")
    add_level(parser)
    parser.add_argument(
        "--scale",
        choices=get_args(Scale),
        help="the formula's left side (default: response), the link, or after log(y) the original units",
    )
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--keep", nargs="+", default=[], metavar="COLUMN", help="copy these columns to the output")
    kept.add_argument("--keep-all", action="store_true", help="copy every column to the output")
    parser.add_argument(
        "--population", action="store_true", help="of a multilevel model: leave out the groups' effects"
    )
    add_output(parser, "csv")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], [parsed.saved, parsed.data])
    format = format_of(parsed)
    fit = load(parsed.saved)
    if parsed.population:
        fit = fit._population()
        if isinstance(fit, ManyFits) or not fit.for_population:
            raise LinealError("--population is for a single multilevel model.")
    source = fit._source(data_of(parsed), "predict", parsed.keep)
    keep = list(source.names) if parsed.keep_all else parsed.keep
    scale = {"scale": parsed.scale} if parsed.scale else {}
    parts = fit.predict_batches(source, parsed.interval, parsed.level, keep, **scale)
    tables = (
        kept.rename(set_aside(kept.columns, results.columns)).hstack(results) if keep else results
        for kept, results in parts
    )
    write_answer(tables, "predictions", parsed.output, format)
