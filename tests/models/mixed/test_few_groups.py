"""The intervals and tests that allow for few groups, against dense formulas and exact results for balanced designs."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, dataset
from scipy import optimize, stats

import lineal

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
GROUPS, SIZE = 6, 8


def balanced(sd=1.0, seed=1):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(GROUPS), SIZE)
    y = sd * rng.standard_normal(GROUPS)[g] + rng.standard_normal(len(g))
    return pl.DataFrame({"y": y, "x": rng.standard_normal(len(g)), "w": g % 2, "g": g})


@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_a_groups_mean_allows_for_the_error_of_the_variances(sd):
    data = balanced(sd).slice(5)
    fit, plain = (lineal.mixed("y ~ 1 + (1 | g)", data, inference=each) for each in ("calibrated", "lme4"))
    between, within = fit.variances()["covariance"]
    Z, identity = np.equal.outer(data["g"].to_numpy(), np.arange(GROUPS)) * 1.0, np.eye(len(data))
    inverse = np.linalg.inv(between * Z @ Z.T + within * identity)
    P = inverse - np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
    information = [[np.trace(P @ a @ P @ b) / 2 for a in (Z @ Z.T, identity)] for b in (Z @ Z.T, identity)]
    gradient, sizes = np.array([1, -between / within]) / within, Z.sum(axis=0)
    ratio, ratio_error = between / within, np.sqrt(gradient @ np.linalg.solve(information, gradient))
    slopes = Z.T @ (data["y"].to_numpy() - fit.coef["Intercept"]) / (1 + sizes * ratio) ** 2  # Of the BLUPs.
    spread = within * ratio_error
    added = [*2 * (slopes * ratio_error) ** 2, stats.truncnorm.mean(-between / spread, np.inf) * spread]
    got, before = (each.predict({"g": np.arange(GROUPS + 1)}, "confidence")["std_error"] for each in (fit, plain))
    assert_close(got**2 - before**2, added, 1e-7)


def test_a_reml_fit_is_profiled_by_reml():
    data = balanced()
    y = data["y"].to_numpy().reshape(GROUPS, SIZE)
    squares = np.array([SIZE * GROUPS * y.mean(axis=1).var(), SIZE * y.var(axis=1).sum()])
    df = np.array([GROUPS - 1, GROUPS * (SIZE - 1)])

    def deviance(expected):
        return df @ np.log(expected) + (squares / expected).sum()

    def excess(sd):
        best = optimize.minimize_scalar(lambda v: deviance(np.array([v + SIZE * sd**2, v])), bounds=(0.1, 10))
        return best.fun - deviance(squares / df) - stats.chi2.ppf(0.95, 1)

    row = lineal.mixed("y ~ 1 + (1 | g)", data).variances("profile").row(0, named=True)
    ends = [optimize.brentq(excess, row["sd_or_correlation"], far) for far in (0, 20)]
    assert_close([row["conf_low"], row["conf_high"]], ends, 1e-5)


@pytest.mark.parametrize("reml", [True, False])
def test_fixed_terms_are_compared_by_the_exact_f_test(reml):
    data = balanced()
    fits = [lineal.mixed(f"y ~ {fixed} + (1 | g)", data, reml=reml) for fixed in ("1", "w")]
    means = data["y"].to_numpy().reshape(GROUPS, SIZE).mean(axis=1)
    want, got = stats.f_oneway(means[::2], means[1::2]), lineal.anova(fits).row(1, named=True)
    assert got["test"] == "F"
    assert_close([got["statistic"], got["df_resid"], got["p_value"]], [want.statistic, GROUPS - 2, want.pvalue], 1e-5)


def test_each_pair_of_fits_has_the_test_that_suits_it():
    data = dataset("lme4", "sleepstudy").head(70)
    terms = ["1 + (1 | Subject)", "Days + (1 | Subject)", "Days + (Days | Subject)", "poly(Days, 2) + (Days | Subject)"]
    fits = [lineal.ols("Reaction ~ 1", data), *(lineal.mixed(f"Reaction ~ {each}", data) for each in terms)]
    got, plain = lineal.anova(fits), lineal.anova(fits, test="LR")
    assert got["test"].to_list() == [None, "RLR, exact", "F", "RLR, χ² mixture", "LR"]
    ratios = plain["statistic"].to_numpy()
    assert_close(plain["p_value"][1:], stats.chi2.sf(ratios[1:], [1, 1, 2, 1]))
    restricted = 2 * (fits[3].glance()["loglik"] - fits[2].glance()["loglik"]).item()
    assert_close(got["p_value"][[3, 4]], [stats.chi2.sf(restricted, [1, 2]).mean(), stats.chi2.sf(ratios[4], 1)])


@pytest.mark.parametrize("sd", [0.8, 1.0, 1.5])
def test_one_variance_of_a_balanced_design_has_the_f_tests_p_value(sd):
    data = balanced(sd)
    got = lineal.anova(lineal.ols("y ~ 1", data), lineal.mixed("y ~ 1 + (1 | g)", data, reml=False))["p_value"][1]
    want = stats.f_oneway(*data["y"].to_numpy().reshape(GROUPS, SIZE)).pvalue
    assert_close(got, want, 0.05 if want > 0.01 else 0.3)


def test_a_variance_beside_a_large_one_has_nearly_the_f_tests_p_value():
    data = balanced(5).with_columns(h=np.tile(np.arange(SIZE), GROUPS))
    data = data.with_columns(y=pl.col("y") + 0.2 * pl.col("h"))
    fits = [lineal.mixed(f"y ~ 1 + (1 | g){more}", data) for more in ("", " + (1 | h)")]
    y = data["y"].to_numpy().reshape(GROUPS, SIZE)
    df = (GROUPS - 1) * (SIZE - 1)
    f = GROUPS * y.mean(0).var(ddof=1) / (np.square(y - y.mean(0) - y.mean(1)[:, None] + y.mean()).sum() / df)
    assert_close(lineal.anova(fits)["p_value"][1], stats.f.sf(f, SIZE - 1, df), 0.15)


def test_a_variance_of_zero_has_a_p_value_of_one():
    data = dataset("lme4", "Dyestuff2")
    fits = lineal.ols("Yield ~ 1", data), lineal.mixed("Yield ~ 1 + (1 | Batch)", data)
    assert lineal.anova(fits)["p_value"][1] == 1


def test_type_2_is_cars_and_sums_of_squares_match_their_tests():
    data, formula = dataset("datasets", "ChickWeight"), "weight ~ factor(Diet)*Time + (Time | Chick)"
    from_car = [5.201, 314.075, 5.694]  # Anova(lmer(...), test = "F")
    assert_close(lineal.mixed(formula, data, df="kenward-roger").anova()["statistic"], from_car, 1e-3)
    fit = lineal.mixed(formula, data)
    for table in map(fit.anova, (1, 2, 3)):
        assert_close(table["sum_sq"] / table["df"] / fit.glance()["sigma"].item() ** 2, table["statistic"])
