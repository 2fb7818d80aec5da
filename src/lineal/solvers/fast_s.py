"""The search for the S-estimate, the fit whose residuals have the least robust scale, among rows that are held.

It is the fast-S method of Salibián-Barrera and Yohai (2006): fit many small subsets exactly, improve each fit by
reweighting, and go on with the best. Arrays have a row for each candidate, so that all of them advance together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes
from lineal.solvers.losses import EFFICIENT, HUBER, NORMAL_MEDIAN, RESISTANT, Loss

_DEPENDENT = 1e-6  # A row with less than this share of its length outside a subset's span adds nothing to it.
_DAMPING = 1e-10  # It leaves a coefficient where it is if none of its rows has weight.
_MOST_WORK = 1e9  # Multiplications in one step of all candidates. A wide model has fewer candidates.
_MOST_CELLS = 2**22
_CELLS_IN_CACHE = 2**15
_SETTLED = 1e-4  # Of the scale.
_MOST_EXCHANGES = 200
_ROWS_AT_A_TIME = 128
_MUCH_LEVERAGE = 0.1
_TIE_BREAK = 0.003

Rounds = Sequence[tuple[int, int]]  # For each round, how many candidates enter it, and how many steps they take.
THOROUGH: Rounds = ((500, 1), (40, 8), (8, 60))
FOR_A_SAMPLE: Rounds = ((500, 1), (24, 4), (6, 10))  # All rows will settle what is left.
QUICK: Rounds = ((40, 1), (3, 3))


class Candidates(NamedTuple):
    """Some fits, with a row of coefficients and a robust scale for each."""

    coef: Array
    scale: Array

    def best(self, count: int) -> Candidates:
        order = np.argsort(self.scale, kind="stable")[:count]
        return Candidates(self.coef[order], self.scale[order])


@dataclass(frozen=True, eq=False)
class HeldRows:
    """Rows whose columns Z have full rank and are near orthogonal, and whose errors have one scale."""

    Z: Array
    y: Array
    counts: Array  # How many rows each stands for.
    least_scale: float  # Residuals of this size are rounding.

    def search(self, rounds: Rounds = THOROUGH) -> Candidates:
        """The best fits that were found, the best first. The subsets follow a fixed sequence, so no seed matters."""
        n, p = self.Z.shape
        most = int(max(min(_MOST_WORK / (n * p * p), _MOST_CELLS / (p * p)), 3))
        coef = np.vstack([self._exact_fits(min(rounds[0][0], most)), self.huber(min(rounds[-1][1], 10)).coef])
        found = Candidates(coef, self.median_scale(self.residuals(coef)))
        for k, (count, steps) in enumerate(rounds):
            if k:
                found = found.best(min(count, most))
            found = self._improved(found, steps)
        return found.best(len(found.scale))

    def exchanged(self, found: Candidates) -> Candidates:
        """The first candidate, moved to pass through rows that it sets aside wherever that lowers its scale.

        A subset that is right for most rows may hold the one wrong row of a rare level, and reweighting stays there.
        """
        found = found.best(1)
        for _ in range(20):
            coef, scale = found.coef[0], found.scale[0]
            loss = self._exchange_loss(coef, scale)
            for i, direction in zip(*self._exchanges(coef, scale), strict=True):
                moved = coef + direction * (self.y[i] - self.Z[i] @ coef)
                if (moved_loss := self._exchange_loss(moved, scale)) < loss - 1e-5:
                    coef, loss = moved, moved_loss
            if np.array_equal(coef, found.coef[0]):
                break
            found = self._improved(Candidates(coef[None], found.scale), 60)
        return found

    def _exchanges(self, coef: Array, scale: float) -> tuple[Codes, Array]:
        """Rows that are set aside, each with a direction that moves the fit there by 1, and little elsewhere.

        The rows with much leverage, such as the others of a rare level, are not counted as elsewhere.
        """
        Z = self.Z
        weights = RESISTANT.weight(self.residuals(coef) / scale)
        aside = np.flatnonzero(weights < 0.5)
        weights = weights * self.counts
        leverage = weights * np.einsum("ij,ij->i", Z @ np.linalg.inv(self._grams(weights[None])[0]), Z)
        gram = self._grams((weights * np.where(leverage > _MUCH_LEVERAGE, 1e-7, 1))[None])[0]
        directions = np.linalg.solve(gram, Z[aside].T).T
        reach = np.einsum("ij,ij->i", Z[aside], directions)
        tried = np.argsort(-reach, kind="stable")[: min(_MOST_EXCHANGES, (reach > _MUCH_LEVERAGE).sum())]
        return aside[tried], directions[tried] / reach[tried, None]

    def _exchange_loss(self, coef: Array, scale: float) -> float:
        """Σρ. It ties where a fit can hold any one row of a level, and then the wider bisquare finds the majority."""
        u = self.residuals(coef) / scale
        return float((RESISTANT.loss(u) + _TIE_BREAK * EFFICIENT.loss(u)) @ self.counts)

    def huber(self, steps: int) -> Candidates:
        """Roughly Huber's estimate. It is a good start where there are too many columns for a clean subset."""
        coef: Array = np.zeros((1, self.Z.shape[1]))
        for _ in range(steps):
            residuals = self.residuals(coef)
            scale = self.median_scale(residuals)
            before, coef = coef, self.reweighted(Candidates(coef, scale), HUBER, residuals)
            if np.abs((coef - before) @ self.Z.T).mean() < 10 * _SETTLED * scale[0]:
                break
        return Candidates(coef, scale)

    def residuals(self, coef: Array) -> Array:
        return np.asarray(self.y - coef @ self.Z.T)

    def reweighted(self, found: Candidates, loss: Loss, residuals: Array) -> Array:
        """The coefficients after one step of iteratively reweighted least squares."""
        weights = loss.weight(residuals / found.scale[:, None])
        weights *= self.counts
        gradients = (weights * residuals) @ self.Z
        return np.asarray(found.coef + np.linalg.solve(self._grams(weights), gradients[..., None])[..., 0])

    def median_scale(self, residuals: Array) -> Array:
        """The median size of the residuals of rows that are drawn in proportion to their counts, as an SD."""
        sizes = np.abs(residuals[:, self._evenly_drawn])
        drawn = sizes.shape[1]
        fitted = drawn * self.Z.shape[1] / self.counts.sum()  # A fit may pass through so many, whatever the errors.
        middle = min(int((drawn + fitted) / 2), drawn - 1)
        return np.asarray(np.maximum(np.partition(sizes, middle)[:, middle] / NORMAL_MEDIAN, self.least_scale))

    def _improved(self, found: Candidates, steps: int) -> Candidates:
        """The candidates after so many steps, each with the scale that solves Σρ(r/s) = (n - p)/2."""
        together = max(_CELLS_IN_CACHE // len(self.y), 8)
        coefs, scales = [], []
        for first in range(0, len(found.scale), together):
            coef, scale = (each[first : first + together] for each in found)
            residuals = self.residuals(coef)
            for _ in range(steps):
                coef = self.reweighted(Candidates(coef, scale), RESISTANT, residuals)
                before, residuals = residuals, self.residuals(coef)
                scale = self._rescaled(residuals, scale)
                if steps > 10 and (np.abs(residuals - before).mean(axis=1) < _SETTLED * scale).all():
                    break
            for _ in range(min(steps, 4)):
                scale = self._rescaled(residuals, scale)
            coefs.append(coef)
            scales.append(scale)
        return Candidates(np.vstack(coefs), np.concatenate(scales))

    def _rescaled(self, residuals: Array, scale: Array) -> Array:
        loss, slope = RESISTANT.total_and_slope(residuals / scale[:, None], self.counts)
        excess = loss - (self.counts.sum() - self.Z.shape[1]) / 2
        return np.maximum(scale * scale_factor(excess, slope), self.least_scale)

    def _exact_fits(self, count: int) -> Array:
        """Fits through random subsets of p rows, each of which adds to the span (Koller and Stahel 2017)."""
        Z = self.Z
        p = Z.shape[1]
        rng = np.random.default_rng(0)
        lengths = np.linalg.norm(Z, axis=1)
        coef = np.zeros((count, p))
        spanned = np.zeros((count, p, p))  # An orthonormal basis for the rows that each subset has so far.

        def outside(vectors: Array, basis: Array) -> Array:
            for _ in range(2):  # The second projection removes the rounding of the first.
                vectors = vectors - ((basis @ vectors[..., None]).transpose(0, 2, 1) @ basis)[:, 0]
            return vectors

        for j, rows in enumerate(rng.choice(len(Z), (p, count), p=self.counts / self.counts.sum())):
            new = outside(Z[rows], spanned[:, :j])
            if len(again := np.flatnonzero(np.linalg.norm(new, axis=1) <= _DEPENDENT * lengths[rows])):
                rows[again] = self._rows_along(outside(rng.standard_normal((len(again), p)), spanned[again, :j]), rng)
                new[again] = outside(Z[rows[again]], spanned[again, :j])
            size = np.linalg.norm(new, axis=1, keepdims=True)
            size[size == 0] = np.inf
            spanned[:, j] = new / size
            coef += spanned[:, j] * (self.y[rows] - np.einsum("kj,kj->k", Z[rows], coef))[:, None] / size
        return coef

    def _rows_along(self, directions: Array, rng: np.random.Generator) -> Codes:
        """For each direction, a random row that is not orthogonal to it. Few rows are tried at a time."""
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        found, waiting = np.zeros(len(directions), dtype=np.int64), np.arange(len(directions))
        for rows in np.array_split(rng.permutation(len(self.y)), len(self.y) // _ROWS_AT_A_TIME + 1):
            Z = self.Z[rows]
            adds = np.abs(directions[waiting] @ Z.T) > _DEPENDENT * np.linalg.norm(Z, axis=1)
            chances = np.cumsum(adds * self.counts[rows], axis=1)
            found[waiting] = rows[(chances < rng.random((len(waiting), 1)) * chances[:, -1:]).sum(axis=1)]
            if not len(waiting := waiting[chances[:, -1] == 0]):
                break
        return found

    def _grams(self, weights: Array) -> Array:
        """Z'WZ for each row of `weights`."""
        n, p = self.Z.shape
        if len(weights) > 2 and n * p * p <= 4 * _MOST_CELLS:
            products, places = self._products
            grams = (weights @ products.T)[:, places]
        else:
            grams = np.array([(self.Z.T * each) @ self.Z for each in weights])
        diagonal = np.einsum("kii->ki", grams)
        diagonal += _DAMPING * diagonal.max(axis=1, keepdims=True) + 1e-100
        return np.asarray(grams)

    @cached_property
    def _products(self) -> tuple[Array, Codes]:
        """The product of each pair of columns, and for each cell of Z'Z the pair that belongs there."""
        columns = np.ascontiguousarray(self.Z.T)
        cells = np.indices((len(columns), len(columns)))
        row, column = cells.max(axis=0), cells.min(axis=0)
        return np.vstack([each * columns[: j + 1] for j, each in enumerate(columns)]), row * (row + 1) // 2 + column

    @cached_property
    def _evenly_drawn(self) -> Codes:
        running = self.counts.cumsum()
        size = int(min(np.ceil(running[-1]), 511))
        return np.asarray(running.searchsorted((np.arange(size) + 0.5) * running[-1] / size))


def scale_factor(excess: Array | float, slope: Array | float) -> Array:
    """What Newton's method multiplies the scale by, where Σρ is `excess` too high and Σuρ'(u) is `slope`."""
    return np.asarray(np.exp(excess / np.maximum(np.maximum(slope, 1.5 * np.abs(excess)), 1e-300)))


def usual_sizes(X: Array) -> Array:
    """The median size of each column's values other than zero; 1 for a column of zeros."""
    sizes = np.sort(np.abs(X), axis=0)
    zeros = (sizes == 0).sum(axis=0)
    usual = sizes[np.minimum((zeros + len(X)) // 2, len(X) - 1), np.arange(X.shape[1])]
    return np.where(usual > 0, usual, 1.0)


def resistant_basis(X: Array) -> tuple[Array, Array]:
    """A matrix T that makes the columns of X·T near orthogonal in the usual rows, and a factor for each row.

    The factors shrink the rows that lie far out to the usual length, so that they cannot decide T.
    """
    usual = usual_sizes(X)
    scaled = X / usual
    factors = 1 / np.maximum(np.abs(scaled).max(axis=1) / 4, 1)
    _, singular, axes = np.linalg.svd(np.linalg.qr(scaled * factors[:, None], mode="r"), full_matrices=False)
    kept = singular > 1e-14 * singular[0]
    return axes[kept].T / singular[kept] / usual[:, None], factors


def rounding_of(y: Array, centred: Array) -> float:
    """The scale below which the residuals of a response are rounding."""
    size, spread = (float(usual_sizes(each[:, None])[0]) if each.any() else 0.0 for each in (y, centred))
    return (2e-15 * size + 1e-11 * spread) or 1e-100
