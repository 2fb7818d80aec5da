"""An update that fits again does not cost more for each update before it."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_same

import lineal
from lineal.sources.source import Table


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x + f", {"cov": "HC1"}), ("y ~ x + lag(y)", {"time": "t"}), ("y ~ x", {"by": "f"})]
)
def test_repeated_updates_read_no_more_tables(formula, options, monkeypatch):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"x": rng.random(200), "y": rng.random(200), "f": ["a", "b"] * 100, "t": range(200)})
    reads, parts = [], Table.parts

    def counted(*arguments):
        reads[-1] += 1
        return parts(*arguments)

    fit = lineal.ols(formula, data[:20].to_pandas(), **options)
    with monkeypatch.context() as patch:
        patch.setattr(Table, "parts", counted)
        for start in range(20, 200, 20):
            reads.append(0)
            fit = fit.update(data[start : start + 20])
    assert reads[-1] == reads[2]
    whole = lineal.ols(formula, data, **options)
    assert_same(fit.tidy(), whole.tidy())
    assert_same(fit.augment(), whole.augment())
