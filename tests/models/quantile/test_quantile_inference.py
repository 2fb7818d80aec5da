"""Quantile regression's standard errors, tests and predictions."""

import json

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, dataset, table
from quantile_problems import problem
from scipy import stats

import lineal

FROM_R = json.loads((TESTS / "recorded" / "quantile.json").read_text(encoding="utf-8"))
TAUS = [0.213, 0.537, 0.853]


def spreading(rng, n):
    """The τ quantile is 1 + z + (2 + 2z)x, where z is that of the normal."""
    x = rng.uniform(0, 3, n)
    return {"x": x, "y": 1 + 2 * x + (1 + 2 * x) * rng.normal(size=n)}


@pytest.mark.parametrize("cov", ["nid", "kernel"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_tables_are_those_of_quantreg(weights, cov):
    want = FROM_R["weighted" if weights else "plain"]
    fit = lineal.quantile("y ~ x + z + g", table().drop_nulls("w"), tau=TAUS, weights=weights, cov=cov)
    assert_close(fit.tidy()["estimate"], want["estimate"])
    assert_close(fit.tidy()["std_error"], want[cov], 1e-6)
    for column in ("loss", "pseudo_r2"):
        assert_close(fit.glance()[column], want[column], 1e-10)
    tests = fit.equal_slopes()
    assert tests["term"].to_list() == ["(all)", "x", "z", "g"]
    for ours, theirs in {"df": "ndf", "df_resid": "ddf", "statistic": "Tn", "p_value": "pvalue"}.items():
        assert_close(tests[ours][:3], want["equal"][cov][theirs], 1e-5)


@pytest.mark.parametrize(("tau", "z"), [(0.5, 0.0), (0.9, 1.2815515655446004)])
def test_default_intervals_cover_under_unequal_variance(tau, z):
    rng, truth = np.random.default_rng(0), np.array([1 + z, 2 + 2 * z])
    tables = [lineal.quantile("y ~ x", spreading(rng, 100), tau=tau).tidy() for _ in range(600)]
    coverage = np.mean([(t["conf_low"].to_numpy() < truth) & (truth < t["conf_high"].to_numpy()) for t in tables], 0)
    assert ((coverage >= 0.92) & (coverage <= 0.99)).all(), coverage


@pytest.mark.parametrize("cluster", [["site"], ["site", "unit"]])
def test_clustered_errors_follow_the_formula(cluster):
    rng = np.random.default_rng(0)
    data = pl.DataFrame(spreading(rng, 900) | {"v": rng.normal(size=900)})
    data = data.with_columns(site=rng.integers(40, size=900), unit=rng.integers(50, size=900))
    plain, fit = (lineal.quantile("y ~ x + v", data, tau=0.3, cov="nid", cluster=each) for each in (None, cluster))
    X, r = np.column_stack([np.ones(data.height), data["x"], data["v"]]), fit.augment()["residual"].to_numpy()
    scores = X * (0.3 - 0.5 + 0.5 * np.sign(r.round(9)))[:, None]
    # The plain covariance is τ(1 − τ) A X'X A, which gives the bread A.
    L = np.linalg.cholesky(X.T @ X)
    values, vectors = np.linalg.eigh(L.T @ plain.vcov() @ L / 0.21)
    bread = np.linalg.inv(L.T) @ (vectors * np.sqrt(values)) @ vectors.T @ np.linalg.inv(L)

    def meat(*keys):
        sums = pl.DataFrame(scores).hstack(data.select(keys)).group_by(keys).sum().drop(keys).to_numpy()
        return sums.T @ sums

    total = meat("site") if len(cluster) == 1 else meat("site") + meat("unit") - meat("site", "unit")
    fewest = min(data[each].n_unique() for each in cluster)
    assert_close(fit.vcov(), bread @ total @ bread * fewest / (fewest - 1), 1e-8)
    assert fit.tidy()["df"].to_list() == [fewest - 1] * 3


@pytest.mark.parametrize(
    "options",
    [{"cov": "HC0"}, {"cov": "HC1"}, {"cov": "HAC", "lags": 3}, {"cov": "HAC", "lags": 3, "time": "period"}],
)
def test_the_shared_sandwiches_follow_the_formula_jointly_over_quantiles(options):
    n, taus = 400, [0.3, 0.6]
    data = pl.DataFrame(spreading(np.random.default_rng(5), n)).with_columns(period=np.arange(n) % 50)
    X = np.column_stack([np.ones(n), data["x"]])
    L, influences = np.linalg.cholesky(X.T @ X), []
    for tau in taus:
        plain = lineal.quantile("y ~ x", data, tau=tau, cov="kernel")
        values, vectors = np.linalg.eigh(L.T @ plain.vcov() @ L / (tau * (1 - tau)))
        bread = np.linalg.inv(L.T) @ (vectors * np.sqrt(values)) @ vectors.T @ np.linalg.inv(L)
        influences.append(bread @ X.T * (tau - 0.5 + 0.5 * np.sign(plain.augment()["residual"].to_numpy().round(9))))
    time = data["period"].to_numpy() if "time" in options else np.arange(n)
    pairs = np.maximum(1 - np.abs(time - time[:, None]) / (1 + options.get("lags", 0)), 0)
    if options["cov"] == "HC1":
        pairs *= n / (n - 2)
    fit = lineal.quantile("y ~ x", data, tau=taus, **options)
    assert_close(fit.vcov(), [each @ pairs @ each.T for each in influences], 1e-8)
    assert fit.tidy()["df"][0] == (49 if "time" in options else n - 2)
    change, gap = influences[1][1] - influences[0][1], fit.coef[0.6]["x"] - fit.coef[0.3]["x"]
    assert_close(fit.equal_slopes()["statistic"][0], gap**2 / (change @ pairs @ change), 1e-8)
    assert f"{options['cov']} standard errors" in str(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": 2}, "lags is for cov='HAC', and cov is 'adaptive'"),
        ({"cov": "HAC", "cluster": "g"}, "use 'adaptive', 'nid'"),
    ],
)
def test_options_of_another_covariance_are_refused(options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.quantile("y ~ x", table(), **options)


@pytest.mark.parametrize("cov", ["nid", "kernel", "bootstrap"])
def test_clustered_errors_match_the_estimates_spread(cov):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(60), 10)
    samples = [
        {"g": g, "x": rng.normal(size=60)[g], "y": rng.normal(size=60)[g] + rng.normal(size=600)} for _ in range(200)
    ]
    spread = np.std([lineal.quantile("y ~ x", each, cov=None).coef["x"] for each in samples])
    draws = {"draws": 40} if cov == "bootstrap" else {}
    errors = [
        lineal.quantile("y ~ x", each, cov=cov, cluster="g", **draws).tidy()["std_error"][1] for each in samples[:20]
    ]
    assert_close(np.mean(errors), spread, 0.15)


def test_the_bootstrap_estimates_the_true_covariance():
    data = spreading(np.random.default_rng(2), 4000)
    X = np.column_stack([np.ones(4000), data["x"]])
    bread = np.linalg.inv(X.T / (1 + 2 * data["x"]) @ X / np.sqrt(2 * np.pi))
    fit = lineal.quantile("y ~ x", data, cov="bootstrap")
    assert_close(fit.tidy()["std_error"], np.sqrt(np.diag(bread @ X.T @ X @ bread) / 4), 0.2)
    assert not fit.tidy().equals(lineal.quantile("y ~ x", data, cov="bootstrap", seed=1).tidy())


def test_the_bootstrap_takes_counts_as_rows():
    data = pl.DataFrame(spreading(np.random.default_rng(3), 1000)).with_columns(k=4)
    got = lineal.quantile("y ~ x", data, cov="bootstrap", counts="k", draws=300)
    want = lineal.quantile("y ~ x", pl.concat([data] * 4), cov="bootstrap", draws=300)
    assert_close(got.tidy()["std_error"], want.tidy()["std_error"], 0.2)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"cov": "bootstrap", "draws": 50}])
