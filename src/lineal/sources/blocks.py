"""A text file as blocks of whole rows in UTF-8, which can be parsed apart from each other."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.sources.disk import File, Recoded
from lineal.sources.settings import Settings, option

_LONGEST_QUOTE = 2**20  # A quote that stays open for more bytes than this is taken for an inch mark.
_LONGEST_LINE = 2**26
_STEP = 2**22


class TextBlock(NamedTuple):
    data: bytes
    offset: int
    done: float  # The share of the file that it completes.
    last: bool


@dataclass(frozen=True)
class Text:
    """Offsets count the bytes of the text in UTF-8. With `content`, those bytes are at hand, after `heading`."""

    file: File
    settings: Settings
    content: bytes | None = None
    recoded: bool = False
    heading: bytes = b""

    @staticmethod
    def of(file: File, settings: Settings) -> Text:
        with file.opened() as (stream, _):
            start = stream.read(2**16)
        other_encoding = codecs.lookup(settings.encoding or "utf-8").name not in ("utf-8", "utf-8-sig")
        ends_in_returns = b"\r" in start and count(start, "\r") > 4 * count(start, "\n")
        return Text(file, settings, recoded=other_encoding or ends_in_returns)

    @property
    def can_seek(self) -> bool:
        return self.content is not None or not (self.recoded or self.file.compression)

    def start(self, size: int) -> bytes:
        """The first `size` bytes and the rest of their line, as they are."""
        with self._opened(0) as (stream, _):
            return stream.read(size) + self._line(stream)

    def held(self, first_row: int) -> Text:
        """The same text in memory. Its rows are kept apart from its heading, so that they are parsed with no copy."""
        with self._opened(0) as (stream, _):
            heading = stream.read(first_row)
        with self._opened(first_row) as (stream, _):
            # Reading to the end would copy the bytes once more than reading a known number does.
            rows = stream.read(self.file.size - first_row if self.content is None and self.can_seek else -1)
        if self.content is None:
            self.file.require_unchanged()
        return replace(self, heading=heading, content=rows)

    def line_start(self, offset: int) -> int:
        """The offset of the first line that begins at or after `offset`."""
        with self._opened(offset - 1) as (stream, _):
            return offset - 1 + len(self._line(stream))

    def blocks(self, size: int, start: int, stop: int | None = None) -> Iterator[TextBlock]:
        """Cut the text into at least one block of about `size` bytes. `start` and `stop` are where rows begin."""
        line = self.line_at(start) if self.settings.skip else 0
        if self.content is not None and start == len(self.heading) and size >= len(self.content):
            yield TextBlock(self.without_skipped(self.content, line), start, 1.0, True)
            return
        with self._opened(start) as (stream, disk):
            while True:
                left = 2**62 if stop is None else stop - start
                data = self._whole_rows(stream, size, left)
                ended = not stream.peek(1)
                if self.content is None:
                    self.file.require_unchanged()
                done = disk.tell() / max(self.file.size if self.content is None else len(self.content), 1)
                yield TextBlock(self.without_skipped(data, line), start, done, ended)
                if ended or len(data) >= left:
                    return
                start += len(data)
                line += _line_ends(data) if self.settings.skip else 0

    def without_skipped(self, data: bytes, first_line: int) -> bytes:
        """Turn the lines to skip into spaces, so that all else keeps its line and its offset."""
        skipped = [line - first_line for line in self.settings.skip if line >= first_line]
        if not skipped or min(skipped) > _line_ends(data):
            return data
        lines = data.splitlines(keepends=True)
        for k in (k for k in skipped if k < len(lines)):
            size = len(lines[k].rstrip(b"\r\n"))
            lines[k] = b" " * size + lines[k][size:]
        return b"".join(lines)

    def line_at(self, offset: int) -> int:
        """The number of the line that begins there. It takes a reading of the file, so only messages ask."""
        line = 1
        with self._opened(0) as (stream, _):
            while offset > 0 and (data := stream.read(min(offset, _STEP))):
                if data.endswith(b"\r") and len(data) < offset and stream.peek(1).startswith(b"\n"):
                    data += stream.read(1)
                line, offset = line + _line_ends(data), offset - len(data)
        return line

    def has_odd_quotes(self, stretch: tuple[int, int]) -> bool:
        with self._opened(stretch[0]) as (stream, _):
            sizes = (min(_STEP, stretch[1] - offset) for offset in range(*stretch, _STEP))
            return sum(count(stream.read(size), '"') for size in sizes) % 2 == 1

    def decoded(self, data: bytes, offset: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise self.undecodable(f" in line {self.line_at(offset) + _line_ends(data[: error.start]):,}") from None

    def undecodable(self, where: str = "") -> LinealError:
        return LinealError(
            f"{self.file.name} has bytes that are not {self.settings.encoding or 'UTF-8'} text{where}. "
            f"Name its encoding, such as {option('encoding', 'cp1252')} or 'utf-16'."
        )

    def _whole_rows(self, stream: io.BufferedReader, size: int, left: int) -> bytes:
        """About `size` bytes, up to a line's end outside quotes."""
        if self.can_seek and size < left:  # Finding the line's end first saves copying the block to add to it.
            start = stream.tell()
            stream.seek(start + size - 1)
            size += max(len(self._line(stream)) - 1, 0)
            stream.seek(start)
        pieces = [stream.read(min(size, left))]
        if len(pieces[0]) < left and not pieces[0].endswith(b"\n"):
            pieces.append(self._line(stream))
        quotes, read = sum(count(piece, '"') for piece in pieces if b'"' in piece), sum(map(len, pieces))
        while quotes % 2 and read < min(size + _LONGEST_QUOTE, left) and (line := self._line(stream)):
            pieces.append(line)
            quotes, read = quotes + line.count(b'"'), read + len(line)
        return b"".join(filter(None, pieces))

    def _line(self, stream: io.BufferedReader) -> bytes:
        line = stream.readline(_LONGEST_LINE)
        if len(line) == _LONGEST_LINE:
            raise LinealError(f"{self.file.name} has a line of more than {_LONGEST_LINE >> 20} MB, so is not a table.")
        return line

    @contextmanager
    def _opened(self, offset: int) -> Iterator[tuple[io.BufferedReader, BinaryIO]]:
        if self.content is not None:
            held = io.BytesIO(self.heading + self.content)
            held.seek(offset)
            yield io.BufferedReader(held), held
            return
        with self.file.opened() as (stream, disk):
            try:
                if self.recoded:
                    text: Any = io.BufferedReader(Recoded(stream, self.settings.encoding or "utf-8"), 2**16)
                    text.read(offset)
                    yield text, disk
                else:
                    stream.seek(offset)
                    yield stream, disk  # type: ignore[misc]
            except UnicodeError:
                raise self.undecodable() from None


def count(data: bytes, character: str) -> int:
    """Count a character. This is faster than `bytes.count`, and releases the GIL."""
    codes = np.frombuffer(data, np.uint8)
    return sum(int(np.count_nonzero(codes[k : k + 2**18] == ord(character))) for k in range(0, len(codes), 2**18))


def with_line_feeds(data: bytes) -> bytes:
    """Give all lines a line feed, if any ends in a carriage return alone."""
    if b"\r" not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    alone = (codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") != ord("\n")).any()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if alone else data


def _line_ends(data: bytes) -> int:
    return count(with_line_feeds(data), "\n")
