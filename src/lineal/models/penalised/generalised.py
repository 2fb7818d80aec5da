"""Ridge, lasso and elastic net for a family: the deviance takes the place of RSS.

1. The null fit has only the terms without a penalty. Its scores give the largest λ of the grid.
2. All rows and each split of the cross-validation follow their paths together (`solvers/proximal_newton.py`).
3. The held-out deviance chooses λ, and the fit to all rows is solved there again, to the tight tolerance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.models.penalised.elastic_net import MOST_FOR_EDF, PenaltyRule, hat_trace, with_warm_up
from lineal.models.penalised.estimate import PenalisedEstimate, chosen_step, notice_if_falling
from lineal.models.penalised.options import Penalised
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.folds import Folds
from lineal.runtime.threads import kept_threads, single_blas_thread
from lineal.schema import saved
from lineal.solvers.data import as_dense, held_if_wide, require_predictors
from lineal.solvers.elastic_net import least_lambda_for
from lineal.solvers.families import Family, NegativeBinomial
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.proximal_newton import Descent, together
from lineal.solvers.responses import Responses, read_responses
from lineal.solvers.split_deviance import Batch, SplitRows, gram
from lineal.solvers.theta import best_theta

_MOST_THETAS = 200


@saved("penalised.generalised", "levels pearson theta is_whole is_binary")
@dataclass(frozen=True, eq=False)
class GeneralisedEstimate(PenalisedEstimate):
    """Its coefficients are on the link's scale. `rss` is the deviance, and `total_squares` the null deviance."""

    levels: Array  # `y_center` at each penalty.
    pearson: float
    theta: float | None
    is_whole: bool
    is_binary: bool

    @property
    def y_centers(self) -> Array:
        return self.levels


class _Tuned(NamedTuple):
    """The path of all rows, which ends with the `grid`, and the held-out deviances."""

    descent: Descent
    grid: Array
    curve: ErrorCurve | None
    chosen: int
    null_deviance: float

    @property
    def step(self) -> int:
        """The chosen solution's place, counted from the end."""
        return self.chosen - len(self.grid)

    @property
    def choice(self) -> tuple[float, Array]:
        """The chosen λ, and the coefficients there."""
        return self.grid[self.chosen], self.descent.coef(self.step)


@kept_threads()
@single_blas_thread()  # BLAS's own threads would spin on after each of many small products.
def fit(design: Design, options: Penalised) -> GeneralisedEstimate:
    require_predictors(design)
    family = options.distribution
    _, table = held_if_wide(design)
    stream, responses = read_responses(design, family, table.rows if table else None)
    folds = options.folds(design) if options.is_tuned else None
    rule = PenaltyRule.of(options, design.encoding, options.lasso_share)
    problem = _Problem(SplitRows(stream, table, folds), responses, options, rule, folds)

    tuned = problem.tune(family)
    best = problem.solve(family, *tuned.choice) if folds else tuned.descent
    if isinstance(family, NegativeBinomial):
        if folds:  # The first tuning was Poisson's. It gives the θ with which the penalty is chosen.
            family = replace(family, theta=problem.theta(best))
            tuned = problem.tune(family)
        best = problem.solve_with_theta(family, *tuned.choice)
        tuned = tuned._replace(null_deviance=problem.null_deviance(best.family))
    tuned.descent.solutions[tuned.step] = best.solutions[-1]
    return problem.estimate(tuned, best)


