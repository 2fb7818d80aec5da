"""The passes over the rows: one for a Gaussian response, and penalised reweighted least squares for any other."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.models.gam.penalties import DiagonalBasis
from lineal.models.gam.predictor import Predictor
from lineal.models.gam.random_terms import RandomTerms
from lineal.models.gam.reml import PenalisedFit, REMLProblem, maximised
from lineal.models.glm.deviance import Totals, fitted_means
from lineal.models.mixed.group_products import GroupingFactor, GroupProducts, Sums, moments_and_groupings
from lineal.models.mixed.terms import terms_of
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import Merge, RowStream
from lineal.solvers.families import Binomial, Family, NegativeBinomial
from lineal.solvers.moments import Moments, require_cross_products
from lineal.solvers.responses import Responses, read_responses
from lineal.solvers.theta import best_theta

_Eta: TypeAlias = Callable[[Rows], Array]  # Gives the linear predictor of any rows.

BATCH_ROWS = 2**15  # Splines take many short calls for a batch, which threads share well only if it is large.

_MOST_ITERATIONS = 100
_MOST_SEARCHES = 30  # After so many iterations the smoothing parameters stay as they are, which ends any cycle.
_SETTLED = 1e-3  # A step of this many standard errors ends the iterations.
_PERFECT = 0.1  # With a deviance below this, every yes or no has a chance above 95%.
_EXACT = 1e4  # A fit is exact if its squares are within this factor of what rounding leaves.
_MOST_VARIANCE = 5e3  # Of the log of a row's weight, for its drift to count.
_OVERDISPERSED = 1.05  # A smaller ratio of the variance to the family's does not matter.
_ROWS_WITHOUT_DRIFT = 100_000  # Beyond this, leverages are too small for the drift to matter, unless there are groups.


class REMLOptimum(NamedTuple):
    """The best smoothing parameters, with the fit and the cross-products at them."""

    point: PenalisedFit
    predictor: Predictor
    family: Family
    deviance: float
    pearson: float  # The sum of the squared Pearson residuals.
    converged: bool = True

    @property
    def is_perfect(self) -> bool:
        """Whether it was stopped on its way to fitting every yes and no exactly."""
        return not self.converged and isinstance(self.family, Binomial) and self.deviance < _PERFECT

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of all coefficients and random effects."""
        return float(self.point.edf.sum()) + self.point.random.edf(self.point.root)


