"""`lineal fit`."""

import argparse
from collections.abc import Sequence

from lineal.cli.arguments import AddParser, add_data, add_model, fit_of
from lineal.cli.output import add_output, destination, refuse_overwriting, write_json, write_tables
from lineal.errors import warn_of
from lineal.numerics.distributions import check_level

_EXAMPLES = """examples:
  lineal fit wages.csv "log(wage) ~ education + gender*union" --save wage.json
  cat wages.csv | lineal fit - "wage ~ ." --weights hours --format csv"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    parser = add_parser("fit", help="fit a model to a file", description="Fit a model to a file.", epilog=_EXAMPLES)
    add_data(parser)
    add_model(parser, arguments)
    add_output(parser, "text")
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals in JSON and CSV (default: 0.95)")
    parser.add_argument("--save", metavar="FILE", help="save the model, for 'lineal predict'")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.save, parsed.output], [parsed.data])
    check_level(parsed.level)
    fit = fit_of(parsed)
    with destination(parsed.output) as file:
        if parsed.save:
            fit.save(parsed.save)
        if parsed.format == "text":
            file.write(f"{fit}\n".encode())
        elif parsed.format == "csv":
            write_tables([fit.tidy(parsed.level)], "csv", file)
        else:
            tables = {"tidy": fit.tidy(parsed.level), "glance": fit.glance()}
            write_json({"model": fit.model, "formula": fit.formula, **tables, "notices": fit.notices}, file)
    if parsed.format != "text" or parsed.output:
        warn_of(fit.notices)
