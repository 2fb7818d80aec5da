"""A polars lazy frame as a source."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Kind, kind_of_dtype
from lineal.sources.source import Needs, Run, Source, Table, row_number


class Query(Source):
    """A polars lazy frame, streamed anew for each pass."""

    def __init__(self, query: pl.LazyFrame, locate: Callable[[int], str] = row_number) -> None:
        self.query, self.locate = query, locate
        self.schema = query.collect_schema()
        self.sums: dict[str, float] = {}  # Of each number column, by which to tell that the rows have changed.

    @property
    def names(self) -> Collection[str]:
        return self.schema.keys()

    def kind(self, name: str) -> Kind:
        return kind_of_dtype(self.schema[name])

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        query = self.query.select(pl.selectors.by_name(*(needs or list(self.names)[:1])))
        start, sums = 0, {name: 0.0 for name in needs if self.schema[name].is_numeric()}
        try:
            for frame in query.collect_batches(chunk_size=max(run.batch_rows, 65_536)):
                yield Table.of(frame, start, self.locate)
                start += frame.height
                for name in sums:
                    sums[name] += float(np.nansum(np.abs(frame[name].cast(pl.Float64).to_numpy())))
        except pl.exceptions.PolarsError as error:
            raise LinealError(f"Cannot read the data: {error}") from None
        if not all(math.isclose(self.sums.setdefault(name, total), total) for name, total in sums.items()):
            raise LinealError("The lazy frame gives other values than when the fit began to read it. Collect it first.")
        if start == 0:
            yield Table.of(query.clear().collect())