class Fitter:
    """Fits one basis to a stream of rows, under any penalties."""

    def __init__(self, design: Design, family: Family) -> None:
        self.family, encoding = family, design.encoding
        is_one_pass = family.is_least_squares and len(encoding.responses) == 1
        self.responses: Responses | None
        stream, self.responses = (design, None) if is_one_pass else read_responses(design, family)
        self.stream: RowStream = stream
        self.moments, groupings = moments_and_groupings(stream) if encoding.random else (_moments(stream), ())
        self.coordinates = DiagonalBasis.of(encoding, self.moments)
        system = self.moments.system(encoding.fixed.intercept)
        self.x_center, self.lengths = system.center[:-1], system.lengths[:-1]
        self.y_center = float(system.center[-1]) if family.is_least_squares else 0.0
        terms = terms_of(encoding, groupings)
        for each in groupings:
            if each.size < 2 or (each.size >= self.moments.n and family.has_dispersion):
                rows = "a single group" if each.size < 2 else "a group for every row"
                raise LinealError(f"{each.name} has {rows}, so its variance cannot be estimated. Remove its term.")
        theta = np.concatenate([np.empty(0), *(0.5 * np.equal(*term.pairs) for term in terms)])
        gram = np.zeros((len(system.gram) + 1,) * 2)  # The last column is the drift's.
        gram[:-1, :-1] = to_float(system.gram)
        self.random = RandomTerms(groupings, terms, _without_groups(gram), theta)
        if groupings and family.is_least_squares:
            columns = _Columns(groupings, self.x_center, self.y_center)
            self.random = replace(self.random, products=stream.reduce(columns.sums, Sums.merge).products())

    def fit(self, coordinates: DiagonalBasis, start: REMLOptimum | None = None) -> REMLOptimum:
        """The REML fit. `start` is a fit of this basis whose penalties are the first of these."""
        family = start.family if start else self.family
        problem = REMLProblem(coordinates, self.moments.n, family.has_dispersion)
        if problem.df <= 0:
            raise LinealError(
                f"gam needs more rows than the model has free coefficients, and there are only {problem.n:,.0f}."
            )
        # The likelihood is flat where a smooth is a line, so the search starts from the rough side.
        rho, theta = np.minimum(coordinates.stiffness[1] - 4, 0), self.random.theta
        if start:
            rho[: len(start.point.rho)], theta = start.point.rho, start.point.random.theta
        if isinstance(family, NegativeBinomial):
            return self._with_best_theta(problem, rho, theta, family, start.predictor if start else None)
        if not family.is_least_squares:
            return self._iterate(problem, rho, theta, family, start.predictor if start else None)
        point = maximised(self._point(problem, rho, self.random.at(theta)))
        if point.squares < _EXACT * point.noise:  # Rounding would choose among the exact fits. Take the smoothest.
            straight = point.at(np.append(problem.bounds[1] + 16, point.random.theta))
            if straight.squares < 2 * straight.noise:
                point = straight
        rss = max(point.squares - point.noise - _penalty(point), 0.0)
        return REMLOptimum(point, self._predictor(point, self.random), self.family, rss, rss)

    def is_overdispersed(self, solved: REMLOptimum) -> bool:
        """Whether counts or trials vary more about this fit than their family allows."""
        family, predictor, responses = solved.family, solved.predictor, self.responses
        if family.name not in ("poisson", "binomial") or responses is None or responses.is_binary:
            return False
        totals = self.stream.reduce(lambda rows: Totals.of(rows, predictor(rows), family, responses), Totals.merge)
        assert totals.overdispersion is not None
        ratio, p_value = totals.overdispersion.test(solved.edf)
        excess = solved.pearson / max(self.moments.n - solved.edf, 1)
        return min(ratio, excess) > _OVERDISPERSED and p_value < 0.05

    def _with_best_theta(
        self, problem: REMLProblem, rho: Array, roots: Array, family: NegativeBinomial, current: Predictor | None
    ) -> REMLOptimum:
        """Alternate between the fit at a negative binomial's θ, and the most likely θ at the fitted means."""
        mean, link = self.mean, family.link
        if current is None:
            family = replace(family, theta=best_theta(self.stream, lambda rows: np.full(len(rows), mean)))
        for _ in range(_MOST_SEARCHES):
            solved = self._iterate(problem, rho, roots, family, current)
            rho, roots, current = solved.point.rho, solved.point.random.theta, solved.predictor
            theta = best_theta(self.stream, partial(fitted_means, link, current), family.theta)
            if math.isclose(theta, family.theta, rel_tol=_SETTLED):
                return solved
            family = replace(family, theta=theta)
        return solved._replace(converged=False)

    def _iterate(
        self, problem: REMLProblem, rho: Array, theta: Array, family: Family, current: Predictor | None
    ) -> REMLOptimum:
        """Alternate between a weighted pass and REML on its cross-products, which settle at the Laplace maximum."""
        reached: _Eta = current or partial(_start, family, self.mean)
        work = self._working(family, reached, reached, current, is_laplace=current is not None)
        assert work is not None
        for iteration in range(_MOST_ITERATIONS):
            random = replace(self.random, products=work.products, theta=theta)
            if current is None:  # The weights are not those by which the penalties were scaled.
                rho = rho + np.log(work.weight / self.moments.weight)
            point = self._point(replace(problem, excess=work.deviance - work.squares), rho, random)
            if current is not None and iteration < _MOST_SEARCHES:
                point = maximised(point)
            rho, theta = point.rho, point.random.theta
            target = self._predictor(point, random)
            # A heavier penalty may raise the deviance, but by little more than the quadratic model expects.
            limit = np.inf if current is None else max(work.deviance, point.squares) + 10 * point.dispersion
            for halvings in range(30):
                eta: _Eta = partial(_between, reached, target, 0.5**halvings) if halvings else target
                trial = self._working(family, eta, reached, target, is_laplace=iteration > 0)
                if trial is not None and trial.deviance <= limit:
                    break
            else:
                raise LinealError(f"No coefficients give a valid {family.name} mean in every row. Try another link.")
            work, current, reached = trial, target, eta
            is_settled = iteration > 0 and not halvings and work.change < _SETTLED**2 * point.dispersion
            if is_settled or (self.responses and self.responses.is_binary and work.deviance < _PERFECT):
                break
            if family.name == "gamma":
                excess = _gamma_excess(point.dispersion * self.moments.n / self.moments.weight)
                problem = replace(problem, n=self.moments.n * excess)
        # The covariance and the degrees of freedom come from the expected information, as in a glm.
        if not family.is_canonical and (expected := self._working(family, target, target, None, is_laplace=False)):
            work, random = expected, replace(self.random, products=expected.products, theta=theta)
            point = self._point(replace(problem, excess=work.deviance - work.squares), rho, random)
            target = self._predictor(point, random)
        return REMLOptimum(point, target, family, work.deviance, work.squares, is_settled)

    def _working(
        self, family: Family, now: _Eta, earlier: _Eta, fit: Predictor | None, is_laplace: bool
    ) -> _WorkingSums | None:
        """One pass at the linear predictor `now`, with the leverages of `fit`. None if a row has no valid mean.

        Laplace's approximation needs the observed information and the drift. Otherwise it is a step of Fisher scoring.
        """
        columns = _Columns(self.random.groupings, self.x_center, 0.0)
        has_drift = is_laplace and (bool(self.random.terms) or self.moments.n <= _ROWS_WITHOUT_DRIFT)

        def summarise(rows: Rows) -> tuple[Sums | Array, Array]:
            y, prior = rows.response[0], np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
            eta = now(rows)
            step = eta - earlier(rows)
            with np.errstate(all="ignore"):
                weights, residual = working = family.working(y, eta)
                if is_laplace and not family.is_canonical:
                    weights = family.curvature(eta, working)
                    residual = working.score / weights
                drift = _drift(family, fit, rows, eta) if fit and has_drift else None
                each = [family.deviance(y, eta), weights * residual**2, weights * step**2, weights]
                rows = rows.reweighted(weights, eta + residual - (0 if rows.offset is None else rows.offset))
                return columns.sums(rows, drift) if columns.groupings else columns.gram(rows, drift), each @ prior

        merge: Merge[Any] = Sums.merge if columns.groupings else operator.add
        sums, totals = self.stream.reduce(summarise, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]))
        if not np.isfinite(totals).all():
            return None
        return _WorkingSums(sums.products() if isinstance(sums, Sums) else _without_groups(sums), *totals)

    @property
    def mean(self) -> float:
        assert self.responses is not None
        return self.responses.mean

    def _point(self, problem: REMLProblem, rho: Array, random: RandomTerms) -> PenalisedFit:
        basis = problem.coordinates.basis
        mapping = np.zeros((len(basis) + 2, basis.shape[1] + 2))  # The response and the drift stay as they are.
        mapping[:-2, :-2] = basis
        mapping[-2, -2] = mapping[-1, -1] = 1.0
        return PenalisedFit(problem, rho.clip(*problem.bounds), random.mapped(mapping))

    def _predictor(self, point: PenalisedFit, random: RandomTerms) -> Predictor:
        basis = point.problem.coordinates.basis
        return Predictor(
            basis @ point.coef, basis @ point.root, self.x_center, self.y_center, random.at(point.random.theta)
        )


