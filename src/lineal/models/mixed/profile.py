"""Profile intervals: the least and greatest value of each SD and correlation among models that the data allow.

A model is allowed where its likelihood-ratio statistic is below the χ² quantile, so each end of an interval is one
constrained optimisation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.models.mixed.optimiser import NewtonStep, deviance_at, deviance_rounding
from lineal.models.mixed.variances import Entry, entries_of
from lineal.numerics.arrays import Array

Smooth = Callable[[Array], tuple[float, Array]]  # A value and its gradient.

_OUTSIDE = 1e6


def profile_intervals(newton: NewtonStep, level: float) -> Array:
    """The lower and the upper ends for each entry of `variances_at`, from the quadratic at the optimum."""
    region = _Region(newton, float(special.chdtri(1, 1 - level)))
    bounds: dict[Entry | None, tuple[float, float]] = {}
    for entry in [*entries_of(newton.point.likelihood.terms), None]:
        bounds[entry] = region.interval(entry) if entry is None or entry.a == entry.b else (-1.0, 1.0)
        # Where an SD may be zero, so may any correlation with it be anything.
        if entry and entry.a != entry.b and all(bounds[Entry(entry.term, a, a)][0] for a in entry[1:]):
            bounds[entry] = region.interval(entry)
    return np.array(list(bounds.values())).T


class _Region:
    """The models whose likelihood-ratio statistic is within `limit`.

    They are given in coordinates x where that statistic is nearly ‖x‖². The last coordinate sets the log of σ² over
    its best value given G.
    """

    def __init__(self, newton: NewtonStep, limit: float) -> None:
        self.newton = newton
        self.limit = limit
        self.df = newton.point.likelihood.df
        self.tolerance = 1e-8 + 100 * deviance_rounding(newton.point)
        chart = newton.vectors * np.sqrt(2 / np.maximum(newton.curvatures, 1e-6))
        self.chart = chart / np.maximum(np.abs(chart / newton.standard_errors[:, None]).max(axis=0), 1)
        # Nothing has a slope in an SD of zero, so start beside it.
        on_diagonal = np.concatenate([np.equal(*axes.term.pairs) for axes in newton.point.axes])
        aside = np.linalg.solve(self.chart, newton.standard_errors * (on_diagonal & (newton.rates == 0)))
        self.start = np.append(0.3 * aside / (np.linalg.norm(aside) or 1), 0.0)
        self._at = lru_cache(maxsize=2)(self._evaluate)

    def interval(self, entry: Entry | None) -> tuple[float, float]:
        if entry is not None and entry.a != entry.b:
            low, high = (self._extreme(lambda x: self._correlation(entry, x), sign) for sign in (-1, 1))
            return (-1.0 if low < 1e-9 - 1 else low), (1.0 if high > 1 - 1e-9 else high)

        def sd(x: Array) -> tuple[float, Array]:
            variance, slope = self._covariance(entry, x)
            return math.sqrt(variance), slope / (2 * math.sqrt(variance) or 1)

        high = self._extreme(sd, 1)
        low = math.sqrt(self._extreme(lambda x: self._covariance(entry, x), -1))
        return (low if low > 1e-4 * high else 0.0), high

    def _extreme(self, function: Smooth, sign: int) -> float:
        """The greatest value of `function` in the region, or for a `sign` of -1 the least."""
        from scipy import optimize

        minimize: Callable[..., Any] = optimize.minimize

        def slack(x: Array) -> float:
            return self.limit - self._at(x.tobytes())[0][0]

        allowed = {"type": "ineq", "fun": slack, "jac": lambda x: -self._at(x.tobytes())[0][1]}
        slope = function(self.start)[1]
        scale = -sign / (float(np.linalg.norm(slope)) or 1)
        x = self.start - scale * slope * math.sqrt(self.limit) / 2
        for _ in range(4):
            found = minimize(
                lambda x: scale * function(x)[0],
                x,
                jac=lambda x: scale * function(x)[1],
                method="SLSQP",
                constraints=allowed,
                options={"ftol": self.tolerance, "maxiter": 200},
            )
            settled = found.success or abs(scale * (function(found.x)[0] - function(x)[0])) < 100 * self.tolerance
            if settled and slack(found.x) > -1000 * self.tolerance:
                return function(found.x)[0]
            x = found.x if slack(found.x) > -1 else (self.start + x) / 2
        raise LinealError("A profile of the likelihood did not converge. Use interval='bootstrap'.")

    def _evaluate(self, key: bytes) -> tuple[tuple[float, Array], tuple[float, Array]]:
        """The statistic and log σ², each with its gradient."""
        x = np.frombuffer(key)
        best = self.newton.point
        rate = math.sqrt(2 / self.df)
        roots = self._roots(x)
        log_ratio = x[-1] * rate
        point = deviance_at(best.likelihood, roots) if np.abs(x).max() < _OUTSIDE and abs(log_ratio) < 50 else None
        if point is None:
            return (_OUTSIDE, x.copy()), (math.log(best.variance), 0 * x)

        def slope(gradients: list[Array]) -> Array:
            pairs = zip(best.likelihood.terms, roots, strict=True)
            return self._in_chart([2 * term.span.T @ gradients[term.grouping] @ term.span @ L for term, L in pairs])

        statistic = point.deviance - best.deviance + self.df * (log_ratio + math.expm1(-log_ratio))
        return (
            (statistic, np.append(slope(point.gradient), -self.df * math.expm1(-log_ratio) * rate)),
            (math.log(point.variance) + log_ratio, np.append(-slope(point.observed) / self.df, rate)),
        )

    def _covariance(self, entry: Entry | None, x: Array) -> tuple[float, Array]:
        logged, slope = self._at(x.tobytes())[1]
        relative, change = (1.0, 0 * x) if entry is None else self._relative(entry, x)
        return relative * math.exp(logged), (change + relative * slope) * math.exp(logged)

    def _correlation(self, entry: Entry, x: Array) -> tuple[float, Array]:
        t, a, b = entry
        (ab, d_ab), (aa, d_aa), (bb, d_bb) = (self._relative(Entry(t, *pair), x) for pair in ((a, b), (a, a), (b, b)))
        size = math.sqrt(aa) * math.sqrt(bb)
        return ab / size, (d_ab - ab * (d_aa / aa + d_bb / bb) / 2) / size

    def _relative(self, entry: Entry, x: Array) -> tuple[float, Array]:
        roots = self._roots(x)
        u, v = self.newton.point.likelihood.terms[entry.term].to_data_units[[entry.a, entry.b]]
        root, slopes = roots[entry.term], [0 * each for each in roots]
        slopes[entry.term] = np.outer(u, v @ root) + np.outer(v, u @ root)
        return float((u @ root) @ (v @ root)), np.append(self._in_chart(slopes), 0.0)

    def _roots(self, x: Array) -> list[Array]:
        return self.newton.roots(self.chart @ x[:-1])

    def _in_chart(self, slopes: list[Array]) -> Array:
        """The gradient in x, from the gradient in each term's root."""
        each = zip(self.newton.point.axes, slopes, strict=True)
        return np.concatenate([(axes.rotation.T @ slope)[axes.term.pairs] for axes, slope in each]) @ self.chart
