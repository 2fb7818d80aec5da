"""What a user can say about how a file is written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lineal.errors import LinealError


@dataclass(frozen=True)
class Settings:
    sep: str | None = None
    decimal: str | None = None
    na: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | int | None = None
    dates: str | None = None
    skip: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    percent: str | None = None
    ragged: bool = False

    @staticmethod
    def checked(
        *,
        sep: Any,
        decimal: Any,
        na: Any,
        encoding: Any,
        sheet: Any,
        dates: Any,
        skip: Any,
        names: Any,
        percent: Any,
        ragged: Any,
    ) -> Settings:
        sep = "\t" if sep in ("\\t", "tab") else sep
        if sep is not None and not (isinstance(sep, str) and len(sep.encode()) == 1 and sep not in '"\r\n'):
            raise LinealError(f"sep must be one ASCII character, such as ';', or 'tab'; got {sep!r}.")
        if decimal not in (None, ".", ","):
            raise LinealError(f"decimal must be '.' or ','; got {decimal!r}.")
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, TypeError):
            raise LinealError(f"There is no encoding {encoding!r}. Common ones are 'cp1252' and 'utf-16'.") from None
        if not isinstance(sheet, str | int | None):
            raise LinealError(f"sheet must be a name, or a number from 1; got {sheet!r}.")
        if dates is not None and not (isinstance(dates, str) and "%y" in dates.lower() and re.search("%[mbB]", dates)):
            raise LinealError(f"dates must be a format such as '%d/%m/%Y' or '%m/%d/%y'; got {dates!r}.")
        if not all(isinstance(line, int) and line > 0 for line in _several(skip)):
            raise LinealError(f"skip must be the numbers of lines, counted from 1; got {skip!r}.")
        if not all(isinstance(name, str) for name in _several(names)):
            raise LinealError(f"names must be a list of the columns' names, in order; got {names!r}.")
        if percent not in (None, "fraction", "points"):
            raise LinealError(f"percent must be 'fraction' (12% is 0.12) or 'points' (12% is 12); got {percent!r}.")
        words = tuple(str(word).strip() for word in _several(na))
        lines = tuple(sorted(set(_several(skip))))
        return Settings(
            sep, decimal, words, encoding, sheet, dates, lines, tuple(_several(names)), percent, bool(ragged)
        )


def option(name: str, value: object) -> str:
    """An option as both the library and the command spell it."""
    word = repr(value)
    return f"{name}={word} (--{name}{'=' if word.startswith(chr(39) + '-') else ' '}{word})"


def _several(value: Any) -> Sequence[Any]:
    return () if value is None else list(value) if isinstance(value, list | tuple | set | range) else [value]
