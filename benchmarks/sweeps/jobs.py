"""What the sweep times: each call through each interface, and the calls that a Python user would make in its place."""

import io
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import Python
from sklearn import cross_decomposition, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.stats import diagnostic, stattools

import lineal
import lineal.sklearn

NUMERIC, MIXED = ("narrow", "wide"), ("messy", "flights")
FRAMES = ("pandas", "polars")


class Rival(NamedTuple):
    name: str
    tool: Python
    most_cells: float = np.inf  # On a larger model matrix it takes seconds, and is left out.


class Job(NamedTuple):
    name: str
    tables: tuple[str, ...]
    lineal: Python
    rivals: list[Rival]
    most_cells: float = np.inf


def on(container: str, job: Callable[[Any, Any], Any]) -> Python:
    """Times `job(sample, data)`, with the data already in the container."""
    return Python(lambda pair: job(*pair), prepare=lambda sample: (sample, getattr(sample, container)))


def after(container: str, fit: Callable[[Any, Any], Any], job: Callable[[Any, Any], Any]) -> Python:
    """Times `job(model, data)` for a model that is already fitted."""
    return Python(lambda pair: job(*pair), prepare=lambda s: (fit(s, getattr(s, container)), getattr(s, container)))


def own(model: str, formula: Callable[[Any], str] = lambda s: s.formula, **options: Any):
    return lambda sample, data: getattr(lineal, model)(formula(sample), data, **options)


def fits(name, tables, fit, rivals, containers=FRAMES, most_cells=np.inf):
    for each in containers:
        yield Job(f"{name}/{each}", tables, on(each, lambda s, data: fit(s, data).tidy()), rivals, most_cells)


def uses(name, tables, fit, job, rivals, containers=FRAMES):
    for each in containers:
        yield Job(f"{name}/{each}", tables, after(each, fit, job), rivals)


def statsmodels_ols(sample, frame, **settings):
    return smf.ols(sample.formula, frame).fit(**settings)


def statsmodels_table(fit):
    return fit.params, fit.bse, fit.pvalues, fit.conf_int()


def statsmodels(fit=statsmodels_ols, container="pandas", most_cells=1e6, **settings):
    return Rival("statsmodels", on(container, lambda s, data: statsmodels_table(fit(s, data, **settings))), most_cells)


def statsmodels_then(job, most_cells=6e6, container="pandas"):
    return Rival("statsmodels", after(container, statsmodels_ols, job), most_cells)


def pyfixest(formula=lambda s: s.formula, most_cells=4e7, **settings):
    def job(sample, frame):
        return import_module("pyfixest").feols(formula(sample), frame, lean=True, copy_data=False, **settings).tidy()

    return Rival("pyfixest", on("pandas", job), most_cells)


def report(names, **settings):
    pds = import_module("polars_ds")
    return pds.lin_reg_report(*names, target="y", add_bias=True, null_policy="skip", **settings).alias("r")


def fitted_line():
    return import_module("polars_ds").simple_lin_reg("x0", target="y", add_bias=True)


def polars_ds(sample, table, **settings):
    """It takes numbers only, so the dummy columns are made first."""
    if sample.factors:
        used = table.select("y", *sample.numbers, *sample.factors).drop_nulls()
        table = used.to_dummies(sample.factors, drop_first=True)
    return table.select(report([name for name in table.columns if name != "y"], **settings)).unnest("r")


def absorbing(sample):
    return f"{sample.numeric_formula} | id + id2"


def least_squares():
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
    rivals = [Rival("polars-ds", on("polars", lambda s, table: table.group_by("g").agg(report(s.numbers))))]
    yield from fits("ols-by", MIXED, own("ols", lambda s: s.numeric_formula, by="g"), rivals)
    rivals = [Rival("polars-ds", on("polars", lambda s, table: table.group_by("id").agg(fitted_line())))]
    yield from fits("ols-by-tiny", ("messy",), own("ols", lambda s: "y ~ x0", by="id"), rivals, ["polars"], 1e7)
    spline = "y ~ bs(x0, df=8)"
    rivals = [statsmodels(lambda s, frame: smf.ols(spline, frame).fit())]
    yield from fits("ols-spline", ("curve",), own("ols", lambda s: spline), rivals, ["pandas"])


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def searched_pls():
    return GridSearchCV(cross_decomposition.PLSRegression(), {"n_components": range(1, 6)}, cv=10)


