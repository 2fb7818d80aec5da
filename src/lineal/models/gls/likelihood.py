"""The deviance, −2 log L, with β at its best, and its derivatives in θ.

It depends on the rows through log|V| and M = A'V⁻¹A, where A is X and then y. With Φ = (X'V⁻¹X)⁻¹ and e = (−β, 1), it
is log|V| + e'Me, to which REML adds −log|Φ|. Its derivative in M is T = ee', to which REML adds Φ.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gls.blocks import BlockCovariance, Derivatives, inverted, summed_products, times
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

    @property
    def eliminated(self) -> int:
        """How many of the stacks' columns, the first, are those of random effects."""
        return self.structure.width(len(self.structure.groupings)) - self.structure.width(self.within)


class Products:
    """M and log|V|, for given covariance matrices of the patterns and of the eliminated effects."""

    def __init__(self, likelihood: Likelihood, matrices: Sequence[Array], priors: Sequence[Array]) -> None:
        self.inverses: list[Array] = []
        self.solved: list[Array] = []  # F = V⁻¹A, for each block.
        self.log_determinant = self.inflation = 0.0
        width, w = likelihood.stacks[0].data.shape[2], likelihood.eliminated
        S: Array = np.zeros((len(likelihood.parents[0]) if likelihood.parents else 1, width, width))
        for stack, V in zip(likelihood.stacks, matrices, strict=True):
            inverse, logs = inverted(V)
            F = times(stack.by_block(inverse), stack.data)
            S[0, w:, w:] += stack.sign * summed_products(stack.data[..., w:], F[..., w:])  # Only their total matters.
            if w:
                S[:, :w] += stack.sign * summed(times(stack.data[..., :w].swapaxes(1, 2), F), stack.parent, len(S))
            self.log_determinant += stack.sign * float(stack.counts @ logs)
            self.inflation += float(stack.counts @ np.einsum("paa,paa->p", V, inverse))
            self.inverses.append(inverse)
            self.solved.append(F)
        S[:, w:, :w] = S[:, :w, w:].swapaxes(1, 2)
        self.inflation += S[0, -1, -1]
        S, added, self.steps = eliminate(S, priors, likelihood.parents)
        self.log_determinant += added
        self.M: Array = (S[0] + S[0].T) / 2


