"""Instrumental variables against the textbook's dense formulas and statsmodels."""

import functools
import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import assert_same
from numpy.testing import assert_allclose
from scipy import linalg, stats

import lineal
from lineal.cli.main import main

N = 240
ONE, TWO = "y ~ w | a ~ z0 + z1 + z2", "y ~ w | a + b ~ z0 + z1 + z2"


@functools.cache
def sample(strength=0.3, seed=0):
    rng = np.random.default_rng(seed)
    w, z0, z1, z2, u, v = rng.standard_normal((6, N))
    g, h = np.arange(N) % 12, rng.integers(5, size=N)
    a, b = strength * (z0 + z1) + w / 2 + u + g / 10, strength * (z2 - z1) + v
    y = 3 + w + a + (u + v + rng.standard_normal(N)) * (1 + abs(z0)) / 2 + h
    return pl.DataFrame(
        {"y": y, "w": w + 5, "a": a, "b": b, "z0": z0, "z1": z1, "z2": z2, "g": g, "h": h, "p": rng.uniform(0.5, 2, N)}
    )


def columns(names, rows=None):
    rows = sample() if rows is None else rows
    return np.column_stack([np.ones(N) if name == "1" else rows[name] for name in names.split()])


def fitted(Y, Z):
    return Z @ np.linalg.lstsq(Z, Y)[0]


def by_statsmodels(cov):
    if cov == "CR1":
        return {"cov_type": "cluster", "cov_kwds": {"groups": sample()["g"].to_numpy()}, "use_t": True}
    return {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}} if cov == "HAC" else {"cov_type": cov, "use_t": True}


def options(cov):
    return {"CR1": {"cov": cov, "cluster": "g"}, "HAC": {"cov": cov, "lags": 2}, "nonrobust": {}}.get(cov, {"cov": cov})


def last_f(y, X, count, cov):
    return sm.OLS(y, X).fit(**by_statsmodels(cov)).f_test(np.eye(X.shape[1])[-count:])


COVARIANCES = pytest.mark.parametrize("cov", ["nonrobust", "HC0", "HC1", "HC3", "CR1", "HAC"])


@COVARIANCES
def test_weighted_estimates_and_errors(cov):
    root = np.sqrt(columns("p"))
    y, X, Z = (columns(names) * root for names in ("y", "1 w a b", "1 w z0 z1 z2"))
    beta = np.linalg.lstsq(fitted(X, Z), y)[0]
    want = sm.OLS(fitted(X, Z) @ beta + y - X @ beta, fitted(X, Z)).fit(**by_statsmodels(cov))
    got = lineal.iv(TWO, sample(), weights="p", **options(cov))
    assert_allclose(got.tidy()["estimate"], beta[:, 0], 1e-9)
    assert_allclose(got.vcov(), want.cov_params(), 1e-8)


@COVARIANCES
def test_the_first_stage_and_the_endogeneity_test(cov):
    y, X, Z = map(columns, ("y", "1 w a b", "1 w z0 z1 z2"))
    fit = lineal.iv(TWO, sample(), **options(cov))
    assert_allclose(fit.first_stage()["statistic"], [last_f(X[:, j], Z, 3, cov).fvalue for j in (2, 3)], 1e-8)
    want = last_f(y, np.hstack([X, (X - fitted(X, Z))[:, 2:]]), 2, cov)
    assert_allclose(fit.glance()["endogeneity_statistic"], want.fvalue, 1e-8)
    others = X[:, :3]
    left = X[:, 3] - others @ np.linalg.lstsq(fitted(others, Z), X[:, 3])[0]
    assert_allclose(fit.first_stage()["conditional_f"][1], last_f(left, Z, 3, cov).fvalue * 3 / 2, 1e-8)


def test_the_effective_f():
    W, Z = columns("1 w"), columns("1 w z0 z1 z2")
    first, partialled = sm.OLS(columns("a"), Z).fit(cov_type="HC1"), (Z - fitted(Z, W))[:, 2:]
    gram, pi = partialled.T @ partialled, first.params[2:]
    want = pi @ gram @ pi / np.trace(first.cov_params()[2:, 2:] @ gram)
    assert_allclose(lineal.iv(ONE, sample(), cov="HC1").glance()["effective_f"], want, 1e-9)


