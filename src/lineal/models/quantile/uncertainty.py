"""The covariance of regression quantiles, jointly over τ, in the solver's coordinates.

The sandwich is H⁻¹JH⁻¹, where H = Σ wᵢfᵢxᵢxᵢ' holds each row's density at its quantile, and J is the scores' variance.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.scores import Clusters, Scores, clusters_of, narrowed, square_root
from lineal.lazy import special
from lineal.models.quantile.points import Points
from lineal.models.quantile.search import QuantileProblem
from lineal.models.quantile.solver import QuantileSolver, Task
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.row_hash import row_hashes, uniform
from lineal.rows.rows import Rows

Density: TypeAlias = Callable[[Rows, Points], Array]

_SINGULAR = 1e-12  # The least eigenvalue of H, in orthonormal coordinates, relative to the greatest.


class JointCovariance(NamedTuple):
    """The covariance of the fits k and l is `correlation[k, l]` `roots[k]` `roots[l]`'."""

    roots: Array
    correlation: Array


class Bread(NamedTuple):
    inverse: Array | None  # H⁻¹, where it exists.
    crossed: float  # The rows that were given no density.


def hall_sheather(tau: float, n: float) -> float:
    """The bandwidth of Hall and Sheather (1988), in units of τ."""
    z = float(special.ndtri(tau))
    shape = 1.5 * _normal(z) ** 2 / (2 * z * z + 1)
    return float(n ** (-1 / 3) * special.ndtri(0.975) ** (2 / 3) * shape ** (1 / 3))


def bandwidth(tau: float, n: float) -> float:
    """Hall and Sheather's, halved until τ ± h are quantiles."""
    h = hall_sheather(tau, n)
    while not h < tau < 1 - h:
        h /= 2
    return float(h)


def quotient_density(below: Vertex, above: Vertex, h: float) -> Density:
    """Hendricks and Koenker (1992): 2h over the gap between the fits at τ ± h, and zero where they meet or cross."""
    step = above.beta - below.beta
    tolerance = below.tolerance + above.tolerance

    def density(rows: Rows, points: Points) -> Array:
        gap = to_float(points.X @ step)
        return 2 * h / np.where(gap > tolerance * points.norms, gap, np.inf)

    return density


def kernel_densities(solver: QuantileSolver, taus: Sequence[float], fits: Sequence[Vertex]) -> list[Density]:
    """Powell (1991): a normal kernel of the weighted residuals, as wide as τ ± h would be for normal ones."""
    n = solver.rows.design.tally.n
    views = [partial(_weighted_residuals, fit) for fit in fits]

    def sums(rows: Rows) -> Array:
        points = Points.of(rows)
        return np.array([[u.weights @ u.y, u.weights @ u.y**2] for u in (view(rows, points) for view in views)])

    totals, squares = solver.rows.reduce(sums, operator.add).T
    sd = np.sqrt(np.maximum(squares - totals**2 / n, 0) / (n - 1))
    # Each quartile lies between two order statistics, and the kth of those is the quantile at (k + ½)/n.
    ranks, shares = np.divmod(np.array([0.25, 0.75]) * (n - 1), 1)
    levels = (np.column_stack([ranks, ranks + 1]).ravel() + 0.5) / n
    ends = solver.quantiles(views, np.tile(levels, (len(views), 1)), n).reshape(-1, 2, 2)
    quartiles = ends[..., 0] + shares * (ends[..., 1] - ends[..., 0])
    robust_sd = (quartiles[:, 1] - quartiles[:, 0]) / 1.34
    scales = np.where(robust_sd > 0, np.minimum(sd, robust_sd), sd)
    widths = [special.ndtri(tau + bandwidth(tau, n)) - special.ndtri(tau - bandwidth(tau, n)) for tau in taus] * scales
    return [partial(_kernel_density, fit, width or np.inf) for fit, width in zip(fits, widths, strict=True)]


