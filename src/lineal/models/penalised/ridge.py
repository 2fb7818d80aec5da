"""Minimising RSS + penalty·‖β‖², for all penalties from one decomposition."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.models.penalised.estimate import PenalisedEstimate, choice, estimate_from
from lineal.models.penalised.options import Penalised
from lineal.models.penalised.samples import Path, Sample, Summarised, samples
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.runtime.threads import in_parallel
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.refinement import with_more_digits
from lineal.solvers.spectrum import Spectrum
from lineal.solvers.standardised import anchored

_LEAST_ROOM = 1e-12  # Where 1 - leverage is less, the other rows cannot predict this one.
_LEAST_SHARE = 1e-8  # Of the smallest eigenvalue: a smaller penalty would leave no digits in 1 - leverage.
_CELLS = 2**16


def fit(design: Design, options: Penalised, held: tuple[Any, Rows] | None, leave_one_out: bool) -> PenalisedEstimate:
    encoding, factors = design.encoding, options.factors(design.encoding)
    folds = options.folds(design) if options.is_tuned and not leave_one_out else None
    sample, each = samples(design, folds, held)
    trials, everything = list(each), np.arange(len(factors))

    def decomposed(own: Sample, careful: bool = False) -> Spectrum:
        with np.errstate(divide="ignore"):
            spread = (1.0 if options.standardize else own.scaling.scale) / np.sqrt(factors)
        return Spectrum.of(own.root(), spread, encoding, careful=careful)

    def path_of(spectrum: Spectrum, penalties: Array) -> Path:
        return Path(everything, spectrum.basis @ spectrum.theta(penalties))

    def tuned(spectrum: Spectrum) -> tuple[Array, ErrorCurve | None]:
        least, largest = spectrum.span(design.tally.n)
        least = max(least, _LEAST_SHARE * spectrum.d[spectrum.shrunk & spectrum.resolved].min(initial=largest))
        penalties = options.grid(largest, least / largest)
        if not folds:
            return penalties, _leave_one_out(design, spectrum, penalties, sample) if options.is_tuned else None
        squares = in_parallel(
            lambda trial: trial.errors(path_of(decomposed(trial.training), penalties)), trials, design.run.threads
        )
        return penalties, ErrorCurve.of(list(squares), [trial.weight for trial in trials], folds)

    spectrum = decomposed(sample)
    penalties, curve = tuned(spectrum)
    if not spectrum.is_accurate(penalties[choice(curve, options)]):
        if isinstance(sample, Summarised):
            sample = Summarised(with_more_digits(sample.moments, design), encoding)
        spectrum = decomposed(sample, careful=True)
        penalties, curve = tuned(spectrum)
    at = penalties[[choice(curve, options)]]
    if at[0] == 0 and spectrum.resolved.sum() < (sample.scaling.usable & np.isfinite(factors)).sum():
        design.notice("Without a penalty these columns have many best fits. This is the one of least length.")
    rss, edf = float(spectrum.residual_squares(at)[0]), float(spectrum.edf(at)[0])
    cost = float(at[0] * np.square(spectrum.theta(at)[spectrum.shrunk]).sum())
    path = path_of(spectrum, penalties)
    return estimate_from(design, options, sample, path, penalties, curve, rss=rss, edf=edf, cost=cost)


def _leave_one_out(design: Design, spectrum: Spectrum, penalties: Array, sample: Sample) -> ErrorCurve:
    """One pass. Without a row, and with the scaling of all rows, its residual would be e / (1 - leverage)."""
    if design.tally.n < 2:
        raise LinealError("Cross-validation needs at least two rows. Give the penalty.")
    scaling, weight, unit = sample.scaling, sample.weight, np.sqrt(sample.yy) or 1.0
    basis, shift = anchored(scaling.centred(spectrum.basis), scaling.shift, design.encoding.fixed)
    theta, inverse = spectrum.theta(penalties) / unit, 1 / spectrum.precision(penalties)
    step = max(_CELLS // max(theta.shape), 512)

    def sums(rows: Rows) -> Array:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        scores = to_float(rows.X.shifted(shift) @ basis)
        errors = ((rows.y[0] - scaling.level[0]) / unit)[:, None] - scores @ theta
        room = np.square(scores, out=scores) @ inverse
        room *= -weights[:, None]
        room += (1 - weights * scaling.intercept / weight)[:, None]
        room[room < _LEAST_ROOM] = np.inf
        errors = np.square(np.divide(errors, room, out=errors), out=errors)
        shares = weights / weight * (1 if rows.counts is None else rows.counts)
        return np.array([shares @ errors, shares @ np.square(errors, out=room)])

    def summarise(rows: Rows) -> Array:
        return np.sum([sums(rows.take(slice(start, start + step))) for start in range(0, len(rows), step)], axis=0)

    mean, square = design.reduce(summarise, operator.add)
    spread = np.sqrt(np.maximum(square - mean**2, 0) / (design.tally.n - 1))
    return ErrorCurve(mean * unit**2, spread * unit**2, "leave-one-out cross-validation")
