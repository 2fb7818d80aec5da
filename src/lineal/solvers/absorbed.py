"""Least squares with absorbed factors.

By the Frisch–Waugh–Lovell theorem, the slopes are those of the demeaned y on the demeaned X. The effects then follow
from the effects on each column. A model that iterates calls `solve_within` at each step, and `describe` once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import counted, listed
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.schema import saved
from lineal.solvers.least_squares import solve
from lineal.solvers.moments import Moments, require_cross_products
from lineal.solvers.rank import GramSchmidt, dependencies, is_clear_of_noise
from lineal.solvers.rounding import relative_precision
from lineal.solvers.solution import Solution
from lineal.solvers.within import NOISE, Within


@saved("absorbed.effects", "values rows component null_space")
@dataclass(frozen=True, eq=False)
class FactorEffects:
    """The effects of one absorbed factor, with a row per level."""

    values: Array  # A column per response.
    rows: Codes
    component: Codes | None  # The connected set, where there are several.
    # A column for each way in which the effects could change, with the slopes along `Solution.null_space` or alone,
    # and leave the fit as it is. A new row can be predicted if none of them moves it.
    null_space: Array


@saved("absorbed", "effects parameters total_squares noise")
@dataclass(frozen=True, eq=False)
class Absorbed:
    """What a fit keeps of its absorbed factors."""

    effects: tuple[FactorEffects, ...]
    parameters: int
    total_squares: Array  # Of each response about its mean, before the factors are projected out.
    noise: Array  # For each column of X, a departure too small to tell from rounding.

    def fitted(self, codes: Sequence[Codes]) -> Array:
        """The sum of the effects for rows with these levels of each factor. It has a column per response."""
        return np.asarray(sum(factor.values[levels] for factor, levels in zip(self.effects, codes, strict=True)))

    def is_estimable(self, X: Matrix, codes: Sequence[Codes], null_space: Array) -> Mask:
        """Which rows have their levels in one connected set, and obey the dependencies that the fitted rows did."""
        factors = list(zip(self.effects, codes, strict=True))
        departure = np.asarray(sum(factor.null_space[levels] for factor, levels in factors))
        allowed = np.full(departure.shape[1], 1e-6)
        if lost := null_space.shape[1]:
            departure[:, :lost] -= to_float(X @ null_space)
            allowed[:lost] = self.noise @ np.abs(null_space)
        estimable = (np.abs(departure) <= allowed).all(axis=1)
        components = [factor.component[levels] for factor, levels in factors if factor.component is not None]
        if components:
            estimable &= np.equal(components, components[0]).all(axis=0)
        return np.asarray(estimable)


def fit(within: Within) -> tuple[Solution, Moments, Absorbed]:
    """The slopes, the moments of the demeaned rows, and the effects."""
    solution, moments, total_squares = solve_within(within)
    return solution, moments, describe(within, solution, total_squares)


def solve_within(within: Within) -> tuple[Solution, Moments, Array]:
    """The slopes, the moments of the demeaned rows, and each response's sum of squares about its overall mean.

    Rank is judged against the columns' lengths before demeaning, which `least_squares` would not know. Where the
    normal equations hold too few digits, the columns are demeaned again and solved by a QR decomposition.
    """
    r = len(within.encoding.responses)
    require_cross_products(within, copies=10)
    moments, responses = within.reduce_both(_both_moments, lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])))
    _, noise = lengths_and_noise(within)
    varies = np.append(True, moments.lengths[1:] > noise)
    moments = moments.about(np.zeros(len(varies)))
    moments = replace(moments, gram=moments.gram * varies * varies[:, None])
    solution = solve(moments, within.encoding) if varies[1:-r].any() else None
    if solution is None or (solution.rss < np.square(1e6 * noise[-r:])).any():
        within.refine()
        solution = solve_by_qr(triangle_of(within, np.zeros(len(noise))), noise, r)
    total_squares = responses.scatter.diagonal()[1:]
    return solution, moments, np.where(total_squares > noise[-r:] ** 2, total_squares, 0.0)


def describe(within: Within, solution: Solution, total_squares: Array) -> Absorbed:
    """The effects that go with these slopes. What cannot be estimated or compared gets a notice."""
    p = len(solution.estimable)
    lengths, noise = lengths_and_noise(within)
    allowed = np.maximum(100 * noise, 1e-9 * lengths)[:p] / np.sqrt(within.cells.weight.sum())
    absorbed = Absorbed(_effects(within, solution), within.factors.rank(), total_squares, allowed)
    for sentence in _notices(within, solution, absorbed):
        within.notice(sentence)
    return absorbed


def lengths_and_noise(within: Within) -> tuple[Array, Array]:
    """For X and then y: each column's length before demeaning, and how much of it rounding alone could leave."""
    r = len(within.encoding.responses)
    lengths = np.sqrt(np.roll(within.squares, -r)[1:])
    precision = np.append(relative_precision(within.encoding), np.zeros(r))
    return lengths, np.maximum(precision, NOISE) * lengths


