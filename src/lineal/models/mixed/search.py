"""Choosing among local optima. Two kinds of model are apt to have several, and those are fitted from more starts.

With few groups, a variance may have an optimum at zero and another above it. And where uncorrelated terms overlap,
as in (x || g) with x far from zero, a slope's variance may stand in for the intercept's or be a true slope's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from lineal.errors import LinealError
from lineal.models.mixed.identification import require_identified
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.models.mixed.optimiser import NewtonStep, deviance_rounding, minimise
from lineal.models.mixed.terms import CovarianceTerm
from lineal.numerics.arrays import Array

_FEW_GROUPS = 12
_FEW_EFFECTS = 500
_OVERLAP = 0.7  # The sine of the angle between a term and the others of its grouping.
_BETTER = 1e-6


def best_optimum(likelihood: Likelihood) -> NewtonStep:
    """The lowest minimum found. Each improvement is followed by another round of starts around it."""
    best = minimise(_first_start(likelihood))
    sines = [_least_sine(term, likelihood.terms) for term in likelihood.terms]
    few = [each.size <= _FEW_GROUPS and len(likelihood.ZA) <= _FEW_EFFECTS for each in likelihood.system.groupings]
    doubtful = {t: sines[t] for t, term in enumerate(likelihood.terms) if sines[t] < _OVERLAP or few[term.grouping]}
    while doubtful:
        before = best
        for roots in _other_starts(before.point, doubtful):
            to_beat = best.point.deviance - _BETTER - deviance_rounding(best.point)
            with suppress(LinealError, np.linalg.LinAlgError):
                newton = minimise(ProfiledDeviance(likelihood, roots), best)
                if newton.point.deviance < to_beat:
                    best = newton
        if best is before:
            break
    return best


def _first_start(likelihood: Likelihood) -> ProfiledDeviance:
    start = ProfiledDeviance(likelihood, [np.eye(len(term.names)) for term in likelihood.terms])
    require_identified(start)
    return start


def _other_starts(point: ProfiledDeviance, doubtful: dict[int, float]) -> Iterator[list[Array]]:
    """Yield starts with each doubtful term very large, with each at zero, and with all of them large.

    `doubtful` gives each such term's `_least_sine`. A large term fits whatever it alone can fit.
    """
    size = 2 * max(1, *(axes.sd[0] * doubtful.get(t, 1) for t, axes in enumerate(point.axes)))
    large = {t: size / max(sine, 1e-5) * np.eye(len(point.roots[t])) for t, sine in doubtful.items()}
    changes = [{t: root} for t, root in large.items()]
    changes += [{t: np.zeros_like(root)} for t, root in large.items() if point.roots[t].any()]
    if len(large) > 1:
        changes.append(large)
    for change in changes:
        yield [change.get(t, root) for t, root in enumerate(point.roots)]


def _least_sine(term: CovarianceTerm, terms: Sequence[CovarianceTerm]) -> float:
    """The sine of the least angle, zero aside, between the term and the other terms of its grouping."""
    others = [each.span for each in terms if each.grouping == term.grouping and each is not term]
    if not others:
        return 1.0
    spans = np.concatenate(others, axis=1)
    left = np.linalg.svd(term.span - spans @ np.linalg.lstsq(spans, term.span)[0], compute_uv=False)
    return float(left[left > 1e-12].min(initial=1))
