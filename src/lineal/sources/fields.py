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
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.sources.blocks import Text, TextBlock, count, with_line_feeds
from lineal.sources.header import Header
from lineal.sources.numerals import meant_as_numbers
from lineal.sources.settings import option

_RUN_OF_SPACES = r'("(?:[^"\\\n]|\\.)*")|( ) +'  # A quoted value, which is kept, or spaces, of which one is kept.


@dataclass(frozen=True)
class Fields:
    """Columns are named by their place: "0", "1", ... Blank rows are left out."""

    text: Text
    header: Header
    name: str
    unit: str = "line"

    def of(self, block: TextBlock, places: Collection[int], numbers: Mapping[int, str | None]) -> pl.DataFrame:
        """At least the columns at `places`, as text; those among `numbers` as floats, if all goes well.

        `numbers` gives each such column's word for a missing value, if it has one.
        """
        data = self._regular(block)
        frame = self._parsed(data, places, numbers)
        if frame is None and numbers:
            frame = self._parsed(data, places, {})
        return self._parsed_slowly(block) if frame is None else frame

    def place(self, block: TextBlock, row: int) -> tuple[str, int]:
        line = self.text.line_at(block.offset) + next(islice(self._rows(block), row, None))[0]
        return f"{self.unit} {line:,} of {self.name}", line

    def _regular(self, block: TextBlock) -> bytes:
        """The block's lines in the dialect that polars reads: one separator between fields, and "" for a quote."""
        data, sep = with_line_feeds(block.data), self.header.sep
        if not data.isascii():
            self.text.decoded(data, block.offset)
        if sep == " ":
            text = pl.Series([data.decode().replace("\t", " ")]).str.replace_all(r"(?m)^ +|[ \r]+$", "")
            text = text.str.replace_all(_RUN_OF_SPACES, "$1$2") if b'"' in data else text.str.replace_all("  +", " ")
            data = text[0].encode()
        if b"\\" in data and not is_well_quoted(data, sep):
            doubled = data.replace(b'\\"', b'""')
            if is_well_quoted(doubled, sep):
                return doubled
        return data

    def _parsed(self, data: bytes, places: Collection[int], numbers: Mapping[int, str | None]) -> pl.DataFrame | None:
        """None where polars refuses the rows or may have misread them."""
        sep, width = self.header.sep, self.header.width
        few = 3 * len(places) < 2 * width and width == len(self.header.cells)
        schema = {str(j): pl.Float64 if j in numbers else pl.String for j in range(width)}
        gaps = {str(j): word for j, word in numbers.items() if word is not None}
        quote = '"' if b'"' in data else None
        # polars takes the width, and any compression, from the first line. If that could mislead, a header goes first.
        first = data[: data.find(b"\n") + 1]
        add_header = first.count(sep.encode()) != width - 1 or not re.match(rb"[-0-9A-Za-wyz]", first)
        given = b"".join([sep.join(schema).encode(), b"\n", data]) if add_header else data
        dialect: dict[str, Any] = {"separator": sep, "quote_char": quote, "has_header": add_header}

        def read(columns: list[int] | None) -> pl.DataFrame:
            return pl.read_csv(given, schema=schema, columns=columns, null_values=gaps or None, **dialect)

        try:
            # Reading only some columns hides long rows. But if none is short, a count of separators shows them.
            lines = count(data, "\n") + (not data.endswith(b"\n")) if few or quote else None
            frame = None
            if few and lines and count(data, sep) == lines * (width - 1):
                frame = read(sorted({*places, width - 1}))
            if frame is None or frame.height != lines or frame[:, -1].has_nulls() or _blank_rows(frame) is not None:
                frame = read(None)
        except pl.exceptions.PolarsError:
            return None
        if quote and not self._quotes_are_sound(data, frame, lines):
            return None
        if (blank := _blank_rows(frame)) is not None:
            if gaps:  # A row of NA is no blank row, but looks like one here.
                return None
            frame = frame.filter(~blank)
        return frame if self._rows_are_whole(data, frame) else None

    def _quotes_are_sound(self, data: bytes, frame: pl.DataFrame, lines: int | None) -> bool:
        """Whether quotes have joined no fields or rows. If each line gave a full row, they cannot have."""
        sep, texts = self.header.sep, _texts(frame)
        if frame.height == lines and not frame[:, -1].has_nulls():
            return not any(c.str.starts_with(" ").any() and c.str.contains('^ +"').any() for c in texts)
        # Rows that were taken for one value leave in it a number, and the separators of as many rows as it has lines.
        edge = rf"[\x{ord(sep):02x}\r\n]"
        for column in texts if frame.height != lines else ():
            values = column.filter(column.str.contains(rf"{edge} *-?[\d.,]+ *{edge}"))
            breaks, separators = (values.str.count_matches(each, literal=True) for each in ("\n", sep))
            if ((breaks > 0) & (separators == breaks * (self.header.width - 1))).any():
                return False
        return is_well_quoted(data, sep)

    def _rows_are_whole(self, data: bytes, frame: pl.DataFrame) -> bool:
        """Whether every row has the header's fields, with nothing after them."""
        sep, last = self.header.sep, frame.get_column(str(self.header.named - 1), default=None)
        if not all(_is_blank(frame[str(j)]).all() for j in range(len(self.header.cells), self.header.width)):
            return False
        if last is None or not last.has_nulls() or not self._needs_full_rows(last):
            return True
        texts = _texts(frame) if b'"' in data else []
        quoted = sum(int(column.str.count_matches(sep, literal=True).sum()) for column in texts)
        return count(data, sep) - quoted == frame.height * (self.header.width - 1)

    def _needs_full_rows(self, last: pl.Series) -> bool:
        """Whether a short row could lack any of its fields, rather than only a note in the `last` column."""
        if self.text.settings.ragged:
            return False
        values = last.drop_nulls().head(100).cast(pl.String).str.strip_chars()
        return self.header.sep == " " or values.is_empty() or 2 * meant_as_numbers(values).sum() > len(values)

    def _parsed_slowly(self, block: TextBlock) -> pl.DataFrame:
        width, named = self.header.width, len(self.header.cells)
        rows: list[list[str]] = []
        short: tuple[int, int] | None = None  # The first row with too few fields, and how many it has.
        for _, cells in self._rows(block):
            extra = cells[named:] if any(map(str.strip, cells[named:])) else cells[width:]
            if extra:
                place, line = self.place(block, len(rows))
                raise LinealError(
                    f"There are {len(cells)} fields in {place}, but {named} in the header: {extra[0][:60]!r} follows "
                    f"the last column, {self.header.cells[-1]!r}. Put quotes round any value that holds "
                    f"{self.header.sep!r}, name another separator with sep= (--sep), or pass {option('skip', line)}."
                )
            may_be_footnote = len(cells) <= 1 and self.header.sep != " "
            if short is None and len(cells) < self.header.named and not may_be_footnote:
                short = len(rows), len(cells)
            rows.append(cells + [""] * (width - len(cells)))
        columns = zip(*rows, strict=True) if rows else [()] * width
        frame = pl.DataFrame([pl.Series(str(j), each, pl.String).replace("", None) for j, each in enumerate(columns)])
        if short and self._needs_full_rows(frame[str(self.header.named - 1)]):
            place, line = self.place(block, short[0])
            raise LinealError(
                f"There are {short[1]} fields in {place}, but {self.header.named} columns are named. Correct it; "
                f"or pass ragged=True (--ragged) if the last values are the missing ones, or {option('skip', line)}."
            )
        return frame

    def _rows(self, block: TextBlock) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, after the number of lines before it in the block."""
        sep, text = self.header.sep, self._regular(block).decode()
        if sep != " " and not is_well_quoted(text.encode(), sep):  # Spaces after a closing quote.
            between = re.escape(sep)
            text = re.sub(rf'((?:^|{between}) *"(?:[^"]|"")*+") +(?={between}|\r|$)', r"\1", text, flags=re.MULTILINE)
        lines = io.StringIO(text, newline=None).readlines()
        reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
        before = 0
        try:
            for cells in reader:
                if reader.line_num > before + 1 and self._are_rows(lines[before : reader.line_num]):
                    raise csv.Error
                if any(map(str.strip, cells)):
                    yield before, cells
                before = reader.line_num
        except csv.Error:
            line = self.text.line_at(block.offset) + before
            raise LinealError(
                f"A quote in {self.unit} {line:,} of {self.name} opens a value and does not close at its end. "
                f'Close it, write a quote within it as "", or pass {option("skip", line)}.'
            ) from None

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether lines that stray quotes have joined are each a whole row, with numbers in the same columns."""
        rows = (line.split(self.header.sep) for line in lines)
        numeric, *others = {tuple(bool(re.fullmatch(r"\s*-?[\d.,]+\s*", cell)) for cell in row) for row in rows}
        return not others and len(numeric) == self.header.width and any(numeric)


def is_well_quoted(data: bytes, sep: str) -> bool:
    """Whether every quote opens a field, closes one, or is doubled within one."""
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    is_edge = np.zeros(256, dtype=bool)
    is_edge[list(f'{sep}"\r\n'.encode())] = True
    before, after = codes.take(quotes[::2] - 1, mode="clip"), codes.take(quotes[1::2] + 1, mode="clip")
    return len(quotes) % 2 == 0 and bool(is_edge.take(before).all() and is_edge.take(after).all())


def _texts(frame: pl.DataFrame) -> list[pl.Series]:
    return [column for column in frame if column.dtype == pl.String]


def _is_blank(column: pl.Series) -> pl.Series:
    return (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()


def _blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    if any(dtype != pl.String and not frame.to_series(j).has_nulls() for j, dtype in enumerate(frame.dtypes)):
        return None
    blank = None
    for column in sorted(frame, key=lambda column: column.dtype == pl.String):  # Numbers are quicker to check.
        blank = _is_blank(column) if blank is None else blank & _is_blank(column)
        if not blank.any():
            return None
    return blank
