"""Separation: a direction in which the likelihood rises for ever, so that no estimate exists.

Along it, some rows' means go to the bound at which their responses lie, and no other row's mean moves (Albert and
Anderson 1984). Newton's steps settle into that direction, so a step that keeps its length is checked for being one.
"""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array, Mask
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.families import Family
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import subset

MOVES = 1e-3  # A row is separated if a step moves its η by more than this,
STILL = 1e-7  # while no row's η moves the wrong way by more than this.


class Separated(Exception):
    """No estimate exists. `rows_left` are those that the `direction` leaves as they are.

    With a `floor`, the direction is a fit that has gone far along it, and the separated rows are those at a bound whose
    scores have fallen below the floor.
    """

    def __init__(self, direction: LinearPredictor, rows_left: float, floor: float | None = None) -> None:
        super().__init__()
        self.direction, self.rows_left, self.floor = direction, rows_left, floor


def can_separate(family: Family) -> bool:
    """Whether the link sends a bound of the mean, at which a response can lie, to infinity."""
    return family.link.is_unitless and bool(family.allows(np.zeros(1))[0])


def side_of_bound(family: Family, y: Array) -> Array:
    """-1 or 1 where a response is at the bound that a falling or a rising η leads to, and otherwise 0."""
    side = np.zeros(y.shape)
    side -= y <= 0
    if family.link.complement:  # Only a link for probabilities sends an upper bound to infinity.
        side += y == 1
    return side


def require_overlap(stream: RowStream, family: Family, direction: LinearPredictor) -> float:
    """Raise `Separated` if this direction separates some rows. Otherwise return the most that it moves an η."""

    def summarise(rows: Rows) -> Array:
        change = direction.without_offset(rows)
        side = side_of_bound(family, rows.response[0])
        size = np.abs(change)
        return np.array([np.where(side == 0, size, -side * change).max(), size.max(), (size <= MOVES).sum()])

    against, most, left = stream.reduce(summarise, lambda a, b: np.append(np.maximum(a, b)[:2], a[2] + b[2]))
    if against <= STILL and most > MOVES:
        raise Separated(direction, left)
    return float(most)


def require_weight(stream: RowStream, family: Family, predictor: LinearPredictor, floor: float) -> None:
    """Raise `Separated` if some rows' means have all but reached their bounds, and so say nothing of the rest."""
    left, rows = stream.reduce(
        lambda rows: np.array([_is_left(rows, family, predictor, floor).sum(), len(rows)]), lambda a, b: a + b
    )
    if left < rows:
        raise Separated(predictor, left, floor)


def without_separated(stream: RowStream, family: Family, found: Separated) -> RowStream:
    """The cached stream of the rows that are not separated."""
    direction, floor = found.direction, found.floor
    return stream.flat_map(lambda rows: [subset(rows, _is_left(rows, family, direction, floor))]).cached()


def _is_left(rows: Rows, family: Family, direction: LinearPredictor, floor: float | None) -> Mask:
    if floor is None:
        return np.abs(direction.without_offset(rows)) <= MOVES
    y = rows.response[0]
    return (side_of_bound(family, y) == 0) | (np.abs(family.working(y, direction(rows)).score) > floor)
