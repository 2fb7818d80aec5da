"""The lasso and the elastic net against answers recorded from R's glmnet."""

import json

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, table

import lineal

RECORDED = json.loads((TESTS / "recorded" / "glmnet.json").read_text(encoding="utf-8"))
FORMULA = "y ~ x + z + v + g"
OPTIONS = {
    "lasso": {},
    "weighted": {"weights": "w"},
    "elastic_net": {"l1_ratio": 0.4},
    "raw": {"standardize": False},
    "positive": {"positive": True},
    "factors": {"penalty_factors": {"x": 0, "z": 2}},
}


def with_unit_response(weighted=False):
    data = table().select("y", "x", "z", "v", "g", "w").drop_nulls()
    variance = np.cov(data["y"], aweights=data["w"] if weighted else None, ddof=0)
    return data.with_columns(pl.col("y") / np.sqrt(variance), fold=pl.int_range(pl.len()) % 5)


@pytest.mark.parametrize("case", OPTIONS)
def test_coefficients_are_glmnets(case):
    model = lineal.elastic_net if case == "elastic_net" else lineal.lasso
    data = with_unit_response(case == "weighted")
    for penalty, want in zip(RECORDED["lambda"], RECORDED["paths"][case], strict=True):
        got = model(FORMULA, data, penalty=penalty, **OPTIONS[case]).tidy()["estimate"].to_numpy()
        assert_close(got, want, 1e-7, 1e-10)
        assert ((got == 0) == (np.array(want) == 0)).all()


def test_the_path_starts_where_glmnets_does():
    assert_close(lineal.lasso(FORMULA, with_unit_response()).cv_curve()["penalty"][0], RECORDED["largest"])


def test_cross_validation_is_glmnets():
    fit = lineal.lasso(FORMULA, with_unit_response(), penalty=RECORDED["lambda"], cv=5, cv_groups="fold")
    want = RECORDED["cv"]
    assert_close(fit.cv_curve()["error"], want["error"], 1e-7)
    assert_close(fit.cv_curve()["std_error"], want["std_error"], 1e-7)
    assert fit.glance()["penalty_min", "penalty_1se"].row(0) == (want["min"], want["one_se"])


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_elastic_net_is_glmnets_in_any_units(unit):
    data = with_unit_response().with_columns(pl.col("y") * unit)
    got = lineal.elastic_net(FORMULA, data, penalty=RECORDED["lambda"][1] * unit, l1_ratio=0.4)
    assert_close(got.tidy()["estimate"] / unit, RECORDED["paths"]["elastic_net"][1], 1e-7, 1e-10)
    tuned, in_units = (lineal.elastic_net(FORMULA, each).tidy()["estimate"] for each in (with_unit_response(), data))
    assert_close(in_units / unit, tuned, 1e-7, 1e-10)


def test_an_elastic_net_saved_in_format_1_keeps_its_penalty():
    assert not lineal.load(TESTS / "saved" / "1" / "elastic-net.json").options.standardize_response
