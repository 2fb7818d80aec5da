"""Dates and times as people write them."""

from __future__ import annotations

import re
from dataclasses import dataclass

import polars as pl

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"

_MONTH = f"(?i:{MONTHS})[A-Za-z]*"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_TIME = r"(,? |T)\d\d?:\d\d"
_TIMES = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ZONE = r"(Z| UTC| ?[-+]\d\d(:?\d\d)?)"
_MIDNIGHT = rf"(,? |T)(0?0:00(:00(\.0+)?)?{_ZONE}?|12:00(:00)? AM)$"

# Each shape, and the formats that it may stand for. A year of two digits is never guessed.
_SHAPES: dict[str, tuple[str, ...]] = {
    **{rf"\d{{4}}[{s}]\d\d?[{s}]\d\d?": (f"%Y{s}%m{s}%d",) for s in "-/."},
    **{rf"\d\d?[{s}]\d\d?[{s}]\d{{4}}": (f"%d{s}%m{s}%Y", f"%m{s}%d{s}%Y") for s in "-/"},
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    **{rf"\d\d?{s}{_MONTH}{s}\d{{4}}": (f"%d{s}%B{s}%Y",) for s in ("-", " ", "/", "")},
    **{rf"{_MONTH} \d\d?{s} \d{{4}}": (f"%B %d{s} %Y",) for s in (",", "")},
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"[0-3]\d\.[01]\d\.\d\d": ("%d.%m.%y",),
    **{rf"\d\d?{s}{_MONTH}{s}\d\d": (f"%d{s}%B{s}%y",) for s in "- "},
    # A month stands for its first day.
    **{rf"{_YEAR}{s}\d\d": (f"%Y{s}%m",) for s in "-/Mm"},
    **{rf"\d\d{s}{_YEAR}": (f"%m{s}%Y",) for s in "-/"},
    **{rf"{_MONTH}{s}\d{{4}}": (f"%B{s}%Y",) for s in ("-", " ", "/", "")},
    **{rf"\d{{4}}{s}{_MONTH}": (f"%Y{s}%B",) for s in "- "},
    rf"{_MONTH}-\d\d": ("%B-%y",),
}
_ENOUGH = 200  # So many values show the shape of a column's dates.
_DURATION = r"^(-?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"


def _whole(shape: str) -> str:
    return f"^({shape})({_TIME}.*)?$".replace(r"\d", "[0-9]")  # polars is slow to compile the digits of all scripts.


def _tidied(text: pl.Series) -> pl.Series:
    """Without weekdays and the "st" of 1st, with two digits for a month, and a quarter as its first month."""
    if text.str.contains(r"^[0-9]+[-/.][0-9]+[-/.][0-9]+([ T][0-9:.]+)?$").all():
        return text
    text = text.str.replace(r"^(\d{4}[-/Mm])(\d)$", "${1}0$2").str.replace(r"^\d[-/]\d{4}$", "0$0")
    text = text.str.replace(rf"^(?i:{WEEKDAYS})[a-z]*,? ", "").str.replace(r"Sept\b", "Sep")
    text = text.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1")
    if text.str.contains("[Qq][1-4]").any():
        for quarter, month in zip("1234", ("01", "04", "07", "10"), strict=True):
            form = rf"^(?i:(\d{{4}})[- ]?q{quarter}|q{quarter}[- /]?(\d{{4}}))$"
            text = text.str.replace(form, f"${{1}}${{2}}-{month}")
    return text


def _are_seasons(text: pl.Series) -> bool:
    """Whether the values are pairs of years, such as 2010-11 and 2011-12, rather than months."""
    pairs = (re.fullmatch(r"(\d{4})[-/](\d\d)", value) for value in text)
    return len(text) > 1 and all(pair and (int(pair[1]) + 1) % 100 == int(pair[2]) for pair in pairs)


def iso_dates(text: pl.Series) -> pl.Series | None:
    """The dates, if every value is one like 2025-03-31. That is the usual form, and needs no tidying."""
    if not text.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}$").all():
        return None
    days = text.str.to_date("%Y-%m-%d", strict=False)
    return days if days.null_count() == text.null_count() else None


def read_durations(text: pl.Series) -> pl.Series:
    """Hours, minutes and seconds, such as 27:04:30.5, as durations; null for anything else."""
    sign, *parts = text.str.extract_groups(_DURATION).struct.unnest()
    hours, minutes, seconds = (part.cast(pl.Float64) for part in parts)
    microseconds = 1e6 * (3600 * hours + 60 * minutes + seconds) * (1 - 2 * (sign == "-").cast(pl.Int8))
    return microseconds.round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))


@dataclass(frozen=True)
class Dates:
    """How one column writes its dates. `formats` are those that fit its values best."""

    shape: str
    formats: tuple[str, ...]
    timed: bool
    settled: bool
    zoned: bool = False

    @staticmethod
    def of(text: pl.Series, given: str | None) -> Dates | None:
        """From a column's stripped values, or None if most of them are not dates."""
        if not given and iso_dates(text) is not None:
            return ISO
        text = _tidied(text)
        timed = bool((text.str.contains(_TIME) & ~text.str.contains(_MIDNIGHT)).any())
        zoned = timed and bool(text.str.contains(rf"{_TIME}[\d:.]*{_ZONE}$").any())
        if given:
            shape = re.sub("%.", lambda code: r"\d{4}" if code[0] == "%Y" else r"\w+", given.replace(".", r"\."))
            shape = shape.replace(r"\w+", r"\d\d?") if "%b" not in given.lower() else shape
            if 2 * text.str.contains(_whole(shape)).sum() > len(text):
                return Dates(shape, (given,), timed, True, zoned)
        some = text.gather_every(len(text) // _ENOUGH + 1)
        values = some.to_list()
        fitting = {shape: sum(map(bool, map(re.compile(_whole(shape)).match, values))) for shape in _SHAPES}
        shape = max(fitting, key=fitting.__getitem__)
        if 2 * sum(fitting.values()) <= len(some) or _are_seasons(text):
            return None
        text = text if len(_SHAPES[shape]) > 1 else some  # One value may be all that shows the order of day and month.
        failures = {each: Dates(shape, (each,), timed, True, zoned).read(text).null_count() for each in _SHAPES[shape]}
        if 2 * min(failures.values()) > len(text):
            return None
        best = tuple(each for each, count in failures.items() if count == min(failures.values()))
        return Dates(shape, best, timed, len(best) == 1 and "%Y" in best[0], zoned)

    def read(self, text: pl.Series) -> pl.Series:
        """Timestamps, in UTC where they give an offset; null for what is not one, and for all while unsettled."""
        read = pl.Series(text.name, dtype=pl.Datetime("us", "UTC" if self.zoned else None)).clear(len(text))
        if not self.settled:
            return read
        text = _tidied(text if self.timed else text.str.replace(_MIDNIGHT, ""))
        text = text.set(~text.str.contains(_whole(self.shape)).fill_null(True), None)
        if text.str.contains("[TZ,]").any():
            text = text.str.replace(r"(\d)(?:T|, )(\d\d?:)", "$1 $2").str.replace(r"(Z| UTC)$", "+00:00")
        times = (*_TIMES, "") if self.timed else ("", *_TIMES)
        for time in (f"{time}%#z" for time in _TIMES) if self.zoned else times:
            if read.null_count() > text.null_count():
                more = text.str.to_datetime(self.formats[0] + time, strict=False, time_unit="us")
                read = read.zip_with(read.is_not_null(), more)
        return read


ISO = Dates(r"\d{4}-\d\d?-\d\d?", ("%Y-%m-%d",), False, True)
