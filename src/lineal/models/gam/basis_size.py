"""Whether a smooth has knots enough: a test for a pattern in the residuals that is finer than its basis."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lineal.formula.bases.smooths import Smooth
from lineal.formula.encoding import Encoding
from lineal.lazy import special
from lineal.models.gam.fitting import BATCH_ROWS, REMLOptimum
from lineal.models.gam.penalties import SmoothTerm
from lineal.numerics.arrays import Array
from lineal.numerics.cubic_splines import MANY_ROWS, bin_sums
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.schema import saved

_CUTS = {1: 16, 2: 4, 3: 2}  # The most bins between two knots, by the number of axes.
_MOST_KNOTS = {1: 400, 2: 28, 3: 9}
_MOST_COLUMNS = 1600  # A basis grows only while the design stays this narrow.
_PATTERN = 0.001  # A p-value below this shows a pattern.
_FULL = 0.85  # A smooth that uses more than this share of its basis is held back by it.


@saved("gam.basis_test", "smooth knots statistic df p_value cuts used")
@dataclass(frozen=True, eq=False)
class BasisTest:
    """Whether the residuals' means differ between bins of a smooth's columns, at the size of bin that shows it best."""

    smooth: str  # As the formula has it.
    knots: tuple[int, ...]
    statistic: float
    df: float
    p_value: float
    cuts: int  # How many of those bins lie between two knots.
    used: float  # The effective degrees of freedom, as a share of the most that the basis allows.

    @property
    def shows_pattern(self) -> bool:
        return self.p_value < _PATTERN


class _Binning(NamedTuple):
    """Cuts the rows into bins, from where a smooth's B-splines are in the design and from their values."""

    slots: slice
    start: int
    size: int  # The block's columns.
    axes: int

    def sums(self, X: Matrix, figures: Array) -> Array:
        """Each bin's sum of the three `figures`: the scores, their squares and the weights."""
        values, cuts = to_float(X.vectors)[len(X.places) :][self.slots], 4 * _CUTS[self.axes]
        bins = X.index[self.slots.start] - self.start
        if self.axes == 1 and len(X) >= MANY_ROWS:
            return bin_sums(values, bins, figures, self.size, cuts)
        # A row's values sum to its `by`, and their centre of gravity rises from one knot to the next.
        steps = np.indices((4,) * self.axes).reshape(self.axes, -1)
        by, *centres = np.vstack([np.ones(len(values)), steps * (cuts / 4)]) @ values
        for centre in centres:
            bins = bins * cuts + (centre / np.where(by == 0, 1, by)).astype(int).clip(0, cuts - 1)
        sums = [np.bincount(bins, each, self.size * cuts**self.axes) for each in figures * [by, by * by, by * by]]
        return np.array(sums, float).reshape(3, self.size, *[cuts] * self.axes)


def basis_tests(stream: RowStream, solved: REMLOptimum, n: float) -> list[BasisTest]:
    """One pass tests every smooth of the formula, with all its levels of `by` together."""
    coordinates, predictor, family = solved.point.problem.coordinates, solved.predictor, solved.family
    binnings, firsts, slot = [], [], 0
    for block in stream.encoding.fixed.blocks:
        if block.is_dense:
            continue
        term = next((each for each in coordinates.terms if each.block.start == block.start), None)
        if term is not None and block.slots == term.basis.band:
            binnings.append(_Binning(slice(slot, slot + block.slots), block.start, block.width, len(term.basis.axes)))
            firsts.append(term)
        slot += block.slots
    if not binnings:
        return []

    def summarise(rows: Rows) -> list[Array]:
        y, eta = rows.response[0], predictor(rows)
        weights, residuals = (np.ones(len(y)), y - eta) if family.is_least_squares else family.working(y, eta)
        weights = weights if rows.weights is None else weights * rows.weights
        scores = weights * residuals
        figures = np.array([scores, np.square(scores), weights])
        figures = figures if rows.counts is None else figures * rows.counts
        return [binning.sums(rows.X, figures) for binning in binnings]

    sums = stream.reduce(summarise, lambda earlier, later: list(map(np.add, earlier, later)), least=BATCH_ROWS)
    point = solved.point
    variance = (solved.pearson + 1e3 * point.noise) / max(n - point.edf.sum(), 1)
    tests = []
    for first, each in zip(firsts, sums, strict=True):
        numbers = [number for number, term in enumerate(coordinates.terms) if term.block.start == first.block.start]
        edf = [point.edf[coordinates.owner == number] for number in numbers]
        tests.append(_test(first, each, variance, edf))
    return tests


def _test(term: SmoothTerm, sums: Array, variance: float, edf: list[Array]) -> BasisTest:
    """A bin's variance is the greater of the model's and its own, so that neither outliers nor rare events mislead."""
    axes, found = len(term.basis.axes), []
    for halvings in range(_CUTS[axes].bit_length()):
        scores, squares, weights = sums[:, sums[2] > 0]
        statistic = float(np.sum(np.square(scores) / np.maximum(squares, variance * weights)))
        df = max(len(scores) - 0.5 * sum(map(np.sum, edf)), 1.0)
        found.append(((statistic - df) / np.sqrt(df), statistic, df, _CUTS[axes] >> halvings))
        sums = sums.reshape(*sums.shape[:2], *[sums.shape[2] // 2, 2] * axes).sum(axis=tuple(range(3, 2 * axes + 2, 2)))
    _, statistic, df, cuts = max(found)
    p_value = min(float(special.chdtrc(df, statistic)) * len(found), 1.0)
    knots = tuple(len(axis.knots) for axis in term.basis.axes)
    used = max(float(each.mean()) if len(each) else 0.0 for each in edf)
    return BasisTest(term.variable.node.text, knots, statistic, df, p_value, cuts, used)


def has_room(smooth: Smooth) -> bool:
    """Whether more knots could fit the rows any better."""
    return any(len(axis.knots) < axis.distinct + axis.cyclic for axis in smooth.axes)


def grown(encoding: Encoding, tests: list[BasisTest], n: float) -> Encoding | None:
    """The encoding with more knots for each smooth that needs them and may have them; None if there is none."""
    result = encoding
    for test in sorted(tests, key=lambda test: test.p_value):
        smooth = result.learned[test.smooth]
        assert isinstance(smooth, Smooth)
        if not (smooth.may_grow and has_room(smooth) and (test.shows_pattern or test.used > _FULL)):
            continue
        axes = len(smooth.axes)
        columns = sum(len(term) for term in _columns_of(result, test.smooth))
        room = 1 + (min(_MOST_COLUMNS, n / 2) - result.fixed.width) / columns
        factor = min(max(2, test.cuts if test.shows_pattern else 2), max(room, 1) ** (1 / axes))
        counts = [min(math.floor(count * factor), _MOST_KNOTS[axes]) for count in test.knots]
        if math.prod(counts) >= 1.25 * math.prod(test.knots):
            larger = tuple(axis.with_knots(count) for axis, count in zip(smooth.axes, counts, strict=True))
            result = replace(result, learned={**result.learned, test.smooth: replace(smooth, axes=larger)})
    return None if result is encoding else result


def _columns_of(encoding: Encoding, smooth: str) -> list[range]:
    blocks = encoding.fixed.blocks
    return [block.columns for block in blocks if any(each.node.text == smooth for each in block.variables)]
