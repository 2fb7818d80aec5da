"""Blocks of rows that share a covariance matrix, reduced so that the likelihood's cost does not grow with their number.

The likelihood needs of the blocks with one pattern only their number and their cross-products. So however many there
are, a few made-up blocks with the same cross-products can stand for them.

An AR(1) series is a Markov chain: its density is that of each pair of neighbours, divided by that of each row that two
pairs share. So it is a set of blocks of two rows, and of blocks of one row that count negatively.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.elimination import ranges

_CELLS_A_STACK = 2**20
_MOST_PADDING = 2**15  # The numbers that cost as much as the calls for one more stack.
_FEWEST_TO_REDUCE = 24
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Blocking(NamedTuple):
    """How rows are cut into blocks. The effects of the other groupings are eliminated afterwards, in `layers`."""

    groupings: int  # How many of the innermost random groupings lie within a block's own covariance matrix.
    in_pairs: bool  # Whether an AR(1) series is taken as pairs of neighbours.


class Stack(NamedTuple):
    """Blocks of one size, in the order of their patterns."""

    patterns: Observations  # A block for each pattern, whose `columns` are only the effects within the block.
    counts: Array  # How many real blocks have each pattern.
    sign: int
    data: Array  # Blocks × rows × the other columns.
    pattern: Codes  # For each block.
    parent: Codes  # For each block, its group in the next grouping out, if there is one.
    distance: Any = None  # Between the rows of each pattern, if the correlation depends on it.

    def by_pattern(self, each: Array) -> Array:
        """The sums over each pattern's blocks."""
        if len(each) == len(self.counts):
            return each
        return np.add.reduceat(each, np.searchsorted(self.pattern, np.arange(len(self.counts))))

    def by_block(self, each: Array) -> Array:
        """For each block, its pattern's."""
        return each if len(each) == len(self.data) else each[self.pattern]

    def cells(self, size: int) -> int:
        """About how many numbers the likelihood handles, were the blocks of this size."""
        return size * (len(self.data) * (size + self.data.shape[2]) + 4 * len(self.counts) * size)

    def joined(self, other: Stack) -> Stack:
        """With the blocks of another stack, which are padded to this one's size."""
        own = other.data.shape[1]
        rows = np.minimum(np.arange(self.data.shape[1]), own - 1)
        patterns, data = other.patterns.mapped(lambda each: each[:, rows]), other.data[:, rows]
        patterns.log_weight[:, own:], patterns.columns[:, own:], data[:, own:] = np.inf, 0, 0
        return Stack(
            Observations.join([self.patterns, patterns]),
            np.append(self.counts, other.counts),
            self.sign,
            np.concatenate([self.data, data]),
            np.append(self.pattern, other.pattern + len(self.counts)),
            np.append(self.parent, other.parent),
        )


def merged(stacks: Iterable[Stack], structure: Structure) -> list[Stack]:
    """Fewer stacks with the same likelihood: one that is cheap to pad joins a stack of larger blocks."""
    kept: list[Stack] = []
    for stack in sorted(stacks, key=lambda each: (each.sign, -each.data.shape[1])):
        last = kept[-1] if kept else stack
        size = last.data.shape[1]
        is_cheap = stack.cells(size) - stack.cells(stack.data.shape[1]) <= _MOST_PADDING
        if kept and last.sign == stack.sign and is_cheap and last.cells(size) + stack.cells(size) <= _CELLS_A_STACK:
            kept[-1] = last.joined(stack)
        else:
            kept.append(stack)
    return [_laid_out(each, structure) for each in kept]


def _laid_out(stack: Stack, structure: Structure) -> Stack:
    """Blocks of one or two rows are stored in Fortran's order, so that NumPy's loops run along the blocks."""
    store = np.asfortranarray if stack.data.shape[1] <= 2 else np.ascontiguousarray
    time = stack.patterns.time
    distance = store(structure.distance(time[..., None], time[:, None])) if structure.correlation else None
    return stack._replace(patterns=stack.patterns.mapped(store), data=store(stack.data), distance=distance)


def stacks_of(rows: Observations, structure: Structure, blocking: Blocking) -> Iterator[Stack]:
    """The stacks for whole groups of rows, which are in order."""
    if not blocking.in_pairs:
        for blocks in rows.blocks(blocking.groupings):
            yield from _stacked(rows, blocks, 1, structure, blocking.groupings)
        return
    follows = rows.follows()
    before, after = np.append(False, follows), np.append(follows, False)
    for chosen, size, sign in ((after, 2, 1), (before & after, 1, -1), (~before & ~after, 1, 1)):
        if chosen.any():
            yield from _stacked(rows, np.flatnonzero(chosen)[:, None] + np.arange(size), sign, structure, 0)


