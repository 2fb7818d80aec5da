"""Refusing a model whose variances the data cannot tell apart, with the reason."""

from __future__ import annotations

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.models.mixed.likelihood import PrincipalAxes, ProfiledDeviance
from lineal.numerics.arrays import Array
from lineal.solvers.solution import Solution


def require_variation(encoding: Encoding, solution: Solution, n: float) -> None:
    """Raise unless each grouping has several groups, but fewer than the `n` rows, and least squares left residuals."""
    for name in (term.group.text for term in encoding.formula.random):
        if len(encoding.levels[name]) == 1:
            raise LinealError(
                f"{name} has only one group, so the variance between its groups cannot be estimated. "
                "Remove its random term."
            )
        if len(encoding.levels[name]) >= n:
            raise LinealError(
                f"{name} has one row per group, so the variance between its groups cannot be told from the residual "
                "variance. Remove its random term, or use a column that several rows share."
            )
    if not solution.rss[0]:
        how = "is constant" if not solution.total_squares[0] else "is fitted exactly by the fixed terms"
        raise LinealError(f"The response {encoding.responses[0]} {how}, so it has no variances to estimate.")


def require_identified(point: ProfiledDeviance) -> None:
    """Raise if the likelihood is flat along some change of the variances, whatever the response.

    Average information is cheap, and is singular whenever Fisher's is; so Fisher's is needed only to confirm it.
    """
    sizes = np.concatenate([_parameter_sizes(point, axes) for axes in point.axes])
    scale = sizes * sizes[:, None]
    if np.linalg.eigvalsh(point.average_information * scale)[0] > 1e-11:
        return
    values, vectors = np.linalg.eigh(point.fisher_information * scale)
    if values[0] < (1e-11 if point.likelihood.has_exact_traces else 1e-5 * max(values[-1], 1)):
        raise LinealError(_reason(point, vectors[:, 0], sizes))


def _parameter_sizes(point: ProfiledDeviance, axes: PrincipalAxes) -> Array:
    """About how precisely each of a term's variances and covariances could be estimated."""
    errors = point.standard_errors(axes)
    a, b = axes.term.pairs
    return errors[a] * errors[b] / point.system.groupings[axes.term.grouping].size ** 0.5


def _reason(point: ProfiledDeviance, flat: Array, sizes: Array) -> str:
    """Say why the likelihood does not change along the direction `flat`."""
    each = zip(point.likelihood.terms, point.likelihood.places, strict=True)
    involved = [term for term, own in each if np.abs(flat[own]).max() > 0.01]
    groupings = point.system.groupings
    names = listed([f"{listed(term.names)} by {groupings[term.grouping].name}" for term in involved])
    if abs((flat * sizes) @ point.along(point.expected)) > 1e-3:
        return (
            f"The variance of {names} cannot be told from the residual variance: the groups have too few rows for "
            "so many effects. Simplify the random terms. For (0 + visit | subject) with one row at each visit, use gls "
            "with us(visit | subject)."
        )
    if len(involved) > 1:
        return (
            f"The variances of {names} cannot be told apart: the terms describe the same differences between rows. "
            "Remove one of them."
        )
    if len(involved[0].names) == 1:
        return (
            f"The variance of {names} cannot be estimated: the fixed terms already fit each group. Remove one of them."
        )
    return (
        f"The covariances of {names} cannot all be estimated: a predictor there does not vary within groups, or the "
        "fixed terms already fit each group. Remove it from the random term, or write || for uncorrelated effects."
    )
