"""What must be learned from the rows before the likelihood can be formed: the structure, the blocks and the starts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.formula.levels import Levels
from lineal.models.gls import identification
from lineal.models.gls.correlations import Autoregressive, CompoundSymmetry, Exponential, Toeplitz
from lineal.models.gls.observations import Observations
from lineal.models.gls.patterns import Blocking
from lineal.models.gls.structure import WHOLE, RandomEffects, Structure, triangle
from lineal.models.mixed.group_products import GroupingFactor
from lineal.models.mixed.terms import correlated_sets, terms_of
from lineal.numerics.arrays import Array, Codes
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.solution import Solution

_SMALL_GROUP = 32  # The effects of groups with no more rows are cheaper within a block's matrix than eliminated.
_LITTLE_WORK = 3e6  # And so are those of larger groups, if the rows times the square of their size are below this.
_SHORT_SERIES = 300  # Up to this length, Kenward and Roger's adjustment works on a series' whole covariance.
_FINEST_STEP = 8  # Times lie on a grid if their usual gap is at most so many of its steps.
_FEW_ROWS = 2000


def nested_groupings(encoding: Encoding) -> tuple[str, ...]:
    """The groupings of the random terms, from the one with the most groups to the one with the fewest."""
    names = dict.fromkeys(term.group.text for term in encoding.formula.random)
    return tuple(sorted(names, key=lambda name: -len(encoding.levels[name])))


def random_effects(
    encoding: Encoding, factors: Sequence[GroupingFactor], bases: Sequence[Array] | None = None
) -> tuple[RandomEffects, ...]:
    """Each set of correlated effects, from the innermost grouping out, in its orthonormal basis or in these `bases`."""
    terms, groupings = terms_of(encoding, factors), nested_groupings(encoding)
    places = [(i, columns) for each in factors for i in each.terms for columns in correlated_sets(encoding, i)]
    effects = (
        RandomEffects(groupings.index(factors[term.grouping].name), term.names, i, columns, basis)
        for term, (i, columns), basis in zip(terms, places, bases or [x.to_data_units for x in terms], strict=True)
    )
    return tuple(sorted(effects, key=lambda each: each.grouping))


def outline(stream: RowStream, solution: Solution, n: float, factors: Sequence[GroupingFactor]) -> Structure:
    """The structure, but for its correlation function, which depends on the groups' sizes and times."""
    encoding, term = stream.encoding, stream.encoding.formula.residual
    strata = stream.design.groups("variance_by")
    if len(strata) > 1:
        raise LinealError("variance_by takes one grouping. For the cells of two, write a:b.")
    structure = Structure(
        solution=solution,
        scale=float(np.sqrt(solution.rss[0] / n)),
        variance_by=next(iter(strata), None),
        strata=max(map(len, strata.values()), default=1),
        log_center=_mean_log_size(stream, n),
        groupings=nested_groupings(encoding),
        random=random_effects(encoding, factors),
    )
    if term is None:
        return structure
    places = None if encoding.clock else _places(stream, term.time.text)
    return replace(
        structure,
        kind=term.structure,
        group=term.group.text if term.group else None,
        time=term.time.text,
        places=places,
    )


