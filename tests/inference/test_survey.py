"""Survey designs against R's survey package."""

import json

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, table

import lineal
from lineal.cli.main import main

RECORDED = json.loads((TESTS / "recorded" / "survey.json").read_text(encoding="utf-8"))
DESIGN = {"sampling_weights": "w", "strata": "g", "cluster": "unit"}


def rows():
    data = table().drop_nulls(["y", "x", "v", "w", "g", "site", "unit"])
    units = data["unit"].unique().sort().to_list()
    return data.with_columns(
        gappy=pl.when(~pl.col("unit").is_in(units[:6]) & (pl.col("v") <= 1)).then("y"),
        lonely=pl.when(pl.col("unit") == units[0]).then(pl.lit("alone")).otherwise("g"),
    )


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("weights", "y ~ x + v", {"sampling_weights": "w"}),
        ("strata", "y ~ x + v", {"sampling_weights": "w", "strata": "site"}),
        ("units", "y ~ x + v", {"sampling_weights": "w", "cluster": "unit"}),
        ("both", "y ~ x * g", DESIGN),
        ("missing_rows", "gappy ~ x", {"sampling_weights": "w", "strata": "site"}),
        ("missing_units", "gappy ~ x", DESIGN),
        ("domain", "y ~ x", DESIGN | {"sampling_weights": "w * (v > 0.5)"}),
        ("lonely", "y ~ x", DESIGN | {"strata": "lonely"}),
    ],
)
def test_agrees_with_svyglm(name, formula, options):
    fit = lineal.ols(formula, rows(), **options)
    for column in ("estimate", "std_error", "df"):
        assert_close(fit.tidy()[column], RECORDED[name][column])
    assert any("a single unit" in notice for notice in fit.notices) == (name == "lonely")


def test_joint_tests_use_the_design():
    small, large = (lineal.ols(formula, rows(), **DESIGN) for formula in ("y ~ x + g", "y ~ x * g"))
    assert_close(large.anova()["p_value"][-1], RECORDED["both"]["joint_p"], rtol=1e-7)
    assert_close(lineal.anova(small, large)["p_value"][-1], RECORDED["both"]["joint_p"], rtol=1e-7)


def test_margins_average_over_the_population():
    data = rows()
    fit = lineal.ols("y ~ x * v", data, **DESIGN)
    assert_close(
        fit.slopes("x")["estimate"], fit.coef["x"] + fit.coef["x:v"] * np.average(data["v"], weights=data["w"])
    )


def test_the_units_of_the_weights_do_not_matter():
    one, other = (lineal.ols("y ~ x", rows(), **DESIGN | {"sampling_weights": w}) for w in ("w", "5000 * w"))
    assert_same(one.tidy(), other.tidy())
    assert_same(one.glance().drop("loss"), other.glance().drop("loss"))
    assert_same(one.predict(interval="prediction"), other.predict(interval="prediction"))
    assert one.glance()["aic"][0] is None


def test_absorbed_factors_and_counts_are_their_dummies_and_repeated_rows():
    data = rows().drop_nulls("k")
    absorbed, dummies = (lineal.ols(f, data, **DESIGN).tidy() for f in ("y ~ x | site", "y ~ x + factor(site)"))
    assert_close(absorbed["std_error"], dummies["std_error"][1])
    repeated = data[np.repeat(np.arange(len(data)), data["k"])]
    options = {"sampling_weights": "w", "strata": "g"}
    assert_same(
        lineal.ols("gappy ~ x", data, counts="k", **options).tidy(), lineal.ols("gappy ~ x", repeated, **options).tidy()
    )


def test_the_command_names_the_design(tmp_path, capsys):
    rows().write_csv(path := tmp_path / "survey.csv")
    main(["fit", str(path), "gappy ~ x", "--sampling-weights", "w", "--strata", "g", "--cluster", "unit"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "with sampling weights from w" in printed
    assert f"strata of g with {RECORDED['missing_units']['df']} degrees of freedom" in printed


def test_a_design_with_no_degrees_of_freedom_gives_no_tests():
    fit = lineal.ols("y ~ x + v + z", rows(), sampling_weights="w", cluster="g")
    assert fit.tidy()["p_value"].null_count() == 4
    assert any("no degrees of freedom" in notice for notice in fit.notices)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "w", "strata": "g"}, "Give sampling_weights alone"),
        ({"strata": "g", "cov": "HC1"}, "would ignore the strata"),
        ({"sampling_weights": "w", "cov": "classical"}, "Classical errors do not hold"),
        ({"sampling_weights": "v"}, "sampling_weights must be finite and not negative"),
        ({"sampling_weights": "w", "cluster": ["g", "unit"]}, "cluster takes one grouping"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols("y ~ x", rows(), **options)
