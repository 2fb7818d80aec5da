"""Choosing a bandwidth or span by leave-one-out error: halve it from the widest down, then refine around the best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from lineal.models.local.sample import LocalSample
from lineal.models.local.smoother import Smoother
from lineal.numerics.arrays import Array
from lineal.schema import saved

MOST_SCORED = 2_000  # With several predictors, where each site's fit reads many others.
FEWEST_EDF = 1000  # That the search reaches before it gives up on narrower windows.
MIDDLE = [0.1, 0.9]

_OCTAVE = 16  # Candidates lie on a grid with this many steps to a halving.
_WIDEST = 16  # Bandwidth, in trimmed SDs.
_MOST_MOVED = 6  # With more predictors, their bandwidths keep the ratios of their trimmed SDs.
_MOST_HALVINGS = 64
_FAR = 3  # How many times the range of its middle 80% a predictor may lie beyond that range and still be scored.

Show = Callable[[float], None]  # Takes the share of the work that is done.
Steps = tuple[int, ...]  # How far each setting is below its widest.


@saved("local.search", "settings errors edf best left_out bic")
@dataclass(frozen=True, eq=False)
class BandwidthSearch:
    """The bandwidths or spans that were tried, widest first, with their leave-one-out errors."""

    settings: Array  # A row each: the bandwidths, or the span.
    errors: Array
    edf: Array
    best: int
    left_out: int  # Rows that are too far out to be scored.
    bic: Array | None = None  # For a series, this made the choice.

    @property
    def chosen(self) -> Array:
        return self.settings[self.best]


def bandwidths(sds: Array) -> Callable[[Steps], Array]:
    return lambda steps: _WIDEST * sds * 2 ** (-np.array(steps) / _OCTAVE)


def choose_bandwidth(smoother: Smoother, show: Show) -> BandwidthSearch:
    trials = _trials(smoother.sample, bandwidths(smoother.scale), lambda scale: replace(smoother, scale=scale), power=2)
    return trials.search(len(smoother.scale), show)


def spans(smoother: Smoother) -> Callable[[Steps], Array]:
    n, fewest = smoother.sample.n, smoother.fewest_neighbours
    return lambda steps: np.array([max(round(n * 2 ** (-steps[0] / _OCTAVE)), fewest) / n])


def choose_span(smoother: Smoother, robust: bool, show: Show) -> BandwidthSearch:
    """A robust fit is scored by absolute error: first without its weights, then with those of that first choice."""
    span = spans(smoother)

    def search(start: Smoother) -> BandwidthSearch:
        trials = _trials(start.sample, span, lambda each: start.with_span(float(each[0])), power=1 if robust else 2)
        return trials.search(1, show)

    first = search(smoother)
    return search(smoother.with_span(float(first.chosen[0])).robust()) if robust else first


def _trials(
    sample: LocalSample, setting: Callable[[Steps], Array], smoother: Callable[[Array], Smoother], power: int
) -> Trials:
    scoring = Scoring(sample, np.array([sample.quantiles(column, MIDDLE) for column in sample.x]))
    enough = min(sample.sites.shape[1] / 2, max(FEWEST_EDF, sample.n / 100))
    return Trials(
        setting, lambda each: scoring.totals(smoother(each), power), lambda: enough, sample.n, sample.unit, power
    )


class Scoring:
    """The rows whose leave-one-out errors count in the choice."""

    def __init__(self, sample: LocalSample, middle: Array) -> None:
        """`middle` has a row per predictor: its quantiles at `MIDDLE`."""
        # The error at a row far from all others is that of an extrapolation, and would swamp the rest.
        low, high = middle.T[..., None]
        margin = np.where(high > low, _FAR * (high - low), np.inf)
        scored = ((sample.sites >= low - margin) & (sample.sites <= high + margin)).all(axis=0)
        self.left_out = int(sample.total(sample.per_row(~scored)))
        if len(sample.x) > 1 and len(inside := np.flatnonzero(scored)) > MOST_SCORED:
            scored[:] = False
            scored[inside[np.linspace(0, len(inside) - 1, MOST_SCORED).astype(int)]] = True
        self.scored, rows = None if scored.all() else scored, sample.per_row(scored)
        self.rows, self.weight = sample.total(rows), sample.total(sample.weighted(rows))

    def totals(self, smoother: Smoother, power: int) -> Array:
        """The scored rows' total error, weight, leverage and count, and the number of rows that are too far out."""
        sample, (errors, leverage) = smoother.sample, smoother.left_out(self.scored)
        with np.errstate(over="ignore"):
            error = sample.total(sample.weighted(np.abs(errors) ** power))
        return np.array([error, self.weight, sample.total(leverage), self.rows, self.left_out])


