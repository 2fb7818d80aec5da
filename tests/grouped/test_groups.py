"""by= and windows: each member equals the fit to its rows alone."""

import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from catalogue import CASES, assert_close, assert_same, table

import lineal
from lineal.sources.source import Run


def panel(groups=25, n=600):
    rng = np.random.default_rng(1)
    x, id = rng.normal(size=n), rng.integers(groups, size=n)
    return pl.DataFrame(
        {
            "y": x * id + rng.normal(size=n),
            "y2": rng.normal(size=n),
            "x": x + 1000 * id,
            "z": np.where(rng.random(n) < 0.05, np.nan, rng.random(n)),
            "f": rng.choice(["a", "b", "c"], n, p=[0.08, 0.46, 0.46]),
            "w": rng.choice([0, 0.5, 3], n, p=[0.04, 0.48, 0.48]),
            "k": rng.integers(1, 4, n),
            "id": id,
        }
    )


def assert_member(many, member, alone, rows, mine):
    own = many.keys.columns
    assert_same(many.tidy().filter(mine).drop(own), alone.tidy(), 1e-8)
    assert_same(many.glance().filter(mine).drop(*own, "status"), alone.glance(), 1e-8)
    assert_same(
        member.predict(rows, "confidence").drop("status"), alone.predict(rows, "confidence").drop("status"), 1e-8
    )
    assert member.notices == alone.notices


@pytest.mark.parametrize("formula", ["y ~ x + y2", "y + y2 ~ 0 + x + k", "y ~ 1"])
def test_groups_with_no_more_rows_than_columns_are_fitted_together(formula):
    data = panel(groups=40, n=90).with_columns(pl.col("x") % 1000, pl.col("w") + 1)
    fit = lineal.ols(formula, data, by="id", weights="w")
    assert len(fit.estimate.fits) < (data["id"].unique_counts() <= len(fit[data["id"][0]].terms)).sum() / 3
    new = pl.concat([data, data.with_columns(pl.col("x") + 0.5)])
    predicted, augmented = fit.predict(new, "prediction"), fit.augment(new)
    for key in fit:
        rows, mine = new.filter(id=key), new["id"] == key
        alone = lineal.ols(formula, data.filter(id=key), weights="w")
        assert_member(fit, fit[key], alone, rows, pl.col("id") == key)
        assert_same(predicted.filter(mine), alone.predict(rows, "prediction"), 1e-8)
        assert_same(augmented.filter(mine), alone.augment(rows), 1e-7, 1e-8)
    assert any("as many coefficients as rows" in notice for notice in fit.notices)


MODELS = [
    ("y ~ x + z", {"cov": "HC1"}),
    ("y + y2 ~ x + f + offset(z)", {"weights": "w", "counts": "k"}),
    ("y ~ 0 + log(z) + z:x", {}),
    ("y ~ poly(x, 2)", {"cov": "HC1"}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_each_group_is_fitted_as_if_alone(formula, options, monkeypatch):
    data = panel()
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=37, threads=2))
    monkeypatch.setattr("lineal.rows.grouping._CELLS_A_ROUND", 1000)
    fit = lineal.ols(formula, data, by="id", **options)
    monkeypatch.undo()
    new = data.with_columns(pl.col("x") + 0.5)
    predicted, augmented = fit.predict(new, "prediction"), fit.augment()
    for key in range(0, 25, 2):
        mine = data["id"] == key
        alone = lineal.ols(formula, data.filter(mine), **options)
        assert_member(fit, fit[key], alone, new.filter(mine), pl.col("id") == key)
        assert_same(predicted.filter(mine), alone.predict(new.filter(mine), "prediction"), 1e-8)
        assert_same(augmented.filter(mine), alone.augment(), 1e-7, 1e-9)


def test_most_groups_take_the_one_pass_and_hard_ones_do_not():
    data = panel().with_columns(z=pl.when(id=3).then(pl.col("x") + pl.col("y2") * 1e-7).otherwise("z"))
    fit = lineal.ols("y ~ x + z", data, by="id")
    assert list(fit.estimate.fits) == ["3"]
    assert_same(fit[3].tidy(), lineal.ols("y ~ x + z", data.filter(id=3)).tidy())


@pytest.mark.parametrize(
    "case", {c.model: c for c in CASES[::-1] if "by" not in c.options}.values(), ids=lambda c: c.name
)
def test_every_family(case, tmp_path):
    data = table().with_columns(half=pl.int_range(pl.len()) % 2 == 0)
    fit, alone = case.fit(data, by="half"), case.fit(data.filter("half"))
    fit.save(tmp_path / "m.json")
    for each in (fit, lineal.load(tmp_path / "m.json")):
        assert_same(each.tidy().filter("half").drop("half"), alone.tidy())
        assert_same(each.predict(data).filter(data["half"]), alone.predict(data.filter("half")))
        assert_same(each.augment(data).filter("half"), alone.augment())
        assert str(each) == str(fit)


