"""Quantile regression finds the optimum, however the rows are read."""

import itertools

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, assert_same, dataset, table
from quantile_problems import KINDS, highs, loss, matrix, problem

import lineal
from lineal.models.quantile import band_sampler, search
from lineal.sources.source import Run

FORMULA = "y ~ a + b + g"


@pytest.fixture
def stream(monkeypatch):
    """Calling it makes a few thousand rows take the way of millions."""

    def start(batch_rows=700, held=False):
        monkeypatch.setattr(search, "_FEW_CELLS", 0)
        monkeypatch.setattr(search, "_SAMPLING", 1.0)
        if not held:
            monkeypatch.setattr("lineal.rows.stream.SMALL_CELLS", 0)
        monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=batch_rows))

    return start


def estimates(fit):
    return fit.tidy()["estimate"].fill_null(0).to_numpy()


def assert_optimal(kind, n, seed):
    data, tau = problem(kind, n, seed)
    X, y, w = matrix(data), data["y"].to_numpy(), data["w"].to_numpy()
    fit = lineal.quantile(FORMULA, data, tau=tau, weights="w", cov=None)
    least = loss(X, y, w, tau, highs(X, y, w, tau))
    assert_close([loss(X, y, w, tau, estimates(fit)), fit.glance()["loss"][0]], [least] * 2, 1e-10, 1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_is_that_of_highs(kind):
    for seed, n in enumerate([12, 13, 20, 40, 41, 100, 300]):
        assert_optimal(kind, n, seed)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_search_by_passes_is_exact_too(kind, held, stream):
    stream(held=held)
    assert_optimal(kind, 2500, int(held))


@pytest.mark.parametrize("kind", KINDS)
def test_passes_and_row_order_change_no_table_or_notice(kind, stream):
    data, tau = problem(kind, 3000, 5)
    want = lineal.quantile(FORMULA, data, tau=[tau, 0.6], weights="w")
    stream()
    got = lineal.quantile(FORMULA, data.sort("y"), tau=[tau, 0.6], weights="w", seed=3)
    assert_same(got.tidy(), want.tidy(), 1e-6, 1e-9)
    assert_same(got.glance(), want.glance())
    assert got.notices == want.notices


@pytest.mark.parametrize(
    "options", [{"cov": "kernel", "cluster": "g"}, {"cov": "bootstrap", "draws": 5}, {"penalty": 0.1}]
)
def test_a_file_gives_what_memory_gives(options, stream, tmp_path):
    data, _ = problem("plain", 3000, 0)
    data.write_parquet(tmp_path / "d.parquet")
    want = lineal.quantile("y ~ a + b", data, **options)
    stream()
    assert_same(lineal.quantile("y ~ a + b", tmp_path / "d.parquet", **options).tidy(), want.tidy())


@pytest.mark.parametrize("kind", ["plain", "zeros", "few", "rare"])
def test_a_large_fit_takes_few_passes_and_keeps_few_rows(kind, monkeypatch):
    kept, finish = [], band_sampler.BandSampler.finish

    def watched(self, summary):
        found = finish(self, summary)
        if self.typical_weight == 1 and len(self.plane.beta) > 1:
            kept.append(len(found[0]))
        return found

    monkeypatch.setattr(band_sampler.BandSampler, "finish", watched)
    lineal.quantile(FORMULA, problem(kind, 200_000, 1)[0], cov=None)
    assert 1 <= len(kept) <= 4
    assert max(kept) < 25_000


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e-50, 0), (1e50, 0), (1, 2.0**30)])
@pytest.mark.parametrize("kind", ["plain", "counts"])
def test_units_do_not_matter(kind, scale, offset):
    data = problem(kind, 201, 0)[0].with_columns((pl.col("y", "a") * 1024).round() / 1024)
    moved = data.with_columns(y=pl.col("y") * scale + offset, a=pl.col("a") * 2**20 + offset * 1024)
    want, got = (lineal.quantile(FORMULA, each, tau=0.3) for each in (data, moved))
    for column in ("estimate", "std_error"):
        assert_close(got.tidy()[column][1:].to_numpy() * [2**20, 1, 1, 1] / scale, want.tidy()[column][1:], 1e-9, 1e-13)
    assert_close(got.glance()["loss"] / scale, want.glance()["loss"], 1e-12)


@pytest.mark.parametrize("streamed", [False, True])
def test_raw_powers_give_the_fit_of_orthogonal_ones(streamed, stream):
    data = problem("plain", 2000, 0)[0].with_columns(a=pl.col("a") + 2000)
    want = lineal.quantile("y ~ poly(a, 4)", data, tau=0.7)
    if streamed:
        stream()
    got = lineal.quantile("y ~ poly(a, 4, raw=True)", data, tau=0.7)
    assert_same(got.glance(), want.glance())
    assert_same(got.predict(data, interval="confidence"), want.predict(data, interval="confidence"), 1e-7, 1e-8)


def test_a_wild_response_changes_nothing_but_its_side():
    data, _ = problem("plain", 300, 0)
    fits = [lineal.quantile(FORMULA, data.with_columns(data["y"].clone().scatter(0, y))) for y in (1e3, 1e15)]
    assert_same(fits[1].tidy(), fits[0].tidy())