def test_equal_slopes_tells_a_shift_from_a_spread(options):
    rng = np.random.default_rng(4)

    def p_value(data):
        fit = lineal.quantile("y ~ x", data | {"g": np.arange(400) // 4}, tau=[0.25, 0.75], **options)
        return fit.equal_slopes()["p_value"][0]

    assert p_value(spreading(rng, 400)) < 0.001
    assert 0.35 < np.mean([p_value({"x": rng.normal(size=400), "y": rng.normal(size=400)}) for _ in range(30)]) < 0.65


def test_equal_slopes_needs_several_quantiles_with_errors():
    with pytest.raises(lineal.LinealError, match="Fit several"):
        lineal.quantile("y ~ x", table()).equal_slopes()
    with pytest.raises(lineal.LinealError, match="no standard errors"):
        lineal.quantile("y ~ x", table(), tau=TAUS, cov=None).equal_slopes()


def test_a_discrete_response_falls_back_on_the_kernel_and_says_so():
    data = problem("counts", 2000, 0)[0]
    fit = lineal.quantile("y ~ g", data, tau=0.55, cov="nid")
    assert fit.tidy().equals(lineal.quantile("y ~ g", data, tau=0.55, cov="kernel").tidy())
    assert "assume a continuous response" in str(fit.notices)
    assert "from the kernel method" in str(fit.notices)
    default = lineal.quantile("y ~ g", data, tau=0.55)
    assert_close(default.tidy()["std_error"], fit.tidy()["std_error"])
    assert "from the kernel method" in str(default.notices)


def test_an_extreme_quantile_of_few_rows_has_a_notice():
    assert "Few rows lie beyond" in lineal.quantile("y ~ x", table(), tau=0.99, cov="nid").notices[0]
    assert "exponential tail" in lineal.quantile("y ~ x", table(), tau=0.999).notices[0]


def test_crossing_quantiles_are_sorted_and_marked():
    engel, new, taus = dataset("quantreg", "engel"), {"income": [1000.0, -500.0, None]}, [0.9, 0.1, 0.5]
    fit, raw = (lineal.quantile("foodexp ~ income", engel, tau=taus, sort=each) for each in (True, False))
    got, unsorted = (each.predict(new, interval="confidence") for each in (fit, raw))
    lines = [fit.coef[tau]["Intercept"] - 500 * fit.coef[tau]["income"] for tau in sorted(taus)]
    assert_close([unsorted[f"prediction_{tau}"][1] for tau in sorted(taus)], lines)
    for name in ("prediction", "lower", "upper"):
        columns = [f"{name}_{tau}" for tau in sorted(taus)]
        assert got[columns].row(1) == tuple(sorted(unsorted[columns].row(1)))
    assert got["std_error_0.1"][1] == unsorted["std_error_0.9"][1]
    assert got.row(0) == unsorted.row(0)
    assert got["status"].to_list() == [
        "ok",
        "extrapolation in income; quantiles crossed and were sorted",
        "missing income",
    ]
    assert unsorted["status"][1].endswith("quantiles cross")


def test_confidence_intervals_follow_the_covariance():
    fit = lineal.quantile("y ~ x", table(), tau=0.8)
    assert_close(fit.predict({"x": [4.0]}, interval="confidence")["std_error"], [np.sqrt([1, 4] @ fit.vcov() @ [1, 4])])


def test_prediction_intervals_run_between_fitted_quantiles():
    rng = np.random.default_rng(5)
    fit, new = lineal.quantile("y ~ x", spreading(rng, 5000), tau=[0.05, 0.5, 0.95], cov=None), spreading(rng, 5000)
    got = fit.predict(new, interval="prediction", level=0.9)
    assert_close(np.mean((got["lower"].to_numpy() < new["y"]) & (new["y"] < got["upper"].to_numpy())), 0.9, 0.02)
    with pytest.raises(lineal.LinealError, match=r"tau=\[0.025, 0.5, 0.975\]"):
        fit.predict(new, interval="prediction")


def test_too_few_rows_give_no_prediction_interval():
    fit = lineal.quantile("y ~ x", spreading(np.random.default_rng(0), 15), tau=[0.025, 0.975], cov=None)
    got = fit.predict({"x": [1.0]}, interval="prediction")
    assert got["lower", "upper", "status"].row(0) == (None, None, "too few rows for this level")


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"cov": "HAC"}])
def test_tables_tests_and_bands_agree_on_the_default(options):
    fit = lineal.quantile("y ~ x + g", table(), tau=0.9, **options)
    intercept, slope = fit.tidy().head(2).iter_rows(named=True)
    assert_close(fit.test(f"x = {slope['conf_high']:.15f}")["p_value"], [0.05], 1e-6)
    assert_close(fit.slopes("x")["conf_low"], [slope["conf_low"]], 1e-6)
    band = fit.predict({"x": [0.0], "g": [table()["g"].min()]}, interval="confidence")
    assert_close(band["upper"], [intercept["conf_high"]], 1e-6)
    assert "adaptive" in str(fit)


