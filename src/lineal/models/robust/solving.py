"""S-, MM- and Huber's estimates on all rows, by reweighting while the fit is far off and by Newton's method near it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.models.robust.problem import CentredRows, RobustProblem
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.quantiles import quantiles_by_passes
from lineal.solvers.fast_s import FOR_A_SAMPLE, THOROUGH, scale_factor
from lineal.solvers.losses import EFFICIENT, HUBER, NORMAL_MEDIAN, RESISTANT, Loss

_MOST_STEPS = 1000
_TOLERANCE = 1e-8  # This and the next three are lengths of a step, relative to the scale.
_NEAR = 0.1  # After a shorter step, Newton's method is tried.
_TRUSTED = 0.5  # A longer step of Newton's might leave for another minimum.
_SAME_HESSIAN = 0.1  # After a shorter step that made good progress, Huber's Hessian is not found again.
_NEARLY_BEST = 1.1  # A fit whose scale in the sample is within this factor of the best may be the best in all rows.
_DAMPING = 1e-11
_MOST_NEAR_MEDIAN = 2**19  # The residuals that a pass may keep.


class MEstimate(NamedTuple):
    coef: Array  # In the problem's coordinates.
    scale: float
    has_converged: bool = True


class _Window(NamedTuple):
    """The residuals' sizes that lie where their median is expected, with their counts, and the count of those below."""

    below: float
    sizes: Array
    counts: Array

    @staticmethod
    def of(sizes: Array, counts: Array, limits: tuple[float, float]) -> _Window:
        is_below = sizes < limits[0]
        inside = np.flatnonzero((sizes <= limits[1]) & ~is_below)
        return _Window(float(counts @ is_below), sizes[inside], counts[inside])

    def merge(self, later: _Window) -> _Window:
        if len(self.sizes) + len(later.sizes) > _MOST_NEAR_MEDIAN:
            return _Window(np.inf, np.empty(0), np.empty(0))
        sizes, counts = np.append(self.sizes, later.sizes), np.append(self.counts, later.counts)
        return _Window(self.below + later.below, sizes, counts)

    def median(self, n: float) -> float | None:
        """The median of all n sizes, or None if it lies outside."""
        ranks = np.array([(n - 1) // 2, n // 2]) - self.below
        if ranks[0] < 0 or ranks[1] >= self.counts.sum():
            return None
        if (self.counts == 1).all():  # That needs no sorting.
            return float(np.partition(self.sizes, ranks.astype(int))[ranks.astype(int)].mean())
        order = self.sizes.argsort()
        return float(self.sizes[order[self.counts[order].cumsum().searchsorted(ranks, side="right")]].mean())


class _Sums(NamedTuple):
    gradient: Array  # Σ ψ(u)x
    coupling: Array | float  # Σ ψ'(u)ux, which tells how the gradient changes with the scale.
    hessian: Array | float  # Σ ψ'(u)xx', or Σ ψ(u)/u xx' for reweighting.
    loss: float
    loss_slope: float
    window: _Window | None

    def merge(self, later: _Sums) -> _Sums:
        window = self.window.merge(later.window) if self.window and later.window else None
        return _Sums._make([*(a + b for a, b in zip(self[:-1], later[:-1], strict=True)), window])


def s_estimate(problem: RobustProblem) -> MEstimate:
    """The fit with the least scale s, where s solves Σρ(r/s) = (n - p)/2 (Rousseeuw and Yohai 1984)."""
    sample = problem.sample
    is_sampled = len(sample.y) < problem.stream.design.tally.used
    found = sample.search(FOR_A_SAMPLE if is_sampled else THOROUGH)
    best = sample.exchanged(found)
    starts = [MEstimate(best.coef[0], best.scale[0])]
    for coef, scale in zip(*found, strict=True):
        gaps = [np.median(np.abs(sample.Z @ (coef - each.coef))) / scale for each in starts]
        if is_sampled and scale < _NEARLY_BEST * best.scale[0] and min(gaps) > 0.5:
            starts.append(MEstimate(coef, scale))
    return min((_solved(problem, RESISTANT, start) for start in starts[:3]), key=lambda each: each.scale)


def m_step(problem: RobustProblem, start: MEstimate) -> MEstimate:
    """The efficient fit that lies downhill from the S-estimate, at its scale (Yohai 1987)."""
    found = _solved(problem, EFFICIENT, start)
    return found._replace(has_converged=found.has_converged and start.has_converged)


def huber(problem: RobustProblem) -> MEstimate:
    """Huber's estimate, whose scale is the median size of its own residuals over 0.6745."""
    start = problem.sample.huber(40)
    return _solved(problem, HUBER, MEstimate(start.coef[0], start.scale[0]))


def is_unique(problem: RobustProblem, fitted: MEstimate) -> bool:
    """Whether the rows at which Huber's loss curves determine every coefficient."""
    sample = problem.sample
    is_inside = np.abs(sample.residuals(fitted.coef)) < HUBER.limit * fitted.scale * (1 - 1e-6)
    Z = (sample.Z * problem.shrinkage[:, None])[is_inside]
    return bool(np.linalg.eigvalsh(Z.T @ Z)[0] > 1e-10)


def _solved(problem: RobustProblem, loss: Loss, start: MEstimate) -> MEstimate:
    """Solve Σψ(r/s)x = 0, together with the equation for s that goes with the loss. Each step is one pass."""
    coef, scale, _ = start
    basis, least = problem.basis, problem.sample.least_scale
    uses_newton = loss is HUBER  # Huber's loss has one minimum.
    wait, patience = 0, 1  # The reweighting steps before Newton's is tried again, and as many after its next failure.
    length = np.inf  # Of the last step.
    newton_lengths = [np.inf, np.inf]
    inverse = None  # Of the Hessian.
    last_gap: tuple[float, float] | None = None
    for _ in range(_MOST_STEPS):
        keeps_hessian = loss is HUBER and newton_lengths[-1] < min(_SAME_HESSIAN * scale, newton_lengths[-2] / 2)
        width = min(max(length / scale, 1e-6), 0.2) if problem.n > 2000 else np.inf
        limits = (NORMAL_MEDIAN * scale / (1 + width), NORMAL_MEDIAN * scale * (1 + width))
        sums = _sums(problem, loss, basis @ coef, scale, limits, uses_newton, keeps_hessian)
        if not keeps_hessian:
            inverse = _inverse(basis.T @ sums.hessian @ basis)

        new_scale = scale
        if sums.window:
            new_scale = _median_size(problem, basis @ coef, sums.window) / NORMAL_MEDIAN
            gap = (scale, new_scale - scale)
            if uses_newton and last_gap and scale != last_gap[0]:  # The secant method for s = median(s).
                new_scale = scale + gap[1] / np.clip((last_gap[1] - gap[1]) / (scale - last_gap[0]), 0.25, 4)
                new_scale = max(new_scale, (scale + gap[1]) / 2)
            last_gap = gap if newton_lengths[-1] < np.inf else None
        elif loss is RESISTANT:
            new_scale = scale * float(scale_factor(sums.loss - (problem.n - len(coef)) / 2, sums.loss_slope))
        new_scale = max(new_scale, least)

        score = scale * sums.gradient
        if uses_newton:
            score = new_scale * sums.gradient - (new_scale - scale) * sums.coupling
        step = None if inverse is None else inverse @ (basis.T @ score)
        length = np.inf if step is None else max(problem.length(step), abs(new_scale - scale))
        trusted = _TRUSTED * scale * (4 if loss is HUBER else 1)
        if step is None or (uses_newton and length >= min(trusted, newton_lengths[-2])):
            uses_newton = False
            wait, patience = patience, 2 * patience
            newton_lengths = [np.inf, np.inf]
            last_gap = None
            continue
        coef, scale = coef + step, new_scale
        # Newton's method gains at least as much from this step as it did from the last. Reweighting may crawl.
        left = length * np.clip(length / newton_lengths[-1], 0.01, 1) if uses_newton else 100 * length
        if left <= _TOLERANCE * scale + 0.01 * least:
            return MEstimate(coef, float(scale))
        if uses_newton:
            newton_lengths.append(length)
        wait -= 1
        uses_newton = uses_newton or (wait <= 0 and length < _NEAR * scale)
    return MEstimate(coef, float(scale), has_converged=False)


def _median_size(problem: RobustProblem, coef: Array, window: _Window) -> float:
    """The median of |y - X·coef|. It takes further passes only if it lies outside the `window`."""
    median = window.median(problem.n)
    if median is None:
        (median,) = quantiles_by_passes(
            problem.reduce, lambda rows: (np.abs(rows.residuals(coef)), rows.counts), np.array([0.5])
        )
    if not np.isfinite(median):
        raise LinealError("Some residuals are too large to compute. Rescale the columns.")
    return float(median)


def _sums(
    problem: RobustProblem,
    loss: Loss,
    coef: Array,
    scale: float,
    limits: tuple[float, float],
    for_newton: bool,
    skips_hessian: bool,
) -> _Sums:
    def summarise(rows: CentredRows) -> _Sums:
        X, residuals = rows.X, rows.residuals(coef)
        u = residuals / scale
        weights = rows.counts * loss.weight(u)
        curvature = rows.counts * loss.curvature(u) if for_newton else weights
        total, slope = RESISTANT.total_and_slope(u, rows.counts) if loss is RESISTANT else (0.0, 0.0)
        return _Sums(
            X.transposed_times(weights * u),
            X.transposed_times(curvature * u) if for_newton else 0.0,
            0.0 if skips_hessian else signed_gram(X, curvature),
            float(total),
            float(slope),
            _Window.of(np.abs(residuals), rows.counts, limits) if loss is HUBER else None,
        )

    return problem.reduce(summarise, _Sums.merge)


def signed_gram(X: Matrix, weights: Array) -> Array:
    """X'WX, where some weights may be negative."""
    gram = to_float(X.gram(np.maximum(weights, 0)))
    if len(negative := np.flatnonzero(weights < 0)):
        gram = gram - to_float(X.take(negative).gram(-weights[negative]))
    return gram


def _inverse(hessian: Array) -> Array | None:
    """None if the loss curves downwards in some direction."""
    values, vectors = np.linalg.eigh(hessian)
    damping = _DAMPING * abs(values[-1]) + 1e-100
    return None if values[0] < -damping / 2 else (vectors / (values + damping)) @ vectors.T
