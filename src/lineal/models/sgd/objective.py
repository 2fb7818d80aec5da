"""What gradient descent minimises, and the passes that measure it and that step over the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from lineal.models.sgd.coordinates import ColumnSummary, Preconditioner
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.rows import Rows

S = TypeVar("S")

_MOST_HELD_CELLS = 2**21


class Loss(NamedTuple):
    """Half the squared residual; or with `tau` the check loss, its corner rounded within ±`reach`."""

    tau: float | None = None
    reach: float = np.inf

    @property
    def score(self) -> tuple[float, float, float]:
        """The derivative is slope·clip(r, ±reach) + tilt; these are the reach, slope and tilt."""
        return (np.inf, 1.0, 0.0) if self.tau is None else (self.reach, 0.5 / self.reach, self.tau - 0.5)


class Sums(NamedTuple):
    """Weighted sums over rows at some coefficients."""

    loss: float  # Not rounded.
    gradient: Array  # By column of X - shift.
    curvature: float = 0.0  # The loss's second derivative.
    slack: float = 0.0  # The duality gap that rounding the corner leaves.

    @staticmethod
    def of(rows: Rows, loss: Loss, shift: Array, level: float, centred: Array) -> Sums:
        X, (reach, slope, tilt) = rows.X.shifted(shift), loss.score
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        r = rows.y[0] - level - to_float(X @ centred)
        if loss.tau is None:
            return Sums(float(weights @ r**2) / 2, X.transposed_times(-weights * r), float(weights.sum()))
        near = np.clip(r, -reach, reach)
        return Sums(
            float(weights @ (np.abs(r) / 2 + tilt * r)),
            X.transposed_times(-weights * (slope * near + tilt)),
            slope * float(weights @ (np.abs(r) < reach)),
            float(weights @ (np.abs(near) * (0.5 - slope * np.abs(near)))),
        )

    def merge(self, other: Sums) -> Sums:
        return Sums._make(a + b for a, b in zip(self, other, strict=True))  # type: ignore[operator]


@dataclass(frozen=True, eq=False)
class Past:
    """Rows that are gone, as the quadratic that their loss follows near the coefficients fitted to them."""

    centred: Array
    sums: Sums
    hessian: Array  # Or only its diagonal.
    weight: float

    def at(self, centred: Array) -> Sums:
        step = centred - self.centred
        change = self.hessian @ step if self.hessian.ndim == 2 else self.hessian * step
        loss = self.sums.loss + float(step @ (self.sums.gradient + change / 2))
        return Sums(max(loss, 0.0), self.sums.gradient + change, self.sums.curvature)


class Point(NamedTuple):
    """`value` and `gradient` are of the penalised loss for each unit of weight, in the steps' coordinates."""

    beta: Array
    value: float
    gradient: Array
    sums: Sums


class Objective:
    """The mean loss plus ½ Σ ridgeⱼ βⱼ². A small table is read once, and stepped over as one batch."""

    def __init__(
        self, design: Design, columns: ColumnSummary, space: Preconditioner, ridge: Array, past: Past | None
    ) -> None:
        self.design, self.columns, self.space, self.past = design, columns, space, past
        self.weight, self.pull = columns.margins.weight, space.diagonal(ridge)
        self.past_share = past.weight / self.weight if past else 0.0
        self.mean_weight = self.weight / columns.margins.rows
        small = design.tally.used * (space.whole + 8) <= _MOST_HELD_CELLS
        self.held = design.collect() if small else None
        self._steppable = None if self.held is None else steppable(self.held, space, self.mean_weight)

    def at(self, beta: Array, loss: Loss) -> Point:
        shift, level, centred = self.space.shift, self.space.level, to_float(self.space.centred(beta))

        def summarise(rows: Rows) -> Sums:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller reports divergence.
                return Sums.of(rows, loss, shift, level, centred)

        sums = self.design.reduce(summarise, Sums.merge) if self.held is None else summarise(self.held)
        return self.point(beta, sums.merge(self.past.at(centred)) if self.past else sums)

    def point(self, beta: Array, sums: Sums, gradient: Array | None = None) -> Point:
        gradient = self.space.gradient(sums.gradient) / self.weight if gradient is None else gradient
        pull = self.pull * beta
        return Point(beta, sums.loss / self.weight + float(pull @ beta) / 2, gradient + pull, sums)

    def reduce(self, step: Callable[[Steppable], S], merge: Callable[[S, S], S]) -> S:
        """`step` of each batch, wherever the batch is."""
        if self._steppable is not None:
            return step(self._steppable)
        space, mean_weight = self.space, self.mean_weight
        return self.design.reduce(lambda rows: step(steppable(rows, space, mean_weight)), merge)


Steppable = tuple[Array, Array, Codes, Array, Array]


def steppable(rows: Rows, space: Preconditioner, mean_weight: float) -> Steppable:
    """The rows as `descend` takes them."""
    weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
    return *space.rows(rows.X), rows.y[0] - space.level, weights / mean_weight


@lru_cache(maxsize=4)
def visiting_order(rows: int, shuffle: bool, seed: int, epoch: int) -> Codes:
    """An epoch's batches of one length share an order: shuffling costs a quarter as much as the steps."""
    return np.random.default_rng([seed, epoch]).permutation(rows) if shuffle else np.arange(rows)


class Descent(NamedTuple):
    """Where a run ended."""

    point: Point
    losses: list[float]  # At the start, then after each epoch.
    converged: bool
    rate: float
    last: Array  # The last step's end, from which a later run goes on.
    steps: int = 0  # How many steps `point` is the mean of.
