"""The check of least squares finds outliers that mask each other."""

import numpy as np
import pytest
from catalogue import dataset

import lineal


def line(n, wrong=0):
    rng = np.random.default_rng(0)
    x, bad = rng.standard_normal(n), np.arange(n) < wrong
    return {"x": x + 10 * bad, "y": np.where(bad, -40, 1 + 2 * x) + rng.standard_normal(n)}


def influence(formula, rows):
    return lineal.ols(formula, rows).check().filter(check="influential rows").row(0, named=True)


@pytest.mark.parametrize(
    ("name", "formula", "rows"),
    [("starsCYG", "`log.light` ~ `log.Te`", "11, 20, 30 and 34"), ("hbk", "Y ~ .", "1, 2, 3, 4, 5, 6, 7, 8, 9 and 10")],
)
def test_it_names_them(name, formula, rows):
    found = influence(formula, dataset("robustbase", name))
    assert found["status"] == "warning"
    assert f"Rows {rows} lie far" in found["advice"]
    assert "robust" in found["advice"]


def test_it_gives_their_share_of_many_rows():
    advice = influence("y ~ x", line(20_000, 2_000))["advice"]
    assert float(advice.partition("About ")[2].partition("%")[0]) == pytest.approx(10, abs=1.5)
    assert influence("y ~ x", line(20_000))["status"] == "ok"
