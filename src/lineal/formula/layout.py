"""Which columns a formula's terms become, in R's order and coding, and the vectors that hold them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.formula.expressions import Batch, bare
from lineal.formula.levels import Levels
from lineal.formula.syntax import Call, Name, Node
from lineal.formula.terms import Term, Terms
from lineal.formula.transforms import Transform
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes, Mask
from lineal.numerics.double_double import Real

INTERCEPT = "Intercept"
MAX_COLUMNS = 1_000_000
_MOST_DENSE_CELLS = 8  # Up to this many, dummy columns are quicker than codes.


class Variable(NamedTuple):
    """One variable's part in a term. A factor under `contrast` has no column for its baseline."""

    node: Node
    levels: Levels | None = None
    contrast: int = 0  # How many levels, from the first, have no column. Only `i()` leaves out more than one.
    basis: tuple[str, ...] | None = None
    band: int = 0  # For a smooth, how many of its columns can be other than zero in one row.

    @property
    def width(self) -> int:
        if self.levels is not None:
            return len(self.levels) - self.contrast
        return len(self.basis) if self.basis else 1

    @property
    def name(self) -> str:
        return self.node.name if isinstance(self.node, Name) else self.node.text

    @property
    def names(self) -> list[str]:
        name = self.name
        labels = self.levels.labels.to_list()[self.contrast :] if self.levels is not None else self.basis
        return [name] if labels is None else [f"{name}[{label}]" for label in labels]


class Block(NamedTuple):
    """A term's columns: every product of its variables' columns, the first variable varying fastest."""

    variables: tuple[Variable, ...]
    start: int
    width: int
    cells: int  # How many combinations of levels have columns.
    is_smooth: bool = False

    @property
    def name(self) -> str:
        return ":".join(variable.name for variable in self.variables)

    @property
    def columns(self) -> range:
        return range(self.start, self.start + self.width)

    @property
    def is_dense(self) -> bool:
        return self.cells <= _MOST_DENSE_CELLS and not self.is_smooth

    @property
    def slots(self) -> int:
        """How many vectors hold a term that is not dense."""
        if not self.width:
            return 0
        return math.prod(each.band or each.width for each in self.variables if each.levels is None)

    def names(self) -> list[str]:
        if len(self.variables) == 1:
            return self.variables[0].names
        return [":".join(parts[::-1]) for parts in itertools.product(*(each.names for each in self.variables[::-1]))]

    def dense(self, batch: Batch, codes: Mapping[str, Codes]) -> Real | Mask:
        """The columns of a term with one variable, a row for each."""
        (variable,) = self.variables
        if variable.levels is None:
            return batch.values(variable.node) if variable.basis else batch.operand(variable.node)
        dummies: Mask = np.equal.outer(np.arange(variable.contrast, len(variable.levels)), codes[variable.node.text])
        return dummies

    def vectors(self, batch: Batch, codes: Mapping[str, Codes]) -> Iterator[tuple[Real, Codes | int]]:
        """Yield the term's vectors, each with its column in the design.

        Where the term has many cells, a row is not zero in only one of them. One vector, called a slot, then stands
        for all the cells, and comes with an array of each row's column. A smooth has a slot for each B-spline that
        is not zero in a row.
        """
        factor, *others = self.variables
        if factor.levels is not None and not others and not self.is_dense:
            level = codes[factor.node.text] - factor.contrast
            yield (level >= 0).astype(float), np.maximum(level, 0) + self.start
            return
        row_cell: Codes | int = self.start  # The first column of each row's cell.
        cells = [self.start]  # The first column of every cell.
        in_a_cell = []  # For each factor, the rows that are not at a baseline that has no column.
        numbers: list[list[tuple[Real, int]]] = []  # Each other variable's vectors, by their distance from `row_cell`.
        stride = 1
        for variable in self.variables:
            if variable.levels is not None:
                level = codes[variable.node.text] - variable.contrast
                in_a_cell.append(level >= 0)
                row_cell = row_cell + stride * np.maximum(level, 0)
                if self.is_dense:
                    cells = [cell + stride * k for k in range(variable.width) for cell in cells]
            elif variable.band and (arguments := batch.band_arguments(variable.node)):
                band, first, steps = batch.learned[variable.node.text].banded(*map(batch.vector, arguments))
                row_cell = row_cell + stride * first
                numbers.append([(vector, stride * step) for vector, step in zip(band, steps, strict=True)])
            elif variable.basis is None:
                numbers.append([(batch.operand(variable.node), 0)])
            else:
                numbers.append([(batch.values(variable.node)[k], stride * k) for k in range(variable.width)])
            stride *= variable.width
        indicator = [reduce(mul, in_a_cell).astype(float)] if in_a_cell else []
        for choice in itertools.product(*numbers):
            values = reduce(mul, [vector for vector, _ in choice] + indicator)
            distance = sum(each for _, each in choice)
            if not self.is_dense:
                yield values, row_cell + distance
            elif len(cells) == 1:
                yield values, cells[0] + distance
            else:
                for cell in cells:
                    yield values * (row_cell == cell), cell + distance


