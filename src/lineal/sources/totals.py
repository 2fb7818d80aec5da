"""Finding a row that sums up other rows."""

import numpy as np
import polars as pl

from lineal.sources.numerals import Numerals

_WORDS = ("total", "sum", "gesamt", "overall", "average", "mean")
_MARKED = rf"(?i)\b(sub|ins)?({'|'.join(_WORDS)})(s|e|me)?\b"
_ALONE = r"(?i)^\W*(grand |sub-?)?(totals?|sum)\W*$"
_LAST_ROWS = 10  # Footnotes may follow the total.


def may_hold_total(data: bytes) -> bool:
    text = pl.Series([data.decode(errors="ignore")])
    return bool(text.str.contains_any(list(_WORDS), ascii_case_insensitive=True)[0])


def total_row(frame: pl.DataFrame, ends_file: bool) -> tuple[int, str] | None:
    """The first row of totals among cells of text, and its label.

    A lone "Total" near the file's end is enough. Any other such word could be a name, so the numbers must add up too.
    """
    for labels in frame.get_columns()[:3]:
        rows = labels.str.contains(_MARKED).arg_true().to_list()
        alone = labels.str.contains(_ALONE).arg_true().to_list()
        near_end = ends_file and len(alone) == 1 and alone[0] >= len(frame) - _LAST_ROWS
        if near_end and _begins_row(frame, labels.name, alone[0]):
            return alone[0], labels[alone[0]]
        if 0 < 3 * len(rows) <= len(frame) and any(_adds_up(column, rows) for column in frame.get_columns()[:50]):
            return rows[0], labels[rows[0]]
    return None


def _begins_row(frame: pl.DataFrame, name: str, row: int) -> bool:
    return not any(frame.row(row)[: frame.get_column_index(name)])


def _adds_up(cells: pl.Series, rows: list[int]) -> bool:
    """Whether most of `rows` hold the sum of the rows since the one before, or the sum of all the other rows."""
    text = cells.str.strip_chars()
    values = Numerals.of(text.drop_nulls(), None, ".").read(text).fill_nan(None).fill_null(0).to_numpy()
    with np.errstate(all="ignore"):
        others, matches = np.delete(values, rows), 0
        for before, row in zip([-1, *rows], rows, strict=False):
            for parts in (values[before + 1 : row], others):
                if np.count_nonzero(parts) > 1 and values[row] and np.isclose(parts.sum(), values[row], 1e-3, 0):
                    matches += 1
                    break
    return 2 * matches > len(rows)
