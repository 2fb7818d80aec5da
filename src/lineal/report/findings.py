"""What a model says of its interactions and factors, which the report's words lead with."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lineal.errors import LinealError, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import number, p_value
from lineal.formula.layout import Block
from lineal.lazy import cached_property
from lineal.report import words
from lineal.report.scales import ResponseAxis, has_log_axis
from lineal.report.slices import Slices
from lineal.report.view import View

_MOST_TERMS = 4  # Of interactions, and of factors.
_MOST_DETAILS = 9
_MOST_LEVELS = 8
_MOST_COLUMNS = 200
_SIGNIFICANT = 0.05


class Finding(NamedTuple):
    """A sentence on a term, and those that give its figures."""

    sentence: str
    details: list[str]


def findings(view: View[Fit]) -> list[Finding]:
    """The interactions, then the factors that are in none, and then the other coefficients that can be read alone."""
    fit = view.fit
    if not isinstance(fit, LinearFit) or len(fit.labels) > 1:
        return []
    terms = _Terms(view, fit, Slices(view))
    joined = [columns for columns in terms.slices.interactions if any(map(terms.is_kept, terms.blocks_of(columns)))]
    lone = list(filter(terms.is_kept, words.lone_terms(fit)))
    found = [terms.interaction(columns) for columns in joined[:_MOST_TERMS]]
    factors = [block for block in lone if block.variables[0].levels is not None][:_MOST_TERMS]
    found += map(terms.factor, factors)
    others = [block for block in lone if all(block is not each for each in factors)]
    return [*found, *(Finding(sentence, []) for sentence in words.readings(fit, others))]


@dataclass(frozen=True)
class _Terms:
    view: View[Fit]
    fit: LinearFit
    slices: Slices

    @cached_property
    def p_values(self) -> dict[str, float | None]:
        """Of the type 2 test of each term; none where the model has no tests, or needs its rows for them."""
        if self.fit._reports_term_tests and len(self.fit.terms) <= _MOST_COLUMNS:
            with suppress(LinealError):
                table = self.fit.anova()
                return dict(zip(table["term"], table["p_value"], strict=True))
        return {}

    def blocks_of(self, columns: list[str]) -> list[Block]:
        return [block for block in self.fit.encoding.fixed.blocks if set(self._columns(block)) == set(columns)]

    def is_kept(self, block: Block) -> bool:
        """Whether a term has any effect, which it lacks if a lasso left it out."""
        return bool(np.nan_to_num(self.fit.coefficients[0].estimate[block.start : block.start + block.width]).any())

    def interaction(self, columns: list[str]) -> Finding:
        """Whether one column's effect depends on the others, and that effect at each of their values."""
        slices = self.slices
        blocks = self.blocks_of(columns)
        focus = (
            min(columns, key=lambda name: len(slices.levels(name)) if name in slices.factors else 0)
            if self._has_values
            else columns[0]
        )
        others = [name for name in columns if name != focus]
        claim = f"the effect of {focus} depends on {listed(others)}" + " together" * (len(others) > 1)
        p = self._p_value(blocks[0]) if len(blocks) == 1 else None
        details: list[str] = []
        if self._has_values and words.is_readable(self.fit) and not any(block.is_smooth for block in blocks):
            with suppress(LinealError):
                details = list(self._simple_effects(focus, others))
        return Finding(_verdict(claim, p), details if len(details) <= _MOST_DETAILS else [])

    def factor(self, block: Block) -> Finding:
        """Whether the levels differ, their marginal means, and each one's difference from the baseline."""
        name = listed(self._columns(block))
        claim = f"{words.estimate_of(self.fit)} differs with {name}"
        sentence = _verdict(claim, self._p_value(block))
        with suppress(LinealError):
            sentence += self._means(block)
        return Finding(sentence, words.readings(self.fit, [block]))

    @property
    def _has_values(self) -> bool:
        return self.view.read is not None

    def _p_value(self, block: Block) -> float | None:
        """That of a difference among levels. A term with a column for every level tests that all are zero instead."""
        compares = all(variable.levels is None or variable.contrast for variable in block.variables)
        return self.p_values.get(block.name) if compares and not block.is_smooth else None

    def _columns(self, block: Block) -> list[str]:
        return self.slices.predictors.columns(None, [variable.node for variable in block.variables])

    def _means(self, block: Block) -> str:
        (name, *others), slices = self._columns(block), self.slices
        if others or name not in slices.factors or len(slices.levels(name)) > _MOST_LEVELS:
            return ""
        table = self.fit.means(name, data=self.view.data)
        if table["estimate"].has_nulls():
            return ""
        axis = ResponseAxis.of(self.view, self.view.outcomes[0])
        values = axis.predicted(table["estimate"].to_numpy())
        each = [f"{number(value)} for {level}" for value, level in zip(values, slices.levels(name), strict=True)]
        subject = f"the geometric mean of {axis.label}" if axis.inverse and not self.fit.quantiles else "it"
        lead = (
            f"With the other predictors alike, {subject}" if slices.held([name]) else subject[0].upper() + subject[1:]
        )
        return f" {lead} is {listed(each, most=_MOST_LEVELS)}."

    def _simple_effects(self, focus: str, others: list[str]) -> Iterator[str]:
        slices, fit = self.slices, self.fit
        at: dict[str, list[Any]] = {name: slices.shown_values(name) for name in others}
        settings = list(itertools.product(*at.values()))
        if len(settings) > _MOST_DETAILS:
            return
        nodes = [node for node in slices.predictors.variables if focus in node.columns]
        size = 1.0
        if focus in slices.factors:
            baseline, *levels = slices.levels(focus)
            changes = [f"where {focus} is {level} rather than {baseline}" for level in levels]
        elif has_log_axis(self.view, focus) and [words.logged(node) for node in nodes] == [focus]:
            at[focus], size = [1.0], float(np.log(1.1))  # At 1, the slope in a column is that in its logarithm.
            changes = [f"where {focus} is 10% higher"]
        else:
            is_straight = len(nodes) == 1 and not nodes[0].children
            changes = [f"for each extra {words.unit_of(fit, focus)} of {focus}" + " on average" * (not is_straight)]
            if is_straight and slices.few_values(focus) == [0, 1]:
                changes = [f"where {focus} is 1 rather than 0"]
        table = fit.slopes(focus, at=at, scale="link", data=self.view.data)
        if len(table) != len(settings) * len(changes):
            return
        for (values, change), row in zip(
            itertools.product(settings, changes), table.iter_rows(named=True), strict=True
        ):
            if row["estimate"]:
                where = [f"{name} = {slices.written(name, value)}" for name, value in zip(others, values, strict=True)]
                yield words.reading(fit, f"At {listed(where)}: {change}", size, row)


def _verdict(claim: str, p: float | None) -> str:
    if p is None or np.isnan(p):
        return f"The model allows that {claim}."
    shown = p_value(p)
    evidence = f"p {shown}" if shown.startswith("<") else f"p = {shown}"
    if p < _SIGNIFICANT:
        return f"{claim[0].upper()}{claim[1:]} ({evidence})."
    return f"The data do not show clearly that {claim} ({evidence})."
