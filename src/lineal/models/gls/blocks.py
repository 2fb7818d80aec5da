"""The covariance matrices of a stack's patterns, with their derivatives in θ."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from lineal.models.gls.patterns import Stack
from lineal.models.gls.structure import Structure, cholesky_factor, root_slopes, triangle
from lineal.models.mixed.likelihood import kronecker_traces
from lineal.numerics.arrays import Array


class _Factor(NamedTuple):
    """A part of V that is Z·root·root'·Z' between the rows that are in the `same` group."""

    part: slice
    Z: Array
    root: Array
    same: Array | None  # None if all rows of a block are.


class BlockCovariance:
    """V for each pattern, with the effects of the first `groupings` random groupings. Arrays begin with the pattern."""

    def __init__(self, structure: Structure, theta: Array, stack: Stack, groupings: int) -> None:
        self.structure, self.theta, self.stack, self.groupings = structure, theta, stack, groupings
        patterns = stack.patterns
        self.residual = _within(self.same(0), structure.residual_covariance(theta, patterns, stack.distance))
        self.V = self.residual.copy("K")
        np.einsum("paa->pa", self.V)[...] += patterns.is_padding
        each = zip(structure.random, structure.parts[2:], structure.effect_columns, strict=True)
        self.random = [
            _Factor(part, patterns.columns[..., at], cholesky_factor(theta[part]), self.same(effects.grouping + 1))
            for effects, part, at in each
            if effects.grouping < groupings
        ]
        for _, Z, root, same in self.random:
            scaled = times(Z, root)
            self.V += _within(same, times(scaled, scaled.swapaxes(1, 2)))

    @property
    def total_variance(self) -> float:
        """The sum over the stack's rows of their residual variance at a weight of 1."""
        patterns = self.stack.patterns
        weights = np.where(patterns.is_padding, 0, np.exp(patterns.log_weight))
        return self.stack.sign * float(np.einsum("p,paa,pa->", self.stack.counts, self.residual, weights))

    def same(self, level: int) -> Array | None:
        """Which pairs of rows share a group at this level, or None if all do."""
        codes = self.stack.patterns.groups[..., level]
        if level >= self.groupings or (codes == codes[:, :1]).all():
            return None
        return np.asarray(codes[..., None] == codes[:, None])


class Derivatives:
    """The derivatives Vᵢ = ∂V/∂θᵢ of a stack's matrices.

    Those in a factor that spans its block are Z·Dᵢ·Z' with one Dᵢ for all patterns, and are never formed. The others,
    for the parameters at `formed`, are the `slopes`: patterns × parameters × rows × rows.
    """

    def __init__(self, block: BlockCovariance) -> None:
        structure, theta, patterns = block.structure, block.theta, block.stack.patterns
        self.structure, self.theta, self.stack = structure, theta, block.stack
        sd, own, self.factors = structure.sd(theta, patterns), structure.parts[1], block.random
        self.loadings = structure.loadings(patterns)
        by_row = self.loadings.swapaxes(1, 2)
        order = _order(block.V)
        slopes = [block.residual[:, None] * np.add(by_row[..., None], by_row[..., None, :], order=order)]
        if structure.correlation:
            self.sd_products = _within(block.same(0), np.multiply(sd[..., None], sd[:, None], order=order))
            each = structure.correlation.slopes(theta[own], self.stack.distance)
            slopes.append((each * self.sd_products).swapaxes(0, 1))
        elif structure.kind == "us":
            Z = (patterns.time[..., None] == np.arange(structure.times)) * sd[..., None]
            self.factors = [_Factor(own, Z, cholesky_factor(theta[own]), block.same(0)), *block.random]
        self.formed = list(range(own.stop if structure.correlation else own.start))
        self.spanning: list[tuple[slice, Array, Array]] = []
        for part, Z, root, same in self.factors:
            if same is None:
                self.spanning.append((part, Z, root_slopes(root)))
            else:
                self.formed += range(part.start, part.stop)
                slopes.append(Z[:, None] @ root_slopes(root) @ Z.swapaxes(1, 2)[:, None] * same[:, None])
        self.slopes = np.empty((len(sd), len(self.formed), *block.V.shape[1:]), order=order)
        np.concatenate(slopes, axis=1, out=self.slopes)

    def along(self, direction: Array) -> Array:
        """Σ directionᵢ·Vᵢ."""
        total = np.tensordot(self.slopes, direction[self.formed], (1, 0))
        for part, Z, D in self.spanning:
            total += Z @ np.tensordot(direction[part], D, 1) @ Z.swapaxes(1, 2)
        return total

    def gradient(self, weights: Array) -> Array:
        """The gradient of Σ tr(weights·V), for symmetric weights."""
        gradient = np.zeros(len(self.theta))
        gradient[self.formed] = np.einsum("pqab,pab->q", self.slopes, weights)
        for part, Z, D in self.spanning:
            gradient[part] = _flat(D) @ _projected(Z, weights).ravel()
        return gradient

    def curvature(self, weights: Array) -> Array:
        """The Hessian of Σ tr(weights·V)."""
        structure, (of_sd, own) = self.structure, self.structure.parts[:2]
        hessian = np.zeros((len(self.theta), len(self.theta)))
        if of_sd.stop:  # A log SD scales its rows and columns of the residuals' part, and so of that part's slopes.
            loadings, residual = self.loadings, [i for i in self.formed if i < own.stop]
            by_row = np.einsum("pqab,pab->paq", self.slopes[:, : len(residual)], weights)
            hessian[residual, of_sd] = 2 * summed_products(by_row, loadings)
            for part, Z, D in self.spanning:
                if part == own:
                    each = np.einsum("pak,pai,paj->kij", loadings, Z, weights @ Z, optimize=True)
                    hessian[own, of_sd] = 2 * _flat(D) @ _flat(each).T
            hessian[of_sd, own] = hessian[own, of_sd].T
        if structure.correlation:
            each = weights * self.sd_products
            hessian[own, own] = structure.correlation.curvature(self.theta[own], self.stack.distance, each)
        for part, Z, root, same in self.factors:
            a, b = triangle(len(root))
            hessian[part, part] = 2 * _projected(Z, _within(same, weights))[a[:, None], a] * (b[:, None] == b)
        return hessian

    def traces(self, left: Array, right: Array) -> Array:
        """Σ tr(Vᵢ·left·Vⱼ·right) over the patterns, for each pair of parameters and symmetric `left` and `right`."""
        result, formed = np.zeros((len(self.theta), len(self.theta))), np.array(self.formed, dtype=int)
        between = times(times(left[:, None], self.slopes), right[:, None])
        result[formed[:, None], formed] = summed_products(np.moveaxis(between, 1, 3), np.moveaxis(self.slopes, 1, 3))
        for k, (part, Z, D) in enumerate(self.spanning):
            projected = (Z.swapaxes(1, 2)[:, None] @ between @ Z[:, None]).sum(axis=0)
            result[formed, part] = _flat(projected) @ _flat(D).T
            result[part, formed] = result[formed, part].T
            for later, Y, E in self.spanning[k:]:
                result[part, later] = kronecker_traces(D, Z.swapaxes(1, 2) @ left @ Y, E, Z.swapaxes(1, 2) @ right @ Y)
                result[later, part] = result[part, later].T
        return result

    def quadratic_forms(self, F: Array) -> Array:
        """Σ F'VᵢF over the blocks, for each parameter."""
        width = F.shape[2]
        forms = np.zeros((len(self.theta), width, width))
        for k, i in enumerate(self.formed):
            forms[i] = summed_products(F, times(self.stack.by_block(self.slopes[:, k]), F))
        for part, Z, D in self.spanning:
            U = _flat(times(self.stack.by_block(Z.swapaxes(1, 2)), F))
            forms[part] = np.tensordot(D, (U.T @ U).reshape(D.shape[1], width, -1, width), ((1, 2), (0, 2)))
        return forms


