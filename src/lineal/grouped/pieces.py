"""The tables of many members, and how they are joined into one."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.tables import frame
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Codes, Mask
from lineal.runtime import serial

Piece = tuple[Codes, pl.DataFrame]  # A table, after the member or the input row that each of its rows belongs to.

_LABELS = ("response", "tau", "term", "hypothesis", "check")
_FILLER = "(filler)"  # Keeps the height of a table that has no other column.
_SHORT = 200  # Up to so many labels, polars takes a list sooner than it gathers.
_MOST_SHARED = 2**15
_ROWS_A_RUN = 1000  # Pieces that make runs of this length on average are joined without a copy.


def piece_of(k: int, table: pl.DataFrame) -> Piece:
    return np.full(table.height, k), table


def long_piece(encoding: Encoding, members: Codes, columns: Mapping[str, Any], has_term: Mask | None = None) -> Piece:
    """The table of arrays whose axes are the member, the response and, with `has_term`, the term."""
    responses = encoding.responses
    terms = [] if has_term is None else encoding.fixed.names
    shape = (len(members), len(responses), len(terms)) if terms else (len(members), len(responses))
    table = {}
    if len(responses) > 1:
        table["response"] = _repeated([name for name in responses for _ in range(len(terms) or 1)], len(members))
    if terms:
        table["term"] = _repeated(terms * len(responses), len(members))
    for name, values in columns.items():
        table[name] = (values if values.shape == shape else np.full(shape, values)).ravel()
    at = members.astype(np.uint32).repeat(len(responses) * (len(terms) or 1))
    if has_term is None or has_term.all():
        return at, frame(table)
    rows = np.flatnonzero(np.broadcast_to(has_term[:, None], shape))
    return at[rows], serial.rows_at(frame(table), rows)


def null_piece(members: Codes, others: Sequence[Piece]) -> Piece:
    """Rows of nulls for each of these members, labelled as in the longest table of the others."""
    firsts = (table.head(int(np.count_nonzero(at == at[:1]))) for at, table in others)
    fullest = max(firsts, key=len)
    labels = frame({_FILLER: np.arange(len(fullest))} | {name: fullest[name] for name in _LABELS if name in fullest})
    return np.repeat(members, len(labels)), serial.rows_at(labels, np.tile(np.arange(len(labels)), len(members)))


def in_order(pieces: Sequence[Piece]) -> Piece:
    """The pieces as one, sorted by the member or input row that each row belongs to."""
    if len(pieces) == 1:
        return pieces[0]
    places = np.concatenate([at for at, _ in pieces])
    tables = [table for _, table in pieces]
    table = serial.without(serial.concat(tables, "diagonal_relaxed"), _FILLER)
    if (places[1:] >= places[:-1]).all():
        return places, table
    order = np.argsort(places, kind="stable")
    cuts = np.flatnonzero(np.diff(order) != 1) + 1
    if len(cuts) > len(order) // _ROWS_A_RUN:
        return places[order], serial.rows_at(table, order)
    return places[order], serial.concat(table.slice(run[0], len(run)) for run in np.split(order, cuts))


def quartiles_across(tidy: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """For each coefficient: how many members estimate it, and the quartiles of their estimates."""
    parts = serial.partition(tidy[[*labels, "estimate"]], labels)
    estimates = [part["estimate"].drop_nulls().to_numpy() for part in parts]
    quartiles = np.array([np.quantile(x if len(x) else [np.nan], np.linspace(0, 1, 5)) for x in estimates])
    columns = dict(zip(("min", "q25", "median", "q75", "max"), quartiles.T, strict=True))
    return serial.concat(part[labels].head(1) for part in parts).hstack(
        frame({"fits": list(map(len, estimates))} | columns)
    )


def _repeated(texts: list[str], times: int) -> Any:
    if len(texts) * times <= _SHORT:
        return texts * times
    if times > _MOST_SHARED:
        return _tiled.__wrapped__(tuple(texts), times)
    return _tiled(tuple(texts), 2 ** times.bit_length()).slice(0, len(texts) * times)


@functools.lru_cache(maxsize=2)
def _tiled(texts: tuple[str, ...], times: int) -> pl.Series:
    """The batches of many windows all have the same labels, so they share one series."""
    return pl.Series(texts).gather(np.tile(np.arange(len(texts), dtype=np.uint32), times))