# The name, lineal's estimator and options, scikit-learn's counterpart, and the most cells to give that.
ESTIMATORS = [
    ("ols", "OLS", {}, linear_model.LinearRegression, 6e6),
    ("ridge", "Ridge", {"penalty": 1.0}, linear_model.Ridge, 6e6),
    ("ridge-cv", "Ridge", {}, partial(linear_model.RidgeCV, np.geomspace(1e-2, 1e6, 100)), 1e6),
    ("lasso", "Lasso", {"penalty": 0.05}, partial(linear_model.Lasso, 0.05), 6e6),
    ("lasso-cv", "Lasso", {}, partial(linear_model.LassoCV, cv=10), 1e6),
    ("elastic_net-cv", "ElasticNet", {}, partial(linear_model.ElasticNetCV, cv=10, eps=1e-2), 1e6),
    ("bayes", "Bayes", {}, linear_model.BayesianRidge, 6e6),
    ("pls", "PLS", {"components": 3}, partial(cross_decomposition.PLSRegression, 3), 6e6),
    ("pls-cv", "PLS", {"max_components": 5}, searched_pls, 1e5),
    ("sgd", "SGD", {}, lambda: scaled(linear_model.SGDRegressor(random_state=0)), 1e6),
]


def estimators():
    for name, kind, options, theirs, most in ESTIMATORS:
        tables = (*NUMERIC, *["fat"] * name.startswith(("ridge", "lasso", "elastic", "pls")))

        def ours(sample, data, kind=kind, options=options):
            return getattr(lineal.sklearn, kind)(**options).fit(*data)

        def other(sample, data, theirs=theirs):
            return theirs().fit(*data)

        def with_dummies(sample, frame, theirs=theirs):
            frame = frame[["y", *sample.numbers, *sample.factors]].dropna()
            return theirs().fit(pd.get_dummies(frame.drop(columns="y"), drop_first=True), frame["y"])

        rivals = [Rival("scikit-learn", on("arrays", other), most)]
        yield Job(f"{name}/sklearn", tables, on("arrays", ours), rivals)
        if name == "ols":
            rivals = [Rival("scikit-learn", after("arrays", other, lambda model, data: model.predict(data[0])), most)]
            yield Job("predict/sklearn", NUMERIC, after("arrays", ours, lambda m, data: m.predict(data[0])), rivals)
        else:
            rivals = [Rival("scikit-learn", on("pandas", with_dummies), most)]
            yield from fits(name, ("narrow", *MIXED), own(name.removesuffix("-cv"), **options), rivals, ["pandas"])


def pinball(sample, data):
    method = "br" if len(data[1]) < 1000 else "pfn"
    return import_module("pinball").QuantileRegressor(method=method).fit(*data)


def random_intercept(sample, frame):
    return import_module("mixedlm_rs").mixedlm(sample.formula, frame, groups="g").fit()


def crossed(sample):
    return f"{sample.numeric_formula} + (1 | g) + (1 | id2)"


def other_families():
    rivals = [Rival("pinball-qr", on("arrays", pinball), 6e6)]
    yield from fits("quantile", NUMERIC, own("quantile", cov=None), rivals, ["polars"], 6e6)
    ours = on("arrays", lambda s, data: lineal.sklearn.Quantile(cov=None).fit(*data))
    yield Job("quantile/sklearn", ("narrow",), ours, rivals)
    rivals = [statsmodels(lambda s, frame: smf.quantreg(s.formula, frame).fit(), most_cells=5e5)]
    yield from fits("quantile-errors", ("narrow", *MIXED), own("quantile"), rivals, ["pandas"])
    rivals = [Rival("mixedlm-rs", on("complete", random_intercept), 1e7)]
    yield from fits("mixed", MIXED, own("mixed", lambda s: f"{s.formula} + (1 | g)"), rivals, ["pandas"])
    rivals = [Rival("mixedlm", on("complete", lambda s, frame: import_module("mixedlm").lmer(crossed(s), frame)), 1e6)]
    yield from fits("mixed-crossed", MIXED, own("mixed", crossed), rivals, ["pandas"], 1e7)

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


