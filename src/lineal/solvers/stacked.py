"""Least squares for every member of a stack at once, in float64 or in double-double arithmetic, as its moments are.

The member is the last axis of every array here, so that each step of the elimination is one long vector operation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.syntax import Call
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.numerics.double_double import DoubleDouble, Real, to_double_double, to_float
from lineal.solvers.moments import GREATEST_SQUARE, LEAST_SQUARE
from lineal.solvers.rank import CLEAR, EXTENDED_FLOOR
from lineal.solvers.rounding import exact_relatives, products, relative_precision
from lineal.solvers.solution import Solution
from lineal.solvers.stacked_moments import Stack

_TOLERANCE = 1e-10
_EXTENDED_EPSILON = 2.0**-104


@dataclass(frozen=True, eq=False)
class Solutions:
    """The fields of a `Solution` for each member of a stack. Only those of the `accurate` members may be used.

    All have the columns of a fit to all rows, and `has_column` says which of them a fit to one member would have. The
    first `rank` columns of `r_inverse` are the member's, and the rest are zero.
    """

    accurate: Mask
    has_column: Mask
    estimable: Mask
    rank: Codes
    x_center: Array
    y_center: Array
    r_inverse: Real
    coef: Real
    effects: Array  # The responses in the orthonormal basis, so that `coef` is `r_inverse` times these.
    null_space: Array  # Its column j is zero if column j of X is estimable.
    residual_products: Array
    total_squares: Array
    lengths: Array

    @staticmethod
    @np.errstate(all="ignore")
    def of(stack: Stack, encoding: Encoding) -> Solutions:
        """Solve every member's normal equations, and bound the error of each.

        In float64, a column is left out only if it is constant or the rows are too few. Any other dependency makes the
        member inaccurate. Double-double moments can tell it, by the rule of `rank.py`.
        """
        p, intercept = encoding.fixed.width, encoding.fixed.intercept
        A, center, lengths = _systems(stack, intercept)
        is_extended = isinstance(A, DoubleDouble)
        squares = _diagonal(to_float(A)).copy()
        of_y = np.arange(p, len(A))
        total_squares = to_float(A[of_y, of_y] - A[0, p:] * A[0, p:] / A[0, 0]) if intercept else squares[p:]
        noise = relative_precision(encoding)[:, None] * lengths[:p]
        has_column, has_same_columns = _columns_alone(stack, encoding)

        estimable = has_column & (squares[:p] > 0)
        rank = np.zeros(len(stack), dtype=np.int64)

        def keeps(j: int) -> Mask:
            estimable[j] &= rank < stack.used
            if is_extended:
                estimable[j] &= _is_above_noise(to_float(A[j, : j + 1]), noise, squares, encoding)
            rank[:] += estimable[j]
            return estimable[j]

        pivots = eliminate(A, p, keeps)
        scales = 1 / (pivots.sqrt() if isinstance(pivots, DoubleDouble) else np.sqrt(pivots)) * (1.0 * estimable)
        effects = to_float(A[:p, p:]) * to_float(scales)[:, None]
        for j in range(p):
            A[j, j + 1 :] = 0  # That leaves the combinations.
        r_inverse = _rearranged(A[:p, :p] * scales[:, None], lambda each: each.swapaxes(0, 1))
        coef = _rearranged(-A[p:, :p], lambda each: each.swapaxes(0, 1))
        null_space = np.broadcast_to(0.0, r_inverse.shape)
        if not estimable.all():
            null_space = (to_float(A)[:p, :p] * (has_column & ~estimable)[:, None]).swapaxes(0, 1)
            order = np.argsort(~estimable, axis=0, kind="stable")
            r_inverse = _rearranged(r_inverse, lambda each: np.take_along_axis(each, order[None], axis=1))
            effects = np.take_along_axis(effects, order[:, None], axis=0)

        residual_products = to_float(A)[p:, p:]
        rss = _diagonal(residual_products)
        variances = np.einsum("ijg,ijg->ig", to_float(r_inverse), to_float(r_inverse))
        cancelled = squares[p:] + np.einsum("ig,irg->rg", squares[:p], np.square(to_float(coef)))
        rounding = np.square(EPSILON / 2 * lengths[p:])
        is_exact = (rank == stack.used) | (squares[p:] == 0)
        error = np.maximum(2, np.sqrt(stack.used) / 8)
        if is_extended:
            is_exact |= rss <= rounding + EXTENDED_FLOOR**2 * cancelled
            total_squares = np.where(total_squares > rounding, total_squares, 0)
            error = _EXTENDED_EPSILON * error
            accurate = rank > 0
        else:
            if (is_product := products(encoding)).any():  # These were rounded before they were centred.
                uncentred = np.where(estimable, lengths[:p] / np.sqrt(squares[:p]), 0)
                error = np.maximum(error, uncentred[is_product].max(axis=0) / 8)
            is_clear = ((squares[p:] == 0) | (np.where(is_exact, total_squares, rss) > 4 * rounding)).all(axis=0)
            error = EPSILON * error
            accurate = (rank > 0) & (is_clear | (stack.used == 1))
            accurate &= (noise * np.sqrt(variances)).sum(axis=0) <= CLEAR

        # As for one fit, the error of the cross-products grows by the condition number, or by cancellation in the RSS.
        condition = (variances * squares[:p]).sum(axis=0)
        growth = np.maximum(condition, np.where(is_exact, 0, cancelled / np.abs(rss)).max(axis=0))
        in_range = ((squares == 0) | ((squares > LEAST_SQUARE) & (squares < GREATEST_SQUARE))).all(axis=0)
        return Solutions(
            accurate=accurate & (error * growth <= _TOLERANCE) & in_range & has_same_columns,
            has_column=has_column,
            estimable=estimable,
            rank=rank,
            x_center=center[:p],
            y_center=center[p:],
            r_inverse=r_inverse,
            coef=coef,
            effects=effects,
            null_space=null_space,
            residual_products=residual_products * ~is_exact * ~is_exact[:, None],
            total_squares=total_squares,
            lengths=lengths[:p],
        )

    @property
    def rss(self) -> Array:
        return _diagonal(self.residual_products)

    @cached_property
    def directions(self) -> Array:
        """`r_inverse` for the estimates as they are reported."""
        return self.at_zero(self.r_inverse)

    @np.errstate(all="ignore")
    def at_zero(self, centred: Real, y_center: Array | float = 0.0) -> Array:
        """Coefficients, or a root of their covariance, with the intercept at zero and not at the centre."""
        raw = to_float(centred).copy()
        raw[0] = to_float(centred[0] + y_center - inner(centred, self.x_center[:, None]))
        return raw

    def solution(self, k: int) -> Solution:
        """One member's solution, in its own columns."""
        own = self.has_column[:, k]
        return Solution(
            estimable=self.estimable[own, k],
            x_center=self.x_center[own, k],
            y_center=self.y_center[:, k],
            r_inverse=self.r_inverse[:, : self.rank[k], k][own],
            coef=self.coef[:, :, k][own],
            null_space=self.null_space[:, own & ~self.estimable[:, k], k][own],
            residual_products=self.residual_products[:, :, k],
            total_squares=self.total_squares[:, k],
            lengths=self.lengths[own, k],
        )


