"""A model that is defined here, in one file and with one registration, is a whole member of lineal."""

import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from catalogue import TESTS, assert_close, assert_same, table

import lineal
from lineal.api import entry
from lineal.cli.main import main
from lineal.fit.base import MODELS
from lineal.fit.sandwich import SandwichFit
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.regression import least_squares_equations
from lineal.inference.covariance.robust import RobustCovariance, robust_covariance
from lineal.options import option
from lineal.schema import saved
from lineal.solvers.least_squares import least_squares


@dataclass(frozen=True, kw_only=True)
class ExpectileOptions(CovarianceOptions):
    asymmetry: float = option(0.5, "the weight of a row above the fit", within="(0, 1)")


@saved("expectile.estimate", "covariance loss")
@dataclass(frozen=True, eq=False)
class ExpectileEstimate:
    covariance: RobustCovariance
    loss: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExpectileFit(SandwichFit, model="expectile"):
    """Asymmetric least squares (Newey and Powell 1987), by iterative reweighting."""

    title = "Expectile regression"
    description = "Rows above the fit and rows below it have different weights."

    options: ExpectileOptions
    estimate: ExpectileEstimate

    @staticmethod
    def _estimate(design, options):
        stream = design.cached()
        solution, moments = least_squares(stream)
        for _ in range(10):

            def reweight(rows, solution=solution, above=options.asymmetry):
                return rows.reweighted(np.where(solution.residuals(rows)[0] > 0, above, 1 - above))

            reweighted = stream.map(reweight)
            solution, moments = least_squares(reweighted)
        df = moments.n - solution.rank
        equations = least_squares_equations(reweighted, solution, moments, np.sqrt(solution.rss / df), df)
        return ExpectileEstimate(robust_covariance(equations, options), float(solution.rss[0]))

    def glance(self):
        return pl.DataFrame({"n": self.tally.used, "loss": self.estimate.loss})


expectile = entry(ExpectileFit, ExpectileOptions, "Expectile regression.")
del MODELS["expectile"]  # The other tests see lineal's own models alone.


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(MODELS, "expectile", ExpectileFit)


def by_statsmodels(rows, **covariance):
    y, X, weights = rows["y"].to_numpy(), sm.add_constant(rows["x", "v"].to_numpy()), 1.0
    for _ in range(30):
        weights = np.where(sm.WLS(y, X, weights).fit().resid > 0, 0.8, 0.2)
    return sm.OLS(y * weights**0.5, X * weights[:, None] ** 0.5).fit(**covariance)


@pytest.mark.parametrize(
    ("options", "covariance"),
    [
        ({"cov": "HC1"}, {"cov_type": "HC1"}),
        ({"cov": "HC3"}, {"cov_type": "HC3"}),
        ({"cov": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        (
            {"cov": "CR1", "cluster": "site"},
            {"cov_type": "cluster", "cov_kwds": {"groups": table()["site"].to_numpy()}},
        ),
    ],
)
def test_it_gets_the_robust_covariances(options, covariance):
    got, want = expectile("y ~ x + v", table(), asymmetry=0.8, **options).tidy(), by_statsmodels(table(), **covariance)
    assert_close(got["estimate"], want.params)
    assert_close(got["std_error"], want.bse)


def test_it_is_fitted_by_group():
    got = expectile("y ~ x + v", table(), asymmetry=0.8, by="g").tidy().filter(g="west")
    assert_close(got["estimate"], by_statsmodels(table().filter(g="west")).params)


def test_it_is_saved_and_pickled(tmp_path):
    fit = expectile("y ~ x + g", table(), asymmetry=0.8, cluster="site")
    fit.save(tmp_path / "model.json")
    for copy in (lineal.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_same(copy.predict(table(), interval="confidence"), fit.predict(table(), interval="confidence"))


def test_it_has_a_command(capsys):
    data = str(TESTS / "data" / "catalogue.csv")
    assert main(["fit", data, "y ~ x", "--model", "expectile", "--asymmetry", "0.8", "--cov", "HC3"]) == 0
    assert capsys.readouterr().out == f"{expectile('y ~ x', table(), asymmetry=0.8, cov='HC3')}\n"


def test_it_is_compared_and_tabulated():
    fits = {"mean": lineal.ols("y ~ x", table())}
    fits |= {name: expectile("y ~ x", table(), asymmetry=share) for name, share in (("even", 0.5), ("high", 0.9))}
    errors = dict(lineal.compare(fits).tidy()["name", "error"].rows())
    assert errors["even"] == pytest.approx(errors["mean"])
    assert errors["high"] > 1.2 * errors["mean"]
    assert f"{fits['high'].coef['Intercept']:.4g}" in str(lineal.table(fits))


def test_it_has_plots_and_a_report(tmp_path):
    fit = expectile("y ~ x + g", table(), asymmetry=0.8)
    assert {"fit", "coefficients", "residuals"} <= set(fit.plot_kinds)
    assert all(fit.plot(kind).axes for kind in fit.plot_kinds)
    fit.report(tmp_path / "report.html")
    assert ExpectileFit.description in (tmp_path / "report.html").read_text(encoding="utf-8")
