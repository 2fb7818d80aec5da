"""Multilevel models against dense formulas, and by what must hold of any fit."""

import sys

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, dataset, table

import lineal
from lineal.sources.source import Run

sys.path.append(str(TESTS.parent / "benchmarks"))
import mixed_optimum

CRITERIA = [
    (0, -1334.392997),
    (1, 4624.220772),
    (2, 270.637268),
    (3, 227.017234),
    (71, -763.848029),
    (170, 3035.943864),
    (228, 2987.010642),
]  # From lme4, by `benchmarks/mixed_optimum.py`.
SLEEP = "Reaction ~ Days + (Days | Subject)"


def sleep():
    return dataset("lme4", "sleepstudy")


def simulated(layout, seed=0, n=900):
    """`nested` and `local` take the sparse factorisation, and `crossed` the dense."""
    rng = np.random.default_rng(seed)
    a, x, w = rng.integers(220, size=n), rng.standard_normal(n), rng.uniform(0.5, 2, n)
    b = {"nested": a // 2, "local": a // 2 + rng.integers(3, size=n), "crossed": rng.integers(70, size=n)}[layout]
    effects = rng.standard_normal((4, 220))
    y = x + effects[0, a] + 0.6 * effects[1, a] * x + effects[2, b] + 0.7 * effects[3, b] * x
    return pl.DataFrame({"y": y + rng.standard_normal(n) / np.sqrt(w), "x": x, "a": a, "b": b, "w": w})


def shared(fit, left, right):
    """The covariance of the groups' parts of two sets of rows, from `variances`."""
    total = 0.0
    for group, term, other, covariance, _ in fit.variances().head(-1).rows():
        for u, v in {(term, other or term), (other or term, term)}:
            u, v = (np.ones(len(d)) if name == "Intercept" else d[name] for d, name in ((left, u), (right, v)))
            total = total + covariance * np.outer(u, v) * np.equal.outer(*(d[group].to_numpy() for d in (left, right)))
    return total


@pytest.mark.parametrize("layout", ["nested", "local", "crossed"])
def test_a_fit_and_its_predictions_are_those_of_the_dense_formulas(layout):
    data = simulated(layout)
    fit = lineal.mixed("y ~ x + (x | a) + (x || b)", data, weights="w", inference="lme4")
    sigma, X, y = fit.glance()["sigma"].item(), np.column_stack([np.ones(900), data["x"]]), data["y"].to_numpy()
    V = shared(fit, data, data) + np.diag(sigma**2 / data["w"].to_numpy())
    inverse = np.linalg.inv(V)
    covariance = np.linalg.inv(X.T @ inverse @ X)
    beta = covariance @ X.T @ inverse @ y
    P = inverse - inverse @ X @ covariance @ X.T @ inverse
    criterion = np.linalg.slogdet(V)[1] - np.linalg.slogdet(covariance)[1] + y @ P @ y + 898 * np.log(2 * np.pi)
    assert_close(fit.glance()["loglik"], -criterion / 2, 1e-11)
    assert_close(fit.tidy()["estimate"], beta, 1e-8)
    assert_close(fit.vcov(), covariance, 1e-8)
    for group, z in (("a", X[:, 0]), ("b", X[:, 0]), ("b", X[:, 1])):  # The score equations hold.
        change = np.outer(z, z) * np.equal.outer(data[group].to_numpy(), data[group].to_numpy())
        assert_close(y @ P @ change @ P @ y, (P * change).sum(), 1e-5)

    # Pairs of groups that were seen together, that were not, and that are partly or wholly new.
    new = pl.DataFrame({"a": [data["a"][0], 3, 200, 999, 5, 999], "b": [data["b"][0], 60, 2, 4, 999, 999]})
    new = new.with_columns(x=np.linspace(-1, 2, 6), w=2.0)
    x, between = np.column_stack([np.ones(6), new["x"]]), shared(fit, new, data)
    left = x - between @ inverse @ X
    error = (shared(fit, new, new) - between @ inverse @ between.T + left @ covariance @ left.T).diagonal()
    got = fit.predict(new, "prediction")
    assert_close(got["prediction"], x @ beta + between @ P @ y, 1e-8)
    assert_close(got["std_error"] ** 2, error, 1e-8)
    assert_close((got["upper"] - got["prediction"]) / np.sqrt(error + sigma**2 / 2), 1.98, 0.02)
    assert got["status"].to_list()[2:] == ["ok", "new group of a", "new group of b", "new group of a; new group of b"]


@pytest.mark.parametrize(("seed", "criterion"), CRITERIA)
def test_the_optimum_is_no_worse_than_lme4s(seed, criterion):
    assert mixed_optimum.own_criterion(seed) < criterion + 1e-4


@pytest.mark.parametrize(("offset", "unit"), [(2015, 1), (1.7e12, 8.64e7), (0, 1e-9), (1e9, 1)])
def test_units_and_offsets_do_not_matter(offset, unit):
    want = lineal.mixed(SLEEP, sleep(), reml=False)
    data = sleep().with_columns(Days=offset + unit * pl.col("Days"), Reaction=1e-6 * (pl.col("Reaction") + 1e4))
    got = lineal.mixed(SLEEP, data, reml=False)
    assert_close(got.glance()["loglik"] + 180 * np.log(1e-6), want.glance()["loglik"], 1e-11)
    assert_close(got.tidy().select("statistic", "df").row(1), want.tidy().select("statistic", "df").row(1), 1e-7)
    assert_close(got.variances()["sd_or_correlation"][1] * unit, want.variances()["sd_or_correlation"][1] * 1e-6, 1e-7)
    assert_close(*(fit.predict(interval="confidence")["std_error"] * k for fit, k in ((got, 1e6), (want, 1))), 1e-7)
    assert_close(got.variances("profile")["conf_low"][1] * unit, want.variances("profile")["conf_low"][1] * 1e-6, 1e-5)


@pytest.mark.parametrize("sd", [1, 1e2, 1e4])
def test_balanced_crossed_groups_give_the_mean_squares_estimates(sd):
    rng = np.random.default_rng(1)
    y = sd * rng.standard_normal((15, 1)) + 2 * rng.standard_normal(14) + rng.standard_normal((15, 14))
    a, b = np.indices(y.shape)
    fit = lineal.mixed("y ~ 1 + (1 | a) + (1 | b)", {"y": y.ravel(), "a": a.ravel(), "b": b.ravel()})
    residual = np.square(y - y.mean(0) - y.mean(1)[:, None] + y.mean()).sum() / (14 * 13)
    rows, columns = y.mean(1).var(ddof=1), y.mean(0).var(ddof=1)
    assert_close(fit.variances()["covariance"], [rows - residual / 14, columns - residual / 15, residual], 1e-5)
    parts = np.array([rows / 15, columns / 14, -residual / 210])
    assert_close(fit.tidy()["df"], parts.sum() ** 2 / (parts**2 / [14, 13, 182]).sum(), 1e-5 if sd < 1e3 else 1e-3)


def test_counts_equal_repeated_rows():
    formula, data = "y ~ x + (x | unit) + (1 | g)", table()
    counted = lineal.mixed(formula, data, counts="k", weights="w")
    repeated = lineal.mixed(formula, data[np.repeat(np.arange(240), data["k"])], weights="w")
    for name in ("tidy", "glance", "variances", "effects"):
        assert_same(getattr(counted, name)(), getattr(repeated, name)(), 1e-5, 1e-7)


def test_a_variance_of_zero_is_a_result_with_a_notice():
    with pytest.warns(lineal.LinealWarning, match="variance of Intercept by Batch is estimated as zero"):
        fit = lineal.mixed("Yield ~ 1 + (1 | Batch)", dataset("lme4", "Dyestuff2"), inference="lme4")
    assert_same(fit.tidy(), lineal.ols("Yield ~ 1", dataset("lme4", "Dyestuff2")).tidy())
    assert fit.variances("profile").select("covariance", "conf_low").row(0) == (0, 0)
    assert_close(fit.variances("profile")["conf_high"][0], 2.084, 1e-3)  # From lme4's confint.


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "needs a random term"),
        ("y ~ x + (1 | one)", "one has only one group"),
        ("y ~ x + (1 | row)", "row has one row per group"),
        ("y ~ x + (1 | unit) + (1 | twin)", "by unit and Intercept by twin cannot be told apart"),
        ("y ~ x + (1 | unit) + (x | unit)", "cannot be told apart"),
        ("y ~ unit + (1 | unit)", "the fixed terms already fit each group"),
        ("y ~ unit + (1 | unit) + (1 | g)", "Intercept by unit cannot be estimated: the fixed terms"),
        ("y ~ x + (odd | unit)", "does not vary within groups"),
        ("y ~ x + (wave | pair)", "cannot be told from the residual variance"),
        ("y ~ x + (x + I(2*x) | unit)", "is a linear combination of Intercept and x"),
        ("one ~ x + (1 | unit)", "one is constant"),
        ("I(2*x) ~ x + (1 | unit)", "fitted exactly"),
        ("site ~ x + (1 | unit)", "residual variance cannot be estimated"),
        ("y ~ x + (factor(pair) | g)", "at most"),
    ],
)
def test_a_model_that_cannot_be_identified_says_why(formula, message):
    number = pl.col("unit").str.slice(1).cast(int)
    data = table().with_row_index("row").with_columns(one=1, twin=number, odd=number % 2, site=number // 3)
    with pytest.raises(lineal.LinealError, match=message):
        lineal.mixed(formula, data.with_columns(pair=pl.col("row") // 2, wave=pl.col("row") % 2))


def test_a_crossed_model_beyond_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("lineal.runtime.memory.free_memory", lambda: 1e8)
    rng = np.random.default_rng(0)
    data = {"y": rng.random(60_000), "a": rng.integers(3000, size=60_000), "b": rng.integers(3000, size=60_000)}
    with pytest.raises(lineal.LinealError, match=r"Crossing a \(3,000 groups\) and b .* needs 0.\d GB"):
        lineal.mixed("y ~ 1 + (1 | a) + (1 | b)", data)


def test_each_group_has_its_own_line_and_each_coefficient_its_level():
    data = dataset("datasets", "ChickWeight")
    fit = lineal.mixed("weight ~ Time*factor(Diet) + (Time | Chick)", data)
    own = data.with_columns(pl.col("Chick").cast(str)).join(fit.group_coefficients(), on="Chick", maintain_order="left")
    assert_close(own["Intercept"] + own["Time_right"] * own["Time"], fit.predict()["prediction"])
    sections = {heading.split()[0]: part["term"].to_list() for heading, part in fit.summary().sections}
    assert sections["Between"] == ["Intercept", *(f"factor(Diet)[{k}]" for k in (2, 3, 4))]
    assert sections["Within"] == ["Time"]
    assert sections["Cross-level:"] == [f"Time:factor(Diet)[{k}]" for k in (2, 3, 4)]


def test_a_nested_group_includes_the_group_that_holds_it():
    data = simulated("nested").with_columns(size=pl.col("b") % 7)
    fit = lineal.mixed("y ~ x*size + (1 | a) + (x | b)", data)
    own = data.with_columns(pl.col("a").cast(str)).join(fit.group_coefficients("a"), on="a", maintain_order="left")
    assert_close(own["Intercept"] + own["x_right"] * own["x"], fit.predict()["prediction"], 1e-9, 1e-10)
    with pytest.raises(lineal.LinealError, match="Name the grouping"):
        fit.group_coefficients()


@pytest.mark.parametrize("fixed", ["Days", "0 + Days", "0"])
def test_icc_and_r2_are_nakagawas(fixed):
    fit = lineal.mixed(f"Reaction ~ {fixed} + (Days | Subject)", sleep())
    explained = fit.predict(sleep().drop("Subject"), population=True)["prediction"].var()
    random, residual = shared(fit, sleep(), sleep()).diagonal().mean(), fit.variances()["covariance"][-1]
    total = explained + random + residual
    want = [random / (random + residual), explained / total, 1 - residual / total]
    assert_close(fit.glance().select("icc", "r2_marginal", "r2_conditional").row(0), want)
    assert_close(fit.icc()["icc"], want[0])
    assert "Variances" in str(fit)


def test_intervals_for_the_population_and_for_new_groups(tmp_path):
    lineal.mixed(SLEEP, sleep()).save(tmp_path / "fit.json")
    fit, new = lineal.load(tmp_path / "fit.json"), {"Days": [0.0, 0.0], "Subject": [308, 1]}
    mean = fit.predict({"Days": [0.0]}, "confidence", population=True)
    assert_close(mean.row(0)[:4], fit.tidy().select("estimate", "std_error", "conf_low", "conf_high").row(0))
    known, unknown = fit.predict(new, "prediction").rows()
    assert unknown[3] - unknown[2] > known[3] - known[2]
    assert_close(fit.predict(new, "prediction", population=True).row(0)[2:4], unknown[2:4])


def test_simulated_responses_have_the_fitted_covariance(monkeypatch):
    fit = lineal.mixed(SLEEP, sleep())
    new = pl.DataFrame({"Days": [0, 9, 9, 4, 4, None], "Subject": [308, 308, 1, 1, 2, 2]})
    draws = fit.simulate(new, draws=3000)
    assert set(draws.row(5)) == {None}
    want = shared(fit, new[:5], new[:5]) + fit.variances()["covariance"][-1] * np.eye(5)
    sd = np.sqrt(want.diagonal())
    assert_close(np.cov(draws[:5].to_numpy()) / np.outer(sd, sd), want / np.outer(sd, sd), 0, 0.08)
    assert_close(draws[:5].mean_horizontal(), fit.predict(new[:5], population=True)["prediction"], 0.015)
    given = fit.simulate(new, draws=1000, conditional=True)[:2]
    assert_close(given.mean_horizontal(), fit.predict(new[:2])["prediction"], 0.015)
    whole = fit.simulate(draws=2)
    monkeypatch.setattr("lineal.models.mixed.multilevel_fit.run_of", lambda options: Run(batch_rows=17))
    assert_same(fit.simulate(draws=2), whole)


@pytest.mark.parametrize("counts", [None, "k"])
def test_the_bootstrap_finds_the_exact_distribution_of_a_balanced_design(counts):
    """There the mean squares between and within groups are independent multiples of χ²."""
    rng, g = np.random.default_rng(2), np.repeat(np.arange(20), 4)
    data = {"y": 2 * rng.standard_normal(20)[g] + rng.standard_normal(80), "g": g, "k": np.full(80, 3)}
    fit, size = lineal.mixed("y ~ 1 + (1 | g)", data, counts=counts), 12 if counts else 4
    got = fit.variances("bootstrap", level=0.8, draws=400)
    (group, residual), df = got["covariance"], 20 * (size - 1)
    within, between = (v * rng.chisquare(k, 10**5) / k for v, k in ((residual, df), (size * group + residual, 19)))
    want = np.sqrt(np.quantile([(between - within) / size, within], [0.1, 0.9], axis=1)).T
    assert_close(got.select("conf_low", "conf_high").to_numpy(), want, 0.04)
