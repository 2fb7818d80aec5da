"""Generated designs like the hardest of NIST's reference datasets, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from catalogue import assert_close

import lineal
from lineal.solvers.moments import moments_of


def rational(values):
    return np.array([Fraction(float(value)) for value in values], dtype=object)


def exact(columns, y):
    """The coefficients, their standard errors and the RSS, by sweeping the cross-products of [X, y]."""
    A, p = np.array([*columns, rational(y)]), len(columns)
    G = A @ A.T
    for k in range(p):
        pivot, column = G[k, k], G[k].copy()
        G = G - np.outer(column, column) / pivot
        G[k] = G[:, k] = column / pivot
        G[k, k] = -1 / pivot
    variances = -G.diagonal()[:p] * G[p, p] / (len(y) - p)
    return G[p, :p].astype(float), np.sqrt(variances.astype(float)), float(G[p, p])


def assert_eleven_digits(fit, columns, y):
    coef, std_error, rss = exact(columns, y)
    assert_close(fit.tidy()["estimate"], coef, 1e-11)
    assert_close(fit.tidy()["std_error"], std_error, 1e-11)
    assert_close(fit.glance()["loss"], rss, 1e-11)


def assert_polynomial(x, y, degree):
    fit = lineal.ols(f"y ~ poly(x, {degree}, raw=True)", {"x": x, "y": y})
    assert_eleven_digits(fit, [rational(x) ** k for k in range(degree + 1)], y)


@pytest.fixture(params=[0, 1])
def rng(request):
    return np.random.default_rng(request.param)


def test_like_filip_a_tenth_degree_polynomial_far_from_zero(rng):
    x = rng.uniform(-8.8, -3.1, 82).round(9)
    assert_polynomial(x, (0.85 + 0.07 * np.tanh(x + 6) + 0.003 * rng.standard_normal(82)).round(4), 10)


@pytest.mark.parametrize("noise", [1, 2e3, 2e5, 2e7])
def test_like_wampler_a_quintic_under_ever_more_noise(rng, noise):
    x = np.arange(21.0)
    assert_polynomial(x, np.polyval(np.ones(6), x) + (noise * rng.standard_normal(21)).round(), 5)


def test_like_wampler_an_exact_quintic():
    x = np.arange(21.0)
    fit = lineal.ols("y ~ poly(x, 5, raw=True)", {"x": x, "y": np.polyval(np.ones(6), x)})
    assert_close(fit.tidy()["estimate"], np.ones(6), 1e-14)
    assert fit.glance()["loss"][0] == 0


def test_like_pontius_a_faint_square_of_millions(rng):
    x = np.tile(np.arange(1, 21) * 1.5e5, 2)
    assert_polynomial(x, (7e-4 + 7e-7 * x - 3e-15 * x**2 + 2e-4 * rng.standard_normal(40)).round(5), 2)


def test_like_longley_six_series_with_one_trend(rng):
    year = np.arange(1947.0, 1963)
    sizes = np.array([[1e2], [4e5], [3e3], [3e3], [1e5]])
    X = np.vstack([(sizes * (1 + 0.03 * (year - 1955) + 1e-3 * rng.standard_normal((5, 16)))).round(1), year])
    y = (6e4 + 700 * (year - 1947) + 300 * rng.standard_normal(16)).round()
    fit = lineal.ols("y ~ .", lineal.matrix(X.T, y=y))
    assert_eleven_digits(fit, [rational(np.ones(16)), *map(rational, X)], y)


@pytest.mark.parametrize("leading", [1, 1e6, 1e12])
def test_like_simon_lesage_groups_that_differ_in_the_last_digits(rng, leading):
    group = np.arange(189) % 9
    y = leading + (rng.integers(2, 6, 9)[group] + rng.integers(-1, 2, 189)) / 10 + group / 100
    fit = lineal.ols("y ~ factor(group)", {"group": group, "y": y})
    assert_eleven_digits(fit, [rational(np.ones(189)), *(rational(group == k) for k in range(1, 9))], y)


@pytest.mark.parametrize("intercept", [0, 1])
@pytest.mark.parametrize(("gap", "noise"), [(1e-3, 1), (1, 1e-4), (1e-2, 1e-2)])
def test_a_small_hard_fit_needs_no_exact_pass(rng, gap, noise, intercept, monkeypatch):
    monkeypatch.setattr("lineal.solvers.digits.moments_of", lambda stream: moments_of(stream))  # Never exact.
    a, b, c, e = rng.standard_normal((4, 30))
    X, y = np.array([1e5 * (a + 1), 1e-3 * (a + 1 + gap * b), c]), a + 1 + noise * e
    fit = lineal.ols(f"y ~ {intercept} + .", lineal.matrix(X.T, y=y))
    assert_eleven_digits(fit, [rational(np.ones(30))] * intercept + list(map(rational, X)), y)
