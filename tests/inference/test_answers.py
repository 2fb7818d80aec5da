"""The delta method, inverse prediction, planned contrasts, ratios and effect sizes, against emmeans and car."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import lineal
from lineal import LinealError
from lineal.cli.main import main
from lineal.fit.tables import ResultTable
from lineal.numerics.largest_t import LargestT

ROOT = Path(__file__).parents[2]
R = json.loads((ROOT / "tests/recorded/answers.json").read_text())
PENGUINS = ROOT / "examples/penguins.csv"
D = (
    pl.read_csv(PENGUINS, null_values=["", "NA"])
    .drop_nulls()
    .rename({"body_mass_g": "mass", "flipper_length_mm": "flipper", "bill_depth_mm": "depth"})
    .with_columns(heavy=pl.col("mass") > 3700, dose=pl.int_range(1, pl.len() + 1).mod(4).replace(3, 8))
)
FULL = "mass ~ species*sex + species*flipper + depth"
LOGGED, ROOTED = (f"{name}(mass) ~ species + sex + depth" for name in ("log", "sqrt"))
ORIGINAL = {"factors": "species", "scale": "original"}


def agrees(table, name, rel=1e-7, columns=None):
    assert isinstance(table, ResultTable)
    for column in columns or R[name]:
        absolute = 1e-7 if column == "p_value" else 0
        assert table[column].to_list() == approx(R[name][column], rel=rel, abs=absolute), column


@pytest.mark.parametrize(
    ("name", "formula", "method", "given"),
    [
        ("ratio", LOGGED, "test", {"hypothesis": "sex[male] / depth"}),
        ("curved", LOGGED, "test", {"hypothesis": "100 * (exp(sex[male]) - 1) + sqrt(depth) * species[Gentoo]**2"}),
        ("interaction", FULL, "contrasts", {"factors": ["species", "sex"], "interaction": True}),
        ("slopes", FULL, "contrasts", {"factors": "species", "slope": "flipper"}),
        ("slopes", FULL, "contrasts", {"factors": "species", "slope": "flipper", "over": "rows"}),
        ("custom", FULL, "contrasts", {"factors": "species", "by": "sex", "custom": {"own": [0.5, 0.5, -1]}}),
        ("spaced", "mass ~ factor(dose) + sex", "contrasts", {"factors": "dose", "trend": True}),
        ("geometric", LOGGED, "means", ORIGINAL),
        ("ratios", LOGGED, "contrasts", ORIGINAL),
        ("ratios", "log10(mass / 1000) ~ species + depth | sex", "contrasts", ORIGINAL),
        ("differences", LOGGED, "contrasts", ORIGINAL | {"ratio": False}),
        ("squared", ROOTED, "means", ORIGINAL),
        ("root_ratios", ROOTED, "contrasts", ORIGINAL),
        ("plain_ratios", FULL, "contrasts", {"factors": "species", "ratio": True}),
        ("few", "mass ~ dose + sex", "means", {"factors": "dose"}),
        ("eta", FULL, "anova", {}),
    ],
)
def test_least_squares_agrees_with_r(name, formula, method, given):
    agrees(getattr(lineal.ols(formula, D), method)(**given), name, rel=2e-6)


def test_a_trend_of_labels_takes_them_as_equally_spaced():
    fit = lineal.ols("mass ~ step + sex", D.with_columns(step="d" + pl.col("dose").cast(str)))
    agrees(table := fit.contrasts("step", trend=True), "trend")
    assert "in the order d0, d1, d2 and d8" in str(table)


def test_odds_and_risk_ratios():
    fit = lineal.glm("heavy ~ sex + depth + island", D, family="binomial")
    agrees(fit.contrasts("sex", ratio="odds"), "odds", 1e-5)
    agrees(fit.contrasts("sex", ratio=True), "risks", 1e-5)


def dunnett_agrees(table, name, rel):
    """emmeans integrates at random, to about three decimals."""
    agrees(table, name, rel, ["estimate", "std_error"])
    assert table["p_value"].to_list() == approx(R[name]["p_value"], abs=2e-3)
    assert ((table["conf_low"] - pl.Series(R[name]["conf_low"])) / table["std_error"]).abs().max() < 0.02


def test_against_a_control():
    table = lineal.ols(FULL, D).contrasts("species", by="sex", against="Chinstrap")
    dunnett_agrees(table, "control", 1e-7)
    assert table["contrast"].to_list() == ["Adelie - Chinstrap", "Gentoo - Chinstrap"] * 2
    assert "each set of 2 contrasts by Dunnett's" in str(table)
    assert "held at their means: flipper" in str(table)


def test_against_a_control_in_repeated_measures():
    fit = lineal.gls("y ~ arm*visit + us(visit | subject)", R["trial"], df="satterthwaite")
    dunnett_agrees(fit.contrasts("arm", by="visit", against="control"), "arms", 2e-3)
    dunnett_agrees(fit.contrasts("visit", against="v1"), "visits", 2e-3)


def test_dunnetts_distribution():
    """His table of 1964 has 2.54 for 3 treatments and 20 df. Other correlations are checked by drawing."""
    assert LargestT(0.5 + 0.5 * np.eye(3)).quantile(0.95, 20) == approx(2.54, abs=0.005)
    assert LargestT(np.eye(4)).p_value(5, np.inf) == approx(1 - (1 - 2 * stats.norm.sf(5)) ** 4, rel=1e-6)
    correlation = (-0.85) ** np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    draws = np.random.default_rng(1).multivariate_normal(np.zeros(6), correlation, 400_000)
    beyond = np.abs(draws).max(axis=1) > LargestT(correlation).quantile(0.95, np.inf)
    assert beyond.mean() == approx(0.05, abs=0.0015)


def test_terms_within_levels():
    table = lineal.ols("mass ~ species*sex*depth", D).anova(by="sex")
    assert table["term"].to_list() == ["species", "depth", "species:depth"] * 2
    assert table["df"].to_list() == R["within"]["df"]
    assert table["statistic"].to_list() == approx(R["within"]["statistic"], abs=6e-4)  # emmeans rounds them.


def test_within_levels_an_empty_cell_lowers_the_df_and_a_curve_keeps_its_own():
    holed = D.filter((pl.col("species") != "Adelie") | (pl.col("sex") != "male"))
    assert lineal.ols("mass ~ species*sex + ns(depth, 3)", holed).anova(by="sex")["df"].to_list() == [2, 3, 1, 3]


def test_standardised_slopes():
    fit = lineal.ols("mass ~ species + sex + flipper + depth + species:sex + species:flipper", D)
    table = fit.tidy(standardize=True)
    assert table["estimate"][0] is None
    for column, values in R["standardised"].items():
        assert table[column][1:].to_list() == approx(values)
    assert pickle.loads(pickle.dumps(fit)).tidy(standardize=True, data=D)["estimate"].equals(table["estimate"])


def test_standardised_slopes_of_sparse_columns_and_through_a_link():
    data = D.with_columns(g=pl.int_range(pl.len()).mod(12).cast(str))
    fit = lineal.glm("heavy ~ depth + g", data, family="binomial")
    ratios = dict(zip(fit.terms, fit.tidy(standardize=True)["estimate"] / fit.tidy()["estimate"], strict=True))
    assert (ratios["depth"], ratios["g[7]"]) == approx((data["depth"].std(), (data["g"] == "7").std()))


def test_slopes_in_original_units_and_several_responses():
    fit = lineal.ols(LOGGED, D)
    expected = fit.coef["depth"] * np.exp(fit.predict()["prediction"].to_numpy()).mean()
    assert fit.slopes("depth", scale="original")["estimate"].item() == approx(expected)
    both = lineal.ols("log(mass) + sqrt(mass) ~ species + sex + depth", D).contrasts(**ORIGINAL)
    assert both["estimate"].to_list() == approx(R["ratios"]["estimate"] + R["root_ratios"]["estimate"])


@pytest.mark.parametrize(("interval", "noise"), [("prediction", 1), ("confidence", 0)])
def test_a_line_inverts_to_fiellers_interval(interval, noise):
    x, y = D["flipper"].to_numpy(), D["mass"].to_numpy()
    (b, a), n, sxx = np.polyfit(x, y, 1), len(x), x.var() * len(x)
    k = stats.t.ppf(0.975, n - 2) ** 2 * np.square(y - a - b * x).sum() / (n - 2)
    table = lineal.ols("mass ~ flipper", D).invert([4000, 9000], interval)
    for row in table.iter_rows(named=True):
        gap = row["y"] - y.mean()
        limits = x.mean() + np.sort(np.roots([b**2 - k / sxx, -2 * b * gap, gap**2 - k * (noise + 1 / n)]))
        assert [row["estimate"], row["conf_low"], row["conf_high"]] == approx([(row["y"] - a) / b, *limits], rel=1e-9)
    assert table["status"].to_list() == ["ok", "outside the data"]


def test_inverting_curves_and_flat_lines():
    x = np.linspace(-3, 3, 40)
    noise = np.random.default_rng(0).normal(0, 0.01, 40)
    table = lineal.ols("y ~ x + x^2", {"x": x, "y": x**2 + noise}).invert([4, -5])
    assert table["estimate"].to_list() == [approx(-2, abs=0.01), approx(2, abs=0.01), None]
    flat = lineal.ols("y ~ x", {"x": x, "y": np.cos(3 * x) + noise})
    assert flat.invert([0, 5]).select("conf_low", "conf_high").rows() == [(-np.inf, np.inf)] * 2
    power = lineal.ols("log(y) ~ log(x)", {"x": np.exp(x), "y": np.exp(2 * x + noise)})
    assert power.invert([9, 1e-4], scale="original")["estimate"].to_list() == approx([3, 0.01], rel=0.01)


def test_a_spline_keeps_the_limit_that_its_band_gives():
    fit = lineal.ols("mass ~ bs(flipper, 5)", D)
    limit = fit.invert(4000)["conf_high"].item()
    assert fit.predict({"flipper": [limit]}, interval="prediction")["lower"].item() == approx(4000)


def test_an_ed50():
    fit = lineal.glm("heavy ~ flipper + sex", D, family="binomial")
    expected = -(fit.coef["Intercept"] + fit.coef["sex[male]"]) / fit.coef["flipper"]
    row = fit.invert(0.5, at={"sex": "male"}).row(0, named=True)
    assert row["estimate"] == approx(expected)
    assert fit.test(f"Intercept + sex[male] + {row['conf_low']!r} * flipper")["p_value"].item() == approx(0.05)


def test_a_divisor_that_may_be_zero_gets_a_warning():
    with pytest.warns(lineal.LinealWarning, match="may be zero"):
        lineal.ols("mass ~ species", D).test("species[Gentoo] / species[Chinstrap]")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"against": "Gento"}, "no level 'Gento'.*Gentoo"),
        ({"custom": {"a": [1, -1]}}, "a weight for each"),
        ({"custom": {"a": {"Gentoo": "1"}}}, "must be numbers"),
        ({"against": "Gentoo", "adjust": "tukey"}, "for all pairs"),
        ({"interaction": True}, "two or more factors"),
        ({"ratio": "odds"}, "between 0 and 1"),
        ({"slope": "sex"}, "is a factor"),
    ],
)
def test_bad_contrasts_are_named(given, message):
    with pytest.raises(LinealError, match=message):
        lineal.ols(FULL, D).contrasts("species", **given)


def test_absorbed_effects_allow_only_what_they_cancel_from():
    for formula, given in (("sqrt(mass)", ORIGINAL), ("mass", {"factors": "species", "ratio": True})):
        with pytest.raises(LinealError, match="absorbed"):
            lineal.ols(f"{formula} ~ species | sex", D).contrasts(**given)


def test_a_result_as_a_table_for_a_paper():
    fit = lineal.ols(LOGGED, D)
    made = lineal.table(fit.contrasts(**ORIGINAL), decimals=2, stars={"+": 0.1, "*": 0.05}, labels={"contrast": "Pair"})
    assert f"{R['ratios']['estimate'][1]:.2f}*" in made.text()
    assert all(words in made.latex() for words in ("Pair", "Std. error", "geometric means", "Tukey", "<0.001"))
    slopes = {"All": fit.slopes(), "Log": lineal.ols("log(mass) ~ depth", D).slopes()}
    assert "sex, male - female" in lineal.table(slopes).text()
    assert "* p < 0.1, ** p < 0.05" in lineal.table(fit, stars=[0.05, 0.1]).text()


def test_from_the_command(capsys, tmp_path):
    D.write_csv(path := tmp_path / "d.csv")
    fit = ["fit", str(path), FULL, "--contrasts", "species", "--within", "sex"]
    main(
        [
            *fit,
            "--custom",
            "own",
            "Adelie=1/2",
            "Chinstrap=0.5",
            "Gentoo=-1",
            "--anova",
            "--standardized",
            "--format",
            "json",
        ]
    )
    document = json.loads(capsys.readouterr().out)
    assert [row["estimate"] for row in document["contrasts"]] == approx(R["custom"]["estimate"])
    assert document["anova"][0]["sex"] == "female"
    main([*fit, "--control", "Chinstrap", "--output", str(tmp_path / "c.csv")])
    main(["table", str(tmp_path / "c.csv"), "--decimals", "1"])
    assert f"{R['control']['estimate'][0]:,.1f}" in capsys.readouterr().out
    main(["fit", str(path), "mass ~ flipper + sex", "--invert", "4000", "--at", "sex=male"])
    assert "prediction band" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["robust", "quantile", "ridge", "bayes"])
def test_other_models_standardise_their_slopes(model):
    fit = getattr(lineal, model)("mass ~ flipper", D)
    expected = fit.coef["flipper"] * D["flipper"].std() / D["mass"].std()
    assert fit.tidy(standardize=True)["estimate"][1] == approx(expected)
