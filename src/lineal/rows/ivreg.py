"""Telling R's `y ~ x + w | z + w`, which names instruments, from a formula that absorbs one of its own terms."""

import itertools

from lineal.formula.expressions import is_factor
from lineal.formula.instruments import as_from_ivreg, terms_around_bar
from lineal.formula.syntax import Name, Node
from lineal.formula.terms import sides
from lineal.rows.design import Design, Request
from lineal.sources.source import Run, Source

_LEAST_FILLED = 0.25  # The share of its cells that even an unbalanced panel has.


def refuse_ivreg(formula: str, source: Source, run: Run) -> None:
    """Raise an error that gives lineal's spelling, unless the data show that what follows the '|' are groups."""
    left, right = sides(formula)
    spelled = as_from_ivreg(left, right)
    if spelled is None or any(name not in source.names for name in right.columns if "(" not in name):
        return
    before, after = terms_around_bar(right)
    kinds = {name: source.kind(name) for name in right.columns if name in source.names}
    shared = [node for text, node in after.items() if text in before and not is_factor(node, kinds)]
    others = [node for text, node in after.items() if text not in before]
    if not shared or any(isinstance(node, Name) and is_factor(node, kinds) for node in others):
        return
    if not any(_is_panel(*pair, source, run) for pair in itertools.product(others, shared)):
        raise shared[0].place.error(
            f"{shared[0].text} is on both sides of the '|', as in R's ivreg. For instruments, use iv with {spelled}. "
            f"To absorb {shared[0].text}, leave it out before the '|'."
        )


def _is_panel(unit: Node, period: Node, source: Source, run: Run) -> bool:
    """Whether two columns of whole numbers form a grid with at most one row in a cell, as firms and years do."""
    if not all(isinstance(node, Name) and node.name in source.names for node in (unit, period)):
        return False
    cell = f"{unit.text}:{period.text}"
    design = Design(Request(f"{period.text} ~ 1", groups={"cells": (cell,)}), source, run)
    cells = design.groups("cells")[cell]
    units, periods = cells.parts
    if any(part.values.dtype.is_float() or len(part) < 2 for part in cells.parts):
        return False
    return len(cells) == design.tally.used >= max(_LEAST_FILLED * len(periods), 1.5) * len(units)
