"""Partial least squares (Wold, Sjöström and Eriksson, 2001).

Each component is the combination of the standardised predictors Z that covaries most with what earlier components left
of the responses. `numerics/components.py` extracts them, from the cross-products of tall data or the rows of wide data.
Cross-validation chooses how many to keep.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError, counted
from lineal.numerics.arrays import Array
from lineal.numerics.components import Components, Deflation, GramDeflation, RowDeflation, components_of
from lineal.options import option
from lineal.rows.design import Design
from lineal.rows.folds import Folds
from lineal.rows.stream import RowStream
from lineal.rows.validation import Validated
from lineal.runtime.memory import require_memory
from lineal.runtime.threads import in_parallel, single_blas_thread
from lineal.schema import saved
from lineal.solvers.data import ColumnTable, Data, GramData, Path, Split, data_and_splits
from lineal.solvers.digits import with_enough_digits
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.moments import Moments
from lineal.solvers.rounding import relative_precision
from lineal.solvers.spectrum import triangular_rows
from lineal.solvers.standardised import Scaling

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


def fit(design: Design, options: PLSOptions) -> PLSEstimate:
    """Extract the components that `options` ask for, or as many as predict held-out rows best."""
    layout, rows = design.encoding.fixed, design.source.rows
    p = layout.width - layout.intercept
    if not p:
        raise LinealError("pls needs at least one predictor.")
    if (options.components or 0) > p:
        raise LinealError(f"components is {options.components}, but the formula has only {counted(p, 'column')}.")
    is_wide = p > _MOST_FOR_MOMENTS or (rows is not None and rows < p)
    extractor = _Extractor(options, relative_precision(design.encoding)[layout.intercept :])

    # On tall data, BLAS's threads would spin on after each small product, and starve those of the pool.
    with nullcontext() if is_wide else single_blas_thread():
        source = _table(design) if is_wide else design
        folds = options.folds(design) if options.components is None else None
        data, splits = data_and_splits(source, folds, options.standardize)
        curve = extractor.cross_validate(data, splits, folds) if folds else None
        if isinstance(data, GramData):
            estimate = extractor.accurate_estimate(design, data, curve)
        else:
            estimate = extractor.estimate(data, extractor.deflation(data), curve)
    for sentence in _notices(estimate, design, options):
        design.notice(sentence)
    return estimate


@dataclass(frozen=True, eq=False)
class _Extractor:
    """The steps of a fit, which all need the options and the relative precision of each predictor."""

    options: PLSOptions
    precision: Array

    def y_scale(self, data: Data) -> Array:
        """What each response is divided by. The scale of a single response would change nothing."""
        if not self.options.standardize or len(data.y_squares) == 1:
            return np.ones(len(data.y_squares))
        return np.sqrt(np.where(data.y_squares > 0, data.y_squares, 1.0))

    def deflation(self, data: Data) -> Deflation:
        y_scale = self.y_scale(data)
        if isinstance(data, GramData):
            return GramDeflation(data.products.ZZ, data.products.Zy / y_scale, data.y_squares / y_scale**2)
        Z, Y = data.dense()
        return RowDeflation(Z, Y / y_scale)

    def components(self, deflation: Deflation, scaling: Scaling, most: int) -> Components:
        noise = self.precision * np.hypot(deflation.sizes, scaling.x_center / scaling.scale)
        return components_of(deflation, most, noise)

    def wanted(self, curve: ErrorCurve | None) -> int:
        """How many components to extract. Cross-validation chooses at least one."""
        if curve is None:
            return self.options.components or 1
        return 1 + ErrorCurve(curve.error[1:], curve.std_error[1:], curve.method).choose(self.options.rule)

    def estimate(self, data: Data, deflation: Deflation, curve: ErrorCurve | None) -> PLSEstimate:
        components = self.components(deflation, data.scaling, self.wanted(curve))
        residual_variance, x_residuals = deflation.unexplained(components)
        x_variance = float(deflation.sizes @ deflation.sizes)
        shares = x_residuals / (x_variance or 1)
        y_scale = self.y_scale(data)
        return PLSEstimate(
            scaling=data.scaling,
            y_scale=y_scale,
            components=components,
            weight=data.weight,
            x_variance=x_variance,
            y_variance=np.square(deflation.y_sizes * y_scale),
            residual_variance=residual_variance * y_scale**2,
            leftover=np.array([shares.trace(), np.square(shares).sum()]),
            curve=curve,
        )

    def accurate_estimate(self, stream: RowStream, data: GramData, curve: ErrorCurve | None) -> PLSEstimate:
        """The estimate from cross-products. The rows are read again if too many digits cancel in them."""

        def attempt(moments: Moments) -> PLSEstimate | None:
            if moments.is_extended:
                return self.estimate(data, self._triangular_rows(data, moments), curve)
            deflation = self.deflation(data)
            estimate = self.estimate(data, deflation, curve)
            if len(estimate.components) == self.wanted(curve) and _is_accurate(estimate, deflation.sizes):
                return estimate
            return None

        return with_enough_digits(stream, data.moments, attempt, refine=False)[0]

    def cross_validate(self, data: Data, splits: Iterable[Split], folds: Folds) -> ErrorCurve:
        """The held-out error of 0, 1, 2, ... components, averaged over the scaled responses."""
        p = len(self.precision)
        y_scale = self.y_scale(data)

        def errors(split: Split) -> tuple[Array, float]:
            training = split.training
            found = self.components(self.deflation(training), training.scaling, min(self.options.max_components, p))
            squares = []
            for response, loadings in enumerate((found.y_loadings * self.y_scale(training)).T):
                beta = np.cumsum(np.vstack([np.zeros(p), found.rotations * loadings[:, None]]), axis=0)
                squares.append(split.squared_errors(Path(np.arange(p), beta.T), response))
            return (np.transpose(squares) / y_scale**2).mean(axis=1), split.weight

        by_split = list(in_parallel(errors, splits, self.options.threads if p >= _WORTH_THREADS else 1))
        longest = max([2, *(len(squares) for squares, _ in by_split)])
        # A split that has run out of components keeps its last fit.
        padded = [np.pad(squares, (0, longest - len(squares)), "edge") for squares, _ in by_split]
        return ErrorCurve.of(padded, [weight for _, weight in by_split], folds)

    def _triangular_rows(self, data: GramData, moments: Moments) -> Deflation:
        """The rows of a Cholesky factor of double-double moments, which serve as well as the data's own rows."""
        p = len(self.precision)
        every_column = np.zeros(data.scaling.intercept + p + len(data.y_squares))
        rows = triangular_rows(moments, data.scaling, every_column)[0] / np.sqrt(data.weight)
        return RowDeflation(rows[:, :p], rows[:, p:] / self.y_scale(data) * (data.y_squares > 0))


