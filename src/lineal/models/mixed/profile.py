"""Profile intervals: the least and greatest value of each SD and correlation among models that the data allow.

A model is allowed where its likelihood-ratio statistic is below the χ² quantile, so each end of an interval is one
constrained optimisation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.optimiser import NewtonStep, deviance_at, deviance_rounding
from lineal.models.mixed.variances import Entry, variance_entries
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level

Smooth = Callable[[Array], tuple[float, Array]]  # A value and its gradient.
Place = tuple[int, int, int]  # A term, and a row and a column of its covariance matrix.

OUTSIDE = 1e6  # The statistic of a model whose likelihood cannot be computed.


class Region:
    """The models whose likelihood-ratio `statistic` is within the χ² quantile, in coordinates where it is nearly ‖x‖².

    Nothing has a slope in an SD of zero, so searches start a little way along `aside`, which makes such SDs positive.
    """

    def __init__(self, statistic: Smooth, aside: Array, rounding: float, level: float) -> None:
        check_level(level)
        self.statistic, self.start = statistic, 0.3 * aside / (np.linalg.norm(aside) or 1)
        self.limit, self.tolerance = float(special.chdtri(1, 1 - level)), 1e-8 + 100 * rounding

    def limits(self, entries: Sequence[Entry], functions: Sequence[Smooth]) -> Array:
        """The lower and the upper end for each entry, from a function for its value, or for an SD its square."""
        ends, may_be_zero = [], set[tuple[str, str | None]]()
        for (group, term, other_term, *_, kind), function in zip(entries, functions, strict=True):
            if kind == "sd":
                low, high = math.sqrt(max(self._extreme(function, -1), 0)), self._extreme(_root_of(function), 1)
                if low <= 1e-4 * high:
                    low = 0.0
                    may_be_zero.add((group, term))
            elif kind == "correlation" and may_be_zero & {(group, term), (group, other_term)}:
                low, high = -1.0, 1.0
            else:
                low, high = self._extreme(function, -1), self._extreme(function, 1)
                if kind == "correlation":
                    low, high = (-1.0 if low < 1e-9 - 1 else low), (1.0 if high > 1 - 1e-9 else high)
            ends.append((low, high))
        return np.array(ends).T

    def _extreme(self, function: Smooth, sign: int) -> float:
        """The greatest value of `function` in the region, or for a `sign` of -1 the least."""
        from scipy import optimize

        minimize: Callable[..., Any] = optimize.minimize

        def slack(x: Array) -> float:
            return self.limit - self.statistic(x)[0]

        allowed = {"type": "ineq", "fun": slack, "jac": lambda x: -self.statistic(x)[1]}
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
        raise LinealError("A profile of the likelihood did not converge. Use another kind of interval.")


def profile_intervals(estimate: MixedEstimate, level: float) -> Array:
    """The lower and the upper ends for each row of `variances`."""
    problem, newton = estimate.problem, NewtonStep(estimate.point, exact=True)
    models, functions = _Models(newton), list[Smooth]()
    for t, term in enumerate(problem.terms):
        effects = range(len(term.names))
        functions += [partial(models.covariance, (t, a, a)) for a in effects]
        functions += [partial(models.correlation, (t, a, b)) for a, b in combinations(effects, 2)]
    on_diagonal = np.concatenate([np.equal(*term.pairs) for term in problem.terms])
    aside = np.linalg.solve(newton.chart, newton.limits * (on_diagonal & (newton.rates == 0)))
    region = Region(models.statistic, np.append(aside, 0.0), deviance_rounding(newton.point), level)
    entries = variance_entries(problem.groupings, problem.terms, estimate.roots, estimate.sigma)
    return region.limits(entries, [*functions, partial(models.covariance, None)])


def _root_of(variance: Smooth) -> Smooth:
    def sd(x: Array) -> tuple[float, Array]:
        value, slope = variance(x)
        return math.sqrt(value), slope / (2 * math.sqrt(value) or 1)

    return sd


class _Models:
    """Multilevel models by the coordinates x of Newton's chart, and a last for the log of σ² over its best given G."""

    def __init__(self, newton: NewtonStep) -> None:
        self.newton = newton
        self.df = newton.point.likelihood.df
        self._at = lru_cache(maxsize=2)(self._evaluate)

    def statistic(self, x: Array) -> tuple[float, Array]:
        return self._at(x.tobytes())[0]

    def _evaluate(self, key: bytes) -> tuple[tuple[float, Array], tuple[float, Array]]:
        """The statistic and log σ², each with its gradient."""
        x = np.frombuffer(key)
        best = self.newton.point
        rate = math.sqrt(2 / self.df)
        roots = self._roots(x)
        log_ratio = x[-1] * rate
        point = deviance_at(best.likelihood, roots) if np.abs(x).max() < OUTSIDE and abs(log_ratio) < 50 else None
        if point is None:
            return (OUTSIDE, x.copy()), (math.log(best.variance), 0 * x)

        def slope(gradients: list[Array]) -> Array:
            pairs = zip(best.likelihood.terms, roots, strict=True)
            return self._in_chart([2 * term.span.T @ gradients[term.grouping] @ term.span @ L for term, L in pairs])

        statistic = point.deviance - best.deviance + self.df * (log_ratio + math.expm1(-log_ratio))
        return (
            (statistic, np.append(slope(point.gradient), -self.df * math.expm1(-log_ratio) * rate)),
            (math.log(point.variance) + log_ratio, np.append(-slope(point.observed) / self.df, rate)),
        )

    def covariance(self, entry: Place | None, x: Array) -> tuple[float, Array]:
        logged, slope = self._at(x.tobytes())[1]
        relative, change = (1.0, 0 * x) if entry is None else self._relative(entry, x)
        return relative * math.exp(logged), (change + relative * slope) * math.exp(logged)

    def correlation(self, entry: Place, x: Array) -> tuple[float, Array]:
        t, a, b = entry
        (ab, d_ab), (aa, d_aa), (bb, d_bb) = (self._relative((t, *pair), x) for pair in ((a, b), (a, a), (b, b)))
        size = math.sqrt(aa) * math.sqrt(bb)
        return ab / size, (d_ab - ab * (d_aa / aa + d_bb / bb) / 2) / size

    def _relative(self, entry: Place, x: Array) -> tuple[float, Array]:
        (t, a, b), roots = entry, self._roots(x)
        u, v = self.newton.point.likelihood.terms[t].to_data_units[[a, b]]
        root, slopes = roots[t], [0 * each for each in roots]
        slopes[t] = np.outer(u, v @ root) + np.outer(v, u @ root)
        return float((u @ root) @ (v @ root)), np.append(self._in_chart(slopes), 0.0)

    def _roots(self, x: Array) -> list[Array]:
        return self.newton.roots(self.newton.chart @ x[:-1])

    def _in_chart(self, slopes: list[Array]) -> Array:
        """The gradient in x, from the gradient in each term's root."""
        each = zip(self.newton.point.axes, slopes, strict=True)
        return np.concatenate([(axes.rotation.T @ slope)[axes.term.pairs] for axes, slope in each]) @ self.newton.chart
