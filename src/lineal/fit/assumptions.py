"""What a model tells `check` about itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lineal.inference.checks import Finding


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """How the checks of every model apply to one model. Both mappings go by the name of a check."""

    not_assumed: Mapping[str, str] = field(default_factory=dict)  # A sentence on why the check is not made.
    advice: Mapping[str, str] = field(default_factory=dict)  # What to do on a warning, in place of the usual advice.
    series: str | None = None  # The grouping within which rows are neighbours, if the formula and options do not say.
    time: str | None = None  # The column that orders the rows, if `time=` does not.


class Check(NamedTuple):
    """A finding, with the sentence for each way in which it can turn out."""

    name: str
    finding: Finding
    sound: str  # If it has no problem.
    advice: str  # What to do about its problem.
    impossible: str = "The rows cannot tell."  # If its statistic is NaN.
