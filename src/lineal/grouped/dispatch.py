"""From a call to one fit, or to a fit for each group or window."""

from typing import TypeVar, cast

from lineal.fit.base import Fit
from lineal.formula.spellings import with_random_intercept
from lineal.grouped.groups import GroupedFit
from lineal.grouped.spacing import Spacing
from lineal.grouped.windows import WindowFit
from lineal.options import Common
from lineal.rows.design import Design
from lineal.rows.request import bind, request_of, run_of
from lineal.runtime.guard import guarded
from lineal.sources.opening import Data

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
