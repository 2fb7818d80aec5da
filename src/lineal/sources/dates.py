"""Dates and times as people write them."""

from __future__ import annotations

import re
from dataclasses import dataclass

import polars as pl

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
_TIME = r"(,? |T)\d\d?:\d\d"
_TIMES = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")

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
}


def _whole(shape: str) -> str:
    return f"^({shape})({_TIME}.*)?$"


@dataclass(frozen=True)
class Dates:
    """How one column writes its dates. `formats` are those that fit its values best."""

    shape: str
    formats: tuple[str, ...]
    timed: bool
    settled: bool

    @staticmethod
    def of(text: pl.Series, given: str | None) -> Dates | None:
        """From a column's stripped values, or None if most of them are not dates."""
        timed = bool(text.str.contains(_TIME).any())
        if given:
            shape = re.sub("%.", lambda code: r"\d{4}" if code[0] == "%Y" else r"\w+", given.replace(".", r"\."))
            shape = shape.replace(r"\w+", r"\d\d?") if "%b" not in given.lower() else shape
            if 2 * text.str.contains(_whole(shape)).sum() > len(text):
                return Dates(shape, (given,), timed, True)
        if 2 * text.str.contains(_whole("|".join(_SHAPES))).sum() <= len(text):
            return None
        shape = max(_SHAPES, key=lambda shape: int(text.str.contains(_whole(shape)).sum()))
        failures = {each: Dates(shape, (each,), timed, True).read(text).null_count() for each in _SHAPES[shape]}
        if 2 * min(failures.values()) > len(text):
            return None
        best = tuple(each for each, count in failures.items() if count == min(failures.values()))
        return Dates(shape, best, timed, len(best) == 1 and "%Y" in best[0])

    def read(self, text: pl.Series) -> pl.Series:
        """Timestamps, in UTC where they give an offset; null for what is not one, and for all while unsettled."""
        read = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
        if not self.settled:
            return read
        text = text.set(~text.str.contains(_whole(self.shape)).fill_null(True), None)
        text = text.str.replace(r"(\d)(?:T|, )(\d\d?:)", "$1 $2").str.replace(r"(Z| UTC)$", "+00:00")
        for time in (*_TIMES, "") if self.timed else ("", *_TIMES):
            if read.null_count() > text.null_count():
                more = text.str.to_datetime(self.formats[0] + time, strict=False, time_unit="us")
                read = read.zip_with(read.is_not_null(), more.dt.replace_time_zone(None))
        return read


ISO = Dates(r"\d{4}-\d\d?-\d\d?", ("%Y-%m-%d",), False, True)
