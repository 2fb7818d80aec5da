"""Choosing a bandwidth or span by leave-one-out error: halve it from the widest down, then refine around the best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lineal.models.local.sample import Sample
from lineal.models.local.smoother import Smoother
from lineal.numerics.arrays import Array

MOST_SCORED = 2_000  # With several predictors, where each site's fit reads many others.

_OCTAVE = 16  # Candidates lie on a grid with this many steps to a halving.
_WIDEST = 16  # Bandwidth, in trimmed SDs.
_MOST_MOVED = 6  # With more predictors, their bandwidths keep the ratios of their trimmed SDs.
_MOST_HALVINGS = 64
_FAR = 3  # How many times the range of its middle 80% a predictor may lie beyond that range and still be scored.

Show = Callable[[float], None]  # Takes the share of the work that is done.
Steps = tuple[int, ...]  # How far each setting is below its widest.


@dataclass(frozen=True, eq=False)
class Search:
    """The candidates, widest first."""

    settings: Array  # A row each: the bandwidths, or the span.
    errors: Array
    edf: Array
    best: int
    left_out: int  # Rows that are too far out to be scored.

    @property
    def chosen(self) -> Array:
        return self.settings[self.best]


def choose_bandwidth(smoother: Smoother, show: Show) -> Search:
    def bandwidths(steps: Steps) -> Array:
        return _WIDEST * smoother.scale * 2 ** (-np.array(steps) / _OCTAVE)

    trials = _Trials(smoother.sample, bandwidths, lambda scale: replace(smoother, scale=scale), power=2)
    return trials.search(len(smoother.scale), show)


def choose_span(smoother: Smoother, robust: bool, show: Show) -> Search:
    """A robust fit is scored by absolute error: first without its weights, then with those of that first choice."""
    n, dims = smoother.sample.n, len(smoother.scale)
    fewest = min(math.comb(dims + smoother.degree, dims) + 3, n)

    def span(steps: Steps) -> Array:
        return np.array([max(round(n * 2 ** (-steps[0] / _OCTAVE)), fewest) / n])

    def search(start: Smoother) -> Search:
        trials = _Trials(start.sample, span, lambda each: start.with_span(float(each[0])), power=1 if robust else 2)
        return trials.search(1, show)

    first = search(smoother)
    return search(smoother.with_span(float(first.chosen[0])).robust()) if robust else first


class _Trials:
    def __init__(
        self, sample: Sample, setting: Callable[[Steps], Array], smoother: Callable[[Array], Smoother], power: int
    ) -> None:
        self.sample, self.setting, self.smoother, self.power = sample, setting, smoother, power
        self.tried: dict[tuple[float, ...], tuple[float, float]] = {}
        # The error at a row far from all others is that of an extrapolation, and would swamp the rest.
        low, high = np.array([sample.quantiles(column, [0.1, 0.9]) for column in sample.x]).T[..., None]
        margin = np.where(high > low, _FAR * (high - low), np.inf)
        scored = ((sample.sites >= low - margin) & (sample.sites <= high + margin)).all(axis=0)
        self.left_out = int(sample.total(sample.per_row(~scored)))
        if len(sample.x) > 1 and len(inside := np.flatnonzero(scored)) > MOST_SCORED:
            scored[:] = False
            scored[inside[np.linspace(0, len(inside) - 1, MOST_SCORED).astype(int)]] = True
        self.scored, rows = None if scored.all() else scored, sample.per_row(scored)
        self.rows, self.weight = sample.total(rows), sample.total(sample.weighted(rows))

    def search(self, dims: int, show: Show) -> Search:
        sample, best = self.sample, (0,) * dims
        # A fast wave looks like noise until the window is narrow, so a rising error is no reason to stop.
        enough = min(sample.sites.shape[1] / 2, max(1000, sample.n / 100))
        for halving in range(_MOST_HALVINGS):
            steps = (halving * _OCTAVE,) * dims
            if self._is_better(steps, best):
                best = steps
            elif self._trial(steps)[1] > enough:
                break
            show(math.log1p(min(self._trial(steps)[1], enough)) / math.log1p(enough) / 2)
        in_turn = 1 < dims <= _MOST_MOVED
        moves = [np.ones(dims, dtype=int), *np.eye(dims, dtype=int)[: dims * in_turn]]
        sizes = (16, 8, 4) if in_turn else (8, 4, 2, 1)
        for done, size in enumerate(sizes):
            for _ in range(8 if in_turn else 1):
                start = best
                for move, sign in itertools.product(moves, (-1, 1)):
                    steps = tuple(np.maximum((best if in_turn else start) + sign * size * move, 0).tolist())
                    best = steps if self._is_better(steps, best) else best
                    show((1 + done / len(sizes)) / 2)
                if best == start:
                    break
        settings = sorted(self.tried, reverse=True)
        errors, edf = np.array([self.tried[each] for each in settings]).T
        errors = np.where(np.isinf(errors), np.nan, errors) * sample.unit**self.power
        return Search(np.array(settings), errors, edf.copy(), settings.index(tuple(self.setting(best))), self.left_out)

    def _is_better(self, steps: Steps, best: Steps) -> bool:
        """By more than rounding, so that row order cannot decide between equals."""
        return self._trial(steps)[0] < self._trial(best)[0] * (1 - 1e-8) - 1e-10**self.power

    def _trial(self, steps: Steps) -> tuple[float, float]:
        """The mean error and the effective degrees of freedom."""
        setting, sample = self.setting(steps), self.sample
        if tuple(setting) not in self.tried:
            errors, leverage = self.smoother(setting).left_out(self.scored)
            with np.errstate(over="ignore"):
                error = sample.total(sample.weighted(np.abs(errors) ** self.power)) / self.weight
            edf = sample.total(leverage) * sample.n / self.rows
            self.tried[tuple(setting)] = math.inf if math.isnan(error) else error, edf
        return self.tried[tuple(setting)]
