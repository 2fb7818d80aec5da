"""Ridge regression, which minimises RSS + λ‖β‖².

With Z'Z = V diag(d) V', the solution is β = V diag(1 / (d + λ)) V'Z'y, so one decomposition serves every λ. It also
gives each row's leverage at every λ, and so leave-one-out cross-validation costs one more pass. A single λ that
leaves the equations well conditioned needs only a Cholesky factor, which is several times quicker.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.models.penalised.estimate import FitSize, PenalisedEstimate, chosen_step, estimate_from
from lineal.models.penalised.options import Penalised
from lineal.numerics.arrays import EPSILON, Array
from lineal.numerics.cholesky import triangular_inverse
from lineal.numerics.double_double import to_float
from lineal.rows.folds import Folds
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel
from lineal.solvers.data import ColumnTable, Data, GramData, Path, Split, data_and_splits
from lineal.solvers.digits import with_enough_digits
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.moments import Moments
from lineal.solvers.spectrum import TOLERANCE, Spectrum
from lineal.solvers.standardised import anchored

_LEAST_ONE_MINUS_LEVERAGE = 1e-12  # Where 1 - leverage is less, the other rows cannot predict this one.
_LEAST_SHARE = 1e-8  # Of the smallest eigenvalue: a smaller penalty would leave no digits in 1 - leverage.
_CELLS = 2**16


def fit(stream: RowStream, options: Penalised, table: ColumnTable | None) -> PenalisedEstimate:
    """Fit from the `table` if the rows are held in one, and otherwise from the stream's moments."""
    factors = options.factors(stream.encoding)
    folds = options.folds(stream.design) if options.is_tuned and not options.leaves_one_out else None
    data, splits = data_and_splits(table or stream, folds)
    if options.given is not None and not options.is_tuned:
        units = 1.0 if options.standardize else data.scaling.scale
        if solved := _by_cholesky(data, options.given[0] * factors / units**2 / data.weight):
            return estimate_from(stream, options, data, solved[0], options.given, None, solved[1])
    data, spectrum, penalties, curve = _Tuner(stream, options, factors, folds, list(splits)).accurately(data)
    chosen = penalties[[chosen_step(curve, options)]]
    if chosen[0] == 0 and spectrum.resolved.sum() < (data.scaling.usable & np.isfinite(factors)).sum():
        stream.notice("Without a penalty these columns have many best fits. This is the one of least length.")
    size = FitSize(
        rss=float(spectrum.residual_squares(chosen)[0]),
        edf=float(spectrum.edf(chosen)[0]),
        cost=float(chosen[0] * np.square(spectrum.theta(chosen)[spectrum.shrunk]).sum()),
    )
    return estimate_from(stream, options, data, _path(spectrum, penalties), penalties, curve, size)


def _by_cholesky(data: Data, ridge: Array) -> tuple[Path, FitSize] | None:
    """The least mean squared error + Σ ridgeⱼ βⱼ². None if a column is free, or if too few digits would be left.

    With A = Z/√ridge, tall data solve (A'A + I)θ = A'y. Wide data solve (AA' + I)e = y for the residuals, and θ = A'e.
    """
    if not len(ridge) or not 1e-100 < ridge.min() <= ridge.max() < 1e100:
        return None
    sd: Array = 1 / np.sqrt(ridge)
    system: Array
    right: Array
    if isinstance(data, GramData):
        system, right = data.products.ZZ * sd * sd[:, None], data.Zy * sd
    else:
        A, Y = data.dense()
        A *= sd
        system, right = A @ A.T, Y[:, 0]
    rounding = EPSILON * np.linalg.norm(system)
    system.flat[:: len(system) + 1] += 1
    try:
        inverse = triangular_inverse(np.linalg.cholesky(system).T)
    except np.linalg.LinAlgError:
        return None
    solution = inverse @ (right @ inverse)
    if isinstance(data, GramData):
        theta = solution
        mean_square = data.yy - theta @ (right + theta)
        is_accurate = bool(EPSILON * data.yy + rounding * theta @ theta <= TOLERANCE * mean_square)
    else:
        theta = solution @ A
        mean_square, is_accurate = solution @ solution, True
    trace = float(np.square(inverse).sum())  # Of the system's inverse.
    if not is_accurate or rounding * trace > TOLERANCE:
        return None
    edf = max(len(system) - trace, 0) + data.scaling.intercept
    size = FitSize(float(data.weight * mean_square), edf, float(data.weight * theta @ theta))
    return Path(np.arange(len(sd)), (theta * sd)[:, None]), size


