"""From a design to coefficients by gradient descent, and on from an earlier fit to further rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.formula.encoding import Encoding
from lineal.inference.coefficients import Coefficients
from lineal.models.sgd import svrg as untuned
from lineal.models.sgd import textbook
from lineal.models.sgd.coordinates import ColumnSummary, Preconditioner
from lineal.models.sgd.objective import Descent, Objective, Past, Sums
from lineal.models.sgd.options import SGDOptions
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import DoubleDouble, to_float
from lineal.rows.design import Design
from lineal.runtime.threads import single_blas_thread
from lineal.schema import saved
from lineal.solvers.least_squares import Solution, dependencies, least_squares, solve, with_new_rows
from lineal.solvers.mean_variance import MeanVariance
from lineal.solvers.moments import moments_of
from lineal.solvers.standardised import Scaling

# Up to this many columns, decorrelating them saves more epochs than it costs. Sparse steps are cheaper to begin with.
_NARROW, _NARROW_IF_DENSE = 256, 1024
_WORTH_A_NOTICE = 0.01


@saved("sgd.estimate", "coefficients losses rate tolerance converged updates columns gradient curvature last steps")
@dataclass(frozen=True, eq=False)
class SGDEstimate:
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
    if not layout.width:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")
    if layout.width > (_NARROW if layout.vector_counts[1] else _NARROW_IF_DENSE):
        return _descended(
            design, options, ColumnSummary(layout.intercept, design.reduce(MeanVariance.of, MeanVariance.merge), None)
        )
    solution, moments = least_squares(design) if _needs_rank(options) else (None, moments_of(design))
    columns = ColumnSummary(layout.intercept, MeanVariance.within(moments, design.tally.used), moments)
    return _descended(design, options, columns, solution)


def update(earlier: SGDEstimate, encoding: Encoding, design: Design, options: SGDOptions) -> SGDEstimate:
    """`design` has the new rows alone. Its encoding may have levels that the earlier `encoding` lacks."""
    place = {name: j for j, name in enumerate(design.encoding.fixed.names)}
    old = _widened(earlier, np.array([place[name] for name in encoding.fixed.names]), len(place))
    columns, moments, solution = old.columns, old.columns.moments, None
    if moments is None:
        margins = columns.margins.merge(design.reduce(MeanVariance.of, MeanVariance.merge))
        return _descended(design, options, replace(columns, margins=margins), None, old)
    later = moments_of(design, extended=isinstance(moments.gram, DoubleDouble))
    merged = with_new_rows(moments, design, later) if _needs_rank(options) else moments.merge(later)
    if _needs_rank(options):
        solution = solve(merged, design.encoding)
        assert solution is not None
        design.notices += dependencies(solution, design.encoding)
    margins = MeanVariance.within(merged, columns.margins.rows + design.tally.used)
    return _descended(design, options, ColumnSummary(columns.intercept, margins, merged), solution, old)


def _needs_rank(options: SGDOptions) -> bool:
    """A penalty settles every coefficient, and the textbook rule takes the columns as they are."""
    return not options.penalty and options.learning_rate is None


@single_blas_thread()  # BLAS's own threads would spin on after each small product, and starve the pool's.
def _descended(
    design: Design,
    options: SGDOptions,
    columns: ColumnSummary,
    solution: Solution | None = None,
    old: SGDEstimate | None = None,
) -> SGDEstimate:
    ridge, squared = _ridge(columns, options), options.loss == "squared"
    if squared and not columns.y_sd:
        design.notice(f"The response {design.encoding.responses[0]} is constant, so R² is undefined.")
    # The check loss bends about as sharply as the squared loss over 2.5 SDs of the response.
    felt = ridge if squared else 2.5 * columns.y_sd * ridge
    if options.learning_rate is not None:
        space = Preconditioner.scaled(columns, design.encoding, 0 * ridge if options.standardize else None)
    elif solution is not None:
        space = Preconditioner.orthonormal(solution, columns.margins.weight)
    else:
        space = (Preconditioner.principal if columns.moments else Preconditioner.scaled)(columns, design.encoding, felt)
    if not squared and options.learning_rate is None and abs(space.level) < 10 * columns.y_sd:
        space = replace(space, level=0.0)  # The mean may be an outlier's, and taking it away would round the others.
    past = _past(old, space, squared) if old else None
    objective = Objective(design, columns, space, ridge, past)
    tolerance = options.tolerance or _tolerance(len(space), columns.margins.rows, squared)
    start = space.locate(past.centred, columns, felt) if past else np.zeros(len(space))
    if options.learning_rate is None:
        descent = untuned.minimise(objective, options, start, tolerance, float(solution.rss[0]) if solution else None)
    else:
        last = space.locate(_moved(old.last, old.coefficients, space), columns, felt) if old else start
        descent = textbook.follow(objective, options, last, tolerance, start, old.steps if old else 0)
    _judge(descent, objective, options, ridge)
    centred, sums = space.centred(descent.point.beta), descent.point.sums
    if solution is not None:
        coefficients = Coefficients.on(solution, centred, space.level, None, np.inf)
    else:
        coefficients = Coefficients(centred, space.shift, space.level)
        _notice_undetermined(design, columns, space, options)
    losses = np.array([*descent.losses[:-1], sums.loss]) * (2 if squared else 1)
    curvature = sums.curvature if squared or options.learning_rate is None else _rough_curvature(sums, columns)
    return SGDEstimate(
        coefficients,
        np.append(old.losses, losses[1:] if len(losses) > 1 else losses) if old else losses,
        old.rate if old and np.isnan(descent.rate) else descent.rate,
        tolerance,
        descent.converged,
        old.updates + 1 if old else 0,
        columns,
        sums.gradient,
        curvature,
        to_float(space.centred(descent.last)),
        descent.steps,
    )


def _ridge(columns: ColumnSummary, options: SGDOptions) -> Array:
    """Each column's penalty, as the second derivative that it adds to the mean loss."""
    mean = columns.margins.mean[columns.of_X]
    scaling = Scaling.of(mean, np.square(columns.sd), np.zeros(1), columns.intercept, options.standardize)
    ridge = np.square(scaling.scale) * (scaling.usable | (not options.standardize))
    ridge[: columns.intercept] = 0
    return ridge * (options.penalty / columns.margins.weight * (1 if options.loss == "squared" else 2))


