"""Files, and the command."""

import subprocess
import sys

import polars as pl
from sweeps.jobs import MIXED, Job, Rival, fits, on, own, polars_ds


def process(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def jobs():
    for kind in ("csv", "parquet"):
        read = getattr(pl, f"read_{kind}")
        rivals = [Rival("polars-ds", on(kind, lambda s, path, read=read: polars_ds(s, read(path))))]
        yield from fits("ols", ("narrow", *MIXED), own("ols"), rivals, [kind])
    script = "import sys, pandas as pd, statsmodels.formula.api as smf; d = pd.read_csv(sys.argv[1]); "
    script += "print(smf.ols(sys.argv[2], d).fit().summary())"
    rivals = [Rival("statsmodels script", on("csv", lambda s, path: process("-c", script, path, s.formula)), 1e6)]
    ours = on("csv", lambda s, path: process("-m", "lineal", "fit", path, s.formula))
    yield Job("command/csv", ("narrow", "flights"), ours, rivals)
