"""The model y = Xβ + Zb + e, with b ~ N(0, G) and e ~ N(0, DRD), where R is block diagonal. Start reading here.

1. Least squares gives an orthonormal basis of X and a unit for y, so nothing later depends on the data's units.
2. The rows are sorted into groups (`observations`), from which the covariance takes its form (`survey`, `structure`).
3. Groups with the same pattern of times share a matrix, and are reduced to their cross-products (`patterns`).
4. Newton's method (`optimiser`) minimises the deviance (`likelihood`), which reads those alone.
5. The curvature at the optimum gives the tests' degrees of freedom, and the intervals of the variances.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.inference.covariance.robust import RobustCovariance
from lineal.models.gls import identification
from lineal.models.gls.clustered import Solved, clustered
from lineal.models.gls.conditional import EffectsPosterior, nearby, posteriors_at
from lineal.models.gls.likelihood import Deviance, Likelihood, less_fit
from lineal.models.gls.observations import Observations, rounds_of
from lineal.models.gls.optimiser import NewtonStep, NoOptimumError, best_optimum
from lineal.models.gls.options import GLSOptions
from lineal.models.gls.patterns import merged, stacks_of
from lineal.models.gls.structure import Structure
from lineal.models.gls.survey import GroupStatistics, nested_groupings, outline
from lineal.models.mixed.estimate import first_pass, log_determinant
from lineal.models.mixed.small_sample import SmallSample
from lineal.models.mixed.terms import boundary_notice
from lineal.numerics.arrays import Array, Codes
from lineal.rows.stream import RowStream
from lineal.runtime.threads import blas_for
from lineal.schema import saved

_LINEAR_STEP = 0.01  # In standard errors of θ.
_GROUPS_A_PARAMETER = 6


@saved(
    "gls.estimate",
    "structure theta theta_root loglik shift root small_sample knowledge nearby parents residual_variance robust",
)
@dataclass(frozen=True, eq=False)
class GLSEstimate:
    """The optimum, in the structure's bases and unit.

    The coefficients are those of least squares plus `shift`. Their covariance is `root root'`, and that of θ is
    `theta_root theta_root'`.
    """

    structure: Structure
    theta: Array
    theta_root: Array
    loglik: float
    shift: Array
    root: Array
    small_sample: SmallSample
    knowledge: EffectsPosterior  # Of the random effects.
    nearby: tuple[EffectsPosterior, ...]  # The same after a small step along each of θ's errors.
    parents: tuple[Codes, ...]  # For each group of each random grouping, the one that encloses it.
    residual_variance: float  # Its mean over the rows, at a weight of 1.
    robust: RobustCovariance | None = None

    @property
    def solved(self) -> Solved:
        return Solved(self.structure, self.theta, self.shift, self.root)

    @property
    def n_parameters(self) -> int:
        return self.structure.solution.rank + self.structure.count


class Problem:
    """A covariance's structure, and the rows in order, which are held if there is one round."""

    def __init__(self, stream: RowStream, options: GLSOptions) -> None:
        encoding = stream.encoding
        self.rounds = rounds_of(stream, nested_groupings(encoding))
        solution, moments, factors = first_pass(self.rounds.stream)
        self.n = moments.n
        self.structure = outline(self.rounds.stream, solution, moments.n, factors)
        identification.require_modest(self.structure, encoding)
        self._held = list(self._read()) if self.rounds.count == 1 else None
        survey = self.survey = GroupStatistics(self.structure, encoding)
        for rows in self:
            identification.require_distinct_times(rows, self.structure, encoding)
            survey.add(rows)
        self.structure = survey.completed()
        self.is_kenward_roger = _needs_kenward_roger(self.structure, encoding, options)
        self.reml = options.reml

    def likelihood(self, shift: Array | None = None) -> Likelihood:
        """With a `shift` of the coefficients, the residuals there stand for y, and so keep their digits."""
        structure, blocking = self.structure, self.survey.blocking(self.is_kenward_roger)
        rounds = self if shift is None else (rows._replace(columns=less_fit(rows.columns, shift)) for rows in self)
        stacks = merged((each for rows in rounds for each in stacks_of(rows, structure, blocking)), structure)
        parents = self.survey.nesting.parents[1 + blocking.groupings :]
        return Likelihood(structure, stacks, blocking.groupings, parents, self.reml, 0.0 if shift is None else shift)

    def __iter__(self) -> Iterator[Observations]:
        return iter(self._held or self._read())

    def _read(self) -> Iterator[Observations]:
        return (self.structure.observe(rows).in_order() for rows in self.rounds)


