"""Inverse prediction: the value of a predictor at which the fitted curve reaches a given response."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError, LinealWarning, listed
from lineal.fit.tables import frame, result
from lineal.formula.scales import original_scale
from lineal.inference.averages import Predictors
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import check_level
from lineal.options import argument

if TYPE_CHECKING:
    from lineal.fit.base import Fit

Band = Literal["prediction", "confidence"] | None
Curves = Callable[[Array], Array]  # From values of the predictor to three rows: the fit, and its band's two edges.

_POINTS = 513
_BEYOND = 2.0 ** np.arange(-9, 30, 0.25)  # Distances from the data that are searched, in units of their range.
_SECTIONS = 16
_ROUNDS = 12


def invert(fit: Fit, y: Any, interval: Band, level: float, at: Mapping[str, Any] | None, scale: str) -> pl.DataFrame:
    """The table of `Fit.invert`. Each crossing is found on a grid, and then narrowed down."""
    check_level(level)
    argument("interval", interval, Band)
    argument("scale", scale, Literal["response", "original"])
    targets, held = _targets(y), dict(at or {})
    name = _predictor(fit, held)
    low, high = fit.tally.range_of(name)
    inside = np.linspace(low, high, _POINTS)
    towards_zero = low / (1 + _BEYOND) if low > 0 else []  # A logarithm changes most just there.
    grid = np.unique(np.r_[low - (high - low) * _BEYOND, towards_zero, inside, high + (high - low) * _BEYOND])
    curves, values, interval = _band(fit, name, held, interval, level, scale, grid)

    owners, cells = _crossings(values[0], targets, (grid[:-1] >= low) & (grid[1:] <= high))
    found, wanted = cells >= 0, targets[owners]
    estimate = np.full(len(cells), np.nan)
    is_above = values[0, cells[found]] > wanted[found]
    y_found = wanted[found, None]
    estimate[found] = _last_true(
        lambda at_x: (at_x[0] > y_found) == is_above[:, None], curves, grid[cells[found]], grid[cells[found] + 1]
    )
    columns: dict[str, Any] = {"y": wanted, "estimate": estimate}
    notes = [f"Each estimate is the {name} at which the fit reaches y."]
    if interval:
        is_line = _is_line(fit, name, values[0])
        for label, side in (("conf_low", -1), ("conf_high", 1)):
            columns[label] = np.full(len(cells), np.nan)
            columns[label][found] = _limits(curves, grid, values, wanted[found], estimate[found], side, is_line)
        meaning = "one new observation" if interval == "prediction" else "a mean"
        notes.append(f"Its interval is where the {100 * level:g}% {interval} band holds y, taken as {meaning}.")
    status = np.where((estimate < low) | (estimate > high), "outside the data", "ok")
    return result(frame(columns | {"status": np.where(found, status, "never reached").tolist()}), notes)


def _targets(y: Any) -> Array:
    try:
        targets = np.atleast_1d(np.asarray(y, dtype=float))
    except (TypeError, ValueError):
        targets = np.array([np.nan])
    if targets.ndim != 1 or not len(targets) or not np.isfinite(targets).all():
        raise LinealError(f"y must be a number or a list of numbers, none missing or infinite; got {y!r:.60}.")
    return targets


def _predictor(fit: Fit, held: Mapping[str, Any]) -> str:
    """The one numeric predictor that is not `held`."""
    predictors = Predictors(fit.encoding)
    for name, value in held.items():
        if name not in fit.encoding.kinds:
            predictors.column(name)
        if np.size(value) != 1:
            raise LinealError(f"invert() takes one value of {name} in at=; got {value!r:.60}.")
    free = [name for name in predictors.columns() if name not in held and name in fit.encoding.stored_kinds]
    if len(free) > 1:
        raise LinealError(f"invert() finds one predictor, and the model has {listed(free)}. Fix the others with at=.")
    if not free or free[0] in predictors.columns("label") or fit.encoding.kinds[free[0]] not in ("number", "float32"):
        raise LinealError("invert() needs a predictor that is a plain number.")
    if fit.encoding.history:
        raise LinealError("invert() cannot move a predictor whose terms depend on other rows, as lags do.")
    return free[0]


def _band(
    fit: Fit, name: str, held: Mapping[str, Any], interval: Band, level: float, scale: str, grid: Array
) -> tuple[Curves, Array, Band]:
    """The curves, their values on the grid and the kind of band, which by default is the widest that the fit has."""
    model = fit if any(each in held for group in fit.encoding.groups for each in group.columns) else fit._population()
    undo = original_scale(fit.encoding.formula.responses[0])[1] if scale == "original" else np.asarray
    kinds: list[Band] = [interval] if interval else ["prediction", "confidence", None]

    def curves(x: Array) -> Array:
        rows = {name: x, **{other: [np.ravel(value).tolist()[0]] * len(x) for other, value in held.items()}}
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", LinealWarning)  # The search goes far beyond the data on purpose.
            table = model.predict(pl.DataFrame(rows), kinds[0], level)
            if "prediction" not in table.columns:
                raise LinealError("invert() is for a fit of one response or quantile.")
            names = ("prediction", "lower", "upper") if kinds[0] else ("prediction",) * 3
            return np.asarray(undo(np.array([table[each].to_numpy() for each in names])))

    while True:
        try:
            return curves, curves(grid), kinds[0]
        except LinealError:
            kinds.pop(0)
            if not kinds:
                raise


def _is_line(fit: Fit, name: str, fitted: Array) -> bool:
    """Whether the fit is a straight line in the predictor, or in one function of it."""
    variables = (each for block in fit.encoding.fixed.blocks for each in block.variables)
    widths = {each.name: each.width for each in variables if name in each.node.columns}
    known = fitted[~np.isnan(fitted)]
    return sum(widths.values()) == 1 and bool((known[1:] >= known[:-1]).all() or (known[1:] <= known[:-1]).all())


def _crossings(fitted: Array, targets: Array, in_data: Mask) -> tuple[Any, Any]:
    """For each target, the grid's cells where the fit crosses it: all within the data, or else the nearest, or -1."""
    known = ~np.isnan(fitted[:-1] + fitted[1:])
    middle = np.flatnonzero(in_data).mean() if in_data.any() else 0
    pairs: list[tuple[int, Any]] = []
    for k, target in enumerate(targets):
        cells = np.flatnonzero(known & np.diff(fitted > target))
        if in_data[cells].any():
            pairs += [(k, cell) for cell in cells[in_data[cells]]]
        else:
            pairs.append((k, min(cells, key=lambda cell: abs(cell - middle), default=-1)))
    return tuple(np.array(pairs).T)


