"""The least deviance of a generalised linear model, by iteratively reweighted least squares.

Each step is Newton's, halved until the deviance falls. It is solved in a basis that is orthonormal at the starting
weights, so the columns' units play no part. Where the Hessian is costly, later passes sum only the gradient, with the
updates of Broyden, Fletcher, Goldfarb and Shanno. On many rows, a sample's fit gives the start and the first Hessian.
"""

from __future__ import annotations

import operator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.deviance import (
    MANY_ROWS,
    MOST_STEPS,
    Deviance,
    deviance_at,
    halve_step,
    not_converged,
    weighted,
)
from lineal.solvers.families import Family
from lineal.solvers.least_squares import column_space
from lineal.solvers.moments import Moments
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import Responses
from lineal.solvers.separation import Separated, can_separate, require_overlap
from lineal.solvers.solution import Solution

_TOLERANCE = 1e-14  # Of the fall in the deviance that is left after the last step.
_FLAT = 1e-3  # A direction with this share of its starting curvature may separate the rows.
_LEAP = 4.0  # Along such a direction, this multiple of Newton's step is taken if it does much better.
_SLOW = 0.5  # A Newton decrement above this share of the last one calls for a new Hessian.
_COSTLY = 2**21  # The multiplications in a Hessian, from which it is updated and not formed anew.
_HELD = 2**20  # Up to so many numbers, the centred columns are held as one batch.
_SAMPLE = 30_000  # The fewest rows in a sample,
_SAMPLE_A_COLUMN = 400  # and the fewest for each column.
_SHRINKAGE = 0.1  # The share of the way to their mean by which a sample's responses may be moved.
_RUN = 256  # A sample takes runs of so many rows, which are quicker to copy than single rows.


class Optimum(NamedTuple):
    """The linear predictor with the least deviance."""

    predictor: LinearPredictor
    deviance: float
    hessian: Array  # Of half the deviance, in the problem's basis.


class _Dense(Matrix):
    """A matrix whose vectors are just its columns, in order. On few rows, placing them would take most of the time."""

    def __matmul__(self, beta: Any) -> Any:
        return self.vectors.T @ beta

    def transposed_times(self, v: Array) -> Any:
        return self.vectors @ v

    def gram(self, weights: Any = None) -> Any:
        scaled: Any = self.vectors * np.sqrt(weights)
        return scaled @ scaled.T


