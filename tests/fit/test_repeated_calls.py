"""What is kept from one call to the next must never change an answer."""

import numpy as np
import polars as pl
import pytest

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


def rows(n):
    rng = np.random.default_rng(n)
    g = np.array(["é", "b", "B", "a "])[np.arange(n) % 4]
    table = pl.DataFrame({"x": rng.uniform(1, 2, n), "g": g, "k": np.arange(n) % 11, "w": rng.uniform(1, 2, n)})
    return table.with_columns(y=table["x"] + rng.normal(size=n))


@pytest.mark.parametrize("n", [100, 600])
def test_one_row_at_a_time_gives_what_numpy_gives_for_all(n):
    data = rows(n)
    x, g, k = (data[name].to_numpy() for name in "xgk")
    dummies = (g[:, None] == np.unique(g)).astype(float)
    X = np.column_stack([dummies, dummies * np.log(x)[:, None], np.eye(11)[k][:, 1:]])
    want = X @ np.linalg.lstsq(X, data["y"].to_numpy())[0]
    fit = lineal.ols("y ~ g*log(x) + factor(k)", data)
    got = [fit.predict(row).row(0) for row in data.head(12).iter_rows(named=True)]
    assert got == [(pytest.approx(each), "ok") for each in want[:12]]
    for change, status in (({"g": "c"}, "unseen level of g"), ({"x": None}, "missing x")):
        assert fit.predict(data.row(0, named=True) | change).row(0) == (None, status)


def test_editing_a_result_leaves_later_results_alone():
    fit = lineal.ols("y ~ x", rows(20))
    predicted, table = fit.predict({"x": 1.5}), fit.tidy()
    predicted[0, "status"] = table[0, "term"] = "edited"
    assert fit.predict({"x": 1.5})["status"].to_list() == ["ok"]
    assert fit.tidy()["term"].to_list() == ["Intercept", "x"]


def test_new_rows_are_read_by_the_columns_that_they_have():
    fit = lineal.ols("y ~ x", rows(20), weights="w")
    widths = [
        fit.predict(row, "prediction").select(pl.col("upper") - pl.col("lower")).item()
        for row in ({"x": 1.5}, {"x": 1.5, "w": 100.0}, {"x": 1.5})
    ]
    assert widths[0] == widths[2] > 2 * widths[1]


def test_options_that_are_equal_but_of_another_type_are_checked_again():
    lineal.ols("y ~ x", rows(20), progress=False)
    with pytest.raises(lineal.LinealError, match="progress must be"):
        lineal.ols("y ~ x", rows(20), progress=0)


def test_a_result_prints_whole_with_its_notes_after_select_and_filter():
    table = lineal.ols("y ~ factor(k)", rows(100)).means("k")
    text = str(table.select("k", "estimate").filter(pl.col("k").is_not_null()).sort("estimate"))
    assert "shape:" not in text
    assert len(text.split("\n\n")[0].splitlines()) == 12
    assert table.drop("estimate").notes == table.notes


@pytest.mark.parametrize(
    ("model", "formula"), [("gam", "y ~ s(x) | g"), ("mixed", "y ~ x | g + (1 | k)"), ("gls", "y ~ x | g + ar1(w | k)")]
)
def test_a_model_that_absorbs_nothing_says_so(model, formula):
    with pytest.raises(lineal.LinealError, match="does not absorb factors"):
        getattr(lineal, model)(formula, rows(20))
