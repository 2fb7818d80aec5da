"""Every family gives the same fit from memory, from a file that is streamed, and on a cluster."""

import io
import os
import signal
import subprocess
import sys
import types
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, every_case, table
from distributed import Client, LocalCluster

import lineal
from lineal.cli.main import main
from lineal.runtime import progress
from lineal.sources import delimited, formats
from lineal.sources.opening import open_source
from lineal.sources.source import Run

FILE = TESTS / "data" / "catalogue.csv"
on_the_cluster = pytest.mark.xdist_group("cluster")


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(formats, "SMALL", 0)
    monkeypatch.setattr(formats, "SHARD", FILE.stat().st_size // 2)
    monkeypatch.setattr(delimited, "BLOCK", FILE.stat().st_size // 3)


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    settings["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"  # Its plain HTTP port stays on loopback too.
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


def partitioned(frame, cuts):
    pandas = frame.to_pandas()
    return dd.from_delayed([dask.delayed(pandas.iloc[a:b]) for a, b in pairwise(cuts)], pandas[:0])


def assert_same_fit(got, want, rtol=1e-9):
    assert_same(got.tidy(), want.tidy(), rtol, rtol)
    assert_same(got.glance(), want.glance(), rtol, rtol)
    assert_same(got.predict(table()), want.predict(table()), rtol, rtol)
    assert got.notices == want.notices


@every_case
def test_a_streamed_file_gives_the_same(case, in_pieces):
    fit, want = case.fit(FILE), case.fit()
    assert_same_fit(fit, want, case.rtol)
    assert_same(fit.predict(FILE), want.predict(table()), case.rtol, case.rtol)


@on_the_cluster
@every_case
def test_a_cluster_gives_the_same(case, client, monkeypatch):
    monkeypatch.setattr("lineal.sources.cluster.Distributed.parts", lambda *rest: pytest.fail("rows left the workers"))
    assert_same_fit(case.fit(partitioned(table(), [0, 0, 101, 240]).persist()), case.fit(), case.rtol)


@on_the_cluster
@pytest.mark.parametrize("options", [{"tolerance": 1e-14}, {"learning_rate": 0.01, "epochs": 3, "shuffle": False}])
def test_gradient_descent_steps_on_the_workers(client, monkeypatch, options):
    want = lineal.sgd("y ~ x + g", table(), **options)
    monkeypatch.setattr("lineal.rows.stream.SMALL_CELLS", 0)
    monkeypatch.setattr("lineal.rows.design.Design.collect", lambda *rest: pytest.fail("rows left the workers"))
    assert_same(lineal.sgd("y ~ x + g", partitioned(table(), [0, 0, 101, 240]), **options).tidy(), want.tidy(), 1e-5)


@on_the_cluster
def test_a_level_in_one_partition_and_groups_across_all(client):
    frame = table().with_columns(k=pl.when(pl.int_range(240) > 236).then(pl.lit("a")).otherwise(pl.lit("b")))
    frame = frame.with_columns(firm=pl.int_range(240) % 9, x=pl.when(pl.int_range(240) >= 20).then("x"))
    data = partitioned(frame, [0, 20, 20, 50, 90, 130, 200, 230, 240, 240])
    fit = lineal.ols("y ~ x + k", data, cluster="firm", cov="CR1")
    rows = frame.drop_nulls(["x", "y"])
    X, y, firm = (
        np.column_stack([np.ones(rows.height), rows["x"], rows["k"] == "b"]),
        rows["y"].to_numpy(),
        rows["firm"],
    )
    beta, bread = np.linalg.lstsq(X, y)[0], np.linalg.inv(X.T @ X)
    scores = np.array([X[firm == g].T @ (y - X @ beta)[firm == g] for g in range(9)])
    assert_close(list(fit.coef.values()), beta)
    assert_close(fit.vcov(), bread @ scores.T @ scores @ bread * 9 / 8 * (len(y) - 1) / (len(y) - 3), 1e-7)
    assert_same(fit.augment(), lineal.ols("y ~ x + k", frame, cluster="firm").augment())
    assert_same(*(lineal.ols("y ~ x + k", each, cluster="firm").tidy() for each in (data, frame)), 1e-7)


@on_the_cluster
def test_positions_are_true_on_every_source(client, in_pieces, tmp_path, monkeypatch):
    frame = pl.DataFrame({"k": range(3000), "note": "a\nb\n\nc"})
    (tmp_path / "a.csv").write_text(frame.write_csv().replace('"\n', '"\n,\n'), encoding="utf-8")
    frame.write_parquet(tmp_path / "a.parquet")
    scans = [lineal.scan(tmp_path / name, scheduler=each) for name in ("a.csv", "a.parquet") for each in (None, client)]

    def misplaced(part):
        return np.array([part.rows, (np.asarray(part.columns["k"]) != part.start + np.arange(part.rows)).sum(), 1])

    for data in [*scans, partitioned(frame, [0, 7, 7, 3000])]:
        rows, wrong, parts = open_source(data, ["k"]).reduce({"k": "number"}, misplaced, np.add, Run())
        assert (rows, wrong) == (3000, 0)
        assert parts > 1 or data is scans[2]


@on_the_cluster
def test_the_command_on_a_cluster(client, in_pieces, tmp_path, capsys):
    model, cluster = str(tmp_path / "m.json"), ["--scheduler", client.scheduler.address]
    assert main(["fit", str(FILE), "y ~ poly(x, 2)", "--save", model, *cluster]) == 0
    want = lineal.ols("y ~ poly(x, 2)", table())
    assert capsys.readouterr().out == f"{want}\n"
    assert main(["predict", model, str(FILE), *cluster]) == 0
    assert_same(pl.read_csv(io.StringIO(capsys.readouterr().out)), want.predict(table()))
    (tmp_path / "bad.csv").write_text("y,x\n" + "1,2\n" * 9000 + "1,oops\n", encoding="utf-8")
    assert main(["fit", str(tmp_path / "bad.csv"), "y ~ x", *cluster]) == 2
    assert "'oops' in line 9,002" in capsys.readouterr().err


@on_the_cluster
def test_arrays_and_updates_leave_the_rows_on_the_workers(client, monkeypatch):
    monkeypatch.setattr("lineal.sources.cluster.Distributed.parts", lambda *rest: pytest.fail("rows left the workers"))
    weights = np.arange(1.0, 241)
    fit = lineal.ols("y ~ x", partitioned(table(), [0, 100, 240]), weights=weights)
    assert_same(fit.tidy(), lineal.ols("y ~ x", table(), weights=weights).tidy())
    fit = lineal.ols("y ~ ns(x, 3)", partitioned(table(), [0, 50, 100])).update(partitioned(table(), [100, 240]))
    assert_same(fit.tidy(), lineal.ols("y ~ ns(x, 3)", table()).tidy())


@on_the_cluster
def test_a_frame_whose_order_is_not_fixed_is_persisted(client):
    data = partitioned(table(), [0, 100, 240]).map_partitions(lambda rows: rows.sample(frac=1))
    assert_same_fit(lineal.ols("y ~ poly(x, 2)", data), lineal.ols("y ~ poly(x, 2)", table()))


@on_the_cluster
def test_a_worker_lost_in_mid_fit(client, tmp_path):
    pandas, log = table().to_pandas(), tmp_path / "reads"

    def load(k):
        if k == 5:
            with log.open("a", encoding="utf-8") as file:
                file.write("x")
            if log.stat().st_size == 3:  # After the count and the pass that learns the polynomial.
                os._exit(1)
        return pandas.iloc[30 * k : 30 * k + 30]

    fit = lineal.ols("y ~ poly(x, 2)", dd.from_map(load, range(8), meta=pandas[:0]))
    assert log.stat().st_size > 3
    assert_same_fit(fit, lineal.ols("y ~ poly(x, 2)", table()))


def test_a_dask_frame_without_a_cluster(monkeypatch):
    def no_client():
        raise ValueError

    monkeypatch.setattr("distributed.get_client", no_client)
    frame = pd.DataFrame({"y": [1.0, 2, 3, 7], "g": ["a", "a", "b", "b"]})
    with dask.config.set(scheduler="threads"):
        assert_close(list(lineal.ols("y ~ g", dd.from_pandas(frame, npartitions=3)).coef.values()), [1.5, 3.5])


def test_progress_on_a_terminal_leaves_nothing_behind(in_pieces, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    lineal.ols("y ~ x", FILE)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    lineal.ols("y ~ x", FILE, progress=False)
    assert capsys.readouterr().err == ""
    lineal.ols("y ~ x", FILE)
    shown = capsys.readouterr().err.split("\r")
    assert shown[1].startswith("lineal: pass 1 |")
    assert shown[-2].isspace() and shown[-1] == ""


def test_progress_in_a_notebook(in_pieces, monkeypatch, capsys):
    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(progress, "DELAY", 0)
    lineal.ols("y ~ x", FILE)
    shown = capsys.readouterr().out.split("\r")
    assert shown[1].startswith("lineal: pass 1")
    assert shown[-2].isspace() and shown[-1] == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT and links")
def test_ctrl_c_stops_the_work_and_leaves_no_output(tmp_path):
    (tmp_path / "rows").write_text("y,x\n" + "1,2\n3,5\n4,4\n" * 300_000, encoding="utf-8")
    for k in range(500):  # Half a billion rows.
        (tmp_path / f"{k}.csv").symlink_to(tmp_path / "rows")
    command = [sys.executable, "-m", "lineal", "fit", "*.csv", "y ~ x", "--progress", "--output", "out.txt"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        try:
            assert process.stderr.read(8) == b"\rlineal:"
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
            assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert not list(tmp_path.glob("*.t*"))


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
