"""Event studies against least squares with dummies made by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

PERIODS = [1, 2, 4, 5, 6]


@pytest.fixture(scope="module")
def data():
    unit, period = np.divmod(np.arange(120), 6)
    rows = pd.DataFrame({"unit": unit, "period": period + 1, "treated": 1 * (unit < 8)})
    rows["y"] = np.random.default_rng(0).normal(size=120) + 2 * rows.treated * (rows.period > 3)
    rows["since"] = np.where(rows.treated, rows.period - 4, -1000)
    return rows.assign(**{f"d{k}": rows.treated * (rows.period == k) for k in PERIODS}, flag=rows.treated == 1)


@pytest.fixture(scope="module")
def dummies(data):
    return smf.ols("y ~ d1 + d2 + d4 + d5 + d6 + C(unit) + C(period)", data).fit()


@pytest.mark.parametrize(
    "term",
    [
        "i(period, treated, ref=3)",
        "i(period, flag, ref=3)",
        "i(since, ref=[-1, -1000])",
        "treated:factor(period, ref=3)",
    ],
)
def test_the_reference_is_left_out_and_the_periods_before_are_tested(term, data, dummies):
    fit = lineal.ols(f"y ~ {term} | unit + period", data)
    table = fit.event_study().tail(6)
    names = [f"d{k}" for k in PERIODS]
    assert table["estimate"].to_numpy() == approx(np.insert(dummies.params[names].to_numpy(), 2, 0))
    assert table["std_error"].drop_nulls().to_numpy() == approx(dummies.bse[names])
    assert table["before"].to_list() == [True] * 3 + [False] * 3
    assert fit.pretrends()["p_value"].item() == approx(float(dummies.f_test("d1 = 0, d2 = 0").pvalue))


def test_the_reference_is_left_out_beside_dummies(data, dummies):
    fit = lineal.ols("y ~ factor(unit) + factor(period) + treated:factor(period, ref=3)", data)
    assert fit.coef["treated:factor(period, ref=3)[6]"] == approx(dummies.params["d6"])


def test_an_event_that_does_not_follow_the_reference(data, dummies):
    fit = lineal.ols("y ~ i(period, treated, ref=1) | unit + period", data)
    assert fit.pretrends(event=4)["p_value"].item() == approx(float(dummies.f_test("d1 = 0, d2 = 0").pvalue))
    with pytest.raises(lineal.LinealError, match="nothing to test"):
        fit.pretrends()
    with pytest.raises(lineal.LinealError, match="reference period"):
        lineal.ols("y ~ treated", data).pretrends()


def test_the_term_is_tested_whole_with_several_references(data, dummies):
    fit = lineal.ols("y ~ i(since, [-1, -1000]) + factor(unit) + factor(period)", data)
    want = float(dummies.f_test(", ".join(f"d{k} = 0" for k in PERIODS)).pvalue)
    for kind in (2, 3):
        assert fit.anova(kind)["p_value"][0] == approx(want)


def test_the_plot_shows_the_reference_at_zero(data, dummies):
    ax = lineal.ols("y ~ i(since, ref=[-1, -1000]) | unit + period", data).plot().axes[0]
    effects, reference = (line.get_xydata() for line in ax.lines if line.get_marker() == "o")
    assert reference.tolist() == [[-1, 0]]
    assert effects[:, 0].tolist() == [-3, -2, 0, 1, 2]
    assert effects[:, 1] == approx(dummies.params[[f"d{k}" for k in PERIODS]])