def _both_moments(rows: Rows, demean: Callable[[Rows], Rows]) -> tuple[Moments, Moments]:
    """The moments of the demeaned rows, and those of the responses as they were."""
    joint, r = rows.joint, rows.responses
    responses = Matrix(joint.vectors[: r + 1], np.roll(np.arange(r + 1), -1), joint.index, r + 1)
    before = Moments.of(replace(rows, joint=responses))
    return Moments.of(demean(rows), overwrite=True), before


def triangle_of(stream: RowStream, center: Array) -> Array:
    """An upper triangle with the weighted cross-products of [X y] - `center`, from a QR decomposition of the rows."""

    def summarise(rows: Rows) -> Array:
        columns = rows.joint.dense()[:, -len(center) :] - center
        weights = rows.total_weights
        return _triangle(columns if weights is None else columns * np.sqrt(weights)[:, None])

    return stream.reduce(summarise, lambda a, b: _triangle(np.vstack([a, b])))


def _triangle(A: Array) -> Array:
    return np.asarray(np.linalg.qr(A, mode="r"))


def solve_by_qr(R: Array, noise: Array, responses: int) -> Solution:
    """Least squares from a triangle with R'R = [X y]'W[X y], whose columns are known to within their `noise`."""
    p = R.shape[1] - responses
    R = R * (np.linalg.norm(R, axis=0) > noise)
    lengths = np.linalg.norm(R, axis=0)
    coef: Array
    r_inverse: Array
    null_space: Array
    T = _triangle(R)
    pivots = T.diagonal()[:p]
    has_all_pivots = len(pivots) == p and bool((np.abs(pivots) > noise[:p]).all())
    if has_all_pivots and is_clear_of_noise(noise[:p], inverse := np.linalg.inv(T[:p, :p])):
        estimable = np.ones(p, dtype=bool)
        r_inverse = inverse * np.sign(pivots)
        null_space = np.zeros((p, 0))
        coef = inverse @ T[:p, p:]
        residuals = T[p:, p:]
    else:
        basis = GramSchmidt(R[:, :p], noise[:p])
        estimable, r_inverse, null_space = basis.estimable, basis.r_inverse, basis.null_space
        coef, residuals = basis.regress(R[:, p:])
    is_exact = np.linalg.norm(residuals, axis=0) <= noise[p:] + noise[:p] @ np.abs(coef)
    residuals[:, is_exact] = 0
    return Solution(
        estimable=estimable,
        x_center=np.zeros(p),
        y_center=np.zeros(responses),
        r_inverse=r_inverse,
        coef=coef,
        null_space=null_space,
        residual_products=residuals.T @ residuals,
        total_squares=lengths[p:] ** 2,
        lengths=lengths[:p],
    )


def _effects(within: Within, solution: Solution) -> tuple[FactorEffects, ...]:
    components, cells = within.factors.components, within.cells
    is_split = bool(components) and bool(components[-1].any())
    values = within.effects(to_float(solution.coef)).tables
    redundancy = within.redundancy()
    of_X = slice(len(solution.y_center) + 1, None)
    return tuple(
        FactorEffects(
            values=values[text],
            rows=cells.by_level(f, cells.rows).astype(np.int64),
            component=components[f] if is_split else None,
            null_space=np.hstack([within.tables[f][:, of_X] @ solution.null_space, *redundancy[f : f + 1]]),
        )
        for f, text in enumerate(within.texts)
    )


def lost_columns(within: Within, solution: Solution) -> list[str]:
    """Sentences on the columns that the factors give, alone or with other columns."""
    encoding = within.encoding
    factors = listed(within.texts)
    lost = solution.lengths == 0
    names = [name for name, is_lost in zip(encoding.fixed.names, lost, strict=True) if is_lost]
    alone = f"{listed(names)} cannot be estimated: the effects of {factors} absorb {'them' if names[1:] else 'it'}."
    others = replace(
        solution, estimable=solution.estimable | lost, null_space=solution.null_space[:, ~lost[~solution.estimable]]
    )
    together = [f"{each[:-1]}, apart from the effects of {factors}." for each in dependencies(others, encoding)]
    return [alone, *together] if names else together


def _notices(within: Within, solution: Solution, absorbed: Absorbed) -> list[str]:
    factors = listed(within.texts)
    notices = []
    if singletons := within.factors.singletons:
        notices.append(
            f"Left out {counted(singletons, 'singleton')} from the row count and the errors: "
            f"a row alone in its level of {within.factors.any_of} is fitted exactly."
        )
    notices += lost_columns(within, solution)
    first = absorbed.effects[0]
    if first.component is not None:
        notices.append(
            f"The levels of {factors} form {first.component.max() + 1:,} sets that no row connects, "
            "so effects can be compared only within a set."
        )
    if first.null_space.shape[1] > solution.null_space.shape[1]:
        notices.append(f"The factors {factors} overlap, so their separate effects are one choice among many.")
    return notices
