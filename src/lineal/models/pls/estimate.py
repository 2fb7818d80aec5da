"""Partial least squares: from the moments of tall data, or from the rows of wide data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lineal.errors import LinealError, counted
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.cholesky import extended_cholesky
from lineal.numerics.components import Columns, Components, Products, Sample, components_of
from lineal.numerics.double_double import power_of_two_above, to_double_double, to_float
from lineal.options import option
from lineal.rows.design import Design
from lineal.rows.validation import Validated
from lineal.runtime.memory import require_memory
from lineal.runtime.threads import in_parallel, single_blas_thread
from lineal.schema import saved
from lineal.solvers.folds import ErrorCurve, Folds, Split, fold_moments
from lineal.solvers.moments import Moments, moments_of
from lineal.solvers.rounding import relative_precision
from lineal.solvers.standardised import Scaling, Standardised

T = TypeVar("T")

_MOST_FOR_MOMENTS = 2000
_WORTH_THREADS = 200  # Columns.
_MOST_CANCELLATION = 1e6  # Beyond this, float64 cross-products leave fewer than 10 digits.


@dataclass(frozen=True, kw_only=True)
class PLSOptions(Validated):
    components: int | None = option(None, "how many components; by default, cross-validated", within="[1, inf)")
    max_components: int = option(30, "the most components that cross-validation tries", within="[1, inf)")
    standardize: bool = option(True, "scale the predictors, and several responses, to unit variance")

    def check(self) -> None:
        super().check()
        if self.components is None and self.cv is None:
            raise LinealError("Give components, or a number of folds in cv by which to choose them.")


@saved("pls.estimate", "scaling y_scale components weight x_variance y_variance residual_variance leftover curve")
@dataclass(frozen=True, eq=False)
class PLSEstimate:
    """The components are those of Z, as `scaling` gives it, and of the responses divided by `y_scale`."""

    scaling: Scaling
    y_scale: Array
    components: Components
    weight: float
    x_variance: float  # Summed over the columns of Z.
    y_variance: Array  # This and the next are means of squares, in the responses' own units.
    residual_variance: Array
    leftover: Array  # Σλ and Σλ² over the eigenvalues of the covariance of Z's residuals, as shares of `x_variance`.
    curve: ErrorCurve | None = None  # For 0, 1, 2, ... components.

    @property
    def beta(self) -> Array:
        return self.components.beta * self.y_scale


@dataclass(frozen=True, eq=False)
class _Problem:
    """Some rows, centred and scaled. Finding its components uses it up."""

    scaling: Scaling
    y_scale: Array
    sample: Sample
    weight: float

    def components(self, most: int, grain: Array) -> Components:
        noise = grain * np.hypot(self.sample.sizes, self.scaling.centre / self.scaling.scale)
        return components_of(self.sample, most, noise)

    def estimate(self, most: int, grain: Array, curve: ErrorCurve | None) -> PLSEstimate:
        sample, components = self.sample, self.components(most, grain)
        residual, E = sample.unexplained(components)
        x_variance = float(sample.sizes @ sample.sizes)
        leftover = np.array([E.trace(), np.square(E / (x_variance or 1)).sum()]) / [x_variance or 1, 1]
        variances = np.square(sample.y_sizes * self.y_scale), residual * self.y_scale**2
        return PLSEstimate(self.scaling, self.y_scale, components, self.weight, x_variance, *variances, leftover, curve)


def fit(design: Design, options: PLSOptions) -> PLSEstimate:
    layout, rows = design.encoding.fixed, design.source.rows
    p = layout.width - layout.intercept
    if not p:
        raise LinealError("pls needs at least one predictor.")
    if (options.components or 0) > p:
        raise LinealError(f"components is {options.components}, but the formula has only {counted(p, 'column')}.")
    grain = relative_precision(design.encoding)[layout.intercept :]
    wide = p > _MOST_FOR_MOMENTS or (rows is not None and rows < p)
    estimate = (_from_rows if wide else _from_moments)(design, options, min(options.max_components, p), grain)
    design.notices += estimate.scaling.notices(design.encoding)
    found, curve = len(estimate.components), estimate.curve
    for name, variance in zip(design.encoding.responses, estimate.y_variance, strict=True):
        if not variance:
            design.notice(f"The response {name} is constant, so R² is undefined.")
    if found < (options.components or 1):
        design.notice(f"The fit has {counted(found, 'component')}: with these it already equals least squares.")
    if curve and found == options.max_components < p and curve.error[-1] < 0.999 * curve.error[-2]:
        design.notice(f"The error was still falling at {counted(found, 'component')}. Raise max_components.")
    return estimate


@single_blas_thread()  # BLAS's own threads would spin on after each small product, and starve the pool's.
def _from_moments(design: Design, options: PLSOptions, most: int, grain: Array) -> PLSEstimate:
    def problem_of(moments: Moments) -> _Problem:
        own = Standardised.of(moments, design.encoding, options.standardize)
        y_scale = _y_scale(own.yy.diagonal(), options)
        return _Problem(
            own.scaling, y_scale, Products(own.ZZ, own.Zy / y_scale, own.yy.diagonal() / y_scale**2), own.weight
        )

    def errors(split: Split) -> tuple[Array, float]:
        problem = problem_of(split.training)
        found = problem.components(most, grain)
        squares = []
        for k, loadings in enumerate((found.y_loadings * problem.y_scale).T):
            path = np.cumsum(np.vstack([np.zeros(len(grain)), found.rotations * loadings[:, None]]), axis=0)
            squares.append(problem.scaling.squared_errors(split.held_out, path.T, k))
        return np.array(squares).T, split.held_out.weight

    curve = None
    if options.components is None:
        by_fold = fold_moments(design, options.folds(design))
        problem = problem_of(by_fold.total)
        curve = _curve(errors, by_fold.splits(), by_fold.folds, problem, options)
    else:
        problem = problem_of(moments_of(design))
    wanted = _wanted(curve, options)
    estimate = problem.estimate(wanted, grain, curve)
    if len(estimate.components) == wanted and _is_accurate(estimate, problem.sample.sizes):
        return estimate
    return _exact(problem, moments_of(design, extended=True)).estimate(wanted, grain, curve)


def _is_accurate(estimate: PLSEstimate, sizes: Array) -> bool:
    components = estimate.components
    terms = np.square(components.rotations * sizes).sum(axis=1)
    return bool(
        (terms <= _MOST_CANCELLATION * components.variances).all()
        and (estimate.y_variance <= _MOST_CANCELLATION * estimate.residual_variance).all()
    )


def _exact(problem: _Problem, moments: Moments) -> _Problem:
    """The same problem as the rows of a triangular root of its cross-products, which is as good as the data's own."""
    scaling = problem.scaling
    gram = to_double_double(moments.gram if scaling.intercept else moments.about(0 * moments.shift).gram[1:, 1:])
    size = power_of_two_above(np.sqrt(np.maximum(gram.high.diagonal(), 0)))
    root, _ = extended_cholesky(
        gram * (1 / size) * (1 / size[:, None]), len(size), lambda j, c: 2.0**-49 * np.abs(c).sum()
    )
    rows = (to_float(root) * size / np.sqrt(problem.weight))[scaling.intercept :, scaling.intercept :]
    p = len(scaling.scale)
    Y = rows[:, p:] / problem.y_scale * (problem.sample.y_sizes > 0)
    return _Problem(
        scaling, problem.y_scale, Columns(rows[:, :p] * (scaling.usable / scaling.scale), Y), problem.weight
    )


