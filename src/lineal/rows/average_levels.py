"""The design of rows with an unseen level, which `missing="fill"` takes as the average of the levels it knows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.expressions import Batch
from lineal.formula.layout import Layout, Variable
from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_double_double, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows


def with_average_levels(rows: Rows, encoding: Encoding, batch: Batch, codes: Mapping[str, Codes]) -> Rows:
    """`rows`, in which any level stood in for an `UNSEEN` code, with the dummies at their means there instead."""
    assert encoding.fills is not None
    fills = encoding.fills

    def columns_of(variable: Variable, places: Codes) -> Array:
        if variable.levels is None:
            return np.atleast_2d(to_float(batch.values(variable.node)))[:, places]
        code = codes[variable.node.text][places]
        average = fills.average_level(variable.node.text, variable.levels)[:, None]
        return np.where(code == UNSEEN, average, code == np.arange(len(average))[:, None])[variable.contrast :]

    def averaged(matrix: Matrix, layout: Layout, first: int) -> Array:
        """Every column in full, as a row. Those of `layout` begin at `first`."""
        columns = matrix.dense().T.copy()
        for block in layout.blocks:
            unseen = [codes[each.node.text] == UNSEEN for each in block.variables if each.levels is not None]
            if unseen and len(places := np.flatnonzero(np.any(unseen, axis=0))):
                product = np.ones((1, len(places)))
                for variable in block.variables:  # The first varies fastest.
                    product = (columns_of(variable, places)[:, None] * product).reshape(-1, len(places))
                columns[first + block.start : first + block.start + block.width, places] = product
        return columns

    order = np.roll(np.arange(rows.joint.width), rows.responses)  # The responses' vectors come first.
    vectors = averaged(rows.joint, encoding.fixed, int(not encoding.fixed.intercept))[order]
    joint = Matrix(to_double_double(vectors) if batch.extended else vectors, order, rows.joint.index[:0], len(order))
    pairs = zip(rows.effects, encoding.random, strict=True)
    return replace(rows, joint=joint, effects=tuple(Matrix.of(averaged(each, layout, 0).T) for each, layout in pairs))
