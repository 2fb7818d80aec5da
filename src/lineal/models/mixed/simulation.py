"""Responses drawn from the fitted model, and the parametric bootstrap that refits them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import special
from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.group_products import GroupProducts, Sums
from lineal.models.mixed.groups import group_part
from lineal.models.mixed.likelihood import Likelihood, ProfiledDeviance
from lineal.models.mixed.optimiser import minimise
from lineal.models.mixed.system import principal_axes
from lineal.models.mixed.variances import values_of, variance_entries
from lineal.numerics.arrays import Array, Codes
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream

_MOST_DRAWS_A_PASS = 100
_CELLS_A_PASS = 2**23


def draw_effects(roots: Sequence[Array], sizes: Sequence[int], draws: int, seed: Sequence[int]) -> list[Array]:
    """Draw effects for groupings with these roots of G and so many groups. Each array is draws × width × groups."""
    rng, effects = np.random.default_rng([*seed, 0]), list[Array]()
    for root, size in zip(roots, sizes, strict=True):
        axes, sd = principal_axes(root)  # The symmetric root is the one that does not depend on the optimiser's path.
        effects.append((axes * sd) @ axes.T @ rng.standard_normal((draws, len(root), size)))
    return effects


def draw_noise(position: Codes, draws: int, seed: Sequence[int]) -> Array:
    """Standard normal noise, draws × rows, which depends on the rows' positions and not on their batch."""
    return special.ndtri(_uniform(position, draws, [*seed, 1]))


def bootstrap(estimate: MixedEstimate, stream: RowStream, draws: int, seed: int) -> Array:
    """The SDs and correlations of a refit to each simulated response: a row for each that could be fitted."""
    step = min(max(_CELLS_A_PASS // len(estimate.problem.products.ZA), 1), _MOST_DRAWS_A_PASS)
    passes = (_simulated(estimate, stream, min(step, draws - k), [seed, k]) for k in range(0, draws, step))
    found = []
    run = stream.design.run
    with run.meter(run.progress, "bootstrap") as show:
        for k, likelihood in enumerate(chain.from_iterable(passes)):
            show(k / draws)
            with suppress(LinealError, np.linalg.LinAlgError):
                point = minimise(ProfiledDeviance(likelihood, estimate.roots)).point
                sigma = estimate.sigma * point.variance**0.5
                found.append(values_of(variance_entries(point.system.groupings, likelihood.terms, point.roots, sigma)))
    return np.array(found)


def _simulated(estimate: MixedEstimate, stream: RowStream, draws: int, seed: Sequence[int]) -> Iterator[Likelihood]:
    """One pass serves many responses. The variances' estimates do not depend on β or σ, so these are 0 and 1."""
    groupings, solution = estimate.problem.groupings, estimate.problem.solution
    effects = draw_effects(estimate.point.joint_roots, [each.size for each in groupings], draws, seed)
    p = solution.rank

    def columns(rows: Rows) -> Array:
        noise, weights = draw_noise(rows.position, draws, seed), rows.total_weights
        noise = noise if weights is None else noise / np.sqrt(weights)
        return np.concatenate([solution.whiten(rows.X).T, group_part(groupings, rows, effects) + noise])

    def summarise(rows: Rows) -> Sums:
        sums = Sums(rows, groupings, columns, cells=False)
        if rows.counts is not None:  # A row stands for the mean of its copies; add their squares about that mean.
            several = rows.counts > 1
            squares = special.chdtri(rows.counts[several] - 1, _uniform(rows.position[several], draws, [*seed, 2]))
            sums.AA[p:, p:] += np.diag(squares.sum(axis=1))
        return sums

    products: GroupProducts = stream.reduce(summarise, Sums.merge, extended=solution.is_extended).products()
    for draw in range(draws):
        kept = [*range(p), p + draw]
        yield replace(estimate.point.likelihood, ZA=products.ZA.take(kept, axis=1), AA=products.AA[np.ix_(kept, kept)])


def _uniform(position: Codes, draws: int, seed: Sequence[int]) -> Array:
    """Each row has its own stretch of the generator's sequence, so batches and threads do not matter."""
    if not len(position):
        return np.empty((draws, 0))
    first, generator = int(position.min()), np.random.PCG64(seed)
    generator.advance(first * draws)
    values = np.random.Generator(generator).random((int(position.max()) + 1 - first, draws))
    return np.maximum(values[position - first].T, 2.0**-54)
