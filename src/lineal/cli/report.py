"""`lineal report`."""

import argparse
from collections.abc import Sequence

from lineal.cli.arguments import AddParser, add_data, add_model, fit_of
from lineal.cli.formats import format_for
from lineal.cli.output import destination, refuse_overwriting
from lineal.errors import warn_of

_EXAMPLES = """example:
  lineal report schools.csv 'mathach ~ ses*sector + (ses | school)' --output report.html"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Fit a model, and write one HTML file with the model in words, its tables, notices, checks and plots."
    parser = add_parser("report", help="write a model's report as HTML", description=about, epilog=_EXAMPLES)
    add_data(parser)
    add_model(parser, arguments)
    parser.add_argument(
        "--output", "-o", metavar="FILE", required=True, help="the file to write, or - for standard output"
    )
    parser.add_argument("--title", metavar="TEXT", help="the heading (default: the kind of model)")
    parser.add_argument("--save", metavar="FILE", help="save the model, for 'lineal predict'")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from lineal.report.page import page

    refuse_overwriting([parsed.save, parsed.output], [parsed.data])
    format = format_for(parsed.output, None, "html", ["html"])
    with destination(parsed.output, format) as file:
        fit = fit_of(parsed)
        text = page(fit, title=parsed.title)
        if parsed.save:
            fit.save(parsed.save)
        file.write(text.encode("utf-8", "backslashreplace"))
    warn_of(fit.notices)
