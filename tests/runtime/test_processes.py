"""Every family in awkward places: a read-only install, many threads, a forked child. And kernels that compile once."""

import importlib
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from catalogue import CASES, TESTS, assert_same, table
from saved_answers import rows

import lineal
from lineal.numerics import jit

forks = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default")
quietly = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def python(script, *arguments, folder=None, **environment):
    given = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=given, capture_output=True, encoding="utf-8", timeout=200)
    assert done.returncode == 0, done.stderr
    return done


def in_forked_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(60)


def every_answer(data):
    answers = {}
    for case in CASES:
        fit = case.fit(data)
        answers[case.name] = fit.tidy(), fit.glance(), fit.predict(data), fit.augment(), str(fit)
    fit = lineal.rolling("y ~ x", data, 50)
    return answers | {"rolling": (fit.tidy(), fit.glance(), fit.predict(data), fit.augment(), "")}


def assert_same_tables(got, want):
    assert_same(*(each if isinstance(each, pl.DataFrame) else pl.from_pandas(each) for each in (got, want)))


@forks
@quietly
@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas], ids=["polars", "pandas"])
def test_every_family_works_after_a_fork(convert):
    data = convert(table())
    in_parent = every_answer(data)
    for name, (*tables, text) in in_forked_child(every_answer, data).items():
        for got, want in zip(tables, in_parent[name], strict=False):
            assert_same_tables(got, want)
        assert text == in_parent[name][-1]


def long_answers(data):
    fits = [
        lineal.ols("y ~ x + text + declared + whole + real + flag", data, cluster="text:whole"),
        lineal.ols("y ~ ns(x, 3) + factor(real) | text + whole", data),
        lineal.ols("y ~ x", data, by=["declared", "flag"]),
        lineal.mixed("y ~ x + (1 | text)", data),
    ]
    return [each for fit in fits for each in (fit.tidy(), fit.predict(data))]


@forks
@quietly
def test_many_batches_and_every_kind_of_factor_work_after_a_fork():
    rng, n = np.random.default_rng(0), 70_000
    a, b, c, d = rng.integers(5, size=(4, n))
    text, declared = np.array(["b", "é", "B ", "a", "10"])[a], pl.Series(b).cast(pl.String).cast(pl.Enum(list("43210")))
    columns = {
        "x": rng.normal(size=n),
        "text": text,
        "declared": declared,
        "whole": c,
        "real": d / 2,
        "flag": d % 2 > 0,
    }
    data = pl.DataFrame(columns | {"y": a + rng.normal(size=n)})
    data = data.with_columns(pl.when(pl.col("x") < 2).then("text"), pl.when(pl.col("x") > -2).then("declared"))
    for each in (data, data.to_pandas()):
        for got, want in zip(in_forked_child(long_answers, each), long_answers(each), strict=True):
            assert_same_tables(got, want)


def outcomes(calls):
    """For each call, whether it worked or was refused. One that hangs fails the test when the time is up."""
    names = {"lineal": lineal, "data": ROWS, "arrow": ARROW, "path": TESTS / "data" / "catalogue.csv"}
    names["fit"] = lineal.ols("y ~ x + g", ROWS)
    found = {}
    for call in calls:
        try:
            eval(call, names)
            found[call] = "works"
        except lineal.LinealError as error:
            found[call] = "is refused" if "do not survive a fork" in str(error) else str(error)
    return found


ROWS = rows().with_columns(
    shift=pl.col("stamp").gather(pl.int_range(pl.len()) % 3),
    date=pl.col("day").gather(pl.int_range(pl.len()) % 3),
    zoned=pl.col("stamp").dt.replace_time_zone("Asia/Tokyo"),
)
ARROW = ROWS.to_arrow()
WORKING = [
    "lineal.ols('y ~ x + g + size', arrow)",
    "lineal.ols('y ~ day + stamp + factor(shift)', data).predict(data)",
    "fit.predict({'x': ['1.5'], 'g': ['a']})",
    "lineal.ols('y ~ flag', data).predict({'flag': ['True']})",
]
NEEDING_THREADS = [
    "lineal.ols('y ~ x', path)",
    "lineal.ols('y ~ x', data.lazy())",
    "lineal.ols('y ~ I(g == \"a\")', data)",
    "lineal.ols('y ~ day', data).predict({'day': ['2020-01-05']})",
    "lineal.ols('y ~ x', data, by='date').tidy()",
    "lineal.rolling('y ~ x', data, '30d', order='day')",
    "lineal.quantile('y ~ x', data).process()",
    "lineal.loess('y ~ x', data).slopes()",
    "lineal.anova(lineal.ols('y ~ x', data), fit)",
    "lineal.compare([lineal.ols('y ~ x', data), fit])",
    "fit.check()",
    "fit.slopes('x')",
    "fit.means('g')",
    "fit.plot()",
]


def zoned_fit(data):
    return lineal.ols("y ~ zoned + factor(midnights)", data).tidy()


@forks
@quietly
def test_time_zones_are_read_alike_after_a_fork():
    data = ROWS.with_columns(midnights=pl.col("date").cast(pl.Datetime("ns")).dt.replace_time_zone("Europe/Paris"))
    assert_same(in_forked_child(zoned_fit, data), zoned_fit(data))


