"""Quantile regression: minimise Σ wᵢ ρ_τ(yᵢ − β·xᵢ), where ρ_τ(u) = u·(τ − 1[u < 0])."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.scores import Clusters, clusters_of
from lineal.models.quantile import uncertainty
from lineal.models.quantile.points import Coordinates, Points, Space
from lineal.models.quantile.population import Population, Task, survey
from lineal.models.quantile.search import Problem
from lineal.models.quantile.uncertainty import Covariance
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.options import Common, Groups, option
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, least_squares
from lineal.solvers.moments import Moments
from lineal.solvers.standardised import Standardised

MAX_COLUMNS = 2_000
_MANY_CROSSED = 0.01
_FEW_BEYOND = 5  # With fewer rows than this expected beyond a quantile, its estimate is far from normal.


@dataclass(frozen=True, kw_only=True)
class QuantileOptions(Common):
    tau: float | Sequence[float] = option(0.5, "the quantile to fit, or several", within="(0, 1)")
    cov: Literal["nid", "kernel", "bootstrap"] | None = option("nid", "how to estimate standard errors, if at all")
    cluster: Groups | None = option(None, "one or two columns within whose groups rows may be related", reads="groups")
    draws: int = option(200, "how many bootstrap draws to take", within="[2, 1000000]")
    penalty: float = option(0.0, "times the sum of the slopes' sizes, added to the mean loss", within="[0, inf)")
    standardize: bool = option(True, "apply the penalty to columns of unit variance")
    sort: bool = option(True, "sort a row's predictions where the quantiles cross")

    @property
    def taus(self) -> list[float]:
        return list(self.tau) if isinstance(self.tau, Sequence) else [self.tau]

    def check(self) -> None:
        if len(set(self.taus)) < len(self.taus):
            raise LinealError(f"tau holds {max(self.taus, key=self.taus.count):g} twice. Give each quantile once.")
        if extreme := [tau for tau in self.taus if min(tau, 1 - tau) < 1e-9]:
            raise LinealError(f"tau must be at least 1e-9 from 0 and from 1; got {extreme[0]!r}.")
        if self.penalty and (self.cov not in ("nid", None) or self.cluster is not None):
            raise LinealError(
                "A penalised fit has no valid standard errors. Leave out cov and cluster, or the penalty."
            )
        if self.cov is None and self.cluster is not None:
            raise LinealError("cluster changes only the standard errors, and cov=None asks for none.")


@saved("quantile.estimate", "coefficients correlation loss null_loss rank clusters")
@dataclass(frozen=True, eq=False)
class QuantileEstimate:
    """Arrays have one entry per quantile."""

    coefficients: tuple[Coefficients, ...]
    correlation: Array | None  # The covariance of fits k and l is this times root_k root_l'.
    loss: Array
    null_loss: Array  # Of the intercept alone, or of zero for a formula without one.
    rank: int
    clusters: dict[str, int]


def fit(design: Design, options: QuantileOptions) -> QuantileEstimate:
    layout, taus = design.encoding.fixed, options.taus
    layout.refuse_beyond(MAX_COLUMNS)
    clusters = clusters_of(design)
    moments, sample = survey(design, options.seed)
    if not moments.lengths[int(not layout.intercept) : -1].any():
        raise LinealError("The formula has no intercept and no predictor but zeros, so there is nothing to estimate.")
    solution = None if options.penalty else least_squares(design, moments)[0]
    coordinates = Coordinates.of(sample, moments, solution, options.seed)
    population, n = Population.of(design, coordinates, sample), design.tally.n
    if options.penalty:
        penalty = _penalty_points(population, moments, options)
        problems = [Problem.penalised(tau, coordinates.space, penalty) for tau in taus]
    else:
        problems = [Problem(tau, coordinates.space) for tau in taus]
    cov = options.cov if solution else None
    steps = [(tau, uncertainty.bandwidth(tau, n)) for tau in taus] if cov == "nid" else []
    beside = [Problem(tau + sign * h, coordinates.space) for tau, h in steps for sign in (-1, 1)]
    fits, neighbours, null_loss = _optima(population, problems, beside)
    if options.penalty and not np.all(null_loss):
        design.notice(f"The response {design.encoding.responses[0]} is constant, so pseudo-R² is undefined.")
    if loose := [tau for tau, each in zip(taus, fits, strict=True) if not each.unique]:
        design.notice(f"The solution at {_at(loose)} is not unique: other coefficients have the same loss.")

    rank = solution.rank if solution else int(coordinates.space.free.sum())
    covariance = _covariance(population, problems, fits, neighbours, rank, clusters, options) if cov else None
    df = min(clusters.values()) - 1 if clusters else (n - rank or np.nan)
    centred = coordinates.centred(np.array([each.beta for each in fits]).T)
    roots = [None] * len(taus) if covariance is None else list(map(coordinates.centred, covariance.roots))
    return QuantileEstimate(
        tuple(_coefficients(coordinates, solution, centred[:, k], root, df) for k, root in enumerate(roots)),
        None if covariance is None else covariance.correlation,
        np.array([each.loss for each in fits]),
        null_loss,
        rank,
        clusters,
    )


def _optima(
    population: Population, problems: list[Problem], beside: list[Problem]
) -> tuple[list[Vertex], list[Vertex], Array]:
    """Those of both lists of problems, and the least loss of a constant at each τ of the first."""
    taus, intercept = [each.tau for each in problems], population.design.encoding.fixed.intercept
    tasks, m = list(map(Task, problems + beside)), len(problems)
    if population.is_held and intercept:
        found = population.optima(tasks)
        return found[:m], found[m:], _sorted_losses(population.points, taus)
    line = Space.line(population.coordinates.space.weight, intercept)
    found = population.optima(tasks + [Task(Problem(tau, line), _response) for tau in taus])
    return found[:m], found[m:-m], np.array([each.loss for each in found[-m:]])


def _sorted_losses(points: Points, taus: list[float]) -> Array:
    order = points.y.argsort()
    y, w = points.y[order], points.weights[order]
    running = w.cumsum()
    places = running.searchsorted(np.array(taus) * running[-1])
    losses = [(1 - t) * w[:k] @ (y[k] - y[:k]) + t * w[k:] @ (y[k:] - y[k]) for t, k in zip(taus, places, strict=True)]
    return np.array(losses)


def _response(rows: Rows, points: Points) -> Points:
    return points.of_values(points.y, points.weights)


def _penalty_points(population: Population, moments: Moments, options: QuantileOptions) -> Points:
    design = population.design
    scaling = Standardised.of(moments, design.encoding, options.standardize).scaling
    for sentence in scaling.notices(design.encoding):
        design.notice(sentence)
    slopes = np.where(scaling.usable, options.penalty * moments.weight * scaling.scale, np.inf)
    return population.coordinates.penalty_points(population.points.X, np.append([0.0] * scaling.intercept, slopes))


def _coefficients(
    coordinates: Coordinates, solution: Solution | None, centred: Real, root: Real | None, df: float
) -> Coefficients:
    own = (centred, coordinates.shift, coordinates.level, root, float(df))
    if solution is None or solution.estimable.all():
        return Coefficients(*own)
    null_space = solution.null_space.copy()
    null_space[0] += (coordinates.shift - solution.x_center) @ solution.null_space
    return Coefficients(*own, solution.estimable, null_space, solution.lengths)


def _covariance(
    population: Population,
    problems: Sequence[Problem],
    fits: Sequence[Vertex],
    neighbours: Sequence[Vertex],
    rank: int,
    clusters: Clusters,
    options: QuantileOptions,
) -> Covariance:
    design, taus, p = population.design, np.array(options.taus), len(fits[0].beta)
    n = design.tally.n
    if not any(each.loss for each in fits):
        design.notice("The fit is exact, so it has no standard errors.")
        return Covariance(np.full((len(taus), p, 1), np.nan), np.eye(len(taus)))
    if len(sparse := taus[n * np.minimum(taus, 1 - taus) < max(_FEW_BEYOND, rank)]):
        design.notice(f"Few rows lie beyond the quantile at {_at(sparse)}, so standard errors there are unreliable.")
    # A density is read from the rows within τ ± h. It means little if many of them share one value.
    many = [
        each.ties - rank > max(uncertainty.bandwidth(t, n) * design.tally.used, 4)
        for t, each in zip(taus, fits, strict=True)
    ]
    if any(many):
        design.notice(
            f"Many rows lie exactly on the fit at {_at(taus[many])}. Standard errors assume a continuous response, "
            "and are only a rough guide for a discrete one."
        )
    if options.cov == "bootstrap":
        return uncertainty.bootstrap(population, problems, fits, options.draws, clusters)
    inverses, scatter = _inverse_hessians(population, taus, fits, neighbours)
    return uncertainty.sandwich(population, taus, fits, inverses, scatter, clusters)


def _inverse_hessians(
    population: Population, taus: Array, fits: Sequence[Vertex], neighbours: Sequence[Vertex]
) -> tuple[Array, Array]:
    """From the fits at τ ± h where there are such `neighbours` and they serve, else from a kernel."""
    design, p = population.design, len(fits[0].beta)
    inverses, lacking = np.full((len(taus), p, p), np.nan), list(range(len(taus)))
    if neighbours:
        widths = [uncertainty.bandwidth(tau, design.tally.n) for tau in taus]
        densities = list(map(uncertainty.quotient_density, neighbours[::2], neighbours[1::2], widths))
        found, scatter = uncertainty.breads(population, densities)
        for k, bread in enumerate(found):
            if bread.inverse is not None:
                inverses[k] = bread.inverse
                lacking.remove(k)
        crossed = [
            k for k, bread in enumerate(found) if bread.crossed > _MANY_CROSSED * design.tally.n and k not in lacking
        ]
        if crossed:
            design.notice(
                f"At {_at(taus[crossed])} the neighbouring quantiles meet or cross in up to "
                f"{counted(max(found[k].crossed for k in crossed), 'row')}, which the standard errors take to have "
                "no density. Compare cov='bootstrap'."
            )
        if lacking:
            design.notice(
                f"At {_at(taus[lacking])} the neighbouring quantiles coincide for some predictors' values, "
                "so standard errors there come from the kernel method, not nid."
            )
    if lacking:
        densities = uncertainty.kernel_densities(population, list(taus[lacking]), [fits[k] for k in lacking])
        found, scatter = uncertainty.breads(population, densities)
        for k, bread in zip(lacking, found, strict=True):
            if bread.inverse is None:
                design.notice(
                    f"At {_at([taus[k]])} too few rows lie near the fit for standard errors. Use cov='bootstrap'."
                )
            else:
                inverses[k] = bread.inverse
    return inverses, scatter


def _at(taus: Sequence[float] | Array) -> str:
    return f"tau {listed([f'{tau:.10g}' for tau in taus])}"