def _table(stream: RowStream) -> ColumnTable:
    table = ColumnTable.of(stream, "PLS on wide data")
    p, n = table.X.shape
    require_memory(48 * n * p, "PLS on wide data", "Use fewer columns, or lasso.")
    return table


def _is_accurate(estimate: PLSEstimate, sizes: Array) -> bool:
    """Whether the variances of the scores and of the residuals are clear of the terms that cancel in them."""
    components = estimate.components
    terms = np.square(components.rotations * sizes).sum(axis=1)
    return bool(
        (terms <= _MOST_CANCELLATION * components.variances).all()
        and (estimate.y_variance <= _MOST_CANCELLATION * estimate.residual_variance).all()
    )


def _notices(estimate: PLSEstimate, stream: RowStream, options: PLSOptions) -> list[str]:
    notices = estimate.scaling.notices(stream.encoding)
    for name, variance in zip(stream.encoding.responses, estimate.y_variance, strict=True):
        if not variance:
            notices.append(f"The response {name} is constant, so R² is undefined.")
    found, curve = len(estimate.components), estimate.curve
    if found < (options.components or 1):
        notices.append(f"The fit has {counted(found, 'component')}: with these it already equals least squares.")
    is_at_limit = found == options.max_components < len(estimate.scaling.scale)
    if curve and is_at_limit and curve.error[-1] < 0.999 * curve.error[-2]:
        notices.append(f"The error was still falling at {counted(found, 'component')}. Raise max_components.")
    return notices
