"""Bases against R and their definitions, and the passes that learn them."""

import json
import pickle
from functools import reduce

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same, table

import lineal
from lineal.formula.quantiles import quantiles
from lineal.sources.source import Run

RECORDED = json.loads((TESTS / "recorded" / "curves.json").read_text(encoding="utf-8"))
EVERY_BASIS = "y ~ poly(x, v, degree=2) + g*bs(z, df=5) + ns(w, 4) + rbf(site, 3) + fourier(y2, 2)"


def rows():
    return table().drop_nulls().with_columns(t=pl.col("x").round().clip(3))


def least_squares(columns, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


@pytest.mark.parametrize("case", RECORDED["bases"], ids=lambda case: case["terms"])
def test_columns_and_extrapolation_are_those_of_r(case):
    fit = lineal.ols(f"y ~ {case['terms']}", rows())
    assert_close(fit.tidy()["estimate"], case["estimate"], 1e-8)
    if case["prediction"]:
        result = fit.predict(pl.DataFrame(RECORDED["new"], strict=False))
        assert_close(result["prediction"], case["prediction"], 1e-8)
        assert [status.startswith("extrapolation") for status in result["status"][[2, 4]]] == [False, True]


def test_bumps_lie_on_an_even_grid_one_spacing_wide():
    x, v, y = rows().select("x", "v", "y").to_numpy().T

    def bumps(x, count):
        centres, spacing = np.linspace(x.min(), x.max(), count, retstep=True)
        return [np.exp(-(((x - centre) / spacing) ** 2) / 2) for centre in centres]

    given = [np.exp(-((x - centre) ** 2) / 8) for centre in (2, 7)]
    for terms, columns in {
        "rbf(x, df=6)": bumps(x, 6),
        "rbf(x, v, df=3)": [a * b for b in bumps(v, 3) for a in bumps(x, 3)],
        "rbf(x, centers=[2, 7], width=2)": given,
    }.items():
        assert_close(lineal.ols(f"y ~ {terms}", rows()).tidy()["estimate"], least_squares(columns, y), 1e-8)


def test_fourier_terms_are_sines_and_cosines():
    x, y = rows().select("x", "y").to_numpy().T
    for terms, turns in {"fourier(x, 3, period=7)": x / 7, "fourier(x, 3)": (x - x.min()) / np.ptp(x) / 2}.items():
        columns = [wave(2 * np.pi * k * turns) for k in (1, 2, 3) for wave in (np.sin, np.cos)]
        assert_close(lineal.ols(f"y ~ {terms}", rows()).tidy()["estimate"], least_squares(columns, y), 1e-8)


def test_a_sine_that_is_zero_at_every_month_is_not_fitted_to_its_rounding():
    month = np.arange(24_000, 24_060)
    y = np.random.default_rng(0).standard_normal(60)
    fit = lineal.ols("y ~ fourier(m, 6, period=12)", {"m": month, "y": y})
    assert [term[-6:] for term, value in fit.coef.items() if value is None] == ["[sin6]"]
    assert_close(fit.predict()["prediction"][:12], y.reshape(5, 12).mean(axis=0))


def test_bases_do_not_depend_on_batches_counts_or_saving(monkeypatch, tmp_path):
    want = lineal.ols(EVERY_BASIS, rows()[np.repeat(np.arange(rows().height), rows()["k"])])
    monkeypatch.setattr("lineal.grouped.dispatch.run_of", lambda options: Run(batch_rows=7, threads=3))
    lineal.ols(EVERY_BASIS, rows().sort("z"), counts="k").save(tmp_path / "model.json")
    got = lineal.load(tmp_path / "model.json")
    assert_same(got.tidy(), want.tidy(), 1e-7)
    assert_same(got.predict(table()), want.predict(table()), 1e-7)
    assert got.predict(table().clear()).height == 0


@pytest.mark.parametrize("terms", ["poly(x, 4)", "bs(x, 6)", "ns(x, 6)", "rbf(x)", "fourier(x, 2)"])
def test_a_timestamp_sized_offset_changes_nothing(terms):
    data = rows().with_columns(x=(pl.col("x") * 1000).round())
    moved = data.with_columns(pl.col("x") + 1.7e9)
    assert_same(lineal.ols(f"y ~ {terms}", moved).predict(), lineal.ols(f"y ~ {terms}", data).predict(), 1e-8, 1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", ["normal", "ties", "all scales", "one outlier", "adjacent floats"])
def test_quantiles_are_exact_in_few_passes_and_bounded_memory(layout, weighted):
    rng, n = np.random.default_rng(1), 60_000
    x = {
        "normal": rng.standard_normal(n),
        "ties": rng.standard_normal(n).round(1),
        "all scales": rng.choice([-1, 1], n) * 10 ** rng.uniform(-90, 90, n),
        "one outlier": np.append(1.7e9 + rng.random(n - 1), -1e99),
        "adjacent floats": 1 + 2.0**-52 * rng.permutation(n),
    }[layout]
    counts, shares = rng.integers(1, 4 if weighted else 2, n), np.linspace(0, 1, 12)
    for pieces in (1, 13):
        learner, summary, passes = quantiles(shares), None, 0
        with pytest.raises(StopIteration) as finished:
            while step := learner.send(summary):
                batches = zip(
                    np.array_split(x[None], pieces, axis=1), np.array_split(counts * 1.0, pieces), strict=True
                )
                summary, passes = reduce(step.merge, (step.summarise(*each) for each in batches)), passes + 1
                assert len(summary.keys) <= 8192
        assert passes <= 3
        assert_close(finished.value.value, np.quantile(np.repeat(x, counts), shares), 1e-14)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bs(x, df=2)", "df must be a whole number from 3"),
        ("bs(x, knots=[5, 20])", "knot 20 is not inside"),
        ("bs(x, df=9, knots=[5])", "make df=4"),
        ("ns(x, z)", "takes one column"),
        ("ns(x, knots='a')", "knots must be a number"),
        ("ns(x, 3, boundary_knots=[50, 60])", "No value lies between"),
        ("ns(pmax(x, 9.9), 3)", "So many values equal 9.9"),
        ("ns(0*x)", "constant"),
        ("rbf(x, width=0)", "width must be a positive"),
        ("rbf(x, centers=3)", "needs a width"),
        ("rbf(x, z, v, df=50)", "more than 10,000"),
        ("fourier(x, 2, period=-1)", "period must be a positive"),
        ("fourier(x, k=2)", "order=, period="),
        ("poly(x, 2, raw='no')", "raw must be True or False"),
        ("poly(k, 9)", "distinct values"),
    ],
)
def test_bad_settings_are_named(terms, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(f"y ~ {terms}", rows())


def hinges(x, at):
    assert np.isfinite(x).all()
    return np.maximum(x[:, None] - at, 0)


def test_a_function_of_the_users_own_is_a_basis(tmp_path):
    functions = {"hinges": hinges, "length": np.hypot}
    fit = lineal.ols("y ~ g*hinges(x, at=[3, 6]) + log(length(z, v))", table(), functions=functions)
    want = lineal.ols("y ~ g*(pmax(x - 3, 0) + pmax(x - 6, 0)) + log(sqrt(z^2 + v^2))", table())
    new = table().with_columns(table()["x"].clone().scatter(0, None))
    assert "hinges(x, at=c(3, 6))[2]" in fit.coef
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert_same(each.predict(new, "prediction"), want.predict(new, "prediction"))
    with pytest.raises(lineal.LinealError, match="function of your own"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_a_function_that_the_formula_does_not_call_does_not_stop_saving(tmp_path):
    fit = lineal.ols("y ~ x", table(), functions={"hinges": hinges})
    fit.save(tmp_path / "model.json")
    assert lineal.load(tmp_path / "model.json").coef == fit.coef


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(), "depends on the other rows"),
        (lambda x: np.array([x, x**2]), r"shape \(2, 240\)"),
        (lambda x, missing: x, "failed with TypeError"),
        (lambda x: np.log(x - 5), "undefined"),
        ("np.log", "mapping from names to functions"),
    ],
)
def test_a_faulty_function_is_refused(function, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols("y ~ f(x)", table(), functions={"f": function})
