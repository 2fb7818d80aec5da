"""What the plots draw is compared with direct formulas; every kind is drawn for every fit in the catalogue."""

import io
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import polars as pl
import pytest
from catalogue import assert_close, every_case, table
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import lineal

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


@pytest.fixture(autouse=True)
def _without_pyplot(monkeypatch):
    monkeypatch.delitem(sys.modules, "matplotlib.pyplot", raising=False)


def dots(ax):
    return np.concatenate([each.get_offsets() for each in ax.collections if type(each).__name__ == "PathCollection"])


def texts(figure):
    return [each.get_text() for each in figure.findobj(Text)]


def least_squares(X, y):
    X = np.column_stack([np.ones(len(y)), *X])
    beta = np.linalg.lstsq(X, y)[0]
    return X, beta, y - X @ beta


@every_case
def test_every_kind_is_drawn_and_a_loaded_model_keeps_those_without_rows(case):
    fit = case.fit()
    loaded = pickle.loads(pickle.dumps(fit))
    assert set(loaded.plot_kinds) <= set(fit.plot_kinds)
    for kind in set(fit.plot_kinds) - {"residuals", "qq", "spread", "leverage", "observed"}:
        figure = (loaded if kind in loaded.plot_kinds and kind != "fit" else fit).plot(kind)
        assert figure.axes[0].has_data() and figure.axes[0].get_xlabel()


def test_curve_and_band_are_those_of_least_squares():
    x, y = table()["x"].to_numpy(), table()["y"].to_numpy()
    X, beta, residuals = least_squares([x], y)
    (ax,) = lineal.ols("y ~ x", table()).plot(level=0.9, interval="prediction").axes
    assert_close(dots(ax), np.column_stack([x, y]), atol=1e-12)
    grid, curve = ax.lines[0].get_data()
    assert_close(curve, beta[0] + beta[1] * grid)
    at, edge = ax.collections[-1].get_paths()[0].vertices.T
    rows = np.column_stack([np.ones(len(at)), at])
    variance = residuals @ residuals / (len(y) - 2) * (1 + ((rows @ np.linalg.inv(X.T @ X)) * rows).sum(axis=1))
    assert_close(np.abs(edge - rows @ beta), stats.t.ppf(0.95, len(y) - 2) * np.sqrt(variance))


