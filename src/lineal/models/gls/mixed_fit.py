"""The result of `mixed` where its residuals are correlated or unequal, or its errors are cluster-robust."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from lineal.fit.base import Fit
from lineal.fit.prediction import Columns, Interval
from lineal.formula.levels import UNSEEN
from lineal.inference.covariance.robust import RobustCovariance
from lineal.lazy import cached_property
from lineal.models.gls.clustered import ClusterRobustFit, Solved, clustered
from lineal.models.gls.fit import GLSFit
from lineal.models.gls.history import simulated_by_position
from lineal.models.gls.observations import rounds_of
from lineal.models.gls.structure import Structure, eigen_root, triangle
from lineal.models.gls.survey import nested_groupings, random_effects
from lineal.models.mixed.estimate import MixedOptions, MixedProblem, summarise
from lineal.models.mixed.fit import MixedFit
from lineal.models.mixed.groups import ConditionalModes, GroupEffects
from lineal.models.mixed.multilevel_fit import MultilevelFit
from lineal.numerics.arrays import Array
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.sources.source import Source


@saved("mixed.correlated", "for_population")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CorrelatedMixedFit(MultilevelFit, GLSFit):
    """Random effects beside a residual term or unequal variances."""

    model = "mixed"

    options: MixedOptions

    def _statistics(self, **own: float) -> dict[str, Any]:
        return super()._statistics(icc=float(self._icc.sum()))

    @cached_property
    def _conditional_modes(self) -> list[ConditionalModes]:
        structure, modes = self.estimate.structure, []
        for each, at in zip(structure.random, structure.effect_columns, strict=True):
            first = structure.width(each.grouping)
            own = slice(at.start - first, at.stop - first)
            means, covariances = (x[:, own] for x in self._conditional_moments(each.grouping))
            for name, loadings in zip(each.names, structure.scale * each.to_data_units, strict=True):
                sd = np.sqrt(np.maximum(covariances[:, :, own] @ loadings @ loadings, 0))
                modes.append(ConditionalModes(structure.groupings[each.grouping], name, means @ loadings, sd))
        return modes

    @cached_property
    def _group_effects(self) -> list[GroupEffects]:
        structure, effects = self.estimate.structure, []
        for f, G in enumerate(structure.priors(self.estimate.theta)):
            root = eigen_root(G)
            means = self._conditional_moments(f)[0][:, : len(G)].T
            effects.append(GroupEffects(structure.groupings[f], structure.scale * root, structure.scale * means))
        return effects

    @cached_property
    def _problem(self) -> MixedProblem:
        return summarise(self.require_design("With correlated or unequal residuals, group_coefficients"))

    def _group_part(self, rows: Rows, effects: Sequence[Array]) -> Array:
        structure, total = self.estimate.structure, np.zeros((len(effects[0]), len(rows)))
        columns = structure.observe(rows, with_response=False).columns
        for f, name in enumerate(self._groupings_read):
            z = columns[:, structure.width(f) : structure.width(f + 1)] * (rows.groups[name] != UNSEEN)[:, None]
            total += np.einsum("dan,na->dn", effects[f].take(rows.groups[name], axis=-1), z)
        return total

    def _noise(self, source: Source, draws: int, seed: int) -> Callable[[NewRows], Array]:
        noise = simulated_by_position(self, source, draws, seed)
        return lambda new: noise.take(new.rows.position, axis=1, mode="clip")

    @property
    def _groupings_read(self) -> tuple[str, ...]:
        return () if self.for_population else self.estimate.structure.groupings

    def _conditional_moments(self, grouping: int) -> tuple[Array, Array]:
        """The mean and covariance of each group's effects, were the coefficients known."""
        estimate = self.estimate
        mean = np.append(-estimate.shift, 1)[None]  # Of the columns' coefficients in the residual, so −b for effects.
        covariance: Array = np.zeros((1, mean.size, mean.size))
        for f in range(len(estimate.parents) - 1, grouping - 1, -1):
            layer, parents = estimate.knowledge.layers[f], estimate.parents[f]
            mean = np.hstack([-(layer.regression @ mean[parents, :, None])[..., 0], mean[parents]])
            covariance = layer.joint_moments(covariance[parents])
        return -mean, covariance


@saved("mixed.clustered", "robust")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusteredMixedFit(MixedFit, ClusterRobustFit):
    """A fit with independent residuals, whose coefficients have cluster-robust errors."""

    robust: RobustCovariance

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        return MixedFit._predict(self if interval is None else self._inflated, new, interval, level)

    @cached_property
    def _inflated(self) -> Self:
        """The fit whose predictions take the robust covariance as they would Kenward and Roger's."""
        small_sample = replace(self.estimate.small_sample, inflation=self._inflation)
        return replace(self, estimate=replace(self.estimate, small_sample=small_sample))

    @property
    def _robust(self) -> RobustCovariance:
        return self.robust

    @property
    def _solved(self) -> Solved:
        return _as_solved(self)


def extended_fit(design: Design, options: MixedOptions) -> Fit:
    """The fit for a residual term, a variance option or `cluster`."""
    if design.encoding.formula.residual or options.has_unequal_variances:
        return CorrelatedMixedFit.of(design, options)
    plain = MixedFit.of(design, replace(options, cluster=None, cov=None))
    solved = _as_solved(plain)
    with design.blas():
        robust = clustered(rounds_of(design, solved.structure.groupings), solved, options)
    kept = {each.name: getattr(plain, each.name) for each in fields(plain)}
    kept |= {"options": options, "notices": design.tally.notices + design.notices}
    return ClusteredMixedFit(**kept, robust=robust)


def _as_solved(fit: MixedFit) -> Solved:
    """The fitted covariance as a structure, in which each set of effects is scaled to have the covariance σ²I."""
    estimate, encoding, problem = fit.estimate, fit.encoding, fit.estimate.problem
    bases = [term.to_data_units @ root for term, root in zip(problem.terms, estimate.roots, strict=True)]
    groupings, random = nested_groupings(encoding), random_effects(encoding, problem.groupings, bases)
    structure = Structure(solution=problem.solution, scale=estimate.sigma, groupings=groupings, random=random)
    theta = np.concatenate([[0.0], *(np.eye(len(each.names))[triangle(len(each.names))] for each in random)])
    return Solved(structure, theta, estimate.shift / estimate.sigma, estimate.root / estimate.sigma)
