"""Each fold fills missing values with the mean of its own training rows."""

import numpy as np
import pytest
from scipy.special import expit

import lineal

PENALTIES = [0.2, 0.05]


def gapped(columns, levels):
    rng = np.random.default_rng(1)
    X = np.exp(rng.standard_normal((columns, 48)))
    data = {"y": 1.0 * (rng.random(48) < expit(X[0] - X[1])), "fold": np.arange(48) % 3}
    X[:3][rng.random((3, 48)) < 0.3] = np.nan
    data |= {f"x {j}": column for j, column in enumerate(X)}
    return data | ({"g": np.array([f"g{k // 3 % levels}" for k in range(48)])} if levels else {})


@pytest.mark.parametrize(("columns", "levels"), [(4, 0), (420, 0), (270, 16)])
@pytest.mark.parametrize(
    ("model", "options"),
    [("ridge", {}), ("lasso", {}), ("lasso", {"family": "binomial"}), ("ridge", {"family": "binomial"}), ("pls", {})],
)
def test_the_errors_are_those_of_separate_fits(model, options, columns, levels):
    data, fit = gapped(columns, levels), getattr(lineal, model)
    options = options | {"missing": "fill"}
    grid, last = ({"max_components": 2}, {"components": 2})
    if model != "pls":
        grid, last = {"penalty": PENALTIES}, {"penalty": PENALTIES[-1]}
    predicted = np.empty(48)
    for fold in range(3):
        held_out = data["fold"] == fold
        training, test = ({name: values[rows] for name, values in data.items()} for rows in (~held_out, held_out))
        predicted[held_out] = fit("y ~ . - fold", training, **last, **options).predict(test)["prediction"]
    y = data["y"]
    errors = -2 * np.log(np.where(y, predicted, 1 - predicted)) if "family" in options else (y - predicted) ** 2
    curve = fit("y ~ . - fold", data, cv_groups="fold", **grid, **options).cv_curve()
    assert curve["error"][-1] == pytest.approx(errors.mean(), rel=1e-3 if "family" in options else 1e-8)
