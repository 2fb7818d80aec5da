"""Fits of any models, cross-validated on the same rows, folds and response scale."""

from lineal.errors import warn_of
from lineal.fit.naming import Fits, named
from lineal.options import Groups, PerRow
from lineal.selection.comparison import Comparison
from lineal.selection.options import CompareOptions, Metric
from lineal.selection.running import cross_validate
from lineal.sources.opening import Data


def compare(
    fits: Fits,
    data: Data = None,
    *,
    cv: int = 10,
    cv_groups: Groups | None = None,
    cv_time: PerRow | None = None,
    cv_ordered: bool = False,
    metric: Metric | None = None,
    tau: float | None = None,
    weights: PerRow | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """The held-out error of each fit's formula and options, on the same rows, folds and response scale.

    `fits` is a list, or a mapping from names to fits. Each is fitted again in each of `cv` folds of `data`, by default
    the fits' own, and is tuned there. Folds are random, or keep each of `cv_groups` whole, or run forward in `cv_time`
    or in the rows' order; a model with no such folds of its own is tuned on folds of the same kind.
    `metric` is "squared", "absolute", "quantile" at `tau`, "deviance" or "auc". `weights` weigh the errors.
    """
    folds = {"cv": cv, "cv_groups": cv_groups, "cv_time": cv_time, "cv_ordered": cv_ordered, "seed": seed}
    others = {"metric": metric, "tau": tau, "weights": weights, "threads": threads, "progress": progress}
    comparison = cross_validate(named(fits, "compare()"), data, CompareOptions.checked({**folds, **others}))
    warn_of(comparison.notices)
    return comparison
