"""Linear regression by stochastic gradient descent, and updates of such a fit with further rows.

1. A first pass summarises the columns: their means and variances, and for a narrow design their cross-products.
2. The summary gives a preconditioner, which scales the columns, and decorrelates them where it can (`coordinates.py`).
3. Steps in those coordinates lower the loss: tuned automatically (`svrg.py`), or at a given rate (`textbook.py`).

A narrow design without a penalty is decorrelated by the Cholesky factor of least squares, which also names dependent
columns. Descent starts from zero all the same. With scaling alone it would take about four times as long.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.fit.updating import add_rows, new_places, widened
from lineal.formula.encoding import Encoding
from lineal.inference.coefficients import Coefficients
from lineal.models.sgd import svrg, textbook
from lineal.models.sgd.coordinates import ColumnSummary, Preconditioner
from lineal.models.sgd.objective import Descent, EarlierRows, LossSums, Objective
from lineal.models.sgd.options import SGDOptions
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.stream import RowStream
from lineal.runtime.threads import single_blas_thread
from lineal.schema import saved
from lineal.solvers.data import require_predictors
from lineal.solvers.least_squares import Solution, dependencies, least_squares, solve
from lineal.solvers.mean_variance import ColumnStatistics
from lineal.solvers.moments import moments_of
from lineal.solvers.standardised import Scaling

# Up to this many columns, decorrelating them saves more epochs than it costs. Sparse steps are cheaper to begin with.
_NARROW, _NARROW_IF_DENSE = 256, 1024
_WORTH_A_NOTICE = 0.01


@saved("sgd.estimate", "coefficients losses rate tolerance converged updates columns gradient curvature last steps")
@dataclass(frozen=True, eq=False)
class SGDEstimate:
    """The coefficients, how descent reached them, and what an update needs to go on."""

    coefficients: Coefficients
    losses: Array  # The sum of squares or of check losses at the start, then after each epoch.
    rate: float
    tolerance: float
    converged: bool
    updates: int
    # What `update` needs in place of the rows.
    columns: ColumnSummary
    gradient: Array
    curvature: float
    last: Array
    steps: int


def fit(design: Design, options: SGDOptions) -> SGDEstimate:
    layout = design.encoding.fixed
    require_predictors(design)
    solution = None
    if layout.width > (_NARROW if layout.vector_counts[1] else _NARROW_IF_DENSE):
        moments = None
        mean_variance = design.reduce(ColumnStatistics.of_rows, ColumnStatistics.merge)
    else:
        solution, moments = least_squares(design) if _needs_rank(options) else (None, moments_of(design))
        mean_variance = ColumnStatistics.within(moments, design.tally.used)
    return _descend(design, options, ColumnSummary(layout.intercept, mean_variance, moments), solution)


def update(earlier: SGDEstimate, encoding: Encoding, design: Design, options: SGDOptions) -> SGDEstimate:
    """Go on from an earlier fit with the new rows in `design`. They may have levels that its `encoding` lacks."""
    old = _widened(earlier, encoding, design.encoding)
    columns = old.columns
    if columns.moments is None:
        mean_variance = columns.mean_variance.merge(design.reduce(ColumnStatistics.of_rows, ColumnStatistics.merge))
        return _descend(design, options, replace(columns, mean_variance=mean_variance), None, old)
    moments = add_rows(columns.moments, design, for_least_squares=_needs_rank(options))
    solution = None
    if _needs_rank(options):
        solution = solve(moments, design.encoding)
        assert solution is not None
        design.notices += dependencies(solution, design.encoding)
    mean_variance = ColumnStatistics.within(moments, columns.mean_variance.rows + design.tally.used)
    return _descend(design, options, ColumnSummary(columns.intercept, mean_variance, moments), solution, old)


def _needs_rank(options: SGDOptions) -> bool:
    """A penalty settles every coefficient, and the textbook rule takes the columns as they are."""
    return not options.penalty and options.learning_rate is None


@single_blas_thread()  # BLAS's own threads would spin on after each small product, and starve the pool's.
def _descend(
    stream: RowStream,
    options: SGDOptions,
    columns: ColumnSummary,
    solution: Solution | None,
    old: SGDEstimate | None = None,
) -> SGDEstimate:
    """Take the steps, from zero or from an `old` fit whose rows are gone."""
    is_squared = options.loss == "squared"
    if is_squared and not columns.y_sd:
        stream.notice(f"The response {stream.encoding.responses[0]} is constant, so R² is undefined.")
    ridge = _ridge(columns, options)
    # The check loss bends about as sharply as the squared loss over 2.5 SDs of the response.
    relative_ridge = ridge if is_squared else 2.5 * columns.y_sd * ridge
    space = _preconditioner(stream.encoding, options, columns, solution, relative_ridge)
    earlier = _earlier_rows(old, space, is_squared) if old else None
    objective = Objective(stream, columns, space, ridge, earlier)
    tolerance = options.tolerance or _tolerance(len(space), columns.mean_variance.rows, is_squared)

    start = space.locate(earlier.coef, columns, relative_ridge) if earlier else np.zeros(len(space))
    if options.learning_rate is None:
        descent = svrg.minimise(objective, options, start, tolerance, float(solution.rss[0]) if solution else None)
    elif old:
        last = space.locate(_recentred(old.last, old.coefficients, space), columns, relative_ridge)
        descent = textbook.follow(objective, options, last, tolerance, start, old.steps)
    else:
        descent = textbook.follow(objective, options, start, tolerance, start)
    _check_convergence(descent, objective, options, ridge)

    coef, sums = space.coef(descent.point.beta), descent.point.sums
    if solution is not None:
        coefficients = Coefficients.on(solution, coef, space.y_center, None, np.inf)
    else:
        coefficients = Coefficients(coef, space.x_center, space.y_center)
        _notice_undetermined(stream, columns, space, options)
    losses = np.array([*descent.losses[:-1], sums.loss]) * (2 if is_squared else 1)
    if old:
        losses = np.append(old.losses, losses[1:] if len(losses) > 1 else losses)
    has_curvature = is_squared or options.learning_rate is None
    return SGDEstimate(
        coefficients=coefficients,
        losses=losses,
        rate=old.rate if old and np.isnan(descent.rate) else descent.rate,
        tolerance=tolerance,
        converged=descent.converged,
        updates=old.updates + 1 if old else 0,
        columns=columns,
        gradient=sums.gradient,
        curvature=sums.curvature if has_curvature else _rough_curvature(sums, columns),
        last=to_float(space.coef(descent.last)),
        steps=descent.steps,
    )


def _preconditioner(
    encoding: Encoding, options: SGDOptions, columns: ColumnSummary, solution: Solution | None, ridge: Array
) -> Preconditioner:
    if options.learning_rate is not None:
        return Preconditioner.scaled(columns, encoding, np.zeros_like(ridge) if options.standardize else None)
    if solution is not None:
        space = Preconditioner.orthonormal(solution, columns.mean_variance.weight)
    elif columns.moments is not None:
        space = Preconditioner.principal(columns, encoding, ridge)
    else:
        space = Preconditioner.scaled(columns, encoding, ridge)
    if options.loss == "quantile" and abs(space.y_center) < 10 * columns.y_sd:
        return replace(space, y_center=0.0)  # The mean may be an outlier's, and taking it away would round the others.
    return space


def _ridge(columns: ColumnSummary, options: SGDOptions) -> Array:
    """Each column's penalty, as the second derivative that it adds to the mean loss."""
    mean = columns.mean_variance.mean[columns.of_X]
    scaling = Scaling.of(mean, np.square(columns.sd), np.zeros(1), columns.intercept, options.standardize)
    ridge = np.square(scaling.scale) * (scaling.usable | (not options.standardize))
    ridge[: columns.intercept] = 0
    return ridge * (options.penalty / columns.mean_variance.weight * (1 if options.loss == "squared" else 2))


