"""The order in which to eliminate a sparse symmetric matrix, and where its Cholesky factor then has entries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes, Mask

_SMALL = 64  # So few nodes, or columns, cost nothing as a dense matrix.
_DENSE = 1 / 8  # With this share of entries, LAPACK is quicker than a sparse loop.
_MOST_EDGES = 20_000_000
_HASH_BITS = 38


@dataclass(frozen=True, eq=False)
class Pattern:
    """A lower triangle in elimination order: sparse columns (the head), then a dense square (the tail).

    Head column j has the rows `rows[starts[j]:starts[j + 1]]`, ascending from j itself.
    """

    order: Codes  # Each column's index in the original matrix.
    starts: Codes
    rows: Codes

    @cached_property
    def head(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def tail(self) -> int:
        return len(self.order) - self.head

    @property
    def entries(self) -> int:
        return len(self.rows) + self.tail**2

    @cached_property
    def diagonal(self) -> Codes:
        return np.concatenate([self.starts[:-1], len(self.rows) + np.arange(self.tail) * (self.tail + 1)])

    @cached_property
    def cuts(self) -> list[int]:
        """Ranges of columns that are each a moment's work, so that Ctrl-C is heard between them."""
        if not self.head:
            return []
        size, work = len(self.order), int(np.square(np.diff(self.starts)).sum())
        return [*range(0, size, max(size // (1 + work // 10**7), 1)), size]

    def find(self, i: Codes, j: Codes) -> Codes:
        """Where the entries (i, j) of the matrix are stored, or -1 for one outside the pattern."""
        i, j = self._rank[i], self._rank[j]
        column, row = np.minimum(i, j), np.maximum(i, j)
        in_tail = len(self.rows) + (column - self.head) * self.tail + row - self.head
        if not self.head:
            return in_tail
        keys = column * len(self.order) + row
        found = np.minimum(np.searchsorted(self._keys, keys), len(self.rows) - 1)
        return np.where(column >= self.head, in_tail, np.where(self._keys[found] == keys, found, -1))

    @cached_property
    def _rank(self) -> Codes:
        return _inverse(self.order)

    @cached_property
    def _keys(self) -> Codes:
        return np.repeat(np.arange(self.head) * len(self.order), np.diff(self.starts)) + self.rows


def pattern_of(first: Mask, u: Codes, v: Codes, widths: Codes, indices: Codes) -> Pattern:
    """The factor's pattern for a matrix of blocks, with an off-diagonal block for each edge (u, v) between nodes.

    Node i has `widths[i]` columns, and `indices` lists the matrix's index of each, node by node.
    The nodes in `first`, no two of which share an edge, are eliminated first.
    """
    if len(indices) <= _SMALL:
        return Pattern(np.arange(len(indices)), np.zeros(1, dtype=np.int64), np.zeros(0, dtype=np.int64))
    size = len(first)
    stages = list(_stages(first, u, v))
    head = np.concatenate([nodes for nodes, _, _ in stages])
    left = np.ones(size, dtype=bool)
    left[head] = False
    nodes = np.concatenate([head, np.flatnonzero(left)])
    rank = _inverse(nodes)
    keys = [rank[a] * size + rank[b] for _, a, b in stages]
    columns, rows = np.divmod(np.sort(np.concatenate([np.arange(len(head)) * (size + 1), *keys])), size)
    order = indices[ranges((np.cumsum(widths) - widths)[nodes], widths[nodes])]
    # Each of a node's columns has the rows of its first column, less those above the diagonal.
    widths = widths[nodes]
    begins = np.cumsum(widths) - widths
    head_widths = widths[: len(head)]
    listed = ranges(begins[rows], widths[rows])
    counts = np.bincount(columns, widths[rows]).astype(np.int64)
    skipped = ranges(np.zeros_like(head_widths), head_widths)
    lengths = np.repeat(counts, head_widths) - skipped
    rows = listed[ranges(np.repeat(np.cumsum(counts) - counts, head_widths) + skipped, lengths)]
    return Pattern(order, np.concatenate([[0], np.cumsum(lengths)]), rows)


def ranges(begins: Codes, lengths: Codes) -> Codes:
    """The runs `begin, begin + 1, ...` of these lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(begins - ends + lengths, lengths) + np.arange(ends[-1])


def _stages(first: Mask, u: Codes, v: Codes) -> Iterator[tuple[Codes, Codes, Codes]]:
    """Nodes to eliminate together, and the edges from them to later nodes, until the rest is best held dense.

    After the first, each stage takes the nodes of less degree than their neighbours: multiple minimum degree (Liu
    1985). Nodes with the same neighbours hash alike, and so go together.
    """
    u, v = np.where(first[v], v, u), np.where(first[v], u, v)
    leaving = first[u]
    yield np.flatnonzero(first), u[leaving], v[leaving]
    alive = np.flatnonzero(~first)
    if len(alive) <= _SMALL or np.square(np.bincount(u[leaving])).sum() >= 2 * len(alive) ** 2:
        return
    from scipy import sparse

    every = np.arange(len(first))
    ends = np.concatenate([u, v, every]), np.concatenate([v, u, every])
    graph = _without(sparse.csr_array((np.ones(len(ends[0]), dtype=bool), ends)), first, np.flatnonzero(first))
    tokens = np.random.default_rng(0).integers(2**_HASH_BITS, size=len(first))
    while graph is not None and len(alive) > _SMALL and graph.nnz < _DENSE * len(alive) ** 2:
        degree = np.diff(graph.indptr).astype(np.int64)
        priority = (degree << _HASH_BITS) + (graph @ tokens[alive]) % 2**_HASH_BITS
        chosen = priority == np.minimum.reduceat(priority[graph.indices], graph.indptr[:-1])
        chosen &= degree <= np.median(degree)
        nodes = np.flatnonzero(chosen)
        a, b = graph[nodes].nonzero()
        later = ~chosen[b] | (b > nodes[a])
        yield alive[nodes], alive[nodes[a[later]]], alive[b[later]]
        if len(nodes) * len(alive) ** 2 < 50 * graph.nnz:  # Another stage would cost more than it saves.
            return
        graph = _without(graph, chosen, nodes[np.unique(priority[nodes], return_index=True)[1]])
        alive = alive[~chosen]


def _without(graph: Any, gone: Mask, pivots: Codes) -> Any:
    """The graph less the nodes that are `gone`, with each pivot's neighbours joined. None if that is too large."""
    rest = np.flatnonzero(~gone)
    links, graph = graph[pivots][:, rest], graph[rest][:, rest]
    work = np.cumsum(np.square(np.diff(links.indptr).astype(np.int64)))
    for piece in np.split(np.arange(len(work)), np.flatnonzero(np.diff(work // _MOST_EDGES)) + 1):
        graph = graph + links[piece].T.tocsr() @ links[piece]
        if graph.nnz > _MOST_EDGES:
            return None
    return graph


def _inverse(order: Codes) -> Codes:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank
