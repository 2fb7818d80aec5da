"""Sums over the rows at a fit, and at the model that has no predictor."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.inference.overdispersion import Overdispersion
from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.deviance import MOST_STEPS, weighted
from lineal.solvers.families import Binomial, Family
from lineal.solvers.responses import Responses


class Totals(NamedTuple):
    """The deviance, the log-likelihood where the family has no dispersion, and any evidence of overdispersion."""

    deviance: float
    loglik: float
    overdispersion: Overdispersion | None

    @staticmethod
    def of(rows: Rows, eta: Array, family: Family, is_binary: bool, is_count: bool = False) -> Totals:
        y = rows.response[0]
        deviance = max(float(weighted(family.deviance(y, eta), rows.total_weights).sum()), 0.0)
        if is_binary or family.has_dispersion:
            return Totals(deviance, -deviance / 2 if is_binary else np.nan, None)
        overdispersion = None
        if family.name != "negative_binomial":
            weights = rows.numbers.get("trials", None if is_count else rows.weights)
            overdispersion = Overdispersion.of(family, y, family.link.mean(eta), weights, rows.counts)
        return Totals(deviance, log_likelihood(rows, eta, family), overdispersion)

    def merge(self, later: Totals) -> Totals:
        both = self.overdispersion and later.overdispersion and self.overdispersion.merge(later.overdispersion)
        return Totals(self.deviance + later.deviance, self.loglik + later.loglik, both)


def log_likelihood(rows: Rows, eta: Array, family: Family, dispersion: float = 1.0) -> float:
    """With cbind(successes, failures), a row of weight w counts w times, as in R."""
    prior = 1.0 if rows.weights is None else rows.weights
    trials = rows.numbers.get("trials", prior)
    each = family.log_likelihood(rows.response[0], eta, trials, dispersion)
    return float(weighted(each if trials is prior else each * prior / trials, rows.counts).sum())


def null_deviance(stream: RowStream, family: Family, responses: Responses) -> float:
    """The deviance with the offset alone, and with an intercept if the model has one or absorbs factors."""
    encoding = stream.encoding

    def at(constant: float, with_step: bool) -> Array:
        """The deviance, and the score and information of the constant."""

        def summarise(rows: Rows) -> Array:
            y, prior = rows.response[0], rows.total_weights
            eta = np.array([constant]) if rows.offset is None else rows.offset + constant
            deviance = weighted(family.deviance(y, eta), prior).sum()
            if not with_step:
                return np.array([deviance])
            working = family.working(y, eta)
            return np.array([deviance, weighted(working.score, prior).sum(), weighted(working.weights, prior).sum()])

        def quietly(rows: Rows) -> Array:
            with np.errstate(all="ignore"):
                return summarise(rows)

        return stream.reduce(quietly, operator.add)

    if not (encoding.fixed.intercept or encoding.absorbed):
        return float(at(0.0, False)[0])
    with np.errstate(all="ignore"):
        constant = float(family.link.predictor(np.float64(responses.mean)))
    if not encoding.formula.offsets:
        return max(float(at(constant, False)[0]), 0.0)
    if family.link.name == "log" and not isinstance(family, Binomial):  # This is the optimum of a Poisson model.
        exposure = stream.reduce(lambda rows: _total(rows, family.link.mean(rows.offset)), operator.add)
        constant += np.log(responses.weight / exposure)
        if family.is_canonical:
            return max(float(at(constant, False)[0]), 0.0)
    else:
        constant -= stream.reduce(lambda rows: _total(rows, rows.offset), operator.add) / responses.weight
    now = at(constant, True)
    for _ in range(MOST_STEPS):
        step = now[1] / now[2]
        if not step * now[1] > 1e-12 * now[0] + 1e-20:
            return float(now[0])
        while not (trial := at(constant + step, True))[0] <= now[0] * (1 + 1e-12):
            step /= 2
        constant, now = constant + step, trial
    raise LinealError("The model with only an intercept and the offset did not converge.")


def _total(rows: Rows, values: Array | None) -> float:
    assert values is not None
    return float(weighted(values, rows.total_weights).sum())