class _WorkingSums(NamedTuple):
    products: GroupProducts
    deviance: float
    squares: float  # Of the weighted working residuals, which in Fisher scoring are Pearson's.
    change: float  # The weighted sum of squares of the step in η.
    weight: float


class _Columns(NamedTuple):
    """Makes the cross-products of the design, the response and the drift."""

    groupings: tuple[GroupingFactor, ...]
    x_center: Array
    y_center: float

    def matrix(self, rows: Rows, drift: Array | None) -> Matrix:
        X = rows.X
        vectors = np.empty((len(X.vectors) + 2, len(rows)))
        vectors[0] = rows.y[0] - self.y_center
        vectors[1] = 0.0 if drift is None else drift
        vectors[2:] = to_float(X.vectors)
        vectors[2 : 2 + len(X.places)] -= self.x_center[X.places, None]
        return Matrix(vectors, np.append([X.width, X.width + 1], X.places), X.index, X.width + 2)

    def gram(self, rows: Rows, drift: Array | None) -> Array:
        matrix, weights = self.matrix(rows, drift), rows.total_weights
        if weights is not None:
            np.multiply(to_float(matrix.vectors), np.sqrt(weights), out=to_float(matrix.vectors))
        return to_float(matrix.gram())

    def sums(self, rows: Rows, drift: Array | None = None) -> Sums:
        return Sums(rows, self.groupings, lambda _: self.matrix(rows, drift).dense().T)


def _drift(family: Family, predictor: Predictor, rows: Rows, eta: Array) -> Array:
    """x'(X'WX + S)⁻¹x · d log w/dη for each row. Its weighted sum with a change in η is that in log|X'WX + S|."""
    step, y = 1e-5 * (np.abs(eta) + 1e-3 * np.abs(eta).max()), rows.response[0]
    after, before = (family.curvature(each, family.working(y, each)) for each in (eta + step, eta - step))
    slope = np.log(after / before) / (2 * step)
    slope, variance = np.where(np.isfinite(slope), slope, 0), predictor.variances(rows)[0]
    if family.is_discrete:  # Where a row is all but separated, η is so uncertain that no slope describes its weight.
        slope /= 1 + np.square(np.square(variance * slope**2 / _MOST_VARIANCE))
    return np.asarray(variance * slope)


def _moments(stream: RowStream) -> Moments:
    require_cross_products(stream, copies=30)
    moments = stream.reduce(lambda rows: Moments.of(rows, overwrite=True), Moments.merge, least=BATCH_ROWS)
    moments.require_in_range()
    return moments


def _gamma_excess(dispersion: float) -> float:
    """A gamma response's expected deviance over its dispersion, which the saddlepoint approximation takes as 1."""
    shape = 1 / max(dispersion, 1e-6)
    return float(2 * shape * (np.log(shape) - special.digamma(shape)))


def _start(family: Family, mean: float, rows: Rows) -> Array:
    return family.start(rows.response[0], mean)


def _between(earlier: _Eta, later: _Eta, share: float, rows: Rows) -> Array:
    return (1 - share) * earlier(rows) + share * later(rows)


def _without_groups(gram: Array) -> GroupProducts:
    return GroupProducts((), (), np.empty((0, len(gram))), gram)


def _penalty(point: PenalisedFit) -> float:
    """The penalty of the smooths and of the random effects."""
    effects = point.random.spherical @ np.append(-point.coef, [1, 0])
    return float(point.penalty @ np.square(point.coef) + effects @ effects)