def _limits(
    curves: Curves, grid: Array, values: Array, targets: Array, estimates: Array, side: int, is_line: bool
) -> Array:
    """On one side of each estimate, where the band first lets go of its target; infinite if it never does."""
    limits = np.full(len(targets), side * np.inf)
    outer = np.full(len(targets), np.nan)
    inner = estimates.copy()
    has_band = ~np.isnan(values[1])
    x = grid[has_band][::side]
    _, lower, upper = values[:, has_band][:, ::side]
    if not len(x):
        return outer
    for k, (target, estimate) in enumerate(zip(targets, estimates, strict=True)):
        outside, onward = (target < lower) | (target > upper), side * (x - estimate) > 0
        # Where Fieller's set is two rays, no interval short of the whole line holds it.
        is_two_rays = is_line and not outside[0] and not outside[-1] and not (outside & ~onward).any()
        if (outside & onward).any() and not is_two_rays:
            first = int((outside & onward).argmax())
            outer[k] = x[first]
            inner[k] = x[first - 1] if first and onward[first - 1] else estimate
    ends = ~np.isnan(outer)
    y = targets[ends, None]
    limits[ends] = _last_true(lambda at_x: (at_x[1] <= y) & (y <= at_x[2]), curves, inner[ends], outer[ends])
    return limits


def _last_true(holds: Callable[[Array], Mask], curves: Curves, start: Array, end: Array) -> Array:
    """Between each `start`, where a condition holds, and its `end`, where it fails: the point of change."""
    rows = np.arange(len(start))
    for _ in range(_ROUNDS if len(start) else 0):
        x = np.linspace(start, end, _SECTIONS + 1, axis=1)
        fails = ~holds(curves(x.ravel()).reshape(3, *x.shape))
        fails[:, 0], fails[:, -1] = False, True
        start, end = x[rows, fails.argmax(axis=1) - 1], x[rows, fails.argmax(axis=1)]
    return (start + end) / 2
