"""Flags that several subcommands share: a model's options, and how to read a file."""

import argparse
import re
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.base import MODELS, Fit
from lineal.formula.terms import has_random_term
from lineal.grouped.dispatch import fit_model
from lineal.options import Common, Declared, alternatives
from lineal.sources.files import Scan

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


def add_data(parser: argparse.ArgumentParser, names_flags: Sequence[str] = ("--names", "--column-names")) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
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
    group.add_argument("--scheduler", metavar="ADDRESS", help="read and fit on this Dask cluster")


def data_of(parsed: argparse.Namespace) -> Scan:
    settings = ("sep", "decimal", "na", "encoding", "sheet", "dates", "skip", "percent", "ragged", "scheduler")
    if parsed.data == "-" and sys.stdin is None:
        raise LinealError("Standard input is closed. Name a file in place of '-'.")
    path = sys.stdin.buffer if parsed.data == "-" else parsed.data
    return Scan(path, names=parsed.column_names, **{name: getattr(parsed, name) for name in settings})


def add_model(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    """The formula, `--model`, and the options of the model that `arguments` choose."""
    parser.add_argument("formula", metavar="FORMULA", help="in single quotes, such as 'log(y) ~ x + a*b'")
    parser.add_argument(
        "--model",
        metavar="NAME",
        help=f"{', '.join(MODELS)}; by default mixed for a formula with a random term, else ols. "
        "With --help, shows that model's options",
    )
    model_class = _chosen(arguments)
    parser.set_defaults(model_class=model_class)
    own = parser.add_argument_group(f"options of {model_class.model}")
    common = parser.add_argument_group("options of every model")
    for name, declared in model_class.options_type().declared().items():
        if not declared.in_command:
            continue
        group = common if name in Common.declared() else own
        group.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **_flag(declared))


def options_of(parsed: argparse.Namespace) -> Common:
    kind: type[Common] = parsed.model_class.options_type()
    declared = kind.declared()
    given = {name: _value(declared[name], value) for name, value in vars(parsed).items() if name in declared}
    return kind.checked(given)


def fit_of(parsed: argparse.Namespace) -> Fit:
    model_class: type[Fit] = parsed.model_class
    return fit_model(model_class, parsed.formula, data_of(parsed), options_of(parsed))


def _chosen(arguments: Sequence[str]) -> type[Fit]:
    early = Parser(prog="lineal fit", add_help=False)
    early.add_argument("--model")
    name = early.parse_known_args(arguments)[0].model
    if name is None:
        name = "mixed" if any(map(_is_mixed, arguments)) else "ols"
    name = name.replace("-", "_")
    if name not in MODELS:
        raise LinealError(f"There is no model {name!r}. {did_you_mean(name, MODELS)}")
    return MODELS[name]


def _is_mixed(argument: str) -> bool:
    try:
        return "|" in argument and has_random_term(argument)
    except LinealError:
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
        return flag | {"metavar": "|".join(map(str, choices + ["none"] * (type(None) in origins)))}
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
