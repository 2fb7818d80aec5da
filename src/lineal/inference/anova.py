"""A test for each term. Its hypothesis is built from what the terms span, so no coding of a factor changes it.

Take a model without the term, and the same with it. The term's contrasts vanish in the first, and are orthogonal to
those that vanish in the second. The types differ in those models, and in what orthogonal means. Types 1 and 2 take it
from a covariance (Fox 2016, section 8.2); type 3 from the coding with a column for every cell (Goodnight 1980), which
weighs cells equally and still holds where some are empty.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.formula.layout import Block, Layout
from lineal.inference.wald import FTest, Wald
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real

_NEGLIGIBLE = 1e-9  # An entry of a unit vector below this is rounding.


def anova(wald: Wald, layout: Layout, type: int, root: Real) -> dict[str, Any]:
    """The columns of an analysis of variance of type 1, 2 or 3, with a row per term.

    `root` is a root of the covariance by which types 1 and 2 set a term apart from those left out.
    """
    if type not in (1, 2, 3) or isinstance(type, bool):
        raise LinealError(f"type must be 1, 2 or 3; got {type!r}.")
    if len(layout.blocks) == 1:  # The types then test one hypothesis, so they should give it the same df.
        type = 1
    spans = Spans(wald, layout)
    blocks = layout.blocks
    products = [j for j, block in enumerate(blocks) if len(block.variables) > 1]  # Only these can contain another.
    tests = []
    squares = []
    for k, block in enumerate(blocks):
        left_out = {k, *(j for j in products if contains(blocks[j], block, type))}
        before = range(k) if type == 1 else [j for j in range(len(blocks)) if j not in left_out]
        tested, beyond = spans.step(before, [k])
        if type == 3:
            contrasts = tested
            if len(beyond):
                contrasts = orthogonalised(tested, beyond, tested @ spans.cells, beyond @ spans.cells)
            classical = contrasts
        else:
            contrasts = _uncorrelated(wald, tested, beyond, root, in_turn=type == 1 or len(beyond) > 0)
            classical = contrasts
            # The `root` may be that of a robust covariance, which sums of squares do not use.
            if wald.unit_root is not None and type == 2 and len(beyond):
                classical = _uncorrelated(wald, tested, beyond, wald.unit_root, in_turn=False)
        tests.append(wald.joint(contrasts))
        squares.append(wald.sum_of_squares(classical))
    return f_table(wald, [block.name for block in blocks], tests, squares)


def f_table(wald: Wald, terms: list[str], tests: Sequence[FTest], squares: Sequence[float]) -> dict[str, Any]:
    """The columns of an analysis of variance. Only least squares has sums of squares."""
    statistic, df, df_resid, p_value = np.array(tests, dtype=float).reshape(-1, 4).T
    sums = {} if wald.unit_root is None else {"sum_sq": np.array(squares)}
    return {
        "term": terms,
        "df": df.astype(int),
        **sums,
        "statistic": statistic,
        "df_resid": df_resid,
        "p_value": p_value,
    }


def type_note(type: int) -> str:
    after = {1: "the terms before it", 2: "all terms that do not contain it", 3: "all other terms"}
    return f"Each term is tested after {after[type]} (type {type})."


class Spans:
    """The models made of some of a fit's terms, as subspaces of its coefficients. Terms go by their numbers."""

    def __init__(self, wald: Wald, layout: Layout) -> None:
        coefficients = wald.coefficients
        null_space = coefficients.null_space
        lengths = coefficients.lengths
        null_space = np.empty((layout.width, 0)) if null_space is None else null_space
        self.units = np.ones(layout.width) if lengths is None else np.where(lengths > 0, lengths, 1)
        coded = fully_coded(layout)
        self.cells = np.hstack([null_space[:, :0], *coded])
        spanning = np.hstack([null_space, self.cells]) * self.units[:, None]
        spanning /= np.linalg.norm(spanning, axis=0).clip(1e-300)
        self._spanning = np.where(np.abs(spanning) < 1e-13, 0, spanning)
        # The term of each coefficient, and of each spanning column. Every model has those of term -1.
        self._count = len(coded)
        terms = np.arange(-1, self._count)
        self._term_of_row = np.repeat(terms, [int(layout.intercept), *(block.width for block in layout.blocks)])
        self._term_of_column = np.repeat(terms, [each.shape[1] for each in (null_space, *coded)])

    def step(self, before: Collection[int], added: Collection[int]) -> tuple[Array, Array]:
        """The contrasts that the `added` terms set free, and those that vanish even with them."""
        without, beyond = self._vanishing(before), self._vanishing([*before, *added])
        if not len(beyond):
            return self._unscaled(without), beyond
        tested = without - without @ beyond.T @ beyond
        tested = tested[np.linalg.norm(tested, axis=1) > _NEGLIGIBLE]
        if len(tested) > (df := len(without) - len(beyond)):
            tested = np.linalg.svd(tested, full_matrices=False)[2][:df]
        return self._unscaled(tested), self._unscaled(beyond)

    def _vanishing(self, terms: Collection[int]) -> Array:
        """An orthonormal basis, for columns of unit length, of the estimable contrasts that are zero in that model."""
        is_in = np.zeros(self._count + 1, dtype=bool)
        is_in[[*terms, -1]] = True
        columns = np.flatnonzero(~is_in[self._term_of_row])
        spanning = self._spanning[columns][:, is_in[self._term_of_column]]
        tied = spanning.any(axis=1)  # The other columns are contrasts as they stand, which keeps their digits.
        plain, mixed = columns[~tied], np.empty((0, 0))
        if len(plain) < len(columns):
            spanning = spanning[tied][:, spanning.any(axis=0)]
            axes, lengths, _ = np.linalg.svd(spanning / np.linalg.norm(spanning, axis=0))
            mixed = axes.T[(lengths > _NEGLIGIBLE).sum() :]
        basis = np.zeros((len(plain) + len(mixed), len(self.units)))
        basis[np.arange(len(plain)), plain] = 1
        basis[len(plain) :, columns[tied]] = mixed
        return basis

    def _unscaled(self, contrasts: Array) -> Array:
        contrasts = np.where(np.abs(contrasts) > 1e-14, contrasts, 0) * self.units
        return contrasts / np.abs(contrasts).max(axis=1, keepdims=True, initial=0)


