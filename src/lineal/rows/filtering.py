"""The rows of a source for which a condition holds."""

import operator

import numpy as np

from lineal.errors import LinealError
from lineal.formula.expressions import is_logical
from lineal.formula.syntax import parse
from lineal.rows.design import Design, Request
from lineal.sources.selection import Chosen
from lineal.sources.source import Run, Source


def rows_where(condition: str, source: Source) -> Chosen:
    """Where an expression in the formula language, such as `age >= 18 & sex == "F"`, is true and not missing."""
    tree = parse(condition)
    if not is_logical(tree) and not (len(tree.columns) == 1 and source.kind(tree.columns[0]) == "flag"):
        raise tree.place.error("A condition must be true or false in each row, as in age >= 18.")
    design = Design(Request(f"I({condition}) ~ 1"), source, Run())
    positions = design.reduce(lambda rows: [rows.position[rows.y[0] != 0]], operator.iadd)
    holds = np.zeros(design.tally.read, dtype=bool)
    for each in positions:
        holds[each] = True
    if not holds.any():
        raise LinealError(f"No row meets the condition {condition}.")
    return Chosen(holds)
