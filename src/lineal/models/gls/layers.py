"""Eliminating the random effects of large groups from their cross-products, a grouping at a time from the inside out.

For each group, S = [Z A]'V⁻¹[Z A] under the covariance V of what lies within. Adding ZGZ' to V leaves, by Woodbury's
identity, the cross-products A'V⁻¹A − A'V⁻¹Z·N·Z'V⁻¹A, where N = (G⁻¹ + Z'V⁻¹Z)⁻¹.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes
from lineal.schema import saved


@saved("gls.layer", "prior covariance regression")
@dataclass(frozen=True, eq=False)
class Layer:
    """What the rows say of one grouping's effects, given the coefficients of the later columns."""

    prior: Array  # G.
    covariance: Array  # N, for each group.
    regression: Array  # N·Z'V⁻¹A, for each group: the effects that would best fit each later column.

    @property
    def width(self) -> int:
        return len(self.prior)

    @staticmethod
    def joined(parts: Sequence[tuple[Codes, Layer]], size: int) -> Layer:
        """One layer in the order of the groups' codes, from layers of some groups each. The rest are as new groups."""
        first = parts[0][1]
        covariance, regression = np.tile(first.prior, (size, 1, 1)), np.zeros((size, *first.regression.shape[1:]))
        for codes, layer in parts:
            covariance[codes], regression[codes] = layer.covariance, layer.regression
        return Layer(first.prior, covariance, regression)

    def eliminate(self, columns: Array, groups: Codes) -> tuple[Array, Array]:
        """The rows' later columns less what their groups' effects fit, and the variance that those effects add."""
        z, later = columns[:, : self.width], columns[:, self.width :]
        is_known = groups != UNSEEN
        fitted = sum(self.regression[groups, a] * (z[:, a] * is_known)[:, None] for a in range(self.width))
        covariance = np.where(is_known[:, None, None], self.covariance[groups], self.prior)
        return later - fitted, np.einsum("na,nab,nb->n", z, covariance, z)

    def joint_moments(self, later: Array) -> Array:
        """From the second moments of the later columns' coefficients, those of them and the effects together."""
        w, B = self.width, self.regression
        moments = np.empty((len(B), w + B.shape[2], w + B.shape[2]))
        moments[:, w:, w:] = later
        moments[:, :w, w:] = -B @ later
        moments[:, w:, :w] = moments[:, :w, w:].swapaxes(1, 2)
        moments[:, :w, :w] = self.covariance - moments[:, :w, w:] @ B.swapaxes(1, 2)
        return moments


class Elimination(NamedTuple):
    """A layer, with Z'V⁻¹[Z A] for each group under the covariance that includes it."""

    layer: Layer
    products: Array
    parents: Codes


def eliminate(S: Array, priors: Sequence[Array], parents: Sequence[Codes]) -> tuple[Array, float, list[Elimination]]:
    """The cross-products that are left in the end, what the effects add to log|V|, and each grouping's layer.

    `parents` give each group's place in the next grouping. Those of the last give the place of its result.
    """
    log_determinant, steps = 0.0, []
    for G, parent in zip(priors, parents, strict=True):
        w = len(G)
        growth = np.eye(w) + G @ S[:, :w, :w]
        signs, logs = np.linalg.slogdet(growth)
        if not (signs > 0).all():
            raise np.linalg.LinAlgError
        log_determinant += logs.sum()
        shrinkage = np.linalg.inv(growth)
        N = shrinkage @ G
        B = N @ S[:, :w, w:]
        steps.append(Elimination(Layer(G, N, B), shrinkage.swapaxes(1, 2) @ S[:, :w], parent))
        S = summed(S[:, w:, w:] - S[:, w:, :w] @ B, parent, parent.max() + 1)
    return S, log_determinant, steps


def summed(matrices: Array, groups: Codes, size: int) -> Array:
    """The sum of the matrices in each of so many groups."""
    if size == 1:
        return matrices.sum(axis=0, keepdims=True)
    sums = [np.bincount(groups, matrices[:, a, b], size) for a, b in np.ndindex(matrices.shape[1:])]
    return np.array(sums, dtype=float).T.reshape(size, *matrices.shape[1:])
