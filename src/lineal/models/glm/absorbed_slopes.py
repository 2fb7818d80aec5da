"""Average slopes of the mean in a model with absorbed factors, by the delta method.

A slope has a gradient g in the coefficients β, and G in the effects. To first order, the effects are those of the
working response less those of X times β. So the slope's error is a contrast of β, plus the sum of the rows' scores
times D(D'WD)⁻G for the dummies D. Under the model the two parts are uncorrelated.
"""

from __future__ import annotations

import copy
import operator
from dataclasses import replace

import numpy as np

from lineal.formula.layout import Block, Layout, Variable
from lineal.inference.averages import Averages, Predictors
from lineal.inference.linked_averages import LinkedAverages
from lineal.models.glm.solving import GLMSolution
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.solvers.within import LevelTables, Within

_AT_BOUND = -1000.0  # Stands for an effect that is not finite. The means of its rows have no slope.


def with_effects(averages: Averages, solved: GLMSolution) -> LinkedAverages:
    """Averages of the mean in which each absorbed level has a column, after those of X."""
    assert solved.absorbed is not None
    encoding = copy.copy(averages.predictors.encoding)
    blocks, width = list(encoding.fixed.blocks), encoding.fixed.width
    for node in encoding.absorbed:
        levels = encoding.levels[node.text]
        blocks.append(Block((Variable(node, levels),), width, len(levels), len(levels)))
        width += len(levels)
    vars(encoding)["fixed"] = Layout(False, tuple(blocks), width)  # In place of the cached layout.
    effects = [np.nan_to_num(factor.values[:, 0], nan=_AT_BOUND) for factor in solved.absorbed.effects]
    coef = np.concatenate([to_float(solved.solution.coef)[:, 0], *effects])
    wide = replace(averages, predictors=Predictors(encoding))
    return LinkedAverages.of(wide, solved.family.link, coef)


def split_error(gradients: Array, solved: GLMSolution, dispersion: float | None) -> tuple[Array, Array]:
    """Each row of `gradients` as a contrast of β alone, and the variance that the effects add to that contrast's.

    With no `dispersion`, that variance is taken from the residuals.
    """
    within, solution = solved.regressed, solved.solution
    assert isinstance(within, Within)
    assert solved.absorbed is not None
    finite = [~np.isnan(factor.values[:, 0]) for factor in solved.absorbed.effects]
    direct, *by_level = np.split(gradients.T, np.cumsum([len(solution.estimable), *map(len, finite[:-1])]))
    by_level = [each[is_finite] for each, is_finite in zip(by_level, finite, strict=True)]
    through_effects = sum(table[:, 2:].T @ each for table, each in zip(within.tables, by_level, strict=True))
    contrasts = direct - through_effects
    contrasts[np.abs(contrasts) < 1e-8 * np.abs(direct)] = 0  # As for a column that the factors absorb.
    tables = within.solve(by_level)
    if dispersion is not None:
        return contrasts.T, dispersion * np.sum(np.vstack(tables) * np.vstack(by_level), axis=0)
    influence = LevelTables(dict(zip(within.texts, tables, strict=True)))

    def summarise(rows: Rows) -> Array:
        squares = np.square(to_float(solution.residuals(rows))[0] * rows.precisions)
        return np.asarray((squares if rows.counts is None else squares * rows.counts) @ np.square(influence(rows)))

    return contrasts.T, within.reduce(summarise, operator.add) * solved.moments.n / solved.df_resid
