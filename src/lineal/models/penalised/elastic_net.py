"""The lasso, the elastic net, and ridge under sign constraints.

The fit minimises RSS/2n + λ (α ‖β‖₁ + (1 - α) ‖β‖²/2s), where α is `l1_ratio`, and 1 for the lasso. With s the
response's standard deviation, both parts of the penalty grow alike with its units. Without standardising, s is 1.

1. One pass gives the data of all rows and of each split of the cross-validation (`solvers/data.py`).
2. A grid of λ runs down from the least at which every slope is zero.
3. A `PathSolver` follows the optimum down the grid, for all rows and for each split (`solvers/elastic_net.py`).
4. The splits' held-out errors choose λ, and the fit to all rows at that λ is reported.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.models.penalised.estimate import FitSize, PenalisedEstimate, chosen_step, estimate_from, residual_squares
from lineal.models.penalised.options import Penalised
from lineal.numerics.arrays import Array
from lineal.numerics.cholesky import triangular_inverse
from lineal.rows.stream import RowStream
from lineal.solvers.data import ColumnTable, Data, GramData, Path, data_and_splits
from lineal.solvers.elastic_net import PathSolver, largest_lambda, solve_together
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.standardised import Scaling
from lineal.solvers.working_set import Penalty

_LEAST_L1 = 1e-3  # No penalty takes ridge to zero, so its path starts where one with this share of lasso would.
_MOST_RIDGE = 10
_WARM_UP = 0.8 ** np.arange(60)
_WORTH_WARM_UP = 100  # Columns.
MOST_FOR_EDF = 3000


def fit(stream: RowStream, options: Penalised, l1_ratio: float | None, table: ColumnTable | None) -> PenalisedEstimate:
    """Fit from the `table` if the rows are held in one, and otherwise from the stream's moments."""
    design = stream.design
    rule = PenaltyRule.of(options, stream.encoding, l1_ratio)
    folds = options.folds(design) if options.is_tuned else None
    data, lazy_splits = data_and_splits(table or stream, folds)
    splits = list(lazy_splits)

    lambdas = grid = options.given
    if grid is None or len(rule.factors) > _WORTH_WARM_UP:
        largest, ratio = rule.span(data, wide=len(rule.factors) > design.tally.n)
        grid = options.grid(largest, ratio)
        lambdas = with_warm_up(grid, largest) if l1_ratio else grid
    assert lambdas is not None
    first = len(lambdas) - len(grid)

    solver = PathSolver(data, rule.penalty(data), lambdas)
    fold_solvers = [PathSolver(split.training, rule.penalty(split.training), lambdas) for split in splits]
    with design.run.meter(design.run.progress, "path") as show:
        for share in solve_together([solver, *fold_solvers], design.run.threads):
            show(share)

    curve = None
    if folds:
        squares = [split.squared_errors(each.path(first)) for split, each in zip(splits, fold_solvers, strict=True)]
        curve = ErrorCurve.of(squares, [split.weight for split in splits], folds)
    step = first + chosen_step(curve, options)
    size = _size(stream, data, solver.penalty, lambdas[step], solver.polished(step))
    return estimate_from(stream, options, data, solver.path(first), grid, curve, size)


def with_warm_up(grid: Array, largest: float) -> Array:
    """A small penalty is reached sooner by way of larger ones than from zero."""
    warm_up = largest * _WARM_UP
    return np.append(warm_up[warm_up > grid[0]], grid)


