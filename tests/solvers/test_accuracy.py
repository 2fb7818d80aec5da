"""Least squares against 120-digit arithmetic, on designs that defeat float64."""

import mpmath
import numpy as np
import pytest
from catalogue import TESTS, assert_close, assert_same

import lineal
from lineal.numerics.tiles import self_product
from lineal.solvers.moments import moments_of
from lineal.sources.source import Run

mpmath.mp.dps = 120


def exact(columns, y, weights=None):
    """Estimates, standard errors and fitted values; `columns` are lists of mpmath numbers."""
    X, y = mpmath.matrix(columns).T, mpmath.matrix(big(y))
    W = mpmath.diag(big(np.ones(len(y)) if weights is None else weights))
    inverse = (X.T * W * X) ** -1
    beta = inverse * (X.T * (W * y))
    residual = y - X * beta
    variance = (residual.T * W * residual)[0] / (X.rows - X.cols)
    return list(beta), [mpmath.sqrt(variance * inverse[j, j]) for j in range(X.cols)], list(X * beta)


def big(values):
    return [mpmath.mpf(float(value)) for value in values]


def assert_exact(fit, columns, y, weights=None, rtol=1e-11):
    beta, std_error, fitted = exact(columns, y, weights)
    assert_close(fit.tidy()["estimate"], beta, rtol)
    assert_close(fit.tidy()["std_error"], std_error, 10 * rtol)
    assert_close(fit.augment()["fitted"], fitted, 0, 1e-10 * np.abs(y).max())


@pytest.fixture(params=[65_536, 28], ids=["one batch", "many batches"])
def rng(request, monkeypatch):
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=request.param))
    return np.random.default_rng(request.param)


@pytest.mark.parametrize(
    ("degree", "low", "high"), [(10, -9, -3), (6, 1990, 2025), (3, 1.7e9, 1.7e9 + 1e6), (14, 0, 1)]
)
def test_raw_polynomials(rng, degree, low, high):
    x, y = rng.uniform(low, high, 50), rng.standard_normal(50)
    fit = lineal.ols(f"y ~ poly(x, {degree}, raw=True)", {"x": x, "y": y})
    assert_exact(fit, [[each**k for each in big(x)] for k in range(degree + 1)], y)


def test_a_timestamp_by_group_with_weights(rng):
    t, g, w = 1.7e12 + rng.integers(10**5, size=60), np.arange(60) % 10, 10 ** rng.uniform(-6, 6, 60)
    y = rng.standard_normal(60)
    fit = lineal.ols("y ~ t + t:factor(g)", {"t": t, "g": g, "y": y}, weights=w)
    assert_exact(fit, [big(t * 0 + 1), big(t), *(big(t * (g == k)) for k in range(1, 10))], y, w)


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-7, 1e-10, 1e-13])
@pytest.mark.parametrize("intercept", [0, 1])
def test_nearly_equal_columns_in_odd_units(rng, gap, intercept):
    a, noise, y = rng.standard_normal((3, 40))
    data = {"a": a * 1e12, "b": (a + gap * noise) * 1e-9, "y": y + 1e6}
    columns = [big(np.ones(40))] * intercept + [big(data["a"]), big(data["b"])]
    assert_exact(lineal.ols(f"y ~ {intercept} + a + b", data), columns, data["y"])


