"""Generalised linear models against statsmodels, SciPy and dense formulas."""

import warnings

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import assert_close, assert_same
from scipy import optimize, stats
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import roc_auc_score

import lineal
from lineal.cli.main import main
from lineal.inference.held_out import Ranking
from lineal.report.words import readings
from lineal.sklearn import GLM

N = 300
LINKS, FAMILIES = sm.families.links, sm.families


def table(n=N, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.uniform(size=n), rng.integers(3, size=n)
    eta, trials = 0.4 * x - 0.5 * z + 0.3 * g, rng.integers(1, 9, n)
    chance, mean = 1 / (1 + np.exp(-eta)), np.exp(eta + 0.5)
    columns = {"x": x, "z": z, "g": np.array(list("abc"))[g], "w": rng.uniform(0.5, 2, n), "trials": trials}
    columns |= {"yes": rng.binomial(1, chance), "wins": rng.binomial(trials, chance), "count": rng.poisson(mean)}
    columns |= {"spread": rng.negative_binomial(2, 2 / (2 + mean)), "amount": rng.gamma(5, mean / 5)}
    return pl.DataFrame(columns | {"a": rng.integers(25, size=n), "b": rng.integers(6, size=n)})


def matrix(rows, x=None, g=None):
    x = rows["x"].to_numpy() if x is None else x
    g = rows["g"].to_numpy() if g is None else np.full(len(rows), g)
    return np.column_stack([np.ones(len(rows)), x, rows["z"], g == "b", g == "c"]).astype(float)


def peer(y, X, family, **settings):
    # From its own start, statsmodels would go to negative means under the inverse link.
    start = np.eye(1, X.shape[1])[0] * 0.3 if isinstance(family.link, LINKS.InversePower) else None
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(np.asarray(y, float), X, family, **settings)
        return model.fit(start, tol=1e-13, tol_criterion="params", maxiter=300)


@pytest.mark.parametrize(
    ("response", "options", "family"),
    [
        ("yes", {"family": "binomial", "link": "cloglog"}, FAMILIES.Binomial(LINKS.CLogLog())),
        ("yes", {"family": "binomial", "link": "probit"}, FAMILIES.Binomial(LINKS.Probit())),
        ("count", {"family": "poisson", "link": "sqrt", "cov": "classical"}, FAMILIES.Poisson(LINKS.Sqrt())),
        ("amount", {"family": "gamma"}, FAMILIES.Gamma(LINKS.Log())),
        ("amount", {"family": "gamma", "link": "inverse"}, FAMILIES.Gamma()),
        ("amount", {"family": "inverse_gaussian"}, FAMILIES.InverseGaussian(LINKS.Log())),
        ("amount", {"family": "gaussian", "link": "log"}, FAMILIES.Gaussian(LINKS.Log())),
        ("spread", {"family": "tweedie", "power": 1.4}, FAMILIES.Tweedie(var_power=1.4)),
    ],
)
def test_each_family_agrees_with_statsmodels(response, options, family):
    rows = table()
    fit = lineal.glm(f"{response} ~ x + z + g + offset(w/20)", rows, weights="w", **options)
    w = rows["w"].to_numpy()
    want = peer(rows[response], matrix(rows), family, var_weights=w, offset=w / 20)
    null = peer(rows[response], np.ones((N, 1)), family, var_weights=w, offset=w / 20)
    assert_close(fit.tidy()["estimate"], want.params, 1e-7)
    assert_close(fit.tidy()["std_error"], want.bse, 1e-7)
    assert_close(fit.glance()["deviance", "null_deviance"].row(0), [want.deviance, null.deviance], 1e-8)
    assert_close(fit.augment()["deviance_residual"], want.resid_deviance, 1e-5, 1e-7)


def test_theta_maximises_the_likelihood():
    rows = table()
    fit = lineal.glm("spread ~ x + z + g", rows, family="negative_binomial")
    want = sm.NegativeBinomial(rows["spread"].to_numpy(), matrix(rows)).fit(method="newton", disp=0, tol=1e-12)
    assert_close([*fit.coef.values(), 1 / fit.glance()["theta"][0]], want.params, 1e-6)
    assert_close(fit.glance()["loglik"], [want.llf])
    assert "theta is infinite" in lineal.glm("wins ~ x + trials", rows, family="negative_binomial").notices[0]


def test_theta_is_found_where_a_far_row_has_a_huge_mean():
    rows = table(3000).select("spread", "x")
    rows = pl.concat([rows, pl.DataFrame({"spread": [5], "x": [150.0]})])
    fit = lineal.glm("spread ~ x", rows, family="negative_binomial")
    (a, b), theta, (y, x) = fit.coef.values(), fit.glance()["theta"][0], rows.to_numpy().T
    score = (y - np.exp(a + b * x)) / (1 + np.exp(a + b * x) / theta)
    assert a + b * 150 > 40
    assert np.abs([score.sum(), score @ x]).max() < 1e-5


def test_the_intercept_beside_a_large_factor():
    rows = table()
    X = np.column_stack([np.ones(N), rows["x"], np.eye(25)[rows["a"]][:, 1:]])
    got, want = (
        lineal.glm("amount ~ x + factor(a)", rows, family="gamma"),
        peer(rows["amount"], X, FAMILIES.Gamma(LINKS.Log())),
    )
    assert_close(got.tidy()["estimate", "std_error"], np.column_stack([want.params, want.bse]), 1e-7)


def test_a_binomial_response_may_be_held_in_any_way(tmp_path):
    rows = table().with_columns(said=pl.col("yes").replace_strict({0: "no", 1: "yes"}), flag=pl.col("yes") == 1)
    rows.write_csv(tmp_path / "rows.csv")
    want = lineal.glm("yes ~ x + g", rows, family="binomial")
    for response, data in (("said", rows), ("flag", rows), ("said", tmp_path / "rows.csv"), ("said", rows.to_pandas())):
        assert_same(lineal.glm(f"{response} ~ x + g", data, family="binomial").tidy(), want.tidy())
    reversed_levels = lineal.glm("said ~ x + g", rows.cast({"said": pl.Enum(["yes", "no"])}), family="binomial")
    assert_close(reversed_levels.tidy()["estimate"], -want.tidy()["estimate"])
    assert "the event is said = 'no'" in str(reversed_levels)
    pair = lineal.glm("cbind(wins, trials - wins) ~ x | b", rows, family="binomial", cov="classical")
    share = lineal.glm("I(wins/trials) ~ x + factor(b)", rows, family="binomial", weights="trials", cov="classical")
    assert_same(pair.tidy(), share.tidy()[1], 1e-7)
    assert_close(pair.glance()["loglik"], share.glance()["loglik"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("count ~ x", {}, "Give family="),
        ("x ~ z", {"family": "poisson"}, "x is -0.132105 in row 2, but a poisson response must be 0 or more"),
        ("count ~ x", {"family": "gamma"}, "count is 0 in row"),
        ("cbind(wins, 3 - wins) ~ x", {"family": "binomial"}, "must be 0 or more, but one is -"),
        ("wins + trials ~ x", {"family": "binomial"}, "takes one response"),
        ("g ~ x", {"family": "binomial"}, "g has 3 levels"),
        ("yes ~ x + (1 | g)", {"family": "binomial"}, "random term"),
        ("count ~ x", {"family": "poisson", "link": "logit"}, "takes the links"),
        ("(x > 0) ~ x + z", {"family": "binomial"}, "Complete separation"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.glm(formula, table(), **options)


@pytest.mark.parametrize("family", ["gamma", "poisson", "inverse_gaussian"])
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_units_of_the_response_do_not_matter(family, unit):
    fits = [lineal.glm(f"I(amount * {c} * 1.1) ~ x + g", table(), family=family, cov="HC1") for c in (1, unit)]
    assert_same(fits[1].tidy()[1:], fits[0].tidy()[1:], 1e-7)


@pytest.mark.parametrize(("response", "family"), [("yes", "binomial"), ("count", "poisson")])
@pytest.mark.parametrize(("level", "lost"), [("c", ["g[c]"]), ("a", ["Intercept", "g[b]", "g[c]"])])
def test_separated_coefficients_are_null_and_named(response, family, level, lost):
    rows = table().with_columns(pl.col(response) * (pl.col("g") != level))
    fit = lineal.glm(f"{response} ~ x + g", rows, family=family, cov="classical")
    rest = lineal.glm(f"{response} ~ x + g", rows.filter(pl.col("g") != level), family=family, cov="classical")
    assert [term for term, estimate in fit.coef.items() if estimate is None] == lost
    assert all(term in fit.notices[0] for term in ("Separation", *lost))
    assert_same(fit.tidy()[1], rest.tidy()[1])
    assert_same(fit.predict(rows.filter(g="b")).drop("status"), rest.predict(rows.filter(g="b")).drop("status"))
    without = lineal.glm(f"{response} ~ x", rows, family=family).glance()["deviance"][0]
    assert_close(fit.anova()["statistic"][1], without - rest.glance()["deviance"][0], 1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_what_a_linear_programme_finds(link):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = np.column_stack([np.ones(20), rng.normal(size=20).round(seed % 3), rng.integers(2, size=(20, 2))])
        y = rng.binomial(1, 1 / (1 + np.exp(-X @ [-1, 2, 2, 0])))
        signed = X * (2 * y - 1)[:, None]
        most = optimize.linprog(
            np.append(np.zeros(4), -np.ones(20)), np.hstack([-signed, np.eye(20)]), np.zeros(20),
            bounds=[(None, None)] * 4 + [(0, 1)] * 20,
        )  # fmt: skip
        rows = {"y": y, "a": X[:, 1], "b": X[:, 2], "c": X[:, 3]}
        if (separated := round(-most.fun)) == 20:
            with pytest.raises(lineal.LinealError, match="Complete separation"):
                lineal.glm("y ~ .", rows, family="binomial", link=link)
        else:
            assert lineal.glm("y ~ .", rows, family="binomial", link=link).estimate.n == 20 - separated


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "poisson"), ("yes", "binomial"), ("amount", "gamma"), ("spread", "negative_binomial")],
)
def test_absorbing_gives_the_fit_with_dummies(response, family):
    rows = table()
    if family != "gamma":  # One level has no finite effect, and `rare` has no finite coefficient.
        rows = rows.with_columns(pl.col(response) * (pl.col("a") != 3))
    rare = (pl.col(response) == 0) & (pl.col("z") > 0.8)
    rows = rows.with_columns(rare=rare.cast(float))
    got = lineal.glm(f"{response} ~ x + z + rare | a + b", rows, family=family, cov="HC0")
    want = lineal.glm(f"{response} ~ x + z + rare + factor(a) + factor(b)", rows, family=family, cov="HC0")
    assert_same(got.tidy(), want.tidy()[1:4], 1e-6)
    assert_close(got.predict(rows)["prediction"], want.predict(rows)["prediction"], 1e-6)
    assert_close(got.glance()["deviance"], want.glance()["deviance"], 1e-7)


@pytest.mark.parametrize("formula", ["yes ~ x + z + factor(a)", "count ~ x + z + offset(w)", "count ~ x + z | a + b"])
def test_the_methods_for_many_rows_reach_the_same_optimum(formula, monkeypatch):
    rows, family = table(6000), "binomial" if formula.startswith("yes") else "poisson"
    want = lineal.glm(formula, rows, family=family)
    for name, value in {"irls.MANY_ROWS": 0, "absorbed_start.MANY_ROWS": 0, "irls._SAMPLE": 1, "irls._RUN": 4}.items():
        monkeypatch.setattr(f"lineal.solvers.{name}", value)
    monkeypatch.setattr("lineal.solvers.irls._HELD", 0)
    monkeypatch.setattr("lineal.solvers.irls._SAMPLE_A_COLUMN", 300)
    assert_same(lineal.glm(formula, rows, family=family).tidy(), want.tidy(), 1e-6, 1e-8)


def test_likelihood_ratios_and_profiles():
    rows, family = table(), FAMILIES.Binomial()
    X, y = matrix(rows), rows["yes"]
    fit, full = lineal.glm("yes ~ x + z + g", rows, family="binomial"), peer(y, X, family).deviance
    drops = [peer(y, np.delete(X, columns, 1), family).deviance - full for columns in ([1], [2], [3, 4])]
    for type in (2, 3):
        assert_close(fit.anova(type)["statistic"], drops, 1e-7)
    assert_close(fit.anova(1)["statistic"], -np.diff([peer(y, X[:, :k], family).deviance for k in (1, 2, 3, 5)]), 1e-7)
    nested = lineal.anova(lineal.glm("yes ~ x + z", rows, family="binomial"), fit)
    assert_close(nested["p_value"][1], stats.chi2.sf(drops[2], 2), 1e-7)
    for j, limits in enumerate(fit.tidy(interval="profile")["conf_low", "conf_high"].rows()):
        rises = [peer(y, np.delete(X, j, 1), family, offset=X[:, j] * limit).deviance - full for limit in limits]
        assert_close(rises, [stats.chi2.ppf(0.95, 1)] * 2, 1e-6)


def test_margins_are_on_the_scale_of_the_response():
    rows = table()
    fit = lineal.glm("yes ~ x + z + g", rows, family="binomial", link="probit")
    want = peer(rows["yes"], matrix(rows), FAMILIES.Binomial(LINKS.Probit()))

    def delta(function):
        gradient = optimize.approx_fprime(want.params, function, 1e-7)
        return function(want.params), np.sqrt(gradient @ want.cov_params() @ gradient)

    def mean_at(g):
        return lambda beta: stats.norm.cdf(matrix(rows, g=g) @ beta).mean()

    figures = ["estimate", "std_error"]
    slope = delta(lambda beta: stats.norm.pdf(matrix(rows) @ beta).mean() * beta[1])
    assert_close(fit.slopes("x")[figures].row(0), slope, 1e-5)
    assert_close(fit.slopes("g")[figures].row(1), delta(lambda beta: mean_at("c")(beta) - mean_at("a")(beta)), 1e-5)
    assert_close(fit.means("g", over="rows")[figures].row(1), delta(mean_at("b")), 1e-5)
    limits = ["estimate", "conf_low", "conf_high"]
    assert_close(fit.means("g")[limits], stats.norm.cdf(fit.means("g", scale="link")[limits]))
    assert_close(fit.contrasts("g")["estimate"][0], -np.diff(fit.means("g")["estimate"])[0])
    assert_close(fit.slopes("x", scale="link")["estimate"], want.params[1:2], 1e-7)
    assert_close(fit.predict(rows, scale="link")["prediction"], matrix(rows) @ want.params, 1e-6)


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("yes", "binomial"), ("amount", "gamma")])
def test_slopes_with_absorbed_factors_are_those_with_dummies(response, family):
    rows = table().with_columns(fixed=pl.col("b") ** 2)
    got = lineal.glm(f"{response} ~ x*g + fixed | a + b", rows, family=family, cov="classical")
    want = lineal.glm(f"{response} ~ x*g + factor(a) + factor(b)", rows, family=family, cov="classical")
    assert_same(got.slopes(["x", "g"]), want.slopes(["x", "g"]), 1e-6)
    assert_same(got.slopes("x", by="g"), want.slopes("x", by="g"), 1e-6)
    assert got.slopes("fixed")["estimate"].to_list() == [None]


