"""Least squares with absorbed factors: the slopes from the columns' residuals, then the effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import counted, listed
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, dependencies, solve
from lineal.solvers.moments import Moments, require_cross_products
from lineal.solvers.rounding import relative_precision
from lineal.solvers.within import NOISE, Within


@saved("absorbed.effects", "values rows component null_space=freedom")
@dataclass(frozen=True, eq=False)
class FactorEffects:
    """One factor's numbers, a row per level."""

    values: Array  # A column per response.
    rows: Codes
    component: Codes | None  # The connected set, where there are several.
    # A column for each way in which the effects could change, with the slopes along `Solution.null_space` or alone,
    # and leave the fit as it is. A new row can be predicted if none of them moves it.
    freedom: Array


@saved("absorbed", "effects parameters total_squares noise")
@dataclass(frozen=True, eq=False)
class Absorbed:
    effects: tuple[FactorEffects, ...]
    parameters: int
    total_squares: Array  # Of each response about its mean, before the factors are projected out.
    noise: Array  # For each column of X, a departure too small to tell from rounding.


def fit(within: Within) -> tuple[Solution, Moments, Absorbed]:
    design, r = within.design, len(within.design.encoding.responses)
    require_cross_products(design, copies=10)
    moments, plain = within.reduce_both(_both_moments, lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])))
    lengths = np.sqrt(np.roll(within.squares, -r)[1:])  # Of X, then y.
    noise = np.append(np.maximum(relative_precision(design.encoding), NOISE), np.full(r, NOISE)) * lengths
    varies = np.append(True, moments.lengths[1:] > noise)
    moments = moments.about(np.zeros(len(varies)))
    moments = replace(moments, gram=moments.gram * varies * varies[:, None])
    solution = solve(moments, design.encoding) if varies[1:-r].any() else None
    if solution is None or (solution.rss < np.square(1e6 * noise[-r:])).any():
        within.refine()
        solution = _solve_by_qr(
            within.reduce(_triangle, lambda a, b: np.asarray(np.linalg.qr(np.vstack([a, b]), mode="r"))), noise, r
        )
    total = plain.scatter.diagonal()[1:]
    slack = np.maximum(100 * noise, 1e-9 * lengths)[:-r] / np.sqrt(within.every.weight.sum())
    absorbed = Absorbed(_effects(within, solution), within.parameters(), total * (total > noise[-r:] ** 2), slack)
    for sentence in _notices(within, solution, absorbed):
        design.notice(sentence)
    return solution, moments, absorbed


def _both_moments(rows: Rows, sweep: Callable[[Rows], Rows]) -> tuple[Moments, Moments]:
    """Of the residuals, and of the responses as they were."""
    joint, r = rows.joint, rows.responses
    responses = Matrix(joint.vectors[: r + 1], np.roll(np.arange(r + 1), -1), joint.index, r + 1)
    plain = Moments.of(replace(rows, joint=responses))
    return Moments.of(sweep(rows), overwrite=True), plain


def _triangle(rows: Rows) -> Array:
    columns, weights = np.vstack([to_float(rows.X.vectors), rows.y]), rows.total_weights
    return np.asarray(np.linalg.qr((columns if weights is None else columns * np.sqrt(weights)).T, mode="r"))


def _solve_by_qr(R: Array, noise: Array, responses: int) -> Solution:
    """From R with R'R = [X y]'W[X y]. A column is dropped where the earlier ones give it to within their `noise`."""
    lengths = np.linalg.norm(R, axis=0)
    R, p, k = R * (lengths > noise), R.shape[1] - responses, 0
    Q, basis, kept, null = np.zeros((p, len(R))), np.zeros((p, p)), np.zeros(p, dtype=bool), []

    def regress(columns: Array) -> tuple[Array, Array]:
        first = Q[:k] @ columns
        second = Q[:k] @ (left := columns - Q[:k].T @ first)
        return basis[:, :k] @ (first + second), left - Q[:k].T @ second

    for j in range(p):
        beta, left = regress(R[:, j])
        combination, length = (np.arange(p) == j) - beta, np.linalg.norm(left)
        if length > np.abs(combination) @ noise[:p]:
            Q[k], basis[:, k], kept[j], k = left / length, combination / length, True, k + 1
        else:
            null.append(combination)
    beta, left = regress(R[:, p:])
    left = left * (np.linalg.norm(left, axis=0) > noise[p:] + noise[:p] @ np.abs(beta))
    null_space, lengths = np.reshape(null, (p - k, p)).T, np.linalg.norm(R, axis=0)
    level = np.zeros(responses)
    return Solution(
        kept, np.zeros(p), level, basis[:, :k], beta, null_space, left.T @ left, lengths[p:] ** 2, lengths[:p]
    )


def _effects(within: Within, solution: Solution) -> tuple[FactorEffects, ...]:
    r, redundancy = len(solution.y_center), within.redundancy()
    several = bool(within.components) and bool(within.components[-1].any())
    to_effects = np.vstack([np.eye(r), np.zeros((1, r)), -to_float(solution.coef)])
    return tuple(
        FactorEffects(
            table @ to_effects,
            within.every.by_level(f, within.every.rows).astype(np.int64),
            within.components[f] if several else None,
            np.hstack([table[:, r + 1 :] @ solution.null_space, *redundancy[f : f + 1]]),
        )
        for f, table in enumerate(within.tables)
    )


def _notices(within: Within, solution: Solution, absorbed: Absorbed) -> list[str]:
    encoding, factors, notices = within.design.encoding, listed(within.texts), []
    if singletons := within.every.rows.sum() - within.cells.rows.sum():
        notices.append(
            f"Left out {counted(singletons, 'singleton')} from the row count and the errors: "
            f"a row alone in its level of {factors.replace(' and ', ' or ')} is fitted exactly."
        )
    lost = solution.lengths == 0
    if names := [name for name, is_lost in zip(encoding.fixed.names, lost, strict=True) if is_lost]:
        notices.append(
            f"{listed(names)} cannot be estimated: the effects of {factors} absorb {'them' if names[1:] else 'it'}."
        )
    others = replace(
        solution, estimable=solution.estimable | lost, null_space=solution.null_space[:, ~lost[~solution.estimable]]
    )
    notices += [f"{sentence[:-1]}, apart from the effects of {factors}." for sentence in dependencies(others, encoding)]
    first = absorbed.effects[0]
    if first.component is not None:
        notices.append(
            f"The levels of {factors} form {first.component.max() + 1:,} sets that no row connects, "
            "so effects can be compared only within a set."
        )
    if first.freedom.shape[1] > solution.null_space.shape[1]:
        notices.append(f"The factors {factors} overlap, so their separate effects are one choice among many.")
    return notices
