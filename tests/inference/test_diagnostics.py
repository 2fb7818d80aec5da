"""influence(), vif() and check(), against R (tests/recorded/tests.R) and data made to break one assumption."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, every_case
from factorial import DATA, R, fitted

import lineal
from lineal.sources.source import Run

PLAIN = "y ~ x + z + v + g"


def test_influence_and_vif_match_r():
    fit = fitted(PLAIN)
    got = fit.influence().select("student_residual", "dffits", pl.selectors.starts_with("dfbetas"))
    assert_close(got.head(12).rows(), R["influence"])
    assert_close(fit.vif()["vif"], R["vif"])


def test_a_row_of_leverage_one_and_a_lost_column():
    data = DATA.with_row_index().with_columns(only=pl.col("index") == 5)
    fit = lineal.ols("y ~ x + z + I(x + z) + only", data)
    got = fit.influence()
    assert got["student_residual"].is_null().arg_true().to_list() == [5]
    assert got["dfbetas[I(x + z)]"].null_count() == data.height
    assert fit.vif()["vif"].is_infinite().to_list() == [False, False, True, False]
    assert "row 6 alone" in fit.check()["advice"][5]


def test_checks_match_r_in_any_batches(monkeypatch):
    assert_close(lineal.ols(PLAIN, DATA).check()["statistic"], R["checks"], 1e-8)
    monkeypatch.setattr("lineal.fit.residuals.run_of", lambda options: Run(batch_rows=17))
    assert_close(lineal.ols(PLAIN, DATA).check()["statistic"], R["checks"], 1e-8)


def test_checks_do_not_depend_on_units_and_honour_counts():
    moved = DATA.with_columns(pl.col("y") * 1e40, pl.col("x") + 1e6)
    assert_same(fitted(PLAIN, moved).check(), fitted(PLAIN).check(), 1e-6)
    repeated = lineal.ols(PLAIN, DATA[np.repeat(np.arange(DATA.height), DATA["k"])]).check()["statistic"]
    assert_close(lineal.ols(PLAIN, DATA, counts="k").check()["statistic"][[0, 1, 2, 4, 5]], repeated[[0, 1, 2, 4, 5]])


@pytest.mark.parametrize(
    "fault", [None, "unequal variance", "non-linearity", "non-normality", "autocorrelation", "collinearity"]
)
def test_each_fault_raises_its_own_warning(fault):
    rng = np.random.default_rng(3)
    x, z, e = rng.uniform(1, 2, 400), rng.normal(size=400), rng.normal(size=400)
    faults = {
        "unequal variance": e * x,
        "non-linearity": e + 8 * (x - 1.5) ** 2,
        "non-normality": rng.exponential(size=400),
        "autocorrelation": e + np.roll(e, 1),
    }
    z = x + z / 50 if fault == "collinearity" else z
    data = {"x": x, "z": z, "y": 9 * x + faults.get(fault, e)}
    assert lineal.ols("y ~ x + z", data).check().filter(status="warning")["check"].to_list() == [fault] * bool(fault)
    if fault == "unequal variance":
        assert "HC3 standard errors allow" in lineal.ols("y ~ x + z", data, cov="HC3").check()["advice"][0]


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g", "I(2*x) ~ x", "I(0*x) ~ x", "y ~ 0 + x", "y ~ x | site"])
@pytest.mark.parametrize("rows", [3, 200])
def test_odd_fits_are_checked_where_they_can_be(formula, rows):
    got = lineal.ols(formula, DATA.head(rows)).check()
    assert (got["statistic"].is_null() == (got["status"] == "not checked")).all()


@every_case
def test_every_model_can_be_checked(case):
    got = case.fit().check()
    assert {"unequal variance", "non-linearity", "non-normality", "autocorrelation"} < set(got["check"])
    assert got["p_value"].drop_nulls().is_between(0, 1).sum() > 0
    assert got["advice"].drop_nulls().str.ends_with(".").all()
