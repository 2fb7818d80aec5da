"""`fit.calibrate`: gathering held-out errors, from new rows or from folds of the fit's own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from lineal.errors import LinealError, counted, warn_of
from lineal.fit.adjusted import centres
from lineal.fit.base import Fit
from lineal.fit.by_part import ByPart
from lineal.fit.generalised import family_of
from lineal.formula.derived import has_shifts
from lineal.formula.syntax import quoted
from lineal.grouped.windows import WindowFit
from lineal.inference.conformal import MOST_ERRORS, Calibration, HeldOutErrors
from lineal.numerics.arrays import Array, Codes
from lineal.rows.design import Design, require_columns
from lineal.rows.request import request_of
from lineal.rows.sampling import row_draws
from lineal.runtime.forks import require_polars_threads
from lineal.selection.candidates import Candidate, fold_rule
from lineal.selection.in_time import training_rows
from lineal.selection.options import CompareOptions
from lineal.selection.running import dealt, usable
from lineal.sources.opening import Data
from lineal.sources.selection import Chosen, selected
from lineal.sources.source import Source, Table

_FEW_ERRORS = 19  # Fewer give no 95% interval.


@dataclass(frozen=True, eq=False)
class Sample:
    """A random sample of the held-out errors of each member, outcome and kind of group. It can be merged."""

    strata: Codes  # Rows of the member, the outcome, and whether the group is new.
    values: Array  # Rows of the prediction, the error, the sampling weight, the count and a random draw.
    rows: int  # How many were predicted, in the sample or not.
    unpredicted: int
    is_whole: bool  # Whether every response was a whole number.

    def merge(self, later: Sample) -> Sample:
        strata, values = np.hstack([self.strata, later.strata]), np.hstack([self.values, later.values])
        rows, unpredicted = self.rows + later.rows, self.unpredicted + later.unpredicted
        return Sample(strata, values, rows, unpredicted, self.is_whole and later.is_whole).thinned()

    def thinned(self) -> Sample:
        if self.values.shape[1] <= MOST_ERRORS:
            return self
        kept = np.concatenate([rows[:MOST_ERRORS] for rows in self._by_stratum()])
        return replace(self, strata=self.strata[:, kept], values=self.values[:, kept])

    def errors(self) -> dict[str, HeldOutErrors]:
        found = {}
        for rows in self._by_stratum():
            predictions, errors, sampling, counts, _ = self.values[:, rows]
            # A row is drawn in proportion to those that it stands for, which leaves plain rows as they are.
            size, reach = int(min(counts.sum(), MOST_ERRORS)), np.cumsum(sampling * counts)
            drawn = np.searchsorted(reach, (np.arange(size) + 0.5) * reach[-1] / size)
            found[Calibration.key(*self.strata[:, rows[0]])] = HeldOutErrors.of(predictions[drawn], errors[drawn])
        return found

    def _by_stratum(self) -> list[Codes]:
        """The rows of each stratum, in the order of their draws."""
        order = np.lexsort((self.values[-1], *self.strata))
        return np.split(order, np.flatnonzero(np.diff(self.strata[:, order]).any(axis=0)) + 1)


def calibration_of(fit: Fit, data: Data, cv: int, cv_groups: str | None, cv_time: str | None) -> Calibration:
    require_polars_threads()
    if data is None:
        sample, method = _cross_validated(fit, cv, cv_groups, cv_time)
    elif cv_groups or cv_time:
        raise LinealError("cv_groups and cv_time make folds of the fit's own rows, so they cannot go with data.")
    else:
        sample, method = _on_new_rows(fit, fit._source(data, "calibrate"))
    if not sample.rows:
        raise LinealError("No held-out row has both a response and a prediction, so there is nothing to calibrate on.")
    if sample.unpredicted:
        warn_of([f"Calibration left out {counted(sample.unpredicted, 'held-out row')} that could not be predicted."])
    if sample.rows < _FEW_ERRORS:
        warn_of([f"{counted(sample.rows, 'held-out row')} give no 95% intervals, which need {_FEW_ERRORS}."])
    family = family_of(fit._example)
    low, high = family.bounds if family else (-math.inf, math.inf)
    is_whole = bool(family and family.is_discrete and sample.is_whole)
    return Calibration(sample.errors(), method, float(low), float(high), is_whole)


def _on_new_rows(fit: Fit, source: Source) -> tuple[Sample, str]:
    """A multilevel model's errors in new groups are those of such rows, and of any row without its group's effect."""
    model = ByPart.of(fit, source, responses=True)
    sample = _held_out(fit, model, source)
    if population := model.for_population():
        sample = _with_new_groups(sample, _held_out(fit, population, source))
    return sample, counted(sample.rows, "held-out row")


def _with_new_groups(sample: Sample, new: Sample) -> Sample:
    """The errors of `sample` in known groups, and those of `new` for new groups."""
    known = sample.strata[2] == 0
    sample = replace(sample, strata=sample.strata[:, known], values=sample.values[:, known])
    return sample.merge(replace(new, rows=0, unpredicted=0))


def _cross_validated(fit: Fit, cv: int, cv_groups: str | None, cv_time: str | None) -> tuple[Sample, str]:
    if isinstance(fit, WindowFit):
        raise LinealError("A fit by windows has no folds. Calibrate it on later rows: calibrate(data).")
    design = fit.require_design("calibrate() without data")
    require_columns(filter(None, [cv_groups, cv_time]), design.source)
    given = cv_groups or cv_time
    plain = CompareOptions.checked({"cv": cv, "seed": fit.options.seed})
    rule = replace(plain, cv_groups=cv_groups and quoted(cv_groups), cv_time=cv_time and quoted(cv_time))
    rule = rule if given else _usual_rule(fit, plain)
    rule.check()
    sample, method = _by_folds(fit, design, rule, population=False)
    if not given and rule.cv_groups and sample.unpredicted > sample.rows:  # The model needs each group's own effect.
        sample, method = _by_folds(fit, design, plain, population=False)
    if (random := fit.encoding.formula.random) and not fit.for_population:
        widest = min((term.group.text for term in random), key=lambda text: len(fit.encoding.levels[text]))
        by_group = replace(plain, cv_groups=rule.cv_groups or widest)
        if rule.cv_groups and not (sample.strata[2] == 0).any():
            sample, method = _by_folds(fit, design, plain, population=False)
        try:
            new, method = _by_folds(fit, design, by_group, population=True)[0], f"{method}, and by group for new groups"
        except LinealError:  # The groups are too few to hold any out.
            new = _by_folds(fit, design, plain, population=True)[0]
        sample = _with_new_groups(sample, new)
    return sample, method


def _usual_rule(fit: Fit, plain: CompareOptions) -> CompareOptions:
    """Folds by the fit's own rule, if it was tuned on one; else forward in its time, or by its groups, or at random."""
    options, formula = fit._spec.options, fit.encoding.formula
    own = fold_rule(options)
    if own.keys() - {"cv_ordered"}:
        return replace(plain, **own)
    is_series = formula.residual is not None and formula.residual.group is None
    if options.time or is_series or has_shifts(fit.formula) or own:
        return replace(plain, cv_ordered=True, time=options.time)
    groups = request_of(fit.formula, options).groups
    named = [*groups.get("cluster", ()), *groups.get("panel", ())]
    if formula.residual and formula.residual.group and not formula.random:
        named.append(formula.residual.group.text)
    if fit.for_population:
        named += [term.group.text for term in formula.random]
    return replace(plain, cv_groups=named[0]) if named else plain


