"""The defaults for clusters and for series, against their definitions in dense matrices."""

import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same

import lineal
from lineal.inference.covariance import clusters, effective
from lineal.models.quantile.estimate import QuantileOptions


def sample(sizes, treated, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, e = rng.normal(size=(2, len(g))) + rng.normal(size=(2, len(sizes)))[:, g]
    period = np.arange(len(g)) % 6
    columns = {"y": e, "x": x, "t": 1.0 * (g < treated), "d": 1.0 * (g < treated) * (period > 2)}
    return pl.DataFrame(columns | {"g": g, "period": period, "w": rng.uniform(1, 3, len(g))})


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(clusters, "MOST_ROWS", 0)


def imbens_kolesar(X, y, g, contrast):
    """The standard error and the degrees of freedom."""
    n, bread = len(y), np.linalg.inv(X.T @ X)
    M = np.eye(n) - X @ bread @ X.T
    e, pairs = M @ y, (g == g[:, None]) & ~np.eye(n, dtype=bool)
    omega = np.mean(e**2) * np.eye(n) + np.outer(e, e)[pairs].mean() * pairs
    columns = []
    for own in (g == each for each in np.unique(g)):
        values, vectors = np.linalg.eigh(M[np.ix_(own, own)])
        columns.append(M[:, own] @ (vectors / np.sqrt(values)) @ vectors.T @ X[own] @ bread @ contrast)
    G = np.column_stack(columns)
    eigenvalues = np.linalg.eigvalsh(G.T @ omega @ G)
    return np.linalg.norm(G.T @ y), eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues)


def test_coefficients_and_contrasts_follow_imbens_and_kolesar():
    data = sample([2, 30, 9, 5, 14, 6, 40, 3, 8, 11], treated=4)
    fit = lineal.ols("y ~ x + t", data, cluster="g")
    X = np.column_stack([np.ones(len(data)), data["x"], data["t"]])
    got = pl.concat(each.select("std_error", "df") for each in (fit.tidy(), fit.means(at={"x": 2, "t": 1})))
    want = [imbens_kolesar(X, data["y"].to_numpy(), data["g"].to_numpy(), c) for c in [*np.eye(3), [1, 2, 1]]]
    assert_close(got.to_numpy(), want, rtol=1e-8)


def test_a_comparison_of_equal_clusters_is_welchs_with_equal_variances():
    data = sample([12] * 20, treated=3)
    means = data.group_by("g").agg(pl.mean("y", "t")).sort("g")["y"].to_numpy()
    row = lineal.ols("y ~ t", data, cluster="g").tidy().row(1, named=True)
    assert_close(row["std_error"], np.sqrt(means[:3].var(ddof=1) / 3 + means[3:].var(ddof=1) / 17))
    assert_close(row["df"], (1 / 3 + 1 / 17) ** 2 / (1 / 9 / 2 + 1 / 17**2 / 16))


@pytest.mark.parametrize(
    ("formula", "term", "cluster"),
    [("y ~ x + t", "t", "g"), ("y ~ x + d | g + period", "d", "g"), ("y ~ x + d | g + period", "d", ["g", "period"])],
)
def test_one_treated_cluster_gives_no_test(either_size, formula, term, cluster):
    fit = lineal.ols(formula, sample([12] * 25, treated=1), cluster=cluster)
    p_values = dict(fit.tidy().select("term", "p_value").rows())
    assert p_values[term] is None
    assert p_values["x"] is not None
    assert any("a single cluster" in notice for notice in fit.notices)
    assert fit.slopes(term)["p_value"][0] is None
    assert fit.glance()["p_value"][0] is None


@pytest.mark.parametrize("formula", ["y ~ x + t", "y ~ x + d | g + period"])
@pytest.mark.parametrize("treated", [3, 20])
def test_the_method_for_large_fits_is_near_cr2(monkeypatch, formula, treated):
    data = sample([12, 18, 30, 24] * 10, treated)
    exact = lineal.ols(formula, data, cluster="g", weights="w").tidy()
    monkeypatch.setattr(clusters, "MOST_ROWS", 0)
    cheap = lineal.ols(formula, data, cluster="g", weights="w").tidy()
    assert_close(cheap["std_error"], exact["std_error"], rtol=0.05)
    assert_close(cheap["df"], exact["df"], rtol=0.25)


