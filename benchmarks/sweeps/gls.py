"""Correlated and unequal residuals.

No Python peer estimates these covariances by likelihood. GLSAR and GEE use moments, so they have less to do.
"""

import statsmodels.api as sm
import statsmodels.formula.api as smf
from sweeps.files import process
from sweeps.jobs import FRAMES, Job, Rival, after, fits, on, own, statsmodels, uses

import lineal.sklearn

VISITS = ("visits",)
EVERY_CONTAINER = (*FRAMES, "csv", "parquet")


def with_terms(terms, model="gls", **options):
    return own(model, lambda sample: f"{sample.formula} + {terms}", **options)


def gee(structure):
    def fit(sample, frame):
        time = frame[["week"]].to_numpy()
        return smf.gee(sample.formula, "subject", frame, time=time, cov_struct=structure()).fit()

    return Rival("statsmodels GEE", statsmodels(fit).tool, 2e5)


def glsar(sample, frame):
    return smf.glsar(sample.formula, frame, rho=1).iterative_fit(maxiter=10)


def reweighted(sample, frame):
    """Two steps of feasible least squares."""
    residuals = smf.ols(sample.formula, frame).fit().resid
    return smf.wls(sample.formula, frame, weights=1 / residuals.groupby(frame["visit"]).transform("var")).fit()


def jobs():
    unstructured, growth = with_terms("us(visit | subject)"), "(1 | subject) + ar1(week | subject)"
    for name, fit, rivals in (
        ("us", unstructured, [gee(sm.cov_struct.Unstructured)]),
        ("ar1", with_terms("ar1(week | subject)"), [gee(lambda: sm.cov_struct.Autoregressive(grid=True))]),
        ("cs", with_terms("cs(week | subject)"), [gee(sm.cov_struct.Exchangeable)]),
        ("series", with_terms("ar1(row)"), [Rival("statsmodels GLSAR", statsmodels(glsar).tool)]),
        ("variance_by", own("gls", variance_by="visit"), [Rival("statsmodels WLS", statsmodels(reweighted).tool)]),
        ("mixed", with_terms(growth, "mixed"), []),
    ):
        yield from fits(f"gls-{name}", VISITS, fit, rivals, EVERY_CONTAINER)
    for name, fit in (
        ("weights", with_terms("us(visit | subject)", weights="w")),
        ("variance_power", own("gls", variance_power="w")),
        ("irregular", with_terms("ar1(day | subject)")),
    ):
        yield from fits(f"gls-{name}", VISITS, fit, [], ["polars"])

    def estimator(sample, frame):
        return lineal.sklearn.Mixed(formula=f"{sample.formula[4:]} + {growth}").fit(frame.drop(columns="y"), frame["y"])

    def command(sample, path):
        process("-m", "lineal", "fit", path, f"{sample.formula} + us(visit | subject)")

    yield Job("gls-mixed/sklearn", VISITS, on("pandas", estimator), [])
    yield Job("gls-us/command", VISITS, on("csv", command), [])
    peer = Rival("statsmodels GLSAR", after("pandas", glsar, lambda model, frame: model.predict(frame)))
    yield from uses("gls-predict", VISITS, unstructured, lambda fit, data: fit.predict(data), [peer])
    for name, job in (
        ("predict-interval", lambda fit, data: fit.predict(data, "prediction")),
        ("predict-history", lambda fit, data: fit.predict(data[:100], "prediction", history=data)),
        ("means", lambda fit, data: fit.means("arm", by="visit")),
        ("check", lambda fit, data: fit.check()),
    ):
        yield from uses(f"gls-{name}", VISITS, unstructured, job, [], ["pandas"])
