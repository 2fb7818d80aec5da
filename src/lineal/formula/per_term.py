"""Options that give a value for each term, such as penalty factors and priors."""

from collections.abc import Mapping, Sequence

import numpy as np

from lineal.errors import LinealError, did_you_mean
from lineal.formula.encoding import Encoding
from lineal.formula.layout import INTERCEPT
from lineal.numerics.arrays import Array


def per_column(
    option: str, given: float | Sequence[float] | Mapping[str, float] | None, default: float, encoding: Encoding
) -> Array:
    """A value for each column but the intercept. A mapping names terms or columns; a column overrides its term."""
    layout = encoding.fixed
    values = np.full(layout.width, float(given if isinstance(given, int | float) else default))
    if isinstance(given, Mapping):
        terms = {block.name: block.columns for block in layout.blocks}
        columns = {name: range(j, j + 1) for j, name in enumerate(layout.names) if j >= layout.intercept}
        known = terms | columns
        for name in sorted(given, key=columns.__contains__):
            if name == INTERCEPT and name not in known:
                raise LinealError(f"{option} cannot name the intercept, which is always free.")
            if name not in known:
                raise LinealError(f"{option} names {name!r}, which is not a term. {did_you_mean(name, known)}")
            values[known[name]] = given[name]
    elif isinstance(given, Sequence):
        if len(given) != layout.width - layout.intercept:
            raise LinealError(
                f"{option} has {len(given):,} values, but there are {layout.width - layout.intercept:,} columns "
                "besides the intercept. A mapping from term to value need not name them all."
            )
        values[layout.intercept :] = given
    return values[layout.intercept :]
