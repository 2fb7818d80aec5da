"""The work that quantile regression does for every row in a pass."""

from typing import NamedTuple

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel
from lineal.numerics.simplex import PointArrays

MARKS = 5
PRIORITY, DISTANCE, LEVERAGE_PROBABILITY, PSI, TIED = range(MARKS)  # What `screen` notes of a row that it keeps.


class Rule(NamedTuple):
    """How `screen` scores and draws rows."""

    tau: float
    tolerance: float  # A row is on the plane if its residual is within this, times its norm.
    salt: int
    typical_weight: float
    leverage_rate: float
    thresholds: Array  # The greatest priority that is kept: off the plane, and on it.


@reordering_kernel
def lengths(vectors: Array, places: Codes, index: Codes, form: Array, out: Array, work: Array) -> None:
    """out = √(x' `form` x) for each row x, `len(work)` rows at a time. A factor's levels cost nothing."""
    k, block = len(places), len(work)
    for start in range(0, len(out), block):
        stop = start + block if start + block < len(out) else len(out)
        total, size = out[start:stop], stop - start
        for i in range(size):
            total[i] = 0.0
        for c in range(k):
            column, row = vectors[c, start:stop], form[places[c]]
            a = row[places[c]] / 2
            for i in range(size):
                work[i] = a * column[i]
            for d in range(0, c, 3):  # Three columns at a time; one past the diagonal counts for nothing.
                e, f = d + 1, d + 2 if d + 1 < c else c
                a, b, g = row[places[d]], row[places[e]] * (e < c), row[places[f]] * (f < c)
                u, v, w = vectors[d, start:stop], vectors[e, start:stop], vectors[f, start:stop]
                for i in range(size):
                    work[i] += a * u[i] + b * v[i] + g * w[i]
            for i in range(size):
                total[i] += work[i] * column[i]
        for slot in range(len(index)):
            for i in range(start, stop):
                j, value = index[slot, i], vectors[k + slot, i]
                part = form[j, j] * value / 2
                for c in range(k + slot):
                    part += form[j, places[c] if c < k else index[c - k, i]] * vectors[c, i]
                out[i] += part * value
        for i in range(size):
            total[i] = np.sqrt(2 * abs(total[i]))


@kernel
def screen(
    points: PointArrays, spans: Array, r: Array, perturbation: Array, rule: Rule, chosen: Codes, marks: Array
) -> tuple[int, float, int]:
    """Draw rows, the nearer to the plane the likelier, and overwrite the residuals `r` with wᵢψ_τ(rᵢ).

    A row's distance is (r / span)², or on the plane (s / norm)², where s is its perturbed residual. It is less for a
    weight above the typical. Its priority is the distance times a uniform draw, or zero with the probability
    leverage_rate·w·norm². The rows whose priority is within the threshold go into `chosen` and `marks`.
    It returns how many those are, the loss, and how many rows are on the plane.
    """
    vectors, places, index, weights, norms, hashes = points
    tau, tolerance, salt, typical, leverage_rate, thresholds = rule
    n, k = len(r), len(places)
    count, loss, ties = 0, 0.0, 0
    for i in range(n):
        residual, weight, square = r[i], weights[i], norms[i] * norms[i]
        offset, tied = residual, abs(residual) <= tolerance * norms[i]
        if tied:
            ties += 1
            offset = hashes[i] * 2.0**-63
            for c in range(k):
                offset -= perturbation[places[c]] * vectors[c, i]
            for slot in range(len(index)):
                offset -= perturbation[index[slot, i]] * vectors[k + slot, i]
        psi = tau - (offset < 0)
        r[i] = weight * psi
        loss += 0.0 if tied else weight * psi * residual
        draw = ((hashes[i] * salt) >> 11) * 2.0**-53 + 0.5
        scale = (square if tied else spans[i] * spans[i]) * (weight / typical if weight > typical else 1.0)
        by_leverage = leverage_rate * weight * square
        if draw < by_leverage or draw * offset * offset <= thresholds[1 if tied else 0] * scale:
            distance = offset * offset / scale
            chosen[count] = i
            marks[count, PRIORITY] = 0.0 if draw < by_leverage else draw * distance
            marks[count, DISTANCE] = distance
            marks[count, LEVERAGE_PROBABILITY] = by_leverage
            marks[count, PSI] = psi
            marks[count, TIED] = tied
            count += 1
    return count, loss, ties
