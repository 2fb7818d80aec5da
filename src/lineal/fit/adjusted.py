"""Predictions that are adjusted after the model has made them: with calibrated limits, or in original units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import warn_of
from lineal.fit.by_part import ByPart
from lineal.fit.prediction import Interval, kept_columns
from lineal.fit.smearing import Smearing, inverses_of, is_smeared, normal_smearing, smearing_of
from lineal.fit.tables import frame
from lineal.formula.scales import InverseTransform
from lineal.inference.conformal import Calibration
from lineal.numerics.arrays import Array, Mask
from lineal.numerics.distributions import check_level
from lineal.rows.design import require_columns
from lineal.rows.new_rows import OK
from lineal.sources.source import Source, Table

if TYPE_CHECKING:
    from lineal.fit.base import Fit

_NAMES = ("prediction", "std_error", "lower", "upper")
_WITHIN_ONE_SD = 0.6827


def is_adjusted(fit: Fit, interval: Interval, scale: object) -> bool:
    """Whether `predict` must change what the model itself gives."""
    return scale == "original" or (scale == "response" and interval == "prediction" and fit.calibration is not None)


def adjusted_batches(
    fit: Fit, source: Source, interval: Interval, level: float, keep: Sequence[str], scale: str, **settings: Any
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """What `predict_batches` gives where `is_adjusted`."""
    check_level(level)
    require_columns(keep, source)
    adjuster = Adjuster.of(fit, source, interval, level, scale, **settings)
    if adjuster.calibration and fit.options.weights is not None and not adjuster.model.observer.numbers.get("weights"):
        warn_of(["The new rows lack the weights, so intervals are for rows of weight 1."])
    typed = {name: source.as_typed(name) for name in keep}

    def on_part(part: Table) -> tuple[pl.DataFrame, pl.DataFrame]:
        return kept_columns(part, typed), adjuster(part)

    return source.map({**dict.fromkeys(typed.values(), "text"), **adjuster.model.needs}, on_part, adjuster.model.run)


@dataclass(frozen=True, eq=False)
class Adjuster:
    """From a part of a source to the table of `predict`."""

    model: ByPart
    interval: Interval
    level: float
    calibration: Calibration | None
    inverses: Sequence[InverseTransform]  # One for each response; none to stay on the model's scale.
    smearing: Smearing | None

    @staticmethod
    def of(
        fit: Fit, source: Source, interval: Interval, level: float, scale: str, responses: bool = False, **settings: Any
    ) -> Adjuster:
        inverses = inverses_of(fit) if scale == "original" else []
        smearing = smearing_of(fit) if inverses and is_smeared(fit) and not fit._is_conditional else None
        calibration = fit.calibration if interval == "prediction" else None
        model = ByPart.of(fit, source, responses=responses, **settings)
        return Adjuster(model, interval, level, calibration, inverses, smearing)

    def __call__(self, part: Table) -> pl.DataFrame:
        model = self.model
        predicted = model.predicted(part, None if self.calibration else self.interval, self.level)
        columns = {name: predicted[name].to_numpy() for name in predicted.columns if name != "status"}
        status, members, in_new_group = predicted["status"], model.members(part), model.in_new_group(predicted)
        if self.calibration:
            precisions = model.observed(part).precisions
            is_weighted = precisions > 0
            status = _marked(status, ~is_weighted, "no weight for the interval")
            lacking = np.zeros(part.rows, dtype=bool)
            unit = 1 / np.sqrt(np.where(is_weighted, precisions, np.nan))
            for k, (suffix, centre) in enumerate(centres(model, predicted)):
                lower, upper = self.calibration.limits(k, members, in_new_group, centre, unit, self.level)
                columns |= {f"lower{suffix}": lower, f"upper{suffix}": upper}
                lacking |= np.isnan(lower) & ~np.isnan(centre) & is_weighted
            status = _marked(status, lacking, "too few rows for this level")
        if self.inverses:
            # Limits that several quantiles share have no suffix.
            for k, suffix in enumerate(dict.fromkeys([*model.suffixes, ""])):
                own = {name: columns[name + suffix] for name in _NAMES if name + suffix in columns}
                smearing = self.smearing.of_rows(k, members, in_new_group) if self.smearing and own else None
                if model.fit._is_conditional:
                    smearing = normal_smearing(self.inverses[0], _noise_variances(model, part))
                with np.errstate(all="ignore"):
                    undone = _in_original_units(own, self.inverses[k % len(self.inverses)], smearing, self.interval)
                columns |= {name + suffix: values for name, values in undone.items()}
        return frame({**columns, "status": status})


def centres(model: ByPart, predicted: pl.DataFrame) -> list[tuple[str, Array]]:
    """What calibrated intervals are built around, with the suffix of their columns. Quantiles share their mean."""
    values = model.values(predicted)
    return [("", values.mean(axis=0))] if model.fit.quantiles else list(zip(model.suffixes, values, strict=True))


def _noise_variances(model: ByPart, part: Table) -> Array:
    """The variance of each new response about its mean, as the model's own prediction interval has it."""
    limits = model.predicted(part, "prediction", _WITHIN_ONE_SD)
    lower, upper, error = (limits[name].to_numpy() for name in ("lower", "upper", "std_error"))
    variances: Array = np.maximum(np.square((upper - lower) / 2) - np.square(error), 0)
    return variances


def _in_original_units(
    columns: dict[str, Array], inverse: InverseTransform, smearing: Array | None, interval: Interval
) -> dict[str, Array]:
    """The prediction and the limits of a mean are smeared. The limits of a new response are quantiles, and are not."""
    undone = {}
    if (z := columns.get("prediction")) is not None:
        undone["prediction"] = inverse(z, smearing)
    widening: Array | float = 1.0
    if z is not None and (error := columns.get("std_error")) is not None:
        is_logarithm = smearing is not None and inverse.curve == "exp"
        total = np.sqrt(error**2 + (0 if smearing is None else smearing[2] / inverse.b**2))
        slope = inverse.slope(z) * (smearing[0] if smearing is not None and is_logarithm else 1)
        undone["std_error"] = np.abs(slope) * total
        widening = np.where(error > 0, total / error, 1)
    if "lower" in columns:
        limits = [columns["lower"], columns["upper"]]
        if interval == "confidence" and z is not None:
            limits = [z + widening * (each - z) for each in limits]
            if smearing is not None and inverse.curve == "power":  # Below zero, the square would rise again.
                limits = [(np.maximum(inverse.a + inverse.b * each, 0) - inverse.a) / inverse.b for each in limits]
        ends = [inverse(each, smearing if interval == "confidence" else None) for each in limits]
        undone["lower"], undone["upper"] = ends if inverse.is_increasing else ends[::-1]
    return undone


def _marked(status: pl.Series, rows: Mask, text: str) -> pl.Series:
    """The `status` column, with `text` added for these rows."""
    if not rows.any():
        return status
    places = np.flatnonzero(rows)
    return status.clone().scatter(places, [text if said == OK else f"{said}; {text}" for said in status[places]])
