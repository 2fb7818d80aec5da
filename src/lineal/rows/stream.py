"""The stream of rows: the one way in which a solver or a covariance reads data."""

from __future__ import annotations

import functools
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.runtime.memory import free_memory, require_memory
from lineal.runtime.threads import in_parallel

if TYPE_CHECKING:
    from lineal.rows.design import Design

S = TypeVar("S")
Merge = Callable[[S, S], S]

SMALL_CELLS = 2**21  # Up to this many numbers, the rows may be worked on as one batch.
CACHED_CELLS = 2**24  # Up to this many numbers, the rows of a file or a cluster may be kept between passes.


class RowStream(ABC):
    """Batches of complete rows, which can be read any number of times, in memory, from files or on a cluster.

    A `Design` is the stream of a formula's own rows. `map` makes another from it, such as the same rows reweighted,
    and any solver takes either. So one step of iteratively reweighted least squares is
    `least_squares(stream.map(reweight))`.

    The functions that are given to a stream may run on a worker, so they must not refer to the stream or its design.
    """

    is_sparse = False  # Whether `collect_columns` is cheaper than any pass, because the predictors are sparse.

    @property
    @abstractmethod
    def design(self) -> Design:
        """The design from which the rows come. It has the count of rows, the groupings and the threads."""

    @property
    def encoding(self) -> Encoding:
        """What the columns of the rows are."""
        return self.design.encoding

    def notice(self, sentence: str) -> None:
        """Leave a sentence for the reader of the result."""
        if sentence not in self.design.notices:
            self.design.notices.append(sentence)

    @abstractmethod
    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        """Make one pass, and return the merged summaries of all batches. No batch is empty.

        `merge(earlier, later)` must be associative. With `extended`, the rows hold double-double numbers. A summary
        that is costly to merge can ask for batches of at `least` so many rows. To overwrite a batch, first take
        `rows.writable()`.
        """

    @abstractmethod
    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        """Make one pass in the rows' order, for a method that cannot be split. On a cluster, the state travels."""

    def map(
        self, transform: Callable[[Rows], Rows], encoding: Encoding | None = None, *, extended: bool = False
    ) -> RowStream:
        """The stream of `transform(batch)`, computed anew in each pass. An `encoding` describes new columns.

        With `extended`, every `reduce` gives the transform double-double numbers.
        """
        return self.flat_map(lambda rows: [transform(rows)], encoding, extended=extended)

    def flat_map(
        self, transform: Callable[[Rows], Iterable[Rows]], encoding: Encoding | None = None, *, extended: bool = False
    ) -> RowStream:
        """Like `map`, where a batch may become several batches, or none."""
        return _Mapped(self, transform, encoding or self.encoding, extended)

    def described_by(self, design: Design) -> RowStream:
        """The same rows under another design, such as one that has dropped the levels that they lack."""
        return _Described(self, design)

    def holding(self, rows: Rows) -> RowStream:
        """The same stream, read from `rows`, which are all of its rows."""
        return _Cached(self, [rows])

    def cached(self) -> RowStream:
        """The same stream, for a method that makes many passes. Its batches are read-only if they are kept.

        They are kept if they are few, or if their table is in memory and there is room. A large file is read anew.
        """
        if not self.has_room:
            return self
        if self.design.cells() <= CACHED_CELLS:
            return _Cached(self, self._batches())
        return _Cached(self, self.map(_Slabs().keep)._batches())

    @property
    def has_room(self) -> bool:
        """Whether a copy of the rows may be kept between passes."""
        cells = self.design.cells()
        return cells <= CACHED_CELLS or (self.design.source.is_in_memory and 16 * cells < free_memory())

    @property
    def is_small(self) -> bool:
        """Whether the rows are few enough to `collect` and work on as one batch, wherever they are."""
        return self.design.cells() <= SMALL_CELLS

    def is_small_at(self, width: int) -> bool:
        """Whether the rows are that few for a method that will hold `width` numbers for each."""
        return self.count_rows() * width <= SMALL_CELLS

    @property
    def small_rows(self) -> int:
        """The most rows for which the stream `is_small`, for a pass that does not yet know their number."""
        return SMALL_CELLS // self.design._vectors()

    def collect(self, why: str = "This model") -> Rows:
        """All rows as one batch in memory. `why` is the subject of the error that is raised if they do not fit."""
        require_memory(16 * self.design.cells(), f"{why}, which holds its columns,", "Use fewer rows or columns.")
        return Rows.join(self._batches())

    def collect_columns(self, why: str = "This model") -> tuple[Any, Rows]:
        """X without its intercept, with a row for each column, and the rows for their responses, weights and groups.

        X is a SciPy CSR array if the stream is sparse or has a large factor, and otherwise a NumPy array.
        """
        rows = self.collect(why)
        X = rows.X
        first = int(rows.intercept)
        if not len(X.index):
            return X.dense().T[first:], rows
        from scipy.sparse import coo_array

        n = len(rows)
        values = to_float(X.vectors)
        column_of = np.vstack([np.broadcast_to(X.places[:, None], (len(X.places), n)), X.index])
        row_of = np.tile(np.arange(n), len(values))
        matrix = coo_array((values.ravel(), (column_of.ravel(), row_of)), (X.width, n)).tocsr()
        matrix.eliminate_zeros()
        return matrix[first:], rows

    def count_rows(self) -> int:
        """At least the number of complete rows. It takes a pass only where nothing else tells it."""
        design = self.design
        if hasattr(design, "tally"):
            return design.tally.used
        return design.source.rows or design.reduce(len, int.__add__)

    def _batches(self) -> list[Rows]:
        return self.reduce(lambda rows: [rows], operator.iadd)


