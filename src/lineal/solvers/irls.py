"""The least deviance of a generalised linear model, by iteratively reweighted least squares.

Each step is Newton's, halved until the deviance falls. It is solved in a basis that is orthonormal at the starting
weights, so the columns' units play no part. On many rows, a sample's fit gives the start and the Hessian, and each
pass then sums only the gradient, with the updates of Broyden, Fletcher, Goldfarb and Shanno.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.families import Family
from lineal.solvers.gradient import MANY_ROWS, slope_of, weighted
from lineal.solvers.irls_small import MOST_CELLS, has_one_optimum, plain_newton
from lineal.solvers.least_squares import Solution, least_squares
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import Responses
from lineal.solvers.separation import Separated, can_separate, require_overlap

__all__ = ["Optimum", "Problem", "first_step", "irls", "not_converged", "posed", "weighted", "without_notices"]

MOST_STEPS = 200
MOST_HALVINGS = 40
ROUNDING = 1e-11  # A rise in the deviance by this share may be rounding.
_NEWTON_TOLERANCE = 1e-12  # Of the fall in the deviance that a last step promises. That step squares it.
_TOLERANCE = 1e-14  # Of the fall that is left after a last step with a sample's Hessian.
_FLAT = 1e-3  # A direction with this share of its starting curvature may separate the rows.
_SLOW = 0.5  # A step that promises more than this share of the last one calls for a new Hessian.
_SAMPLE = 30_000  # The fewest rows in a sample,
_SAMPLE_A_COLUMN = 400  # and the fewest for each column.
_SHRINKAGE = 0.1
_RUN = 256  # A sample takes runs of so many rows, which are quicker to copy than single rows.


class Optimum(NamedTuple):
    predictor: LinearPredictor
    deviance: float
    hessian: Array  # Of half the deviance, in the problem's basis.


class _Point(NamedTuple):
    """The deviance, and the gradient and Hessian of minus half of it."""

    deviance: float
    size: float  # Σwη², against which rounding is judged.
    gradient: Array
    hessian: Array | None

    def merge(self, later: _Point) -> _Point:
        hessian = None if self.hessian is None or later.hessian is None else self.hessian + later.hessian
        return _Point(self.deviance + later.deviance, self.size + later.size, self.gradient + later.gradient, hessian)


@dataclass(frozen=True, eq=False)
class Problem:
    """A deviance to be minimised over the coefficients that the columns of `basis` span, from any start."""

    stream: RowStream
    family: Family
    basis: Array
    whitens: bool  # Whether the columns are so nearly dependent that each row is put in the basis before any sum.

    @cached_property
    def is_large(self) -> bool:
        return self.stream.count_rows() >= MANY_ROWS

    def at(self, predictor: LinearPredictor, with_hessian: bool) -> _Point:
        family, basis, whitens, compiled = self.family, self.basis, self.whitens, self.is_large
        coef, center = predictor.coef, predictor.center
        is_centred = whitens or predictor.is_far or (with_hessian and not compiled)

        def summarise(rows: Rows) -> _Point:
            X = rows.X.shifted(center) if is_centred else rows.X
            slope = slope_of(rows, family, X, coef, 0.0 if is_centred else -float(center @ coef), compiled)
            gradient, hessian = slope.gradient if is_centred else slope.gradient - center * slope.total, None
            if with_hessian and np.isfinite(slope.deviance):
                X = X if is_centred else X.shifted(center)
                hessian = to_float((Matrix.of(to_float(X @ basis)) if whitens else X).gram(slope.weights))
            return _Point(slope.deviance, slope.size, gradient, hessian)

        point = self.stream.reduce(summarise, _Point.merge)
        if not np.isfinite(point.deviance):
            return point
        hessian = point.hessian if whitens or point.hessian is None else basis.T @ point.hessian @ basis
        return _Point(point.deviance, point.size, point.gradient @ basis, hessian)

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
        predictor, point = start, self.at(start, hessian is None)
        if not np.isfinite(point.deviance):
            raise not_converged(self.family)
        promised_before, watches = 0.0, can_separate(self.family) and not to_infimum
        for _ in range(MOST_STEPS):
            is_newton = point.hessian is not None
            hessian = point.hessian if is_newton else hessian
            assert hessian is not None
            step = _solved(hessian, point.gradient)
            direction = replace(predictor, coef=self.basis @ step)
            promised = float(step @ point.gradient)
            is_flat = promised < _FLAT * (step @ step) * max(hessian.trace() / (len(step) or 1), 1)
            is_moving = watches and is_flat and require_overlap(self.stream, self.family, direction) > 1e-2
            rate = promised / promised_before if promised_before else 1.0
            left = promised * _TOLERANCE / _NEWTON_TOLERANCE if is_newton else promised * min(rate, 1)
            floor = 1e-12 if to_infimum and not self.family.has_dispersion else 1e-26 * point.size
            if left <= tolerance * point.deviance + floor and not is_moving:
                return Optimum(predictor.moved(direction), max(point.deviance - promised, 0), hessian)
            is_slow = is_moving or (promised_before > 0 and rate > _SLOW)
            needs_hessian = is_slow or (is_newton and not (self.is_large and promised < 0.02 * point.deviance))
            length = 1.0
            for _ in range(MOST_HALVINGS):
                trial = self.at(predictor.moved(direction, length), needs_hessian)
                if trial.deviance <= point.deviance * (1 + ROUNDING) + 1e-14 * point.size:
                    break
                length /= 2
            else:
                break
            if not needs_hessian:
                hessian = updated_hessian(hessian, length * step, point.gradient - trial.gradient)
            predictor, point, promised_before = predictor.moved(direction, length), trial, promised
        raise not_converged(self.family)


def not_converged(family: Family) -> LinealError:
    if family.link.name in ("log", "logit", "probit", "cloglog") and (family.link.name, family.bounds[1]) != ("log", 1):
        cause = "Some rows may be all but separated, or far from the others. Use fewer terms, or ridge with family=."
    else:
        cause = f"With link={family.link.name!r}, the best means may lie at the edge of their range. Use another link."
    return LinealError(f"The {family.name} fit did not converge. {cause}")


def first_step(stream: RowStream, family: Family, responses: Responses) -> Solution:
    """Least squares from each row's own starting mean. It settles which columns can be estimated."""
    mean = responses.mean
    return least_squares(stream.map(lambda rows: family.reweighted(rows, family.start(rows.response[0], mean))))[0]


