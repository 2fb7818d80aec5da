"""Bands that allow for the bias of smoothing, and fits to series."""

import numpy as np
import pytest
from catalogue import assert_close, dataset
from scipy.signal import lfilter

import lineal

both = pytest.mark.parametrize("model", [lineal.local, lineal.loess], ids=["local", "loess"])


def test_the_band_of_a_line_lies_about_the_local_quadratic():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = rng.standard_normal(200) - 2 * x**2
    band = lineal.local("y ~ x", {"x": x, "y": y}, bandwidth=0.2).predict({"x": [0.1]}, "confidence")
    quadratic = np.polyfit(x - 0.1, y, 2, w=np.exp(-(((x - 0.1) / (0.85 * 0.2)) ** 2) / 4))[-1]
    assert_close((band["lower"] + band["upper"]) / 2, [quadratic], 1e-8)


@pytest.mark.parametrize("options", [{}, {"bands": "plain"}])
def test_a_band_holds_its_prediction_and_follows_the_offset(options):
    x = np.linspace(-1, 1, 400)
    data = {"x": x, "y": 0.01 * np.random.default_rng(0).standard_normal(400) - x**2, "shift": np.full(400, 5.0)}
    fit = lineal.local("y ~ x + offset(shift)", data, bandwidth=0.3, autocorrelation=False, **options)
    value, low, high = fit.predict({"x": [0.0], "shift": [5.0]}, "confidence")["prediction", "lower", "upper"].row(0)
    assert -0.2 < low <= value < high < 0.2
    assert (high > 0) == (not options)


@pytest.mark.parametrize(
    ("model", "options"), [(lineal.local, {}), (lineal.loess, {}), (lineal.loess, {"robust": True})]
)
def test_lake_huron_gets_a_trend(model, options):
    lake = dataset("datasets", "LakeHuron")
    fit = model("value ~ time", lake, **options)
    assert fit.glance()["edf"][0] < 6
    assert fit.autocorrelation == pytest.approx(0.78, abs=0.08)  # R's arima() gives 0.78 about a line.
    assert "least BIC" in str(fit)
    assert fit.cv_curve().sort("bic")["chosen"][0]
    assert model("value ~ time", lake, autocorrelation=False, **options).glance()["edf"][0] > 40


@both
def test_a_series_is_the_same_in_any_order_and_once_saved(model, tmp_path):
    rng, t = np.random.default_rng(1), np.arange(2000)
    y, order = np.sin(t / 300) + lfilter([1], [1, -0.6], rng.standard_normal(2000)), rng.permutation(2000)
    fit = model("y ~ t", {"t": t, "y": y})
    assert fit.autocorrelation == pytest.approx(0.6, abs=0.05)
    model("y ~ t", {"t": t[order], "y": y[order]}).save(tmp_path / "fit.json")
    assert_close(lineal.load(tmp_path / "fit.json").tidy()["conf_low"], fit.tidy()["conf_low"], 1e-8)


@both
@pytest.mark.parametrize("noise", [0.0, 0.02, 0.1, 0.5])
def test_a_wave_in_independent_noise_is_not_smoothed_away(model, noise):
    t = np.arange(600)
    fit = model("y ~ t", {"t": t, "y": np.sin(t / 6) + noise * np.random.default_rng(2).standard_normal(600)})
    assert np.std(fit.predict({"t": t})["prediction"].to_numpy() - np.sin(t / 6)) <= noise * 0.6 + 0.01
