"""A value must not change on its way in. The right answers are exact by construction."""

import datetime as dt
import itertools
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import lineal
from lineal import LinealError

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture(scope="module")
def line():
    return lineal.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [10, 20, 30, 40]})


def predicted(fit, **columns):
    return list(fit.predict(columns)["prediction"])


@pytest.mark.parametrize(
    "container", [list, tuple, lambda v: np.array(v, dtype=object), lambda v: pd.Series(v, dtype=object)]
)
def test_the_first_value_does_not_decide_the_type(line, container):
    values = {np.int8(1): 1, np.float32(2.1): 2.1, False: 0, Decimal("2.5"): 2.5, Fraction(7, 2): 3.5, 300: 300}
    for pair in itertools.permutations(values, 2):
        assert predicted(line, x=container(pair)) == approx([10 * values[each] for each in pair], abs=1e-9)


def test_settings_and_weights_that_begin_with_a_numpy_integer(line):
    assert line.means(at={"x": [np.int64(1), 2.5]})["estimate"].to_list() == approx([10, 25])
    fit = lineal.ols("y ~ 1", {"y": [0, 4, 4]}, weights=[np.int64(1), 0.5, 0.5])
    assert fit.coef["Intercept"] == approx(2)


@pytest.mark.parametrize("gap", [None, np.nan, np.float32("nan"), Decimal("NaN"), pd.NA, pd.NaT, np.ma.masked])
def test_every_spelling_of_missing(line, gap):
    assert predicted(line, x=[gap, Decimal(2)]) == [None, approx(20)]
    assert list(lineal.ols("y ~ g", {"g": [gap, "a", "b", "a", "b"], "y": [9, 1, 3, 1, 3]}).coef.values()) == approx(
        [1, 2]
    )


@pytest.mark.parametrize(
    "stray", [dt.date(2020, 5, 3), pd.Timestamp("2020-05-03"), np.datetime64("2020-05"), dt.timedelta(1), dt.time(3)]
)
@pytest.mark.parametrize("row", [0, 2])
def test_a_time_among_numbers_is_named(stray, row):
    x = [1, 2.5, 3, 4]
    x[row] = stray
    with pytest.raises(LinealError, match=f"'x' has a .* in row {row + 1}, "):
        lineal.ols("y ~ x", {"x": x, "y": [1, 2, 3, 5]})


def test_a_time_of_day_after_a_date_is_kept():
    fit = lineal.ols("y ~ x", {"x": [dt.date(2020, 1, 1), dt.date(2020, 1, 2), dt.date(2020, 1, 4)], "y": [0, 1, 3]})
    assert predicted(fit, x=[dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 12)]) == approx([1, 1.5])
    with pytest.raises(LinealError, match="duration"):
        fit.predict({"x": [dt.timedelta(1)]})


def test_long_identifiers_stay_distinct():
    for ids in ([2**53, 2**53 + 1], [2**64, 2**64 + 1], [Decimal(2**60), Decimal(2**60 + 1)]):
        fit = lineal.ols("y ~ factor(g)", {"g": [*ids, *ids, np.nan], "y": [1, 3, 1, 3, 9]})
        assert list(fit.coef.values()) == approx([1, 2])


def test_masked_values_are_missing():
    x, y = np.ma.masked_equal([1.0, 2, -999, 4], -999), np.array([2.0, 4, 6, 8])
    table = np.ma.array(list(zip(x.data, y, strict=True)), [("x", float), ("y", float)], mask=[(m, 0) for m in x.mask])
    for data in ({"x": x, "y": y}, {"x": list(x), "y": y}, table, lineal.matrix(x[:, None], ["x"], y=y)):
        assert lineal.ols("y ~ x", data).coef["x"] == approx(2)
    assert x.data[2] == -999
    assert lineal.ols("y ~ x", {"x": np.ma.array([1, 2, 3, 4]), "y": y}).coef["x"] == approx(2)


