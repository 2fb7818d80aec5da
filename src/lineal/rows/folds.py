"""Which fold of a cross-validation each row belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError, counted
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.row_hash import row_hashes
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.sampling import lowest_draws

_DEALT = 2**14  # About how many entries the table of shuffled folds has.
_TIME_SAMPLE = 2**16  # The cuts in time are quantiles of at most this many rows.
_UNUSED, _TRAINING, _FIRST_TEST = 0, 1, 2  # A row's part in a repeat of given splits.


@dataclass(frozen=True, eq=False)
class Folds:
    """A rule that gives each row a fold from the row alone, so that batching cannot matter. It can go to a worker."""

    count: int
    table: Codes | None = None  # Each group's fold; or for random folds, a row per shuffle of the folds.
    group: str | None = None
    cuts: Array | None = None  # The time at which each fold after the first begins.
    time: str | None = None  # The grouping whose levels are the periods, where `cv_time` does not give the times.

    @staticmethod
    def random(count: int, seed: int) -> Folds:
        """Each run of `count` rows is dealt to the folds in a shuffled order, so that the folds are of equal size."""
        shuffles = np.tile(np.arange(count, dtype=np.int16), (max(_DEALT // count, 1), 1))
        return Folds(count, np.random.default_rng(seed).permuted(shuffles, axis=1))

    @staticmethod
    def by_group(design: Design, option: str, count: int, seed: int) -> Folds:
        """The groups that `option` names are dealt to the folds whole. With few groups, each is a fold."""
        (text, levels), *others = design.groups(option).items()
        if others:
            raise LinealError(f"{option} takes one grouping. For the combinations of two columns, write a:b.")
        count = min(count, len(levels))
        return Folds(count, (np.random.default_rng(seed).permutation(len(levels)) % count).astype(np.int16), text)

    @staticmethod
    def in_time(design: Design, count: int) -> Folds:
        """`count` + 1 spans with about as many rows each, by `cv_time`, `time` or else position. One pass."""
        time = next(iter(design.groups("time")), None)

        def thinned(keys: Codes, times: Array) -> tuple[Codes, Array]:
            kept = lowest_draws(keys, _TIME_SAMPLE)
            return keys[kept], times[kept]

        _, times = design.reduce(
            lambda rows: thinned(row_hashes(rows.position, 0), _times(rows, time)),
            lambda a, b: thinned(np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])),
        )
        times = np.sort(times)
        cuts = np.unique(times[np.arange(1, count + 1) * len(times) // (count + 1)])
        cuts = cuts[cuts > times[0]]
        return Folds(len(cuts) + 1, cuts=cuts, time=time)

    @property
    def is_forward(self) -> bool:
        """Whether a fold is predicted from the earlier folds only."""
        return self.cuts is not None

    def of(self, rows: Rows) -> Codes:
        """Each row's fold, from 0 to `count` - 1."""
        if self.cuts is not None:
            return np.searchsorted(self.cuts, _times(rows, self.time), side="right").astype(np.int16)
        assert self.table is not None
        if self.group is not None:
            return self.table[rows.groups[self.group]]
        run, place = np.divmod(rows.position, self.count)
        return self.table[row_hashes(run, 0) % len(self.table), place]

    def used(self, present: Iterable[int]) -> list[int]:
        """Of the folds that have rows, those that any split trains or tests on, in order."""
        return sorted(present)

    def tested(self, present: Sequence[int]) -> Sequence[int]:
        """Of the folds that have rows, those that can be predicted from others."""
        if len(present) < 2:
            raise LinealError(
                "Cross-validation needs rows in at least two folds, and these data have too few rows, groups or "
                "times. Give the penalty, or for pls the components."
            )
        return present[1:] if self.is_forward else present

    def masks(self, fold: Codes) -> Iterator[tuple[Mask, Mask]]:
        """For rows in memory with these folds: each split's training rows and held-out rows."""
        for k in self.tested(np.unique(fold).tolist()):
            training = fold < k if self.is_forward else fold != k
            yield training, fold == k

    def repeats(self) -> Sequence[Folds]:
        """Each dealing of the rows to folds. Only given splits have more than one."""
        return [self]

    def shares(self, weights: Sequence[float]) -> Array:
        """What each split counts for in the mean error, from the weights of their held-out rows."""
        return np.array(weights) / sum(weights)

    def described(self, splits: int) -> str:
        method = f"{splits}-fold cross-validation"
        if self.is_forward:
            return f"{method} in time order"
        return f"{method} by {self.group}" if self.group else method


@dataclass(frozen=True, eq=False)
class GivenFolds(Folds):
    """The splits of a scikit-learn splitter, which may test a row many times or never.

    Consecutive splits that divide the same rows, and test none twice, make one repeat. `table` has a row per repeat
    and a column per row of the data: 0 if the repeat leaves the row unused, 1 if it only trains on it, and otherwise
    the fold in which it is tested.
    """

    table: Codes

    @staticmethod
    def table_of(splits: Iterable[tuple[Codes, Codes]], rows: int) -> Codes:
        """The table for pairs of training rows and test rows."""
        repeats: list[Codes] = []
        for number, (training, test) in enumerate(splits, 1):
            training, test = np.arange(rows)[training], np.arange(rows)[test]
            uses = np.bincount(np.append(training, test), minlength=rows)
            if uses.max() > 1 or not len(training) or not len(test):
                raise LinealError(f"Split {number} of cv must have rows to train on and to test, and no row twice.")
            continues = repeats and np.array_equal(repeats[-1] != _UNUSED, uses)
            if not (continues and (repeats[-1][test] == _TRAINING).all()):
                repeats.append(uses.astype(np.int32))
            repeats[-1][test] = repeats[-1].max() + 1
        if not repeats:
            raise LinealError("cv has no splits. If it is a generator that was used before, pass a list of its splits.")
        return np.array(repeats)

    @staticmethod
    def from_table(table: Codes) -> GivenFolds:
        return GivenFolds(int(table.max()) + 1, table)

    def of(self, rows: Rows) -> Codes:
        """Each row's fold; with several repeats, a row of them for each."""
        return self.table[0, rows.position] if len(self.table) == 1 else self.table[:, rows.position]

    def used(self, present: Iterable[int]) -> list[int]:
        return sorted(k for k in present if k != _UNUSED)

    def tested(self, present: Sequence[int]) -> Sequence[int]:
        """A split whose training rows or test rows all have weight zero is passed over."""
        used = self.used(present)
        return [k for k in used if k >= _FIRST_TEST] if len(used) > 1 else []

    def masks(self, fold: Codes) -> Iterator[tuple[Mask, Mask]]:
        for repeat in np.atleast_2d(fold):
            for k in self.tested(np.unique(repeat).tolist()):
                yield (repeat != k) & (repeat != _UNUSED), repeat == k

    def repeats(self) -> Sequence[Folds]:
        return [GivenFolds.from_table(repeat[None]) for repeat in self.table]

    def shares(self, weights: Sequence[float]) -> Array:
        """As in scikit-learn, every split counts the same."""
        return np.full(len(weights), 1 / len(weights))

    def described(self, splits: int) -> str:
        return f"cross-validation on {counted(splits, 'given split')}"


def _times(rows: Rows, time: str | None) -> Array:
    if "cv_time" in rows.numbers:
        return rows.numbers["cv_time"]
    return (rows.position if time is None else rows.groups[time]).astype(float)
