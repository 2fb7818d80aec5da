"""Multilevel models against lme4, lmerTest and pbkrtest, as recorded by `recorded/mixed.R`."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, dataset

import lineal

RECORDED = json.loads((TESTS / "recorded" / "mixed.json").read_text(encoding="utf-8"))
FITS = RECORDED["fits"]
every_fit = pytest.mark.parametrize("name", FITS)


def prepared(package, name):
    table = dataset(package, name).with_row_index("row", 1)
    return table.with_columns(w=1 + pl.col("row") % 3 / 2).filter(pl.col("row") % 7 != 0)


@cache
def fitted(name, df="satterthwaite"):
    case = FITS[name]
    weights = "w" if case["weighted"] else None
    return lineal.mixed(
        case["formula"], prepared(*case["data"]), reml=case["reml"], weights=weights, df=df, inference="lme4"
    )


@every_fit
def test_estimates(name):
    fit, want = fitted(name), FITS[name]
    assert_close(fit.glance().select("loglik", "aic", "bic").row(0), want["glance"][:3], 1e-9)
    assert_close(fit.glance()["sigma"], want["glance"][3], 1e-5)
    assert_close(fit.variances()["covariance"].sort(), want["covariances"], 1e-4, 1e-12)
    assert_close(fit.effects()["effect"].sort(), want["effects"], 1e-4, 1e-5)
    assert_close(fit.effects()["sd"].sort(), want["sds"], 1e-4, 1e-7)


@every_fit
def test_diagnostics(name):
    got = fitted(name).augment().gather_every(11).select("fitted", "leverage", "cooks_d")
    assert_close(got.to_numpy().T, FITS[name]["augment"], 1e-4, 1e-8)


@pytest.mark.parametrize(
    ("name", "df"), [(name, df) for name in FITS for df in ("satterthwaite", "kenward-roger") if FITS[name][df]]
)
def test_small_sample_tests(name, df):
    fit, want = fitted(name, df), FITS[name][df]
    assert_close(fit.tidy().select("estimate", "std_error", "df").to_numpy().T, want["tidy"], 1e-4)
    for kind, table in enumerate(want["anova"], 1):
        assert_close(fit.anova(kind).select("df", "df_resid", "statistic").to_numpy().T, table, 1e-4)


@pytest.mark.parametrize("name", [name for name in FITS if FITS[name]["profile"]])
def test_profile_intervals(name):
    got = fitted(name).variances("profile").select("conf_low", "conf_high").to_numpy()
    assert_close(np.sort(got, axis=0), FITS[name]["profile"], 1e-5)


def test_likelihood_ratios_refit_by_ml_only_where_the_fixed_terms_differ(tmp_path):
    table = prepared("lme4", "sleepstudy")
    small, middle = (lineal.mixed(f"Reaction ~ {fixed} + (1 | Subject)", table) for fixed in ("1", "Days"))
    small.save(tmp_path / "small.json")
    pairs = [
        (lineal.load(tmp_path / "small.json"), middle),
        (middle, fitted("sleep")),
        (lineal.ols("Reaction ~ Days", table), middle),
    ]
    assert_close([lineal.anova(*pair, test="LR")["statistic"][-1] for pair in pairs], RECORDED["ratios"], 1e-7)
