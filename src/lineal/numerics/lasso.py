"""Two ways to minimise ‖y - Zβ‖²/2 + Σⱼ (upⱼ·max(βⱼ, 0) + downⱼ·max(-βⱼ, 0) + ridgeⱼ·βⱼ²/2).

An infinite `up` or `down` forbids that sign. With g = Z'(y - Zβ) - ridge·β, the KKT conditions for an optimum are that
gⱼ = upⱼ where βⱼ > 0, gⱼ = -downⱼ where βⱼ < 0, and gⱼ between the two where βⱼ = 0.
"""

import math

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import reordering_kernel

ROUNDING = 2e-14  # The relative error that a score may have.
LEAST_PIVOT = 1e-14
_WEAK_PIVOT = 1e-7
_SMALL_FACTOR = 150  # Columns.
_WORK_A_CALL = 5e8  # Multiplications, after which a kernel returns so that it can be interrupted.


@reordering_kernel
def follow_path(
    G: Array, Zy: Array, y_length: float, costs: Array, beta: Array, R: Array, active: Codes, k: int, path: Array
) -> tuple[int, int]:
    """Fill each row of `path` with the optimum for that entry of `costs`, starting from the one before.

    The other arguments are those of `_pivot`. Returns the new k, and how many rows are done. It stops early after much
    work, and where a new ridge needs a factor so large that the caller should get it from LAPACK.
    """
    for step in range(len(path)):
        has_new_ridge = False
        for i in range(k if step else 0):
            has_new_ridge |= costs[step, 2, active[i]] != costs[step - 1, 2, active[i]]
        if has_new_ridge:
            if k > _SMALL_FACTOR:
                return k, step
            _factorise(G, costs[step, 2], R, active, k)
        k, is_optimal = _pivot(G, Zy, y_length, costs[step], beta, R, active, k)
        if not is_optimal:
            return k, step
        for j in range(len(beta)):
            path[step, j] = beta[j]
    return k, len(path)


@reordering_kernel
def _pivot(
    G: Array, Zy: Array, y_length: float, costs: Array, beta: Array, R: Array, active: Codes, k: int
) -> tuple[int, bool]:
    """The exact optimum from G = Z'Z, by an active-set method (Osborne, Presnell and Turlach, 2000).

    `costs` holds up, down and ridge; `y_length` is ‖y‖. β is nonzero at `active[:k]`, and R'R is G + ridge on those
    columns; all three are kept up to date. Returns the new k, and whether β is optimal.

    Once the active columns meet their KKT conditions, those that break theirs most enter. With the signs fixed the
    loss is quadratic, so a Newton step solves it. A coefficient that would change sign stops at zero and leaves.
    """
    m = len(Zy)
    up, down, ridge = costs[0], costs[1], costs[2]
    score = np.empty(m)
    allowed = np.empty(m)  # The rounding error of each score.
    violation = np.empty(m)  # How far each active column is from its KKT condition.
    step = np.empty(m)
    signs = np.zeros(m)
    for i in range(k):
        signs[active[i]] = 1.0 if beta[active[i]] > 0 else -1.0
    work = 0.0
    while work < _WORK_A_CALL:
        work += (k + 50.0) * (m + 50.0)
        magnitude = y_length
        for j in range(m):
            score[j] = Zy[j] - ridge[j] * beta[j]
        for i in range(k):
            j = active[i]
            _add(score, -beta[j], G[j])
            magnitude += abs(beta[j]) * math.sqrt(G[j, j])
        for j in range(m):
            allowed[j] = ROUNDING * (magnitude * math.sqrt(G[j, j]) + ridge[j] * abs(beta[j]) + abs(Zy[j]))
        settled = True
        for i in range(k):
            j = active[i]
            violation[i] = score[j] - (up[j] if signs[j] > 0 else -down[j])
            settled = settled and abs(violation[i]) <= allowed[j]
        before = k
        while settled and k < before + 4 + before // 8:
            j, most = -1, 0.0
            for other in range(m):  # Of columns that tie, the first enters.
                excess = max(score[other] - up[other], -score[other] - down[other])
                if excess > most + 4 * allowed[other] and signs[other] == 0:
                    j, most = other, excess
            if j < 0:
                break
            for i in range(k):
                step[i] = G[j, active[i]]
            _solve_transposed(R, step, k)
            diagonal = G[j, j] + ridge[j]
            schur = diagonal - _dot(step[:k], step[:k])
            weak = schur < _WEAK_PIVOT * diagonal
            if weak and k > before:
                break
            # A column that the others give enters alone. Its tiny pivot makes a long step, which pushes one out.
            for i in range(k):
                R[i, k] = step[i]
            R[k, k] = math.sqrt(max(schur, LEAST_PIVOT * diagonal))
            signs[j] = 1.0 if score[j] > 0 else -1.0
            active[k], violation[k] = j, signs[j] * most
            k += 1
            work += k * k
            if weak:
                break
        if settled and k == before:
            return k, True
        while True:  # Newton steps, each cut short where a coefficient reaches zero.
            work += 2.0 * k * k
            for i in range(k):
                step[i] = violation[i]
            _solve_transposed(R, step, k)
            for i in range(k - 1, -1, -1):
                step[i] = (step[i] - _dot(R[i, i + 1 : k], step[i + 1 : k])) / R[i, i]
            share, leaving = 1.0, -1
            for i in range(k):
                j = active[i]
                if step[i] * signs[j] < 0 and up[j] + down[j] > 0 and abs(beta[j]) <= share * abs(step[i]):
                    share, leaving = abs(beta[j] / step[i]), i
            for i in range(k):
                beta[active[i]] += share * step[i]
                violation[i] *= 1 - share
            if leaving < 0:
                break
            beta[active[leaving]] = signs[active[leaving]] = 0.0
            _remove_column(R, leaving, k)
            k -= 1
            for i in range(leaving, k):
                active[i], violation[i] = active[i + 1], violation[i + 1]
    return k, False


