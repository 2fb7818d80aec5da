"""test(), anova() and comparisons of fits, against R (tests/recorded/tests.R) and direct formulas."""

import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same
from factorial import DATA, FULL, HOLED, R, assert_recorded, fitted

import lineal


@pytest.mark.parametrize("type", [1, 2, 3])
def test_anova_matches_r(type):
    assert_recorded(fitted().anova(type), f"anova{type}")


@pytest.mark.parametrize("type", [1, 2])
def test_anova_with_an_empty_cell_matches_r(type):
    assert_recorded(lineal.ols("y ~ g*h + x", HOLED).anova(type), f"gap{type}")


@pytest.mark.parametrize("data", [DATA, HOLED], ids=["full", "holed"])
@pytest.mark.parametrize("type", [1, 2, 3])
def test_anova_does_not_depend_on_coding_or_units(data, type):
    want = fitted(data=data).anova(type).drop("term")
    recoded = data.with_columns(pl.col("g").replace("east", "zzz"), pl.col("h").replace("q", "a"), pl.col("x") * 1e-9)
    assert_same(fitted(data=recoded).anova(type).drop("term"), want, 1e-7)
    if type > 1:
        assert_same(fitted(FULL + " - 1", data).anova(type).drop("term"), want, 1e-7)


def test_type_3_with_an_empty_cell_is_that_of_sas():
    """With cell (r, v) empty, b's type 3 hypothesis compares u with v over the levels of a that have both."""
    data = pl.read_csv(TESTS / "data" / "hard_anova_empty_cell.csv")
    cells = lineal.ols("y ~ 0 + a:b", data).test("a[p]:b[u] + a[q]:b[u] = a[p]:b[v] + a[q]:b[v]")
    got = lineal.ols("y ~ a*b", data).anova(3)
    assert got["df"].to_list() == [2, 1, 1]
    assert_close(got["statistic"][1], cells["statistic"][0])


def test_anova_keeps_its_digits_far_from_the_origin():
    formula = "y ~ x + x^2 + x^3 + g + g:x"
    data = DATA.with_columns((pl.col("x") * 1000).round())
    assert_same(fitted(formula, data.with_columns(pl.col("x") + 1e7)).anova(1), fitted(formula, data).anova(1), 1e-6)


def test_a_term_that_others_give_has_no_test():
    with pytest.warns(lineal.LinealWarning, match="No test for x, z and I"):
        got = fitted("y ~ x + z + I(x + z) + v").anova()
    assert got["df"].to_list() == [0, 0, 0, 1]
    assert_close(got["statistic"][3], fitted("y ~ x + z + v").tidy()["statistic"][3] ** 2)


def test_several_responses_and_no_terms():
    both = fitted("y + y2 ~ x + g").anova()
    assert_same(both.filter(response="y2").drop("response"), fitted("y2 ~ x + g").anova())
    assert fitted("y ~ 1").anova(3).height == 0


def test_hypotheses_match_r():
    fit = fitted()
    assert_recorded(fit.test("2*x - z = 1"), "one")
    for text in ("h[q] = h[r], Intercept + x/2 = 2", ["h[q] - h[r]", "(2*Intercept + `x`) == 4", "h[r] = h[q]"]):
        assert_recorded(fit.test(text), "two")
    assert_close(fit.test("2*x - z = 1")["estimate"], 2 * fit.coef["x"] - fit.coef["z"] - 1)


def test_names_with_symbols_and_whole_terms():
    fit = fitted("y ~ poly(x, 2) + I(z - 1) + v^2 + g", DATA)
    for term, statistic in fit.tidy().select("term", "statistic").rows():
        assert_close(fit.test(f"{term.replace(' ', '')} = 0")["statistic"], statistic**2)
    for term, statistic in fit.anova().select("term", "statistic").rows():
        assert_close(fit.test(term)["statistic"], statistic)
    assert_close(fit.test("poly(x, 2)[1] = poly(x, 2)[2] = 0")["statistic"], fit.anova()["statistic"][0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xx = 0", "no coefficient 'xx'. Did you mean 'x'"),
        ("g[wst] = 0", r"no coefficient 'g\[wst\]'"),
        ("exp(x, z)", "not a hypothesis"),
        ("x > 0", "not a hypothesis"),
        ("x / 0 = 1", "no finite value"),
        ("x =", "not a hypothesis"),
        ("x = 0, x = 1", "contradict"),
        ("x = x", "says nothing"),
        ("g = 1", "can only be set to 0"),
        ("", "empty"),
        ("I(x + z) = 0", "cannot be estimated"),
        (3, "is text"),
    ],
)
def test_bad_hypotheses_are_named(text, message):
    with pytest.raises(lineal.LinealError, match=message):
        fitted("y ~ x + z + g + I(x + z)").test(text)


def test_comparisons_match_r():
    small, middle, large = fitted("y ~ x"), fitted("y ~ x + g"), fitted(data=DATA.reverse())
    assert_close(lineal.anova(large, small, middle)["statistic"][1:], R["compared"])
    assert_close(lineal.anova([small, large], test="LR").select("statistic", "p_value").row(1), R["ratio"], 1e-8)


def test_nesting_is_judged_by_the_columns():
    assert_close(
        lineal.anova(fitted("y ~ x"), fitted("y ~ poly(x, 2)"))["statistic"][1],
        fitted("y ~ x + x^2").anova()["statistic"][1],
    )
    assert_close(
        lineal.anova(fitted("y ~ offset(x)"), fitted("y ~ x"))["statistic"][1],
        fitted("y ~ x").test("x = 1")["statistic"][0],
    )
    for other in ("y ~ log(z)", "y ~ v"):
        with pytest.warns(lineal.LinealWarning, match="not a special case"):
            assert lineal.anova(fitted(other), fitted("y ~ poly(z, 2)"))["p_value"].null_count() == 2


def test_fits_to_other_rows_are_refused():
    small = fitted("y ~ x", DATA.head(200))
    for other, message in [
        (fitted("y ~ x + z"), "different rows: 200"),
        (fitted("y ~ x + z", DATA.tail(200)), "different rows, though as many"),
        (fitted("y2 ~ x + z", DATA.head(200)), "different responses"),
        (lineal.ols("y ~ x + z", DATA.head(200)), "different weights"),
    ]:
        with pytest.raises(lineal.LinealError, match=message):
            lineal.anova(small, other)


def test_robust_covariances_match_r():
    fit = fitted(cov="HC3")
    assert_recorded(fit.anova(), "anova2_hc3")
    assert_recorded(fit.test("h[q] = h[r], Intercept + x/2 = 2"), "two_hc3")
    assert_close(lineal.anova(fitted("y ~ x", cov="HC3"), fit)["statistic"][1], R["compared_hc3"])
    with pytest.raises(lineal.LinealError, match="would ignore the robust"):
        lineal.anova(fitted("y ~ x"), fit, test="LR")


def test_more_equations_than_clusters_give_no_test():
    fit = fitted("y ~ x + z + v + h", cluster="g", cov="CR1")
    assert fit.test("x = z = 0")["df_resid"][0] == 2
    with pytest.warns(lineal.LinealWarning, match="singular"):
        assert fit.test("x = z = v = 0")["p_value"][0] is None
