from typing import Any, cast

from lineal.api import family_of, fit_model
from lineal.design.windows import Spacing
from lineal.errors import LinealError, warn_of
from lineal.results.windows import WindowFit
from lineal.sources.opening import Data

__all__ = ["expanding", "rolling"]


def rolling(
    formula: str,
    data: Data,
    window: int | str,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = "ols",
    **options: Any,
) -> WindowFit:
    """A fit to each run of `window` rows, or to each period such as "30d" of the dates in the column `order`.

    Windows shorter than `min_rows` are left out, and every `step`-th of the others is fitted. `options` are those of
    the `model`; with `by`, windows stay within each group.
    """
    if window is None:
        raise LinealError("window must be a number of rows, or a period such as '30d'. For all rows, use expanding().")
    return _windows(formula, data, Spacing(window, order, min_rows, step), model, options)


def expanding(
    formula: str,
    data: Data,
    *,
    order: str | None = None,
    min_rows: int | None = None,
    step: int = 1,
    model: str = "ols",
    **options: Any,
) -> WindowFit:
    """A fit to all rows up to each one. The arguments are those of `rolling`."""
    return _windows(formula, data, Spacing(None, order, min_rows, step), model, options)


def _windows(formula: str, data: Data, spacing: Spacing, model: str, options: dict[str, Any]) -> WindowFit:
    family = family_of(model)
    fit = fit_model(family, formula, data, family.options_type().checked(options), spacing)
    warn_of(fit.notices)
    return cast(WindowFit, fit)