def test_levels_with_no_finite_effect_have_slopes_of_zero():
    rows = table().with_columns(pl.col("count") * (pl.col("a") != 3))
    fit = lineal.glm("count ~ x | a + b", rows, family="poisson", cov="HC0")
    assert_close(fit.slopes()["estimate"], [fit.coef["x"] * rows["count"].mean()], 1e-7)


def test_a_prediction_interval_for_a_count_is_the_quantiles_of_its_distribution():
    rows = table()
    got = lineal.glm("count ~ x", rows, family="poisson", cov="classical").predict(rows, "prediction", 0.9)
    mean, size = got["prediction"].to_numpy(), (got["prediction"] / got["std_error"]).to_numpy() ** 2
    assert_close(got["lower", "upper"], stats.nbinom.ppf([[0.05], [0.95]], size, size / (size + mean)).T)


@pytest.mark.parametrize(
    ("response", "family"),
    [("yes", "binomial"), ("cbind(wins, trials - wins)", "binomial"), ("count", "poisson"), ("amount", "gamma")],
)
def test_a_right_model_has_normal_quantile_residuals_and_no_warning(response, family):
    fit = lineal.glm(f"{response} ~ x + z + g", table(2000), family=family)
    assert stats.kstest(fit.augment()["quantile_residual"], "norm").pvalue > 0.01
    assert "warning" not in fit.check()["status"]


