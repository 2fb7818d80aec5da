"""The restricted likelihood-ratio test that a variance is zero, with its exact null distribution.

For one variance beside the residual's, that distribution depends only on the eigenvalues μ of Z'PZ (Crainiceanu and
Ruppert 2004). Other variances are taken as known, at their estimates (Greven and others 2008).
"""

from __future__ import annotations

import numpy as np

from lineal.lazy import special
from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.likelihood import ProfiledDeviance
from lineal.numerics.arrays import Array
from lineal.runtime.threads import single_blas_thread

_MOST_CELLS = 2**22  # Of the columns of Z'PZ.
_MOST_GROUPS = 300  # With more, a mixture of χ² is as good.
_DRAWS = 20_000
_TAIL = 100  # Beyond this many of the largest draws, the tail is taken to fall as that of χ² does.
_RATIOS = np.geomspace(3e-3, 1e4, 60)  # The variances among which a draw's best is sought, times the mean of μ.


def restricted_ratio(null: MixedEstimate | None, larger: MixedEstimate, seed: int) -> tuple[float, float | None]:
    """The statistic, and its p-value if `larger` adds a single variance. No `null` means least squares."""
    problem, likelihood = larger.problem, larger.point.likelihood
    kept = {(null.problem.groupings[x.grouping].name, x.names) for x in null.problem.terms} if null else set()
    added = [t for t, x in enumerate(problem.terms) if (problem.groupings[x.grouping].name, x.names) not in kept]
    with single_blas_thread():
        null_roots = [np.zeros_like(root) if t in added else root for t, root in enumerate(larger.roots)]
        point = ProfiledDeviance(likelihood, null_roots)
        statistic = max(2 * (larger.loglik - null.loglik) if null else point.deviance - larger.point.deviance, 0.0)
        term = problem.terms[added[0]]
        groups = problem.groupings[term.grouping].size
        is_single = len(added) == len(term.names) == 1 and len(kept) == len(problem.terms) - 1
        if not is_single or groups > _MOST_GROUPS or groups * len(point.U) > _MOST_CELLS:
            return statistic, None
        columns = np.zeros((len(point.U), groups))
        point.system.split(columns)[term.grouping][:] = term.span[:, :, None] * np.eye(groups)
        fixed = columns.T @ point.scores[:, :-1]
        eigenvalues = np.linalg.eigvalsh(columns.T @ point.factored.precision_times(columns) - fixed @ fixed.T)
        draws = _null_draws(eigenvalues[eigenvalues > 1e-9 * eigenvalues[-1]], likelihood.df, seed)
    nearest = min(statistic, draws[-_TAIL])
    return statistic, float((draws >= nearest).mean() * special.chdtrc(1, statistic) / special.chdtrc(1, nearest))


def _null_draws(eigenvalues: Array, df: float, seed: int) -> Array:
    """Draws of the statistic, in order: the greatest −d·log(1 − Σ w²λμ/(1 + λμ) / Σ w²) − Σ log(1 + λμ) over λ."""
    rng, rest = np.random.default_rng(seed), df - len(eigenvalues)
    squares = np.square(rng.standard_normal((_DRAWS, len(eigenvalues))))
    total = squares.sum(axis=1, keepdims=True) + 2 * rng.standard_gamma(max(rest, 0) / 2, (_DRAWS, 1))
    scaled = np.outer(eigenvalues / eigenvalues.mean(), _RATIOS)
    ratios = -df * np.log1p(-(squares / total) @ (scaled / (1 + scaled))) - np.log1p(scaled).sum(axis=0)
    return np.sort(ratios.max(axis=1, initial=0))
