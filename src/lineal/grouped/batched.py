"""Fitting the groups or windows of a model in batches, where the model offers that, and one at a time where not."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.prediction import Interval
from lineal.fit.spec import ModelSpec
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.options import Common
from lineal.rows.design import Design
from lineal.rows.filling import advice_to_fill
from lineal.rows.member_designs import designs_of
from lineal.rows.reader import Reader
from lineal.rows.slices import Slices
from lineal.rows.tally import NoRowsError, Tally
from lineal.runtime.threads import in_parallel
from lineal.schema import TRANSIENT, saved
from lineal.solvers.stacked_moments import Stack
from lineal.sources.source import Table

_FEW = 3  # So few members that need more digits are fitted sooner alone.


class BatchedFits(Protocol):
    """Many fits of one model, solved together from a stack of their moments. `places` are places in that stack.

    It only saves time: a model whose `Fit._batched` gives None is fitted to one member after another, with the same
    results.
    """

    def __init__(self, stack: Stack, encoding: Encoding, tally: Tally, options: Any) -> None: ...

    @classmethod
    def of(cls, slices: Slices, design: Design, options: Any, *, extended: bool, ranges: bool) -> Self | None:
        """The fits to some slices of rows; None if no row is complete."""

    @staticmethod
    def most_rows(options: Any) -> float:
        """The rows of the largest member that it takes. There is no limit where the moments are all that it needs."""

    @property
    def stack(self) -> Stack:
        """All that must be saved of the members."""

    @property
    def is_whole(self) -> bool:
        """Whether a `member` holds all that a fit to its rows would."""

    @property
    def accurate(self) -> Mask:
        """The members that it has fitted."""

    @property
    def lacks_digits(self) -> Mask:
        """The others that double-double moments might serve."""

    def member(self, place: int) -> Fit:
        """One member's fit."""

    def troubles(self) -> Codes:
        """A number that members with the same notices share. It is zero where they have none but their tally's."""

    def estimates(self) -> tuple[Array, Array, Array, Mask]:
        """The estimates, standard errors and df, as members × responses × terms, and which terms each member has."""

    def statistics(self) -> dict[str, Any]:
        """The columns of `glance`, as members × responses."""

    def predict(
        self, reader: Reader, part: Table, places: Codes, interval: Interval, level: float
    ) -> Iterator[pl.DataFrame]:
        """Each row's prediction by the member that `places` gives it, some rows at a time."""

    def augment(self, reader: Reader, part: Table, places: Codes) -> Iterator[pl.DataFrame]:
        """Each row's residual and diagnostics in the member that `places` gives it, some rows at a time."""


class Batch(NamedTuple):
    """What is at hand of some members that were solved together. `fits()` gives the rest, and may solve them again."""

    members: Codes
    accurate: Mask
    troubles: Codes
    estimates: tuple[Array, Array, Array, Mask]
    fits: Callable[[], BatchedFits]

    @staticmethod
    def of(fits: BatchedFits, again: Callable[[], Any] | None = None) -> Batch:
        return Batch(fits.stack.members, fits.accurate, fits.troubles(), fits.estimates(), again or (lambda: fits))


@saved("members", "model fits reasons stacks settings")
@dataclass(frozen=True, eq=False)
class Members:
    """The fits of a model to its groups or windows, each of which is a member and has a number.

    `fits` holds those that were fitted one at a time, and `reasons` says why others failed. Each of the rest belongs to
    the last of the `batches` that has it. These are saved as `stacks`, with the `settings` particular to the model.
    """

    model: str
    fits: dict[str, Fit] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    stacks: list[Stack] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list, metadata=TRANSIENT)


class MemberFitter:
    """It fits `spec` to members, and gathers them in `members`. The `design` is that of all rows."""

    def __init__(self, spec: ModelSpec, design: Design) -> None:
        self.spec = spec
        self.design = design
        self.run = replace(design.run, progress=False)
        self.batched: type[BatchedFits] | None = spec.model_class._batched(design.encoding, spec.options)
        particular = {
            name: getattr(spec.options, name) for name in spec.options.declared() if name not in Common.declared()
        }
        self.members = Members(spec.model_class.model, settings=particular if self.batched else {})

    def add_stack(self, stack: Stack) -> Mask:
        """Fit members from their moments, and say which of them still need their rows."""
        assert self.batched is not None
        fits = self.batched(stack, self.design.encoding, self.design.tally, self.spec.options)
        self.members.batches.append(Batch.of(fits))
        for k in np.flatnonzero(stack.n == 0).tolist():
            tally = stack.tally(k, self.design.tally)
            self.members.reasons[str(k)] = str(NoRowsError(tally, *advice_to_fill(self.design.reader, tally)))
        return ~fits.accurate & (stack.n > 0)

    def add(self, slices: Slices, *, extended: bool = False, ranges: bool = True, held: bool = True) -> None:
        """Fit members from their rows: in float64, then those that lack digits in double-double, and the rest alone.

        Unless the batches are `held`, each keeps only its estimates, and is solved again when more is wanted.
        """
        is_alone = np.ones(len(slices), dtype=bool)
        if self.batched is not None:
            solve = functools.partial(self.batched.of, design=self.design, options=self.spec.options, ranges=ranges)
            again = functools.lru_cache(maxsize=2)(solve)

            def batches_of(piece: Slices, extended: bool = extended) -> list[Batch]:
                if (extended and len(piece) <= _FEW) or (fits := solve(piece, extended=extended)) is None:
                    return []
                batch = Batch.of(fits, None if held else functools.partial(again, piece, extended=extended))
                later = [] if extended else batches_of(piece.take(fits.lacks_digits), True)
                return [batch, *later] if batch.accurate.any() else later

            suited = slices.take(slices.stops - slices.starts <= self.batched.most_rows(self.spec.options))
            for batches in in_parallel(batches_of, suited.pieces(), self.run.threads):
                self.members.batches.extend(batches)
                for batch in batches:
                    is_alone[slices.members.searchsorted(batch.members[batch.accurate])] = False
        alone = slices.take(is_alone)
        for k, design in zip(alone.members.tolist(), designs_of(alone, self.design, self.run), strict=True):
            try:
                fit = self.spec.model_class.of(design(), self.spec.options)
                if self.spec.for_population:
                    fit = fit._population()
                self.members.fits[str(k)] = fit._detached()
            except LinealError as error:
                self.members.reasons[str(k)] = str(error).partition("\n")[0]
