"""What holds for every model."""

import pickle
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from catalogue import CASES, TESTS, assert_same, every_case, table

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
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=17, threads=3))
    assert_same_fit(case.fit(), want, case.rtol)


def fitted(fit, rows):
    return fit.predict(rows).select(pl.selectors.starts_with("prediction"))


@every_case
def test_counts_stand_for_repeated_rows(case):
    if "ar1(" in case.formula:  # A group has one row at each time.
        with pytest.raises(lineal.LinealError, match="Two rows of"):
            case.fit(counts="k")
    elif not case.ordered and "draws" not in case.options:
        repeated = table()[np.repeat(np.arange(240), table()["k"])]
        rtol = max(case.rtol, 1e-7)
        got, want = case.fit(counts="k"), case.fit(repeated, counts=None)
        assert_same(got.tidy(), want.tidy(), rtol, rtol)
        assert_same(got.glance(), want.glance(), rtol, rtol)


@every_case
def test_rows_of_no_weight_are_as_if_absent(case):
    if not case.ordered and "strata" not in case.options:  # In a survey, they still count in the design.
        unwanted = (pl.col("unit") == "u03") | (pl.col("x") > 9)
        rows = table().with_columns(w=pl.when(unwanted).then(0).otherwise("w"))
        assert_same_fit(case.fit(rows, weights="w"), case.fit(rows.filter(~unwanted), weights="w"), case.rtol)


@every_case
def test_units_and_offsets_do_not_matter(case):
    if "bandwidth" not in case.options and "x + z)" not in case.formula:
        rows, rtol = table().with_columns(x=1.7e9 + 1000 * pl.col("x")), max(case.rtol, 1e-6)
        got, want = case.fit(rows), case.fit()
        assert_same(fitted(got, rows), fitted(want, table()), rtol, rtol)
        if "p_value" in want.tidy().columns:
            slopes = [fit.tidy().filter(pl.col("term") != "Intercept").select("p_value") for fit in (got, want)]
            assert_same(*slopes, 100 * rtol, 1e-9)


@every_case
def test_an_update_with_no_usable_rows_changes_no_estimate(case):
    fit = case.fit()
    updated = fit.update(table().clear()).update(table().head(3).with_columns(x=pl.lit(None, float)))
    assert_same(updated.tidy(), fit.tidy(), case.rtol, case.rtol)
    assert "of 243 rows" in updated.notices[0]
    with pytest.raises(lineal.LinealError, match="data must be"):
        fit.update(None)
    weights = "sampling_weights" if "sampling_weights" in case.options else "weights"
    with pytest.raises(lineal.LinealError, match=f"an array for {weights}"):
        case.fit(**{weights: table()["w"]}).update(table())


AWKWARD = {
    "as given": lambda rows: rows,
    "constant response": lambda rows: rows.with_columns(y=0.1),
    "exact fit": lambda rows: rows.with_columns(y=2 * pl.col("x") + 1),
    "columns of zeros": lambda rows: rows.with_columns(x=0.0, v=0.0),
    "three rows": lambda rows: rows.head(3),
}


FIRST_CASES = {case.model: case for case in reversed(CASES)}.values()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("change", AWKWARD)
@pytest.mark.parametrize("case", FIRST_CASES, ids=lambda case: case.name)
def test_every_method_answers_but_those_listed_as_refusing(case, change):
    rows, refuses = AWKWARD[change](table()), set(case.refuses)
    plain = case._replace(formula=case.plain, options=case.plain_options)
    if change in refuses:
        with pytest.raises(lineal.LinealError):
            plain.fit(rows)
        return
    fit = plain.fit(rows)
    if change != "as given" and fit.glance().null_count().row(0) != plain.fit().glance().null_count().row(0):
        assert fit.notices
    if change == "columns of zeros":
        refuses.add("test")
    calls = {"test": ["x = 0"], "predict": [rows, "confidence"], "slopes": ["x", "g"]}
    for name in ("summary", "tidy", "augment", "anova", "means", "check", "vif", "vcov", *calls):
        with pytest.raises(lineal.LinealError) if name in refuses else nullcontext():
            answer = getattr(fit, name)(*calls.get(name, []))
        if name not in refuses and isinstance(answer, pl.DataFrame):
            assert len(answer)
            assert not any(column.is_nan().any() for column in answer if column.dtype.is_float())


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


@pytest.mark.parametrize("formula", ["y ~ t + g", "y ~ 0 + unit + t", "y ~ 0 + one + x", "y ~ x*g + offset(v)"])
def test_families_agree_where_their_definitions_do(formula):
    rows = table().with_columns(t=1.7e9 + 1000 * pl.col("x"), one=1.0)

    def by(model, **options):
        return fitted(getattr(lineal, model)(formula, rows, weights="w", counts="k", **options), rows)

    every_component = by("pls", components=len(set(lineal.ols(formula, rows).terms) - {"Intercept"}))
    for got in (by("ridge", penalty=0), by("lasso", penalty=0), by("bayes", prior_sd=np.inf), every_component):
        assert_same(got, by("ols"), 1e-7, 1e-7)
    for got in (by("bayes", prior_sd=1, noise_sd=3), by("sgd", penalty=9, tolerance=1e-16)):
        assert_same(got, by("ridge", penalty=9), 1e-5, 1e-5)


def test_the_command_names_the_model_that_has_an_option(capsys):
    assert main(["fit", str(TESTS / "data" / "catalogue.csv"), "y ~ x", "--tau=0.9"]) == 2
    assert "--tau is an option of" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "method"),
    [("ols", "influence"), ("pls", "scores"), ("pls", "distances"), ("loess", "local_coefficients")],
)
def test_a_table_of_rows_keeps_their_order_across_groups(model, method):
    rows = table().with_columns(table()["g"].clone().scatter(7, None))
    fit, west = getattr(lineal, model)("y ~ x + v", rows, by="g"), rows["g"].eq_missing("west")
    got, want = getattr(fit, method)(), getattr(getattr(lineal, model)("y ~ x + v", rows.filter(west)), method)()
    assert_same(got.filter(west).select(want.columns), want)
    assert got[7, 0] is None
    assert_same(getattr(fit, method)(rows[5:9]), got[5:9])
    assert getattr(fit, method)(rows.to_pandas()[5:9]).index.tolist() == [5, 6, 7, 8]
