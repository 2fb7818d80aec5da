"""How much of a column may be mere rounding: the measure by which rank is decided."""

from typing import NamedTuple

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.expressions import is_monomial
from lineal.formula.layout import Block
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Array, Codes, Mask

TYPED = 2.0**-48  # A spreadsheet writes 15 digits, so `total = a + b` holds only this well.
SINGLE = 2.0**-24  # The relative rounding error of a float32.


class Noise(NamedTuple):
    """The length by which rounding may have moved each scaled column of X: that of the data, and that of the sums."""

    encoding: Encoding
    rounding: Array
    floor: Array

    @property
    def total(self) -> Array:
        return self.rounding + self.floor

    def of_residual(self, column: int, combination: Array) -> float:
        """The noise in a `column`'s residual, which is this combination of the first columns."""
        sizes, rounding = np.abs(combination), self.rounding[: len(combination)]
        if sizes @ rounding > 1e-13:
            rounding = np.where(exact_relatives(self.encoding, column)[: len(sizes)], 0, rounding)
        return float(sizes @ (rounding + self.floor[: len(sizes)]))

    def explains(self, columns: Codes, combinations: Array, squares: Array) -> bool:
        """Whether the residuals of all these columns, which have these sums of `squares`, may be mere rounding."""
        each = zip(columns.tolist(), combinations.T, squares, strict=True)
        return all(square <= self.of_residual(column, combination) ** 2 for column, combination, square in each)


def relative_precision(encoding: Encoding) -> Array:
    """The relative rounding error of each column of X."""
    precision = np.full(encoding.fixed.width, TYPED)
    if "float32" in encoding.kinds.values():
        for block in encoding.fixed.blocks:
            if any(encoding.kinds[name] == "float32" for name in _numbers(block)):
                precision[block.columns] = SINGLE
    return precision


def rounding_in_a_row(encoding: Encoding, lengths: Array) -> Array:
    """How far rounding may move a usual value of each column, from the columns' `lengths` on the last axis."""
    typical = lengths / lengths[..., :1] if encoding.fixed.intercept else lengths
    return 16 * relative_precision(encoding) * typical


def products(encoding: Encoding) -> Mask:
    """The columns of X that multiply number columns: float64 rounds them, and double-double need not."""
    found = np.zeros(encoding.fixed.width, dtype=bool)
    for block in encoding.fixed.blocks:
        if len(block.variables) > 1 or not isinstance(block.variables[0].node, Name):
            found[block.columns] = _is_product(block, encoding)
    return found


def exact_relatives(encoding: Encoding, column: int) -> Mask:
    """The columns whose rounding cannot explain `column`, because all are exact products of the same numbers.

    Rounding x moves x, x² and x³ together, so it does not hide the difference between them.
    """
    relatives = np.zeros(encoding.fixed.width, dtype=bool)
    product = encoding.fixed.block_of(column)
    if product is not None and _is_product(product, encoding):
        relatives[: encoding.fixed.intercept] = True
        for block in encoding.fixed.blocks:
            relatives[block.columns] = _numbers(block) <= _numbers(product) and _is_monomial(block, encoding)
    return relatives


def _is_monomial(block: Block, encoding: Encoding) -> bool:
    return all(is_monomial(each.node, encoding.learned) for each in block.variables if each.levels is None)


def _is_product(block: Block, encoding: Encoding) -> bool:
    numbers = [each.node for each in block.variables if each.levels is None]
    return (len(numbers) > 1 or not all(isinstance(node, Name) for node in numbers)) and _is_monomial(block, encoding)


def _numbers(block: Block) -> set[str]:
    return {name for each in block.variables if each.levels is None for name in each.node.columns}