def posed(stream: RowStream, family: Family, responses: Responses, first: Solution) -> tuple[Problem, LinearPredictor]:
    """The problem in the basis of the first step, and a start at which every mean is valid, if one can be found."""
    basis, start = to_float(first.r_inverse), LinearPredictor.of(first)
    problem = Problem(stream, family, basis, first.is_extended or _condition(basis) > 1e3)
    if not family.link.complement and stream.encoding.fixed.intercept:
        with np.errstate(all="ignore"):
            constant = np.eye(1, len(start.coef))[0] * family.link.predictor(np.float64(responses.mean))
        if not (family.is_canonical and family.link.name == "log"):
            other = replace(start, coef=constant)
            first_deviance, other_deviance = (problem.at(each, False).deviance for each in (start, other))
            start = other if np.isfinite(other_deviance) and not first_deviance <= other_deviance else start
    return problem, start


def irls(stream: RowStream, family: Family, responses: Responses) -> tuple[Problem, Optimum]:
    """The fit to a stream from `read_responses`. It raises `Separated` if no estimate exists."""
    if quickly := _from_few_rows(stream, family, responses) or _from_sample(stream, family, responses):
        return quickly
    problem, start = posed(stream, family, responses, first_step(stream, family, responses))
    return problem, problem.minimise(start)


@contextmanager
def without_notices(stream: RowStream) -> Iterator[None]:
    """Drop the notices that are left within the block."""
    notices = stream.design.notices
    count = len(notices)
    try:
        yield
    finally:
        del notices[count:]


