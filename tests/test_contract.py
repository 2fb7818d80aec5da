"""What holds for every model."""

import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_same, every_case, table

import lineal
from lineal.cli.main import main
from lineal.sources.source import Run


def assert_same_fit(got, want, rtol):
    assert_same(got.tidy(), want.tidy(), rtol, rtol)
    assert_same(got.glance(), want.glance(), rtol, rtol)
    assert_same(got.predict(table()), want.predict(table()), rtol, rtol)


@every_case
def test_batches_and_threads_do_not_matter(case, monkeypatch):
    want = case.fit()
    monkeypatch.setattr("lineal.api.run_of", lambda options: Run(batch_rows=17, threads=3))
    assert_same_fit(case.fit(), want, case.rtol)


@every_case
def test_row_order_does_not_matter(case):
    if not case.ordered:
        assert_same_fit(case.fit(table().sort("y")), case.fit(), case.rtol)


@every_case
def test_pandas_gives_the_same_on_its_own_index(case):
    frame = table().to_pandas().set_axis(np.arange(240)[::-1] * 2)
    fit = case.fit(frame)
    assert_same_fit(fit, case.fit(), case.rtol)
    assert fit.predict(frame).index.equals(frame.index)
    assert fit.augment().index.equals(frame.index)


@every_case
def test_saved_and_pickled_fits_are_whole(case, tmp_path):
    fit = case.fit()
    fit.save(tmp_path / "model.json")
    for copy in (lineal.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_same_fit(copy, fit, 1e-12)
        assert_same(copy.augment(table()), fit.augment())
        assert (str(copy), copy.notices) == (str(fit), fit.notices)


@every_case
def test_the_file_kept_in_the_repository_still_opens(case):
    assert_same_fit(lineal.load(TESTS / "saved" / f"{case.name}.json"), case.fit(), case.rtol)


@every_case
def test_predict_answers_every_row(case):
    fit, new = case.fit(), table().head(3).with_columns(x=pl.Series([5.0, None, 10.5]))
    result = fit.predict(new)
    predictions = result.select(pl.selectors.starts_with("prediction")).to_series()
    assert predictions.is_null().to_list() == [False, True, False]
    assert result["status"][1] == "missing x"
    assert "extrapolation in x" in result["status"][2]
    assert fit.predict(new.clear()).height == 0


@every_case
def test_bad_input_is_named(case):
    with pytest.raises(lineal.LinealError, match="no option 'wieghts'.*'weights'"):
        case.fit(wieghts="w")
    with pytest.raises(lineal.LinealError, match="'x' has inf in row 4"):
        case.fit(table().with_columns(table()["x"].clone().scatter(3, np.inf)))
    with pytest.raises(lineal.LinealError, match="no rows"):
        case.fit(table().clear())


@every_case
def test_the_command_prints_the_same_summary(case, capsys):
    flags = []
    for name, value in case.options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", *map(str, value if isinstance(value, list) else [value])]
    assert main(["fit", str(TESTS / "data" / "catalogue.csv"), case.formula, "--model", case.model, *flags]) == 0
    assert capsys.readouterr().out == f"{case.fit()}\n"
