"""`lineal fit`."""

import argparse
from collections.abc import Sequence

import polars as pl

from lineal.cli.arguments import AddParser, add_data, add_level, add_model, data_of, options_of
from lineal.cli.formats import write_document, write_tables
from lineal.cli.output import add_output, destination, format_of, refuse_overwriting, write_text
from lineal.cli.questions import HEADINGS, add_questions, answer, questions_of
from lineal.cli.saved import add_calibration
from lineal.errors import LinealError, warn_of
from lineal.fit.printing import text_table, wrapped
from lineal.fit.tables import notes_of
from lineal.grouped.dispatch import fit_model
from lineal.grouped.spacing import Spacing
from lineal.numerics.distributions import check_level

_EXAMPLES = """examples:
  lineal fit wages.csv 'log(wage) ~ education + gender*union' --save wage.json
  lineal fit wages.csv 'log(wage) ~ education + gender*union' --anova --slopes union --within gender --check
  cat wages.csv | lineal fit - 'wage ~ .' --weights hours --format csv"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    parser = add_parser("fit", help="fit a model to a file", description="Fit a model to a file.", epilog=_EXAMPLES)
    add_data(parser)
    add_model(parser, arguments)
    add_output(parser, "text")
    add_level(parser)
    parser.add_argument("--save", metavar="FILE", help="save the model, for 'lineal predict'")
    add_calibration(parser)
    add_questions(parser)
    windows = parser.add_argument_group("windows")
    length = windows.add_mutually_exclusive_group()
    length.add_argument("--window", metavar="LENGTH", help="fit each run of this many rows, or each period such as 30d")
    length.add_argument("--expanding", action="store_true", help="fit all rows up to each one")
    windows.add_argument("--order", metavar="COLUMN", help="the column that orders the rows")
    windows.add_argument("--min-rows", type=int, metavar="N", help="leave out shorter windows")
    windows.add_argument("--step", type=int, metavar="N", help="fit every Nth window")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.save, parsed.output], [parsed.data])
    check_level(parsed.level)
    format = format_of(parsed)
    asked, spacing = questions_of(parsed, format), _spacing(parsed)
    with destination(parsed.output, format) as file:
        fit = fit_model(parsed.model_class, parsed.formula, data_of(parsed), options_of(parsed), spacing)
        fit = fit.calibrate() if parsed.calibrate else fit
        answers = {question: answer(fit, question, parsed) for question in asked}
        if parsed.save:
            fit.save(parsed.save)
        if format == "text":
            sections = [f"{HEADINGS[name]}\n{_text(table)}" for name, table in answers.items()]
            write_text("\n\n".join([str(fit), *sections]), file)
        elif format in ("json", "xlsx"):
            tables = {**answers, "tidy": fit.tidy(parsed.level), "glance": fit.glance()}
            write_document(tables, {"model": fit.model, "formula": fit.formula, "notices": fit.notices}, format, file)
        else:
            write_tables([*answers.values()] or [fit.tidy(parsed.level)], format, file)
    if format != "text" or parsed.output:
        warn_of(fit.notices)


def _spacing(parsed: argparse.Namespace) -> Spacing | None:
    if parsed.window is None and not parsed.expanding:
        if (parsed.order, parsed.min_rows, parsed.step) != (None, None, None):
            raise LinealError("--order, --min-rows and --step go with --window or --expanding.")
        return None
    window = int(parsed.window) if parsed.window and parsed.window.isdecimal() else parsed.window
    return Spacing(window, parsed.order, parsed.min_rows, 1 if parsed.step is None else parsed.step)


def _text(table: pl.DataFrame) -> str:
    """Sentences of advice are too long for a column, so those that matter follow the table."""
    if "advice" not in table.columns:
        return "\n".join([text_table(table), *map(wrapped, notes_of(table))])
    found = table.filter(pl.col("status") == "warning")
    leads = found.select(table.columns[: table.columns.index("method")]).rows()
    lines = (f"{', '.join(map(str, lead))}: {advice}" for lead, advice in zip(leads, found["advice"], strict=True))
    advice = [wrapped(line) for line in lines]
    figures = text_table(table.drop("advice"))
    return "\n".join([figures, "", *advice]) if advice else figures
