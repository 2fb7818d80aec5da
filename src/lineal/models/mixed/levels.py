"""Which level each coefficient belongs to, and so each group's line: β₀ⱼ = γ₀₀ + γ₀₁Wⱼ + u₀ⱼ, and its slopes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.layout import INTERCEPT, Layout
from lineal.models.mixed.estimate import MixedProblem
from lineal.models.mixed.groups import ConditionalModes
from lineal.numerics.arrays import Array, Codes

_UNEXPLAINED = 1e-10  # A smaller share of a column's variation is rounding.


class Role(NamedTuple):
    """A fixed column that in each group is a multiple of the intercept, or of a column with a random slope."""

    of: str
    multiples: Array | float  # NaN for a group in which that column is always zero.


def levels_of(problem: MixedProblem, encoding: Encoding) -> list[tuple[int | None, bool]]:
    """For each fixed column: the coarsest grouping that it belongs to, if any, and whether it is cross-level.

    A column belongs to a grouping if it is constant in each group. A cross-level one is the product of such a
    predictor and one that varies within the groups.
    """
    layout, levels = encoding.fixed, dict[int, tuple[int | None, bool]]()
    for f in sorted(range(len(problem.groupings)), key=lambda f: -problem.groupings[f].size):
        roles = roles_of(problem, encoding, f)
        constant = {j for j, role in roles.items() if role.of == INTERCEPT}
        between = set[str]()  # The predictors that are constant in each group.
        for block in layout.blocks:
            estimable = {j for j in block.columns if problem.solution.estimable[j]}
            if len(block.variables) == 1 and estimable and estimable <= constant:
                between.add(block.variables[0].node.text)
        for j, name in enumerate(layout.names):
            moderated = (j in roles and roles[j].of != name) or bool(_variables(layout, j) & between)
            if j in constant or (moderated and len(_variables(layout, j)) > 1 and levels.get(j, (f, True))[1]):
                levels[j] = f, j not in constant
    return [levels.get(j, (None, False)) for j in range(layout.width)]


def roles_of(problem: MixedProblem, encoding: Encoding, f: int) -> dict[int, Role]:
    """The roles of the fixed columns in grouping f, by column.

    A column is a multiple of z if its regression on z, group by group, leaves nothing.
    """
    grouping = problem.groupings[f]
    layout = encoding.fixed
    ZZ = problem.products.within[f]  # Each group's block of Z'WZ.
    start = sum(each.size * each.width for each in problem.groupings[:f])
    columns, kept = problem.columns, np.flatnonzero(problem.solution.estimable)
    ZA = problem.products.ZA[start : start + grouping.size * grouping.width, :-1]
    sums = (ZA @ columns).reshape(grouping.width, grouping.size, -1)
    squares = ((problem.products.AA[:-1, :-1] @ columns) * columns).sum(axis=0)
    shift = problem.solution.x_center[kept]
    totals, means = sums[0].sum(axis=0), sums[0] / ZZ[0, 0, :, None]
    within = squares - (sums[0] * means).sum(axis=0)
    variation = squares - totals**2 / problem.moments.n
    constant = within <= _UNEXPLAINED * variation + 1e-13 * squares
    roles = {
        int(kept[i]): Role(INTERCEPT, means[:, i] * grouping.constant + shift[i]) for i in np.flatnonzero(constant)
    }
    raw_squares = squares + shift * (2 * totals / grouping.constant + shift * problem.moments.weight)
    for (name, variables), z in zip(_random_columns(encoding, grouping.terms), grouping.loadings.T, strict=True):
        lengths = np.einsum("a,abl,b->l", z, ZZ, z)
        lengths[lengths <= 1e-13 * (z @ z) * ZZ[0, 0]] = np.nan
        for i, j in enumerate(kept.tolist()):
            if layout.names[j] == name:
                roles[j] = Role(name, 1.0)
            elif variables and j not in roles and variables < _variables(layout, j):
                products = z @ (sums[:, :, i] + ZZ[0] * shift[i] / grouping.constant)
                if np.nansum(products**2 / lengths) >= (1 - _UNEXPLAINED) * raw_squares[i]:
                    roles[j] = Role(name, products / lengths)
    return roles


def group_coefficients_of(
    problem: MixedProblem, encoding: Encoding, beta: Array, effects: Sequence[ConditionalModes], f: int
) -> dict[str, Array]:
    """Each group's intercept and slopes: its effects, those of the groups that hold it, and its fixed part."""
    size = problem.groupings[f].size
    coefficients: dict[str, Array] = {INTERCEPT: np.zeros(size)} if encoding.fixed.intercept else {}
    roles = dict[int, Role]()
    for g, codes in _holders(problem, f):
        for group, name, mean, _ in effects:
            if group == problem.groupings[g].name:
                coefficients[name] = coefficients.get(name, 0) + mean[codes]
        for j, role in roles_of(problem, encoding, g).items():
            roles.setdefault(j, Role(role.of, np.broadcast_to(role.multiples, problem.groupings[g].size)[codes]))
    for j, role in roles.items():
        coefficients[role.of] = coefficients.get(role.of, 0) + beta[j] * role.multiples
    return coefficients


def _holders(problem: MixedProblem, f: int) -> Iterator[tuple[int, Codes]]:
    """The grouping itself and each in which it is nested, with the group there that holds each group of f."""
    size = problem.groupings[f].size
    yield f, np.arange(size)
    for cells in problem.products.cells:
        if f in cells.between and cells.codes.shape[1] == size:
            side = cells.between.index(f)
            yield cells.between[1 - side], cells.codes[1 - side][np.argsort(cells.codes[side])]


def _random_columns(encoding: Encoding, terms: Sequence[int]) -> Iterator[tuple[str, set[str]]]:
    for layout in (encoding.random[i] for i in terms):
        yield from ((name, _variables(layout, j)) for j, name in enumerate(layout.names))


def _variables(layout: Layout, column: int) -> set[str]:
    block = layout.block_of(column)
    return {each.node.text for each in block.variables} if block else set()
