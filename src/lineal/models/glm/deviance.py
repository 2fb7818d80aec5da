"""Sums over the rows at a fit, and at the model that has no predictor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.inference.overdispersion import Overdispersion
from lineal.numerics.arrays import Array
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.deviance import MOST_STEPS, Deviance, deviance_at, halve_step, weighted
from lineal.solvers.families import Binomial, Family
from lineal.solvers.links import Link
from lineal.solvers.responses import Responses


class Totals(NamedTuple):
    """The deviance, the log-likelihood where the family has no dispersion, and any evidence of overdispersion."""

    deviance: float
    loglik: float
    overdispersion: Overdispersion | None

    @staticmethod
    def of(rows: Rows, eta: Array, family: Family, responses: Responses) -> Totals:
        y, is_binary = rows.response[0], responses.is_binary
        deviance = max(float(weighted(family.deviance(y, eta), rows.total_weights).sum()), 0.0)
        if is_binary or family.has_dispersion:
            return Totals(deviance, -deviance / 2 if is_binary else np.nan, None)
        overdispersion = None
        if family.name != "negative_binomial":
            weights = rows.numbers.get("trials", None if responses.is_count else rows.weights)
            overdispersion = Overdispersion.of(family, y, family.link.mean(eta), weights, rows.counts)
        return Totals(deviance, log_likelihood(rows, eta, family), overdispersion)

    def merge(self, later: Totals) -> Totals:
        overdispersion = None
        if self.overdispersion is not None and later.overdispersion is not None:
            overdispersion = self.overdispersion.merge(later.overdispersion)
        return Totals(self.deviance + later.deviance, self.loglik + later.loglik, overdispersion)


def fitted_means(link: Link, predictor: Callable[[Rows], Array], rows: Rows) -> Array:
    """μ = g⁻¹(η) for each row."""
    return np.asarray(link.mean(predictor(rows)))


def log_likelihood(rows: Rows, eta: Array, family: Family, dispersion: float = 1.0) -> float:
    """The sum over the rows. With cbind(successes, failures), a row of weight w counts w times, as in R."""
    prior = 1.0 if rows.weights is None else rows.weights
    trials = rows.numbers.get("trials", prior)
    each = family.log_likelihood(rows.response[0], eta, trials, dispersion)
    return float(weighted(each if trials is prior else each * prior / trials, rows.counts).sum())


def null_deviance(stream: RowStream, family: Family, responses: Responses) -> float:
    """The deviance with the offset alone, and with an intercept if the model has one or absorbs factors."""
    encoding = stream.encoding
    with np.errstate(all="ignore"):
        constant = float(family.link.predictor(np.float64(responses.mean)))

    def summed(values: Callable[[Rows], Array]) -> float:
        def summarise(rows: Rows) -> float:
            with np.errstate(all="ignore"):
                return float(weighted(values(rows), rows.total_weights).sum())

        return stream.reduce(summarise, operator.add)

    def at(constant: float) -> Deviance:
        def summarise(rows: Rows) -> Deviance:
            deviance, weights = deviance_at(rows, family, Matrix.of(np.ones((len(rows), 1))), np.array([constant]))
            return deviance._replace(hessian=weights.sum(keepdims=True))

        return stream.reduce(summarise, Deviance.merge)

    if not (encoding.fixed.intercept or encoding.absorbed):
        return at(0.0).value
    if not encoding.formula.offsets:
        if responses.is_binary:
            share = np.array([responses.mean, 1 - responses.mean])
            return float(-2 * responses.weight * share @ np.log(share))
        return max(summed(lambda rows: family.deviance(rows.response[0], np.array([constant]))), 0.0)
    if family.link.name == "log" and not isinstance(family, Binomial):  # This is the optimum of a Poisson model.
        constant += np.log(responses.weight / summed(lambda rows: family.link.mean(rows.offset)))
    else:
        constant -= summed(lambda rows: np.asarray(rows.offset)) / responses.weight
    point = at(constant)
    for _ in range(MOST_STEPS):
        assert point.hessian is not None
        step = point.gradient[0] / point.hessian[0]
        if not step * point.gradient[0] > 1e-12 * point.value + 1e-20:
            return max(point.value, 0.0)
        if (found := halve_step(lambda length: at(constant + length * step), point)) is None:  # noqa: B023
            break
        constant, point = constant + found[0] * step, found[1]
    raise LinealError("The model with only an intercept and the offset did not converge.")