def influence(fit, frame):
    rows = type(fit.get_influence())(fit)  # Anew, as it keeps its answers.
    return fit.fittedvalues, fit.resid, rows.hat_matrix_diag, rows.resid_studentized_internal, rows.cooks_distance


def checks(fit, frame):
    diagnostic.het_breuschpagan(fit.resid, fit.model.exog)
    diagnostic.linear_reset(fit)
    return stattools.jarque_bera(fit.resid), stattools.durbin_watson(fit.resid), influence(fit, frame)


def results():
    fit, tables = own("ols"), (*NUMERIC, *MIXED)
    rivals = [statsmodels_then(lambda model, frame: model.predict(frame), 1e7)]
    yield from uses("predict", tables, fit, lambda model, data: model.predict(data), rivals)
    rivals = [statsmodels_then(lambda model, frame: model.get_prediction(frame).conf_int(obs=True), 1e7)]
    yield from uses("predict-interval", tables, fit, lambda model, data: model.predict(data, "prediction"), rivals)
    yield from uses("augment", tables, fit, lambda model, data: model.augment(), [statsmodels_then(influence, 1e7)])
    yield from uses("check", tables, fit, lambda model, data: model.check(), [statsmodels_then(checks)], ["pandas"])
    for name, ours, theirs in (
        ("summary", lambda model, data: str(model), lambda model, data: str(model.summary())),
        ("anova", lambda model, data: model.anova(), lambda model, data: sm.stats.anova_lm(model, typ=2)),
        ("test", lambda model, data: model.test("x0 = x1"), lambda model, data: model.t_test("x0 = x1")),
    ):
        yield from uses(name, ("wide", "messy"), fit, ours, [statsmodels_then(theirs, 1e6)], ["pandas"])

    def stored(fit, load):
        def job(pair):
            pair[0].save(pair[1])
            return load(pair[1])

        return Python(job, prepare=lambda sample: (fit(sample, sample.pandas), sample.path("model")))

    rivals = [Rival("statsmodels", stored(statsmodels_ols, sm.load), 1e6)]
    yield Job("save-load/pandas", ("narrow", "wide", "messy"), stored(fit, lineal.load), rivals, 1e6)


def plots():
    def drawn(figure):
        figure.savefig(io.BytesIO(), format="png")
        plt.close(figure)

    def scatter(model, frame):
        figure, ax = plt.subplots()
        ax.plot(model.fittedvalues, model.resid, ".")
        drawn(figure)

    for kind, theirs in (("residuals", scatter), ("qq", lambda model, frame: drawn(sm.qqplot(model.resid, line="s")))):
        ours = after("pandas", own("ols"), lambda model, frame, kind=kind: drawn(model.plot(kind)))
        yield Job(f"plot-{kind}/pandas", ("narrow", "flights"), ours, [statsmodels_then(theirs, 1e7)])


def process(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def files():
    for kind in ("csv", "parquet"):
        read = getattr(pl, f"read_{kind}")
        rivals = [Rival("polars-ds", on(kind, lambda s, path, read=read: polars_ds(s, read(path))))]
        yield from fits("ols", ("narrow", *MIXED), own("ols"), rivals, [kind])
    script = "import sys, pandas as pd, statsmodels.formula.api as smf; d = pd.read_csv(sys.argv[1]); "
    script += "print(smf.ols(sys.argv[2], d).fit().summary())"
    rivals = [Rival("statsmodels script", on("csv", lambda s, path: process("-c", script, path, s.formula)), 1e6)]
    ours = on("csv", lambda s, path: process("-m", "lineal", "fit", path, s.formula))
    yield Job("command/csv", ("narrow", "flights"), ours, rivals)


@cache
def all_jobs() -> list[Job]:
    return [job for group in (least_squares, estimators, other_families, results, plots, files) for job in group()]
