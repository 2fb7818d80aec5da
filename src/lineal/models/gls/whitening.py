"""Multiplying rows by V^-½, so that their errors are independent and of variance 1, and conditioning on other rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lineal.models.gls.layers import Layer
from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure, eigen_root
from lineal.numerics.arrays import Array, Codes

_CELLS = 2**20


class Whitened(NamedTuple):
    columns: Array  # Those after the random effects'.
    layers: list[tuple[Codes, Layer]]  # For each random grouping, the groups that these rows have, and their layer.


def whiten(structure: Structure, theta: Array, rows: Observations) -> Whitened:
    """Whiten whole groups of rows, which are in order.

    The residuals' part gives each row's innovation, given its group's earlier rows. The random effects' part is the
    symmetric root: (I + UU')^-½ = I − U·C·U', where U = ZG^½ and C is a function of U'U.
    """
    columns, layers = _without_residual_covariance(structure, theta, rows), []
    for level, G in enumerate(structure.priors(theta), 1):
        w = len(G)
        starts, sizes = rows.runs(level)
        root = eigen_root(G)
        U, later = columns[:, :w] @ root, columns[:, w:]
        both = np.hstack([U, later])
        products = np.stack([np.add.reduceat(both * each[:, None], starts) for each in U.T], axis=1)
        values, vectors = np.linalg.eigh(products[:, :, :w])
        growth, back = 1 + np.maximum(values, 0)[:, None], vectors.swapaxes(1, 2)
        taken = vectors / (growth + np.sqrt(growth)) @ back @ products[:, :, w:]
        columns = later - sum(np.repeat(taken[:, a], sizes, axis=0) * U[:, a, None] for a in range(w))
        shrunk = root @ (vectors / growth) @ back
        layers.append((rows.groups[starts, level], Layer(G, shrunk @ root.T, shrunk @ products[:, :, w:])))
    return Whitened(columns, layers)


def correlated(structure: Structure, theta: Array, rows: Observations) -> Array:
    """Residuals with the model's covariance, from standard normal `columns` of rows that are in order."""
    noise = rows.columns.copy()
    if structure.kind in ("", "ar1"):
        rho, lag = _neighbours(structure, theta, rows), 1
        noise *= np.sqrt(1 - rho**2)
        while rho.any():  # The recursion eᵢ += ρᵢeᵢ₋₁, in steps that double.
            noise[lag:] += rho[lag:] * noise[:-lag]
            rho[lag:], lag = rho[lag:] * rho[:-lag], 2 * lag
        return noise * structure.sd(theta, rows)[:, None]
    for blocks in rows.blocks():
        for places in _pieces(blocks, blocks.shape[1] ** 2):
            values, vectors = np.linalg.eigh(structure.residual_covariance(theta, rows.take(places)))
            noise[places] = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2) @ noise[places]
    return noise


def given_earlier(structure: Structure, theta: Array, new: Observations, known: Observations) -> tuple[Array, Array]:
    """The new rows' columns less their regression on the `known` rows of their groups, and the residual variance left.

    The known rows are in order. In an AR(1) series only the nearest on each side matter.
    """
    columns, variance = new.columns.copy(), structure.residual_variance(theta, new)
    starts, sizes = known.runs()
    order = np.argsort(known.groups[starts, 0])
    run = order[np.searchsorted(known.groups[starts[order], 0], new.groups[:, 0]) % len(order)]
    first = starts[run]
    count = sizes[run] * ((known.groups[first, 0] == new.groups[:, 0]) & np.isfinite(variance + new.time))
    if structure.kind == "ar1":
        ranks = np.unique(np.append(known.time, new.time), return_inverse=True)[1]
        keys = np.append(np.repeat(starts, sizes), first) * len(ranks) + ranks
        after = np.searchsorted(keys[: len(known.time)], keys[len(known.time) :])
        first, count = np.maximum(after - 1, first), np.minimum(after + 1, first + count) - np.maximum(after - 1, first)
    both = Observations.join([known, new])
    for size in np.unique(count[count > 0]):
        for chosen in _pieces(np.flatnonzero(count == size), size * (size + columns.shape[1])):
            block = both.take(np.column_stack([first[chosen, None] + np.arange(size), len(known.time) + chosen]))
            V = structure.residual_covariance(theta, block)
            weights = np.linalg.solve(V[:, :-1, :-1], V[:, :-1, -1:]).swapaxes(1, 2)
            columns[chosen] -= (weights @ block.columns[:, :-1])[:, 0]
            variance[chosen] -= (weights @ V[:, :-1, -1:])[:, 0, 0]
    return columns, np.maximum(variance, 0)


def _without_residual_covariance(structure: Structure, theta: Array, rows: Observations) -> Array:
    if structure.kind in ("", "ar1"):
        columns = rows.columns / structure.sd(theta, rows)[:, None]
        if structure.correlation:
            rho = _neighbours(structure, theta, rows)[1:]
            columns[1:] = (columns[1:] - rho * columns[:-1]) / np.sqrt(1 - np.where(np.abs(rho) < 1, rho**2, np.nan))
        return columns
    columns = np.empty_like(rows.columns)
    for blocks in rows.blocks():
        for places in _pieces(blocks, blocks.shape[1] ** 2):
            block = rows.take(places)
            columns[places] = np.linalg.solve(
                np.linalg.cholesky(structure.residual_covariance(theta, block)), block.columns
            )
    return columns


def _neighbours(structure: Structure, theta: Array, rows: Observations) -> Array:
    """A column with each row's correlation with the row before it in its group."""
    rho = np.zeros((len(rows.time), 1))
    if structure.correlation:
        later = np.flatnonzero(rows.follows()) + 1
        distance = structure.distance(rows.time[later], rows.time[later - 1])
        rho[later, 0] = structure.correlation.at(theta[structure.parts[1]], distance)
    return rho


def _pieces(places: Codes, cells_each: int) -> Iterator[Codes]:
    step = max(_CELLS // cells_each, 1)
    return (places[start : start + step] for start in range(0, len(places), step))
