"""Iteratively reweighted least squares with absorbed factors (Correia, Guimarães and Zylkin 2020).

A step demeans every column at the working weights, which is costly. So cheap passes, which sum only the gradient, first
come as near to the optimum as they quickly can. Where the levels are well connected, one full step then confirms it.
"""

from __future__ import annotations

import copy
import operator
from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.absorbed import solve_within
from lineal.solvers.families import Family
from lineal.solvers.irls import MOST_HALVINGS, MOST_STEPS, ROUNDING, not_converged, weighted
from lineal.solvers.moments import Moments
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.rank import orthonormal_basis
from lineal.solvers.responses import Responses
from lineal.solvers.separation import MOVES, can_separate, pull, require_overlap
from lineal.solvers.solution import Solution
from lineal.solvers.within import Within

_TOLERANCE = 1e-14  # Of the fall in the deviance that a full step may promise at the optimum.
_MOST_CHEAP_PASSES = 60
_MEMORY = 8  # How many earlier steps shape a cheap one.


class WithinStep(NamedTuple):
    """The regression of one full step, and where it leads."""

    within: Within
    solution: Solution
    moments: Moments
    total_squares: Array
    predictor: LinearPredictor


class Informative(NamedTuple):
    """The rows that are left once levels with no finite effect are set aside, with their groupings numbered anew."""

    stream: RowStream
    kept: dict[str, Mask]  # For each grouping, the levels that have rows left.
    n: float


def informative(stream: RowStream, family: Family) -> Informative:
    """Set aside each level whose responses all lie at one bound, again and again until there is none."""
    design = stream.design
    absorbed = [node.text for node in stream.encoding.absorbed]
    sizes = {text: len(design.reader.levels[text]) for text in (*absorbed, *design.groups("cluster"))}
    kept = {text: np.ones(size, dtype=bool) for text, size in sizes.items()}
    separates = can_separate(family)

    def of_kept(rows: Rows) -> Rows:
        masks = [kept[text].take(rows.groups[text]) for text in absorbed if not kept[text].all()]
        return rows.take(np.logical_and.reduce(masks)) if masks else rows

    def summarise(rows: Rows) -> tuple[float, list[Codes]]:
        rows = of_kept(rows)
        way = pull(family, rows.response[0]).astype(np.intp) + 1 if separates else 1
        return rows.n, [np.bincount(3 * rows.groups[text] + way, minlength=3 * size) for text, size in sizes.items()]

    while True:
        n, tallies = stream.reduce(summarise, lambda a, b: (a[0] + b[0], list(map(operator.add, a[1], b[1]))))
        if not n:
            raise LinealError("The response does not vary within the absorbed levels, so no estimate exists.")
        left = {text: tally.reshape(-1, 3).T > 0 for text, tally in zip(sizes, tallies, strict=True)}
        mixed = {text: left[text][1] | (left[text][0] & left[text][2]) for text in absorbed}
        present = {text: each.any(axis=0) for text, each in left.items()}
        if all((mixed[text] == present[text]).all() for text in absorbed):
            break
        kept |= mixed
    if all(each.all() for each in present.values()):
        return Informative(stream, present, n)
    codes = {text: np.cumsum(each) - 1 for text, each in present.items() if not each.all()}

    def renumbered(rows: Rows) -> list[Rows]:
        rows = of_kept(rows)
        return [replace(rows, groups={**rows.groups, **{t: new.take(rows.groups[t]) for t, new in codes.items()}})]

    return Informative(_with_levels(stream.flat_map(renumbered).cached(), design, present), present, n)


def _with_levels(stream: RowStream, design: Design, present: dict[str, Mask]) -> RowStream:
    """The stream as one whose design knows only the `present` levels of these groupings."""
    levels = dict(design.reader.levels)
    for text, each in present.items():
        levels[text] = replace(levels[text], values=levels[text].values.gather(np.flatnonzero(each)))
    narrowed = copy.copy(design)
    narrowed.reader = replace(design.reader, levels=levels)
    return stream.described_by(narrowed)


