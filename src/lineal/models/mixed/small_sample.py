"""Tests of the coefficients that allow for the variances being estimates: Satterthwaite's, and Kenward and Roger's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.models.mixed.likelihood import ProfiledDeviance
from lineal.models.mixed.optimiser import NewtonStep
from lineal.numerics.arrays import Array
from lineal.schema import saved


@saved("mixed.small_sample", "errors inflation")
@dataclass(frozen=True, eq=False)
class SmallSample:
    """How uncertain the coefficients' covariance is, in coordinates where it is estimated as the identity.

    To first order that estimate errs by Σ eₘ `errors[m]`, for independent standard normal eₘ.
    Kenward and Roger replace the identity by `inflation inflation'`.
    """

    errors: Array
    inflation: Array | None = None

    def df(self, contrasts: Array) -> Array:
        """Satterthwaite's df for each row: 2v² / Var(v), where v is its variance. It is NaN for a row of zeros."""
        size = np.abs(contrasts).max(axis=1, initial=0, keepdims=True)
        contrasts = contrasts / np.where(size > 0, size, np.nan)
        var_v = variance_of_variances(contrasts, self.errors)
        return 2 * np.square(np.square(contrasts).sum(axis=1)) / np.where(var_v > 0, var_v, np.nan)

    def joint(self, contrasts: Array) -> tuple[float, float]:
        """For an F test of all rows: the denominator's degrees of freedom, and the factor that scales F."""
        if len(contrasts) == 1:
            return float(self.df(contrasts)[0]), 1.0
        independent = np.linalg.svd(contrasts, full_matrices=False)[2]
        if self.inflation is not None:
            return self._kenward_roger(independent)
        # Fai and Cornelius (1996): match the mean of a sum of independent squared t statistics.
        each = self.df(independent)
        if np.ptp(each) < 1e-6 * each[0]:
            return float(each.mean()), 1.0
        return (2.0 if each.min() <= 2 else float(2 + len(each) / (1 / (each - 2)).sum())), 1.0

    def _kenward_roger(self, orthonormal: Array) -> tuple[float, float]:
        """Section 4 of Kenward and Roger (1997), in their notation."""
        q, errors = len(orthonormal), orthonormal @ self.errors @ orthonormal.T
        A1, A2 = np.square(errors.trace(axis1=1, axis2=2)).sum(), np.square(errors).sum()
        if q * A2 * (1 - 1e-9) < A1:  # The test is an exact F test, for which the formulas below can give 0/0.
            return float(2 * q / A2), 1.0
        B, g = (A1 + 6 * A2) / (2 * q), ((q + 1) * A1 - (q + 4) * A2) / ((q + 2) * A2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = ((1 - A2 / q) / (1 - c2 * B)) ** 2 * (1 + c1 * B) / (1 - c3 * B) / q
        df = 4 + (q + 2) / (q * rho - 1)
        return float(df), float(df * (1 - A2 / q) / (df - 2))


def variance_of_variances(contrasts: Array, errors: Array) -> Array:
    """Var(c'Vc) for each row c, where V errs by Σ eₘ `errors[m]` for independent standard normal eₘ."""
    total = np.zeros(len(contrasts))
    for error in errors:
        total += np.square(np.einsum("ij,ij->i", contrasts @ error, contrasts))
    return total


def satterthwaite(newton: NewtonStep) -> SmallSample:
    """Satterthwaite's approximation from the observed information, as in lmerTest.

    The error of σ² given G is independent of the error of G.
    """
    point = newton.point
    identity = np.eye(len(point.R) - 1)
    changes = point.changes[:, :-1, :-1] - point.changes[:, -1:, -1:] * identity
    return SmallSample(_errors(point, newton.covariance_root * newton.rates[:, None], changes))


def kenward_roger(point: ProfiledDeviance) -> SmallSample:
    """From the expected information, with the covariance inflated by 2 Σ Wᵢⱼ(Qᵢⱼ - PᵢΦPⱼ)."""
    root, identity = _covariance_root(point), np.eye(len(point.R) - 1)
    F, covariance = np.ascontiguousarray(point.scores[:, :-1]), identity.copy()
    for weights in root.T if len(identity) else ():
        moved = point.system.mapped(_steps(point, weights), F)
        change = F.T @ moved
        covariance += 2 * (moved.T @ point.factored.precision_times(moved) - change @ change)
    changes = point.changes[:, :-1, :-1] - point.along(point.expected)[:, None, None] / point.likelihood.df * identity
    return SmallSample(_errors(point, root, changes), np.linalg.cholesky(covariance))


class VarianceErrors(NamedTuple):
    """The independent errors of the estimated G, each of one SD, and what they do. There is an array per grouping."""

    steps: list[Array]  # The changes of G: errors × width × width.
    blups: list[Array]  # The changes of the BLUPs: errors × width × groups.


def variance_errors(point: ProfiledDeviance) -> VarianceErrors:
    """Along a change D of G, the BLUPs move by (I - GZ'V⁻¹Z) D Z'Py (Kackar and Harville 1984)."""
    system, factored = point.system, point.factored
    steps = [_steps(point, weights) for weights in _covariance_root(point).T]
    scores = point.scores[:, -1:] * point.R[-1, -1]
    moved = np.hstack([system.mapped(step, scores) for step in steps])
    moved -= system.mapped(factored.scales, factored.spherical(system.matrix @ moved)[1])
    blups = [each.transpose(2, 0, 1) for each in system.split(moved)]
    return VarianceErrors([np.array(each) for each in zip(*steps, strict=True)], blups)


def _covariance_root(point: ProfiledDeviance) -> Array:
    """A root of W, the covariance of the estimates of G along the `directions`, from the expected information."""
    information = point.fisher_information
    scale = information.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    return scale[:, None] * vectors[:, values > 1e-12] * np.sqrt(2 / values[values > 1e-12])


def _steps(point: ProfiledDeviance, weights: Array) -> list[Array]:
    """The change of each grouping's G that these weights on the `directions` make."""
    parts = np.split(weights, np.cumsum([len(D) for D in point.directions])[:-1])
    return [np.tensordot(part, D, 1) for part, D in zip(parts, point.directions, strict=True)]


def _errors(point: ProfiledDeviance, root: Array, changes: Array) -> Array:
    of_sigma = np.sqrt(2 / point.likelihood.df) * np.eye(changes.shape[1])
    return np.concatenate([np.tensordot(root.T, changes, 1), of_sigma[None]])
