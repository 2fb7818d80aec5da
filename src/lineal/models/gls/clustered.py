"""Cluster-robust errors: those of least squares on rows that the fitted covariance has whitened."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lineal.errors import LinealError
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.regression import LeastSquaresEquations, ResidualScores
from lineal.inference.covariance.robust import RobustCovariance, estimate_meat, robust_covariance
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import clusters_of
from lineal.lazy import cached_property
from lineal.models.gls.identification import Nesting, encloses
from lineal.models.gls.observations import Rounds, rounds_of
from lineal.models.gls.options import GLSOptions
from lineal.models.gls.structure import Structure
from lineal.models.gls.whitening import whiten
from lineal.models.mixed.reml_fit import REMLFit
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import Merge, RowStream
from lineal.solvers.solution import Solution

S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Solved:
    """A covariance with its parameters, and the coefficients that follow, as `GLSEstimate` holds them."""

    structure: Structure
    theta: Array
    shift: Array
    root: Array

    @property
    def bread(self) -> Real:
        return self.structure.solution.r_inverse @ (self.structure.scale * self.root)

    @property
    def coefficients(self) -> Coefficients:
        """The coefficients with the covariance that takes θ as known."""
        solution = self.structure.solution
        centred = (solution.r_inverse @ (self.structure.scale * self.shift[:, None]) + solution.coef)[:, 0]
        return Coefficients.on(solution, centred, solution.y_center[0], self.bread, np.inf)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusterRobustFit(REMLFit):
    """What a fit needs so that contrasts and predictions can use its cluster-robust covariance."""

    @property
    def _solved(self) -> Solved:
        raise NotImplementedError

    def _bread(self, outcome: int) -> Real:
        return self._solved.bread

    @cached_property
    def _inflation(self) -> Array:
        """The root of the coefficients' covariance, in coordinates where the model's own is the identity."""
        root, estimable = self.coefficients[0].root, self._solved.structure.solution.estimable
        assert root is not None
        return np.linalg.solve(to_float(self._solved.bread)[estimable], to_float(root)[estimable])

    @property
    def _has_df_by_contrast(self) -> bool:
        return self._robust is not None and covariance_options(self.options).covariance_method.df_by_contrast

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        satterthwaite = self._robust.satterthwaite if self._robust else None
        if satterthwaite is None:
            design = self.require_design("With small or very many clusters, CR2 for a combination of coefficients")
            equations = equations_of(rounds_of(design, self._solved.structure.groupings), self._solved)
            satterthwaite = estimate_meat(equations, covariance_options(self.options)).satterthwaite
        assert satterthwaite is not None
        return satterthwaite


def clustered(rounds: Rounds, solved: Solved, options: GLSOptions) -> RobustCovariance:
    return robust_covariance(equations_of(rounds, solved), covariance_options(options))


def covariance_options(options: GLSOptions) -> CovarianceOptions:
    return CovarianceOptions(cov=options.cov or "CR2", cluster=options.cluster, threads=options.threads)


def equations_of(rounds: Rounds, solved: Solved) -> LeastSquaresEquations:
    """The equations X'V⁻¹(y − Xβ) = 0, on rows whose columns are orthonormal and whose response is the residual."""
    design, rank = rounds.stream.design, len(solved.shift)
    n = design.tally.n
    one = np.ones(1)
    solution = Solution(
        estimable=np.ones(rank, dtype=bool),
        x_center=np.zeros(rank),
        y_center=np.zeros(1),
        r_inverse=np.eye(rank),
        coef=np.zeros((rank, 1)),
        null_space=np.empty((rank, 0)),
        residual_products=n * one[:, None],
        total_squares=n * one,
        lengths=np.ones(rank),
    )
    stream: RowStream = _Whitened(rounds, solved)
    return LeastSquaresEquations(
        stream=stream.cached() if rounds.count == 1 else stream,
        estimates=[solved.coefficients],
        breads=[solved.bread],
        scale=one,
        scores=ResidualScores(solution, one, whitens=True),
        n=n,
        df_resid=n - rank,
        clusters=clusters_of(design),
        cluster_scale=(n - 1) / (n - rank),
        solution=solution,
        within=None,
    )


class _Whitened(RowStream):
    def __init__(self, rounds: Rounds, solved: Solved) -> None:
        self.rounds, self.solved = rounds, solved

    @property
    def design(self) -> Design:
        return self.rounds.stream.design

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        return functools.reduce(merge, map(summarise, self._each()))

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        return functools.reduce(step, self._each(), state)

    def _each(self) -> Iterator[Rows]:
        solved, structure = self.solved, self.solved.structure
        nesting, rank = Nesting(structure, self.encoding), len(solved.shift)
        for rows in self.rounds:
            observed = structure.observe(rows).in_order()
            nesting.add(observed.groups)
            clusters = {text: rows.groups[text][observed.position] for text in self.design.groups("cluster")}
            for text, codes in clusters.items():
                if not encloses(codes, observed.groups[:, -1], np.full(observed.groups[:, -1].max() + 1, -1)):
                    group = (structure.group, *structure.groupings)[-1]
                    raise LinealError(
                        f"The model correlates the rows of {f'each {group}' if group else 'the whole series'}, so "
                        f"each cluster must hold them all, and those of {text} do not."
                    )
            columns = whiten(structure, solved.theta, observed).columns
            X, n = columns[:, :-1], len(columns)
            vectors = np.vstack([columns[:, -1] - X @ solved.shift, np.ones(n), (X @ solved.root).T])
            joint = Matrix(vectors, (np.arange(rank + 2) - 1) % (rank + 2), np.empty((0, n), dtype=int), rank + 2)
            yield Rows(joint, 1, False, rows.position[observed.position], None, {}, clusters, ())
