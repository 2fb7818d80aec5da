"""Tests and intervals for an endogenous coefficient that hold however weak its instruments are."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lineal.inference.wald import FTest, Wald
from lineal.models.iv.reduced_form import ReducedForm
from lineal.numerics.arrays import Array, Codes, Mask


@dataclass(frozen=True, eq=False)
class AndersonRubin:
    """The tests of a reduced form, about the coefficients themselves. An endogenous column goes by its number."""

    reduced_form: ReducedForm
    places: Codes  # Among all the coefficients.
    estimates: Array
    _sets: dict[tuple[int, float], Array | None] = field(default_factory=dict)

    def test(self, column: int, value: float = 0.0) -> FTest:
        reduced = self.reduced_form
        statistic, p = reduced.anderson_rubin(column, np.array([value - self.estimates[column]]))
        return FTest(float(statistic[0]), reduced.df_one, float(reduced.df[0]), float(p[0]))

    def accepted(self, column: int, level: float) -> Array | None:
        """The confidence set, as a row for each piece; None if there is no test."""
        if (column, level) not in self._sets:
            shifts = self.reduced_form.accepted(column, level)
            self._sets[column, level] = None if shifts is None else shifts + self.estimates[column]
        return self._sets[column, level]

    def span(self, column: int, level: float) -> Array | None:
        """The shortest interval that holds the set; None if that is empty or undefined."""
        pieces = self.accepted(column, level)
        return None if pieces is None or not len(pieces) else pieces[[0, -1], [0, 1]]


@dataclass(frozen=True)
class WeakWald(Wald):
    """A contrast that is a multiple of one endogenous coefficient gets Anderson and Rubin's test and interval."""

    anderson_rubin: AndersonRubin = field(kw_only=True)

    def each(self, contrasts: Array, constants: Array, level: float, valid: Mask) -> dict[str, Array]:
        table, robust = super().each(contrasts, constants, level, valid), self.anderson_rubin
        for i in np.flatnonzero(valid):
            if (column := self._column(contrasts[i])) is not None and (span := robust.span(column, level)) is not None:
                multiple = contrasts[i, robust.places[column]]
                table["conf_low"][i], table["conf_high"][i] = np.sort(multiple * span + constants[i])
                table["p_value"][i] = robust.test(column, -constants[i] / multiple).p_value
        return table

    def joint(self, contrasts: Array, constants: Array | None = None) -> FTest:
        robust = self.anderson_rubin
        column = self._column(contrasts[0]) if len(contrasts) == 1 else None
        if column is None or robust.span(column, 0.95) is None:
            return super().joint(contrasts, constants)
        return robust.test(column, 0.0 if constants is None else -constants[0] / contrasts[0, robust.places[column]])

    def _column(self, contrast: Array) -> int | None:
        sizes = np.abs(contrast) * np.nan_to_num(self.coefficients.std_error)
        used, places = np.flatnonzero(sizes > 1e-9 * sizes.max()).tolist(), self.anderson_rubin.places.tolist()
        return places.index(used[0]) if len(used) == 1 and used[0] in places else None
