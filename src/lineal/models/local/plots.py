"""The plots of a local fit: its curve or surface, and the search for its bandwidth or span."""

from __future__ import annotations

from lineal.models.local.fit import SmoothFit
from lineal.report.curves import FIT, SURFACE, plottable_columns
from lineal.report.tuning import cv_plot
from lineal.report.view import Plot


def plots_of(fit: SmoothFit) -> list[Plot]:
    numbers, _ = plottable_columns(fit)
    plots = [SURFACE, FIT] if len(numbers) == 2 else [FIT, SURFACE]
    if fit.estimate.search is not None and fit.estimate.search.bic is None:
        setting, *others = fit._settings
        error = "squared" if fit.estimate.smoother.robustness is None else "absolute"
        plots.append(cv_plot("edf" if others else setting, error))
    return plots
