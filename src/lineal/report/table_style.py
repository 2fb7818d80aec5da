"""How a table for a paper writes its numbers and its stars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lineal.errors import LinealError
from lineal.fit import printing
from lineal.options import argument

Stars: TypeAlias = bool | Sequence[float] | Mapping[str, float]

_USUAL_STARS = (0.05, 0.01, 0.001)


@dataclass(frozen=True)
class Style:
    digits: int
    decimals: int | None
    marks: Mapping[str, float]  # Each with the p-value below which it is earned, the largest first.

    @staticmethod
    def of(digits: int, decimals: int | None, stars: Stars) -> Style:
        if type(digits) is not int or not 1 <= digits <= 15:
            raise LinealError(f"digits must be a whole number from 1 to 15; got {digits!r}.")
        if decimals is not None and (type(decimals) is not int or not 0 <= decimals <= 15):
            raise LinealError(f"decimals must be a whole number from 0 to 15; got {decimals!r}.")
        return Style(digits, decimals, _marks(stars))

    def number(self, value: Any) -> str:
        if self.decimals is None or value is None or not abs(value) < 1e15:
            return printing.number(value, self.digits)
        return f"{value:z,.{self.decimals}f}"

    def statistic(self, name: str, value: Any) -> str:
        """Counts stay whole, and a p-value keeps at least three decimals."""
        is_count = isinstance(value, int) or name in ("n", "df", "df_resid", "components")
        if self.decimals is None or value is None or is_count:
            return printing.statistic(name, value, self.digits)
        if name == "p_value":
            places = max(self.decimals, 3)
            return f"<{10**-places:.{places}f}" if value < 10**-places else f"{value:.{places}f}"
        return self.number(value)

    def stars(self, p_value: float | None) -> str:
        earned = [mark for mark, below in self.marks.items() if p_value is not None and p_value < below]
        return earned[-1] if earned else ""

    @property
    def legend(self) -> list[str]:
        return [", ".join(f"{mark} p < {below:g}" for mark, below in self.marks.items())] if self.marks else []


def _marks(stars: Stars) -> dict[str, float]:
    given = argument("stars", stars, bool | Sequence[float] | Mapping[str, float] | None) or ()
    if not isinstance(given, Mapping):
        levels = sorted(set(_USUAL_STARS if given is True else given), reverse=True)
        given = {"*" * k: level for k, level in enumerate(levels, 1)}
    if not all(mark and set(mark) <= set("*+") and 0 < level < 1 for mark, level in given.items()):
        raise LinealError(f"stars takes p-values between 0 and 1, with marks made of * and +; got {stars!r:.60}.")
    return dict(sorted(given.items(), key=lambda item: -item[1]))
