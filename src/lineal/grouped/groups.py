"""`by=`: one fit per group."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed
from lineal.fit.base import MODELS, Fit
from lineal.fit.smearing import Smearing, smearing_over
from lineal.fit.spec import ModelSpec
from lineal.formula.levels import UNSEEN
from lineal.grouped.batched import MemberFitter
from lineal.grouped.histories import with_history
from lineal.grouped.many import BY_ROW, common_part, member_spec, needs_of
from lineal.grouped.pieces import Piece, in_order
from lineal.grouped.routing import RoutedFits
from lineal.lazy import cached_property
from lineal.numerics.arrays import Codes
from lineal.rows.design import Design, require_columns
from lineal.rows.grouping import Grouping, Partition
from lineal.rows.request import run_of
from lineal.rows.slices import Slices
from lineal.runtime import serial
from lineal.schema import saved
from lineal.solvers.stacked_moments import FEW_MEMBERS, by_group
from lineal.sources.columns import as_column, as_text
from lineal.sources.opening import Data
from lineal.sources.source import Run, Source, Table

_FEW_ROWS = 100_000  # A few groups in so small a table are fitted sooner than the kernels load.
_ONE_BATCH = 2048  # The one pass over so few rows merges nothing, and so loads no kernel either.


class GroupedSpec(ModelSpec):
    """A model whose options have `by`, so that it is fitted to each group."""

    def fit(self, source: Source, run: Run | None = None) -> GroupedFit:
        """The formula is first read on all rows, so that bad input is an error of the whole, and not of one group.

        Where each group's moments are all that the model needs, one pass gives them. Otherwise, and for the groups
        whose moments hold too few digits, the rows are gathered.
        """
        run = run or run_of(self.options)
        grouping = Grouping.learn(self.request.keys["by"], source, run)
        member = member_spec(self, grouping.kinds)
        design = Design(member.request, source, run)
        self.model_class.require_suitable(design)
        fitter = MemberFitter(member, design)
        is_small = len(grouping) <= FEW_MEMBERS and source.rows is not None and source.rows <= _FEW_ROWS
        is_one_batch = isinstance(source, Table) and source.rows <= _ONE_BATCH
        is_gathered = is_small and not is_one_batch
        wanted = None
        if fitter.batched and fitter.batched.most_rows(member.options) == np.inf and not is_gathered:
            wanted = fitter.add_stack(by_group(design, grouping))
        else:
            design.reduce(len, int.__add__)  # This counts the rows, and makes bad input an error of the whole.
        if wanted is None or wanted.any():
            for rows in Partition(source, grouping, needs_of(design), run, wanted).rounds():
                fitter.add(Slices(design.reader, *rows), extended=wanted is not None)
        fit = GroupedFit(
            options=common_part(self.options),
            encoding=design.encoding,
            tally=design.tally,
            notices=design.tally.notices + design.notices,
            estimate=fitter.members,
            design=design,
            grouping=grouping,
        )
        fit._finish()
        return fit


@saved("groups", "grouping")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedFit(RoutedFits):
    """`fit[key]` is one group's fit. The key is a value, or a tuple of them for several columns."""

    noun = "group"

    grouping: Grouping

    @property
    def keys(self) -> pl.DataFrame:
        return self.grouping.keys

    @property
    def coef(self) -> dict[Any, Any]:
        """From each fitted group's key to its mapping from term to estimate."""
        found: dict[int, Any] = {}
        responses = self.encoding.responses
        for batch in self._batches:
            estimates, _, _, has_term = batch.estimates
            for k, rows, has in zip(batch.members.tolist(), estimates.tolist(), has_term.tolist(), strict=True):
                pairs = (compress(zip(self.encoding.fixed.names, row, strict=True), has) for row in rows)
                each = [{term: None if math.isnan(x) else x for term, x in own} for own in pairs]
                found[k] = each[0] if len(each) == 1 else dict(zip(responses, each, strict=True))
        found |= {int(k): getattr(fit, "coef") for k, fit in self.estimate.fits.items()}  # noqa: B009
        return {key: found[k] for key, k in zip(self, self._fitted_numbers, strict=True)}

    def __len__(self) -> int:
        return len(self.grouping)

    def __iter__(self) -> Iterator[Any]:
        """The keys of the groups that could be fitted."""
        rows = serial.rows_at(self.keys, np.flatnonzero(self._fitted_members)).iter_rows()
        return (row if len(row) > 1 else row[0] for row in rows)

    def items(self) -> Iterator[tuple[Any, Fit]]:
        """Each fitted group's key and fit, in the order of `keys`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv", by="species")
        >>> {species: round(each.coef["flipper_length_mm"]) for species, each in fit.items()}
        {'Adelie': 33, 'Chinstrap': 35, 'Gentoo': 55}
        """
        members = (with_history(self, self._member(k), k) for k in self._fitted_numbers)
        return zip(self, members, strict=True)

    def __getitem__(self, key: Any) -> Fit:
        values = key if isinstance(key, tuple | list) else (key,)
        names = self.grouping.names
        if len(values) != len(names):
            raise LinealError(f"A group's key has a value of {listed(names)}; got {key!r}.")
        columns = [as_column(name, [value]) for name, value in zip(names, values, strict=True)]
        (code,) = self.grouping.levels.codes(*columns)
        if code == UNSEEN:
            shown = ":".join(str(as_text(column)[0]) for column in columns)
            raise LinealError(f"There is no group {key!r}. {did_you_mean(shown, self.grouping.levels.labels)}")
        return with_history(self, self._member(int(code)), int(code))

    def _each(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        if name in BY_ROW:
            return self._by_row(name, *arguments, **named)
        return super()._each(name, *arguments, **named)

    def _by_row(self, name: str, data: Data = None, *arguments: Any, **named: Any) -> Any:
        """Each row from its group's fit, in the data's order."""
        source = self._source(data, name)
        run = run_of(self.options)
        grouping = self.grouping
        needs = self._needs(source, responses=True, weights=True)
        require_columns(needs, source)
        partition = Partition(source, grouping, needs, run)
        codes = np.concatenate(list(source.map(grouping.needs, grouping.codes, run)))
        order = np.argsort(codes, kind="stable")
        bounds = np.searchsorted(codes[order], np.arange(len(self) + 1))
        pieces: list[Piece] = []
        for k in self._fitted_numbers:
            if len(rows := order[bounds[k] : bounds[k + 1]]) or not pieces:
                pieces.append((rows, getattr(self._member(k), name)(partition.table(k), *arguments, **named)))
        if len(lost := np.flatnonzero(~np.append(self._fitted_members, False)[codes])):
            blank = pieces[0][1].clear(len(lost))
            why = pl.lit(f"no fit for this {', '.join(grouping.names)}")
            pieces.append((lost, blank.with_columns(status=why) if "status" in blank.columns else blank))
        return source.answer(in_order(pieces)[1])

    def _smearing_of_rows(self) -> Smearing:
        return smearing_over(self, self.require_design("scale='original'").source, len(self))

    def _described(self) -> str:
        return f"{counted(len(self), 'group')} by {listed(self.grouping.names)}"

    def _serving(self, groups: Codes) -> Codes:
        return groups

    def _rows_of(self, k: int) -> Table:
        if not self._partition.holds(k):
            self.require_design("This")  # The rows are about to be read again, so they must not have been edited.
        return self._partition.table(k)

    @cached_property
    def _partition(self) -> Partition:
        design = self.require_design("This")
        return Partition(design.source, self.grouping, needs_of(design), design.run)

    @property
    def _spec(self) -> GroupedSpec:
        return GroupedSpec(MODELS[self.model], self.formula, self._full_options)
