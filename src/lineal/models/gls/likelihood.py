"""The deviance, −2 log L, with β at its best, and its derivatives in θ.

It depends on the rows through log|V| and M = A'V⁻¹A, where A is X and then y. With Φ = (X'V⁻¹X)⁻¹ and e = (−β, 1), it
is log|V| + e'Me, to which REML adds −log|Φ|. Its derivative in M is T = ee', to which REML adds Φ.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gls.blocks import BlockCovariance, inverted, times
from lineal.models.gls.layers import eliminate, summed
from lineal.models.gls.patterns import Stack
from lineal.models.gls.structure import Structure
from lineal.numerics.arrays import EPSILON, Array, Codes

_STEP = 1e-4
_MOST_CANCELLATION = 1e3


@dataclass(frozen=True, eq=False)
class Likelihood:
    structure: Structure
    stacks: Sequence[Stack]
    within: int  # How many random groupings lie within the blocks.
    parents: Sequence[Codes]  # For each other grouping, the group that encloses each of its own.
    reml: bool
    shift: Array | float = 0.0  # The coefficients whose fit has been taken from y, beyond those of least squares.


class Products:
    """M and log|V|, for given covariance matrices of the patterns and of the eliminated effects."""

    def __init__(self, likelihood: Likelihood, matrices: Sequence[Array], priors: Sequence[Array]) -> None:
        self.inverses: list[Array] = []
        self.solved: list[Array] = []  # F = V⁻¹A, for each block.
        self.log_determinant = self.inflation = 0.0
        width = likelihood.stacks[0].data.shape[2]
        S: Array = np.zeros((len(likelihood.parents[0]) if likelihood.parents else 1, width, width))
        for stack, V in zip(likelihood.stacks, matrices, strict=True):
            inverse, logs = inverted(V)
            F = times(inverse[stack.pattern], stack.data)
            if likelihood.parents:
                S += stack.sign * summed(times(stack.data.swapaxes(1, 2), F), stack.parent, len(S))
            else:
                S += stack.sign * (stack.data.reshape(-1, width).T @ F.reshape(-1, width))
            self.log_determinant += stack.sign * float(stack.counts @ logs)
            self.inflation += float(stack.counts @ np.einsum("paa,paa->p", V, inverse))
            self.inverses.append(inverse)
            self.solved.append(F)
        self.inflation += np.einsum("gaa->", S[:, -1:, -1:])
        S, added, self.steps = eliminate(S, priors, likelihood.parents)
        self.log_determinant += added
        self.M: Array = (S[0] + S[0].T) / 2


class Deviance:
    """The deviance at θ, less a constant. It raises LinAlgError where a covariance is not positive definite."""

    def __init__(self, likelihood: Likelihood, theta: Array) -> None:
        self.likelihood, self.theta = likelihood, theta
        structure = likelihood.structure
        self.blocks = [
            BlockCovariance(structure, theta, each.patterns, likelihood.within) for each in likelihood.stacks
        ]
        self.priors = structure.priors(theta)[likelihood.within :] if likelihood.parents else []
        self.products = Products(likelihood, [each.V for each in self.blocks], self.priors)
        M = self.products.M
        factor = np.linalg.cholesky(M[:-1, :-1])
        self.root = np.linalg.inv(factor).T  # Φ is this times its transpose.
        self.residual = np.append(-self.root @ (M[-1, :-1] @ self.root), 1.0)
        restriction = 2 * np.log(factor.diagonal()).sum() if likelihood.reml else 0.0
        self.value = float(self.products.log_determinant + self.residual @ M @ self.residual + restriction)
        self.rounding = 16 * EPSILON * (abs(self.value) + self.products.inflation)
        if not np.isfinite(self.value):
            raise np.linalg.LinAlgError

    @property
    def shift(self) -> Array:
        """β, less the coefficients of least squares."""
        return self.likelihood.shift - self.residual[:-1]

    def recentred(self) -> Deviance:
        """The same point, with its own residual as y if the earlier y was so much larger that e'Me loses digits.

        That happens where some rows are far more precise than others, and least squares fits them badly.
        """
        M, e = self.products.M, self.residual
        if M[-1, -1] < _MOST_CANCELLATION * (e @ M @ e):
            return self
        stacks = [
            each._replace(data=np.dstack([each.data[..., :-1], each.data[..., -len(e) :] @ e]))
            for each in self.likelihood.stacks
        ]
        return Deviance(replace(self.likelihood, stacks=stacks, shift=self.shift), self.theta)

    @cached_property
    def covariance(self) -> Array:
        """Φ, with a last row and column of zeros for y."""
        return np.pad(self.root @ self.root.T, (0, 1))

    @cached_property
    def gradient(self) -> Array:
        return self.gradient_for(self._moments)

    def gradient_for(self, moments: Array) -> Array:
        """The gradient of log|V| + tr(moments·M)."""
        likelihood = self.likelihood
        structure, gradient = likelihood.structure, np.zeros(len(self.theta))
        by_group = moments[None]
        for f, (layer, products, parents) in reversed(list(enumerate(self.products.steps, likelihood.within))):
            later, U = by_group[parents], products[:, :, layer.width :]
            in_prior = (products[:, :, : layer.width] - U @ later @ U.swapaxes(1, 2)).sum(axis=0)
            gradient += np.tensordot(structure.prior_slopes(self.theta, f), in_prior, 2)
            by_group = layer.spread(later)
        for block, (expected, observed) in zip(self.blocks, self._weights(by_group), strict=True):
            gradient += block.gradient(expected - observed)
        return gradient

    @property
    def hessian(self) -> Array:
        return self._second_order[0]

    @property
    def changes(self) -> Array:
        """∂M/∂θ."""
        return self._second_order[1]

    def products_along(self, direction: Array) -> tuple[Array, Array]:
        """M where V has moved in a straight line, by its derivative along this direction, forwards and backwards."""
        steps = [np.tensordot(slopes, direction, (1, 0)) for slopes in self._slopes]
        structure = self.likelihood.structure
        eliminated = range(self.likelihood.within, len(structure.groupings))
        moves = [np.tensordot(direction, structure.prior_slopes(self.theta, f), 1) for f in eliminated]

        def moved(sign: int) -> Array:
            matrices = [block.V + sign * step for block, step in zip(self.blocks, steps, strict=True)]
            priors = [prior + sign * move for prior, move in zip(self.priors, moves, strict=True)]
            return Products(self.likelihood, matrices, priors).M

        return moved(1), moved(-1)

    @cached_property
    def _slopes(self) -> list[Array]:
        return [block.slopes() for block in self.blocks]

    @cached_property
    def _moments(self) -> Array:
        return np.outer(self.residual, self.residual) + self.likelihood.reml * self.covariance

    def _weights(self, moments: Array) -> Iterator[tuple[Array, Array]]:
        """For each stack's patterns, ΣV⁻¹ and ΣFTF'. Their difference is the deviance's derivative in V."""
        for stack, inverse, F in zip(self.likelihood.stacks, self.products.inverses, self.products.solved, strict=True):
            if len(moments) == 1:
                weighted = (F.reshape(-1, F.shape[2]) @ moments[0]).reshape(F.shape)
            else:
                weighted = F @ moments[stack.parent]
            observed = stack.by_pattern(weighted @ F.swapaxes(1, 2))
            yield stack.sign * stack.counts[:, None, None] * inverse, stack.sign * observed

    @cached_property
    def _second_order(self) -> tuple[Array, Array]:
        hessian, changes = self._by_differences() if self.likelihood.parents else self._by_formula()
        return (hessian + hessian.T) / 2, changes

    def _by_formula(self) -> tuple[Array, Array]:
        """The second derivatives of Lindstrom and Bates (1988), summed by pattern."""
        count, products = len(self.theta), self.products
        hessian, changes = np.zeros((count, count)), np.zeros((count, *products.M.shape))
        each = (
            self.likelihood.stacks,
            self.blocks,
            products.inverses,
            products.solved,
            self._weights(self._moments[None]),
        )
        for stack, block, inverse, F, (expected, observed) in zip(*each, strict=True):
            slopes = block.slopes()
            hessian += block.curvature(expected - observed, slopes)
            hessian += traces(slopes, inverse, 2 * observed - expected)
            changes -= stack.sign * block.quadratic_forms(F, stack.pattern, slopes)
        shifts = (changes @ self.residual)[:, :-1] @ self.root
        hessian -= 2 * shifts @ shifts.T
        if self.likelihood.reml:
            whitened = (self.root.T @ changes[:, :-1, :-1] @ self.root).reshape(count, -1)
            hessian -= whitened @ whitened.T
        return hessian, changes

    def _by_differences(self) -> tuple[Array, Array]:
        """Central differences of the exact gradient, where some effects have been eliminated."""
        hessian, changes = [], []
        for step in np.diag(_STEP * self.likelihood.structure.sizes(self.theta)):
            above, below = (Deviance(self.likelihood, self.theta + sign * step) for sign in (1, -1))
            hessian.append((above.gradient - below.gradient) / (2 * step.sum()))
            changes.append((above.products.M - below.products.M) / (2 * step.sum()))
        return np.array(hessian), np.array(changes)


def traces(slopes: Array, left: Array, right: Array) -> Array:
    """Σ tr(Vᵢ·left·Vⱼ·right) over the patterns, for each pair of parameters."""
    patterns, count, size, _ = slopes.shape
    tall = slopes.reshape(patterns, -1, size)
    first = times(tall, left).reshape(slopes.shape).swapaxes(0, 1)
    second = times(tall, right).reshape(slopes.shape).transpose(1, 0, 3, 2)
    return first.reshape(count, -1) @ second.reshape(count, -1).T
