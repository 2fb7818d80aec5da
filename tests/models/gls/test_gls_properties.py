"""Correlated residuals against the textbook's formulas on the whole covariance matrix, and what must not matter."""

import datetime
from functools import cache

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same
from scipy import linalg, optimize
from statsmodels.tools.numdiff import approx_hess
from threadpoolctl import threadpool_limits

import lineal
from lineal.models.gls import observations, survey

NESTED = "y ~ x + t + (1 | site) + (t | subject) + ar1(t | subject)"


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@cache
def panel(subjects=36, times=7):
    rng = np.random.default_rng(3)
    subject, t = np.divmod(np.arange(subjects * times), times)
    site, (level, slope, of_site) = subject % 6, rng.standard_normal((3, subjects))
    noise = rng.standard_normal((subjects, times)) @ np.linalg.cholesky(linalg.toeplitz(0.4 ** np.arange(times))).T
    x, w = rng.standard_normal(len(t)), rng.uniform(0.5, 2, len(t))
    y = x + 2 * of_site[site] + 2 * level[subject] + slope[subject] * t + noise.ravel() / np.sqrt(w)
    table = pl.DataFrame({"y": y, "x": x, "t": t, "w": w, "subject": subject, "site": site})
    return table.filter(rng.random(len(t)) > 0.15)


class Dense:
    """`NESTED` with weights, at the SDs and correlations in the order of `variances()`."""

    def __init__(self, values, rows):
        level, slope, correlation, of_site, sigma, rho = values
        t, w, subject, site = (rows[name].to_numpy() for name in ("t", "w", "subject", "site"))
        same, Z = subject[:, None] == subject, np.column_stack([level + 0 * t, slope * t])
        self.random = same * (Z @ [[1, correlation], [correlation, 1]] @ Z.T) + of_site**2 * (site[:, None] == site)
        self.V = self.random + same * sigma**2 * rho ** np.abs(t[:, None] - t) / np.sqrt(np.outer(w, w))
        self.X, self.y = np.column_stack([np.ones(len(t)), rows["x"], t]), rows["y"].to_numpy()
        self.solved = np.linalg.solve(self.V, self.X)
        self.covariance = np.linalg.inv(self.X.T @ self.solved)
        self.coef = self.covariance @ self.solved.T @ self.y
        self.residual = self.y - self.X @ self.coef

    @property
    def loglik(self):
        determinants = np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(self.covariance)[1]
        squares = self.residual @ np.linalg.solve(self.V, self.residual)
        return -(determinants + squares + (len(self.y) - 3) * np.log(2 * np.pi)) / 2


@cache
def nested():
    fit = lineal.mixed(NESTED, panel(), weights="w")
    values = fit.variances()["sd_or_correlation"].to_numpy()
    return fit, values, Dense(values, panel())


def test_the_fit_is_at_the_top_of_the_whole_likelihood():
    fit, values, dense = nested()
    assert_close(fit.glance()["loglik"], dense.loglik, 1e-10)
    assert_close(fit.tidy()["estimate"], dense.coef, 1e-8)
    assert_close(fit.vcov(), dense.covariance, 1e-7)
    assert np.abs(optimize.approx_fprime(values, lambda each: Dense(each, panel()).loglik, 1e-6)).max() < 1e-3


def test_predictions_are_hendersons_and_their_errors_prasad_and_raos():
    fit, values, dense = nested()
    weights = np.linalg.solve(dense.V, dense.random).T
    left = dense.X - weights @ dense.X
    variance = (dense.random - weights @ dense.random + left @ dense.covariance @ left.T).diagonal()

    def effects(each):
        moved = Dense(each, panel())
        return moved.random @ np.linalg.solve(moved.V, dense.residual)

    slopes = optimize.approx_fprime(values, effects, 1e-6)
    information = -approx_hess(values, lambda each: Dense(each, panel()).loglik)
    variance = variance + 2 * (slopes * np.linalg.solve(information, slopes.T).T).sum(axis=1)
    got = fit.predict(interval="confidence")
    assert_close(got["prediction"], dense.X @ dense.coef + weights @ dense.residual, 1e-7, 1e-8)
    assert_close(got["std_error"], np.sqrt(variance), 2e-4)
    assert_close(fit.predict(panel()["x", "t"], population=True)["prediction"], dense.X @ dense.coef, 1e-7)