def test_overdispersion_brings_robust_errors_and_a_warning():
    fit = lineal.glm("spread ~ x + z + g", table(), family="poisson")
    want = lineal.glm("spread ~ x + z + g", table(), family="poisson", cov="HC3")
    assert_close(fit.tidy()["std_error"], want.tidy()["std_error"])
    assert "overdispersed" in str(fit)
    assert {"overdispersion", "excess zeros"} <= set(fit.check().filter(status="warning")["check"])


def test_many_absorbed_levels_get_approximate_leverages(monkeypatch):
    rows, formula = table(), "spread ~ x | a + b"
    exact, too_small = (lineal.glm(formula, rows, family="poisson", cov=cov).tidy() for cov in ("HC3", "HC1"))
    monkeypatch.setattr("lineal.models.glm.estimate._MOST_FOR_LEVERAGE", 0)
    got = lineal.glm(formula, rows, family="poisson").tidy()["std_error"][0]
    assert 0 < abs(got - exact["std_error"][0]) < 0.2 * (exact["std_error"][0] - too_small["std_error"][0])


def test_the_report_reads_odds_and_draws_calibration():
    fit = lineal.glm("cbind(wins, trials - wins) ~ x", table(), family="binomial")
    rise = 100 * np.expm1(fit.coef["x"])
    assert f"the odds of wins are {rise:.3g}% higher" in readings(fit)[0]
    assert fit.plot("calibration").axes
    assert lineal.glm("count ~ x", table(), family="poisson").plot("counts").axes


