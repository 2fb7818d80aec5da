"""The checks that only an additive model has: smooths that stand in for each other, and too few knots."""

from __future__ import annotations

import numpy as np
import polars as pl

from lineal.errors import listed
from lineal.fit.assumptions import Check
from lineal.formula.encoding import Encoding
from lineal.inference.checks import Finding, collinearity
from lineal.models.gam.estimate import GAMEstimate, is_too_small

_HIGH = 0.8  # A concurvity from which a smooth's variance is five times what it would be alone.


def of_smooths(estimate: GAMEstimate, encoding: Encoding, vif: pl.DataFrame) -> list[Check]:
    return [_collinearity(vif), _concurvity(estimate), _basis_size(estimate, encoding)] if estimate.smooths else []


def _collinearity(vif: pl.DataFrame) -> Check:
    """The check of the ordinary terms alone, since a smooth's B-splines always add up to the intercept."""
    factors = vif.drop_nulls().sort("vif_per_df")
    return Check(
        "collinearity",
        collinearity(*(factors.select("term", "vif_per_df").row(-1) if len(factors) else ("", np.nan))),
        "No ordinary term is nearly given by the others.",
        "Predictions stand, but single coefficients are unsteady. Drop or centre a predictor.",
        "The model has only smooths.",
    )


def _concurvity(estimate: GAMEstimate) -> Check:
    smooths = sorted(estimate.smooths, key=lambda each: -each.concurvity)
    high = [
        f"{each.concurvity:.0%} of {each.name} (mostly {each.partner})" for each in smooths if each.concurvity > _HIGH
    ]
    problem = f"Other terms can stand in for {listed(high)}." if high else ""
    return Check(
        "concurvity",
        Finding("largest share", smooths[0].concurvity, problem=problem),
        "No smooth can be mimicked by the other terms.",
        "Predictions are sound, but such curves cannot be read one by one. Drop one, or join two in te(x, z).",
    )


def _basis_size(estimate: GAMEstimate, encoding: Encoding) -> Check:
    tests = sorted(estimate.basis_tests, key=lambda test: test.p_value)
    small = [test.smooth for test in tests if is_too_small(test, encoding.learned[test.smooth])]
    problem = f"The residuals show a pattern that is finer than the knots of {listed(small)}." if small else ""
    figures = (tests[0].statistic, tests[0].df, tests[0].p_value) if tests else (np.nan, np.nan, np.nan)
    return Check(
        "basis size",
        Finding("binned residuals", *figures, problem),
        "Every smooth has knots enough.",
        "Give a larger k=, or leave out k= and knots= so that the basis grows by itself.",
    )
