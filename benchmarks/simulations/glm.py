import numpy as np
from scipy.special import expit
from simulation import FINDS, REJECTS, Simulation, covered

import lineal

CLASSICAL = {"cov": "classical"}


def counts(rng, n, theta=np.inf, zeros=0.0):
    """Counts whose log mean is 1 + x/2, with a gamma frailty of shape theta and a share of extra zeros."""
    x = rng.standard_normal(n)
    frailty = 1 if np.isinf(theta) else rng.gamma(theta, 1 / theta, n)
    return {"x": x, "y": rng.poisson(np.exp(1 + x / 2) * frailty) * (rng.random(n) >= zeros)}


def trials(rng, n, precision=np.inf):
    x, size = rng.standard_normal(n), rng.integers(5, 30, n)
    chance = expit(x / 2)
    if np.isfinite(precision):
        chance = rng.beta(precision * chance, precision * (1 - chance))
    return {"x": x, "y": (y := rng.binomial(size, chance)), "lost": size - y}


def events(rng, n, bend=0.0):
    x = rng.standard_normal(n)
    return {"x": x, "y": rng.random(n) < expit(x / 2 - 0.5 + bend * x * x)}


def amounts(rng, n):
    x = rng.standard_normal(n)
    return {"x": x, "y": rng.gamma(2, np.exp(x / 2) / 2)}


def panel(rng, n):
    unit, year = np.divmod(np.arange(n), 8)
    effect = rng.standard_normal(n // 8)[unit]
    x = rng.standard_normal(n) + effect / 2
    y = rng.poisson(np.exp(effect + year / 10 + x / 2) * rng.gamma(3, 1 / 3, n))
    return {"x": x, "y": y, "unit": unit, "year": year}


def fitted(rows, family, **options):
    formula = "cbind(y, lost) ~ x" if "lost" in rows else "y ~ x | unit + year" if "unit" in rows else "y ~ x"
    return lineal.glm(formula, rows, family=family, threads=1, **options)


def absorbed_slope(rng, **options):
    """The truth is the average slope at these rows' own effects."""
    unit, x = np.arange(480) // 8, rng.standard_normal(480)
    mean = np.exp(rng.standard_normal(60)[unit] / 2 + x / 2)
    rows = {"y": rng.poisson(mean * rng.gamma(3, 1 / 3, 480)), "x": x, "unit": unit}
    return covered(lineal.glm("y ~ x | unit", rows, family="poisson", **options).slopes(), mean.mean() / 2)


def among_many_levels(rng, **options):
    """Overdispersed counts, with 6 rows for each of 2,200 levels of two absorbed factors."""
    a, b, x = np.arange(13_200) // 6, rng.integers(2_200, size=13_200), rng.standard_normal(13_200)
    mean = np.exp(1 + rng.standard_normal(2_200)[a] + rng.standard_normal(2_200)[b] + x / 2)
    rows = {"y": rng.poisson(mean * rng.gamma(2, 0.5, 13_200)), "x": x, "a": a, "b": b}
    return covered(lineal.glm("y ~ x | a + b", rows, family="poisson", threads=1, **options).tidy(), 0.5)


def slope(make, family, *design, interval="wald"):
    return lambda rng, **options: covered(
        fitted(make(rng, *design), family, **options).tidy(interval=interval), 0.5, -1
    )


def new_responses(make, family, *design):
    def draw(rng, **options):
        fit, new = fitted(make(rng, *design), family, **options), make(rng, *design)
        return covered(fit.predict(new, "prediction"), new["y"])

    return draw


def average_slope(rng):
    rows = events(rng, 150)
    chance = expit(rows["x"] / 2 - 0.5)
    return covered(fitted(rows, "binomial").slopes("x"), np.mean(chance * (1 - chance)) / 2)


def warns(make, family, *design, of=None):
    def draw(rng):
        found = fitted(make(rng, *design), family).check().filter(status="warning")["check"]
        return of in found if of else len(found) > 0

    return draw


SIMULATIONS = [
    Simulation("glm: Poisson counts, 60 rows", slope(counts, "poisson", 60), classical=CLASSICAL),
    Simulation("glm: mildly overdispersed counts, 60 rows", slope(counts, "poisson", 60, 12), classical=CLASSICAL),
    Simulation(
        "glm: overdispersed counts, 100 rows", slope(counts, "poisson", 100, 2), classical=CLASSICAL, quick_draws=150
    ),
    Simulation("glm: overdispersed trials, 40 rows", slope(trials, "binomial", 40, 10), classical=CLASSICAL),
    Simulation("glm: overdispersed counts, absorbed", slope(panel, "poisson", 400), draws=300, classical=CLASSICAL),
    Simulation("glm: overdispersed counts, 4,400 levels", among_many_levels, draws=150, classical={"cov": "HC1"}),
    Simulation("glm: average slope of a count, absorbed", absorbed_slope, draws=300),
    Simulation("glm: negative binomial, 100 rows", slope(counts, "negative_binomial", 100, 2)),
    Simulation("glm: gamma, 30 rows", slope(amounts, "gamma", 30)),
    Simulation("glm: logistic profile, 60 rows", slope(events, "binomial", 60, interval="profile"), draws=200),
    Simulation("glm: average slope of a chance", average_slope, draws=300),
    Simulation(
        "glm: new overdispersed counts", new_responses(counts, "poisson", 100, 2), draws=100, classical=CLASSICAL
    ),
    Simulation("glm: new amounts", new_responses(amounts, "gamma", 40), draws=100),
    Simulation("glm: any warning, Poisson", warns(counts, "poisson", 150), REJECTS, 150),
    Simulation("glm: any warning, logistic", warns(events, "binomial", 300), REJECTS, 150),
    Simulation("glm: any warning, trials", warns(trials, "binomial", 50), REJECTS, 150),
    Simulation("glm: any warning, negative binomial", warns(counts, "negative_binomial", 150, 2), REJECTS, 150),
    Simulation("glm: any warning, gamma", warns(amounts, "gamma", 100), REJECTS, 150),
    Simulation("glm: finds overdispersion", warns(counts, "poisson", 150, 3, of="overdispersion"), FINDS, 50),
    Simulation("glm: finds excess zeros", warns(counts, "poisson", 200, np.inf, 0.2, of="excess zeros"), FINDS, 50),
    Simulation("glm: finds miscalibration", warns(events, "binomial", 1000, 0.6, of="calibration"), FINDS, 50),
]
