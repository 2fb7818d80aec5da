"""What a user can say about how a file is written."""

import re
from dataclasses import dataclass
from typing import Any

from lineal.errors import LinealError


@dataclass(frozen=True)
class Settings:
    """The arguments of `scan`, which describes them."""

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

    def __post_init__(self) -> None:
        sep, sheet, dates = self.sep, self.sheet, self.dates
        if sep is not None and not (isinstance(sep, str) and len(sep.encode()) == 1 and sep not in '"\r\n'):
            raise LinealError(f"sep must be one ASCII character, such as ';', or 'tab'; got {sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise LinealError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise LinealError(f"There is no encoding {self.encoding!r}. Try 'cp1252' or 'utf-16'.") from None
        if not isinstance(sheet, str | int | None):
            raise LinealError(f"sheet must be a name, or a number from 1; got {sheet!r}.")
        if dates is not None and not (isinstance(dates, str) and "%y" in dates.lower() and re.search("%[mbB]", dates)):
            raise LinealError(f"dates must be a format such as '%d/%m/%Y' or '%m/%d/%y'; got {dates!r}.")
        if not all(isinstance(line, int) and line > 0 for line in self.skip):
            raise LinealError(f"skip must be the numbers of lines, counted from 1; got {list(self.skip)!r}.")
        if not all(isinstance(name, str) for name in self.names):
            raise LinealError(f"names must be a list of the columns' names, in order; got {list(self.names)!r}.")
        if self.percent not in (None, "fraction", "points"):
            raise LinealError(f"percent must be 'fraction' (12% is 0.12) or 'points' (12); got {self.percent!r}.")


def option(name: str, value: object) -> str:
    """An option as both the library and the command spell it."""
    word = repr(value)
    joiner = "=" if word.startswith("'-") else " "  # After a space, the command would take it for a flag.
    return f"{name}={word} (--{name}{joiner}{word})"


def several(value: Any) -> tuple[Any, ...]:
    """The values of a setting that takes none, one or a list."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set | range) else (value,)
