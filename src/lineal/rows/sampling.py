"""Random samples of rows that do not depend on batches, threads or workers.

Each row gets a random draw that is a hash of its position, and a sample is the rows with the lowest draws. The sample
of two batches is then found among their two samples, so one pass gives it, in bounded memory.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.row_hash import row_hashes, uniform
from lineal.rows.rows import Rows


def row_draws(position: Codes, seed: int = 0) -> Array:
    """A uniform draw from (0, 1) for each position, which depends on that position and the seed alone."""
    return uniform(row_hashes(position, seed), 0)


def lowest_draws(draws: Array | Codes, size: int) -> Codes:
    """Where the `size` lowest draws are, in no particular order. They are a simple random sample of that size."""
    if len(draws) <= size:
        return np.arange(len(draws))
    return np.argpartition(draws, size)[:size]


@dataclass(frozen=True, eq=False)
class RowSample:
    """Batches of rows, from which a given share can be drawn. It can be the summary of a pass."""

    batches: list[Rows]
    seed: int

    def merge(self, later: RowSample) -> RowSample:
        return RowSample(self.batches + later.batches, self.seed)

    def thinned(self, share: float) -> RowSample:
        """The rows whose draws are at most `share`, in their order, and at least one row."""
        rows = self.rows()
        draws = row_draws(rows.position, self.seed)
        return RowSample([rows.take(draws <= max(share, float(draws.min())))], self.seed)

    def rows(self) -> Rows:
        return Rows.join(self.batches)
