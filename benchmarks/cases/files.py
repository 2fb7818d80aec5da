import io
import sys

import numpy as np
import polars as pl
import workloads
from harness import Case, Command, Peer

SCRIPT = """import polars as pl, polars_ds as pds
table = pl.read_csv("d.csv")
report = pds.lin_reg_report(*table.columns[1:], target="y", add_bias=True).alias("r")
print(table.select(report).unnest("r").select("std_err").write_csv())"""


def printed(text):
    return pl.read_csv(io.StringIO(text.strip()))


def table(seed):
    return workloads.make("file", seed).select(pl.all().round(6))


def grouped(seed):
    rng = np.random.default_rng([seed, 1])
    g = pl.Series(rng.integers(200_000, size=10**7))
    return table(seed).with_columns(pl.col("y") + pl.Series(rng.normal(size=200_000).round(6)).gather(g), g=g)


def fit(formula, model="ols", column="estimate"):
    arguments = [sys.executable, "-m", "lineal", "fit", "d.csv", formula, "--model", model, "--format", "csv"]
    return Command(arguments, lambda text: printed(text)[column][1:])


CASES = [
    Case(
        "file",
        "`lineal fit` on 10M × 10 as a 1.1 GB CSV, whole process",
        table,
        fit("y ~ .", column="std_error"),
        [Peer("polars-ds", Command([sys.executable, "-c", SCRIPT], lambda text: printed(text)["std_err"][:-1]), 2)],
    ),
    Case("file_50m", "the same on five times the rows", lambda seed: pl.concat([table(seed)] * 5), fit("y ~ .")),
    Case("file_lasso", "lasso on the 1.1 GB", table, fit("y ~ .", "lasso")),
    Case("file_quantile", "the median, with standard errors", table, fit("y ~ .", "quantile")),
    Case("file_mixed", "slopes in 200,000 groups", grouped, fit("y ~ . - g + (x0 | g)", "mixed")),
]
