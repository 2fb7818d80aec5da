"""The default intervals and tests of quantile regression, beside those of Hendricks and Koenker's sandwich."""

from functools import partial

import numpy as np
from scipy import stats
from simulation import REJECTS, Outcome, Simulation, ar1, covered

import lineal

NID = {"cov": "nid"}
NORMAL = stats.norm()


def sample(rng, n, p, noise=NORMAL):
    """Every slope is zero, at every quantile."""
    return {f"x{j}": rng.uniform(-1, 1, n) for j in range(p)} | {"y": noise.ppf(rng.random(n))}


def coefficients(rng, n, p, tau, noise=NORMAL, **options):
    table = lineal.quantile("y ~ .", sample(rng, n, p, noise), tau=tau, threads=1, **options).tidy()
    return {"slopes": covered(table, 0, slice(1, None)), "intercept": covered(table, noise.ppf(tau), [0])}


def growing_spread(rng, n, tau, **options):
    x = rng.exponential(size=n)
    fit = lineal.quantile("y ~ x", {"x": x, "y": (1 + x) * rng.standard_normal(n)}, tau=tau, threads=1, **options)
    grid = np.array([0.1, 1, 3])
    band = fit.predict({"x": grid}, interval="confidence")
    return {"slope": covered(fit.tidy(), NORMAL.ppf(tau), [1]), "line": covered(band, (1 + grid) * NORMAL.ppf(tau))}


def groups(rng, sizes, spreads, tau, **options):
    g = np.repeat(np.arange(len(sizes)), sizes)
    data = {"g": np.array(list("abcdef"))[g], "y": np.take(spreads, g) * rng.standard_normal(len(g))}
    means = lineal.quantile("y ~ g", data, tau=tau, threads=1, **options).means("g")
    return covered(means, np.multiply(spreads, NORMAL.ppf(tau)))


def clusters(rng, count, tau, **options):
    g = np.repeat(np.arange(count), rng.integers(5, 25, count))
    x = rng.standard_normal(count)[g] + 0.5 * rng.standard_normal(len(g))
    data = {"x": x, "g": g, "y": 0.7 * rng.standard_normal(count)[g] + rng.standard_normal(len(g))}
    return covered(lineal.quantile("y ~ x", data, tau=tau, cluster="g", threads=1, **options).tidy(), 0, [1])


def series(rng, n, tau, **options):
    data = {"x": ar1(rng, n, 0.7), "y": ar1(rng, n, 0.7)}
    return covered(lineal.quantile("y ~ x", data, tau=tau, cov="HAC", threads=1, **options).tidy(), 0, [1])


def tests(rng, n, p, **options):
    fit = lineal.quantile("y ~ .", sample(rng, n, p), tau=[0.25, 0.75, 0.95], threads=1, **options)
    joint = fit.test([f"x{j} = 0" for j in range(p)])["p_value"].to_numpy()
    return {"equal slopes": fit.equal_slopes()["p_value"].to_numpy()[0] < 0.05, "F at 0.95": joint[-1] < 0.05}


def many_slopes(rng, n, p, **options):
    fit = lineal.quantile("y ~ .", sample(rng, n, p), tau=0.95, threads=1, **options)
    return fit.test([f"x{j} = 0" for j in range(p)])["p_value"][0] < 0.05


def new_rows(rng, n, p, as_fitted=False):
    fit = lineal.quantile("y ~ .", sample(rng, n, p), tau=[0.025, 0.975], cov=None, threads=1)
    new = sample(rng, 300, p)
    table = fit.predict(new, interval="prediction")
    low, high = table.select(["prediction_0.025", "prediction_0.975"] if as_fitted else ["lower", "upper"])
    return Outcome(float(((low.to_numpy() <= new["y"]) & (new["y"] <= high.to_numpy())).mean()), (high - low).median())


def simulation(name, design, classical=NID, quick_draws=0, **settings):
    return Simulation(f"quantile {name}", partial(design, **settings), classical=classical, quick_draws=quick_draws)


SIMULATIONS = [
    simulation("0.5, 30 × 2", coefficients, n=30, p=2, tau=0.5),
    simulation("0.95, 80 × 4", coefficients, n=80, p=4, tau=0.95, quick_draws=150),
    simulation("0.05, 400 × 10, t(3) errors", coefficients, n=400, p=10, tau=0.05, noise=stats.t(3)),
    simulation("0.99, 500 × 3, skewed errors", coefficients, n=500, p=3, tau=0.99, noise=stats.expon()),
    simulation("0.75, 5,000 × 3", coefficients, n=5000, p=3, tau=0.75),
    simulation("0.9, 200 rows, growing spread", growing_spread, n=200, tau=0.9),
    simulation("0.9, means of 3 unequal groups", groups, sizes=[25, 55, 125], spreads=[2, 1, 1], tau=0.9),
    simulation("0.95, a small, noisy group", groups, sizes=[20, 60, 200], spreads=[3, 1, 1], tau=0.95),
    simulation("0.5, 15 clusters", clusters, count=15, tau=0.5),
    simulation("0.9, 30 clusters", clusters, count=30, tau=0.9),
    simulation("0.75, HAC, 200 rows", series, {"lags": 4}, n=200, tau=0.75),
    Simulation("quantile tests, 150 × 4", partial(tests, n=150, p=4), REJECTS, classical=NID),
    Simulation("quantile 0.95, F of 12 slopes, 800 rows", partial(many_slopes, n=800, p=12), REJECTS, classical=NID),
    simulation("prediction, 80 × 4", new_rows, {"as_fitted": True}, quick_draws=40, n=80, p=4),
    simulation("prediction, 1,000 × 4", new_rows, {"as_fitted": True}, n=1000, p=4),
]
