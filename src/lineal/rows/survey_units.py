"""The strata and primary units of a survey, counted over the rows that a fit used and over all that were sampled."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import LinealError
from lineal.formula.levels import UNSEEN
from lineal.numerics.arrays import Array, Codes
from lineal.rows.design import Design
from lineal.rows.grouping import Grouping, Origin, Subset
from lineal.rows.rows import Rows
from lineal.sources.source import Source, Table


@dataclass(frozen=True, eq=False)
class SurveyUnits:
    """Units are nested in strata, so one label in two strata is two units. With no `cluster`, they are the rows.

    It holds no rows, so it can go to a worker.
    """

    strata: str | None  # These two are the groupings' texts in `Rows.groups`.
    cluster: str | None
    stride: int  # The number of labels that the clusters have.
    keys: Codes  # Of the units that have usable rows, in order: the stratum times `stride`, plus the cluster.
    used: Array  # For each stratum, the number of such units,
    sampled: Array  # and of all its units, though their rows be incomplete or of no weight.

    @staticmethod
    def of(design: Design) -> SurveyUnits:
        strata, count = _one_grouping(design, "strata")
        cluster, stride = _one_grouping(design, "cluster")
        blank = SurveyUnits(strata, cluster, stride, np.arange(0), np.zeros(count), np.zeros(count))
        if cluster:
            keys = design.reduce(lambda rows: np.unique(blank._key(rows)), np.union1d) if strata else np.arange(stride)
            used = np.bincount(keys // stride, minlength=count).astype(float)
        else:
            keys = blank.keys
            used = design.reduce(
                lambda rows: np.bincount(blank.stratum_of(rows), rows.counts, count) * 1.0, operator.add
            )
        sampled = used
        if design.tally.used < design.tally.read or _domain_of(design):
            sampled = np.maximum(_sampled(design, blank), used)
        return replace(blank, keys=keys, used=used, sampled=sampled)

    @property
    def stratum_of_units(self) -> Codes:
        return self.keys // self.stride

    def stratum_of(self, rows: Rows) -> Codes:
        return rows.groups[self.strata] if self.strata else np.zeros(len(rows), dtype=np.int64)

    def unit_of(self, rows: Rows) -> Codes:
        return np.searchsorted(self.keys, self._key(rows))

    def _key(self, rows: Rows) -> Codes:
        assert self.cluster is not None
        return self.stratum_of(rows) * np.int64(self.stride) + rows.groups[self.cluster]


def _one_grouping(design: Design, option: str) -> tuple[str | None, int]:
    """The text of the grouping that an option names, if any, and its number of levels."""
    groups = design.groups(option)
    if len(groups) > 1:
        raise LinealError(
            f"In a survey, {option} takes one grouping; got {len(groups)}. Write a:b for the cells of two."
        )
    return next(((text, len(levels)) for text, levels in groups.items()), (None, 1))


def _sampled(design: Design, units: SurveyUnits) -> Array:
    """Count the units of each stratum that has a usable row. The others add no variance.

    A group of `by` is a domain of the survey, so its strata have all the units that they have in the whole sample.
    """
    origin = _domain_of(design)
    found = origin.found if origin else {}
    if "units" not in found:
        found["units"] = _units_by_stratum(origin.source if origin else design.source, design, units)
    labels = design.groups("strata")[units.strata].labels if units.strata else [""]
    return np.array([found["units"].get(label, 0.0) for label in labels])


def _domain_of(design: Design) -> Origin | None:
    origin = design.source.origin if isinstance(design.source, Subset) else None
    return origin if origin and origin.is_grouped else None


def _units_by_stratum(source: Source, design: Design, units: SurveyUnits) -> dict[str, float]:
    """Count each stratum's units in all rows that name theirs."""
    run = design.run
    strata = Grouping.learn([units.strata], source, run) if units.strata else None
    labels = strata.levels.labels.to_list() if strata else [""]
    count = len(labels)

    def stratum_of(part: Table) -> Codes:
        return strata.codes(part) if strata else np.zeros(part.rows, dtype=np.int64)

    if units.cluster:
        every = Grouping.learn([text for text in (units.strata, units.cluster) if text], source, run)

        def strata_of_units(part: Table) -> Codes:
            codes, table = every.codes(part), np.full(len(every), UNSEEN)
            table[codes[codes != UNSEEN]] = stratum_of(part)[codes != UNSEEN]
            return table

        table: Codes = source.reduce(every.needs, strata_of_units, lambda a, b: np.maximum(a, b), run)
        return dict(zip(labels, np.bincount(table[table != UNSEEN], minlength=count) * 1.0, strict=True))

    reader = design.reader

    def rows_by_stratum(part: Table) -> Array:
        codes, counts = stratum_of(part), np.ones(part.rows)
        if "counts" in reader.numbers:
            batches = (reader.batch(raw, part) for raw in reader.raw(part, max(part.rows, 1)))
            counts = np.nan_to_num(next(batches).vector(reader.numbers["counts"]))
        return np.bincount(codes[codes != UNSEEN], counts[codes != UNSEEN], count).astype(float)

    return dict(zip(labels, source.reduce(reader.needs, rows_by_stratum, operator.add, run), strict=True))
