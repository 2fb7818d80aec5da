"""`lineal report`."""

import argparse
from collections.abc import Sequence

from lineal.cli.arguments import AddParser, add_data, add_model, add_saved, data_of, options_of
from lineal.cli.formats import format_for
from lineal.cli.output import destination, refuse_overwriting
from lineal.errors import warn_of
from lineal.fit.base import load
from lineal.grouped.dispatch import fit_model

_EXAMPLES = """examples:
  lineal report schools.csv 'mathach ~ ses*sector + (ses | school)' --output report.html
  lineal report model.json schools.csv --output report.html"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = """Write one HTML file with a model in words, its tables, notices, checks and plots.
Give a file and a formula to fit the model; or a saved model, and perhaps a file for its checks and plots."""
    parser = add_parser("report", help="write a model's report as HTML", description=about, epilog=_EXAMPLES)
    if _names_saved_model(arguments):
        add_saved(parser)
        add_data(parser, is_optional=True)
        parser.set_defaults(save=None)
    else:
        add_data(parser)
        add_model(parser, arguments)
        parser.add_argument("--save", metavar="FILE", help="save the model, for 'lineal predict'")
        parser.set_defaults(saved=None)
    parser.add_argument(
        "--output", "-o", metavar="FILE", required=True, help="the file to write, or - for standard output"
    )
    parser.add_argument("--title", metavar="TEXT", help="the heading (default: the kind of model)")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from lineal.report.page import page

    refuse_overwriting([parsed.save, parsed.output], [parsed.data, parsed.saved])
    format = format_for(parsed.output, None, "html", ["html"])
    with destination(parsed.output, format) as file:
        if parsed.saved:
            fit = load(parsed.saved)
        else:
            fit = fit_model(parsed.model_class, parsed.formula, data_of(parsed), options_of(parsed))
        text = page(fit, data_of(parsed) if parsed.saved and parsed.data else None, parsed.title)
        if parsed.save:
            fit.save(parsed.save)
        file.write(text.encode("utf-8", "backslashreplace"))
    warn_of(fit.notices)


def _names_saved_model(arguments: Sequence[str]) -> bool:
    """Whether there are a JSON file and no formula."""
    return any(word.lower().endswith(".json") for word in arguments) and not any("~" in word[1:] for word in arguments)
