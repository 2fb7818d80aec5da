"""The work that quantile regression does for every row in a pass. X comes as in `simplex`."""

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel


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
            own, row = vectors[c, start:stop], form[places[c]]
            a = row[places[c]] / 2
            for i in range(size):
                work[i] = a * own[i]
            for d in range(0, c, 3):  # Three columns at a time; one past the diagonal counts for nothing.
                e, f = d + 1, d + 2 if d + 1 < c else c
                a, b, g = row[places[d]], row[places[e]] * (e < c), row[places[f]] * (f < c)
                u, v, w = vectors[d, start:stop], vectors[e, start:stop], vectors[f, start:stop]
                for i in range(size):
                    work[i] += a * u[i] + b * v[i] + g * w[i]
            for i in range(size):
                total[i] += work[i] * own[i]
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
    vectors: Array, places: Codes, index: Codes, weights: Array, sizes: Array, spans: Array, tags: Codes,
    r: Array, nudge: Array, tau: float, noise: float, salt: int, typical: float, share: float, bounds: Array,
    chosen: Codes, marks: Array,
) -> tuple[int, float, int]:  # fmt: skip
    """Draw rows, the nearer to the plane the likelier, and overwrite the residuals `r` with wᵢψ_τ(rᵢ).

    A row's distance is (r / span)², or (s / size)² on the plane; less for a weight above `typical`. Its priority
    is the distance times a uniform draw, or zero with the chance `share`·w·size². Rows whose priority is within
    `bounds` (off the plane, on it) are `chosen`, and their `marks` are the priority, the distance, that chance, ψ,
    and whether they are on the plane. Returns how many were chosen, the loss, and how many rows are on the plane.
    """
    n, k = len(r), len(places)
    count, loss, ties = 0, 0.0, 0
    for i in range(n):
        residual, weight, square = r[i], weights[i], sizes[i] * sizes[i]
        lead, tied = residual, abs(residual) <= noise * sizes[i]
        if tied:
            ties += 1
            lead = tags[i] * 2.0**-63
            for c in range(k):
                lead -= nudge[places[c]] * vectors[c, i]
            for slot in range(len(index)):
                lead -= nudge[index[slot, i]] * vectors[k + slot, i]
        psi = tau - (lead < 0)
        r[i] = weight * psi
        loss += 0.0 if tied else weight * psi * residual
        draw = ((tags[i] * salt) >> 11) * 2.0**-53 + 0.5
        scale = (square if tied else spans[i] * spans[i]) * (weight / typical if weight > typical else 1.0)
        chance = share * weight * square
        if draw < chance or draw * lead * lead <= bounds[1 if tied else 0] * scale:
            distance = lead * lead / scale
            chosen[count] = i
            marks[count, 0], marks[count, 1] = 0.0 if draw < chance else draw * distance, distance
            marks[count, 2], marks[count, 3], marks[count, 4] = chance, psi, tied
            count += 1
    return count, loss, ties
