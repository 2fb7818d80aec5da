"""Partial least squares against the answers of R's pls package (tests/recorded/pls.R)."""

import json

import numpy as np
import pytest
from catalogue import TESTS, assert_close

import lineal

R = json.loads((TESTS / "recorded" / "pls.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("case", ["one", "scaled", "two"])
def test_agrees_with_r(shape, case):
    X, Y, want = np.array(R[shape]["X"]), np.array(R[shape]["Y"]), R[shape][case]
    responses = {"y": Y[:, 0], "y2": Y[:, 1]} if case == "two" else {"y": Y[:, 0]}
    data = {f"x{j}": column for j, column in enumerate(X.T)} | responses
    formula, standardize = f"{' + '.join(responses)} ~ .", case == "scaled"

    fit = lineal.pls(formula, data, components=4, standardize=standardize)
    coef = fit.tidy()["estimate"].to_numpy().reshape(len(responses), -1)
    assert_close(coef[:, 1:], want["slopes"], 1e-8)
    assert_close(coef[:, :1] + coef[:, 1:] @ X.T, want["fitted"], atol=1e-9)
    assert_close(fit.explained()["x"], want["x_explained"])

    tuned = lineal.pls(formula, data, cv=len(X), max_components=4, standardize=standardize)
    assert_close(tuned.cv_curve()["error"][1:], want["loo_error"], 1e-8)
