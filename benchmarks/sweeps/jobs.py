"""What a job of the sweep is: a call through one interface, and what a Python user would call in its place."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import statsmodels.formula.api as smf
from harness import Python

import lineal

NUMERIC, MIXED = ("narrow", "wide"), ("messy", "flights")
FRAMES = ("pandas", "polars")


class Rival(NamedTuple):
    name: str
    tool: Python
    most_cells: float = np.inf  # On a larger model matrix it takes seconds, and is left out.


class Job(NamedTuple):
    name: str
    tables: tuple[str, ...]
    lineal: Python
    rivals: list[Rival]
    most_cells: float = np.inf


def on(container: str, job: Callable[[Any, Any], Any]) -> Python:
    """Times `job(sample, data)`, with the data already in the container."""
    return Python(lambda pair: job(*pair), prepare=lambda sample: (sample, getattr(sample, container)))


def after(container: str, fit: Callable[[Any, Any], Any], job: Callable[[Any, Any], Any]) -> Python:
    """Times `job(model, data)` for a model that is already fitted."""
    return Python(lambda pair: job(*pair), prepare=lambda s: (fit(s, getattr(s, container)), getattr(s, container)))


def own(model: str, formula: Callable[[Any], str] = lambda s: s.formula, **options: Any):
    return lambda sample, data: getattr(lineal, model)(formula(sample), data, **options)


def fits(name, tables, fit, rivals, containers=FRAMES, most_cells=np.inf):
    for each in containers:
        yield Job(f"{name}/{each}", tables, on(each, lambda s, data: fit(s, data).tidy()), rivals, most_cells)


def uses(name, tables, fit, job, rivals, containers=FRAMES):
    for each in containers:
        yield Job(f"{name}/{each}", tables, after(each, fit, job), rivals)


def statsmodels_ols(sample, frame, **settings):
    return smf.ols(sample.formula, frame).fit(**settings)


def statsmodels_table(fit):
    return fit.params, fit.bse, fit.pvalues, fit.conf_int()


def statsmodels(fit=statsmodels_ols, container="pandas", most_cells=1e6, **settings):
    return Rival("statsmodels", on(container, lambda s, data: statsmodels_table(fit(s, data, **settings))), most_cells)


def statsmodels_then(job, most_cells=6e6, container="pandas"):
    return Rival("statsmodels", after(container, statsmodels_ols, job), most_cells)


def pyfixest(formula=lambda s: s.formula, most_cells=4e7, **settings):
    def job(sample, frame):
        return import_module("pyfixest").feols(formula(sample), frame, lean=True, copy_data=False, **settings).tidy()

    return Rival("pyfixest", on("pandas", job), most_cells)


def report(names, **settings):
    pds = import_module("polars_ds")
    return pds.lin_reg_report(*names, target="y", add_bias=True, null_policy="skip", **settings).alias("r")


def polars_ds(sample, table, **settings):
    """It takes numbers only, so the dummy columns are made first."""
    if sample.factors:
        used = table.select("y", *sample.numbers, *sample.factors).drop_nulls()
        table = used.to_dummies(sample.factors, drop_first=True)
    return table.select(report([name for name in table.columns if name != "y"], **settings)).unnest("r")


@cache
def all_jobs() -> list[Job]:
    """The jobs of every module in this folder that has a function `jobs`."""
    modules = [import_module(f"sweeps.{path.stem}") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return [job for module in modules if hasattr(module, "jobs") for job in module.jobs()]
