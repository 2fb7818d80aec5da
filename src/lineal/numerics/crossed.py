"""Least squares on the dummies D of crossed factors, from their cells.

The largest factor is eliminated exactly. With A its dummies and B the others', that leaves the sparse system
S = B'WB - B'WA (A'WA)⁻¹ A'WB, which conjugate gradients solve.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.cells import Cells

TOLERANCE = 1e-12  # Of the residual, relative to the column's length.
_RIDGE = 1e-14  # S is singular. This much of its diagonal keeps rounding from making it indefinite.
_QUICK = 100  # Steps within which a well-connected design converges.
_MOST_STEPS = 100_000


class Crossed:
    """A solver for the effects of crossed factors, with the cells' weights. `first` is the factor A."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.first = int(np.argmax(cells.sizes))
        self.rest = [f for f in range(len(cells.sizes)) if f != self.first]
        self.starts = np.cumsum([0, *(cells.sizes[f] for f in self.rest)])
        self.inverse = _reciprocal(cells.by_level(self.first, cells.weight))  # (A'WA)⁻¹
        self.is_weak = False  # Whether a solve has found the levels to be weakly connected.
        if self.rest:
            self.cross = self._cross()
            # A level of A with one cell adds nothing to S, and in a panel most are such.
            self._reduce(cells.by_level(self.first) > 1)

    def solve(self, sums: Sequence[Array], squares: Array, tolerance: float = TOLERANCE) -> list[Array]:
        """Each factor's effects on each column x, from D'Wx and x'Wx."""
        means = sums[self.first] * self.inverse[:, None]
        if not self.rest:
            return [means]
        right_side = np.vstack([sums[f] for f in self.rest]) - self.cross.T @ means
        others = self._iterate(right_side, tolerance**2 * squares)
        effects = np.split(others, self.starts[1:-1])
        taken = self.cross @ others
        taken *= self.inverse[:, None]
        means -= taken
        effects.insert(self.first, means)
        return effects

    def leverage(self) -> Leverage:
        """The exact leverage that comes from the factors, through a dense generalised inverse of S."""
        if not self.rest:
            return Leverage(self.first, self.inverse)
        inverse = _generalised_inverse(self._matrix.toarray(), np.sqrt(_reciprocal(self.weights)))
        shares = self.cross.multiply(self.inverse[:, None]).tocsr()
        shares.sum_duplicates()
        size, step = len(inverse), max(2**21 // len(inverse), 1)
        owners = np.repeat(np.arange(shares.shape[0]), np.diff(shares.indptr))
        solved_means = np.empty(shares.nnz)
        for start in range(0, shares.shape[0], step):
            span = slice(shares.indptr[start], shares.indptr[min(start + step, shares.shape[0])])
            solved_means[span] = (shares[start : start + step] @ inverse)[owners[span] - start, shares.indices[span]]
        base = self.inverse + np.bincount(owners, solved_means * shares.data, len(self.inverse))
        others = tuple(zip(self.rest, self.starts.tolist(), strict=False))
        return Leverage(self.first, base, others, owners * size + shares.indices, solved_means, inverse)

    def _cross(self) -> Any:
        """A'WB."""
        from scipy.sparse import hstack

        return hstack([self.cells.table(self.first, f) for f in self.rest], format="csr")

    def _reduce(self, is_mover: Mask) -> None:
        """S = `inner` - `half`' `half`, from the levels of A that are movers."""
        from scipy.sparse import block_array, diags_array

        half = self.cross[np.flatnonzero(is_mover)]
        size, lengths = half.shape[1], np.diff(half.indptr)
        self.weights = np.bincount(half.indices, half.data, size).astype(float)
        self.inner = diags_array(self.weights, format="csr")
        if self.rest[1:]:
            movers = replace(self.cells, weight=self.cells.weight * is_mover[self.cells.codes[self.first]])

            def above_diagonal(f: int, g: int) -> Any:
                if f == g:
                    return diags_array(np.zeros(movers.sizes[f]), format="csr")
                return movers.table(f, g) if f < g else None

            pairs = block_array([[above_diagonal(f, g) for g in self.rest] for f in self.rest], format="csr")
            self.inner = self.inner + pairs + pairs.T
        half.data *= np.repeat(np.sqrt(self.inverse[is_mover]), lengths)
        self.half = half
        self.fill = float(np.square(lengths, dtype=float).sum())  # A bound on the entries of `half`' `half`.
        diagonal = self.weights - np.bincount(half.indices, half.data**2, size)
        self.jacobi = _reciprocal(np.where(diagonal > 1e-13 * self.weights, diagonal, 0))[:, None]

    @cached_property
    def _matrix(self) -> Any:
        return (self.inner - self.half.T.tocsr() @ self.half).tocsr()

    def _times(self, x: Array) -> Array:
        is_sparse = self.fill <= 8 * self.half.nnz
        product = self._matrix @ x if is_sparse else self.inner @ x - self.half.T @ (self.half @ x)
        product += _RIDGE * self.weights[:, None] * x
        return np.asarray(product)

    def _iterate(self, residual: Array, target: Array) -> Array:
        """Conjugate gradients on all columns, preconditioned by S's diagonal, or by a factor if that is slow."""
        x, direction = np.zeros_like(residual), np.zeros_like(residual)
        before = np.zeros_like(target)
        for step in range(_MOST_STEPS):
            if step == _QUICK and not self.is_weak:
                self.is_weak = True
                if self._factor is not None:  # A new preconditioner needs a restart.
                    before = np.zeros_like(target)
            scaled: Array = self.jacobi * residual
            energy = _dots(scaled, residual)
            unsolved = energy > target
            if not unsolved.any():
                return x
            if self.is_weak and self._factor is not None:
                scaled = self._factor(residual)
                energy = _dots(scaled, residual)
            direction *= energy * _reciprocal(before) * unsolved
            direction += scaled
            product = self._times(direction)
            length = unsolved * energy * _reciprocal(_dots(direction, product))
            x += length * direction
            residual -= length * product
            before = energy
        raise LinealError(
            f"The absorbed effects did not converge in {_MOST_STEPS:,} steps: few rows connect their levels. "
            "Absorb fewer factors, or merge rare levels."
        )

    @cached_property
    def _factor(self) -> Callable[[Array], Array] | None:
        """Solves with S directly, where an order of the levels keeps it near its diagonal, as in a chain of firms."""
        from scipy.sparse import diags_array
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        live = self.jacobi[:, 0] > 0
        if self.fill > max(2**26, 8 * self.half.nnz):
            return None
        S = (self._matrix + diags_array(1e-12 * self.weights)).tocsr()
        is_hub = np.diff(S.indptr) > 5 * np.sqrt(len(live))  # Such as years, which would put all levels side by side.
        order = np.flatnonzero(live & ~is_hub)
        if len(order):
            order = order[reverse_cuthill_mckee(S[order][:, order], symmetric_mode=True)]
        order = np.append(order, np.flatnonzero(live & is_hub))
        S = S[order][:, order]
        widths = np.arange(len(order), dtype=float) - np.minimum.reduceat(S.indices, S.indptr[:-1])
        narrow = widths[~is_hub[order]]
        if widths.sum() > 3e7 or narrow @ narrow + (live & is_hub).sum() * widths.sum() > 3e9:
            return None
        factor = splu(S.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})

        def solve(residual: Array) -> Array:
            solved = np.zeros(residual.shape)
            solved[order] = factor.solve(residual[order])
            return solved

        return solve


