"""A polars lazy frame as a source.

polars may give the rows of a grouping, a join or a sample in another order each time that it runs the query, but
every pass must see the same rows in the same places. So such a query is run once and its result is kept. Any other
query is streamed anew for each pass, and checksums confirm that the passes agree.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.row_hash import row_hashes
from lineal.runtime.forks import require_polars_threads
from lineal.sources import times
from lineal.sources.columns import Kind, kind_of_dtype
from lineal.sources.kept_frames import KeptFrames
from lineal.sources.source import Needs, Run, Source, Table, row_number

MOST_HELD = 2**28  # Bytes of a query's result to keep in memory. The rest goes to temporary files.

_BATCH_ROWS = 65_536
_ROUNDING = 1e-12  # A sum within a query, such as a column's mean, may be rounded differently in each run.

# The steps of a query plan, as `explain` prints them, whose result may differ between runs.
_MAY_VARY = re.compile(
    r"AGGREGATE\[|UNIQUE\[|\bJOIN\b|SORT BY|OPAQUE_PYTHON|maintain_order: false"
    r"|\.(shuffle|sample\w*|unique\w*|value_counts|mode|top_k\w*|bottom_k\w*|sort_by|rank|python_udf|map\w*)\("
)
_UNORDERED = "maintain_order: false"
_JOIN_ON_KEYS = re.compile(r"(INNER|LEFT|RIGHT|FULL) JOIN")
_UNORDERED_JOIN = b"maintain_order\xa4None"  # The printed plan omits this setting, and the serialised one has it.


class Query(Source):
    """A polars lazy frame, whose rows are the same in every pass."""

    def __init__(self, query: pl.LazyFrame, locate: Callable[[int], str] = row_number) -> None:
        require_polars_threads()
        self.query, self.locate = query, locate
        self.schema = query.collect_schema()
        self.plan = query.explain(optimized=False)
        self.kinds: dict[str, Kind] = {}
        self.checksums: dict[str, Array] = {}

    @property
    def names(self) -> Collection[str]:
        return self.schema.keys()

    def kind(self, name: str) -> Kind:
        if name not in self.kinds:
            kind = kind_of_dtype(self.schema[name])
            self.kinds[name] = "date" if kind == "timestamp" and times.holds_dates(self.query, name) else kind
        return self.kinds[name]

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        names = list(needs) or list(self.names)[:1]
        if _MAY_VARY.search(self.plan):
            frames = self._result.frames(names)
        else:
            frames = self._checked(_batches(self.query.select(pl.selectors.by_name(*names))))
        start = 0
        for frame in frames:
            yield Table.of(frame, start, self.locate)
            start += frame.height

    def require_known_order(self, consequence: str) -> None:
        """The plan may say that the order is left open. Where it does not say, a second run must agree."""
        if not _MAY_VARY.search(self.plan):
            return
        if self._leaves_order_open() or not self._is_repeatable:
            raise LinealError(
                f"The rows of this lazy frame may come in another order each time that it is run, so {consequence}. "
                "Collect it first, use maintain_order, or end the query with a sort by columns that identify each row."
            )

    def _leaves_order_open(self) -> bool:
        after_last_sort = self.plan.partition("SORT BY")[0]  # A plan is printed from its last step to its first.
        if _JOIN_ON_KEYS.search(after_last_sort):
            with suppress(pl.exceptions.PolarsError):  # A query that calls Python may not be serialisable.
                if _UNORDERED_JOIN in self.query.serialize():
                    return True
        return _UNORDERED in after_last_sort

    @cached_property
    def _result(self) -> KeptFrames:
        result = KeptFrames("the result of the lazy frame", MOST_HELD)
        for frame in _batches(self.query):
            result.append(frame)
        return result

    @cached_property
    def _is_repeatable(self) -> bool:
        first, second = _Checksums(), _Checksums()
        for frame in self._result.frames(list(self.names)):
            first.add(frame)
        for frame in _batches(self.query):
            second.add(frame)
        return second.agree_with(first.sums)

    def _checked(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The frames of one pass, followed by an error if a column differs from what an earlier pass read."""
        checksums = _Checksums()
        for frame in frames:
            yield frame
            checksums.add(frame)
        if not checksums.agree_with(self.checksums):
            raise LinealError(
                "The lazy frame gives other values, or another order of rows, than when the fit began to read it. "
                "Collect it first."
            )
        self.checksums = checksums.sums | self.checksums


class _Checksums:
    """For each column, its inner product with weights that depend on the row's position, and its absolute sum."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: dict[str, Array] = {}

    def add(self, frame: pl.DataFrame) -> None:
        weights = row_hashes(np.arange(self.rows, self.rows + frame.height), 0) * 2.0**-63
        self.rows += frame.height
        for column in frame:
            if kind_of_dtype(column.dtype) != "other":
                values = _as_floats(column)
                with np.errstate(all="ignore"):
                    sums = np.array([np.einsum("i,i", values, weights), np.abs(values).sum()])
                self.sums[column.name] = self.sums.get(column.name, 0.0) + sums

    def agree_with(self, earlier: dict[str, Array]) -> bool:
        for name in self.sums.keys() & earlier.keys():
            with np.errstate(all="ignore"):
                if (np.abs(self.sums[name] - earlier[name]) > _ROUNDING * earlier[name][1]).any():
                    return False
        return True


def _as_floats(column: pl.Series) -> Array:
    """A finite number for each value: a float stands for itself, and anything else for a few bits of its hash."""
    if not column.dtype.is_float():
        labels = column.cast(pl.String) if column.dtype == pl.Categorical else column
        return (labels.hash().to_numpy() >> 48).astype(float)
    values = column.to_numpy().astype(float, copy=False)
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0.0)


def _batches(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """One run of a query, as at least one frame."""
    is_empty = True
    try:
        for frame in query.collect_batches(chunk_size=_BATCH_ROWS):
            is_empty = False
            yield frame
    except pl.exceptions.PolarsError as error:
        raise LinealError(f"Cannot read the data: {error}") from None
    if is_empty:
        yield query.clear().collect()