@pytest.mark.parametrize("cov", ["nonrobust", "HC0", "HC1", "CR1"])
def test_overidentification(cov):
    y, X, Z = map(columns, ("y", "1 w a", "1 w z0 z1 z2"))
    e = y - X @ np.linalg.lstsq(fitted(X, Z), y)[0]
    sums = np.eye(12)[sample()["g"]].T @ (Z * e) if cov == "CR1" else Z * (e.std() if cov == "nonrobust" else e)
    white = np.linalg.inv(np.linalg.cholesky(sums.T @ sums)) @ Z.T
    want = np.linalg.lstsq(white @ X, white @ y)[1][0]
    got = lineal.iv(ONE, sample(), **options(cov)).glance()
    assert_allclose(got["overid_statistic", "overid_p_value"].row(0), [want, stats.chi2.sf(want, 2)], 1e-8)


@pytest.mark.parametrize("cov", ["classical", "HC0"])
def test_liml(cov):
    y, X, Z, Y = map(columns, ("y", "1 w a b", "1 w z0 z1 z2", "y a b"))
    kappa = linalg.eigvalsh(Y.T @ (Y - fitted(Y, X[:, :2])), Y.T @ (Y - fitted(Y, Z)))[0]
    A = X - kappa * (X - fitted(X, Z))
    inverse = np.linalg.inv(A.T @ X)
    e = y - X @ inverse @ A.T @ y
    scores = fitted(X, Z) * e @ inverse
    got = lineal.iv(TWO, sample(), method="liml", cov=cov)
    assert_allclose(got.glance()["kappa"], kappa, 1e-10)
    assert_allclose(got.tidy()["estimate"], (inverse @ A.T @ y)[:, 0], 1e-9)
    assert_allclose(got.vcov(), scores.T @ scores if cov == "HC0" else inverse * (e**2).sum() / (N - 4), 1e-8)


@pytest.mark.parametrize("cov", ["nonrobust", "HC1", "HC3", "CR1"])
def test_the_ends_of_the_anderson_rubin_set_are_just_rejected(cov):
    y, a, Z = map(columns, ("y", "a", "1 w z0 z1 z2"))
    fit = lineal.iv(ONE, sample(), **options(cov))
    found = fit.anderson_rubin(level=0.9).row(0, named=True)
    for value, p in ((found["conf_low"], 0.1), (found["conf_high"], 0.1), (0, found["p_value"])):
        assert_allclose(last_f(y - value * a, Z, 3, cov).pvalue, p, 1e-7)
    shared = ("conf_low", "conf_high", "p_value")
    for table in (fit.tidy(0.9)[2], fit.test("a = 0", level=0.9), fit.slopes("a", level=0.9)):
        assert_allclose(table[shared].row(0), [found[name] for name in shared], 1e-7)


def test_with_two_terms_the_other_coefficient_is_profiled_out():
    y, a, b, W, Z = map(columns, ("y", "a", "b", "1 w", "1 w z0 z1 z2"))
    for end in lineal.iv(TWO, sample()).anderson_rubin()["conf_low", "conf_high"].row(0):
        Y = np.hstack([y - end * a, b])
        least = linalg.eigvalsh(Y.T @ (fitted(Y, Z) - fitted(Y, W)), Y.T @ (Y - fitted(Y, Z)))[0]
        assert_allclose(least * (N - 5) / 2, stats.f.ppf(0.95, 2, N - 5), 1e-7)


def test_idle_instruments_give_every_shape_of_set():
    shapes = set()
    for seed in range(25):
        rows = sample(0.05, seed)
        fit = lineal.iv("y ~ w | a ~ z0", rows)
        Y, W, Z = (columns(names, rows) for names in ("y a", "1 w", "1 w z0"))
        A = Y.T @ (fitted(Y, Z) - fitted(Y, W) - (Y - fitted(Y, Z)) * stats.f.ppf(0.95, 1, N - 3) / (N - 3))
        roots = np.sort(np.roots([A[1, 1], -2 * A[0, 1], A[0, 0]]))
        ends = [] if np.iscomplexobj(roots) else list(roots)
        want = ends if A[1, 1] > 0 else [-np.inf, *ends, np.inf]
        assert_allclose(fit.anderson_rubin()["conf_low", "conf_high"].to_numpy().ravel(), want, 1e-7)
        assert_allclose(fit.tidy()["conf_low", "conf_high"].row(2), [want[0], want[-1]], 1e-7)
        assert "weak" in fit.notices[0]
        shapes.add((len(want), np.isinf(want[0])))
    assert len(shapes) == 3


