"""Finding a table's header, and the columns that a formula names in it."""

from __future__ import annotations

import csv
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

_SEPARATORS = ",;\t|"
_ROWS = 100  # How far down the header may be.
_CELLS = 50_000  # The search of a very wide file ends sooner.


@dataclass(frozen=True)
class Header:
    sep: str
    cells: tuple[str, ...]
    lines: int  # Up to its end, with any title.
    width: int  # The fields in a row: more than the cells where the rows end in a separator and the header does not.
    found: int  # How many of the wanted columns it holds.


def find_header(lines: Sequence[str], wanted: Collection[str], sep: str | None) -> Header | None:
    """The row that holds most of the `wanted` columns; of those, the first that is not a mere title."""
    keys = set(map(_folded, wanted))
    best: tuple[tuple[int, bool, int, bool], Header] | None = None
    for each in sep or _SEPARATORS:
        rows = _first_rows(lines, each)
        filled = [sum(1 for cell in cells if cell.strip()) for cells, _ in rows]
        most = max(filled, default=0)
        for k, (cells, end) in enumerate(rows):
            found = len(keys.intersection(map(_folded, cells)))
            if best is None or (found, 2 * filled[k] > most) >= best[0][:2]:
                usual = Counter(len(cells) for cells, _ in rows[k + 1 :] or rows).most_common(1)[0][0]
                score = (found, 2 * filled[k] > most, min(len(cells), usual), len(cells) == usual)
                if best is None or (score > best[0] if best[1].sep != each else score[:3] > best[0][:3]):
                    best = score, Header(each, tuple(cells), end, max(usual, len(cells)), found)
            if found == len(keys) and filled[k] == most:
                if found > 1 and best is not None:
                    return best[1]
                break
    return best[1] if best else None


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


def _first_rows(lines: Sequence[str], sep: str) -> list[tuple[list[str], int]]:
    """The rows that are not blank, each with the line on which it ends."""
    reader = csv.reader(map(str.strip, lines) if sep == " " else lines, delimiter=sep, skipinitialspace=True)
    rows, size = [], 0
    with suppress(csv.Error):  # With the wrong separator, a long line is one overlong field.
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((cells, reader.line_num))
                size += len(cells)
            if len(rows) == _ROWS or (size > _CELLS and len(rows) > 4):
                break
    return rows
