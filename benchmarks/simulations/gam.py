"""Additive models: bands along a curve and at its peak, slopes, differences, tests of smooths, and the checks."""

from functools import partial

import numpy as np
from simulation import FINDS, REJECTS, Outcome, Simulation, covered

import lineal

CURVES = {  # Each with the place of its peak, or of its greatest bend.
    "wave": (lambda x: np.cos(9 * (x - 0.4)), 0.4),
    "peak": (lambda x: 2 / (1 + np.square((x - 0.6) / 0.1)) ** 2 - x, 0.6),
    "slight bend": (lambda x: x - np.square(x - 0.5), 0.5),
    "slight slope": (lambda x: 0.25 * x, 0.05),
}
GRID = np.linspace(0.03, 0.97, 24)


def along_and_at_peak(table, truth):
    return {"curve": covered(table, truth[1:], slice(1, None)), "peak": covered(table, truth[:1], slice(1))}


def bands(rng, n, curve):
    (f, peak), x = CURVES[curve], rng.random(n)
    fit = lineal.gam("y ~ s(x)", {"x": x, "y": f(x) + 0.5 * rng.standard_normal(n)}, threads=1)
    at = np.append(peak, GRID)
    new = covered(fit.predict({"x": at}, interval="prediction"), f(at) + 0.5 * rng.standard_normal(len(at)))
    return along_and_at_peak(fit.predict({"x": at}, interval="confidence"), f(at)) | {"new rows": new}


def family_bands(rng, n, family):
    (f, peak), x = CURVES["peak"], rng.random(n)
    mean = (lambda x: 1 / (1 + np.exp(-1.5 * f(x)))) if family == "binomial" else lambda x: np.exp(1 + f(x))
    y = rng.binomial(1, mean(x)) if family == "binomial" else rng.poisson(mean(x) * rng.gamma(8, 1 / 8, n))
    fit, at = lineal.gam("y ~ s(x)", {"x": x, "y": y}, family=family, threads=1), np.append(peak, GRID)
    return along_and_at_peak(fit.predict({"x": at}, interval="confidence"), mean(at))


def beside_others(rng, n):
    """A treatment that goes with x, and a column z that has no effect."""
    f, (x, z) = CURVES["wave"][0], rng.random((2, n))
    treated = (rng.random(n) < x).astype(float)
    rows = {"x": x, "z": z, "treated": treated, "y": f(x) + treated + 0.5 * rng.standard_normal(n)}
    fit = lineal.gam("y ~ treated + s(x) + s(z)", rows, threads=1)
    at = GRID[2::4]
    return {
        "treatment": covered(fit.tidy(), 1, slice(1, 2)),
        "slopes": covered(fit.slopes("x", at={"x": at.tolist()}), -9 * np.sin(9 * (at - 0.4))),
    }


def differences(rng, n):
    f, x, g = CURVES["wave"][0], rng.random(n), rng.choice(["a", "b"], n)
    y = f(x) + (g == "a") * np.square(x) + 0.5 * rng.standard_normal(n)
    fit = lineal.gam("y ~ s(x, by=g)", {"x": x, "g": g, "y": y}, threads=1)
    return covered(fit.contrasts("g", at={"x": GRID.tolist()}), np.square(GRID))


def few_groups(rng, groups, size):
    """A treatment is given to whole groups."""
    f, g, x = CURVES["wave"][0], np.repeat(np.arange(groups), size), rng.random(groups * size)
    y = f(x) + g % 2 + rng.standard_normal(groups)[g] + rng.standard_normal(len(g))
    fit = lineal.gam("y ~ treated + s(x) + (1 | g)", {"x": x, "g": g, "treated": g % 2, "y": y}, threads=1)
    band = fit.predict({"x": GRID, "treated": 0 * GRID}, interval="confidence", population=True)
    return {"treatment": covered(fit.tidy(), 1, slice(1, 2)), "curve": covered(band, f(GRID))}


def no_effect(rng, n, family):
    x, z = rng.random((2, n))
    eta = CURVES["wave"][0](x)
    y = rng.binomial(1, 1 / (1 + np.exp(-eta))) if family == "binomial" else eta + rng.standard_normal(n)
    fit = lineal.gam("y ~ s(x) + s(z)", {"x": x, "z": z, "y": y}, family=family, threads=1)
    return {"test of a smooth": fit.anova()["p_value"][1] < 0.05, "notice": Outcome(float(bool(fit.notices)))}


def too_few_knots(rng, n):
    x = rng.random(n)
    return bool(lineal.gam("y ~ s(x, k=10)", {"x": x, "y": np.sin(45 * x) + rng.standard_normal(n)}, threads=1).notices)


def fast_wave(rng, n):
    """Twenty knots cannot follow sixteen cycles."""
    x = rng.random(n)
    fit = lineal.gam("y ~ s(x)", {"x": x, "y": np.sin(100 * x) + rng.standard_normal(n)}, threads=1)
    return covered(fit.predict({"x": GRID}, interval="confidence"), np.sin(100 * GRID))


SIMULATIONS = [
    Simulation("gam n=200 peak", partial(bands, n=200, curve="peak"), quick_draws=80),
    Simulation("gam n=2000 peak", partial(bands, n=2000, curve="peak")),
    Simulation("gam n=50 wave", partial(bands, n=50, curve="wave")),
    Simulation("gam n=200 slight bend", partial(bands, n=200, curve="slight bend")),
    Simulation("gam n=200 slight slope", partial(bands, n=200, curve="slight slope")),
    Simulation("gam n=1000 sixteen cycles", partial(fast_wave, n=1000), draws=100),
    Simulation("gam n=800 binomial", partial(family_bands, n=800, family="binomial"), draws=200),
    Simulation("gam n=300 overdispersed counts", partial(family_bands, n=300, family="poisson"), draws=200),
    Simulation("gam n=200 beside other terms", partial(beside_others, n=200), draws=200),
    Simulation("gam n=300 difference of curves", partial(differences, n=300), draws=200),
    Simulation("gam 8 groups of 15", partial(few_groups, groups=8, size=15), draws=300),
    Simulation("gam n=100 no effect", partial(no_effect, n=100, family="gaussian"), REJECTS),
    Simulation("gam n=400 no effect, binomial", partial(no_effect, n=400, family="binomial"), REJECTS, 200),
    Simulation("gam n=500 too few knots", partial(too_few_knots, n=500), FINDS, 100),
]
