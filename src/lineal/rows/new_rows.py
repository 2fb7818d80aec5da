"""Reading rows to predict: none is dropped, and each has a status that says what, if anything, is wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.formula.encoding import Encoding
from lineal.formula.expressions import columns_read
from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.average_levels import with_average_levels
from lineal.rows.reader import CELLS_A_BATCH, RawBatch, Reader, extremes, undefined_in
from lineal.rows.rows import Rows
from lineal.rows.tally import Tally
from lineal.sources.source import Table

OK = "ok"


class Status:
    """A short text per row, kept as codes."""

    def __init__(self, rows: int) -> None:
        self.codes = np.zeros(rows, dtype=np.uint32)
        self.texts = [OK]

    def mark(self, rows: Mask | Codes, text: str) -> None:
        """Add `text` to what these rows already say."""
        if not len(said := self.codes[rows]):
            return
        before, which = np.unique(said, return_inverse=True)
        self.codes[rows] = len(self.texts) + which
        self.texts += [f"{self.texts[code]}; {text}" if code else text for code in before]

    def series(self) -> pl.Series:
        texts = pl.Series("status", self.texts)
        return texts.gather(self.codes) if len(texts) > 1 else texts.new_from_index(0, len(self.codes))


@dataclass(frozen=True)
class NewRows:
    """A batch. `rows` are those that can be predicted, at the places `where`; a new group has the code `UNSEEN`.

    Their responses and weights may be NaN; `complete` says which rows a fit would have used.
    """

    rows: Rows
    where: Codes
    complete: Mask
    status: Status

    def mark(self, rows: Mask, text: str) -> None:
        if rows.any():
            self.status.mark(self.where[rows], text)

    def for_every_row(self, values: Array) -> Array:
        """A value for each of `rows` as one for each row of the batch."""
        if len(self.where) == len(self.status.codes):
            return values
        every = np.full(len(self.status.codes), np.nan)
        every[self.where] = values
        return every


def read_new(reader: Reader, part: Table, tally: Tally, extended: bool, together: int = 0) -> Iterator[NewRows]:
    """Read a part in batches of at least `together` rows. `tally` holds the ranges of the fitted rows."""
    encoding = reader.encoding
    predictors = [*encoding.numerics, *encoding.formula.offsets]
    required = {name for node in (*predictors, *reader.keys) for name in node.columns}
    measured = set(columns_read(encoding.numerics, "number"))
    for raw in reader.raw(part, max(batch_rows(encoding), together)):
        yield _checked(reader, raw, part, required, measured, tally, extended)


def batch_rows(encoding: Encoding) -> int:
    dense, slots = encoding.fixed.vector_counts
    if encoding.fills:  # A batch with an unseen level holds every column in full.
        dense = max(dense, encoding.fixed.width // 8)
    return max(CELLS_A_BATCH // (dense + 2 * slots + 2), 256)


def _checked(
    reader: Reader,
    raw: RawBatch,
    part: Table,
    required: Collection[str],
    measured: Collection[str],
    tally: Tally,
    extended: bool,
) -> NewRows:
    """Give each row of a batch its status, and build the design of those that can be predicted.

    A row cannot be if it lacks a `required` column. It is an extrapolation if a `measured` column is out of range.
    """
    size = len(raw.position)
    status = Status(size)
    complete = np.ones(size, dtype=bool)
    low, high = extremes(raw.block)
    fills, filled = reader.encoding.fills, dict(raw.filled)
    for name, rows in reader.missing(raw, part, low, high).items():
        complete &= ~rows
        if fills and name in fills.labels:
            filled[name] = rows
        elif name in required:
            status.mark(rows, f"missing {name}")
    batch = reader.batch(raw, part, extended)
    present = status.codes == 0
    for node in reader.computed:
        undefined = undefined_in(batch, node)
        complete &= ~undefined
        if not any(node is response for response in reader.responses):
            status.mark(undefined & present, f"{node.text} is undefined")
    codes = reader.codes(batch)
    unseen = [(node, codes[node.text] == UNSEEN) for node in reader.encoding.factors]
    for node, rows in () if fills else unseen:
        status.mark(rows & present, f"unseen level of {node.text}")
    valid = status.codes == 0
    fitted_ranges = dict(zip(tally.columns, zip(tally.low.tolist(), tally.high.tolist(), strict=True), strict=True))
    for j, name in enumerate(reader.stacked):
        if name not in measured:
            continue
        least, greatest = fitted_ranges[name]
        if not least <= low[j] <= high[j] <= greatest:
            outside = (raw.block[j] < least) | (raw.block[j] > greatest)
            status.mark(outside & (status.codes == 0), f"extrapolation in {name}")
    for name, rows in filled.items():
        status.mark(rows & valid, f"filled {name}")
    for node, rows in unseen if fills else ():
        complete &= ~rows
        is_labelled = ~np.any([filled.get(name, np.zeros(size, dtype=bool)) for name in node.columns], axis=0)
        status.mark(rows & valid & is_labelled, f"unseen level of {node.text} taken as average")
    if not valid.all():
        raw = raw.keep(valid)
        codes = {text: each[valid] for text, each in codes.items()}
        batch = reader.batch(raw, part, extended)
    numbers = reader.option_values(batch, allow_missing=True)
    with np.errstate(invalid="ignore"):
        if fills and any((rows & valid).any() for _, rows in unseen):
            known = codes | {node.text: np.maximum(codes[node.text], 0) for node, _ in unseen}
            built = with_average_levels(reader.rows(raw, batch, known, numbers), reader.encoding, batch, codes)
        else:
            built = reader.rows(raw, batch, codes, numbers)
    return NewRows(built, np.flatnonzero(valid), complete[valid], status)
