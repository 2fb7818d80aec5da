"""Ridge regression, which minimises RSS + λ‖β‖².

With Z'Z = V diag(d) V', the solution is β = V diag(1 / (d + λ)) V'Z'y, so one decomposition serves every λ. It also
gives each row's leverage at every λ, and so leave-one-out cross-validation costs one more pass.
"""

from __future__ import annotations

import operator

import numpy as np

from lineal.errors import LinealError
from lineal.models.penalised.estimate import FitSize, PenalisedEstimate, chosen_step, estimate_from
from lineal.models.penalised.options import Penalised
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.threads import in_parallel
from lineal.solvers.data import ColumnTable, Data, GramData, Path, Split, data_and_splits
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.refinement import with_more_digits
from lineal.solvers.spectrum import Spectrum
from lineal.solvers.standardised import anchored

_LEAST_ONE_MINUS_LEVERAGE = 1e-12  # Where 1 - leverage is less, the other rows cannot predict this one.
_LEAST_SHARE = 1e-8  # Of the smallest eigenvalue: a smaller penalty would leave no digits in 1 - leverage.
_CELLS = 2**16


def fit(stream: RowStream, options: Penalised, table: ColumnTable | None, leave_one_out: bool) -> PenalisedEstimate:
    """Fit from the `table` if the rows are held in one, and otherwise from the stream's moments."""
    design, encoding = stream.design, stream.encoding
    factors = options.factors(encoding)
    folds = options.folds(design) if options.is_tuned and not leave_one_out else None
    data, lazy_splits = data_and_splits(table or stream, folds)
    splits = list(lazy_splits)

    def decomposed(training: Data, careful: bool = False) -> Spectrum:
        with np.errstate(divide="ignore"):
            prior_sd = (1.0 if options.standardize else training.scaling.scale) / np.sqrt(factors)
        return Spectrum.of(training.root(), prior_sd, encoding, careful=careful)

    def path_of(spectrum: Spectrum, penalties: Array) -> Path:
        return Path(np.arange(len(factors)), spectrum.basis @ spectrum.theta(penalties))

    def tuned(spectrum: Spectrum) -> tuple[Array, ErrorCurve | None]:
        least, largest = spectrum.span(design.tally.n)
        least = max(least, _LEAST_SHARE * spectrum.d[spectrum.shrunk & spectrum.resolved].min(initial=largest))
        penalties = options.grid(largest, least / largest)
        if not folds:
            return penalties, _leave_one_out(stream, spectrum, penalties, data) if options.is_tuned else None

        def held_out_errors(split: Split) -> Array:
            return split.squared_errors(path_of(decomposed(split.training), penalties))

        squares = in_parallel(held_out_errors, splits, design.run.threads)
        return penalties, ErrorCurve.of(list(squares), [split.weight for split in splits], folds)

    spectrum = decomposed(data)
    penalties, curve = tuned(spectrum)
    if not spectrum.is_accurate(penalties[chosen_step(curve, options)]):
        if isinstance(data, GramData):
            data = GramData(with_more_digits(data.moments, stream), encoding)
        spectrum = decomposed(data, careful=True)
        penalties, curve = tuned(spectrum)
    at = penalties[[chosen_step(curve, options)]]
    if at[0] == 0 and spectrum.resolved.sum() < (data.scaling.usable & np.isfinite(factors)).sum():
        stream.notice("Without a penalty these columns have many best fits. This is the one of least length.")
    rss = float(spectrum.residual_squares(at)[0])
    edf = float(spectrum.edf(at)[0])
    cost = float(at[0] * np.square(spectrum.theta(at)[spectrum.shrunk]).sum())
    path = path_of(spectrum, penalties)
    return estimate_from(stream, options, data, path, penalties, curve, FitSize(rss, edf, cost))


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
        errors = ((rows.y[0] - scaling.level[0]) / unit)[:, None] - scores @ theta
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
