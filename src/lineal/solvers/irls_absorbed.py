"""Iteratively reweighted least squares with absorbed factors (Correia, Guimarães and Zylkin 2020).

A step demeans every column at the working weights, which is costly. So cheap passes, which sum only the gradient, first
come as near to the optimum as they quickly can. Where the levels are well connected, one full step then confirms it.
"""

from __future__ import annotations

import copy
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.crossed import TOLERANCE
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.absorbed import solve_within
from lineal.solvers.absorbed_start import near_optimum
from lineal.solvers.deviance import MOST_STEPS, Deviance, halve_step, not_converged, total_deviance, weighted
from lineal.solvers.families import Family
from lineal.solvers.moments import Moments
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import Responses
from lineal.solvers.separation import MOVES, can_separate, require_overlap, require_weight, side_of_bound
from lineal.solvers.solution import Solution
from lineal.solvers.within import Within

_FIRST_DEMEANING = 1e-9  # On many rows the first full step is usually the last, and needs no more.
_NEARLY = 1e-10  # Once a step expects only this share of the deviance,
_FLOOR = 1e-6  # a row at a bound is separated if its score is this share of the mean deviance.
_TOLERANCE = 1e-14  # Of the fall in the deviance that a full step may expect at the optimum.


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
        side = side_of_bound(family, rows.response[0]).astype(np.intp) + 1 if separates else 1
        return rows.n, [np.bincount(3 * rows.groups[text] + side, minlength=3 * size) for text, size in sizes.items()]

    while True:
        n, tallies = stream.reduce(summarise, lambda a, b: (a[0] + b[0], list(map(operator.add, a[1], b[1]))))
        if not n:
            raise LinealError("The response does not vary within the absorbed levels, so no estimate exists.")
        # Whether each level has a response at the lower bound, between the bounds, and at the upper bound.
        has = {text: tally.reshape(-1, 3).T > 0 for text, tally in zip(sizes, tallies, strict=True)}
        mixed = {text: has[text][1] | (has[text][0] & has[text][2]) for text in absorbed}
        present = {text: each.any(axis=0) for text, each in has.items()}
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
    predictor = near_optimum(stream, family, start or _constant(stream, family, responses))
    within = None
    for _ in range(MOST_STEPS):
        step = _full_step(stream, family, predictor, within)
        within = step.within
        direction = step.predictor.moved(predictor, -1)
        deviance, decrement, size, most = _measure(stream, family, predictor, direction)
        if most > MOVES and can_separate(family):
            require_overlap(stream, family, direction)
        is_moving = most > 1e-2 and can_separate(family)
        if is_moving and decrement < _NEARLY * deviance:  # Demeaning is too rough to show rows of so little weight.
            require_weight(stream, family, predictor, _FLOOR * deviance / stream.count_rows())
        if decrement <= _TOLERANCE * deviance + 1e-22 * size and not is_moving:
            return step
        found = halve_step(
            lambda t: Deviance(total_deviance(stream, family, predictor.moved(direction, t))),  # noqa: B023
            Deviance(deviance, size),
        )
        if found is None:
            break
        predictor = predictor.moved(direction, found[0])
    raise not_converged(family)


def _full_step(stream: RowStream, family: Family, predictor: LinearPredictor, start: Within | None) -> WithinStep:
    """Regress the working response on X and the factors, at the working weights of `predictor`."""
    tolerance = _FIRST_DEMEANING if start is None and not stream.is_small else TOLERANCE
    within = Within(stream.map(lambda rows: family.reweighted(rows, predictor(rows))).cached(), start, tolerance)
    solution, moments, total_squares = solve_within(within)
    effects = {text: table[:, 0] for text, table in within.effects(to_float(solution.coef)).tables.items()}
    return WithinStep(within, solution, moments, total_squares, LinearPredictor.of(solution, effects))


def _measure(stream: RowStream, family: Family, predictor: LinearPredictor, direction: LinearPredictor) -> Array:
    """The deviance, the fall in it that a step expects, Σwη², and the most that the step moves an η."""

    def summarise(rows: Rows) -> Array:
        y = rows.response[0]
        eta = predictor(rows)
        change = direction.without_offset(rows)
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
