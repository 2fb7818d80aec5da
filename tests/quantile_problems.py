"""Seeded problems of the kinds that trouble quantile solvers, and their least loss by SciPy's HiGHS."""

import numpy as np
import polars as pl
from scipy import optimize, sparse

KINDS = "plain rounded counts zeros grid rare sorted extreme outliers weighted uneven few".split()


def problem(kind, n, seed):
    """A table with the columns y, a, b, g and w, and a quantile."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    a, b, g, w = rng.normal(size=n), rng.exponential(size=n), rng.integers(3, size=n), np.ones(n)
    noise, tau = rng.standard_t(3, n), float(rng.choice([0.1, 0.25, 0.5, 0.5, 0.75, 0.9]))
    y = 1 + a - b + g + (1 + b) * noise
    if kind == "rounded":
        a, b, y = a.round(1), b.round(1), y.round(1)
    elif kind == "counts":
        y = rng.poisson(np.exp(0.1 * a + 0.5 * g))
    elif kind == "zeros":
        y = np.maximum(y - 2, 0)
    elif kind == "grid":
        a, b, y = a.round(), b.round(), np.clip((y / 2).round(), -2, 2)
    elif kind == "rare":
        g = 1 + rng.integers(11, size=n)
        g[rng.choice(n, 6, replace=False)] = [0, 0, 0, 12, 13, 13]
        y = y + 50 * (g == 0)
    elif kind == "sorted":
        a, y, g = np.sort(a), np.sort(y), np.sort(g)
    elif kind == "extreme":
        tau = float(rng.choice([1e-4, 0.001, 0.01, 0.99, 0.999]))
    elif kind == "outliers":
        y, a = y + 1e3 * rng.standard_cauchy(n) * (rng.random(n) < 0.05), rng.standard_cauchy(n)
    elif kind == "weighted":
        w = rng.lognormal(0, 3, n)
    elif kind == "uneven":
        y = noise * 100.0 ** (g - 1)
    elif kind == "few":
        a, b, y = a > 0, b > 1, rng.random(n) < 0.5
    return pl.DataFrame({"y": y * 1.0, "a": a * 1.0, "b": b * 1.0, "g": [f"g{k:02}" for k in g], "w": w}), tau


def matrix(table):
    """The columns of `y ~ a + b + g`."""
    g = table["g"].to_numpy()
    return np.column_stack([np.ones(len(g)), table["a"], table["b"], g[:, None] == np.unique(g)[1:]])


def loss(X, y, w, tau, beta):
    r = y - X @ beta
    return float(w @ (r * (tau - (r < 0))))


def highs(X, y, w, tau, penalties=None):
    """The optimum, from the dual: the greatest y·d with |X'd| ≤ penalties and w(τ − 1) ≤ d ≤ wτ."""
    p = X.shape[1]
    penalties = np.zeros(p) if penalties is None else penalties
    bounds = np.column_stack([np.append(w * (tau - 1), -penalties), np.append(w * tau, penalties)])
    system = sparse.hstack([sparse.csr_array(X.T), sparse.eye_array(p)])
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}
    found = optimize.linprog(
        np.append(-y, np.zeros(p)), A_eq=system, b_eq=np.zeros(p), bounds=bounds, options=tolerances
    )
    assert found.success, found.message
    return -found.eqlin.marginals