def _stacked(rows: Observations, blocks: Codes, sign: int, structure: Structure, within: int) -> Iterator[Stack]:
    width, has_parent = structure.width(within), within < len(structure.groupings)
    layout = rows._replace(columns=rows.columns[:, :width])
    hashes = _hashes(layout, blocks, structure, within)
    parent = rows.groups[blocks[:, 0], within + 1] if has_parent else np.zeros(len(blocks), dtype=int)
    order = np.lexsort([parent, hashes]) if has_parent else hashes.argsort()
    blocks, hashes, parent = blocks.take(order, axis=0), hashes[order], parent[order]
    is_new = np.append(True, hashes[1:] != hashes[:-1])
    data, shares, kept = _reduced(
        rows.columns, blocks, np.flatnonzero(is_new | (np.diff(parent, prepend=0) != 0)), width
    )
    examples, pattern, parent = np.flatnonzero(is_new), np.cumsum(is_new)[kept] - 1, parent[kept]
    _, size, columns = data.shape
    is_first = np.diff(pattern, prepend=-1) > 0
    unformed = structure.times * (structure.times - 1) // 2 if structure.kind == "us" and not within else 0
    cells = size * (size + columns) + has_parent * columns**2 + is_first * (structure.count - unformed) * size**2
    cuts = np.flatnonzero(np.diff(np.cumsum(cells) // _CELLS_A_STACK)) + 1
    for part in map(slice, [0, *cuts], [*cuts, len(data)]):
        own = pattern[part] - pattern[part][0]
        patterns = layout.take(blocks[examples[pattern[part][0] : pattern[part][-1] + 1]])
        yield Stack(patterns, np.bincount(own, shares[part]).astype(float), sign, data[part], own, parent[part])


def _hashes(rows: Observations, blocks: Codes, structure: Structure, within: int) -> Codes:
    """A number for each block, which is the same for two blocks if their covariance matrices are."""
    time = rows.time[blocks.T]
    features: list[Any] = [*(structure.distance(time[1:], time[0]) if structure.correlation else time)]
    for each in (rows.stratum, rows.log_size, rows.log_weight, *rows.columns.T):
        features.extend(each[blocks.T] if each.any() else ())
    for level in range(within):
        features.extend(np.diff(rows.groups[blocks.T, level], axis=0) == 0)
    bits = np.array(features, dtype=float).reshape(-1, len(blocks)).view(np.uint64)
    bits += np.arange(1, len(bits) + 1, dtype=np.uint64)[:, None] * _ODD
    for shift in (32, 29, 32):
        bits ^= bits >> np.uint64(shift)
        bits *= _ODD
    return np.asarray(bits.sum(axis=0).view(np.int64))


def _reduced(columns: Array, blocks: Codes, starts: Codes, first: int) -> tuple[Array, Array, Codes]:
    """The blocks' columns from the `first` on, with each long run of like blocks replaced by a root of its products.

    With them come the number of real blocks for which each stands, and the place of a real block of its run.
    """
    sizes = np.diff(starts, append=len(blocks))
    length = blocks.shape[1] * (columns.shape[1] - first)
    is_long, step = sizes > max(length, _FEWEST_TO_REDUCE), _CELLS_A_STACK // 8 // length + 64
    roots, counts = {}, sizes.copy()
    for run in np.flatnonzero(is_long):
        own = blocks[starts[run] : starts[run] + sizes[run]]
        tables = (columns.take(own[k : k + step], 0)[..., first:].reshape(-1, length) for k in range(0, len(own), step))
        roots[run] = _root(sum(each.T @ each for each in tables))
        counts[run] = len(roots[run])
    kept, ends = ranges(starts, counts), np.cumsum(counts)
    data = np.ascontiguousarray(columns.take(blocks[kept], axis=0)[..., first:])
    for run, root in roots.items():
        data[ends[run] - len(root) : ends[run]] = root.reshape(len(root), *data.shape[1:])
    return data, np.repeat(sizes / counts, counts), kept


def _root(products: Any) -> Array:
    """As few rows as have these cross-products."""
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > 0, lengths, 1)
    values, vectors = np.linalg.eigh(products / lengths / lengths[:, None])
    present = values >= 1e-15 * values[-1]
    return np.asarray((vectors[:, present] * np.sqrt(values[present])).T * lengths)
