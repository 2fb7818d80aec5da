"""pandas frames and mappings of arrays as sources."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, KeysView, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.runtime.forks import polars_threads_lost, require_polars_threads
from lineal.sources.columns import Column, as_array, as_column
from lineal.sources.metadata import Metadata
from lineal.sources.source import Table, set_aside

_POLARS_MARKS = {b"_PL_CATEGORICAL", b"_PL_CATEGORICAL2"}  # A polars categorical declares no order.


class _Converted(Mapping[str, Column]):
    """Columns that are converted when first read, so that those a model does not use cost nothing.

    `instants` are the columns that a fitted model knows as timestamps. Where pandas gives them a zone, they are read
    in UTC. That changes no instant, and it is how a model saved in format 1 named its levels from pandas.
    """

    def __init__(self, values_of: Callable[[Any], Any], keys: Collection[Any], instants: Collection[str]) -> None:
        self.values_of, self.instants = values_of, instants
        self.rows: int | None = None
        self.done: dict[str, Column] = {}
        self.original = {str(key): key for key in keys}
        self.repeated: Collection[str] = ()
        if len(keys) > len(self.original):
            self.repeated = {name for name, times in Counter(map(str, keys)).items() if times > 1}

    def __getitem__(self, name: str) -> Column:
        if name not in self.done:
            if name in self.repeated:
                raise LinealError(f"The data have more than one column named {name!r}. Rename all but one.")
            values = self.values_of(self.original[name])
            if name in self.instants and has_pandas_zone(values):
                values = values.array.tz_convert("UTC")
            column = as_column(name, values)
            if self.rows is not None and len(column) != self.rows:
                raise LinealError(f"Column {name!r} has {len(column):,} values, but the first has {self.rows:,}.")
            self.done[name] = column
        return self.done[name]

    def __contains__(self, name: object) -> bool:
        return name in self.original

    def keys(self) -> KeysView[str]:
        return self.original.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.original)

    def __len__(self) -> int:
        return len(self.original)


def has_pandas_zone(values: Any) -> bool:
    return hasattr(values, "array") and getattr(values.dtype, "tz", None) is not None


def records_table(rows: Sequence[Mapping[Any, Any]]) -> Table:
    """A value that a row lacks is missing."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return mapping_table({name: [row.get(name) for row in rows] for name in names})


def mapping_table(data: Mapping[Any, Any], instants: Collection[str] = ()) -> Table:
    """A mapping of single values is one row."""
    if data and all(map(_is_single, data.values())):
        return Table(_Converted(lambda name: [data[name]], data.keys(), ()), rows=1)
    paired, index = paired_by_index(data)
    columns = _Converted(paired.__getitem__, paired.keys(), instants)
    columns.rows = len(columns[next(iter(columns))]) if columns else 0
    table = Table(columns, columns.rows)
    if index is not None:
        table.metadata = Metadata(index=index)
    return table


def _is_single(value: Any) -> bool:
    return isinstance(value, (float, str)) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def paired_by_index(columns: Mapping[Any, Any]) -> tuple[dict[Any, Any], Any]:
    """The columns with any pandas series among them in the order of the first one's index, and that index."""
    series = {name: values for name, values in columns.items() if hasattr(values, "iloc")}
    paired = dict(columns)
    if not series:
        return paired, None
    first, *others = series
    index = series[first].index
    for name in others:
        other = series[name].index
        if other.equals(index):
            continue
        # A list or an array has no index, so nothing says which series' order it follows.
        is_shuffled = len(other) == len(index) and other.is_unique and index.is_unique and index.isin(other).all()
        if len(series) < len(columns) or not is_shuffled:
            raise LinealError(
                f"The series {name!r} has another index than {first!r}. "
                "Align them, or pass arrays to pair their values by position."
            )
        paired[name] = series[name].reindex(index)
    return paired, index


def arrow_table(data: Any) -> Table:
    """Any table that offers Arrow's stream. One of pyarrow's keeps its declared levels and stored pandas index."""
    if not type(data).__module__.startswith("pyarrow") or not hasattr(data, "column"):
        require_polars_threads()
        return Table.of(pl.DataFrame(data))
    if polars_threads_lost():
        frame = pl.DataFrame([pl.Series(name, data.column(name)) for name in data.schema.names])
    else:
        frame = pl.DataFrame(data)
    columns: dict[str, Column] = {column.name: column for column in frame}
    for field in data.schema:
        if frame[field.name].dtype == pl.Categorical and not _POLARS_MARKS.intersection(field.metadata or ()):
            columns[field.name] = as_column(field.name, data.column(field.name))
    table = Table(columns, frame.height)
    table.metadata = Metadata(index_names=stored_index(data.schema.pandas_metadata))
    return table


def stored_index(pandas_metadata: Mapping[str, Any] | None) -> tuple[str, ...]:
    """The columns of an Arrow table or a Parquet file in which pandas has stored its index."""
    return tuple(name for name in (pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str))


class PandasTable(Table):
    """A pandas frame. The named levels of its index are columns too, unless a column has the same name."""

    def __init__(self, frame: Any, instants: Collection[str] = ()) -> None:
        self.pandas = frame.copy(deep=False)  # Later edits to the caller's frame then leave these rows alone.
        is_arrow = getattr(frame.columns.dtype, "storage", None) == "pyarrow"  # Its own list is much quicker to make.
        keys = frame.columns.array.__arrow_array__().to_pylist() if is_arrow else frame.columns.tolist()
        levels = [name for name in frame.index.names if isinstance(name, str) and name not in keys]
        self.metadata = Metadata(index_names=tuple(levels), index=self.pandas.index)
        columns = _Converted(partial(_column_or_level, self.pandas, levels), keys + levels, instants)
        super().__init__(columns, len(frame))

    def answer(self, results: pl.DataFrame, *, with_rows: bool = False) -> Any:
        import pandas as pd

        if all(isinstance(dtype, pl.Float64) for dtype in results.dtypes):  # pandas takes one block much sooner.
            block = np.array([as_array(column) for column in results])
            answer = pd.DataFrame(block.T, self.pandas.index, _headings(*results.columns).copy(deep=True), copy=False)
        else:
            columns = {column.name: _for_pandas(column) for column in results}
            answer = pd.DataFrame(columns, index=self.pandas.index, copy=False)
        if not with_rows:
            return answer
        renamed = set_aside(self.names, results.columns)
        rows = self.pandas.rename(columns=renamed) if renamed else self.pandas
        return pd.concat([rows, answer], axis=1)


@lru_cache(maxsize=8)
def _headings(*names: str) -> Any:
    """An index of text takes longer to make than the rest of a small frame."""
    import pandas as pd

    return pd.Index(names)


def _column_or_level(frame: Any, levels: Collection[str], key: Any) -> Any:
    return frame.index.get_level_values(key) if key in levels else frame[key]


def _for_pandas(column: pl.Series) -> Any:
    if column.dtype != pl.String:
        return as_array(column, writable=True)
    import pandas as pd

    if getattr(dtype := pd.Series([""]).dtype, "storage", None) == "pyarrow":
        return pd.array(column.to_arrow(), dtype=dtype)
    # A status column has few distinct texts: convert those, not every row.
    texts = column.unique()
    return pd.Series(texts.to_list()).array.take(column.cast(pl.Enum(texts)).to_physical().to_numpy())
