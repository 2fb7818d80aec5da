"""Ridge, lasso and elastic net, against their definitions written out directly and against scikit-learn."""

import mpmath
import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, dataset, table
from scipy import optimize, sparse
from sklearn import linear_model

import lineal

SHAPES = {"tall": (120, 8), "few rows": (25, 60), "wide": (30, 420)}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture(autouse=True)
def small_matrices_stay_sparse(monkeypatch):
    monkeypatch.setattr("lineal.rows.sparse._QUICKER_DENSE", 0)


def made(n, p, seed=0):
    """Correlated columns, off centre and in mixed units; a response; and weights."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    y = 3 + Z[:, :4] @ [2, -1.5, 1, -0.5] + rng.standard_normal(n)
    return (Z + rng.uniform(-3, 3, p)) * 10 ** rng.uniform(-1, 1, p), y, rng.uniform(0.2, 3, n)


def fit_to(model, X, y, formula="y ~ .", **options):
    return getattr(lineal, model)(formula, lineal.matrix(X, y=y), **options)


def estimates(fit):
    return fit.tidy()["estimate"].to_numpy()


def sd(X, w):
    return np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))


def direct_ridge(X, y, w, penalties):
    """With a penalty for each column, as least squares with added rows."""
    A = np.vstack([np.c_[np.ones(len(y)), X] * np.sqrt(w)[:, None], np.diag(np.sqrt(np.r_[0, penalties]))])
    return np.linalg.lstsq(A, np.r_[y * np.sqrt(w), np.zeros(X.shape[1] + 1)])[0]


def assert_optimal(coef, X, y, w, l1, l2=0.0, signs=0, intercept=True, tolerance=1e-9):
    """The subgradient conditions, for penalties on each column in its own units."""
    beta = coef[intercept:]
    residual = (y - X @ beta - coef[0] * intercept) * w / w.sum()
    gradient, allowed = X.T @ residual - l2 * beta, tolerance * np.sqrt(np.average(X**2, 0, w)) * y.std()
    assert not intercept or abs(residual.sum()) < tolerance * y.std()
    assert (beta * signs >= 0).all()
    off = np.where(
        beta != 0, np.abs(gradient - l1 * np.sign(beta)), np.where(signs, gradient * signs, abs(gradient)) - l1
    )
    assert (off <= allowed).all()


def path_matrix(fit):
    wide = fit.path().pivot("term", index="penalty", values="estimate")
    columns = [wide[term] if term in wide.columns else np.zeros(wide.height) for term in fit.terms]
    return wide["penalty"].to_numpy(), np.array(columns).T


@every_shape
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_is_its_definition(shape, standardize):
    X, y, w = made(*SHAPES[shape])
    factors = np.r_[0, 2, 0.5, np.ones(X.shape[1] - 3)]
    for given in (None, factors):
        fit = fit_to("ridge", X, y, penalty=7, weights=w, standardize=standardize, penalty_factors=given)
        each = 7 * (1 if given is None else given) * (sd(X, w) ** 2 if standardize else np.ones(X.shape[1]))
        want = direct_ridge(X, y, w, each)
        assert_close(estimates(fit), want, 1e-7, 1e-10)
        assert_close(fit.glance()["loss"], w @ (y - want[0] - X @ want[1:]) ** 2 + each @ want[1:] ** 2)


@every_shape
def test_leave_one_out_equals_refitting_without_each_row(shape):
    X, y, w = made(*SHAPES[shape])
    X = X[:, :300]
    fit = fit_to("ridge", X, y, penalty=[0.5, 40], weights=w)
    for penalty, error in fit.cv_curve().select("penalty", "error").rows():
        A = np.c_[np.ones(len(y)), X]
        G, b = A.T @ (A * w[:, None]) + np.diag(np.r_[0, penalty * sd(X, w) ** 2]), A.T @ (w * y)
        misses = [
            t - a @ np.linalg.solve(G - v * np.outer(a, a), b - v * a * t) for a, t, v in zip(A, y, w, strict=True)
        ]
        assert_close(error, np.average(np.square(misses), weights=w), 1e-7)


def test_ridge_chooses_as_scikit_learn_does():
    hitters = dataset("ISLR", "Hitters").drop_nulls().select(pl.selectors.numeric())
    fit = lineal.ridge("Salary ~ .", hitters, standardize=False)
    peer = linear_model.RidgeCV(fit.cv_curve()["penalty"].to_numpy(), gcv_mode="svd")
    peer.fit(hitters.drop("Salary").to_numpy(), hitters["Salary"].to_numpy())
    assert fit.glance()["penalty"][0] == peer.alpha_
    assert_close(estimates(fit), [peer.intercept_, *peer.coef_], 1e-8)


@pytest.mark.parametrize(("standardize", "penalty"), [(False, 1e-3), (False, 1e6), (True, 1e-13), (True, 0)])
def test_ridge_keeps_its_digits_on_wild_units_and_near_dependence(standardize, penalty):
    rng = np.random.default_rng(1)
    x, time, rate = rng.uniform(1, 2, 30), rng.uniform(1.7e12, 1.8e12, 30), rng.uniform(0, 1e-3, 30)
    X = np.c_[rate, x, time, x**2, x**3, x**4, x**5, x**6]
    y = np.sin(3 * x) + 1e3 * rate + 1e-11 * time + rng.normal(0, 0.01, 30)
    with mpmath.workdps(80):
        A = mpmath.matrix(np.c_[np.ones(30), X])
        ridge = mpmath.diag([0, *(penalty * (X.var(axis=0) if standardize else np.ones(8)))])
        want = list(mpmath.lu_solve(A.T * A + ridge, A.T * mpmath.matrix(y)))
    assert_close(estimates(fit_to("ridge", X, y, penalty=penalty, standardize=standardize)), want, 1e-7)


@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net"])
def test_no_penalty_is_least_squares(model):
    formula = "y ~ x + g*v + unit + offset(z/100)"
    fit, ols = getattr(lineal, model)(formula, table(), penalty=0), lineal.ols(formula, table())
    assert_close(estimates(fit), estimates(ols))
    assert_close(fit.predict()["prediction"], ols.predict()["prediction"])
    assert_close(*(each.glance().select("sigma", "r2", "df_resid") for each in (fit, ols)))


def test_no_penalty_on_dependent_columns_says_so():
    fit = lineal.ridge("y ~ x + v + I(x + v)", table(), penalty=0)
    assert "many best fits" in fit.notices[-1]
    assert_close(fit.predict()["prediction"], lineal.ols("y ~ x + v", table()).predict()["prediction"])


@every_shape
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_the_whole_path_is_optimal(shape, l1_ratio, seed):
    X, y, w = made(*SHAPES[shape], seed)
    rng, p, standardize, intercept = np.random.default_rng(seed), X.shape[1], seed != 1, seed != 2
    factors, signs = np.r_[seed % 2, rng.uniform(0.5, 2, p - 1)], rng.integers(-1, 2, p) * (seed > 1)
    fit = fit_to(
        "elastic_net",
        X,
        y,
        "y ~ ." if intercept else "y ~ 0 + .",
        l1_ratio=l1_ratio,
        weights=w,
        standardize=standardize,
        penalty_factors=factors,
        signs={f"x{j}": int(sign) for j, sign in enumerate(signs)},
        cv=2,
        n_penalties=30,
    )
    units = sd(X, w) if standardize else 1.0
    spread = np.sqrt(np.average((y - intercept * np.average(y, weights=w)) ** 2, weights=w)) if standardize else 1.0
    penalties, path = path_matrix(fit)
    for penalty, coef in zip(penalties, path, strict=True):
        l1, l2 = penalty * l1_ratio * factors * units, penalty * (1 - l1_ratio) * factors * units**2 / spread
        assert_optimal(coef, X, y, w, l1, l2, signs, intercept)
    assert not path[0, intercept:][factors > 0].any()
    assert path[1, intercept:][factors > 0].any()
    assert_close(estimates(fit), path[fit.cv_curve()["chosen"].arg_max()], 1e-12, 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_dependent_and_tied_columns_do_not_stop_the_lasso(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(12, 40)).astype(float)
    X, y = np.c_[X, X[:, :5], 1 - X[:, :5], X[:, :5] + X[:, 5:10]], rng.integers(4, size=12).astype(float)
    fit = fit_to("lasso", X, y, min_ratio=1e-7, cv=3, standardize=bool(seed % 2))
    for penalty, coef in zip(*path_matrix(fit), strict=True):
        assert_optimal(coef, X, y, np.ones(12), penalty * (X.std(axis=0) if seed % 2 else 1))
        assert not coef[41:51].any()  # Of columns that are the same, the first is used.


def test_the_lasso_is_optimal_on_spectra():
    meats = dataset("modeldata", "meats").drop("water", "protein")
    X, y = meats.drop("fat").to_numpy(), meats["fat"].to_numpy()
    for penalty, coef in zip(*path_matrix(lineal.lasso("fat ~ .", meats, min_ratio=1e-7)), strict=True):
        assert_optimal(coef, X, y, np.ones(len(y)), penalty * X.std(axis=0))


def test_the_elastic_net_matches_scikit_learn():
    X, y, w = made(120, 8)
    peer = linear_model.ElasticNet(0.2, l1_ratio=0.5, tol=1e-14, max_iter=10**5).fit(X, y, w)
    fit = fit_to("elastic_net", X, y, penalty=0.2, standardize=False, weights=w)
    assert_close(estimates(fit), [peer.intercept_, *peer.coef_], 1e-8)
    loss = np.average((y - peer.predict(X)) ** 2, weights=w) / 2 + 0.1 * abs(peer.coef_).sum()
    assert_close(fit.glance()["loss"], loss + 0.05 * peer.coef_ @ peer.coef_)
    assert fit.tidy().columns == ["term", "estimate"]


@pytest.mark.parametrize(("model", "penalty"), [("lasso", 0), ("ridge", 0), ("ridge", 30)])
def test_positive_is_nonnegative_least_squares(model, penalty):
    X, y, _ = made(120, 8)
    A = np.vstack([X - X.mean(axis=0), np.diag(np.sqrt(penalty) * X.std(axis=0))])
    want, _ = optimize.nnls(A, np.r_[y - y.mean(), np.zeros(8)])
    assert_close(estimates(fit_to(model, X, y, penalty=penalty, positive=True))[1:], want)


@every_shape
@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net"])
@pytest.mark.parametrize("option", ["cv_groups", "cv_time"])
def test_cross_validation_equals_refitting_each_fold(shape, model, option):
    X, y, w = made(*SHAPES[shape])
    fold = np.arange(len(y)) % 5
    X[:, 5] = fold == 2  # Constant once that fold is held out.
    fit = fit_to(model, X, y, penalty=[0.05, 0.4], weights=w, cv=5 if option == "cv_groups" else 4, **{option: fold})
    tested = range(option == "cv_time", 5)
    shares = np.array([w[fold == k].sum() for k in tested])
    for penalty, error, std_error in fit.cv_curve().select("penalty", "error", "std_error").rows():
        each = []
        for k in tested:
            train, test = fold < k if option == "cv_time" else fold != k, fold == k
            coef = estimates(fit_to(model, X[train], y[train], penalty=penalty, weights=w[train]))
            each.append(np.average((y[test] - coef[0] - X[test] @ coef[1:]) ** 2, weights=w[test]))
        assert_close(error, np.average(each, weights=shares), 1e-8)
        assert_close(std_error**2, np.average((np.array(each) - error) ** 2, weights=shares) / (len(each) - 1), 1e-7)


@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_the_two_rules(model):
    X, y, _ = made(120, 8)
    fit = fit_to(model, X, y, rule="1se")
    curve = fit.cv_curve()
    best = curve.row(curve["error"].arg_min(), named=True)
    near = curve.filter(pl.col("error") <= best["error"] + best["std_error"])["penalty"].max()
    assert fit.glance().select("penalty", "penalty_1se", "penalty_min").row(0) == (near, near, best["penalty"])
    assert near > best["penalty"]


@pytest.mark.parametrize("model", ["ridge", "lasso"])
@every_shape
def test_units_and_offsets_do_not_matter(model, shape):
    X, y, _ = made(*SHAPES[shape])
    X = np.round(X * 1024)
    units = 2.0 ** np.random.default_rng(0).integers(-100, 100, X.shape[1])
    plain, moved = fit_to(model, X, y, cv=3), fit_to(model, (X + 2**40) * units, y * 1e-40, cv=3)
    assert_close(estimates(moved)[1:] * units * 1e40, estimates(plain)[1:], 1e-6, 1e-12)


def test_the_elastic_net_is_not_ruined_by_a_response_in_large_units():
    X, y, _ = made(120, 8)
    best = lineal.ols("y ~ .", lineal.matrix(X, y=y)).glance()["r2"][0]
    assert fit_to("elastic_net", X, y * 1e8).glance()["r2"][0] > best - 0.01


def test_counts_are_repeated_rows():
    repeated = table()[np.repeat(np.arange(240), table()["k"])]
    for model, options in (("ridge", {}), ("lasso", {"cv_groups": "site"})):
        fits = [
            getattr(lineal, model)("y ~ x + g + unit", data, **options, **more)
            for data, more in ((table(), {"counts": "k"}), (repeated, {}))
        ]
        assert_close(*(fit.cv_curve() for fit in fits), 1e-8)
        assert_close(*(fit.glance() for fit in fits), 1e-8)


def sparse_data(n, p):
    rng = np.random.default_rng(2)
    X = rng.uniform(size=(n, p)) * (rng.uniform(size=(n, p)) < 0.1)
    X[:, 0] = 1e4 + rng.standard_normal(n)
    return X, X[:, :10] @ rng.normal(0, 2, 10) + rng.normal(0, 0.3, n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net"])
@pytest.mark.parametrize("shape", [(200, 20), (60, 500)])
def test_sparse_input_gives_the_same(model, shape):
    X, y, w = sparse_data(*shape)
    y[3] = np.nan
    fits = [fit_to(model, each, y, weights=w, n_penalties=20, cv=3) for each in (sparse.csr_array(X), X)]
    assert_close(*map(estimates, fits), 1e-7, 1e-10)
    assert_close(*(fit.cv_curve() for fit in fits), 1e-7)
    assert_close(*(fit.predict()["prediction"] for fit in fits), 1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_descent_reaches_the_optimum(container, l1_ratio, monkeypatch):
    monkeypatch.setattr("lineal.solvers.elastic_net._MOST_EXACT", 0)
    X, y, w = sparse_data(60, 500)
    fit = fit_to("elastic_net", container(X), y, penalty=0.05, l1_ratio=l1_ratio, weights=w, signs={"x1": -1})
    l1, l2 = 0.05 * l1_ratio * sd(X, w), 0.05 * (1 - l1_ratio) * sd(X, w) ** 2 / sd(y, w)
    centred, coef = X - X.mean(axis=0), estimates(fit)
    coef = np.r_[coef[0] + X.mean(axis=0) @ coef[1:], coef[1:]]
    assert_optimal(coef, centred, y, w, l1, l2, -1 * (np.arange(500) == 1))


def test_ridge_too_large_to_decompose_is_the_same(monkeypatch):
    X, y, _ = sparse_data(60, 500)
    want = estimates(fit_to("ridge", X, y, penalty=20))
    monkeypatch.setattr("lineal.solvers.elastic_net._MOST_EXACT", 0)
    monkeypatch.setattr("lineal.models.penalised.routes._MOST_DECOMPOSED", 0)
    assert_close(estimates(fit_to("ridge", sparse.csr_array(X), y, penalty=20)), want, 1e-7, 1e-10)


@pytest.mark.parametrize(("model", "penalty"), [("ridge", 3), ("lasso", 0.01)])
@pytest.mark.parametrize("levels", [12, 300])
def test_a_large_factor_equals_its_dummies(model, penalty, levels):
    rng = np.random.default_rng(0)
    code, x = np.arange(900) % levels, rng.normal(50, 1, 900)
    y = x + rng.standard_normal(levels)[code] + rng.standard_normal(900)
    X, penalties = np.c_[x, np.eye(levels)[code, 1:]], [penalty, 2 * penalty]
    fit = getattr(lineal, model)("y ~ x + factor(g)", {"y": y, "x": x, "g": code}, penalty=penalties)
    dummies = fit_to(model, X, y, penalty=penalties)
    assert_close(fit.cv_curve(), dummies.cv_curve(), 1e-8)
    assert_close(fit.predict()["prediction"], np.c_[np.ones(900), X] @ estimates(dummies), 1e-8)


def test_factors_name_terms_and_columns():
    given = {"g[west]": 0, "g": np.inf}
    for model in (lineal.ridge, lineal.lasso):
        coef = model("y ~ x + g", table(), penalty=1e12, penalty_factors=given).coef
        want = lineal.ols("y ~ west", table().with_columns(west=pl.col("g") == "west")).tidy()["estimate"]
        assert_close([coef.pop("Intercept"), coef.pop("g[west]")], want, 1e-7)
        assert_close(list(coef.values()), 0, atol=1e-8)


@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net", "bayes"])
@every_shape
def test_constants_are_noticed(model, shape):
    X, y, _ = made(*SHAPES[shape])
    X[:, 2] = 0.1
    fit = fit_to(model, X, y)
    assert not fit.coef["x2"]
    assert "x2 is constant, and is left out of the fit." in fit.notices
    flat = fit_to(model, X, np.full(len(y), 0.7))
    assert_close(flat.predict()["prediction"], 0.7, 1e-14)
    assert flat.glance()["r2"][0] is None


@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net", "bayes"])
def test_an_intercept_alone_is_the_mean(model):
    fit = getattr(lineal, model)("y ~ 1", table())
    assert_close(fit.coef["Intercept"], table()["y"].mean())
    assert "Intercept" in str(fit)


def test_a_close_fit_keeps_its_residual_and_says_where_the_path_ends():
    X, _, _ = made(120, 4)
    y = X @ [1, 2, 3, 4]
    fit = fit_to("lasso", X, y, penalty=1e-7)
    assert_close(fit.glance()["sigma"], np.sqrt((fit.augment()["residual"] ** 2).sum() / 115), 1e-5)
    assert "still falling" in fit_to("lasso", X, y).notices[0]
    assert_close(estimates(fit_to("ridge", X, y))[1:], [1, 2, 3, 4], 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lineal.lasso("y ~ x", table(), penalty=-1), "penalty must lie in"),
        (lambda: lineal.lasso("y ~ x + g", table(), penalty_factors={"gg": 1}), "'gg'.*Did you mean 'g'"),
        (lambda: lineal.lasso("y ~ x", table(), penalty_factors=[1, 2]), "has 2 values"),
        (lambda: lineal.lasso("y ~ x", table(), signs={"Intercept": 1}), "cannot name the intercept"),
        (lambda: lineal.lasso("y ~ x", table(), penalty=1).cv_curve(), "nothing was cross-validated"),
        (lambda: lineal.lasso("y ~ x", table()).vcov(), "no standard errors"),
        (lambda: lineal.ridge("y ~ x", table()).predict(interval="confidence"), "no standard errors"),
        (lambda: lineal.ridge("y ~ x", table().head(1)), "at least two rows"),
        (lambda: lineal.ridge("y ~ x + I(2*x)", table(), penalty_factors=[0, 0]), "cannot be told apart"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(lineal.LinealError, match=message):
        call()


@pytest.mark.parametrize("order", [{}, {"cv_ordered": True}])
def test_folds_of_many_columns_are_summed_alike(order, monkeypatch):
    X, y, w = made(6000, 200)
    options = {"weights": w, "cv": 4, "penalty": [1, 1000], **order}
    by_batch = fit_to("ridge", X, y, **options)
    monkeypatch.setattr("lineal.solvers.folds._MANY_COLUMNS", 0)
    monkeypatch.setattr("lineal.solvers.folds._HELD_CELLS", 10**6)
    assert_close(fit_to("ridge", X, y, **options).cv_curve(), by_batch.cv_curve(), 1e-10)