@forks
@quietly
def test_what_needs_polars_threads_after_a_fork_is_an_error_not_a_hang():
    found = in_forked_child(outcomes, WORKING + NEEDING_THREADS)
    assert found == dict.fromkeys(WORKING, "works") | dict.fromkeys(NEEDING_THREADS, "is refused")


AT_ONCE = """
import pickle, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
sys.path.insert(0, sys.argv[1])
from catalogue import CASES, lineal, table
warnings.simplefilter("ignore")
data, start = table(), threading.Barrier(2 * len(CASES))
def fit(case):
    start.wait()
    return case.fit(data).tidy()
with ThreadPoolExecutor(start.parties) as pool:
    tables = list(pool.map(fit, CASES * 2))
print(lineal.__file__, pickle.dumps(tables).hex(), sep="\\n")
"""


def test_first_calls_from_many_threads_where_nothing_can_be_written(tmp_path):
    """Files stand where the caches' folders would go, which stops even the superuser."""
    package = shutil.copytree(Path(lineal.__file__).parent, tmp_path / "lineal", ignore=lambda *_: ["__pycache__"])
    for blocked in [tmp_path / "home", *(each.with_name("__pycache__") for each in package.rglob("__init__.py"))]:
        blocked.touch()
    before = set(tmp_path.rglob("*"))
    homeless = {"HOME": tmp_path / "home", "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}
    done = python(AT_ONCE, TESTS, folder=tmp_path, NUMBA_OPT=0, **homeless)  # Unoptimised, to compile sooner.
    where, tables = done.stdout.splitlines()
    assert Path(where).parent == package
    assert set(tmp_path.rglob("*")) == before
    assert done.stderr.count("compiling") == done.stderr.count("set NUMBA_CACHE_DIR") == 1
    for got, case in zip(pickle.loads(bytes.fromhex(tables)), CASES * 2, strict=True):
        assert_same(got, case.fit().tidy(), case.rtol, case.rtol)


def test_a_cached_kernel_follows_other_files_and_survives_a_truncated_cache(tmp_path):
    package = shutil.copytree(Path(lineal.__file__).parent, tmp_path / "lineal", ignore=lambda *_: ["__pycache__"])
    head = "from lineal.numerics.jit import kernel\n"
    outer = "from lineal.numerics.inner import STEP, f\n@kernel\ndef g(x):\n    return f(x) + STEP\n"
    (package / "numerics" / "outer.py").write_text(head + outer, encoding="utf-8")
    script = "from lineal.numerics.outer import g; print(g(1), sum(g.compiled.stats.cache_hits.values()))"

    def value_and_hits(times, step):
        inner = f"{head}STEP = {step}\n@kernel\ndef f(x):\n    return {times} * x\n"
        (package / "numerics" / "inner.py").write_text(inner, encoding="utf-8")
        done = python(script, folder=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache", PYTHONDONTWRITEBYTECODE=1)
        return done.stdout.strip()

    assert value_and_hits(2, 10) == "12 0"
    for ending in ("nbi", "nbc"):
        (file,) = tmp_path.rglob(f"*.{ending}")
        file.write_bytes(file.read_bytes()[:40])
        assert value_and_hits(2, 10) == "12 0"
    assert value_and_hits(2, 10) == "12 1"
    assert value_and_hits(3, 20) == "23 0"


WITHOUT_JIT = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
from catalogue import CASES, table
print(pickle.dumps([case.fit(table()).tidy() for case in CASES]).hex())
"""


def test_every_family_works_where_numba_is_switched_off():
    done = python(WITHOUT_JIT, TESTS, NUMBA_DISABLE_JIT=1)
    assert "RuntimeWarning" not in done.stderr
    for got, case in zip(pickle.loads(bytes.fromhex(done.stdout)), CASES, strict=True):
        assert_same(got, case.fit().tidy(), case.rtol, case.rtol)


def test_no_kernel_is_compiled_twice(tmp_path):
    rows = table()
    narrow = rows.cast({pl.Float64: pl.Float32, pl.Int64: pl.Int32})
    rows.write_parquet(tmp_path / "rows.parquet")
    backwards = {name: column.to_numpy()[::-1] for name, column in rows.to_dict().items()}
    for data in (rows.sort("x"), narrow, rows.to_pandas(), backwards, tmp_path / "rows.parquet"):
        for case in CASES:
            case.fit(data).predict(data)
        lineal.rolling("y ~ x", data, 50)
    estimators, X = importlib.import_module("lineal.sklearn"), rows.select("x", "z", "v").drop_nulls().to_numpy()
    for estimator in (getattr(estimators, name) for name in estimators.__all__ if "Mixed" not in name):
        for each in (X, np.ascontiguousarray(X, np.float32), X[::2]):
            target = each[:, 2] > 0 if estimator is estimators.Logistic else each[:, 2]
            estimator().fit(each[:, :2], target).predict(each[:, :2])
    modules = [module for name, module in sys.modules.items() if name.startswith("lineal.numerics.")]
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, jit._Kernel)]
    signatures = [(each.__name__, each.compiled.signatures) for each in kernels if each.compiled]
    assert len(signatures) > 10
    assert not [each for each in signatures if len(each[1]) > 1]


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, lineal.cli.main; print(*sys.modules)").stdout.split()
    assert not {"numba", "scipy", "pandas", "pyarrow", "matplotlib", "sklearn", "dask", "rich"} & set(loaded)
