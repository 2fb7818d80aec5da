"""The profiled deviance, -2 log-likelihood with β and σ at their best, and its derivatives in the covariances G.

With P = V⁻¹ - V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹, r² = y'Py and d = n - p (Bates, Mächler, Bolker and Walker 2015), REML's is

    log|M| + log|X'V⁻¹X| + d(1 + log(2πr²/d))

and ML's has d = n and no second term. Along a change D of G its slope is tr(Z'PZ D) - d y'PZ D Z'Py / r².
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from lineal.lazy import cached_property
from lineal.models.mixed.system import FactoredEquations, MixedEquations, principal_axes
from lineal.models.mixed.terms import CovarianceTerm, joint_roots
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.sparse_cholesky import lapack

_FEW_EFFECTS = 128
_MOST_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The likelihood of the last column of A given the others, without the constants from weights and units."""

    system: MixedEquations
    terms: Sequence[CovarianceTerm]
    ZA: Array  # Z'WA.
    AA: Array  # A'WA.
    n: float
    reml: bool

    @property
    def df(self) -> float:
        """The d of the formula above."""
        return self.n - (len(self.AA) - 1) if self.reml else self.n

    @cached_property
    def places(self) -> list[slice]:
        """Where each term's variances and covariances are among all the parameters."""
        ends = accumulate((len(term.pairs[0]) for term in self.terms), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @property
    def has_exact_traces(self) -> bool:
        """Whether Z'V⁻¹Z is block diagonal or small, so that exact second derivatives come cheaply."""
        effects, parameters = len(self.ZA), self.places[-1].stop
        return len(self.system.groupings) == 1 or (effects <= _FEW_EFFECTS and parameters * effects**2 <= _MOST_CELLS)


class PrincipalAxes(NamedTuple):
    """A term's covariance by its principal axes: `rotation` in the term's basis, `columns` in its grouping's."""

    term: CovarianceTerm
    rotation: Array
    columns: Array
    sd: Array


class ProfiledDeviance:
    """The deviance and its derivatives, where each term's covariance is σ² root root'.

    Derivatives are along `directions`: for each term and each pair of its principal axes a and b, ab' + ba'.
    """

    def __init__(self, likelihood: Likelihood, roots: Sequence[Array]) -> None:
        self.likelihood = likelihood
        self.roots = roots
        self.system = likelihood.system
        self.joint_roots = joint_roots(likelihood.terms, roots)
        self.factored = FactoredEquations(self.system, self.joint_roots)
        right, self.U = self.factored.spherical(likelihood.ZA)
        self.R, failed = lapack().dpotrf(likelihood.AA - right.T @ self.U)  # R'R = A'V⁻¹A.
        if failed or not self.R[-1, -1] > 0:
            raise np.linalg.LinAlgError
        pivots = np.square(self.R.diagonal())
        df = likelihood.df
        self.variance = float(pivots[-1]) / df  # σ².
        self.deviance = self.factored.cholesky.log_determinant + df * (1 + math.log(2 * math.pi * self.variance))
        if likelihood.reml:
            self.deviance += float(np.log(pivots[:-1]).sum())
        # The relative error that subtraction has left in the pivots.
        self.rounding = EPSILON * float((likelihood.AA.diagonal() / pivots).max())

    @cached_property
    def r_inverse(self) -> Array:
        """R⁻¹, which makes the columns of A orthonormal under V⁻¹."""
        return np.asarray(lapack().dtrtri(self.R)[0])

    @cached_property
    def axes(self) -> list[PrincipalAxes]:
        each = []
        for term, root in zip(self.likelihood.terms, self.roots, strict=True):
            rotation, sd = principal_axes(root)
            each.append(PrincipalAxes(term, rotation, term.span @ rotation, sd))
        return each

    @cached_property
    def scores(self) -> Array:
        """F = Z'V⁻¹AR⁻¹. Its last column is Z'Py/r; with the others, Z'PZ = Z'V⁻¹Z - FF'."""
        return self.system.mapped(self.factored.inverse_scales, self.U @ self.r_inverse)

    @cached_property
    def score_products(self) -> list[Array]:
        """For each grouping and each pair of its basis columns a and b, the matrix Fₐ'F_b."""
        return [F.transpose(0, 2, 1)[:, None] @ F for F in self.system.split(self.scores)]

    @cached_property
    def precision(self) -> list[Array]:
        """For each grouping, its groups' blocks of Z'V⁻¹Z, summed."""
        return [blocks.sum(axis=2) for blocks in self.factored.precisions]

    @cached_property
    def expected(self) -> list[Array]:
        """The gradient of the log determinants in each grouping's G. It is the expectation of `observed`."""
        if not self.likelihood.reml:
            return self.precision
        pairs = zip(self.precision, self.score_products, strict=True)
        return [Q - np.einsum("abii->ab", K[:, :, :-1, :-1]) for Q, K in pairs]

    @cached_property
    def observed(self) -> list[Array]:
        """Minus the gradient of d log r², which grows with the observed scatter of the groups."""
        return [self.likelihood.df * K[:, :, -1, -1] for K in self.score_products]

    @cached_property
    def gradient(self) -> list[Array]:
        """The gradient of the deviance in each grouping's G."""
        return [a - b for a, b in zip(self.expected, self.observed, strict=True)]

    @cached_property
    def directions(self) -> list[Array]:
        """The changes D of each grouping's G, as an array of parameters × width × width."""
        each: list[list[Array]] = [[] for _ in self.system.groupings]
        for term, _, columns, _ in self.axes:
            a, b = term.pairs
            outer = columns.T[a, :, None] * columns.T[b, None, :]
            each[term.grouping].append(outer + outer.transpose(0, 2, 1))
        return list(map(np.concatenate, each))

    def along(self, tensors: Sequence[Array]) -> Array:
        """Σ D[a, b] tensor[a, b] for each direction D, with its own grouping's tensor."""
        each = [
            D.reshape(len(D), -1) @ tensor.reshape(D[0].size, -1)
            for D, tensor in zip(self.directions, tensors, strict=True)
        ]
        return np.concatenate(each).reshape(-1, *tensors[0].shape[2:])

    def moved(self, B: Array) -> Array:
        """DB for each direction D, where B has a row for each column of Z."""
        moved, first = np.zeros((len(self.changes), *B.shape)), 0
        for D, (start, stop) in zip(self.directions, pairwise(self.system.bounds), strict=True):
            own = D @ B[start:stop].reshape(D.shape[1], -1)
            moved[first : first + len(D), start:stop] = own.reshape(len(D), stop - start, -1)
            first += len(D)
        return moved

    @cached_property
    def changes(self) -> Array:
        """F'DF for each direction: how fast A'V⁻¹A falls, where it is the identity."""
        return self.along(self.score_products)

    def standard_errors(self, axes: PrincipalAxes) -> Array:
        """The error of one typical group's effect along each axis. The deviance changes on this scale of SDs."""
        f = axes.term.grouping
        return np.sqrt(self.system.sizes[f] / (axes.columns.T @ self.precision[f] @ axes.columns).diagonal())

    @cached_property
    def average_information(self) -> Array:
        """d y'PZ Dᵢ Z'PZ Dⱼ Z'Py / r² with σ profiled out (Gilmour, Thompson and Cullis 1995): nearly the Hessian."""
        if len(self.system.groupings) == 1:
            errors = self.system.split(self.scores)[0][:, :, -1]
            squares = self._block_traces(errors[:, None] * errors)
        else:
            moved = self.moved(self.scores[:, -1:])[:, :, 0]
            squares = moved @ self.factored.precision_times(moved.T.copy())
        last = self.changes[:, -1]
        return self.likelihood.df * ((squares + squares.T) / 2 - last @ last.T)

    @cached_property
    def traces(self) -> Array:
        """tr(Z'PZ Dᵢ Z'PZ Dⱼ), with V⁻¹ for P under ML. It is minus the Hessian of the log determinants."""
        likelihood, count = self.likelihood, len(self.changes)
        if not likelihood.has_exact_traces:
            return self._differenced_traces()
        if len(self.system.groupings) > 1:
            F = self.scores[:, :-1]
            precision = self.factored.precision_times(np.eye(len(F)))
            moved = self.moved(precision - F @ F.T if likelihood.reml else precision)
            return moved.reshape(count, -1) @ moved.swapaxes(1, 2).reshape(count, -1).T
        blocks = self.factored.precisions[0]
        if not likelihood.reml:
            return self._block_traces(blocks)
        F = self.system.split(self.scores)[0][:, :, :-1]
        fixed = self.changes[:, :-1, :-1].reshape(count, -1)
        return self._block_traces(blocks - 2 * np.einsum("alm,blm->abl", F, F)) + fixed @ fixed.T

    @property
    def hessian(self) -> Array:
        """The exact Hessian of the deviance along the `directions`."""
        last = self.changes[:, -1, -1]
        return 2 * self.average_information + self.likelihood.df * last * last[:, None] - self.traces

    @property
    def fisher_information(self) -> Array:
        """The expected Hessian of the deviance."""
        slopes = self.along(self.expected)
        return self.traces - slopes * slopes[:, None] / self.likelihood.df

    def _block_traces(self, blocks: Array) -> Array:
        """Σ tr(Q Dᵢ B Dⱼ) over the groups' blocks Q of Z'V⁻¹Z and B of `blocks`."""
        Q, D = self.factored.precisions[0], self.directions[0]
        return kronecker_traces(D, Q.transpose(2, 0, 1), D, blocks.transpose(2, 0, 1))

    def _differenced_traces(self) -> Array:
        """`traces` by finite differences. Each step adds variance along a + b, so that G stays a covariance."""
        step = math.sqrt(max(EPSILON * self.factored.condition, self.rounding, 1e-13))
        here = self.along(self.expected)
        rows: list[Array] = []
        for t, axes in enumerate(self.axes):
            sizes = self.standard_errors(axes)
            falls = {}
            pairs = list(zip(*axes.term.pairs, strict=True))
            for a, b in pairs:
                vector = axes.rotation[:, a] * sizes[a]
                if a != b:
                    vector += axes.rotation[:, b] * sizes[b]
                roots = list(self.roots)
                roots[t] = np.column_stack([roots[t], math.sqrt(step) * vector])
                falls[a, b] = (here - self.along(ProfiledDeviance(self.likelihood, roots).expected)) / step
            for a, b in pairs:
                fall = 2 * falls[a, a] if a == b else falls[a, b] - falls[a, a] - falls[b, b]
                rows.append(fall / (sizes[a] * sizes[b]))
        traces = np.array(rows)
        return (traces + traces.T) / 2


def kronecker_traces(D: Array, left: Array, E: Array, right: Array) -> Array:
    """Σ tr(Dᵢ·L·Eⱼ·R') over the matrices L of `left` and R of `right`, for symmetric Dᵢ and Eⱼ."""
    count, a, b = left.shape
    sums = (left.reshape(count, -1).T @ right.reshape(count, -1)).reshape(a, b, a, b)
    return D.reshape(len(D), -1) @ sums.swapaxes(1, 2).reshape(a * a, -1) @ E.reshape(len(E), -1).T
