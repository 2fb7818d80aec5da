import io
import sys

import polars as pl
from harness import Case, Command, Peer, Python, R, predictors

import lineal

SMALL = "y ~ x0 + x1 + x2 + x3 + x4"
SCRIPT = f"""import pandas as pd, statsmodels.formula.api as smf
print(smf.ols("{SMALL}", pd.read_csv("d.csv")).fit().summary2().tables[1]["Std.Err."].to_csv(header=["std_error"]))"""


def std_errors(table):
    return table["std_error"]


def printed(text):
    return pl.read_csv(io.StringIO(text.strip()))["std_error"]


def statsmodels(frame):
    import statsmodels.formula.api as smf

    fit = smf.ols(SMALL, frame).fit()
    return fit.params, fit.bse, fit.pvalues, fit.conf_int()


def polars_ds(table):
    import polars_ds as pds

    return table.select(pds.lin_reg_report(*predictors(table), target="y", add_bias=True).alias("r")).unnest("r")


CASES = [
    Case(
        "ols_small",
        "200 × 5 by formula, with `tidy()`",
        "ols_small",
        Python(lambda table: lineal.ols(SMALL, table).tidy(), std_errors),
        [
            Peer("stats `summary(lm())`", R("", f"summary(lm({SMALL}, d))", "coef(r)[, 2]"), 2),
            Peer("statsmodels", Python(statsmodels, lambda result: result[1], pl.DataFrame.to_pandas), 10),
        ],
    ),
    Case(
        "ols_tall",
        "1M × 50, with standard errors",
        "ols_tall",
        Python(lambda table: lineal.ols("y ~ .", table).tidy(), lambda table: table["std_error"][1:]),
        [Peer("polars-ds", Python(polars_ds, lambda table: table["std_err"][:-1]), 6)],
    ),
    Case(
        "ols_command",
        "`lineal fit` on 200 × 5 as CSV, whole process",
        "ols_small",
        Command([sys.executable, "-m", "lineal", "fit", "d.csv", SMALL, "--format", "csv"], printed),
        [Peer("statsmodels script", Command([sys.executable, "-c", SCRIPT], printed), 2)],
    ),
]
