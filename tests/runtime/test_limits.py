"""Input past a stated limit, or too large for the memory, is refused, also where the memory is capped."""

import json
import subprocess
import sys
import threading

import pytest

import lineal
from lineal.runtime import cgroups, memory
from lineal.runtime import threads as pool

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
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    for message, (call, wanted) in zip(done.stdout.splitlines(), REFUSALS.items(), strict=True):
        assert wanted in message, call


def test_memory_that_runs_out_unforeseen_is_named(monkeypatch):
    def fail(*arguments):
        raise MemoryError("Unable to allocate 3 GiB")

    monkeypatch.setattr("lineal.grouped.dispatch.bind", fail)
    with pytest.raises(lineal.LinealError, match=r"memory ran out\. Unable to allocate 3 GiB\."):
        lineal.ols("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]})


def control_groups(folder, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")
    monkeypatch.setattr(cgroups, "_MOUNT", folder)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", folder / "membership")
    monkeypatch.setattr(pool, "_cpu_quota", cgroups.cpu_quota)


@pytest.mark.parametrize("holder", ["", "jobs/", "jobs/mine/"])
def test_the_limits_of_its_own_group_or_an_enclosing_one_count(tmp_path, monkeypatch, holder):
    files = {"jobs/mine/memory.max": "max", "jobs/mine/cpu.max": "max 100000", "jobs/other/cpu.max": "1 100000"}
    limits = {"memory.stat": "anon 3000\nfile 5000", "memory.max": "10000", "cpu.max": "50000 100000"}
    control_groups(tmp_path, monkeypatch, "0::/jobs/mine", files | {holder + name: limits[name] for name in limits})
    assert (memory.free_memory(), cgroups.cpu_quota(), pool.cores()) == (7000, 0.5, 1)


def test_the_limits_of_version_1_groups_count(tmp_path, monkeypatch):
    files = {"memory/a/memory.stat": "total_rss 10", "memory/a/memory.limit_in_bytes": "50"}
    files |= {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}
    files |= {"cpu/b/cpu.cfs_quota_us": "250", "cpu/b/cpu.cfs_period_us": "100"}
    control_groups(tmp_path, monkeypatch, "4:memory:/a\n2:cpu,cpuacct:/b", files)
    assert (memory.free_memory(), cgroups.cpu_quota()) == (40, 2.5)


def test_a_blas_with_a_limit_for_each_thread_is_held_in_the_workers(monkeypatch):
    class PerThread(threading.local):
        internal_api, threads = "mkl", 8

        def get_num_threads(self):
            return self.threads

        def set_num_threads(self, threads):
            self.threads = threads

    library = PerThread()
    monkeypatch.setattr(pool, "_libraries", lambda scipy_loaded: [library])
    assert list(pool.in_parallel(lambda _: library.threads, range(6), threads=3)) == [1] * 6
    assert library.threads == 8
