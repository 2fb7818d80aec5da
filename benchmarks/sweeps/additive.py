"""Additive models. Up to three numbers get a smooth, and the other columns are straight."""

import operator
from functools import partial, reduce
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from statsmodels.gam.api import BSplines, GLMGam
from sweeps.files import process
from sweeps.jobs import MIXED, Job, Rival, after, fits, on, own, uses

import lineal.sklearn

TABLES = ("curve", "narrow", *MIXED)
SCRIPT = """import sys, pandas as pd, pygam
d = pd.read_csv(sys.argv[1])
pygam.LinearGAM().gridsearch(d[["x0"]].to_numpy(), d["y"], progress=False).summary()"""


def straight(sample, curved):
    return [*sample.numbers[curved:], *sample.factors]


def smooths(sample):
    return " + ".join([*(f"s({name})" for name in sample.numbers[:3]), *straight(sample, 3)])


def gaussian(sample):
    return f"y ~ {smooths(sample)}"


def binomial(sample):
    return f"I(y > {sample.polars['y'].median()}) ~ {smooths(sample)}"


def surface(sample):
    return " + ".join([f"y ~ te({', '.join(sample.numbers[:2])})", *straight(sample, 2)])


def columns(sample, frame):
    """The predictors with dummy columns for the factors, and the response."""
    frame = frame[["y", *sample.numbers, *sample.factors]].dropna()
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True).to_numpy(float), frame["y"].to_numpy(float)


def pygam(sample, frame, is_binary=False, has_surface=False):
    """It chooses one penalty for all smooths, among eleven."""
    gam, (X, y) = import_module("pygam"), columns(sample, frame)
    curved = 2 if has_surface else min(len(sample.numbers), 3)
    terms = [gam.te(0, 1, n_splines=7)] if has_surface else [gam.s(j) for j in range(curved)]
    terms = reduce(operator.add, [*terms, *(gam.l(j) for j in range(curved, X.shape[1]))])
    model = gam.LogisticGAM(terms) if is_binary else gam.LinearGAM(terms)
    return model.gridsearch(X, y > np.median(y) if is_binary else y, progress=False)


def glmgam(sample, frame, is_binary=False):
    """It is given its penalties, since its search for them takes hundreds of fits."""
    (X, y), curved = columns(sample, frame), min(len(sample.numbers), 3)
    splines = BSplines(X[:, :curved], df=[20] * curved, degree=[3] * curved)
    family = sm.families.Binomial() if is_binary else sm.families.Gaussian()
    y = (y > np.median(y)).astype(float) if is_binary else y
    exog = np.column_stack([np.ones(len(y)), X[:, curved:]])
    return GLMGam(y, exog, splines, alpha=[1.0] * curved, family=family).fit().bse


def peers(container="pandas", read=lambda frame: frame, **settings):
    def rival(name, fit, most_cells):
        return Rival(name, on(container, lambda s, data: fit(s, read(data), **settings)), most_cells)

    return [rival("pygam", pygam, 6e4), rival("statsmodels, penalties given", glmgam, 1e6)]


def jobs():
    fit = own("gam", gaussian)
    yield from fits("gam", TABLES, fit, peers())
    for kind in ("csv", "parquet"):
        rivals = peers(kind, lambda path, kind=kind: getattr(pl, f"read_{kind}")(path).to_pandas())
        yield from fits("gam", ("narrow", "flights"), fit, rivals, [kind])
    ours = on("arrays", lambda s, data: lineal.sklearn.GAM().fit(*data))
    yield Job("gam/sklearn", ("curve",), ours, peers())
    ours = on("csv", lambda s, path: process("-m", "lineal", "fit", path, gaussian(s)))
    rivals = [Rival("pygam script", on("csv", lambda s, path: process("-c", SCRIPT, path)), 1e4)]
    yield Job("gam/command", ("curve",), ours, rivals)
    logistic = own("gam", binomial, family="binomial")
    yield from fits("gam-binomial", TABLES, logistic, peers(is_binary=True), ["pandas"])
    rivals = [Rival("pygam", on("pandas", partial(pygam, has_surface=True)), 6e4)]
    yield from fits("gam-te", ("narrow", "flights"), own("gam", surface), rivals, ["pandas"])

    def pygam_then(job):
        def prepare(sample, frame):
            return pygam(sample, frame.head(2000)), sample

        return [Rival("pygam", after("pandas", prepare, lambda pair, frame: job(pair[0], columns(pair[1], frame)[0])))]

    tables = ("curve", "narrow")
    rivals = pygam_then(lambda model, X: model.predict(X))
    yield from uses("gam-predict", tables, fit, lambda model, data: model.predict(data), rivals)
    rivals = pygam_then(lambda model, X: model.confidence_intervals(X))
    yield from uses("gam-interval", tables, fit, lambda m, data: m.predict(data, "confidence"), rivals, ["pandas"])
    yield from uses("gam-check", ("narrow", "messy"), fit, lambda model, data: model.check(), [], ["pandas"])
