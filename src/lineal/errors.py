"""The one error and the one warning that lineal raises, and help in wording them."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Sequence


class LinealError(ValueError):
    """Input that lineal cannot use. The message names the cause and what to do."""


class LinealWarning(UserWarning):
    """A result stands, but has notices that its reader should see."""


def warn_of(notices: Sequence[str]) -> None:
    """One warning for all of a result's notices, pointing at the caller's own line."""
    if notices:
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lineal":
            level, frame = level + 1, frame.f_back
        warnings.warn(" ".join(notices), LinealWarning, stacklevel=level)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them where none is near."""
    folded = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from {listed([repr(name) for name in folded.values()], most=12)}." if folded else ""


def listed(words: Sequence[str], most: int = 6) -> str:
    """`a, b and c`, cut short after `most` words."""
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(n: float, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{n:,.0f} {noun}{'' if n == 1 else 's'}"
