"""Reading rows other than the fit's in whole groups: to normalise or simulate residuals, or to predict."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.prediction import map_batches
from lineal.formula.levels import UNSEEN, Levels
from lineal.lazy import cached_property
from lineal.models.gls.conditional import EffectsPosterior, posteriors_at, with_residual
from lineal.models.gls.estimate import GLSEstimate
from lineal.models.gls.identification import Nesting, require_distinct_times
from lineal.models.gls.observations import Observations
from lineal.models.gls.whitening import correlated, whiten
from lineal.models.mixed.simulation import draw_noise
from lineal.numerics.arrays import Array
from lineal.rows.design import require_columns
from lineal.rows.grouping import Grouping
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.sources.source import Source, Table


@dataclass(frozen=True, eq=False)
class History:
    """Rows with responses, in order. Their groups are coded by `levels`, and need not be among the fit's."""

    rows: Observations
    levels: dict[str, Levels]
    estimate: GLSEstimate

    @staticmethod
    def of(fit: Fit, source: Source) -> History:
        structure, encoding = fit.estimate.structure, fit.encoding
        needed = [*encoding.formula.responses, *encoding.groups, *filter(None, [encoding.clock])]
        require_columns([name for node in needed for name in node.columns], source)
        rows, levels = _read(fit, source, residuals_only=False)
        if not len(rows.time):
            raise LinealError("No row of history is complete, so there is nothing to predict from.")
        rows, own = rows.in_order(), replace(encoding, levels=encoding.levels | levels)
        require_distinct_times(rows, structure, own)
        Nesting(structure, own).add(rows.groups)
        return History(rows, levels, fit.estimate)

    @cached_property
    def residuals(self) -> Observations:
        return with_residual(self.rows, self.estimate.shift)

    @cached_property
    def knowledge(self) -> EffectsPosterior:
        return self._at([self.estimate.knowledge])[0]

    @cached_property
    def nearby(self) -> tuple[EffectsPosterior, ...]:
        return self._at(self.estimate.nearby)

    def _at(self, fitted: Sequence[EffectsPosterior]) -> tuple[EffectsPosterior, ...]:
        structure, points = self.estimate.structure, [(each.theta, each.step) for each in fitted]
        sizes = [len(self.levels[name]) for name in structure.groupings]
        return posteriors_at(structure, points, self.estimate.shift, [self.rows], sizes)


def normalised_by_position(fit: Fit, source: Source) -> Array:
    """The normalised residual of each row of the source. A last NaN stands for any later rows."""
    if source.rows == 0:
        return np.full(1, np.nan)
    rows = _read(fit, source, residuals_only=True)[0]
    return normalised(fit.estimate, rows, rows.position.max(initial=0) + 2)


def simulated_by_position(fit: Fit, source: Source, draws: int, seed: int) -> Array:
    """Simulated residuals for each row of the source, as draws × rows. A last NaN stands for any later rows."""
    structure, encoding = fit.estimate.structure, fit.encoding
    needed = [*encoding.groups, *filter(None, [encoding.clock])]
    require_columns([name for node in needed for name in node.columns], source)
    if source.rows == 0:
        return np.full((draws, 1), np.nan)
    rows = _read(fit, source, residuals_only=True, responses=False)[0].in_order()
    noise = np.full((draws, rows.position.max(initial=0) + 2), np.nan)
    if len(rows.time):
        rows = rows._replace(columns=draw_noise(rows.position, draws, [seed]).T)
        noise[:, rows.position] = structure.scale * correlated(structure, fit.estimate.theta, rows).T
    return noise


def normalised(estimate: GLSEstimate, rows: Observations, size: int) -> Array:
    """V^-½(y − Xβ) by the rows' positions, for `usable` rows. A group's second row at one time has none."""
    values = np.full(size, np.nan)
    if len(rows.time):
        rows = rows.in_order()
        rows = rows.take(np.flatnonzero(np.append(True, ~rows.follows() | (np.diff(rows.time) != 0))))
        values[rows.position] = whiten(estimate.structure, estimate.theta, rows).columns[:, 0]
    return values


def usable(estimate: GLSEstimate, new: NewRows, residuals_only: bool, responses: bool = True) -> Observations:
    """The rows that have a response, a variance and all their groups. `residuals_only` puts y − Xβ for X and y."""
    rows = estimate.structure.observe(new.rows)
    variance = estimate.structure.residual_variance(estimate.theta, rows)
    is_usable = (
        new.complete & np.isfinite(variance + rows.time + rows.columns[:, -1]) & (rows.groups != UNSEEN).all(axis=1)
    )
    rows = with_residual(rows, estimate.shift) if residuals_only else rows
    return rows.take(np.flatnonzero(is_usable & bool(new.rows.responses or not responses)))


def _read(
    fit: Fit, source: Source, residuals_only: bool, responses: bool = True
) -> tuple[Observations, dict[str, Levels]]:
    """The usable rows of a source, and the levels that its own groups have."""
    estimate: GLSEstimate = fit.estimate
    structure, run, tally, is_extended = estimate.structure, run_of(fit.options), fit.tally, fit._is_extended
    reader: Reader = fit._reader(source, responses=responses, weights=True)
    texts = [node.text for node in reader.groups if node.text in (structure.group, *structure.groupings)]
    levels = {text: Grouping.learn([text], source, run).levels for text in texts}
    reader = replace(reader, levels=levels)

    def on_batch(new: NewRows) -> Observations:
        rows = usable(estimate, new, residuals_only, responses)
        if not structure.kind:  # Each row is a group of its own.
            rows.groups[:, 0] = new.rows.position[rows.position]
        return rows._replace(position=new.rows.position[rows.position])

    def on_part(part: Table) -> list[Observations]:
        return map_batches(on_batch, reader, part, tally, run.threads, is_extended, 0)

    require_columns(reader.needs, source)
    batches: list[Observations] = source.reduce(reader.needs, on_part, operator.iadd, run)
    return Observations.join(batches), levels
