"""Bootstraps of least squares. A draw only reweights the clusters' cross-products, so the rows are read once."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from lineal.errors import counted, listed
from lineal.inference.covariance.blocks import ClusterBlocks, blocks_of, whitened_columns
from lineal.inference.covariance.equations import CovarianceEstimate, span
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.sandwich import by_clusters, cr1_method
from lineal.inference.covariance.scores import square_root
from lineal.inference.covariance.small_sample import cr1_factor
from lineal.inference.covariance.wild import WildDraws
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.rows import Rows
from lineal.runtime.threads import in_parallel
from lineal.sources.source import Run

R = TypeVar("R")

DRAWS = 999
_CELLS = 2**22
_FEW_CLUSTERS = 12  # Up to this many, signs alone give too few distinct draws.
_SIX_POINTS = np.sqrt([0.5, 1, 1.5]) * [[-1], [1]]  # Webb (2023).


def pairs(equations: LeastSquaresEquations, draws: int, seed: int) -> CovarianceEstimate:
    """The covariance of the estimates over resamples of the clusters, or of the rows.

    A draw is the least-squares fit to its resample. On a reweighted stream that is one Newton step from the optimum.
    """
    counts: Array | None = None
    if equations.clusters:
        blocks = blocks_of(equations, "The bootstrap")
    else:
        blocks, counts = _row_blocks(equations)
    size, width, k = blocks.size, blocks.width, equations.rank
    full, directions = width + len(equations.scale), equations.directions()
    lengths = np.square(directions).sum(axis=1)

    def resample(rng: Generator, many: int) -> tuple[Array, Mask]:
        """Each draw's change of the coefficients, and which estimates it determines."""
        if counts is None:
            times = np.array([np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(many)], float)
        else:
            times = rng.multinomial(int(counts.sum()), counts / counts.sum(), size=many).astype(float)
        sums = np.zeros((many, full, full))
        for clusters, F in blocks.stacks:
            products = F * F.mT if F.shape[1] == 1 else F.mT @ F
            sums += (times[:, clusters] @ products.reshape(len(F), -1)).reshape(sums.shape)
        values, V = np.linalg.eigh(sums[:, :width, :width])
        values = np.where(values > 1e-11, values, np.inf)[:, None]
        steps = V[:, :k] / values @ (V.mT @ sums[:, :width, width:])
        lost = np.square(directions @ (V[:, :k] * np.isinf(values))).sum(axis=2)
        return steps, lost <= 1e-10 * lengths

    chunks = _draw(resample, draws, max(size, full**2), seed, equations.stream.design.run)
    steps, determined = (np.concatenate(each) for each in zip(*chunks, strict=True))
    kept = equations.solution.estimable
    determined, unknown = determined[:, kept], None
    if determined.all():
        deviations = (steps - steps.mean(axis=0)).transpose(2, 1, 0) / np.sqrt(draws - 1)
    else:  # Each estimate varies over the draws that determine it.
        usable, unit = determined.sum(axis=0), directions[kept] / np.sqrt(lengths[kept, None])
        raw, present = (unit @ steps).transpose(2, 1, 0), determined.T
        means = (raw * present).sum(axis=2, keepdims=True) / np.maximum(usable, 1)[:, None]
        deviations = np.linalg.solve(unit, (raw - means) * present / np.sqrt(np.maximum(usable - 1, 1))[:, None])
        rare = np.linalg.solve(unit, np.eye(k)[:, usable < max(draws / 2, 2)])
        unknown = span(rare @ rare.T)
        names = equations.stream.encoding.fixed.names
        affected = [names[j] for j in np.flatnonzero(kept)[usable < draws]]
        equations.stream.notice(
            f"Some bootstrap draws could not estimate {listed(affected)}. "
            f"Each error is from the draws that could, as few as {usable.min():,} of {draws:,}."
        )
    what = f" {by_clusters(equations.clusters)}" if equations.clusters else ""
    method = f"pairs bootstrap standard errors{what} from {counted(draws, 'draw')}"
    roots = [square_root(each @ each.T, 1.0)[0] for each in deviations]
    df = size - 1 if equations.clusters else equations.df
    return CovarianceEstimate(method, roots, df, unknown, "rows that most draws lack")


