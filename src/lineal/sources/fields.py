"""From a block of delimited text to its rows' fields.

polars parses what is regular. The `csv` module takes what polars refuses, such as an inch mark inside a field, and
finds the line that a message should name.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import polars as pl

from lineal.errors import LinealError
from lineal.sources.blocks import Block, Text, count, with_line_feeds
from lineal.sources.header import Header
from lineal.sources.settings import option

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_TAIL = 2**16


@dataclass(frozen=True)
class Fields:
    """Columns are named by their place: "0", "1", ... Blank rows are left out."""

    text: Text
    header: Header
    name: str
    unit: str = "line"

    def of(self, block: Block, places: Collection[int], numbers: Mapping[int, str | None]) -> pl.DataFrame:
        """At least the columns at `places`, as text; those among `numbers` as floats, if all goes well.

        `numbers` gives each such column's word for a missing value, if it has one.
        """
        data = with_line_feeds(block.data)
        if not data.isascii():
            self.text.decoded(data, block.offset)
        frame = None
        if self.header.sep != " ":
            frame = self._parsed(data, places, numbers)
            if frame is None and numbers:
                frame = self._parsed(data, places, {})
        if frame is None:
            frame = self._parsed_slowly(block)
        if block.last:
            self._refuse_total(block, frame.height)
        return frame

    def place(self, block: Block, row: int) -> tuple[str, int]:
        line = self.text.line_at(block.offset) + next(islice(self._rows(block), row, None))[0]
        return f"{self.unit} {line:,} of {self.name}", line

    def _parsed(self, data: bytes, places: Collection[int], numbers: Mapping[int, str | None]) -> pl.DataFrame | None:
        sep, width, named = self.header.sep, self.header.width, len(self.header.cells)
        schema = {str(j): pl.Float64 if j in numbers else pl.String for j in range(width)}
        gaps = {str(j): word for j, word in numbers.items() if word is not None}
        # polars takes the width, and any compression, from the first line; so give it one that cannot mislead.
        given = b"".join([sep.join(schema).encode(), b"\n", data])

        def read(columns: list[int] | None) -> pl.DataFrame:
            return pl.read_csv(given, separator=sep, schema=schema, columns=columns, null_values=gaps or None)

        try:
            frame = None
            # Reading only some columns hides long rows. But if none is short, a count of separators shows them.
            if 3 * len(places) < 2 * width and width == named:
                lines = count(data, "\n") + (not data.endswith(b"\n"))
                if count(data, sep) == lines * (width - 1):
                    frame = read(sorted({*places, width - 1}))
                    if frame.height != lines or _is_blank(frame[str(width - 1)]).any():
                        frame = None
            if frame is None:
                frame = read(None)
                if (blank := _blank_rows(frame)) is not None:
                    if gaps:  # A row of NA is no blank row, but looks like one here.
                        return None
                    frame = frame.filter(~blank)
        except pl.exceptions.PolarsError:
            return None
        if not all(_is_blank(frame[str(j)]).all() for j in range(named, width)):
            return None
        texts = (frame[str(j)] for j in places if j not in numbers)
        if b'"' in data and any(column.str.contains('^ +"').any() for column in texts):
            return None
        return frame

    def _parsed_slowly(self, block: Block) -> pl.DataFrame:
        width, named, rows = self.header.width, len(self.header.cells), list[list[str]]()
        for _, cells in self._rows(block):
            if extra := cells[width:] if not any(map(str.strip, cells[named:])) else cells[named:]:
                place, line = self.place(block, len(rows))
                raise LinealError(
                    f"There are {len(cells)} fields in {place}, but {named} in the header: {extra[0][:60]!r} follows "
                    f"the last column, {self.header.cells[-1]!r}. Put quotes round any value that holds "
                    f"{self.header.sep!r}, name another separator with sep= (--sep), or pass {option('skip', line)}."
                )
            rows.append(cells + [""] * (width - len(cells)))
        columns = zip(*rows, strict=True) if rows else [()] * width
        return pl.DataFrame([pl.Series(str(j), each, pl.String).replace("", None) for j, each in enumerate(columns)])

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, after the number of lines before it in the block."""
        sep, text = self.header.sep, self.text.decoded(block.data, block.offset)
        if sep != " " and '" ' in text:  # Spaces after a closing quote.
            between = re.escape(sep)
            text = re.sub(rf'((?:^|{between}) *"(?:[^"]|"")*+") +(?={between}|\r|$)', r"\1", text, flags=re.MULTILINE)
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(
            map(str.strip, lines) if sep == " " else lines, delimiter=sep, skipinitialspace=True, strict=True
        )
        before = 0
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield before, cells
                before = reader.line_num
        except csv.Error:
            line = self.text.line_at(block.offset) + before
            raise LinealError(
                f"A quote in {self.unit} {line:,} of {self.name} opens a value and does not close at its end. "
                f'Close it, write a quote within it as "", or pass {option("skip", line)}.'
            ) from None

    def _refuse_total(self, block: Block, rows: int) -> None:
        """A last row of totals would pass for an observation."""
        tail = block.data[-_TAIL:].decode(errors="ignore").rstrip(f' \t\r\n"{self.header.sep}')
        last = tail.rpartition("\n")[2]
        word = last.lstrip(f' "{self.header.sep}').partition(self.header.sep)[0].strip(' "')
        if _TOTAL.fullmatch(word) and block.data.count(word.encode()) == 1 and rows:
            place, line = self.place(block, rows - 1)
            raise LinealError(
                f"The last row, {place}, begins with {word!r}, so it seems to sum up the others. "
                f"Pass {option('skip', line)} to leave it out, or rename it if it is an observation."
            )


def _is_blank(column: pl.Series) -> pl.Series:
    return (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()


def _blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    if any(dtype != pl.String and not frame.to_series(j).has_nulls() for j, dtype in enumerate(frame.dtypes)):
        return None
    blank = None
    for column in frame:
        blank = _is_blank(column) if blank is None else blank & _is_blank(column)
        if not blank.any():
            return None
    return blank
