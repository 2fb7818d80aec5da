"""What `runtime.threads._keep_freed_memory` gains: large fits with it and without it, each in a new process.

Run `python benchmarks/allocator.py` on Linux. It prints the processor time and page faults of the best of five fits.
"""

import resource
import subprocess
import sys

import numpy as np
import polars as pl

import lineal
from lineal.runtime import threads

ROWS = 1_000_000
FITS = [(5, "y ~ ."), (20, "y ~ ."), (5, "y ~ . + log(abs(x0)) + x1:x2")]


def cost(formula, data):
    before = resource.getrusage(resource.RUSAGE_SELF)
    lineal.ols(formula, data, cov="HC1")
    after = resource.getrusage(resource.RUSAGE_SELF)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, after.ru_minflt - before.ru_minflt


def measure(setting, columns, formula):
    if setting == "without":
        threads._keep_freed_memory = lambda: None
    rng = np.random.default_rng(0)
    data = pl.DataFrame({name: rng.normal(size=ROWS) for name in ["y", *(f"x{j}" for j in range(columns))]})
    seconds, faults = min(cost(formula, data) for _ in range(5))
    print(f"{formula:30} {columns:3} columns  {setting:8} {seconds * 1000:6.0f} ms {faults:8,} page faults")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        for columns, formula in FITS:
            for setting in ("with", "without"):
                subprocess.run([sys.executable, __file__, setting, str(columns), formula], check=True)
