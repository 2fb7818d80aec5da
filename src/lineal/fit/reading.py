"""How a fit reads rows, whether its own or new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse
from typing import Any

import polars as pl

from lineal.errors import LinealError
from lineal.fit.prediction import Columns, over_rows
from lineal.fit.traits import Traits
from lineal.formula.encoding import Encoding, groupings
from lineal.formula.syntax import parse
from lineal.lazy import cached_property
from lineal.options import Common
from lineal.rows.deriving import continued
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.request import request_of, run_of
from lineal.rows.tally import Tally
from lineal.sources.columns import Kind
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Needs, Source


class RowReading(Traits):
    """The steps beneath `predict`, `augment` and the checks: open the data, choose a `Reader`, and go over the rows."""

    options: Common
    encoding: Encoding
    tally: Tally
    design: Design | None

    def require_design(self, purpose: str) -> Design:
        """The fit's own rows, for what cannot be computed without them."""
        if self.design is None:
            raise LinealError(
                f"{purpose} needs the fit's rows, and a loaded, unpickled or updated model does not hold them. "
                "Pass the data, or fit the model again."
            )
        self.design.checksums.require_unchanged(self.design.tally)
        return self.design

    def _over_rows(
        self, source: Source, reader: Reader, compute: Callable[[NewRows], Columns], **settings: Any
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        run, extended, together = run_of(self.options), self._is_extended, self._rows_together
        return over_rows(source, reader, self.tally, compute, run, extended=extended, together=together, **settings)

    def _augmented(self, source: Source, compute: Callable[[NewRows], Columns]) -> Iterator[pl.DataFrame]:
        """What `compute` gives for rows with their responses, a part at a time."""
        reader = self._known_reader(source, responses=True, weights=True)
        return (results for _, results in self._over_rows(source, reader, compute, status=False))

    def _source(self, data: Data, purpose: str, keep: Sequence[str] = ()) -> Source:
        if data is None:
            return self.require_design(purpose).source
        source = open_source(data, {**dict.fromkeys(keep, "text"), **self._kinds} if keep else self._kinds)
        return continued(source, self.encoding.history, self.options) if self.encoding.history else source

    def _source_to_predict(self, data: Data) -> Source:
        """Predictions come without their rows, so the caller must know the order of any new rows."""
        source = self._source(data, "predict")
        if data is not None:
            source.require_known_order("predictions cannot be matched with them (augment gives both together)")
        return source

    @property
    def _kinds(self) -> dict[str, Kind]:
        """The kind of each column that it reads."""
        history, kinds = self.encoding.history, self.encoding.stored_kinds
        return {**history.kinds, **kinds} if history else kinds

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        """Responses, weights and the fit's own groupings are read only where the source has them."""
        request = request_of(self.encoding.text, self.options)
        encoding = self.encoding

        def has(*names: str) -> bool:
            return all(name in source.names for name in names)

        numbers = {name: node for name, text in request.numbers.items() if has(*(node := parse(text)).columns)}
        groups = [node for texts in request.groups.values() for node in groupings(texts) if has(*node.columns)]
        known = [name for node in encoding.formula.responses for name in node.columns]
        return Reader(
            encoding,
            encoding.formula.responses if responses and has(*known) else (),
            encoding.groups,
            numbers if weights else {},
            also=[name for node in groups for name in node.columns] if responses else (),
        )

    def _known_reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        """`_reader`, made once for all sources of one type that lack the same columns."""
        key = (type(source), responses, weights, *filterfalse(source.names.__contains__, self.encoding.kinds))
        if key not in self._readers:
            self._readers[key] = self._reader(source, responses=responses, weights=weights)
        return self._readers[key]

    @cached_property
    def _readers(self) -> dict[tuple[Any, ...], Reader]:
        return {}

    def _needs(self, source: Source, *, responses: bool, weights: bool) -> Needs:
        """The columns that it reads of this source."""
        return self._known_reader(source, responses=responses, weights=weights).needs
