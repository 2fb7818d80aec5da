"""Lags, leads, differences, calendar parts, bins and group means, against columns made with pandas."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

IN_TIME = {"time": "t", "panel": "unit"}
FORMULA = "y ~ lag(y) + diff(log(x)) + lead(x, 2) + lag(diff(x), 2) + lag(g)"
BY_HAND = "y ~ y1 + growth + x_ahead + change2 + g1"


def panel(seed=0, units=6, periods=40):
    """Shuffled rows with gaps, and their lags found by joining on the time."""
    rng = np.random.default_rng(seed)
    n = units * periods
    data = pd.DataFrame({"unit": np.repeat(list("abcdefgh"[:units]), periods), "t": np.tile(range(periods), units)})
    data = data.assign(y=rng.normal(size=n), x=rng.lognormal(size=n), g=rng.choice(list("pqr"), n))
    data = data[(rng.random(n) < 0.93) | (data.t >= periods - 12)].sample(frac=1, random_state=seed)
    data = data.reset_index(drop=True)

    def at(column, k):
        return data[["unit", "t"]].merge(data.assign(t=data.t + k), how="left")[column]

    return data.assign(
        y1=at("y", 1),
        y2=at("y", 2),
        growth=np.log(data.x / at("x", 1)),
        x_ahead=at("x", -2),
        change2=at("x", 2) - at("x", 3),
        g1=at("g", 1),
    )


def estimates(fit):
    return fit.tidy()["estimate"].to_numpy()


def by_hand(data):
    return smf.ols(BY_HAND, data).fit().params[["Intercept", *BY_HAND[4:-5].split(" + "), "g1[T.q]", "g1[T.r]"]]


@pytest.mark.parametrize("seed", range(3))
def test_lags_follow_time_through_gaps_and_shuffled_rows(seed):
    data = panel(seed)
    fit = lineal.ols(FORMULA, data, **IN_TIME)
    assert estimates(fit) == approx(by_hand(data).to_numpy())
    assert list(fit.coef)[1:3] == ["lag(y)", "diff(log(x))"]
    assert any("gaps" in notice for notice in fit.notices)


def test_files_queries_and_dask_give_the_same(tmp_path):
    data = panel()
    data.to_csv(tmp_path / "rows.csv", index=False)
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=30)
    sources = [tmp_path / "rows.csv", tmp_path / "rows.parquet", pl.from_pandas(data).lazy(), dd.from_pandas(data, 4)]
    with dask.config.set(scheduler="synchronous"):
        for source in sources:
            assert estimates(lineal.ols(FORMULA, source, **IN_TIME)) == approx(by_hand(data).to_numpy())


@pytest.mark.parametrize("steps", ["1:2", "[1, 2]", "k=c(1, 2)"])
def test_several_steps(steps):
    data = panel()
    fit = lineal.ols(f"y ~ lag(y, {steps})", data, **IN_TIME)
    assert list(fit.coef) == ["Intercept", "lag(y, 1)", "lag(y, 2)"]
    assert estimates(fit) == approx(smf.ols("y ~ y1 + y2", data).fit().params.to_numpy())


@pytest.mark.parametrize("model", ["quantile", "bayes", "pls", "loess"])
def test_other_models(model):
    data, fit = panel(), getattr(lineal, model)
    settings = {"components": 1} if model == "pls" else {"span": 0.8} if model == "loess" else {}
    got, want = fit("y ~ lag(y)", data, **IN_TIME, **settings), fit("y ~ y1", data, **settings)
    assert got.predict(data)["prediction"].to_numpy() == approx(want.predict(data)["prediction"], nan_ok=True)


CALENDARS = {
    "month ends": pd.date_range("2019-11-30", periods=34, freq=pd.offsets.MonthEnd()),
    "month starts": pd.date_range("2019-11-01", periods=34, freq="MS"),
    "last working days": pd.date_range("2019-11-01", periods=34, freq=pd.offsets.BMonthEnd()),
    "quarter ends": pd.date_range("2019-11-30", periods=34, freq=pd.offsets.QuarterEnd()),
    "years": pd.date_range("1990-01-01", periods=34, freq="YS"),
    "weeks": pd.date_range("2020-01-05", periods=34, freq="7D"),
    "four weeks": pd.date_range("2020-01-05", periods=34, freq="28D"),
    "working days": pd.bdate_range("2020-02-20", periods=34),
    "days": pd.date_range("2020-02-20", periods=34),
    "hours in summer time": pd.date_range("2024-03-09 12:00", periods=34, freq="60min", tz="America/New_York"),
    "afternoons in summer time": pd.date_range("2024-03-01 16:00", periods=34).tz_localize("America/New_York"),
    "periods": pd.period_range("2020Q1", periods=34, freq="Q"),
    "text": pd.date_range("2019-11-01", periods=34, freq="MS").strftime("%Y-%m-%d"),
    "fractions of years": np.round(1949 + np.arange(34) / 12, 3),
    "every five years": np.arange(1800, 1970, 5),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_times_step_by_their_own_frequency(name):
    times = CALENDARS[name]
    data = pd.DataFrame({"t": times[:30], "y": np.random.default_rng(1).normal(size=30)})
    data["y1"] = data.y.shift().mask(data.index == 11)
    data = data.drop(10).sample(frac=1, random_state=0)
    fit = lineal.ols("y ~ lag(y)", data, time="t")
    assert estimates(fit) == approx(smf.ols("y ~ y1", data).fit().params.to_numpy())
    coming = fit.forecast(4)["t"].to_list()
    if name == "fractions of years":
        assert coming == approx(times[30:], abs=0.002)
    elif name == "every five years":
        assert coming == list(times[30:])
    else:
        want = times.to_timestamp() if name == "periods" else pd.to_datetime(times)
        assert list(map(pd.Timestamp, coming)) == list(want[30:])


def test_without_time_lags_follow_the_rows():
    data = panel()
    fit = lineal.ols("y ~ lag(y)", data, panel="unit")
    want = smf.ols("y ~ above", data.assign(above=data.groupby("unit").y.shift())).fit()
    assert estimates(fit) == approx(want.params.to_numpy())
    assert any("order of the rows" in notice for notice in fit.notices)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(y)", {"time": "t"}, "repeated.*panel="),
        ("y ~ lag(y)", {"time": "t", "panel": "g"}, "repeated.*and g "),
        ("y ~ lag(y)", {"time": "g", "panel": "unit"}, "not a date"),
        ("y ~ lag(y)", {"time": "x", "panel": "unit"}, "not evenly spaced"),
        ("y ~ lag(y, -1)", IN_TIME, "lead"),
        ("y ~ lag(y, 1.5)", IN_TIME, "whole number"),
        ("y ~ lag(y, t)", IN_TIME, "whole number"),
        ("y ~ lag()", IN_TIME, "takes a column"),
        ("y ~ log(lag(x, 1:2))", IN_TIME, "several"),
        ("y ~ lag(z)", IN_TIME, "no column 'z'"),
        ("y ~ lag(scale(x))", IN_TIME, r"scale\(lag"),
        ("y ~ lag(log(y))", IN_TIME, "undefined in row"),
        ("y ~ diff(g)", IN_TIME, "needs numbers"),
        ("y ~ month(x)", {}, "dates"),
        ("y ~ cut(x, [2, 1])", {}, "rise"),
        ("y ~ cut(x)", {}, "breaks"),
    ],
)
def test_errors_name_their_cause(formula, options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(formula, panel(), **options)


def test_lags_of_flags_and_factors_and_the_dot():
    data = panel()
    fit = lineal.ols("y ~ lag(y > 0) + lag(factor(g, ref='r'))", data, **IN_TIME)
    want = smf.ols("y ~ I(1 * (y1 > 0)) + I(1 * (g1 == 'p')) + I(1 * (g1 == 'q'))", data.dropna(subset="y1")).fit()
    assert estimates(fit) == approx(want.params.to_numpy())
    fit = lineal.ols("y ~ . + lag(y)", data[["unit", "t", "y", "x"]], **IN_TIME)
    assert list(fit.coef) == ["Intercept", "x", "lag(y)"]


def test_a_function_of_the_users_keeps_its_name():
    data = panel()
    fit = lineal.ols("y ~ month(t)", data, functions={"month": lambda t: t % 12})
    assert estimates(fit) == approx(smf.ols("y ~ I(t % 12)", data).fit().params.to_numpy())


def test_new_rows_take_lags_from_the_models_last_rows(tmp_path):
    data = panel()
    old, new = data[data.t < 35], data[data.t >= 35]
    lineal.ols("y ~ lag(y, 1:2) + lag(g) + x", old, **IN_TIME).save(tmp_path / "model.json")
    fit, want = lineal.load(tmp_path / "model.json"), smf.ols("y ~ y1 + y2 + g1 + x", old).fit()
    assert fit.predict(new)["prediction"].to_numpy() == approx(want.predict(new))
    unknown = fit.predict(new.drop(columns=["y", "g"]))
    assert unknown["prediction"][new.t == 35].to_numpy() == approx(want.predict(new[new.t == 35]))
    assert unknown["status"][new.t > 35].str.contains("missing lag").all()
    with pytest.raises(lineal.LinealError, match="need 't'"):
        fit.predict(new.drop(columns="t"))


@pytest.mark.parametrize("loaded", [False, True])
def test_update(loaded, tmp_path):
    data = panel()
    fit = lineal.ols("y ~ lag(y, 1:2)", data[data.t < 30], **IN_TIME)
    if loaded:
        fit.save(tmp_path / "model.json")
        fit = lineal.load(tmp_path / "model.json")
        with pytest.raises(lineal.LinealError, match="must be later"):
            fit.update(data[data.t == 3])
    fit = fit.update(data[data.t.between(30, 30)]).update(data[data.t > 30])
    assert estimates(fit) == approx(smf.ols("y ~ y1 + y2", data).fit().params.to_numpy())
    assert set(fit.forecast(1)["t"]) == {40}


def test_update_fills_gaps_and_leads():
    data = panel()
    fit = lineal.ols(FORMULA, data[:150], **IN_TIME).update(data[150:])
    assert estimates(fit) == approx(by_hand(data).to_numpy())


def test_groups_are_their_own_panel():
    data = panel()
    fits = lineal.ols("y ~ lag(y)", data, time="t", by="unit")
    forecasts = fits.forecast(1)
    for unit, rows in data.groupby("unit"):
        want = smf.ols("y ~ y1", rows).fit()
        assert estimates(fits[unit]) == approx(want.params.to_numpy())
        following = want.predict(pd.DataFrame({"y1": rows.y[rows.t == 39]})).item()
        assert forecasts.filter(unit=unit)["prediction"].item() == approx(following)
        assert fits[unit].predict({"t": [40]})["prediction"].item() == approx(following)


def test_windows_run_in_time_and_take_lags_from_before_them():
    data = panel().query("unit == 'a'")
    windows = lineal.rolling("y ~ lag(y)", data, 10, time="t")
    want = smf.ols("y ~ y1", data.query("t >= 30")).fit()
    assert estimates(windows[-1]) == approx(want.params.to_numpy())
    assert windows.forecast(1)["prediction"].item() == approx(
        want.predict(pd.DataFrame({"y1": data.y[data.t == 39]})).item()
    )
    with pytest.raises(lineal.LinealError, match="latest window"):
        windows[0].forecast(1)


def test_folds_run_forward_in_time():
    data = panel()
    fit = lineal.lasso("y ~ lag(y, 1:2) + x", data, **IN_TIME)
    assert estimates(fit) == approx(estimates(lineal.lasso("y ~ y1 + y2 + x", data, cv_time="t")))
    got = [lineal.ols(formula, data, **IN_TIME) for formula in ("y ~ lag(y)", "y ~ lag(y, 2) + x")]
    want = lineal.compare([lineal.ols(formula, data) for formula in ("y ~ y1", "y ~ y2 + x")], cv_time="t", cv=3)
    assert lineal.compare(got, cv=3).errors == approx(want.errors)
    assert lineal.compare(got, data.sort_values("x"), cv=3).errors == approx(want.errors)


def test_no_fold_is_trained_on_a_lead_into_it():
    data = pd.DataFrame({"t": range(22), "y": np.random.default_rng(0).normal(size=22)})
    fits = [lineal.ols(formula, data, time="t") for formula in ("lead(y, 4) ~ 1", "lead(y, 4) ~ y")]
    ahead = data.y.to_numpy()[4:]
    want = [np.mean((ahead[start : start + 6] - ahead[: start - 4].mean()) ** 2) for start in (6, 12)]
    assert lineal.compare(fits, cv=2).errors[:, 0] == approx(want)


def test_calendar_parts_read_the_local_clock():
    times = pd.date_range("2022-12-25", periods=900, freq="1031min", tz="Asia/Tokyo")
    data = pd.DataFrame({"d": times, "y": np.random.default_rng(0).normal(size=900)})
    for part, values in {
        "quarter": times.quarter,
        "month": times.month,
        "weekday": times.day_of_week,
        "hour": times.hour,
    }.items():
        fit = lineal.ols(f"y ~ 0 + {part}(d)", data)
        assert estimates(fit) == approx(data.y.groupby(values).mean().to_numpy())
    fit = lineal.ols("y ~ year(d) + I(weekday(d) >= 6)", data)
    want = smf.ols("y ~ year + weekend", data.assign(year=times.year, weekend=1 * (times.day_of_week >= 5))).fit()
    assert fit.predict(data[:9])["prediction"].to_numpy() == approx(want.fittedvalues[:9])
    assert lineal.ols("y ~ 1", data, by="year(d)").glance()["n"].to_list() == list(data.groupby(times.year).size())


def test_cut():
    data = panel()
    for written, bins in {
        "[0, 10, 20, Inf]": pd.cut(data.t, [0, 10, 20, np.inf]),
        "c(0, 10, 39), right=FALSE": pd.cut(data.t, [0, 10, 39], right=False),
        "[0, 10, 39], include.lowest=TRUE": pd.cut(data.t, [0, 10, 39], include_lowest=True),
        "4": pd.cut(data.t, 4),
    }.items():
        fit = lineal.ols(f"y ~ 0 + cut(t, {written})", data)
        means = data.y.groupby(bins, observed=True).mean().to_numpy()
        assert estimates(fit) == approx(means)
        assert fit.predict({"t": [38]})["prediction"][0] == approx(means[-1])


def test_centring_within_groups(tmp_path):
    data = panel()
    fit = lineal.ols("y ~ center(x, by=unit) + mean(x, by=unit)", data)
    means = data.groupby("unit").x.transform("mean")
    want = smf.ols("y ~ within + between", data.assign(within=data.x - means, between=means)).fit()
    assert estimates(fit) == approx(want.params.to_numpy())
    fit.save(tmp_path / "model.json")
    predicted = lineal.load(tmp_path / "model.json").predict({"x": [data.x[0], 1], "unit": [data.unit[0], "new"]})
    assert predicted["prediction"].to_list() == [approx(want.fittedvalues[0]), None]
