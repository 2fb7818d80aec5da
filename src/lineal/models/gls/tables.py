"""The fitted variances and correlations in the data's units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.tables import frame
from lineal.formula.encoding import Encoding
from lineal.models.gls.estimate import GLSEstimate
from lineal.models.gls.identification import time_labels
from lineal.models.gls.intervals import wald_limits
from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure, cholesky_factor
from lineal.models.mixed.variances import Entry, matrix_entries
from lineal.numerics.arrays import Array

_STEPS_SHOWN = 10  # Of a series whose times are numbers.


def entries_at(structure: Structure, encoding: Encoding, power: str, theta: Array) -> list[Entry]:
    """A row for each parameter of the covariance. `power` names the column `variance_power`."""
    entries: list[Entry] = []
    for each, root in zip(structure.random, structure.roots(theta), strict=True):
        group = structure.groupings[each.grouping]
        entries += matrix_entries(group, each.names, structure.scale * each.to_data_units @ root)
    return [*entries, *_residual_entries(structure, encoding, power, theta)]


class ResidualMatrices:
    """The residuals' covariance between the times, for a row of weight 1 and the usual size of `variance_power`.

    There is one matrix, or one for each of `strata`, the levels of a `variance_by` that is not the time.
    """

    def __init__(self, estimate: GLSEstimate, encoding: Encoding, power: str) -> None:
        self.estimate, structure = estimate, estimate.structure
        self.labels, time = _times(structure, encoding)
        is_by_time = structure.variance_by == structure.time
        self.strata = (
            [] if is_by_time or not structure.variance_by else encoding.levels[structure.variance_by].labels.to_list()
        )
        shape = (max(len(self.strata), 1), len(time))
        stratum = np.arange(shape[0])[:, None]
        if is_by_time:
            stratum = np.arange(len(time)) if structure.places is None else np.argsort(structure.places)
        log_size = np.zeros(len(time))
        levels = encoding.levels.get(power)
        if power == structure.time and structure.log_center is not None and levels and levels.values.dtype.is_numeric():
            log_size = np.log(np.abs(levels.values.to_numpy())) - structure.log_center
        time, stratum, log_size, zeros = (np.broadcast_to(each, shape) for each in (time, stratum, log_size, 0))
        self.rows = Observations(zeros, zeros, time, stratum, log_size, zeros, zeros)

    def values(self, theta: Array, as_correlation: bool) -> Array:
        structure = self.estimate.structure
        covariance = structure.scale**2 * structure.residual_covariance(theta, self.rows)
        if not as_correlation:
            return covariance
        sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
        return np.where(np.eye(sd.shape[1]), 1, covariance / sd[:, None] / sd[..., None])

    def wide(self, as_correlation: bool) -> pl.DataFrame:
        """A row and a column for each time."""
        values = self.values(self.estimate.theta, as_correlation).reshape(-1, len(self.labels))
        leading = self._leading(np.arange(len(self.labels)))
        names = [f"{label} " if label in leading else label for label in self.labels]
        return frame(leading | dict(zip(names, values.T, strict=True)))

    def long(self, as_correlation: bool, level: float) -> pl.DataFrame:
        """A row for each pair of times, with an interval."""
        a, b = np.triu_indices(len(self.labels), int(as_correlation))
        is_sd = np.tile(a == b, max(len(self.strata), 1))

        def values(theta: Array) -> Array:
            each = self.values(theta, as_correlation)[:, a, b].ravel()
            return np.where(is_sd, np.sqrt(np.abs(each)), each)

        kinds = np.where(is_sd, "sd", "correlation" if as_correlation else "other")
        found = values(self.estimate.theta), *wald_limits(self.estimate, values, kinds, level)
        figures = dict(
            zip(("estimate", "conf_low", "conf_high"), np.where(is_sd, np.square(found), found), strict=True)
        )
        return frame(
            self._leading(a) | {"other_time": [self.labels[k] for k in b] * max(len(self.strata), 1)} | figures
        )

    def _leading(self, times: Any) -> dict[str, Any]:
        strata = {"level": [label for label in self.strata for _ in times]} if self.strata else {}
        return strata | {"time": [self.labels[k] for k in times] * max(len(self.strata), 1)}


def _times(structure: Structure, encoding: Encoding) -> tuple[list[str], Array]:
    """The labels and values of the times that a table shows. For numbers, those are steps from any one time."""
    if structure.places is not None:
        return time_labels(structure, encoding), np.arange(float(structure.times))
    if structure.variance_by == structure.time and structure.time:
        labels, name = encoding.levels[structure.time].labels, structure.time
        return labels.to_list(), np.asarray(
            encoding.numbers(name, labels, str) if name in encoding.kinds else labels.cast(float), float
        )
    time = structure.step * np.arange(_STEPS_SHOWN)
    return [f"t + {each:.6g}" if each else "t" for each in time], time


def _residual_entries(structure: Structure, encoding: Encoding, power: str, theta: Array) -> Iterator[Entry]:
    """SDs are those where the column `variance_power` is 1."""
    logs, own = theta[structure.parts[0]], theta[structure.parts[1]]
    unit = structure.scale * (1.0 if structure.log_center is None else np.exp(-logs[-1] * structure.log_center))
    strata: list[Any] = [None]
    if structure.variance_by:
        strata = [f"{structure.variance_by}[{label}]" for label in encoding.levels[structure.variance_by].labels]
    if structure.kind == "us":
        times = [f"{structure.time}[{label}]" for label in time_labels(structure, encoding)]
        yield from matrix_entries("Residual", times, unit * cholesky_factor(own))
        for name, log in zip(strata[1:], logs, strict=False):
            yield Entry("Residual", f"{name} / {strata[0]}", None, np.nan, np.exp(log), "sd")
    else:
        for name, sd in zip(strata, unit * np.exp(logs[: len(strata)]), strict=True):
            yield Entry("Residual", name, None, sd**2, sd, "sd")
    if structure.log_center is not None:
        yield Entry("Residual", f"power of {power}", None, np.nan, logs[-1], "other")
    if structure.correlation:
        distances = np.arange(1.0, structure.correlation.count + 1)
        variance = (unit * np.exp(logs[0])) ** 2 if len(logs) == 1 else np.nan
        for distance, rho in zip(distances, structure.correlation.at(own, distances), strict=True):
            apart = "any two" if structure.kind == "cs" else f"{distance * structure.step:.6g} apart"
            yield Entry("Residual", structure.time, apart, variance * rho, rho, "correlation")
