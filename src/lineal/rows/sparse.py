"""The stream of a design whose predictors the user gave as a sparse matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lineal.formula.syntax import Name
from lineal.rows.design import Design
from lineal.rows.reader import LARGEST
from lineal.rows.rows import Rows
from lineal.rows.stream import Merge, RowStream, S
from lineal.rows.tally import Tally
from lineal.sources.combined import Attached
from lineal.sources.matrices import MatrixTable

_QUICKER_DENSE = 2**16  # Cells.


def sparse_if_possible(design: Design) -> RowStream:
    """The design's stream. It is sparse if each term is a column of a large sparse matrix of finite values."""
    table = design.source.source if isinstance(design.source, Attached) else design.source
    if not isinstance(table, MatrixTable) or isinstance(table.X, np.ndarray):
        return design
    if table.X.shape[0] * table.X.shape[1] <= _QUICKER_DENSE:
        return design
    terms = design.encoding.formula.fixed.terms
    names = [term[0].name for term in terms if len(term) == 1 and isinstance(term[0], Name)]
    are_columns = 0 < len(names) == len(terms) and all(name in table.place_of for name in names)
    if not are_columns or not (np.abs(table.X.data) <= LARGEST).all():
        return design
    return _SparseStream(design, table, names)


class _SparseStream(RowStream):
    """A pass gives the design's usual batches, but `collect_columns` never makes the predictors dense."""

    is_sparse = True

    def __init__(self, design: Design, table: MatrixTable, names: list[str]) -> None:
        self._design = design
        self.table = table
        self.names = names

    @property
    def design(self) -> Design:
        return self._design

    def reduce(self, summarise: Callable[[Rows], S], merge: Merge[S], *, extended: bool = False, least: int = 0) -> S:
        return self.design.reduce(summarise, merge, extended=extended, least=least)

    def fold(self, step: Callable[[S, Rows], S], state: S) -> S:
        return self.design.fold(step, state)

    def collect_columns(self, why: str = "This model") -> tuple[Any, Rows]:
        from scipy.sparse import csr_array

        others = self._without_predictors()
        rows = others.collect(why)
        places = [self.table.place_of[name] for name in self.names]
        X = self.table.X[rows.position].tocsc()[:, places].astype(float)
        X.sum_duplicates()
        self.design.tally = self._tally(others.tally, X)  # This has been the design's pass.
        return csr_array(X.T), rows

    def _without_predictors(self) -> Design:
        """A design that reads the responses, offsets, weights and groups alone."""
        design = self.design
        formula = design.encoding.formula
        responses = ", ".join(node.text for node in formula.responses)
        offsets = "".join(f" + offset({node.text})" for node in formula.offsets)
        others = Design(replace(design.request, formula=f"cbind({responses}) ~ 1{offsets}"), design.source, design.run)
        others.checksums = design.checksums
        return others

    def _tally(self, others: Tally, X: Any) -> Tally:
        """The tally of the other columns, with the ranges of the predictors added."""
        columns = self.design.reader.stacked
        place = {name: j for j, name in enumerate((*others.columns, *self.names))}
        order = [place[name] for name in columns]
        low = np.append(others.low, X.min(axis=0).toarray())
        high = np.append(others.high, X.max(axis=0).toarray())
        return replace(others, columns=columns, low=low[order], high=high[order])