def test_points_are_adjusted_for_other_columns_and_absorbed_factors():
    data = table().drop_nulls()
    x, z, y = (data[name].to_numpy() for name in "xzy")
    _, beta, _ = least_squares([x, z], y)
    got = dots(lineal.ols("y ~ x + z", data).plot("fit").axes[0])[:, 1]
    assert_close(got, y - beta[2] * (z - np.sort(z)[len(z) // 2]), atol=1e-10)
    _, beta, residuals = least_squares([x, *data["unit"].to_dummies(drop_first=True).to_numpy().T], y)
    got = dots(lineal.ols("y ~ x | unit", data).plot("fit").axes[0])[:, 1]
    assert_close(got, y.mean() + beta[1] * (x - x.mean()) + residuals, atol=1e-8)


def test_each_group_has_its_own_rows_and_row_numbers():
    data = table().with_columns(y=pl.when(pl.int_range(pl.len()) == 122).then(1000).otherwise("y"))
    fit = lineal.ols("y ~ x", data, by="g")
    for ax in fit.plot().axes:
        assert_close(dots(ax), data.filter(g=ax.get_title("left")).select("x", "y").to_numpy(), atol=1e-9)
    assert "123" in texts(fit.plot("residuals"))


def test_coefficients_of_groups_and_windows():
    x, y = table()["x"].to_numpy(), table()["y"].to_numpy()
    (ax,) = lineal.rolling("y ~ x", table(), 50).plot(terms="x").axes
    assert_close(ax.lines[0].get_ydata(), [np.polyfit(x[k : k + 50], y[k : k + 50], 1)[0] for k in range(len(x) - 49)])
    (ax,) = lineal.ols("y ~ x", table(), by="g").plot("coefficients", terms="x").axes
    own = [table().filter(g=label.get_text()) for label in ax.get_yticklabels()]
    assert_close(ax.lines[0].get_xdata(), [np.polyfit(each["x"], each["y"], 1)[0] for each in own])


def test_posterior_with_known_noise_is_the_normal_density():
    x, y = (each - each.mean() for each in (table()["x"].to_numpy(), table()["y"].to_numpy()))
    fit = lineal.bayes("y ~ x", table(), prior_sd=0.1, noise_sd=2, standardize=False)
    precision = x @ x / 4 + 100
    at, density = fit.plot().axes[0].lines[0].get_data()
    assert_close(density, stats.norm.pdf(at, x @ y / 4 / precision, precision**-0.5), rtol=1e-7)


def test_many_rows_are_sampled_but_the_extremes_keep_their_true_places():
    rng = np.random.default_rng(1)
    x = np.sort(rng.normal(size=200_000))
    y = x + rng.standard_t(5, len(x))
    y[123_456] += 500
    fit, residuals = lineal.ols("y ~ x", {"x": x, "y": y}), np.sort(least_squares([x], y)[2])
    figure = fit.plot("qq")
    shown = dots(figure.axes[0])
    shown = shown[np.argsort(shown[:, 1])]
    assert 10_000 < len(shown) < 11_000 and "123,457" in texts(figure)
    shares = (np.searchsorted(residuals / residuals.std(), shown[:, 1]) + 0.5) / len(x)
    assert np.abs(stats.norm.cdf(shown[:, 0]) - shares).max() < 0.02
    assert_close(shown[:100, 0], stats.norm.ppf((np.arange(100) + 0.5) / len(x)))
    assert_close(shown[:100, 1], residuals[:100] / residuals.std(), rtol=1e-3)
    other = lineal.ols("y ~ x", pl.LazyFrame({"x": x, "y": y}), threads=1)
    assert_close(dots(other.plot("qq").axes[0]), dots(figure.axes[0]), atol=1e-9)


def test_users_text_stays_text():
    names = {"y": r"$\frac{$ 体重", "x": "cost $ in $_", "g": "$g^^$"}
    data = table().with_columns(g="_$" + pl.col("g") + r"\bad$").rename(names)
    fit = lineal.ols(f"`{names['y']}` ~ `{names['x']}` + `{names['g']}`", data)
    for kind, settings in (("fit", {}), ("fit", {"x": names["g"]}), ("coefficients", {})):
        figure = fit.plot(kind, **settings)
        figure.savefig(io.BytesIO())  # Read as mathematics, each of these is an error.
        assert any(r"_$west\bad$" in text for text in texts(figure))
    assert set(names.values()) <= set(texts(fit.plot("fit")))


def test_given_axes_are_used_or_divided():
    fit, figure = lineal.ols("y ~ x", table()), Figure()
    left, right = figure.subplots(1, 2)
    assert fit.plot(ax=left) is figure and left.get_xlabel() == "x" and not right.has_data()
    fit.plot("diagnostics", right)
    assert len(figure.axes) == 5 and all(ax.get_position().x0 > 0.5 for ax in figure.axes[1:])
    with pytest.raises(lineal.LinealError, match="4 panels, and ax has 2"):
        fit.plot("diagnostics", [left, right])


def test_a_loaded_model_draws_what_it_can_and_takes_data():
    fit, smooth = (pickle.loads(pickle.dumps(f("y ~ x", table()))) for f in (lineal.ols, lineal.loess))
    assert fit.plot_kinds == ["fit", "coefficients"] and fit.plot().axes[0].lines
    with pytest.raises(lineal.LinealError, match="Pass the data"):
        fit.plot("qq")
    assert len(dots(fit.plot("qq", data=table()).axes[0])) == len(dots(smooth.plot().axes[0])) == len(table())


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("residual", {}, "Did you mean 'residuals'"),
        ("path", {}, "no plot 'path'. It has 'fit'"),
        ("qq", {"x": "x"}, "no setting 'x'"),
        ("fit", {"colour": "g"}, "Did you mean 'color'"),
        ("fit", {"x": "w"}, "uses a column 'w'"),
        ("fit", {"x": "x", "color": "x"}, "color must be a number, or a factor"),
        ("fit", {"at": {"g": "nothing"}}, "g has no level .nothing."),
        ("fit", {"at": [1]}, "at must be a mapping"),
        ("fit", {"subject": "who"}, "no column .who."),
        ("fit", {"scale": "log"}, "scale must be"),
        ("means", {"x": "g", "by": "g"}, "different columns"),
        ("fit", {"level": 95}, "level"),
        ("coefficients", {"terms": ["q"]}, "no term 'q'"),
        ("fit", {"response": "q"}, "no response 'q'"),
        ("fit", {"tau": 0.5}, "no tau 0.5"),
    ],
)
def test_bad_requests_are_named(kind, settings, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols("y ~ x + g", table()).plot(kind, **settings)


@pytest.mark.parametrize(
    "formula", ["y ~ 1", "I(2*x) ~ x", "I(0*y) ~ x", "y ~ x + I(2*x)", "y ~ I(g == 'east') + offset(v)"]
)
def test_degenerate_fits_are_drawn(formula):
    fit = lineal.ols(formula, table().head(12))
    for kind in (fit.plot_kinds[0], "diagnostics"):
        figure = fit.plot(kind)
        figure.draw_without_rendering()
        assert figure.axes[0].has_data()


def test_pyplot_is_joined_only_where_the_program_uses_it_and_no_setting_changes(tmp_path):
    before = dict(matplotlib.rcParams.copy())
    lineal.ols("y ~ x", table()).report(tmp_path / "report.html")
    assert dict(matplotlib.rcParams.copy()) == before
    program = """
import sys, lineal
fit = lineal.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
assert "matplotlib" not in sys.modules
first = fit.plot()
assert "matplotlib.pyplot" not in sys.modules
from matplotlib import pyplot
pyplot.switch_backend("agg")
assert fit.plot() is pyplot.gcf() and len(pyplot.get_fignums()) == 1
first.show()
assert first is pyplot.gcf()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True)
