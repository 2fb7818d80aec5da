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
        self.handle: Any = None

    def __reduce__(self) -> tuple[type[Meter], tuple[()]]:
        return Meter, ()

    @contextmanager
    def __call__(self, wanted: bool | None, what: str | None = None) -> Iterator[Callable[..., None]]:
        """A pass, or the work that `what` names. Gives `show(share, rows=None)`, which is cheap to call."""
        if self.depth == 0:
            if monotonic() - self.ended > 10 * DELAY:  # Another job, such as a test of a fit made earlier.
                self.began, self.passes = monotonic(), 0
            self.passes += what is None
        self.depth += 1

        def show(share: float, rows: int | None = None) -> None:
            now = monotonic()
            if wanted is not False and now - self.began >= DELAY and now - self.drawn >= _INTERVAL:
                self.drawn = now
                count = "" if rows is None else f", {rows:,} rows"
                self._draw(what or f"pass {max(self.passes, 1)}", min(share, 1.0), count, wanted)

        try:
            yield show
        finally:
            self.depth, self.ended = self.depth - 1, monotonic()
            if self.depth == 0:
                self._clear()

    def _draw(self, what: str, share: float, count: str, wanted: bool | None) -> None:
        filled = round(share * _BAR)
        line = f"lineal: {what} [{'#' * filled:.<{_BAR}}] {share:.0%}{count}, {self.drawn - self.began:.0f} s"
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
