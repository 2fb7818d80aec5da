"""What a fit says about single groups: their BLUPs, and the uncertainty of predictions for their rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from lineal.formula.levels import UNSEEN
from lineal.lazy import special
from lineal.models.mixed.estimate import MixedEstimate
from lineal.models.mixed.group_products import GroupingFactor
from lineal.models.mixed.small_sample import VarianceErrors
from lineal.models.mixed.system import FactoredEquations
from lineal.numerics.arrays import Array, Codes
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.rows import Rows

POPULATION_REMARK = "Predictions are for the population: they leave out the groups' effects."


class ConditionalModes(NamedTuple):
    """One effect's best linear unbiased predictions (BLUPs) in each group, and their SDs, in the user's units."""

    group: str
    name: str
    mean: Array
    sd: Array


class GroupEffects(NamedTuple):
    """A grouping's effects in its orthonormal basis: a root of their covariance, and the BLUPs as width × groups."""

    name: str
    root: Array
    means: Array


class Uncertainty(NamedTuple):
    """The error of each row's prediction, in three independent parts."""

    fixed: Array  # A row per row: its dependence on the coefficients, in their orthonormal basis.
    known: Array  # The variance from the known groups' effects, were the coefficients known.
    new: Array  # The variance of the new groups' effects: groupings × rows.


def blups_of(estimate: MixedEstimate) -> Iterator[ConditionalModes]:
    """The BLUPs of each term. Their SDs take the coefficients and variances as known, as lme4's do."""
    point = estimate.point
    taken = [0] * len(point.joint_roots)
    for term, root in zip(estimate.problem.terms, estimate.roots, strict=True):
        f = term.grouping
        # The grouping's root is ΛV'. The rows tell of the terms' standard normal variables along V, and no more.
        left, sd, right = np.linalg.svd(point.joint_roots[f])
        rank = int((sd > 1e-15 * sd[0]).sum())
        loadings = term.to_data_units @ root @ right.T[taken[f] : taken[f] + len(root)]
        taken[f] += len(root)
        informed = loadings[:, :rank]
        blocks = point.factored.inverse_blocks(f)[:rank, :rank]
        variance = (
            np.einsum("ta,abl,tb->tl", informed, blocks, informed) + np.square(loadings[:, rank:]).sum(axis=1)[:, None]
        )
        mean = informed @ (left[:, :rank] / sd[:rank]).T @ estimate.effects[f]
        for each in zip(term.names, mean, estimate.sigma * np.sqrt(variance), strict=True):
            yield ConditionalModes(estimate.problem.groupings[f].name, *each)


def codes_of(groupings: Sequence[GroupingFactor], rows: Rows) -> list[Codes]:
    """Each row's group in each grouping. Rows that were read without a grouping are in new groups."""
    return [rows.groups.get(each.name, np.full(len(rows), UNSEEN)) for each in groupings]


def without_groupings(reader: Reader, names: Collection[str]) -> Reader:
    """A reader that needs no columns for these groupings, so that every row is in a new group."""
    return replace(reader, groups=[node for node in reader.groups if node.text not in names])


def mark_new_groups(new: NewRows, names: Iterable[str]) -> None:
    """Say in each row's status if its group is new to the fit, for those of these groupings that were read."""
    for name in names:
        if name in new.rows.groups:
            new.mark(new.rows.groups[name] == UNSEEN, f"new group of {name}")


def group_part(groupings: Sequence[GroupingFactor], rows: Rows, effects: Sequence[Array]) -> Array:
    """Zb, with nothing for a new group. Each grouping's `effects` are width × groups, or draws × width × groups."""
    total = np.zeros((*effects[0].shape[:-2], len(rows)))
    for grouping, codes, effect in zip(groupings, codes_of(groupings, rows), effects, strict=True):
        for a, u in enumerate(grouping.basis(rows) * (codes != UNSEEN)):
            total += effect[..., a, :].take(codes, axis=-1) * u
    return total


def uncertainty(estimate: MixedEstimate, rows: Rows) -> Uncertainty:
    """Henderson's prediction error variance: z'ΛM⁻¹Λ'z σ², and that of (x - z'ΛU)·β."""
    point, variance = estimate.point, estimate.sigma**2
    system, codes = point.system, codes_of(estimate.problem.groupings, rows)
    scaled, fixed = _scaled_bases(point.factored, rows), estimate.problem.solution.whiten(rows.X)
    for f, (U, group) in enumerate(zip(system.split(point.U), codes, strict=True)):
        for a, u in enumerate(scaled[f] * (group != UNSEEN)):
            fixed = fixed - U[a, group, :-1] * u[:, None]
    known, new = effect_variances(point.factored, rows)
    return Uncertainty(fixed, variance * known, variance * new)


def effect_variances(factored: FactoredEquations, rows: Rows) -> tuple[Array, Array]:
    """The variance over σ² of each row's effects, given the coefficients: of its known groups, and of each new one."""
    system, cholesky = factored.system, factored.cholesky
    known = np.zeros(len(rows))
    codes, scaled = codes_of(system.groupings, rows), _scaled_bases(factored, rows)
    for f, g in combinations_with_replacement(range(len(codes)), 2):
        seen = np.flatnonzero((codes[f] != UNSEEN) & (codes[g] != UNSEEN))
        i, j = system.indices(f, codes[f][seen])[:, None], system.indices(g, codes[g][seen])[None]
        blocks = cholesky.inverse[system.places[f][:, :, codes[f][seen]]] if f == g else cholesky.inverse_at(i, j)
        copies = 1 if f == g else 2
        known[seen] += copies * np.einsum("al,abl,bl->l", scaled[f][:, seen], blocks, scaled[g][:, seen])
    new = [np.square(u).sum(axis=0) * (group == UNSEEN) for u, group in zip(scaled, codes, strict=True)]
    return np.maximum(known, 0), np.array(new)


def _scaled_bases(factored: FactoredEquations, rows: Rows) -> list[Array]:
    """Λ'z for each grouping."""
    return [scale.T @ each.basis(rows) for scale, each in zip(factored.scales, factored.system.groupings, strict=True)]


def with_estimated_variances(
    plain: Uncertainty, estimate: MixedEstimate, errors: VarianceErrors, rows: Rows
) -> Uncertainty:
    """The `plain` uncertainty takes G as known. Add what the error of G costs, which fades as groups are added.

    A known group gains the variance of its BLUP twice: once for that error, and once for the bias of the plain
    estimate (Prasad and Rao 1990). A new group's variance is averaged over its normal error, cut off at zero.
    """
    groupings = estimate.problem.groupings
    known = plain.known + 2 * np.square(group_part(groupings, rows, errors.blups)).sum(axis=0)
    new = plain.new.copy()
    for variance, grouping, codes, steps in zip(new, groupings, codes_of(groupings, rows), errors.steps, strict=True):
        if (unseen := codes == UNSEEN).any():
            u = grouping.basis(rows)[:, unseen]
            std_error = estimate.sigma**2 * np.sqrt(sum(np.square((step @ u * u).sum(axis=0)) for step in steps))
            t = variance[unseen] / np.where(std_error > 0, std_error, np.inf)
            variance[unseen] += std_error * np.exp(-(t**2) / 2) / (np.sqrt(2 * np.pi) * special.ndtr(t))
    return Uncertainty(plain.fixed, known, new)