class Deviance:
    """The deviance at θ, less a constant. It raises LinAlgError where a covariance is not positive definite."""

    def __init__(self, likelihood: Likelihood, theta: Array) -> None:
        self.likelihood, self.theta = likelihood, theta
        structure = likelihood.structure
        self.blocks = [BlockCovariance(structure, theta, each, likelihood.within) for each in likelihood.stacks]
        self.priors = structure.priors(theta)[likelihood.within :] if likelihood.parents else []
        self.products = Products(likelihood, [each.V for each in self.blocks], self.priors)
        M = self.products.M
        factor = np.linalg.cholesky(M[:-1, :-1])
        self.root = np.linalg.inv(factor).T  # Φ is this times its transpose.
        self.residual = np.append(-self.root @ (M[-1, :-1] @ self.root), 1.0)
        restriction = 2 * np.log(factor.diagonal()).sum() if likelihood.reml else 0.0
        self.value = float(self.products.log_determinant + self.residual @ M @ self.residual + restriction)
        cancellation = float((M.diagonal()[:-1] / factor.diagonal() ** 2).sum())  # In the pivots of log|Φ|.
        self.rounding = 16 * EPSILON * (abs(self.value) + self.products.inflation + cancellation)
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
        stacks = [each._replace(data=less_fit(each.data, -e[:-1])) for each in self.likelihood.stacks]
        return Deviance(replace(self.likelihood, stacks=stacks, shift=self.shift), self.theta)

    @cached_property
    def gradient(self) -> Array:
        return self.gradient_for(self.moment_root) if self.likelihood.parents else self._by_formula[0]

    @cached_property
    def moment_root(self) -> Array:
        """A root of T: that of Φ, which is zero under ML, and then e."""
        root = np.zeros(self.products.M.shape)
        if self.likelihood.reml:
            root[:-1, :-1] = self.root
        root[:, -1] = self.residual
        return root

    def gradient_for(self, root: Array) -> Array:
        """The gradient of log|V| + tr(root'·M·root)."""
        likelihood = self.likelihood
        structure, gradient = likelihood.structure, np.zeros(len(self.theta))
        by_group: Array = (root @ root.T)[None]
        for f, (layer, products, parents) in reversed(list(enumerate(self.products.steps, likelihood.within))):
            later, U = by_group[parents], products[:, :, layer.width :]
            in_prior = (products[:, :, : layer.width] - U @ later @ U.swapaxes(1, 2)).sum(axis=0)
            gradient += np.tensordot(structure.prior_slopes(self.theta, f), in_prior, 2)
            by_group = layer.joint_moments(later)
        for block, (expected, observed) in zip(self.blocks, self._weights(root, by_group), strict=True):
            gradient += Derivatives(block).gradient(expected - observed)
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
        steps = [each.along(direction) for each in self._derivatives]
        structure = self.likelihood.structure
        eliminated = range(self.likelihood.within, len(structure.groupings))
        moves = [np.tensordot(direction, structure.prior_slopes(self.theta, f), 1) for f in eliminated]

        def moved(sign: int) -> Array:
            matrices = [block.V + sign * step for block, step in zip(self.blocks, steps, strict=True)]
            priors = [prior + sign * move for prior, move in zip(self.priors, moves, strict=True)]
            return Products(self.likelihood, matrices, priors).M

        return moved(1), moved(-1)

    @cached_property
    def _derivatives(self) -> list[Derivatives]:
        return [Derivatives(block) for block in self.blocks]

    def _weights(self, root: Array, by_group: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """For each stack's patterns, ΣV⁻¹ and ΣFTF'. Their difference is the deviance's derivative in V.

        T has this `root`. With eliminated effects it has rows for them too, which are given `by_group`.
        """
        w = self.likelihood.eliminated
        for stack, inverse, F in zip(self.likelihood.stacks, self.products.inverses, self.products.solved, strict=True):
            weighted = times(F[..., w:], root)
            observed = stack.by_pattern(times(weighted, weighted.swapaxes(1, 2)))
            if w and by_group is not None:
                rows = by_group[:, :w] * np.where(np.arange(F.shape[2]) < w, 0.5, 1)
                half = stack.by_pattern(times(F[..., :w], times(rows[stack.parent], F.swapaxes(1, 2))))
                observed = observed + half + half.swapaxes(1, 2)
            yield stack.sign * stack.counts[:, None, None] * inverse, stack.sign * observed

    @cached_property
    def _second_order(self) -> tuple[Array, Array]:
        hessian, changes = self._by_differences() if self.likelihood.parents else self._by_formula[1:]
        return (hessian + hessian.T) / 2, changes

    @cached_property
    def _by_formula(self) -> tuple[Array, Array, Array]:
        """The gradient, the Hessian of Lindstrom and Bates (1988) and the `changes`, summed by pattern."""
        count, products = len(self.theta), self.products
        gradient, hessian, changes = np.zeros(count), np.zeros((count, count)), np.zeros((count, *products.M.shape))
        weights = self._weights(self.moment_root)
        for stack, block, inverse, F in zip(
            self.likelihood.stacks, self.blocks, products.inverses, products.solved, strict=True
        ):
            derivatives, (expected, observed) = Derivatives(block), next(weights)
            gradient += derivatives.gradient(expected - observed)
            hessian += derivatives.curvature(expected - observed) + derivatives.traces(inverse, 2 * observed - expected)
            changes -= stack.sign * derivatives.quadratic_forms(F)
        shifts = (changes @ self.residual)[:, :-1] @ self.root
        hessian -= 2 * shifts @ shifts.T
        if self.likelihood.reml:
            whitened = (self.root.T @ changes[:, :-1, :-1] @ self.root).reshape(count, -1)
            hessian -= whitened @ whitened.T
        return gradient, hessian, changes

    def _by_differences(self) -> tuple[Array, Array]:
        """Central differences of the exact gradient, where some effects have been eliminated."""
        hessian, changes = [], []
        for step in np.diag(_STEP * self.likelihood.structure.sizes(self.theta)):
            above, below = (Deviance(self.likelihood, self.theta + sign * step) for sign in (1, -1))
            hessian.append((above.gradient - below.gradient) / (2 * step.sum()))
            changes.append((above.products.M - below.products.M) / (2 * step.sum()))
        return np.array(hessian), np.array(changes)


def less_fit(columns: Array, coef: Array) -> Array:
    """The columns, which end with X and y, with y − X·coef in place of y."""
    columns = columns.copy("K")
    columns[..., -1] -= columns[..., -1 - len(coef) : -1] @ coef
    return columns
