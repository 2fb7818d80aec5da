"""The columns that a fit such as the lasso has left out, and so does not need in order to predict."""

from __future__ import annotations

import numpy as np
import polars as pl

from lineal.formula.encoding import Encoding
from lineal.formula.expressions import key_parts, reads
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Mask
from lineal.rows.tally import Tally


def stand_ins(encoding: Encoding, tally: Tally, is_zero: Mask) -> dict[str, float | pl.Series]:
    """For each column that only coefficients of zero depend on, a value from the fitted rows to read in its place."""
    formula = encoding.formula
    needed = {name for node in (*formula.offsets, *encoding.groups) for name in node.columns}
    least = dict(zip(tally.columns, tally.low.tolist(), strict=True))
    nonzero = np.append(0, np.cumsum(~is_zero)).tolist()
    found: dict[str, float | pl.Series] = {}
    for block in encoding.fixed.blocks:
        is_used = nonzero[block.start + block.width] > nonzero[block.start]
        for node, levels, *_ in block.variables:
            name, *others = node.columns or ("",)
            value: float | pl.Series | None = None
            if levels is not None and isinstance(key_parts(node)[0], Name):
                value = levels.values.head(1)
            elif all(role == "number" for _, role in reads(node, as_key=levels is not None)):
                value = least.get(name)
            if is_used or others or value is None or type(found.setdefault(name, value)) is not type(value):
                needed.update(node.columns)
    if encoding.fills:
        needed |= {column for name, column in encoding.fills.indicators.items() if name in needed}
    return {name: value for name, value in found.items() if name not in needed}
