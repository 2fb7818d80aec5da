"""The variances and covariances in the user's units, and the shares of the response's variance."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.terms import CovarianceTerm
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float


class Entry(NamedTuple):
    """Row `a` and column `b` of a term's covariance matrix."""

    term: int
    a: int
    b: int


def entries_of(terms: Sequence[CovarianceTerm]) -> list[Entry]:
    """Each term's variances, then its covariances."""
    return [
        Entry(t, a, b)
        for t, term in enumerate(terms)
        for a, b in [*((a, a) for a in range(len(term.names))), *combinations(range(len(term.names)), 2)]
    ]


def variances_at(terms: Sequence[CovarianceTerm], roots: Sequence[Array], sigma: float) -> tuple[Array, Array]:
    """For each entry and then the residual: the covariance, and the SD or correlation."""
    in_data_units = [sigma * term.to_data_units @ root for term, root in zip(terms, roots, strict=True)]
    covariances, scaled = [], []
    for t, a, b in entries_of(terms):
        covariances.append(in_data_units[t][a] @ in_data_units[t][b])
        sd, other = np.linalg.norm(in_data_units[t][[a, b]], axis=1)
        scaled.append(sd if a == b else np.clip(covariances[-1] / (sd * other or np.nan), -1, 1))
    return np.array([*covariances, sigma**2]), np.array([*scaled, sigma])


def shares(estimate: MixedEstimate) -> tuple[float, Array]:
    """The variance of the fixed part and of each grouping's part, as multiples of the residual variance.

    A grouping's is the mean over the rows of z'Gz (Johnson 2014). With weights, means are weighted, and the
    residual variance is that of a row of mean weight.
    """
    problem = estimate.problem
    random = np.zeros(len(problem.groupings))
    for term, root in zip(problem.terms, estimate.roots, strict=True):
        random[term.grouping] += np.square(root).sum()
    solution, moments, first = problem.solution, problem.moments, problem.groupings[0]
    fitted = estimate.shift + problem.columns @ to_float(solution.coef)[solution.estimable, 0]
    constant = problem.products.ZA[: first.size, :-1].sum(axis=0) / np.sqrt(moments.n)  # In the orthonormal basis.
    along = fitted @ constant
    outside = 1 - constant @ constant
    squares = np.square(fitted - along * constant).sum() + along**2 * (outside if outside > 1e-9 else 0)
    return float(squares / (moments.n - 1) / estimate.sigma**2), random
