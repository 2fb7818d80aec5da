"""Finding numbers among many others."""

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by 2⁶⁴/φ spreads any pattern over the high bits.


class Index:
    """Many integers are looked up in a hash table, and bisection finds those that it lost to a collision."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.order = values, np.argsort(values)
        self.ordered = values[self.order]
        self.is_distinct = bool((self.ordered[1:] != self.ordered[:-1]).all())

    def find(self, numbers: np.ndarray) -> Codes:
        """Each number's place among the values, or -1."""
        if len(numbers) < 1024 or numbers.dtype.kind != "i" or self.values.dtype.kind != "i":
            return self._bisect(numbers)
        places = self._table.take(self._slots(numbers)).astype(np.int64)
        missed = np.flatnonzero(self.values.take(places) != numbers)
        missed = missed[np.argsort(numbers[missed])]  # In order, the searches share their path through memory.
        places[missed] = self._bisect(numbers[missed])
        return places

    def _bisect(self, numbers: np.ndarray) -> Codes:
        found = np.searchsorted(self.ordered, numbers).clip(max=len(self.values) - 1)
        return np.where(self.ordered[found] == numbers, self.order[found], -1)

    def _slots(self, numbers: Codes) -> Codes:
        scrambled = numbers.astype(np.int64, copy=False).view(np.uint64) * _GOLDEN
        return (scrambled >> np.uint64(62 - len(self.values).bit_length())).view(np.int64)

    @cached_property
    def _table(self) -> Codes:
        table = np.zeros(4 << len(self.values).bit_length(), dtype=np.uint32)
        table[self._slots(self.values)] = np.arange(len(self.values))
        return table
