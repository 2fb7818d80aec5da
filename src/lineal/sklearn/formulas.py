"""An estimator's `formula=`, with which X is a table whose columns may hold text, dates and missing values."""

from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.formula.dialects import columns_named
from lineal.sources.matrices import matrix
from lineal.sources.opening import open_source
from lineal.sources.source import Source


def split_formula(formula: Any, default_response: str) -> tuple[str, str, str]:
    """The name under which y is a column, and the formula's two sides. The left side may be left out."""
    if not isinstance(formula, str):
        raise LinealError(f"formula must be text such as 'log(x) + g' or 'y ~ x'; got {formula!r:.60}.")
    left, tilde, right = formula.partition("~")
    if not tilde:
        left, right = "", formula
    if not left.strip():
        return default_response, default_response, right
    names = list(dict.fromkeys(columns_named(f"{left} ~ 1", {})))
    if len(names) != 1:
        raise LinealError(f"The left side of an estimator's formula names y, so it takes one column; got {left}.")
    return names[0], left.strip(), right


def source_of(X: Any, kinds: Any = ()) -> Source:
    """A frame as it is; an array as the columns x0, x1 and so on."""
    if hasattr(X, "columns"):
        return open_source(X, kinds)
    if hasattr(X, "tocsr") or (X := np.asarray(X)).dtype.kind in "fiub":
        return matrix(X)
    return open_source({f"x{j}": column for j, column in enumerate(X.T)}, kinds)


def require_predicted(results: pl.DataFrame) -> None:
    """scikit-learn has no place for a status, so a row with no prediction is an error."""
    for row in results.to_series().is_null().arg_true()[:1]:
        raise LinealError(
            f"Row {row + 1:,} of X has no prediction: {results['status'][row]}. "
            "With missing='fill', missing values and new levels are filled in."
        )
