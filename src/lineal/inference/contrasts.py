"""Differences and ratios of marginal means, and differences of slopes."""

from __future__ import annotations

from typing import Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.inference.averages import Averages, Held
from lineal.inference.comparisons import Comparison
from lineal.inference.margins import Grid, Margins, beside, range_length
from lineal.inference.wald import Wald
from lineal.numerics.arrays import EPSILON, Array
from lineal.rows.tally import Tally
from lineal.solvers.links import LINKS, Link

Ratio = bool | Literal["odds"] | None

_STENCIL = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}  # The weights of central differences that are exact to degree 6.


def of_means(averages: Averages, grid: Grid, comparison: Comparison, ratio: Ratio, wald: Wald) -> Margins:
    """The contrasts of marginal means. A ratio is tested, and gets its limits, as a difference of logarithms."""
    means, link = averages.means(grid.held, grid.size, grid.over == "rows")
    compared = LINKS["identity"]
    if ratio:
        compared = LINKS["logit" if ratio == "odds" else "log"]
    link = link or LINKS["identity"]
    is_absorbed = bool(averages.predictors.encoding.absorbed)
    averages_means = grid.over == "rows" and link.name != "identity"
    if is_absorbed and (averages_means or not _is_multiple(link, compared)):
        raise LinealError(absorbed_effects(link))
    if link is not compared:
        means = _rescaled(means, link, compared, wald)
    found = _contrasted(means, grid, comparison, "/" if ratio else "-", is_absorbed)
    if not ratio:
        return found
    note = f"Estimates are ratios of {'odds' if ratio == 'odds' else 'the means'}, and each test is of a ratio of 1."
    return found._replace(link=LINKS["log"], notes=[*found.notes, note])


def of_slopes(averages: Averages, grid: Grid, comparison: Comparison, slope: str, tally: Tally) -> Margins:
    """The contrasts of the slopes in one column."""
    predictors = averages.predictors
    if slope in predictors.columns("label"):
        raise LinealError(f"{slope} is a factor, so it has no slope. Compare it too, with interaction=True.")
    extent = range_length(predictors, tally, slope)
    if grid.over == "rows":
        slopes = averages.slopes({slope: extent}, grid.held, grid.size)[0, 0]
    else:
        slopes = _balanced_slopes(averages, grid.held, grid.size, slope, extent, tally.range_of(slope)[0] > 0)
    found = _contrasted(slopes, grid, comparison, "-", lacks_constant=False)
    return found._replace(notes=[f"The contrasts are of the slope in {slope}.", *found.notes])


def absorbed_effects(link: Link) -> str:
    """The message that refuses effects through this link where factors are absorbed."""
    remedy = "scale='link'" if link.name != "identity" else "differences on the response's scale"
    return f"Effects on the mean depend on the absorbed effects, which have no errors. Use {remedy}."


def _balanced_slopes(averages: Averages, held: Held, size: int, name: str, extent: float, is_positive: bool) -> Array:
    x = held[name].cast(pl.Float64).to_numpy() if name in held else np.full(size, averages.values(name).item())
    step = 2.0 ** np.floor(np.log2(np.minimum(extent, np.where(is_positive & (x > 0), x, np.inf))) - 10)

    def at(steps: int) -> Array:
        return averages.balanced({**held, name: pl.Series(x + steps * step)}, size)

    return np.asarray(sum(weight * (at(k) - at(-k)) for k, weight in _STENCIL.items()) / step[:, None])


def _is_multiple(link: Link, compared: Link) -> bool:
    """Whether differences on the compared scale are a fixed multiple of those on the link's."""
    with np.errstate(all="ignore"):
        rates = _rate(np.array([-1.0, 0.3, 2.0]), link, compared)
    return bool(np.allclose(rates, rates[0], rtol=1e-10, atol=0))


def _rate(eta: Array, link: Link, compared: Link) -> Array:
    return link.slope(eta) / compared.slope(compared.predictor(link.mean(eta)))


def _rescaled(means: Array, link: Link, compared: Link, wald: Wald) -> Array:
    """Means on the link's scale as their tangents on the compared scale."""
    linear = wald.estimate(means[:, :-1])
    eta = linear + means[:, -1]
    with np.errstate(all="ignore"):
        value, rate = compared.predictor(link.mean(eta)), _rate(eta, link, compared)
    if (~(defined := np.isfinite(value * rate)) & wald.estimable(means[:, :-1])).any():
        needs = {"log": "A ratio needs means above zero", "logit": "Odds need means between 0 and 1"}
        raise LinealError(f"{needs.get(compared.name, 'A contrast needs finite means')}, and these are not all so.")
    rate = np.where(defined, rate, 1.0)
    return np.column_stack([means[:, :-1] * rate[:, None], np.where(defined, value - rate * linear, 0.0)])


def _contrasted(means: Array, grid: Grid, comparison: Comparison, sign: str, lacks_constant: bool) -> Margins:
    """The contrasts among the compared cells, within each setting of the other columns."""
    if grid.among < 2:
        raise LinealError("Contrasts need two or more levels. For a number, give its values, as in at={'x': [1, 2]}.")
    sets = grid.size // grid.among
    names, weights = comparison.weights(grid.compared, sets, sign)
    if lacks_constant and not np.allclose(weights.sum(axis=1), 0):
        raise LinealError("With absorbed factors, a contrast's weights must sum to zero.")
    means = means.reshape(sets, grid.among, -1)
    contrasts = weights @ means
    contrasts[np.abs(contrasts) <= 2 * EPSILON * (np.abs(weights) @ np.abs(means))] = 0
    first = np.repeat(np.arange(sets) * grid.among, len(names))
    outer = pl.DataFrame({name: values[first] for name, values in grid.held.items() if name not in grid.compared})
    labels = beside(outer, pl.DataFrame({"contrast": names * sets}))
    notes = [*grid.notes, *comparison.notes(grid.compared)]
    return Margins(labels, contrasts.reshape(len(first), -1), len(names), notes=notes)
