import polars as pl
from harness import Case, Peer, Python, predictors

import lineal

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"


def polars_ds(table):
    import polars_ds as pds

    report = pds.lin_reg_report(*predictors(table), target="y", add_bias=True)
    return table.group_by("g").agg(report.alias("r"))


def peer_errors(table):
    return table.sort("g").explode("r").unnest("r").filter(pl.col("features") != "__bias__")["std_err"]


CASES = [
    Case(
        "ols_by",
        "10,000 fits of 100 × 5, with standard errors",
        "ols_by",
        Python(
            lambda table: lineal.ols(FORMULA, table, by="g").tidy(),
            lambda table: table.filter(pl.col("term") != "Intercept")["std_error"],
        ),
        [Peer("polars-ds", Python(polars_ds, peer_errors), 5)],
    ),
]
