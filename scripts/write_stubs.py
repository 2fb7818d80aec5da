"""Write the stubs from which editors and type checkers learn each model's options.

The options are declared once, in the models' dataclasses. Run this after changing one: python scripts/write_stubs.py
"""

import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Callable
from pathlib import Path

import lineal
import lineal.sklearn
from lineal.fit.base import MODELS
from lineal.options import Values

PACKAGE = Path(__file__).parent.parent / "src" / "lineal"
HEAD = """# Written by scripts/write_stubs.py from the models' options. Do not edit it.
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from lineal.options import Values
"""
MANY_FITS = """
import os

from lineal.fit.linear import LinearFit
from lineal.grouped.groups import GroupedFit
from lineal.grouped.windows import WindowFit

_F = TypeVar("_F", bound=Fit)

class _Groups(GroupedFit, Generic[_F]):
    def __getitem__(self, key: Any) -> _F: ...

class _AnyFit(LinearFit):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, key: Any) -> _AnyFit: ...

class _Windows(WindowFit):
    def __getitem__(self, k: int) -> _AnyFit: ...
"""
RETURNS = {"load": "_AnyFit", "rolling": "_Windows", "expanding": "_Windows"}  # Which model these give is not known.


def annotation(hint) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(annotation, arguments))
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is Callable:
        return "Callable[..., Any]"
    if origin is not None:
        name = "os.PathLike" if origin.__name__ == "PathLike" else origin.__name__
        inside = f"{name}[{', '.join('...' if each is ... else annotation(each) for each in arguments)}]"
        return f"{inside} | Values" if name == "Sequence" and arguments[0] is float else inside
    return "None" if hint is type(None) else "Values" if hint is Values else hint.__name__


def parameter(parameter: inspect.Parameter, hint: str) -> str:
    hint = " | ".join(dict.fromkeys(hint.split(" | "))) if "[" not in hint else hint
    stars = "**" if parameter.kind is parameter.VAR_KEYWORD else ""
    default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
    return f"{stars}{parameter.name}: {hint}{default}"


def function(name: str, signature: inspect.Signature, hints: dict[str, str], returns: str, doc: str | None) -> str:
    lines = []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in lines:
            lines.append("*")
        lines.append("self" if each.name == "self" else parameter(each, hints.get(each.name, "Any")))
    body = " ..." if doc is None else "\n" + textwrap.indent(f'"""{doc}\n"""', "    ")
    return f"def {name}(\n" + "".join(f"    {line},\n" for line in lines) + f") -> {returns}:{body}\n"


def option_hints(model_class) -> dict[str, str]:
    return {name: annotation(each.hint) for name, each in model_class.options_type().declared().items()}


def model_function(name: str) -> str:
    """Two overloads, since `by` changes what is returned."""
    model_class, signature = MODELS[name], inspect.signature(getattr(lineal, name))
    hints, doc = option_hints(model_class) | {"formula": "str"}, inspect.getdoc(getattr(lineal, name))
    required = [
        each.replace(default=each.empty) if each.name == "by" else each for each in signature.parameters.values()
    ]
    single = function(name, signature, hints | {"by": "None"}, model_class.__name__, doc)
    hints["by"] = hints["by"].removesuffix(" | None")
    grouped = function(name, signature.replace(parameters=required), hints, f"_Groups[{model_class.__name__}]", None)
    return f"@overload\n{single}@overload\n{grouped}"


def library() -> str:
    imports, definitions = ["from lineal.version import __version__ as __version__"], []
    for name in lineal.__all__:
        value = getattr(lineal, name)
        if name in MODELS:
            imports.append(f"from {MODELS[name].__module__} import {MODELS[name].__name__}")
            definitions.append(model_function(name))
        elif name in RETURNS:
            hints = {each: annotation(hint) for each, hint in typing.get_type_hints(value).items()}
            definitions.append(function(name, inspect.signature(value), hints, RETURNS[name], inspect.getdoc(value)))
        else:
            imports.append(f"from {value.__module__} import {name} as {name}")
    return "\n".join([HEAD + "\n".join(sorted(imports)), MANY_FITS, f"__all__ = {lineal.__all__!r}\n", *definitions])


def estimators() -> str:
    imports, definitions = set(), []
    for name in lineal.sklearn.__all__:
        cls = getattr(lineal.sklearn, name)
        if not hasattr(cls, "model_class"):  # Its own source writes its parameters out.
            imports.add(f"from {cls.__module__} import {name} as {name}")
            continue
        imports.add(f"from {cls.__module__} import {name} as _{name}")
        hints = option_hints(cls.model_class) | {"formula": "str | None", "cv": "Any"}
        signature = inspect.signature(cls.__init__)
        body = f'"""{inspect.getdoc(cls)}\n"""\n\n' + function("__init__", signature, hints, "None", None)
        definitions.append(f"class {name}(_{name}):\n{textwrap.indent(body, '    ')}")
    return "\n".join([HEAD + "\n".join(sorted(imports)), f"\n__all__ = {lineal.sklearn.__all__!r}\n", *definitions])


def stubs() -> dict[Path, str]:
    return {PACKAGE / "__init__.pyi": library(), PACKAGE / "sklearn" / "__init__.pyi": estimators()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
        print(path.relative_to(PACKAGE.parent.parent), file=sys.stderr)
