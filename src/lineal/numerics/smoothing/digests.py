"""A digest: a few points a bandwidth with the same Gaussian sums as all the sites on a line. Digests merge.

A narrow run of sites is replaced by its Gauss points, among which Lagrange's polynomials share out each site's values.
That keeps the sums of all polynomials of degree 15, and so of the kernel. Seen from far away the kernel is steep,
and only the sites nearest a gap count; so towards each gap the runs get narrower, and the last sites stay as they are.
Some of the sites have every gap that all of them have, so a batch never drops what the whole would need.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lineal.numerics.arrays import Array, Codes
from lineal.numerics.jit import kernel, reordering_kernel
from lineal.numerics.smoothing.sums import WEIGHT, SmoothingProblem
from lineal.numerics.sorting import run_starts

_POINTS = 16
_WIDEST_RUN = 0.5  # In bandwidths.
_GAP = 2.0  # In bandwidths.
_OUTERMOST = 3  # As many sites as determine a quadratic.
_GRADE = 0.25  # A run's width as a share of its distance from those sites.


def digest(*problems: SmoothingProblem) -> SmoothingProblem:
    """The digest of all these problems, which have one bandwidth. It serves for that and any wider one."""
    x, values = _joined([each.x[0] for each in problems], [each.values for each in problems])
    bandwidth = float(problems[0].scale[0])
    stops = np.empty(len(x), dtype=np.int64)
    stops = stops[: _find_runs(x, np.minimum(_GRADE * _depths(x, bandwidth), _WIDEST_RUN * bandwidth), stops)]
    runs = np.array([np.append(0, stops[:-1]), stops])
    kept = np.ones(len(x), dtype=bool)
    all_points, all_shares = [], []
    while (runs := runs.compress(runs[1] - runs[0] > _POINTS, axis=1)).size:
        points, shares = _rules(x, values, runs)
        # Rounding can spoil a rule, as where a run holds two tight clusters. Each half then gets a rule.
        weights = shares[WEIGHT]
        sound = ((weights > 0) & (shares[-1] < 2 * weights)).all(axis=1)
        all_points.append(points[sound].ravel())
        all_shares.append(shares[:-1, sound].reshape(len(values), -1))
        for start, stop in runs.T[sound].tolist():
            kept[start:stop] = False
        starts, stops = runs[:, ~sound]
        middles = np.searchsorted(x, (x[starts] + x[stops - 1]) / 2).clip(starts + 1, stops - 1)
        runs = np.array([np.append(starts, middles), np.append(middles, stops)])
    x, values = _joined([x[kept], *all_points], [values[:, kept], *all_shares])
    return replace(problems[0], x=x[None], values=values, counts=None)


def _joined(xs: list[Array], values: list[Array]) -> tuple[Array, Array]:
    """The sites in order, with the values of tied ones added up."""
    x = np.concatenate(xs)
    order = x.argsort(kind="stable")
    x, joint = x[order], np.concatenate(values, axis=1).take(order, axis=1)
    starts = run_starts(x[None])
    return (x, joint) if starts is None else (x[starts], np.ascontiguousarray(np.add.reduceat(joint, starts, axis=1)))


def _depths(x: Array, bandwidth: float) -> Array:
    """How far each site lies inside the outermost few of its stretch between gaps."""
    starts = np.append(0, np.flatnonzero(np.diff(x) > _GAP * bandwidth) + 1)
    lengths = np.diff(starts, append=len(x))
    low, high = x.take([starts + _OUTERMOST - 1, starts + lengths - _OUTERMOST], mode="clip").repeat(lengths, axis=1)
    return np.minimum(x - low, high - x)


def _rules(x: Array, values: Array, runs: Codes) -> tuple[Array, Array]:
    """Each run's points; and their shares of the values, then of the weights by the squared polynomials."""
    jacobi = np.zeros((runs.shape[1], _POINTS, _POINTS))
    work = np.empty((_POINTS + 1, int((runs[1] - runs[0]).max())))
    _recurrences(x, values[WEIGHT], runs, jacobi, work)
    first, last = x[runs[0], None], x[runs[1] - 1, None]
    places = np.linalg.eigvalsh(np.nan_to_num(jacobi, posinf=0, neginf=0))
    points = (first + (last - first) * places).clip(first, last)
    shares = np.zeros((len(values) + 1, *points.shape))
    _share_out(x, values, runs, points, shares, work)
    return points, shares


@kernel
def _find_runs(x: Array, widths: Array, stops: Codes) -> int:
    first = count = 0
    for i in range(1, len(x) + 1):
        if i == len(x) or x[i] - x[first] > min(widths[first], widths[i]):
            stops[count] = first = i
            count += 1
    return count


@reordering_kernel
def _recurrences(x: Array, weights: Array, runs: Codes, jacobi: Array, work: Array) -> None:
    """Fill in each run's Jacobi matrix by Stieltjes's procedure (Gautschi 1982), with the run mapped to [0, 1]."""
    t, older, newer = work[0], work[1], work[2]
    for run in range(runs.shape[1]):
        sites, w, n = x[runs[0, run] :], weights[runs[0, run] :], runs[1, run] - runs[0, run]
        squares = 0.0
        for i in range(n):
            t[i], older[i], newer[i] = (sites[i] - sites[0]) / (sites[n - 1] - sites[0]), 0.0, w[i] ** 0.5
            squares += w[i]
        for k in range(_POINTS):
            b, inverse = squares**0.5, squares**-0.5
            a = squares = 0.0
            for i in range(n):
                newer[i] *= inverse
                a += t[i] * newer[i] * newer[i]
            for i in range(n):
                older[i], newer[i] = newer[i], (t[i] - a) * newer[i] - b * older[i]
                squares += newer[i] * newer[i]
            jacobi[run, k, k] = a
            if k:
                jacobi[run, k, k - 1] = b


@kernel
def _share_out(x: Array, values: Array, runs: Codes, points: Array, shares: Array, work: Array) -> None:
    """Share each site's values among its run's points, by Lagrange's polynomials.

    Each polynomial is the product of the factors before its point and those after it.
    """
    before = work[_POINTS]
    for run in range(runs.shape[1]):
        start, n, at = runs[0, run], runs[1, run] - runs[0, run], points[run]
        sites, inverse = x[start:], 1 / (x[start + n - 1] - x[start])
        for i in range(n):
            work[_POINTS - 1, i] = before[i] = 1.0
        for j in range(_POINTS - 1, 0, -1):
            after, more, point = work[j], work[j - 1], at[j]
            for i in range(n):
                more[i] = after[i] * ((sites[i] - point) * inverse)
        for j in range(_POINTS):
            polynomial, point, factor = work[j], at[j], 1.0
            for k in range(_POINTS):
                if k != j:
                    factor /= (point - at[k]) * inverse
            for i in range(n):
                polynomial[i] *= before[i] * factor
                before[i] *= (sites[i] - point) * inverse
            for c in range(len(values)):
                shares[c, run, j] = _dot(polynomial, values[c, start:], n)
            for i in range(n):
                polynomial[i] *= polynomial[i]
            shares[-1, run, j] = _dot(polynomial, values[WEIGHT, start:], n)


@reordering_kernel
def _dot(a: Array, b: Array, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total
