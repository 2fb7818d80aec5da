"""The degrees of freedom of contrasts and joint tests, for covariances that rest on few clusters or frequencies."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lineal.inference.covariance.imbens_kolesar import ImbensKolesar
from lineal.numerics.arrays import Array
from lineal.schema import TRANSIENT, saved


@saved("contrast_df", "variances overlap exact")
@dataclass(frozen=True, eq=False)
class ContrastDF:
    """Takes a contrast to lean on the clusters as its coefficients do, each by its part of the variance.

    Where CR2's leverages are at hand, they give the degrees of freedom exactly instead.
    """

    variances: Array  # Of the coefficients, under the model's own assumptions.
    overlap: Array  # How far two coefficients lean on the same clusters. The diagonal is one over their df.
    exact: ImbensKolesar | None = None
    unsaved: ImbensKolesar | None = field(default=None, metadata=TRANSIENT)  # The same, where it would show rows.

    @staticmethod
    def of(directions: Array, df: Array, shares: list[Array]) -> ContrastDF:
        """From each coefficient's degrees of freedom, and for each grouping the clusters' parts in its variance."""
        products = np.sum([each @ each.T for each in shares], axis=0)
        scales = np.sqrt(np.where(df * products.diagonal() > 0, df * products.diagonal(), np.inf))
        return ContrastDF(np.square(directions).sum(axis=1), products / scales / scales[:, None])

    @property
    def _weights(self) -> Array:
        return np.where(self.overlap.diagonal() > 0, self.variances, 0)

    def each(self, contrasts: Array) -> Array:
        """The approximate degrees of freedom of each row, which are cheap for many rows."""
        parts = self._parts(contrasts)
        inverse = np.einsum("ij,ij->i", parts @ self.overlap, parts)
        return np.asarray(1 / np.where(inverse > 0, inverse, self.overlap.diagonal().max() or np.nan))

    def joint(self, contrasts: Array) -> tuple[float, float]:
        """The denominator degrees of freedom and the factor on F in Hotelling's test; NaN if there are too few."""
        q, exact = len(contrasts), self.exact or self.unsaved
        eta = exact.wishart_df(contrasts) if exact else None
        if eta is None:
            parts = self._parts(contrasts)
            overlap = parts @ self.overlap @ parts.T
            eta = q * (q + 1) / (float(overlap.sum() + overlap.trace()) or np.nan)
        return (eta - q + 1, (eta - q + 1) / eta) if eta > q - 1 + 1e-9 else (np.nan, np.nan)

    def _parts(self, contrasts: Array) -> Array:
        parts = np.square(contrasts) * self._weights
        totals = parts.sum(axis=1, keepdims=True)
        return np.asarray(parts / np.where(totals > 0, totals, 1))
