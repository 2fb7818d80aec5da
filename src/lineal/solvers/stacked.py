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
from lineal.rows.reader import RawBatch, Reader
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
    """The `Moments` and the `Tally` of each member, which is a group or a window, stacked along the first axis.

    Where the columns' ranges are kept, `low` and `high` have a column per member.
    """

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
        if self.low is None or self.high is None:
            return tally
        return replace(tally, low=self.low[:, k], high=self.high[:, k])


class _Groups(NamedTuple):
    """The groups that some rows hold, which may be few of all."""

    codes: Codes
    stack: Stack


def by_group(design: Design, grouping: Grouping) -> Stack:
    """The moments of every group, from one pass."""
    reader, size = design.reader, len(grouping)
    _require_memory(design, size, "groups")

    def summarise(raw: RawBatch, part: Table) -> tuple[Tally, _Groups]:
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
    """The moments of the rows `starts[w]` to `stops[w]` of a table, for each window w. Neither may decrease."""
    reader = design.reader
    _require_memory(design, len(starts), "windows")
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
        """Solve every member's normal equations in float64, and bound the error of each."""
        p, intercept = encoding.fixed.width, encoding.fixed.intercept
        gram, center, lengths = _systems(stack, intercept)
        r_inverse, coef, residual_products = _solve_each(gram, p)
        squares = _diagonals(gram)
        total_squares = squares[:, p:] - (gram[:, 0, p:] ** 2 / gram[:, :1, 0] if intercept else 0)

        # With no more rows than columns the fit is exact. But alone, so few rows would give a factor fewer columns.
        is_short = (stack.n <= p) & (stack.n > 0) & (stack.n == stack.counts[:, _USED]) & (not encoding.factors)
        rank = np.where(is_short, stack.n, p).astype(np.int64)
        null_space = np.zeros(r_inverse.shape)
        for k in np.unique(rank[is_short]).tolist():
            members = np.flatnonzero(is_short & (rank == k))
            leading, on_leading, _ = _solve_each(gram[members], k)
            r_inverse[members] = coef[members] = residual_products[members] = 0
            r_inverse[members, :k, :k] = leading
            coef[members, :k] = on_leading[:, :, p - k :]
            null_space[members, :k, k:] = -on_leading[:, :, : p - k]
            null_space[members, k:, k:] = np.eye(p - k)

        # As for one fit, the error of the cross-products grows by the condition number, or by cancellation in the RSS.
        rss = _diagonals(residual_products)
        variances = np.einsum("gij,gij->gi", r_inverse, r_inverse)
        condition = (variances * squares[:, :p]).sum(axis=1)
        cancelled = squares[:, p:] + np.einsum("gi,gir->gr", squares[:, :p], coef**2)
        growth = np.maximum(condition, np.where(is_short, 0, (cancelled / rss).max(axis=1)))
        accurate = EPSILON * np.maximum(2, np.sqrt(stack.counts[:, _USED]) / 8) * growth <= _TOLERANCE
        accurate &= each_is_clear_of_noise(relative_precision(encoding) * lengths[:, :p], variances)
        rounding = np.square(EPSILON * lengths[:, p:])
        total_is_clear = ((total_squares == 0) | (total_squares > rounding)).all(axis=1)
        accurate &= np.where(is_short, total_is_clear, (stack.n > p) & (rss > rounding).all(axis=1))
        return Solutions(
            accurate=accurate,
            rank=rank,
            null_space=null_space,
            x_center=center[:, :p],
            y_center=center[:, p:],
            r_inverse=r_inverse,
            coef=coef,
            residual_products=residual_products,
            total_squares=total_squares,
            lengths=lengths[:, :p],
        )

    @functools.cached_property
    def rss(self) -> Array:
        return _diagonals(self.residual_products)

    def solution(self, k: int) -> Solution:
        rank = self.rank[k]
        return Solution(
            estimable=np.arange(self.x_center.shape[1]) < rank,
            x_center=self.x_center[k],
            y_center=self.y_center[k],
            r_inverse=self.r_inverse[k, :, :rank],
            coef=self.coef[k],
            null_space=self.null_space[k, :, rank:],
            residual_products=self.residual_products[k],
            total_squares=self.total_squares[k],
            lengths=self.lengths[k],
        )


def _systems(stack: Stack, intercept: bool) -> tuple[Array, Array, Array]:
    """What `Moments.system` gives, for every member at once."""
    gram, shift = stack.gram, stack.shift
    half = gram[:, 0] + shift * gram[:, :1, 0] / 2
    lengths = np.sqrt(_diagonals(gram) + 2 * shift * half)
    if intercept:
        return gram, shift, lengths
    outer = shift[:, 1:, None] * half[:, None, 1:]
    return gram[:, 1:, 1:] + outer + outer.transpose(0, 2, 1), np.zeros_like(shift[:, 1:]), lengths[:, 1:]


def _solve_each(gram: Array, p: int) -> tuple[Array, Array, Array]:
    """R⁻¹, the coefficients and the residuals' cross-products, for the later columns regressed on the first `p`."""
    members, rest = len(gram), gram.shape[1] - p
    r_inverse = np.zeros((members, p, p))
    coef = np.zeros((members, p, rest))
    residual_products = np.zeros((members, rest, rest))
    stacks.solve_each(np.ascontiguousarray(gram), r_inverse, coef, residual_products)
    return r_inverse, coef, residual_products


def _diagonals(matrices: Array) -> Array:
    return matrices.diagonal(axis1=1, axis2=2)


def _width(reader: Reader) -> int:
    return reader.encoding.fixed.width + (not reader.encoding.fixed.intercept) + len(reader.responses)


def _require_memory(design: Design, members: int, noun: str) -> None:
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


def _left_out(reader: Reader, raw: RawBatch, kept: RawBatch, part: Table) -> dict[int, Mask]:
    """The rows of `raw` that each of these columns of `counts` counts."""
    if len(kept.position) == len(raw.position):
        return {}
    missing = reader.missing(raw, part, raw.block.min(axis=1), raw.block.max(axis=1))
    weightless = ~functools.reduce(np.logical_or, missing.values(), np.zeros(len(raw.position), dtype=bool))
    weightless[kept.position - raw.position[0]] = False
    return {_WEIGHTLESS: weightless} | {_MISSING + list(reader.needs).index(n): rows for n, rows in missing.items()}
