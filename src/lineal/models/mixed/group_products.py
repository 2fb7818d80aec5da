"""The blocks of [Z X y]'W[Z X y], where Z has columns for each group: the one summary behind multilevel models."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.numerics.outer_sums import add_outer
from lineal.numerics.tiles import self_product
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.solvers.least_squares import Solution
from lineal.solvers.moments import Moments, require_cross_products
from lineal.solvers.rank import LEAST_EIGENVALUE
from lineal.solvers.rounding import TYPED

_CELLS_A_PIECE = 2**17  # Few enough to stay in cache.
_MOST_UNMERGED = 2**21  # The cells that may pile up in pieces before those are merged.


@saved("mixed.grouping", "name size terms constant mean whitening loadings")
@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """A factor, and a basis for the columns z of its random terms: a constant, then centred and uncorrelated ones.

    Each basis column u has Σwu² = n, and z = u `loadings`. So nothing downstream sees the units or offset of z.
    """

    name: str
    size: int  # How many groups.
    terms: tuple[int, ...]  # Places in `Rows.effects`.
    constant: float
    mean: Array
    whitening: Array
    loadings: Array

    @property
    def width(self) -> int:
        return len(self.loadings)

    def basis(self, rows: Rows) -> Array:
        """A row per basis column."""
        u = np.empty((self.width, len(rows)))
        u[0] = self.constant
        if self.width > 1:
            np.matmul(self.whitening, _columns(rows, self.terms)[1:] - self.mean[:, None], out=u[1:])
        return u


@saved("mixed.crossed_products", "between codes values")
@dataclass(frozen=True, eq=False)
class CrossedProducts:
    """The block of Z'WZ between two groupings: a matrix for each pair of groups that share a row."""

    between: tuple[int, int]
    codes: Codes  # 2 × cells.
    values: Array  # Width × width × cells.


@saved("mixed.products", "within cells ZA AA")
@dataclass(frozen=True, eq=False)
class GroupProducts:
    """The cross-products of Z, in the groupings' bases, and of some columns A.

    Z's columns run by grouping, then basis column, then group.
    """

    within: tuple[Array, ...]  # The diagonal blocks of Z'WZ, each width × width × groups.
    cells: tuple[CrossedProducts, ...]
    ZA: Array
    AA: Array


def moments_and_groupings(stream: RowStream) -> tuple[Moments, tuple[GroupingFactor, ...]]:
    """The first pass: the moments of the fixed columns, and a basis for each grouping."""
    encoding = stream.encoding
    terms: dict[str, tuple[int, ...]] = {}
    for i, term in enumerate(encoding.formula.random):
        terms[term.group.text] = (*terms.get(term.group.text, ()), i)
    sloped = {name: places for name, places in terms.items() if any(encoding.random[i].blocks for i in places)}
    require_cross_products(stream, copies=20)
    for name, places in terms.items():
        size, width = len(encoding.levels[name]), sum(encoding.random[i].width for i in places)
        require_memory(
            8 * (size * width * (16 * width + 8 * encoding.fixed.width) + 8 * width**4),
            f"A model with {width:,} effects for each of the {size:,} groups of {name}",
            "Use fewer terms.",
        )

    def summarise(rows: Rows) -> list[Moments]:
        each = [_moments(rows, _columns(rows, places)) for places in sloped.values()]
        return [Moments.of(rows, overwrite=True), *each]

    moments, *others = stream.reduce(summarise, lambda a, b: list(map(Moments.merge, a, b)))
    found = dict(zip(sloped, others, strict=True))
    groupings = (
        _grouping(name, len(encoding.levels[name]), places, moments, found.get(name)) for name, places in terms.items()
    )
    return moments, tuple(groupings)


