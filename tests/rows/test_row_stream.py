"""Streams that are mapped and cached, as a model that iterates uses them."""

import operator

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.api as sm
from catalogue import assert_close, table

from lineal.rows import stream as streams
from lineal.rows.design import Design, Request
from lineal.solvers.least_squares import least_squares
from lineal.sources.opening import open_source
from lineal.sources.source import Run


def design_of(formula, data=None, **numbers):
    source = open_source(table() if data is None else data)
    return Design(Request(formula, numbers), source, Run(batch_rows=50, threads=2))


def poisson_step(solution):
    def reweight(rows):
        eta = np.log(rows.response[0]) if solution is None else rows.response[0] - solution.residuals(rows)[0]
        mu = np.exp(eta)
        return rows.reweighted(mu, eta - rows.offset + (rows.response[0] - mu) / mu)

    return reweight


@pytest.mark.parametrize("kept", ["read anew", "cached", "on Dask"])
def test_least_squares_on_a_reweighted_stream_is_a_poisson_fit(kept):
    data = dd.from_pandas(table().to_pandas(), npartitions=3) if kept == "on Dask" else None
    stream = design_of("k ~ x + v + offset(log(w))", data, weights="w")
    stream = stream.cached() if kept == "cached" else stream
    solution = None
    for _ in range(8):
        solution = least_squares(stream.map(poisson_step(solution)))[0]
    y, X, w = (table()[each].to_numpy() for each in ("k", ["x", "v"], "w"))
    want = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=np.log(w), var_weights=w).fit(tol=1e-13)
    assert_close(solution.coef[1:, 0], want.params[1:], 1e-8)


def test_a_pass_cannot_change_cached_rows():
    stream = design_of("y ~ x + g").cached()
    before = stream.collect().joint.dense().copy()
    least_squares(stream)
    assert np.array_equal(stream.collect().joint.dense(), before)
    with pytest.raises(ValueError, match="read-only"):
        stream.reduce(lambda rows: rows.y.fill(0), lambda a, b: None)


def test_a_large_source_outside_memory_is_not_kept(monkeypatch):
    monkeypatch.setattr(streams, "CACHED_CELLS", 10)
    lazy, in_memory = design_of("y ~ x", dd.from_pandas(table().to_pandas(), npartitions=2)), design_of("y ~ x")
    assert lazy.cached() is lazy
    assert in_memory.cached() is not in_memory


def test_a_batch_may_become_several_or_none():
    def split(rows):
        kept = rows.take(rows.position >= 100)
        return [kept.take(slice(0, 7)), kept.take(slice(7, None))]

    stream = design_of("y ~ x").flat_map(split)
    assert stream.reduce(lambda rows: rows.position.tolist(), operator.add) == list(range(100, 240))
    assert stream.fold(lambda seen, rows: seen + rows.position.tolist(), []) == list(range(100, 240))
