"""The variances and covariances in the user's units, and the variance of the fixed part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from lineal.fit.tables import frame
from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.group_products import GroupingFactor
from lineal.models.mixed.terms import CovarianceTerm
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float


class Entry(NamedTuple):
    """A row of a fit's `variances`."""

    group: str
    term: str | None
    other_term: str | None
    covariance: float
    sd_or_correlation: float
    kind: Literal["sd", "correlation", "other"]


def matrix_entries(group: str, names: Sequence[str], root: Array) -> Iterator[Entry]:
    """The variances of root·root', and then its covariances."""
    covariance = root @ root.T
    sd = np.sqrt(covariance.diagonal())
    yield from (Entry(group, name, None, each**2, each, "sd") for name, each in zip(names, sd, strict=True))
    for a, b in combinations(range(len(names)), 2):
        correlation = min(max(covariance[a, b] / (sd[a] * sd[b] or np.nan), -1), 1)
        yield Entry(group, names[a], names[b], covariance[a, b], correlation, "correlation")


def variance_entries(
    groupings: Sequence[GroupingFactor], terms: Sequence[CovarianceTerm], roots: Sequence[Array], sigma: float
) -> list[Entry]:
    """The entries of each term, and then the residual's."""
    entries: list[Entry] = []
    for term, root in zip(terms, roots, strict=True):
        entries += matrix_entries(groupings[term.grouping].name, term.names, sigma * term.to_data_units @ root)
    return [*entries, Entry("Residual", None, None, sigma**2, sigma, "sd")]


def values_of(entries: Sequence[Entry]) -> Array:
    return np.array([each.sd_or_correlation for each in entries])


def variance_table(entries: Sequence[Entry], limits: Array | None = None) -> pl.DataFrame:
    """The table of `variances`, with any lower and upper `limits` for its SDs and correlations."""
    group, term, other_term, covariance, *_ = zip(*entries, strict=True)
    names = {
        "group": group,
        "term": pl.Series(term, dtype=pl.String),
        "other_term": pl.Series(other_term, dtype=pl.String),
    }
    figures = {"covariance": np.array(covariance), "sd_or_correlation": values_of(entries)}
    return frame(names | figures | ({} if limits is None else {"conf_low": limits[0], "conf_high": limits[1]}))


def fixed_variance(estimate: MixedEstimate) -> float:
    """The weighted variance of Xβ over the rows, as a multiple of the residual variance of a row of mean weight."""
    problem = estimate.problem
    solution, moments, first = problem.solution, problem.moments, problem.groupings[0]
    fitted = estimate.shift + problem.columns @ to_float(solution.coef)[solution.estimable, 0]
    constant = problem.products.ZA[: first.size, :-1].sum(axis=0) / np.sqrt(moments.n)  # In the orthonormal basis.
    along = fitted @ constant
    outside = 1 - constant @ constant
    squares = np.square(fitted - along * constant).sum() + along**2 * (outside if outside > 1e-9 else 0)
    return float(squares / (moments.n - 1) / estimate.sigma**2)
