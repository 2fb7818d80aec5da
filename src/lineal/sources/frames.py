"""pandas frames and mappings of arrays as sources."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Column, as_array, as_column
from lineal.sources.source import Table, set_aside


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
