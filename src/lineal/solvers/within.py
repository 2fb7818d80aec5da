"""The within transformation: a stream of rows with the absorbed factors projected out.

To demean a column x is to replace it by its residual from weighted least squares on the factors' dummies D. One pass
gives D'Wx and the weight of each cell, from which `numerics/crossed.py` finds the effects. Later passes subtract those
effects from each batch. So numbers are kept per level and per cell, and none per row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.cell_counts import CellCounts
from lineal.numerics.crossed import TOLERANCE, Crossed
from lineal.numerics.double_double import to_double_double, to_float
from lineal.numerics.matrix import Matrix
from lineal.numerics.scatter import subtract_rows
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows
from lineal.rows.stream import Merge, RowStream
from lineal.runtime.memory import require_memory
from lineal.solvers.absorbed_factors import AbsorbedFactors, cluster_key
from lineal.solvers.rank import orthonormal_basis

if TYPE_CHECKING:
    from lineal.rows.design import Design

S = TypeVar("S")

NOISE = 1e-13  # The share of a column's length that may be left of it by rounding alone.
MOST_FOR_LEVERAGE = 10_000
MOST_AS_COLUMNS = 1_000
_LOOSEST = 1e-4  # With a looser tolerance, what is left of an absorbed column could pass for variation.
_MOST_ROUNDS = 12
_CELLS_A_PIECE = 2**20


class Within(RowStream):
    """The rows of `parent`, without singletons, and with y and every column of X demeaned by their total weights.

    The parent may be any stream, so a model with more columns, such as instruments, demeans them all at once. A model
    that iterates gives the last iteration's stream as `start`, whose structure is reused and whose effects are the
    first guess. It must have the same rows and columns. The `tolerance` is relative to each column's length.
    """

    most_exact: float = np.inf  # With more levels than this beside the largest factor's, leverages are approximate.

    def __init__(self, parent: RowStream, start: Within | None = None, tolerance: float = TOLERANCE) -> None:
        self.parent = parent
        self.texts = [node.text for node in parent.encoding.absorbed]
        clusters = list(self.design.groups("cluster"))
        names = dict.fromkeys([*self.texts, *clusters])
        self._sizes = {name: len(self.design.reader.levels[name]) for name in names}
        self._require_memory()
        # Each factor's effects, with a row per level and a column for each of y, 1 and X.
        self.tables: list[Array] = start.tables if start else []
        sums = self._level_sums(first=True)
        assert sums.cells is not None
        self.squares = sums.squares_before  # Of y, 1 and X as the parent has them.
        self.cells = sums.cells.cells()
        self.factors: AbsorbedFactors = start.factors if start else AbsorbedFactors(self.texts, clusters, self.cells)
        self._crossed = Crossed(self.cells.only(self.factors.absorbed))
        self._converge(sums, min(tolerance, _LOOSEST))

    @property
    def design(self) -> Design:
        return self.parent.design

    @property
    def encoding(self) -> Encoding:
        return self.parent.encoding

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        """Demeaning is done in float64, so `extended` rows have no more digits, though sums of them do."""

        def on_piece(rows: Rows, demean: Callable[[Rows], Rows]) -> S:
            rows = demean(rows)
            if extended:
                rows = replace(rows, joint=rows.joint.holding(to_double_double(rows.joint.vectors)))
            return summarise(rows)

        return self.reduce_both(on_piece, merge, least)

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        demean = self._demeaner()
        return self.parent.flat_map(demean.pieces).map(demean).fold(step, state)

    def reduce_both(self, summarise: Callable[[Rows, Callable[[Rows], Rows]], S], merge: Merge[S], least: int = 0) -> S:
        """A pass in which `summarise` gets the rows as they were, and a function that demeans them, often in place."""
        demean = self._demeaner()
        return self.parent.flat_map(demean.pieces).reduce(lambda rows: summarise(rows, demean), merge, least=least)

    def refine(self) -> None:
        """Demean what is left of each column again, to the full tolerance."""
        self._converge(self._level_sums(), TOLERANCE)

    def effects(self, coef: Array) -> LevelTables:
        """The factors' effects on y - Xβ. Called on any batch, even of singletons, it gives their part of the fit."""
        responses = coef.shape[1]
        combination = np.vstack([np.eye(responses), np.zeros((1, responses)), -coef])
        return LevelTables({text: table @ combination for text, table in zip(self.texts, self.tables, strict=True)})

    def solve(self, sums: list[Array]) -> list[Array]:
        """(D'WD)⁻ times some columns, which come as a table for each factor, with a row per level."""
        return self._crossed.solve(sums, self._crossed.inverse @ np.square(sums[self._crossed.first]))

    def redundancy(self) -> list[Array]:
        """A random change of the normalised effects that leaves every fitted value as it is, if there is one.

        It takes three factors, such as age, period and cohort.
        """
        if len(self.texts) < 3:
            return []
        cells, rng = self._crossed.cells, np.random.default_rng(0)
        change: list[Array] = [rng.standard_normal((size, 1)) for size in cells.sizes]
        for _ in range(3):
            fitted = sum(table[codes, 0] for table, codes in zip(change, cells.codes, strict=True))
            sums = [cells.by_level(f, fitted * cells.weight)[:, None] for f in self.factors.absorbed]
            steps = self._crossed.solve(sums, np.array([np.square(fitted) @ cells.weight]))
            change = self.factors.normalised(list(map(np.subtract, change, steps)))
            if max(np.abs(table).max() for table in change) < 1e-6:
                return []
        return change

    def leverage(self, method: str) -> Callable[[Rows], Array]:
        """The part of each row's leverage, per unit of weight, that comes from the factors."""
        sizes, texts = self._crossed.cells.sizes, self.texts
        if (others := sum(sizes) - max(sizes)) > self.most_exact:
            totals = {text: self.cells.by_level(f, self.cells.weight) for f, text in enumerate(texts)}
            return partial(_approximate_leverage, totals)
        if others > MOST_FOR_LEVERAGE:
            raise LinealError(
                f"{method} takes {MOST_FOR_LEVERAGE:,} absorbed levels at most beside the largest factor's, and there "
                f"are {others:,}. Use cov='HC1', or cluster=."
            )
        require_memory(40 * others**2, f"{method} with these absorbed factors", "Use cov='HC1', or cluster=.")
        leverage = self._crossed.leverage()
        return lambda rows: leverage([rows.groups[text] for text in texts])

    def crossing(self, method: str) -> Callable[[Rows], Array] | None:
        """Orthonormal columns for what the factors that cross clusters add to those nested in them.

        Leaving out or resampling a cluster changes those effects for the other clusters too.
        """
        nested = self.factors.nested
        others = [f for f in self.factors.absorbed if f not in nested]
        if not others:
            return None
        cells = self.cells.take(self.factors.is_kept)
        starts = np.cumsum([0, *(cells.sizes[f] for f in others)])
        if (width := int(starts[-1])) > MOST_AS_COLUMNS:
            raise LinealError(
                f"{method} takes {MOST_AS_COLUMNS:,} absorbed levels at most that are not nested in clusters, and "
                f"{listed([self.texts[f] for f in others])} would add {width:,}. Use cov='CR1' or 'HC1'."
            )
        require_memory(48 * width * sum(cells.sizes), f"{method} with these absorbed factors", "Use cov='CR1'.")
        index = np.array([cells.codes[f] + start for f, start in zip(others, starts, strict=False)])
        dummies = Matrix(np.ones(index.shape), np.arange(0), index, width)
        gram = to_float(dummies.gram(cells.weight))
        squares = gram.diagonal().copy()
        effects = []
        if nested:  # Project the nested factors out of the others' dummies.
            sums = [np.zeros((cells.sizes[f], width)) for f in nested]
            for f, totals in zip(nested, sums, strict=True):
                dummies.add_to(totals, cells.codes[f], cells.weight)
            effects = Crossed(cells.only(nested)).solve(sums, squares)
            gram -= sum(totals.T @ effect for totals, effect in zip(sums, effects, strict=True))
        basis = orthonormal_basis(gram, squares, least=1e-10)
        tables = [*np.split(basis, starts[1:-1]), *(-effect @ basis for effect in effects)]
        return LevelTables({self.texts[f]: table for f, table in zip([*others, *nested], tables, strict=True)})

    def _require_memory(self) -> None:
        columns = self.encoding.fixed.width + len(self.encoding.responses)
        levels = sum(self._sizes[text] for text in self.texts)
        what = f"Absorbing {levels:,} levels from {columns:,} columns"
        require_memory(48 * levels * (columns + 1), what, "Absorb the other factors too, or use fewer columns.")

    def _converge(self, sums: _LevelSums, tolerance: float) -> None:
        """Solve for the effects, and repeat on the residuals of any column that lost most of its length."""
        for _ in range(_MOST_ROUNDS):
            totals = [each.totals()[0] for each in sums.by_level]
            steps = self._crossed.solve(totals, sums.squares, tolerance)
            removed = sum(np.einsum("ij,ij->j", step, total) for step, total in zip(steps, totals, strict=True))
            tables = list(map(np.add, self.tables, steps)) if self.tables else steps
            self.tables = self.factors.normalised(tables)
            left = sums.squares - removed
            # Among weakly connected levels, a small residual does not show that the error is small.
            settled = removed <= tolerance * sums.squares if self._crossed.is_weak else left > 1e-4 * sums.squares
            absorbed = left + 1e-14 * sums.squares <= (NOISE / 4) ** 2 * self.squares
            if (settled | absorbed).all():
                return
            sums = self._level_sums()
        raise LinealError(f"The effects of {listed(self.texts)} did not converge. Absorb fewer factors.")

    def _demeaner(self) -> _Demeaner:
        factors = self.factors
        thinned = {name: kept for name, kept in factors.kept_levels.items() if not kept.all()}
        return _Demeaner(
            tables=dict(zip(self.texts, self.tables, strict=True)),
            kept_levels={text: thinned[text] for text in self.texts if text in thinned},
            cluster_codes={text: np.cumsum(thinned[text]) - 1 for text in factors.cluster_texts if text in thinned},
        )

    def _level_sums(self, first: bool = False) -> _LevelSums:
        """One pass over all rows, singletons too. The `first` also weighs the cells and the columns as they were."""
        texts, sizes = self.texts, self._sizes
        demean = _Demeaner(dict(zip(texts, self.tables, strict=False)))

        def summarise(rows: Rows) -> _LevelSums:
            weights = rows.total_weights
            before = _squares(rows) if first and demean.tables else None
            rows = demean(rows)
            vectors = to_float(rows.joint.vectors)
            vectors[rows.responses] = 0  # The constant is to stay as it is.
            columns = Matrix.of(vectors.T)
            scales = np.ones((1, len(rows))) if weights is None else weights[None]
            by_level = [GroupSums.of(columns, rows.groups[text], sizes[text], scales) for text in texts]
            squares = _squares(rows)
            cells = None
            if first:
                cells = CellCounts.of([rows.groups[name] for name in sizes], list(sizes.values()), weights, rows.counts)
            return _LevelSums(by_level, squares, squares if before is None else before, cells)

        return self.parent.flat_map(demean.pieces).reduce(summarise, _LevelSums.merge)