def test_a_history_gives_the_conditional_mean():
    fit, _, dense = nested()
    old = ~panel()["t"].is_in([3, 6]).to_numpy()
    weights = np.linalg.solve(dense.V[old][:, old], dense.V[old][:, ~old]).T
    got = fit.predict(panel().filter(~old).drop("y"), history=panel().filter(old).reverse())
    assert_close(got["prediction"], dense.X[~old] @ dense.coef + weights @ dense.residual[old], 1e-7, 1e-8)


def test_normalised_residuals_have_each_sites_mahalanobis_length():
    fit, _, dense = nested()
    got, site = fit.augment()["std_residual"].to_numpy(), panel()["site"].to_numpy()
    assert_close(
        np.bincount(site, got**2), np.bincount(site, dense.residual * np.linalg.solve(dense.V, dense.residual))
    )


def test_clustered_errors_of_a_plain_multilevel_fit_are_the_sandwichs():
    fit = lineal.mixed("y ~ x + t + (1 | site) + (t | subject)", panel(), weights="w", cluster="site", cov="CR1")
    table = fit.variances()
    values = [*table.filter(group="subject")["sd_or_correlation"], table.filter(group="site")["sd_or_correlation"][0]]
    dense, n = Dense([*values, table["sd_or_correlation"][-1], 0], panel()), len(panel())
    scores = np.eye(6)[panel()["site"]].T @ (dense.X * np.linalg.solve(dense.V, dense.residual)[:, None])
    assert_close(fit.vcov(), dense.covariance @ scores.T @ scores @ dense.covariance * 6 / 5 * (n - 1) / (n - 3), 1e-6)
    got = fit.predict(panel(), "confidence", population=True)["std_error"]
    assert_close(got, np.sqrt((dense.X @ fit.vcov() * dense.X).sum(axis=1)), 1e-7)


@pytest.mark.parametrize("df", ["satterthwaite", "kenward-roger"])
def test_eliminating_effects_gives_what_whole_matrices_do(df, monkeypatch):
    whole = lineal.mixed(NESTED, panel(), df=df)
    monkeypatch.setattr(survey, "_SMALL_GROUP", 0)
    monkeypatch.setattr(survey, "_LITTLE_WORK", 0)
    assert_same(lineal.mixed(NESTED, panel(), df=df).tidy(), whole.tidy(), 1e-4, 1e-6)


def test_degrees_of_freedom_beside_a_scaled_unstructured_matrix_are_those_of_the_whole_likelihood():
    rows = panel().filter(pl.col("t") < 3)
    fit = lineal.gls("y ~ x + us(t | subject)", rows, variance_power="w", df="satterthwaite")
    t, w, subject, x, y = (rows[name].to_numpy() for name in ("t", "w", "subject", "x", "y"))
    X = np.column_stack([np.ones(len(x)), x])

    def dense(values):
        """The restricted log-likelihood, and the variance of the slope."""
        R, sd = np.eye(3), values[t] * w ** values[6]
        R[np.triu_indices(3, 1)] = R[np.tril_indices(3, -1)] = values[3:6]
        V = (subject[:, None] == subject) * R[t][:, t] * np.outer(sd, sd)
        M = np.column_stack([X, y]).T @ np.linalg.solve(V, np.column_stack([X, y]))
        squares, determinants = 1 / np.linalg.inv(M)[2, 2], np.linalg.slogdet(V)[1] + np.linalg.slogdet(M[:2, :2])[1]
        return -(determinants + squares) / 2, np.linalg.inv(M[:2, :2])[1, 1]

    values = fit.variances()["sd_or_correlation"].to_numpy()
    slopes = optimize.approx_fprime(values, lambda each: dense(each)[1], 1e-7)
    variance = slopes @ np.linalg.solve(-approx_hess(values, lambda each: dense(each)[0]), slopes)
    assert_close(fit.tidy()["df"][1], 2 * dense(values)[1] ** 2 / variance, 1e-4)


