"""CSV and Parquet files as sources."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl

from lineal.errors import LinealError
from lineal.sources.frames import Query
from lineal.sources.source import Source, Table

_SMALL = 32 * 2**20


@dataclass(frozen=True)
class Scan:
    """A file, and how to read it."""

    path: str | os.PathLike[str] | BinaryIO
    sep: str | None = None
    decimal: str | None = None
    na: Sequence[str] | None = None

    def open(self, wanted: Collection[str]) -> Source:
        try:
            if not isinstance(self.path, str | os.PathLike):
                return Table.of(self._csv(self.path.read(), None).collect())
            path = Path(self.path).expanduser()
            small = path.stat().st_size < _SMALL
            if path.suffix.lower() == ".parquet":
                query = pl.scan_parquet(path, glob=False)
            else:
                query = self._csv(path, None if small else 10_000)
            return Table.of(query.collect()) if small else Query(query)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise LinealError(f"Cannot read {str(self.path)!r}: {getattr(error, 'strerror', None) or error}.") from None

    def _csv(self, file: Path | bytes, look: int | None) -> pl.LazyFrame:
        return pl.scan_csv(
            file,
            separator=self.sep or ",",
            decimal_comma=self.decimal == ",",
            null_values=list(self.na or ["", "NA"]),
            infer_schema_length=look,
            glob=False,
        )


scan = Scan
