"""The solvers on streams that are reweighted, cached and demeaned, as a model that iterates uses them."""

import numpy as np
import pytest
import statsmodels.api as sm
from catalogue import assert_close

from lineal.numerics.double_double import to_float
from lineal.numerics.mean_variance import MeanVariance
from lineal.rows.design import Design
from lineal.rows.request import Request
from lineal.solvers import absorbed
from lineal.solvers.least_squares import least_squares
from lineal.solvers.within import Within
from lineal.sources.opening import open_source
from lineal.sources.source import Run

N = 400


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    a, b = rng.integers(12, size=N), rng.integers(7, size=N)
    a[0] = 12  # A singleton.
    x, z = rng.standard_normal((2, N)) + a / 6
    y = rng.poisson(np.exp(1 + 0.3 * x - 0.2 * z + b / 7)).astype(float)
    y[0] = 3
    return {"y": y, "x": x, "z": z, "a": a, "b": b, "by_a": np.sin(a), "near_x": x + 1e-7 * z}


def stream_of(formula, data):
    return Design(Request(formula, {}), open_source(data), Run(batch_rows=50, threads=2)).cached()


def dummies(data):
    return np.hstack([np.eye(13)[data["a"]], np.eye(7)[data["b"]][:, 1:]])


def weighted_by(weights):
    return lambda rows: rows.reweighted(weights[rows.position])


def poisson_step(coef=None, effects=None):
    def reweight(rows):
        eta = np.log(rows.response[0] + 0.5) if coef is None else (rows.X @ coef + effects(rows))[:, 0]
        return rows.reweighted(np.exp(eta), eta + rows.response[0] / np.exp(eta) - 1)

    return reweight


def test_demeaning_at_each_iteration_gives_a_poisson_fit(data):
    stream = stream_of("y ~ x + z + by_a | a + b", data)
    within, reweight = None, poisson_step()
    for tolerance in np.geomspace(1e-4, 1e-12, 9):
        within = Within(stream.map(reweight), start=within, tolerance=tolerance)
        solution, _, total_squares = absorbed.solve_within(within)
        reweight = poisson_step(solution.coef, within.effects(solution.coef))
    effects = absorbed.describe(within, solution, total_squares).fitted([data["a"], data["b"]])

    X = np.column_stack([data["x"], data["z"], dummies(data)])
    want = sm.GLM(data["y"], X, sm.families.Poisson()).fit(tol=1e-13)
    assert solution.estimable.tolist() == [True, True, False]
    assert_close(solution.coef[:2, 0], want.params[:2], 1e-8)
    assert_close(np.linalg.norm(solution.r_inverse[:2], axis=1), want.bse[:2], 1e-7)
    assert_close(X[:, :2] @ solution.coef[:2] + effects, X @ want.params[:, None], 1e-8)


def test_demeaned_rows_are_residuals_and_leave_cached_rows_alone(data):
    stream, weights = stream_of("y ~ x + z | a + b", data), np.linspace(0.1, 3, N)
    before = stream.collect().joint.dense().copy()
    within = Within(stream.map(weighted_by(weights)))
    columns = np.column_stack([data["x"], data["z"], data["y"]])
    want = np.array([sm.WLS(column, dummies(data), weights).fit().resid[1:] for column in columns.T]).T
    assert_close(within.cached().collect().joint.dense()[:, 1:], want, atol=1e-10)
    assert_close(np.vstack(within.fold(lambda so_far, rows: [*so_far, rows.X.dense()], [])), want[:, :2], atol=1e-10)
    assert within.factors.singletons == 1
    assert np.array_equal(stream.collect().joint.dense(), before)


@pytest.mark.parametrize(("other", "rtol"), [("z", 1e-11), ("near_x", 1e-6)])
def test_whole_batches_may_have_no_working_weight(data, other, rtol):
    weights = np.where(np.arange(N) < 120, 0, np.linspace(1, 2, N))
    solution, _ = least_squares(stream_of(f"y ~ x + {other}", data).map(weighted_by(weights)))
    X = np.column_stack([np.ones(N), data["x"], data[other]]) * np.sqrt(weights)[:, None]
    assert_close(to_float(solution.coef)[1:, 0], np.linalg.lstsq(X, data["y"] * np.sqrt(weights))[0][1:], rtol)


def test_merged_means_and_variances_are_those_of_all_rows():
    rng = np.random.default_rng(0)
    columns, weights = np.array([1e6 + rng.standard_normal(90), np.full(90, 0.1)]), rng.uniform(size=90)
    weights[:30] = 0
    first, second, third = (MeanVariance.of(columns[:, k : k + 30], weights[k : k + 30]) for k in (0, 30, 60))
    merged = first.merge(second).merge(third)
    assert_close(merged.mean, np.average(columns, axis=1, weights=weights), 1e-14)
    assert_close(merged.variance, [np.cov(columns[0], aweights=weights, ddof=0), 0], 1e-9)
