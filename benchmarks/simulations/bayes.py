"""Credible intervals under the adaptive prior, beside those under one prior SD for all columns."""

from functools import partial

import numpy as np
from simulation import COVERS, Simulation, covered

import lineal

SHARED = {"prior": "shared"}


def slopes(rng, spread=0.0, first=None, **options):
    """Fifteen slopes of this spread. With `first`, that is the first slope, and it alone is measured."""
    X, beta = rng.standard_normal((120, 15)), spread * rng.standard_normal(15)
    beta[0] = first or beta[0]
    fit = lineal.bayes("y ~ .", lineal.matrix(X, y=X @ beta + rng.standard_normal(120)), threads=1, **options)
    return covered(fit.tidy(), first, [1]) if first else covered(fit.tidy(), beta, slice(1, None))


def trial(rng, **options):
    """A treatment given at random in 25 clinics that do not differ."""
    treated, clinic = rng.permutation(250) < 125, np.arange(250) % 25
    data = {"y": 0.45 * treated + rng.standard_normal(250), "treated": treated, "clinic": clinic}
    return covered(lineal.bayes("y ~ treated + factor(clinic)", data, threads=1, **options).tidy(), 0.45, [1])


def levels(rng, spread=0.0, control=0.0, **options):
    """Twelve levels against the first, which lies `control` below its place."""
    means, level = spread * rng.standard_normal(12), np.arange(96) % 12
    means[0] -= control
    data = {"y": means[level] + rng.standard_normal(96), "level": level}
    fit = lineal.bayes("y ~ factor(level)", data, threads=1, **options)
    return covered(fit.tidy(), means[1:] - means[0], slice(1, None))


SIMULATIONS = [
    Simulation("bayes, 15 small slopes", partial(slopes, spread=0.15), COVERS, 200, SHARED),
    Simulation("bayes, one clear slope among 15", partial(slopes, first=0.45), COVERS, 300, SHARED),
    Simulation("bayes, a treatment in 25 like clinics", trial, COVERS, 300, SHARED, quick_draws=60),
    Simulation("bayes, 12 exchangeable levels", partial(levels, spread=0.6), COVERS, 200, SHARED),
    Simulation("bayes, 11 like levels and a control", partial(levels, control=1.1), COVERS, 200, SHARED),
    Simulation("bayes, 11 like levels and a near control", partial(levels, control=0.8), COVERS, 200, SHARED),
]
