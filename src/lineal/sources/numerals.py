"""Numbers as people write them: 1234.5, 1234,5, 1,234.50, 1 234,5, −3, $12."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.numerics.arrays import Array

OTHER_MARK = {".": ",", ",": "."}
AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # A thousand and more, or one and a bit?

_CURRENCY = r"\p{Sc}"
_SPACED = r"^[-+]?[1-9][0-9]{0,2}([\s'’][0-9]{3})+([.,][0-9]*)?$"
# What was meant as a number, whether or not it can be read as one: 12%, (3.5) and <0.01 are not levels of a factor.
_MEANT = r"^[(<>≤≥~]?\s*[-+−–]?\s*\p{Sc}?\s*[-+−–(]?[.,]?[0-9][0-9.,\s'’]*([eE][-+−]?[0-9]+)?\s*[%\p{Sc}]?\s*[-)]?$"


def _plain(mark: str) -> str:
    return rf"^[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def _grouped(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}]"
    return rf"^[-+]?[1-9][0-9]{{0,2}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}}([{mark}][0-9]*)?$"


@dataclass(frozen=True)
class Numerals:
    """How one column writes its numbers."""

    decimal: str | None = "."  # None while nothing has shown which mark it is.
    grouped: bool = False  # Whether the other mark is known to part thousands.
    currency: str | None = None

    @staticmethod
    def of(text: pl.Series, decimal: str | None, otherwise: str | None) -> Numerals:
        """From a column's stripped values. `decimal` is the user's word; `otherwise`, what the other columns show."""
        currencies = text.str.extract(f"({_CURRENCY})").drop_nulls()
        currency = currencies[0] if len(currencies) else None
        if decimal:
            return Numerals(decimal, True, currency)
        text = _bare(text.str.strip_chars_end("% \xa0\u202f"), currency)
        votes = votes_for_marks(text)
        mark = max(votes, key=votes.__getitem__) if any(votes.values()) else otherwise
        grouped = mark is not None and (text.str.contains(_grouped(mark)) & ~text.str.contains(AMBIGUOUS)).any()
        return Numerals(mark, bool(grouped), currency)

    def quickly(self, text: pl.Series) -> pl.Series:
        """The numbers that need no tidying; null for the others."""
        if self.decimal != ".":
            text = text.set(text.str.contains(".", literal=True).fill_null(False), None)
        if self.decimal == ",":
            text = text.str.replace(",", ".", literal=True)
        return text.cast(pl.Float64, strict=False)

    def read(self, text: pl.Series, percent: str | None = None) -> pl.Series:
        """The numbers among stripped values; null for the others, and for any that could be read in two ways."""
        if percent:
            numbers = self.read(text.str.replace(r"\s*%$", ""))
            return _where(text.str.ends_with("%"), numbers / 100, numbers) if percent == "fraction" else numbers
        text, mark = _bare(text, self.currency), self.decimal
        if mark is not None:
            grouped = text.str.contains(_grouped(mark)) & (self.grouped | ~text.str.contains(AMBIGUOUS))
            text = _where(grouped, text.str.replace_all(OTHER_MARK[mark], "", literal=True), text)
        return self.quickly(text)

    def leaves_open(self, text: pl.Series) -> bool:
        """Whether any of the values could be read in two ways."""
        text = _bare(text.str.strip_chars_end("% \xa0\u202f"), self.currency)
        return self.read(text.filter(text.str.contains(AMBIGUOUS))).has_nulls()


def votes_for_marks(text: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many values are numbers with it and not with the other."""
    fits = {mark: text.str.contains(f"{_plain(mark)}|{_grouped(mark)}") for mark in OTHER_MARK}
    return {mark: int((fits[mark] & ~fits[other]).sum()) for mark, other in OTHER_MARK.items()}


def are_single_precision(values: Array) -> bool:
    """Whether the numbers were float32 before they were written: many digits, and float32 gives back every one."""
    with np.errstate(all="ignore"):
        scale = 10 ** (6 - np.floor(np.log10(np.abs(values))))
        may_be_long = np.abs(np.rint(values * scale) / scale - values) > 0
    long = 0
    for value in values[may_be_long].tolist():
        digits = len(repr(abs(value)).partition("e")[0].replace(".", "").strip("0"))
        if digits > 7:
            single = np.float32(value if abs(value) < 1e38 else 0)
            if value not in (float(f"{float(single):.{digits}g}"), float(str(single))):
                return False
            long += not value.is_integer()
    return long >= max(3, len(values) / 10)


def meant_as_numbers(text: pl.Series) -> pl.Series:
    # Section numbers and addresses, such as 1.2.3, are labels.
    dotted = text.str.contains(r"\..*\.") & ~text.str.contains(r"^[^.]*(\.[0-9]{3})+([^0-9.][^.]*)?$")
    return text.str.contains(_MEANT) & ~dotted


def _bare(text: pl.Series, currency: str | None) -> pl.Series:
    """Without the column's currency sign, spaces between thousands and typographic minus signs."""
    text = text.str.replace_all("[−–]", "-")
    if currency:
        text = text.str.replace(rf"^([-+]?)\s*[{currency}]\s*|\s*[{currency}]$", "$1")
    return _where(text.str.contains(_SPACED), text.str.replace_all(r"[\s'’]", ""), text)


def _where(condition: pl.Series, then: pl.Series, otherwise: pl.Series) -> pl.Series:
    return then.zip_with(condition.fill_null(False), otherwise)
