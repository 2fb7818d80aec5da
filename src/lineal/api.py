"""The library's interface: a function per model."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from lineal.errors import LinealError, did_you_mean, warn_of
from lineal.fit.base import MODELS, Fit
from lineal.formula.spellings import with_random_intercept
from lineal.grouped.groups import GroupedFit
from lineal.grouped.spacing import Spacing
from lineal.grouped.windows import WindowFit
from lineal.options import Common
from lineal.rows.design import Design
from lineal.rows.request import bind, request_of, run_of
from lineal.runtime.guard import guarded
from lineal.sources.opening import Data

P = ParamSpec("P")
F = TypeVar("F", bound=Fit)


@guarded
def fit_model(model_class: type[F], formula: str, data: Data, options: Common, spacing: Spacing | None = None) -> F:
    """What all three interfaces call. It leaves warning of the notices to them.

    With `by` or a `spacing` of windows the result holds many fits of the model, and answers to its methods.
    """
    formula, source, options = bind(formula, data, options)
    if "random" in model_class.takes and "absorbed" not in model_class.takes:
        formula = with_random_intercept(formula)
    request, run = request_of(formula, options), run_of(options)
    if spacing is not None:
        return cast(F, WindowFit.fitted(model_class, request, source, run, options, spacing))
    if options.by is not None:
        return cast(F, GroupedFit.fitted(model_class, request, source, run, options))
    return model_class.of(Design(request, source, run), options)


def model_named(model: str) -> type[Fit]:
    if not isinstance(model, str) or model not in MODELS:
        raise LinealError(f"There is no model {model!r}. {did_you_mean(str(model), MODELS)}")
    return MODELS[model]


def entry(model_class: type[F], options: Callable[P, Common], doc: str) -> Callable[Concatenate[str, Data, P], F]:
    """`lineal.NAME(formula, data, **options)`, with the signature and help of the model's options."""
    kind = cast(type[Common], options)

    def function(formula: str, data: Data, **given: Any) -> F:
        fit = fit_model(model_class, formula, data, kind.checked(given))
        warn_of(fit.notices)
        return fit

    declared = sorted(kind.declared().values(), key=lambda each: each.name in Common.declared())
    keywords = [inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for each in declared]
    signature = inspect.signature(function)
    vars(function)["__signature__"] = signature.replace(
        parameters=[*list(signature.parameters.values())[:2], *keywords]
    )
    function.__name__ = function.__qualname__ = model_class.model
    function.__module__ = "lineal"
    function.__doc__ = "\n".join([doc, "", *(f"{each.name}: {each.help}" for each in declared)])
    return cast(Callable[Concatenate[str, Data, P], F], function)
