"""`fit.forecast`: predictions some steps ahead, each of which becomes a lag of the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError, warn_of
from lineal.fit.base import Fit
from lineal.fit.forecasting.disturbances import Disturbances
from lineal.fit.forecasting.future import Future
from lineal.fit.forecasting.unwinding import is_difference, unwound
from lineal.fit.linear import LinearFit
from lineal.fit.smearing import inverses_of, learn_smearing, normal_smearing
from lineal.fit.tables import frame
from lineal.formula.derived import every_node, stored_columns
from lineal.formula.derived_values import DerivedValues
from lineal.formula.history import History
from lineal.formula.scales import InverseTransform, original_scale, undone
from lineal.formula.syntax import Node
from lineal.formula.timeline import Grid
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.distributions import check_level, t_multiplier
from lineal.options import argument
from lineal.rows.new_rows import read_new
from lineal.rows.reader import LARGEST, Reader
from lineal.runtime import serial
from lineal.runtime.memory import require_memory
from lineal.sources.columns import as_series, joined
from lineal.sources.opening import Data, open_source
from lineal.sources.source import Table, set_aside

_PATHS = 2000
_FEWEST_PATHS = 100
_PATHS_OF_ALL_UNITS = 200_000
_CELLS_A_BLOCK = 2**22


def forecast(fit: Fit, steps: int, data: Data, level: float, scale: str) -> pl.DataFrame:
    """The forecast runs the model forward with no noise. Its interval comes from the spread of paths that have some."""
    steps = argument("steps", steps, int, "[1, 1000]")
    argument("scale", scale, Literal["response", "original"])
    check_level(level)
    history = _history_of(fit)
    source = None if data is None else open_source(data, fit._kinds)
    reader = fit._reader(Table({}, 0), responses=False, weights=False)
    future = Future.of(history, fit.options, reader.needs, steps, source)
    require_memory(100 * future.units * steps, "The forecast", "Forecast fewer steps.")
    paths = min(max(_PATHS_OF_ALL_UNITS // future.units, _FEWEST_PATHS), _PATHS)
    is_smeared = scale == "original" and not fit.quantiles and _is_curved(fit.encoding.formula.responses[0])
    if is_smeared:
        learn_smearing(fit)
    disturbances = _disturbances(fit, history, steps, paths, is_smeared)
    multiplier = t_multiplier(level, disturbances.df)
    simulation = _Simulation(fit, history, reader, future, disturbances, multiplier, scale == "original", is_smeared)
    block = max(_CELLS_A_BLOCK // (len(disturbances.effect) * (future.back + steps + future.ahead)), 1)
    blocks = np.array_split(np.arange(future.units), -(-future.units // block))
    table = serial.concat(simulation.of(units, steps) for units in blocks)
    by_unit = (np.arange(steps) * future.units + np.arange(future.units)[:, None]).ravel()
    labels = pl.DataFrame({name: as_series(column)[by_unit] for name, column in future.labels.items()})
    return labels.rename(set_aside(labels.columns, table.columns)).hstack(table) if future.labels else table


def _history_of(fit: Fit) -> History:
    history = fit.encoding.history
    if history is None or not history.shifted:
        raise LinealError("forecast() needs a formula with lags, such as y ~ lag(y). Without any, use predict().")
    if len(fit.encoding.responses) > 1 or len(fit.quantiles) > 1:
        raise LinealError("forecast() is for a fit of one response, at one quantile if any.")
    if not any(len(kept.values) for kept in history.columns.values()):
        raise LinealError("This fit does not end with the last rows, so it has no forecast. Use the latest window.")
    return history


def _is_curved(response: Node) -> bool:
    """Whether a response holds a logarithm, a root or a logit, so that undoing it would turn a mean into a median."""
    steps = (undone(node, InverseTransform()) for node in every_node(response))
    return any(step and step[1].curve for step in steps)


def _disturbances(fit: Fit, history: History, steps: int, paths: int, needs_noise: bool) -> Disturbances:
    """Only a linear model with independent, normal noise and standard errors says how far its paths spread."""
    family, link = (getattr(fit.options, name, None) for name in ("family", "link"))
    is_normal = not fit.quantiles and family in (None, "gaussian") and link in (None, "identity")
    if isinstance(fit, LinearFit) and is_normal and not fit.encoding.formula.residual:
        try:
            disturbances = Disturbances.of(fit, history, steps, paths)
        except LinealError:
            pass
        else:
            if fit.options.weights is not None:
                warn_of(["The intervals are for rows of weight 1."])
            return disturbances
    warn_of([f"These {fit.model} forecasts have no intervals, which need standard errors and plain normal noise."])
    if needs_noise:
        return Disturbances.of_noise(_residual_sd(fit), fit.encoding.fixed.width, steps, paths, fit.options.seed)
    return Disturbances.none(fit.encoding.fixed.width, steps)


def _residual_sd(fit: Fit) -> float:
    """The model's own, or else the one that its smearing implies, or else that of its rows."""
    if (sigma := fit.glance().row(0, named=True).get("sigma")) is not None:
        return float(sigma)
    if fit.smearing is not None:
        inverse, (first, second, _) = inverses_of(fit)[0], fit.smearing.terms[0, 0, 0]
        return float(np.sqrt(abs(2 * np.log(first)) if inverse.curve == "exp" else second) / abs(inverse.b))
    return float(fit.score(fit.require_design("scale='original'").source)["rmse"][0])