def fit(stream: RowStream, options: GLSOptions) -> GLSEstimate:
    """Fit the model by REML or maximum likelihood."""
    problem, encoding = Problem(stream, options), stream.encoding
    structure, likelihood, survey = problem.structure, problem.likelihood(), problem.survey
    with blas_for(0, 1, options.threads):  # The matrices are small and many.
        starts = list(survey.starts(structure))
        identification.require_identified(Deviance(likelihood, _generic(starts[0], structure)), encoding)
        try:
            optimum = best_optimum(likelihood, starts)
            if np.any(optimum.point.likelihood.shift):  # Least squares was far off, and cross-products lost digits.
                optimum = best_optimum(problem.likelihood(optimum.point.shift), [optimum.point.theta])
        except NoOptimumError as error:
            raise identification.no_optimum(error.point) from None
        point = optimum.point
        small_sample = _small_sample(optimum, problem.is_kenward_roger)
    sizes = [len(encoding.levels[name]) for name in structure.groupings]
    points = [(point.theta, 0.0), *nearby(structure, point.theta, optimum.covariance_root)]
    knowledge = posteriors_at(structure, points, point.shift, problem, sizes)
    estimate = GLSEstimate(
        structure=structure,
        theta=point.theta,
        theta_root=optimum.covariance_root,
        loglik=_log_likelihood(point, problem.n),
        shift=point.shift,
        root=point.root,
        small_sample=small_sample,
        knowledge=knowledge[0],
        nearby=knowledge[1:],
        parents=tuple(survey.nesting.parents[1:]),
        residual_variance=structure.scale**2 * sum(block.total_variance for block in point.blocks) / problem.n,
    )
    for sentence in notices(estimate):
        stream.notice(sentence)
    if options.cluster is None:
        return estimate
    return replace(estimate, robust=clustered(problem.rounds, estimate.solved, options))


def notices(estimate: GLSEstimate) -> Iterator[str]:
    """Yield a sentence for each part of the covariance that is on the edge of what it can be."""
    structure, theta = estimate.structure, estimate.theta
    for each, root in zip(structure.random, structure.roots(theta), strict=True):
        group, sd = structure.groupings[each.grouping], np.linalg.svd(root, compute_uv=False)
        smallest = 1e-4 * min(1.0, float(np.exp(theta[0])) if structure.kind != "us" else 1.0)
        if sd[-1] < smallest:
            yield boundary_notice(each.names, group, int((sd >= smallest).sum()))
    correlation = structure.correlation if structure.kind == "ar1" else None
    if correlation and correlation.at(theta[structure.parts[1]], np.ones(1))[0] > 0.9999:
        yield "The residuals are all but a random walk, which leaves the intercept undetermined. Consider differences."


def _needs_kenward_roger(structure: Structure, encoding: Encoding, options: GLSOptions) -> bool:
    """It is the default where a rich covariance rests on few groups, as plain standard errors are then too small."""
    if options.df or not options.reml or options.cluster is not None or structure.group is None:
        return options.df == "kenward-roger"
    return structure.count > 3 and len(encoding.levels[structure.group]) < _GROUPS_A_PARAMETER * structure.count


def _generic(start: Array, structure: Structure) -> Array:
    """A point near the start at which no derivative is zero by chance."""
    theta = start.copy()
    if structure.correlation:
        theta[structure.parts[1]] = structure.correlation.start(0.5)
    return theta


def _log_likelihood(point: Deviance, n: float) -> float:
    """The log-likelihood in the data's units, and with X as it was given."""
    structure, reml = point.likelihood.structure, point.likelihood.reml
    solution = structure.solution
    df = n - solution.rank if reml else n
    deviance = point.value + df * np.log(2 * np.pi * structure.scale**2)
    if reml:
        deviance += log_determinant(solution)
    return -float(deviance) / 2


def _small_sample(optimum: NewtonStep, is_kenward_roger: bool) -> SmallSample:
    """Satterthwaite's approximation from the observed information W⁻¹, as in mmrm.

    Kenward and Roger add 2Φ·ΣWᵢⱼ(Qᵢⱼ − PᵢΦPⱼ)·Φ to Φ. Their ΣWᵢⱼQᵢⱼ is half the second derivative of X'V⁻¹X as V moves
    in straight lines. The term in V's own second derivatives, which depends on how θ is written, is left out.
    """
    point, directions = optimum.point, optimum.covariance_root.T
    root = point.root
    errors = root.T @ np.tensordot(directions, point.changes, 1)[:, :-1, :-1] @ root
    if not is_kenward_roger:
        return SmallSample(errors)
    second = sum(sum(point.products_along(_LINEAR_STEP * each)) - 2 * point.products.M for each in directions)
    added = root.T @ np.asarray(second)[:-1, :-1] @ root / _LINEAR_STEP**2 - 2 * (errors @ errors).sum(axis=0)
    values, vectors = np.linalg.eigh(added)
    return SmallSample(errors, vectors * np.sqrt(1 + np.maximum(values, 0)))