@reordering_kernel
def sweep(
    values: Array, rows: Codes, starts: Codes, means: Array, squares: Array, costs: Array, beta: Array, residual: Array
) -> None:
    """One round of coordinate descent (Friedman, Hastie and Tibshirani, 2010), which never forms Z'Z.

    Z = A - u·`means`' for a unit vector u with A'u = `means` and u'y = 0, so a sparse A stays sparse. Its columns are
    compressed, with no `rows` if it is dense. `residual` is y - Aβ, and `squares` is the diagonal of Z'Z.
    """
    mean_fit = _dot(means, beta)
    for j in range(len(beta)):
        column, where = values[starts[j] : starts[j + 1]], rows[starts[j] : starts[j + 1]]
        score = means[j] * mean_fit + squares[j] * beta[j]
        if len(rows):
            for i in range(len(column)):
                score += column[i] * residual[np.uint32(where[i])]
        else:
            score += _dot(column, residual)
        soft_thresholded = max(score - costs[0, j], 0.0) + min(score + costs[1, j], 0.0)
        new = soft_thresholded / (squares[j] + costs[2, j]) if soft_thresholded else 0.0
        change = new - beta[j]
        beta[j] = new
        mean_fit += change * means[j]
        if change and len(rows):
            for i in range(len(column)):
                residual[np.uint32(where[i])] -= change * column[i]
        elif change:
            _add(residual, -change, column)


@reordering_kernel
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reordering_kernel
def _add(to: Array, times: float, values: Array) -> None:
    for i in range(len(to)):
        to[i] += times * values[i]


@reordering_kernel
def _solve_transposed(R: Array, x: Array, k: int) -> None:
    for i in range(k):
        x[i] /= R[i, i]
        _add(x[i + 1 : k], -x[i], R[i, i + 1 : k])


@reordering_kernel
def _factorise(G: Array, ridge: Array, R: Array, active: Codes, k: int) -> None:
    """Set R to the Cholesky factor of G + ridge on the first k `active` columns."""
    for i in range(k):
        row, column = R[i], active[i]
        for j in range(i, k):
            row[j] = G[column, active[j]]
        row[i] += ridge[column]
        least = LEAST_PIVOT * row[i]
        for earlier in range(i):
            _add(row[i:k], -R[earlier, i], R[earlier, i:k])
        row[i] = math.sqrt(max(row[i], least))
        for j in range(i + 1, k):
            row[j] /= row[i]


@reordering_kernel
def _remove_column(R: Array, gone: int, k: int) -> None:
    """Close the gap, and make R triangular again by Givens rotations."""
    for i in range(k):
        row = R[i, max(gone, i - 1) : k]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(gone, k - 1):
        upper, lower = R[i, i : k - 1], R[i + 1, i : k - 1]
        length = math.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
