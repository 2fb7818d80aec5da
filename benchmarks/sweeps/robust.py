"""Robust regression. statsmodels has both estimates, and scikit-learn has Huber's without standard errors."""

from importlib import import_module

import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import HuberRegressor
from sweeps.files import process
from sweeps.jobs import MIXED, NUMERIC, Job, Rival, after, fits, on, own, statsmodels, uses

import lineal.sklearn

SCRIPT = """import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.rlm(sys.argv[2], pd.read_csv(sys.argv[1])).fit().summary())"""


def rlm(sample, frame):
    return smf.rlm(sample.formula, frame).fit()


def with_dummies(sample, frame):
    frame = frame[["y", *sample.numbers, *sample.factors]].dropna()
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True).astype(float), frame["y"]


def deterministic_mm(sample, frame):
    X, y = with_dummies(sample, frame)
    estimator = import_module("statsmodels.robust.resistant_linear_model").RLMDetSMM
    return estimator(y.to_numpy(), sm.add_constant(X.to_numpy())).fit()


def huber_regressor(sample, frame):
    return HuberRegressor().fit(*with_dummies(sample, frame))


def jobs():
    tables, mm, huber = (*NUMERIC, *MIXED), own("robust"), own("robust", method="huber")
    mm_rivals = [Rival("statsmodels", on("pandas", deterministic_mm), 1e3)]
    yield from fits("robust", tables, mm, mm_rivals)
    rivals = [statsmodels(rlm, most_cells=6e6), Rival("scikit-learn", on("pandas", huber_regressor), 1e6)]
    yield from fits("robust-huber", tables, huber, rivals)
    for kind in ("csv", "parquet"):
        read = getattr(pl, f"read_{kind}")
        rivals = [statsmodels(lambda s, path, read=read: rlm(s, read(path).to_pandas()), kind, 6e6)]
        yield from fits("robust-huber", ("narrow", "flights"), huber, rivals, [kind])
        yield from fits("robust", ("narrow",), mm, mm_rivals, [kind])
    rivals = [Rival("scikit-learn", on("arrays", lambda s, data: HuberRegressor().fit(*data)), 6e6)]
    ours = on("arrays", lambda s, data: lineal.sklearn.Robust(method="huber").fit(*data))
    yield Job("robust-huber/sklearn", NUMERIC, ours, rivals)
    ours = on("arrays", lambda s, data: lineal.sklearn.Robust().fit(*data))
    yield Job("robust/sklearn", ("narrow",), ours, mm_rivals)
    flags = ("--model", "robust", "--method", "huber")
    ours = on("csv", lambda s, path: process("-m", "lineal", "fit", path, s.formula, *flags))
    rivals = [Rival("statsmodels script", on("csv", lambda s, path: process("-c", SCRIPT, path, s.formula)), 1e6)]
    yield Job("robust-huber/command", ("narrow",), ours, rivals)
    tables = ("narrow", "messy")
    rivals = [Rival("statsmodels", after("pandas", rlm, lambda model, frame: model.predict(frame)), 6e6)]
    yield from uses("robust-predict", tables, huber, lambda model, data: model.predict(data), rivals)
    yield from uses("robust-check", tables, huber, lambda model, data: model.check(), [], ["pandas"])
