"""Following the elastic net's optimum down a series of penalties.

A stretch of the path is solved on a working set of likely columns. One matrix product then checks all other columns
at all its penalties, and from the first that fails, the stretch is solved again with the columns that were missed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lineal.models.penalised.samples import Held, Path, Sample
from lineal.models.penalised.solvers import Descent, Penalty, solve_exactly
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.lasso import ROUNDING
from lineal.runtime.threads import in_parallel

_FEW_COLUMNS = 400  # Up to this many, all are in the working set.
_WORTH_THREADS = 64
_MOST_EXACT = 1600  # Columns in a working set, beyond which their cross-products cost more than they save.
_STRETCH = 8
_SPARE = 100
LOOSE, TIGHT = 1e-4, 1e-10  # Tolerances of descent: along a path, and for the fit that is reported.


class Tracer:
    """One sample's path, a stretch at a time."""

    def __init__(
        self, sample: Sample, penalty: Penalty, penalties: Array, start: Array | None = None, tolerance: float = LOOSE
    ) -> None:
        self.sample, self.penalty, self.penalties, self.tolerance = sample, penalty, penalties, tolerance
        self.width = width = len(sample.scaling.scale)
        self.beta = np.zeros(width) if start is None else start
        self.found: list[tuple[Codes, Array]] = []  # The nonzero columns at each penalty so far, and their values.
        self.working = np.arange(width)
        self.is_exact = True
        if width > _FEW_COLUMNS:
            own = np.flatnonzero(self.beta)
            self._widen(own, self._demand(Path(own, self.beta[own, None]), penalties[:1])[0])

    @property
    def is_done(self) -> bool:
        return len(self.found) == len(self.penalties)

    def advance(self) -> None:
        working, whole = self.working, len(self.working) == self.width
        descends = isinstance(self.sample, Held) and len(working) > _MOST_EXACT
        length = 4 if descends else len(self.penalties) if self.width <= _FEW_COLUMNS else _STRETCH
        penalties = self.penalties[len(self.found) :][:length]
        beta, good = self._solve(penalties, descends), len(penalties)
        if not whole:
            used = beta.any(axis=1)
            demand = self._demand(Path(working[used], beta[used]), penalties)
            outside = demand.copy()
            outside[:, working] = 0
            good = int(np.append(outside.max(axis=1) > 1, True).argmax())
        self.found += [(working[each != 0], each[each != 0]) for each in beta.T[:good]]
        self.beta = np.zeros(self.width)
        self.beta[working] = beta[:, min(good, len(penalties) - 1)]
        if not whole and not self.is_done:
            # Without progress the set may only grow, so that the search ends.
            self._widen(working[used] if good else working, demand[min(good, len(penalties) - 1) :].max(axis=0))

    def finished(self) -> Tracer:
        while not self.is_done:
            self.advance()
        return self

    def path(self, first: int = 0) -> Path:
        found = self.found[first:]
        owners, values = (np.concatenate(each) for each in zip(*found, strict=True))
        used = np.bincount(owners) > 0
        columns, steps = np.flatnonzero(used), np.repeat(np.arange(len(found)), [len(own) for own, _ in found])
        beta = np.zeros((len(columns), len(found)))
        beta[np.cumsum(used)[owners] - 1, steps] = values
        return Path(columns, beta)

    def _solve(self, penalties: Array, descends: bool) -> Array:
        sample, penalty, beta = self.sample, self.penalty.on(self.working), self.beta[self.working]
        if not descends:
            return solve_exactly(*sample.gram(self.working), float(np.sqrt(sample.yy)), penalty, penalties, beta)
        assert isinstance(sample, Held)
        descent, found, self.is_exact = Descent(sample, self.working), [], False
        for each in penalties:
            beta = descent.solve(penalty.at(each), beta, self.tolerance)
            found.append(beta)
        return np.array(found).T

    def _demand(self, path: Path, penalties: Array) -> Array:
        """Each column's correlation with the residual, over the most that leaves it at zero; a row per penalty."""
        pull, (rates, bars) = self.sample.correlations(path), (self.penalty.rates, self.penalty.bars)
        floor = 4 * ROUNDING * (np.sqrt(self.sample.yy) + np.abs(path.beta).sum(axis=0)) + 1e-300
        limit = penalties[:, None] * rates[0] + floor[:, None] + np.where(pull > 0, bars[0], bars[1])
        return np.abs(pull) / limit

    def _widen(self, kept: Codes, demand: Array) -> None:
        """Work on `kept`, and the columns most in demand."""
        demand[kept] = 0
        wanted, missed = _SPARE + np.count_nonzero(self.beta), np.count_nonzero(demand > 1)
        count = min(max(int(wanted), min(int(missed), 4 * len(kept))), self.width)
        chosen = demand > np.partition(demand, -count)[-count] * (1 - 1e-9)  # Columns that tie come together.
        chosen[kept] = True
        self.working = np.flatnonzero(chosen)


def rounds(tracers: Sequence[Tracer], threads: int | None) -> Iterator[float]:
    """Run them to their ends, in rounds so short that Ctrl-C is felt. Yields the share done after each."""
    while waiting := [tracer for tracer in tracers if not tracer.is_done]:
        small = waiting[0].width < _WORTH_THREADS
        list(map(Tracer.advance, waiting) if small else in_parallel(Tracer.advance, waiting, threads))
        yield sum(len(tracer.found) / len(tracer.penalties) for tracer in tracers) / len(tracers)