@pytest.mark.parametrize("tau", [0.1, 0.5])
def test_the_default_estimates_the_true_covariance(tau):
    rng, ratios = np.random.default_rng(2), []
    for data in (spreading(rng, 20_000) for _ in range(10)):
        X = np.column_stack([np.ones(20_000), data["x"]])
        bread = np.linalg.inv(X.T / (1 + 2 * data["x"]) @ X * stats.norm.pdf(stats.norm.ppf(tau)))
        want = np.sqrt(np.diag(bread @ X.T @ X @ bread) * tau * (1 - tau))
        ratios.append(lineal.quantile("y ~ x", data, tau=tau).tidy()["std_error"].to_numpy() / want)
    assert_close(np.mean(ratios, axis=0), [1, 1], 0.06)


def test_a_rare_level_has_few_degrees_of_freedom_and_spares_the_others():
    data = spreading(np.random.default_rng(0), 600) | {"rare": np.arange(600) < 4}
    _, slope, rare = lineal.quantile("y ~ x + rare", data).tidy()["df"]
    assert rare < 10 < 50 < slope


def test_the_process_runs_through_tau_for_each_term():
    fit = lineal.quantile("y ~ x", table(), tau=[0.7, 0.2])
    process = fit.process()
    assert process["term", "tau"].rows() == [("Intercept", 0.2), ("Intercept", 0.7), ("x", 0.2), ("x", 0.7)]
    assert process["estimate"][3] == fit.coef[0.7]["x"]
