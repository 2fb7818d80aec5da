"""The predictors of a design as the sparse matrix that the user gave, for a method that can keep it sparse."""

from dataclasses import replace
from typing import Any

import numpy as np

from lineal.formula.syntax import Name
from lineal.rows.design import Design
from lineal.rows.reader import LARGEST
from lineal.rows.rows import Rows
from lineal.sources.combined import Attached
from lineal.sources.matrices import MatrixTable


def sparse_predictors(design: Design) -> tuple[Any, Rows] | None:
    """X without its intercept in CSC form, and the same rows without predictors. This counts as the design's pass.

    None unless each term is a plain column of a sparse matrix with no missing or infinite value.
    """
    table = design.source.source if isinstance(design.source, Attached) else design.source
    if not isinstance(table, MatrixTable) or isinstance(table.X, np.ndarray):
        return None
    formula = design.encoding.formula
    names = [term[0].name if len(term) == 1 and isinstance(term[0], Name) else "" for term in formula.fixed.terms]
    if not names or not all(name in table.place_of for name in names) or not (np.abs(table.X.data) <= LARGEST).all():
        return None
    left, offsets = (", ".join(node.text for node in formula.responses), [node.text for node in formula.offsets])
    text = " + ".join([f"cbind({left}) ~ 1", *(f"offset({each})" for each in offsets)])
    rest = Design(replace(design.request, formula=text), design.source, design.run)
    rest.checksums = design.checksums
    rows = rest.collect()
    X = table.X[rows.position].tocsc()[:, [table.place_of[name] for name in names]].astype(float)
    X.sum_duplicates()
    low, high = (each.toarray().ravel() for each in (X.min(axis=0), X.max(axis=0)))
    own = rest.tally
    at = {name: j for j, name in enumerate((*own.columns, *names))}
    order = [at[name] for name in design.reader.stacked]
    low, high = np.append(own.low, low)[order], np.append(own.high, high)[order]
    design.tally = replace(own, columns=design.reader.stacked, low=low, high=high)
    return X, rows
