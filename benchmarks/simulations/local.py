"""The bands of local regression and LOESS, beside those that ignore the bias of smoothing and autocorrelation."""

from functools import partial

import numpy as np
from simulation import Simulation, ar1, covered

import lineal

PLAIN = {"bands": "plain", "autocorrelation": False}


def hill(x):
    """A peak at 4, on a slope from 0 to 10."""
    return 3 / (1 + ((x - 4) / 1.2) ** 2) ** 2 - 0.1 * x


def curve(rng, model, n, degree=None, **options):
    x, grid = rng.uniform(0, 10, n), np.linspace(0.25, 9.75, 39)
    options |= {} if degree is None else {"degree": degree}
    fit = model("y ~ x", {"x": x, "y": hill(x) + (0.6 + x / 20) * rng.standard_normal(n)}, threads=1, **options)
    band = fit.predict({"x": grid}, interval="confidence")
    return {"whole curve": covered(band, hill(grid)), "peak": covered(band, hill(4.0), grid == 4)}


def surface(rng, model, n, **options):
    def height(u, v):
        return 2 * np.exp(-(u**2 + v**2) / 0.3) + u / 2

    u, v = rng.uniform(-1, 1, (2, n))
    fit = model("y ~ u + v", {"u": u, "v": v, "y": height(u, v) + 0.5 * rng.standard_normal(n)}, threads=1, **options)
    u, v = np.reshape(np.meshgrid(*[np.linspace(-0.8, 0.8, 5)] * 2), (2, -1))
    band = fit.predict({"u": u, "v": v}, interval="confidence")
    return {"whole surface": covered(band, height(u, v)), "peak": covered(band, 2.0, [12])}


def series(rng, model, n, rho, **options):
    t = np.arange(n)
    trend = 2 * np.cos(5 * t / n)
    fit = model("y ~ t", {"t": t, "y": trend + ar1(rng, n, rho)}, threads=1, **options)
    return covered(fit.predict({"t": t}, interval="confidence"), trend)


def simulation(name, design, model, quick_draws=0, **settings):
    draw = partial(design, model=model, **settings)
    return Simulation(f"{model.__name__}, {name}", draw, draws=300, classical=PLAIN, quick_draws=quick_draws)


SIMULATIONS = [
    simulation("a hill, 150 rows", curve, lineal.local, n=150, quick_draws=100),
    simulation("a hill, 2,000 rows", curve, lineal.local, n=2000),
    simulation("a hill, degree 2, 300 rows", curve, lineal.local, n=300, degree=2),
    simulation("a hill, 150 rows", curve, lineal.loess, n=150),
    simulation("a hill, degree 1, 300 rows", curve, lineal.loess, n=300, degree=1),
    simulation("two predictors, 300 rows", surface, lineal.local, n=300),
    simulation("two predictors, 300 rows", surface, lineal.loess, n=300),
    simulation("AR(0.6) errors, 300 rows", series, lineal.local, n=300, rho=0.6),
    simulation("AR(0.4) errors, 150 rows", series, lineal.loess, n=150, rho=0.4),
    simulation("AR(0.8) errors, 100 rows", series, lineal.loess, n=100, rho=0.8, quick_draws=60),
]
