"""Choosing a subcommand, and turning what goes wrong into one message and an exit code."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from lineal.cli import columns, compare, fit, forecast, predict, report, saved, table
from lineal.cli.arguments import Parser
from lineal.errors import LinealError, LinealWarning
from lineal.fit.printing import printable
from lineal.version import __version__

COMMANDS = (fit, predict, forecast, saved, compare, table, report, columns)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        gc.freeze()  # Searching the modules for garbage, above all at exit, takes a fifth of a small command's time.
        _reopen_standard_output()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        try:
            _run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except LinealError as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        _silence(sys.stdout)
        return 141
    except OSError as error:  # Such as a full disk behind standard output.
        _silence(sys.stdout)
        _say(f"error: Cannot {f'use {error.filename!r}' if error.filename else 'write'}: {error.strerror or error}.")
        return 2
    return 0


def _reopen_standard_output() -> None:
    """Escape the characters that the console lacks. Buffer too: an unbuffered write can fall short with no error."""
    console = sys.__stdout__
    if console is not None and sys.stdout is console:
        sys.stdout = open(console.fileno(), "w", encoding=console.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115


def _run(arguments: list[str]) -> None:
    parser = Parser(prog="lineal", description="Linear regression, all of it.")
    parser.add_argument("--version", action="version", version=f"lineal {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.declare(commands.add_parser, arguments)
    parsed = parser.parse_args(arguments or ["--help"])
    with warnings.catch_warnings():
        warnings.simplefilter("always", LinealWarning)
        warnings.showwarning = lambda message, *rest, **named: _say(f"notice: {message}")
        parsed.run(parsed)


def _say(message: str) -> None:
    if sys.stderr is None:
        return
    try:
        print("lineal:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        _silence(sys.stderr)


def _silence(stream: TextIO | None) -> None:
    """Point a stream that has failed at the null device, or Python would try it again on leaving, and complain."""
    if stream is not None:
        with suppress(OSError), open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), stream.fileno())
