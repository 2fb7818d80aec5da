"""`fit.refit`: the same model on other rows."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

from lineal.errors import LinealError
from lineal.rows.deriving import with_derived
from lineal.rows.design import require_columns
from lineal.rows.request import is_array
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.fit.base import Fit

LOST_CALIBRATION = "The earlier fit was calibrated, and the new one is not. Calibrate it too."


def refit(fit: Fit, data: Data) -> Fit:
    """The fit's model on other rows, where '.' stands for the columns that it did before."""
    source = open_source(data, fit._kinds)
    spec = fit._spec
    require_arrays(fit, source)
    if dot := fit.encoding.dot:
        require_columns(dot, source)
        source = _with_dot(source, dot)
    return spec.fit(with_derived(source, spec.formula, spec.options))


def require_arrays(fit: Fit, source: Source) -> None:
    """Refuse new rows for a fit that was given an array, such as its weights, beside its own."""
    for name in fit.options.declared():
        if is_array(fit.options, name) and f"({name})" not in source.names:
            raise LinealError(f"This fit had an array for {name}, which new rows lack. Fit with a column for it.")


def _with_dot(source: Source, dot: tuple[str, ...]) -> Source:
    """The source in which '.' stands for these columns alone. It skips the others, as it does those of an index."""
    known = set(dot)
    marked = copy.copy(source)
    marked.metadata = replace(source.metadata, index_names=tuple(name for name in source.names if name not in known))
    return marked
