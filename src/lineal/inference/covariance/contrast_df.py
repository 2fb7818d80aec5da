"""The degrees of freedom of contrasts and joint tests, for covariances that rest on few clusters or frequencies."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lineal.inference.covariance.imbens_kolesar import ImbensKolesar
from lineal.inference.covariance.satterthwaite import hotelling
from lineal.numerics.arrays import Array
from lineal.schema import TRANSIENT, saved


@saved("contrast_df", "variances overlap exact")
@dataclass(frozen=True, eq=False)
class ContrastDF:
    """Approximates a contrast's degrees of freedom from its coefficients', weighted by their parts of its variance.

    Where CR2's leverages are at hand, they give the degrees of freedom exactly instead.
    """

    variances: Array  # Of the coefficients, under the model's own assumptions.
    overlap: Array  # How far two coefficients lean on the same clusters. The diagonal is one over their df.
    exact: ImbensKolesar | None = None
    unsaved: ImbensKolesar | None = field(default=None, metadata=TRANSIENT)  # The same, where it would show rows.

    @staticmethod
    def of(directions: Array, df: Array, shares: list[Array]) -> ContrastDF:
        """From each coefficient's degrees of freedom, and for each grouping the clusters' parts in its variance."""
        products = np.sum([each @ each.mT for each in shares], axis=0)
        squares = df * np.einsum("...ii->...i", products)
        scales = np.sqrt(np.where(squares > 0, squares, np.inf))
        return ContrastDF(np.vecdot(directions, directions), products / scales[..., None, :] / scales[..., None])

    @staticmethod
    def constant(coefficients: int, df: Any) -> ContrastDF:
        """The same degrees of freedom for every contrast of so many coefficients."""
        return ContrastDF(np.ones(coefficients), np.full((coefficients, coefficients), 1 / df))

    @property
    def _inverse_df(self) -> Array:
        return np.asarray(np.einsum("...ii->...i", self.overlap)[..., None, :])

    def each(self, contrasts: Array) -> Array:
        """The approximate degrees of freedom of each row, which are cheap for many rows."""
        parts = self._parts(contrasts)
        inverse = np.vecdot(parts @ self.overlap, parts)
        inverse = np.where(inverse > 0, inverse, self._inverse_df.max(axis=-1))
        return np.asarray(1 / np.where(inverse > 0, inverse, np.nan))

    def joint(self, contrasts: Array) -> tuple[float, float]:
        """The denominator degrees of freedom and the factor on F in Hotelling's test; NaN if there are too few."""
        q = len(contrasts)
        exact = self.exact or self.unsaved
        eta = exact.wishart_df(contrasts) if exact else None
        if eta is None:
            parts = self._parts(contrasts)
            overlap = parts @ self.overlap @ parts.T
            eta = q * (q + 1) / (float(overlap.sum() + overlap.trace()) or np.nan)
        return hotelling(eta, q)

    def _parts(self, contrasts: Array) -> Array:
        parts = np.square(contrasts) * np.where(self._inverse_df > 0, self.variances[..., None, :], 0)
        totals = parts.sum(axis=-1, keepdims=True)
        return np.asarray(parts / np.where(totals > 0, totals, 1))
