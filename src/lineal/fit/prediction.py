"""Running a fit over rows, for `predict` and `augment`: one output row per input row, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import polars as pl

from lineal.fit.tables import frame
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows, batch_rows, read_new
from lineal.rows.reader import Reader
from lineal.rows.tally import Tally
from lineal.runtime import serial
from lineal.runtime.threads import blas_for, blas_for_vectors
from lineal.sources.source import Needs, Run, Source, Table

S = TypeVar("S")
Interval: TypeAlias = Literal["confidence", "prediction"] | None
Columns: TypeAlias = Mapping[str, Array]  # A value for each of `NewRows.rows`.

_NOTHING_KEPT = pl.DataFrame()


def map_batches(
    compute: Callable[[NewRows], S],
    reader: Reader,
    part: Table,
    tally: Tally,
    threads: int | None,
    extended: bool,
    together: int,
) -> list[S]:
    """What `compute` gives for each batch of a table's rows, on the BLAS threads that suit the table."""
    width = reader.encoding.fixed.width
    is_one_row = part.rows == 1 and not together
    with blas_for_vectors(width**2) if is_one_row else blas_for(part.rows, width, threads):
        return [compute(new) for new in read_new(reader, part, tally, extended, together)]


def over_rows(
    source: Source,
    reader: Reader,
    tally: Tally,
    compute: Callable[[NewRows], Columns],
    run: Run,
    *,
    extended: bool = False,
    status: bool = True,
    keep: Sequence[str] = (),
    together: int = 0,
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """For each part of the source: the columns to `keep`, as they were typed, and what `compute` gives.

    `together` is the fewest rows for a batch, where the source has them.
    """
    if keep or not all(map(source.names.__contains__, reader.needs)):
        require_columns([*reader.needs, *keep], source)
    typed = {name: source.as_typed(name) for name in keep}
    needs: Needs = {**dict.fromkeys(typed.values(), "text"), **reader.needs} if keep else reader.needs
    threads = run.threads

    def on_batch(new: NewRows) -> pl.DataFrame:
        columns: dict[str, object] = {name: new.for_every_row(values) for name, values in compute(new).items()}
        if status:
            columns["status"] = new.status.series()
        return frame(columns)

    def on_part(part: Table) -> tuple[pl.DataFrame, pl.DataFrame]:
        results = map_batches(on_batch, reader, part, tally, threads, extended, together)
        return kept_columns(part, typed), serial.concat(results)

    if type(source) is Table and source.rows == 1:
        return iter([on_part(source)])
    rows = min(run.batch_rows, 2 * batch_rows(reader.encoding))
    return source.map(needs, on_part, run.with_batches(max(rows, together)))


def kept_columns(part: Table, typed: Mapping[str, str]) -> pl.DataFrame:
    """The columns that go along with predictions. `typed` gives the name under which each was asked for."""
    if not typed:
        return _NOTHING_KEPT.clone()
    return Table({name: part.columns[key] for name, key in typed.items()}, part.rows).frame()


def with_interval(prediction: Array, std_error: Array, interval_sd: Array, df: Array | float, level: float) -> Columns:
    """A t interval. `std_error` is that of the mean, and `interval_sd` includes any noise of a new row."""
    margin = t_multiplier(level, df) * interval_sd
    return {
        "prediction": prediction,
        "std_error": std_error,
        "lower": prediction - margin,
        "upper": prediction + margin,
    }


def side_by_side(outcomes: Sequence[Columns], labels: Sequence[str | float]) -> Columns:
    """Where there are several outcomes, each column's name ends in its outcome's label."""
    if len(outcomes) == 1:
        return outcomes[0]
    return {f"{name}_{label}": x for label, each in zip(labels, outcomes, strict=True) for name, x in each.items()}


def noise_variance(new: NewRows, sigma: float) -> Array:
    """σ²/w of each new row; without weights in the new rows, that of a row of weight 1."""
    weights = new.rows.weights
    if weights is None or "sampling_weights" in new.rows.numbers:
        return np.full(len(new.rows), sigma**2)
    new.mark(~(weights > 0), "no weight for the interval")
    return sigma**2 / np.where(weights > 0, weights, np.nan)
