"""What is reported of each smooth: its degrees of freedom, its test, and how far the other terms can mimic it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.formula.layout import Layout
from lineal.models.gam.fitting import REMLOptimum
from lineal.models.gam.reml import PenalisedFit
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import f_p_value
from lineal.schema import saved

_NOTABLE = 0.5  # Above this concurvity, the term that is most to blame is found.


@saved("gam.smooth", "name edf df statistic p_value concurvity partner")
@dataclass(frozen=True, eq=False)
class SmoothSummary:
    name: str
    edf: float
    df: float  # Of its test.
    statistic: float  # An F statistic.
    p_value: float
    concurvity: float  # The share of its squares that the other terms can give, each at its own smoothness.
    partner: str  # The term that can give most of them, or nothing if the concurvity is low.


def summaries(
    solved: REMLOptimum, final: PenalisedFit, layout: Layout, dispersion: float, df_resid: float
) -> list[SmoothSummary]:
    """Tests are made at the `solved` fit, whose straight parts are free. The `final` one has the `edf`."""
    point, random = solved.point, solved.predictor.random
    assert random is not None
    coordinates = point.problem.coordinates
    shrinkage = point.covariance * point.penalty  # I - F, where the trace of F is the edf.
    ranks = 1 - np.einsum("ij,ji->i", shrinkage, shrinkage)  # The diagonal of 2F - F².
    found = []
    for number, term in enumerate(coordinates.terms):
        own = coordinates.owner == number
        basis = coordinates.basis[term.columns][:, own]
        gram = basis.T @ _about_its_mean(random.gram[np.ix_(term.columns, term.columns)]) @ basis
        covariance = dispersion * point.covariance[np.ix_(own, own)]
        test = _test(point.coef[own], covariance, gram, float(ranks[own].sum()), df_resid)
        edf = round(float(final.edf[own].sum()), 4)
        found.append(SmoothSummary(term.name, edf, *test, *_concurvity(point, own, gram, layout)))
    return found


def _about_its_mean(gram: Array) -> Array:
    totals = gram.sum(axis=0)
    return gram - np.outer(totals, totals) / (totals.sum() or 1.0)


def _test(coef: Array, covariance: Array, gram: Array, rank: float, df_resid: float) -> tuple[float, float, float]:
    """Wood's (2013) Wald test that a smooth is zero in every row, by a pseudo-inverse whose rank need not be whole.

    Under the null its statistic has the mean and the variance of χ² with `rank` degrees of freedom.
    """
    if not len(coef):
        return 0.0, np.nan, np.nan
    lengths, axes = np.linalg.eigh(gram)
    root = (axes * np.sqrt(np.maximum(lengths, 0))).T
    variances, axes = np.linalg.eigh(root @ covariance @ root.T)
    is_real = variances > 1e-12 * variances[-1]
    if variances[-1] <= 0:
        return 0.0, np.nan, np.nan
    z = (root @ coef @ axes[:, is_real] / np.sqrt(variances[is_real]))[::-1]
    rank = min(max(rank, 1.0), len(z))
    whole, part = int(rank), rank % 1
    statistics = np.full(2, np.square(z[:whole]).sum())
    if part:  # The signs of the eigenvectors are arbitrary, so both are taken.
        statistics += (
            part * z[whole] ** 2 + np.array([1, -1]) * np.sqrt(2 * part * (1 - part)) * z[whole] * z[whole - 1]
        )
    return rank, float(statistics.mean() / rank), float(np.mean(f_p_value(statistics / rank, rank, df_resid)))


def _concurvity(point: PenalisedFit, own: Mask, gram: Array, layout: Layout) -> tuple[float, str]:
    coordinates, coef = point.problem.coordinates, point.coef * own
    squares, products = coef[own] @ gram @ coef[own], point.random.gram[:-2, :-2]
    if squares <= 0:
        return 0.0, ""
    crossed = products @ coef

    def share(others: Mask) -> float:
        hessian = products[np.ix_(others, others)] + np.diag(point.penalty[others])
        left = coef @ crossed - crossed[others] @ np.linalg.solve(hessian, crossed[others])
        return float(np.clip(1 - left / squares, 0, 1))

    # By the inverse of a partitioned matrix, this is `share(~own)` without a new factorisation.
    scale = np.sqrt(point.covariance.diagonal()[own])
    precision = np.linalg.solve(point.covariance[np.ix_(own, own)] / scale / scale[:, None], coef[own] / scale)
    total = float(np.clip(1 - (coef[own] / scale @ precision - point.penalty @ np.square(coef)) / squares, 0, 1))
    if total < _NOTABLE:
        return total, ""
    is_ordinary = coordinates.owner < 0
    others = {term.name: coordinates.owner == number for number, term in enumerate(coordinates.terms)}
    for block in (block for block in layout.blocks if not block.is_smooth):
        others[block.name] = is_ordinary & coordinates.basis[block.columns].any(axis=0)
    constant = (np.arange(len(own)) == 0) & layout.intercept
    shares = {name: share(each | constant) for name, each in others.items() if not (each & own).any()}
    return total, max(shares, key=shares.__getitem__, default="")
