"""The moments of many groups or windows in one pass, and least squares on all of them at once."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.numerics import stacks
from lineal.numerics.arrays import EPSILON, Array, Codes, Mask
from lineal.rows.design import Design, rows_of
from lineal.rows.grouping import Grouping
from lineal.rows.reader import Raw, Reader
from lineal.rows.rows import Rows
from lineal.rows.tally import Tally
from lineal.runtime.memory import require_memory
from lineal.schema import saved
from lineal.solvers.moments import Moments
from lineal.solvers.rank import each_is_clear_of_noise
from lineal.solvers.rounding import relative_precision
from lineal.solvers.solution import Solution
from lineal.sources.source import Table

_TOLERANCE = 1e-10
_N, _LOG_WEIGHTS, _READ, _USED, _WEIGHTLESS, _MISSING = range(6)  # The columns of `counts`; one more per column read.


@saved("stacked_moments", "shift gram counts columns low high")
@dataclass(frozen=True, eq=False)
class Stack:
    """`Moments` and a `Tally` for each member. `low` and `high` have a column per member, where ranges are kept."""

    shift: Array
    gram: Array
    counts: Array
    columns: tuple[str, ...]  # Those whose missing values are counted.
    low: Array | None = None
    high: Array | None = None

    def __len__(self) -> int:
        return len(self.gram)

    @property
    def n(self) -> Array:
        return self.counts[:, _N]

    @property
    def log_weights(self) -> Array:
        return self.counts[:, _LOG_WEIGHTS]

    def moments(self, k: int) -> Moments:
        return Moments(float(self.n[k]), float(self.log_weights[k]), self.shift[k], self.gram[k])

    def tally(self, k: int, whole: Tally) -> Tally:
        read, used, weightless, *missing = map(int, self.counts[k, _READ:])
        absent = {name: rows for name, rows in zip(self.columns, missing, strict=True) if rows}
        tally = replace(whole, read=read, used=used, n=float(self.n[k]), weightless=weightless, missing=absent)
        return (
            tally if self.low is None or self.high is None else replace(tally, low=self.low[:, k], high=self.high[:, k])
        )


class _Groups(NamedTuple):
    """The groups that some rows hold, which may be few of all."""

    codes: Codes
    stack: Stack


def by_group(design: Design, grouping: Grouping) -> Stack:
    reader, size = design.reader, len(grouping)
    _require_room(design, size, "groups")

    def summarise(raw: Raw, part: Table) -> tuple[Tally, _Groups]:
        start, stop = (raw.position[[0, -1]] - part.start + [0, 1]) if len(raw.position) else (0, 0)
        every = grouping.codes(part.slice(start, stop)) + 1  # Rows in no group go to a first place, dropped below.
        kept, tally = reader.complete(raw, part)
        read = np.bincount(every, minlength=size + 1)
        present = np.flatnonzero(read)
        every = (np.cumsum(read > 0) - 1)[every]
        codes = every if kept is raw else every[kept.position - raw.position[0]]
        stack = _blank(reader, len(present))
        if tally.used:
            rows = rows_of(reader, kept, part)
            stacks.add_by_group(*_columns(rows), codes, stack.shift, stack.gram)
            stacks.widen_ranges(kept.block, kept.block, codes, *_ranges(stack))
            for j, values in _per_row_used(rows).items():
                stack.counts[:, j] = np.bincount(codes, values, len(present))
        stack.counts[:, _READ] = read[present]
        for j, rows_left in _left_out(reader, raw, kept, part).items():
            stack.counts[:, j] = np.bincount(every[rows_left], minlength=len(present))
        return tally, _Groups(present, stack)

    def add(whole: Stack, more: _Groups) -> Stack:
        stacks.merge_into(whole.shift, whole.gram, more.codes, more.stack.shift, more.stack.gram)
        lows, highs = _ranges(more.stack)
        stacks.widen_ranges(lows, highs, more.codes, *_ranges(whole))
        whole.counts[more.codes] += more.stack.counts
        return whole

    def widened(some: _Groups) -> Stack:
        return some.stack if len(some.codes) > size else add(_blank(reader, size + 1), some)

    def merge(earlier: _Groups, later: _Groups) -> _Groups:
        return _Groups(np.arange(size + 1), add(widened(earlier), later))

    whole = widened(design.reduce_raw(summarise, merge))
    low, high = _ranges(whole)
    return Stack(whole.shift[1:], whole.gram[1:], whole.counts[1:], whole.columns, low[:, 1:], high[:, 1:])


def by_window(design: Design, table: Table, starts: Codes, stops: Codes) -> Stack:
    """For the rows `starts[w]` to `stops[w]` of a table that has the design's columns. Neither may decrease."""
    reader = design.reader
    _require_room(design, len(starts), "windows")
    (raw,) = reader.raw(table, table.rows)
    kept, _ = reader.complete(raw, table)
    rows = rows_of(reader, kept, table)
    stack = _blank(reader, len(starts), ranges=False)
    first, last = np.searchsorted(kept.position, starts), np.searchsorted(kept.position, stops)
    stacks.add_by_window(*_columns(rows), first, last, stack.shift, stack.gram)
    for j, values in _per_row_used(rows).items():
        sums = np.arange(len(rows) + 1) if values is None else np.append(0, np.cumsum(values))
        stack.counts[:, j] = sums[last] - sums[first]
    stack.counts[:, _READ] = stops - starts
    for j, rows_left in _left_out(reader, raw, kept, table).items():
        sums = np.append(0, np.cumsum(rows_left))
        stack.counts[:, j] = sums[stops] - sums[starts]
    return stack