@dataclass(frozen=True, eq=False)
class LevelTables:
    """For each factor, a table with a row per level. Called on a batch, it sums the rows of each row's levels."""

    tables: Mapping[str, Array]

    def __call__(self, rows: Rows) -> Array:
        return np.asarray(sum(table[rows.groups[text]] for text, table in self.tables.items()))


class _LevelSums(NamedTuple):
    """D'Wx and x'Wx, for what is left of each column x."""

    by_level: list[GroupSums]
    squares: Array
    squares_before: Array
    cells: CellCounts | None

    def merge(self, later: _LevelSums) -> _LevelSums:
        return _LevelSums(
            list(map(GroupSums.merge, self.by_level, later.by_level)),
            self.squares + later.squares,
            self.squares_before + later.squares_before,
            self.cells.merge(later.cells) if self.cells and later.cells else None,
        )


@dataclass(frozen=True, eq=False)
class _Demeaner:
    """What a worker needs to demean rows. The last two fields name only the factors that lose levels to singletons."""

    tables: Mapping[str, Array]
    kept_levels: Mapping[str, Mask] = field(default_factory=dict)
    cluster_codes: Mapping[str, Codes] = field(default_factory=dict)

    def pieces(self, rows: Rows) -> Iterator[Rows]:
        """The rows that are not singletons, with every column stored in full, in pieces of bounded size."""
        if self.kept_levels:
            rows = rows.take(np.logical_and.reduce([kept[rows.groups[t]] for t, kept in self.kept_levels.items()]))
        width = rows.joint.width
        places = (np.arange(width) - rows.responses) % width  # The order y, 1, X.
        is_full = np.array_equal(rows.joint.places, places)
        step = max(_CELLS_A_PIECE // width, 1024)
        for start in range(0, len(rows), step):
            piece = rows if len(rows) <= step else rows.take(slice(start, start + step))
            vectors = to_float(piece.joint.vectors) if is_full else piece.joint.dense().T[places]
            yield replace(piece, joint=Matrix(np.ascontiguousarray(vectors), places, piece.joint.index[:0], width))

    def __call__(self, piece: Rows) -> Rows:
        """Demean one of the `pieces`, in place unless it is cached."""
        piece = piece.writable()
        for text, table in self.tables.items():
            subtract_rows(to_float(piece.joint.vectors), table, piece.groups[text])
        clusters = {cluster_key(text): codes[piece.groups[text]] for text, codes in self.cluster_codes.items()}
        return replace(piece, groups={**piece.groups, **clusters}) if clusters else piece


def _approximate_leverage(totals: Mapping[str, Array], rows: Rows) -> Array:
    """The leverage if each factor took its share of what the others leave. `totals` are its levels' weights."""
    weights = np.ones(len(rows)) if rows.precisions is None else rows.precisions
    left, leverage = np.ones(len(rows)), np.zeros(len(rows))
    for text, total in totals.items():
        share = left / total.take(rows.groups[text])
        left = left - weights * share
        leverage = leverage + share
    return leverage


def _squares(rows: Rows) -> Array:
    vectors, weights = to_float(rows.joint.vectors), rows.total_weights
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors if weights is None else vectors * weights))
