"""Quantile regression: minimise Σ wᵢ ρ_τ(yᵢ − β·xᵢ), where ρ_τ(u) = u·(τ − 1[u < 0])."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.robust import robust_covariance
from lineal.inference.covariance.scores import clusters_of
from lineal.models.quantile import conformal, uncertainty
from lineal.models.quantile.adaptive import AdaptiveBread, DensityError, adaptive_bread, combined_df
from lineal.models.quantile.points import Coordinates, Points, Space
from lineal.models.quantile.search import QuantileProblem
from lineal.models.quantile.solver import QuantileSolver, Task, survey
from lineal.models.quantile.uncertainty import JointCovariance
from lineal.models.quantile.vertex import Vertex
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.options import option
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, column_space
from lineal.solvers.moments import Moments
from lineal.solvers.standardised import Standardised

MAX_COLUMNS = 2_000
_DRAWS = 200
_MANY_CROSSED = 0.01
_FEW_BEYOND = 5  # With fewer rows than this expected beyond a quantile, its estimate is far from normal.


@dataclass(frozen=True, kw_only=True)
class QuantileOptions(CovarianceOptions):
    tau: float | Sequence[float] = option(0.5, "the quantile to fit, or several", within="(0, 1)")
    cov: Literal["adaptive", "nid", "kernel", "bootstrap", "HC0", "HC1", "HAC", "NW"] | None = option(  # type: ignore[assignment]
        "adaptive", "how to estimate standard errors, if at all"
    )
    draws: int = option(_DRAWS, "how many bootstrap draws to take", within="[2, 1000000]")
    penalty: float = option(0.0, "times the sum of the slopes' sizes, added to the mean loss", within="[0, inf)")
    standardize: bool = option(True, "apply the penalty to columns of unit variance")
    sort: bool = option(True, "sort a row's predictions where the quantiles cross")

    @property
    def taus(self) -> list[float]:
        return list(self.tau) if isinstance(self.tau, Sequence) else [self.tau]

    @property
    def covariance(self) -> str:
        """The methods "adaptive", "nid" and "kernel" choose only the bread, and leave the meat to `cluster`."""
        if self.cov in ("adaptive", "nid", "kernel", None):
            return "classical" if self.cluster is None else "clustered" if self.cov == "adaptive" else "CR1"
        return self.cov

    @property
    def is_adaptive(self) -> bool:
        """Whether the densities are found by the default method."""
        return self.cov == "adaptive" or (self.cov == "HAC" and self.lags is None)

    def check(self) -> None:
        if len(set(self.taus)) < len(self.taus):
            raise LinealError(f"tau holds {max(self.taus, key=self.taus.count):g} twice. Give each quantile once.")
        if extreme := [tau for tau in self.taus if min(tau, 1 - tau) < 1e-9]:
            raise LinealError(f"tau must be at least 1e-9 from 0 and from 1; got {extreme[0]!r}.")
        if self.penalty and (self.cov not in ("adaptive", "nid", None) or self.cluster is not None):
            raise LinealError(
                "A penalised fit has no valid standard errors. Leave out cov and cluster, or the penalty."
            )
        if self.cov is None and self.cluster is not None:
            raise LinealError("cluster changes only the standard errors, and cov=None asks for none.")
        if self.draws != _DRAWS and self.cov != "bootstrap":
            raise LinealError(f"draws is for cov='bootstrap', and cov is {self.cov!r}.")
        super().check()


@saved("quantile.estimate", "coefficients correlation loss null_loss rank clusters density_error offsets meat")
@dataclass(frozen=True, eq=False)
class QuantileEstimate:
    """Arrays have one entry per quantile."""

    coefficients: tuple[Coefficients, ...]
    correlation: Array | None  # The covariance of fits k and l is this times root_k root_l'.
    loss: Array
    null_loss: Array  # Of the intercept alone, or of zero for a formula without one.
    rank: int
    clusters: dict[str, int]
    density_error: DensityError | None = None  # Only the adaptive method allows for it.
    offsets: Array | None = None  # What a prediction interval adds at each end, by its lower quantile.
    meat: str | None = None  # How the adaptive method allowed for clusters or a series, in words.


def fit(design: Design, options: QuantileOptions) -> QuantileEstimate:
    """Exact regression quantiles, with a covariance that is joint over τ.

    One pass gives the cross-products, which settle the rank and the solver's coordinates, and a sample of rows.
    Each quantile is then a linear programme. The standard errors are a sandwich whose bread holds the rows'
    densities at their quantiles, from the residuals or from the fits at τ ± h; or they come from refitting.
    """
    layout = design.encoding.fixed
    taus = options.taus
    layout.refuse_beyond(MAX_COLUMNS)
    clusters = clusters_of(design)
    moments, sample = survey(design, options.seed)
    if not moments.lengths[int(not layout.intercept) : -1].any():
        raise LinealError("The formula has no intercept and no predictor but zeros, so there is nothing to estimate.")
    solution = None if options.penalty else column_space(design, moments)
    coordinates = Coordinates.of(sample, moments, solution, options.seed)
    solver = QuantileSolver.of(design, coordinates, sample)
    n = design.tally.n
    if options.penalty:
        penalty = _penalty_points(solver, moments, options)
        problems = [QuantileProblem.penalised(tau, coordinates.space, penalty) for tau in taus]
    else:
        problems = [QuantileProblem(tau, coordinates.space) for tau in taus]
    cov = options.cov if solution else None
    steps = [(tau, uncertainty.bandwidth(tau, n)) for tau in taus] if cov == "nid" else []
    beside = [QuantileProblem(tau + sign * h, coordinates.space) for tau, h in steps for sign in (-1, 1)]
    fits, neighbours, null_loss = _optima(solver, problems, beside)
    if options.penalty and not np.all(null_loss):
        design.notice(f"The response {design.encoding.responses[0]} is constant, so pseudo-R² is undefined.")
    if loose := [tau for tau, each in zip(taus, fits, strict=True) if not each.unique]:
        design.notice(f"The solution at {_at(loose)} is not unique: other coefficients have the same loss.")

    rank = solution.rank if solution else int(coordinates.space.free.sum())
    df = min(clusters.values()) - 1 if clusters else (n - rank or np.nan)
    coef = coordinates.centred(np.array([each.beta for each in fits]).T)
    coefficients = tuple(_coefficients(coordinates, solution, coef[:, k], df) for k in range(len(taus)))
    loss = np.array([each.loss for each in fits])
    offsets = conformal.offsets(solver, problems, fits, clusters)
    estimate = QuantileEstimate(coefficients, None, loss, null_loss, rank, clusters, offsets=offsets)
    if not cov:
        return estimate
    return _with_errors(estimate, solver, problems, fits, neighbours, options)


def _optima(
    solver: QuantileSolver, problems: list[QuantileProblem], beside: list[QuantileProblem]
) -> tuple[list[Vertex], list[Vertex], Array]:
    """The optima of both lists of problems, and the least loss of a constant at each τ of the first."""
    taus = [each.tau for each in problems]
    intercept = solver.rows.design.encoding.fixed.intercept
    tasks = list(map(Task, problems + beside))
    m = len(problems)
    if solver.is_held and intercept:
        found = solver.optima(tasks)
        return found[:m], found[m:], _sorted_losses(solver.points, taus)
    line = Space.line(solver.coordinates.space.weight, intercept)
    found = solver.optima(tasks + [Task(QuantileProblem(tau, line), _response) for tau in taus])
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


def _penalty_points(solver: QuantileSolver, moments: Moments, options: QuantileOptions) -> Points:
    design = solver.rows.design
    scaling = Standardised.of(moments, design.encoding, options.standardize).scaling
    for sentence in scaling.notices(design.encoding):
        design.notice(sentence)
    slopes = np.where(scaling.usable, options.penalty * moments.weight * scaling.scale, np.inf)
    penalties = np.append(0.0, slopes) if scaling.intercept else slopes
    return solver.coordinates.penalty_points(solver.points.X, penalties)


def _coefficients(coordinates: Coordinates, solution: Solution | None, coef: Real, df: float) -> Coefficients:
    """One quantile's coefficients without standard errors."""
    coefficients = Coefficients(coef, coordinates.shift, coordinates.level, None, float(df))
    if solution is None or solution.estimable.all():
        return coefficients
    null_space = solution.null_space.copy()
    null_space[0] += (coordinates.shift - solution.x_center) @ solution.null_space
    return replace(coefficients, estimable=solution.estimable, null_space=null_space, lengths=solution.lengths)


