"""Minimising RSS/2n + penalty·(l1·‖β‖₁ + l2·‖β‖²/2): the lasso, the elastic net, and ridge under constraints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal.models.penalised.estimate import PenalisedEstimate, choice, estimate_from, residual_squares
from lineal.models.penalised.options import Penalised
from lineal.models.penalised.samples import Path, Sample, Summarised, samples
from lineal.models.penalised.solvers import Penalty
from lineal.models.penalised.tracing import TIGHT, Tracer, rounds
from lineal.numerics.arrays import Array
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.solvers.folds import ErrorCurve

_LEAST_L1 = 1e-3  # No penalty takes ridge to zero, so its path starts where one with this share of lasso would.
_MOST_RIDGE = 10
_LEAD_IN = 0.8 ** np.arange(60)
_MOST_FOR_EDF = 3000


@dataclass(frozen=True, eq=False)
class Objective:
    """`l1_ratio` is None for ridge, whose penalty is set against RSS itself."""

    l1_ratio: float | None
    factors: Array
    signs: Array
    standardize: bool

    def penalty(self, sample: Sample) -> Penalty:
        """On the sample's columns of unit variance."""
        units = 1.0 if self.standardize else sample.scaling.scale
        out = np.isinf(self.factors) | ~sample.scaling.usable
        factors = np.where(out, 0.0, self.factors)
        l1, l2 = (0.0, 1 / sample.weight) if self.l1_ratio is None else (self.l1_ratio, 1 - self.l1_ratio)
        barred = [out | (self.signs < 0), out | (self.signs > 0), np.zeros_like(out)]
        rates = [l1 * factors / units, l1 * factors / units, l2 * factors / units**2]
        return Penalty(np.array(rates), np.where(barred, np.inf, 0.0))

    def span(self, sample: Sample, wide: bool) -> tuple[float, float]:
        """The least penalty that keeps every penalised coefficient at zero, and the share of it to go down to."""
        own = Objective(1.0, self.factors, self.signs, self.standardize).penalty(sample)
        rates, path = own.rates[0], Path(np.empty(0, dtype=int), np.empty((0, 1)))
        if (self.factors == 0).any():
            tracer = Tracer(sample, Penalty(own.rates, np.where(own.rates > 0, np.inf, own.bars)), np.ones(1))
            path = tracer.finished().path()
        pull = sample.correlations(path)[0]
        if self.l1_ratio is None:
            unit = sample.weight / np.where(self.factors > 0, self.factors, np.inf) * sample.scaling.usable
            unit = (unit * (1.0 if self.standardize else sample.scaling.scale**2))[unit > 0]
            if not len(unit):
                return 1.0, 1e-4
            return 1e3 * unit.max(), (1e-5 if wide else 1e-9) * unit.min() / unit.max()
        pull = np.maximum(pull - own.bars[0], -pull - own.bars[1])
        largest = (pull[rates > 0] / rates[rates > 0]).max(initial=0) / max(self.l1_ratio, _LEAST_L1) or 1.0
        # The largest penalty grows with y's units, and ridge's part would then still shrink hard at the smallest.
        ridge = largest * self.penalty(sample).rates[2]
        excess = ridge[ridge > 0].min() / _MOST_RIDGE if ridge.any() else 1.0
        return largest, (1e-2 if wide else 1e-4) / max(excess, 1.0)


def fit(design: Design, options: Penalised, l1_ratio: float | None, held: tuple[Any, Rows] | None) -> PenalisedEstimate:
    encoding = design.encoding
    objective = Objective(l1_ratio, options.factors(encoding), options.required_signs(encoding), options.standardize)
    folds = options.folds(design) if options.is_tuned else None
    sample, each = samples(design, folds, held)
    trials, width = list(each), len(objective.factors)
    largest, ratio = objective.span(sample, wide=width > design.tally.n)
    penalties = options.grid(largest, ratio)
    # A small penalty is reached sooner by way of larger ones than from zero.
    lead = largest * _LEAD_IN if l1_ratio else np.empty(0)
    lead = lead[lead > penalties[0]]
    route, everyone = np.append(lead, penalties), [sample, *(trial.training for trial in trials)]
    whole, *others = tracers = [Tracer(own, objective.penalty(own), route) for own in everyone]
    with design.run.meter(design.run.progress, "path") as show:
        for share in rounds(tracers, design.run.threads):
            show(share)
    curve = None
    if folds:
        squares = [trial.errors(own.path(len(lead))) for trial, own in zip(trials, others, strict=True)]
        curve = ErrorCurve.of(squares, [trial.weight for trial in trials], folds)
    chosen = len(lead) + choice(curve, options)
    beta: Array = np.zeros(width)
    beta[whole.found[chosen][0]] = whole.found[chosen][1]
    if not whole.is_exact:
        last = Tracer(sample, whole.penalty, route[chosen : chosen + 1], beta, TIGHT).finished()
        beta, whole.found[chosen] = last.beta, last.found[0]
    nonzero, values = whole.found[chosen]
    rss = float(sample.errors(Path(nonzero, values[:, None]))[0])
    if isinstance(sample, Summarised) and rss < 1e-6 * sample.weight * (sample.yy + values @ values):
        rss = residual_squares(design, sample.scaling, beta)
    l1, _, l2 = whole.penalty.rates[:, nonzero] * route[chosen]
    cost = sample.weight * float(2 * l1 @ np.abs(values) + l2 @ values**2)
    edf = _edf(sample, Path(nonzero, values), l2) + sample.scaling.intercept
    return estimate_from(design, options, sample, whole.path(len(lead)), penalties, curve, rss=rss, edf=edf, cost=cost)


def _edf(sample: Sample, fit: Path, ridge: Array) -> float:
    """The trace of the hat matrix on the nonzero columns (Zou, Hastie and Tibshirani, 2007)."""
    if not ridge.any():
        return float(len(ridge))
    if len(ridge) > _MOST_FOR_EDF:
        return np.nan
    G, _ = sample.gram(fit.columns)
    return float(np.linalg.solve(G + np.diag(ridge + 1e-14 * G.diagonal()), G).trace())
