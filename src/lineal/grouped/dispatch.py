"""From a call to one fit, or to a fit for each group or window."""

from typing import TypeVar, cast

from lineal.fit.base import Fit
from lineal.fit.spec import ModelSpec
from lineal.formula.dialects import with_random_intercept
from lineal.grouped.groups import GroupedSpec
from lineal.grouped.spacing import Spacing
from lineal.grouped.windows import WindowSpec, in_time
from lineal.options import Common
from lineal.rows.deriving import with_derived
from lineal.rows.request import bind, run_of
from lineal.runtime.memory import explains_memory_errors
from lineal.sources.opening import Data

F = TypeVar("F", bound=Fit)


@explains_memory_errors
def fit_model(model_class: type[F], formula: str, data: Data, options: Common, spacing: Spacing | None = None) -> F:
    """Fit a model as a user asked for it. All three interfaces call this, and each warns of the notices itself.

    With `by` or a `spacing` of windows the result holds many fits of the model, and answers to its methods.
    """
    formula, source, options = bind(formula, data, options)
    if "random" in model_class.takes and "absorbed" not in model_class.takes:
        formula = with_random_intercept(formula)
    source = with_derived(source, formula, options)
    spec: ModelSpec
    if spacing is not None:
        spacing = in_time(spacing, formula, options)
        spec = WindowSpec(model_class, formula, options, spacing=spacing)
    elif options.by is not None:
        spec = GroupedSpec(model_class, formula, options)
    else:
        spec = ModelSpec(model_class, formula, options)
    return cast(F, spec.fit(source, run_of(options)))
