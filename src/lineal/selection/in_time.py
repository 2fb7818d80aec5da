"""Comparing models with lags or leads, so that no fold is trained on what it is to predict."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lineal.formula.derived import has_shifts, reach
from lineal.formula.syntax import parse
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.design import Design
from lineal.rows.folds import Folds
from lineal.rows.request import is_array
from lineal.rows.rows import Rows
from lineal.selection.candidates import Candidate
from lineal.selection.options import CompareOptions


def forward_for_lags(options: CompareOptions, candidates: Sequence[Candidate]) -> CompareOptions:
    """Where a model has lags, folds run forward in its time, unless they were asked to keep groups whole."""
    lagged = [each for each in candidates if has_shifts(each.spec.formula)]
    if not lagged or options.cv_groups is not None:
        return options
    times = [each.options.time for each in lagged if not is_array(each.options, "time")]
    return replace(options, time=next(filter(None, times), None), cv_ordered=options.cv_time is None)


def training_rows(design: Design, folds: Folds, fold: Codes, candidates: Sequence[Candidate]) -> Callable[[int], Mask]:
    """For each fold, the rows to train on. Forward folds leave out those whose leads reach into it."""
    if not folds.is_forward:
        return lambda k: (fold >= 0) & (fold != k)
    lagged = [each.spec.formula for each in candidates if has_shifts(each.spec.formula)]
    ahead = max((reach(parse(formula))[1] for formula in lagged), default=0)
    if not ahead:
        return lambda k: (fold >= 0) & (fold < k)
    time = next(iter(design.groups("time")), None)

    def periods_of(rows: Rows) -> list[Codes]:
        return [rows.position if time is None else rows.groups[time]]

    periods = np.zeros(len(fold), dtype=np.int64)
    periods[fold >= 0] = np.concatenate(design.reduce(periods_of, operator.iadd))
    return lambda k: (fold >= 0) & (fold < k) & (periods + ahead < periods[fold == k].min())