def test_other_intervals_take_in_the_reach_of_the_anderson_rubin_set():
    fit = lineal.iv("y ~ w | a ~ z0", sample())
    b, V, t = np.array(list(fit.coef.values())), np.asarray(fit.vcov()), stats.t.ppf(0.975, N - 3)
    reach = np.maximum(np.abs(fit.anderson_rubin()["conf_low", "conf_high"].row(0) - b[2]), t * np.sqrt(V[2, 2]))
    new = {"w": [4.0], "a": [3.0]}
    for contrast, got in (
        ([0, 1, 0], fit.tidy()["conf_low", "conf_high"].row(1)),
        ([0, 1, 2], fit.test("w + 2*a = 0")["conf_low", "conf_high"].row(0)),
        ([1, 4, 3], fit.predict(new, "confidence")["lower", "upper"].row(0)),
    ):
        multiple = contrast @ V[2] / V[2, 2]
        undisturbed = contrast @ V @ contrast - multiple**2 * V[2, 2]
        margins = np.sqrt((multiple * reach[:: int(np.sign(multiple))]) ** 2 + t**2 * undisturbed)
        assert_allclose(got, contrast @ b + margins * [-1, 1], 1e-8)
    assert_allclose(fit.test(f"w = {fit.tidy()['conf_low'][1]}")["p_value"], 0.05, 1e-6)


def test_a_joint_test_stretches_the_errors_that_the_endogenous_term_shares():
    fit = lineal.iv("y ~ w | a ~ z0", sample())
    b, V = np.array(list(fit.coef.values()))[1:], np.asarray(fit.vcov())[1:, 1:]
    margin, (low, high) = stats.t.ppf(0.975, N - 3) * np.sqrt(V[1, 1]), fit.anderson_rubin()[0, 1:3].row(0)
    ends = np.array([b[1], min(low, b[1] - margin), max(high, b[1] + margin)])
    squares = np.linalg.lstsq(columns("1 w"), columns("y") - columns("a") * ends)[1]
    shared = np.outer(V[1], V[1]) / V[1, 1]
    V = (V - shared) * squares.max() / squares[0] + shared * (np.abs(ends - b[1]).max() / margin) ** 2
    assert_allclose(fit.test("w = 0, a = 0")["statistic"], b @ np.linalg.solve(V, b) / 2, 1e-8)


def test_nearly_strong_instruments_get_an_interval_that_holds_both():
    fit = lineal.iv("y ~ w | a ~ z0", sample(0.9))
    assert 53 < fit.glance()["effective_f"][0] < 104
    both = pl.concat([fit.tidy(interval=kind)[2] for kind in ("wald", "anderson_rubin")])
    want = both["conf_low"].min(), both["conf_high"].max(), both["p_value"].max()
    assert_allclose(fit.tidy()["conf_low", "conf_high", "p_value"].row(2), want, 1e-12)


def test_strong_instruments_get_students_interval():
    fit = lineal.iv(ONE, sample(3.0))
    assert_same(fit.tidy(), fit.tidy(interval="wald"))
    assert not fit.notices
    assert "Anderson" not in str(fit)


def test_an_invalid_instrument_empties_the_set():
    fit = lineal.iv(ONE, sample().with_columns(y=pl.col("y") + 3 * pl.col("z2")))
    assert fit.anderson_rubin()["conf_low"].to_list() == [None]
    assert "is empty" in fit.notices[0]
    assert fit.check().filter(check="overidentification")["status"].item() == "warning"


@pytest.mark.parametrize("more", [{}, {"cov": "HC3"}, {"method": "liml"}, {"cov": "CR2", "cluster": "g"}])
def test_absorbed_factors_are_dummies(more):
    got = lineal.iv("y ~ w | g + h | a ~ z0 + z1", sample(), weights="p", **more)
    want = lineal.iv("y ~ factor(g) + factor(h) + w | a ~ z0 + z1", sample(), weights="p", **more)
    assert_same(got.tidy(), want.tidy().tail(2), 1e-7, 1e-9)
    assert_same(got.first_stage(), want.first_stage(), 1e-7, 1e-9)
    assert_allclose(got.predict(sample())["prediction"], want.predict(sample())["prediction"], 1e-7)
    names = ("sigma", "r2", "overid_statistic", "endogeneity_statistic")
    assert_allclose(got.glance()[names], want.glance()[names], 1e-7)


def test_a_large_factor_as_instruments_without_an_intercept():
    y, X, Z = columns("y"), columns("w a"), np.hstack([columns("w"), np.eye(12)[sample()["g"]]])
    scores = np.linalg.pinv(fitted(X, Z))
    got = lineal.iv("y ~ 0 + w | a ~ factor(g)", sample(), cov="HC0").tidy()
    assert_allclose(got["estimate"], (scores @ y)[:, 0], 1e-9)
    assert_allclose(got["std_error"], np.linalg.norm(scores.T * (y - X @ scores @ y), axis=0), 1e-9)


