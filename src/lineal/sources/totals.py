"""Finding a row that sums up other rows, which would otherwise pass for an observation."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.sources.blocks import TextBlock
from lineal.sources.fields import Fields
from lineal.sources.numerals import Numerals
from lineal.sources.settings import option

LABEL_COLUMNS = 3  # A row of totals has its label in one of the first columns.

_MARKED = r"(?i)\b(sub|ins)?(total|sum|gesamt|overall|average|mean)(s|e|me)?\b"
_MAY_BE_MARKED = r"(?i-u)total|sum|gesamt|overall|average|mean"  # This is many times quicker to search for.
_ALONE = r"(?i)^\W*(grand |sub-?)?(totals?|sum)\W*$"
_NUMBER = r"\W*\d[\d\s.,'’]*([eE][-+]?\d+)?\W*"
_LAST_ROWS = 10  # Footnotes may follow the total.
_MOST_MARKED = 100  # So many rows with such a word show whether they are totals.
_MANY_ROWS, _FAR_ABOVE = 1000, 20


def refuse_totals(frame: pl.DataFrame, fields: Fields, block: TextBlock, first_row: int) -> None:
    """Raise an error if a row of totals is among these fields of a block. The file's rows begin at `first_row`."""

    def sum_before(column: str) -> float:
        blocks = fields.text.blocks(2**23, first_row, block.offset)
        cells = (fields.of(each, [int(column)], {})[column] for each in blocks)
        return sum(float(each.cast(pl.Float64, strict=False).sum()) for each in cells)

    is_first, width = block.offset == first_row, fields.header.width
    row = _labelled_total(frame, begins_file=is_first, ends_file=block.last)
    if row is None and block.last and _last_row_is_sum(frame, width, None if is_first else sum_before):
        row = len(frame) - 1
    if row is not None:
        place, line = fields.place(block, row)
        first = next(filter(None, fields.of(block, range(width), {}).row(row)))
        raise LinealError(
            f"A total seems to stand in {place}, which begins with {first!r}. "
            f"Pass {option('skip', line)} to leave it out, or rename or move it if it is an observation."
        )


def _labelled_total(frame: pl.DataFrame, *, begins_file: bool, ends_file: bool) -> int | None:
    """The first row of a block that has a word such as "Total" for its label.

    A lone "Total" near the file's end is enough. Any other such word could be a name, so the numbers must add up too.
    """
    for place, labels in enumerate(frame.get_columns()[:LABEL_COLUMNS]):
        if labels.dtype != pl.String or not labels.str.contains(_MAY_BE_MARKED).any():
            continue
        alone = labels.str.contains(_ALONE).arg_true() if ends_file else labels.clear()
        if len(alone) == 1 and alone[0] >= len(frame) - _LAST_ROWS and not any(frame.row(alone[0])[:place]):
            return int(alone[0])
        marked = labels.str.contains(_MARKED).arg_true()
        if 0 < 3 * len(marked) <= len(frame):
            rows = marked.head(_MOST_MARKED).to_list()
            top = frame.head(marked[_MOST_MARKED]) if len(marked) > _MOST_MARKED else frame
            for cells in top.get_columns()[:50]:
                has_numbers = cells.dtype != pl.String or any(re.fullmatch(_NUMBER, cells[k] or "") for k in rows[:5])
                if has_numbers and _adds_up(_numbers(cells), rows, is_whole=begins_file and ends_file):
                    return int(rows[0])
    return None


def _last_row_is_sum(frame: pl.DataFrame, width: int, sum_before: Callable[[str], float] | None) -> bool:
    """Whether the last row, however it is labelled, has two or more numbers, and each is the sum of those above.

    `sum_before` reads the file to sum a column above this block. It is None if the block is the whole file.
    """
    sums = 0
    for cells in frame if len(frame) > (0 if sum_before else 3) else ():
        if last := cells.slice(-1).cast(pl.Float64, strict=False).item():
            above = cells.slice(0, len(cells) - 1).cast(pl.Float64, strict=False)
            if sum_before and abs(last) <= 2 * np.nanmax(np.abs(above.to_numpy()), initial=0):
                return False
            total = float(above.sum()) + (sum_before(cells.name) if sum_before else 0)
            if not abs(total - last) <= 1e-9 * abs(last) or (not sum_before and (above != 0).sum() < 3):
                return False
            sums += 1
    return 2 <= sums < width


def _numbers(cells: pl.Series) -> Array:
    if cells.dtype == pl.String:
        text = cells.str.strip_chars()
        cells = Numerals.of(text.drop_nulls().head(1000), None, ".").read(text)
    return cells.to_numpy()


def _adds_up(values: Array, rows: list[int], *, is_whole: bool) -> bool:
    """Whether most of `rows` hold the sum of the rows since the one before or of all others; or the last, the mean.

    A block may lack some of the rows that a total sums. There, it is enough to be far above each of many others.
    """
    others = np.delete(values, rows)
    others = others[np.isfinite(others)]
    if np.count_nonzero(others) < 2:
        return False
    if rows == [len(values) - 1] and np.isclose(others.mean(), values[-1], rtol=0, atol=1e-3 * others.std()):
        return bool(others.std())
    is_far_above = np.abs(values[rows]) > _FAR_ABOVE * np.abs(others).max()
    if not is_whole and len(others) >= _MANY_ROWS and 2 * is_far_above.sum() > len(rows):
        return True
    finite = np.where(np.isfinite(values), values, 0)
    finite[rows] = 0
    since, counts = (np.diff(np.cumsum(each)[rows], prepend=0) for each in (finite, finite != 0))
    is_sum = np.abs(np.array([since, np.full(len(rows), others.sum())]) - values[rows]) < 1e-3 * np.abs(values[rows])
    return bool(2 * ((is_sum[0] & (counts > 1)) | is_sum[1]).sum() > len(rows))