def _with_errors(
    estimate: QuantileEstimate,
    solver: QuantileSolver,
    problems: Sequence[QuantileProblem],
    fits: Sequence[Vertex],
    neighbours: Sequence[Vertex],
    options: QuantileOptions,
) -> QuantileEstimate:
    """The estimate with the covariance that `options` ask for."""
    taus = np.array(options.taus)

    def holding(covariance: JointCovariance) -> QuantileEstimate:
        pairs = zip(estimate.coefficients, covariance.roots, strict=True)
        coefficients = tuple(replace(each, root=solver.coordinates.centred(root)) for each, root in pairs)
        return replace(estimate, coefficients=coefficients, correlation=covariance.correlation)

    if not estimate.loss.any():
        solver.rows.design.notice("The fit is exact, so it has no standard errors.")
        return holding(JointCovariance(np.full((len(taus), len(fits[0].beta), 1), np.nan), np.eye(len(taus))))
    _notice_weak_approximations(solver.rows.design, taus, fits, estimate.rank, options.is_adaptive)
    if options.cov == "bootstrap":
        return holding(uncertainty.bootstrap(solver, problems, fits, options.draws, estimate.clusters))
    bread = adaptive_bread(solver, taus, fits, estimate.coefficients[0]) if options.is_adaptive else None
    inverses, scatter = _inverse_hessians(solver, taus, fits, neighbours, bread)
    if options.covariance == "classical":
        estimate = holding(uncertainty.independent(taus, inverses, scatter))
    else:
        equations = uncertainty.equations(solver, taus, fits, estimate.coefficients, inverses, scatter)
        robust = robust_covariance(equations, options)
        estimate = replace(estimate, coefficients=robust.coefficients, correlation=np.ones((len(taus), len(taus))))
        estimate = replace(estimate, meat=robust.method if bread else None)
    return estimate if bread is None else _with_density_error(estimate, solver.coordinates, bread)


