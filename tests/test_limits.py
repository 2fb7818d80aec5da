"""Input past a stated limit, or too large for the memory, is refused, also where the memory is capped."""

import json
import subprocess
import sys

import pytest

import lineal
from lineal.sources import memory

REFUSALS = {
    "ols('y ~ ' + '(' * 41 + 'x' + ')' * 41, rows(50))": "40 levels",
    "ols('y ~ x' + ' + x' * 500_001, rows(50))": "2,000,000 characters",
    "ols('y ~ .^4', wide(50, 200))": "100,000 interactions",
    "sgd('y ~ factor(a):factor(b)', rows(20_000, a=2000, b=1999))": "1,000,000 at most",
    "ols('y ~ factor(a)', rows(30_000, a=10_001))": "10,000 at most",
    "ols('y ~ factor(a)', rows(30_000, a=9999))": "GB of memory",
    "bayes('y ~ factor(a)', rows(30_000, a=9999))": "GB of memory",
    "pls('y ~ factor(a)', rows(30_000, a=9999))": "GB of memory",
    "quantile('y ~ factor(a)', rows(10_000, a=2001))": "2,000 at most",
    "ols('y ~ bs(x, df=10**9)', rows(50))": "to 1,000",
    "ols('y ~ x | a + b', rows(100_000, a=20_000, b=10_500), cov='HC3')": "10,000 absorbed levels",
    "ols('y ~ x | a + b', rows(100_000, a=20_000, b=9900), cov='HC3')": "GB of memory",
    "ols('y ~ x | a + b', rows(100_000, a=2000, b=1500, c=30), cov='CR2', cluster='c')": "1,000 absorbed levels",
    "ols('y ~ x', rows(50), cov='bootstrap', draws=10**9)": "draws must",
    "loess('y ~ x', rows(6_000_000))": "GB of memory",
    "local('y ~ .', wide(2000, 13), degree=2)": "limit is 101",
    "rolling('y ~ .', wide(100_000, 40), 100)": "GB of memory",
    "bayes('y ~ x', rows(50)).draws(10**9)": "GB of memory",
    "ols('y ~ x', rows(50)).augment(pl.concat([pl.LazyFrame(rows(500_000))] * 200))": "does not fit in memory",
}
CAPPED = """
import json, resource, sys
import numpy as np, polars as pl, psutil, lineal
rng = np.random.default_rng(0)
def rows(n, **levels):
    return {"y": rng.random(n), "x": rng.random(n)} | {name: rng.permutation(n) % k for name, k in levels.items()}
def wide(n, p):
    return {f"x{j}" if j else "y": rng.random(n) for j in range(p + 1)}
lineal.ols("y ~ x | a", rows(300_000, a=9), threads=2).tidy()  # Libraries and threads take their address space.
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
for call in json.loads(sys.argv[1]):
    try:
        eval("lineal." + call)
        print("It was fitted.")
    except lineal.LinealError as error:
        print(str(error).partition("\\n")[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap")
def test_limits_are_refusals_under_a_cap_on_memory():
    command = [sys.executable, "-c", CAPPED, json.dumps(list(REFUSALS))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    for message, (call, wanted) in zip(done.stdout.splitlines(), REFUSALS.items(), strict=True):
        assert wanted in message, call


def test_memory_that_runs_out_unforeseen_is_named(monkeypatch):
    def fail(*arguments):
        raise MemoryError("Unable to allocate 3 GiB")

    monkeypatch.setattr("lineal.api.Design", fail)
    with pytest.raises(lineal.LinealError, match=r"memory ran out\. Unable to allocate 3 GiB\."):
        lineal.ols("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]})


def test_a_container_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 3000\nfile 5000\n")
    (tmp_path / "memory.max").write_text("10000\n")
    assert memory.free_memory() == 7000
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_memory() > 10_000
