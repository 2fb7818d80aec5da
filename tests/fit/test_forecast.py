"""Forecasts against statsmodels and the textbook's recursions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.tsa.ar_model import AutoReg

import lineal
from lineal.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


def series(n, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, n))
    for t in range(2, n):
        y[t] += 1 + 0.9 * y[t - 1] - 0.2 * y[t - 2] + 0.5 * x[t]
    return pd.DataFrame({"t": np.arange(n), "y": y, "x": x})


def test_a_long_series_has_the_textbooks_intervals():
    data = series(3008)
    past, coming = data[:3000], data[3000:]
    got = lineal.ols("y ~ lag(y, 1:2) + x + t", past, time="t").forecast(8, coming[::-1])
    want = AutoReg(past.y, 2, "ct", exog=past.x).fit().get_prediction(3000, 3007, exog_oos=coming[["x"]])
    assert got["t"].to_list() == coming.t.to_list()
    assert got["prediction"].to_numpy() == approx(want.predicted_mean)
    assert got["std_error"].to_numpy() == approx(want.se_mean, rel=0.01)


def test_the_first_step_is_the_prediction_interval_and_later_ones_widen():
    data = series(40)
    got = lineal.ols("y ~ lag(y)", data, time="t").forecast(6, level=0.9)
    want = smf.ols("y ~ y1", data.assign(y1=data.y.shift())).fit().get_prediction(pd.DataFrame({"y1": [data.y[39]]}))
    assert [got["lower"][0], got["upper"][0]] == approx(want.conf_int(obs=True, alpha=0.1)[0], rel=2e-3)
    assert (np.diff(got["upper"] - got["lower"]) > 0).all()


def test_growth_rates_add_up_to_levels():
    data = series(500).assign(y=lambda rows: np.exp(rows.y.cumsum() / 100))
    fit = lineal.ols("I(100 * diff(log(y))) ~ lag(diff(log(y)))", data, time="t")
    want = AutoReg(100 * np.diff(np.log(data.y)), 1).fit().forecast(5)
    assert fit.forecast(5)["prediction"].to_numpy() == approx(want)
    levels = fit.forecast(5, scale="original")
    medians = data.y[499] * np.exp(want.cumsum() / 100)
    assert (levels["lower"] * levels["upper"]).to_numpy() == approx(medians**2)
    carried = np.cumsum((fit.coef["lag(diff(log(y)))"] / 100) ** np.arange(5))
    variances = np.cumsum(carried**2) * (fit.glance()["sigma"][0] / 100) ** 2
    assert np.log(levels["prediction"].to_numpy() / medians) == approx(variances / 2, rel=0.03)


@pytest.mark.filterwarnings("ignore:.*no intervals")
@pytest.mark.parametrize("model", ["ols", "ridge", "sgd"])
@pytest.mark.parametrize(("curve", "inverse"), [("log", np.exp), ("sqrt", np.square)])
def test_a_forecast_in_original_units_is_a_mean(model, curve, inverse):
    rng = np.random.default_rng(3)
    z = np.full(3000, 8.0)
    for t in range(1, len(z)):
        z[t] = 2.4 + 0.7 * z[t - 1] + 0.8 * rng.normal()
    fit = getattr(lineal, model)(f"{curve}(y) ~ lag({curve}(y))", {"t": range(len(z)), "y": inverse(z)}, time="t")
    got = fit.forecast(6, scale="original")["prediction"].to_numpy()
    assert got[0] == approx(fit.predict({"t": [len(z)], "y": [1.0]}, scale="original")["prediction"][0])
    intercept, slope = fit.coef.values()
    residuals, paths, central = z[1:] - intercept - slope * z[:-1], np.full(200_000, z[-1]), z[-1]
    for mean in got:
        paths = intercept + slope * paths + rng.choice(residuals, len(paths))
        central = intercept + slope * central
        excess = inverse(paths).mean() - inverse(central)
        assert mean - inverse(central) == approx(excess, rel=0.1)


def test_a_random_walk_spreads_as_the_root_of_the_steps():
    data = series(2000).assign(y=lambda rows: rows.x.cumsum())
    got = lineal.ols("diff(y) ~ 1", data, time="t").forecast(9, scale="original")
    steps = np.arange(1, 10)
    assert (got["upper"] - got["prediction"]).to_numpy() == approx(1.96 * data.x.std() * steps**0.5, rel=0.01)


def test_each_unit_goes_on_from_its_own_last_period():
    data = pd.concat([series(30 + k, k).assign(unit=f"u{k}") for k in range(3)], ignore_index=True)
    want = smf.ols("y ~ y1 + unit", data.assign(y1=data.groupby("unit").y.shift())).fit()
    last = data.groupby("unit").tail(1)
    first = want.predict(last.assign(y1=last.y))
    second = want.predict(last.assign(y1=first))
    for formula in ("y ~ lag(y) | unit", "y ~ lag(y) + unit"):
        got = lineal.ols(formula, data.sample(frac=1, random_state=0), time="t", panel="unit").forecast(2)
        assert got["t"].to_list() == [30, 31, 31, 32, 32, 33]
        assert got["prediction"].to_numpy() == approx(np.column_stack([first, second]).ravel())


def test_other_predictors_must_be_given_and_the_response_is_not_read():
    data = series(60)
    past, coming = data[:55], data[55:]
    fit = lineal.ols("y ~ lag(y) + x + lag(x)", past, time="t")
    with pytest.raises(lineal.LinealError, match="needs x"):
        fit.forecast(5)
    got = fit.forecast(5, coming)
    b, y = list(fit.coef.values()), past.y[54]
    for step, t in enumerate(range(55, 60)):
        y = b[0] + b[1] * y + b[2] * data.x[t] + b[3] * data.x[t - 1]
        assert got["prediction"][step] == approx(y)
    assert got.equals(fit.forecast(5, {"x": coming.x.to_list()}))
    assert got.equals(fit.forecast(5, data))
    assert fit.forecast(6, coming)["status"][5].startswith("missing x")


def test_a_model_with_no_standard_errors_forecasts_without_intervals():
    data = series(60)
    fit = lineal.ridge("y ~ lag(y)", data, penalty=1.0)
    with pytest.warns(lineal.LinealWarning, match="no intervals"):
        got = fit.forecast(2)
    a, b = fit.coef.values()
    assert got["prediction"].to_list() == approx([a + b * data.y[59], a + b * (a + b * data.y[59])])
    assert got["lower"].null_count() == 2


def test_the_command(tmp_path):
    data = series(60).assign(d=pd.date_range("2019-01-31", periods=60, freq=pd.offsets.MonthEnd()))
    rows, model, output = (str(tmp_path / name) for name in ("rows.csv", "model.json", "forecast.csv"))
    data.to_csv(rows, index=False)
    assert main(["fit", rows, "y ~ lag(y) + month(d)", "--time", "d", "--save", model]) == 0
    assert main(["forecast", model, "--steps", "3", "--output", output]) == 0
    got = pl.read_csv(output)
    assert got["d"].to_list() == ["2024-01-31", "2024-02-29", "2024-03-31"]
    assert got["prediction"].to_numpy() == approx(AutoReg(data.y, 1, seasonal=True, period=12).fit().forecast(3))
