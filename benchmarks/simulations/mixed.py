"""Multilevel models of few groups, beside the methods of lme4."""

from functools import partial

import numpy as np
from simulation import COVERS, REJECTS, Simulation, covered

import lineal

LME4, RATIO = {"inference": "lme4"}, {"test": "LR"}


def schools(rng, count, pupils, sd):
    """Neither the pupils' `age` nor the schools' `sector` matters. Also gives the schools' means."""
    school, means = np.arange(count * pupils) % count, sd * rng.standard_normal(count)
    age, noise = rng.standard_normal((2, len(school)))
    return {"y": means[school] + noise, "age": age, "sector": school < count // 2, "school": school}, means


def group_means(rng, count, pupils, sd, **options):
    data, means = schools(rng, count, pupils, sd)
    fit = lineal.mixed("y ~ age + (1 | school)", data, threads=1, **options)
    table = fit.predict({"age": np.zeros(2 * count), "school": np.arange(2 * count)}, "confidence")
    return {
        "a group's mean": covered(table, means, slice(count)),
        "a new group's mean": covered(table, sd * rng.standard_normal(count), slice(count, None)),
    }


def profile(rng, **options):
    fit = lineal.mixed("y ~ sector + (1 | school)", schools(rng, 7, 8, 1.2)[0], threads=1, **options)
    return covered(fit.variances("profile"), 1.2, [0])


def fixed_term(rng, **options):
    data = schools(rng, 6, 8, 1.2)[0]
    fits = [lineal.mixed(f"y ~ {terms} + (1 | school)", data, threads=1) for terms in ("1", "sector")]
    return lineal.anova(fits, **options)["p_value"][1] < 0.05


def variance(rng, **options):
    data = schools(rng, 12, 6, 0)[0]
    fits = lineal.ols("y ~ age", data, threads=1), lineal.mixed("y ~ age + (1 | school)", data, threads=1)
    return lineal.anova(fits, **options)["p_value"][1] < 0.05


SIMULATIONS = [
    Simulation("mixed, 8 groups of 6", partial(group_means, count=8, pupils=6, sd=0.4), COVERS, 200, LME4, 80),
    Simulation("mixed, 7 groups: profile of their SD", profile, COVERS, 200, LME4),
    Simulation("mixed, 6 groups: test of a fixed term", fixed_term, REJECTS, 200, RATIO),
    Simulation("mixed, 12 groups: test of a variance", variance, REJECTS, 400, RATIO),
]