class _Slabs:
    """Large blocks of memory for many batches. The system gives those in huge pages, several times as quickly."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.free = np.empty(0)

    def keep(self, rows: Rows) -> Rows:
        vectors = to_float(rows.joint.vectors)
        with self.lock:
            if len(self.free) < vectors.size:
                self.free = np.empty(max(CACHED_CELLS, vectors.size))
            kept = self.free[: vectors.size].reshape(vectors.shape)
            self.free = self.free[vectors.size // 8 * 8 + 8 :]  # Each batch begins a multiple of 64 bytes in.
        kept[:] = vectors
        return replace(rows, joint=rows.joint.holding(kept))


class _Derived(RowStream):
    def __init__(self, parent: RowStream, encoding: Encoding) -> None:
        self.parent = parent
        self._encoding = encoding

    @property
    def design(self) -> Design:
        return self.parent.design

    @property
    def encoding(self) -> Encoding:
        return self._encoding


class _Mapped(_Derived):
    def __init__(
        self, parent: RowStream, transform: Callable[[Rows], Iterable[Rows]], encoding: Encoding, extended: bool
    ) -> None:
        super().__init__(parent, encoding)
        self.transform = transform
        self.extended = extended

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        transform = self.transform
        merge_present = functools.partial(merge_optional, merge)

        def on_batch(rows: Rows) -> S | None:
            summaries = (summarise(piece) for piece in transform(rows) if len(piece))
            return functools.reduce(merge_present, summaries, None)

        result = self.parent.reduce(on_batch, merge_present, extended=extended or self.extended, least=least)
        assert result is not None, "The transform left no rows."
        return result

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        transform = self.transform
        return self.parent.fold(lambda now, rows: functools.reduce(step, filter(len, transform(rows)), now), state)


class _Cached(_Derived):
    def __init__(self, parent: RowStream, batches: list[Rows]) -> None:
        super().__init__(parent, parent.encoding)
        self.batches = [rows.read_only() for rows in batches]

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        if extended:  # Only float64 numbers are kept.
            return self.parent.reduce(summarise, merge, extended=True, least=least)
        return functools.reduce(merge, in_parallel(summarise, self.batches, self.design.run.threads))

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        return functools.reduce(step, self.batches, state)

    def cached(self) -> RowStream:
        return self


class _Described(_Mapped):
    def __init__(self, parent: RowStream, design: Design) -> None:
        super().__init__(parent, lambda rows: [rows], parent.encoding, extended=False)
        self._design = design

    @property
    def design(self) -> Design:
        return self._design


def merge_optional(merge: Merge[S], earlier: S | None, later: S | None) -> S | None:
    """Merge two summaries, where None stands for that of no rows."""
    if earlier is None:
        return later
    if later is None:
        return earlier
    return merge(earlier, later)