@dataclass(frozen=True, eq=False)
class _Problem:
    rows: SplitRows
    responses: Responses
    options: Penalised
    rule: PenaltyRule
    folds: Folds | None

    def tune(self, family: Family) -> _Tuned:
        """Without folds there is one λ, and its fit is already solved to the tight tolerance."""
        rows, options, design = self.rows, self.options, self.rows.stream.design
        null = self._null_fit(family, self.rule.factors > 0)
        has_free_terms = not self.rule.factors.all()
        null_deviance = self.null_deviance(family) if has_free_terms else _deviance(null)
        if not self.folds:
            assert options.given is not None
            return _Tuned(self.solve(family, options.given[0], null), options.given, None, 0, null_deviance)
        largest, ratio = self._span(null)
        grid = options.grid(largest, ratio)
        lambdas = with_warm_up(grid, largest) if self.rule.l1_ratio else grid
        descents = [self._descent(family, split) for split in range(len(rows.training))]
        searches = [descent.along(lambdas, null.coef()) for descent in descents]
        with design.run.meter(design.run.progress, "path") as show:
            total = len(lambdas) * len(descents)
            together(rows, family, searches, lambda: show(sum(len(each.solutions) for each in descents) / total))
        paths = [descent.path(-len(grid)) for descent in descents[1:]]
        deviances = list(rows.held_out_deviances(family, paths)) if paths else []
        with np.errstate(invalid="ignore"):
            curve = ErrorCurve.of(deviances, rows.held_out_weights[1:].tolist(), self.folds)
        if not np.isfinite(curve.error).any():
            raise LinealError(f"With link={family.link.name!r}, held-out means are out of range. Use another link.")
        return _Tuned(descents[0], grid, curve, chosen_step(curve, options), null_deviance)

    def solve(self, family: Family, lam: float, start: Array | Descent, rule: PenaltyRule | None = None) -> Descent:
        """The fit to all rows at one λ, to the tight tolerance."""
        descent = self._descent(family, 0, rule)
        together(self.rows, family, [descent.along(np.array([lam]), start, is_reported=True)])
        return descent

    def solve_with_theta(self, family: NegativeBinomial, lam: float, start: Array) -> Descent:
        """Alternate between the coefficients and θ, until each is the best for the other."""
        for _ in range(_MOST_THETAS):
            best = self.solve(family, lam, start)
            theta = self.theta(best)
            if math.isclose(theta, family.theta, rel_tol=1e-8):
                return best
            family, start = replace(family, theta=theta), best.coef()
        raise LinealError("The negative binomial's theta did not converge. Use family='poisson'.")

    def theta(self, descent: Descent) -> float:
        family, coef, shift, table = descent.family, descent.coef(), self.rows.shift, self.rows.table
        assert isinstance(family, NegativeBinomial)
        if table and self.rows.batches:
            means = family.mean(self.rows.batches[0].predictors(coef[None])[0])
            return best_theta(self.rows.stream, lambda _: means, family.theta)
        return best_theta(
            self.rows.stream,
            lambda rows: family.mean(
                to_float(rows.X.shifted(shift) @ coef) + (0 if rows.offset is None else rows.offset)
            ),
            family.theta,
        )

    def null_deviance(self, family: Family) -> float:
        return _deviance(self._null_fit(family, np.ones(len(self.rule.factors), dtype=bool)))

    def estimate(self, tuned: _Tuned, best: Descent) -> GeneralisedEstimate:
        rows, family, coef = self.rows, best.family, best.coef()
        stream, (scaling, weight, _), lam = rows.stream, rows.training[0], float(tuned.grid[tuned.chosen])
        for sentence in scaling.notices(stream.encoding):
            stream.notice(sentence)
        notice_if_falling(stream, self.options, tuned.grid, tuned.curve, tuned.null_deviance / weight)
        theta = family.theta if isinstance(family, NegativeBinomial) else None
        if theta == np.inf:
            stream.notice("The counts are not overdispersed, so theta is infinite and the fit is Poisson's.")

        def pearson(batch: Batch) -> float:
            with np.errstate(all="ignore"):
                working = family.working(batch.y, batch.predictors(coef[None])[0])
                return float(np.nan_to_num(working.score * working.residual) @ batch.weights)

        path, first = tuned.descent.path(-len(tuned.grid)), int(rows.intercept)
        is_slope = path.columns >= first
        levels = path.beta[~is_slope].sum(axis=0)
        is_binary = self.options.has_binary_response and len(stream.design.encoding.responses) == 1
        return GeneralisedEstimate(
            tuned.grid,
            tuned.chosen,
            path.columns[is_slope] - first,
            path.beta[is_slope],
            rows.shift[path.columns[is_slope]],
            float(levels[tuned.chosen]),
            tuned.curve,
            weight,
            rss=_deviance(best),
            total_squares=tuned.null_deviance,
            edf=self._effective_df(best, lam),
            cost=2 * weight * best.cost(coef * best.scale, lam),
            x_scale=best.scale[path.columns[is_slope]],
            levels=levels,
            pearson=rows.reduce(pearson) if family.has_dispersion else np.nan,
            theta=theta,
            is_whole=self.responses.is_whole or not family.is_discrete,
            is_binary=is_binary and self.responses.is_binary,
        )

    def _descent(self, family: Family, split: int, rule: PenaltyRule | None = None) -> Descent:
        scaling, weight, _ = self.rows.training[split]
        return Descent(self.rows, split, family, (rule or self.rule).scaled_to(scaling, weight))

    def _null_fit(self, family: Family, left_out: Mask) -> Descent:
        """The fit without these slopes, from the intercept that gives the mean response at the mean offset."""
        start, mean = np.zeros(len(self.rows.shift)), self.responses.mean
        if self.rows.intercept:
            offset = self.rows.reduce(lambda batch: 0.0 if batch.offset is None else batch.offset @ batch.weights)
            with np.errstate(all="ignore"):
                start[0] = family.start(np.array([mean]), mean)[0] - offset / self.responses.weight
        return self.solve(family, 0.0, start, replace(self.rule, factors=np.where(left_out, np.inf, 0.0)))

    def _span(self, null: Descent) -> tuple[float, float]:
        """The largest λ of the default grid, and the share of it to go down to."""
        family, coef, rows = null.family, null.coef(), self.rows
        scaling, weight, _ = rows.training[0]

        def summarise(batch: Batch) -> Array:
            eta = batch.predictors(coef[None])[0]
            curvature = family.working(batch.y, eta).weights * batch.weights
            return np.array([curvature.sum(), curvature @ eta**2])

        curvature, size = rows.reduce(summarise) / weight
        score = null.point.score[int(rows.intercept) :]
        score = np.where(np.abs(score) > 1e-12 * np.sqrt(curvature * size), score, 0.0)
        lasso = replace(self.rule, l1_ratio=1.0).scaled_to(scaling, weight)
        is_wide = len(score) > self.responses.n
        return self.rule.span_from(least_lambda_for(score, lasso) * (1 + 1e-9), scaling, weight, is_wide, curvature)

    def _effective_df(self, best: Descent, lam: float) -> float:
        """The trace of the last weighted regression's hat matrix, on the nonzero columns."""
        family, coef, rows = best.family, best.coef(), self.rows
        active = np.flatnonzero((coef != 0) | (np.arange(len(coef)) < rows.intercept))
        ridge, scale = lam * best.penalty.l2[active] * best.weight, best.scale[active]
        if not ridge.any():
            return float(len(active))

        def weights(batch: Batch) -> Array:
            return np.asarray(family.working(batch.y, batch.predictors(coef[None])[0]).weights * batch.weights)

        if rows.table and rows.batches and len((batch := rows.batches[0]).y) < min(len(active), MOST_FOR_EDF):
            return _dual_hat_trace(batch.X[active] * np.sqrt(weights(batch)), ridge * scale**2)
        if len(active) > MOST_FOR_EDF:
            return np.nan
        products = rows.reduce(lambda batch: gram(batch.X[active], weights(batch)))
        return hat_trace(products / scale / scale[:, None], ridge)


def _deviance(descent: Descent) -> float:
    return max(2 * descent.weight * float(descent.point.loss), 0.0)


def _dual_hat_trace(X: Array, ridge: Array) -> float:
    """The same trace from the rows' kernel, with the free columns projected out. X has a row for each column."""
    X = X if isinstance(X, np.ndarray) else X.tocsr()
    kernel = gram(X.T, 1 / np.where(ridge > 0, ridge, np.inf))
    basis = np.linalg.qr(as_dense(X[np.flatnonzero(ridge == 0)]).T)[0]
    kernel -= basis @ (basis.T @ kernel)
    values = np.maximum(np.linalg.eigvalsh(kernel - kernel @ basis @ basis.T), 0)
    return float(basis.shape[1] + (values / (1 + values)).sum())
