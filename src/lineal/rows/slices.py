"""Groups and windows as slices of one table whose rows have been put in order."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from lineal.numerics.arrays import Codes, Mask
from lineal.rows.grouping import Subset
from lineal.rows.reader import Reader

_CELLS_A_PIECE = 2**20
_MOST_CELLS = 2**23


@dataclass(frozen=True, eq=False)
class Slices:
    """The member numbered `members[k]` has the rows `starts[k]` to `stops[k]` of the table. None of these decreases."""

    reader: Reader
    table: Subset
    members: Codes
    starts: Codes
    stops: Codes

    def __len__(self) -> int:
        return len(self.members)

    def take(self, chosen: Mask | slice) -> Slices:
        if not isinstance(chosen, slice) and chosen.all():
            return self
        return replace(self, members=self.members[chosen], starts=self.starts[chosen], stops=self.stops[chosen])

    def rows_of(self, k: int) -> Subset:
        return self.table.rows_between(int(self.starts[k]), int(self.stops[k]))

    def pieces(self) -> list[Slices]:
        """These members, a few megabytes of rows and cross-products at a time.

        A piece reads all rows of its members, so pieces of long windows are larger, to keep the work linear.
        """
        if not len(self):
            return []
        width = self.reader.encoding.fixed.width + len(self.reader.responses) + 1
        cells = np.arange(len(self)) * width**2 + self.stops * width
        longest = int((self.stops - self.starts).max())
        most = min(max(_CELLS_A_PIECE, longest * width**2 // 16), _MOST_CELLS)
        cuts = [0, *(np.flatnonzero(np.diff((cells - cells[0]) // most)) + 1).tolist(), len(self)]
        return [self.take(slice(*ends)) for ends in itertools.pairwise(cuts)]


def with_factor_codes(reader: Reader) -> Reader:
    """The reader whose `Rows.groups` also hold the codes of the formula's factors."""
    return replace(reader, groups=[*reader.groups, *reader.encoding.factors]) if reader.encoding.factors else reader