class GroupStatistics:
    """Sums over whole groups of rows, each of which is checked as it is added."""

    def __init__(self, structure: Structure, encoding: Encoding) -> None:
        self.structure, self.encoding = structure, encoding
        self.nesting = identification.Nesting(structure, encoding)
        self.largest = np.zeros(1 + len(structure.groupings), dtype=int)  # The rows of a group, at each level.
        self.gaps = np.empty(0)  # The distinct gaps between neighbours.
        self.usual_gap = 1.0
        self.neighbours = np.zeros(2)  # The sums of their residuals' products, and of their mean squares.
        self.by_stratum = np.zeros((2, structure.strata))  # The rows, and their squared residuals.
        times = structure.times if structure.kind == "us" else 0
        self.by_times = np.zeros((2, times, times))  # The same for the products of each pair of times.

    def add(self, rows: Observations) -> None:
        structure = self.structure
        self.nesting.add(rows.groups)
        self.largest = np.maximum(self.largest, [rows.runs(level)[1].max() for level in range(len(self.largest))])
        residual, follows = rows.columns[:, -1] * np.exp(rows.log_weight / 2), rows.follows()
        self.by_stratum += [np.bincount(rows.stratum, each, structure.strata) for each in (None, residual**2)]
        earlier, later, gaps = residual[:-1][follows], residual[1:][follows], np.diff(rows.time)[follows]
        self.neighbours += [earlier @ later, (earlier @ earlier + later @ later) / 2]
        if len(gaps):
            self.gaps, self.usual_gap = np.union1d(self.gaps, gaps), float(np.sort(gaps)[len(gaps) // 2])
        if structure.kind == "us":
            group = np.append(0, np.cumsum(~follows))
            for total, values in zip(self.by_times, (1.0, residual), strict=True):
                wide = np.zeros((group[-1] + 1, structure.times))
                wide[group, rows.time.astype(int)] = values
                total += wide.T @ wide

    def completed(self) -> Structure:
        """The structure with its correlation function."""
        structure = self.structure
        identification.require_pairs(structure, self.encoding, int(self.largest[0]), self.by_times[0])
        if structure.kind == "cs":
            return replace(structure, correlation=CompoundSymmetry(-1 / float(self.largest[0] - 1)))
        if structure.kind == "toep":
            return replace(structure, correlation=Toeplitz(structure.times - 1))
        if structure.kind != "ar1":
            return structure
        for step in self.gaps[0] / np.arange(1, _FINEST_STEP + 1):
            steps = self.gaps / step
            if (
                self.usual_gap <= (_FINEST_STEP + 0.5) * step
                and (np.abs(steps - np.rint(steps)) <= WHOLE * steps / 2).all()
            ):
                return replace(structure, correlation=Autoregressive(), step=float(step))
        return replace(structure, correlation=Exponential(), step=self.usual_gap)

    def blocking(self, for_kenward_roger: bool) -> Blocking:
        longest, kind = self.largest[0], self.structure.kind
        in_pairs = kind == "ar1" and longest > (_SHORT_SERIES if for_kenward_roger else _SMALL_GROUP)
        small = max(_SMALL_GROUP, longest, np.sqrt(_LITTLE_WORK / self.by_stratum[0].sum()))
        groupings = 0 if in_pairs else int((self.largest[1:] <= small).sum())
        return Blocking(groupings, bool(in_pairs or (kind == "ar1" and not groupings and not for_kenward_roger)))

    def starts(self, structure: Structure) -> Iterator[Array]:
        """One start from the residuals' moments, and more where the likelihood is apt to have several optima.

        That is so where random effects and a correlation can stand in for each other, and with few rows.
        """
        usual = float(np.clip(self.neighbours[0] / (self.neighbours[1] or 1), -0.9, 0.9999))
        has_few = self.by_stratum[0].sum() <= _FEW_ROWS
        has_both = bool(structure.correlation and structure.random)
        yield self._start(structure, usual / 2 if has_both else usual, 0.5)
        if has_both:
            yield self._start(structure, max(usual, 0.5), 0.02)
        if has_few and structure.correlation and structure.kind != "cs":
            yield self._start(structure, -0.4 if usual > 0 else 0.6, 0.7)
        if has_few and (structure.random or structure.kind in ("us", "toep") or structure.variance_by):
            yield self._start(structure, 0.9, 0.95, plain=True)

    def _start(self, structure: Structure, correlation: float, share: float, plain: bool = False) -> Array:
        """Parameters with this correlation of neighbours, and this share of the variance for the random effects."""
        theta = np.zeros(structure.count)
        left = 1 - share if structure.random else 1.0  # The residuals' share.
        if structure.kind == "us":
            covariance = self.by_times[1] / self.by_times[0]
            sd = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
            values, vectors = np.linalg.eigh(covariance / sd / sd[:, None])
            R = np.eye(len(sd)) if plain else vectors * np.maximum(values, max(-values[0], 0.02)) @ vectors.T
            theta[structure.parts[1]] = (np.linalg.cholesky(left * R) * sd[:, None])[triangle(len(sd))]
        else:
            variances = 1.0 if plain else np.maximum(self.by_stratum[1] / self.by_stratum[0], 1e-6)
            theta[: structure.strata] = np.log(left * variances) / 2
        if structure.correlation:
            theta[structure.parts[1]] = structure.correlation.start(correlation)
        for each, part in zip(structure.random, structure.parts[2:], strict=True):
            size = np.sqrt(share / structure.width(len(structure.groupings)))
            theta[part] = size * np.eye(len(each.names))[triangle(len(each.names))]
        return theta


def _places(stream: RowStream, time: str) -> Codes:
    """The place of each level among the times. Plain text goes by the numbers in it, so "week 10" follows "week 2"."""
    encoding, term = stream.encoding, stream.encoding.formula.residual
    assert term is not None
    levels: Levels = encoding.levels[time]
    if [encoding.kinds[name] for name in term.time.columns] != ["text"] or term.time.children:
        return np.arange(len(levels))
    labels = levels.labels.to_list()
    keys = [
        [float(x) if i % 2 else x for i, x in enumerate(re.split(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)", each))]
        for each in labels
    ]
    order = sorted(range(len(labels)), key=keys.__getitem__)
    if term.structure in ("ar1", "toep") and len({tuple(key[::2]) for key in keys}) > 1 and len(labels) > 2:
        stream.notice(
            f"{term.text} takes the times in the order {listed([labels[k] for k in order])}. "
            f"For another, write factor({time}, levels=[...]) in place of {time}."
        )
    return np.argsort(order)


def _mean_log_size(stream: RowStream, n: float) -> float | None:
    column = stream.design.request.numbers.get("variance_power")
    if column is None:
        return None

    def sum_of_logs(rows: Rows) -> float:
        size = np.abs(rows.numbers["variance_power"])
        if not size.all():
            raise LinealError(f"variance_power is {column}, which is zero in some rows, where the SD would be too.")
        return float(np.sum(np.log(size) * (1.0 if rows.counts is None else rows.counts)))

    return stream.reduce(sum_of_logs, float.__add__) / n
