"""A model that only subclasses `LinearFit` gets the command, the plots, the report and the table."""

import subprocess
import sys

# It runs in a process of its own, since naming a model enters it in the registry for good.
PROGRAM = """
from dataclasses import dataclass

import numpy as np
import polars as pl

import lineal
from lineal.cli.main import main
from lineal.fit.linear import LinearFit
from lineal.grouped.dispatch import fit_model
from lineal.models.ols.fit import OLSFit
from lineal.options import Common


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ToyFit(LinearFit, model="toy"):
    title = "Toy regression"
    options: Common

    @staticmethod
    def _estimate(design, options):
        return OLSFit.of(design, OLSFit.options_type()())._detached()

    @classmethod
    def _is_implied_by(cls, formula, options):
        return "toy" in formula

    @property
    def coefficients(self):
        return self.estimate.coefficients

    def glance(self):
        return pl.DataFrame({"n": [self.tally.n]})

    def summary(self):
        return self._summary([], [])


data = pl.DataFrame({"toy": np.arange(8.0), "y": np.arange(8.0) ** 2})
data.write_csv("data.csv")
assert main(["report", "data.csv", "y ~ toy", "--output", "report.html"]) == 0
fit = fit_model(ToyFit, "y ~ toy", data, Common())
assert fit.plot_kinds == ["fit", "coefficients", "means", "diagnostics", "residuals", "qq", "spread", "observed"]
print(lineal.table([fit]))
"""


def test_a_new_model_is_served_with_no_edit_elsewhere(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "-7" in done.stdout  # The line through (k, k²) for k from 0 to 7 is 7k - 7.
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Toy regression" in page and "For each extra unit of toy, y is 7" in page
    assert page.count("data:image/svg+xml") == 2
