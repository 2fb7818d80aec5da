"""Henderson's mixed-model equations, in the form of Bates, Mächler, Bolker and Walker (2015).

With G = ΛΛ', the effects are b = Λu for spherical u, and the response has the covariance σ²V, where V = W⁻¹ + ZGZ'.
Everything follows from the sparse Cholesky factor of M = Λ'Z'WZΛ + I, and V is never formed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lineal.errors import listed
from lineal.lazy import cached_property
from lineal.models.mixed.group_products import CrossedProducts, GroupingFactor, GroupProducts
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.elimination import pattern_of
from lineal.numerics.sparse_cholesky import Cholesky, lapack
from lineal.runtime.memory import require_memory

ONE = np.broadcast_to(1.0, (1, 1))  # The axes of a 1 × 1 matrix.
_FLOOR = 1e-20  # Stands for an SD of zero. It only scales columns, so dividing by it later loses no digits.
_FAINT = 0.01  # Below this, 1 - M⁻¹ on the diagonal is summed directly rather than subtracted.
_COPIES = 5  # Of the factor: at two points, each with its inverse, and one to spare.


class MixedEquations:
    """The part of the equations that does not depend on G: the blocks of Z'WZ and their places in the factor."""

    def __init__(self, groupings: Sequence[GroupingFactor], products: GroupProducts) -> None:
        self.groupings = groupings
        self.bounds = [0, *accumulate(each.size * each.width for each in groupings)]
        diagonal_blocks = (
            CrossedProducts((f, f), np.broadcast_to(np.arange(values.shape[2]), (2, values.shape[2])), values)
            for f, values in enumerate(products.within)
        )
        self.blocks = [*diagonal_blocks, *products.cells]
        sizes = self.sizes = [each.size for each in groupings]
        nodes = np.array([0, *accumulate(sizes)])
        edges = [cells.codes + nodes[list(cells.between), None] for cells in products.cells]
        u, v = np.concatenate([np.empty((2, 0), dtype=np.int64), *edges], axis=1)
        self.pattern = pattern_of(
            np.repeat(np.arange(len(sizes)) == np.argmax(np.diff(self.bounds)), sizes),
            u,
            v,
            np.repeat([each.width for each in groupings], sizes),
            np.concatenate([self.indices(f, np.arange(size)).T.ravel() for f, size in enumerate(sizes)]),
        )
        require_memory(
            8 * _COPIES * self.pattern.entries,
            f"Crossing {listed([f'{each.name} ({each.size:,} groups)' for each in groupings])} leaves a dense "
            f"system of {self.pattern.tail:,} effects, which",
            "Use fewer groups, or ols with absorb=.",
        )
        self.entries = [
            (self.indices(f, first)[:, None], self.indices(g, second)[None])
            for (f, g), (first, second) in ((cells.between, cells.codes) for cells in self.blocks)
        ]
        self.places = [self.pattern.find(*each) for each in self.entries]

    def indices(self, f: int, codes: Codes) -> Codes:
        """The columns of Z for these groups: width × groups."""
        grouping = self.groupings[f]
        return self.bounds[f] + grouping.size * np.arange(grouping.width)[:, None] + codes

    def split(self, B: Array) -> list[Array]:
        """A matrix with a row per column of Z, as a view for each grouping: width × groups × columns."""
        pieces = zip(self.groupings, pairwise(self.bounds), strict=True)
        return [B[start:stop].reshape(each.width, each.size, -1) for each, (start, stop) in pieces]

    def mapped(self, matrices: Sequence[Array], B: Array) -> Array:
        """Each group's rows of B, times its grouping's matrix."""
        if self.bounds[-1] == sum(self.sizes):  # Every matrix is a number.
            return (B.T * np.concatenate(matrices).repeat(self.sizes)).T
        result = np.empty(B.shape)
        for matrix, (start, stop) in zip(matrices, pairwise(self.bounds), strict=True):
            np.matmul(matrix, B[start:stop].reshape(len(matrix), -1), out=result[start:stop].reshape(len(matrix), -1))
        return result

    @cached_property
    def matrix(self) -> Any:
        """Z'WZ, which is sparse if its factor is."""
        shape = (self.bounds[-1], self.bounds[-1])
        if not self.pattern.head:
            matrix = np.zeros(shape)
            for (i, j), cells in zip(self.entries, self.blocks, strict=True):
                matrix[i, j] = matrix[j, i] = cells.values
            return matrix
        from scipy.sparse import coo_array

        places = [np.reshape(np.broadcast_arrays(*each), (2, -1)) for each in self.entries]
        values, crossed = [cells.values.ravel() for cells in self.blocks], len(self.groupings)
        i, j = np.hstack(places + [each[::-1] for each in places[crossed:]])
        return coo_array((np.concatenate(values + values[crossed:]), (i, j)), shape)


