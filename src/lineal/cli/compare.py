"""`lineal compare`."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import get_args

from lineal.cli.arguments import AddParser, Parser, add_data, add_model, data_of, names_of, options_of
from lineal.cli.formats import write_document
from lineal.cli.output import add_output, destination, format_of, refuse_overwriting, write_text
from lineal.errors import LinealError, warn_of
from lineal.fit.base import Fit, load
from lineal.formula.dialects import columns_named
from lineal.grouped.dispatch import fit_model
from lineal.selection.candidates import columns_of
from lineal.selection.options import CompareOptions, Metric
from lineal.selection.running import cross_validate
from lineal.sources.opening import open_source

_EXAMPLES = """examples:
  lineal compare wages.csv 'wage ~ .' --model ols lasso pls
  lineal compare wages.csv 'wage ~ age' 'log(wage) ~ age' 'wage ~ age --model loess --span 0.5' saved.json
  lineal compare schools.csv 'score ~ ses' 'score ~ ses + (1 | school)' --cv-groups school"""
_FACTS = ("response", "metric", "method", "best", "remarks", "notices")
_SETTINGS = ("cv", "cv_groups", "cv_time", "cv_ordered", "metric", "tau", "weights", "seed", "threads", "progress")


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Cross-validate models on the same rows, folds and response scale."
    parser = add_parser("compare", help="find which model predicts best", description=about, epilog=_EXAMPLES)
    add_data(parser, names_flags=["--column-names"])
    add = parser.add_argument
    about = "a formula, with any flags of its model in its quotes; or a saved model"
    add("models", nargs="+", metavar="MODEL", help=about)
    add("--model", nargs="+", action="extend", metavar="NAME", help="fit as each of these a formula that names none")
    add("--names", nargs="+", metavar="NAME", help="what to call each model")
    add_output(parser, "text")
    add = parser.add_argument_group("folds and errors").add_argument
    add("--cv", type=int, default=10, metavar="N", help="how many folds (default: 10)")
    add("--cv-groups", metavar="COLUMN", help="keep the rows of each of these groups in one fold")
    add("--cv-time", metavar="COLUMN", help="predict each fold from the rows earlier in this column")
    add("--cv-ordered", action="store_true", help="predict each fold from the rows above it")
    about = "by default deviance or quantile if all models fit that, else squared"
    add("--metric", choices=get_args(Metric), help=about)
    add("--tau", type=float, metavar="VALUE", help="the quantile, for the quantile metric")
    add("--weights", metavar="COLUMN", help="weigh the errors, not the fits; by default, by the weights that all share")
    add("--seed", type=int, default=0, metavar="N", help="of the folds (default: 0)")
    add("--threads", type=int, metavar="N", help="how many threads to use; by default, all cores")
    add("--progress", action=argparse.BooleanOptionalAction, help="show progress; by default, on a terminal")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    paths = [each for each in parsed.models if "~" not in each or each.endswith(".json")]
    refuse_overwriting([parsed.output], [parsed.data, *paths])
    format = format_of(parsed)
    options = CompareOptions.checked({name: getattr(parsed, name) for name in _SETTINGS})
    if parsed.model and len(paths) == len(parsed.models):
        raise LinealError("--model goes with a formula, and these are all saved models.")
    entries: list[tuple[str, Fit | argparse.Namespace]] = []
    for each in parsed.models:
        entries += [(PurePath(each).stem, load(each))] if each in paths else _requested(each, parsed.model)
    names = names_of(parsed.names, [name for name, _ in entries])
    wanted = [
        column
        for _, each in entries
        for column in (columns_of(each) if isinstance(each, Fit) else columns_named(each.formula))
    ]
    source = open_source(data_of(parsed), wanted)
    fits = [
        each if isinstance(each, Fit) else fit_model(each.model_class, each.formula, source, options_of(each))
        for _, each in entries
    ]
    result = cross_validate(dict(zip(names, fits, strict=True)), source, options)
    with destination(parsed.output, format) as file:
        if format == "text":
            write_text(str(result), file)
        else:
            tables = {"tidy": result.tidy(), "differences": result.differences(), "folds": result.folds()}
            write_document(tables, {name: getattr(result, name) for name in _FACTS}, format, file)
    if format != "text" or parsed.output:
        warn_of(result.notices)


def _requested(text: str, models: Sequence[str] | None) -> list[tuple[str, argparse.Namespace]]:
    """A formula and the flags after it, read as `lineal fit` would, once for each of `models`."""
    formula, *flags = re.split(r"\s+(?=--[a-z])", text, maxsplit=1)
    try:
        words = shlex.split("".join(flags))
    except ValueError as error:
        raise LinealError(f"Cannot read the flags in {text!r}: {error}.") from None
    is_named = any(word.partition("=")[0] == "--model" for word in words)
    found = []
    for more in [["--model", name] for name in models] if models and not is_named else [[]]:
        parser, arguments = Parser(prog="lineal fit"), [formula, *words, *more]
        add_model(parser, arguments)
        found.append(parser.parse_args(arguments))
    return [(each.model_class.model, each) for each in found]
