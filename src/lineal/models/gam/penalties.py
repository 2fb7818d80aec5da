"""The coordinates in which an additive model is fitted: every smooth is centred and every penalty is diagonal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.formula.bases.smooths import Axis, Smooth
from lineal.formula.encoding import Encoding
from lineal.formula.layout import Block, Variable
from lineal.formula.syntax import Call
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.cholesky import skipping_inverse_root
from lineal.solvers.moments import Moments
from lineal.solvers.rounding import TYPED

_DEPENDENT = 1e-12  # An unpenalised column is left out if the earlier ones give all but this share of its squares.


class SmoothTerm(NamedTuple):
    """One curve or surface. A smooth by a factor has one for each level."""

    name: str
    block: Block
    variable: Variable  # The call of s() or te().
    basis: Smooth
    columns: Codes  # Of the design.
    cell: tuple[int, ...]  # Its column of each of the block's other variables.


def smooth_terms(encoding: Encoding) -> list[SmoothTerm]:
    return [term for block in encoding.fixed.blocks if block.is_smooth for term in _terms_of(block, encoding)]


def _terms_of(block: Block, encoding: Encoding) -> Iterator[SmoothTerm]:
    (place, variable), *more = ((j, each) for j, each in enumerate(block.variables) if each.band)
    if more:
        raise more[0][1].node.place.error("Two smooths cannot be multiplied. Write te(x, z) for a surface.")
    call, basis = variable.node, encoding.learned[variable.node.text]
    assert isinstance(call, Call) and isinstance(basis, Smooth)
    name = f"{call.function}({', '.join(each.text for each in call.arguments if each.columns)})"
    others = [each.names for each in block.variables if each is not variable]
    columns = np.array(block.columns).reshape([each.width for each in block.variables], order="F")
    columns = np.moveaxis(columns, place, -1)
    for cell in np.ndindex(columns.shape[:-1]):
        labels = (names[j] for names, j in zip(others, cell, strict=True))
        yield SmoothTerm(":".join([name, *labels]), block, variable, basis, columns[cell], cell)


def require_plain_smooths(encoding: Encoding) -> None:
    """Raise an error for a smooth anywhere but in a fixed term of its own, where it would have no penalty."""
    fixed = {each.node.text for block in encoding.fixed.blocks for each in block.variables if each.band}
    random = [node for term in encoding.formula.random for nodes in term.effects.terms for node in nodes]
    for tree in (*random, *(node for node in encoding.numerics if node.text not in fixed)):
        for node in tree.walk():
            if isinstance(encoding.learned.get(node.text), Smooth):
                raise node.place.error("A smooth is a term of its own. For a curve per group, write s(x, by=g).")


@dataclass(frozen=True, eq=False)
class DiagonalBasis:
    """The design's coefficients are `basis` times the coordinates γ, and the penalty is Σⱼ λⱼ·`penalties`[j]·γ².

    A smooth has a penalty on its curvature along each axis. Its straight part is free, until `shrinking`.
    """

    terms: list[SmoothTerm]
    basis: Array
    owner: Codes  # The number of each coordinate's smooth, or -1 for an ordinary column.
    penalties: Array  # A row for each λ, scaled so that λ = 1 halves a middling coordinate.
    information: Array  # What the rows tell of each coordinate, roughly.
    estimable: Mask  # Of the design's columns.
    null_space: Array  # The dependencies among the ordinary columns.
    shrunk: tuple[int, ...] = ()  # The numbers of the smooths that may shrink to nothing.

    @staticmethod
    def of(encoding: Encoding, moments: Moments) -> DiagonalBasis:
        system, terms = moments.system(encoding.fixed.intercept), smooth_terms(encoding)
        gram = np.asarray(system.gram)[:-1, :-1]
        is_ordinary = np.ones(len(gram), dtype=bool)
        for term in terms:
            is_ordinary[term.columns] = False
        bases, owners, penalties = [np.eye(len(gram))[:, is_ordinary]], [np.full(is_ordinary.sum(), -1)], []
        for number, term in enumerate(terms):
            local, curvatures = _centred(term.basis, gram[np.ix_(term.columns, term.columns)])
            bases.append(np.zeros((len(gram), local.shape[1])))
            bases[-1][term.columns] = local
            owners.append(np.full(local.shape[1], number))
            penalties += [(number, each) for each in curvatures]
        basis, owner = np.hstack(bases), np.concatenate(owners)
        diagonals: Array = np.zeros((len(penalties), len(owner)))
        for row, (number, curvature) in zip(diagonals, penalties, strict=True):
            row[owner == number] = curvature
        information = np.einsum("ij,ij->j", basis, gram @ basis)
        rounding = np.square(TYPED * system.lengths[:-1] @ basis)
        typical = information.copy()
        for number, term in enumerate(terms):  # A level of `by` may have a single value, which centring makes zero.
            own, uncentred = owner == number, gram.diagonal()[term.columns].mean()
            rounding[own], typical[own] = _DEPENDENT * uncentred, max(information[own].mean(), 0.01 * uncentred)
        kept, null_space = _identified(basis, gram, diagonals.sum(axis=0) == 0, information > rounding)
        information = typical
        kept &= information > 0  # A level of `by` may have no rows.
        estimable = np.ones(len(gram), dtype=bool)
        estimable[is_ordinary] = kept[owner < 0]
        if not kept.any():
            raise LinealError("gam needs an intercept, or a term that is not zero in every row.")
        diagonals = _scaled(diagonals[:, kept], information[kept])
        null_space = null_space[:, : (~estimable).sum()]  # The ordinary columns come first.
        return DiagonalBasis(terms, basis[:, kept], owner[kept], diagonals, information[kept], estimable, null_space)

    def shrinking(self) -> DiagonalBasis:
        """With a penalty on the straight part of each smooth (Marra and Wood 2011), unless it names its knots."""
        is_free = self.penalties.sum(axis=0) == 0
        shrunk = tuple(number for number, term in enumerate(self.terms) if not term.basis.has_given_knots)
        lines = np.array([is_free & (self.owner == number) for number in shrunk], float).reshape(-1, len(is_free))
        return replace(self, penalties=np.vstack([self.penalties, _scaled(lines, self.information)]), shrunk=shrunk)

    @cached_property
    def stiffness(self) -> tuple[Array, Array]:
        """For each penalty, the log λ that halves its most penalised coordinate, and that which halves its least."""
        with np.errstate(divide="ignore"):
            logs = np.log(self.information / self.penalties)
        return logs.min(axis=1, initial=np.inf), logs.max(axis=1, where=self.penalties > 0, initial=-np.inf)


def _scaled(penalties: Array, information: Array) -> Array:
    penalties = penalties[penalties.any(axis=1)]
    middles = [np.median((row / information)[row > 0]) for row in penalties]
    return penalties / np.array(middles)[:, None]


def _identified(basis: Array, gram: Array, is_free: Mask, varies: Mask) -> tuple[Mask, Array]:
    """Leave out each unpenalised coordinate that earlier ones give, such as the line in s(x) beside x.

    With the mask of those kept comes a dependency for each that is not, as a column of the design's coefficients.
    """
    kept = np.ones(len(is_free), dtype=bool)
    if not is_free.any():
        return kept, basis[:, :0]
    free = basis[:, is_free]
    products = free.T @ gram @ free
    scale = 1 / np.sqrt(np.where(varies[is_free], products.diagonal(), np.inf))
    root, kept[is_free] = skipping_inverse_root(products * scale * scale[:, None], _DEPENDENT)
    root, lost = root * scale[:, None], ~kept[is_free]
    return kept, free[:, lost] - free @ root @ (root.T @ products[:, lost])


def _centred(smooth: Smooth, gram: Array) -> tuple[Array, list[Array]]:
    """A smooth's coordinates as columns of B-spline coefficients, and the curvature of each along every axis.

    The B-splines sum to 1, so their cross-products give their means, and a constant is taken from all alike.
    """
    shapes, curvatures = zip(*map(_modes, smooth.axes[::-1]), strict=True)
    basis = reduce(np.kron, shapes)[:, 1:]
    totals = gram.sum(axis=0)
    basis = basis - totals @ basis / (totals.sum() or 1.0)
    return basis, [each.ravel()[1:] for each in np.meshgrid(*curvatures, indexing="ij")[::-1]]


def _modes(axis: Axis) -> tuple[Array, Array]:
    """The natural or cyclic splines whose values at the knots are orthonormal and whose curvatures are orthogonal.

    They come as columns of B-spline coefficients, the constant first, with ∫f″² of each.
    """
    knots = (axis.knots - axis.knots[0]) / (axis.knots[-1] - axis.knots[0])
    size, widths = len(knots), np.diff(knots)
    at_knots = np.zeros((3, size, size + 2))  # The B-splines' values, slopes and second derivatives.
    polynomials, pieces, orders = axis.b_splines.polynomials, np.arange(size - 1)[:, None], np.arange(3)[:, None, None]
    at_starts = polynomials[:, :3].transpose(1, 0, 2) * [[[1]], [[1]], [[2]]] / widths[:, None] ** orders
    at_knots[:, pieces, pieces + np.arange(4)] = at_starts
    at_knots[:, -1, -4:] = [[1, 1, 1, 1], [0, 1, 2, 3], [0, 0, 2, 6]] @ polynomials[-1] / widths[-1] ** orders[:, 0]
    values, slopes, bends = at_knots
    ends = np.array([slopes[0] - slopes[-1], bends[0] - bends[-1]]) if axis.cyclic else bends[[0, -1]]
    ends /= np.abs(ends).max(axis=1, keepdims=True)
    targets = np.eye(size + 2, size - axis.cyclic)
    targets[size - 1, 0] += axis.cyclic
    interpolating = np.linalg.solve(np.vstack([values, ends]), targets)
    straight = np.ones((size - 1, 1)) if axis.cyclic else np.column_stack([np.ones(size), knots])
    lines, curves = np.hsplit(interpolating @ np.linalg.qr(straight, mode="complete")[0], [straight.shape[1]])
    # f″ is linear between knots, so its mean and its rise there give the root of the penalty.
    left, right, root = bends[:-1] @ curves, bends[1:] @ curves, np.sqrt(widths)[:, None]
    _, lengths, axes = np.linalg.svd(np.vstack([(left + right) * root / 2, (right - left) * root / 12**0.5]), False)
    curvatures = np.square(np.maximum(lengths, 1e-15 * lengths[0]))
    return np.hstack([lines, curves @ axes[::-1].T]), np.append(np.zeros(straight.shape[1]), curvatures[::-1])
