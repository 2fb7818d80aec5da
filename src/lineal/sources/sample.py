"""The first block of a text file, from which the spelling of its columns is learned."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import polars as pl

from lineal.lazy import cached_property
from lineal.sources.blocks import TextBlock
from lineal.sources.fields import Fields
from lineal.sources.numerals import votes_for_marks

_PLAIN_NUMBER = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_NUMBER_WITH_COMMA = r"^[-+0-9. ]*,[-+0-9.,eE ]*$"


class Sample:
    """All fields of a block. A column that begins with a plain number is parsed as floats, if all its cells allow.

    Spellings are learned from the rows in about the first `size` bytes.
    """

    def __init__(self, fields: Fields, block: TextBlock, size: int) -> None:
        self.fields, self.block, self.places = fields, block, range(fields.header.width)
        gap = "NA" if re.search(rb"NA(?<!\wNA)\b", block.data[: 2**16]) else None
        self.frame = fields.of(block, self.places, dict.fromkeys(self._likely_numbers(), gap))
        self.parsed = self.frame.get_columns()
        self.top_rows = max(self.frame.height * size // max(len(block.data), 1), 100)
        self.decimal = fields.text.settings.decimal or self._usual_decimal()
        if self.decimal != ".":
            self.parsed = self.texts.get_columns()

    @cached_property
    def texts(self) -> pl.DataFrame:
        """All columns as they were typed."""
        return self.fields.of(self.block, self.places, {}) if pl.Float64 in self.frame.dtypes else self.frame

    def top(self, place: int) -> pl.Series:
        return self.parsed[place].slice(0, self.top_rows)

    def columns(self, places: Iterable[int], as_text: Collection[int]) -> dict[int, pl.Series]:
        """The columns at `places`, of which only those that are not among `as_text` may be floats."""
        is_retyped = {place: place in as_text and self.parsed[place].dtype != pl.String for place in places}
        return {place: self.texts[str(place)] if again else self.parsed[place] for place, again in is_retyped.items()}

    def _likely_numbers(self) -> list[int]:
        settings, data = self.fields.text.settings, self.block.data
        if settings.na or settings.dates or settings.decimal == ",":
            return []
        line = data[: data.find(b"\n")].decode(errors="replace").strip("\r ")
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=self.fields.header.sep, skipinitialspace=True))
            return [j for j, cell in zip(self.places, cells, strict=False) if re.fullmatch(_PLAIN_NUMBER, cell)]
        return []

    def _usual_decimal(self) -> str | None:
        """The mark for a column that shows none of its own; None where 1.234 could be a thousand and more."""
        sep, rows = self.fields.header.sep, min(max(20_000 // len(self.places), 1), self.top_rows)
        if sep != ";":
            may_hold_comma = (b'"' if sep == "," else b",") in self.block.data
            texts = [cells.slice(0, rows) for cells in self.parsed if may_hold_comma and cells.dtype == pl.String]
            if not texts or not pl.concat(texts).str.contains(_NUMBER_WITH_COMMA).any():
                return "."
        cells = pl.concat(self.texts.head(rows).get_columns()).str.strip_chars()
        votes = votes_for_marks(cells.filter(~cells.str.contains(r"^[0-9]+(\.[0-9]+){2,}$")))
        if votes[","] and not votes["."]:
            return None if sep == "," else ","
        return "." if sep != ";" or (votes["."] and not votes[","]) else None