@dataclass(frozen=True, eq=False)
class Solutions:
    """A `Solution` for each member of a stack. Only the `accurate` ones may be used.

    Each keeps its first `rank` columns: all, or as many as it has rows. `null_space` is zero in those.
    """

    accurate: Mask
    rank: Codes
    null_space: Array
    x_center: Array
    y_center: Array
    r_inverse: Array
    coef: Array
    residual_products: Array
    total_squares: Array
    lengths: Array

    @staticmethod
    @np.errstate(all="ignore")
    def of(stack: Stack, encoding: Encoding) -> Solutions:
        p, gram, shift = encoding.fixed.width, stack.gram, stack.shift
        half = gram[:, 0] + shift * gram[:, :1, 0] / 2
        lengths = np.sqrt(_diagonals(gram) + 2 * shift * half)
        if not encoding.fixed.intercept:
            outer = shift[:, 1:, None] * half[:, None, 1:]
            gram, shift, lengths = gram[:, 1:, 1:] + outer + outer.transpose(0, 2, 1), 0 * shift[:, 1:], lengths[:, 1:]
        r = gram.shape[1] - p
        basis, centred, products = (np.zeros((len(gram), *shape)) for shape in ((p, p), (p, r), (r, r)))
        stacks.solve_each(np.ascontiguousarray(gram), basis, centred, products)
        squares, rss = _diagonals(gram), _diagonals(products)
        totals = squares[:, p:] - (gram[:, 0, p:] ** 2 / gram[:, :1, 0] if encoding.fixed.intercept else 0)
        rank, null_space = np.full(len(gram), p), np.zeros(basis.shape)
        # With no more rows than columns the fit is exact. But alone, so few rows would give a factor fewer columns.
        is_short = (stack.n <= p) & (stack.n > 0) & (stack.n == stack.counts[:, _USED]) & (not encoding.factors)
        for k in map(int, np.unique(stack.n[is_short])):
            own = np.flatnonzero(is_short & (stack.n == k))
            rest = p + r - k
            root, given, left = (np.zeros((len(own), *shape)) for shape in ((k, k), (k, rest), (rest, rest)))
            stacks.solve_each(np.ascontiguousarray(gram[own]), root, given, left)
            basis[own], centred[own], products[own], rank[own] = 0, 0, 0, k
            basis[own, :k, :k], centred[own, :k] = root, given[:, :, p - k :]
            null_space[own, :k, k:], null_space[own, k:, k:] = -given[:, :, : p - k], np.eye(p - k)
        # As for one fit: the error of the cross-products, grown by the condition number or by cancellation in RSS.
        variances = np.einsum("gij,gij->gi", basis, basis)
        reach = squares[:, p:] + np.einsum("gi,gir->gr", squares[:, :p], centred**2)
        growth = np.maximum((variances * squares[:, :p]).sum(axis=1), np.where(is_short, 0, (reach / rss).max(axis=1)))
        accurate = EPSILON * np.maximum(2, np.sqrt(stack.counts[:, _USED]) / 8) * growth <= _TOLERANCE
        accurate &= each_is_clear_of_noise(relative_precision(encoding) * lengths[:, :p], variances)
        rounding = np.square(EPSILON * lengths[:, p:])
        is_clear = ((totals == 0) | (totals > rounding)).all(axis=1)
        accurate &= np.where(is_short, is_clear, (stack.n > p) & (rss > rounding).all(axis=1))
        solved = shift[:, :p], shift[:, p:], basis, centred, products, totals, lengths[:, :p]
        return Solutions(accurate, rank, null_space, *solved)

    @functools.cached_property
    def rss(self) -> Array:
        return _diagonals(self.residual_products)

    def solution(self, k: int) -> Solution:
        rank = self.rank[k]
        kept = np.arange(self.x_center.shape[1]) < rank
        own = (
            self.x_center[k],
            self.y_center[k],
            self.r_inverse[k, :, :rank],
            self.coef[k],
            self.null_space[k, :, rank:],
        )
        return Solution(kept, *own, self.residual_products[k], self.total_squares[k], self.lengths[k])


