"""The covariance of a survey design, whose primary units are sampled with replacement within strata (Binder 1983).

The meat is Σₕ nₕ/(nₕ - 1) Σ (t - t̄ₕ)(t - t̄ₕ)', where t is a unit's total of the scores and nₕ the number of units in
stratum h. A unit with no usable row has a total of zero, and still counts: that it has none is part of the chance.
"""

from __future__ import annotations

import numpy as np

from lineal.errors import counted, listed
from lineal.inference.covariance.equations import CovarianceEstimate, EstimatingEquations
from lineal.inference.covariance.sandwich import roots_of_meats, stacked_scores
from lineal.inference.covariance.scores import counted_scores, group_sums, outer_sums, squared
from lineal.numerics.arrays import Array
from lineal.rows.design import Design
from lineal.rows.group_sums import GroupSums
from lineal.rows.rows import Rows
from lineal.rows.survey_units import SurveyUnits


def linearised(equations: EstimatingEquations) -> CovarianceEstimate:
    """The degrees of freedom are the units less the strata less the slopes, counted over the rows that were used."""
    design = equations.stream.design
    units = SurveyUnits.of(design)
    factors = np.where(units.sampled > 1, units.sampled / np.maximum(units.sampled - 1, 1), 1)
    sum_scores = _by_unit if units.cluster else _by_row
    within, totals = sum_scores(equations, units, np.sqrt(factors))
    # A stratum's only unit is compared with the mean of all strata, which is zero.
    meats = within - squared(totals * np.where(units.sampled > 1, units.sampled**-0.5, 0)[:, None])
    used, strata = int(units.used.sum()), len(units.used)
    slopes = equations.rank if design.encoding.absorbed else equations.rank - 1
    df = used - strata - slopes
    _notice_weaknesses(design, units, df)
    method = f"survey standard errors from {counted(used, 'unit')}"
    if units.cluster:
        method += f" of {units.cluster}"
    if units.strata:
        method += f" in {strata:,} {'stratum' if strata == 1 else 'strata'} of {units.strata}"
    if df > 0:
        method += f" with {counted(df, 'degree')} of freedom"
    return CovarianceEstimate(method, roots_of_meats(equations, meats), df if df > 0 else np.nan)


def _by_unit(equations: EstimatingEquations, units: SurveyUnits, scales: Array) -> tuple[Array, Array]:
    """Σ tt' and each stratum's Σ t, for the units' totals t times their stratum's scale."""
    scores = stacked_scores(equations)

    def summarise(rows: Rows) -> GroupSums:
        return group_sums(*counted_scores(scores(rows), rows), units.unit_of(rows), len(units.keys))

    sums = equations.reduce(summarise, GroupSums.merge).totals() * scales[units.stratum_of_units, None]
    starts = np.flatnonzero(np.diff(units.stratum_of_units, prepend=-1))
    return squared(sums), np.add.reduceat(sums, starts, axis=1)


def _by_row(equations: EstimatingEquations, units: SurveyUnits, scales: Array) -> tuple[Array, Array]:
    """The same where each row is a unit."""
    scores = stacked_scores(equations)

    def summarise(rows: Rows) -> tuple[Array, GroupSums]:
        each, strata = scores(rows), units.stratum_of(rows)
        each = each._replace(u=each.u * scales[strata])
        return outer_sums(each, rows.counts), group_sums(*counted_scores(each, rows), strata, len(scales))

    meats, totals = equations.reduce(summarise, lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
    return meats, totals.totals()


def _notice_weaknesses(design: Design, units: SurveyUnits, df: int) -> None:
    if units.strata and len(lonely := np.flatnonzero(units.sampled == 1)):
        names = listed(design.groups("strata")[units.strata].labels.gather(lonely).to_list())
        subject = (
            f"The strata {names} of {units.strata} have"
            if len(lonely) > 1
            else f"Stratum {names} of {units.strata} has"
        )
        design.notice(
            f"{subject} a single unit, which is compared with the mean of all strata. That widens the intervals."
        )
    if df <= 0:
        design.notice(
            "The design has too few units for so many strata and slopes, which leaves no degrees of freedom. "
            "So there are no tests or intervals. Use fewer terms."
        )