def _tolerance(coefficients: int, rows: int, is_squared: bool) -> float:
    """Sampling alone moves the loss by a share of p/n. With few rows epochs are cheap, so go much further."""
    return min(1e-4, 2 * max(coefficients, 1) / rows, max(1e-10 * rows, 0 if is_squared else 1e-5))


def _rough_curvature(sums: LossSums, columns: ColumnSummary) -> float:
    """For normal errors, the density at the median is 0.16 over the mean check loss."""
    return 0.16 * columns.mean_variance.weight**2 / sums.loss if sums.loss else 0.0


def _check_convergence(descent: Descent, objective: Objective, options: SGDOptions, ridge: Array) -> None:
    """Raise an error or leave a notice if the fit is short of the least loss."""
    stream, point = objective.stream, descent.point
    epochs = counted(len(descent.losses) - 1, "epoch")
    if not descent.converged:
        if options.epochs is None:
            advice = "Add a penalty" if options.learning_rate is None else "Leave out learning_rate"
            raise LinealError(
                f"Gradient descent has not converged after {epochs}. {advice}, raise tolerance, "
                "or set epochs to take the fit as it stands."
            )
        stream.notice(f"Gradient descent was stopped after {epochs}, before it had converged.")
    if options.learning_rate is not None and options.loss == "squared" and objective.columns.moments:
        space = objective.space
        principal = Preconditioner.principal(objective.columns, stream.encoding, ridge)
        gradient = point.sums.gradient / objective.weight + ridge * to_float(space.coef(point.beta))
        gradient = principal.gradient(_recentred_gradient(gradient, space.x_center, principal.x_center))
        excess = float(gradient @ gradient) / 2
        if excess > _WORTH_A_NOTICE * point.value and excess > 1e-12 * objective.columns.y_sd**2:
            stream.notice(
                f"At this learning rate the fit is short of least squares after {epochs}: "
                f"its loss could be {min(excess / point.value, 1):.0%} lower."
            )


