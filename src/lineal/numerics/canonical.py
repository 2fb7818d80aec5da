"""The deviance and gradient of a logistic or Poisson model, in one sweep that reads each number once."""

import math

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import reordering_kernel

_BLOCK = 256  # So many rows stay in cache between forming their η and adding up their scores.


@reordering_kernel
def canonical_sums(
    is_logit: bool,
    vectors: Array,
    places: Codes,
    index: Codes,
    coef: Array,
    eta: Array,
    y: Array,
    log_y: Array,
    weights: Array,
    gradient: Array,
) -> tuple[float, float, float]:
    """The deviance, Σwη² and the sum of the scores, for the rows of a `Matrix`.

    It adds Xβ to `eta`, multiplies the prior `weights` by the working ones, and adds X'score to `gradient`.
    Only a Poisson model reads `log_y`, which must be finite where y is zero.
    """
    k, score = len(places), np.empty(_BLOCK)
    deviance = size = total = 0.0
    for start in range(0, len(y), _BLOCK):
        stop = min(start + _BLOCK, len(y))
        linear, count = eta[start:stop], stop - start
        for j in range(k):
            values, slope = vectors[j, start:stop], coef[places[j]]
            for i in range(count):
                linear[i] += slope * values[i]
        for slot in range(len(index)):
            values, columns = vectors[k + slot, start:stop], index[slot, start:stop]
            for i in range(count):
                linear[i] += coef[np.uint64(columns[i])] * values[i]
        for i in range(count):
            at, response, prior = min(max(linear[i], -230.0), 230.0), y[start + i], weights[start + i]
            odds = math.exp(at)
            if is_logit:
                q = 1 / (1 + odds)
                p, rest = odds * q, 1 - response
                error, variance = response * q - rest * p, p * q
                if response * rest == 0:
                    half = -math.log(response * p + rest * q)
                else:
                    half = response * math.log(response / p) + rest * math.log(rest / q)
            else:
                error, variance = response - odds, odds
                half = response * (log_y[start + i] - at) - error
            score[i], weights[start + i] = prior * error, prior * variance
            deviance += 2 * prior * half
            size += prior * variance * at * at
            total += prior * error
        for j in range(k):
            values, product = vectors[j, start:stop], 0.0
            for i in range(count):
                product += score[i] * values[i]
            gradient[places[j]] += product
        for slot in range(len(index)):
            values, columns = vectors[k + slot, start:stop], index[slot, start:stop]
            for i in range(count):
                gradient[np.uint64(columns[i])] += score[i] * values[i]
    return deviance, size, total
