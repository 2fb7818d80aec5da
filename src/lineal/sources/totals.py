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


def total_row(frame: pl.DataFrame, ends_file: bool) -> int | None:
    """The first row of totals among cells of text.

    A lone "Total" near the file's end is enough. Any other such word could be a name, so the numbers must add up too.
    """
    for labels in frame.get_columns()[:3]:
        rows = labels.str.contains(_MARKED).arg_true().to_list()
        alone = labels.str.contains(_ALONE).arg_true().to_list()
        near_end = ends_file and len(alone) == 1 and alone[0] >= len(frame) - _LAST_ROWS
        if near_end and _begins_row(frame, labels.name, alone[0]):
            return alone[0]
        if 0 < 3 * len(rows) <= len(frame) and any(_adds_up(column, rows) for column in frame.get_columns()[:50]):
            return rows[0]
    return None


def last_row_is_sum(frame: pl.DataFrame) -> bool:
    """Whether the last row, however it is labelled, has two or more numbers, and each is the sum of those above."""
    sums = 0
    for cells in frame.get_columns() if len(frame) > 3 else ():
        numbers = cells.cast(pl.Float64, strict=False)
        if last := numbers[-1]:
            if not abs(float(numbers.sum()) - 2 * last) <= 1e-9 * abs(last) or (numbers != 0).sum() < 4:
                return False
            sums += 1
    return 2 <= sums < frame.width


def _begins_row(frame: pl.DataFrame, name: str, row: int) -> bool:
    return not any(frame.row(row)[: frame.get_column_index(name)])


def _adds_up(cells: pl.Series, rows: list[int]) -> bool:
    """Whether most of `rows` hold the sum of the rows since the one before or of all others; or the last, the mean."""
    text = cells.str.strip_chars()
    values = Numerals.of(text.drop_nulls(), None, ".").read(text).to_numpy()
    others, matches = np.delete(values, rows), 0
    others = others[np.isfinite(others)]
    if np.count_nonzero(others) < 2:
        return False
    if rows == [len(values) - 1] and np.isclose(others.mean(), values[-1], rtol=0, atol=1e-3 * others.std()):
        return bool(others.std())
    total = others.sum()
    for before, row in zip([-1, *rows], rows, strict=False):
        parts = np.nan_to_num(values[before + 1 : row], posinf=0, neginf=0)
        sums = [total, parts.sum()] if np.count_nonzero(parts) > 1 else [total]
        matches += bool(values[row] and np.isclose(sums, values[row], rtol=1e-3, atol=0).any())
    return 2 * matches > len(rows)
