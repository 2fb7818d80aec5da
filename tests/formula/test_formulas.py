"""The formula language, against R's model matrices."""

import datetime as dt
import json
import re

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, table

import lineal
from lineal.rows.design import Design, Request
from lineal.sources.opening import open_source
from lineal.sources.source import Run

RECORDED = json.loads((TESTS / "recorded" / "coding.json").read_text(encoding="utf-8"))


def model_matrix(formula, data):
    design = Design(Request(formula), open_source(data), Run())
    return design.encoding.fixed.names, design.collect().X.dense()


@pytest.mark.parametrize("most_dense", [0, 8])
def test_random_formulas_are_coded_as_in_r(most_dense, monkeypatch):
    monkeypatch.setattr("lineal.formula.layout._MOST_DENSE_CELLS", most_dense or 1)
    for case in RECORDED["cases"]:
        names, X = model_matrix(case["formula"], RECORDED["data"])
        assert [re.sub(r"[\[\]]", "", name) for name in names] == [n.strip("()") for n in case["names"]], case[
            "formula"
        ]
        assert_close((X.T @ np.arange(1, 25)[:, None] ** [1, 2]).ravel(), case["sums"], atol=1e-6)


@pytest.mark.parametrize(
    ("term", "direct"),
    [
        ("x^2", lambda x, v: x**2),
        ("x**3", lambda x, v: x**3),
        ("I(x^0.5 - v/2)", lambda x, v: x**0.5 - v / 2),
        ("I(-x^2)", lambda x, v: -(x**2)),
        ("I(2^-v)", lambda x, v: 2.0**-v),
        ("log(x + 1, base=2)", lambda x, v: np.log2(x + 1)),
        ("exp(center(v))", lambda x, v: np.exp(v - v.mean())),
        ("scale(center(x)^2)", lambda x, v: ((s := (x - x.mean()) ** 2) - s.mean()) / s.std(ddof=1)),
        ("I(x > 5 & !(v < 0))", lambda x, v: (x > 5) & (v >= 0)),
        ("pmax(x - 5, 0)", lambda x, v: np.maximum(x - 5, 0)),
        ("ifelse(v > 0, x, 0)", lambda x, v: x * (v > 0)),
        ("I(g == 'west')", lambda x, v: table()["g"] == "west"),
    ],
)
def test_expressions(term, direct):
    assert_close(model_matrix(f"y ~ {term}", table())[1][:, 1], direct(*table()["x", "v"].to_numpy().T), 1e-12)


def test_names_in_any_script_and_in_backticks():
    data = {"größe": [1, 3, 2, 5], "体重": [1, 2, 4, 3], "net pay ($)": [0, 1, 1, 7]}
    assert list(lineal.ols("größe ~ 体重 + `net pay ($)`", data).coef) == ["Intercept", "体重", "net pay ($)"]


def test_the_baseline():
    y = [1.0, 2.0, 3.0, None]
    assert model_matrix("y ~ g", {"y": y, "g": ["b", "c", "B", "A"]})[0] == ["Intercept", "g[b]", "g[c]"]
    declared = pl.Series(["lo", "hi", "mid", "none"], dtype=pl.Enum(["none", "lo", "mid", "hi"]))
    for data in (frame := pl.DataFrame({"y": y, "g": declared}), frame.to_pandas()):
        assert model_matrix("y ~ g", data)[0] == ["Intercept", "g[mid]", "g[hi]"]
    names = model_matrix("y ~ factor(k, ref=9)", {"y": y, "k": [10.0, 9.0, 2.0, 1.0]})[0]
    assert names[1:] == ["factor(k, ref=9)[2]", "factor(k, ref=9)[10]"]


def test_dates_count_in_days_and_timestamps_in_seconds():
    data = {"y": [1.0], "d": [dt.date(1970, 2, 1)], "t": [dt.datetime(1970, 1, 1, 0, 1, 30)]}
    assert model_matrix("y ~ d + t", data)[1].tolist() == [[1, 31, 90]]


def test_dot_leaves_out_the_response_and_the_weights():
    assert list(lineal.ols("log(x) ~ . - y", table()["x", "y", "v", "w"], weights="w").coef) == ["Intercept", "v"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + * z", "found '\\*'.\n  y ~ x \\+ \\* z\n          \\^$"),
        ("y ~ unti", "no column 'unti'. Did you mean 'unit'"),
        ("y ~ lg(x)", "no function 'lg'. Did you mean 'log'"),
        ("y ~ (x", "never closed"),
        ("y x", "Expected an operator"),
        ("y ~ log(v)", r"log\(v\) is undefined or too large in row \d+, where v is -"),
        ("y ~ log(g)", "'g' has '[a-z]+' in row 1, which is not a number"),
        ("g ~ x", "'g' has '[a-z]+' in row 1, which is not a number"),
        ("y ~ factor(g, ref='wst')", "Did you mean 'west'"),
        ("y ~ poly(site, 8)", "needs more than 8 distinct values"),
        ("y ~ poly(x, order=2)", "degree="),
        ("y ~ x + (1 | g)", "Use mixed"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested more than"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(formula, table())


def test_a_stray_word_among_numbers_is_not_a_factor():
    with pytest.raises(lineal.LinealError, match="'x' has 'oops' in row 3"):
        lineal.ols("y ~ x", {"y": [1, 2, 3, 4], "x": ["1.5", "2", "oops", "4"]})


def test_an_id_column_as_a_factor_is_refused():
    with pytest.raises(lineal.LinealError, match="id alone has 49,999.*absorb"):
        lineal.ols("y ~ id", {"y": np.arange(50_000), "id": [f"n{i}" for i in range(50_000)]})


@pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
def test_a_panel_may_absorb_one_of_its_terms_but_instruments_are_pointed_out():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(rng.permutation(200)[:150], 5)
    rows = {"firm": firm, "year": 2000.0 + year, "z": rng.integers(12, size=150), "x": rng.normal(size=150)}
    rows["y"] = rows["x"] + rng.normal(size=150)
    dummies = np.column_stack([rows["x"], np.eye(40)[firm], np.eye(5)[year]])
    slope = lineal.ols("y ~ x + year | firm + year", rows).coef["x"]
    assert slope == pytest.approx(np.linalg.lstsq(dummies, rows["y"])[0][0])
    with pytest.raises(lineal.LinealError, match=r"use iv with y ~ year \| x ~ z"):
        lineal.ols("y ~ x + year | z + year", rows)