def irls_absorbed(
    stream: RowStream, family: Family, responses: Responses, start: LinearPredictor | None = None
) -> WithinStep:
    """The last step of the fit to `informative` rows. It raises `Separated` if no estimate exists."""
    predictor = _approach(stream, family, start or _constant(stream, family, responses))
    within, deviance = None, None
    for _ in range(MOST_STEPS):
        step = _full_step(stream, family, predictor, within)
        within, direction = step.within, step.predictor.moved(predictor, -1)
        deviance, promised, size, most = _promise(stream, family, predictor, direction)
        if most > MOVES and can_separate(family):
            require_overlap(stream, family, direction)
        is_moving = most > 1e-2 and can_separate(family)
        if promised <= _TOLERANCE * deviance + 1e-22 * size and not is_moving:
            return step
        for _ in range(MOST_HALVINGS):
            if _deviance(stream, family, predictor.moved(direction)) <= deviance * (1 + ROUNDING) + 1e-14 * size:
                break
            direction = direction.moved(direction, -0.5)
        else:
            break
        predictor = predictor.moved(direction)
    raise not_converged(family)


def _full_step(stream: RowStream, family: Family, predictor: LinearPredictor, start: Within | None) -> WithinStep:
    within = Within(stream.map(lambda rows: family.reweighted(rows, predictor(rows))).cached(), start)
    solution, moments, total_squares = solve_within(within)
    effects = {text: table[:, 0] for text, table in within.effects(to_float(solution.coef)).tables.items()}
    return WithinStep(within, solution, moments, total_squares, LinearPredictor.of(solution, effects))


def _deviance(stream: RowStream, family: Family, predictor: LinearPredictor) -> float:
    def summarise(rows: Rows) -> float:
        with np.errstate(all="ignore"):
            return float(weighted(family.deviance(rows.response[0], predictor(rows)), rows.total_weights).sum())

    return stream.reduce(summarise, operator.add)


def _promise(stream: RowStream, family: Family, predictor: LinearPredictor, direction: LinearPredictor) -> Array:
    """The deviance, the fall in it that a step promises, Σwη², and the most that the step moves an η."""

    def summarise(rows: Rows) -> Array:
        y, eta, change = rows.response[0], predictor(rows), direction.without_offset(rows)
        weights = weighted(family.working(y, eta).weights, rows.total_weights)
        deviance = weighted(family.deviance(y, eta), rows.total_weights).sum()
        return np.array([deviance, weights @ change**2, weights @ eta**2, np.abs(change).max()])

    return stream.reduce(summarise, lambda a, b: np.append((a + b)[:3], max(a[3], b[3])))


def _constant(stream: RowStream, family: Family, responses: Responses) -> LinearPredictor:
    """The predictor that gives about the mean response to every row."""
    levels, width = stream.design.reader.levels, stream.encoding.fixed.width
    effects = {node.text: np.zeros(len(levels[node.text])) for node in stream.encoding.absorbed}
    constant = family.start(np.array([responses.mean]), responses.mean)[0]
    if stream.encoding.formula.offsets:
        total, rows = stream.reduce(lambda rows: np.array([np.sum(np.asarray(rows.offset)), len(rows)]), operator.add)
        constant -= total / rows
    next(iter(effects.values()))[:] = constant
    return LinearPredictor(np.zeros(width), np.zeros(width), effects)


