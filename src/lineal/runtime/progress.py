"""Showing how far long work has come, on a terminal or in a notebook. tqdm draws the bar."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

DELAY = 1.0  # Seconds of work before anything is shown.

_WITH_SHARE = "{desc} |{bar:24}| {percentage:.0f}%{postfix}"
_WITHOUT_SHARE = "{desc}{postfix}"


class Meter:
    """The progress of one job, over all its passes. It leaves nothing on the screen."""

    def __init__(self) -> None:
        self.began = self.ended = -math.inf
        self.passes = 0
        self.depth = 0  # Work may be nested, as the passes of a bootstrap are. All of it shares one bar.
        self.share: float | None = None
        self.bar: Any = None

    def __reduce__(self) -> tuple[type[Meter], tuple[()]]:
        return Meter, ()

    @contextmanager
    def __call__(self, wanted: bool | None, what: str | None = None) -> Iterator[Callable[..., None]]:
        """Follow one pass, or the work that `what` names. This yields `show(share, rows=None)`, which is cheap.

        A share of None keeps the last that was given. If `wanted` is None, the bar is shown only to a person.
        """
        if self.depth == 0:
            self._begin(is_pass=what is None)

        def show(share: float | None, rows: int | None = None) -> None:
            if share is not None:
                self.share = min(share, 1.0)
            if monotonic() - self.began >= DELAY and (_is_watched() if wanted is None else wanted):
                self._draw(what or f"pass {self.passes or 1}", rows)

        self.depth += 1
        try:
            yield show
        finally:
            self.depth -= 1
            self.ended = monotonic()
            if self.depth == 0 and self.bar is not None:
                self.bar.close()
                self.bar = None

    def _begin(self, *, is_pass: bool) -> None:
        if monotonic() - self.ended > 10 * DELAY:  # This is another job, such as a test of a fit made earlier.
            self.began = monotonic()
            self.passes = 0
        if is_pass:
            self.passes += 1
        self.share = None

    def _draw(self, what: str, rows: int | None) -> None:
        counts = [] if rows is None else [f"{rows:,} rows"]
        counts.append(f"{monotonic() - self.began:.0f} s")
        text: dict[str, Any] = {
            "desc": f"lineal: {what}",
            "postfix": ", ".join(counts),
            "bar_format": _WITHOUT_SHARE if self.share is None else _WITH_SHARE,
        }
        share = self.share or 0.0
        if self.bar is not None:
            for name, value in text.items():
                setattr(self.bar, name, value)
            self.bar.update(share - self.bar.n)
        elif sys.stderr is not None:
            from tqdm import tqdm

            # A notebook shows standard error in the colour of a warning.
            stream = sys.stdout if _in_notebook() else sys.stderr
            # Without a delay tqdm draws before it is fully made, and Ctrl-C at that moment would leave a broken bar.
            self.bar = tqdm(total=1.0, initial=share, leave=False, miniters=0, file=stream, delay=1, **text)
            self.bar.delay = 0
            self.bar.refresh()


def _is_watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
