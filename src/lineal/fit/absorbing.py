"""What fits with absorbed factors share: their table of effects, and their predictions."""

from __future__ import annotations

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.prediction import Interval
from lineal.fit.tables import frame, led
from lineal.formula.encoding import Encoding
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.solvers.absorbed import Absorbed
from lineal.solvers.solution import Solution


def effects_table(encoding: Encoding, absorbed: Absorbed, outcome: int) -> pl.DataFrame:
    """A row per absorbed level."""
    tables = []
    for node, factor in zip(encoding.absorbed, absorbed.effects, strict=True):
        labels = encoding.levels[node.text].labels
        component = np.zeros(len(labels), dtype=np.int64) if factor.component is None else factor.component
        columns = {"level": labels, "effect": factor.values[:, outcome], "n": factor.rows, "component": component + 1}
        tables.append(led(frame(columns), "group", node.name if isinstance(node, Name) else node.text))
    return serial.concat(tables)


def absorbed_predictor(new: NewRows, encoding: Encoding, solution: Solution, absorbed: Absorbed) -> list[Array]:
    """Xβ plus the effects of each row's levels; NaN where a level is new or the fit does not determine the sum."""
    rows = new.rows
    codes = [rows.groups[node.text] for node in encoding.absorbed]
    known = np.ones(len(rows), dtype=bool)
    for node, levels in zip(encoding.absorbed, codes, strict=True):
        new.mark(levels == UNSEEN, f"unseen level of {node.text}")
        known &= levels != UNSEEN
    effects = absorbed.fitted(codes)
    estimable = absorbed.is_estimable(rows.X, codes, solution.null_space) & ~np.isnan(effects[:, 0])
    new.mark(known & ~estimable, "not estimable")
    means = (to_float(rows.X @ solution.coef) + effects).T
    if rows.offset is not None:
        means = means + rows.offset
    return list(np.where(known & estimable, means, np.nan))


def refuse_intervals(interval: Interval) -> None:
    if interval is not None:
        raise LinealError(
            "Absorbed effects have no standard errors, so this fit has no intervals for predictions. "
            "For those, add the factors as terms with factor(), or use mixed."
        )
