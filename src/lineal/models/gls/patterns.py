"""Blocks of rows that share a covariance matrix, reduced so that the likelihood's cost does not grow with their number.

The likelihood needs of the blocks with one pattern only their number and their cross-products. So however many there
are, a few made-up blocks with the same cross-products can stand for them.

An AR(1) series is a Markov chain: its density is that of each pair of neighbours, divided by that of each row that two
pairs share. So it is a set of blocks of two rows, and of blocks of one row that count negatively.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure
from lineal.numerics.arrays import Array, Codes

_CELLS_A_STACK = 2**21
_FEWEST_TO_REDUCE = 48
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

    def by_pattern(self, each: Array) -> Array:
        """The sums over each pattern's blocks."""
        if len(each) == len(self.counts):
            return each
        return np.add.reduceat(each, np.searchsorted(self.pattern, np.arange(len(self.counts))))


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
    _, examples, pattern = np.unique(_hashes(layout, blocks, structure, within), return_index=True, return_inverse=True)
    parent = rows.groups[blocks[:, 0], within + 1] if has_parent else np.zeros(len(blocks), dtype=int)
    order = np.lexsort([parent, pattern])
    data, shares, kept = _reduced(
        rows.columns[:, width:], blocks[order], (pattern * (parent.max() + 1) + parent)[order]
    )
    pattern, parent = pattern[order[kept]], parent[order[kept]]
    _, size, columns = data.shape
    is_first = np.diff(pattern, prepend=-1) > 0
    cells = size * (size + columns) + has_parent * columns**2 + is_first * structure.count * size**2
    cuts = np.flatnonzero(np.diff(np.cumsum(cells) // _CELLS_A_STACK)) + 1
    for part in map(slice, [0, *cuts], [*cuts, len(data)]):
        own = pattern[part] - pattern[part][0]
        patterns = layout.take(blocks[examples[pattern[part][0] : pattern[part][-1] + 1]])
        yield Stack(patterns, np.bincount(own, shares[part]).astype(float), sign, data[part], own, parent[part])


def _hashes(rows: Observations, blocks: Codes, structure: Structure, within: int) -> Codes:
    """A number for each block, which is the same for two blocks if their covariance matrices are."""
    time = rows.time[blocks]
    if structure.correlation:
        time = structure.distance(time, time[:, :1])
    features: list[Any] = [time, rows.columns[blocks].reshape(len(blocks), -1)]
    features += [each[blocks] for each in (rows.stratum, rows.log_size, rows.log_weight) if each.any()]
    features += [np.diff(rows.groups[blocks, level]) == 0 for level in range(within)]
    bits = np.ascontiguousarray(np.concatenate(features, axis=1, dtype=float)).view(np.uint64)
    bits += np.arange(1, bits.shape[1] + 1, dtype=np.uint64) * _ODD
    for shift in (32, 29, 32):
        bits ^= bits >> np.uint64(shift)
        bits *= _ODD
    return np.asarray(bits.sum(axis=1).view(np.int64))


def _reduced(columns: Array, blocks: Codes, cells: Codes) -> tuple[Array, Array, Codes]:
    """The blocks' data, with each long run of one cell replaced by a root of its cross-products.

    With them come the number of real blocks for which each stands, and the place of a real block of its cell.
    """
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    sizes = np.diff(starts, append=len(cells))
    length = blocks.shape[1] * columns.shape[1]
    is_long = sizes > max(length, _FEWEST_TO_REDUCE)
    kept = np.flatnonzero(~np.repeat(is_long, sizes))
    data, shares, places = [columns[blocks[kept]]], [np.ones(len(kept))], [kept]
    for start, size in zip(starts[is_long].tolist(), sizes[is_long].tolist(), strict=True):
        root = _root_of_products(columns[blocks[start : start + size]].reshape(size, length))
        data.append(root.reshape(len(root), blocks.shape[1], -1))
        shares.append(np.full(len(root), size / len(root)))
        places.append(np.full(len(root), start))
    order = np.argsort(kept := np.concatenate(places), kind="stable")
    return np.concatenate(data)[order], np.concatenate(shares)[order], kept[order]


def _root_of_products(table: Array) -> Array:
    """As few rows as have the same cross-products as `table`."""
    products = table.T @ table
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > 0, lengths, 1)
    values, vectors = np.linalg.eigh(products / lengths / lengths[:, None])
    present = values >= 1e-15 * values[-1]
    return np.asarray((vectors[:, present] * np.sqrt(values[present])).T * lengths)