def _tolerance(coefficients: int, rows: int, squared: bool) -> float:
    """Sampling alone moves the loss by a share of p/n. With few rows epochs are cheap, so go much further."""
    return min(1e-4, 2 * max(coefficients, 1) / rows, max(1e-10 * rows, 0 if squared else 1e-5))


def _rough_curvature(sums: Sums, columns: ColumnSummary) -> float:
    """For normal errors, the density at the median is 0.16 over the mean check loss."""
    return 0.16 * columns.margins.weight**2 / sums.loss if sums.loss else 0.0


def _judge(descent: Descent, objective: Objective, options: SGDOptions, ridge: Array) -> None:
    design, point, epochs = objective.design, descent.point, counted(len(descent.losses) - 1, "epoch")
    if not descent.converged:
        if options.epochs is None:
            advice = "Add a penalty" if options.learning_rate is None else "Leave out learning_rate"
            raise LinealError(
                f"Gradient descent has not converged after {epochs}. {advice}, raise tolerance, "
                "or set epochs to take the fit as it stands."
            )
        design.notice(f"Gradient descent was stopped after {epochs}, before it had converged.")
    if options.learning_rate is not None and options.loss == "squared" and objective.columns.moments:
        space, principal = objective.space, Preconditioner.principal(objective.columns, design.encoding, ridge)
        gradient = point.sums.gradient / objective.weight + ridge * to_float(space.centred(point.beta))
        excess = float(np.square(principal.gradient(_regraded(gradient, space.shift, principal.shift))).sum()) / 2
        if excess > _WORTH_A_NOTICE * point.value and excess > 1e-12 * objective.columns.y_sd**2:
            design.notice(
                f"At this learning rate the fit is short of least squares after {epochs}: "
                f"its loss could be {min(excess / point.value, 1):.0%} lower."
            )


def _notice_undetermined(design: Design, columns: ColumnSummary, space: Preconditioner, options: SGDOptions) -> None:
    names = design.encoding.fixed.names
    if idle := [names[j] for j in np.flatnonzero(columns.mean_squares(space.shift) == 0)]:
        design.notice(f"{listed(idle)} {'is' if len(idle) == 1 else 'are'} constant, with a coefficient of zero.")
    if not options.penalty and len(names) - len(idle) > columns.margins.rows:
        design.notice("There are more coefficients than rows, so many fits are as good as this one. Add a penalty.")


def _widened(estimate: SGDEstimate, places: Codes, width: int) -> SGDEstimate:
    """With zeros for the columns of new levels."""

    def wide(values: Array) -> Array:
        wider = np.zeros(width)
        wider[places] = values
        return wider

    columns, own = estimate.columns, estimate.coefficients
    first = int(not columns.intercept)
    joint = np.concatenate([np.arange(first), first + places, [first + width]]), first + width + 1
    return replace(
        estimate,
        coefficients=Coefficients(wide(to_float(own.coef)), wide(own.x_center), own.y_center),
        columns=ColumnSummary(
            columns.intercept, columns.margins.placed(*joint), columns.moments and columns.moments.placed(*joint)
        ),
        gradient=wide(estimate.gradient),
        last=wide(estimate.last),
    )


def _past(old: SGDEstimate, space: Preconditioner, squared: bool) -> Past:
    columns, own, weight = old.columns, old.coefficients, old.columns.margins.weight
    if columns.moments:
        hessian = to_float(columns.gram(space.shift, space.level))[:-1, :-1] / weight
    else:
        hessian = columns.mean_squares(space.shift)
    sums = Sums(
        old.losses[-1] / (2 if squared else 1), _regraded(old.gradient, own.x_center, space.shift), old.curvature
    )
    return Past(_moved(to_float(own.coef), own, space), sums, hessian * old.curvature, weight)


def _moved(centred: Array, origin: Coefficients, space: Preconditioner) -> Array:
    """The same fit about another shift and level."""
    moved = centred.copy()
    moved[0] += origin.y_center - space.level + (space.shift - origin.x_center) @ centred
    return moved


def _regraded(gradient: Array, shift: Array, other: Array) -> Array:
    """The gradient by the columns of X - other, from that by the columns of X - shift."""
    return gradient + (shift - other) * gradient[0]
