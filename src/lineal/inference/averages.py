"""Averages of the design's columns, and of their derivatives, with some variables held at chosen values.

A prediction is linear in the columns, so each average is a contrast of the coefficients. It comes as a row with an
entry per column and then the average offset.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import Batch, is_monomial, key_parts, reads
from lineal.formula.layout import Block, variables_of
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Name, Node, quoted
from lineal.inference.nesting import NestedCells
from lineal.lazy import cached_property
from lineal.numerics.arrays import EPSILON, Array, Codes
from lineal.numerics.double_double import Real, to_double_double, to_float
from lineal.rows.design import require_columns
from lineal.rows.grouping import Grouping
from lineal.rows.reader import Reader, refuse_undefined
from lineal.solvers.links import Link
from lineal.sources.columns import as_text
from lineal.sources.source import Role, Run, Source, Table

Held: TypeAlias = Mapping[str, pl.Series]  # For some columns, a value in each of several settings.
Sums: TypeAlias = Callable[[Batch, Array, Codes, int], Array]  # As `Predictors.sums`.
Ranges: TypeAlias = Mapping[str, float]  # For some columns, about how far each varies.
Vectors: TypeAlias = Iterator[tuple[Real, Codes | int]]
_MOST_CELLS = 2_000_000
_FEW_VALUES = 10


@dataclass(frozen=True, eq=False)
class Predictors:
    """The fixed part of a model as a function of the data's columns."""

    encoding: Encoding

    @cached_property
    def variables(self) -> list[Node]:
        return variables_of(self.encoding.formula.fixed.terms)

    @cached_property
    def factors(self) -> list[Node]:
        return [node for node in self.variables if node in self.encoding.factors]

    @cached_property
    def numerics(self) -> list[Node]:
        return [node for node in self.variables if node not in self.factors] + [*self.encoding.formula.offsets]

    def columns(self, role: Role | None = None, nodes: Sequence[Node] | None = None) -> list[str]:
        """The columns that these nodes, by default all, read in this role, by default any."""
        if nodes is None:
            return self._columns[role]
        uses = [use for node in nodes for use in reads(node, as_key=node in self.factors)]
        return list(dict.fromkeys(name for name, used_as in uses if role in (None, used_as)))

    @cached_property
    def _columns(self) -> dict[Role | None, list[str]]:
        nodes = [*self.variables, *self.numerics]
        return {role: self.columns(role, nodes) for role in (None, *get_args(Role))}

    @cached_property
    def _blocks_with(self) -> dict[str, list[Block]]:
        """The terms in which each variable stands, by its text."""
        blocks: dict[str, list[Block]] = {node.text: [] for node in (*self.variables, *self.numerics)}
        for block in self.encoding.fixed.blocks:
            for each in block.variables:
                blocks.setdefault(each.node.text, []).append(block)
        return blocks

    def column(self, name: object) -> str:
        """The column that a user means, who may write `factor(year)` for `year`."""
        known = self.columns()
        plain = [node for node in self.factors if list(map(type, key_parts(node))) == [Name]]
        spellings = {node.text: node.columns[0] for node in plain}
        if not isinstance(name, str) or not (name in known or name in spellings):
            raise LinealError(f"No term of the model uses a column {name!r}. {did_you_mean(str(name), known)}")
        return name if name in known else spellings[name]

    def batch(self, size: int, held: Held, base: Batch | None = None) -> Batch:
        """`base` with the `held` columns replaced. Each has one value, or one per row."""
        numbers, labels = (dict(base.numbers), dict(base.labels)) if base else ({}, {})
        for name, values in held.items():
            values = values if len(values) == size else values.new_from_index(0, size)
            labels[name] = self.encoding.labels(name, values)
            if name in self.columns("number"):
                numbers[name] = self.encoding.numbers(name, values, lambda _: "at=").astype(float)
        position, locate = (base.position, base.locate) if base else (np.arange(size), lambda _: "the reference grid")
        encoding = self.encoding
        return Batch(numbers, labels, position, locate, encoding.learned, kinds=encoding.kinds, zones=encoding.zones)

    def sums(self, batch: Batch, weights: Array, groups: Codes, size: int) -> Array:
        """For each of `size` groups of rows, the weighted sum of the design's row. `weights` may be a stack."""
        layout = self.encoding.fixed
        sums = self.term_sums(layout.blocks, self.encoding.formula.offsets, batch, weights, groups, size)
        sums[..., : layout.intercept] = group_totals(weights, groups, size)[..., None]
        return sums

    def term_sums(
        self, blocks: Sequence[Block], offsets: Sequence[Node], batch: Batch, weights: Array, groups: Codes, size: int
    ) -> Array:
        """As `sums`, but for these terms and offsets alone. The other entries are zero."""
        width = self.encoding.fixed.width + 1
        sums = np.zeros((*weights.shape[:-1], size, width))
        for values, column in self.vectors(blocks, offsets, batch):
            if not isinstance(column, int):
                cells = groups * width + column
                sums += group_totals(to_float(values) * weights, cells, size * width).reshape(sums.shape)
            elif size == 1:
                sums[..., 0, column] += weights @ np.broadcast_to(to_float(values), len(groups))
            else:
                sums[..., column] += group_totals(to_float(values) * weights, groups, size)
        return sums

    def vectors(self, blocks: Sequence[Block], offsets: Sequence[Node], batch: Batch) -> Vectors:
        """The vectors of these terms and offsets, each with its column or with each row's. Offsets have the last."""
        codes = {}
        variables = {each.node.text: each for block in blocks for each in block.variables}
        refuse_undefined(batch, [*offsets, *(each.node for each in variables.values() if each.levels is None)])
        for text, each in variables.items():
            if each.levels is not None:
                key = batch.key(each.node)
                codes[text] = each.levels.codes(*key)
                if len(unseen := np.flatnonzero(codes[text] == UNSEEN)):
                    level = ":".join(as_text(column)[int(unseen[0])] for column in key)
                    raise LinealError(f"{text} has no level {level!r}. {did_you_mean(level, each.levels.labels)}")
        for block in blocks:
            if block.width:
                yield from block.vectors(batch, codes)
        for node in offsets:
            yield batch.vector(node), self.encoding.fixed.width

    def slope_sums(self, ranges: Ranges, batch: Batch, weights: Array, groups: Codes, size: int) -> Array:
        """A stack of `sums`, one for the derivative by each column. Terms obey the product rule."""
        sums = np.zeros((len(ranges), size, self.encoding.fixed.width + 1))
        for k, terms in self.derivatives(ranges, batch):
            sums[k] += self.term_sums(*terms, weights, groups, size)
        return sums

    def derivatives(self, ranges: Ranges, batch: Batch) -> Iterator[tuple[int, tuple[list[Block], list[Node], Batch]]]:
        """For each variable that uses the kth column: k, its terms and offsets, and a batch with its derivative."""
        places = {name: k for k, name in enumerate(ranges)}
        refuse_undefined(batch, self.numerics)
        for text, node in {node.text: node for node in self.numerics}.items():
            offsets = [each for each in self.encoding.formula.offsets if each.text == text]
            for name in filter(places.__contains__, dict.fromkeys(node.columns)):
                moved = self.batch(len(batch), {}, batch)
                moved.known = batch.known | {text: self._derivative(node, name, ranges[name], batch)}
                yield places[name], (self._blocks_with[text], offsets, moved)

    def _derivative(self, node: Node, name: str, scale: float, batch: Batch) -> Array:
        """Central differences, extrapolated (Richardson). Each row takes the step at which they agree best."""
        x = batch.numbers[name]
        if isinstance(node, Name):
            return np.ones(len(x))

        def at(values: Any, extended: bool = False) -> Real:
            numbers = {**batch.numbers, name: values}
            moved = Batch(
                numbers,
                batch.labels,
                batch.position,
                batch.locate,
                batch.learned,
                extended,
                batch.kinds,
                zones=batch.zones,
            )
            return moved.values(node)

        step = float(2.0 ** np.round(np.log2(scale)))
        if is_monomial(node, batch.learned):  # In 32 digits a tiny step does, however the powers cancel later.
            h = step * 2.0**-40
            return to_float(at(to_double_double(x) + h, True) - at(to_double_double(x) - h, True)) / (2 * h)

        def difference(h: float) -> Array:
            return (to_float(at(x + h)) - to_float(at(x - h))) / ((x + h) - (x - h))

        if (arguments := batch.band_arguments(node)) and all(isinstance(each, Name) for each in arguments):
            return difference(max(step * 2.0**-22, 4 * float(np.spacing(np.abs(x).max()))))  # A cubic needs no more.
        size = np.abs(to_float(batch.values(node)))
        with np.errstate(all="ignore"):
            slopes = (difference(step * 2.0**-k) for k in range(8, 60, 2))
            better = ((16 * fine - coarse) / 15 for coarse, fine in itertools.pairwise(slopes))
            best, error = np.zeros(size.shape), np.full(size.shape, np.inf)
            for k, (coarse, fine) in enumerate(itertools.pairwise(better)):
                noise = EPSILON * size / step * 2.0 ** (12 + 2 * k)
                now = np.abs(fine - coarse) + noise
                best, error = np.where(now < error, fine, best), np.fmin(now, error)
                typical = np.abs(best) + np.abs(best).mean(axis=-1, keepdims=True)
                if ((error <= 1e-10 * typical) | (error <= 4 * noise)).all():
                    break
        if len(rough := np.nonzero(~(error <= 1e-4 * (np.abs(best) + size.max() / scale)))[-1]):
            row = rough[0]
            raise LinealError(
                f"{node.text} has no slope in {batch.place(row)}, where {name} is {x[row]:g}. "
                f"Compare values of {name} with contrasts()."
            )
        return best


