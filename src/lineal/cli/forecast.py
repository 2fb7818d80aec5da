"""`lineal forecast`."""

import argparse
from collections.abc import Sequence

from lineal.cli.arguments import AddParser, add_data, data_of
from lineal.cli.formats import as_text_table, write_tables
from lineal.cli.output import add_output, destination, format_of, refuse_overwriting, write_text
from lineal.fit.base import load

_EXAMPLES = """examples:
  lineal fit sales.csv 'sales ~ lag(sales, 1:2) + month(date)' --time date --save sales.json
  lineal forecast sales.json --steps 6
  lineal forecast promoted.json planned_prices.csv --steps 6 --output forecast.csv"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Forecast the periods after a saved model's last. DATA holds any other predictors in those periods."
    parser = add_parser("forecast", help="forecast from a saved model with lags", description=about, epilog=_EXAMPLES)
    parser.add_argument("saved", metavar="MODEL", help="a file from 'lineal fit --save'")
    add_data(parser, is_optional=True)
    parser.add_argument("--steps", type=int, required=True, metavar="N", help="how many periods ahead")
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    parser.add_argument(
        "--scale",
        choices=["response", "original"],
        default="response",
        help="the formula's left side (the default), or the column in it",
    )
    add_output(parser, "csv")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], [parsed.saved, *filter(None, [parsed.data])])
    format = format_of(parsed)
    data = None if parsed.data is None else data_of(parsed)
    table = load(parsed.saved).forecast(parsed.steps, data, parsed.level, scale=parsed.scale)
    with destination(parsed.output, format) as file:
        if format == "text":
            write_text(as_text_table([table]), file)
        else:
            write_tables([table], format, file, "forecasts")
