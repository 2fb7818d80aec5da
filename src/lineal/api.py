"""The library's interface: a function per model."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from lineal.design.design import Design
from lineal.errors import warn_of
from lineal.models.options import Common
from lineal.models.request import bind, request_of, run_of
from lineal.results.fit import Fit
from lineal.sources.opening import Data

P = ParamSpec("P")
F = TypeVar("F", bound=Fit)


def fit_model(family: type[F], formula: str, data: Data, options: Common) -> F:
    """What all three interfaces call. It leaves warning of the notices to them."""
    source, options = bind(formula, data, options)
    return family.of(Design(request_of(formula, options), source, run_of(options)), options)


def entry(family: type[F], options: Callable[P, Common], doc: str) -> Callable[Concatenate[str, Data, P], F]:
    """`lineal.NAME(formula, data, **options)`, with the signature and help of the family's options."""
    kind = cast(type[Common], options)

    def function(formula: str, data: Data, **given: Any) -> F:
        fit = fit_model(family, formula, data, kind.checked(given))
        warn_of(fit.notices)
        return fit

    declared = sorted(kind.declared().values(), key=lambda each: each.name in Common.declared())
    keywords = [inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for each in declared]
    signature = inspect.signature(function)
    vars(function)["__signature__"] = signature.replace(
        parameters=[*list(signature.parameters.values())[:2], *keywords]
    )
    function.__name__ = function.__qualname__ = family.model
    function.__module__ = "lineal"
    function.__doc__ = "\n".join([doc, "", *(f"{each.name}: {each.help}" for each in declared)])
    return cast(Callable[Concatenate[str, Data, P], F], function)
