"""Least squares."""

from functools import partial

import numpy as np
import statsmodels.formula.api as smf
from sweeps.jobs import MIXED, NUMERIC, Rival, fits, on, own, polars_ds, pyfixest, statsmodels


def absorbing(sample):
    return f"{sample.numeric_formula} | id + id2"


def jobs():
    rivals = [Rival("polars-ds", on("polars", polars_ds)), statsmodels()]
    yield from fits("ols", (*NUMERIC, *MIXED, "collinear", "tight"), own("ols"), rivals)
    rivals = [Rival("polars-ds", on("polars", partial(polars_ds, std_err="hc3")), 2e7), statsmodels(cov_type="HC3")]
    yield from fits("ols-hc3", (*NUMERIC, "messy"), own("ols", cov="HC3"), rivals, ["polars"])
    rivals = [statsmodels(cov_type="HAC", cov_kwds={"maxlags": 5})]
    yield from fits("ols-hac", ("narrow",), own("ols", cov="HAC", lags=5), rivals, ["pandas"])
    yield from fits(
        "ols-cluster", MIXED, own("ols", cluster="g", cov="CR1"), [pyfixest(vcov={"CRV1": "g"}, most_cells=1e7)]
    )
    yield from fits("ols-absorb", MIXED, own("ols", absorbing), [pyfixest(absorbing, np.inf, vcov="iid")])
    spline = "y ~ bs(x0, df=8)"
    rivals = [statsmodels(lambda s, frame: smf.ols(spline, frame).fit())]
    yield from fits("ols-spline", ("curve",), own("ols", lambda s: spline), rivals, ["pandas"])
