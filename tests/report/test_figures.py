"""Means, moderators, subjects and scales in plots, and the report's words, against direct arithmetic."""

import html
import re
import sys

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close
from matplotlib.collections import LineCollection
from scipy import stats

import lineal
from lineal.report.page import page
from lineal.report.prose import Prose


@pytest.fixture(autouse=True)
def _without_pyplot(monkeypatch):
    monkeypatch.delitem(sys.modules, "matplotlib.pyplot", raising=False)


def rows():
    rng = np.random.default_rng(3)
    x, z = rng.uniform(1, 9, 120), rng.normal(size=120)
    a, b, who = rng.choice(["p", "q", "r"], 120), rng.choice(["no", "yes"], 120), np.arange(120) // 6
    y = 9 + x + x * z / 4 + 3 * (a == "q") * (b == "yes") + rng.normal(size=20)[who] + rng.normal(size=120)
    return pl.DataFrame({"x": x, "z": z, "a": a, "b": b, "who": who, "y": y, "count": rng.poisson(x)})


def coefficients(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def cell_means(data):
    return data.group_by("b", "a").agg(pl.mean("y"), pl.len()).sort("b", "a")


def thin_lines(ax):
    return next(each for each in ax.collections if isinstance(each, LineCollection)).get_segments()


def text_of(fit):
    body = re.sub(r"<(style|code).*?</\1>|<[^>]*>", " ", page(fit), flags=re.DOTALL)
    return " ".join(html.unescape(body).split())


def test_interactions_are_the_cell_means_and_marginal_means_weigh_them_equally():
    data = rows()
    fit, cells = lineal.ols("y ~ a*b", data), cell_means(data)
    means = cells["y"].to_numpy().reshape(2, 3)
    (ax,) = fit.plot("interactions").axes
    assert_close([line.get_ydata() for line in ax.lines], means)
    variance = data.select(((pl.col("y") - pl.mean("y").over("a", "b")) ** 2).sum()).item() / 114
    widths = [high[1] - low[1] for bars in ax.collections for low, high in bars.get_segments()]
    assert_close(widths, 2 * stats.t.ppf(0.975, 114) * np.sqrt(variance / cells["len"].to_numpy()))
    by_a, by_b = fit.plot("means").axes
    assert by_a.get_ylim() == by_b.get_ylim()
    assert_close(by_a.lines[0].get_ydata(), means.mean(axis=0))
    assert_close(by_b.lines[0].get_ydata(), means.mean(axis=1))
    assert_close([ax.lines[0].get_ydata() for ax in fit.plot("means", x="a", by="b").axes], means)
    assert_close(fit.plot("means", x="a", at={"b": "yes"}).axes[0].lines[0].get_ydata(), means[1])


@pytest.mark.parametrize("kind", ["fit", "interactions"])
def test_a_numeric_moderator_has_a_line_for_each_value(kind):
    x, z, y = rows().select("x", "z", "y").to_numpy().T
    beta, fit = coefficients(y, x, z, x * z), lineal.ols("y ~ x*z", rows())
    for at, values in ((None, np.quantile(z, [0.1, 0.5, 0.9])), ({"z": [-2, 1]}, [-2, 1])):
        (ax,) = fit.plot(kind, at=at).axes
        shown = [float(each.get_text()) for each in ax.get_legend().get_texts()]
        assert_close(shown, values, atol=0.1)
        for line, value in zip(ax.lines, shown, strict=True):
            grid, curve = line.get_data()
            assert_close(curve, beta[0] + beta[2] * value + (beta[1] + beta[3] * value) * grid)


def test_at_holds_a_column_and_sets_a_range_with_absorbed_factors_too():
    x, z, y, who = rows().select("x", "z", "y", "who").to_numpy().T
    for formula, dummies in (("y ~ x + z", []), ("y ~ x + z | who", [who == k for k in range(1, 20)])):
        beta = coefficients(y, x, z, *dummies)
        grid, curve = (
            lineal.ols(formula, rows()).plot("fit", x="x", at={"z": 5, "x": [0, 20]}).axes[0].lines[0].get_data()
        )
        assert (grid[0], grid[-1]) == (0, 20)
        assert_close(curve, y.mean() + beta[1] * (grid - x.mean()) + beta[2] * (5 - z.mean()))


def test_logged_columns_have_log_axes_and_other_scales_can_be_asked_for():
    x, y = rows().select("x", "y").to_numpy().T
    (a, b), fit = coefficients(np.log(y), np.log(x)), lineal.ols("log(y) ~ log(x)", rows())
    smearing = np.mean(y / np.exp(a) / x**b)
    for settings, scales, label, expected in (
        ({}, ("log", "log"), "y", np.exp),
        ({"log": False}, ("linear", "linear"), "log(y)", np.asarray),
        ({"scale": "response"}, ("log", "linear"), "log(y)", np.asarray),
        ({"scale": "original"}, ("linear", "linear"), "y", lambda line: np.exp(line) * smearing),
    ):
        (ax,) = fit.plot(**settings).axes
        assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylabel()) == (*scales, label)
        grid, curve = ax.lines[0].get_data()
        assert_close(curve, expected(a + b * np.log(grid)))
        assert_close(np.asarray(ax.collections[0].get_offsets())[:, 1], y if label == "y" else np.log(y))