@pytest.mark.parametrize("groups", [4, 25])
def test_a_group_that_cannot_be_fitted_stops_no_other(groups):
    data = panel(groups).with_columns(x=pl.when(pl.col("id") != 2).then("x"), id=pl.when(pl.col("k") < 3).then("id"))
    with pytest.warns(lineal.LinealWarning, match="Group 2: Not fitted.*No rows are left"):
        fit = lineal.ols("y ~ x", data, by="id")
    assert fit.tidy().filter(id=2).select("term", "estimate").rows() == [("Intercept", None), ("x", None)]
    assert (fit.glance()["status"] != "ok").arg_true().to_list() == [2]
    assert fit.anova()["p_value"].null_count() == 1
    assert 2 not in fit.coef
    got = fit.predict({"x": [0.0, 0, 0, 0, None], "id": [0, 2, 99, None, 0]})
    assert got["status"].to_list() == ["ok", "no fit for this id", "unseen level of id", "missing id", "missing x"]
    assert got["prediction"].null_count() == 4
    with pytest.raises(lineal.LinealError, match="No group could be fitted"):
        lineal.ols("y ~ poly(id, 2)", data, by="id")
    with pytest.raises(lineal.LinealError, match="must be finite and not negative"):
        lineal.ols("y ~ x", data, by="id", weights="y")


def test_keys_of_every_kind():
    data = panel().drop("z", "y2").with_columns(term=pl.date(2024, 1, pl.col("id") % 2 + 1))
    fit = lineal.ols("y ~ . - w", data, by=["f", "term"])
    assert fit.tidy().columns[:3] == ["f", "term_input", "term"]
    alone = lineal.ols("y ~ x + k + id", data.filter(f="b", term=date(2024, 1, 2)))
    assert_same(fit["b", date(2024, 1, 2)].tidy(), alone.tidy())
    assert fit.keys.row(0) == ("a", date(2024, 1, 1))
    named = lineal.ols("y ~ x", data, by="I(k > 1)")
    assert_same(lineal.ols("y ~ x", data, by=data["k"].to_numpy() > 1).predict(), named.predict())
    with pytest.raises(lineal.LinealError, match="no group"):
        fit["z", date(2024, 1, 2)]


def test_tables_updates_and_files(tmp_path):
    data = panel()
    fit, alone = lineal.ols("y ~ x*z", data, by="id"), lineal.ols("y ~ x*z", data.filter(id=4))
    for ask in (lambda f: f.slopes("z"), lambda f: f.test("x = z"), lambda f: f.check().drop("advice")):
        assert_same(ask(fit).filter(id=4).drop("id"), ask(alone), 1e-6)
    data.write_csv(tmp_path / "d.csv")
    others = [lineal.ols("y ~ x*z", each, by="id") for each in (data.lazy(), data.to_pandas(), tmp_path / "d.csv")]
    for other in [*others, lineal.ols("y ~ x*z", data[:400], by="id").update(data[400:])]:
        assert_same(other.tidy(), fit.tidy(), 1e-7)
        assert_same(pickle.loads(pickle.dumps(other)).predict(data), fit.predict(data), 1e-7)


@pytest.mark.parametrize(("formula", "options"), MODELS)
@pytest.mark.parametrize("window", [25, None])
def test_each_window_is_fitted_as_if_alone(formula, options, window):
    data = panel(n=70)
    fit = (
        lineal.rolling(formula, data, window, **options)
        if window
        else lineal.expanding(formula, data, min_rows=25, **options)
    )
    assert fit.keys["row"].to_list() == list(range(24, 70))
    for k in range(0, 46, 5):
        rows = data[k if window else 0 : k + 25]
        assert_member(fit, fit[k], lineal.ols(formula, rows, **options), rows, pl.col("row") == k + 24)


def test_a_row_that_has_left_a_window_leaves_no_trace():
    data = panel(n=60)
    spiked = data.with_columns(data["y"].clone().scatter(3, 1e15), data["x"].clone().scatter(5, 1e15))
    got, want = (lineal.rolling("y ~ x", each, 10).tidy().filter(pl.col("row") >= 15) for each in (spiked, data))
    assert_same(got, want)


