"""The multilevel model y = Xβ + Zb + ε, with b ~ N(0, σ²G) and ε ~ N(0, σ²W⁻¹). Start reading here.

1. Two passes reduce the rows to cross-products by group (`group_products`). The first is least squares without the
   random terms. The second sums Z'WZ, Z'WA and A'WA, where A is an orthonormal basis of X and then the residuals.
2. Given G, the best β and σ follow from Henderson's mixed-model equations (`system`), which leaves the profiled
   deviance as a function of G alone (`likelihood`).
3. Newton's method minimises it (`optimiser`), from several starts where it may have several minima (`search`).
4. The equations at the optimum give the coefficients and the groups' BLUPs, and its curvature gives the tests'
   degrees of freedom (`small_sample`).

Only the first step reads rows, and it takes any `RowStream`, such as one that has been reweighted or whitened.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gls.options import GLSOptions
from lineal.models.mixed.group_products import GroupingFactor, GroupProducts, moments_and_groupings, products_of
from lineal.models.mixed.identification import require_variation
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.models.mixed.optimiser import NewtonStep
from lineal.models.mixed.search import best_optimum
from lineal.models.mixed.small_sample import SmallSample, kenward_roger, satterthwaite
from lineal.models.mixed.system import MixedEquations, principal_axes
from lineal.models.mixed.terms import CovarianceTerm, boundary_notice, count_parameters, terms_of
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.sparse_cholesky import lapack
from lineal.options import option
from lineal.rows.stream import RowStream
from lineal.runtime.threads import blas_for
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, least_squares
from lineal.solvers.moments import Moments


@dataclass(frozen=True, kw_only=True)
class MixedOptions(GLSOptions):
    df: Literal["satterthwaite", "kenward-roger"] = option("satterthwaite", "how tests allow for a small sample")
    inference: Literal["calibrated", "lme4"] = option(
        "calibrated", "with lme4, profiles use ML, groups' means take the variances as known, and type 2 is lmerTest's"
    )


@saved("mixed.problem", "solution moments groupings terms products")
@dataclass(frozen=True, eq=False)
class MixedProblem:
    """The sums that the likelihood needs of the rows. With them, a model can be refitted without its data."""

    solution: Solution  # Of least squares without the random terms.
    moments: Moments
    groupings: tuple[GroupingFactor, ...]
    terms: tuple[CovarianceTerm, ...]
    products: GroupProducts

    @cached_property
    def system(self) -> MixedEquations:
        return MixedEquations(self.groupings, self.products)

    @property
    def columns(self) -> Array:
        """The estimable columns of X, less their centres, as combinations of the orthonormal basis."""
        return np.linalg.inv(to_float(self.solution.r_inverse)[self.solution.estimable])

    def likelihood(self, reml: bool) -> Likelihood:
        return Likelihood(self.system, self.terms, self.products.ZA, self.products.AA, self.moments.n, reml)


@saved("mixed.estimate", "problem reml roots sigma loglik shift root effects small_sample")
@dataclass(frozen=True, eq=False)
class MixedEstimate:
    """The optimum, in the problem's bases.

    The coefficients are those of least squares plus `shift`, and their covariance is `root root'`.
    """

    problem: MixedProblem
    reml: bool
    roots: tuple[Array, ...]  # Each term's covariance is σ² root root'.
    sigma: float
    loglik: float
    shift: Array
    root: Array
    effects: tuple[Array, ...]  # The BLUPs of each grouping: width × groups.
    small_sample: SmallSample

    @cached_property
    def point(self) -> ProfiledDeviance:
        """The deviance at the optimum, with the factored equations that predictions need."""
        return ProfiledDeviance(self.problem.likelihood(self.reml), self.roots)

    @property
    def n_parameters(self) -> int:
        return self.problem.solution.rank + count_parameters(self.problem.terms) + 1

    @property
    def residual_variance(self) -> float:
        return self.sigma**2

    @property
    def notices(self) -> list[str]:
        notices = []
        for term, root in zip(self.problem.terms, self.roots, strict=True):
            group, rank = self.problem.groupings[term.grouping].name, np.count_nonzero(principal_axes(root)[1])
            if rank < len(root):
                notices.append(boundary_notice(term.names, group, int(rank)))
        return notices


def fit(stream: RowStream, options: MixedOptions) -> MixedEstimate:
    """Fit the model by REML or maximum likelihood."""
    estimate = solve(summarise(stream), options)
    for sentence in estimate.notices:
        stream.notice(sentence)
    return estimate


def summarise(stream: RowStream) -> MixedProblem:
    """Make the two passes over the rows."""
    solution, moments, groupings = first_pass(stream)
    terms = terms_of(stream.encoding, groupings)
    return MixedProblem(solution, moments, groupings, terms, products_of(stream, solution, groupings))


def first_pass(stream: RowStream) -> tuple[Solution, Moments, tuple[GroupingFactor, ...]]:
    """Least squares without the random terms, and a basis for each grouping. It refuses data with nothing to fit."""
    moments, groupings = moments_and_groupings(stream)
    solution, moments = least_squares(stream, moments)
    require_variation(stream.encoding, solution, moments.n)
    return solution, moments, groupings


def solve(problem: MixedProblem, options: MixedOptions) -> MixedEstimate:
    """Minimise the deviance. This reads no rows."""
    lapack()  # SciPy's BLAS must be loaded before its threads can be limited.
    with blas_for(None, problem.system.pattern.tail, options.threads):  # Only the factor's dense block is BLAS's work.
        return _estimate(problem, options, best_optimum(problem.likelihood(options.reml)))


def log_determinant(solution: Solution) -> float:
    """log|X'WX|, which REML's deviance lacks while it is taken in an orthonormal basis of X."""
    return -2 * float(np.linalg.slogdet(to_float(solution.r_inverse)[solution.estimable])[1])


def _estimate(problem: MixedProblem, options: MixedOptions, optimum: NewtonStep) -> MixedEstimate:
    point = optimum.point
    deviance = point.deviance - problem.moments.log_weights
    if options.reml:
        deviance += log_determinant(problem.solution)
    sigma = float(np.sqrt(point.variance))
    residual = point.r_inverse[:, -1] * point.R[-1, -1]  # The combination of A's columns that is y − Xβ.
    blups = problem.system.mapped(point.factored.scales, point.U @ residual)
    return MixedEstimate(
        problem=problem,
        reml=options.reml,
        roots=tuple(point.roots),
        sigma=sigma,
        loglik=-float(deviance) / 2,
        shift=-residual[:-1],
        root=sigma * point.r_inverse[:-1, :-1],
        effects=tuple(each[:, :, 0] for each in problem.system.split(blups)),
        small_sample=kenward_roger(point) if options.df == "kenward-roger" else satterthwaite(optimum),
    )
