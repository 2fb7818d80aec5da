"""Completes what mkdocstrings reads from the source, for the manual's API reference."""

import inspect
from typing import Any

import griffe

import lineal
import lineal.sklearn
from lineal.fit.other_names import is_public


class PublicInterface(griffe.Extension):
    """Shows the model functions and the estimators, which are made on import, and hides what completion hides."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name in lineal.__all__:
            if (each := getattr(lineal, name)).__module__ == "lineal" or name == "scan":
                pkg.set_member(name, _function(name, each))
            elif pkg[name].is_function:
                _mend_parameters(pkg[name])
        for name in lineal.sklearn.__all__:
            pkg["sklearn"].set_member(name, _function(name, getattr(lineal.sklearn, name)))

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if not cls.path.startswith("lineal.errors"):
            cls.docstring = None  # It is for those who write a model.
        for name, member in list(cls.members.items()):
            if not is_public(name) or member.is_alias or member.docstring is None:
                cls.del_member(name)
            elif member.is_function and ">>>" in member.docstring.value:
                _mend_parameters(member)


def _function(name: str, function: Any) -> griffe.Function:
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in inspect.signature(function).parameters.values()
    ]
    made = griffe.Function(name, parameters=griffe.Parameters(*parameters))
    made.docstring = griffe.Docstring(function.__doc__, parent=made, parser="numpy")
    _mend_parameters(made)
    return made


def _mend_parameters(function: griffe.Function) -> None:
    """Types are words, so "table" must not link to `lineal.table`, and the first of several choices is no default."""
    for section in function.docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.parameters:
            for each in section.value:
                each.annotation = each.annotation and str(each.annotation).strip("()")
                is_named = each.name in function.parameters and not each.name.startswith("*")
                each.default = function.parameters[each.name].default if is_named else None
