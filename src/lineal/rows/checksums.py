"""Checksums that tell whether a table in memory has been edited since it was fitted.

A fit refers to the caller's arrays and does not copy them. Its first pass takes a checksum of each batch while the
batch is in cache. Whatever needs the rows later takes the checksums again, and compares.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.numerics.arrays import EPSILON, Array
from lineal.rows.reader import RawBatch, Reader
from lineal.rows.tally import Tally
from lineal.runtime.threads import blas_for_vectors
from lineal.sources.frames import PandasTable
from lineal.sources.matrices import MatrixTable
from lineal.sources.source import Run, Source, Table

_STAND_IN = 0.6180339887498949  # What a missing value counts as.


class Checksums:
    """The checksums of the columns that have been read from a source. Files and queries check themselves."""

    def __init__(self, source: Source, run: Run) -> None:
        self.source, self.run = source, run
        self.tables = source.tables_in_memory()
        self.passes: list[_Pass] = []
        self.sparse = [_sparse_checksum(table) for table in self.tables]

    def batches(self, reader: Reader, batch_rows: int) -> Callable[[Table], Iterator[RawBatch]]:
        """A function that cuts a part into batches, and records their checksums if this pass reads new columns."""
        if not self.tables or any(reader.needs.keys() <= each.reader.needs.keys() for each in self.passes):
            return functools.partial(reader.raw, batch_rows=batch_rows)
        self.passes.append(_Pass(reader, batch_rows))
        return self.passes[-1].batches

    def require_unchanged(self, tally: Tally) -> None:
        """Read the columns again, and raise an error if any has other values or another order."""
        if self.sparse != [_sparse_checksum(table) for table in self.tables]:
            raise _edited("The sparse matrix")
        for first in self.passes:
            again = _Pass(first.reader, first.batch_rows)
            run = replace(self.run, batch_rows=first.batch_rows, progress=False)
            self.source.reduce(first.reader.needs, again.count_batches, int.__add__, run)
            name = first.differing_column(again, tally) or _edited_in_pandas(self.tables, first.reader)
            if name:
                raise _edited(f"Column {name!r}")


@dataclass(frozen=True, eq=False)
class _Pass:
    """The checksums of one pass: for each batch, known by its first row and its length, one per column."""

    reader: Reader
    batch_rows: int
    sums: dict[tuple[int, int], Array] = field(default_factory=dict)

    def batches(self, part: Table) -> Iterator[RawBatch]:
        for raw in self.reader.raw(part, self.batch_rows):
            if len(raw.position):
                self.sums[int(raw.position[0]), len(raw.position)] = _checksums(raw)
            yield raw

    def count_batches(self, part: Table) -> int:
        return sum(1 for _ in self.batches(part))

    def differing_column(self, again: _Pass, tally: Tally) -> str | None:
        """The first column whose checksums differ by more than the rounding of a sum."""
        for batch in self.sums.keys() & again.sums.keys():
            before, after = self.sums[batch], again.sums[batch]
            if before.tolist() == after.tolist():
                continue
            names = [*self.reader.stacked, *self.reader.labelled]
            largest = dict(zip(tally.columns, np.maximum(-tally.low, tally.high), strict=True))
            size = batch[1] * np.array([largest.get(name, 0.0) for name in names])
            same = np.abs(before - after) <= 16 * EPSILON * (size + np.abs(before))
            if not same.all():
                return names[int(same.argmin())]
        return None


def _checksums(raw: RawBatch) -> Array:
    """Each column's inner product with fixed random weights, so that a change of order shows too."""
    rows = len(raw.position)
    weights = _weights((rows - 1).bit_length())[:rows]
    with blas_for_vectors(raw.block.size), np.errstate(all="ignore"):
        sums = raw.block.dot(weights)
        if not math.isfinite(sum(sums.tolist())):
            for j in (~np.isfinite(sums)).nonzero()[0]:
                sums[j] = _finite_sum(raw.block[j], weights)
        labels = [_label_sum(column, weights) for column in raw.labels.values()]
    return np.concatenate([sums, labels]) if labels else sums


def _finite_sum(values: Array, weights: Array) -> float:
    return float(weights.dot(np.where(np.isfinite(values), values, _STAND_IN)))


def _label_sum(column: np.ndarray | pl.Series, weights: Array) -> float:
    """Labels that are not numbers or times were copied when they were converted, so no edit can reach them."""
    if isinstance(column, pl.Series):
        dtype = column.dtype
        if isinstance(dtype, pl.String | pl.Int128 | pl.Decimal) or not (dtype.is_numeric() or dtype.is_temporal()):
            return 0.0
        column = (column.cast(pl.Int64) if dtype.is_temporal() else column).to_numpy()
    total = float(np.einsum("i,i", column, weights))
    return total if np.isfinite(total) else _finite_sum(column, weights)


@functools.cache
def _weights(bits: int) -> Array:
    return np.random.default_rng(0).uniform(1, 2, 2**bits)


def _sparse_checksum(table: Table) -> int:
    """A method that keeps a matrix sparse makes no batches of it, so the matrix has a checksum of its own."""
    if not isinstance(table, MatrixTable) or isinstance(table.X, np.ndarray):
        return 0
    rng = np.random.default_rng(0)
    return zlib.crc32(table.X @ rng.uniform(1, 2, table.X.shape[1]))


def _edited_in_pandas(tables: list[Table], reader: Reader) -> str | None:
    """A column that was copied when it was converted, and has since been edited in a frame of pandas 2.

    The fit still has the old values, but `augment` would show the new ones. From pandas 3, no edit reaches the frame.
    """
    for table in tables:
        if isinstance(table, PandasTable) and _pandas_edits_in_place():
            now = PandasTable(table.pandas)
            for name in reader.needs.keys() & set(table.names):
                before = table.columns[name]
                if isinstance(before, pl.Series):
                    after = now.columns[name]
                    if not (isinstance(after, pl.Series) and before.equals(after)):
                        return name
    return None


def _pandas_edits_in_place() -> bool:
    import pandas as pd

    return int(pd.__version__.partition(".")[0]) < 3


def _edited(subject: str) -> LinealError:
    return LinealError(
        f"{subject} has been edited since the fit, which refers to the data and does not copy them. "
        "Fit again, or give the fit a copy of data that will change."
    )
