"""The default intervals and tests of robust regression, and the search of `check` for outliers that mask each other."""

from functools import partial

import numpy as np
from simulation import FINDS, REJECTS, Simulation, covered

import lineal

PLAIN = {"cov": "HC0"}
HUBER = {"method": "huber"}
NOISES = {
    "normal": lambda rng, x: rng.standard_normal(len(x)),
    "t(3)": lambda rng, x: rng.standard_t(3, len(x)),
    "growing": lambda rng, x: rng.standard_normal(len(x)) * np.exp(x / 2),
    "skewed": lambda rng, x: rng.exponential(size=len(x)),
}


def sample(rng, n, p, noise="normal", wrong=0.0, skewed_x=False):
    """Every slope is zero. A share of `wrong` rows lies far out in x0 and in y."""
    x = rng.lognormal(size=(p, n)) if skewed_x else rng.standard_normal((p, n))
    y = NOISES[noise](rng, x[0])
    bad = rng.permutation(n) < wrong * n
    x[0, bad] += 7
    y[bad] += 15
    return {f"x{j}": x[j] for j in range(p)} | {"y": y}


def slopes(rng, design, **options):
    fit = lineal.robust("y ~ .", sample(rng, **design), threads=1, **options)
    return covered(fit.tidy(), 0, slice(1, None))


def joint_test(rng, design, **options):
    fit = lineal.robust("y ~ .", sample(rng, **design), threads=1, **options)
    return (fit.test([f"x{j} = 0" for j in range(design["p"])])["p_value"][0] or 1) < 0.05


def rare_level(rng, size, **options):
    g = np.repeat(["a", "b", "rare"], [40, 40, size])
    data = {"g": g, "x": rng.standard_normal(len(g)), "y": rng.standard_normal(len(g))}
    return covered(lineal.robust("y ~ x + g", data, threads=1, **options).tidy().fill_null(np.inf), 0, [3])


def clusters(rng, count, **options):
    g = np.repeat(np.arange(count), rng.integers(4, 20, count))
    x = rng.standard_normal(count)[g] + rng.standard_normal(len(g)) / 2
    y = 0.7 * rng.standard_normal(count)[g] + rng.standard_normal(len(g)) + 12 * (rng.random(len(g)) < 0.08)
    return covered(lineal.robust("y ~ x", {"x": x, "g": g, "y": y}, cluster="g", threads=1, **options).tidy(), 0, [1])


def says_masked(rng, design):
    checks = lineal.ols("y ~ .", sample(rng, **design), threads=1).check()
    return "mask each other" in checks.filter(check="influential rows")["advice"][0]


def of(draw, options=None, **design):
    return partial(draw, design=design, **options or {})


SIMULATIONS = [
    Simulation("robust n=20 p=2", of(slopes, n=20, p=2), classical=PLAIN, quick_draws=100),
    Simulation("robust n=50 p=8", of(slopes, n=50, p=8), draws=200, classical=PLAIN),
    Simulation("robust n=60, skewed x", of(slopes, n=60, p=2, skewed_x=True), classical=PLAIN),
    Simulation("robust n=100, a fifth wrong", of(slopes, n=100, p=3, wrong=0.2), draws=200, classical=PLAIN),
    Simulation("robust n=100, unequal variance", of(slopes, n=100, p=1, noise="growing"), classical=PLAIN),
    Simulation("robust joint test n=50 p=4", of(joint_test, n=50, p=4), REJECTS, classical=PLAIN),
    Simulation("robust level of 4 rows", partial(rare_level, size=4), classical=PLAIN),
    Simulation("robust 15 clusters", partial(clusters, count=15), classical={"cov": "CR1"}),
    Simulation("robust Huber n=20, t(3) errors", of(slopes, HUBER, n=20, p=2, noise="t(3)")),
    Simulation("robust Huber 15 clusters", partial(clusters, count=15, **HUBER), classical={"cov": "CR1"}),
    Simulation("masking, none, n=20 p=2", of(says_masked, n=20, p=2), REJECTS),
    Simulation("masking, none, n=50, skewed x", of(says_masked, n=50, p=3, skewed_x=True), REJECTS),
    Simulation("masking, a tenth wrong, n=60", of(says_masked, n=60, p=2, wrong=0.1), FINDS, draws=100),
]