def contains(outer: Block, inner: Block, type: int) -> bool:
    """Whether the term `outer` has every variable of `inner`.

    Type 3 tests a term where the numbers that multiply it are zero, so there its other variables must be factors.
    """
    held = {each.node.text for each in inner.variables}
    more = [each for each in outer.variables if each.node.text not in held]
    return len(outer.variables) - len(more) == len(held) and (type == 2 or all(v.levels is not None for v in more))


def _uncorrelated(wald: Wald, tested: Array, beyond: Array, root: Real, in_turn: bool) -> Array:
    """The `tested` contrasts, made uncorrelated with those `beyond` under the covariance of this `root`.

    `in_turn` makes each uncorrelated with the later ones too, as Doolittle's method does. That leaves the hypothesis
    as it is, and gives Satterthwaite's degrees of freedom their usual value.
    """
    if not len(tested) or not (in_turn or len(beyond)) or not np.isfinite(image := wald.times(tested, root)).all():
        return tested
    if len(beyond):
        tested = orthogonalised(tested, beyond, image, wald.times(beyond, root))
    if in_turn and 1 < len(tested) <= root.shape[1] and not wald.coefficients.is_extended:
        triangle = np.asarray(np.linalg.qr(wald.times(tested[::-1], root).T, mode="r"))
        if (np.abs(triangle.diagonal()) > 1e-6 * np.linalg.norm(triangle, axis=0)).all():
            tested = np.linalg.solve(triangle.T / triangle.diagonal(), tested[::-1])[::-1]
    return tested


def orthogonalised(tested: Array, beyond: Array, tested_image: Array, beyond_image: Array) -> Array:
    """The `tested` contrasts less the multiples of those `beyond` that make their images orthogonal."""
    lengths = np.linalg.norm(beyond_image, axis=1, keepdims=True).clip(1e-300)
    return tested - np.linalg.lstsq((beyond_image / lengths).T, tested_image.T, rcond=None)[0].T @ (beyond / lengths)


def fully_coded(layout: Layout) -> list[Array]:
    """For each term: the coefficients that give its columns with no baseline left out, a matrix column for each.

    Both codings are written in one basis: products of numbers and of indicators of levels other than baselines.
    """
    places: dict[tuple[tuple[str, int], ...], int] = {(): 0}

    def expanded(block: Block, fully: bool) -> tuple[list[int], Array]:
        keys: list[tuple[tuple[str, int], ...]] = [()]
        matrices = []
        for each in block.variables:
            matrix = np.eye(each.width if each.levels is None else len(each.levels))
            parts: Sequence[tuple[tuple[str, int], ...]] = [((each.node.text, k),) for k in range(len(matrix))]
            if each.levels is not None:
                matrix[1:, 0] = -1  # The baseline's indicator is 1 less the others.
                parts = [(), *parts[1:]]
                if each.contrast and not fully:
                    matrix = matrix[:, each.contrast :]
            keys = [key + part for part in parts for key in keys]
            matrices.append(matrix)
        rows = [places.setdefault(tuple(sorted(key)), len(places)) for key in keys]
        return rows, reduce(np.kron, matrices[::-1])

    def joined(pieces: Sequence[tuple[list[int], Array]]) -> Array:
        whole = np.zeros((len(places), sum(matrix.shape[1] for _, matrix in pieces)))
        start = 0
        for rows, matrix in pieces:
            whole[rows, start : start + matrix.shape[1]] = matrix
            start += matrix.shape[1]
        return whole

    fitted = [expanded(block, False) for block in layout.blocks]
    if layout.intercept:
        fitted.insert(0, ([0], np.ones((1, 1))))
    full = [expanded(block, True) for block in layout.blocks]
    model, wanted = joined(fitted), joined(full)
    if ((model != 0).sum(axis=0) == 1).all() and (model.sum(axis=1) <= 1).all():  # The model's columns are the basis.
        coded = wanted[model.argmax(axis=0)]
    else:
        coded = np.linalg.lstsq(model, wanted, rcond=None)[0]
        coded[np.abs(coded) < _NEGLIGIBLE] = 0
    return np.split(coded, np.cumsum([matrix.shape[1] for _, matrix in full])[:-1], axis=1)
