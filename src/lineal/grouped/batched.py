"""What a model must offer for all of its groups or windows to be fitted at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import polars as pl

from lineal.fit.prediction import Interval
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.reader import Reader
from lineal.rows.tally import Tally
from lineal.solvers.stacked import Stack
from lineal.sources.source import Table

Piece = tuple[Codes, pl.DataFrame]  # A table, after the member or the input row that each of its rows belongs to.


class BatchedFits(Protocol):
    """Many fits of one model, solved together from each member's moments.

    It only saves time: a model whose `Fit._batched` gives None is fitted to one member after another, with the same
    results. The members are saved as their moments, so the model's options, but for the common ones, must be at their
    defaults. `members` and `codes` are arrays of places in the stack.
    """

    def __init__(self, stack: Stack, encoding: Encoding, tally: Tally) -> None: ...

    @property
    def stack(self) -> Stack:
        """The moments of every member."""

    @property
    def accurate(self) -> Mask:
        """Which members the moments solve to enough digits. The others are fitted from their rows."""

    def member(self, k: int) -> tuple[Any, list[str]]:
        """The `estimate` of one member's fit, and its notices beyond those of its tally."""

    def notices(self, members: Codes) -> dict[int, list[str]]:
        """The same notices, for those of these members that have any."""

    def tidy(self, members: Codes, level: float) -> Piece:
        """These members' `tidy` tables as one."""

    def glance(self, members: Codes) -> Piece:
        """These members' `glance` tables as one."""

    def predict(
        self, reader: Reader, part: Table, codes: Codes, interval: Interval, level: float
    ) -> Iterator[pl.DataFrame]:
        """Each row's prediction by the member that `codes` gives it, a batch at a time."""

    def augment(self, reader: Reader, part: Table, codes: Codes) -> Iterator[pl.DataFrame]:
        """Each row's residual and diagnostics in the member that `codes` gives it, a batch at a time."""
