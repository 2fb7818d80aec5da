"""How often `check` warns of a correct model, and how often it finds a fault."""

from functools import partial

import numpy as np
from simulation import FINDS, REJECTS, Simulation, ar1

import lineal


def warns(fit, check=None):
    table = fit.check()
    return "warning" in (table.filter(check=check) if check else table)["status"]


def independent(rng, n, model="ols", tails=None, **options):
    x, z = rng.gamma(2, size=n), rng.standard_normal(n)
    noise = rng.standard_t(tails, n) if tails else rng.standard_normal(n)
    return warns(getattr(lineal, model)("y ~ x + z", {"y": x - z + noise, "x": x, "z": z}, threads=1, **options))


def generalised(rng, n=300):
    x, z = rng.standard_normal((2, n))
    responses = {"poisson": rng.poisson(np.exp(x / 2)), "binomial": (rng.logistic(size=n) < x - z) * 1}
    fits = {name: lineal.glm("y ~ x + z", {"y": y, "x": x, "z": z}, family=name) for name, y in responses.items()}
    return {name: warns(fit) for name, fit in fits.items()}


def panel(rng, sizes, rho=0.0, slopes=0.0):
    """Groups of the given sizes, in order, with their own levels and a predictor of each kind."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    t = np.concatenate([np.arange(size) for size in sizes])
    level, slope, between = rng.standard_normal((3, len(sizes)))[:, g]
    x = rng.standard_normal(len(g))
    y = x + between + 1.5 * level + slopes * slope * t + ar1(rng, len(g), rho)
    return {"y": y, "x": x, "between": between, "g": g, "t": t}


def grouped(rng, formula, model="ols", slopes=0.0, **options):
    data = panel(rng, rng.integers(2, 9, 40), slopes=slopes)
    return warns(getattr(lineal, model)(formula, data, threads=1, **options))


def series(rng, n=150):
    """Errors that the covariance allows for, and a lagged response that needs no more lags."""
    x, y = ar1(rng, n, 0.7), ar1(rng, n + 1, 0.6)
    return {
        "HAC": warns(lineal.ols("y ~ x", {"y": x + ar1(rng, n, 0.6), "x": x}, cov="HAC", threads=1)),
        "lagged response": warns(lineal.ols("y ~ before", {"y": y[1:], "before": y[:-1]}, threads=1)),
    }


def shocks_by_period(rng):
    """The clusters are the periods, and the rows are sorted by unit."""
    t, x = np.arange(600) % 20, rng.standard_normal(600)
    data = {"y": x + rng.standard_normal(20)[t] + rng.standard_normal(600), "x": x, "t": t}
    return warns(lineal.ols("y ~ x", data, cluster="t", threads=1))


def grouped_faults(rng):
    def fitted(data, formula="y ~ x + between + (1 | g)"):
        return lineal.mixed(formula, data, threads=1)

    slipped, curved, drifting = panel(rng, [3] * 40), panel(rng, [4] * 80), panel(rng, [8] * 30, rho=0.5)
    slipped["y"][rng.integers(120)] += 10
    curved["y"] += curved["between"] ** 2
    by_period = {name: values[np.argsort(drifting["t"], kind="stable")] for name, values in drifting.items()}
    return {
        "a slip of 10 sigma": warns(fitted(slipped), "influential rows"),
        "a curve between groups": warns(fitted(curved), "non-linearity"),
        "AR(0.5) within groups": warns(fitted(by_period), "autocorrelation"),
        "the wrong cluster": warns(lineal.ols("y ~ x", drifting, cluster="t", threads=1), "autocorrelation"),
    }


def plain_faults(rng, n=250):
    x, e = rng.uniform(-2, 2, n), rng.standard_normal(n)
    y = np.zeros(n + 1)
    for i, shock in enumerate(ar1(rng, n, 0.5)):
        y[i + 1] = 0.6 * y[i] + shock

    def finds(check, y, x=x, **options):
        return warns(lineal.ols("y ~ x", {"y": y, "x": x}, threads=1, **options), check)

    return {
        "a curve": finds("non-linearity", x + 0.3 * x**2 + e),
        "skewed errors": finds("non-normality", x + rng.gamma(3, size=n)),
        "AR(0.5) beside a lag": finds("autocorrelation", y[1:], y[:-1]),
        "prediction under HC3": finds("unequal variance", x + np.exp(x / 2) * e, cov="HC3"),
    }


def sound(name, draw, draws=400, quick_draws=0, **settings):
    return Simulation(f"check, correct: {name}", partial(draw, **settings), REJECTS, draws, quick_draws=quick_draws)


SIMULATIONS = [
    sound("20 rows", independent, n=20),
    sound("300 rows", independent, n=300),
    sound("100,000 rows, t(20)", independent, 20, n=100_000, tails=20),
    sound("quantile 0.8, t(2)", independent, 200, n=200, model="quantile", tails=2, tau=0.8),
    sound("sorted factor", grouped, 200, quick_draws=30, formula="y ~ x + factor(g)"),
    sound("absorbed factor", grouped, 200, formula="y ~ x | g"),
    sound("clusters", grouped, 200, formula="y ~ x + between", cluster="g"),
    sound("clusters by period", shocks_by_period, 200),
    sound("random intercepts", grouped, 200, formula="y ~ x + between + (1 | g)", model="mixed"),
    sound("random slopes", grouped, 200, formula="y ~ x + between + t + (t | g)", model="mixed", slopes=0.5),
    sound("glm", generalised, 200),
    sound("series", series, 200),
    Simulation("check, faulty: groups", grouped_faults, FINDS, 100),
    Simulation("check, faulty: plain", plain_faults, FINDS, 100, quick_draws=15),
]
