"""The degrees of freedom of CR2, from how its estimate would vary were the errors independent and equal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array
from lineal.schema import saved

_CELLS = 2**22
_KEPT = 2**20
_MOST_WORK = 1e11  # Multiplications for the degrees of freedom of one joint test.


@saved("cr2_leverages", "stacks")
@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """Each cluster's H_g = V'V as orthogonal rows V, in stacks, with (1 - λ)^-½ for their squared lengths λ."""

    stacks: list[tuple[Array, Array]]

    @property
    def is_summary(self) -> bool:
        """Whether it is small, and no cluster has so few rows that they could be told from it."""
        return all(V.shape[1] > V.shape[2] for V, _ in self.stacks) and sum(V.size for V, _ in self.stacks) <= _KEPT

    def each(self, directions: Array) -> Array:
        """The degrees of freedom for each row of `directions`: (tr Ω)²/tr Ω², with Ω over pairs of clusters."""
        size, width = self.shape
        step, df = max(_CELLS // (size * width), 1), []
        for start in range(0, len(directions), step):
            chunk = directions[start : start + step]
            parts = [self._parts(*stack, chunk) for stack in self.stacks]
            diagonal = np.concatenate([np.square(along).sum(axis=2) for along, _ in parts], axis=1)
            for expected, B in zip(diagonal, np.concatenate([B for _, B in parts], axis=1), strict=True):
                between = np.square(B.T @ B if size > width else B @ B.T).sum()
                squares = expected @ expected + max(between - np.square(np.square(B).sum(axis=1)).sum(), 0)
                df.append(expected.sum() ** 2 / squares if expected.sum() > 1e-12 else np.nan)
        return np.array(df)

    def joint(self, directions: Array) -> tuple[float, float]:
        """The denominator df and the factor on F in the Hotelling test of Pustejovsky and Tipton (2018).

        NaN where the clusters are too few for so many constraints, or the work too great.
        """
        (size, width), q = self.shape, len(directions)
        by_clusters, by_columns = size**2 * width * q**2, size * (width * q) ** 2
        if q >= size or min(by_clusters, by_columns) > _MOST_WORK or size * width * q > 16 * _CELLS:
            return np.nan, np.nan
        directions = np.linalg.qr(directions.T)[0].T
        parts = [self._parts(*stack, directions) for stack in self.stacks]
        diagonal = np.concatenate([np.einsum("sgr,tgr->gst", along, along) for along, _ in parts])
        values, vectors = np.linalg.eigh(diagonal.sum(axis=0))
        if values[0] < 1e-9:
            return np.nan, np.nan
        unit = vectors / np.sqrt(values)
        B = np.einsum("sgk,st->gtk", np.concatenate([B for _, B in parts], axis=1), unit, optimize=True)
        if by_columns < by_clusters and width * q <= 4096:
            T = (B.reshape(size, -1).T @ B.reshape(size, -1)).reshape(q, width, q, width)
            between = np.square(T).sum() + np.einsum("satb,tasb->", T, T)
        else:
            between = sum(_variance((B.reshape(-1, width) @ each.T).reshape(size, q, q)) for each in B)
        variance = _variance(unit.T @ diagonal @ unit) + max(between - _variance(B @ B.transpose(0, 2, 1)), 0)
        eta = q * (q + 1) / variance
        return (float(eta - q + 1), float((eta - q + 1) / eta)) if eta > q - 1 else (np.nan, np.nan)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clusters, and of columns."""
        return sum(len(V) for V, _ in self.stacks), self.stacks[0][0].shape[2]

    @staticmethod
    def _parts(V: Array, adjustment: Array, directions: Array) -> tuple[Array, Array]:
        """For each direction ℓ and cluster: a with Ω_gg = a'a, and b = H_g(I - H_g)^-½ ℓ with Ω_gh = -b_g'b_h."""
        along = directions @ V[:, :, : directions.shape[1]].transpose(0, 2, 1) * (adjustment > 0)[:, None]
        return along.transpose(1, 0, 2), (along * adjustment[:, None] @ V).transpose(1, 0, 2)


def _variance(omega: Array) -> float:
    """Σ tr(Ω²) + (tr Ω)² over a stack: the summed variances of the entries of the matching quadratic forms."""
    return float(np.einsum("gst,gts->", omega, omega) + np.square(np.einsum("gss->g", omega)).sum())
