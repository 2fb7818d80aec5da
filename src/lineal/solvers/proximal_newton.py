"""The path of a penalised generalised model: the least deviance/2Σw + λ Σⱼ (l1ⱼ |βⱼ| + l2ⱼ βⱼ²/2), as λ falls.

It is the proximal Newton method of Lee, Sun and Saunders (2014), with each λ started from the one before. A Hessian
serves many steps, with the updates of Broyden, Fletcher, Goldfarb and Shanno, until a new one would cost less than
the steps that it saves. A search is a generator, which yields the point at which it needs the deviance. So `together`
can answer the searches of all splits with one pass over the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from lineal.errors import LinealError, listed
from lineal.numerics.arrays import Array
from lineal.runtime.threads import in_parallel
from lineal.solvers.data import Path
from lineal.solvers.deviance import MOST_HALVINGS, MOST_STEPS, advice_on_link
from lineal.solvers.elastic_net import LOOSE, TIGHT
from lineal.solvers.families import Family
from lineal.solvers.irls import updated_hessian
from lineal.solvers.newton_steps import NewtonStep, Point, WideSteps, step_by_hessian
from lineal.solvers.separation import can_separate
from lineal.solvers.split_deviance import Probe, SplitRows, Sums
from lineal.solvers.working_set import Penalty

Search: TypeAlias = Generator[Probe, Sums, None]

_ALONG_PATH, _REPORTED = 1e-7, 1e-20  # The Newton decrement of a last step, as a share of the objective.
_NEXT = 2e-9  # Along the path, a step is also the last if the next one's decrement would be so small.
_ROUNDING = 1e-11  # A rise in the objective by this share may be rounding.
_FLAT, _MOVING = 1e-10, 1e-3  # Steps so short that still move a free coefficient so far are a sign of separation.
_LEAST_RATIO = 1e-4  # A step that shrank by more than this may have been lucky.
_SLOW = 0.3  # A decrement above this share of the last one calls for a new Hessian.
_WORTH_THREADS = 64  # Columns.


class Descent:
    """The fits of one split. `penalty` is on its columns of unit variance, without the intercept."""

    def __init__(self, rows: SplitRows, split: int, family: Family, penalty: Penalty) -> None:
        self.rows = rows
        self.split = split
        self.family = family
        scaling, self.weight, self.refill = rows.training[split]
        first = int(rows.intercept)
        self.scale = np.concatenate([np.ones(first), scaling.scale])
        costs = np.zeros((4, len(self.scale)))
        costs[0, first:], costs[1, first:], costs[2:, first:] = penalty.l1, penalty.l2, penalty.sign_constraints
        self.penalty = Penalty(costs[0], costs[1], costs[2:])
        self.solutions: list[Path] = []  # One for each λ so far.
        self.wide = None
        if rows.table and rows.batches:
            batch = rows.batches[0]
            if self.refill:
                batch = replace(batch, X=self.refill.applied(batch.X))
            self.wide = WideSteps(batch, rows.table.rows, rows.intercept, self.scale, self.penalty)
        n, p = rows.stream.count_rows(), len(self.scale)
        self.hessian_cost = n * p * (p + 60) / (n * (6 * p + 500) + 7e6)  # Counted in steps.
        self.extra_steps = 0  # Those beyond one for each λ, since the Hessian was formed.
        self.contraction = (1.0, 1.0)  # The decrement of the last step but one, and the last one's ratio to it.
        self.point: Point
        self.hessian: Array | None  # Wide rows have none.

    def along(self, lambdas: Array, start: Array | Descent, *, is_reported: bool = False) -> Search:
        """Find a solution for each λ. One that `is_reported` meets the KKT conditions to about ten digits.

        It starts from coefficients, or without a pass from the last point of another descent on the same split.
        """
        if isinstance(start, Descent):
            self.point, self.hessian = start.point, start.hessian
        else:
            beta = np.where(self._is_allowed(start), start * self.scale, 0.0)
            self.point = yield from self._evaluate(beta, with_hessian=True)
            self.hessian = self.point.hessian
        if not np.isfinite(self.point.loss):
            raise self._not_converged()
        self.least_scale = 1e-4 * self.point.loss
        for lam in lambdas:
            yield from self._minimise(lam, is_reported)

    def path(self, first: int = 0) -> Path:
        """The coefficients of the shifted columns in their own units, from the `first` λ on."""
        path = Path.joined(self.solutions[first:])
        if not self.refill:
            return path
        width = len(self.scale)
        return Path(np.arange(width), self.refill.original(path.dense(width))).part(0)

    def coef(self, step: int = -1) -> Array:
        """A coefficient for every column, at one λ."""
        return self.solutions[step].dense(len(self.scale))[:, 0]

    def cost(self, beta: Array, lam: float) -> float:
        """The value of the penalty."""
        return lam * float(self.penalty.l1 @ np.abs(beta) + self.penalty.l2 @ beta**2 / 2)

    def _minimise(self, lam: float, is_reported: bool) -> Search:
        tolerance = _REPORTED if is_reported else _ALONG_PATH
        before = np.inf  # The decrement of the step before.
        flat_steps = 0
        for count in range(MOST_STEPS):
            point = self.point
            step = self._step(lam, is_reported)
            scale = point.loss + self.cost(point.beta, lam) + self.least_scale
            if count:
                self.contraction = before, step.decrement / before
            is_last = step.decrement <= tolerance * scale + 1e-26 * step.size
            if not is_reported and self._next_decrement(step) <= _NEXT * scale:
                is_last = True
            if is_reported and step.decrement <= _FLAT * scale and (moving := self._moving(step, lam)):
                flat_steps += 1
                if flat_steps > 3:
                    raise _separated(moving)
            elif is_last:
                self.solutions.append(Path.single(step.beta / self.scale))
                return
            if count:
                self.extra_steps += 1
            is_slow = step.decrement > _SLOW * before or flat_steps > 0
            yield from self._advance(step, lam, is_slow or self.extra_steps + 0.5 > self.hessian_cost)
            before = step.decrement or np.inf
        raise self._not_converged()

    def _next_decrement(self, step: NewtonStep) -> float:
        """The decrement that the next step should have. In Newton's method it grows with the square of this one."""
        earlier, ratio = self.contraction
        if ratio >= 1 or not step.is_whole:
            return np.inf
        return step.decrement * max(ratio, _LEAST_RATIO) * max(step.decrement / earlier, 1)

    def _step(self, lam: float, is_reported: bool) -> NewtonStep:
        try:
            if self.wide:
                return self.wide.step(self.point, lam, TIGHT if is_reported else LOOSE)
            assert self.hessian is not None
            return step_by_hessian(self.hessian, self.point.beta, self.point.score, self.penalty, lam)
        except LinealError:
            raise self._not_converged() from None

    def _advance(self, step: NewtonStep, lam: float, with_hessian: bool) -> Search:
        """Take the step, or a half of it as often as is needed for the objective to fall."""
        point, beta = self.point, step.beta
        objective = point.loss + self.cost(point.beta, lam)
        rounding = _ROUNDING * abs(objective) + 1e-14 * step.size
        for halvings in range(MOST_HALVINGS):
            trial = yield from self._evaluate(beta, with_hessian or halvings > 0)
            if trial.loss + self.cost(beta, lam) <= objective - 1e-4 * step.decrement / 2**halvings + rounding:
                break
            beta = (beta + point.beta) / 2
        else:
            raise self._not_converged()
        self.point = trial
        if trial.hessian is not None:
            self.hessian, self.extra_steps = trial.hessian, 0
        elif self.hessian is not None and step.decrement > 1e-18 * step.size:  # Below this, the change is rounding.
            self.hessian = updated_hessian(self.hessian, beta - point.beta, point.score - trial.score)

    def _evaluate(self, beta: Array, with_hessian: bool) -> Generator[Probe, Sums, Point]:
        weight, scale, refill = self.weight, self.scale, self.refill
        coef = refill.original(beta / scale) if refill else beta / scale
        sums = yield Probe(self.split, coef, with_hessian)
        gradient = refill.applied(sums.gradient) if refill else sums.gradient
        hessian = sums.hessian
        if hessian is not None:
            if refill:
                hessian = refill.applied(refill.applied(hessian).T)
            hessian = np.divide(hessian, np.outer(weight * scale, scale), order="C")
        by_row = None if sums.by_row is None else (sums.by_row[0] / weight, sums.by_row[1] / weight)
        return Point(beta, sums.deviance / (2 * weight), gradient / (weight * scale), hessian, by_row)

    def _is_allowed(self, beta: Array) -> Array:
        up, down = self.penalty.sign_constraints
        return np.asarray(np.where(beta > 0, up, down) == 0)

    def _moving(self, step: NewtonStep, lam: float) -> list[str]:
        """The columns without a penalty that this step moves far."""
        if not can_separate(self.family):
            return []
        is_moving = (lam * (self.penalty.l1 + self.penalty.l2) == 0) & (np.abs(step.beta - self.point.beta) > _MOVING)
        names = self.rows.stream.encoding.fixed.names
        return [names[j] for j in np.flatnonzero(is_moving) if j >= self.rows.intercept]

    def _not_converged(self) -> LinealError:
        advice = advice_on_link(self.family) or "Use a larger penalty or min_ratio."
        return LinealError(f"The penalised {self.family.name} fit did not converge. {advice}")


def together(
    rows: SplitRows, family: Family, searches: Sequence[Search], after_pass: Callable[[], object] = lambda: None
) -> None:
    """Run the searches to their ends. Each pass over the rows answers all that are still waiting."""

    def resume(answered: tuple[Search, Sums | None]) -> tuple[Search, Probe] | None:
        search, sums = answered
        try:
            return search, next(search) if sums is None else search.send(sums)
        except StopIteration:
            return None

    waiting = dict(filter(None, (resume((search, None)) for search in searches)))
    while waiting:
        answers = zip(waiting, rows.sums(family, list(waiting.values())), strict=True)
        if len(rows.shift) < _WORTH_THREADS:
            waiting = dict(filter(None, map(resume, answers)))
        else:
            waiting = dict(filter(None, in_parallel(resume, answers, rows.stream.design.run.threads)))
        after_pass()


def _separated(names: list[str]) -> LinealError:
    return LinealError(
        f"The responses are separated by {listed(names)}, which no penalty holds back, so there is no finite "
        "estimate. Give every such term a penalty above zero, or use glm, which sets the separated rows aside."
    )