def _from_few_rows(stream: RowStream, family: Family, responses: Responses) -> tuple[Problem, Optimum] | None:
    if stream.count_rows() * stream.encoding.fixed.width > MOST_CELLS or not has_one_optimum(family):
        return None
    batches: list[Rows] = stream.reduce(lambda rows: [rows], list.__add__)
    rows = Rows.join(batches)
    if (found := plain_newton(rows, family, responses.mean)) is None:
        return None
    predictor, basis, hessian = found
    deviance = weighted(family.deviance(rows.response[0], predictor(rows)), rows.total_weights).sum()
    return Problem(stream, family, basis, whitens=False), Optimum(predictor, float(deviance), hessian)


def _from_sample(stream: RowStream, family: Family, responses: Responses) -> tuple[Problem, Optimum] | None:
    """The fit from a sample's start and Hessian; None if the rows are few, or the sample lacks an estimate."""
    count = stream.count_rows()
    every = min(count // max(_SAMPLE, _SAMPLE_A_COLUMN * stream.encoding.fixed.vector_counts[0]), 2**20) | 1
    if every < 5:
        return None

    def sampled(rows: Rows) -> list[Rows]:
        return [rows.take((rows.position // _RUN) % every == 0)]

    with without_notices(stream), suppress(Separated, LinealError):
        batches = stream.reduce(sampled, list.__add__)
        rows = Rows.join(batches)
        if len(rows.X.index):  # A rare level may be separated in the sample, unless its responses are shrunk a little.
            rows = replace(rows, observed=rows.response + _SHRINKAGE * (responses.mean - rows.response))
        sample = stream.holding(rows)
        first = first_step(sample, family, responses)
        if not first.estimable.all():
            return None
        problem, start = posed(sample, family, responses, first)
        pilot = problem.minimise(start, tolerance=1e-6)
        problem = replace(problem, stream=stream, basis=problem.basis / np.sqrt(every))
        if len(rows.X.index):  # The sample says too little of rare levels for its Hessian to serve.
            return problem, problem.minimise(_with_levels_adjusted(problem, pilot.predictor))
        return problem, problem.minimise(pilot.predictor, pilot.hessian)
    return None


def _with_levels_adjusted(problem: Problem, start: LinearPredictor) -> LinearPredictor:
    """Move each level of a large factor as if it alone were free.

    Through a log link, Newton's step would send a rare level far past its optimum, and take many passes to return.
    """
    family, coef, constant, compiled = problem.family, start.coef, -float(start.center @ start.coef), problem.is_large

    def summarise(rows: Rows) -> Array:
        X = rows.X
        slope = slope_of(rows, family, X, coef, constant, compiled)
        slots = zip(to_float(X.vectors)[len(X.places) :], X.index, strict=True)
        diagonal = sum((np.bincount(at, slope.weights * x * x, X.width) for x, at in slots), np.zeros(X.width))
        return np.array([slope.gradient, diagonal])

    gradient, diagonal = problem.stream.reduce(summarise, lambda a, b: a + b)
    step = np.log1p(np.maximum(gradient / np.where(diagonal > 0, diagonal, np.inf), -0.95))
    return replace(start, coef=coef + step)


def _condition(basis: Array) -> float:
    """About how nearly dependent the centred columns are, whatever their units."""
    lengths = np.linalg.norm(basis, axis=1)
    pivots = np.abs(basis[lengths > 0].diagonal()) / lengths[lengths > 0]
    return float(1 / pivots.min(initial=1).clip(1e-300))


def _solved(hessian: Array, gradient: Array) -> Array:
    """H⁻¹g, with just enough added to H's diagonal to outweigh its rounding."""
    hessian = hessian.copy()
    hessian.flat[:: len(hessian) + 1] += 1e-15 * hessian.trace() + 1e-300
    return np.asarray(np.linalg.solve(hessian, gradient))


def updated_hessian(hessian: Array, step: Array, change: Array) -> Array:
    """The nearest Hessian that accounts for the `change` in the gradient over a step."""
    predicted = hessian @ step
    if step @ change <= 0:
        return hessian
    return hessian + np.outer(change, change / (step @ change)) - np.outer(predicted, predicted / (step @ predicted))