def test_means_on_the_scale_of_a_link():
    means = rows().group_by("a").agg(pl.mean("count")).sort("a")["count"].to_numpy()
    fit = lineal.glm("count ~ a", rows(), family="poisson")
    for kind in ("fit", "means"):
        assert_close(fit.plot(kind).axes[0].lines[0].get_ydata(), means)
        assert_close(fit.plot(kind, scale="link").axes[0].lines[0].get_ydata(), np.log(means))


def test_a_line_for_each_subject():
    data = rows()
    lines = thin_lines(lineal.ols("y ~ x", data).plot(subject="who").axes[0])
    own = [each.sort("x").select("x", "y").to_numpy() for each in data.partition_by("who")]
    assert_close(sorted(lines, key=np.sum), sorted(own, key=np.sum))
    fit = lineal.mixed("y ~ x + z + (1 | who)", data)
    slope = fit.tidy().filter(term="x")["estimate"].item()
    lines = thin_lines(fit.plot("fit").axes[0])
    heights = np.array([line[0, 1] - slope * line[0, 0] for line in lines])
    assert_close(np.sort(heights - heights.mean()), fit.effects()["effect"].sort(), atol=1e-7)


def test_a_subject_that_crosses_another_grouping_has_only_its_own_effect():
    fit = lineal.mixed("y ~ x + (1 | who) + (1 | a)", rows())
    intercept, slope = fit.tidy()["estimate"]
    heights = [line[0, 1] - intercept - slope * line[0, 0] for line in thin_lines(fit.plot("fit", subject="a").axes[0])]
    assert_close(np.sort(heights), fit.effects().filter(group="a")["effect"].sort(), atol=1e-7)


def test_pls_coefficients_lie_along_the_wavelengths():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 5)), rng.normal(size=40)
    data = pl.DataFrame(X, [f"nm{k}" for k in range(900, 910, 2)]).with_columns(y=y)
    places, values = lineal.pls("y ~ .", data, components=5).plot("spectrum").axes[0].lines[-1].get_data()
    assert_close(places, range(900, 910, 2))
    assert_close(values, coefficients(y, *X.T)[1:])


def test_the_words_lead_with_interactions_and_factors():
    data = rows()
    no, yes = cell_means(data)["y"].to_numpy().reshape(2, 3)
    words = text_of(lineal.ols("y ~ a*b", data))
    assert f"At a = q: where b is yes rather than no, y is {yes[1] - no[1]:.2f} higher" in words
    words = text_of(lineal.ols("y ~ z + b + x*a", data))
    places = [words.index(each) for each in ("effect of x depends on a", "differs with b", "For each extra unit of z")]
    assert places == sorted(places)
    x, y = data.filter(a="p").select("x", "y").to_numpy().T
    rise = 100 * (1.1 ** coefficients(np.log(y), np.log(x))[1] - 1)
    assert f"At a = p: where x is 10% higher, y is {rise:.2f}% higher" in text_of(lineal.ols("log(y) ~ log(x)*a", data))


def test_the_report_names_no_call_or_option():
    data = rows().with_columns(y=pl.col("y") ** 4).sort("y")
    fit = lineal.ols("y ~ x", data)
    assert re.search(r"\w=", " ".join(fit.check()["advice"].drop_nulls()))
    assert not re.search(r"\w=|\w\(\)", text_of(fit))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Intervals may be wrong: use cov='HC3'.", "Intervals may be wrong: use HC3 standard errors."),
        ("The first 12 of 40 terms; terms= chooses others.", "The first 12 of 40 terms."),
        ("It is poor. See plot('calibration'). Add a term.", "It is poor. Add a term."),
        ("Lags follow the rows, as there is no time=. Give sampling_weights.", "Lags follow the rows."),
        ("tidy() has all. It is weak: pass any_option=3.", "It is weak."),
        ("factor(a, ref='q') cannot be estimated.", "factor(a, ref='q') cannot be estimated."),
    ],
)
def test_prose_keeps_the_finding_and_the_users_names(message, expected):
    assert Prose(lineal.ols("y ~ factor(a, ref='q')", rows()))(message) == expected


def test_groups_and_smooths_have_log_axes_too():
    for fit in (lineal.ols("y ~ log(x)", rows(), by="a"), lineal.gam("y ~ s(log(x))", rows())):
        assert {(ax.get_xscale(), ax.get_xlabel()) for ax in fit.plot().axes} == {("log", "x")}


def test_a_test_that_all_slopes_are_zero_is_not_read_as_one_that_they_differ():
    assert "The model allows that the effect of x depends on a." in text_of(lineal.ols("y ~ a + a:x", rows()))
