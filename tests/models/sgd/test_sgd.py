"""Gradient descent against the rule written out, and against the optima that it should reach."""

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, table

import lineal
from lineal.sources.source import Run

FORMULA = "y ~ x + z + g*v + unit"
PLAIN = {"standardize": False, "average": False, "shuffle": False}


def sample(n, seed=0, levels=5):
    rng = np.random.default_rng(seed)
    a, b, g = rng.normal(size=n), rng.normal(size=n), rng.integers(levels, size=n)
    y = 3 + 2 * a - b + rng.normal(size=levels)[g] + rng.standard_t(5, n)
    return pl.DataFrame({"y": y, "a": 2000 + 50 * a, "b": 1e-4 * (a + 0.3 * b), "g": g})


def loss(fit):
    return fit.glance()["loss"][0]


def least_check_loss(X, y, tau):
    """The dual linear programme."""
    from scipy.optimize import linprog

    X = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    return -linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=(tau - 1, tau)).fun


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=1000, threads=options.threads))


@pytest.mark.parametrize("batch", [1, 7, "full"])
@pytest.mark.parametrize(("tau", "penalty"), [(None, 0), (None, 30), (0.3, 0)])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_textbook_rule_is_exactly_that(batch, tau, penalty, lazy, monkeypatch):
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=50))
    X, y = np.column_stack([np.ones(240), table()["x"], table()["v"]]), table()["y"].to_numpy()
    beta, size, losses = np.zeros(3), 240 if batch == "full" else batch, []
    for _ in range(3):
        for start in range(0, 240, size):
            x, r = X[start : start + size], (y - X @ beta)[start : start + size]
            beta = beta + 0.002 * (
                (r if tau is None else tau - (r < 0)) @ x / len(x) - penalty / 240 * beta * [0, 1, 1]
            )
        r = y - X @ beta
        losses.append(r @ r if tau is None else r @ (tau - (r < 0)))
    options = {"batch_size": batch, "penalty": penalty} | ({"loss": "quantile", "tau": tau} if tau else {})
    fit = lineal.sgd(
        "y ~ x + v", table().lazy() if lazy else table(), learning_rate=0.002, epochs=3, **PLAIN, **options
    )
    assert_close(fit.tidy()["estimate"], beta)
    assert_close(fit.history()["loss"][1:], losses)


def test_averaging_is_the_mean_of_the_steps():
    beta, path = np.zeros(2), []
    for x, y in zip(np.column_stack([np.ones(240), table()["v"]]), table()["y"], strict=True):
        path.append(beta := beta + 0.05 * (y - x @ beta) * x)
    options = PLAIN | {"average": True, "learning_rate": 0.05, "epochs": 1}
    assert_close(lineal.sgd("y ~ v", table(), **options).tidy()["estimate"], np.mean(path, axis=0))
    halves = lineal.sgd("y ~ v", table()[:100], **options).update(table()[100:])
    assert_close(halves.tidy()["estimate"], np.mean(path, axis=0))


def fitted_by_numpy(X, y, w):
    X = X / np.linalg.norm(X, axis=0)
    return X @ np.linalg.lstsq(X * np.sqrt(w)[:, None], y * np.sqrt(w), rcond=1e-13)[0]


def dummies(column):
    return column.to_dummies().to_numpy().T.astype(float)


def complete():
    return table().drop_nulls("z")


def by_hand(formula):
    """The columns that span each formula."""
    x, z, v = complete()["x", "z", "v"].to_numpy().T
    g, one = dummies(complete()["g"]), np.ones(len(x))
    return {
        FORMULA: [x, z, *g, *(g * v), *dummies(complete()["unit"])],
        "y ~ 0 + x + v": [x, v],
        "y ~ poly(z, 5, raw=True)": [((z - z.mean()) / z.std()) ** k for k in range(6)],
        "y ~ x + v + I(x + v)": [one, x, v],
    }[formula]


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + v", "y ~ poly(z, 5, raw=True)", "y ~ x + v + I(x + v)"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 16}, {"batch_size": "full"}, PLAIN])
def test_convergence_is_least_squares(formula, options):
    fit = lineal.sgd(formula, complete(), weights="w", tolerance=1e-16, **options)
    want = fitted_by_numpy(np.array(by_hand(formula)).T, *complete()["y", "w"].to_numpy().T)
    assert_close(fit.predict()["prediction"], want, 1e-6, 1e-6)


def test_a_dependent_column_is_named_and_the_others_are_least_squares():
    fit = lineal.sgd("y ~ x + v + I(x + v)", complete(), tolerance=1e-16)
    X = np.array(by_hand("y ~ x + v + I(x + v)")).T
    assert_close(fit.tidy()["estimate"][:3], np.linalg.lstsq(X, complete()["y"].to_numpy(), rcond=None)[0], 1e-5, 1e-7)
    assert "I(x + v) cannot be estimated" in fit.notices[0]


def test_raw_columns_need_no_tuning():
    data = pl.read_csv(TESTS / "data" / "hard_sgd_unscaled.csv")
    assert_close(lineal.sgd("y ~ x", data).tidy()["estimate"], np.polyfit(data["x"], data["y"], 1)[::-1], 1e-3)


