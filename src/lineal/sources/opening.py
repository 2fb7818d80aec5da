"""From whatever a user passes as `data` to a source."""

import io
import os
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.runtime.forks import require_polars_threads
from lineal.sources.files import Scan
from lineal.sources.frames import PandasTable, arrow_table, mapping_table, records_table
from lineal.sources.queries import Query
from lineal.sources.source import Source, Table

Data: TypeAlias = Any  # A frame, a mapping of arrays, a path or a `scan`; pandas and Arrow are not imported to say so.


def open_source(data: Data, wanted: Collection[str] = ()) -> Source:
    """The source of the rows in `data`.

    `wanted` are the columns that the caller will ask for, by which a file finds its header. A fitted model gives
    them as a dict from each name to the kind that it knows the column by.
    """
    if isinstance(data, pl.DataFrame):
        return Table.of(data)
    if isinstance(data, Source):
        return data
    instants = [name for name, kind in wanted.items() if kind == "timestamp"] if isinstance(wanted, dict) else []
    if isinstance(data, (dict, Mapping)):
        return mapping_table(data, instants)
    if isinstance(data, str | os.PathLike | io.IOBase):
        data = Scan(data)
    if isinstance(data, Scan):
        return data.open(wanted)
    if isinstance(data, pl.LazyFrame):
        return Query(data)
    if isinstance(data, list | tuple) and data and all(issubclass(each, Mapping) for each in set(map(type, data))):
        return records_table(data)
    if isinstance(data, list | tuple) and data and all(isinstance(path, os.PathLike | str) for path in data):
        return Scan(data).open(wanted)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return mapping_table({name: data[name] for name in data.dtype.names})
    if any(base.__name__ == "DataFrame" and base.__module__.startswith("pandas") for base in type(data).__mro__):
        return PandasTable(data, instants)
    if hasattr(data, "__dask_graph__") and hasattr(data, "columns"):
        from lineal.sources.cluster import DaskFrame

        require_polars_threads()
        zoned = [name for name in instants if name in data.columns and hasattr(data[name].dtype, "tz")]
        if zoned:  # These are read in UTC, as those of a pandas frame are.
            data = data.assign(**{name: data[name].dt.tz_convert("UTC") for name in zoned})
        return DaskFrame(data, wanted)
    if hasattr(data, "__arrow_c_stream__") and type(data).__name__ != "Series":
        return arrow_table(data)
    raise LinealError(
        f"data must be a pandas, polars, Arrow or Dask table, a mapping of arrays or a path; got {type(data).__name__}."
    )
