"""Listing columns, choosing rows, keeping columns, and reporting on a saved model."""

import io

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, table

from lineal.cli.main import main

DATA = str(TESTS / "data" / "catalogue.csv")


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--format", "csv"]) == 0
    return pl.read_csv(io.StringIO(capsys.readouterr().out), infer_schema=False)


def test_columns_are_listed_as_a_formula_names_them(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("Ad Spend,day,g\n1.5,2020-01-31,a\n2,2020-02-01,a\n", encoding="utf-8")
    assert printed(capsys, "columns", tmp_path / "a.csv").rows() == [
        ("`Ad Spend`", "number", "1.5, 2"),
        ("day", "date", "2020-01-31, 2020-02-01"),
        ("g", "text", "a"),
    ]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_where_chooses_the_rows(capsys, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr("lineal.sources.formats.SMALL", 0)
    rows = table().filter(pl.col("z") > 95, pl.col("g") != "west")
    got = printed(capsys, "fit", DATA, "y ~ x", "--where", 'z > 95 & g != "west"')
    assert_close(got["estimate"].cast(float), np.polyfit(rows["x"], rows["y"], 1)[::-1])


@pytest.mark.parametrize(
    ("condition", "message"), [("x > 99", "No row meets"), ("x + 1", "true or false"), ("zz > 1", "no column 'zz'")]
)
def test_a_bad_condition_is_named(capsys, condition, message):
    assert main(["fit", DATA, "y ~ x", "--where", condition]) == 2
    assert message in capsys.readouterr().err


def test_every_column_is_kept_as_it_was_typed(tmp_path, capsys):
    printed(capsys, "fit", DATA, "y ~ x", "--save", tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("id,x\n007,1.50\n008,9\n009,2.0\n", encoding="utf-8")
    got = printed(capsys, "predict", tmp_path / "model.json", tmp_path / "new.csv", "--keep-all", "--where", "x < 5")
    assert got["id", "x", "status"].rows() == [("007", "1.50", "ok"), ("009", "2.0", "ok")]


@pytest.mark.parametrize("data", [[], [DATA]])
def test_a_saved_model_is_reported(tmp_path, capsys, data):
    printed(capsys, "fit", DATA, "y ~ x", "--save", tmp_path / "model.json")
    assert main(["report", str(tmp_path / "model.json"), *data, "-o", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "y ~ x" in page
    assert ("holds no rows" in page) == (not data)