def breads(solver: QuantileSolver, densities: Sequence[Density]) -> tuple[list[Bread], Array]:
    """H⁻¹ for each density, and a root of Σ wᵢ²xᵢxᵢ'."""
    space = solver.coordinates.space

    def summarise(rows: Rows) -> tuple[Array, Array]:
        points = Points.of(rows)
        each = [density(rows, points) for density in densities]
        factors = [*(points.weights * f for f in each), points.weights * _precisions(rows)]
        return np.array([points.X.gram(w) for w in factors]), np.array([rows.counts_or_ones @ (f == 0) for f in each])

    grams, crossed = solver.rows.reduce(summarise, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    root = space.root[:, space.free]
    *hessians, scatter = root.T @ grams @ root
    found = []
    for hessian, rows in zip(hessians, crossed, strict=True):
        values, vectors = np.linalg.eigh(hessian)
        vectors = root @ vectors
        found.append(Bread((vectors / values) @ vectors.T if values[0] > _SINGULAR * values[-1] else None, rows))
    return found, space.metric[space.free].T @ square_root(scatter)[0]


def independent(taus: Array, inverses: Array, scatter: Array) -> JointCovariance:
    """The sandwich for independent rows, where J is τ(1 - τ) Σ wᵢ²xᵢxᵢ' (Koenker 2005, section 3.2)."""
    sd = np.sqrt(taus * (1 - taus))
    bridge = np.minimum(taus, taus[:, None]) - taus * taus[:, None]
    return JointCovariance(inverses @ scatter * sd[:, None, None], bridge / sd / sd[:, None])


def equations(
    solver: QuantileSolver,
    taus: Array,
    fits: Sequence[Vertex],
    estimates: Sequence[Coefficients],
    inverses: Array,
    scatter: Array,
) -> EstimatingEquations:
    """The estimating equations Σ wᵢxᵢ(τ - 1[rᵢ < 0]) = 0 of all quantiles. A row on the fit counts half on each side.

    Summed by cluster, they give the covariance of Parente and Santos Silva (2016).
    """
    coordinates = solver.coordinates
    space = coordinates.space
    n = solver.rows.design.tally.n
    orthonormal = space.root[:, space.free]
    rank = orthonormal.shape[1]
    score_sd = np.sqrt(np.square(orthonormal.T @ scatter).sum() / rank * np.min(taus * (1 - taus)))

    def scores(rows: Rows) -> Scores:
        points = Points.of(rows)
        sides = np.array([np.sign(fit.residuals(points)) for fit in fits])
        return Scores(points.X, (taus[:, None] - 0.5 + 0.5 * sides) * _precisions(rows))

    return EstimatingEquations(
        stream=solver.rows,
        estimates=estimates,
        breads=[coordinates.centred(inverse @ space.metric[space.free].T) for inverse in inverses],
        scale=np.full(len(taus), score_sd),
        scores=scores,
        basis=orthonormal / score_sd,
        n=n,
        df_resid=n - rank,
        clusters=clusters_of(solver.rows.design),
        joint=True,
    )


def bootstrap(
    solver: QuantileSolver, problems: Sequence[QuantileProblem], fits: Sequence[Vertex], draws: int, clusters: Clusters
) -> JointCovariance:
    """Refit with an exponential weight on each row or cluster, which unlike resampling never loses a rare level."""
    seed = solver.coordinates.seed
    views = [partial(_reweighted, clusters, seed, draw) for draw in range(1, draws + 1)]
    tasks = [Task(problem, view, fit) for view in views for problem, fit in zip(problems, fits, strict=True)]
    betas = np.array([each.beta for each in solver.optima(tasks)]).reshape(draws, len(fits), -1)
    betas -= [fit.beta for fit in fits]
    betas[np.abs(betas) <= np.array([fit.tolerance for fit in fits])[:, None]] = 0.0
    fewest = min(clusters.values(), default=None)
    scale = np.sqrt((fewest / (fewest - 1) if fewest else 1) / (draws - 1))
    roots = narrowed((betas - betas.mean(axis=0)).transpose(1, 2, 0) * scale)
    return JointCovariance(roots, np.ones((len(fits), len(fits))))


def _reweighted(clusters: Clusters, seed: int, draw: int, rows: Rows, points: Points) -> Points:
    if not clusters:
        factor = -np.log(uniform(points.hashes, draw))
        if rows.counts is not None:  # The mean and variance of the average of that many draws.
            factor = 1 + (factor - 1) / np.sqrt(rows.counts)
        return replace(points, weights=points.weights * factor)
    for k, text in enumerate(clusters, 1):
        points = points.with_weights(points.weights * -np.log(uniform(row_hashes(rows.groups[text], seed + k), draw)))
    return points


def _weighted_residuals(fit: Vertex, rows: Rows, points: Points) -> Points:
    return points.of_values(fit.residuals(points) * _precisions(rows), rows.counts_or_ones)


def _kernel_density(fit: Vertex, width: float, rows: Rows, points: Points) -> Array:
    weights = _precisions(rows)
    return _normal(np.clip(fit.residuals(points) * weights / width, -37, 37)) * weights / width


def _normal(z: Array | float) -> Array:
    return np.exp(-0.5 * np.square(z)) / np.sqrt(2 * np.pi)


def _precisions(rows: Rows) -> Array | float:
    precisions = rows.precisions
    return 1.0 if precisions is None else precisions
