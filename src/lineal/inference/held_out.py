"""How well predicted means score on rows that a generalised model has not seen: deviance, and AUC."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.numerics.arrays import Array
from lineal.solvers.families import Family
from lineal.solvers.links import LINKS

_NEAREST = 1e-15  # How near to a bound a predicted mean may be, as a share of the typical one.
_MOST_VALUES = 2**18


def held_out_deviance(family: Family, y: Array, mean: Array) -> Array:
    """Each row's deviance at these predicted means. One beyond the family's range counts as just within it."""
    low, high = family.bounds
    if np.isfinite(low):
        scale = 1.0 if np.isfinite(high) else float(np.abs(mean).mean()) or 1.0
        mean = np.clip(mean, _NEAREST * scale, high - _NEAREST)
    return replace(family, link=LINKS["identity"]).deviance(y, mean)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The events and the non-events at each distinct predicted chance, in rising order. It can be merged.

    Past a quarter of a million chances, each is rounded to four digits, so that its size stays bounded.
    """

    chances: Array
    events: Array
    others: Array

    @staticmethod
    def of(y: Array, chances: Array, weights: Array) -> Ranking:
        return Ranking(chances, weights * y, weights * (1 - y))._distinct()

    def merge(self, later: Ranking) -> Ranking:
        chances = np.append(self.chances, later.chances)
        return Ranking(chances, np.append(self.events, later.events), np.append(self.others, later.others))._distinct()

    @property
    def auc(self) -> float:
        """The chance that an event has a higher prediction than a non-event. A tie counts as half."""
        pairs = self.events.sum() * self.others.sum()
        return float(self.events @ (np.cumsum(self.others) - self.others / 2) / pairs) if pairs else np.nan

    def _distinct(self) -> Ranking:
        chances, places = np.unique(self.chances, return_inverse=True)
        if len(chances) > _MOST_VALUES:
            fraction, exponent = np.frexp(self.chances)
            chances, places = np.unique(np.ldexp(np.rint(fraction * 2**14) / 2**14, exponent), return_inverse=True)
        events, others = (np.bincount(places, each, len(chances)).astype(float) for each in (self.events, self.others))
        return Ranking(chances, events, others)
