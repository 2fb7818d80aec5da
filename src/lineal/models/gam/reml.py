"""The restricted likelihood of the smoothing parameters, and Newton's method for its maximum (Wood 2011).

It needs only cross-products. Their columns are the coordinates, the response, and the `drift`: a second response
whose fit tells how log|X'WX + S| moves with the weights of a generalised model, and which is zero for a Gaussian one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.lazy import cached_property
from lineal.models.gam.penalties import DiagonalBasis
from lineal.models.gam.random_terms import RandomTerms
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.cholesky import inverse_root

_LONGEST_STEP = 4.0
_MOST_STEPS = 200
_FLAT = 1e-5  # A gradient this small is at the maximum.
_LEAST_PENALTY = 1e-12
# The least fall in the criterion for which a smooth, or its bend, is kept. A line gives it where p = 0.05.
_WORTH_KEEPING = 1.5
_SURELY_KEPT = 6.0  # With more degrees of freedom than this, the fall is always greater.
_MOST_RATIO = 1e6  # Of a random effect's SD to the residual's.


@dataclass(frozen=True, eq=False)
class REMLProblem:
    """What does not change with the smoothing parameters."""

    coordinates: DiagonalBasis
    n: float
    has_dispersion: bool
    excess: float = 0.0  # The deviance less the working residuals' sum of squares.

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Beyond these, log λ changes nothing."""
        roughest, smoothest = self.coordinates.stiffness
        return np.minimum(roughest - 8, -16), smoothest + 16

    @cached_property
    def floor(self) -> Array:
        """The least penalty on each curved coordinate. Rounding would swamp a smaller one where there are no rows."""
        return np.asarray(_LEAST_PENALTY * self.coordinates.information * self.coordinates.penalties.any(axis=0))

    @cached_property
    def df(self) -> float:
        """The rows less the coordinates that have no penalty."""
        return self.n - int((~self.coordinates.penalties.any(axis=0)).sum())


class PenalisedFit:
    """The penalised fit at one value of log λ and of the random terms, with -2 log(restricted likelihood) there."""

    def __init__(self, problem: REMLProblem, rho: Array, random: RandomTerms) -> None:
        self.problem, self.rho, self.random = problem, rho, random
        self.penalties = np.exp(rho)[:, None] * problem.coordinates.penalties
        self.penalty = self.penalties.sum(axis=0) + problem.floor
        gram = random.gram
        hessian = gram[:-2, :-2] + np.diag(self.penalty)
        if (root := inverse_root(hessian)) is None:
            raise np.linalg.LinAlgError("The penalties leave some coefficients undetermined.")
        self.root = root  # Of the covariance, relative to the dispersion.
        fitted = self.root.T @ gram[:-2, -2:]
        self.coef, self.drift = (self.root @ fitted).T
        (squares, crossed), _ = gram[-2:, -2:] - fitted.T @ fitted
        self.noise = 64 * EPSILON * random.products.AA[-2, -2] + 1e-300  # What rounding leaves of an exact fit.
        self.squares = max(squares + problem.excess, 0) + self.noise  # The deviance plus the penalties.
        self.dispersion = self.squares / problem.df if problem.has_dispersion else 1.0
        self.value = (
            (problem.df * np.log(self.dispersion) if problem.has_dispersion else self.squares)
            - 2 * np.log(root.diagonal()).sum()
            - np.log(self.penalty[self.penalty > 0]).sum()
            + random.log_determinant
            - crossed
        )

    @property
    def parameters(self) -> Array:
        return np.concatenate([self.rho, self.random.theta])

    def at(self, parameters: Array) -> PenalisedFit:
        count = len(self.rho)
        return PenalisedFit(self.problem, parameters[:count], self.random.at(parameters[count:]))

    @cached_property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    @property
    def edf(self) -> Array:
        """The effective degrees of freedom of each coordinate."""
        return np.maximum(1 - self.penalty * self.covariance.diagonal(), 0)

    @cached_property
    def gradient(self) -> Array:
        coef, drift = self.coef, self.drift
        by_rho = self.penalties @ (coef * (coef / self.dispersion - drift) + self.covariance.diagonal())
        by_rho -= self._shares.sum(axis=1)
        if not self.random.terms:
            return by_rho
        residual, drifting = np.append(-coef, [1, 0]), np.append(-drift, [0, 1])
        root = np.pad(self.root, [(0, 2), (0, 0)])
        return np.append(by_rho, self.random.gradient(root, residual, residual / self.dispersion - drifting))

    @cached_property
    def hessian(self) -> Array:
        """Exact in log λ, and from differences of the gradient in the random terms."""
        count, covariance, penalties = len(self.rho), self.covariance, self.penalties
        penalised = penalties * self.coef  # Sⱼβ, a row for each penalty.
        crossed = penalised @ covariance @ (penalised / self.dispersion - penalties * self.drift).T
        block = np.diag(self.gradient[:count]) - crossed - crossed.T
        block += self._shares @ self._shares.T - penalties @ np.square(covariance) @ penalties.T
        if self.problem.has_dispersion:
            slopes = penalised @ self.coef / self.dispersion
            block -= np.outer(slopes, slopes) / self.problem.df
        if not self.random.terms:
            return np.asarray(block)
        hessian = np.pad(block, (0, len(self.nearby)))
        for j, (step, point) in enumerate(self.nearby, count):
            hessian[j] = hessian[:, j] = (point.gradient - self.gradient) / step
        return hessian

    @cached_property
    def nearby(self) -> list[tuple[float, PenalisedFit]]:
        """For each parameter of the random terms, a small step and the point that it leads to."""
        steps = 1e-4 * self.units * np.eye(len(self.units))[len(self.rho) :]
        return [(step.sum(), self.at(self.parameters + step)) for step in steps]

    @cached_property
    def units(self) -> Array:
        """How far each parameter must move to matter."""
        random, sizes = self.random, [np.ones(len(self.rho))]
        for term, root in zip(random.terms, random.roots, strict=True):
            least = 1 / np.sqrt(random.products.within[term.grouping][0, 0].mean())  # The noise of a group's mean.
            sizes.append(np.hypot(np.linalg.norm(root, axis=1), least)[term.pairs[0]] / _LONGEST_STEP)
        return np.concatenate(sizes)

    @cached_property
    def _shares(self) -> Array:
        return self.penalties / np.where(self.penalty > 0, self.penalty, 1)


