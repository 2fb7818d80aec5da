"""The catalogue's table with a second factor, and R's answers for it (tests/recorded/tests.R)."""

import json

import numpy as np
import polars as pl
from catalogue import TESTS, assert_close, table

import lineal

R = json.loads((TESTS / "recorded" / "tests.json").read_text(encoding="utf-8"))
DATA = table().with_columns(h=pl.Series(np.array(["p", "q", "r"])[np.arange(1, 241) * 7 % 11 % 3])).drop_nulls()
HOLED = DATA.filter((pl.col("g") != "east") | (pl.col("h") != "q"))
FULL = "y ~ g*h + x*g + z"


def fitted(formula=FULL, data=DATA, **options):
    return lineal.ols(formula, data, weights="w", **options)


def assert_recorded(got, name, rtol=1e-8, atol=0.0):
    for column, want in R[name].items():
        if want:
            assert_close(got[column], want, rtol, atol)