def products_of(stream: RowStream, solution: Solution, groupings: Sequence[GroupingFactor]) -> GroupProducts:
    """The second pass. A is X in its orthonormal basis, then the residuals of least squares."""

    first = int(not stream.encoding.fixed.intercept)
    shift = np.concatenate([np.zeros(first), solution.x_center, solution.y_center])
    mapping = np.zeros((len(shift), solution.rank + 1))  # From `Rows.joint`, less the shift, to A.
    mapping[first:-1] = np.column_stack([to_float(solution.r_inverse), -to_float(solution.coef)])
    mapping[-1, -1] = 1

    def columns(rows: Rows) -> Array:
        if solution.is_extended:
            return np.concatenate([solution.whiten(rows.X).T, to_float(solution.residuals(rows))])
        return to_float(rows.joint.shifted(shift) @ mapping).T

    step = max(_CELLS_A_PIECE // (solution.rank + 1 + sum(each.width for each in groupings)), 2048)

    def summarise(rows: Rows) -> Sums:
        pieces = [rows] if len(rows) <= step else (rows.view(slice(i, i + step)) for i in range(0, len(rows), step))
        return functools.reduce(Sums.merge, (Sums(piece, groupings, columns) for piece in pieces))

    return stream.reduce(summarise, Sums.merge, extended=solution.is_extended).products()


class Sums:
    """`GroupProducts` while they are being summed."""

    def __init__(
        self, rows: Rows, groupings: Sequence[GroupingFactor], columns: Callable[[Rows], Array], cells: bool = True
    ) -> None:
        A, bases, weights = columns(rows), [each.basis(rows) for each in groupings], rows.total_weights
        if weights is not None:
            root = np.sqrt(weights)
            A, bases = A * root, [u * root for u in bases]
        codes = [np.require(rows.groups[each.name], np.int64, ["C", "W"]) for each in groupings]
        self.AA = self_product(A)
        # Each group's u[u A]' in one array: with many groups, most of the time goes in reaching it.
        self.by_group = [
            GroupSums.of_outer_products(u, np.ascontiguousarray(np.concatenate([u, A])), groups, each.size)
            for each, groups, u in zip(groupings, codes, bases, strict=True)
        ]
        pairs = combinations(range(len(groupings)), 2) if cells else ()
        self.cells = {
            (f, g): _ByCell((groupings[f].size, groupings[g].size), codes[f], codes[g], bases[f], bases[g])
            for f, g in pairs
        }

    def merge(self, later: Sums) -> Sums:
        self.AA += later.AA
        self.by_group = list(map(GroupSums.merge, self.by_group, later.by_group))
        for pair, cells in self.cells.items():
            cells.add(later.cells[pair])
        return self

    def products(self) -> GroupProducts:
        totals = [each.totals() for each in self.by_group]
        m = len(self.AA)
        within = tuple(np.ascontiguousarray(each[..., :-m].transpose(1, 2, 0)) for each in totals)
        ZA = np.concatenate([each[..., -m:].transpose(1, 0, 2).reshape(-1, m) for each in totals])
        return GroupProducts(within, tuple(each.total(pair) for pair, each in self.cells.items()), ZA, self.AA)


class _ByCell:
    """Sums for the pairs of groups that occur. The same pair may be in several pieces."""

    def __init__(self, sizes: tuple[int, int], first: Codes, second: Codes, left: Array, right: Array) -> None:
        self.sizes = sizes
        keys, which = self._distinct(first, second)
        sums: Array = np.zeros((len(keys), len(left), len(right)))
        add_outer(sums, which, left, right)
        self.pieces: list[tuple[Codes, Array]] = [(keys, sums)]

    def add(self, other: _ByCell) -> None:
        self.pieces += other.pieces
        if sum(len(keys) for keys, _ in self.pieces) > 2 * len(self.pieces[0][0]) + _MOST_UNMERGED:
            self._join()

    def total(self, between: tuple[int, int]) -> CrossedProducts:
        if len(self.pieces) > 1:
            self._join()
        keys, sums = self.pieces[0]
        return CrossedProducts(
            between, np.array(np.divmod(keys, self.sizes[1])), np.ascontiguousarray(sums.transpose(1, 2, 0))
        )

    def _join(self) -> None:
        keys = np.concatenate([keys for keys, _ in self.pieces])
        sums = np.concatenate([sums for _, sums in self.pieces])
        keys, which = self._distinct(*np.divmod(keys, self.sizes[1]))
        totals = [np.bincount(which, each) for each in sums.reshape(len(sums), -1).T]
        self.pieces = [(keys, np.stack(totals, axis=1, dtype=float).reshape(-1, *sums.shape[1:]))]

    def _distinct(self, first: Codes, second: Codes) -> tuple[Codes, Codes]:
        """The pairs that occur, and each row's place among them. Nested groups need no sorting."""
        keys = first * self.sizes[1] + second
        for codes, size in ((first, self.sizes[0]), (second, self.sizes[1]), (keys, self.sizes[0] * self.sizes[1])):
            if size <= 8 * len(keys):
                table = np.full(size, -1)
                table[codes] = keys
                if (table[codes] == keys).all():
                    return table[table >= 0], (np.cumsum(table >= 0) - 1)[codes]
        return np.unique(keys, return_inverse=True)


def _columns(rows: Rows, terms: Sequence[int]) -> Array:
    """A row of ones, then one for each column of these random terms."""
    return np.concatenate([np.ones((1, len(rows))), *(rows.effects[i].dense().T for i in terms)])


def _moments(rows: Rows, columns: Array) -> Moments:
    return Moments.of(replace(rows, joint=Matrix.of(columns.T)), overwrite=True)


def _grouping(name: str, size: int, terms: tuple[int, ...], fixed: Moments, random: Moments | None) -> GroupingFactor:
    constant = float(np.sqrt(fixed.n / fixed.weight))
    if random is None:
        ones = np.ones(len(terms))
        return GroupingFactor(name, size, terms, constant, ones, np.empty((0, len(terms))), ones[None] / constant)
    mean, scatter = random.mean[1:], random.scatter[1:, 1:] / random.n
    sd = np.sqrt(np.maximum(scatter.diagonal(), 0))
    sd[sd <= TYPED * np.abs(mean) / constant] = 0
    scale = 1 / np.where(sd > 0, sd, np.inf)
    values, vectors = np.linalg.eigh(scatter * scale * scale[:, None])
    kept = values > LEAST_EIGENVALUE
    lengths, vectors = np.sqrt(values[kept, None]), vectors.T[kept]
    loadings = np.concatenate([mean[None] / constant, vectors * lengths * sd])
    return GroupingFactor(name, size, terms, constant, mean, vectors / lengths * scale, loadings)
