"""From a column's cells, as typed, to its values. What could be read in two ways is refused, never guessed."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn, TypeAlias

import polars as pl

from lineal.errors import LinealError
from lineal.sources.columns import Kind, as_text
from lineal.sources.dates import ISO, Dates
from lineal.sources.numerals import Numerals, meant_as_numbers, unit_of
from lineal.sources.settings import Settings, option
from lineal.sources.source import Role

Place: TypeAlias = Callable[[int], tuple[str, int]]  # A row's place in words, and the number of its line.

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", ".")
# Among text these could be levels, but among numbers or dates they can only mean missing. Any letter case.
_NO_NUMBER = sorted({*map(str.lower, _MISSING), "none", "nil", "missing", "n.a.", "n.a", "..", *"-–—?", "--", "#nv"})
_SPREADSHEET_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)$"
_INVISIBLE = r"^[\s\x00\u200b\ufeff]+|[\s\x00\u200b\ufeff]+$"
_EXACT_INTEGERS = 2**53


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
    unit: str | None = None
    codes: bool = False  # Whether the values are like country codes, among which NA is Namibia.

    @staticmethod
    def of(cells: pl.Series, settings: Settings, decimal: str | None) -> Spelling:
        """`decimal` is the mark that the file as a whole shows."""
        unknown = Spelling(settings, numerals=Numerals(decimal, settings.decimal is not None))
        cells = cells.drop_nulls()
        numbers = cells.cast(pl.Float64, strict=False)
        parser_can = not unknown._sentinels
        if decimal == "." and parser_can and not numbers.has_nulls() and numbers.is_not_nan().any():
            return replace(unknown, kind="number", settled=True, plain=True)
        distinct = unknown._values(cells.unique()).unique()
        if distinct.is_empty():
            return unknown
        if distinct.str.to_lowercase().is_in(["true", "false"]).all():
            return replace(unknown, kind="flag", settled=True)
        codes = len(distinct) > 1 and bool(distinct.str.contains("^[A-Z]{2}$").all())
        text = replace(unknown, kind="text", settled=True, codes=codes)
        if not distinct.str.contains(r"\d").any():
            return text
        if dates := Dates.of(distinct, settings.dates):
            return replace(unknown, kind="timestamp" if dates.timed else "date", dates=dates, settled=dates.settled)
        if unit := unit_of(distinct):
            return replace(unknown, kind="number", settled=True, unit=unit)
        meant = distinct.filter(meant_as_numbers(distinct))
        if 2 * len(meant) <= len(distinct):
            values = unknown._values(cells)
            if 2 * values.is_in(meant.implode()).sum() <= len(values):
                return text
        numerals = Numerals.of(meant, settings.decimal, decimal)
        others = cells.filter(numbers.is_null()).unique()
        plain = parser_can and numerals.decimal == "." and len(others) < 2 and unknown._values(others).is_empty()
        gap = others[0] if plain and len(others) else None
        settled = not numerals.is_ambiguous(meant).any()
        return replace(unknown, kind="number", numerals=numerals, settled=settled, plain=plain, gap=gap)

    def read(self, cells: pl.Series, kind: Kind, role: Role, place: Place) -> pl.Series:
        """`kind` is the column's in the whole source, or in the model that will read it."""
        if role == "text":
            return cells
        if role == "shown":
            try:
                return self.read(cells, kind, "label", lambda row: ("", 0))
            except LinealError:
                return cells
        if kind == "flag":
            return self._flags(cells, place)
        if kind in ("date", "timestamp"):
            return self._dates(cells, role, place)
        if role == "number":
            return self._numbers(cells, place)
        return self._labels(cells, place) if kind in ("text", "category") else self._numbered_labels(cells, place)

    @property
    def _sentinels(self) -> list[float]:
        """The numbers that the user says stand for missing."""
        return [float(word.replace(",", ".")) for word in self.settings.na if re.fullmatch(r"-?\d+([.,]\d+)?", word)]

    def _is_no_number(self, text: pl.Series) -> pl.Series:
        missing = text.str.to_lowercase().is_in(_NO_NUMBER)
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
                more = numerals.read(text)
                numbers, wrong = numbers.scatter(rows, more), rows.filter(more.is_null())
        if self._sentinels:
            numbers = numbers.set(numbers.is_in(self._sentinels).fill_null(False), None)
        return numbers, wrong

    def _numbers(self, cells: pl.Series, place: Place) -> pl.Series:
        numbers, wrong = self._parsed_numbers(cells)
        if wrong.is_empty():
            return numbers
        row = wrong[0]
        value = _stripped(cells.slice(row, 1))
        readings = {mark: replace(self.numerals, decimal=mark, grouped=True).read(value)[0] for mark in ".,"}
        if None not in readings.values():
            ways = [f"{option('decimal', mark)} for {number:.15g}" for mark, number in readings.items()]
            _refuse(cells, row, place, f"could be read in two ways. Pass {ways[0]}, or {ways[1]}.")
        for mark in (mark for mark, number in readings.items() if number is not None):
            advice = f"Correct it, or pass {option('decimal', mark)} if the whole file is written so."
            _refuse(cells, row, place, f"has another decimal mark than the file is read with. {advice}")
        labels = f" If the values are labels, write factor({_in_formula(cells.name)})."
        if self.unit and value[0].endswith(self.unit):
            _refuse(cells, row, place, f"is a number with the unit {self.unit!r}. Save it without the unit.{labels}")
        if value[0].endswith("%"):
            _refuse(cells, row, place, f"could be a share or a percentage. Save the column as plain numbers.{labels}")
        _refuse(cells, row, place, f"is not a number. {_remedies(value[0], place(row)[1])}{labels}")

    def _labels(self, cells: pl.Series, place: Place) -> pl.Series:
        na = self.settings.na
        typed = cells.unique().drop_nulls()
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
        integers = cells.cast(pl.Int64, strict=False)
        if integers.null_count() == cells.null_count() and not self._sentinels and not _is_padded(cells).any():
            return integers
        text, (numbers, wrong) = self._labels(cells, place), self._parsed_numbers(cells)
        numbers = numbers.fill_nan(None)
        too_long = (numbers.abs() >= _EXACT_INTEGERS) & text.str.contains(r"^-?[0-9]+$")
        verbatim = (_is_padded(text) | too_long).fill_null(False).scatter(wrong, True)
        verbatim = verbatim & text.is_not_null()
        return text.zip_with(verbatim, as_text(numbers)) if verbatim.any() else numbers

    def _flags(self, cells: pl.Series, place: Place) -> pl.Series:
        text = self._labels(cells, place)
        lower = text.str.to_lowercase()
        true, false = lower.is_in(["true", "1"]), lower.is_in(["false", "0"])
        other = ~(true | false | self._is_no_number(text)).fill_null(True)
        flags = true.set(~(true | false).fill_null(False), None)
        return text.zip_with(other, as_text(flags)) if other.any() else flags

    def _dates(self, cells: pl.Series, role: Role, place: Place) -> pl.Series:
        if role == "label" and not self.dates.settled:  # Groups differ in either reading.
            return self._labels(cells, place)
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
    return cells.str.replace_all(_INVISIBLE, "")


def _is_padded(text: pl.Series) -> pl.Series:
    return text.str.contains(r"^0[0-9]+$")


def _in_formula(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _remedies(value: str, line: int) -> str:
    missing, skip = option("na", value[:60]), option("skip", line)
    return f"Correct it; or pass {missing} if it means missing, or {skip} if the row is not data."


def _refuse(cells: pl.Series, row: int, place: Place, problem: str) -> NoReturn:
    raise LinealError(f"Column {cells.name!r} has {cells[row][:60]!r} in {place(row)[0]}, which {problem}")