def maximised(point: PenalisedFit) -> PenalisedFit:
    """The best point that Newton's method reaches from this one, without the smooths and bends that barely help.

    The maximum alone would leave a trace of half of all smooths that have no effect.
    """
    best = point = _by_newton(point)
    coordinates, highest = point.problem.coordinates, point.problem.bounds[1]
    for number in coordinates.shrunk:
        is_penalised = coordinates.penalties[:, coordinates.owner == number] > 0
        own = is_penalised.any(axis=1)
        is_bend = own & ~is_penalised[:, :1].any(axis=1)  # Its first coordinate is straight, unless it is a cycle.
        for removed in (own, is_bend):
            edf = point.edf[coordinates.penalties[removed].any(axis=0)].sum()
            if 1e-4 < edf < _SURELY_KEPT:
                trial = PenalisedFit(point.problem, np.where(removed, highest, point.rho), point.random)
                point = trial if trial.value < point.value + _WORTH_KEEPING else point
    return point if point is best else _by_newton(point)


def _by_newton(point: PenalisedFit) -> PenalisedFit:
    if not (theta := point.random.theta).all():  # At a variance of zero the gradient is always zero.
        is_diagonal = np.concatenate([np.equal(*term.pairs) for term in point.random.terms])
        perturbed = np.where(is_diagonal & (theta == 0), 0.3 * point.units[len(point.rho) :], theta)
        point = point.at(np.append(point.rho, perturbed))
    limit = np.full(len(theta), _MOST_RATIO)
    low, high = np.append(point.problem.bounds[0], -limit), np.append(point.problem.bounds[1], limit)
    for _ in range(_MOST_STEPS):
        now, gradient, units = point.parameters, point.gradient, point.units
        is_held = np.where(gradient > 0, now <= low, now >= high)
        if (np.abs(gradient * units)[~is_held] < _FLAT).all():
            break
        free = np.flatnonzero(~is_held)
        curvatures, axes = np.linalg.eigh((point.hessian * units * units[:, None])[free][:, free])
        slopes = (gradient * units)[free] @ axes
        # Where the criterion levels off as exp(-log λ), Newton's step is 1 however far there is to go.
        is_levelling = np.abs(np.abs(slopes) - curvatures) < 0.05 * curvatures
        lengths = slopes / np.maximum(np.abs(curvatures), _FLAT) * np.where(is_levelling & (curvatures < 0.1), 4, 1)
        step = np.zeros(len(now))
        step[free] = -axes @ lengths.clip(-_LONGEST_STEP, _LONGEST_STEP) * units[free]
        rounding = point.noise / point.dispersion / 64
        better = _line_search(point, step, low, high, rounding)
        if better is None:
            break
        gain, point = point.value - better.value, better
        if gain < 1e-9 + rounding:
            break
    # A variance whose best value is zero only comes ever nearer to it.
    is_nil = (np.abs(point.parameters) < 1e-4 * point.units) & (np.arange(len(low)) >= len(point.rho))
    return point.at(np.where(is_nil, 0, point.parameters)) if is_nil.any() else point


def _line_search(point: PenalisedFit, step: Array, low: Array, high: Array, rounding: float) -> PenalisedFit | None:
    """The first point that is no worse, as the step is halved."""
    for halvings in range(12):
        try:
            trial = point.at((point.parameters + step / 2**halvings).clip(low, high))
        except np.linalg.LinAlgError:  # So light a penalty leaves the coefficients undetermined.
            continue
        if trial.value <= point.value + rounding:
            return trial
    return None