def _notice_undetermined(stream: RowStream, columns: ColumnSummary, space: Preconditioner, options: SGDOptions) -> None:
    names = stream.encoding.fixed.names
    if constant := [names[j] for j in np.flatnonzero(columns.mean_squares(space.x_center) == 0)]:
        stream.notice(
            f"{listed(constant)} {'is' if len(constant) == 1 else 'are'} constant, with a coefficient of zero."
        )
    if not options.penalty and len(names) - len(constant) > columns.mean_variance.rows:
        stream.notice("There are more coefficients than rows, so many fits are as good as this one. Add a penalty.")


def _widened(estimate: SGDEstimate, old: Encoding, new: Encoding) -> SGDEstimate:
    """The same estimate with zeros for the columns of new levels."""
    places = new_places(old, new)

    def padded(values: Array) -> Array:
        wider = np.zeros(new.fixed.width)
        wider[places] = values
        return wider

    columns, fitted = estimate.columns, estimate.coefficients
    moments = None if columns.moments is None else widened(columns.moments, old, new)
    return replace(
        estimate,
        coefficients=Coefficients(padded(to_float(fitted.coef)), padded(fitted.x_center), fitted.y_center),
        columns=ColumnSummary(columns.intercept, widened(columns.mean_variance, old, new), moments),
        gradient=padded(estimate.gradient),
        last=padded(estimate.last),
    )


def _earlier_rows(old: SGDEstimate, space: Preconditioner, is_squared: bool) -> EarlierRows:
    """The quadratic that stands for the old fit's rows, about the new centres."""
    columns, fitted = old.columns, old.coefficients
    weight = columns.mean_variance.weight
    if columns.moments:
        products = to_float(columns.gram(space.x_center, space.y_center))[:-1, :-1] / weight
    else:
        products = columns.mean_squares(space.x_center)
    loss = old.losses[-1] / (2 if is_squared else 1)
    sums = LossSums(loss, _recentred_gradient(old.gradient, fitted.x_center, space.x_center), old.curvature)
    return EarlierRows(_recentred(to_float(fitted.coef), fitted, space), sums, products * old.curvature, weight)


def _recentred(coef: Array, origin: Coefficients, space: Preconditioner) -> Array:
    """The same fit about the centres of `space`, from its coefficients about those of `origin`."""
    moved = coef.copy()
    moved[0] += origin.y_center - space.y_center + (space.x_center - origin.x_center) @ coef
    return moved


def _recentred_gradient(gradient: Array, x_center: Array, other: Array) -> Array:
    """The gradient by the columns of X - other, from that by the columns of X - x_center."""
    return gradient + (x_center - other) * gradient[0]
