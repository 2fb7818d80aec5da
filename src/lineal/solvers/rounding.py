"""How much of a column may be mere rounding: the measure by which rank is decided."""

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.expressions import is_monomial
from lineal.formula.layout import Block
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Array, Mask

TYPED = 2.0**-48  # A spreadsheet writes 15 digits, so `total = a + b` holds only this well.
SINGLE = 2.0**-24


def relative_precision(encoding: Encoding) -> Array:
    """The relative rounding error of each column of X."""
    precision = np.full(encoding.fixed.width, TYPED)
    if "float32" in encoding.kinds.values():
        for block in encoding.fixed.blocks:
            if any(encoding.kinds[name] == "float32" for name in _numbers(block)):
                precision[block.columns] = SINGLE
    return precision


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
