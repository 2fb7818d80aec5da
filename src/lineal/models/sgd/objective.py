"""What gradient descent minimises, and the passes that measure it and that step over the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from lineal.models.sgd.coordinates import ColumnSummary, Preconditioner
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.descent import descend
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream

S = TypeVar("S")

_OTHER_NUMBERS = 8  # About how many a row holds beside its coordinates.


class Loss(NamedTuple):
    """Half the squared residual; or with `tau` the check loss, its corner rounded within ±`reach`."""

    tau: float | None = None
    reach: float = np.inf

    @property
    def score(self) -> tuple[float, float, float]:
        """The derivative is slope·clip(r, ±reach) + tilt; these are the reach, slope and tilt."""
        return (np.inf, 1.0, 0.0) if self.tau is None else (self.reach, 0.5 / self.reach, self.tau - 0.5)


class LossSums(NamedTuple):
    """Weighted sums over rows at some coefficients."""

    loss: float  # Not rounded.
    gradient: Array  # By column of X - x_center.
    curvature: float = 0.0  # The loss's second derivative.
    duality_gap: float = 0.0  # The duality gap that rounding the corner leaves.

    @staticmethod
    def of(rows: Rows, loss: Loss, x_center: Array, y_center: float, coef: Array) -> LossSums:
        X = rows.X.shifted(x_center)
        reach, slope, tilt = loss.score
        weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        r = rows.y[0] - y_center - to_float(X @ coef)
        if loss.tau is None:
            return LossSums(float(weights @ r**2) / 2, X.transposed_times(-weights * r), float(weights.sum()))
        near = np.clip(r, -reach, reach)
        return LossSums(
            loss=float(weights @ (np.abs(r) / 2 + tilt * r)),
            gradient=X.transposed_times(-weights * (slope * near + tilt)),
            curvature=slope * float(weights @ (np.abs(r) < reach)),
            duality_gap=float(weights @ (np.abs(near) * (0.5 - slope * np.abs(near)))),
        )

    def merge(self, other: LossSums) -> LossSums:
        return LossSums._make(a + b for a, b in zip(self, other, strict=True))  # type: ignore[operator]


@dataclass(frozen=True, eq=False)
class EarlierRows:
    """Rows that are gone, as the quadratic that their loss follows near the coefficients fitted to them."""

    coef: Array
    sums: LossSums
    hessian: Array  # Or only its diagonal.
    weight: float

    def at(self, coef: Array) -> LossSums:
        step = coef - self.coef
        change = self.hessian @ step if self.hessian.ndim == 2 else self.hessian * step
        loss = self.sums.loss + float(step @ (self.sums.gradient + change / 2))
        return LossSums(max(loss, 0.0), self.sums.gradient + change, self.sums.curvature)


class Iterate(NamedTuple):
    """One β on the way down. `value` and `gradient` are of the penalised mean loss, in the steps' coordinates."""

    beta: Array
    value: float
    gradient: Array
    sums: LossSums


class Objective:
    """The mean loss plus ½ Σ ridgeⱼ βⱼ². A small table is read once, and stepped over as one batch."""

    def __init__(
        self,
        stream: RowStream,
        columns: ColumnSummary,
        space: Preconditioner,
        ridge: Array,
        earlier: EarlierRows | None,
    ) -> None:
        self.columns = columns
        self.space = space
        self.earlier = earlier
        self.weight = columns.mean_variance.weight
        self.ridge = space.diagonal(ridge)
        self.earlier_share = earlier.weight / self.weight if earlier else 0.0
        self.mean_weight = self.weight / columns.mean_variance.rows
        self.stream = stream
        self.small_rows: Rows | None = None
        self.small: Steppable | None = None  # A small table is put in the steps' coordinates only once.
        if stream.is_small_at(space.whole + _OTHER_NUMBERS):
            self.small_rows = rows = stream.collect()
            self.stream = stream.holding(rows)
            self.small = steppable(rows, space, self.mean_weight)

    def at(self, beta: Array, loss: Loss) -> Iterate:
        """Measure the loss and its gradient, in one pass."""
        x_center, y_center = self.space.x_center, self.space.y_center
        coef = to_float(self.space.coef(beta))

        def summarise(rows: Rows) -> LossSums:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller reports divergence.
                return LossSums.of(rows, loss, x_center, y_center, coef)

        sums = self.stream.reduce(summarise, LossSums.merge)
        return self.point(beta, sums.merge(self.earlier.at(coef)) if self.earlier else sums)

    def point(self, beta: Array, sums: LossSums, gradient: Array | None = None) -> Iterate:
        """Add the penalty to these sums. Give the loss's `gradient` in the steps' coordinates if it is known."""
        if gradient is None:
            gradient = self.space.gradient(sums.gradient) / self.weight
        shrinkage = self.ridge * beta
        return Iterate(beta, sums.loss / self.weight + float(shrinkage @ beta) / 2, gradient + shrinkage, sums)

    def reduce(self, step: Callable[[Steppable], S], merge: Callable[[S, S], S]) -> S:
        """Run `step` on each batch, wherever the batch is, and merge the results."""
        if self.small is not None:
            return step(self.small)
        space, mean_weight = self.space, self.mean_weight
        return self.stream.reduce(lambda rows: step(steppable(rows, space, mean_weight)), merge)


class Steppable(NamedTuple):
    """A batch as `descend` takes it, with a row for each row."""

    whole: Array  # The coordinates that every row has.
    values: Array  # The others' values,
    places: Codes  # and which coordinates those are.
    y: Array
    weights: Array


def steppable(rows: Rows, space: Preconditioner, mean_weight: float) -> Steppable:
    weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
    return Steppable(*space.rows(rows.X), rows.y[0] - space.y_center, weights / mean_weight)


class StepRule(NamedTuple):
    """How `descend` steps. Its docstring has the equation."""

    rate: float
    batch: int
    correction: float  # 1 for variance-reduced steps, and 0 for plain ones.
    most: float  # No row moves its fit by more than so many residuals.
    skipped: int  # The first steps, which are left out of the average.


def take_steps(
    rows: Steppable, order: Codes, loss: Loss, rule: StepRule, anchor: Array, drift: Array, ridge: Array, start: Array
) -> tuple[Array, Array, int]:
    """Call `descend` with plain tuples, since its compiled code is cached by the types of its arguments."""
    return descend(rows[:], order, loss.score, rule[:], anchor, drift, ridge, start)


@lru_cache(maxsize=4)
def visiting_order(rows: int, shuffle: bool, seed: int, epoch: int) -> Codes:
    """An epoch's batches of one length share an order: shuffling costs a quarter as much as the steps."""
    return np.random.default_rng([seed, epoch]).permutation(rows) if shuffle else np.arange(rows)


class Descent(NamedTuple):
    """Where a run ended."""

    point: Iterate
    losses: list[float]  # At the start, then after each epoch.
    converged: bool
    rate: float
    last: Array  # The last step's end, from which a later run goes on.
    steps: int = 0  # How many steps `point` is the mean of.
