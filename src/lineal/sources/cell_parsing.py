"""From a column's cells, as typed, to its values. What could be read in two ways is refused, never guessed."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import NoReturn, TypeAlias

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.numerics.arrays import Array
from lineal.runtime import serial
from lineal.sources.columns import Kind, as_text
from lineal.sources.dates import ISO, MONTHS, WEEKDAYS, Dates, iso_dates, read_durations
from lineal.sources.numerals import Numerals, are_single_precision, meant_as_numbers
from lineal.sources.settings import Settings, option
from lineal.sources.source import Role

Place: TypeAlias = Callable[[int], tuple[str, int]]  # A row's place in words, and the number of its line.

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", ".")
# Among text these could be levels, but among numbers or dates they can only mean missing. Any letter case.
_NO_NUMBER = {*map(str.lower, _MISSING), "none", "nil", "missing", "n.a.", "n.a", "..", *"-–—?", "--", "#nv"}
_SPREADSHEET_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)$"
_SPACES = "\0\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
# Codes that only look like numbers: with a leading zero, too long for a float, or with an E among the digits.
_CODE = r"^(0[0-9]|-?[0-9]{16,}$|[0-9]+[Ee][0-9]+$)"
# What can be neither a number nor a date: it begins with a letter, but not like a month, a day or a quarter; or it has
# no digit; or it is like 9E.
_WORD = rf"(?i)(?!{MONTHS}|{WEEKDAYS}|q[1-4])[^\W\d]|\D*$|\d+[a-z]{{1,2}}$"
_MAY_NEED_TIDYING = rf"[^ -~]|^[ #]| $|^({'|'.join(map(re.escape, _MISSING))})$"


@dataclass(frozen=True)
class Spelling:
    """How one column of one file is written, as learned from some of its cells."""

    settings: Settings
    kind: Kind | None = None  # None while no value has been seen.
    numerals: Numerals = Numerals()
    dates: Dates = ISO
    settled: bool = False  # Whether more cells could tell nothing that these lack.
    plain: bool = False  # Whether the CSV parser can read the numbers itself,
    gap: str | None = None  # given this word for a missing one.
    codes: bool = False  # Whether the values are like country codes, among which NA is Namibia.

    @staticmethod
    def of(cells: pl.Series, settings: Settings, decimal: str | None) -> Spelling:
        """`decimal` is the mark that the file as a whole shows."""
        if cells.dtype == pl.Float64 and len(values := _first_values(cells)):  # The CSV parser has read them all.
            gap = "NA" if cells.has_nulls() else None
            return Spelling(settings, _precision(values), Numerals(".", bool(settings.decimal)), ISO, True, True, gap)
        unknown = Spelling(settings, numerals=Numerals(decimal, bool(settings.decimal)))
        if cells.dtype == pl.Float64:
            return unknown
        parser_can = not unknown._sentinels
        if settings.dates and re.fullmatch("(%[Yymd])+", settings.dates) and len(present := unknown._values(cells)):
            compact = Dates(rf"\d{{{len(date(2000, 1, 1).strftime(settings.dates))}}}", (settings.dates,), False, True)
            if not compact.read(present).has_nulls():  # Such as 20250331, which is otherwise a number.
                return replace(unknown, kind="date", dates=compact, settled=True)
        if decimal == "." and parser_can and _are_plain_numbers(cells.slice(0, 5)) and _are_plain_numbers(cells):
            return Spelling.of(cells.cast(pl.Float64), settings, decimal)
        words = {word.strip(_SPACES) for word in serial.unique(cells).to_list() if word is not None}
        words = {word for word in words if word.lower() not in _NO_NUMBER and word not in settings.na}
        if not words:
            return unknown
        if all(word.lower() in ("true", "false") for word in words):
            return replace(unknown, kind="flag", settled=True)
        codes = len(words) > 1 and all(re.fullmatch("[A-Z]{2}", word) for word in words)
        text = replace(unknown, kind="text", settled=True, codes=codes)
        if all(map(re.compile(_WORD).match, words)):
            return text
        distinct = pl.Series(sorted(words))
        if dates := Dates.of(distinct, settings.dates):
            return replace(unknown, kind="timestamp" if dates.timed else "date", dates=dates, settled=dates.settled)
        if 2 * read_durations(distinct.head(100)).null_count() < len(distinct.head(100)):
            return replace(unknown, kind="duration", settled=True)
        meant = distinct.filter(meant_as_numbers(distinct))
        if 2 * len(meant) <= len(distinct):
            present = unknown._values(cells.drop_nulls())
            if 2 * present.is_in(meant.implode()).sum() <= len(present):
                return text
        numerals = Numerals.of(meant, settings.decimal, decimal)
        others = cells.filter(cells.cast(pl.Float64, strict=False).is_null()).unique().drop_nulls()
        plain = parser_can and numerals.decimal == "." and len(others) < 2 and unknown._values(others).is_empty()
        gap = others[0] if plain and len(others) else None
        settled = not numerals.leaves_open(meant)
        kind = _precision(_first_values(numerals.quickly(cells)))
        return replace(unknown, kind=kind, numerals=numerals, settled=settled, plain=plain, gap=gap)

    def read(self, cells: pl.Series, kind: Kind, role: Role, place: Place) -> pl.Series:
        """`kind` is the column's in the whole source, or in the model that will read it."""
        if role == "text":
            return cells
        if role == "shown":
            try:
                return self._shown(cells, kind)
            except LinealError:
                return cells
        if kind == "flag":
            return self._flags(cells, place)
        if kind in ("date", "timestamp"):
            return self._dates(cells, place)
        if kind == "duration" and self.kind == "duration":
            return self._durations(cells, place)
        if role == "number":
            return self._numbers(cells, place)
        return self._labels(cells, place) if kind in ("text", "category") else self._numbered_labels(cells, place)

    def has_fixed_decimals(self, cells: pl.Series) -> bool:
        """Whether all values have the same number of decimals, so that no number is spelled in two ways."""
        text = self._values(cells.unique())
        decimals = text.str.extract(r"^-?(?:0|[1-9][0-9]*)([.,][0-9]+|)$").str.len_bytes()
        return not decimals.has_nulls() and decimals.n_unique() <= 1

    def merged(self, cells: pl.Series) -> tuple[str, str] | None:
        """Two different cells that read as the same number, if there are any."""
        text, seen = self._values(cells.unique()).unique().sort(), dict[float, str]()
        numbers = self._parsed_numbers(text)[0].fill_nan(None)
        repeated = numbers.is_duplicated() & numbers.is_not_null()
        for cell, number in zip(text.filter(repeated), numbers.filter(repeated), strict=True):
            if seen.setdefault(number, cell) != cell:
                return seen[number], cell
        return None

    def _shown(self, cells: pl.Series, kind: Kind) -> pl.Series:
        """Beside results, fractions are numbers however many zeros they end in."""
        if kind in ("number", "float32") and cells.str.contains("[.,]").any():
            return self._numbers(cells, lambda row: ("", 0))
        return self.read(cells, kind, "label", lambda row: ("", 0))

    @property
    def _sentinels(self) -> list[float]:
        """The numbers that the user says stand for missing."""
        return [float(word.replace(",", ".")) for word in self.settings.na if re.fullmatch(r"-?\d+([.,]\d+)?", word)]

    def _is_no_number(self, text: pl.Series) -> pl.Series:
        missing = text.str.to_lowercase().is_in(list(_NO_NUMBER))
        return missing | text.is_in(self.settings.na) if self.settings.na else missing

    def _values(self, cells: pl.Series) -> pl.Series:
        """Stripped, and without the words for missing."""
        text = _stripped(cells)
        return text.filter(~self._is_no_number(text))

    def _parsed_numbers(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The numbers, and the rows that hold something else than a number or a word for missing."""
        numbers, wrong = self.numerals.quickly(cells), pl.Series(dtype=pl.UInt32)
        if numbers.null_count() > cells.null_count():
            rows = (numbers.is_null() & cells.is_not_null()).arg_true()
            text = _stripped(cells.gather(rows))
            present = ~self._is_no_number(text)
            rows, text, numerals = rows.filter(present), text.filter(present), self.numerals
            if len(rows):
                if numerals.decimal is None:  # The first decimal comes late in the file.
                    numerals = Numerals.of(text, None, None)
                more = numerals.read(text, self.settings.percent)
                numbers, wrong = numbers.scatter(rows, more), rows.filter(more.is_null())
        if self._sentinels:
            numbers = numbers.set(numbers.is_in(self._sentinels).fill_null(False), None)
        return numbers, wrong

    def _numbers(self, cells: pl.Series, place: Place) -> pl.Series:
        numbers, wrong = self._parsed_numbers(cells)
        if self.settings.percent == "fraction" and (signed := cells.str.contains("%", literal=True)).any():
            for row in (~signed & (numbers.abs() > 1)).arg_true().head(1):
                _refuse(cells, row, place, "lacks the % that others in the column have. Correct it.")
        if wrong.is_empty():
            return numbers
        row = wrong[0]
        value, percent = _stripped(cells.slice(row, 1)), self.settings.percent
        readings = {mark: replace(self.numerals, decimal=mark, grouped=True).read(value, percent)[0] for mark in ".,"}
        if None not in readings.values():
            ways = [f"{option('decimal', mark)} for {number:.15g}" for mark, number in readings.items()]
            _refuse(cells, row, place, f"could be read in two ways. Pass {ways[0]}, or {ways[1]}.")
        for mark in (mark for mark, number in readings.items() if number is not None):
            advice = f"Correct it, or pass {option('decimal', mark)} if the whole file is written so."
            _refuse(cells, row, place, f"has another decimal mark than the file is read with. {advice}")
        labels = f" If the values are labels, write factor({_in_formula(cells.name)})."
        if value[0].endswith("%") and not percent:
            both = f"{option('percent', 'fraction')} to read 12% as 0.12, or {option('percent', 'points')} for 12"
            _refuse(cells, row, place, f"is a percentage. Pass {both}.{labels}")
        _refuse(cells, row, place, f"is not a number. {_remedies(value[0], place(row)[1])}{labels}")

    def _labels(self, cells: pl.Series, place: Place) -> pl.Series:
        na = self.settings.na
        typed = serial.unique(cells)
        if not na and not _any_contains(typed, _MAY_NEED_TIDYING):
            return cells
        typed = typed.drop_nulls()
        tidy = _stripped(typed).str.normalize("NFC")
        missing = tidy.is_in(na if "" in na else [*_MISSING, *na])
        for value in typed.filter(tidy.str.contains(_SPREADSHEET_ERROR) & ~missing).head(1):
            row = (cells == value).arg_true()[0]
            _refuse(cells, row, place, f"is a spreadsheet's error. {_remedies(value, place(row)[1])}")
        if self.codes and "" not in na and "NA" not in na and (tidy == "NA").any():
            ways = f"{option('na', 'NA')} if it means missing, or {option('na', '')} if it is a code"
            _refuse(
                cells, (_stripped(cells) == "NA").arg_true()[0], place, f"could be a code like the rest. Pass {ways}."
            )
        changed = missing | (tidy != typed)
        return cells.replace(typed.filter(changed), tidy.set(missing, None).filter(changed)) if changed.any() else cells

    def _numbered_labels(self, cells: pl.Series, place: Place) -> pl.Series:
        """Integers or floats where that keeps labels apart, else text. A value has one name in any batch."""
        if self.kind == "flag" and (flags := self._flags(cells, place)).dtype == pl.Boolean:
            return flags.cast(pl.Int64)  # An earlier file wrote 0 and 1.
        integers = cells.cast(pl.Int64, strict=False)
        others = cells.filter(integers.is_null()) if integers.null_count() > cells.null_count() else cells.clear()
        padded = cells.str.starts_with("0") & (cells.str.len_bytes() > 1)
        if not self._sentinels and not padded.any() and (others.is_empty() or self._values(others.unique()).is_empty()):
            return integers
        text, (numbers, wrong) = self._labels(cells, place), self._parsed_numbers(cells)
        verbatim = text.str.contains(_CODE).fill_null(False).scatter(wrong, True) & text.is_not_null()
        if pair := self.merged(text.filter(~verbatim)):
            problem = f"could be the label {pair[0]!r} or another. Write it one way, or save the column as Parquet."
            _refuse(cells, (text == pair[1]).arg_true()[0], place, problem)
        numbers = numbers.fill_nan(None)
        return text.zip_with(verbatim, as_text(numbers)) if verbatim.any() else numbers

    def _flags(self, cells: pl.Series, place: Place) -> pl.Series:
        text = self._labels(cells, place)
        lower = text.str.to_lowercase()
        true, false = lower.is_in(["true", "1"]), lower.is_in(["false", "0"])
        other = ~(true | false | self._is_no_number(text)).fill_null(True)
        flags = true.set(~(true | false).fill_null(False), None)
        return text.zip_with(other, as_text(flags)) if other.any() else flags

    def _durations(self, cells: pl.Series, place: Place) -> pl.Series:
        text = _stripped(cells)
        read = read_durations(text)
        for row in (read.is_null() & ~self._is_no_number(text)).arg_true().head(1):
            _refuse(cells, row, place, f"is not a time like 1:04:30. {_remedies(text[row], place(row)[1])}")
        return read

    def _dates(self, cells: pl.Series, place: Place) -> pl.Series:
        if self.dates == ISO and (days := iso_dates(cells)) is not None:
            return days
        typed = cells.unique(maintain_order=True).drop_nulls()
        text = _stripped(typed)
        read = self.dates.read(text)
        for value in typed.filter(read.is_null() & ~self._is_no_number(text)).head(1):
            row = (cells == value).arg_true()[0]
            if not self.dates.settled:
                ways = " or ".join(option("dates", each) for each in self.dates.formats)
                years = "" if "%Y" in self.dates.formats[0] else " Two digits then mean a year from 1970 to 2069."
                _refuse(cells, row, place, f"could be more than one date. Pass {ways}.{years}")
            like = f"is not a date in the form {self.dates.formats[0]}."
            _refuse(cells, row, place, f"{like} {_remedies(value, place(row)[1])} dates= (--dates) names another form.")
        if not self.dates.timed and (read.dt.truncate("1d") == read).all():
            read = read.cast(pl.Date)
        return cells.replace_strict(typed, read, default=None, return_dtype=read.dtype)


def _stripped(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_SPACES)


def _any_contains(text: pl.Series, pattern: str) -> bool:
    if len(text) > serial.SHORT:
        return bool(text.str.contains(pattern).any())
    return any(map(re.compile(pattern).search, (each for each in text.to_list() if each is not None)))


def _are_plain_numbers(cells: pl.Series) -> bool:
    return cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()


def _first_values(numbers: pl.Series, count: int = 100) -> Array:
    values = numbers.slice(0, 2 * count).to_numpy()
    if np.isnan(values).sum() > count:
        values = numbers.to_numpy()
    return values[~np.isnan(values)][:count]


def _precision(values: Array) -> Kind:
    return "float32" if are_single_precision(values) else "number"


def _in_formula(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _remedies(value: str, line: int) -> str:
    missing, skip = option("na", value[:60]), option("skip", line)
    return f"Correct it; or pass {missing} if it means missing, or {skip} if the row is not data."


def _refuse(cells: pl.Series, row: int, place: Place, problem: str) -> NoReturn:
    raise LinealError(f"Column {cells.name!r} has {cells[row][:60]!r} in {place(row)[0]}, which {problem}")