@pytest.mark.parametrize("noise", [1e-4, 1e-9, 1e-14])
def test_a_nearly_perfect_fit(rng, noise):
    x = rng.standard_normal(40)
    y = 1 + 3 * x + noise * rng.standard_normal(40)
    assert_exact(lineal.ols("y ~ x", {"x": x, "y": y}), [big(np.ones(40)), big(x)], y)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_narrow_types_are_widened_before_arithmetic(rng, dtype):
    x, y = rng.uniform(100, 250, 40).astype(dtype), rng.standard_normal(40)
    fit = lineal.ols("y ~ x + x^2 + I(x*x*x*x*x)", {"x": x, "y": y})
    assert_exact(fit, [[each**k for each in big(x)] for k in (0, 1, 2, 5)], y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_total_of_typed_decimals_cannot_be_estimated(rng, dtype, offset):
    a, b, y = (offset + 10 * rng.standard_normal((3, 200))).round(2)
    data = {"a": a.astype(dtype), "b": b.astype(dtype), "total": (a + b).round(2).astype(dtype), "y": y}
    fit = lineal.ols("y ~ a + b + total", data)
    assert fit.notices == ["total cannot be estimated: it is a linear combination of a and b."]
    assert_close(fit.tidy()["estimate"][:3], exact([big(a * 0 + 1), big(data["a"]), big(data["b"])], y)[0])


@pytest.mark.parametrize("intercept", [0, 1])
def test_a_float32_dependency_holds_in_the_fits_own_rows_near_zero(intercept):
    s, x, y = np.random.default_rng(0).standard_normal((3, 25))
    s = np.append(1e-4, s[1:]).astype(np.float32)
    data = {"s": s, "triple": s * np.float32(3.1), "x": x, "y": y}
    fit = lineal.ols(f"y ~ {intercept} + s + triple + x", data)
    assert fit.predict(data)["prediction"].null_count() == 0
    assert fit.predict(data | {"triple": data["triple"] + 1e-3})["prediction"].null_count() == 25


def test_a_constant_response_has_no_r2():
    fit = lineal.ols("y ~ x", TESTS / "data" / "hard_constant_response.csv")
    assert fit.coef == {"Intercept": 0.7, "x": 0}
    assert fit.glance()["r2"][0] is None
    assert "constant" in fit.notices[0]


def test_a_lone_square_far_from_zero(rng):
    t, y = 1.7e12 + rng.integers(10**4, size=40), rng.standard_normal(40)
    assert_exact(lineal.ols("y ~ t^2", {"t": t, "y": y}), [big(np.ones(40)), [each**2 for each in big(t)]], y)


@pytest.mark.parametrize(("gap", "kept"), [(0, False), (1e-10, True), (1e-6, True)])
def test_a_large_fit_tells_dependent_from_nearly_dependent(gap, kept):
    rng = np.random.default_rng(0)
    a, b, c, y, w = rng.uniform(1, 9, (5, 20_000)).round(2)
    g = rng.integers(12, size=20_000)
    data = {"a": a, "b": b, "total": (a + b).round(2) + gap * c, "y": y, "g": g, "half": g // 6}
    fit = lineal.ols("y ~ a + b + total + factor(g) + half", data, weights=w)
    assert (fit.coef["total"] is not None, fit.coef["half"]) == (kept, None)
    if not kept:
        X = np.column_stack([a * 0 + 1, a, b, g[:, None] == np.arange(1, 12)]) * np.sqrt(w)[:, None]
        assert_close(fit.tidy()["estimate"].drop_nulls(), np.linalg.lstsq(X, y * np.sqrt(w))[0], 1e-9)
        assert set(fit.predict(data)["status"]) == {"ok"}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["twins", "few values", "tight", "years", "factor"])
def test_a_large_hard_fit_is_refined_without_an_exact_pass(kind, weighted, monkeypatch):
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=1500))
    monkeypatch.setattr("lineal.solvers.digits.moments_of", lambda design: moments_of(design))  # Never exact.
    rng, n = np.random.default_rng(1), 4200
    a, b, c, e = rng.standard_normal((4, n))
    g, w = np.sort(rng.integers(12, size=n)), rng.lognormal(size=n) * 1e5 if weighted else None
    if kind == "few values":  # Their roundings repeat, and so does the lack of fit.
        a, b, c, e = a[g], b[g], c[g], e[g] + 0.01 * e
    if kind == "tight":
        data = {"a": 1e3 * a + 5e4, "b": b, "y": 0.1 * (1e3 * a + 5e4) + 3 * c + 1e-3 * e}
    else:
        data = {"a": a + 0.3, "b": 1e-6 * (a + 5e-4 * b), "y": a + e}
    data |= {"c": c, "g": g, "t": rng.uniform(1990, 2025, n)}
    formula, columns = "y ~ a + b + c", [big(np.ones(n)), *(big(data[name]) for name in "abc")]
    if kind == "years":
        formula, columns = "y ~ c + t + t^2", [columns[0], big(c), big(data["t"]), [t**2 for t in big(data["t"])]]
    if kind == "factor":
        formula, columns = formula + " + factor(g)", columns + [big(g == k) for k in range(1, 12)]
    columns.append(big(data["y"]))
    scaled = columns if w is None else [[x * v for x, v in zip(each, big(w), strict=True)] for each in columns]
    G, p = mpmath.matrix([[mpmath.fdot(u, v) for u in scaled] for v in columns]), len(columns) - 1
    inverse = G[:p, :p] ** -1
    beta = inverse * G[:p, p]
    variance = (G[p, p] - (G[p, :p] * beta)[0]) / (n - p)
    table = lineal.ols(formula, data, weights=w).tidy()
    assert_close(table["estimate"], list(beta), 1e-11)
    assert_close(table["std_error"], [mpmath.sqrt(variance * inverse[j, j]) for j in range(p)], 1e-11)


@pytest.mark.parametrize(("model", "options"), [("ridge", {"penalty": 1e-3}), ("ridge", {"cv": 3}), ("bayes", {})])
def test_refined_moments_serve_a_penalty_as_exact_ones_do(model, options, monkeypatch):
    a, b, c, e = np.random.default_rng(2).standard_normal((4, 5000))
    data = {"a": a + 7, "b": a + 1e-3 * b, "c": c, "y": 2 * a - c + 5e-5 * e}
    fit = getattr(lineal, model)("y ~ .", data, **options)
    monkeypatch.setattr("lineal.solvers.digits.refined", lambda moments, design: None)
    slower = getattr(lineal, model)("y ~ .", data, **options)
    assert_same(fit.tidy(), slower.tidy(), 1e-8)
    assert_same(fit.glance(), slower.glance(), 1e-8)


@pytest.mark.parametrize("vectors", [1, 2, 3, 16, 17, 31, 32, 33])
@pytest.mark.parametrize("tiled", [False, True])
def test_cross_products_are_those_of_whole_numbers(vectors, tiled, monkeypatch):
    monkeypatch.setattr("lineal.numerics.tiles._has_small_kernels", lambda: tiled)
    whole = np.random.default_rng(vectors).integers(-1000, 1000, (vectors, 6000))
    for part in (slice(None), slice(7, 7 + 4096), slice(100, 4500)):
        assert (self_product(whole.astype(float)[:, part]) == whole[:, part] @ whole[:, part].T).all()
