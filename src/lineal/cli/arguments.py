"""Flags that several subcommands share: a model's options, and how to read a file."""

import argparse
import re
import sys
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias

from lineal.errors import LinealError, counted, listed
from lineal.fit.base import MODELS, Fit, model_named
from lineal.fit.naming import distinct
from lineal.formula.syntax import parse
from lineal.options import Common, Declared, alternatives
from lineal.rows.filtering import rows_where
from lineal.sources.files import Scan
from lineal.sources.selection import selected
from lineal.sources.source import Source

AddParser: TypeAlias = Callable[..., argparse.ArgumentParser]


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: --([\w-]+)", message):
            name = unknown[1].replace("-", "_")
            owners = [model for model, model_class in MODELS.items() if name in model_class.options_type().declared()]
            if 0 < len(owners) < len(MODELS):
                message += f". --{unknown[1]} is an option of {listed(owners)}, for 'lineal fit --model'"
        raise LinealError(f"{message}. See '{self.prog} --help'.")


def names_of(given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    """What to call each of several models, where `given` is the value of `--names`."""
    if given is not None and len(given) != len(defaults):
        raise LinealError(f"--names has {counted(len(given), 'name')} for {counted(len(defaults), 'model')}.")
    return distinct(given or defaults)


def add_saved(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", metavar="MODEL", help="a file from 'lineal fit --save'")


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")


def add_scale(parser: argparse.ArgumentParser) -> None:
    about = "the formula's left side (the default), or after log(y) the original units"
    parser.add_argument("--scale", choices=["response", "original"], default="response", help=about)


def add_data(
    parser: argparse.ArgumentParser,
    names_flags: Sequence[str] = ("--names", "--column-names"),
    *,
    is_optional: bool = False,
) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="?" if is_optional else None,
        help="a CSV, Parquet, Excel, Stata, SPSS or SAS file; a glob in quotes; or - for standard input",
    )
    group = parser.add_argument_group("reading the file")
    group.add_argument("--sep", help="the character between fields, or tab")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--na", nargs="+", action="extend", metavar="TEXT", help="more that stands for a missing value")
    group.add_argument("--encoding", metavar="NAME", help="of the text, such as cp1252 (default: UTF-8)")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet, by name or by number from 1")
    group.add_argument("--dates", metavar="FORM", help="how dates are written, such as %%d/%%m/%%Y")
    group.add_argument("--skip", nargs="+", action="extend", type=int, metavar="LINE", help="lines that are not data")
    group.add_argument(
        *names_flags,
        dest="column_names",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B,...",
        help="the columns' names, for a file with no header",
    )
    group.add_argument("--percent", choices=["fraction", "points"], help="read 12%% as 0.12, or as 12")
    group.add_argument("--ragged", action="store_true", help="let rows omit their last fields")
    group.add_argument("--where", metavar="CONDITION", help="use only the rows where this holds, such as 'age >= 18'")
    group.add_argument("--scheduler", metavar="ADDRESS", help="read and fit on this Dask cluster")


def data_of(parsed: argparse.Namespace) -> Scan:
    settings = ("sep", "decimal", "na", "encoding", "sheet", "dates", "skip", "percent", "ragged", "scheduler")
    if parsed.data == "-" and sys.stdin is None:
        raise LinealError("Standard input is closed. Name a file in place of '-'.")
    path = sys.stdin.buffer if parsed.data == "-" else parsed.data
    scan = _FilteredScan(path, names=parsed.column_names, **{name: getattr(parsed, name) for name in settings})
    scan.condition = parsed.where
    return scan


class _FilteredScan(Scan):
    """A file, of which only the rows that meet the condition of `--where` are read."""

    condition: str | None = None

    def open(self, wanted: Collection[str]) -> Source:
        source = super().open(wanted)
        if self.condition is None:
            return source
        chosen = rows_where(self.condition, super().open([*parse(self.condition).columns, *wanted]))
        return selected(source, {name: name for name in source.names}, chosen)


def add_model(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    """The formula, `--model`, and the options of the model that `arguments` choose."""
    parser.add_argument("formula", metavar="FORMULA", help="in single quotes, such as 'log(y) ~ x + a*b'")
    parser.add_argument(
        "--model",
        metavar="NAME",
        help=f"{', '.join(MODELS)}; by default ols, unless the formula or a flag calls for another, "
        "as a random term does for mixed. With --help, shows that model's options",
    )
    model_class = _chosen(arguments)
    parser.set_defaults(model_class=model_class)
    particular = parser.add_argument_group(f"options of {model_class.model}")
    common = parser.add_argument_group("options of every model")
    for name, declared in model_class.options_type().declared().items():
        if not declared.in_command:
            continue
        group = common if name in Common.declared() else particular
        group.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **_flag(declared))


def options_of(parsed: argparse.Namespace) -> Common:
    kind: type[Common] = parsed.model_class.options_type()
    declared = kind.declared()
    given = {name: _value(declared[name], value) for name, value in vars(parsed).items() if name in declared}
    return kind.checked(given)


def _chosen(arguments: Sequence[str]) -> type[Fit]:
    """The model that `--model` names; else one that the formula or a flag implies; else least squares.

    The model decides which flags there are, so this comes before the arguments can be parsed in full.
    """
    early = Parser(prog="lineal fit", add_help=False)
    early.add_argument("--model")
    known, others = early.parse_known_args(arguments)
    if known.model is not None:
        return model_named(known.model.replace("-", "_"))
    flags = [word.partition("=")[0] for word in others if word.startswith("--")]
    options = {flag.removeprefix("--").replace("-", "_") for flag in flags}
    formulas = [word for word in others if not word.startswith("--")] or [""]
    implied = [model for model in MODELS.values() if any(_implies(each, options, model) for each in formulas)]

    def flags_taken(model: type[Fit]) -> int:
        return len(options & set(model.options_type().declared()))

    return max(implied, key=flags_taken, default=MODELS["ols"])


def _implies(formula: str, options: Collection[str], model: type[Fit]) -> bool:
    try:
        return model._is_implied_by(formula, options)
    except LinealError:  # It is a path, or a faulty formula whose fit will say what is wrong.
        return False


def _origins(declared: Declared) -> list[Any]:
    return [typing.get_origin(kind) or kind for kind in alternatives(declared.hint)]


def _flag(declared: Declared) -> dict[str, Any]:
    origins = _origins(declared)
    default = "" if declared.default is None else f" (default: {declared.default})"
    flag: dict[str, Any] = {"help": (declared.help + default).replace("%", "%%")}
    if bool in origins:
        return flag | {"action": argparse.BooleanOptionalAction}
    if Literal in origins:
        choices = [each for kind in alternatives(declared.hint) for each in typing.get_args(kind)]
        if type(None) in origins:
            choices.append("none")
        return flag | {"metavar": "|".join(map(str, choices))}
    several = declared.reads != "numbers" and (Sequence in origins or Mapping in origins)
    word = "COLUMN" if declared.reads else "TERM=VALUE" if Mapping in origins and float not in origins else "VALUE"
    return flag | {"metavar": word, "nargs": "+" if several else None}


def _value(declared: Declared, given: Any) -> Any:
    """What the library would be given for these words."""
    if declared.reads or isinstance(given, bool):
        return given[0] if isinstance(given, list) and len(given) == 1 else given
    if not isinstance(given, list):
        return _word(given)
    if all("=" in word for word in given):
        return {word.rpartition("=")[0]: _word(word.rpartition("=")[2]) for word in given}
    single = len(given) == 1 and any(origin not in (Sequence, Mapping, type(None)) for origin in _origins(declared))
    return _word(given[0]) if single else list(map(_word, given))


def _word(word: str) -> str | float | None:
    for kind in (int, float):
        try:
            return kind(word)
        except ValueError:
            continue
    return None if word.lower() == "none" else word
