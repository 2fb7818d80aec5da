"""CSV and its kin."""

from __future__ import annotations

import codecs
import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.sources import formats
from lineal.sources.blocks import Text, TextBlock
from lineal.sources.cell_parsing import Spelling
from lineal.sources.columns import Kind
from lineal.sources.fields import Fields
from lineal.sources.formats import Format, Mapper, Need, Piece
from lineal.sources.header import Header, find_header, given_header
from lineal.sources.numerals import meant_as_numbers
from lineal.sources.sample import Sample
from lineal.sources.source import Table
from lineal.sources.totals import LABEL_COLUMNS, refuse_totals

BLOCK = 8 * 2**20
SAMPLE = 2**19  # The bytes from which each column's spelling is learned, unless they leave it open.
_BYTES_A_COLUMN = 2**13  # A wide file has larger blocks, or the cost per column would swamp that per value.


class Delimited(Format):
    """A file that is held is one block, which is parsed once. Any other is parsed a block at a time, in each pass."""

    def __init__(self, text: Text, wanted: Collection[str], name: str | None = None, unit: str = "line") -> None:
        name = name or text.file.name
        header, self.start = _header_of(text, wanted)
        if header is None:
            raise LinealError(f"There is no table in {name}: it is empty.")
        if wanted and not header.found and meant_as_numbers(pl.Series(header.cells)).all():
            raise LinealError(f"{name} seems to have no header. Name its columns, in order, with names= (--names).")
        super().__init__(text.file, header.cells, wanted)
        self.fields = Fields(text, header, name, unit)
        self.first_row = self.start  # A shard has a later `start`.
        self.stop: int | None = None
        self.block = max(BLOCK, _BYTES_A_COLUMN * header.width if header.width > 500 else 0)
        self.spellings: dict[int, Spelling] = {}
        self.coded: dict[int, bool] = {}
        self.searched: set[int] = set()  # The offsets of the blocks that are known to hold no total.

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        text = self.fields.text
        if text.content is not None:
            return len(text.content)
        return len(text.start(formats.SMALL + 1)) if self.file.compression else self.file.size

    def hold(self) -> None:
        self.fields = replace(self.fields, text=self.fields.text.held(self.start))
        self.is_held, self.block = True, 2**62

    def kind(self, name: str) -> Kind | None:
        return self._spelling(name).kind

    def holds_codes(self, name: str) -> bool:
        """Whether the column spells one number in two ways, as the codes 250, 250.0 and 250.00 do."""
        place, spelling = self.place_of(name), self._spelling(name)
        if place not in self.coded:
            cells = pl.Series(dtype=pl.String)
            if not spelling.has_fixed_decimals(self._sample.texts[str(place)]):
                for more in self._cells(place):
                    cells = cells.append(more).unique()
            self.coded[place] = len(cells) > 1 and spelling.merged(cells) is not None
            if not self.is_held:
                self._forget_sample()
        return self.coded[place]

    def pieces(self, needs: Mapping[str, Need]) -> Iterator[Piece]:
        spellings = {key: self._spelling(need.name) for key, need in needs.items() if need.role != "text"}
        places = {key: self.place_of(need.name) for key, need in needs.items()}
        direct = {key for key, need in needs.items() if need.role == "number" and need.kind in ("number", "float32")}
        direct = {key for key in direct if spellings[key].plain}
        as_text = {place for key, place in places.items() if key not in direct}
        numbers = {places[key]: spellings[key].gap for key in direct if places[key] not in as_text}
        sample = self._sample if self.is_held else None
        if needs and not (self.is_held and self.size <= BLOCK):
            self._forget_sample()

        def load(block: TextBlock) -> Table:
            if sample:
                fields, rows = sample.columns(places.values(), as_text), sample.frame.height
            else:
                frame = self._searched(block, set(places.values()), numbers)
                fields, rows = {int(cells.name): cells for cells in frame.get_columns()}, frame.height
            columns, place = {}, partial(self.fields.place, block)
            for key, need in needs.items():
                cells = fields[places[key]]
                if key in spellings and cells.dtype == pl.String:
                    kind = "text" if need.role == "shown" and self.coded.get(places[key]) else need.kind
                    cells = spellings[key].read(cells.alias(need.name), kind, need.role, place)
                columns[key] = cells
            return Table(columns, rows, 0, partial(self._locate, block.offset))

        blocks = [sample.block] if sample else self._blocks(self.block)
        return (Piece(partial(load, block), block.done) for block in blocks)

    def prepare(self, needs: Mapping[str, Need]) -> None:
        if self.file.size > formats.SHARD:
            for need in needs.values():
                self._spelling(need.name)
        self._forget_sample()

    def shards(self, mapper: Mapper) -> Sequence[Format]:
        text = self.fields.text
        if not text.can_seek or text.content is not None or text.settings.skip:
            return [self]
        inner = map(text.line_start, range(self.start + formats.SHARD, self.file.size, formats.SHARD))
        cuts = sorted({self.start, *inner, self.file.size})
        if len(cuts) < 3:
            return [self]
        kept = [self.start]
        inside = False  # Whether a cut falls inside a quoted value.
        for cut, odd in zip(cuts[1:-1], mapper(text.has_odd_quotes, list(pairwise(cuts[:-1]))), strict=True):
            inside ^= odd
            if not inside:
                kept.append(cut)
        shards = [copy.copy(self) for _ in kept]
        for shard, stretch in zip(shards, pairwise([*kept, self.file.size]), strict=True):
            shard.start, shard.stop = stretch
        return shards

    def _blocks(self, size: int) -> Iterator[TextBlock]:
        return self.fields.text.blocks(size, self.start, self.stop)

    def _locate(self, offset: int, row: int) -> str:
        """Reads the block again, so that a table need not keep its text."""
        return self.fields.place(next(self.fields.text.blocks(self.block, offset, self.stop)), row)[0]

    def _cells(self, place: int) -> Iterator[pl.Series]:
        """A whole column as text, a block at a time."""
        if self.is_held:
            return iter([self._sample.texts[str(place)]])
        return (self.fields.of(block, [place], {})[str(place)] for block in self._blocks(self.block))

    @cached_property
    def _sample(self) -> Sample:
        sample = Sample(self.fields, next(self._blocks(self.block if self.is_held else SAMPLE)), SAMPLE)
        refuse_totals(sample.frame, self.fields, sample.block, self.first_row)
        return sample

    def _forget_sample(self) -> None:
        """The memory of a glob must not grow with its files, and a worker has no need of the sample."""
        vars(self).pop("_sample", None)

    def _searched(self, block: TextBlock, places: set[int], numbers: Mapping[int, str | None]) -> pl.DataFrame:
        """The fields of a block, which is searched for totals the first time that it is read."""
        if block.offset in self.searched or not places:
            return self.fields.of(block, places, numbers)
        frame = self.fields.of(block, places.union(range(min(LABEL_COLUMNS, self.fields.header.width))), numbers)
        refuse_totals(frame, self.fields, block, self.first_row)
        self.searched.add(block.offset)
        return frame

    def _spelling(self, name: str) -> Spelling:
        place, settings = self.place_of(name), self.fields.text.settings
        if place not in self.spellings:
            decimal = self._sample.decimal
            spelling = Spelling.of(self._sample.top(place), settings, decimal)
            for cells in () if spelling.settled else self._cells(place):
                later = Spelling.of(cells, settings, decimal)
                # Later rows must show what the earlier left open, rather than merely not raise the question.
                shows_more = later.kind != "number" or later.numerals != spelling.numerals
                if spelling.kind is None or (later.settled and later.kind == spelling.kind and shows_more):
                    spelling = later
                if spelling.settled:
                    break
            self.spellings[place] = spelling
        return self.spellings[place]


def _header_of(text: Text, wanted: Collection[str]) -> tuple[Header | None, int]:
    """The header, and the offset of the row after it. If the first line is plainly the header, a few more suffice."""
    names, sep = text.settings.names, text.settings.sep
    for size in (2**10, 2**17):
        start = text.without_skipped(text.start(size), 1)
        if start[:1024].count(0) * 16 > len(start[:1024]):  # Such as UTF-16, whose bytes can pass for UTF-8.
            raise text.undecodable()
        lines = start.splitlines(keepends=True)[:1000]
        text.decoded(b"".join(lines), 0)
        decoded = [line.decode("utf-8-sig") if k == 0 else line.decode() for k, line in enumerate(lines)]
        header = given_header(decoded, names, sep) if names else find_header(decoded, wanted, sep)
        is_plain = header and header.lines == 1 and header.width == len(header.cells) and len(lines) > 5
        if len(start) < size or (header and is_plain and header.found == len(set(wanted)) > 1):
            break
    if header and header.lines:
        return header, sum(map(len, lines[: header.lines]))
    return header, len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0
