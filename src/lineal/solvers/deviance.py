"""The deviance of a generalised model with its derivatives, which every step sums, and the halving of a step."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.numerics.canonical import canonical_sums
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.families import Family
from lineal.solvers.predictor import LinearPredictor

MANY_ROWS = 100_000  # From so many rows, the kernel repays loading Numba.
MOST_STEPS = 200
MOST_HALVINGS = 40


class Deviance(NamedTuple):
    """The deviance of some rows, with the gradient of minus half of it. It is not finite where a mean is not valid."""

    value: float
    size: float = 0.0  # About Σwη², against which rounding is judged.
    gradient: Array = np.empty(0)
    hessian: Array | None = None  # Of half the deviance; or the diagonal of that, as the caller chooses.

    def merge(self, later: Deviance) -> Deviance:
        hessian = None if self.hessian is None or later.hessian is None else self.hessian + later.hessian
        return Deviance(self.value + later.value, self.size + later.size, self.gradient + later.gradient, hessian)


def weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def has_kernel(family: Family) -> bool:
    """Whether `canonical_sums` serves this family, as it does logistic and Poisson regression."""
    return family.is_canonical and family.link.name in ("logit", "log")


def deviance_at(rows: Rows, family: Family, X: Matrix, coef: Array, compiled: bool = False) -> tuple[Deviance, Array]:
    """The deviance at η = Xβ + the rows' offset, and each row's weight in the Hessian."""
    y, prior = rows.response[0], rows.total_weights
    eta: Array
    if compiled and has_kernel(family):
        whole, slots = np.split(to_float(X.vectors), [len(X.places)])
        eta = coef[X.places] @ whole
        gradient = np.zeros(X.width)
        if rows.offset is not None:
            eta += rows.offset
        weights = np.ones(len(y)) if prior is None else prior.copy()
        slots, index, y = np.ascontiguousarray(slots), np.ascontiguousarray(X.index), np.ascontiguousarray(y)
        value, size = canonical_sums(family.link.name == "logit", slots, index, coef, eta, y, weights, gradient)
        gradient[X.places] = whole @ eta  # The kernel has overwritten η with the scores.
        return Deviance(value, size, gradient), weights
    with np.errstate(all="ignore"):
        eta = to_float(X @ coef)
        if rows.offset is not None:
            eta += rows.offset
        deviance, score, weights = family.derivatives(y, eta)
        if prior is not None:
            deviance, score, weights = deviance * prior, score * prior, weights * prior
        least_square = 1.0 if family.link.is_unitless else 0.0  # Such an η is rounded even where it is near zero.
        size = float(weights @ (eta * eta + least_square))
        return Deviance(float(deviance.sum()), size, X.transposed_times(score)), weights


def total_deviance(stream: RowStream, family: Family, predictor: LinearPredictor) -> float:
    def summarise(rows: Rows) -> float:
        with np.errstate(all="ignore"):
            return float(weighted(family.deviance(rows.response[0], predictor(rows)), rows.total_weights).sum())

    return stream.reduce(summarise, operator.add)


def halve_step(at: Callable[[float], Deviance], start: Deviance) -> tuple[float, Deviance] | None:
    """The first length of 1, ½, ¼ and so on at which the deviance does not rise beyond rounding; and that deviance."""
    length = 1.0
    for _ in range(MOST_HALVINGS):
        trial = at(length)
        if trial.value <= start.value * (1 + 1e-9) + 1e-14 * start.size:
            return length, trial
        length /= 2
    return None


def not_converged(family: Family) -> LinealError:
    usual = "Some rows may be all but separated, or far from the others. Use fewer terms, or ridge with family=."
    return LinealError(f"The {family.name} fit did not converge. {advice_on_link(family) or usual}")


def advice_on_link(family: Family) -> str | None:
    """Why a fit may fail if a finite η can take the mean out of its range; None for any other link."""
    is_log_binomial = family.link.name == "log" and family.bounds[1] == 1
    if family.link.is_unitless and not is_log_binomial:
        return None
    return f"With link={family.link.name!r}, the best means may lie at the edge of their range. Use another link."
