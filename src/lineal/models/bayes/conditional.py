"""The posterior of the effects at one choice of the prior and noise variances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes


@dataclass(frozen=True, eq=False)
class Conditional:
    """The normal posterior of the effects, given their prior `sds` and the noise's `variance`."""

    sds: Array
    variance: float
    mean: Array
    root: Array  # Of the covariance. It is triangular.
    rss: float

    @cached_property
    def informed(self) -> Array:
        """The share of each effect's prior variance that the rows remove. These sum to the effective parameters."""
        return 1 - np.einsum("ij,ij->i", self.root, self.root) / self.sds**2

    def shrinkage(self, members: Codes) -> float:
        """The share of these effects' prior variance that is left, averaged over directions as the rows inform them."""
        root = self.root[members, members[0] :] / self.sds[members[0]]
        left = root @ root.T
        return float((left.trace() - np.square(left).sum()) / self.informed[members].sum())

    def log_evidence(self, df: float) -> float:
        """Up to the constants from weights and units. `df` counts the rows less the coefficients with flat priors."""
        proper = np.isfinite(self.sds)
        log_volume = np.log(np.abs(self.root.diagonal()) / np.where(proper, self.sds, np.sqrt(self.variance))).sum()
        squares = self.rss / self.variance + np.square(self.mean / self.sds).sum()
        return float(log_volume - (df * np.log(2 * np.pi * self.variance) + squares) / 2)


@dataclass(frozen=True, eq=False)
class WideConditional:
    """What the search needs of a `Conditional`, found in the space of the rows where they are few.

    In units of the prior SDs, the covariance is I - `removed' removed`.
    """

    sds: Array
    variance: float
    mean: Array
    removed: Array
    rss: float

    @cached_property
    def informed(self) -> Array:
        return np.square(self.removed).sum(axis=0)

    def shrinkage(self, members: Codes) -> float:
        removed = self.removed[:, members]
        return float(1 - np.square(removed @ removed.T).sum() / self.informed[members].sum())
