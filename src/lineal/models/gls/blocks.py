"""The covariance matrices of a stack's patterns, with their derivatives in θ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure, cholesky_factor, root_slopes, triangle
from lineal.numerics.arrays import Array, Codes


class _Factor(NamedTuple):
    """A part of V that is Z·root·root'·Z' between the rows that are in the `same` group."""

    part: slice
    Z: Array
    root: Array
    same: Array | None  # None if all rows of a block are.


class BlockCovariance:
    """V for each pattern, with the effects of the first `groupings` random groupings. Arrays begin with the pattern."""

    def __init__(self, structure: Structure, theta: Array, patterns: Observations, groupings: int) -> None:
        self.structure, self.theta, self.patterns, self.groupings = structure, theta, patterns, groupings
        self.residual = _within(self._same(0), structure.residual_covariance(theta, patterns))
        self.V = self.residual
        for _, Z, root, same in self._random:
            scaled = Z @ root
            self.V = self.V + _within(same, scaled @ scaled.swapaxes(1, 2))

    def slopes(self) -> Array:
        """∂V/∂θ, as patterns × parameters × rows × rows."""
        structure, (count, size) = self.structure, self.patterns.time.shape
        slopes = np.zeros((count, structure.count, size, size))
        loadings = self._loadings.swapaxes(1, 2)
        slopes[:, structure.parts[0]] = self.residual[:, None] * (loadings[..., None] + loadings[..., None, :])
        if structure.correlation:
            each = structure.correlation.slopes(self.theta[structure.parts[1]], self._distance)
            slopes[:, structure.parts[1]] = (each * self._sd_products).swapaxes(0, 1)
        for part, Z, root, same in self._factors:
            a, b = triangle(len(root))
            half = Z.swapaxes(1, 2)[:, a, :, None] * (Z @ root).swapaxes(1, 2)[:, b, None, :]
            slopes[:, part] = _within(None if same is None else same[:, None], half + half.swapaxes(2, 3))
        return slopes

    def gradient(self, weights: Array) -> Array:
        """The gradient of Σ tr(weights·V), for symmetric weights."""
        structure, gradient = self.structure, np.zeros(self.structure.count)
        gradient[structure.parts[0]] = 2 * np.tensordot((weights * self.residual).sum(axis=2), self._loadings, 2)
        if structure.correlation:
            each = structure.correlation.slopes(self.theta[structure.parts[1]], self._distance)
            gradient[structure.parts[1]] = np.tensordot(each, weights * self._sd_products, 3)
        for factor in self._factors:
            gradient[factor.part] = 2 * (_projected(factor, weights) @ factor.root)[triangle(len(factor.root))]
        return gradient

    def curvature(self, weights: Array, slopes: Array) -> Array:
        """The Hessian of Σ tr(weights·V)."""
        structure = self.structure
        of_sd, of_correlation = structure.parts[:2]
        hessian = np.zeros((structure.count, structure.count))
        if of_sd.stop:
            by_row = np.einsum("pqab,pab->qpa", slopes[:, : of_correlation.stop], weights)
            hessian[: of_correlation.stop, of_sd] = 2 * np.tensordot(by_row, self._loadings, 2)
            hessian[of_sd, of_correlation] = hessian[of_correlation, of_sd].T
        if structure.correlation:
            hessian[of_correlation, of_correlation] = structure.correlation.curvature(
                self.theta[of_correlation], self._distance, weights * self._sd_products
            )
        for factor in self._factors:
            a, b = triangle(len(factor.root))
            hessian[factor.part, factor.part] = 2 * _projected(factor, weights)[a[:, None], a] * (b[:, None] == b)
        return hessian

    def quadratic_forms(self, F: Array, pattern: Codes, slopes: Array) -> Array:
        """Σ F'(∂V/∂θ)F over the blocks, for each parameter."""
        blocks, _, width = F.shape
        forms = np.zeros((self.structure.count, width, width))
        left = set(range(self.structure.parts[1].stop))
        for part, Z, root, same in self._factors:
            if same is None:  # The parameters of a factor share the cross-products of Z'F.
                U = (Z.swapaxes(1, 2)[pattern] @ F).reshape(blocks, -1)
                products = (U.T @ U).reshape(len(root), width, len(root), width)
                forms[part] = np.tensordot(root_slopes(root), products, ((1, 2), (0, 2)))
                left -= set(range(part.start, part.stop))
            else:
                left |= set(range(part.start, part.stop))
        for i in left:
            forms[i] = F.reshape(-1, width).T @ times(slopes[pattern, i], F).reshape(-1, width)
        return forms

    def _same(self, level: int) -> Array | None:
        codes = self.patterns.groups[..., level]
        if level >= self.groupings or (codes == codes[:, :1]).all():
            return None
        return np.asarray(codes[..., None] == codes[:, None])

    @cached_property
    def _random(self) -> list[_Factor]:
        structure = self.structure
        each = zip(structure.random, structure.parts[2:], structure.effect_columns, strict=True)
        return [
            _Factor(part, self.patterns.columns[..., at], cholesky_factor(self.theta[part]), self._same(x.grouping + 1))
            for x, part, at in each
            if x.grouping < self.groupings
        ]

    @cached_property
    def _factors(self) -> list[_Factor]:
        return [*self._unstructured(), *self._random]

    def _unstructured(self) -> Iterator[_Factor]:
        structure, patterns = self.structure, self.patterns
        if structure.kind == "us":
            Z = (patterns.time[..., None] == np.arange(structure.times)) * structure.sd(self.theta, patterns)[..., None]
            yield _Factor(structure.parts[1], Z, cholesky_factor(self.theta[structure.parts[1]]), self._same(0))

    @cached_property
    def _loadings(self) -> Array:
        return self.structure.loadings(self.patterns)

    @cached_property
    def _distance(self) -> Array:
        return self.structure.distance(self.patterns.time[..., None], self.patterns.time[:, None])

    @cached_property
    def _sd_products(self) -> Array:
        sd = self.structure.sd(self.theta, self.patterns)
        return _within(self._same(0), sd[..., None] * sd[:, None])


def times(left: Array, right: Array) -> Array:
    """`left @ right` for stacks of matrices, which is quicker written out where `left` has one column."""
    return left * right if left.shape[-1] == 1 else left @ right


def inverted(V: Array) -> tuple[Array, Array]:
    """Each matrix's inverse and the log of its determinant. It raises LinAlgError unless all are positive definite."""
    if V.shape[-1] > 2:
        logs = 2 * np.log(np.linalg.cholesky(V).diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.linalg.inv(V), logs
    is_single = V.shape[-1] == 1
    determinant = V[:, 0, 0] if is_single else V[:, 0, 0] * V[:, 1, 1] - V[:, 0, 1] ** 2
    if not (determinant > 0).all():
        raise np.linalg.LinAlgError
    adjugate = 1.0 if is_single else V[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    return adjugate / determinant[:, None, None], np.log(determinant)


def _within(same: Array | None, matrices: Array) -> Array:
    return matrices if same is None else matrices * same


def _projected(factor: _Factor, weights: Array) -> Array:
    """Σ Z'·weights·Z."""
    width = len(factor.root)
    return factor.Z.reshape(-1, width).T @ times(_within(factor.same, weights), factor.Z).reshape(-1, width)
