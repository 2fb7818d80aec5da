"""Drawing responses for any rows from a multilevel model."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lineal.fit.prediction import Columns, noise_variance, over_rows
from lineal.formula.levels import Levels, Seen, levels_of, merge_seen, see
from lineal.models.mixed.groups import group_part
from lineal.models.mixed.simulation import draw_effects, draw_noise
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.runtime import serial
from lineal.runtime.memory import require_memory
from lineal.sources.source import Run, Source

if TYPE_CHECKING:
    from lineal.models.mixed.fit import MixedFit


def simulate(fit: MixedFit, source: Source, reader: Reader, draws: int, seed: int, conditional: bool) -> pl.DataFrame:
    """A column per draw. Rows of the same group share their effects, whether or not the fit saw that group."""
    estimate, coefficients, run = fit.estimate, fit.coefficients[0], run_of(fit.options)
    groupings, sigma = estimate.problem.groupings, estimate.sigma
    found = _groups_in(source, reader, run)
    levels = [found.get(each.name, fit.encoding.levels[each.name]) for each in groupings]
    cells = (source.rows or 0) + sum(len(groups) * each.width for groups, each in zip(levels, groupings, strict=True))
    require_memory(16 * draws * cells, f"Simulating {draws:,} draws", "Use fewer draws.")
    effects = [sigma * each for each in draw_effects(estimate, list(map(len, levels)), draws, [seed])]
    if conditional:
        for grouping, groups, drawn, means in zip(groupings, levels, effects, estimate.effects, strict=True):
            fitted = fit.encoding.levels[grouping.name].labels.to_frame("label").with_row_index("old")
            both = groups.labels.to_frame("label").with_row_index("new").join(fitted, on="label")
            drawn[:, :, both["new"].to_numpy()] = means[:, both["old"].to_numpy()]

    def compute(new: NewRows) -> Columns:
        rows = new.rows
        mean = np.where(coefficients.can_predict(rows.X), coefficients.predict(rows.X), np.nan)
        mean = mean if rows.offset is None else mean + rows.offset
        noise = draw_noise(rows.position, draws, [seed]) * np.sqrt(noise_variance(new, sigma))
        return {f"draw_{k}": each for k, each in enumerate(mean + group_part(groupings, rows, effects) + noise, 1)}

    reader = replace(reader, levels=found)
    parts = over_rows(source, reader, fit.tally, compute, run, extended=coefficients.is_extended, status=False)
    return serial.concat([results for _, results in parts])


def _groups_in(source: Source, reader: Reader, run: Run) -> dict[str, Levels]:
    """A grouping that is also a fixed factor keeps the fit's levels."""
    require_columns(reader.needs, source)
    factors = {node.text for node in reader.encoding.factors}
    nodes, reader = [node for node in reader.groups if node.text not in factors], replace(reader, numbers={})
    seen: list[list[Seen]] = []
    for part in source.parts(reader.needs, run):
        for raw in reader.raw(part, run.batch_rows):
            raw, tally = reader.complete(raw, part)
            if tally.used:
                seen.append([see(reader.batch(raw, part).key(node)) for node in nodes])
    return {
        node.text: levels_of(functools.reduce(merge_seen, each))
        for node, *each in zip(nodes, *seen, strict=True)
        if each
    }
