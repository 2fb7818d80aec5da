"""A fit's `ModelSpec` fits the same model to other rows."""

import numpy as np
import polars as pl
import pytest

import lineal
from lineal.sources.opening import open_source


def table(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, 60))
    return pl.DataFrame({"y": y + x, "x": x, "g": np.arange(60) % 3, "t": np.arange(60.0)})


def line(rows):
    return np.polyfit(rows["x"], rows["y"], 1)[::-1]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_single_grouped_and_rolling_fits_are_made_again(is_loaded, tmp_path):
    old, new = table(0), table(1)

    def again(fit):
        if is_loaded:
            fit.save(tmp_path / "m.json")
            fit = lineal.load(tmp_path / "m.json")
        return fit._spec.fit(open_source(new, new.columns))

    single = again(lineal.ols("y ~ x", old))
    assert list(single.coef.values()) == pytest.approx(line(new))
    grouped = again(lineal.ols("y ~ x", old, by="g", cov="HC1"))
    assert list(grouped[2].coef.values()) == pytest.approx(line(new.filter(g=2)))
    assert grouped[2].options.cov == "HC1"
    rolling = again(lineal.rolling("y ~ x", old, 10))
    assert list(rolling[3].coef.values()) == pytest.approx(line(new[3:13]))


@pytest.mark.parametrize(("column", "options"), [("g", {"cluster": "g"}), ("t", {"cov": "HAC", "time": "t"})])
def test_a_dot_still_skips_the_columns_of_options_that_are_dropped(column, options):
    rows = table(0).select("y", "x", column)
    lean = lineal.ols("y ~ .", rows, **options)._spec.without_inference().fit(open_source(rows, rows.columns))
    assert lean.is_classical
    assert list(lean.coef.values()) == pytest.approx(line(rows))