@dataclass
class Trials:
    """The search over settings, which scores each setting once."""

    setting: Callable[[Steps], Array]
    score: Callable[[Array], Array]  # Gives `Scoring.totals` for a setting.
    enough: Callable[[], float]  # The effective degrees of freedom past which a worse fit ends the halving.
    n: float
    unit: float
    power: int
    most: float = math.inf  # Those past which even a better fit does.
    tried: dict[tuple[float, ...], tuple[float, float]] = field(default_factory=dict)
    left_out: int = 0

    def search(self, dims: int, show: Show) -> BandwidthSearch:
        """Find the best of `dims` settings, and return it with all that were tried."""
        best = self._refine(self._halve(dims, show), show)
        settings = sorted(self.tried, reverse=True)
        errors, edf = np.array([self.tried[each] for each in settings]).T
        errors = np.where(np.isinf(errors), np.nan, errors) * self.unit**self.power
        return BandwidthSearch(
            np.array(settings), errors, edf.copy(), settings.index(tuple(self.setting(best))), self.left_out
        )

    def _halve(self, dims: int, show: Show) -> Steps:
        """The best of the widest setting and its successive halves."""
        best = (0,) * dims
        # A fast wave looks like noise until the window is narrow, so a rising error is no reason to stop.
        for halving in range(_MOST_HALVINGS):
            steps = (halving * _OCTAVE,) * dims
            if self._is_better(steps, best):
                best = steps
            elif self._trial(steps)[1] > self.enough():
                break
            if self._trial(steps)[1] > self.most:
                break
            show(math.log1p(min(self._trial(steps)[1], self.enough())) / math.log1p(self.enough()) / 2)
        return best

    def _refine(self, best: Steps, show: Show) -> Steps:
        """A pattern search with ever smaller steps, which moves all bandwidths together, and a few in turn too."""
        dims = len(best)
        in_turn = 1 < dims <= _MOST_MOVED
        moves = [np.ones(dims, dtype=int)]
        if in_turn:
            moves += list(np.eye(dims, dtype=int))
        sizes = (16, 8, 4) if in_turn else (8, 4, 2, 1)
        for done, size in enumerate(sizes):
            for _ in range(8 if in_turn else 1):
                start = best
                for move, sign in itertools.product(moves, (-1, 1)):
                    steps = tuple(np.maximum((best if in_turn else start) + sign * size * move, 0).tolist())
                    if self._is_better(steps, best):
                        best = steps
                    show((1 + done / len(sizes)) / 2)
                if best == start:
                    break
        return best

    def _is_better(self, steps: Steps, best: Steps) -> bool:
        """Whether `steps` beats `best` by more than rounding, so that row order cannot decide between equals."""
        return self._trial(steps)[0] < self._trial(best)[0] * (1 - 1e-8) - 1e-10**self.power

    def _trial(self, steps: Steps) -> tuple[float, float]:
        """The mean error and the effective degrees of freedom."""
        setting = self.setting(steps)
        if tuple(setting) not in self.tried:
            error, weight, leverage, rows, left_out = self.score(setting).tolist()
            self.tried[tuple(setting)] = math.inf if math.isnan(error) else error / weight, leverage * self.n / rows
            self.left_out = int(left_out)
        return self.tried[tuple(setting)]