@pytest.mark.parametrize(
    "more",
    [
        {"cluster": "g"},
        {"cluster": ["g", "h"]},
        {"cov": "HAC"},
        {"cov": "bootstrap", "draws": 99},
        {"cov": "wild", "cluster": "g", "draws": 99},
        {"sampling_weights": "p", "strata": "h"},
    ],
    ids=str,
)
def test_a_term_that_is_its_own_instrument_is_least_squares(more):
    got, want = lineal.iv("y ~ w | a ~ I(2*a)", sample(), **more), lineal.ols("y ~ w + a", sample(), **more)
    assert_allclose(got.vcov(), want.vcov(), 0.5 if more.get("cov") == "bootstrap" else 1e-7)
    first = lineal.iv(ONE, sample(), **more).first_stage()
    if "draws" not in more:
        test = lineal.ols("a ~ w + z0 + z1 + z2", sample(), **more).test("z0 = 0, z1 = 0, z2 = 0")
        assert_allclose(first["statistic", "df_resid"], test["statistic", "df_resid"], 1e-6)


def test_nearly_collinear_columns_keep_their_digits():
    rows = sample().with_columns(c=pl.col("w") + 1e-6 * pl.col("b"))
    got, want = (lineal.iv(f"y ~ w + {other} | a ~ z0 + z1", rows, cov="HC3").tidy()[-1] for other in "cb")
    assert_same(got, want, 1e-7, 1e-9)


def test_prediction_needs_no_instruments(tmp_path):
    fit, new = lineal.iv("y ~ w | a ~ z0 + factor(h)", sample()), sample()["w", "a"]
    fit.save(tmp_path / "model.json")
    want = columns("1 w a") @ list(fit.coef.values())
    assert_allclose(lineal.load(tmp_path / "model.json").predict(new, interval="prediction")["prediction"], want)
    lagged = lineal.iv("y ~ w | a ~ lag(z0) + z1", sample().with_row_index("t"), time="t")
    assert_allclose(lagged.predict(new)["prediction"], columns("1 w a") @ list(lagged.coef.values()))
    groups = lineal.iv(ONE, sample(), by="h")
    assert_same(groups.predict(sample()["w", "a", "h"]), groups.predict(sample()))


def test_a_dot_skips_the_instruments_and_exogenous_terms_may_be_listed_again():
    rows = sample()["y", "w", "a", "z0", "z1", "z2"]
    for formula in ("y ~ . | a ~ z0 + z1 + z2", "y ~ w | a ~ z0 + w + z1 + z2"):
        assert lineal.iv(formula, rows).coef == lineal.iv(ONE, rows).coef


def test_the_command_chooses_it(tmp_path, capsys):
    sample(0.0).write_csv(path := tmp_path / "rows.csv")
    assert main(["fit", str(path), ONE, "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["model"] == "iv"


@pytest.mark.parametrize(
    ("model", "formula", "message"),
    [
        ("iv", "y ~ w | a + b ~ z0", "2 endogenous columns (a and b) and 1 instrument (z0)"),
        ("iv", "y ~ w | g | a ~ I(g/2)", "0 instruments. That leaves out 1 column (I(g/2))"),
        ("iv", "y ~ w | I(2*w) ~ z0", "No endogenous term can be estimated"),
        ("iv", "y ~ w + a | a ~ z0", "a cannot be both exogenous and endogenous"),
        ("iv", "y ~ w | a ~ a + z0", "a cannot be both endogenous and an instrument"),
        ("iv", "y ~ w | a ~ z0 | g", "Instruments come last"),
        ("iv", "y ~ a | z0", "write y ~ 1 | a ~ z0"),
        ("iv", "y ~ a + w | z0 + w", "y ~ w | a ~ z0"),
        ("ols", "y ~ a + w | z0 + w", "use iv with y ~ w | a ~ z0"),
        ("iv", "y ~ w + [a ~ z0 + z1]", "y ~ w | a ~ z0 + z1."),
        ("ols", "y ~ w | g | (a | b ~ z0 + z1)", "y ~ w | g | a + b ~ z0 + z1."),
        ("ols", ONE, "ols takes no instruments. Use iv."),
    ],
)
def test_errors(model, formula, message):
    with pytest.raises(lineal.LinealError) as error:
        getattr(lineal, model)(formula, sample())
    assert message in str(error.value)