def _by_folds(fit: Fit, own: Design, rule: CompareOptions, *, population: bool) -> tuple[Sample, str]:
    """Fit again without each fold, tuning and learning from the other rows alone, and predict it."""
    source, run = own.source, replace(own.run, progress=False)
    asked = request_of(fit.formula, rule)
    kinds = {name: source.kind(name) for node in asked.option_nodes() for name in node.columns}
    numbers, groups = {**own.request.numbers, **asked.numbers}, {**own.request.groups, **asked.groups}
    encoding = replace(own.encoding, kinds=kinds | own.encoding.kinds)
    design = Design(replace(own.request, numbers=numbers, groups=groups), source, run, known=encoding)
    common = usable(design)
    folds = rule.folds(design)
    fold, tested = dealt(design, folds, common)
    candidate = Candidate.of("calibrate()", fit, {})
    trains_on = training_rows(design, folds, fold, [candidate])

    def samples() -> Iterator[Sample]:
        failure = None
        for done, k in enumerate(tested):
            training, rows = Chosen(trains_on(k)), selected(source, candidate.columns, Chosen(fold == k))
            try:
                with candidate.blamed(f"in fold {done + 1} with {counted(len(training), 'training row')}"):
                    refit = candidate.fit(selected(source, candidate.columns, training), run)
            except LinealError as error:
                if not folds.is_forward or k == tested[-1]:
                    raise
                failure = error  # The first spans of time may be too short to fit.
                continue
            model = ByPart.of(refit, rows, responses=True)
            yield _held_out(fit, (population and model.for_population()) or model, rows, seed=k)
        warn_of([f"Calibration passed over a fold. {failure}"] if failure else [])

    return reduce(Sample.merge, samples()), folds.described(len(tested))


def _held_out(fit: Fit, model: ByPart, source: Source, seed: int = 0) -> Sample:
    """One pass for the errors of `model`, filed under the members of `fit`."""
    owner = fit._detached()

    def summarise(part: Table) -> Sample:
        observed, predicted = model.observed(part), model.predicted(part)
        members, in_new_group = owner._members_of(part), model.in_new_group(predicted)
        draws = row_draws(np.arange(part.start, part.start + part.rows), owner.options.seed + seed)
        is_known = ~np.isnan(observed.y).any(axis=0) & (observed.weights > 0)
        strata, values = [], []
        for k, (_, centre) in enumerate(centres(model, predicted)):
            kept = is_known & np.isfinite(centre)
            error = (observed.response(k) - centre) * np.sqrt(observed.precisions)
            strata.append(np.array([members, np.full(part.rows, k), in_new_group])[:, kept])
            values.append(np.array([centre, error, observed.sampling, observed.counts, draws])[:, kept])
        is_whole = not (observed.y[:, is_known] % 1).any()
        rows = int(kept.sum())
        return Sample(np.hstack(strata), np.hstack(values), rows, int(is_known.sum()) - rows, is_whole).thinned()

    return model.reduce(source, summarise, Sample.merge)