def test_the_levels_of_a_large_factor_have_their_own_degrees_of_freedom(monkeypatch):
    data = sample([6] * 400, treated=0).with_columns(f=pl.when(pl.col("g") < 4).then(99).otherwise(pl.col("g") % 33))
    monkeypatch.setattr(clusters, "MOST_ROWS", 0)
    exact = lineal.ols("y ~ x + factor(f)", data, cluster="g").tidy()
    monkeypatch.setattr(effective, "_MOST_WORK", 0)
    rough = lineal.ols("y ~ x + factor(f)", data, cluster="g").tidy()
    assert_close(rough["df"][:2], exact["df"][:2])
    assert (rough["df"] <= exact["df"] * 1.1).all()
    assert rough["df"][-1] < 7


def test_many_equal_clusters_keep_cr1():
    data = sample([4] * 3000, treated=1500)
    default, named = (lineal.ols("y ~ x + t", data, cluster="g", cov=cov) for cov in (None, "CR1"))
    assert_close(default.tidy()["std_error"], named.tidy()["std_error"])
    assert default.error_kind.startswith("CR1")


def test_the_units_of_weights_and_other_responses_do_not_matter(either_size):
    data = sample([5, 20, 9, 14] * 4, treated=5)
    alone = lineal.ols("y ~ t", data, cluster="g", weights="w")
    both = lineal.ols("x + y ~ t", data, cluster="g", weights="1000 * w")
    assert_same(both.tidy().filter(response="y").drop("response"), alone.tidy())
    assert_close(both.glance()["p_value"][1], alone.glance()["p_value"][0])
    assert_same(pickle.loads(pickle.dumps(alone)).test("t = 1"), alone.test("t = 1"))


def test_a_rare_treatment_does_not_widen_the_predictions_of_the_rest(either_size):
    fit = lineal.ols("y ~ t", sample([12] * 40, treated=2), cluster="g")
    bands = fit.predict({"t": [0, 1]}, interval="confidence")
    multipliers = (bands["upper"] - bands["prediction"]) / bands["std_error"]
    assert multipliers[0] < 2.1
    assert multipliers[1] > 6


def test_the_mean_of_a_series_follows_the_definition():
    n, rng = 125, np.random.default_rng(0)
    y = np.convolve(rng.normal(size=n + 3), np.ones(4), "valid")
    e = y - y.mean()
    rho = e[1:] @ e[:-1] / (e @ e)
    rho += (1 + 3 * rho) / n
    kept = 1 - 2 * rho / (1 - rho) / n
    rho += np.sqrt((1 - rho**2) / n)
    white = np.append(e[0] * np.sqrt(1 - rho**2), e[1:] - rho * e[:-1]) / np.sqrt(kept)
    components = [np.sqrt(2 / n) * np.cos(np.pi * j * (np.arange(n) + 0.5) / n) @ white for j in range(1, 11)]
    row = lineal.ols("y ~ 1", {"y": y}, cov="HAC").tidy().row(0, named=True)
    assert_close([row["std_error"], row["df"]], [np.sqrt(np.mean(np.square(components)) / (n - 1)) / (1 - rho), 10])


@pytest.mark.parametrize("n", [300, 20_000])
def test_a_series_gives_the_same_in_any_order_and_any_basis(n):
    x, z, y = np.random.default_rng(1).normal(size=(3, n)).cumsum(axis=1) % 5
    data = pl.DataFrame({"y": y, "x": x, "z": z, "t": np.arange(n)})
    want = lineal.ols("y ~ x + z", data, cov="HAC").test("x - z = 0").drop("hypothesis")
    fit = lineal.ols("y ~ x + I(x + z)", data.sample(fraction=1, shuffle=True, seed=0), cov="HAC", time="t")
    assert_same(fit.test("x = 0").drop("hypothesis"), want, rtol=1e-7)


@pytest.mark.parametrize("factors", [["u", "c"], ["u", "c", "half"]])
def test_absorbed_factors_with_many_components_count_as_their_dummies(factors):
    u, period = np.divmod(np.arange(80), 2)
    y, x = np.random.default_rng(2).normal(size=(2, 80))
    data = {"y": y, "x": x, "u": u, "c": u // 2 * 2 + period, "half": u // 20}
    dummies = np.column_stack([x, *(data[f][:, None] == np.unique(data[f]) for f in factors)])
    assert lineal.ols("y ~ x", data, absorb=factors).glance()["df_resid"][0] == 80 - np.linalg.matrix_rank(dummies)


def test_a_model_without_leverages_loses_only_what_rests_on_one_cluster(either_size, monkeypatch):
    monkeypatch.setattr(QuantileOptions, "covariance", "clustered")  # With a bread that gives each row its own density.
    fit = lineal.quantile("y ~ x + t", sample([30] * 25, treated=1), tau=[0.4, 0.6], cluster="g", cov="kernel")
    assert fit.tidy()["p_value"].is_null().to_list() == [False, False, True] * 2
