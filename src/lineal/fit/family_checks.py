"""The checks that suit a family."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lineal.fit.assumptions import Assumptions, Check
from lineal.solvers.families import Family
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.fit.generalised import GeneralisedFit


def assumptions(family: Family, is_binary: bool) -> Assumptions:
    """How the usual checks apply to a family."""
    if family.name == "gaussian":
        return Assumptions()
    return Assumptions(not_assumed={"non-normality": f"The {family.name} family does not assume it."})


def checks(fit: GeneralisedFit, source: Source) -> list[Check]:
    return []
