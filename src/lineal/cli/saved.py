"""`lineal score`, `lineal calibrate` and `lineal refit`, each of which takes a saved model and new rows."""

import argparse
from collections.abc import Callable, Sequence

from lineal.cli.arguments import AddParser, add_data, add_saved, add_scale, data_of
from lineal.cli.output import add_output, destination, format_of, refuse_overwriting, write_answer, write_text
from lineal.errors import warn_of
from lineal.fit.base import Fit, load
from lineal.fit.refitting import LOST_CALIBRATION, refit


def declare(add_parser: AddParser, arguments: Sequence[str]) -> None:
    def command(
        name: str, about: str, example: str, run: Callable[[argparse.Namespace], None]
    ) -> argparse.ArgumentParser:
        description, epilog = f"{about[0].upper()}{about[1:]}.", f"example:\n  lineal {name} {example}"
        parser: argparse.ArgumentParser = add_parser(name, help=about, description=description, epilog=epilog)
        add_saved(parser)
        add_data(parser)
        parser.set_defaults(run=run)
        return parser

    score = command("score", "score a saved model on held-out rows", "price.json sold.csv --scale original", _score)
    add_scale(score)
    add_output(score, "text")
    about = "calibrate a saved model's prediction intervals on held-out rows"
    calibrate = command("calibrate", about, "price.json sold.csv --save calibrated.json", _calibrate)
    calibrate.add_argument("--save", metavar="FILE", required=True, help="save the calibrated model")
    again = command("refit", "fit a saved model again to other rows", "price.json all.csv --save new.json", _refit)
    again.add_argument("--save", metavar="FILE", help="save the new model")
    add_calibration(again)


def add_calibration(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calibrate", action="store_true", help="calibrate prediction intervals by cross-validation")


def _score(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.output], [parsed.saved, parsed.data])
    format = format_of(parsed)
    table = load(parsed.saved).score(data_of(parsed), scale=parsed.scale)
    write_answer([table], "scores", parsed.output, format)


def _calibrate(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.save], [parsed.data])
    _keep(load(parsed.saved).calibrate(data_of(parsed)), parsed)


def _refit(parsed: argparse.Namespace) -> None:
    refuse_overwriting([parsed.save], [parsed.data])
    earlier = load(parsed.saved)
    fit = refit(earlier, data_of(parsed))
    warn_of([LOST_CALIBRATION] if earlier.calibration and not parsed.calibrate else [])
    _keep(fit.calibrate() if parsed.calibrate else fit, parsed)


def _keep(fit: Fit, parsed: argparse.Namespace) -> None:
    if parsed.save:
        fit.save(parsed.save)
    with destination(None, "text") as file:
        write_text(str(fit), file)
