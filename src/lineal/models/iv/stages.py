"""The k-class estimators, of which two-stage least squares has κ = 1 and LIML a little more."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.formula.encoding import Encoding
from lineal.models.iv.columns import Columns, Regression
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class Stages:
    """With X̂ the regressors' fit on the instruments and V = X - X̂, β solves (X̂ - (κ - 1)V)'(y - Xβ) = 0."""

    columns: Columns
    endogenous: Codes  # The places of those that can be estimated.
    first: Regression  # Of y and those columns, on the exogenous columns and the instruments.
    second: Regression  # Of y on X̂.
    effects: Array  # The part of each of the first stage's responses that the instruments add, in orthonormal units.
    kappa: float
    hessian: Array  # X̂'X̂ - (κ - 1)V'V, where X̂'X̂ is the identity.
    solution: Solution

    @staticmethod
    def of(columns: Columns, encoding: Encoding, method: str) -> Stages:
        """`encoding` describes all the columns, the instruments too."""
        exogenous, regressors, instruments = places_of(encoding)
        p, y = len(regressors), columns.unit([-1])
        ordinary = columns.regress(y, regressors).solution
        endogenous = np.setdiff1d(np.flatnonzero(ordinary.estimable), exogenous)
        first = columns.regress(np.hstack([y, columns.unit(endogenous)]), np.append(exogenous, instruments))
        usable = first.solution.estimable[len(exogenous) :]
        _require_instruments(encoding, endogenous, instruments[usable], instruments[~usable])

        unexplained = np.zeros((len(y), p))
        unexplained[:, endogenous] = first.residuals[:, 1:]
        fitted = (columns.unit(regressors) - unexplained) * ordinary.estimable
        second = columns.regress(y, exogenous, fitted[:, len(exogenous) :])
        if lost := [encoding.fixed.names[j] for j in endogenous if not second.solution.estimable[j]]:
            raise LinealError(
                f"The instruments do not identify {listed(lost)}: they predict no part of it that the other terms "
                "do not. Use other instruments."
            )
        Q = columns.values(first.regressors) @ to_float(first.solution.r_inverse)[:, -usable.sum() :]
        effects = Q.T @ columns.values(first.responses)
        kappa = _liml_kappa(effects, first.solution.residual_products) if method == "liml" else 1.0

        T, coef = to_float(second.solution.r_inverse), to_float(second.solution.coef)
        V, X = columns.values(unexplained) @ T, columns.unit(regressors)
        hessian = np.eye(T.shape[1]) - (kappa - 1) * V.T @ V
        coef = coef - (kappa - 1) * T @ np.linalg.solve(hessian, V.T @ columns.values(y - X @ coef))
        rss = np.square(columns.values(y - X @ coef)).sum() * (ordinary.rss > 0)
        solution = replace(ordinary, coef=coef, r_inverse=T, residual_products=rss[None])
        return Stages(columns, endogenous, first, second, effects, kappa, hessian, solution)

    @property
    def residual(self) -> Array:
        """y - Xβ with the real endogenous columns, as a combination."""
        coef = to_float(self.solution.coef)
        return np.asarray(self.columns.unit([-1]) - self.columns.unit(np.arange(len(coef))) @ coef)

    def bread(self, *, classical: bool) -> Array:
        """The classical covariance is σ² times the inverse Hessian, and a sandwich has that on each side."""
        values, vectors = np.linalg.eigh(self.hessian)
        T = to_float(self.solution.r_inverse)
        return T if self.kappa == 1 else T @ (vectors / values ** (0.5 if classical else 1)) @ vectors.T


def places_of(encoding: Encoding) -> tuple[Codes, Codes, Codes]:
    """The exogenous columns, those with the endogenous ones, and the instruments."""
    formula, layout = encoding.formula, encoding.fixed
    starts = [block.start for block in layout.blocks] + [layout.width]
    terms = len(layout.blocks)
    if encoding.has_instruments:
        terms -= len(formula.instruments)
    exogenous, p = starts[terms - len(formula.endogenous)], starts[terms]
    return np.arange(exogenous), np.arange(p), np.arange(p, layout.width)


def _liml_kappa(effects: Array, residual_products: Array) -> float:
    """The least ratio of a combination's residual squares without the instruments to those with them."""
    total = effects.T @ effects + residual_products
    if len(effects) < len(total) or not residual_products[0, 0]:
        return 1.0
    try:
        whitened = np.linalg.solve(np.linalg.cholesky(total), effects.T)
    except np.linalg.LinAlgError:  # The fit is exact.
        return 1.0
    share = np.linalg.svd(whitened, compute_uv=False)[-1] ** 2
    return float(1 / (1 - share))


def _require_instruments(encoding: Encoding, endogenous: Codes, usable: Codes, redundant: Codes) -> None:
    def named(places: Codes, noun: str) -> str:
        names = [encoding.fixed.names[j] for j in places]
        return counted(len(names), noun) + (f" ({listed(names)})" if names else "")

    others = "the exogenous terms and the absorbed factors" if encoding.absorbed else "the exogenous terms"
    if not len(endogenous):
        raise LinealError(f"No endogenous term can be estimated, because {others} already give each.")
    if len(usable) < len(endogenous):
        lost = ""
        if len(redundant):
            lost = f" That leaves out {named(redundant, 'column')}, which {others} or other instruments give."
        raise LinealError(
            f"Too few instruments: the model has {named(endogenous, 'endogenous column')} and "
            f"{named(usable, 'instrument')}.{lost} It needs at least as many instruments as endogenous columns."
        )