def _from_rows(design: Design, options: PLSOptions, most: int, grain: Array) -> PLSEstimate:
    rows, intercept = design.collect("PLS on wide data"), design.encoding.fixed.intercept
    require_memory(48 * len(rows) * len(grain), "PLS on wide data", "Use fewer columns, or lasso.")
    X, Y = np.ascontiguousarray(rows.X.dense()[:, intercept:]), rows.y.T
    weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights

    def problem_of(chosen: Mask) -> _Problem:
        shares = weights[chosen] / weights[chosen].sum()
        (Z, mean, variance), (V, level, y_variance) = _centred(X[chosen], shares), _centred(Y[chosen], shares)
        scaling, root = Scaling.of(mean, variance, level, intercept, options.standardize), np.sqrt(shares)[:, None]
        if not intercept:
            Z, V, y_variance = X[chosen], Y[chosen], y_variance + level**2
        Z *= scaling.usable / scaling.scale
        Z *= root
        y_scale = _y_scale(y_variance, options)
        return _Problem(scaling, y_scale, Columns(Z, V * root / y_scale), float(weights[chosen].sum()))

    def errors(split: tuple[Mask, Mask]) -> tuple[Array, float]:
        problem, held_out = problem_of(split[0]), split[1]
        found, scaling = problem.components(min(most, len(rows)), grain), problem.scaling
        scores = (X[held_out] - scaling.centre) @ scaling.slopes(found.rotations.T)
        steps = scores.T[:, :, None] * (found.y_loadings * problem.y_scale)[:, None]
        residuals = np.cumsum([Y[held_out] - scaling.level, *-steps], axis=0)
        return weights[held_out] @ np.square(residuals), float(weights[held_out].sum())

    problem, curve = problem_of(np.ones(len(rows), dtype=bool)), None
    if options.components is None:
        folds = options.folds(design)
        curve = _curve(errors, folds.masks(folds.of(rows)), folds, problem, options)
    return problem.estimate(min(_wanted(curve, options), len(rows)), grain, curve)


def _centred(columns: Array, shares: Array) -> tuple[Array, Array, Array]:
    """In place; with the means and variances. Starting from the first row leaves a constant column exactly zero."""
    first = columns[0].copy()
    columns -= first
    gap = shares @ columns
    columns -= gap
    return columns, first + gap, np.einsum("i,ij,ij->j", shares, columns, columns)


def _y_scale(variance: Array, options: PLSOptions) -> Array:
    """The scale of a single response changes nothing."""
    return np.sqrt(np.where((variance > 0) & (options.standardize and len(variance) > 1), variance, 1.0))


def _curve(
    errors: Callable[[T], tuple[Array, float]], splits: Iterable[T], folds: Folds, whole: _Problem, options: PLSOptions
) -> ErrorCurve:
    """`errors` gives a split's squared errors, by number of components and response, and its held-out weight."""
    threads = options.threads if len(whole.scaling.scale) >= _WORTH_THREADS else 1
    each = list(in_parallel(errors, splits, threads))
    longest = max([2, *(len(squares) for squares, _ in each)])
    # A fold that has run out of components keeps its last fit.
    padded = [
        np.pad((squares / whole.y_scale**2).mean(axis=1), (0, longest - len(squares)), "edge") for squares, _ in each
    ]
    return ErrorCurve.of(padded, [weight for _, weight in each], folds)


def _wanted(curve: ErrorCurve | None, options: PLSOptions) -> int:
    if curve is None:
        return options.components or 1
    return 1 + ErrorCurve(curve.error[1:], curve.std_error[1:], curve.method).choose(options.rule)