@dataclass(frozen=True, eq=False)
class Averages:
    """Averages of the design's row over a reference grid, or over the complete rows of a source.

    A row counts as often as its count, times any sampling weight. Precision weights play no part.
    """

    predictors: Predictors
    reader: Reader
    source: Source
    run: Run
    may_nest: bool = False  # Whether the fit lost columns, as it does to the empty cells of a nested design.

    def values(self, name: str) -> pl.Series:
        """A factor's levels, or a number column's mean."""
        encoding = self.predictors.encoding
        for node in self.predictors.factors:
            whole = encoding.levels[node.text]
            for part, levels in zip(key_parts(node), whole.parts or [whole], strict=True):
                if isinstance(part, Name) and part.name == name:
                    return levels.values.cast(pl.Boolean) if levels.flag else levels.values
        if name in self.predictors.columns("label"):
            return Grouping.learn([quoted(name)], self.source, self.run).keys.to_series()
        return pl.Series([self._means[name]])

    def levels(self, name: str) -> pl.Series:
        """As `values`, but a number column that has only a few values gives them all."""
        predictors, reader = self.predictors, self.reader
        if name in predictors.columns("label") or predictors.encoding.kinds[name] not in ("number", "float32"):
            return self.values(name)
        require_columns(reader.needs, self.source)

        def joined(found: Array, more: Array) -> Array:
            return np.unique(np.r_[found, more])[: _FEW_VALUES + 1]

        def distinct(part: Table) -> Array:
            found: Array = np.empty(0)
            for raw in reader.raw(part, 2**14):
                found = joined(found, reader.batch(reader.complete(raw, part)[0], part).numbers[name])
                if len(found) > _FEW_VALUES:
                    break
            return found

        found = self.source.reduce(reader.needs, distinct, joined, self.run)
        if not 0 < len(found) <= _FEW_VALUES:
            return self.values(name)
        return pl.Series(found.astype(int) if (found % 1 == 0).all() and np.abs(found).max() < 2**53 else found)

    def balanced(self, held: Held, size: int) -> Array:
        """The average at each setting, with other factors' levels weighed equally and other numbers at their means."""
        if self._nested is None:
            return self._over_grid(held, size)
        cells, setting, shares = self._nested.expand(held, size)
        rows = self._over_grid(cells, len(setting)) * shares[:, None]
        return np.add.reduceat(rows, np.searchsorted(setting, np.arange(size)))

    @cached_property
    def _nested(self) -> NestedCells | None:
        def occurring(names: Sequence[str]) -> pl.DataFrame:
            grouping = Grouping.learn(list(map(quoted, names)), self.source, self.run)
            has_rows = self.average(lambda batch, weights, groups: np.zeros((len(grouping), 1)), grouping)
            return grouping.keys.filter(~np.isnan(has_rows[:, 0]))

        if not self.may_nest:
            return None
        predictors = self.predictors
        terms = [predictors.columns(None, term) for term in predictors.encoding.formula.fixed.terms]
        return NestedCells.find(predictors.columns("label", predictors.factors), terms, occurring)

    def _over_grid(self, held: Held, size: int) -> Array:
        """Average each term over the grid of its own variables, which is far smaller than that of all."""
        predictors = self.predictors
        layout = self.predictors.encoding.fixed
        averages = np.zeros((size, layout.width + 1))
        averages[:, : layout.intercept] = 1
        pieces: list[tuple[list[Block], list[Node], list[Node]]]  # Each term or offset alone, with its variables.
        pieces = [([block], [], [each.node for each in block.variables]) for block in layout.blocks]
        pieces += [([], [node], [node]) for node in predictors.encoding.formula.offsets]
        for blocks, offsets, nodes in pieces:
            names = predictors.columns(None, nodes)
            is_bare = len(nodes) == 1 and isinstance(nodes[0], Name)
            if is_bare and names[0] not in held and names[0] not in predictors.columns("label"):
                averages[:, blocks[0].start if blocks else -1] += self._means[names[0]]
                continue
            others, cells = crossed({name: self.values(name) for name in names if name not in held}, size)
            settings, places = np.divmod(np.arange(size * cells), cells)
            grid = {name: held[name][settings] if name in held else others[name][places] for name in names}
            batch = predictors.batch(size * cells, grid)
            averages += predictors.term_sums(blocks, offsets, batch, np.ones(len(batch)), settings, size) / cells
        return averages

    def means(self, held: Held, size: int, over_rows: bool) -> tuple[Array, Link | None]:
        """The averages at each setting, on the scale on which their limits are made, and the link to that scale."""
        averages = self.observed(held, size)[0] if over_rows else self.balanced(held, size)
        return averages, None

    def observed(self, held: Held, size: int, grouping: Grouping | None = None) -> Array:
        """The average by group and setting, of the rows as they are but for the `held` columns. NaN if no rows."""
        return self._over_settings(self.predictors.sums, held, size, grouping)

    def slopes(self, ranges: Ranges, held: Held, size: int, grouping: Grouping | None = None) -> Array:
        """A stack of `observed`, one for the derivative by each column, from a single pass."""
        slope_sums = self._slope_sums
        found = self._over_settings(lambda *rows: slope_sums(ranges, *rows).swapaxes(0, 1), held, size, grouping)
        return np.moveaxis(found.reshape(len(found), size, len(ranges), -1), 2, 0)

    @property
    def _slope_sums(self) -> Callable[..., Array]:
        return self.predictors.slope_sums

    def changing(self, name: str, held: Held, size: int, grouping: Grouping | None) -> Array:
        """`observed` in the terms that use a column, and zero in the others, which cancel between its values."""
        predictors = self.predictors
        count = len(grouping) if grouping else 1
        blocks = [b for b in predictors.encoding.fixed.blocks if any(name in each.node.columns for each in b.variables)]
        offsets = [node for node in predictors.encoding.formula.offsets if name in node.columns]
        nodes = [*offsets, *(each.node for block in blocks for each in block.variables)]
        if all(column in held for node in nodes for column in node.columns):  # All rows are then alike.
            one = predictors.term_sums(
                blocks, offsets, predictors.batch(size, held), np.ones(size), np.arange(size), size
            )
            if grouping is None:
                return one[None]
            has_rows = self.average(lambda batch, weights, groups: np.zeros((count, 1)), grouping)
            return one + has_rows[:, None]
        return self._over_settings(functools.partial(predictors.term_sums, blocks, offsets), held, size, grouping)

    def _over_settings(self, sums: Sums, held: Held, size: int, grouping: Grouping | None) -> Array:
        """The average of `sums` over the rows, as groups × settings × columns."""
        predictors = self.predictors
        count = len(grouping) if grouping else 1

        def summarise(batch: Batch, weights: Array, groups: Codes) -> Array:
            settings = ({name: values[k : k + 1] for name, values in held.items()} for k in range(size))
            each = [sums(predictors.batch(len(batch), one, batch), weights, groups, count) for one in settings]
            return np.stack(each, axis=1).reshape(count, -1)

        return self.average(summarise, grouping).reshape(count, size, -1)

    @cached_property
    def _means(self) -> dict[str, float]:
        names = self.predictors.columns("number")
        means = self.average(lambda batch, w, groups: np.array([[batch.numbers[name] @ w for name in names]]), None)
        return dict(zip(names, means[0].tolist(), strict=True))

    def average(self, sums: Callable[[Batch, Array, Codes], Array], grouping: Grouping | None) -> Array:
        """For each group, the weighted `sums` of its batches of complete rows, over their total weight."""
        reader = self.reader
        count = len(grouping) if grouping else 1
        needs = {**reader.needs, **(grouping.needs if grouping else {})}
        require_columns(needs, self.source)

        def on_batches(part: Table) -> Iterator[Array]:
            codes = grouping.codes(part) if grouping else np.zeros(part.rows, dtype=int)
            for raw in reader.raw(part, max(2**19 // len(reader.stacked) // 4, 256)):
                raw = reader.complete(raw, part)[0]
                groups = codes[raw.position - part.start]
                if (groups == UNSEEN).any():
                    raw, groups = raw.keep(groups != UNSEEN), groups[groups != UNSEEN]
                if len(groups):
                    batch = reader.batch(raw, part)
                    numbers = reader.option_values(batch)
                    weights = numbers.get("counts", np.ones(len(batch))) * numbers.get("sampling_weights", 1.0)
                    yield np.column_stack([np.bincount(groups, weights, count), sums(batch, weights, groups)])

        total: Any = self.source.reduce(needs, lambda part: sum(on_batches(part)), lambda a, b: a + b, self.run)
        if np.ndim(total) == 0:
            raise LinealError("The data have no complete rows to average over.")
        return total[:, 1:] / np.where(total[:, :1] > 0, total[:, :1], np.nan)


def group_totals(values: Array, groups: Codes, size: int) -> Array:
    """The sums of the last axis by group."""
    totals = [np.bincount(groups, each, size) for each in np.atleast_2d(values)]
    return np.reshape(totals, (*values.shape[:-1], size))


def crossed(values: Held, times: int = 1) -> tuple[dict[str, pl.Series], int]:
    """Every combination, the last column varying fastest, and their number. `times` as many must fit in memory."""
    shape = [len(each) for each in values.values()]
    if (size := math.prod(shape)) * times > _MOST_CELLS:
        raise LinealError(
            f"The grid has {size * times:,.0f} combinations, and {_MOST_CELLS:,} is the most. Fix some with at=."
        )
    if len(shape) < 2:
        return dict(values), size
    places = np.indices(shape).reshape(len(shape), size)
    return {name: each[place] for (name, each), place in zip(values.items(), places, strict=True)}, size
