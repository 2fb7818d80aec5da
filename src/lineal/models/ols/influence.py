"""What least squares adds to the tests and diagnostics that every linear fit has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, side_by_side
from lineal.formula.encoding import Encoding
from lineal.inference.influence import deletion_effects, standardised, studentised
from lineal.models.ols.estimate import OLSEstimate, OLSOptions
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.sources.opening import Data


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LeastSquaresFit(LinearFit):
    description = "Least squares takes the coefficients that make the squared residuals smallest."

    _has_leverage = True

    options: OLSOptions
    estimate: OLSEstimate

    @property
    def is_classical(self) -> bool:
        return self.options.covariance == "classical"

    def influence(self, data: Data = None) -> Any:
        """What leaving out each row would change: studentised residuals, DFFITS, and DFBETAS for each coefficient.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.influence().columns[:4]
        ['leverage', 'std_residual', 'cooks_d', 'student_residual']
        """
        if self.encoding.absorbed:
            raise LinealError("influence() needs each row's leverage, which absorbing hides. Add the factors as terms.")
        source = self._source(data, "influence")
        require_columns([name for node in self.encoding.formula.responses for name in node.columns], source)
        return source.answer(serial.concat(self._augmented(source, self._detached()._influence)))

    @classmethod
    def _batched(cls, encoding: Encoding, options: Any) -> Any:
        from lineal.models.ols.batched import BatchedOLS

        return BatchedOLS if BatchedOLS.suits(encoding, options) else None

    def _influence(self, new: NewRows) -> Columns:
        solution = self.estimate.solution
        root = self.coefficients[0].at_zero(solution.r_inverse)  # Of (X'WX)⁻¹, at the data's own origin.
        lengths = np.where(solution.estimable, np.linalg.norm(root, axis=1), np.nan)
        directions = solution.whiten(new.rows.X) @ (root.T / lengths) * np.reshape(_root_weights(new), (-1, 1))
        outcomes = []
        for k, fitted in enumerate(self._fitted(new)):
            residual = np.where(np.isnan(fitted), np.nan, self._residual(new, k, fitted))
            columns = dict(self._diagnostics(new, k, residual))
            student = studentised(columns["std_residual"], self.estimate.df_resid)
            dffits, dfbetas = deletion_effects(columns["leverage"], student, directions)
            columns |= {"student_residual": student, "dffits": dffits}
            outcomes.append(columns | {f"dfbetas[{term}]": x for term, x in zip(self.terms, dfbetas.T, strict=True)})
        return side_by_side(outcomes, self.labels)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        solution, roots = self.estimate.solution, _root_weights(new)
        leverage = roots**2 * new.rows.X.shifted(solution.x_center).squared_lengths(solution.r_inverse)
        leverage = np.where(new.complete & ~np.isnan(residual), leverage, np.nan)
        return standardised(leverage, residual * roots, self.estimate.sigma[outcome], solution.rank)

    def _unit_root(self, outcome: int) -> Real:
        return self.estimate.solution.r_inverse

    def _residual_squares(self, outcome: int) -> float:
        return float(self.estimate.solution.rss[outcome])


def _root_weights(new: NewRows) -> Array | float:
    return 1.0 if new.rows.weights is None else np.sqrt(new.rows.weights)