def test_series_are_paired_by_index():
    x = pd.Series([3.0, 1, 2, 5], index=list("abcd"))
    assert lineal.ols("y ~ x", {"y": 2 * x, "x": x.sort_values()}).coef["x"] == approx(2)
    assert lineal.ols("y ~ x", lineal.matrix(x.to_frame(), ["x"], y=2 * x.sort_values())).coef["x"] == approx(2)
    for data in ({"y": x, "x": x.reset_index(drop=True)}, {"y": x, "x": x.sort_values(), "z": [1, 2, 3, 4]}):
        with pytest.raises(LinealError, match="another index"):
            lineal.ols("y ~ x", data)
    with pytest.raises(LinealError, match="another index"):
        lineal.ols("y ~ x", {"y": x, "x": x}, weights=x.reset_index(drop=True))


@pytest.mark.parametrize(
    "x",
    [
        pd.arrays.SparseArray([0, 1, 0, 3]),
        pd.arrays.SparseArray([0, 1.0, 0, 3], fill_value=0.0),
        pd.arrays.SparseArray([0, 1.0, np.nan, 3]),
        pd.Series([0, 1, None, 3], dtype="Int8"),
        pd.Series([0, 1, None, 3], dtype="float[pyarrow]"),
        pl.Series([0, 1, 0, 3], dtype=pl.Decimal(9, 2)),
        np.array([0, 1, 0, 3], dtype=">f8"),
        np.array([0, 1, 0, 3], dtype=np.float16),
        np.array([0, 1, 0, 3], dtype=np.longdouble),
    ],
)
def test_other_ways_to_store_numbers(x):
    assert list(lineal.ols("y ~ x", {"x": x, "y": [1, 3, 1, 7]}).coef.values()) == approx([1, 2])


def test_statas_float_keeps_its_precision(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.gamma(3, 10, 500), "b": rng.gamma(2, 5, 500)}, dtype="f4")
    data = data.assign(total=data.a + data.b, y=rng.normal(size=500))
    data.to_stata(tmp_path / "pay.dta", write_index=False)
    assert lineal.ols("y ~ a + b + total", tmp_path / "pay.dta").coef["total"] is None


def test_codes_and_their_labels_are_the_same_to_a_saved_model(tmp_path):
    data = pd.DataFrame({"x": [1.0, 2, 3] * 2, "g": np.int8([0, 0, 0, 1, 1, 1])})
    data["y"] = data.x + 10 * data.g + 2 * data.x * data.g
    data.to_stata(tmp_path / "a.dta", write_index=False, value_labels={"g": {0: "Home", 1: "Abroad"}})
    for formula in ("y ~ x * g", "y ~ x + g + I(x * g)", "y ~ x + I(x * g) | g"):
        fit = lineal.ols(formula, tmp_path / "a.dta")
        fit.save(tmp_path / "m.json")
        for model in (fit, lineal.load(tmp_path / "m.json")):
            for g in (1, 1.0, "1", "Abroad"):
                assert predicted(model, x=[2], g=[g]) == approx([16])
    fit = lineal.ols("y ~ x * g", tmp_path / "a.dta")
    assert list(fit.update(data).coef) == ["Intercept", "x", "g[Abroad]", "x:g[Abroad]"]
    assert fit.means(at={"g": 1})["estimate"][0] == approx(16)
    assert predicted(lineal.ols("y ~ x", tmp_path / "a.dta", by="g"), x=[2], g=[1]) == approx([16])


def test_a_model_keeps_its_unit_and_names_it(tmp_path):
    days = pd.date_range("2020-01-01", periods=6)
    by_day = lineal.ols("y ~ t", {"t": days, "y": range(6)})
    by_second = lineal.ols("y ~ t", {"t": days + pd.Timedelta("6h"), "y": range(6)})
    assert (by_day.coef["t"], by_second.coef["t"]) == approx((1, 1 / 86_400))
    assert "t is days since" in str(by_day)
    assert "t is seconds since" in str(by_second)
    by_second.save(tmp_path / "m.json")
    assert predicted(lineal.load(tmp_path / "m.json"), t=days[:2]) == approx([-0.25, 0.75])
    assert by_day.update({"t": [dt.datetime(2020, 1, 8, 12)], "y": [7.5]}).coef["t"] == approx(1)


