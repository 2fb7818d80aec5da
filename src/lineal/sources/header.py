"""Finding a table's header, and the columns that a formula names in it."""

from __future__ import annotations

import csv
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

_SEPARATORS = ",;\t| "  # A space stands for any run of spaces and tabs.
_ROWS = 100  # How far down the header may be.
_CELLS = 50_000  # The search of a very wide file ends sooner.


@dataclass(frozen=True)
class Header:
    sep: str
    cells: tuple[str, ...]
    lines: int  # Up to its end, with any title.
    width: int  # The fields in a row: more than the cells where the rows end in a separator and the header does not.
    found: int  # How many of the wanted columns it holds.

    @property
    def named(self) -> int:
        """The number of fields up to the last one that has a name."""
        return next((j for j in range(len(self.cells), 1, -1) if self.cells[j - 1].strip()), 1)


class _Row(NamedTuple):
    cells: list[str]
    end: int  # The number of its last line.
    quoted: bool  # Whether it begins with a quote.


def find_header(lines: Sequence[str], wanted: Collection[str], sep: str | None) -> Header | None:
    """The row that holds most of the `wanted` columns; of those, the first that is not a mere title."""
    keys = set(map(_folded, wanted))
    best, best_score = None, (-1, False, 0, False)
    for each in sep or _SEPARATORS:
        rows = _first_rows(lines, each)
        filled = [sum(1 for cell in row.cells if cell.strip()) for row in rows]
        most = max(filled, default=0)
        for k, row in enumerate(rows):
            cells = [row.cells[0].lstrip("# "), *row.cells[1:]]
            found = len(keys.intersection(map(_folded, [row.cells[0], *cells])))
            if (found, 2 * filled[k] > most) < best_score[:2]:
                continue
            if row.cells[0].startswith("#") and keys and any(keys <= set(map(_folded, r.cells)) for r in rows[k + 1 :]):
                continue  # A comment above the header.
            usual = _usual_width(rows[k + 1 :] or rows)
            if each == " " and best and best.sep != " " and len(best.cells) > 1 and (found <= best.found or usual < 2):
                continue  # Words within fields are parted by spaces too.
            score = (found, 2 * filled[k] > most, min(len(cells), usual), len(cells) == usual)
            if best is None or (score > best_score if best.sep != each else score[:3] > best_score[:3]):
                cells = _aligned(row, rows[k + 1 :], each, keys)
                best, best_score = Header(each, tuple(cells), row.end, max(usual, len(cells)), found), score
            if found == len(keys) and filled[k] == most:
                if found > 1:
                    return best
                break
    return best


def given_header(lines: Sequence[str], names: Sequence[str], sep: str | None) -> Header | None:
    """For a file with no header: `names`, with the separator that gives each row that many fields."""
    widths = {each: _usual_width(rows) for each in sep or _SEPARATORS if (rows := _first_rows(lines, each))}
    if not widths:
        return None
    best = max(widths, key=lambda each: (widths[each] == len(names), each != " " and widths[each] > 1, widths[each]))
    return Header(best, tuple(names), 0, widths[best], len(names))


def _usual_width(rows: Sequence[_Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _aligned(header: _Row, rows: Sequence[_Row], sep: str, keys: Collection[str]) -> list[str]:
    """The header's cells, without the "#" that NumPy puts first, or with a blank above the row names that R writes."""
    first, *rest = header.cells
    widths = {len(row.cells) for row in rows}
    if first == "#" and widths == {len(rest)}:
        return rest
    if widths == {len(header.cells) + 1} and any(row.cells[-1].strip() for row in rows):
        names = [row.cells[0] for row in rows]
        quoted = header.quoted and all(row.quoted for row in rows) and len(set(names)) == len(names)
        counted = sep != "," and any(names == [str(start + k) for k in range(len(names))] for start in (0, 1))
        if quoted or counted:
            return ["", *header.cells]
    bare = first.lstrip("# ")
    return [bare if _folded(bare) in keys and _folded(first) not in keys else first, *rest]


def names_for(cells: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The columns' names: as `wanted` spells them, where they differ only in letter case, spaces or Unicode form."""
    names = [cell.strip().strip("\ufeff\u200b") for cell in cells]
    present = set(names)
    absent = {_folded(name): name for name in wanted if name not in present}
    if not absent:
        return names
    claimed = set(wanted)
    return [name if name in claimed else absent.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().strip("\ufeff\u200b").split())


def _first_rows(lines: Sequence[str], sep: str) -> list[_Row]:
    """The first rows that are not blank."""
    tidy = (line.replace('\\"', '""').replace("\t", " ").strip() for line in lines) if sep == " " else lines
    reader = csv.reader(tidy, delimiter=sep, skipinitialspace=True)
    rows, size = [], 0
    with suppress(csv.Error):  # With the wrong separator, a long line is one overlong field.
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(_Row(cells, reader.line_num, lines[reader.line_num - 1].startswith('"')))
                size += len(cells)
            if len(rows) == _ROWS or (size > _CELLS and len(rows) > 4):
                break
    return rows
