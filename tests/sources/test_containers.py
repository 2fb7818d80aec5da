"""The same table gives the same model, whatever holds it."""

import datetime as dt
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import lineal
from lineal import LinealError
from lineal.sources import formats

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")

ROWS = 60
EPOCH = pd.Timestamp("1970-01-01")


def typed_table(seed):
    """A random table; and the coefficients of `y ~ .`, by NumPy from the numbers that the table was made of."""
    rng = np.random.default_rng(seed)
    table, design = {}, {"Intercept": np.ones(ROWS)}
    table["real"] = design["real"] = rng.normal(size=ROWS).round(6)
    table["single"] = design["single"] = (rng.integers(-99, 99, ROWS) / 8).astype(np.float32)
    table["whole"] = design["whole"] = rng.integers(0, 100, ROWS).astype(rng.choice(["i1", "i4", "i8", "u2"]))
    design["day"] = rng.integers(15_000, 20_000, ROWS)
    table["day"] = (EPOCH + pd.to_timedelta(design["day"], "D")).as_unit(rng.choice(["s", "ms", "us", "ns"]))
    design["moment"] = rng.integers(10**8, 10**9, ROWS)
    table["moment"] = (EPOCH + pd.to_timedelta(design["moment"], "s")).as_unit(rng.choice(["s", "ms", "us", "ns"]))
    table["word"] = rng.permutation(np.resize(["pear", "fig", "plum"], ROWS))
    design |= {f"word[{level}]": table["word"] == level for level in ("pear", "plum")}
    order = rng.permutation(["low", "mid", "high", "top"]).tolist()
    grade = rng.permutation(np.resize(order, ROWS))
    table["grade"] = pd.Categorical(grade, order, ordered=bool(seed % 2))
    design |= {f"grade[{level}]": grade == level for level in order[1:]}
    table["y"] = rng.normal(size=ROWS).round(6)
    frame = pd.DataFrame(table, index=rng.permutation(ROWS) * 3)
    gaps = rng.choice(ROWS, 3, replace=False)
    for row, name in zip(gaps, ("real", "day", "grade"), strict=True):
        frame.loc[frame.index[row], name] = None
    X = np.delete(np.column_stack(list(design.values())).astype(float), gaps, axis=0)
    scale = np.abs(X).max(axis=0)
    coef = np.linalg.lstsq(X / scale, np.delete(table["y"], gaps))[0] / scale
    return frame, dict(zip(design, coef, strict=True))


def in_polars(frame):
    return pl.from_pandas(frame).cast({"grade": pl.Enum(list(frame.grade.cat.categories))})


def written(path, write):
    write(path)
    return path


def in_two_files(frame, folder):
    frame.iloc[:25].to_parquet(folder / "a.parquet")
    other_types = {"whole": float, "single": float, "day": "M8[ms]", "word": "category"}
    frame.iloc[25:].astype(other_types).to_parquet(folder / "b.parquet")
    return folder / "*.parquet"


def in_partitions(frame, folder):
    frame.to_parquet(folder / "table", partition_cols=["word"])
    return folder / "table"


WITH_ORDER = {
    "pandas": lambda frame, _: frame,
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow-backed": lambda frame, _: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "series": lambda frame, _: {name: frame[name].sample(frac=1, random_state=k) for k, name in enumerate(frame)},
    "polars": lambda frame, _: in_polars(frame),
    "lazy": lambda frame, _: in_polars(frame).lazy(),
    "arrow": lambda frame, _: pa.table(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=2),
    "parquet": lambda frame, folder: written(folder / "t.parquet", frame.to_parquet),
    "polars parquet": lambda frame, folder: written(folder / "t.parquet", in_polars(frame).write_parquet),
    # polars cannot read a missing category from a Feather file that pandas wrote.
    "feather": lambda frame, folder: written(folder / "t.feather", frame.dropna(subset="grade").to_feather),
    "two files": in_two_files,
    "partitions": in_partitions,
    "stata": lambda frame, folder: written(folder / "t.dta", lambda path: frame.to_stata(path, write_index=False)),
}
WITHOUT_ORDER = {
    "lists": lambda frame, _: frame.to_dict("list"),
    "records": lambda frame, _: frame.to_dict("records"),
    "objects": lambda frame, _: frame.astype(object),
    "structured": lambda frame, _: frame.to_records(index=False),
    "csv": lambda frame, folder: written(folder / "t.csv", lambda path: frame.to_csv(path, index=False)),
    "xlsx": lambda frame, folder: written(folder / "t.xlsx", in_polars(frame).write_excel),
}


@pytest.mark.parametrize("container", [*WITH_ORDER, *WITHOUT_ORDER])
@pytest.mark.parametrize("seed", range(2))
def test_random_typed_tables(container, seed, tmp_path, monkeypatch):
    if seed == 1 and container != "xlsx":
        monkeypatch.setattr(formats, "SMALL", 0)  # Files are then streamed.
    frame, expected = typed_table(seed)
    data = (WITH_ORDER | WITHOUT_ORDER)[container](frame, tmp_path)
    baseline = frame.grade.cat.categories[0]
    formula = "y ~ ." if container in WITH_ORDER else f"y ~ . - grade + factor(grade, ref='{baseline}')"
    fit = lineal.ols(formula, data)
    found = {("grade" + name[name.rindex("[") :] if "grade" in name else name): b for name, b in fit.coef.items()}
    assert found == approx(expected, rel=1e-7, abs=0)
    if container in WITH_ORDER:
        assert [name for name in found if "grade" in name] == [name for name in expected if "grade" in name]
    from_pandas = lineal.ols("y ~ .", frame)
    theirs, ours = (np.array(each["prediction"], float) for each in (from_pandas.predict(data), fit.predict(frame)))
    assert np.sort(theirs[~np.isnan(theirs)]) == approx(np.sort(ours[~np.isnan(ours)]), abs=1e-7)


