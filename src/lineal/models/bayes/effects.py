"""The effects on which the default prior is stated. No choice of a factor's baseline changes them.

A number's effect is its slope. A factor has an effect for every level, which is its departure from the levels' mean,
and an interaction has one for every cell (Rouder, Morey, Speckman and Province 2012). With two levels, the one effect
is their difference.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from lineal.formula.layout import Block, Layout, Variable
from lineal.inference.anova import fully_coded
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.solvers.spectrum import Root

GIVEN, SHARED = -1, 0


@dataclass(frozen=True, eq=False)
class Effects:
    """The standardised columns' coefficients are `coding` times the effects."""

    names: list[str]
    coding: Array | None  # None stands for the identity.
    columns: Array  # The effects' columns, in the rows of a `Root`.
    batch: Codes  # Which effects share a prior SD: `SHARED` for single slopes, and a number for each other term.
    given_sd: Array  # NaN unless the batch is `GIVEN`.

    @staticmethod
    def of(root: Root, weight: float, layout: Layout, given_sd: Array, standardize: bool) -> Effects:
        """A term with a prior for any of its columns keeps its columns as they are. `given_sd` is NaN for the rest."""
        scaling, first = root.scaling, int(layout.intercept)
        names, units = layout.names[first:], np.ones(len(given_sd)) if standardize else scaling.scale
        batch = np.where(np.isnan(given_sd) & scaling.usable, SHARED, GIVEN)
        given_sd = np.where(scaling.usable, given_sd, 1.0)
        plain = np.ones(len(names), dtype=bool)
        factors = []
        for k, block in enumerate(layout.blocks):
            own = slice(block.start - first, block.start - first + block.width)
            has_factor = any(each.levels is not None for each in block.variables)
            if has_factor and scaling.usable[own].any() and np.isnan(given_sd[own][scaling.usable[own]]).all():
                plain[own] = False
                factors.append(k)
        if standardize and not factors:
            return Effects(names, None, root.R, batch, given_sd)

        names, batches = [names[j] for j in np.flatnonzero(plain)], [batch[plain]]
        codings, columns = [np.diag(units)[:, plain]], [root.R[:, plain] * units[plain]]
        cells = fully_coded(layout) if factors else []
        is_free = (batch == SHARED)[:, None]  # An interaction's effects must not add to a prior that was given.
        for k in factors:
            block = layout.blocks[k]
            departures = reduce(np.kron, map(_departures, block.variables[::-1]))
            coding = cells[k][first:] @ departures * scaling.scale[:, None] * is_free
            own_columns = root.R @ coding
            sds = _sds(block, own_columns, weight) if standardize else 1.0
            names += block._replace(variables=tuple(map(_with_all_levels, block.variables))).names()
            batches.append(np.full(coding.shape[1], SHARED if coding.shape[1] == 1 else k + 1))
            codings.append(coding / sds)
            columns.append(own_columns / sds)
        given_sd = np.append((given_sd / units)[plain], np.full(len(names) - plain.sum(), np.nan))
        return Effects(names, np.hstack(codings), np.hstack(columns), np.concatenate(batches), given_sd)

    def coefficients(self, effects: Array) -> Array:
        return effects if self.coding is None else self.coding @ effects

    def prior_sds(self, sds: Array, flat: Mask) -> Array:
        """Each coefficient's prior SD, from those of the effects. `flat` marks the coefficients with none."""
        if self.coding is None:
            return sds
        return np.where(flat, np.inf, np.linalg.norm(self.coding * np.where(np.isinf(sds), 0, sds), axis=1))


def _with_all_levels(variable: Variable) -> Variable:
    return variable._replace(contrast=variable.contrast and len(variable.levels or ()) == 2)


def _departures(variable: Variable) -> Array:
    """The values at all of a variable's levels, with a column for each of its effects."""
    if variable.levels is None or not variable.contrast:
        return np.eye(variable.width)
    levels = len(variable.levels)
    return np.array([[-0.5], [0.5]]) if levels == 2 else np.eye(levels) - 1 / levels


def _sds(block: Block, columns: Array, weight: float) -> Array:
    """The SD of each effect's column, pooled over the levels so that they stay exchangeable."""
    variables = [_with_all_levels(each) for each in block.variables[::-1]]
    squares = np.square(columns).sum(axis=0).reshape([each.width for each in variables])
    pooled = squares.mean(axis=tuple(j for j, each in enumerate(variables) if each.levels is not None), keepdims=True)
    return np.sqrt(np.broadcast_to(np.where(pooled > 0, pooled / weight, 1.0), squares.shape)).ravel()