class FactoredEquations:
    """The equations factored at one G, which is given for each grouping as any matrix R with G = RR'."""

    def __init__(self, system: MixedEquations, roots: Sequence[Array]) -> None:
        self.system = system
        self.scales, self.inverse_scales = list[Array](), list[Array]()  # Λ and Λ⁻ᵀ.
        for root in roots:
            axes, sd = principal_axes(root)
            sd = np.maximum(sd, _FLOOR)
            self.scales.append(axes * sd)
            self.inverse_scales.append(axes / sd)
        values = np.zeros(system.pattern.entries)
        self.scaled = [
            sandwich(self.scales[cells.between[0]].T, cells.values, self.scales[cells.between[1]].T)
            for cells in system.blocks
        ]
        for places, scaled in zip(system.places, self.scaled, strict=True):
            values[places] = scaled
        diagonal = values[system.pattern.diagonal] + 1
        values[system.pattern.diagonal] = diagonal
        self.condition = float(diagonal.max())  # About that of M, whose eigenvalues are at least 1.
        self.cholesky = Cholesky(system.pattern, values)

    def spherical(self, ZA: Array) -> tuple[Array, Array]:
        """Λ'Z'WA, and the solution U of MU = Λ'Z'WA. The effects that best fit A are ΛU, and Z'V⁻¹A is Λ⁻ᵀU."""
        right = self.system.mapped([scale.T for scale in self.scales], ZA)
        return right, self.cholesky.solve(right)

    def precision_times(self, B: Array) -> Array:
        """Z'V⁻¹Z B."""
        if not self.system.pattern.head:
            return self._precision @ B
        return self.system.mapped(self.inverse_scales, self.spherical(self.system.matrix @ B)[1])

    @cached_property
    def _precision(self) -> Array:
        """The whole of Z'V⁻¹Z, for a small system."""
        return self.system.mapped(self.inverse_scales, self.spherical(self.system.matrix)[1])

    def inverse_blocks(self, f: int) -> Array:
        """The diagonal blocks of M⁻¹ for a grouping: width × width × groups."""
        return self.cholesky.inverse[self.system.places[f]]

    @cached_property
    def precisions(self) -> list[Array]:
        """The diagonal blocks of Z'V⁻¹Z = Λ⁻ᵀ(I - M⁻¹)Λ⁻¹, for each grouping."""
        if not self.system.pattern.head:
            return [self._precision[entries] for entries in self.system.entries[: len(self.scales)]]
        each = []
        for f, inverse_scale in enumerate(self.inverse_scales):
            blocks = -self.inverse_blocks(f)
            diagonal = blocks.reshape(-1, blocks.shape[2])[:: len(blocks) + 1]
            diagonal += 1
            faint = diagonal.sum(axis=1) < _FAINT * blocks.shape[2]
            if faint.any():
                diagonal[faint] = self._explained(f)[faint]
            each.append(sandwich(inverse_scale, blocks, inverse_scale))
        return each

    def _explained(self, f: int) -> Array:
        """The diagonal of I - M⁻¹, as that of (M - I)M⁻¹."""
        system, size = self.system, self.system.groupings[f].size
        total = np.zeros((len(self.scales[f]), size))
        for cells, places, scaled in zip(system.blocks, system.places, self.scaled, strict=True):
            if f in cells.between:
                side = cells.between.index(f)
                sums = (scaled * self.cholesky.inverse[places]).sum(axis=1 - side)
                total += [np.bincount(cells.codes[side], each, size) for each in sums]
        return total


def principal_axes(root: Array) -> tuple[Array, Array]:
    """The eigenvectors of root root', and its SDs along them, largest first. An SD lost in rounding is zero."""
    if root.shape == (1, 1):
        return ONE, np.abs(root[0])
    axes, found, _, failed = lapack().dgesvd(root)
    if failed or not found[0] >= 0:
        raise np.linalg.LinAlgError
    sd = np.zeros(len(root))
    sd[: len(found)] = found * (found > 1e-15 * found[0])
    return axes, sd


def sandwich(left: Array, blocks: Array, right: Array) -> Array:
    """left B right' for each matrix B = blocks[:, :, i]."""
    if left.size == right.size == 1:
        return blocks * (left * right)
    return right @ (left @ blocks.reshape(len(blocks), -1)).reshape(len(left), *blocks.shape[1:])
