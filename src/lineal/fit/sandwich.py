"""A fit whose coefficients and standard errors come from the table of covariances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lineal.fit.linear import LinearFit
from lineal.fit.summary import Summary
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.robust import RobustCovariance


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SandwichFit(LinearFit):
    """Its `estimate` has a field `covariance`, which holds the result of `robust_covariance`."""

    @property
    def _robust(self) -> RobustCovariance:
        covariance: RobustCovariance = self.estimate.covariance
        return covariance

    @property
    def coefficients(self) -> Sequence[Coefficients]:
        return self._robust.coefficients

    @property
    def error_kind(self) -> str:
        return self._robust.method.replace(" standard errors", "")

    def summary(self) -> Summary:
        return self._summary([self._robust.method, "95% intervals"], self._remarks())

    def _remarks(self) -> list[str]:
        """The lines beneath the summary's table."""
        return []
