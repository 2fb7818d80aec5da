"""What polars does not readily report of a Parquet file: its rows, and the declared order of a category's levels.

pandas and R store the levels, in order, as the column's dictionary page. Such a page holds plain values, as a data
page does. It is therefore given to polars as a small Parquet file of its own, and polars decompresses and decodes it.
The structures and their field numbers are those of parquet.thrift, in Thrift's compact protocol.
"""

import io
import os
from typing import IO, Any

import polars as pl

_TRUE, _FALSE, _BYTE, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 5, 6, 7, 8, 9, 10, 12
_BYTE_ARRAY, _DICTIONARY_PAGE, _PLAIN, _RLE = 6, 2, 0, 3


def row_count(file: IO[bytes]) -> int:
    """The number of rows. Asking polars takes as long as reading a small file."""
    return int(_read(_at_footer(file), _STRUCT, last_field=3)[3])


def dictionaries(file: IO[bytes], column: str) -> list[list[str]]:
    """The text column's dictionary in each row group that has one."""
    row_groups = _read(_at_footer(file), _STRUCT)[4]
    chunks = [chunk[3] for group in row_groups for chunk in group[1] if chunk[3][3] == [column.encode()]]
    pages: dict[bytes, list[str]] = {}
    for chunk in chunks:
        codec, start = chunk[4], chunk.get(11) or chunk[9]
        file.seek(start)
        header = _read(file, _STRUCT)
        if header[1] == _DICTIONARY_PAGE and header[7][1] and (page := file.read(header[3])) not in pages:
            pages[page] = _values(page, codec, size=header[2], count=header[7][1])
    return list(pages.values())


def _at_footer(file: IO[bytes]) -> IO[bytes]:
    file.seek(-8, os.SEEK_END)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    return file


def _values(page: bytes, codec: int, size: int, count: int) -> list[str]:
    """The `count` texts in a page that holds `size` bytes once it is decompressed."""
    body = _struct({1: 0, 2: size, 3: len(page), 5: {1: count, 2: _PLAIN, 3: _RLE, 4: _RLE}}) + page
    length, rows, start = _Long(len(body)), _Long(count), _Long(4)
    chunk = {1: _BYTE_ARRAY, 2: [_PLAIN], 3: [b"v"], 4: codec, 5: rows, 6: length, 7: length, 9: start}
    schema = [{4: b"root", 5: 1}, {1: _BYTE_ARRAY, 3: 0, 4: b"v", 6: 0}]
    footer = _struct({1: 1, 2: schema, 3: rows, 4: [{1: [{2: start, 3: chunk}], 2: length, 3: rows}]})
    content = b"PAR1" + body + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    return pl.read_parquet(io.BytesIO(content))["v"].to_list()


def _read(file: IO[bytes], kind: int, last_field: int | None = None) -> Any:
    """One value. A structure becomes a dict by field number, and may be read only up to its `last_field`."""
    if kind == _STRUCT:
        fields: dict[int, Any] = {}
        number = 0
        while number != last_field and (head := file.read(1)[0]):
            step, inner = divmod(head, 16)
            number = number + step if step else _read(file, _I32)
            fields[number] = inner == _TRUE if inner in (_TRUE, _FALSE) else _read(file, inner)
        return fields
    if kind in (_LIST, _SET):
        count, inner = divmod(file.read(1)[0], 16)
        return [_read(file, inner) for _ in range(_read_varint(file) if count == 15 else count)]
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return file.read(8 if kind == _DOUBLE else 1)
    value = _read_varint(file)
    return file.read(value) if kind == _BINARY else (value >> 1) ^ -(value & 1)


def _read_varint(file: IO[bytes]) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) >= 128:
        value |= (byte - 128) << shift
        shift += 7
    return value | byte << shift


class _Long(int):
    """An integer that is written as 64 bits."""


_KINDS: dict[type, int] = {int: _I32, _Long: _I64, bytes: _BINARY, list: _LIST, dict: _STRUCT}


def _struct(fields: dict[int, Any]) -> bytes:
    written, last = b"", 0
    for number, value in fields.items():
        written += bytes([16 * (number - last) + _KINDS[type(value)]]) + _written(value)
        last = number
    return written + b"\0"


def _written(value: Any) -> bytes:
    if isinstance(value, dict):
        return _struct(value)
    if isinstance(value, list):
        return bytes([16 * len(value) + _KINDS[type(value[0])]]) + b"".join(map(_written, value))
    return _varint(len(value)) + value if isinstance(value, bytes) else _varint(2 * value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value >> 7)
