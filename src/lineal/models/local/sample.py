"""The rows that a local fit keeps: in order of their predictors, with tied rows forming one site."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.smoothing.sums import slices
from lineal.numerics.sorting import in_order, run_starts, spread_over
from lineal.rows.rows import Rows
from lineal.schema import TRANSIENT, saved

TRIMMED = 0.1
DECILES = [k / 10 for k in range(1, 10)]


@saved("local.sample", "x y weights counts frame")
@dataclass(frozen=True, eq=False)
class LocalSample:
    """Rows in order of their predictors. A site is a distinct value of the predictors."""

    x: Array  # A row per predictor.
    y: Array
    weights: Array | None
    counts: Array | None
    order: Codes | None = field(default=None, metadata=TRANSIENT)  # Where each row came from.
    frame: tuple[float, float] | None = None  # The `level` and `unit` of a larger whole.

    @staticmethod
    def of(rows: Rows, frame: tuple[float, float] | None = None) -> LocalSample:
        x, order = in_order(predictors(rows))
        weights, counts = (None if each is None else each.take(order) for each in (rows.weights, rows.counts))
        return LocalSample(x, rows.y[0].take(order), weights, counts, order, frame)

    def has_points(self, x: Array) -> bool:
        """Whether these are the sample's points as they were given, so that `order` sorts them."""
        if self.order is None or x.shape != self.x.shape:
            return False
        return all(
            np.array_equal(x.take(self.order[each], axis=1), self.x[:, each]) for each in slices(x.shape[1], 2**15)
        )

    @cached_property
    def n(self) -> float:
        return len(self.y) if self.counts is None else float(self.counts.sum())

    @cached_property
    def starts(self) -> Codes | None:
        """The first row of each site, or None if no rows are tied."""
        return run_starts(self.x)

    @cached_property
    def sites(self) -> Array:
        return self.x if self.starts is None else self.x.take(self.starts, axis=1)

    @cached_property
    def site_counts(self) -> Array | None:
        return None if self.starts is None and self.counts is None else self.per_site(np.ones(len(self.y)))

    @cached_property
    def level(self) -> float:
        """A typical response. Being one of them, it leaves a flat stretch exactly zero."""
        if self.frame:
            return self.frame[0]
        some = np.sort(self.y[:: max(len(self.y) // 1000, 1)])
        return float(some[len(some) // 2])

    @cached_property
    def unit(self) -> float:
        """A power of two near the responses' SD."""
        if self.frame:
            return self.frame[1]
        centred = self.y - self.level
        return unit_near(math.sqrt(np.einsum("i,i", centred, centred) / len(centred)))

    @cached_property
    def z(self) -> Array:
        """The responses less their `level`, over their `unit`."""
        return (self.y - self.level) / self.unit

    def weighted(self, values: Any) -> Any:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array | Mask) -> float:
        """The sum over rows, each as often as its count."""
        return float((values if self.counts is None else values * self.counts).sum())

    def per_site(self, values: Array) -> Array:
        """The sum of `values` over each site's rows, each as often as its count."""
        values = values if self.counts is None else values * self.counts
        return values if self.starts is None else np.add.reduceat(values, self.starts)

    def per_row(self, values: Any) -> Any:
        """Repeat each site's value for its rows."""
        return spread_over(values, self.starts, len(self.y))

    @property
    def has_copies(self) -> bool:
        """Whether many rows are tied, and agree in the response far more often than chance explains."""
        if self.site_counts is None or (tied := self.site_counts > 1).sum() < max(5, len(tied) / 50):
            return False
        starts = np.arange(len(self.y)) if self.starts is None else self.starts
        agree = np.minimum.reduceat(self.y, starts) == np.maximum.reduceat(self.y, starts)
        if agree[tied].mean() < 0.8:
            return False
        shares = np.unique(self.y[starts], return_counts=True)[1] / len(starts)
        sizes, sites = np.unique(self.site_counts[tied].clip(max=10), return_counts=True)
        by_chance = [np.sum(shares**size) for size in sizes]  # That so many responses would all agree.
        return bool(np.average(by_chance, weights=sites) < 0.25)

    def by_site(self) -> LocalSample:
        """A row per site, with the mean response and the total weight."""
        weights = self.per_site(self.weighted(np.ones(len(self.y))))
        return LocalSample(
            self.sites, self.level + self.unit * self.per_site(self.weighted(self.z)) / weights, weights, None
        )

    def quantiles(self, values: Array, shares: list[float]) -> Array:
        """The quantiles of `values`, in which each row appears as often as its count."""
        if self.counts is None:
            return np.quantile(values, shares)
        order, places = values.argsort(), (self.n - 1) * np.array(shares)
        ranks = np.array([np.floor(places), np.ceil(places)])
        below, above = values[order[np.searchsorted(np.cumsum(self.counts[order]), ranks, side="right")]]
        return below + places % 1 * (above - below)

    def trimmed_sds(self) -> Array:
        """Each predictor's SD without its lowest and highest tenth; where that is 0, its whole SD, or 1."""
        counts = np.ones(len(self.y)) if self.counts is None else self.counts
        sds = []
        for j, column in enumerate(self.x):
            order = column.argsort() if j else slice(None)
            ends, column = np.append(0, np.cumsum(counts[order])), column[order]
            cut = math.ceil(TRIMMED * self.n)
            trimmed = np.diff(ends.clip(cut, max(self.n - cut, cut)))
            sds.append(_sd(column, trimmed) or _sd(column, counts[order]) or 1.0)
        return np.array(sds)


def predictors(rows: Rows) -> Array:
    return rows.X.dense().T[1:]


def unit_near(scale: float) -> float:
    return math.ldexp(1.0, math.frexp(scale)[1] - 1)


def _sd(values: Array, counts: Array) -> float:
    n = counts.sum()
    if n < 2:
        return 0.0
    values = values - values[np.argmax(counts > 0)]
    return math.sqrt(np.square(values - values @ counts / n) @ counts / (n - 1))
