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

    Each model is fitted again in each fold, and is tuned there. A model with no folds of its own is tuned on folds of
    the same kind as these.

    Parameters
    ----------
    fits : list of Fit, or a mapping from names to fits
        The models to compare.
    data : table or path, optional
        The rows; by default, the fits' own.
    cv : int, default 10
        The number of folds. They are random, unless one of the next three options is given or a formula has lags.
    cv_groups : a column or an array, optional
        Each of these groups stays whole, in one fold.
    cv_time : a column or an array, optional
        Folds run forward in this time, so that each is predicted from earlier rows.
    cv_ordered : bool, default False
        Folds run forward in the order of the rows.
    metric : {"squared", "absolute", "quantile", "deviance", "auc"}, optional
        The loss; by default the deviance or the quantile loss where all models fit that, and otherwise the squared.
    tau : float, optional
        The quantile, for the quantile loss.
    weights : a column, an expression or an array, optional
        The weight of each row's error.
    seed : int, default 0
        For the random folds.
    threads : int, optional
        By default, all cores.
    progress : bool, optional
        Whether to show progress; by default, on a terminal or in a notebook.

    Returns
    -------
    Comparison
        It prints the models, best first, and has the tables `tidy`, `differences` and `folds`.

    Examples
    --------
    >>> fits = {"flipper": lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")}
    >>> fits["bill"] = lineal.ols("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
    >>> lineal.compare(fits, metric="absolute").best
    'flipper'
    """
    folds = {"cv": cv, "cv_groups": cv_groups, "cv_time": cv_time, "cv_ordered": cv_ordered, "seed": seed}
    others = {"metric": metric, "tau": tau, "weights": weights, "threads": threads, "progress": progress}
    comparison = cross_validate(named(fits, "compare()"), data, CompareOptions.checked({**folds, **others}))
    warn_of(comparison.notices)
    return comparison
