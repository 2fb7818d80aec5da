import numpy as np
import polars as pl
from harness import Case, Peer, Python

import lineal

TEN = " + ".join(f"x{j}" for j in range(10))
FACTORS = f"y ~ {TEN} + region + sector + sector:x0"
ABSORB = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm"


def categories(table):
    return table.to_pandas().astype({"region": "category", "sector": "category"})


def glum(frame):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="normal", alpha=0, formula=FACTORS, drop_first=True)
    model.fit(frame, store_covariance_matrix=True, clusters=frame["firm"].to_numpy())
    return dict(zip(model.feature_names_, np.sqrt(model.covariance_matrix_.diagonal()[1:]), strict=True))


def pyfixest_absorb(frame):
    import pyfixest as pf

    return pf.feols(ABSORB, frame, vcov={"CRV1": "firm"}, demeaner=pf.LsmrDemeaner(), lean=True, copy_data=False).se()


def pyfixest_hc3(frame):
    import pyfixest as pf

    formula = "y ~ " + " + ".join(name for name in frame if name != "y")
    return pf.feols(formula, frame, vcov="HC3", ssc=pf.ssc(k_adj=False), lean=True, copy_data=False).se()


def warmed(job):
    """A slow peer is timed once, so its imports and compiling must come first."""

    def prepare(table):
        job(table.head(100_000).to_pandas())
        return table.to_pandas()

    return Python(job, prepare=prepare)


def std_errors(table):
    return table["std_error"]


CASES = [
    Case(
        "ols_factors",
        "500,000 rows, 248 columns from factors, clustered",
        "ols_factors",
        Python(
            lambda table: lineal.ols(FACTORS, table, cluster="firm", cov="CR1").tidy(),
            lambda table: table["std_error"][1:11],
            lambda table: table.with_columns(
                pl.col(name).cast(pl.Enum(table[name].unique().sort())) for name in ("region", "sector")
            ),
        ),
        [Peer("glum", Python(glum, lambda errors: [errors[f"x{j}"] for j in range(10)], categories), 5)],
    ),
    Case(
        "ols_factors_text",
        "the same, with the factors as text",
        "ols_factors",
        Python(lambda table: lineal.ols(FACTORS, table, cluster="firm", cov="CR1").tidy(), std_errors),
    ),
    Case(
        "ols_absorb",
        "2M rows, 200,000 workers and 5,000 firms absorbed, clustered",
        "ols_absorb",
        Python(lambda table: lineal.ols(ABSORB, table, cluster="firm", cov="CR1").tidy(), std_errors),
        [Peer("pyfixest with LSMR", warmed(pyfixest_absorb), 7.5)],
    ),
    Case(
        "ols_factors_default",
        "`ols_factors_text` with the default errors for clusters",
        "ols_factors",
        Python(lambda table: lineal.ols(FACTORS, table, cluster="firm").tidy(), std_errors),
    ),
    Case(
        "ols_absorb_default",
        "`ols_absorb` with the default errors for clusters",
        "ols_absorb",
        Python(lambda table: lineal.ols(ABSORB, table, cluster="firm").tidy(), std_errors),
    ),
    Case(
        "ols_hc3",
        "1M × 50, with HC3 standard errors",
        "ols_tall",
        Python(lambda table: lineal.ols("y ~ .", table, cov="HC3").tidy(), std_errors),
        [Peer("pyfixest", warmed(pyfixest_hc3), 5)],
    ),
]