def test_the_order_of_the_rows_and_their_units_do_not_matter():
    fit, values, _ = nested()
    rows = panel().sample(fraction=1, shuffle=True, seed=1)
    other = lineal.mixed(NESTED, rows.with_columns(y=pl.col("y") * 1e9, t=pl.col("t") / 12 + 2000), weights="w")
    assert_close(other.tidy()["statistic"][1:], fit.tidy()["statistic"][1:], 1e-5)
    assert_close(other.variances()["sd_or_correlation"][-1], values[-1], 1e-5)


def test_dates_count_their_gaps():
    rows = panel().with_columns(day=pl.lit(datetime.date(2024, 1, 1)) + pl.duration(weeks="t"))
    by_date, by_week = (lineal.gls(f"y ~ x + ar1({time} | subject)", rows) for time in ("day", "t"))
    assert_same(by_date.tidy(), by_week.tidy(), 1e-7)
    assert by_date.variances()["other_term"][-1] == "7 apart"


def test_text_times_go_by_the_numbers_in_them():
    rows = panel().with_columns(week=pl.format("week {}", 2 * pl.col("t")))
    assert_same(*(lineal.gls(f"y ~ x + toep({time} | subject)", rows).tidy() for time in ("week", "t")), 1e-7)


def test_groups_that_are_reduced_to_their_cross_products_give_the_closed_form():
    rng = np.random.default_rng(0)
    y = rng.standard_normal((500, 3)) @ rng.standard_normal((3, 3))
    subject, t = np.divmod(np.arange(y.size), 3)
    fit = lineal.gls("y ~ factor(t) + us(t | subject)", {"y": y.ravel(), "t": t, "subject": subject})
    assert_close(fit.covariance(wide=True).drop("time"), np.cov(y.T), 1e-6)
    assert_close(fit.tidy()["df"], 499, 1e-5)


def test_a_file_that_is_read_in_rounds_gives_the_same_fit(tmp_path, monkeypatch):
    options = {"cluster": "site"}
    want = lineal.mixed(NESTED, panel(), **options)
    panel().sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "panel.parquet", row_group_size=50)
    monkeypatch.setattr(observations, "MOST_CELLS_A_ROUND", 1500)
    got = lineal.mixed(NESTED, tmp_path / "panel.parquet", **options)
    assert_same(got.tidy(), want.tidy(), 1e-4, 1e-6)
    assert_same(got.effects(), want.effects(), 1e-4, 1e-5)
    assert_same(got.augment().sort("subject", "t"), want.augment(), 1e-4, 1e-5)


def test_variances_may_differ_by_orders_of_magnitude():
    rows = panel().with_columns(y=pl.col("y") * 10.0 ** pl.col("site"))
    got = lineal.gls("y ~ factor(site)", rows, variance_by="site").variances()["sd_or_correlation"]
    assert_close(got, rows.group_by("site").agg(pl.col("y").std()).sort("site")["y"], 1e-5)
    rows = panel().with_columns(y=pl.col("y") * pl.when(site=0).then(1e7).otherwise(1))
    got, rest = (lineal.gls("y ~ x", each, variance_by="site") for each in (rows, rows.filter(pl.col("site") > 0)))
    sd = got.variances()["sd_or_correlation"].to_numpy()
    assert_close(sd[1:], rest.variances()["sd_or_correlation"], 1e-5)
    want = np.polyfit(rows["x"], rows["y"], 1, w=1 / sd[rows["site"]])
    assert_close(got.tidy()["estimate"], want[::-1], 1e-6)


