"""Showing how far long work has come, on a terminal or in a notebook."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

DELAY = 1.0  # Seconds of work before anything is shown.
_INTERVAL = 0.1
_BAR = 24


class Meter:
    """The progress of one job, over all its passes. It leaves nothing on the screen."""

    def __init__(self) -> None:
        self.began = self.ended = self.drawn = float("-inf")
        self.passes = self.depth = self.width = 0
        self.share: float | None = None
        self.handle: Any = None

    def __reduce__(self) -> tuple[type[Meter], tuple[()]]:
        return Meter, ()

    @contextmanager
    def __call__(self, wanted: bool | None, what: str | None = None) -> Iterator[Callable[..., None]]:
        """A pass, or the work that `what` names. Gives `show(share, rows=None)`, which is cheap to call.

        A share of None leaves the last that was given.
        """
        if self.depth == 0:
            if monotonic() - self.ended > 10 * DELAY:  # Another job, such as a test of a fit made earlier.
                self.began, self.passes = monotonic(), 0
            self.passes, self.share = self.passes + (what is None), None
        self.depth += 1

        def show(share: float | None, rows: int | None = None) -> None:
            now, self.share = monotonic(), self.share if share is None else min(share, 1.0)
            if wanted is not False and now - self.began >= DELAY and now - self.drawn >= _INTERVAL:
                self.drawn = now
                bar = "" if self.share is None else f" [{'#' * round(self.share * _BAR):.<{_BAR}}] {self.share:.0%}"
                count = "" if rows is None else f", {rows:,} rows"
                self._draw(
                    f"lineal: {what or f'pass {self.passes or 1}'}{bar}{count}, {now - self.began:.0f} s", wanted
                )

        try:
            yield show
        finally:
            self.depth, self.ended = self.depth - 1, monotonic()
            if self.depth == 0:
                self._clear()

    def _draw(self, line: str, wanted: bool | None) -> None:
        if _in_notebook():
            self.width = len(line)
            self._display({"text/plain": line})
        elif sys.stderr is not None and (wanted or sys.stderr.isatty()):
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:<{self.width}}", end="", file=sys.stderr, flush=True)
            self.width = len(line)

    def _clear(self) -> None:
        if self.width and self.handle is not None:
            self._display({"text/plain": ""})
        elif self.width:
            print(f"\r{'':<{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = 0

    def _display(self, content: dict[str, str]) -> None:
        if self.handle is None:
            self.handle = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        else:
            self.handle.update(content, raw=True)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
