"""Quantile and local regression."""

from importlib import import_module

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sweeps.jobs import MIXED, NUMERIC, Job, Rival, fits, on, own, statsmodels

import lineal
import lineal.sklearn


def pinball(sample, data):
    method = "br" if len(data[1]) < 1000 else "pfn"
    return import_module("pinball").QuantileRegressor(method=method).fit(*data)


def jobs():
    rivals = [Rival("pinball-qr", on("arrays", pinball), 6e6)]
    yield from fits("quantile", NUMERIC, own("quantile", cov=None), rivals, ["polars"], 6e6)
    ours = on("arrays", lambda s, data: lineal.sklearn.Quantile(cov=None).fit(*data))
    yield Job("quantile/sklearn", ("narrow",), ours, rivals)
    rivals = [statsmodels(lambda s, frame: smf.quantreg(s.formula, frame).fit(), most_cells=5e5)]
    yield from fits("quantile-errors", ("narrow", *MIXED), own("quantile"), rivals, ["pandas"])

    def lowess(sample, data):
        x = data[0][:, 0]
        return sm.nonparametric.lowess(data[1], x, frac=0.3, it=0, delta=0.01 * np.ptp(x))

    def kernel(sample, data):
        return sm.nonparametric.KernelReg(data[1], data[0], "c", bw=[0.1]).fit()

    for model, options, rival in (
        ("loess", {"span": 0.3, "degree": 1}, Rival("statsmodels, interpolated", on("arrays", lowess))),
        ("local", {"bandwidth": 0.1}, Rival("statsmodels", on("arrays", kernel), 1e3)),
    ):
        ours = on("pandas", lambda s, frame, fit=own(model, **options): fit(s, frame).predict())  # noqa: B008
        yield Job(f"{model}/pandas", ("curve",), ours, [rival])
