"""Generalised linear models and instrumental variables. Their responses are drawn from each table's own `y`."""

from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import Python
from sklearn import linear_model
from statsmodels.stats import diagnostic
from sweeps.files import process
from sweeps.jobs import MIXED, NUMERIC, Job, Rival, after, fits, on, own, statsmodels, statsmodels_table, uses

import lineal.sklearn

TABLES = (*NUMERIC, *MIXED, "collinear")
DRAWS = {
    "binomial": lambda rng, eta: rng.logistic(size=len(eta)) < eta,
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta / 2)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta / 2)) + 1e-3,
    "negative_binomial": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta / 2))),
}
SCIKIT_LEARN = {
    "binomial": lambda: linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky"),
    "poisson": lambda: linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky"),
    "gamma": lambda: linear_model.GammaRegressor(alpha=0, solver="newton-cholesky"),
}
STATSMODELS = {
    "binomial": lambda s, frame: smf.logit(s.formula, frame).fit(disp=0),
    "poisson": lambda s, frame: smf.poisson(s.formula, frame).fit(disp=0),
    "gamma": lambda s, frame: smf.glm(s.formula, frame, family=sm.families.Gamma(sm.families.links.Log())).fit(),
    "negative_binomial": lambda s, frame: smf.negativebinomial(s.formula, frame).fit(method="newton", disp=0),
}


def redrawn(sample, kind):
    """The sample with a response of a family, or with an endogenous column `d` and its instruments."""
    drawn = vars(sample).setdefault("drawn", {})
    if kind not in drawn:
        rng, y = np.random.default_rng(0), sample.polars["y"]
        if kind == "iv":
            z0, z1, cause = rng.standard_normal((3, len(y)))
            d = 0.6 * z0 + 0.4 * z1 + cause
            table = sample.polars.with_columns(y=y + y.std() * (d + cause) / 4, d=d, z0=z0, z1=z1)
        else:
            eta = ((y - y.mean()) / y.std()).clip(-3, 3).to_numpy()
            values = 1.0 * DRAWS[kind](rng, np.nan_to_num(eta))
            table = sample.polars.with_columns(y=pl.Series(np.where(np.isnan(eta), np.nan, values), nan_to_null=True))
        drawn[kind] = replace(sample, polars=table)
    return drawn[kind]


@cache
def given(kind, tool):
    return Python(tool.job, tool.answer, lambda sample: tool.prepare(redrawn(sample, kind)))


def with_response(kind, jobs):
    for job in jobs:
        rivals = [rival._replace(tool=given(kind, rival.tool)) for rival in job.rivals]
        yield job._replace(lineal=given(kind, job.lineal), rivals=rivals)


def with_dummies(sample, frame, *more):
    frame = frame[["y", *sample.numbers, *sample.factors, *more]].dropna()
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True, dtype=float), frame["y"]


def glum(family):
    def job(sample, frame):
        frame = frame[["y", *sample.numbers, *sample.factors]].dropna()
        X = frame.drop(columns="y").astype(dict.fromkeys(sample.factors, "category"))
        model = import_module("glum").GeneralizedLinearRegressor(family=family, drop_first=True, robust=False)
        return model.fit(X, frame["y"], store_covariance_matrix=True)

    return Rival("glum", on("pandas", job))


def polars_ds(sample, table):
    if sample.factors:
        table = table.select("y", *sample.numbers, *sample.factors).drop_nulls()
        table = table.to_dummies(sample.factors, drop_first=True)
    return table.select(import_module("polars_ds").logistic_reg(*table.drop("y").columns, target="y"))


def read(kind, rival):
    """The rival, given a file that it must first read."""

    def job(sample, path):
        table = getattr(pl, f"read_{kind}")(path)
        return rival.tool.job((sample, table if rival.name.startswith("polars") else table.to_pandas()))

    return rival._replace(tool=on(kind, job))


def family_jobs(family):
    name, fit = f"glm-{family}", own("glm", family=family)
    rivals = [statsmodels(STATSMODELS[family])]
    if theirs := SCIKIT_LEARN.get(family):
        by_table = on("pandas", lambda s, frame: theirs().fit(*with_dummies(s, frame)))
        rivals += [glum(family), Rival("scikit-learn, no errors", by_table, 2e7)]
        ours = on("arrays", lambda s, data: lineal.sklearn.GLM(family=family).fit(*data))
        by_arrays = Rival("scikit-learn, no errors", on("arrays", lambda s, data: theirs().fit(*data)))
        yield Job(f"{name}/sklearn", NUMERIC, ours, [by_arrays])
    if family == "binomial":
        rivals.append(Rival("polars-ds, no errors", on("polars", polars_ds), 6e6))
        for kind in ("csv", "parquet"):
            yield from fits(name, ("narrow", *MIXED), fit, [read(kind, rival) for rival in rivals], [kind])
    yield from fits(name, TABLES, fit, rivals)


