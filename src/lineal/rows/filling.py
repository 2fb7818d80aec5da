"""`missing="fill"`: the passes that learn what to fill with, and the advice that names it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lineal.errors import counted, listed
from lineal.formula.derived import derivation, has_shifts
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import Batch, columns_read
from lineal.formula.fills import MISSING, Fills
from lineal.numerics.arrays import Array
from lineal.rows.learning import Pass
from lineal.rows.reader import CELLS_A_BATCH, Reader, extremes
from lineal.rows.tally import Tally
from lineal.sources.columns import Kind
from lineal.sources.source import Role, Run, Source, Table


def fillable(reader: Reader) -> tuple[list[str], list[str]]:
    """The predictors that can be filled: those read as numbers, and those read as labels.

    A lag cannot be. It is missing at the start of each unit by design, and a mean would be no stand-in for it.
    """
    encoding = reader.encoding
    others = [*reader.responses, *reader.groups, *reader.numbers.values(), *encoding.formula.offsets]
    others += [node for term in (*encoding.formula.endogenous, *encoding.formula.instruments) for node in term]
    fixed = {*reader.also, *(name for node in others for name in node.columns)}

    def read_as(role: Role) -> list[str]:
        names = columns_read(encoding.numerics, role) + columns_read(encoding.factors, role, as_key=True)
        return [name for name in dict.fromkeys(names) if not (name in fixed or (derivation(name) and has_shifts(name)))]

    return read_as("number"), read_as("label")


def with_fills(reader: Reader, source: Source, run: Run, marks: bool) -> tuple[Encoding, list[str]]:
    """The encoding that fills each predictor with its mean over the rows that will be used, and a notice. One pass."""
    numbers, labels = fillable(reader)
    names = {name: j for j, name in enumerate(dict.fromkeys([*numbers, *labels]))}
    stacked = {name: j for j, name in enumerate(reader.stacked)}
    places = [stacked[name] for name in numbers]
    rows = max(CELLS_A_BATCH // len(stacked), 256)

    def summarise(part: Table) -> Array:
        """For each column: its missing rows, and of the others their count and their sum."""
        sums = np.zeros((3, len(names)))
        for raw in reader.raw(part, rows):
            missing = reader.missing(raw, part, *extremes(raw.block))
            options = reader.option_values(reader.batch(raw, part), allow_missing=True)
            used = np.ones(len(raw.position), dtype=bool)
            for lacking in (each for name, each in missing.items() if name not in names):
                used &= ~lacking
            for name in options.keys() & {"weights", "counts"}:
                used &= options[name] > 0
            for name in missing.keys() & names.keys():
                sums[0, names[name]] += np.count_nonzero(missing[name] & used)
            values = raw.block[places]
            counts = np.where(used, options.get("counts", 1.0), 0)
            sums[1:, : len(places)] += [~np.isnan(values) @ counts, np.nan_to_num(values) @ counts]
        return sums

    gaps, present, total = source.reduce(reader.needs, summarise, lambda a, b: a + b, run)
    # A column with no value at all is constant, at a value that has a logarithm.
    values = {name: float(total[j] / present[j]) if present[j] else 1.0 for j, name in enumerate(numbers)}
    gapped = tuple(name for j, name in enumerate(numbers) if marks and gaps[j] and present[j])
    fills = Fills(values, gapped, tuple(labels), tuple(name for name in labels if gaps[names[name]]))
    kinds: dict[str, Kind] = {**reader.encoding.kinds, **dict.fromkeys(fills.indicators, "number")}
    filled = listed([f"{name} ({int(gaps[j]):,})" for name, j in names.items() if gaps[j]])
    ways = []
    if gaps[: len(numbers)].any():
        ways.append("the mean and an indicator" if gapped else "the mean")
    if fills.unlabelled:
        ways.append(f"the level {MISSING}")
    notices = [f"Filled the missing values in {filled}, with {' or '.join(ways)}."] if filled else []
    return replace(reader.encoding, kinds=kinds, fills=fills), notices


def with_shares(reader: Reader, run: Pass) -> Encoding:
    """The encoding that knows each level's share of the rows, of which an unseen level is the average. One pass."""
    encoding = reader.encoding
    assert encoding.fills is not None
    if not encoding.factors:
        return encoding
    levels = {node.text: encoding.levels[node.text] for node in encoding.factors}

    def summarise(batch: Batch) -> list[Array]:
        codes, counts = reader.codes(batch), reader.counts(batch)
        return [np.bincount(codes[text], counts, len(each)).astype(float) for text, each in levels.items()]

    found = run(reader, summarise, lambda a, b: list(map(np.add, a, b)))
    shares = {
        text: dict(zip(each.labels, (counts / counts.sum()).tolist(), strict=True))
        for (text, each), counts in zip(levels.items(), found, strict=True)
    }
    return replace(encoding, fills=replace(encoding.fills, shares=shares))


def advice_to_fill(reader: Reader, tally: Tally) -> list[str]:
    """Where most rows are lost, and filling would keep most of those, the sentence that says so."""
    lost = tally.read - tally.used - tally.weightless
    if 2 * lost <= tally.read or reader.encoding.fills:
        return []
    names = {name for each in fillable(reader) for name in each}
    kept = lost - sum(rows for name, rows in tally.missing.items() if name not in names)
    if 2 * kept <= lost:
        return []
    more = f"{'at least ' if kept < lost else ''}{counted(kept, 'more row')}"
    return [f"For prediction, missing='fill' would fill the predictors and keep {more}."]