class _Tuned(NamedTuple):
    """The decomposition of all rows, the grid of λ, and their held-out errors if there are several."""

    data: Data
    spectrum: Spectrum
    penalties: Array
    curve: ErrorCurve | None


@dataclass(frozen=True, eq=False)
class _Tuner:
    """What stays the same when the data are decomposed again with more digits."""

    stream: RowStream
    options: Penalised
    factors: Array
    folds: Folds | None
    splits: list[Split]

    def accurately(self, data: Data) -> _Tuned:
        """Tune in the quickest way that leaves enough digits at the chosen λ."""
        if not isinstance(data, GramData):
            tuned = self._tune(data, careful=False)
            return tuned if self._is_accurate(tuned) else self._tune(data, careful=True)

        def attempt(moments: Moments) -> _Tuned | None:
            if moments.is_extended:
                return self._tune(GramData(moments, self.stream.encoding), careful=True)
            tuned = self._tune(data, careful=False)
            return tuned if self._is_accurate(tuned) else None

        return with_enough_digits(self.stream, data.moments, attempt)[0]

    def _is_accurate(self, tuned: _Tuned) -> bool:
        return tuned.spectrum.is_accurate(tuned.penalties[chosen_step(tuned.curve, self.options)])

    def _tune(self, data: Data, careful: bool) -> _Tuned:
        design = self.stream.design
        spectrum = self._decompose(data, careful)
        least, largest = spectrum.span(design.tally.n)
        least = max(least, _LEAST_SHARE * float(spectrum.d[spectrum.shrunk & spectrum.resolved].min(initial=largest)))
        penalties = self.options.grid(largest, least / largest)

        def held_out_errors(split: Split) -> Array:
            return split.squared_errors(_path(self._decompose(split.training), penalties))

        curve = None
        if self.folds:
            squares = list(in_parallel(held_out_errors, self.splits, design.run.threads))
            curve = ErrorCurve.of(squares, [split.weight for split in self.splits], self.folds)
        elif self.options.is_tuned:
            curve = _leave_one_out(self.stream, spectrum, penalties, data)
        return _Tuned(data, spectrum, penalties, curve)

    def _decompose(self, data: Data, careful: bool = False) -> Spectrum:
        units = 1.0 if self.options.standardize else data.scaling.scale
        with np.errstate(divide="ignore"):
            prior_sd = units / np.sqrt(self.factors)
        return Spectrum.of(data.root(), prior_sd, self.stream.encoding, careful=careful)


def _path(spectrum: Spectrum, penalties: Array) -> Path:
    return Path(np.arange(len(spectrum.basis)), spectrum.basis @ spectrum.theta(penalties))


def _leave_one_out(stream: RowStream, spectrum: Spectrum, penalties: Array, data: Data) -> ErrorCurve:
    """Find the error curve in one pass.

    Without a row, and with the scaling of all rows, its residual would be e / (1 - leverage).
    """
    n = stream.design.tally.n
    if n < 2:
        raise LinealError("Cross-validation needs at least two rows. Give the penalty.")
    scaling, weight = data.scaling, data.weight
    unit = np.sqrt(data.yy) or 1.0
    basis, shift = anchored(scaling.centred(spectrum.basis), scaling.shift, stream.encoding.fixed)
    theta = spectrum.theta(penalties) / unit
    inverse = 1 / spectrum.precision(penalties)
    step = max(_CELLS // max(theta.shape), 512)

    def sums(rows: Rows) -> Array:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        scores = to_float(rows.X.shifted(shift) @ basis)
        errors = ((rows.y[0] - scaling.y_center[0]) / unit)[:, None] - scores @ theta
        one_minus_leverage = np.square(scores, out=scores) @ inverse
        one_minus_leverage *= -weights[:, None]
        one_minus_leverage += (1 - weights * scaling.intercept / weight)[:, None]
        one_minus_leverage[one_minus_leverage < _LEAST_ONE_MINUS_LEVERAGE] = np.inf
        errors = np.square(np.divide(errors, one_minus_leverage, out=errors), out=errors)
        shares = weights / weight * (1 if rows.counts is None else rows.counts)
        return np.array([shares @ errors, shares @ np.square(errors, out=one_minus_leverage)])

    def summarise(rows: Rows) -> Array:
        return np.sum([sums(rows.take(slice(start, start + step))) for start in range(0, len(rows), step)], axis=0)

    mean, square = stream.reduce(summarise, operator.add)
    std_error = np.sqrt(np.maximum(square - mean**2, 0) / (n - 1))
    return ErrorCurve(mean * unit**2, std_error * unit**2, "leave-one-out cross-validation")