@dataclass(frozen=True, eq=False)
class Problem:
    """A deviance to be minimised over the coefficients that the columns of `basis` span, from any start."""

    stream: RowStream
    family: Family
    basis: Array
    whitens: bool  # Whether the columns are so nearly dependent that each row is put in the basis before any sum.
    count: int  # Of the rows.
    held: tuple[Rows, Matrix] | None  # All the rows and their centred columns, if they are few.

    def at(self, predictor: LinearPredictor, with_hessian: bool) -> Deviance:
        """The deviance, with its gradient and Hessian in the basis."""
        family, basis, whitens = self.family, self.basis, self.whitens
        compiled = self.count >= MANY_ROWS
        coef, center = predictor.coef, predictor.center

        def of_centred(rows: Rows, X: Matrix) -> Deviance:
            deviance, weights = deviance_at(rows, family, X, coef, compiled)
            if not (with_hessian and deviance.value < np.inf):
                return deviance
            if whitens:
                X = Matrix.of(to_float(X @ basis))
            return Deviance(deviance.value, deviance.size, deviance.gradient, to_float(X.gram(weights)))

        if self.held:
            value, size, gradient, hessian = of_centred(*self.held)
        elif with_hessian or whitens or predictor.is_far:
            value, size, gradient, hessian = self.stream.reduce(
                lambda rows: of_centred(rows, rows.X.shifted(center)), Deviance.merge
            )
        else:  # The intercept can take up the centre, which spares a copy of the rows.
            moved = predictor.uncentred
            value, size, gradient, hessian = self.stream.reduce(
                lambda rows: deviance_at(rows, family, rows.X, moved, compiled)[0], Deviance.merge
            )
            gradient = gradient - center * gradient[0]
        if not value < np.inf:
            return Deviance(np.inf, size, gradient)
        if hessian is not None and not whitens:
            hessian = basis.T @ hessian @ basis
        return Deviance(value, size, gradient @ basis, hessian)

    def minimise(
        self,
        start: LinearPredictor,
        hessian: Array | None = None,
        *,
        to_infimum: bool = False,
        tolerance: float = _TOLERANCE,
    ) -> Optimum:
        """The optimum. It raises `Separated` if there is none, unless the infimum of the deviance will do.

        A `hessian` that is near the true one saves forming that, for as long as the steps shrink quickly.
        """
        predictor = start
        point = self.at(start, with_hessian=hessian is None)
        if point.value == np.inf:
            raise not_converged(self.family)
        decrement_before = 0.0
        checks_separation = can_separate(self.family) and not to_infimum
        identity = np.eye(self.basis.shape[1])
        is_costly = self.count * len(self.basis) ** 2 >= _COSTLY or self.count >= MANY_ROWS
        margin = 1 if self.count >= MANY_ROWS else 1e4  # Newton's last step gains far more digits than an update's.
        for _ in range(MOST_STEPS):
            is_newton = point.hessian is not None
            if is_newton:
                hessian = point.hessian
            assert hessian is not None
            trace = float(hessian.trace())  # A share of it joins the diagonal, to outweigh its rounding.
            step = np.linalg.solve(hessian + (1e-15 * trace + 1e-300) * identity, point.gradient)
            direction = LinearPredictor(self.basis @ step, start.center, {}, start.is_far)
            decrement = float(step @ point.gradient)

            # A step that barely lowers the deviance, yet moves some η far, may be separating the rows.
            is_flat = checks_separation and decrement < _FLAT * (step @ step) * max(trace / (len(step) or 1), 1)
            is_moving = is_flat and require_overlap(self.stream, self.family, direction) > 1e-2

            # Stop once the fall in the deviance that this step would leave is negligible.
            rate = decrement / decrement_before if decrement_before else 1.0
            left = decrement / 100 if is_newton else decrement * min(rate, 1) * margin
            floor = 1e-12 if to_infimum and not self.family.has_dispersion else 1e-26 * point.size
            if left <= tolerance * point.value + floor and not is_moving:
                return Optimum(predictor.moved(direction), max(point.value - decrement, 0), hessian)

            is_slow = is_moving or (decrement_before > 0 and rate > _SLOW)
            needs_hessian = is_slow or (is_newton and not (is_costly and decrement < 0.02 * point.value))

            def along(length: float) -> Deviance:
                return self.at(predictor.moved(direction, length), needs_hessian)  # noqa: B023

            may_leap = is_moving and rate > 0.1 and decrement > 1e-9 * point.value
            if may_leap and (trial := along(_LEAP)).value < point.value - 1.5 * decrement:
                found: tuple[float, Deviance] | None = _LEAP, trial
            else:
                found = halve_step(along, point)
            if found is None:
                break
            length, trial = found
            if not needs_hessian:
                hessian = updated_hessian(hessian, length * step, point.gradient - trial.gradient)
            predictor = predictor.moved(direction, length)
            point = trial
            decrement_before = decrement
        raise not_converged(self.family)


def irls(stream: RowStream, family: Family, responses: Responses) -> tuple[Problem, Optimum]:
    """The fit to a stream from `read_responses`. It raises `Separated` if no estimate exists."""
    if found := _from_sample(stream, family, responses):
        return found
    problem, start = set_up(stream, family, responses, first_step(stream, family, responses))
    return problem, problem.minimise(start)


def working_moments(rows: Rows, family: Family, eta: Array, center: Array | None = None) -> Moments:
    """The moments of `family.reweighted(rows, eta)`, with one copy of the rows. X has any known `center`."""
    joint = rows.joint
    working = family.working(rows.response[0], eta)
    weights = weighted(working.weights, rows.total_weights)
    response = eta + working.residual if rows.offset is None else eta - rows.offset + working.residual
    shift = np.zeros(joint.width)
    total = weights.sum() or 1.0
    if center is None:
        shift[joint.places[2:]] = to_float(joint.vectors)[2 : len(joint.places)] @ weights / total
    else:
        shift[-1 - len(center) : -1] = center
    shift[-1] = weights @ response / total
    vectors = to_float(joint.shifted(shift).vectors)
    vectors[0] = response - shift[-1]
    vectors *= np.sqrt(weights)
    return Moments(rows.n, 0.0, shift, joint.holding(vectors).gram())


def first_step(stream: RowStream, family: Family, responses: Responses) -> Solution:
    """Least squares from each row's own starting mean. It settles which columns can be estimated."""

    def start(rows: Rows) -> Array:
        return family.start(rows.response[0], responses.mean)

    moments = stream.reduce(lambda rows: working_moments(rows, family, start(rows)), Moments.merge)
    moments.require_in_range()
    notices = stream.design.notices
    earlier = len(notices)
    solution = column_space(stream.map(lambda rows: family.reweighted(rows, start(rows))), moments)
    del notices[earlier:]  # The last regression will say which columns are lost.
    return solution


