"""The result of `mixed` where its residuals are correlated or unequal, or its errors are cluster-robust."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.summary import Summary
from lineal.fit.tables import frame
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.robust import RobustCovariance
from lineal.lazy import cached_property
from lineal.models.gls.clustered import ClusterRobustFit, Solved, clustered
from lineal.models.gls.fit import GLSFit
from lineal.models.gls.observations import rounds_of
from lineal.models.gls.structure import RandomEffects, Structure, triangle
from lineal.models.gls.survey import correlated_sets, nested_groupings
from lineal.models.mixed.estimate import MixedOptions
from lineal.models.mixed.fit import MixedFit
from lineal.numerics.arrays import Array
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.schema import saved
from lineal.sources.opening import Data

if TYPE_CHECKING:
    from lineal.report.view import Plot


@saved("mixed.correlated", "for_population")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CorrelatedMixedFit(GLSFit):
    """Random effects beside a residual term or unequal variances."""

    model = "mixed"
    title = "Multilevel model"
    description = "Groups have effects of their own, and the residuals' covariance is estimated with them."
    takes = frozenset({"random", "residual"})

    options: MixedOptions
    for_population: bool = False  # Whether rows are read without their groups.

    def effects(self) -> pl.DataFrame:
        """Each group's departure from the fixed part, as a conditional mean and SD: a row per group and term.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv", variance_by="sex")
        >>> fit.effects()["level"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        structure, tables = self.estimate.structure, []
        for each, at in zip(structure.random, structure.effect_columns, strict=True):
            group, first = structure.groupings[each.grouping], structure.width(each.grouping)
            own, labels = slice(at.start - first, at.stop - first), self.encoding.levels[group].labels
            means, covariances = (x[:, own] for x in self._conditional_moments(each.grouping))
            for name, loadings in zip(each.names, structure.scale * each.to_data_units, strict=True):
                sd = np.sqrt(np.maximum(covariances[:, :, own] @ loadings @ loadings, 0))
                names = {"group": [group] * len(labels), "level": labels, "term": [name] * len(labels)}
                tables.append(frame(names | {"effect": means @ loadings, "sd": sd}))
        return serial.concat(tables)

    def predict(
        self, data: Data = None, interval: Interval = None, level: float = 0.95, population: bool = False, **more: Any
    ) -> Any:
        """With a known group's effects. With `population`, for the average group, and no group columns are needed.

        With `history=`, the groups' effects and residuals are those that its rows suggest, as in `gls`.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response.
        level : float, default 0.95
            The confidence level of the intervals.
        population : bool, default False
            Whether to leave out the groups' effects.
        **more
            `history` and `scale`, as in `gls`.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv", variance_by="sex")
        >>> table = fit.predict({"sex": ["male"], "species": ["Gentoo"]}, interval="prediction")
        """
        return super(CorrelatedMixedFit, self.population() if population else self).predict(
            data, interval, level, **more
        )

    def population(self) -> Self:
        """This fit as it predicts for the average group: `predict` and `augment` leave out the groups' effects.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv", variance_by="sex")
        >>> fit.population().predict({"sex": ["male"]})["status"].item()
        'ok'
        """
        return replace(self, for_population=True)

    def _population(self) -> Self:
        return self.population()

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import EFFECTS

        return [EFFECTS, *super()._plots()]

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
            covariance = layer.spread(covariance[parents])
        return -mean, covariance


@saved("mixed.clustered", "robust")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusteredMixedFit(MixedFit, ClusterRobustFit):
    """A fit with independent residuals, whose coefficients have cluster-robust errors."""

    robust: RobustCovariance

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        return list(self.robust.coefficients)

    @property
    def error_kind(self) -> str:
        return self.robust.method.replace(" standard errors", "")

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        return ClusterRobustFit.contrast_df(self, contrasts)

    def contrast_scale(self, contrasts: Array, outcome: int = 0) -> float:
        return ClusterRobustFit.contrast_scale(self, contrasts)

    def summary(self) -> Summary:
        summary = super().summary()
        return replace(
            summary, facts=[each.replace("Satterthwaite tests", self.robust.method) for each in summary.facts]
        )

    def _for_f_tests(self) -> Self:
        return self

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
    formula = design.encoding.formula
    if formula.residual or options.has_unequal_variances:
        if not formula.random:
            raise LinealError("mixed needs a random term, such as (1 | group). Without one, use gls.")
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
    groupings, random = nested_groupings(encoding), []
    sets = [(i, columns) for each in problem.groupings for i in each.terms for columns in correlated_sets(encoding, i)]
    for (i, columns), term, root in zip(sets, problem.terms, estimate.roots, strict=True):
        grouping = groupings.index(problem.groupings[term.grouping].name)
        random.append(RandomEffects(grouping, term.names, i, columns, term.to_data_units @ root))
    random.sort(key=lambda each: each.grouping)
    structure = Structure(solution=problem.solution, scale=estimate.sigma, groupings=groupings, random=tuple(random))
    theta = np.concatenate([[0.0], *(np.eye(len(each.names))[triangle(len(each.names))] for each in random)])
    return Solved(structure, theta, estimate.shift / estimate.sigma, estimate.root / estimate.sigma)