def wild(equations: LeastSquaresEquations, draws: int, seed: int) -> CovarianceEstimate:
    """CR1, and the bootstrap of each t statistic with its null imposed (Cameron, Gelbach and Miller 2008)."""
    blocks, k = blocks_of(equations, "The wild bootstrap"), equations.rank
    size, scores, directions = blocks.size, blocks.scores(), equations.directions()
    scale = np.sqrt(cr1_factor(size, equations.cluster_scale))

    def reweight(rng: Generator, many: int) -> Array:
        v = rng.choice(_SIX_POINTS.ravel() if size <= _FEW_CLUSTERS else np.array([-1.0, 1.0]), (many, size))
        terms, moved = np.zeros((len(scores), 5, len(directions), many)), v @ scores
        # A draw with one weight for all repeats the observed statistic, however large: its slope must be exactly zero.
        varied = np.ptp(v, axis=1, keepdims=True) > 0
        for j in np.flatnonzero(equations.solution.estimable):
            direction = directions[j] / np.linalg.norm(directions[j])
            # Imposing a value δ from the estimate adds δ times `gradient` to the clusters' scores.
            gradient = blocks.times(direction)
            share = gradient[:, :k] @ direction
            slope = (v * share - v @ gradient @ gradient.T) * (scale * varied)
            for outcome, score in enumerate(scores[:, :, :k] @ direction):
                base, error = (v * score - moved[outcome] @ gradient.T) * scale, scale * np.linalg.norm(score) or 1.0
                products = [np.einsum("bg,bg->b", *pair) for pair in ((base, base), (base, slope), (slope, slope))]
                terms[outcome, :, j] = (
                    v @ score / error,
                    v @ share,
                    products[0] / error**2,
                    products[1] / error,
                    products[2],
                )
        return terms

    terms = np.concatenate(_draw(reweight, draws, 4 * size, seed, equations.stream.design.run), axis=3)
    roots = [square_root(each[:, :k].T @ each[:, :k] * scale**2, 1.0)[0] for each in scores]
    method = (
        f"{cr1_method(equations.clusters)}, p-values and intervals from "
        f"{counted(draws, 'draw')} of the restricted wild bootstrap"
    )
    return CovarianceEstimate(method, roots, size - 1, wild=[WildDraws(each) for each in terms])


def _draw(task: Callable[[Generator, int], R], draws: int, cells: int, seed: int, run: Run) -> list[R]:
    """Run the draws in chunks with a generator each, so that the threads do not change them."""
    step = max(_CELLS // cells, 1)

    def chunk(start: int) -> R:
        return task(np.random.default_rng([seed, start]), min(step, draws - start))

    chunks = []
    with run.meter(run.progress, "bootstrap") as show:
        for each in in_parallel(chunk, range(0, draws, step), run.threads):
            chunks.append(each)
            show(min(len(chunks) * step / draws, 1))
    return chunks


def _row_blocks(equations: LeastSquaresEquations) -> tuple[ClusterBlocks, Array | None]:
    """Blocks with each row as a cluster, and the rows' counts.

    The rows are numbered by their orthonormal values, so that neither their order nor their units change the draws.
    """
    columns = whitened_columns(equations, "The bootstrap", int(equations.n))

    def summarise(rows: Rows) -> list[tuple[Array, Array, Array]]:
        values, counts = columns(rows), np.ones(len(rows)) if rows.counts is None else rows.counts
        parts = [*values.T, counts, *rows.groups.values()]
        return [(values, np.asarray(sum(each * np.sqrt(j + 2.5) for j, each in enumerate(parts))), counts)]

    values, keys, counts = (
        np.concatenate(each) for each in zip(*equations.reduce(summarise, operator.iadd), strict=True)
    )
    order, step = np.argsort(keys), max(2**19 // values.shape[1] ** 2, 1)
    pieces = np.split(np.arange(len(order)), range(step, len(order), step))
    stacks: list[tuple[Codes, Array]] = [(piece, values[order[piece], None]) for piece in pieces]
    blocks = ClusterBlocks(stacks, len(order), values.shape[1] - len(equations.scale))
    return blocks, counts[order] if (counts > 1).any() else None
