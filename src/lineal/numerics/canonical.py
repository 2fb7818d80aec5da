"""The deviance and scores of a logistic or Poisson model, in one sweep over the rows and their large factors."""

import math

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import reordering_kernel

_BLOCK = 512  # So many rows stay in cache between forming their η and adding up their scores.
_COUNT_LOG_COUNT = np.arange(256) * np.log(np.maximum(np.arange(256), 1))


@reordering_kernel
def canonical_sums(
    is_logit: bool, slots: Array, index: Codes, coef: Array, eta: Array, y: Array, weights: Array, gradient: Array
) -> tuple[float, float]:
    """The deviance and Σwη², for rows whose `eta` still lacks the part of Xβ in the `slots` of a `Matrix`.

    It overwrites `eta` with the scores, multiplies the prior `weights` by the working ones, and adds the slots' part of
    X'score to `gradient`.
    """
    half_deviance = size = 0.0
    for start in range(0, len(y), _BLOCK):
        stop = min(start + _BLOCK, len(y))
        linear, response, prior = eta[start:stop], y[start:stop], weights[start:stop]
        for slot in range(len(index)):
            values, columns = slots[slot, start:stop], index[slot, start:stop]
            for i in range(len(linear)):
                linear[i] += coef[np.uint64(columns[i])] * values[i]
        product = 1.0  # One logarithm of this serves all the rows that have a weight of 1.
        for i in range(len(linear)):
            at = min(max(linear[i], -230.0), 230.0)
            if is_logit:
                odds = math.exp(-abs(at))  # Of the less likely outcome,
                share = response[i] if at < 0 else 1 - response[i]  # and its share of the trials.
                chance = odds / (1 + odds)
                error, variance = (share - chance) * math.copysign(1, -at - 1e-300), chance * (1 - chance)
                half = share * abs(at) + _x_log_x(share) + _x_log_x(1 - share)
                if prior[i] == 1:
                    product *= 1 + odds
                else:
                    half += math.log1p(odds)
            else:
                variance = math.exp(at)
                error = response[i] - variance
                half = _x_log_x(response[i]) - response[i] * at - error
            half_deviance += prior[i] * half
            linear[i] = prior[i] * error
            prior[i] *= variance
            size += prior[i] * at * at
        half_deviance += math.log(product)
        for slot in range(len(index)):
            values, columns = slots[slot, start:stop], index[slot, start:stop]
            for i in range(len(linear)):
                gradient[np.uint64(columns[i])] += linear[i] * values[i]
    return 2 * half_deviance, size


@reordering_kernel
def _x_log_x(x: float) -> float:
    count = np.int64(min(x, 255.0))
    return float(_COUNT_LOG_COUNT[count] if count == x else x * math.log(x))
