"""The step of a proximal Newton method: to the least of a quadratic model of the deviance plus the exact penalty.

Coefficients belong to the columns divided by their `scale`, and all sums are divided by the training rows' weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.rows import Rows
from lineal.solvers.data import ColumnTable, RowData, as_dense
from lineal.solvers.split_deviance import Batch, gram
from lineal.solvers.working_set import CoordinateDescent, Penalty, solve_from_products

_NEARLY = 0.9  # A column whose score is this share of its penalty joins the working set.
_SPARE_COLUMNS = 100
_MOST_EXACT_DENSE, _MOST_EXACT_SPARSE = 1000, 300  # Working columns, beyond which coordinate descent is quicker.
_MOST_DUAL_ROWS = 1000


class Point(NamedTuple):
    """Half the mean deviance at `beta`, and minus its gradient, with the Hessian or each row's score and curvature."""

    beta: Array
    loss: float
    score: Array
    hessian: Array | None
    by_row: tuple[Array, Array] | None


class NewtonStep(NamedTuple):
    """Where a step d leads. Its Newton `decrement`, d'(H + ridge)d, is zero only where the KKT conditions hold."""

    beta: Array
    decrement: float
    size: float  # The same for the coefficients themselves, against which rounding is judged.
    is_whole: bool = True  # Whether every column that was near to entering could do so.


def step_by_hessian(hessian: Array, beta: Array, score: Array, penalty: Penalty, lam: float) -> NewtonStep:
    """The exact step, by the active-set method."""
    size = float(beta**2 @ hessian.diagonal())
    target = solve_from_products(hessian, score + hessian @ beta, 0.0, penalty, np.array([lam]), beta)[:, 0]
    change = target - beta
    return NewtonStep(target, float(change @ hessian @ change + lam * penalty.l2 @ change**2), size)


@dataclass(frozen=True, eq=False)
class WideSteps:
    """Steps from the rows themselves, on the columns that are nonzero or nearly break their KKT conditions."""

    batch: Batch
    rows: Rows
    intercept: bool
    scale: Array
    penalty: Penalty

    def step(self, point: Point, lam: float, tolerance: float) -> NewtonStep:
        assert point.by_row is not None
        row_scores, curvature = point.by_row
        if self._has_dual_form and lam > 0:
            return self._dual_step(point, curvature, lam)
        working, is_whole = self._working_set(point, lam)
        X = self.batch.X[working]
        scale = self.scale[working]
        penalty = self.penalty.on(working)
        beta = point.beta[working]
        if len(working) <= (_MOST_EXACT_DENSE if isinstance(X, np.ndarray) else _MOST_EXACT_SPARSE):
            hessian = gram(X, curvature) / scale / scale[:, None]
            step = step_by_hessian(hessian, beta, point.score[working], penalty, lam)
        else:
            eta = (beta / scale) @ X
            response = eta + row_scores / np.where(curvature > 0, curvature, 1.0)
            target = self._by_descent(X, response, curvature, beta / scale, _scaled(penalty, scale), lam, tolerance)
            change = target * scale - beta
            decrement = curvature @ np.square(target @ X - eta) + lam * penalty.l2 @ change**2
            step = NewtonStep(target * scale, float(decrement), float(curvature @ eta**2))
        whole = np.zeros(len(point.beta))
        whole[working] = step.beta
        return step._replace(beta=whole, is_whole=is_whole)

    def _working_set(self, point: Point, lam: float) -> tuple[Codes, bool]:
        """The columns, and whether there was room for all. The worst violators are always among them."""
        up, down = self.penalty.sign_constraints
        cost = lam * self.penalty.l1
        is_free = (cost == 0) & (np.minimum(up, down) == 0)
        chosen = (point.beta != 0) | is_free
        allowed_score = self.penalty.allowed_score(point.score)
        others = np.flatnonzero((allowed_score > _NEARLY * cost) & ~chosen)
        most = _SPARE_COLUMNS + int(chosen.sum())
        chosen[others[np.argsort(-allowed_score[others] / cost[others], kind="stable")[:most]]] = True
        return np.flatnonzero(chosen), len(others) <= most

    def _by_descent(
        self, X: Array, response: Array, weights: Array, coef: Array, penalty: Penalty, lam: float, tolerance: float
    ) -> Array:
        """Penalised least squares of the working response, in the columns' own units."""
        first = int(self.intercept)
        slopes = np.arange(first, len(coef))
        data = RowData(
            ColumnTable(X[first:], np.zeros(len(slopes)), response[None], weights, self.intercept, self.rows)
        )
        scaling = data.scaling
        costs = _scaled(penalty.on(slopes), 1 / scaling.scale).at(lam / data.weight)
        costs[:2, ~scaling.usable] = np.inf
        beta = CoordinateDescent(data, slopes - first).solve(costs, coef[slopes] * scaling.scale, tolerance)
        found = beta / scaling.scale
        return np.append(scaling.y_center[:first] - scaling.x_center @ found, found)

    @cached_property
    def _has_dual_form(self) -> bool:
        """Whether the penalty is ridge's alone, on more columns than there are rows."""
        up, down = self.penalty.sign_constraints
        is_smooth = not self.penalty.l1.any() and bool((up == down).all())
        return is_smooth and len(self.batch.y) <= min(int(np.count_nonzero(self.penalty.l2)), _MOST_DUAL_ROWS)

    @cached_property
    def _dual(self) -> tuple[Array, Array, Mask, Array]:
        """The inverse penalty of each coefficient in its own units, the rows' kernel, and the free columns."""
        X, l2 = self.batch.X, self.penalty.l2
        is_allowed = self.penalty.sign_constraints[0] == 0
        variance = is_allowed / np.where(l2 > 0, l2 * self.scale**2, np.inf)
        is_free = is_allowed & (l2 == 0)
        free = as_dense(X[np.flatnonzero(is_free)]).T / self.scale[is_free]
        return variance, gram(X.T, variance), is_free, free

    def _dual_step(self, point: Point, curvature: Array, lam: float) -> NewtonStep:
        """Ridge's step by Woodbury's identity, from a system with an equation for each row."""
        variance, kernel, is_free, free = self._dual
        X = self.batch.X
        roots = np.sqrt(curvature)
        ridge = lam * self.penalty.l2
        gradient = point.score - ridge * point.beta
        alone = variance / lam * gradient * self.scale  # The step if the deviance had no curvature.
        system = kernel * (roots / lam) * roots[:, None] + np.eye(len(roots))
        free = free * roots[:, None]
        solved = np.linalg.solve(system, np.column_stack([roots * (alone @ X), free]))
        free_step = np.linalg.lstsq(free.T @ solved[:, 1:], gradient[is_free] - free.T @ solved[:, 0], rcond=1e-14)[0]
        moved = solved @ np.append(1, free_step)
        change = (alone - variance / lam * (X @ (roots * moved))) * self.scale
        change[is_free] = free_step
        size = curvature.sum() * (point.beta @ point.beta)
        return NewtonStep(point.beta + change, float(moved @ moved + ridge @ change**2), float(size))


def _scaled(penalty: Penalty, scale: Array) -> Penalty:
    """The same penalty, on coefficients that are smaller by `scale`."""
    return Penalty(penalty.l1 * scale, penalty.l2 * scale**2, penalty.sign_constraints)