def eliminate(A: Any, p: int, keeps: Callable[[int], Mask]) -> Real:
    """Gaussian elimination of the first `p` columns of symmetric matrices, in place. It returns the pivots.

    Row j then starts with the combination of the columns that is column j's residual on the earlier ones. Its pivot is
    that residual's squared length. The last rows start with -β and end with the residuals' cross-products.

    `keeps(j)` is asked when row j is ready, with its pivot on the diagonal. A column left out gets a pivot of 1.
    """
    pivots: Real = A[0, :p].copy()
    for j in range(p):
        kept = 1.0 * keeps(j)
        pivots[j] = A[j, j] * kept + (1 - kept)
        A[j, j] = 1
        multipliers = A[j, j + 1 :] * (1 / pivots[j] * kept)
        A[j + 1 :, j] = 0
        A[j + 1 :] -= multipliers[:, None] * A[j]
    return pivots


def inner(a: Real, b: Real) -> Any:
    """The sum of products along the first axis."""
    if isinstance(a, DoubleDouble) or isinstance(b, DoubleDouble):
        return (to_double_double(a) * b).sum()
    return np.einsum("i...,i...->...", a, b)


def _systems(stack: Stack, intercept: bool) -> tuple[Real, Array, Array]:
    """What `Moments.system` gives, for every member at once."""
    gram = _rearranged(stack.gram, lambda each: each.transpose(1, 2, 0).copy())
    shift = stack.shift.T.copy()
    half = gram[0] + shift * gram[0, 0] * 0.5
    lengths = np.sqrt(np.maximum(_diagonal(to_float(gram)) + 2 * shift * to_float(half), 0))
    if intercept:
        return gram, shift, lengths
    gram = gram[1:, 1:] + shift[1:, None] * half[None, 1:] + half[1:, None] * shift[None, 1:]
    return gram, np.zeros_like(shift[1:]), lengths[1:]


def _columns_alone(stack: Stack, encoding: Encoding) -> tuple[Mask, Mask]:
    """Which columns a fit to each member alone would have, and whether it would have no others.

    It lacks those of the levels that the member lacks, and takes the first of its own as the baseline.
    """
    has_column = np.ones((encoding.fixed.width, len(stack)), dtype=bool)
    has_same_columns = np.ones(len(stack), dtype=bool)
    for block in encoding.fixed.blocks if stack.levels else ():
        cells = np.ones((1, len(stack)), dtype=bool)
        for variable in block.variables:
            own = np.ones((variable.width, len(stack)), dtype=bool)
            if variable.levels is not None:
                own = stack.levels[variable.node.text].T
                if isinstance(variable.node, Call) and variable.node.keywords:  # It chooses its baseline itself.
                    has_same_columns &= own.all(axis=0)
                if variable.contrast:
                    own = (own & (own.cumsum(axis=0) > 1))[variable.contrast :]
            cells = (own[:, None] & cells).reshape(-1, len(stack))
        has_column[block.columns] = cells
    return has_column, has_same_columns


def _is_above_noise(row: Array, noise: Array, squares: Array, encoding: Encoding) -> Mask:
    """Whether a column's residual is longer than rounding explains. `row` is its combination, then its pivot."""
    j = len(row) - 1
    sizes = np.abs(row)
    sizes[j] = 1
    noise, scales = noise[: j + 1], np.sqrt(squares[: j + 1])
    bound = inner(sizes, noise)
    unrelated = inner(sizes, noise * ~exact_relatives(encoding, j)[: j + 1, None])
    bound = np.where(bound > 1e-13 * scales[j], unrelated, bound) + EXTENDED_FLOOR * inner(sizes, scales)
    return np.asarray(row[j] > np.square(bound))


def _rearranged(values: Real, rearrange: Callable[[Array], Array]) -> Real:
    if isinstance(values, DoubleDouble):
        return DoubleDouble(rearrange(values.high), rearrange(values.low))
    return rearrange(values)


def _diagonal(matrices: Array) -> Array:
    return matrices.diagonal().T