def test_periods_groups_and_forecasts(tmp_path):
    days = np.random.default_rng(2).integers(60, size=300)
    data = panel(3, 300).with_columns(day=pl.Series([date(2024, 1, 1) + timedelta(int(d)) for d in days]))
    fit = lineal.rolling("y ~ x", data, "2w", order="day", by="id")
    assert fit.keys.columns == ["id", "day", "row"]
    augmented = fit.augment()
    for k in range(3, len(fit) - 1, 9):
        id, day, row = fit.keys.row(k)
        alone = lineal.ols("y ~ x", data.filter(pl.col("day").is_between(day - timedelta(13), day), id=id))
        assert_same(fit[k].tidy(), alone.tidy(), 1e-8)
        assert_close(augmented["fitted"][row], alone.predict(data[row])["prediction"][0], 1e-8)
        if (later := fit.keys.row(k + 1))[0] == id:
            assert_close(augmented["forecast"][later[2]], alone.predict(data[later[2]])["prediction"][0], 1e-8)
    assert augmented.filter(pl.col("day") == pl.col("day").min().over("id"))["forecast"].is_null().all()
    fit.save(tmp_path / "m.json")
    loaded = lineal.load(tmp_path / "m.json")
    assert_same(loaded.tidy(), fit.tidy())
    assert_same(loaded.predict(data.filter(id=2)), fit[-1].predict(data.filter(id=2)))
    as_text = lineal.rolling("y ~ x", data.cast({"day": pl.String}), "2w", order="day", by="id", step=2)
    assert_same(as_text.glance().filter(id=1), fit.glance().filter(id=1)[::2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 0}, "whole number from 1"),
        ({"window": "month"}, "period such as"),
        ({"window": "3d"}, "column of dates"),
        ({"window": "3d", "order": "x"}, "needs dates"),
        ({"window": 5, "order": "f"}, "not a date"),
        ({"window": 5, "order": "xx"}, "no column 'xx'"),
        ({"window": 5000}, "No window has 5,000 rows"),
        ({"window": 5, "model": "olz"}, "Did you mean 'ols'"),
    ],
)
def test_bad_windows_are_named(settings, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.rolling("y ~ x", panel(), **settings)


@pytest.mark.parametrize("model", ["ols", "ridge"])
def test_windows_know_a_stata_label_by_its_code(model, tmp_path):
    data = pl.DataFrame({"x": [1.0, 2, 4, 3, 5, 9] * 4, "g": pl.Series([0, 1] * 12, dtype=pl.Int8)})
    data = data.with_columns(y=pl.col("x") + 10 * pl.col("g"))
    data.to_pandas().to_stata(tmp_path / "a.dta", write_index=False, value_labels={"g": {0: "Home", 1: "Abroad"}})
    options = {"penalty": 1e-9} if model == "ridge" else {}
    fit = lineal.rolling("y ~ x + g", tmp_path / "a.dta", 12, model=model, **options)
    fit.save(tmp_path / "m.json")
    for each in (fit, fit[0], fit[-1], lineal.load(tmp_path / "m.json")):
        for g in (1, "Abroad"):
            assert each.predict(pl.DataFrame({"x": [2], "g": [g]}))["prediction"].to_list() == pytest.approx([12])


def test_normalised_residuals_do_not_depend_on_the_parts(monkeypatch):
    rows = table().with_columns(t=pl.int_range(240), half=pl.col("site") % 2)
    monkeypatch.setattr("lineal.grouped.routing._ROWS_A_PART", 50)
    got = lineal.gls("y ~ x + ar1(t | unit)", rows, by="half").augment().filter(half=1)
    want = lineal.gls("y ~ x + ar1(t | unit)", rows.filter(half=1)).augment()
    assert_same(got, want, 1e-7)


@pytest.mark.parametrize("design", [{"strata": "f", "cluster": "id"}, {"strata": "f"}, {"cluster": "id"}])
def test_a_group_of_a_survey_keeps_the_units_that_have_none_of_it(design):
    data = panel(n=200).with_columns(pl.col("w") + 1, part=pl.col("y2") > 0.8)
    fit = lineal.ols("y ~ z", data, by="part", sampling_weights="w", **design)
    domain = lineal.ols("y ~ z", data.with_columns(pl.col("w") * pl.col("part")), sampling_weights="w", **design)
    assert_same(fit.tidy().filter("part").drop("part"), domain.tidy())
    if len(design) == 2:  # From svyglm(y ~ z, subset(svydesign(~id, strata = ~f, weights = ~w, nest = TRUE), part)).
        assert_close(fit[True].tidy()["std_error"], [4.476442888, 8.993185916], 1e-7)


def test_checks_name_a_row_by_its_place_in_the_whole_table():
    data = panel(3, 90).with_columns(pl.col("x") % 1000)
    data[77, "x"], data[77, "y"] = 9.0, -200.0
    labelled = data.to_pandas().rename(index=lambda row: f"r{row}")
    for table_, name in ((data, "row 78"), (labelled, "index 'r77'")):
        for fit in (lineal.ols("y ~ x", table_, by="id"), lineal.rolling("y ~ x", table_, 40)[-1]):
            assert any(name in advice for advice in fit.check()["advice"])
