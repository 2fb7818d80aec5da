"""What least squares adds to the tests and diagnostics that every linear fit has."""

from __future__ import annotations

from dataclasses import dataclass

from lineal.models import ols
from lineal.numerics.doubled import Real
from lineal.results.linear import LinearFit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LeastSquaresFit(LinearFit):
    options: ols.Options
    estimate: ols.Estimate

    @property
    def is_classical(self) -> bool:
        return getattr(self.estimate, "robust", None) is None

    def _unit_root(self, outcome: int) -> Real:
        return self.estimate.solution.basis
