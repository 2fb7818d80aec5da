"""slopes(), means() and contrasts(), against emmeans (tests/recorded/tests.R) and derivatives worked by hand."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same
from factorial import DATA, HOLED, R, assert_recorded, fitted

import lineal
from lineal.inference.averages import Averages
from lineal.numerics.studentised_range import range_p_value

CURVED = "y ~ poly(x, 3)*g + log(z) + h + x:v"


def test_means_match_emmeans():
    fit = fitted()
    assert_recorded(fit.means("h"), "means")
    assert_recorded(fit.means("h", by="g"), "means_by")
    assert_recorded(lineal.ols(CURVED, DATA).means("g", at={"x": 2}), "means_at")


def test_a_mean_over_an_empty_cell_is_null():
    with pytest.warns(lineal.LinealWarning, match="do not determine 1 row"):
        got = lineal.ols("y ~ g*h + x", HOLED).means("h")
    assert got["estimate"].is_null().to_list() == [False, True, False]
    assert_recorded(got, "means_gap")


def test_contrasts_match_emmeans():
    """R's ptukey is good to about 1e-8, and its qtukey to 1e-4."""
    fit = fitted()
    assert fit.contrasts("g")["contrast"].to_list() == ["east - north", "east - west", "north - west"]
    assert_recorded(fit.contrasts("g"), "pairs", 1e-5, 1e-8)
    assert_recorded(fit.contrasts("h", by="g"), "pairs_by", 1e-5, 1e-8)
    assert_recorded(fit.contrasts("g", adjust="holm"), "pairs_holm")


def test_the_studentised_range():
    from scipy.stats import studentized_range

    cases = [(3.5, 3, 2), (1, 10, 5), (5, 4, 30), (6, 50, 200)]
    got = [range_p_value(*each) for each in cases]
    assert_close(got, R["tukey"], 1e-3)
    assert_close(got, [studentized_range.sf(*each) for each in cases], 1e-8)


def test_slopes_match_r():
    assert_recorded(fitted("y ~ x*g + g*h + z").slopes("x", by="g"), "trends")
    fit = lineal.ols(CURVED, DATA)
    assert_close(fit.slopes("x").select("estimate", "std_error").row(0), R["slope"], 1e-8)
    assert_close(fit.slopes("x", by="h").select("estimate", "std_error").rows(), R["slope_by"], 1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_slopes_through_functions_and_offsets(unit):
    data = DATA.with_columns(z=(pl.col("z") / 60) ** 8 * unit)
    fit, z, v = lineal.ols("y ~ log(z)*v + sqrt(z) + offset(2*log(z))", data), data["z"], data["v"]
    b = fit.coef
    want = ((b["log(z)"] + 2 + b["log(z):v"] * v) / z + b["sqrt(z)"] / 2 / z.sqrt()).mean()
    assert_close(fit.slopes("z")["estimate"], want, 1e-8)


def test_slopes_through_a_basis_and_far_from_the_origin():
    fit = lineal.ols("y ~ ns(x, 4)*g + bs(v, 5)", DATA)
    for name in ("x", "v"):
        up, down = (fit.predict(DATA.with_columns(pl.col(name) + h))["prediction"] for h in (1e-5, -1e-5))
        assert_close(fit.slopes(name)["estimate"], (up - down).mean() / 2e-5, 1e-6)
    near, far = (lineal.ols("y ~ x + x^2 + x^3", DATA.with_columns(pl.col("x") + by)) for by in (0, 2000))
    assert_same(far.slopes("x"), near.slopes("x"), 1e-7)


def test_factors_and_settings():
    fit = fitted()
    east, west = (fit.predict(DATA.with_columns(g=pl.lit(g)))["prediction"].mean() for g in ("east", "west"))
    assert_close(fit.slopes("g").filter(contrast="west - east")["estimate"], west - east)
    assert_close(fit.means("g", over="rows")["estimate"][::2], [east, west])
    assert fit.slopes()["term"].to_list() == ["g", "g", "h", "h", "x", "z"]
    square = fitted("y ~ x + x^2")
    want = square.test("x + 6*x^2").select("estimate", "std_error")
    assert_same(square.slopes("x", at={"x": [1, 3]}).filter(x=3).select(want.columns), want)
    coded = fitted("y ~ factor(site) + x")
    assert_close(coded.contrasts("site")["estimate"][0], -coded.tidy()["estimate"][1])
    assert coded.means().height == 1


def test_counts_saved_models_and_absorbing(tmp_path):
    counted, repeated = lineal.ols(CURVED, DATA, counts="k"), DATA[np.repeat(np.arange(DATA.height), DATA["k"])]
    assert_same(counted.slopes("x"), lineal.ols(CURVED, repeated).slopes("x"), 1e-7)
    counted.save(tmp_path / "m.json")
    assert_same(lineal.load(tmp_path / "m.json").means("g", data=DATA), counted.means("g"))
    absorbed, dummies = lineal.ols("y ~ g*x | site", DATA), lineal.ols("y ~ g*x + factor(site)", DATA)
    assert_same(absorbed.contrasts("g"), dummies.contrasts("g"), 1e-7)
    assert_same(absorbed.slopes("x"), dummies.slopes("x"), 1e-7)
    for type in (2, 3):
        assert_same(absorbed.anova(type), dummies.anova(type).filter(pl.col("term") != "factor(site)"), 1e-7)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.slopes("xx"), "Did you mean 'x'"),
        (lambda fit: fit.slopes("v"), "no slope where"),
        (lambda fit: fit.slopes("site"), "floor.site. has no slope in row 1"),
        (lambda fit: fit.slopes("x", by="gg"), "no column 'gg'"),
        (lambda fit: fit.means("x", at={"g": "wst"}), "no level 'wst'"),
        (lambda fit: fit.means("g", at={"x": "abc"}), "not a number"),
        (lambda fit: fit.means("g", at={"x": -1}), r"log\(x\) is undefined"),
        (lambda fit: fit.contrasts("x"), "two or more levels"),
        (lambda fit: fit.contrasts("g", adjust="sidak"), "adjust must be"),
    ],
)
def test_bad_questions_are_named(ask, message):
    with pytest.raises(lineal.LinealError, match=message):
        ask(fitted("y ~ log(x) + g + I(v > 0) + floor(site)", DATA.filter(pl.col("x") > 0)))


def test_slopes_reads_the_rows_once_for_all_columns(monkeypatch):
    X = np.random.default_rng(0).standard_normal((50, 6))
    fit, passes, average = lineal.ols("y ~ .", lineal.matrix(X[:, 1:], y=X[:, 0])), [], Averages.average
    monkeypatch.setattr(Averages, "average", lambda *given: passes.append(1) or average(*given))
    slopes = np.linalg.lstsq(np.column_stack([X[:, 1:], np.ones(50)]), X[:, 0])[0][:-1]
    assert_close(fit.slopes()["estimate"], slopes)
    assert len(passes) == 1
