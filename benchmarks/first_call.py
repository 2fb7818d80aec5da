"""Time each model's first call, in processes of their own, and print a Markdown table.

python benchmarks/first_call.py [PREFIX ...]

A fresh install is an empty NUMBA_CACHE_DIR. Compiling is the time by which its first call exceeds a later process'.
The small table goes first; the mid-sized one adds the kernels that only many rows need, so its figure is the total.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

SMALL, MID = 200, 100_000
COMPILING, NEW_PROCESS = 5.0, 1.5  # The budgets, in seconds.
CALLS = {
    "ols": "ols('y ~ x + z + g', d)",
    "ols, clusters": "ols('y ~ x + z + unit', d, cluster='site')",
    "ols, absorbed": "ols('y ~ x + z | unit + site', d)",
    "ols, by group": "ols('y ~ x + z', d, by='g')",
    "ols, splines": "ols('y ~ ns(x, 4) + poly(z, 2)', d)",
    "rolling": "rolling('y ~ x + z', d, 50)",
    "ridge": "ridge('y ~ x + z + unit', d)",
    "lasso": "lasso('y ~ x + z + unit', d)",
    "elastic_net": "elastic_net('y ~ x + z + unit', d)",
    "bayes": "bayes('y ~ x + z + g', d)",
    "pls": "pls('y ~ x + z + g', d)",
    "sgd": "sgd('y ~ x + z + g', d)",
    "quantile": "quantile('y ~ x + z + unit', d)",
    "mixed": "mixed('y ~ x + z + (x | unit)', d)",
    "mixed, crossed": "mixed('y ~ x + z + (1 | unit) + (1 | site)', d)",
    "local": "local('y ~ x', d)",
    "local, surface": "local('y ~ x + z', d.head(2000))",
    "loess": "loess('y ~ x', d)",
    "loess, surface": "loess('y ~ x + z', d.head(2000))",
    "glm, binomial": "glm('yes ~ x + z + g', d, family='binomial')",
    "glm, negative binomial": "glm('count ~ x + z + g', d, family='negative_binomial')",
    "glm, absorbed": "glm('count ~ x + z | unit + site', d, family='poisson')",
    "glm, lasso": "lasso('yes ~ x + z + unit', d, family='binomial')",
    "iv": "iv('y ~ x | z ~ instrument', d)",
    "iv, absorbed": "iv('y ~ x | unit + site | z ~ instrument', d)",
    "gls, unstructured": "gls('y ~ x + z + us(visit | subject)', d)",
    "gls, AR(1)": "gls('y ~ x + z + ar1(time)', d)",
    "gam": "gam('y ~ s(x) + s(z) + g', d)",
    "gam, binomial": "gam('yes ~ s(x) + z', d, family='binomial')",
    "robust": "robust('y ~ x + z + g', d)",
    "robust, Huber": "robust('y ~ x + z + g', d, method='huber')",
}
SCRIPT = """import time
start = time.perf_counter()
import lineal, polars
d = polars.read_parquet({path!r})
imported = time.perf_counter()
str(lineal.{call})
print([time.perf_counter() - start, time.perf_counter() - imported])"""


def table(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(rows)
    x, z, noise = rng.normal(size=(3, rows))
    g, unit, site = (rng.integers(levels, size=rows) for levels in (3, 20, 12))
    y = np.sin(x) + z + g + rng.normal(size=20)[unit] * (1 + x / 2) + rng.normal(size=12)[site] + noise
    factors = {"g": g, "unit": unit, "site": site}
    time = np.arange(rows)
    columns = {"y": y, "x": x, "z": z, "instrument": z + rng.normal(size=rows)}
    columns |= {"yes": (y > 1).astype(int), "count": rng.poisson(np.exp(y / 4))}
    columns |= {"time": time, "subject": time // 4, "visit": time % 4}
    return pl.DataFrame(columns | {name: [f"{name}{i}" for i in codes] for name, codes in factors.items()})


def timed(call: str, path: Path, cache: str) -> tuple[float, float, bool]:
    """The seconds with imports and without, and whether the process said that it compiled."""
    command = [sys.executable, "-c", SCRIPT.format(call=call, path=str(path))]
    done = subprocess.run(
        command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, capture_output=True, text=True, encoding="utf-8"
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    whole, fitting = json.loads(done.stdout)
    return whole, fitting, "compiling" in done.stderr


class FirstCall(NamedTuple):
    """Seconds for one size of table."""

    fresh_install: float
    compiling: float
    new_process: float


def measure(call: str, tables: list[Path]) -> list[FirstCall]:
    found, compiling = [], 0.0
    with tempfile.TemporaryDirectory() as cache:
        for path in tables:
            first = later = timed(call, path, cache)
            if first[2]:
                later = timed(call, path, cache)
                if later[2]:
                    raise RuntimeError(f"{call} compiled twice")
                compiling += first[1] - later[1]
            found.append(FirstCall(first[0], compiling, later[0]))
    return found


def cell(seconds: float, budget: float = np.inf) -> str:
    if not seconds:
        return "none"
    return f"{seconds:.2f} s **missed**" if seconds > budget else f"{seconds:.2f} s"


def first_calls(prefixes: Sequence[str] = ()) -> dict[str, list[FirstCall]]:
    """Time each model on the small table and then the mid-sized one, and print it."""
    titles = [f"{rows:,} rows: fresh install | Compiling | New process" for rows in (SMALL, MID)]
    print(f"| Model | {' | '.join(titles)} |\n| --- |{' ---: |' * 6}")
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        tables = [Path(folder, f"{rows}.parquet") for rows in (SMALL, MID)]
        for path in tables:
            table(int(path.stem)).write_parquet(path)
        for name, call in CALLS.items():
            if name.startswith(tuple(prefixes) or ""):
                found[name] = small, mid = measure(call, tables)
                cells = [
                    *map(cell, small, (np.inf, COMPILING, NEW_PROCESS)),
                    *map(cell, mid, (np.inf, COMPILING, np.inf)),
                ]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="run the models whose names start with these")
    first_calls(parser.parse_args().prefixes)


if __name__ == "__main__":
    main()