def set_up(stream: RowStream, family: Family, responses: Responses, first: Solution) -> tuple[Problem, LinearPredictor]:
    """The problem in the basis of the first step, and a start at which every mean is valid, if one can be found."""
    basis = to_float(first.r_inverse)
    start = LinearPredictor.of(first)
    count = stream.count_rows()
    held = None
    if count * len(basis) <= _HELD:
        rows = Rows.join(stream.reduce(lambda rows: [rows], operator.add))
        X = rows.X.shifted(start.center)
        if count * X.width**2 <= 4 * _COSTLY:
            X = _Dense(X.dense().T, np.arange(X.width), X.index[:0], X.width)
        held = rows, X
    problem = Problem(stream, family, basis, _is_ill_conditioned(basis), count, held)
    if not family.is_convex and stream.encoding.fixed.intercept:
        with np.errstate(all="ignore"):
            constant = np.eye(1, len(start.coef))[0] * family.link.predictor(np.float64(responses.mean))
        start = min(start, replace(start, coef=constant), key=lambda each: problem.at(each, with_hessian=False).value)
    return problem, start


def _from_sample(stream: RowStream, family: Family, responses: Responses) -> tuple[Problem, Optimum] | None:
    """The fit from a sample's start and Hessian; None if the rows are few, or the sample lacks an estimate."""
    count = stream.count_rows()
    every = min(count // max(_SAMPLE, _SAMPLE_A_COLUMN * stream.encoding.fixed.vector_counts[0]), 2**20) | 1
    if every < 5:
        return None

    def sampled(rows: Rows) -> list[Rows]:
        return [rows.take((rows.position // _RUN) % every == 0)]

    with suppress(Separated, LinealError):
        rows = Rows.join(stream.reduce(sampled, operator.add))
        if len(rows.X.index):  # A rare level may be separated in the sample, unless its responses are shrunk a little.
            rows = replace(rows, observed=rows.response + _SHRINKAGE * (responses.mean - rows.response))
        sample = stream.holding(rows)
        first = first_step(sample, family, responses)
        if not first.estimable.all():
            return None
        problem, start = set_up(sample, family, responses, first)
        pilot = replace(problem, held=(rows, rows.X.shifted(start.center))).minimise(start, tolerance=1e-6)
        problem = replace(problem, stream=stream, basis=problem.basis / np.sqrt(every), held=None)
        if len(rows.X.index):  # The sample says too little of rare levels for its Hessian to serve.
            return problem, problem.minimise(_with_levels_adjusted(problem, pilot.predictor))
        return problem, problem.minimise(pilot.predictor, pilot.hessian)
    return None


def _with_levels_adjusted(problem: Problem, start: LinearPredictor) -> LinearPredictor:
    """Move each level of a large factor as if it alone were free.

    Through a log link, Newton's step would send a rare level far past its optimum, and take many passes to return.
    """
    family = problem.family
    coef = start.uncentred
    compiled = problem.count >= MANY_ROWS
    layout = problem.stream.encoding.fixed

    def summarise(rows: Rows) -> Array:
        X = rows.X
        deviance, weights = deviance_at(rows, family, X, coef, compiled)
        slots = zip(to_float(X.vectors)[len(X.places) :], X.index, strict=True)
        diagonal = sum((np.bincount(at, weights * x * x, X.width) for x, at in slots), np.zeros(X.width))
        if rows.intercept:
            diagonal[0] = weights.sum()
        return np.array([deviance.gradient, diagonal])

    def alone(score: Array, information: Array) -> Array:
        return np.asarray(np.log1p(np.maximum(score / np.where(information > 0, information, np.inf), -0.95)))

    sums = problem.stream.reduce(summarise, operator.add)
    step = alone(*sums)
    for block in layout.blocks if layout.intercept else ():
        if not block.is_dense and len(block.variables) == 1 and block.variables[0].levels is not None:
            of_baseline = alone(*(sums[:, 0] - sums[:, block.columns].sum(axis=1)))
            step[block.columns] -= of_baseline
            step[0] += of_baseline - alone(*sums[:, 0])  # What all the levels have in common is to move them only once.
    return replace(start, coef=start.coef + step)


def _is_ill_conditioned(basis: Array) -> bool:
    """Whether the centred columns are nearly dependent, whatever their units."""
    squares = np.square(basis[basis.any(axis=1)])
    return bool((squares.sum(axis=1) > 1e6 * squares.diagonal()).any())


def updated_hessian(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update: the nearest Hessian that accounts for the `change` in the gradient over a step."""
    predicted = hessian @ step
    if step @ change <= 0:
        return hessian
    return hessian + np.outer(change, change / (step @ change)) - np.outer(predicted, predicted / (step @ predicted))