def test_compare_uses_deviance_and_auc():
    rows = table()
    fits = {
        "x": lineal.glm("yes ~ x + z + g", rows, family="binomial"),
        "1": lineal.glm("yes ~ z", rows, family="binomial"),
    }
    got = lineal.compare(fits, cv=6, cv_groups="b").tidy().row(0, named=True)
    deviance = auc = 0
    for b in range(6):
        train, test = rows.filter(pl.col("b") != b), rows.filter(b=b)
        chance = peer(train["yes"], matrix(train), FAMILIES.Binomial()).predict(matrix(test))
        deviance -= 2 * stats.bernoulli.logpmf(test["yes"], chance).sum() / N
        auc += roc_auc_score(test["yes"], chance) * len(test) / N
    assert_close([got["error"], got["auc"]], [deviance, auc], 1e-7)


def test_merged_rankings_count_ties_as_half():
    y, chances, w = (each.to_numpy() for each in table().select("yes", pl.col("z").round(1), "w"))
    merged = Ranking.of(y[:99], chances[:99], w[:99]).merge(Ranking.of(y[99:], chances[99:], w[99:]))
    assert_close(merged.auc, roc_auc_score(y, chances, sample_weight=w))


def test_the_estimator_and_the_command(tmp_path, capsys):
    rows = table()
    X, y = matrix(rows)[:, 1:], rows["count"].to_numpy()
    want = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_close(GLM(family="poisson").fit(X, y).predict(X), want.predict(X), 1e-7)
    rows.write_csv(tmp_path / "rows.csv")
    flags = ["--family", "poisson", "--ratios", "--format", "csv"]
    assert main(["fit", str(tmp_path / "rows.csv"), "count ~ x + z + g", *flags]) == 0
    assert_close(pl.read_csv(capsys.readouterr().out.encode())["estimate"][1:], np.exp(want.coef_), 1e-7)