def logistic_uses():
    fit, tables = own("glm", family="binomial"), ("narrow", *MIXED)

    def theirs(job, most_cells=6e6):
        return [Rival("statsmodels", after("pandas", STATSMODELS["binomial"], job), most_cells)]

    def checks(model, frame):
        influence = model.get_influence()
        fitted = model.predict()
        groups = np.searchsorted(np.quantile(fitted, np.arange(1, 10) / 10), fitted)
        calibration = [np.bincount(groups, each) for each in (model.model.endog - fitted, fitted * (1 - fitted))]
        return influence.cooks_distance, diagnostic.acorr_ljungbox(model.resid_pearson, 1), calibration

    for name, ours, rivals in (
        ("predict", lambda model, data: model.predict(data), theirs(lambda model, frame: model.predict(frame))),
        ("slopes", lambda model, data: model.slopes(), theirs(lambda model, frame: model.get_margeff(dummy=True), 1e6)),
        ("check", lambda model, data: model.check(), theirs(checks)),
    ):
        yield from uses(f"glm-{name}", tables, fit, ours, rivals, ["pandas"])
    ours = after(
        "arrays", lambda s, data: lineal.sklearn.Logistic(model="glm").fit(*data), lambda m, d: m.predict_proba(d[0])
    )
    other = after("arrays", lambda s, data: SCIKIT_LEARN["binomial"]().fit(*data), lambda m, d: m.predict_proba(d[0]))
    yield Job("glm-predict/sklearn", ("narrow",), ours, [Rival("scikit-learn", other)])
    script = "import sys, pandas as pd, statsmodels.formula.api as smf; d = pd.read_csv(sys.argv[1]); "
    script += "print(smf.logit(sys.argv[2], d).fit().summary())"
    rivals = [Rival("statsmodels script", on("csv", lambda s, path: process("-c", script, path, s.formula)), 1e6)]
    ours = on("csv", lambda s, path: process("-m", "lineal", "fit", path, s.formula, "--family", "binomial"))
    yield Job("glm-command/csv", ("narrow",), ours, rivals)


def absorbed_poisson():
    def formula(sample):
        return f"{sample.numeric_formula} | id + id2"

    def pyfixest(sample, frame):
        return import_module("pyfixest").fepois(formula(sample), frame, vcov="iid", copy_data=False).tidy()

    rivals = [Rival("pyfixest", on("pandas", pyfixest))]
    yield from fits("glm-absorb", MIXED, own("glm", formula, family="poisson"), rivals)


def instrumented():
    def formula(sample):
        return f"{sample.formula} | d ~ z0 + z1"

    def absorbing(sample):
        return f"{sample.numeric_formula} | id + id2 | d ~ z0 + z1"

    def pyfixest(formula, most_cells, vcov="iid"):
        def job(sample, frame):
            return import_module("pyfixest").feols(formula(sample), frame, vcov=vcov, copy_data=False).tidy()

        return Rival("pyfixest", on("pandas", job), most_cells)

    def linearmodels(sample, frame):
        X, y = with_dummies(sample, frame, "d", "z0", "z1")
        exogenous = X.drop(columns=["d", "z0", "z1"]).assign(constant=1.0)
        fit = import_module("linearmodels").IV2SLS(y, exogenous, X["d"], X[["z0", "z1"]]).fit(cov_type="unadjusted")
        return fit.params, fit.std_errors, fit.pvalues, fit.conf_int()

    def statsmodels_iv(sample, frame):
        X, y = with_dummies(sample, frame, "d", "z0", "z1")
        model = import_module("statsmodels.sandbox.regression.gmm").IV2SLS
        X = X.assign(constant=1.0)
        return statsmodels_table(model(y, X.drop(columns=["z0", "z1"]), X.drop(columns="d")).fit())

    rivals = [pyfixest(formula, 1e7), Rival("linearmodels", on("pandas", linearmodels), 1e7)]
    rivals.append(Rival("statsmodels", on("pandas", statsmodels_iv), 1e7))
    yield from fits("iv", TABLES, own("iv", formula), rivals)
    for kind in ("csv", "parquet"):
        yield from fits("iv", ("narrow", "messy"), own("iv", formula), [read(kind, each) for each in rivals], [kind])
    rivals = [pyfixest(absorbing, np.inf, {"CRV1": "g"})]
    yield from fits("iv-absorb", MIXED, own("iv", absorbing, cluster="g", cov="CR1"), rivals)


def jobs():
    for family in DRAWS:
        yield from with_response(family, family_jobs(family))
    yield from with_response("binomial", logistic_uses())
    yield from with_response("poisson", absorbed_poisson())
    yield from with_response("iv", instrumented())
