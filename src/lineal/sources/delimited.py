"""CSV and its kin."""

from __future__ import annotations

import codecs
import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.sources import formats
from lineal.sources.blocks import Text, TextBlock
from lineal.sources.cell_parsing import Spelling
from lineal.sources.columns import Kind
from lineal.sources.fields import Fields
from lineal.sources.formats import Format, Mapper, Need, Piece
from lineal.sources.header import find_header, given_header
from lineal.sources.numerals import meant_as_numbers, votes_for_marks
from lineal.sources.settings import option
from lineal.sources.source import Table
from lineal.sources.totals import last_row_is_sum, may_hold_total, total_row

BLOCK = 8 * 2**20
SAMPLE = 2**19  # The bytes from which each column's spelling is learned, unless they leave it open.
_TAIL = 2**16  # The bytes at a file's end that are searched for a row of totals, besides the sample.
_BYTES_A_COLUMN = 2**13  # A wide file has larger blocks, or the cost per column would swamp that per value.


class Delimited(Format):
    def __init__(self, text: Text, wanted: Collection[str], name: str | None = None, unit: str = "line") -> None:
        name = name or text.file.name
        start = text.without_skipped(text.start(2**17), 1)
        if start[:1024].count(0) * 16 > len(start[:1024]):  # Such as UTF-16, whose bytes can pass for UTF-8.
            raise text.undecodable()
        lines = start.splitlines(keepends=True)[:1000]
        text.decoded(b"".join(lines), 0)
        decoded = [line.decode("utf-8-sig") if k == 0 else line.decode() for k, line in enumerate(lines)]
        names, sep = text.settings.names, text.settings.sep
        header = given_header(decoded, names, sep) if names else find_header(decoded, wanted, sep)
        if header is None:
            raise LinealError(f"There is no table in {name}: it is empty.")
        if wanted and not header.found and meant_as_numbers(pl.Series(header.cells)).all():
            raise LinealError(f"{name} seems to have no header. Name its columns, in order, with names= (--names).")
        super().__init__(text.file, header.cells, wanted)
        self.fields = Fields(text, header, name, unit)
        self.start = sum(map(len, lines[: header.lines])) or 3 * start.startswith(codecs.BOM_UTF8)
        self.stop: int | None = None
        self.block = max(BLOCK, _BYTES_A_COLUMN * header.width if header.width > 500 else 0)
        self.spellings: dict[int, Spelling] = {}
        self.coded: dict[int, bool] = {}

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        text = self.fields.text
        if text.content is not None:
            return len(text.content)
        return len(text.start(formats.SMALL + 1)) if self.file.compression else self.file.size

    def hold(self) -> None:
        text = self.fields.text
        if text.content is None:
            self.fields = replace(self.fields, text=replace(text, content=text.start(4 * self.size)))
            self.file.require_unchanged()

    def kind(self, name: str) -> Kind | None:
        return self._spelling(name).kind

    def holds_codes(self, name: str) -> bool:
        """Whether the column spells one number in two ways, as the codes 250, 250.0 and 250.00 do."""
        place, spelling = self.place_of(name), self._spelling(name)
        if place not in self.coded:
            cells = pl.Series(dtype=pl.String)
            for block in () if spelling.has_fixed_decimals(self._sample[str(place)]) else self._blocks(self.block):
                cells = cells.append(self.fields.of(block, [place], {})[str(place)]).unique()
            self.coded[place] = spelling.merged(cells) is not None
            vars(self).pop("_sample", None)
        return self.coded[place]

    def pieces(self, needs: Mapping[str, Need]) -> Iterator[Piece]:
        spellings = self._spellings(needs)
        places = {key: self.place_of(need.name) for key, need in needs.items()}
        direct = {key for key, need in needs.items() if need.role == "number" and need.kind in ("number", "float32")}
        direct = {key for key in direct if spellings[key].plain}
        as_text = {place for key, place in places.items() if key not in direct}
        numbers = {places[key]: spellings[key].gap for key in direct if places[key] not in as_text}

        def load(block: TextBlock) -> Table:
            frame, place = self.fields.of(block, set(places.values()), numbers), partial(self.fields.place, block)
            if block.last and may_hold_total(block.data[-_TAIL:]):
                self._all_fields(block)
            fields, columns = dict(zip(frame.columns, frame.get_columns(), strict=True)), {}
            for key, need in needs.items():
                cells = fields[str(places[key])]
                if key in spellings and cells.dtype == pl.String:
                    kind = "text" if need.role == "shown" and self.coded.get(places[key]) else need.kind
                    cells = spellings[key].read(cells.alias(need.name), kind, need.role, place)
                columns[key] = cells
            return Table(columns, frame.height, 0, partial(self._locate, block.offset))

        return (Piece(partial(load, block), block.done) for block in self._blocks(self.block))

    def prepare(self, needs: Mapping[str, Need]) -> None:
        if self.file.size > formats.SHARD:
            self._spellings(needs)

    def shards(self, mapper: Mapper) -> Sequence[Format]:
        text = self.fields.text
        if not text.can_seek or text.content is not None or text.settings.skip:
            return [self]
        inner = map(text.line_start, range(self.start + formats.SHARD, self.file.size, formats.SHARD))
        cuts = sorted({self.start, *inner, self.file.size})
        if len(cuts) < 3:
            return [self]
        kept, inside = [self.start], False
        for cut, odd in zip(cuts[1:-1], mapper(text.has_odd_quotes, list(pairwise(cuts[:-1]))), strict=True):
            inside ^= odd
            kept += [] if inside else [cut]
        shards = [copy.copy(self) for _ in kept]
        for shard, stretch in zip(shards, pairwise([*kept, self.file.size]), strict=True):
            shard.start, shard.stop = stretch
        return shards

    def _blocks(self, size: int) -> Iterator[TextBlock]:
        return self.fields.text.blocks(size, self.start, self.stop)

    def _locate(self, offset: int, row: int) -> str:
        """Reads the block again, so that a table need not keep its text."""
        return self.fields.place(next(self.fields.text.blocks(self.block, offset, self.stop)), row)[0]

    @cached_property
    def _sample(self) -> pl.DataFrame:
        return self._all_fields(next(self._blocks(SAMPLE)))

    def _all_fields(self, block: TextBlock) -> pl.DataFrame:
        """Every column of the block as text. A row of totals is refused, since it would pass for an observation."""
        frame = self.fields.of(block, range(self.fields.header.width), {})
        row = total_row(frame, block.last) if may_hold_total(block.data) else None
        if row is None and block.last and last_row_is_sum(frame):
            row = len(frame) - 1
        if row is not None:
            place, line = self.fields.place(block, row)
            raise LinealError(
                f"A total seems to stand in {place}, which begins with {next(filter(None, frame.row(row)))!r}. "
                f"Pass {option('skip', line)} to leave it out, or rename or move it if it is an observation."
            )
        return frame

    @cached_property
    def _decimal(self) -> str | None:
        """The mark for a column that shows none of its own; None where 1.234 could be a thousand and more."""
        if given := self.fields.text.settings.decimal:
            return given
        sep, top = self.fields.header.sep, self._sample.head(max(20_000 // self._sample.width, 1))
        cells = pl.concat(top.get_columns())
        if sep != ";" and not cells.str.contains(",", literal=True).any():
            return "."
        cells = cells.str.strip_chars()
        votes = votes_for_marks(cells.filter(~cells.str.contains(r"^[0-9]+(\.[0-9]+){2,}$")))
        if votes[","] and not votes["."]:
            return None if sep == "," else ","
        return "." if sep != ";" or (votes["."] and not votes[","]) else None

    def _spellings(self, needs: Mapping[str, Need]) -> dict[str, Spelling]:
        spellings = {key: self._spelling(need.name) for key, need in needs.items() if need.role != "text"}
        vars(self).pop("_sample", None)  # A glob's memory must not grow with its files.
        return spellings

    def _spelling(self, name: str) -> Spelling:
        place, settings = self.place_of(name), self.fields.text.settings
        if place not in self.spellings:
            spelling = Spelling.of(self._sample[str(place)], settings, self._decimal)
            for block in () if spelling.settled else self._blocks(self.block):
                later = Spelling.of(self.fields.of(block, [place], {})[str(place)], settings, self._decimal)
                if spelling.kind is None or (
                    later.settled and later.kind == spelling.kind and _settles(later, spelling)
                ):
                    spelling = later
                if spelling.settled:
                    break
            self.spellings[place] = spelling
        return self.spellings[place]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sample"}


def _settles(later: Spelling, earlier: Spelling) -> bool:
    """Whether later rows show what the earlier left open, rather than merely not raise the question."""
    return later.kind != "number" or later.numerals != earlier.numerals
