"""From a source's columns to `Rows`: conversion, the checks on values, and the choice of complete rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import Batch, columns_read, key_parts
from lineal.formula.fills import Fills
from lineal.formula.layout import Layout, distinct
from lineal.formula.levels import Levels
from lineal.formula.syntax import Name, Node
from lineal.lazy import cached_property, replace_keeping
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.double_double import Real, to_double_double, to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.events import event_labels
from lineal.rows.rows import Rows
from lineal.rows.tally import Tally
from lineal.sources.columns import Column, missing_in, sliced
from lineal.sources.matrices import MatrixTable
from lineal.sources.source import Needs, Table

CELLS_A_BATCH = 2**19  # So many numbers stay in the processor's cache.
LARGEST = 1e60  # Weighted squares of larger values, or of their ratios, could overflow.
_ONE = np.float64(1).tobytes()
_CONSTANT = ""  # Stands for the column of ones among the names of columns.


@dataclass(frozen=True)
class RawBatch:
    """A batch before any row is dropped. `block` has a row per number column."""

    block: Array
    labels: Mapping[str, Column]
    position: Codes
    filled: Mapping[str, Mask] = field(default_factory=dict)  # The rows that were filled, by column.

    def keep(self, rows: Mask) -> RawBatch:
        mask = pl.Series(rows) if self.labels else rows
        labels = {name: x[rows] if isinstance(x, np.ndarray) else x.filter(mask) for name, x in self.labels.items()}
        return RawBatch(self.block.compress(rows, axis=1), labels, self.position[rows])


class _ByName(Mapping[str, Array]):
    """The rows of a block by name. There may be thousands, of which a plain design asks for none."""

    def __init__(self, block: Array, place_of: Mapping[str, int]) -> None:
        self.block, self.place_of = block, place_of

    def __getitem__(self, name: str) -> Array:
        vector: Array = self.block[self.place_of[name]]
        return vector

    def __iter__(self) -> Iterator[str]:
        return iter(self.place_of)

    def __len__(self) -> int:
        return len(self.place_of)


@dataclass(frozen=True, eq=False)
class Reader:
    """The steps that turn a part of a source into `Rows`.

    `raw` cuts it into batches of numbers and labels, `complete` drops the rows that cannot be used, `batch` lets the
    formula be evaluated on the rest, and `rows` builds the design matrix. A reader holds no rows, so it can be sent to
    a worker.
    """

    encoding: Encoding
    responses: Sequence[Node]
    groups: Sequence[Node]
    numbers: Mapping[str, Node] = field(default_factory=dict)  # The options with a number per row.
    levels: Mapping[str, Levels] = field(default_factory=dict)  # Of the groupings that only the fit needs.
    also: Sequence[str] = ()  # Columns that matter only for where they are missing.
    refuse_missing: bool = False
    stand_ins: Mapping[str, float | pl.Series] = field(default_factory=dict)  # For columns that need not be read.

    @cached_property
    def stacked(self) -> tuple[str, ...]:
        """The number columns, in the order of a design's vectors, so that a plain design needs no second copy."""
        others = [*self.encoding.numerics, *self.encoding.formula.offsets, *self.numbers.values()]
        names = [*columns_read(self.responses, "number"), _CONSTANT, *columns_read(others, "number")]
        names += columns_read(self.keys, "number", as_key=True)
        return tuple(dict.fromkeys(names))

    @cached_property
    def keys(self) -> list[Node]:
        """The factors and the groupings, which are all that have levels."""
        return distinct([*self.encoding.factors, *self.groups])

    @cached_property
    def computed(self) -> list[Node]:
        """The expressions that can be undefined in a complete row."""
        parts = [part for node in self.keys for part in key_parts(node)]
        nodes = [*self.responses, *self.encoding.numerics, *self.encoding.formula.offsets, *parts]
        return [node for node in nodes if not isinstance(node, Name)]

    @cached_property
    def labelled(self) -> tuple[str, ...]:
        """The columns that are read as labels."""
        names = columns_read(self.keys, "label", as_key=True)
        names += columns_read([*self.computed, *self.numbers.values()], "label")
        return tuple(dict.fromkeys([*names, *self.also]))

    @cached_property
    def needs(self) -> Needs:
        """The columns to ask a source for, each with its role."""
        needs: dict[str, Any] = dict.fromkeys(self.stacked, "number") | dict.fromkeys(self.labelled, "label")
        for name in (_CONSTANT, *self.stand_ins, *(self.encoding.fills.indicators if self.encoding.fills else ())):
            needs.pop(name, None)
        if self.responses and event_labels(self.encoding):  # `Encoding.numbers` turns them into 0 and 1.
            needs[self.encoding.responses[0]] = "label"
        return needs

    @cached_property
    def required(self) -> set[str]:
        """The columns without which a row cannot be predicted."""
        nodes = (*self.encoding.numerics, *self.encoding.formula.offsets, *self.keys)
        return {name for node in nodes for name in node.columns}

    @cached_property
    def measured(self) -> tuple[str | None, ...]:
        """`stacked`, with None for all but the predictors, whose ranges tell what is an extrapolation."""
        names = set(columns_read(self.encoding.numerics, "number"))
        return tuple(name if name in names else None for name in self.stacked)

    @cached_property
    def _place_of(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.stacked)}

    @cached_property
    def _plain_places(self) -> Codes:
        """The column of `Rows.joint` for each vector of a plain design."""
        layout = self.encoding.fixed
        width = layout.width + len(self.responses)
        if not layout.intercept:  # `joint` has a column of ones in any case.
            width += 1
        return (np.arange(width) - len(self.responses)) % width

    @cached_property
    def is_plain(self) -> bool:
        """Whether the design's vectors are just the first number columns."""
        terms = self.encoding.formula.fixed.terms
        if self.computed or self.encoding.factors or self.encoding.formula.offsets or any(len(t) > 1 for t in terms):
            return False
        names = [*(node.columns[0] for node in self.responses), _CONSTANT, *(term[0].columns[0] for term in terms)]
        return tuple(names) == self.stacked[: len(names)]

    def knowing(self, encoding: Encoding, levels: Mapping[str, Levels]) -> Reader:
        """This reader with what `Encoding.knowing` gave, so that it still reads the same columns."""
        return replace_keeping(
            self, ("stacked", "_place_of", "keys", "computed", "labelled", "needs"), encoding=encoding, levels=levels
        )

    def raw(self, part: Table, batch_rows: int) -> Iterator[RawBatch]:
        """Convert a part's columns to the model's units and labels, and cut them into batches of equal size."""
        encoding = self.encoding
        fills = encoding.fills

        def numbers(name: str) -> Any:
            if name == _CONSTANT:
                return np.ndarray(part.rows, float, _ONE, strides=[0])  # This is `np.broadcast_to`, but quicker.
            if name in self.stand_ins or (fills and name in fills.indicators):
                return np.broadcast_to(self.stand_ins.get(name, 0.0), part.rows)
            return encoding.numbers(name, part.columns[name], part.place)

        def labels(name: str) -> Column:
            if isinstance(level := self.stand_ins.get(name), pl.Series):
                return level.new_from_index(0, part.rows)
            return encoding.labels(name, part.columns[name])

        if isinstance(part, MatrixTable):
            stack = part.stacker(self.stacked, numbers)
        else:
            stack = partial(_stack, list(map(numbers, self.stacked)))
        labelled = {name: labels(name) for name in self.labelled}
        gaps = {}
        if fills:
            gaps = {name: missing_in(part.columns[name]) for name in fills.unlabelled if name in self.needs}
        pieces = max(-(-part.rows // batch_rows), 1)
        for piece in range(pieces):
            start, stop = part.rows * piece // pieces, part.rows * (piece + 1) // pieces
            block = stack(start, stop)
            position = np.arange(part.start + start, part.start + stop)
            filled = {}
            if fills:
                filled = {name: rows[start:stop] for name, rows in gaps.items() if rows is not None}
                filled |= self._fill(block, fills)
            batch_labels = labelled
            if pieces > 1:
                batch_labels = {name: sliced(column, start, stop) for name, column in labelled.items()}
            yield RawBatch(block, batch_labels, position, filled)

    def _fill(self, block: Array, fills: Fills) -> dict[str, Mask]:
        """Fill a block's missing predictors and set their indicators. Return the rows that were filled, by column."""
        filled = {}
        for j in np.flatnonzero(np.isnan(block).any(axis=1)).tolist():
            if (name := self.stacked[j]) in fills.values:
                filled[name] = np.isnan(block[j])
                block[j, filled[name]] = fills.values[name]
        for indicator, name in fills.indicators.items():
            if name in filled and indicator in self._place_of:
                block[self._place_of[indicator]] = filled[name]
        return filled

    def batch(self, raw: RawBatch, part: Table, extended: bool = False) -> Batch:
        """The rows in the form on which a formula's expressions are evaluated."""
        return Batch(
            _ByName(raw.block, self._place_of),
            raw.labels,
            raw.position,
            part.locate,
            learned=self.encoding.learned,
            extended=extended,
            kinds=self.encoding.kinds,
            stored=part.columns,
            zones=self.encoding.zones,
        )

    def missing(self, raw: RawBatch, part: Table, low: Array, high: Array) -> dict[str, Mask]:
        """The missing rows of each column that has some. `low` and `high` are the block's extremes."""
        found = {name: rows for name, column in raw.labels.items() if (rows := missing_in(column)) is not None}
        sizes = np.maximum(-low, high)  # A column with a NaN has NaN as its extremes.
        if sum(sizes.tolist()) <= LARGEST:
            return found
        for j in (~(sizes <= LARGEST)).nonzero()[0]:
            name, values = self.stacked[j], raw.block[j]
            is_too_large = np.abs(values) > LARGEST
            if is_too_large.any():
                row = int(is_too_large.argmax())
                advice = f"Rescale it to below {LARGEST:g}."
                if np.isinf(values[row]):
                    advice = "Make it missing or drop the row."
                raise LinealError(f"Column {name!r} has {values[row]:g} in {part.locate(raw.position[row])}. {advice}")
            found[name] = np.isnan(values)
        return found

    def complete(self, raw: RawBatch, part: Table) -> tuple[RawBatch, Tally]:
        """Keep the rows with no missing value and some weight, and count those that are dropped."""
        read = len(raw.position)
        low, high = extremes(raw.block)
        missing = self.missing(raw, part, low, high)
        if missing:
            if self.refuse_missing:
                name, rows = min(missing.items(), key=lambda item: item[1].argmax())
                place = part.locate(raw.position[rows.argmax()])
                raise LinealError(f"Column {name!r} is missing in {place}. Fill it in, or use missing='drop'.")
            raw = raw.keep(~reduce(np.logical_or, missing.values()))
        complete = len(raw.position)
        numbers = self.option_values(self.batch(raw, part)) if self.numbers else {}
        if weightless := [numbers[name] == 0 for name in ("weights", "counts") if name in numbers]:
            keep = ~reduce(np.logical_or, weightless)
            if not keep.all():
                raw = raw.keep(keep)
        used = len(raw.position)
        n = float(numbers["counts"] @ keep) if "counts" in numbers else used
        if used < read:
            low, high = extremes(raw.block)
        missing_counts = {name: int(np.count_nonzero(rows)) for name, rows in missing.items()}
        return raw, Tally(read, used, n, complete - used, missing_counts, self.stacked, low, high)

    def option_values(self, batch: Batch, allow_missing: bool = False) -> dict[str, Array]:
        """Evaluate and check the options with a number per row, such as the weights."""
        numbers = {name: batch.vector(node) for name, node in self.numbers.items()}
        for name, values in numbers.items():
            least = 0 if name in ("weights", "sampling_weights", "counts") else -LARGEST
            rule = "finite and not negative" if least == 0 else "finite"
            wrong = (values < least) | (values > LARGEST)
            if not allow_missing:
                wrong |= np.isnan(values)
            if name == "counts":
                rule = "whole numbers from 0"
                wrong |= values % 1 > 0
            if np.count_nonzero(wrong):
                row = int(wrong.argmax())
                raise LinealError(
                    f"{name} must be {rule}, but {self.numbers[name].text} is {values[row]:g} in {batch.place(row)}."
                )
        return numbers

    def counts(self, batch: Batch) -> Array:
        """How many rows each row stands for."""
        return batch.vector(self.numbers["counts"]) if "counts" in self.numbers else np.ones(len(batch))

    def codes(self, batch: Batch) -> dict[str, Codes]:
        """Find each row's level of every factor and grouping."""
        levels = {**self.encoding.levels, **self.levels}
        return {node.text: levels[node.text].codes(*batch.key(node)) for node in self.keys}

    def rows(self, raw: RawBatch, batch: Batch, codes: Mapping[str, Codes], numbers: Mapping[str, Array]) -> Rows:
        """Build a batch's design matrix, with the responses, less any offset, as its last columns."""
        encoding = self.encoding
        layout = encoding.fixed
        r = len(self.responses)
        offsets = [batch.operand(node) for node in encoding.formula.offsets]
        offset = reduce(add, offsets) if offsets else None
        if self.is_plain and not batch.extended:
            width = len(self._plain_places)
            joint = Matrix(raw.block[:width], self._plain_places, np.empty((0, len(batch)), dtype=int), width)
        else:
            responses = [batch.operand(node) for node in self.responses]
            joint = _matrix(layout, batch, codes, [y if offset is None else y - offset for y in responses], True)
        effects = tuple(_matrix(each, batch, codes, [], each.intercept) for each in encoding.random)
        groups = {node.text: codes[node.text] for node in self.groups}
        observed = None
        if offset is not None:
            offset = to_float(offset)
            observed = np.array([batch.vector(node) for node in self.responses]).reshape(r, len(batch))
        numbers = {name: values.copy() for name, values in numbers.items()}  # A pass may overwrite the block.
        return Rows(joint, r, layout.intercept, batch.position, offset, numbers, groups, effects, observed)


def _stack(columns: Sequence[Array], start: int, stop: int) -> Array:
    if stop - start < len(columns[0]):
        columns = [column[start:stop] for column in columns]
    return np.concatenate(columns, dtype=float).reshape(len(columns), stop - start)


def extremes(block: Array) -> tuple[Array, Array]:
    """Each row's least and greatest value; NaN where it holds one."""
    if block.shape[1] == 1:
        return block[:, 0].copy(), block[:, 0].copy()
    return np.minimum.reduce(block, axis=1, initial=np.inf), np.maximum.reduce(block, axis=1, initial=-np.inf)


def undefined_in(batch: Batch, node: Node) -> Mask:
    """Find the rows in which an expression is NaN, infinite or too large."""
    if arguments := batch.band_arguments(node):
        return reduce(np.logical_or, (undefined_in(batch, each) for each in arguments))
    wrong: Mask = ~(np.abs(to_float(batch.values(node))) <= LARGEST)
    return wrong if wrong.ndim == 1 else np.logical_or.reduce(wrong)


def refuse_undefined(batch: Batch, nodes: Sequence[Node]) -> None:
    """Raise an error that names the first row in which one of these expressions is undefined."""
    for node in nodes:
        undefined = undefined_in(batch, node)
        if np.count_nonzero(undefined):
            row = int(undefined.argmax())
            values = [f"{name} is {batch.numbers[name][row]:g}" for name in node.columns if name in batch.numbers]
            raise LinealError(
                f"{node.text} is undefined or too large in {batch.place(row)}, where {listed(values)}. "
                "Drop such rows, or use another transformation."
            )


def _matrix(layout: Layout, batch: Batch, codes: Mapping[str, Codes], responses: list[Real], constant: bool) -> Matrix:
    """Build the matrix [1, X, responses] if `constant`, and else X. Factors with many levels stay as codes."""
    slots = layout.vector_counts[1]
    moved = int(constant and not layout.intercept)  # An added column of ones moves the others up.
    width = layout.width + moved + len(responses)
    leading = [*range(width - len(responses), width), 0] if constant else []
    places = np.array(leading + layout.dense_columns, dtype=int)
    if moved:
        places[len(leading) :] += 1
    block = np.empty((len(places) + slots, len(batch)))
    index = np.empty((slots, len(batch)), dtype=int)
    vectors: Any = to_double_double(block) if batch.extended else block
    for j, values in enumerate([*responses, 1.0] if constant else []):
        vectors[j] = values
    row = len(leading)
    slot = 0
    for term in layout.blocks:
        if not term.width:
            continue
        if not term.is_dense:
            for values, columns in term.vectors(batch, codes):
                vectors[len(places) + slot] = values
                index[slot] = columns + 1 if moved else columns
                slot += 1
            continue
        if len(term.variables) == 1:
            vectors[row : row + term.width] = term.dense(batch, codes)
        else:
            for values, column in term.vectors(batch, codes):
                vectors[row + column - term.start] = values
        row += term.width
    return Matrix(vectors, places, index, width)