def _approach(stream: RowStream, family: Family, start: LinearPredictor) -> LinearPredictor:
    """Lower the deviance by limited-memory BFGS, scaled by each level's working weight and by the slopes' Hessian."""
    texts, width = list(start.effects), len(start.coef)
    ends = np.cumsum([width, *map(len, start.effects.values())])

    def unpacked(vector: Array, center: Array) -> LinearPredictor:
        coef, *effects = np.split(vector, ends[:-1])
        return LinearPredictor(coef, center, dict(zip(texts, effects, strict=True)))

    def at(predictor: LinearPredictor, rescales: bool) -> tuple[float, Array, Array | None, Moments | None]:
        def summarise(rows: Rows) -> tuple[float, Array, Array | None, Moments | None]:
            with np.errstate(all="ignore"):
                y, eta, prior = rows.response[0], predictor(rows), rows.total_weights
                working = family.working(y, eta)
                score = weighted(working.score, prior)

                def by_level(values: Array) -> list[Any]:
                    return [np.bincount(rows.groups[t], values, len(each)) for t, each in predictor.effects.items()]

                slopes = rows.X.transposed_times(score) - predictor.center * score.sum()
                deviance = float(weighted(family.deviance(y, eta), prior).sum())
                gradient = np.concatenate([slopes, *by_level(score)])
                if not rescales:
                    return deviance, gradient, None, None
                # A level whose mean is far too low would overshoot at its working weight alone.
                weights = working.weights * np.maximum(1 + working.residual / 2, 1) if is_log else working.weights
                diagonal = np.concatenate(by_level(weighted(weights, prior)))
                return deviance, gradient, diagonal, Moments.of(rows.reweighted(working.weights))

        return stream.reduce(summarise, _merged)

    is_log = family.link.name == "log"
    vector, center = np.concatenate([start.coef, *start.effects.values()]), start.center
    deviance, gradient, diagonal, moments = at(start, True)
    if not np.isfinite(deviance):
        raise not_converged(family)
    assert moments is not None
    center = moments.mean[1 : width + 1]
    vector[width : ends[1]] += center @ start.coef
    gradient[:width] -= center * gradient[width : ends[1]].sum()
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    for passes in range(_MOST_CHEAP_PASSES):
        if diagonal is not None and moments is not None:
            basis = orthonormal_basis(moments.scatter[1 : width + 1, 1 : width + 1], least=1e-8)
            inverse = 1 / np.maximum(diagonal, 1e-300)
            history.clear()
        step = _two_loops(gradient, history, basis, inverse, 1 / len(texts))
        promised = float(step @ gradient)
        if not promised > 0.01 * _TOLERANCE * deviance:
            break
        rescales = promised > 0.02 * deviance and passes < 12
        for _ in range(MOST_HALVINGS):
            trial = at(unpacked(vector + step, center), rescales)
            if trial[0] <= deviance * (1 + ROUNDING):
                break
            step /= 2
        else:
            break
        if step @ (change := gradient - trial[1]) > 0:
            history.append((step, change))
        vector = vector + step
        deviance, gradient, diagonal, moments = trial
    vector[width : ends[1]] -= center @ vector[:width]
    return unpacked(vector, np.zeros(width))


def _merged(
    a: tuple[float, Array, Array | None, Moments | None], b: tuple[float, Array, Array | None, Moments | None]
) -> tuple[float, Array, Array | None, Moments | None]:
    if a[2] is None or b[2] is None or a[3] is None or b[3] is None:
        return a[0] + b[0], a[1] + b[1], None, None
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3].merge(b[3])


def _two_loops(
    gradient: Array, history: deque[tuple[Array, Array]], basis: Array, inverse: Array, first: float
) -> Array:
    """The step of limited-memory BFGS (Nocedal and Wright 2006, algorithm 7.4). `first` scales one with no history."""

    def scaled(vector: Array) -> Array:
        return np.concatenate([basis @ (vector[: len(basis)] @ basis), inverse * vector[len(basis) :]])

    step, shares = gradient.copy(), []
    for moved, change in reversed(history):
        shares.append(moved @ step / (moved @ change))
        step -= shares[-1] * change
    step = scaled(step)
    if not history:
        return step * first
    moved, change = history[-1]
    step *= moved @ change / (change @ scaled(change))
    for (moved, change), share in zip(history, reversed(shares), strict=True):
        step += (share - change @ step / (moved @ change)) * moved
    return step