def _diagonals(matrices: Array) -> Array:
    return matrices.diagonal(axis1=1, axis2=2)


def _width(reader: Reader) -> int:
    return reader.encoding.fixed.width + (not reader.encoding.fixed.intercept) + len(reader.responses)


def _require_room(design: Design, members: int, noun: str) -> None:
    size = 8 * 5 * members * (_width(design.reader) + 2) ** 2
    require_memory(size, f"Fitting {members:,} {noun}", f"Use fewer {noun} or columns.")


def _blank(reader: Reader, size: int, ranges: bool = True) -> Stack:
    m, columns = _width(reader), tuple(reader.needs)
    extremes = [np.full((len(reader.stacked), size), each) for each in (np.inf, -np.inf) if ranges]
    counts = np.zeros((size, _MISSING + len(columns)))
    return Stack(np.zeros((size, m)), np.zeros((size, m, m)), counts, columns, *extremes)


def _ranges(stack: Stack) -> tuple[Array, Array]:
    assert stack.low is not None and stack.high is not None
    return stack.low, stack.high


def _columns(rows: Rows) -> tuple[Array, Array]:
    weights = rows.total_weights
    return np.ascontiguousarray(rows.joint.dense().T), np.ones(len(rows)) if weights is None else weights


def _per_row_used(rows: Rows) -> dict[int, Array | None]:
    """What each complete row adds to these columns of `counts`; None for 1."""
    added = {_N: rows.counts, _USED: None}
    if rows.weights is not None:
        added[_LOG_WEIGHTS] = np.log(rows.weights) * (1 if rows.counts is None else rows.counts)
    return added


def _left_out(reader: Reader, raw: Raw, kept: Raw, part: Table) -> dict[int, Mask]:
    """The rows of `raw` that each of these columns of `counts` counts."""
    if len(kept.position) == len(raw.position):
        return {}
    missing = reader.missing(raw, part, raw.block.min(axis=1), raw.block.max(axis=1))
    weightless = ~functools.reduce(np.logical_or, missing.values(), np.zeros(len(raw.position), dtype=bool))
    weightless[kept.position - raw.position[0]] = False
    return {_WEIGHTLESS: weightless} | {_MISSING + list(reader.needs).index(n): rows for n, rows in missing.items()}