@pytest.mark.parametrize("compression", [None, "snappy", "zstd", "gzip"])
def test_declared_levels_in_parquet_need_no_pyarrow(tmp_path, monkeypatch, compression):
    levels = [f"é{k}" for k in range(200, 0, -1)]
    data = pd.DataFrame({"g": pd.Categorical(levels[:0:-1] * 2, levels), "y": np.arange(398.0)})
    data.to_parquet(tmp_path / "t.parquet", compression=compression, row_group_size=150)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert list(lineal.ols("y ~ g", tmp_path / "t.parquet").coef)[1:] == [f"g[{level}]" for level in levels[2:]]


def test_a_polars_categorical_declares_no_order(tmp_path):
    data = pl.DataFrame({"g": pl.Series(list("cbacba"), dtype=pl.Categorical), "y": range(6)})
    data.write_parquet(tmp_path / "t.parquet")
    data.write_ipc(tmp_path / "t.arrow")
    for each in (data, data.to_arrow(), tmp_path / "t.parquet", tmp_path / "t.arrow"):
        assert list(lineal.ols("y ~ g", each).coef) == ["Intercept", "g[b]", "g[c]"]


def test_an_index_can_be_named_but_is_not_part_of_the_dot(tmp_path):
    data = pd.DataFrame({"state": list("aabb"), "year": [1, 2, 1, 2], "x": [1, 2, 1, 3], "y": [2, 4, 7, 11]})
    panel = data.set_index(["state", "year"])
    panel.to_parquet(tmp_path / "t.parquet")
    for each in (
        panel,
        pa.table(panel),
        tmp_path / "t.parquet",
        dd.from_pandas(data.drop(columns="year").set_index("state")),
    ):
        assert list(lineal.ols("y ~ .", each).coef) == ["Intercept", "x"]
        assert lineal.ols("y ~ x | state", each).coef["x"] == approx(2)
    assert lineal.ols("y ~ x | state", panel).augment().index.equals(panel.index)


def test_partition_columns_have_their_types(tmp_path):
    data = pd.DataFrame({"year": [9, 10, 12] * 2, "code": ["007", "a/b c"] * 3})
    data["y"] = 2 * data.year + (data.code != "007")
    data.to_parquet(tmp_path / "t", partition_cols=["year", "code"])
    for path in (tmp_path / "t", tmp_path / "t/*/*/*.parquet"):
        assert lineal.ols("y ~ .", path).coef == approx({"Intercept": 0, "year": 2, "code[a/b c]": 1}, abs=1e-9)


@pytest.mark.parametrize("small", [0, formats.SMALL])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([False, True], [0, 1]),
        ([1, 2], [1.0, 2.0]),
        ([1, 2], ["1", "2"]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        ([dt.date(2020, 1, 1), dt.date(2020, 1, 2)], [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2)]),
        (pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])), ["low", "high"]),
        (
            pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
            pl.Series(["low", "high"], dtype=pl.Enum(["low", "mid", "high"])),
        ),
    ],
)
def test_types_that_differ_between_files_or_updates(tmp_path, monkeypatch, small, first, second):
    monkeypatch.setattr(formats, "SMALL", small)
    tables = [pl.DataFrame({"g": g, "y": y}) for g, y in ((first, [0, 2]), (second, [2, 4]))]
    for one, other in (tables, tables[::-1]):
        one.write_parquet(tmp_path / "a.parquet")
        other.write_parquet(tmp_path / "b.parquet")
        assert list(lineal.ols("y ~ factor(g)", tmp_path / "*.parquet").coef.values()) == approx([1, 2])
    assert list(lineal.ols("y ~ factor(g)", tables[0]).update(tables[1]).coef.values()) == approx([1, 2])


def test_a_time_of_day_in_a_later_file_makes_timestamps(tmp_path):
    for name, hours in {"a": [0, 24], "b": [30, 48]}.items():
        t = [dt.datetime(2020, 1, 1) + dt.timedelta(hours=each) for each in hours]
        pl.DataFrame({"t": t, "y": hours}).write_parquet(tmp_path / f"{name}.parquet")
    for data in (tmp_path / "*.parquet", pl.scan_parquet(tmp_path / "*.parquet")):
        assert lineal.ols("y ~ t", data).coef["t"] == approx(1 / 3600)
    pl.DataFrame({"t": [20200105], "y": [96]}).write_parquet(tmp_path / "c.parquet")
    with pytest.raises(LinealError, match="dates and numbers"):
        lineal.ols("y ~ t", tmp_path / "*.parquet")


def test_an_update_with_new_combinations(tmp_path):
    data = pl.DataFrame({"a": list("ppqqprqr"), "b": list("uvuvwuwv"), "y": np.arange(8.0) ** 2})
    lineal.ols("y ~ factor(a:b)", pl.concat([data[:4]] * 2)).save(tmp_path / "m.json")
    updated = lineal.load(tmp_path / "m.json").update(data[4:])
    assert updated.predict(data)["prediction"].to_list() == approx(data["y"].to_list(), abs=1e-9)


def test_a_categorical_of_numbers_in_parquet_is_a_factor(tmp_path):
    pd.DataFrame({"g": pd.Categorical([1, 2, 10] * 2), "y": [0, 5, 1] * 2}).to_parquet(tmp_path / "t.parquet")
    assert lineal.ols("y ~ g", tmp_path / "t.parquet").coef == approx({"Intercept": 0, "g[2]": 5, "g[10]": 1})
