"""A fit that iterates on a cluster gives the same answer if a worker, and all that it holds, is lost halfway."""

import asyncio
import itertools

import dask.dataframe as dd
import pytest
from catalogue import CASES, assert_same, table
from distributed import Client, LocalCluster, get_worker

MODELS = ("glm", "iv", "gls", "gam", "robust")
pytestmark = pytest.mark.xdist_group("cluster")
state = {}  # The workers are threads of this process, so they share it.


@pytest.fixture(scope="module")
def cluster():
    settings = {"protocol": "inproc://", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=len(MODELS) + 1, threads_per_worker=1, processes=False, **settings)
    with cluster, Client(cluster):
        state["scheduler"] = cluster.scheduler
        yield


def load(k):
    if k == 1 and next(state["reads"]) == state["fatal"]:
        removal = state["scheduler"].remove_worker(get_worker().address, stimulus_id="lost")
        asyncio.run_coroutine_threadsafe(removal, state["scheduler"].loop.asyncio_loop).result()
    return table()[120 * k : 120 * k + 120].to_pandas()


@pytest.mark.parametrize("model", MODELS)
def test_a_worker_lost_in_mid_fit(cluster, model, monkeypatch):
    monkeypatch.setattr("lineal.rows.stream.SMALL_CELLS", 0)
    monkeypatch.setattr("lineal.rows.stream.CACHED_CELLS", 0)
    case, workers = next(case for case in CASES if case.model == model), len(state["scheduler"].workers)
    state.update(reads=itertools.count(1), fatal=3)  # The first reading only counts the rows.
    fit = case.fit(dd.from_map(load, range(2), meta=table().clear().to_pandas()))
    assert len(state["scheduler"].workers) == workers - 1
    assert_same(fit.tidy(), case.fit().tidy(), case.rtol, case.rtol)
