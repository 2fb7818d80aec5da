"""The default prior: what it ignores, what it spares, and its posterior against dense formulas."""

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, dataset, table
from scipy import integrate

import lineal
from lineal.models.bayes.adaptive import Search, _truncated_gamma

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


def factorial(n=150, seed=0):
    rng = np.random.default_rng(seed)
    a, b, t, x = rng.integers(4, size=n), rng.integers(3, size=n), rng.integers(2, size=n), rng.normal(2, 3, n)
    y = 0.3 * x * (a == 1) + (b == 0) + 0.3 * t + rng.standard_normal(n)
    return pl.DataFrame({"y": y, "x": x, "a": a, "b": b, "t": t, "w": rng.uniform(0.5, 2, n)})


@pytest.mark.parametrize("options", [{}, {"standardize": False, "weights": "w"}, {"noise_sd": 1}])
@pytest.mark.parametrize("terms", ["A + B + x", "A*x + T", "A*B*T", "0 + A + B + T*x", "A/B", "poly(x, 2)*B", "T*x"])
def test_no_baseline_matters(terms, options):
    def fitted(baselines):
        text = terms
        for name, ref in zip("ABT", baselines, strict=True):
            text = text.replace(name, f"factor({name.lower()}, ref={ref})")
        return lineal.bayes(f"y ~ {text}", factorial().filter((pl.col("a") > 0) | (pl.col("b") > 0)), **options)

    first, second = fitted([0, 0, 0]), fitted([2, 1, 1])
    assert_same(first.predict(interval="confidence"), second.predict(interval="confidence"), 1e-6, 1e-8)
    assert_close(first.evidence(), second.evidence(), 1e-8)


@pytest.mark.parametrize(("columns", "widest"), [(8, np.inf), (120, 5)])
def test_the_posterior_is_that_of_the_priors_that_it_reports(columns, widest):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (60, columns))
    y = X @ np.r_[2, 0.1 * rng.standard_normal(columns - 1)] + rng.standard_normal(60)
    data, named = lineal.matrix(X, y=y), {"x1": 0.25, "x2": widest}
    fit = lineal.bayes("y ~ .", data, prior_sd=named)
    sds = dict(fit.priors().select("term", "sd").rows())
    assert_close([sds[name] for name in named], list(named.values()))
    given = lineal.bayes("y ~ .", data, prior_sd=sds, noise_sd=fit.glance()["sigma"].item())
    assert_close(fit.tidy()["estimate"], given.tidy()["estimate"], 1e-8)
    assert_close(fit.glance().select("edf", "log_evidence"), given.glance().select("edf", "log_evidence"), 1e-8)
    assert (fit.tidy()["std_error"] > given.tidy()["std_error"]).all()
    assert "hardly shrunk: x0" in str(fit)


def test_the_search_among_few_rows_finds_the_same_prior(monkeypatch):
    data = lineal.matrix(np.random.default_rng(0).standard_normal((30, 90)), y=np.arange(30.0))
    quick = lineal.bayes("y ~ .", data).tidy()
    monkeypatch.setattr(Search, "_given_wide", lambda *arguments: None)
    assert_same(quick, lineal.bayes("y ~ .", data).tidy(), 1e-6, 1e-9)


def test_a_balanced_factor_is_shrunk_as_by_james_and_stein():
    means = np.linspace(-3, 3, 12)
    fit = lineal.bayes("y ~ factor(g)", {"y": np.repeat(means, 4), "g": np.repeat(np.arange(12), 4)}, noise_sd=1)
    shrinkage = (11 - 2) / (4 * means @ means)
    assert_close(fit.predict({"g": np.arange(12)})["prediction"], (1 - shrinkage) * means, 2e-3)


def test_a_treatment_is_spared_beside_an_irrelevant_factor():
    t, site = np.arange(200) % 2, np.arange(200) // 2 % 20
    data = {"y": 0.5 * t + np.random.default_rng(0).standard_normal(200), "t": t, "site": site}
    got, plain = (model("y ~ t + factor(site)", data).tidy() for model in (lineal.bayes, lineal.ols))
    assert_close(got["estimate"][1], plain["estimate"][1], 0.05)
    assert got["estimate"][2:].std() < 0.5 * plain["estimate"][2:].std()


@pytest.mark.parametrize(("shape", "rate"), [(0.5, 0), (0.5, 30), (4, 3), (4, 5), (2000, 1500)])
def test_the_truncated_gamma(shape, rate):
    def moment(k):
        return integrate.quad(lambda b: b**k * np.exp((shape - 1) * np.log(b) + rate * (1 - b)), 0, 1)[0]

    mean = moment(1) / moment(0)
    assert_close(_truncated_gamma(shape, rate), [mean, np.sqrt(moment(2) / moment(0) - mean**2)], 1e-3)


def test_margins_have_the_credible_intervals_of_tidy():
    fit = lineal.bayes("weight ~ feed", dataset("datasets", "chickwts"))
    assert_same(fit.slopes().drop("term", "contrast"), fit.tidy()[1:].drop("term"))
    assert_close(-fit.contrasts("feed")["conf_high"][:5], fit.tidy()["conf_low"][1:])
    assert fit.means("feed").columns == ["feed", "estimate", "std_error", "conf_low", "conf_high"]


def test_flat_priors_must_be_on_independent_columns():
    with pytest.raises(lineal.LinealError, match="cannot be told apart"):
        lineal.bayes("y ~ x + I(2*x) + g", table(), prior_sd={"x": np.inf, "I(2 * x)": np.inf})


def test_intervals_cover_contrasts_with_a_control_that_is_not_always_clear():
    rng, level = np.random.default_rng(0), np.arange(96) % 12
    covered = []
    for _ in range(100):
        data = {"y": 0.8 * (level > 0) + rng.standard_normal(96), "level": level}
        table = lineal.bayes("y ~ factor(level)", data).tidy()[1:]
        covered.append(((table["conf_low"] < 0.8) & (table["conf_high"] > 0.8)).mean())
    assert 0.92 < np.mean(covered) < 0.995