def _with_density_error(estimate: QuantileEstimate, coordinates: Coordinates, bread: AdaptiveBread) -> QuantileEstimate:
    """Add the square of the bias to the covariance, and lower the degrees of freedom for the error in the densities."""
    terms = np.eye(len(estimate.coefficients[0].x_center))
    meat_df = np.fmin.reduce(np.ravel([each.df for each in estimate.coefficients]))
    error = replace(bread.error, meat_df=float(meat_df))
    coefficients = []
    for k, each in enumerate(estimate.coefficients):
        assert each.root is not None
        beside = np.eye(each.root.shape[1] + 1)  # Products set the two side by side in either precision.
        root = each.root @ beside[:-1] + coordinates.centred(bread.biases[k][:, None] * beside[-1])
        coefficients.append(replace(each, root=root, df=combined_df(error.of_contrasts(terms, k), each.df)))
    return replace(estimate, coefficients=tuple(coefficients), density_error=error)


def _notice_weak_approximations(
    design: Design, taus: Array, fits: Sequence[Vertex], rank: int, is_adaptive: bool
) -> None:
    """Say where the normal approximation is poor: with few rows beyond a quantile, or with many ties at it."""
    n = design.tally.n
    beyond = n * np.minimum(taus, 1 - taus)
    if is_adaptive and len(sparse := taus[beyond < max(1, rank / 4) - 1e-9]):
        design.notice(
            f"Few rows lie beyond the quantile at {_at(sparse)}, so intervals there assume an exponential tail."
        )
    if not is_adaptive and len(sparse := taus[beyond < max(_FEW_BEYOND, rank)]):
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


def _inverse_hessians(
    solver: QuantileSolver,
    taus: Array,
    fits: Sequence[Vertex],
    neighbours: Sequence[Vertex],
    adaptive: AdaptiveBread | None,
) -> tuple[Array, Array]:
    """H⁻¹ for each τ, and a root of Σ wᵢ²xᵢxᵢ'.

    They are the `adaptive` ones or come from the `neighbours` at τ ± h. Where neither serves, they come from a kernel.
    """
    design = solver.rows.design
    p = len(fits[0].beta)
    inverses = np.full((len(taus), p, p), np.nan)
    lacking = list(range(len(taus)))
    if adaptive:
        inverses, scatter = adaptive.inverses.copy(), adaptive.scatter
        lacking = [k for k in lacking if np.isnan(inverses[k]).any()]
        if lacking:
            design.notice(
                f"At {_at(taus[lacking])} all residuals near the fit are tied, "
                "so standard errors there come from the kernel method."
            )
    if neighbours:
        widths = [uncertainty.bandwidth(tau, design.tally.n) for tau in taus]
        densities = list(map(uncertainty.quotient_density, neighbours[::2], neighbours[1::2], widths))
        found, scatter = uncertainty.breads(solver, densities)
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
        densities = uncertainty.kernel_densities(solver, list(taus[lacking]), [fits[k] for k in lacking])
        found, scatter = uncertainty.breads(solver, densities)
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