@pytest.mark.parametrize("levels", [5, 300])
@pytest.mark.parametrize("order", ["y", "a", "g"])
def test_sorted_rows_in_many_batches(order, levels, small_batches):
    data, formula = sample(8000, levels=levels).sort(order), "y ~ a + b + factor(g)"
    fit = lineal.sgd(formula, data.lazy(), threads=1)
    X, y = np.column_stack([data["a"], data["b"], dummies(data["g"]).T]), data["y"].to_numpy()
    assert_close(loss(fit), np.square(y - fitted_by_numpy(X, y, np.ones(len(y)))).sum(), 1e-5)
    assert_close(loss(fit), fit.augment()["residual"].pow(2).sum())
    assert (np.diff(fit.history()["loss"]) <= 1e-9).all()
    if levels == 5:
        assert fit.coef == lineal.sgd(formula, data.lazy(), threads=3).coef


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("levels", [12, 300])
def test_the_penalty_is_ridge(levels, standardize):
    data = sample(3000, levels=levels)
    X = np.column_stack([data["a"], data["b"], np.eye(levels)[data["g"]][:, 1:]])
    Z, ridge = X - X.mean(axis=0), 40 * np.diag(X.var(axis=0) if standardize else np.ones(X.shape[1]))
    fitted = data["y"].mean() + Z @ np.linalg.solve(Z.T @ Z + ridge, Z.T @ data["y"].to_numpy())
    fit = lineal.sgd("y ~ a + b + factor(g)", data, penalty=40, standardize=standardize, tolerance=1e-14)
    assert_close(fit.predict()["prediction"], fitted, atol=1e-5)
    assert_close(loss(fit), np.square(data["y"].to_numpy() - fitted).sum(), 1e-6)


@pytest.mark.parametrize("tau", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("kind", ["few", "sorted", "tiny", "ties"])
def test_the_quantile_loss_reaches_its_least(tau, kind, small_batches):
    data = sample(30 if kind == "few" else 2500, seed=1)
    data = data.with_columns(pl.col("y").round()) if kind == "ties" else data.sort("y")
    unit = 1e-9 if kind == "tiny" else 1
    given = data.with_columns(pl.col("y") * unit)
    fit = lineal.sgd("y ~ a + b", given.lazy() if kind == "sorted" else given, loss="quantile", tau=tau)
    assert_close(loss(fit) / unit, least_check_loss(data["a", "b"].to_numpy(), data["y"].to_numpy(), tau), 1e-3)


@pytest.mark.parametrize("size", [1e6, 1e15, 1e30])
def test_an_outlier_does_not_move_the_median(size):
    data = sample(2000)
    wild = data.with_columns(data["y"].clone().scatter(data["y"].arg_max(), size))
    got, want = (lineal.sgd("y ~ a + b", each, loss="quantile").predict()["prediction"] for each in (wild, data))
    assert_close(got, want, atol=0.05)


@pytest.mark.parametrize("penalty", [0, 5])
def test_updates_reach_the_fit_to_all_rows(penalty, tmp_path):
    data, formula = sample(900).sort("g", "a"), "y ~ a + b + factor(g)"
    fit = lineal.sgd(formula, data[:300], penalty=penalty)
    for start, stop in [(300, 301), (301, 600), (600, 900)]:
        fit.save(tmp_path / "model.json")
        fit = lineal.load(tmp_path / "model.json").update(data[start:stop])
    want = lineal.sgd(formula, data, penalty=penalty, tolerance=1e-14)
    assert_close(fit.predict(data)["prediction"], want.predict(data)["prediction"], atol=5e-3)
    assert_close(fit.glance()["n", "loss"], want.glance()["n", "loss"], 1e-4)


@pytest.mark.parametrize(("levels", "options"), [(5, {"loss": "quantile", "tau": 0.7}), (300, {})])
def test_updates_without_exact_sums_come_close(levels, options):
    data, formula = sample(12_000, levels=levels), "y ~ a + b + factor(g)"
    fit = lineal.sgd(formula, data[:3000], **options)
    for start in range(3000, 12_000, 3000):
        fit = fit.update(data[start : start + 3000])
    r = fit.augment(data)["residual"].to_numpy()
    assert_close(r @ (0.7 - (r < 0) if options else r), loss(lineal.sgd(formula, data, **options)), 5e-3)


@pytest.mark.parametrize("options", [{}, {"loss": "quantile"}, {"penalty": 1}, {"learning_rate": 0.1}])
def test_a_constant_response_is_fitted(options):
    fit = lineal.sgd("y ~ x", table().with_columns(y=0.1), **options)
    assert_close(fit.predict()["prediction"], 0.1)


@pytest.mark.parametrize("options", [{}, {"loss": "quantile"}])
def test_an_exact_line_is_found(options):
    fit = lineal.sgd("y ~ x + v", table().with_columns(y=1 + 2 * pl.col("x")), **options)
    assert_close(fit.tidy()["estimate"], [1, 2, 0], atol=1e-6)


def test_divergence_raises():
    with pytest.raises(lineal.LinealError, match="diverged in epoch 1: learning_rate=0.01"):
        lineal.sgd("y ~ z", table(), learning_rate=0.01, epochs=1, **PLAIN)


def test_no_fit_falls_short_in_silence(monkeypatch):
    assert "before it had converged" in lineal.sgd(FORMULA, table(), epochs=1).notices[-1]
    assert "short of least squares" in lineal.sgd("y ~ x", table(), learning_rate=1e-6, epochs=2).notices[-1]
    monkeypatch.setattr("lineal.models.sgd.svrg.MOST_EPOCHS", 1)
    with pytest.raises(lineal.LinealError, match="has not converged after 1 epoch"):
        lineal.sgd(FORMULA, table())