@pytest.mark.parametrize("far", [0, 1])
def test_a_row_far_from_the_others_is_not_separated(far):
    rows = table().select("yes", "x")
    fit = lineal.glm("yes ~ x", pl.concat([rows, pl.DataFrame({"yes": [far], "x": [1e9]})]), family="binomial")
    # An event there costs nothing. A non-event holds the slope at about zero.
    want = peer(rows["yes"], matrix(table())[:, : 1 + far], FAMILIES.Binomial())
    assert_close(fit.glance()["deviance"], [want.deviance], 1e-7)
    assert not fit.notices


def test_absorbed_effects_that_separate_only_together_are_found():
    # The zero of worker 1 at firm 1 is the only row that joins the two firms' other rows.
    worker, firm = [0, 0, 1, 1, 1, 2, 2, 3, 3], [0, 0, 0, 0, 1, 1, 1, 1, 1]
    rows = pl.DataFrame({"w": worker, "f": firm, "y": [1, 3, 2, 5, 0, 4, 1, 2, 2], "x": [0, 1, 0, 2, 1, 1, 0, 1, 3]})
    fit = lineal.glm("y ~ x | w + f", rows, family="poisson", cov="classical")
    rest = rows.filter(pl.col("y") > 0)
    want = peer(rest["y"], np.column_stack([rest["x"], np.eye(4)[rest["w"]]]), FAMILIES.Poisson())
    assert_close(fit.tidy()["estimate", "std_error"].row(0), [want.params[0], want.bse[0]], 1e-6)
    assert "can predict 1 row perfectly" in fit.notices[-1]
