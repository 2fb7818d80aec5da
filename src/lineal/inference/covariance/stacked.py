"""The robust covariances of many least-squares fits at once, such as those of groups or windows.

Members of like size are put side by side in a block, padded with rows of no weight. The formulas that serve one fit
then take the block whole, with the member as their first axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lineal.formula.encoding import Encoding, groupings
from lineal.inference.covariance import clusters, cr2, sandwich, series
from lineal.inference.covariance.blocks import stacks_of
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.imbens_kolesar import HIGHEST_CORRELATION, ImbensKolesar, intraclass_correlation
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import bartlett, squared
from lineal.inference.covariance.small_sample import (
    LEVERAGE_ONE,
    LEVERAGE_POWERS,
    cr1_factor,
    hc1_factor,
    one_minus_leverage,
    residual_factor,
)
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import DoubleDouble, to_float
from lineal.solvers.stacked import Solutions, inner
from lineal.solvers.stacked_moments import StackedRows

_CELLS_A_BLOCK = 2**18
_SIZES_A_DOUBLING = 3  # The members of a block differ in size by a quarter at most.


class Meats(NamedTuple):
    """What a `CovarianceEstimate` holds, for each member. That is the first axis, and then comes any response."""

    meat: Array  # Of the standardised scores. It is zero past the member's rank.
    df: Array  # For each coefficient, or one for all.
    is_refused: Mask | None = None  # Those that are left to a fit of their own, or its error.
    sizes: Codes | None = None  # How many clusters each grouping has, or how many periods there are.
    terms: Codes | None = None  # How many lags or cosines.
    unknown: Array | None = None  # Cross-products of the directions in which the rows cannot tell the error.
    overlap: Array | None = None  # As in `ContrastDF`.
    wishart_df: Array | None = None  # For Hotelling's test of the slopes.


@dataclass(frozen=True, eq=False)
class Block:
    """Members of one rank. The last axis of `Q`, `e` and `roots` is the row, and they are zero in the padding."""

    Q: Array  # The columns in each member's orthonormal basis, times `roots`.
    e: Array  # Each response's residuals over σ, times `roots`.
    roots: Array  # The square roots of the precisions.
    counts: Array | None
    groupings: list[Codes]  # The rows' clusters or periods, numbered from 0 in each member.
    directions: Array  # Each coefficient at the origin, in that basis.
    n: Array
    intercept: bool

    @property
    def df_resid(self) -> Array:
        return self.n - self.Q.shape[1]

    @property
    def scores(self) -> Array:
        """As members × responses × columns × rows, without the counts."""
        return self.Q[:, None] * self.e[:, :, None]

    def sums(self, codes: Codes) -> Array:
        """The scores of the rows with each code, summed, as members × responses × codes × columns."""
        scores = self.scores if self.counts is None else self.scores * self.counts[:, None, None]
        size, shape = codes.max() + 1, scores.shape[:-1]
        places = size * np.arange(np.prod(shape)).reshape(*shape, 1) + codes[:, None, None]
        return np.bincount(places.ravel(), scores.ravel(), size * np.prod(shape)).reshape(*shape, size).mT


def suits(encoding: Encoding, options: CovarianceOptions) -> bool:
    """Whether the covariance that `options` ask for can be found for many members at once."""
    method, nodes = METHODS.get(options.covariance), groupings(groupings_of(options))
    if method is None or len(nodes) > method.most_groupings or encoding.fixed.width > method.most_columns:
        return False
    kinds = {encoding.kinds[name] for node in nodes for name in node.columns}
    return options.cluster is not None or not kinds & {"text", "category"}  # Each fit checks the order of such times.


def groupings_of(options: CovarianceOptions) -> list[str]:
    """The texts of the clusters, or of the time, in `Rows.groups`."""
    texts: Any = options.time if "time" in options.covariance_method.options else options.cluster
    return [node.text for node in groupings([texts] if isinstance(texts, str) else texts or ())]


def meats_of(rows: StackedRows, solutions: Solutions, n: Array, options: CovarianceOptions) -> Meats:
    """The meats of the accurate members, each of which has `n` rows."""
    estimate = METHODS[options.covariance].estimate
    found = [(places, estimate(block, options)) for places, block in _blocks(rows, solutions, n, groupings_of(options))]
    p, r = solutions.coef.shape[:2]
    whole: dict[str, Any] = {"meat": np.zeros((len(n), r, p, p)), "df": np.zeros((len(n), 1, 1))}
    for name, example in found[0][1]._asdict().items() if found else ():
        if example is not None:
            shape = {"meat": (r, p, p), "unknown": (p, p)}.get(name, example.shape[1:])
            whole[name] = np.zeros((len(n), *shape), example.dtype)
            for places, meats in found:
                part = getattr(meats, name)
                whole[name][places, *map(slice, part.shape[1:])] = part
    for text in groupings_of(options) if options.cluster is not None else ():
        changes = np.cumsum(np.diff(rows.rows.groups[text], prepend=0) != 0)
        has_one_cluster = changes.take(rows.starts, mode="clip") == changes[rows.stops - 1]
        whole["is_refused"] = whole.get("is_refused", False) | has_one_cluster
    return Meats(**whole)


def residual_sd(solutions: Solutions, n: Array) -> Array:
    """σ, as responses × members."""
    return np.asarray(np.sqrt(np.abs(solutions.rss) / np.maximum(n - solutions.rank, 1)))


def _blocks(stacked: StackedRows, solutions: Solutions, n: Array, texts: list[str]) -> Iterator[tuple[Codes, Block]]:
    """The accurate members in blocks of one rank and of like size, each after its members' places in the stack."""
    rows, sizes, p = stacked.rows, stacked.stops - stacked.starts, len(solutions.x_center)
    intercept = rows.intercept
    columns = stacked.columns[int(not intercept) :]
    center = np.concatenate([solutions.x_center, solutions.y_center])
    directions = solutions.directions.transpose(2, 0, 1)
    sigma = residual_sd(solutions, n)
    inverse_scale = 1 / np.where(sigma > 0, sigma, np.inf)
    precision_roots = None if rows.precisions is None else np.sqrt(rows.precisions)

    def block(places: Codes) -> Block:
        k, height = solutions.rank[places[0]], np.arange(sizes[places].max())
        index = np.minimum(stacked.starts[places, None] + height, stacked.stops[places, None] - 1)
        roots = (height < sizes[places, None]) * (1.0 if precision_roots is None else precision_roots[index])
        r_inverse, coef = solutions.r_inverse[:, :k, places], solutions.coef[:, :, places]
        if isinstance(columns, DoubleDouble):
            A = columns[:, index] - center[:, places, None]
            Q = to_float(inner(A[:p, None], r_inverse[..., None])).swapaxes(0, 1)
            e = to_float(A[p:] - inner(A[:p, None], coef[..., None])).swapaxes(0, 1)
        else:
            centred = columns.take(index, axis=1)
            centred -= center[:, places, None]
            centred = centred.swapaxes(0, 1)
            Q = np.ascontiguousarray(to_float(r_inverse).T) @ centred[:, :p]
            e = centred[:, p:] - np.ascontiguousarray(to_float(coef).T) @ centred[:, :p]
        Q *= roots[:, None]
        e *= roots[:, None] * inverse_scale.T[places, :, None]
        counts = None if rows.counts is None else rows.counts[index]
        codes = [_renumbered(rows.groups[text][index]) for text in texts]
        return Block(Q, e, roots, counts, codes, directions[places, :, :k], n[places], intercept)

    wanted = np.flatnonzero(solutions.accurate & (n > solutions.rank))
    kinds = (_SIZES_A_DOUBLING * np.log2(sizes[wanted])).astype(int) * (p + 1) + solutions.rank[wanted]
    for kind in np.unique(kinds):
        alike = wanted[kinds == kind]
        step = max(_CELLS_A_BLOCK // (len(center) * int(sizes[alike[0]])), 1)
        for start in range(0, len(alike), step):
            yield alike[start : start + step], block(alike[start : start + step])


def _renumbered(codes: Codes) -> Codes:
    """Each row of codes as ranks among its own distinct values."""
    codes = codes - codes.min(axis=1, keepdims=True)
    if (size := codes.max() + 1) <= 4 * codes.shape[1]:
        codes += size * np.arange(len(codes))[:, None]
        present = np.zeros((len(codes), size), dtype=bool)
        present.ravel()[codes] = True
        return present.cumsum(axis=1).take(codes) - 1
    order = codes.argsort(axis=1) + codes.shape[1] * np.arange(len(codes))[:, None]
    codes.ravel()[order] = (np.diff(codes.take(order), prepend=0) > 0).cumsum(axis=1)
    return codes


def _heteroskedastic(block: Block, options: CovarianceOptions) -> Meats:
    """HC0 to HC3, as in `sandwich.heteroskedastic` and `sandwich.leverage_adjusted`."""
    Q, e = block.Q, block.e
    unknown = None
    if block.counts is not None:
        e = e * np.sqrt(block.counts)[:, None]
    if power := LEVERAGE_POWERS.get(options.covariance):
        leverage = np.einsum("gkh,gkh->gh", Q, Q)
        is_alone = leverage >= LEVERAGE_ONE
        e = e / one_minus_leverage(leverage)[:, None] ** power
        unknown = Q * is_alone[:, None] @ Q.mT if is_alone.any() else np.zeros((len(Q), 1, 1))
    scores = Q[:, None] * e[:, :, None]
    meat = scores @ scores.mT
    if options.covariance == "HC1":
        meat *= _for_each(hc1_factor(block.n, block.df_resid))
    return Meats(meat, block.df_resid[:, None, None], unknown=unknown)


def _clustered(block: Block, options: CovarianceOptions) -> Meats:
    """CR1, as in `sandwich.clustered`."""
    sizes = np.column_stack([codes.max(axis=1) + 1 for codes in block.groupings])
    fewest = sizes.min(axis=1)
    meat = np.sum([squared(block.sums(codes)) for codes in block.groupings], axis=0)
    if len(block.groupings) == 2:
        first, second = block.groupings
        meat -= squared(block.sums(_renumbered(first * sizes[:, 1:] + second)))
    meat *= _for_each(cr1_factor(fewest, residual_factor(block.n, block.df_resid)))
    return Meats(meat, fewest[:, None, None] - 1.0, sizes=sizes)


def _bias_reduced(block: Block, options: CovarianceOptions) -> Meats:
    """CR2, with the degrees of freedom of `cr2.bias_reduced`, or by default those of `clusters.default`."""
    (codes,), (members, k, _) = block.groupings, block.Q.shape
    sizes, is_row = codes.max(axis=1) + 1, block.roots > 0
    size, weights = int(sizes.max()), np.square(block.roots) * (1 if block.counts is None else block.counts)
    ones = block.roots / np.sqrt(weights.sum(axis=1) / block.n)[:, None]
    columns = np.concatenate([block.Q, block.e, ones[:, None]], axis=1)
    if block.counts is not None:
        columns *= np.sqrt(block.counts)[:, None]
    values, codes = columns.mT[is_row], (codes + size * np.arange(members)[:, None])[is_row]

    height = min(columns.shape[1], int(np.bincount(codes).max()))
    V, adjustment = np.zeros((members * size, height, k)), np.zeros((members * size, height))
    others = np.zeros((members * size, height, columns.shape[1] - k))
    for places, F in stacks_of([(codes, values)]):
        part, rows = cr2.adjusted(F, k, k), slice(F.shape[1])
        V[places, rows], adjustment[places, rows], others[places, rows] = part.V, part.adjustment, part.others
    V, adjustment, others = (each.reshape(members, size, *each.shape[1:]) for each in (V, adjustment, others))
    scores = ((others[..., :-1] * adjustment[..., None]).mT @ V).swapaxes(1, 2)
    alone = (V * (adjustment == 0)[..., None]).reshape(members, -1, k)
    is_refused = block.n > clusters.MOST_ROWS
    meats = Meats(squared(scores), sizes[:, None, None] - 1.0, is_refused, sizes[:, None], unknown=alone.mT @ alone)

    leverages, slopes = Satterthwaite([(V, adjustment)]), block.directions[:, block.intercept :]
    q = k - block.intercept
    can_test = (sizes > q) | (q == 1)
    if options.covariance == "CR2":
        lengths = np.linalg.norm(block.directions, axis=2, keepdims=True)
        df = leverages.each(block.directions / np.where(lengths > 0, lengths, 1))
        axes = np.broadcast_to(np.eye(k)[block.intercept :], (members, q, k))
        eta = leverages.joint(axes)[0] + q - 1 if q else np.full(members, np.nan)
        return meats._replace(df=df[:, None], wishart_df=np.where(can_test, eta, np.nan)[:, None])

    totals = (others[..., -1:].mT @ others)[:, :, 0].T
    squares = np.square(others[..., :-1]).sum(axis=(1, 2)).T
    correlations = intraclass_correlation(block.n, squares, totals[:-1].mT, totals[-1].T)
    estimable = np.argsort(~slopes.any(axis=2), axis=1, kind="stable")[:, :q] + block.intercept
    identity = np.eye(block.directions.shape[1])
    each = []
    for outcome, correlation in enumerate(np.minimum(correlations, HIGHEST_CORRELATION)):
        exact = ImbensKolesar(leverages, [others[..., -1]], block.directions, correlation, scores[:, outcome])
        df, shares = exact.each(identity)
        eta = exact.wishart_df(identity[estimable]) if q else np.nan
        each.append((df, ContrastDF.of(block.directions, df, [shares]).overlap, np.where(can_test, eta, np.nan)))
    df, overlap, eta = (np.stack(arrays, axis=1) for arrays in zip(*each, strict=True))
    return meats._replace(df=df, overlap=overlap, wishart_df=eta)


def _series(block: Block, options: CovarianceOptions) -> Meats:
    """HAC, as in `series.cosine` and `sandwich.newey_west`."""
    if block.groupings:
        sums, periods = block.sums(block.groupings[0]), block.groupings[0].max(axis=1) + 1
    else:
        sums, periods = block.scores.mT, block.n.astype(np.int64)
    members, r, _, k = sums.shape
    if options.covariance == "HAC" and options.lags is None:
        components, terms = series.cosine_components(sums.reshape(members * r, -1, k), np.maximum(periods, 2).repeat(r))
        meat = squared(components).reshape(members, r, k, k) * _for_each(hc1_factor(block.n, block.df_resid))
        df = terms[::r, None] * 1.0
        return Meats(meat, df[:, None], periods < 2, periods[:, None], terms[::r], wishart_df=df)
    lags = np.array([sandwich.default_lags(n) if options.lags is None else options.lags for n in periods.tolist()])
    meat = np.zeros((members, r, k, k))
    for each in np.unique(lags[lags < periods]).tolist():
        alike = slice(None) if (lags == each).all() else lags == each
        meat[alike] = bartlett(sums[alike].reshape(-1, *sums.shape[2:]), each).reshape(-1, r, k, k)
    df = np.where(periods < block.n, periods - 1, block.df_resid)
    return Meats(meat, df[:, None, None], (periods < 2) | (lags >= periods), periods[:, None], lags)


def _for_each(factors: Array) -> Array:
    """A factor for each member, shaped to multiply the meats."""
    return factors[:, None, None, None]


class StackedMethod(NamedTuple):
    """A covariance, with the limits within which it is found for many members at once."""

    estimate: Callable[[Block, CovarianceOptions], Meats]
    most_rows: int = 20_000  # A larger member costs no more alone.
    most_groupings: int = 1
    most_columns: int = 64
    is_whole: bool = True  # Whether `Meats` has all that the member's tests need.


METHODS = {
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3"], StackedMethod(_heteroskedastic)),
    "CR1": StackedMethod(_clustered, most_groupings=2),
    # Within these limits the default is CR2, and the degrees of freedom of its joint test are exact.
    **dict.fromkeys(["CR2", "clustered"], StackedMethod(_bias_reduced, 1000, most_columns=30, is_whole=False)),
    "HAC": StackedMethod(_series, 4096),
    "NW": StackedMethod(_series),
}
