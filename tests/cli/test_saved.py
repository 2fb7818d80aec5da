"""Calibrating, scoring and refitting from the command."""

import io

import numpy as np
import polars as pl
from catalogue import TESTS, assert_close, assert_same, table

import lineal
from lineal.cli.main import main

DATA = str(TESTS / "data" / "catalogue.csv")


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_a_model_goes_to_production(tmp_path, capsys):
    saved = tmp_path / "model.json"
    summary = printed(capsys, "fit", DATA, "log(z) ~ x + g", "--missing", "fill", "--calibrate", "--save", saved)
    assert "calibrated by 10-fold" in summary
    fit = lineal.ols("log(z) ~ x + g", table(), missing="fill").calibrate()
    text = printed(capsys, "predict", saved, DATA, "--interval", "prediction", "--scale", "original", "--keep", "unit")
    got = pl.read_csv(io.StringIO(text))
    assert_same(got.drop("unit"), fit.predict(table(), "prediction", scale="original"))
    scores = pl.read_csv(io.StringIO(printed(capsys, "score", saved, DATA, "--scale", "original", "--format", "csv")))
    assert_close(scores["mae"], (got["prediction"] - table()["z"]).abs().mean())


def test_a_saved_model_is_refitted_and_calibrated(tmp_path, capsys):
    saved = tmp_path / "model.json"
    lineal.ols("y ~ x", table().head(20)).save(saved)
    printed(capsys, "refit", saved, DATA, "--save", saved)
    assert_close(list(lineal.load(saved).coef.values()), np.polyfit(table()["x"], table()["y"], 1)[::-1])
    assert f"calibrated by {len(table())} held-out rows" in printed(capsys, "calibrate", saved, DATA, "--save", saved)
    assert "rmse" in printed(capsys, "score", saved, DATA)
