"""The work that quantile regression does for every row in a pass."""

from typing import NamedTuple

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel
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