@dataclass(frozen=True)
class _Simulation:
    """Takes all paths of some units forward together. In one period, each unit's paths lie side by side."""

    fit: Fit
    history: History
    reader: Reader
    future: Future
    disturbances: Disturbances
    multiplier: Array | float
    is_original: bool
    is_smeared: bool  # Whether the mean in original units is not just the central path, transformed.

    def of(self, units: Codes, steps: int) -> pl.DataFrame:
        """A row for each of these units and each step."""
        future, history, paths = self.future, self.history, len(self.disturbances.effect)
        owners = np.repeat(units, paths)
        width, periods = len(owners), future.back + 1 + future.ahead
        cells = (np.arange(periods + steps - 1)[:, None] * future.units + owners).ravel()
        stored = {name: column[cells] for name, column in future.stored.items()}
        now = slice(future.back * width, (future.back + 1) * width)
        response = self.fit.encoding.formula.responses[0]
        feeds_back = any(name in history.responses for name in stored_columns(self.reader.needs))
        firsts = np.arange(0, width, paths)
        tables = []
        for step in range(steps):
            window = {name: column[step * width : (step + periods) * width] for name, column in stored.items()}
            functions, kinds, zones = self.fit.options.functions or {}, dict(history.kinds), dict(history.zones)
            values = DerivedValues(window, kinds, zones, periods * width, functions, history.breaks)
            values.timeline, values.is_strict = Grid(periods, width), False
            columns = {name: column[step * future.units + owners] for name, column in future.given.items()}
            columns |= {name: values.typed(name)[now] for name in self.reader.needs if name in history.names}
            drawn, status = self._step(Table(columns, width), owners, step)

            def earlier(node: Node, k: int, values: DerivedValues = values) -> Array:
                return values.vector(node)[now.start - k * width : now.stop - k * width]

            with np.errstate(all="ignore"):
                chain = unwound(response, drawn, earlier) if feeds_back or self.is_original else [(response, drawn)]
                figures = self._figures(chain, paths, is_first=not step)
            if feeds_back or (self.is_original and chain[-1][0].columns[0] in stored):
                column, value = chain[-1]
                np.asarray(window[column.columns[0]])[now] = np.where(np.abs(value) < LARGEST, value, np.nan)
            tables.append(frame({"step": np.full(len(units), step + 1), **figures, "status": status[firsts]}))
        return serial.rows_at(
            serial.concat(tables), (np.arange(steps) * len(units) + np.arange(len(units))[:, None]).ravel()
        )

    def _step(self, table: Table, owners: Codes, step: int) -> tuple[Array, pl.Series]:
        """The response on every path, and each one's status."""
        fit, disturbances = self.fit, self.disturbances
        path = np.arange(table.rows) % len(disturbances.effect)
        drawn, statuses, start = [], [], 0
        for new in read_new(self.reader, table, fit.tally, fit._is_extended):
            rows = start + new.where
            value = fit._predict(new, None, 0.95)["prediction"] + disturbances.noise[step, path[rows]]
            if not fit.encoding.absorbed and len(disturbances.effect) > 1:
                value += disturbances.through(new.rows.X, path[rows])
            drawn.append(new.for_every_row(value))
            statuses.append(new.status.series())
            start += len(drawn[-1])
        every = np.concatenate(drawn)
        if fit.encoding.absorbed:  # A unit's effect is fitted at its means, so an error in a slope turns about those.
            names = fit.encoding.fixed.names
            every += disturbances.effect[path]
            for name in self.history.means.keys() & set(names):
                distance = np.asarray(table.columns[name]) - self.history.means[name][self.future.origins[owners]]
                every += np.nan_to_num(distance) * disturbances.coefficients[names.index(name), path]
        return every, joined(statuses)

    def _figures(self, chain: list[tuple[Node, Array]], paths: int, is_first: bool) -> dict[str, Array]:
        """The forecast and its interval, which is even about it on the scale on which the noise adds up."""
        summed = [place + 1 for place, (node, _) in enumerate(chain) if is_difference(node)]
        node, values = chain[max(summed, default=0) if self.is_original else 0]
        prediction, others = values[::paths], values.reshape(-1, paths)[:, 1:]
        known = np.isfinite(others)
        # The first step has the usual prediction interval. After it, the bias that the paths undo counts as error.
        centre = np.where(known, others, 0).sum(axis=1) / known.sum(axis=1) if is_first else prediction
        sd = np.sqrt(np.square(np.where(known, others - centre[:, None], 0)).sum(axis=1) / known.sum(axis=1))
        figures = np.array([prediction, prediction - self.multiplier * sd, prediction + self.multiplier * sd])
        if self.is_original:
            figures = unwound(node, figures, lambda node, k: np.zeros(0))[-1][1]
        if self.is_smeared:
            figures[0] = self._mean(node, values.reshape(-1, paths), is_summed=bool(summed))
        bounds = {"lower": np.minimum(figures[1], figures[2]), "upper": np.maximum(figures[1], figures[2])}
        return {"prediction": figures[0], **({} if self.is_original else {"std_error": sd}), **bounds}

    def _mean(self, node: Node, paths: Array, is_summed: bool) -> Array:
        """The mean of the column in `node`, over the noise that has gathered in a row of paths for each unit.

        As in `predict`, the noise of one step is that of the fit's residuals. Where the fit has no record of those, as
        after a difference, it is normal.
        """
        inverse = original_scale(node)[1]
        if inverse.curve is None:  # The curve lay outside a difference, so the paths are already in original units.
            return inverse(paths[:, 1:].mean(axis=1))
        variance = self.disturbances.variance_from_noise(paths)
        if is_summed or self.fit.smearing is None:
            return inverse(paths[:, 0], normal_smearing(inverse, variance))
        first, second, _ = self.fit.smearing.terms[0, 0, 0]
        steps = variance / (self.disturbances.noise_variance or 1)
        terms = [first**steps] if inverse.curve == "exp" else [np.full(len(steps), first), second * steps]
        return inverse(paths[:, 0], np.array(terms))
