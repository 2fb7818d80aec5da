"""The standard deviations that put slopes in standard units."""

from __future__ import annotations

import numpy as np

from lineal.formula.expressions import Batch
from lineal.inference.averages import Averages
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float


def standard_deviations(averages: Averages) -> tuple[Array, Array]:
    """Those of the design's columns and of the responses, over the rows, with n as the divisor."""
    predictors, responses = averages.predictors, averages.reader.responses
    layout = predictors.encoding.fixed

    def sums(batch: Batch, weights: Array, groups: Codes) -> Array:
        outcomes = [to_float(batch.vector(node)) @ weights for node in responses]
        return np.r_[predictors.sums(batch, weights, groups, 1)[0, :-1], outcomes][None]

    means = averages.average(sums, None)[0]

    def squares(batch: Batch, weights: Array, groups: Codes) -> Array:
        total, seen = np.zeros((2, len(means)))
        outcomes = [(batch.vector(node), layout.width + k) for k, node in enumerate(responses)]
        for values, column in (*predictors.vectors(layout.blocks, (), batch), *outcomes):
            columns = np.broadcast_to(column, len(batch))
            total += np.bincount(columns, np.square(to_float(values) - means[columns]) * weights, len(means))
            seen += np.bincount(columns, weights, len(means))
        unseen = np.bincount(groups, weights)[0] - seen  # The weight of the rows that are zero in a sparse column.
        return np.asarray(total + unseen * means**2)[None]

    sds = np.sqrt(averages.average(squares, None)[0].clip(0))
    sds[: layout.intercept] = np.nan
    return sds[: layout.width], sds[layout.width :]
