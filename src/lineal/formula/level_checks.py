"""Checks on the levels of a text column: an amount is not a label, and time is not ordered as text."""

import itertools
import re

from lineal.errors import LinealError
from lineal.formula.levels import Levels

_SAMPLE = 200
_MOST_DOSES = 8  # A few amounts that each recur, such as 10 mg and 20 mg, are the arms of an experiment.
_DOSE = re.compile(r"\d+(\.\d+)? ?[^\W\d][^\d]*")
_NUMBER = r"(?:\d+(?:[.,'’\s]\d+)*|\.\d+)"
_CURRENCY = r"[A-Z]{0,3}[$¢-¥₠-₿฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?)(?=[\s\d])"
_AMOUNT = re.compile(
    rf"[-−+(<>=~≈≤≥\s]*(?P<currency>{_CURRENCY})?[-−(\s]*(?P<number>{_NUMBER})(?P<unit>\D*(?:(?<=[a-z^])[23])?)"
)
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)\b", re.IGNORECASE)
_RANGE = re.compile(r"\D*([1-9][\d,]*(?:\.\d+)?|0(?:\.\d+)?)\D*?(?:-|–|to)[^\d]*([1-9][\d,]*(?:\.\d+)?|0\.\d+)\D*")
_BIN = re.compile(r"[(\[][^,]+,[^,]+[)\]]")  # As R's cut() and pandas write them: (0,19].
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WRITTEN_DATE = re.compile(rf"(\d\d?[- /]?)?{_MONTH}[- /]?(\d\d?,? )?\d\d(\d\d)?", re.IGNORECASE)


def refuse_amounts(name: str, term: str, levels: Levels, rows: int) -> None:
    """Refuse to give a dummy to each of three or more amounts or dates, such as $56.7M, 125 m2 or 2020-12."""
    if len(levels) < 3:  # One dummy fits two amounts as a slope would.
        return
    sample = levels.labels if len(levels) <= _SAMPLE else levels.labels.gather_every(-(-len(levels) // _SAMPLE))
    labels = [label.strip() for label in sample.to_list()]
    may_be_doses = len(levels) <= _MOST_DOSES and rows >= 2 * len(levels)
    if may_be_doses and all(map(_DOSE.fullmatch, labels)):
        return
    if all(map(_BIN.fullmatch, labels)):
        return
    found = max(_amounts(labels), [label for label in labels if _is_mostly_digits(label)], key=len)
    if 2 * len(found) > len(labels):
        raise LinealError(
            f"Column {name!r} is text, but its values read as amounts or dates, such as {found[0]!r}. "
            f"Convert it to numbers or dates. If the values are labels, write factor({term})."
        )


def _amounts(labels: list[str]) -> list[str]:
    """The labels that are a number with a currency, or with one of a few units. 1A, 1B, 2A and 2B are not."""
    matches = [match for label in labels if not _ORDINAL.match(label) and (match := _AMOUNT.fullmatch(label))]
    units, numbers = {match["unit"].strip() for match in matches}, {match["number"] for match in matches}
    return [match[0] for match in matches if match["currency"] or 2 * len(units) <= len(numbers)]


def _is_mostly_digits(label: str) -> bool:
    """Whether a label is a date, or several numbers such as 12:30 or 5'11". A band such as 18-24 is not."""
    if not label[:1].isdigit() and not _WRITTEN_DATE.fullmatch(label):
        return False
    if band := _RANGE.fullmatch(label):
        low, high = (float(end.replace(",", "")) for end in band.groups())
        if low < high:
            return False
    if _WRITTEN_DATE.fullmatch(label):
        return True
    numbers = re.findall(r"\d+", label)
    return len(numbers) > 1 and 2 * sum(map(len, numbers)) >= len(label.replace(" ", ""))


def require_time_order(text: str, levels: Levels, may_be_declared: bool) -> None:
    """Refuse levels that are in the order of their text, unless that is plainly the order of time too."""
    for part in levels.parts:
        require_time_order(text, part, may_be_declared)
    if levels.values.dtype.is_numeric() or (may_be_declared and not levels.values.is_sorted()):
        return
    labels = levels.labels.to_list()
    if not _sorts_by_time(labels):
        raise LinealError(
            f"time needs numbers, dates or text such as '2025-03' that sorts by time, but {text} holds "
            f"{labels[0]!r}. Convert the column."
        )


def _sorts_by_time(labels: list[str]) -> bool:
    """Whether the labels differ only in rising numbers, of which there is one or of which the first is a year."""
    if len({re.sub(r"\d+", "0", label) for label in labels}) > 1:
        return False
    numbers = [re.findall(r"\d+", label) for label in labels]
    has_year_first = all(len(each) > 1 and len(each[0]) == 4 for each in numbers)
    if len(numbers[0]) != 1 and not has_year_first:
        return False
    if len(numbers[0]) > 2 and any(int(each[1]) > 12 for each in numbers):  # The day comes before the month.
        return False
    if len(numbers[0]) == 1 and len(numbers[0][0]) in (6, 8):  # Such as 01312025, unless it begins with a year.
        return all(re.fullmatch(r"(1[6-9]|2[01])\d\d(0\d|1[0-2])(\d\d)?", each[0]) for each in numbers)
    return all(a < b for a, b in itertools.pairwise([list(map(int, each)) for each in numbers]))
