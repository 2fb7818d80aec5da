"""A design's rows with its absorbed factors projected out. It keeps numbers per level and per cell, none per row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from lineal.errors import LinealError, listed
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.cells import CellCounts
from lineal.numerics.crossed import Crossed
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.numerics.scatter import subtract_rows
from lineal.rows.design import Design
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows
from lineal.runtime.memory import require_memory

S = TypeVar("S")

NOISE = 1e-13  # The share of a column's length that may be left of it by rounding alone.
MOST_FOR_LEVERAGE = 10_000
MOST_AS_COLUMNS = 1_000
_MOST_ROUNDS = 12
_CELLS_A_PIECE = 2**20


@dataclass(frozen=True, eq=False)
class _Sweep:
    """What a worker needs to turn rows into their residuals. A table has a column for each of y, 1 and X."""

    tables: Mapping[str, Array]
    shared: Mapping[str, Mask]  # Which levels have rows other than singletons, for the factors where some do not.
    renumbered: Mapping[str, Codes]  # The same for clusters, as their new codes.

    def pieces(self, rows: Rows) -> Iterator[Rows]:
        """Without singletons, and with every column in full."""
        if self.shared:
            keep = np.logical_and.reduce([shared[rows.groups[text]] for text, shared in self.shared.items()])
            rows = rows.take(np.flatnonzero(keep))
        step = max(_CELLS_A_PIECE // rows.joint.width, 1024)
        for start in range(0, len(rows), step):
            piece = rows if len(rows) <= step else rows.take(slice(start, start + step))
            joint, places = piece.joint, (np.arange(rows.joint.width) - rows.responses) % rows.joint.width
            plain = np.array_equal(joint.places, places)
            vectors = np.ascontiguousarray(to_float(joint.vectors) if plain else joint.dense().T[places])
            yield replace(piece, joint=Matrix(vectors, places, joint.index[:0], joint.width))

    def __call__(self, piece: Rows) -> Rows:
        """It overwrites the piece."""
        for text, table in self.tables.items():
            subtract_rows(to_float(piece.joint.vectors), table, piece.groups[text])
        clusters = {cluster_key(text): codes[piece.groups[text]] for text, codes in self.renumbered.items()}
        return replace(piece, groups={**piece.groups, **clusters}) if clusters else piece


def cluster_key(text: str) -> str:
    """Where `Within`'s rows hold a grouping's codes without the clusters that have only singletons."""
    return f"{text} "


class Within:
    """A singleton, a row alone in a level, tells nothing about the slopes. It has effects, but `reduce` skips it."""

    def __init__(self, design: Design) -> None:
        self.design, self.texts = design, [node.text for node in design.encoding.absorbed]
        clusters = design.groups("cluster")
        self.names = list(dict.fromkeys([*self.texts, *clusters]))  # The factors of `cells`.
        self.sizes = [len(design.reader.levels[text]) for text in self.names]
        self.factors = range(len(self.texts))
        width, levels = (
            design.encoding.fixed.width + len(design.encoding.responses) + 1,
            sum(self.sizes[: len(self.texts)]),
        )
        what = f"Absorbing {levels:,} levels from {width - 1:,} columns"
        require_memory(48 * levels * width, what, "Absorb the other factors too, or use fewer columns.")
        self.tables: list[Array] = []  # Each factor's effects on y, 1 and X.
        sums, self.squares, counts = self._sums(count=True)
        self.every = counts.cells()
        self.crossed = Crossed(self.every.only(self.factors))
        self.cells = self.every.take(self.crossed.cells.without_singletons())
        if not len(self.cells.rows):
            raise LinealError(
                f"Every row is alone in a level of {listed(self.texts).replace(' and ', ' or ')}, or is once other "
                "such rows are set aside, so nothing is left to fit. Absorb coarser factors."
            )
        self.shared = [self.cells.by_level(f) > 0 for f in range(len(self.names))]
        self.components = self.crossed.cells.components() if len(self.texts) > 1 else []
        self.refine((sums, self.squares))

    def reduce(self, summarise: Callable[[Rows], S], merge: Callable[[S, S], S]) -> S:
        """`Design.reduce` over the residuals."""
        return self.reduce_both(lambda rows, sweep: summarise(sweep(rows)), merge)

    def reduce_both(self, summarise: Callable[[Rows, Callable[[Rows], Rows]], S], merge: Callable[[S, S], S]) -> S:
        """`summarise` gets the rows as they were, and a function that overwrites them with their residuals."""
        lacking = {text: own for text, own in zip(self.names, self.shared, strict=True) if not own.all()}
        sweep = _Sweep(
            dict(zip(self.texts, self.tables, strict=True)),
            {text: own for text, own in lacking.items() if text in self.texts},
            {text: np.cumsum(lacking[text]) - 1 for text in self.design.groups("cluster") if text in lacking},
        )
        return _over_pieces(self.design, sweep, lambda piece: summarise(piece, sweep), merge)

    def clusters(self) -> dict[str, int]:
        """For each grouping of `cluster`, its key in the rows of `reduce` and how many clusters they have."""
        shared = {text: self.shared[self.names.index(text)] for text in self.design.groups("cluster")}
        return {text if own.all() else cluster_key(text): int(own.sum()) for text, own in shared.items()}

    @functools.cached_property
    def nested(self) -> list[int]:
        """The factors whose every level lies within one cluster."""
        outer = [self.names.index(text) for text in self.design.groups("cluster")]
        return [f for f in self.factors if any(f == g or self.cells.is_nested(f, g) for g in outer)]

    def parameters(self, without: Sequence[int] = ()) -> int:
        """A constant, and each factor's levels less one: the count that fixest makes."""
        return 1 + sum(int(self.shared[f].sum()) - 1 for f in self.factors if f not in without)

    def refine(self, first: tuple[list[Array], Array] | None = None) -> None:
        """Project the factors out of what is left of each column, until that can be trusted to 10 digits."""
        for _ in range(_MOST_ROUNDS):
            sums, squares = first or self._sums(count=False)[:2]
            first, steps = None, self.crossed.solve(sums, squares)
            removed = sum(np.einsum("ij,ij->j", step, own) for step, own in zip(steps, sums, strict=True))
            self.tables = self.normalised([*map(np.add, self.tables, steps)] or steps)
            left = squares - removed
            settled = removed <= 1e-12 * squares if self.crossed.is_weak else left > 1e-4 * squares
            if (settled | (left + 1e-14 * squares <= (NOISE / 4) ** 2 * self.squares)).all():
                return
        raise LinealError(f"The effects of {listed(self.texts)} did not converge. Absorb fewer factors.")

    def normalised(self, tables: list[Array]) -> list[Array]:
        """In each connected set, the first level of every factor but the first gets zero. It overwrites `tables`."""
        for table, sets in zip(tables[1:], self.components[1:], strict=True):
            baselines = table[np.unique(sets, return_index=True)[1]]
            table -= baselines[sets] if len(baselines) > 1 else baselines
            tables[0] += baselines[self.components[0]] if len(baselines) > 1 else baselines
        return tables

    def redundancy(self) -> list[Array]:
        """A random change of the effects that leaves every fitted value, and `normalised`, as it is; if there is one.

        It takes three factors, such as age, period and cohort.
        """
        if len(self.texts) < 3:
            return []
        cells, rng = self.crossed.cells, np.random.default_rng(0)
        change: list[Array] = [rng.standard_normal((size, 1)) for size in cells.sizes]
        for _ in range(3):
            values = sum(own[codes, 0] for own, codes in zip(change, cells.codes, strict=True))
            sums = [cells.by_level(f, values * cells.weight)[:, None] for f in self.factors]
            steps = self.crossed.solve(sums, np.array([np.square(values) @ cells.weight]))
            change = self.normalised([*map(np.subtract, change, steps)])
            if max(np.abs(own).max() for own in change) < 1e-6:
                return []
        return change

    def leverage(self, method: str) -> Callable[[Rows], Array]:
        """The part of each row's leverage, per unit of weight, that comes from the factors."""
        sizes, texts = self.sizes[: len(self.texts)], self.texts
        if (others := sum(sizes) - max(sizes)) > MOST_FOR_LEVERAGE:
            raise LinealError(
                f"{method} takes {MOST_FOR_LEVERAGE:,} absorbed levels at most beside the largest factor's, and there "
                f"are {others:,}. Use cov='HC1', or cluster=."
            )
        require_memory(40 * others**2, f"{method} with these absorbed factors", "Use cov='HC1', or cluster=.")
        leverage = self.crossed.leverage()
        return lambda rows: leverage([rows.groups[text] for text in texts])

    def crossing(self, method: str) -> Callable[[Rows], Array] | None:
        """Orthonormal columns for what the factors that cross clusters add to those nested in them.

        Leaving out or resampling a cluster changes those effects for the other clusters too.
        """
        cells, nested = self.cells, self.nested
        others = [f for f in self.factors if f not in nested]
        starts = np.cumsum([0, *(self.sizes[f] for f in others)])
        if not others:
            return None
        if (width := int(starts[-1])) > MOST_AS_COLUMNS:
            raise LinealError(
                f"{method} takes {MOST_AS_COLUMNS:,} absorbed levels at most that are not nested in clusters, and "
                f"{listed([self.texts[f] for f in others])} would add {width:,}. Use cov='CR1' or 'HC1'."
            )
        require_memory(48 * width * sum(self.sizes), f"{method} with these absorbed factors", "Use cov='CR1'.")
        index = np.array([cells.codes[f] + start for f, start in zip(others, starts, strict=False)])
        dummies = Matrix(np.ones(index.shape), np.arange(0), index, width)
        gram = to_float(dummies.gram(cells.weight))
        sums, effects, squares = [np.zeros((self.sizes[f], width)) for f in nested], [], gram.diagonal().copy()
        if nested:
            for f, own in zip(nested, sums, strict=True):
                dummies.add_to(own, cells.codes[f], cells.weight)
            effects = Crossed(cells.only(nested)).solve(sums, squares)
            gram -= sum(own.T @ effect for own, effect in zip(sums, effects, strict=True))
        scale = 1 / np.sqrt(np.where(squares > 0, squares, 1))
        values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
        basis = scale[:, None] * vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
        parts = [*np.split(basis, starts[1:-1]), *(-effect @ basis for effect in effects)]
        tables = {self.texts[f]: part for f, part in zip([*others, *nested], parts, strict=True)}
        return lambda rows: np.asarray(sum(table[rows.groups[text]] for text, table in tables.items()))

    def _sums(self, count: bool) -> tuple[list[Array], Array, Any]:
        """D'Wx and x'Wx for what is left of each column x; and the cells if `count`."""
        texts, names, sizes = self.texts, self.names, self.sizes
        sweep = _Sweep(dict(zip(texts, self.tables, strict=False)), {}, {})

        def summarise(piece: Rows) -> tuple[list[GroupSums], Array, Any]:
            vectors, weights = to_float(sweep(piece).joint.vectors), piece.total_weights
            vectors[piece.responses] = 0  # The constant is to stay as it is.
            columns, scales = Matrix.of(vectors.T), (np.ones(len(piece)) if weights is None else weights)[None]
            sums = [GroupSums.of(columns, piece.groups[text], sizes[f], scales) for f, text in enumerate(texts)]
            squares = np.einsum("ij,ij->i", vectors, vectors if weights is None else vectors * weights)
            codes = [piece.groups[text] for text in names]
            return sums, squares, CellCounts.of(codes, sizes, weights, piece.counts) if count else None

        def merge(a: tuple[list[GroupSums], Array, Any], b: tuple[list[GroupSums], Array, Any]) -> Any:
            return [*map(GroupSums.merge, a[0], b[0])], a[1] + b[1], a[2].merge(b[2]) if count else None

        sums, squares, counts = _over_pieces(self.design, sweep, summarise, merge)
        return [each.totals()[0] for each in sums], squares, counts


def _over_pieces(design: Design, sweep: _Sweep, summarise: Callable[[Rows], S], merge: Callable[[S, S], S]) -> S:
    def both(earlier: S | None, later: S | None) -> S | None:
        return earlier if later is None else later if earlier is None else merge(earlier, later)

    result = design.reduce(lambda rows: functools.reduce(both, map(summarise, sweep.pieces(rows)), None), both)
    assert result is not None
    return result