def times(left: Array, right: Array) -> Array:
    """`left @ right` for a stack of matrices and another, or a single one. A stack in Fortran's order stays so."""
    order = _order(left, right)
    if right.ndim == 2:
        tall = left.reshape(-1, len(right), order=order)
        return ((right.T @ tall.T).T if order == "F" else tall @ right).reshape(*left.shape[:-1], -1, order=order)
    if order == "F" or left.shape[-1] == 1:
        return np.asarray(np.einsum("...ab,...bc->...ac", left, right, order=order))
    return left @ right


def summed_products(left: Array, right: Array) -> Array:
    """Σ left'·right over the matrices of two stacks."""
    rows, order = math.prod(left.shape[:-1]), _order(left, right)
    return left.reshape(rows, -1, order=order).T @ right.reshape(rows, -1, order=order)


def inverted(V: Array) -> tuple[Array, Array]:
    """Each matrix's inverse and the log of its determinant. It raises LinAlgError unless all are positive definite."""
    if V.shape[-1] > 2:
        logs = 2 * np.log(np.linalg.cholesky(V).diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.linalg.inv(V), logs
    is_single = V.shape[-1] == 1
    determinant = V[:, 0, 0] if is_single else V[:, 0, 0] * V[:, 1, 1] - V[:, 0, 1] ** 2
    if not (determinant > 0).all():
        raise np.linalg.LinAlgError
    inverse = np.divide(1.0 if is_single else V[:, ::-1, ::-1], determinant[:, None, None], order="F")
    if not is_single:
        inverse[:, 0, 1] = inverse[:, 1, 0] = -inverse[:, 0, 1]
    return inverse, np.log(determinant)


def _within(same: Array | None, matrices: Array) -> Array:
    return matrices if same is None else matrices * same


def _projected(Z: Array, weights: Array) -> Array:
    """Σ Z'·weights·Z."""
    return summed_products(Z, times(weights, Z))


def _flat(stack: Array) -> Array:
    return stack.reshape(len(stack), math.prod(stack.shape[1:]))


def _order(*stacks: Array) -> Literal["C", "F"]:
    """Fortran's order, if any of these has its matrices side by side in memory."""
    return "F" if any(each.ndim > 2 and len(each) > 1 and each.strides[0] == each.itemsize for each in stacks) else "C"
