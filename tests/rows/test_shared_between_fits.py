"""Fits of one formula share what follows from its text. They must share nothing that follows from their rows."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import lineal


def rows(seed, levels="abc", n=30):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.uniform(1, 2 + seed, n) for name in ("y", "x", "w", "v")}
    return pd.DataFrame(numbers | {"g": np.resize(list(levels), n)})


def least_squares(columns, y, weights=1.0):
    X = np.column_stack([np.ones(len(y)), *columns])
    root = np.sqrt(np.broadcast_to(weights, len(y)))
    return np.linalg.lstsq(X * root[:, None], y * root, rcond=None)[0]


def test_each_fit_learns_its_own_levels_and_means():
    tables = [rows(0), rows(1, "cdef"), rows(2, "ab")]
    fits = [lineal.ols("y ~ center(x) + g", data) for data in tables]
    for fit, data in zip(fits, tables, strict=True):
        others = sorted(set(data.g))[1:]
        assert fit.terms == ["Intercept", "center(x)", *(f"g[{level}]" for level in others)]
        expected = least_squares([data.x - data.x.mean(), *(data.g == level for level in others)], data.y)
        assert list(fit.coef.values()) == pytest.approx(expected)


def test_one_formula_follows_the_kinds_and_the_weights_of_each_call():
    data = rows(0)
    for weights in ("w", "v", None, "w"):
        expected = least_squares([data.x], data.y, data[weights] if weights else 1.0)
        assert list(lineal.ols("y ~ x", data, weights=weights).coef.values()) == pytest.approx(expected)
    assert lineal.ols("y ~ x", data.assign(x=data.g)).terms == ["Intercept", "x[b]", "x[c]"]
    assert lineal.ols("y ~ .", data[["y", "x"]]).terms == ["Intercept", "x"]
    assert lineal.ols("y ~ .", data[["y", "w"]]).terms == ["Intercept", "w"]


def test_editing_a_fits_lists_leaves_the_next_fit_alone():
    first = lineal.ols("y ~ x", rows(0))
    first.labels[0] = first.terms[0] = "mine"
    second = lineal.ols("y ~ x", rows(1))
    assert (second.labels, second.terms) == (["y"], ["Intercept", "x"])


def test_renaming_a_results_column_in_place_leaves_the_next_result_alone():
    data = rows(0)
    with suppress(ValueError):  # From pandas 3, the names are read-only.
        lineal.ols("y ~ x", data).influence(data).columns.values[0] = "mine"
    assert lineal.ols("y ~ x", data).influence(data).columns[0] == "leverage"