@dataclass(frozen=True, eq=False)
class Leverage:
    """d'(D'WD)⁻d for a row's dummies d: 1/W_a + (b - m_a)' S⁻ (b - m_a), with m_a the mean of B in its level of A."""

    first: int
    base: Array  # 1/W_a + m_a' S⁻ m_a
    others: tuple[tuple[int, int], ...] = ()  # Each other factor, and where its levels start in S.
    pairs: Codes | None = None  # The levels of A and B that meet, and S⁻ m_a at each.
    solved_means: Array | None = None
    inverse: Array | None = None

    def __call__(self, codes: Sequence[Codes]) -> Array:
        leverage = self.base[codes[self.first]]
        if self.inverse is not None and self.pairs is not None and self.solved_means is not None:
            columns = [codes[f] + start for f, start in self.others]
            for column in columns:
                pair = np.searchsorted(self.pairs, codes[self.first] * len(self.inverse) + column)
                leverage -= 2 * self.solved_means[pair]
                leverage += sum(self.inverse[column, other] for other in columns)
        return leverage


def _generalised_inverse(S: Array, scale: Array) -> Array:
    from scipy.linalg.lapack import dpotri, dpstrf

    S *= scale
    S *= scale[:, None]
    inverse = np.zeros(S.shape)
    if S.diagonal().max() > 1e-11:
        R, pivots, rank, _ = dpstrf(np.asarray(S.T, np.float64), tol=1e-11, overwrite_a=True)
        upper, kept = np.triu(dpotri(R[:rank, :rank])[0]), pivots[:rank] - 1
        inverse[np.ix_(kept, kept)] = upper + np.triu(upper, 1).T
    inverse *= scale
    inverse *= scale[:, None]
    return inverse


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _reciprocal(values: Array) -> Array:
    """1 over each value, or zero where it is not positive."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values > 0))
