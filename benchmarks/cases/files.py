import io
import sys

import polars as pl
import workloads
from harness import Case, Command, Peer

SCRIPT = """import polars as pl, polars_ds as pds
table = pl.read_csv("d.csv")
report = pds.lin_reg_report(*table.columns[1:], target="y", add_bias=True).alias("r")
print(table.select(report).unnest("r").select("std_err").write_csv())"""


def printed(text):
    return pl.read_csv(io.StringIO(text.strip()))


CASES = [
    Case(
        "file",
        "`lineal fit` on 10M × 10 as a 1.1 GB CSV, whole process",
        lambda seed: workloads.make("file", seed).select(pl.all().round(6)),
        Command(
            [sys.executable, "-m", "lineal", "fit", "d.csv", "y ~ .", "--format", "csv"],
            lambda text: printed(text)["std_error"][1:],
        ),
        [Peer("polars-ds", Command([sys.executable, "-c", SCRIPT], lambda text: printed(text)["std_err"][:-1]), 2)],
    ),
]