def test_fits_by_group_have_their_own_normalised_residuals():
    formula = "y ~ x + ar1(t | subject)"
    got = lineal.gls(formula, panel(), by="site").augment().filter(site=2)
    assert_close(got["std_residual"], lineal.gls(formula, panel().filter(site=2)).augment()["std_residual"], 1e-7)


def test_workers_see_the_rows_of_a_group_that_other_partitions_hold():
    frames = pytest.importorskip("dask.dataframe")
    fit, early = lineal.gls("y ~ x + ar1(t | subject)", panel()), panel().filter(pl.col("t") < 3)
    rows = panel().sort("t")
    spread = frames.from_pandas(rows.to_pandas(), npartitions=3)
    assert_close(fit.augment(spread)["std_residual"], fit.augment(rows)["std_residual"])
    assert_close(*(fit.predict(each, history=early)["prediction"] for each in (spread, rows)), atol=1e-12)


def test_a_group_has_its_own_line_and_a_share_of_the_variance():
    fit, values, dense = nested()
    own = panel().with_columns(pl.col("subject").cast(str))
    own = own.join(fit.group_coefficients("subject"), on="subject", maintain_order="left")
    assert_close(own["Intercept"] + own["t_right"] * own["t"] + fit.coef["x"] * own["x"], fit.predict()["prediction"])
    w = panel()["w"].to_numpy()
    random, of_site = dense.random.diagonal() @ w, values[3] ** 2 * w.sum()
    assert_close(fit.icc()["icc"], np.array([random - of_site, of_site]) / (dense.V.diagonal() @ w))


@pytest.mark.parametrize("terms", ["(1 | site) + (t | subject) + ar1", "(1 | site) + cs"])
def test_simulated_responses_have_the_fitted_covariance(terms):
    fit = nested()[0] if "ar1" in terms else lineal.mixed(f"y ~ x + t + {terms}(t | subject)", panel(), weights="w")
    new, values = panel().filter(pl.col("subject").is_in([0, 6, 7])).reverse(), fit.variances()["sd_or_correlation"]
    if "ar1" in terms:
        want = Dense(values, new).V
    else:  # Compound symmetry is AR(1) with no correlation, plus AR(1) with a correlation of 1.
        site, sigma, rho = values
        same, w = np.equal.outer(*[new["subject"].to_numpy()] * 2), new["w"].to_numpy()
        want = (
            Dense([0, 0, 0, site, sigma, 0], new).V + rho * sigma**2 * (same - np.eye(len(w))) / np.outer(w, w) ** 0.5
        )
    sd = np.sqrt(want.diagonal())
    draws = fit.simulate(new.drop("y"), draws=2000).to_numpy()
    assert_close(np.cov(draws) / np.outer(sd, sd), want / np.outer(sd, sd), 0, 0.1)
    given = fit.simulate(new, draws=500, conditional=True).mean_horizontal()
    assert_close(given, fit.predict(new)["prediction"], 0, 0.2 * values[-2])


def test_a_profile_ends_where_the_whole_likelihood_has_fallen_by_the_quantile():
    rows = panel().head(90)
    table = lineal.mixed("y ~ x + t + (1 | subject) + ar1(t | subject)", rows, weights="w").variances("profile")
    values = table["sd_or_correlation"].to_numpy()

    def deviance(others, k, value):
        level, sigma, rho = np.insert(others, k, value)
        return -2 * Dense([level, 0, 0, 0, sigma, rho], rows).loglik

    for k, end in ((0, "conf_high"), (2, "conf_low")):
        bounds = [(0, None), (0.1, None), (-0.99, 0.99)]
        del bounds[k]
        least = optimize.minimize(deviance, np.delete(values, k), (k, table[end][k]), bounds=bounds).fun
        assert_close(least - deviance(np.delete(values, k), k, values[k]), 3.841459, 1e-4)
