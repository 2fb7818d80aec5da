"""Reading rows to predict: none is dropped, and each has a status that says what, if anything, is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.formula.encoding import Encoding
from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.average_levels import with_average_levels
from lineal.rows.reader import CELLS_A_BATCH, RawBatch, Reader, extremes, undefined_in
from lineal.rows.rows import Rows
from lineal.rows.tally import Tally
from lineal.runtime import serial
from lineal.sources.source import Table

OK = "ok"
_ALL_OK = pl.Series("status", [OK])


class Status:
    """A short text per row, kept as codes."""

    def __init__(self, rows: int) -> None:
        self.codes = np.zeros(rows, dtype=np.uint32)
        self.texts = [OK]

    @property
    def is_ok(self) -> bool:
        return len(self.texts) == 1

    def ok_rows(self) -> Mask:
        return np.logical_not(self.codes)

    def mark(self, rows: Mask | Codes, text: str) -> None:
        """Add `text` to what these rows already say."""
        old_codes = self.codes[rows]
        if not len(old_codes):
            return
        new_code_of = np.zeros(len(self.texts), dtype=np.uint32)
        for code in np.bincount(old_codes).nonzero()[0].tolist():
            new_code_of[code] = len(self.texts)
            self.texts.append(f"{self.texts[code]}; {text}" if code else text)
        self.codes[rows] = new_code_of[old_codes]

    def series(self) -> pl.Series:
        """The texts as a column, which may be shared and so must not be changed in place."""
        if self.is_ok:
            return _ALL_OK if len(self.codes) == 1 else _ALL_OK.new_from_index(0, len(self.codes))
        return serial.taken(pl.Series("status", self.texts), self.codes)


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
        if np.count_nonzero(rows):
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
    for raw in reader.raw(part, max(batch_rows(reader.encoding), together)):
        yield _checked(reader, raw, part, tally, extended)


def batch_rows(encoding: Encoding) -> int:
    """How many new rows make a batch that stays in cache."""
    dense, slots = encoding.fixed.vector_counts
    if encoding.fills:  # A batch with an unseen level holds every column in full.
        dense = max(dense, encoding.fixed.width // 8)
    return max(CELLS_A_BATCH // (dense + 2 * slots + 2), 256)


def _checked(reader: Reader, raw: RawBatch, part: Table, tally: Tally, extended: bool) -> NewRows:
    """Give each row of a batch its status, and build the design of those that can be predicted."""
    size = len(raw.position)
    status = Status(size)
    incomplete = np.zeros(size, dtype=bool)
    low, high = extremes(raw.block)
    fills = reader.encoding.fills
    filled = dict(raw.filled)
    for name, rows in reader.missing(raw, part, low, high).items():
        incomplete |= rows
        if fills and name in fills.labels:
            filled[name] = rows
        elif name in reader.required:
            status.mark(rows, f"missing {name}")
    batch = reader.batch(raw, part, extended)
    present = status.ok_rows()
    for node in reader.computed:
        if np.count_nonzero(undefined := undefined_in(batch, node)):
            incomplete |= undefined
            if not any(node is response for response in reader.responses):
                status.mark(undefined & present, f"{node.text} is undefined")
    codes = reader.codes(batch)
    unseen = [(node, rows) for node in reader.encoding.factors if np.count_nonzero(rows := codes[node.text] == UNSEEN)]
    if not fills:
        for node, rows in unseen:
            status.mark(rows & present, f"unseen level of {node.text}")
    are_all_valid = status.is_ok
    valid = present if are_all_valid else status.ok_rows()
    if not reader.responses:  # Residuals come without a status.
        _mark_extrapolation(status, reader, raw, tally, low, high)
    for name, rows in filled.items():
        status.mark(rows & valid, f"filled {name}")
    if fills:
        for node, rows in unseen:
            incomplete |= rows
            is_labelled = ~np.any([filled.get(name, np.zeros(size, dtype=bool)) for name in node.columns], axis=0)
            status.mark(rows & valid & is_labelled, f"unseen level of {node.text} taken as average")
    if not are_all_valid:
        raw, incomplete = raw.keep(valid), incomplete[valid]
        codes = {text: each[valid] for text, each in codes.items()}
        batch = reader.batch(raw, part, extended)
    numbers = reader.option_values(batch, allow_missing=True) if reader.numbers else {}
    with nullcontext() if reader.is_plain else np.errstate(invalid="ignore"):
        if fills and any((rows & valid).any() for _, rows in unseen):
            known = codes | {node.text: np.maximum(codes[node.text], 0) for node, _ in unseen}
            built = with_average_levels(reader.rows(raw, batch, known, numbers), reader.encoding, batch, codes)
        else:
            built = reader.rows(raw, batch, codes, numbers)
    return NewRows(built, valid.nonzero()[0], ~incomplete, status)


def _mark_extrapolation(status: Status, reader: Reader, raw: RawBatch, tally: Tally, low: Array, high: Array) -> None:
    """Name, for each row that is otherwise fine, the first predictor that lies outside the fitted range."""
    least, greatest = tally.ranges_of(reader.measured)
    for j in (~((least <= low) & (high <= greatest))).nonzero()[0].tolist():
        outside = (raw.block[j] < least[j]) | (raw.block[j] > greatest[j])
        if np.count_nonzero(outside):
            status.mark(outside & status.ok_rows(), f"extrapolation in {reader.stacked[j]}")
