"""Separation: a direction in which the likelihood rises for ever, so that no estimate exists.

Along it, some rows' means go to the bound at which their responses lie, and no other row's mean moves (Albert and
Anderson 1984). Newton's steps settle into that direction, so a step that keeps its length is checked for being one.
"""

from __future__ import annotations

import numpy as np

from lineal.numerics.arrays import Array
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.families import Family
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.responses import subset

MOVES = 1e-3  # A row is separated if a step moves its η by more than this,
STILL = 1e-7  # while no row's η moves the wrong way by more than this.


class Separated(Exception):
    """No estimate exists. `rows_left` are those that the `direction` leaves as they are."""

    def __init__(self, direction: LinearPredictor, rows_left: float) -> None:
        super().__init__()
        self.direction, self.rows_left = direction, rows_left


def can_separate(family: Family) -> bool:
    """Whether the link sends a bound of the mean, at which a response can lie, to infinity."""
    return family.link.name in ("log", "logit", "probit", "cloglog") and bool(family.allows(np.zeros(1))[0])


def pull(family: Family, y: Array) -> Array:
    """The way in which each row would have η go without limit: -1, 1, or 0 for neither."""
    return (y == 1) * float(family.link.complement is not None) - (y <= 0)


def require_overlap(stream: RowStream, family: Family, direction: LinearPredictor) -> float:
    """Raise `Separated` if this direction separates some rows. Otherwise return the most that it moves an η."""

    def summarise(rows: Rows) -> Array:
        change, way = direction.without_offset(rows), pull(family, rows.response[0])
        size = np.abs(change)
        return np.array([np.where(way == 0, size, -way * change).max(), size.max(), (size <= MOVES).sum()])

    against, most, left = stream.reduce(summarise, lambda a, b: np.append(np.maximum(a, b)[:2], a[2] + b[2]))
    if against <= STILL and most > MOVES:
        raise Separated(direction, left)
    return float(most)


def without_separated(stream: RowStream, direction: LinearPredictor) -> RowStream:
    return stream.flat_map(lambda rows: [subset(rows, np.abs(direction.without_offset(rows)) <= MOVES)]).cached()
