"""The default intervals and tests of instrumental variables, beside Student's t."""

from functools import partial

import numpy as np
from simulation import REJECTS, Simulation, covered

import lineal

WALD = {"interval": "wald"}


def sample(rng, n, instruments, strength, rho, groups=0, unequal=False):
    """The effect of d is 1. The first-stage F is about 1 + `strength`, and the two errors correlate by `rho`."""

    def noise():
        own = rng.standard_normal(n)
        return (own + rng.standard_normal(groups)[np.arange(n) % groups]) / np.sqrt(2) if groups else own

    z, w, v = np.array([noise() for _ in range(instruments)]), rng.standard_normal(n), noise()
    spread = np.sqrt((1 + z[0] ** 2) / 2) if unequal else 1
    d = np.sqrt(strength / n) * z.sum(axis=0) + 0.5 * w + v * spread
    y = d + w + (rho * v + np.sqrt(1 - rho**2) * noise()) * spread
    return {"y": y, "d": d, "w": w, "g": np.arange(n) % max(groups, 1)} | {f"z{j}": each for j, each in enumerate(z)}


def fitted(rows, endogenous="d", **options):
    instruments = " + ".join(name for name in rows if name.startswith("z"))
    return lineal.iv(f"y ~ w | {endogenous} ~ {instruments}", rows, threads=1, **options)


def effect(rng, options=None, interval="auto", **design):
    return covered(fitted(sample(rng, **design), **options or {}).tidy(interval=interval), 1, [2])


def exogenous_effect(rng, interval="auto", **design):
    """w predicts d, so its coefficient shares in the error of d's."""
    return covered(fitted(sample(rng, **design)).tidy(interval=interval), 1, [1])


def two_terms(rng, options=None, interval="auto", **design):
    """A second endogenous term, with no effect, that the instruments can barely tell from the first."""
    rows = sample(rng, instruments=3, **design)
    rows["d2"] = 0.12 * (rows["z0"] - rows["z1"]) + 0.5 * (rows["y"] - rows["d"]) + rng.normal(0, 0.7, design["n"])
    return covered(fitted(rows, "d + d2", **options or {}).tidy(interval=interval), np.array([1, 0]), [2, 3])


def true_nulls(rng, options=None, **design):
    row = fitted(sample(rng, instruments=3, rho=0, **design), **options or {}).glance().row(0, named=True)
    return {"overidentification": row["overid_p_value"] < 0.05, "endogeneity": row["endogeneity_p_value"] < 0.05}


def joint_test(rng, **design):
    return fitted(sample(rng, **design)).test("w = 1, d = 1")["p_value"][0] < 0.05


def interval(name, draw=effect, quick_draws=0, **design):
    return Simulation(f"iv, {name}", partial(draw, **design), classical=WALD, quick_draws=quick_draws)


CLUSTERED, HC3 = {"cluster": "g"}, {"cov": "HC3"}

SIMULATIONS = [
    interval("one strong instrument", n=500, instruments=1, strength=300, rho=0.6),
    interval("one instrument, F near the switch to t", n=500, instruments=1, strength=90, rho=0.9),
    interval("one weak instrument", n=200, instruments=1, strength=1, rho=0.95),
    interval("four weak instruments", n=200, instruments=4, strength=1, rho=0.9, quick_draws=80),
    interval("20 instruments, F near 15", n=600, instruments=20, strength=14, rho=0.8),
    interval("weak, unequal variance, HC3", n=200, instruments=2, strength=2, rho=0.9, unequal=True, options=HC3),
    interval("weak, 20 clusters", n=400, instruments=2, strength=8, rho=0.9, groups=20, options=CLUSTERED),
    interval("exogenous term, four weak instruments", exogenous_effect, n=200, instruments=4, strength=2, rho=0.9),
    interval("exogenous term, 20 instruments", exogenous_effect, n=600, instruments=20, strength=14, rho=0.8),
    interval("two weak endogenous terms", two_terms, n=300, strength=4, rho=0.8),
    interval("two weak endogenous terms, HC3", two_terms, n=300, strength=8, rho=0.8, unequal=True, options=HC3),
    Simulation(
        "iv, joint test, weak instruments", partial(joint_test, n=200, instruments=4, strength=2, rho=0.9), REJECTS
    ),
    Simulation("iv, tests", partial(true_nulls, n=200, strength=30), REJECTS),
    Simulation(
        "iv, tests, 20 clusters", partial(true_nulls, n=400, strength=200, groups=20, options=CLUSTERED), REJECTS
    ),
]