@dataclass(frozen=True, eq=False)
class PenaltyRule:
    """The user's penalty, which each split scales to its own columns.

    `l1_ratio` is None for ridge, whose penalty is set against RSS itself.
    """

    l1_ratio: float | None
    factors: Array
    signs: Array
    standardize: bool
    scales_response: bool

    @staticmethod
    def of(options: Penalised, encoding: Encoding, l1_ratio: float | None) -> PenaltyRule:
        factors, signs = options.factors(encoding), options.required_signs(encoding)
        return PenaltyRule(l1_ratio, factors, signs, options.standardize, options.scales_response)

    def penalty(self, data: Data) -> Penalty:
        """The penalty on the data's columns of unit variance."""
        return self.scaled_to(data.scaling, data.weight, self._response_sd(data))

    def scaled_to(self, scaling: Scaling, weight: float, response_sd: float = 1.0) -> Penalty:
        units = 1.0 if self.standardize else scaling.scale
        excluded = np.isinf(self.factors) | ~scaling.usable
        factors = np.where(excluded, 0.0, self.factors)
        if self.l1_ratio is None:
            l1, l2 = 0.0, 1 / weight
        else:
            l1, l2 = self.l1_ratio, (1 - self.l1_ratio) / response_sd
        forbidden = [excluded | (self.signs < 0), excluded | (self.signs > 0)]
        return Penalty(l1 * factors / units, l2 * factors / units**2, np.where(forbidden, np.inf, 0.0))

    def span(self, data: Data, wide: bool) -> tuple[float, float]:
        """The largest λ of the default grid, and the share of it to go down to."""
        of_lasso = 0.0 if self.l1_ratio is None else largest_lambda(data, replace(self, l1_ratio=1.0).penalty(data))
        return self.span_from(of_lasso, data.scaling, data.weight, wide, response_sd=self._response_sd(data))

    def span_from(
        self,
        of_lasso: float,
        scaling: Scaling,
        weight: float,
        wide: bool,
        curvature: float = 1.0,
        response_sd: float = 1.0,
    ) -> tuple[float, float]:
        """The same from the lasso's largest λ, and the mean working weight, which is 1 for least squares."""
        if self.l1_ratio is None:
            return self._ridge_span(scaling, weight * curvature, wide)
        largest = of_lasso / max(self.l1_ratio, _LEAST_L1) or 1.0
        # Where ridge's part would still shrink hard at the smallest penalty, the grid goes further.
        ridge = largest * self.scaled_to(scaling, weight, response_sd).l2 / curvature
        excess = ridge[ridge > 0].min() / _MOST_RIDGE if ridge.any() else 1.0
        return largest, (1e-2 if wide else 1e-4) / max(excess, 1.0)

    def _response_sd(self, data: Data) -> float:
        return float(np.sqrt(data.yy)) if self.scales_response and data.yy > 0 else 1.0

    def _ridge_span(self, scaling: Scaling, weight: float, wide: bool) -> tuple[float, float]:
        """The grid reaches well beyond each λ that would halve the coefficient of a column on its own."""
        halving = weight / np.where(self.factors > 0, self.factors, np.inf) * scaling.usable
        if not self.standardize:
            halving = halving * scaling.scale**2
        halving = halving[halving > 0]
        if not len(halving):
            return 1.0, 1e-4
        return 1e3 * halving.max(), (1e-5 if wide else 1e-9) * halving.min() / halving.max()


def _size(stream: RowStream, data: Data, penalty: Penalty, lam: float, fit: Path) -> FitSize:
    values = fit.beta[:, 0]
    rss = float(data.squared_errors(fit)[0])
    if isinstance(data, GramData) and rss < 1e-6 * data.weight * (data.yy + values @ values):
        rss = residual_squares(stream, data.scaling, fit.dense(len(penalty.l1))[:, 0])
    l1 = lam * penalty.l1[fit.columns]
    l2 = lam * penalty.l2[fit.columns]
    cost = data.weight * float(2 * l1 @ np.abs(values) + l2 @ values**2)
    return FitSize(rss, _effective_df(data, fit, l2) + data.scaling.intercept, cost)


def _effective_df(data: Data, fit: Path, ridge: Array) -> float:
    """The trace of the hat matrix on the nonzero columns (Zou, Hastie and Tibshirani, 2007)."""
    if not ridge.any():
        return float(len(ridge))
    if len(ridge) > MOST_FOR_EDF:
        return np.nan
    return hat_trace(data.gram(fit.columns)[0], ridge)


def hat_trace(G: Array, ridge: Array) -> float:
    """The trace of (G + ridge)⁻¹G, which is the number of columns less that of (G + ridge)⁻¹ridge."""
    ridge = ridge + 1e-14 * len(G) * G.diagonal()
    inverse = triangular_inverse(np.linalg.cholesky(G + np.diag(ridge)).T)
    return max(float(len(G) - ridge @ np.einsum("ij,ij->i", inverse, inverse)), 0.0)
