"""Contrasts against a control, the delta method and inverse prediction."""

import numpy as np
from simulation import REJECTS, Simulation, covered

import lineal


def any_false_difference(rng, **options):
    """Five treatments that do nothing, in groups of unequal size, with a covariate."""
    arm = np.repeat(list("abcdef"), [12, 4, 5, 6, 8, 10])
    x = rng.standard_normal(len(arm)) + (arm == "b")
    fit = lineal.ols("y ~ arm + x", {"y": x + rng.standard_normal(len(arm)), "arm": arm, "x": x}, threads=1)
    return fit.contrasts("arm", against="a", **options)["p_value"].min() < 0.05


def turning_point(rng, n=40):
    x = rng.uniform(0, 10, n)
    fit = lineal.ols("y ~ x + x^2", {"y": rng.standard_normal(n) - 0.15 * (x - 6) ** 2, "x": x}, threads=1)
    return covered(fit.test("-x / (2 * `x^2`)"), 6)


def calibration(rng, n=10):
    x = np.linspace(0, 10, n)
    fit = lineal.ols("y ~ x", {"y": x + rng.standard_normal(n), "x": x}, threads=1)
    return covered(fit.invert(8 + rng.standard_normal()), 8)


SIMULATIONS = [
    Simulation(
        "answers: any of five arms against a control", any_false_difference, REJECTS, classical={"adjust": "none"}
    ),
    Simulation("answers: a curve's turning point from 40 rows", turning_point),
    Simulation("answers: inverse prediction from 10 standards", calibration, draws=300),
]
