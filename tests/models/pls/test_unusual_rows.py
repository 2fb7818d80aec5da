"""A row that is in range in every column can still be unlike the fitted ones."""

import numpy as np
import pytest

import lineal

UNLIKE = "unlike the fitted rows"


def test_a_spectrum_read_backwards_is_not_ok():
    rng, places = np.random.default_rng(0), np.linspace(0, 1, 40)
    X = rng.standard_normal((300, 3)) @ [places**0, places**3, np.sin(5 * places)]
    X += 0.01 * rng.standard_normal(X.shape)
    fit = lineal.pls("y ~ .", lineal.matrix(X[:200], y=X[:200, 5]), components=3)
    assert UNLIKE not in fit.predict(lineal.matrix(X))["status"]
    backwards = fit.predict(lineal.matrix(0.2 * np.sin(5 * places)[None, ::-1]))
    assert backwards["status"][0] == UNLIKE and backwards["prediction"][0] is not None


@pytest.mark.parametrize("components", [2, 9])
def test_long_tails_and_rare_levels_are_ordinary(components):
    X = np.exp(np.random.default_rng(0).standard_normal((3000, 10)))
    X[:, 0] = np.arange(3000) == 7
    assert set(lineal.pls("y ~ .", lineal.matrix(X, y=X.sum(axis=1)), components=components).predict()["status"]) == {
        "ok"
    }
