"""Multilevel models."""

from importlib import import_module

from sweeps.jobs import MIXED, Rival, fits, on, own


def random_intercept(sample, frame):
    return import_module("mixedlm_rs").mixedlm(sample.formula, frame, groups="g").fit()


def crossed(sample):
    return f"{sample.numeric_formula} + (1 | g) + (1 | id2)"


def jobs():
    rivals = [Rival("mixedlm-rs", on("complete", random_intercept), 1e7)]
    yield from fits("mixed", MIXED, own("mixed", lambda s: f"{s.formula} + (1 | g)"), rivals, ["pandas"])
    rivals = [Rival("mixedlm", on("complete", lambda s, frame: import_module("mixedlm").lmer(crossed(s), frame)), 1e6)]
    yield from fits("mixed-crossed", MIXED, own("mixed", crossed), rivals, ["pandas"], 1e7)
