"""A multilevel model's options, its fit, and the numbers that the fit leaves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from lineal.errors import LinealError, listed
from lineal.lazy import cached_property
from lineal.models.mixed.group_products import GroupingFactor, GroupProducts, products_of, survey
from lineal.models.mixed.identification import require_groups
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.models.mixed.optimiser import Model
from lineal.models.mixed.search import best_optimum
from lineal.models.mixed.small_sample import SmallSample, kenward_roger, satterthwaite
from lineal.models.mixed.system import System, principal_axes
from lineal.models.mixed.terms import CovarianceTerm, count_parameters, terms_of
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.options import Common, option
from lineal.rows.design import Design
from lineal.runtime.threads import blas_for
from lineal.schema import saved
from lineal.solvers.least_squares import Solution
from lineal.solvers.moments import Moments


@dataclass(frozen=True, kw_only=True)
class MixedOptions(Common):
    reml: bool = option(True, "restricted maximum likelihood; without it, maximum likelihood")
    df: Literal["satterthwaite", "kenward-roger"] = option("satterthwaite", "how tests allow for a small sample")


@saved("mixed.problem", "solution moments groupings terms products")
@dataclass(frozen=True, eq=False)
class MixedProblem:
    """All that the likelihood needs of the rows."""

    solution: Solution  # Of least squares without the random terms.
    moments: Moments
    groupings: tuple[GroupingFactor, ...]
    terms: tuple[CovarianceTerm, ...]
    products: GroupProducts

    @cached_property
    def system(self) -> System:
        return System(self.groupings, self.products)

    @property
    def columns(self) -> Array:
        """The kept columns of X, less their shift, in the orthonormal basis."""
        return np.linalg.inv(to_float(self.solution.r_inverse)[self.solution.estimable])

    def likelihood(self, reml: bool) -> Likelihood:
        return Likelihood(self.system, self.terms, self.products.ZA, self.products.AA, self.moments.n, reml)

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}


@saved("mixed.estimate", "problem reml roots sigma loglik shift root effects small_sample")
@dataclass(frozen=True, eq=False)
class MixedEstimate:
    """In the problem's bases: the coefficients are least squares' plus `shift`, with covariance `root root'`."""

    problem: MixedProblem
    reml: bool
    roots: tuple[Array, ...]  # Each term's covariance is σ² root root'.
    sigma: float
    loglik: float
    shift: Array
    root: Array
    effects: tuple[Array, ...]  # The conditional means for each grouping: width × groups.
    small_sample: SmallSample

    @cached_property
    def point(self) -> ProfiledDeviance:
        return ProfiledDeviance(self.problem.likelihood(self.reml), self.roots)

    @property
    def n_parameters(self) -> int:
        return self.problem.solution.rank + count_parameters(self.problem.terms) + 1

    @property
    def notices(self) -> list[str]:
        notices = []
        for term, root in zip(self.problem.terms, self.roots, strict=True):
            group, rank = self.problem.groupings[term.grouping].name, np.count_nonzero(principal_axes(root)[1])
            if rank == 0:
                notices.append(
                    f"The variance of {listed(term.names)} by {group} is estimated as zero: the groups differ no more "
                    "than chance explains."
                )
            elif rank < len(root):
                how = "a correlation of ±1" if len(root) == 2 else f"a singular covariance matrix, of rank {rank}"
                notices.append(
                    f"The effects {listed(term.names)} by {group} are estimated to have {how}: "
                    "a simpler random term may fit as well."
                )
        return notices

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}


def fit(design: Design, options: MixedOptions) -> MixedEstimate:
    if options.df == "kenward-roger" and not options.reml:
        raise LinealError("Kenward-Roger tests need a REML fit. Use reml=True, or df='satterthwaite'.")
    solution, moments, groupings = survey(design)
    require_groups(design)
    if not solution.rss[0]:
        how = "is constant" if not solution.total_squares[0] else "is fitted exactly by the fixed terms"
        raise LinealError(f"The response {design.encoding.responses[0]} {how}, so it has no variances to estimate.")
    terms = terms_of(design.encoding, groupings)
    estimate = solve(
        MixedProblem(solution, moments, groupings, terms, products_of(design, solution, groupings)), options
    )
    design.notices += estimate.notices
    return estimate


def solve(problem: MixedProblem, options: MixedOptions) -> MixedEstimate:
    with blas_for(None, problem.system.pattern.tail, options.threads):  # Only the factor's dense block is BLAS's work.
        return _estimate(problem, options, best_optimum(problem.likelihood(options.reml)))


def _estimate(problem: MixedProblem, options: MixedOptions, model: Model) -> MixedEstimate:
    point, solution = model.point, problem.solution
    criterion = point.criterion - problem.moments.log_weights
    if options.reml:  # The determinant was taken in the orthonormal basis of X.
        criterion -= 2 * np.linalg.slogdet(to_float(solution.r_inverse)[solution.estimable])[1]
    sigma, residual = float(np.sqrt(point.variance)), point.whitening[:, -1] * point.R[-1, -1]
    effects = problem.system.mapped(point.factored.scales, point.U @ residual)
    return MixedEstimate(
        problem,
        options.reml,
        tuple(point.roots),
        sigma,
        -float(criterion) / 2,
        -residual[:-1],
        sigma * point.whitening[:-1, :-1],
        tuple(each[:, :, 0] for each in problem.system.split(effects)),
        kenward_roger(point) if options.df == "kenward-roger" else satterthwaite(model),
    )