@pytest.mark.parametrize("n", [1, 2, 8, 9, 40])
def test_an_intercept_alone_is_the_sample_quantile(n):
    rng = np.random.default_rng(n)
    data, taus = {"y": rng.normal(size=n).round(1), "k": rng.integers(1, 4, n)}, [0.125, 0.25, 0.5, 0.75, 0.99]
    for counts, y in ((None, data["y"]), ("k", np.repeat(data["y"], data["k"]))):
        fit = lineal.quantile("y ~ 1", data, tau=taus, counts=counts, cov=None)
        assert_close(estimates(fit), np.quantile(y, taus, method="inverted_cdf"), 1e-15)


def test_a_factor_alone_gives_each_groups_quantile():
    data = pl.DataFrame({"g": np.repeat(list("abcdefghijkl"), 4), "y": np.random.default_rng(0).normal(size=48)})
    fit = lineal.quantile("y ~ 0 + g", data, cov=None)
    assert_close(estimates(fit), np.sort(data["y"].to_numpy().reshape(12, 4))[:, 1])
    assert "not unique" in fit.notices[0]


def test_the_notice_of_several_optima_agrees_with_trying_every_line():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(150):
        x, y, tau = np.append([0, 1], rng.integers(4, size=6)), rng.integers(4, size=8), rng.choice([0.25, 0.5])
        X = np.column_stack([np.ones(8), x])
        pairs = [[i, j] for i, j in itertools.combinations(range(8), 2) if x[i] != x[j]]
        lines = np.unique(np.round([np.linalg.solve(X[pair], y[pair]) for pair in pairs], 12) + 0.0, axis=0)
        losses = np.array([loss(X, y, np.ones(8), tau, line) for line in lines])
        several = bool((losses < losses.min() + 1e-9).sum() > 1)
        fit = lineal.quantile("y ~ x", {"x": x, "y": y}, tau=tau, cov=None)
        assert any("not unique" in notice for notice in fit.notices) == several
        seen.add(several)
    assert seen == {True, False}


@pytest.mark.parametrize("options", [{}, {"cov": "kernel"}, {"cluster": "site"}, {"penalty": 0.03}])
def test_counts_are_repeated_rows(options):
    data = table().drop_nulls().filter(pl.col("k") > 0)
    repeated = data[np.repeat(np.arange(data.height), data["k"])]
    got = lineal.quantile("y ~ x + g", data, counts="k", weights="w", tau=[0.3, 0.8], **options)
    want = lineal.quantile("y ~ x + g", repeated, weights="w", tau=[0.3, 0.8], **options)
    assert_same(got.tidy(), want.tidy())
    assert_same(got.glance(), want.glance())


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("kind", "n"), [("plain", 100), ("counts", 100), ("rare", 10), ("rare", 2500)])
def test_the_penalised_optimum_is_that_of_highs(kind, n, standardize, stream):
    data, tau = problem(kind, n, 2)
    X, y, w = matrix(data), data["y"].to_numpy(), np.ones(n)
    if n > 1000:
        stream()
    for penalty in (0.002, 0.05):
        each = n * penalty * np.append(0, X[:, 1:].std(axis=0) ** standardize)
        fit = lineal.quantile(FORMULA, data, tau=tau, penalty=penalty, standardize=standardize)
        got, want = (loss(X, y, w, tau, b) + each @ np.abs(b) for b in (estimates(fit), highs(X, y, w, tau, each)))
        assert_close(got, want, 1e-10)
        assert_close(fit.glance()["loss"], [loss(X, y, w, tau, estimates(fit))], 1e-10, 1e-10)


def test_a_penalty_gives_exact_zeros_and_allows_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 100))
    data = {"y": 5 * X[:, 0] + 0.1 * rng.normal(size=40), "same": np.ones(40)} | {f"x{j}": X[:, j] for j in range(100)}
    fit = lineal.quantile("y ~ .", data, penalty=0.2)
    assert fit.coef["x0"] > 4
    assert fit.glance()["edf"][0] == np.count_nonzero(estimates(fit)) < 20
    assert fit.tidy().columns == ["term", "estimate"]
    assert "same is constant" in fit.notices[0]
    assert np.count_nonzero(estimates(lineal.quantile("y ~ .", data, penalty=1e30))[1:]) == 0


def test_without_an_intercept_the_comparison_is_with_zero():
    engel = dataset("quantreg", "engel")
    X, y = engel.select("income").to_numpy(), engel["foodexp"].to_numpy()
    best = highs(X, y, np.ones(235), 0.3)
    fit = lineal.quantile("foodexp ~ 0 + income", engel, tau=0.3)
    assert_close(estimates(fit), best)
    assert_close(fit.glance()["pseudo_r2"], [1 - loss(X, y, np.ones(235), 0.3, best) / (0.3 * y.sum())])


@pytest.mark.parametrize("y", [[3.0] * 6, [0.0] * 6, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]])
def test_an_exact_fit_has_no_standard_errors(y):
    fit = lineal.quantile("y ~ x", {"x": range(6), "y": y}, tau=[0.2, 0.5])
    assert_close(estimates(fit), [y[0], y[1] - y[0]] * 2, atol=1e-15)
    assert fit.tidy()["std_error"].is_null().all()
    assert "The fit is exact" in str(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 50}, r"tau must lie in \(0, 1\)"),
        ({"tau": [0.5, 0.1, 0.5]}, "0.5 twice"),
        ({"tau": 1e-30}, "at least 1e-9"),
        ({"penalty": 1, "cov": "bootstrap"}, "no valid standard errors"),
        ({"cov": None, "cluster": "site"}, "cov=None"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.quantile("y ~ x", table(), **options)
