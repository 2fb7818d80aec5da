"""The lags of a long file, worked out a stretch at a time, are those of the table in memory."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same

import lineal
from lineal.rows import deriving
from lineal.rows.with_derived import KeptColumns
from lineal.sources import delimited, formats

FORMULA = "y ~ lag(y) + lag(diff(x), 2) + lag(g) + quarter(day)"


def panel():
    """Seven units over 60 months, with gaps and missing values."""
    rng = np.random.default_rng(0)
    unit, month = np.divmod(np.flatnonzero(rng.random(420) < 0.95), 60)
    x, y = rng.normal(size=(2, len(unit))).round(4)
    y[rng.random(len(y)) < 0.05] = np.nan
    days = [datetime.date(2000 + k // 12, k % 12 + 1, 1) for k in month]
    columns = {"unit": [f"u{k}" for k in unit], "day": days, "x": x, "y": y, "g": rng.choice(["a", "b"], len(y))}
    return pl.DataFrame(columns, nan_to_null=True)


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "SMALL", 0)
    monkeypatch.setattr(delimited, "BLOCK", 2000)
    monkeypatch.setattr(deriving, "STRETCH_ROWS", 100)
    monkeypatch.setattr(deriving, "MOST_HELD", 0)

    def fitted(table, formula=FORMULA):
        table.write_csv(tmp_path / "a.csv")
        return [lineal.ols(formula, data, time="day", panel="unit") for data in (tmp_path / "a.csv", table)]

    return fitted


@pytest.mark.parametrize("order", [["unit", "day"], ["day", "unit"]])
def test_rows_in_time_order_are_never_gathered(fitted, order):
    fit, want = fitted(panel().sort(order))
    columns = fit.design.source.arrays
    assert isinstance(columns, KeptColumns) and len(columns.frames.kept) > 2
    assert_same(fit.tidy(), want.tidy())
    assert fit.notices == want.notices
    assert_same(fit.augment()[["fitted"]], want.augment()[["fitted"]])
    for name, means in want.encoding.history.means.items():
        assert_close(fit.encoding.history.means[name], means)
    assert pickle.loads(pickle.dumps(columns))["lag(y)"].equals(columns["lag(y)"])


@pytest.mark.parametrize(
    ("rows", "formula"),
    [
        (panel().sample(fraction=1, shuffle=True, seed=1), "y ~ lag(x)"),
        (panel(), "y ~ lead(x)"),
        (panel(), "y ~ cut(x, 3)"),
        (panel().filter((pl.col("unit") > "u4") | (pl.col("day").dt.month() % 3 == 1)), "y ~ lag(x)"),
    ],
    ids=["out of order", "a lead", "bins", "quarters and then months"],
)
def test_what_needs_all_rows_at_once(fitted, rows, formula):
    assert_same(*(fit.tidy() for fit in fitted(rows, formula)))


def test_lags_on_disk_can_be_compared(fitted):
    fits = fitted(panel(), "y ~ lag(y)")
    assert_same(*(lineal.compare({"a": fit, "b": fit}, cv=3).tidy() for fit in fits))


def test_a_time_that_is_repeated_far_apart(fitted):
    with pytest.raises(lineal.LinealError, match=f"row 1 and row {len(panel()) + 1} both"):
        fitted(pl.concat([panel(), panel().head(1)]))
