"""Rows that move or change between passes give the right answer or a clear error."""

import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import assert_close
from scipy import sparse

import lineal
from lineal.sources import formats, queries

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

UNORDERED = {
    "group_by": lambda rows: rows.group_by("id").mean(),
    "unique": lambda rows: rows.unique("id"),
    "join": lambda rows: rows.select("id", "y").join(rows.drop("y").reverse(), on="id"),
    "shuffle": lambda rows: rows.sort(pl.col("id").shuffle()),
}


def columns(rows=2000):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, rows))
    return {"id": np.arange(rows), "x": x, "noise": noise, "y": x + rng.normal(size=rows), "g": np.arange(rows) % 4}


@pytest.mark.parametrize("most_held", [queries.MOST_HELD, 0], ids=["in memory", "on disk"])
@pytest.mark.parametrize("step", UNORDERED)
def test_a_query_whose_order_varies(step, most_held, monkeypatch):
    monkeypatch.setattr(queries, "MOST_HELD", most_held)
    data = columns()
    query = UNORDERED[step](pl.LazyFrame(data))
    fit = lineal.ols("y ~ x", query)
    rows = fit.augment()
    assert_close(rows.sort("id")["fitted"], np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"]))
    assert_close(fit.predict()["prediction"], rows["fitted"])
    for own in (fit.augment(query), lineal.ols("y ~ x", query, by="g").augment()):
        assert_close(own["fitted"] + own["residual"], own["y"])
    comparison = lineal.compare({"signal": fit, "noise": lineal.ols("y ~ noise", query)})
    assert_close(comparison.errors.mean(axis=0), [1, 2], 0.1)


@pytest.mark.parametrize("step", UNORDERED)
def test_nothing_is_paired_by_position_with_rows_of_unknown_order(step):
    data = columns()
    query, weights = UNORDERED[step](pl.LazyFrame(data)), 1.0 + data["g"]
    with pytest.raises(lineal.LinealError, match="another order"):
        lineal.ols("y ~ x", query, weights=weights)
    with pytest.raises(lineal.LinealError, match="another order"):
        lineal.ols("y ~ x", data).predict(query)
    fit = lineal.ols("y ~ x", query.sort("id"), weights=weights)
    assert_close(fit.coef["x"], np.polyfit(data["x"], data["y"], 1, w=np.sqrt(weights))[0])


def test_a_join_that_keeps_its_order_takes_an_array():
    data = columns()
    rows, weights = pl.LazyFrame(data), 1.0 + data["g"]
    query = rows.drop("x").join(rows.select("id", "x").reverse(), on="id", maintain_order="left")
    fit = lineal.ols("y ~ x", query, weights=weights)
    assert_close(fit.coef["x"], np.polyfit(data["x"], data["y"], 1, w=np.sqrt(weights))[0])


def test_fits_to_two_runs_of_one_query_can_be_compared():
    """A group's mean may differ in its last digit between the runs."""
    data = pl.LazyFrame(columns()).group_by(pl.col("id") % 50).mean()
    nudged = data.with_columns(pl.col("y") * (1 + 2**-52))
    comparison = lineal.compare({"signal": lineal.ols("y ~ x", data), "noise": lineal.ols("y ~ noise", nudged)})
    signal, noise = comparison.errors.mean(axis=0)
    assert signal < noise


def test_a_streamed_query_whose_rows_change_places(tmp_path):
    data = pl.DataFrame(columns())
    data.write_csv(path := tmp_path / "rows.csv")
    fit = lineal.ols("y ~ x", pl.scan_csv(path))
    data.reverse().write_csv(path)
    with pytest.raises(lineal.LinealError, match="another order"):
        fit.augment()


CONTAINERS = {
    "mapping": lambda data: data,
    "pandas": lambda data: pd.DataFrame(data, copy=False),
    "polars": pl.DataFrame,
    "matrix": lambda data: lineal.matrix(data["x"][:, None], ["x"], y=data["y"], g=data["g"]),
}
EDITS = {
    "one value": lambda data: data["x"].put(1234, data["x"][1234] + 1e-3),
    "a shuffle": lambda data: np.random.default_rng(0).shuffle(data["y"]),
    "a label": lambda data: data["g"].put(5, 0),
    "a missing value": lambda data: data["y"].put(7, np.nan),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_arrays_edited_after_the_fit(container, edit):
    data = columns(70_000 if edit == "one value" else 2000)
    data["x"][3] = np.nan
    fit = lineal.ridge("y ~ x + factor(g)", CONTAINERS[container](data), penalty=1)
    fit.predict()
    EDITS[edit](data)
    for use in (fit.augment, fit.predict, fit.check, lambda: fit.update(columns()), lambda: fit.plot("residuals")):
        with pytest.raises(lineal.LinealError, match="has been edited"):
            use()
    assert len(fit.augment(data)) == len(data["x"])


@pytest.mark.parametrize(
    ("fitted", "use"),
    [
        (lambda data: lineal.ols("y ~ x * noise", data), lambda fit: fit.slopes("x")),
        (lambda data: lineal.ols("y ~ x", data), lambda fit: lineal.compare({"a": fit, "b": fit})),
        (lambda data: lineal.ols("y ~ x", data, by="g"), lambda fit: fit[0].augment()),
        (lambda data: lineal.ols("y ~ x | g", data), lambda fit: fit.check()),
        (lambda data: lineal.rolling("y ~ x", data, window=50), lambda fit: fit.augment()),
        (lambda data: lineal.sgd("y ~ x", data), lambda fit: fit.augment()),
        (lambda data: lineal.quantile("y ~ x", data), lambda fit: fit.augment()),
        (lambda data: lineal.local("y ~ x", data, bandwidth=1), lambda fit: fit.augment()),
    ],
    ids=["slopes", "compare", "by", "absorbed", "rolling", "sgd", "quantile", "local"],
)
def test_every_kind_of_fit_sees_an_edit(fitted, use):
    fit = fitted(data := columns(200))
    data["x"] *= -1
    with pytest.raises(lineal.LinealError, match="'x' has been edited"):
        use(fit)


def test_a_sparse_matrix_edited_after_the_fit():
    X = sparse.random_array((200, 5), density=0.3, format="csr", random_state=0)
    fit = lineal.lasso("y ~ .", lineal.matrix(X, y=columns(200)["y"]), penalty=0.01)
    fit.predict()
    X.data[0] += 1
    with pytest.raises(lineal.LinealError, match="has been edited"):
        fit.predict()


def test_a_pandas_frame_edited_in_place_is_never_mixed_with_the_fit():
    """pandas 3 keeps the edit from the fit's rows, and pandas 2 does not."""
    frame = pd.DataFrame(columns(40)).assign(g=list("abab") * 10)
    fit = lineal.ols("y ~ x + g", frame)
    frame.loc[0, "g"] = "b"
    if pd.__version__.startswith("2"):
        with pytest.raises(lineal.LinealError, match="'g' has been edited"):
            fit.augment()
    else:
        assert fit.augment()["g"][0] == "a"


def test_weights_and_unused_columns_may_be_edited():
    data, weights = columns(), np.ones(2000)
    fit = lineal.ols("y ~ x", data, weights=weights)
    weights[:1000], data["noise"][:] = 5, 0
    assert_close(fit.augment()["leverage"].sum(), 2)


@pytest.mark.parametrize("model", [lineal.ols, lineal.sgd])
@pytest.mark.parametrize("formula", ["y ~ a + b + total", "y ~ 0 + a + b + total", "y ~ g + a + b + total"])
def test_a_dependent_column_stays_so_through_updates(model, formula, tmp_path):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        a = rng.normal(50, 10, 12_000)
        b = seed * a + rng.normal(20, 5, 12_000)
        g = np.where(np.arange(12_000) < 9000, rng.choice(["p", "q"], 12_000), "r")
        data = pl.DataFrame({"a": a, "b": b, "total": a + b, "g": g, "y": a + rng.normal(size=12_000)})
        fit = model(formula, data[:6000])
        for rows in (data[6000:6001], data[6001:9000], data[9000:]):
            fit.update(rows).save(tmp_path / "fit.json")
            fit = lineal.load(tmp_path / "fit.json")
            assert fit.coef["total"] is None
        if model is lineal.ols:
            assert_close(fit.coef["a"], lineal.ols(formula.removesuffix(" + total"), data).coef["a"], 1e-9)


@pytest.mark.parametrize(("departure", "holds_rows"), [(1, False), (1e-4, True)])
def test_new_rows_may_end_a_dependency(departure, holds_rows):
    rng = np.random.default_rng(0)
    a, b, y, extra = rng.normal(size=(4, 12_000))
    data = pl.DataFrame({"a": a, "b": b, "total": a + b + departure * extra * (np.arange(12_000) >= 6000), "y": y})
    fit = lineal.ols("y ~ a + b + total", data[:6000])
    fit = (fit if holds_rows else pickle.loads(pickle.dumps(fit))).update(data[6000:])
    want = np.linalg.lstsq(np.c_[np.ones(12_000), data.drop("y").to_numpy()], y)[0]
    assert_close(list(fit.coef.values()), want, 1e-8)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_only_a_change_of_content_refuses_a_file(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "SMALL", 0)
    path = tmp_path / f"rows.{ending}"
    getattr(pl.DataFrame(columns(20_000)), f"write_{ending}")(path)
    fit, status = lineal.ols("y ~ x", path), path.stat()
    path.chmod(0o600)
    os.link(path, tmp_path / "link")
    assert len(fit.augment()) == 20_000
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(lineal.LinealError, match="has changed"):
        fit.augment()
