"""The degrees of freedom of CR2, from how its estimate would vary were the errors independent and equal."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.numerics.arrays import Array
from lineal.schema import saved

_CELLS = 2**22
_KEPT = 2**20
_MOST_WORK = 1e11  # Multiplications for the degrees of freedom of one joint test.


@saved("cr2_leverages", "stacks")
@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """Each cluster's H_g = V'V as orthogonal rows V, in stacks, with (1 - λ)^-½ for their squared lengths λ.

    For many fits at once, every array and every answer has a leading axis more.
    """

    stacks: list[tuple[Array, Array]]

    @property
    def is_summary(self) -> bool:
        """Whether it is small, and no cluster has so few rows that they could be told from it."""
        return all(V.shape[1] > V.shape[2] for V, _ in self.stacks) and sum(V.size for V, _ in self.stacks) <= _KEPT

    def each(self, directions: Array) -> Array:
        """The degrees of freedom for each row of `directions`: (tr Ω)²/tr Ω², with Ω over pairs of clusters."""
        df = []
        for some in self.in_steps(directions):
            along, B = self._parts(some)
            diagonal = np.concatenate([np.vecdot(each, each) for each in along], axis=-1)
            df.append(matched_df(diagonal, -B, B))
        return np.concatenate(df, axis=-1)

    @np.errstate(all="ignore")
    def joint(self, directions: Array) -> tuple[Any, Any]:
        """The denominator df and the factor on F in the Hotelling test of Pustejovsky and Tipton (2018).

        NaN where the clusters are too few for so many constraints, or the work too great.
        """
        (size, width), (*fits, q, _) = self.shape, directions.shape
        by_clusters, by_columns = size**2 * width * q**2, size * (width * q) ** 2
        if q >= size or min(by_clusters, by_columns) > _MOST_WORK or size * width * q > 16 * _CELLS:
            return np.full(fits, np.nan)[()], np.full(fits, np.nan)[()]
        along, B = self._parts(np.linalg.qr(directions.mT)[0].mT)
        by_cluster = [each.swapaxes(-2, -3) for each in along]
        diagonal = np.concatenate([each @ each.mT for each in by_cluster], axis=-3)
        values, vectors = np.linalg.eigh(diagonal.sum(axis=-3))
        unit = (vectors / np.sqrt(np.where(values < 1e-9, np.nan, values))[..., None, :])[..., None, :, :]
        B = unit.mT @ B.swapaxes(-2, -3)
        if by_columns < by_clusters and width * q <= 4096:
            flat = B.reshape(*fits, size, -1)
            T = (flat.mT @ flat).reshape(*fits, q, width, q, width)
            between = np.einsum("...satb,...satb", T, T) + np.einsum("...satb,...tasb", T, T)
        else:
            flat = B.reshape(*fits, -1, width)
            pairs = (flat @ B[..., g, :, :].mT for g in range(size))
            between = sum(_variance(each.reshape(*fits, size, q, q)) for each in pairs)
        between = np.maximum(between - _variance(B @ B.mT), 0)
        return hotelling(q * (q + 1) / (_variance(unit.mT @ diagonal @ unit) + between), q)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clusters, and of columns."""
        return sum(V.shape[-3] for V, _ in self.stacks), self.stacks[0][0].shape[-1]

    def in_steps(self, directions: Array) -> list[Array]:
        """The rows of `directions`, so few at a time that a vector for each row and cluster takes little memory."""
        step = max(_CELLS // math.prod(self.shape), 1)
        return [directions[..., start : start + step, :] for start in range(0, directions.shape[-2] or 1, step)]

    def _parts(self, directions: Array) -> tuple[list[Array], Array]:
        """For each direction ℓ and cluster: a with Ω_gg = a'a, and b = H_g(I - H_g)^-½ ℓ with Ω_gh = -b_g'b_h."""
        along, B = [], []
        for V, adjustment in self.stacks:
            along.append(on_rows(V, directions) * (adjustment > 0)[..., None, :, :])
            B.append(from_rows(V, along[-1] * adjustment[..., None, :, :]))
        return along, np.concatenate(B, axis=-2)


def on_rows(V: Array, directions: Array) -> Array:
    """Each direction's products with each cluster's rows V, as directions × clusters × rows."""
    *fits, clusters, rows, width = V.shape
    products = directions @ V.reshape(*fits, -1, width)[..., : directions.shape[-1]].mT
    return np.asarray(products.reshape(*fits, directions.shape[-2], clusters, rows))


def from_rows(V: Array, weights: Array) -> Array:
    """The sums of each cluster's rows V with `weights` of that shape, as directions × clusters × columns."""
    return np.asarray((weights.swapaxes(-2, -3) @ V).swapaxes(-2, -3))


def matched_df(diagonal: Array, left: Array, right: Array) -> Array:
    """(tr Ω)²/tr Ω² for the Ω that has this diagonal, and off it the entries of `left` times `right` transposed."""
    clusters, rank = right.shape[-2:]
    product = left @ right.mT if clusters < rank else right.mT @ left
    low_rank = np.vecdot(left, right)
    between = np.maximum(np.einsum("...ij,...ji", product, product) - np.vecdot(low_rank, low_rank), 0)
    trace = diagonal.sum(axis=-1)
    return np.asarray(trace**2 / np.where(trace > 1e-12, np.vecdot(diagonal, diagonal) + between, np.nan))


def hotelling(eta: Any, q: int) -> tuple[Any, Any]:
    """The denominator df and the factor on F, for q contrasts whose covariance is Wishart with `eta` df."""
    df = np.where(eta > q - 1 + 1e-9, eta - q + 1, np.nan)[()]
    return df, df / eta


def _variance(omega: Array) -> Array:
    """Σ tr(Ω²) + (tr Ω)² over the clusters: the summed variances of the entries of the matching quadratic forms."""
    traces = np.einsum("...ss", omega)
    return np.asarray(np.einsum("...gst,...gts", omega, omega) + np.vecdot(traces, traces))