@dataclass(frozen=True)
class Layout:
    """The columns of a design matrix: any intercept, and then a block for each term."""

    intercept: bool
    blocks: tuple[Block, ...]
    width: int

    @staticmethod
    def of(
        terms: Terms, levels: Mapping[str, Levels], learned: Mapping[str, Transform], spanned: bool = False
    ) -> Layout:
        """Lay out the terms' columns, choosing for each factor between contrasts and a dummy for every level.

        `levels` holds those of the factors among the terms' variables, and no others. `spanned` says that absorbed
        factors hold the constant.
        """
        blocks: list[Block] = []
        start = int(terms.intercept)
        has_constant = terms.intercept or spanned
        holders: dict[str, list[frozenset[str]]] = {}  # The earlier terms that hold each variable.
        for term in terms.terms:
            if not levels and not learned:  # Nothing to code, and there may be thousands of terms.
                blocks.append(Block(tuple(map(Variable, term)), start, 1, 1))
                start += 1
                continue
            texts = frozenset(node.text for node in term)
            variables = []
            for node in term:
                if node.text in levels:
                    contrast = has_constant and _is_spanned(texts - {node.text}, holders)
                    variables.append(Variable(node, levels[node.text], _references(node) or contrast))
                    has_constant = True  # As in R, the first factor stands in for a missing intercept.
                elif transform := learned.get(bare(node).text):
                    band = transform.band if node is bare(node) else 0  # Inside I(), a smooth is held in full.
                    variables.append(Variable(node, basis=transform.labels, band=band))
                else:
                    variables.append(Variable(node))
            for text in texts:
                holders.setdefault(text, []).append(texts)
            width = math.prod(each.width for each in variables)
            cells = math.prod(each.width for each in variables if each.levels is not None)
            blocks.append(Block(tuple(variables), start, width, cells, any(each.band for each in variables)))
            start += width
        layout = Layout(terms.intercept, tuple(blocks), start)
        layout.refuse_beyond(MAX_COLUMNS)
        return layout

    @cached_property
    def names(self) -> list[str]:
        names = [INTERCEPT] if self.intercept else []
        names += [name for block in self.blocks for name in block.names()]
        if len(set(names)) < len(names):
            twice = next(a for a, b in itertools.pairwise(sorted(names)) if a == b)
            raise LinealError(f"Two coefficients would be named {twice!r}. Rename the column.")
        return names

    @cached_property
    def vector_counts(self) -> tuple[int, int]:
        """How many vectors are whole columns, the intercept aside, and how many are slots."""
        return len(self.dense_columns), sum(block.slots for block in self.blocks if not block.is_dense)

    @cached_property
    def dense_columns(self) -> list[int]:
        """The columns that are held whole, the intercept aside."""
        return [column for block in self.blocks if block.is_dense for column in block.columns]

    def block_of(self, column: int) -> Block | None:
        return next((block for block in self.blocks if column in block.columns), None)

    def refuse_beyond(self, most: int) -> None:
        if self.width <= most:
            return
        widest = max(self.blocks, key=lambda block: block.width)
        advice = "Use fewer terms, or lasso."
        if widest.cells > 1:
            advice = (
                f"{widest.name} alone has {widest.width:,}. If it identifies rows, leave it out; "
                "if it identifies groups, use absorb= or a random term."
            )
        raise LinealError(f"The design has {self.width:,} columns, and this model takes {most:,} at most. {advice}")


def variables_of(terms: Sequence[Term]) -> list[Node]:
    return distinct([node for term in terms for node in term])


def distinct(nodes: Sequence[Node]) -> list[Node]:
    """The expressions in order, without those that are written as an earlier one is."""
    return list({node.text: node for node in nodes}.values())


def _references(node: Node) -> int:
    """How many levels `i(f, ref=)` leaves out, which it does whatever the other terms are."""
    if not (isinstance(node, Call) and node.function == "i") or not (ref := dict(node.keywords).get("ref")):
        return 0
    return len({each.text for each in ref.arguments}) if isinstance(ref, Call) and ref.function == "c" else 1


def _is_spanned(margin: frozenset[str], holders: Mapping[str, list[frozenset[str]]]) -> bool:
    """R's rule: a factor drops its baseline where the term without it is empty or within an earlier term."""
    return not margin or any(margin <= earlier for earlier in holders.get(min(margin), ()))
