"""The form of the covariance, Var y = ZGZ' + DRD, and its parameters θ.

θ holds, in order: the logs of the SDs in D and the power of its column; the parameters of R; and the lower triangle of
a Cholesky factor for each block of G. For `us`, R is itself a covariance, and is held as such a factor. None has
bounds. All is in units in which the least-squares residuals have a variance of 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lineal.formula.levels import UNSEEN
from lineal.formula.residual_terms import CLOCK
from lineal.lazy import cached_property
from lineal.models.gls.correlations import Correlation
from lineal.models.gls.observations import Observations
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.schema import saved
from lineal.solvers.solution import Solution

_CELLS_IN_CACHE = 2**16
WHOLE = 1e-6  # A distance this near to a whole number of steps is that number.


@saved("gls.random_effects", "grouping names term columns to_data_units")
@dataclass(frozen=True, eq=False)
class RandomEffects:
    """A set of random effects with one covariance matrix: some `columns` of one of the formula's random terms.

    They are estimated for orthonormal combinations of those columns, which `to_data_units` gives.
    """

    grouping: int
    names: tuple[str, ...]
    term: int
    columns: tuple[int, ...]
    to_data_units: Array


@saved(
    "gls.structure",
    "solution scale kind group time places step correlation variance_by strata log_center groupings random",
)
@dataclass(frozen=True, eq=False, kw_only=True)
class Structure:
    solution: Solution  # Of least squares, which gives the bases of X and y.
    scale: float  # The SD of its residuals, which is the unit.
    kind: str = ""  # "us", "cs", "toep", "ar1", or nothing for independent residuals.
    group: str | None = None  # These two are keys of `Rows.groups`, unless the time is a number.
    time: str | None = None
    places: Codes | None = None  # For each level of the time, its place in the order of the times.
    step: float = 1.0  # The unit in which the distance between times is counted.
    correlation: Correlation | None = None
    variance_by: str | None = None
    strata: int = 1
    log_center: float | None = None  # The mean log of the column `variance_power`, if there is one.
    groupings: tuple[str, ...] = ()  # Of the random effects, from the innermost out.
    random: tuple[RandomEffects, ...] = ()

    @property
    def times(self) -> int:
        return 0 if self.places is None else len(self.places)

    @cached_property
    def parts(self) -> list[slice]:
        """Where θ has the parameters of D, of R, and of each set of random effects."""
        is_unstructured = self.kind == "us"
        counts = [self.strata - is_unstructured + (self.log_center is not None)]
        counts.append(len(triangle(self.times)[0]) if is_unstructured else getattr(self.correlation, "count", 0))
        counts += [len(triangle(len(each.names))[0]) for each in self.random]
        return _slices(counts)

    @property
    def count(self) -> int:
        return int(self.parts[-1].stop)

    @cached_property
    def effect_columns(self) -> list[slice]:
        """Where `Observations.columns` has each set of random effects."""
        return _slices([len(each.names) for each in self.random])

    def width(self, groupings: int) -> int:
        """How many columns the effects of the first so many groupings have."""
        return sum(len(each.names) for each in self.random if each.grouping < groupings)

    def observe(self, rows: Rows, with_response: bool = True) -> Observations:
        """The rows in the model's bases. Without responses the last column is zero; a missing grouping is unseen."""
        n, solution = len(rows), self.solution

        def codes(text: str) -> Codes:
            return rows.groups.get(text, np.full(n, UNSEEN))

        columns = np.zeros((n, self.width(len(self.groupings)) + solution.rank + 1))
        step = max(_CELLS_IN_CACHE // columns.shape[1], 256)
        for start in range(0, n, step):
            piece, own = rows.view(slice(start, start + step)), columns[start : start + step]
            for effects, at in zip(self.random, self.effect_columns, strict=True):
                own[:, at] = piece.effects[effects.term].dense()[:, effects.columns] @ effects.to_data_units
            own[:, -1 - solution.rank : -1] = solution.whiten(piece.X)
            if rows.responses and with_response:
                own[:, -1] = to_float(solution.residuals(piece))[0] / self.scale
        stratum = codes(self.variance_by) if self.variance_by else np.zeros(n, dtype=int)
        group: Codes
        time: Array
        if not self.kind:
            # Each row is a group. In the order of their levels, more of the random groups share a pattern.
            group, time = np.arange(n) + (n * stratum if self.groupings else 0), np.zeros(n)
        else:
            group = codes(self.group) if self.group else np.zeros(n, dtype=int)
            time = rows.numbers.get(CLOCK, np.full(n, np.nan))
            if self.places is not None and self.time is not None:
                time = np.append(self.places, np.nan)[codes(self.time)]
        log_size: Array = np.zeros(n)
        if self.log_center is not None:
            log_size = _log(np.abs(rows.numbers.get("variance_power", np.full(n, np.nan)))) - self.log_center
        return Observations(
            columns,
            np.column_stack([group, *map(codes, self.groupings)]),
            time,
            stratum,
            log_size,
            np.zeros(n) if rows.weights is None else _log(rows.weights),
            np.arange(n),
        )

    def loadings(self, rows: Observations) -> Array:
        """The derivatives of each row's log SD in the parameters of D."""
        each = [np.equal.outer(np.arange(self.kind == "us", self.strata), rows.stratum.T)]
        if self.log_center is not None:
            each.append(rows.log_size.T[None])
        return np.concatenate(each, dtype=float).T

    def sd(self, theta: Array, rows: Observations) -> Array:
        """The diagonal of D."""
        logs = theta[self.parts[0]]
        power = 0.0 if self.log_center is None else logs[-1]
        logs = np.append(0.0, logs) if self.kind == "us" else logs
        by_stratum = logs[0] if self.strata == 1 else logs[rows.stratum]
        return np.asarray(np.exp(by_stratum + power * rows.log_size - rows.log_weight / 2))

    def distance(self, time: Array, other: Array) -> Any:
        """In steps: an array of integers if all are whole."""
        steps = np.abs(time - other) / self.step
        whole = np.rint(steps)
        is_whole = np.abs(steps - whole) <= WHOLE * whole
        return whole.astype(int) if is_whole.all() else np.where(is_whole, whole, steps)

    def residual_covariance(self, theta: Array, rows: Observations, distance: Array | None = None) -> Array:
        """DRD for each block of rows, as if they were all in one group. Their `distance` may be known already."""
        sd, time = self.sd(theta, rows), rows.time
        if self.kind == "us":
            root, places = cholesky_factor(theta[self.parts[1]]), time.astype(int)
            R = (root @ root.T)[places[..., None], places[..., None, :]]
        elif self.correlation:
            distance = self.distance(time[..., None], time[..., None, :]) if distance is None else distance
            R = self.correlation.at(theta[self.parts[1]], distance)
        else:
            R = np.eye(time.shape[-1])
        return np.asarray(R * sd[..., None] * sd[..., None, :])

    def residual_variance(self, theta: Array, rows: Observations) -> Array:
        """The diagonal of DRD. It is NaN for a row that lacks what its variance depends on."""
        variance = np.where(rows.stratum == UNSEEN, np.nan, self.sd(theta, rows) ** 2)
        if self.kind != "us":
            return variance
        by_time = np.append(np.square(cholesky_factor(theta[self.parts[1]])).sum(axis=1), np.nan)
        return np.asarray(variance * by_time[np.fmax(rows.time, -1).astype(int)])

    def roots(self, theta: Array) -> list[Array]:
        """The Cholesky factor of each set of random effects."""
        return [cholesky_factor(theta[part]) for part in self.parts[2:]]

    def priors(self, theta: Array) -> list[Array]:
        """G for each grouping. It is quadratic in θ, and so is half the sum of θ times its derivatives."""
        return [np.einsum("i,iab", theta, self.prior_slopes(theta, f)) / 2 for f in range(len(self.groupings))]

    def prior_slopes(self, theta: Array, grouping: int) -> Array:
        """∂G/∂θ for one grouping, whose sets of effects lie along G's diagonal."""
        first, width = self.width(grouping), self.width(grouping + 1) - self.width(grouping)
        slopes = np.zeros((len(theta), width, width))
        for each, part, columns in zip(self.random, self.parts[2:], self.effect_columns, strict=True):
            if each.grouping == grouping:
                at = slice(columns.start - first, columns.stop - first)
                slopes[part, at, at] = root_slopes(cholesky_factor(theta[part]))
        return slopes

    def sizes(self, theta: Array) -> Array:
        """For each parameter, a change that is large but not wild."""
        sizes = np.ones(len(theta))
        for part in self.parts[1 if self.kind == "us" else 2 :]:
            root = cholesky_factor(theta[part])
            least = 0.0 if part == self.parts[1] else 0.05  # A random effect's SD may be zero.
            sd = np.maximum(np.linalg.norm(root, axis=1), least)
            sizes[part] = sd[triangle(len(root))[0]]
        return sizes


@cache
def triangle(size: int) -> tuple[Codes, Codes]:
    """The row and the column of each entry of a lower triangle."""
    rows, columns = np.tril_indices(size)
    return rows, columns


def cholesky_factor(entries: Array) -> Array:
    size = int(np.sqrt(2 * len(entries)))
    root = np.zeros((size, size))
    root[triangle(size)] = entries
    return root


def eigen_root(covariance: Array) -> Array:
    """A root of a covariance matrix that may be singular: its eigenvectors, each times the SD along it."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)))


def root_slopes(root: Array) -> Array:
    """The derivative of root·root' in each entry of the root."""
    a, b = triangle(len(root))
    half = np.eye(len(root))[a, :, None] * root.T[b, None, :]
    return np.asarray(half + half.swapaxes(1, 2))


def _slices(counts: list[int]) -> list[slice]:
    ends = np.cumsum(counts, dtype=int).tolist()
    return [slice(end - count, end) for count, end in zip(counts, ends, strict=True)]


def _log(values: Array) -> Array:
    return np.asarray(np.log(np.where(values > 0, values, np.nan)))
