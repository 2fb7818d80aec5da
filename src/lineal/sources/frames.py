"""pandas frames, mappings of arrays and polars queries as sources."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Column, Kind, as_array, as_column, kind_of_dtype
from lineal.sources.source import Needs, Run, Source, Table, row_number, set_aside


class _Converted(Mapping[str, Column]):
    """Columns that are converted when first read, so that those a model does not use cost nothing."""

    def __init__(self, data: Any, keys: Collection[Any], rows: int | None = None) -> None:
        self.data, self.rows = data, rows
        self.done: dict[str, Column] = {}
        self.original = {str(key): key for key in keys}
        names = [str(key) for key in keys]
        self.repeated = {name for name in names if names.count(name) > 1} if len(names) > len(self.original) else ()

    def __getitem__(self, name: str) -> Column:
        if name not in self.done:
            if name in self.repeated:
                raise LinealError(f"The data have more than one column named {name!r}. Rename all but one.")
            column = as_column(name, self.data[self.original[name]])
            if self.rows is not None and len(column) != self.rows:
                raise LinealError(f"Column {name!r} has {len(column):,} values, but the first has {self.rows:,}.")
            self.done[name] = column
        return self.done[name]

    def __contains__(self, name: object) -> bool:
        return name in self.original

    def __iter__(self) -> Iterator[str]:
        return iter(self.original)

    def __len__(self) -> int:
        return len(self.original)


def records_table(rows: Sequence[Mapping[Any, Any]]) -> Table:
    """A value that a row lacks is missing."""
    names = dict.fromkeys(name for row in rows for name in row)
    return mapping_table({name: [row.get(name) for row in rows] for name in names})


def mapping_table(data: Mapping[Any, Any]) -> Table:
    """A mapping of single values is one row."""
    if data and all(isinstance(value, str) or not hasattr(value, "__len__") for value in data.values()):
        return records_table([data])
    columns = _Converted(dict(data), data.keys())
    columns.rows = len(columns[next(iter(columns))]) if columns else 0
    return Table(columns, columns.rows)


class PandasTable(Table):
    def __init__(self, frame: Any) -> None:
        self.pandas = frame.copy(deep=False)  # Later edits to the caller's frame then leave these rows alone.
        super().__init__(_Converted(self.pandas, frame.columns.tolist()), len(frame))

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        import pandas as pd

        columns = {column.name: _for_pandas(column) for column in results}
        answer = pd.DataFrame(columns, index=self.pandas.index, copy=False)
        if not with_rows:
            return answer
        renamed = set_aside(self.names, results.columns)
        rows = self.pandas.rename(columns=renamed) if renamed else self.pandas
        return pd.concat([rows, answer], axis=1)


def _for_pandas(column: pl.Series) -> Any:
    if column.dtype != pl.String:
        return as_array(column, writable=True)
    import pandas as pd

    if getattr(dtype := pd.Series([""]).dtype, "storage", None) == "pyarrow":
        return pd.array(column.to_arrow(), dtype=dtype)
    # A status column has few distinct texts: convert those, not every row.
    texts = column.unique()
    return pd.Series(texts.to_list()).array.take(column.cast(pl.Enum(texts)).to_physical().to_numpy())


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
