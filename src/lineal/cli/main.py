"""Choosing a subcommand, and turning what goes wrong into one message and an exit code."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

import lineal
from lineal.cli import compare, fit, predict, report, table
from lineal.cli.arguments import Parser
from lineal.errors import LinealError, LinealWarning
from lineal.results.summary import printable

COMMANDS = (fit, predict, compare, table, report)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        gc.freeze()  # Searching the modules for garbage, above all at exit, takes a fifth of a small command's time.
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        parser = Parser(prog="lineal", description="Linear regression, all of it.")
        parser.add_argument("--version", action="version", version=f"lineal {lineal.__version__}")
        commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
        for command in COMMANDS:
            command.declare(commands.add_parser, arguments)
        parsed = parser.parse_args(arguments or ["--help"])
        with warnings.catch_warnings():
            warnings.simplefilter("always", LinealWarning)
            warnings.showwarning = lambda message, *rest, **named: _say(f"notice: {message}")
            parsed.run(parsed)
        sys.stdout.flush()
    except LinealError as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _say(message: str) -> None:
    print("lineal:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