def test_times_in_a_zone_are_instants():
    t = pd.date_range("2024-11-02 22:00", periods=8, freq="h", tz=NEW_YORK)  # The clocks go back at 2:00.
    fit = lineal.ols("y ~ t", {"t": t, "y": range(8)})
    for same in (t.tz_convert("Asia/Tokyo"), list(t), pl.Series(t), [each.isoformat() for each in t]):
        assert predicted(fit, t=same) == approx(range(8), abs=1e-6)
    assert len(lineal.ols("y ~ factor(t)", {"t": list(t) * 2, "y": range(16)}).coef) == 8
    with pytest.raises(LinealError, match="no time zone here"):
        fit.predict({"t": [dt.datetime(2024, 11, 3, 15)]})
    with pytest.raises(LinealError, match="no time zone here"):
        fit.means(at={"t": dt.datetime(2024, 11, 3, 15)})
    with pytest.raises(LinealError, match="has a time zone here"):
        lineal.ols("y ~ t", {"t": t.tz_localize(None), "y": range(8)}).predict({"t": t})


def test_midnights_in_a_zone_are_its_dates():
    t = pd.date_range("2024-03-08", periods=6, tz=NEW_YORK)
    fit = lineal.ols("y ~ t", {"t": t, "y": range(6)})
    for same in (t.tz_convert("UTC"), t.tz_localize(None), list(t.date)):
        assert predicted(fit, t=same) == approx(range(6), abs=1e-8)
    groups = lineal.ols("y ~ 1", {"t": t.repeat(2), "y": range(12)}, by="t")
    assert groups.keys["t"].to_list() == list(t.date)


@pytest.mark.parametrize(
    "form",
    [
        "${}.5M",
        "US${}.50",
        "{}25 m2",
        "{}50 sq ft",
        "{}.5*",
        "<{}0",
        "2020-{:02}",
        "{}/1/2018",
        "4:{:02}",
        "Jan 20{:02}",
    ],
)
def test_amounts_and_dates_as_text_are_no_factor(form):
    data = {"x": [form.format(k) for k in range(1, 13)] * 2, "y": range(24)}
    with pytest.raises(LinealError, match=r"factor\(x\)"):
        lineal.ols("y ~ x", data)
    assert len(lineal.ols("y ~ factor(x)", data).coef) == 12


@pytest.mark.parametrize(
    "labels",
    [
        "18-24|25-34|65+",
        "(0,19]|(19,39]|(39,Inf]",
        "1st|2nd|3rd",
        "1A|1B|2A|2B",
        "A1|A2|A3",
        "10 mg|20 mg|40 mg",
        "1. Poor|2. Fair|3. Good",
        "$0-$10|$10-$20|$20-$50",
    ],
)
def test_labels_with_digits_are_a_factor(labels):
    x = labels.split("|") * 2
    assert len(lineal.ols("y ~ x", {"x": x, "y": range(len(x))}).coef) == len(x) // 2


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, "sorted"])
def test_time_is_never_ordered_as_text(dtype):
    rng = np.random.default_rng(0)
    text = pd.date_range("2018-01-01", periods=36, freq="MS").strftime("%m/%d/%Y").tolist()
    data = pl.DataFrame({"x": rng.normal(size=36), "y": rng.normal(size=36), "t": text, "k": range(36)})
    as_text = data.cast({"t": pl.Enum(sorted(text)) if dtype == "sorted" else dtype})
    for fit in (
        lambda: lineal.ols("y ~ x", as_text, cov="HAC", time="t", lags=4),
        lambda: lineal.ols("y ~ x", as_text, cov="HAC", time="factor(t)", lags=4),
        lambda: lineal.rolling("y ~ x", as_text, window=12, order="t"),
        lambda: lineal.ridge("y ~ x", as_text, cv_time="t"),
    ):
        with pytest.raises(LinealError, match="01/01/2018"):
            fit()
    declared = lineal.ols("y ~ x", data.cast({"t": pl.Enum(text)}), cov="HAC", time="t", lags=4)
    counted = lineal.ols("y ~ x", data, cov="HAC", time="k", lags=4)
    assert declared.tidy()["std_error"].to_list() == approx(counted.tidy()["std_error"].to_list())
