"""`lineal forecast`."""

import argparse
from collections.abc import Sequence

from lineal.cli.arguments import AddParser, add_data, add_level, add_saved, add_scale, data_of
from lineal.cli.output import add_output, format_of, refuse_overwriting, write_answer
from lineal.fit.base import load

_EXAMPLES = """examples:
  lineal fit sales.csv 'sales ~ lag(sales, 1:2) + month(date)' --time date --save sales.json
  lineal forecast sales.json --steps 6
  lineal forecast promoted.json planned_prices.csv --steps 6 --output forecast.csv"""


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    about = "Forecast the periods after a saved model's last. DATA holds any other predictors in those periods."
    parser = add_parser("forecast", help="forecast from a saved model with lags", description=about, epilog=_EXAMPLES)
    add_saved(parser)
    add_data(parser, is_optional=True)
    parser.add_argument("--steps", type=int, required=True, metavar="N", help="how many periods ahead")
    add_level(parser)
    add_scale(parser)
    add_output(parser, "csv")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], [parsed.saved, parsed.data])
    format = format_of(parsed)
    data = None if parsed.data is None else data_of(parsed)
    table = load(parsed.saved).forecast(parsed.steps, data, parsed.level, scale=parsed.scale)
    write_answer([table], "forecasts", parsed.output, format)
