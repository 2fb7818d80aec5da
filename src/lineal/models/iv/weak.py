"""Tests and intervals that hold however weak the instruments are."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.wald import FTest, Wald
from lineal.lazy import cached_property
from lineal.models.iv.reduced_form import ReducedForm
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.distributions import f_p_value, t_multiplier
from lineal.numerics.double_double import to_float


@dataclass(frozen=True, eq=False)
class AndersonRubin:
    """The tests of a reduced form, about the coefficients themselves. An endogenous column goes by its number."""

    reduced_form: ReducedForm
    places: Codes  # Among all the coefficients.
    coefficients: Coefficients
    _sets: dict[tuple[int, float], Array | None] = field(default_factory=dict)

    def test(self, column: int, value: float = 0.0) -> FTest:
        reduced, estimate = self.reduced_form, self.coefficients.estimate[self.places[column]]
        statistic, p = reduced.anderson_rubin(column, np.array([value - estimate]))
        return FTest(float(statistic[0]), reduced.df_one, float(reduced.df[0]), float(p[0]))

    def accepted(self, column: int, level: float) -> Array | None:
        """The confidence set, as a row for each piece; None if there is no test."""
        if (column, level) not in self._sets:
            shifts = self.reduced_form.accepted(column, level)
            estimate = self.coefficients.estimate[self.places[column]]
            self._sets[column, level] = None if shifts is None else shifts + estimate
        return self._sets[column, level]

    def span(self, column: int, level: float) -> Array | None:
        """The shortest interval that holds the set; None if that is empty or undefined."""
        pieces = self.accepted(column, level)
        return None if pieces is None or not len(pieces) else pieces[[0, -1], [0, 1]]

    @cached_property
    def covariances(self) -> Array:
        """The covariances of each centred coefficient with the endogenous ones."""
        assert self.coefficients.root is not None
        root = to_float(self.coefficients.root)
        return root @ root[self.places].T

    def margins(self, level: float) -> Array:
        """Half the widths of the endogenous coefficients' t intervals."""
        multipliers = t_multiplier(level, self.coefficients.df) * np.ones(len(self.covariances))
        return np.asarray(multipliers[self.places] * np.sqrt(self.covariances[self.places].diagonal()))

    @np.errstate(all="ignore")
    def reach(self, margin: Array, covariances: Array, level: float) -> Array:
        """How far some intervals reach below and above their estimates, where Student's reach a `margin`.

        Each estimate is a multiple of the endogenous coefficients, found from its `covariances` with them, plus a part
        that they do not disturb. In the squared margin, the share of those coefficients is taken from their own sets
        where these reach further. That is the method of variance estimates recovery (Zou and Donner 2008).
        """
        own, estimates = self.covariances[self.places], self.coefficients.estimate[self.places]
        errors, usual = np.sqrt(own.diagonal()), self.margins(level)
        spans = [self.span(column, level) for column in range(len(errors))]
        ends = np.array([np.full(2, np.nan) if span is None else span for span in spans])
        below, above = np.fmax(usual, [estimates - ends[:, 0], ends[:, 1] - estimates])
        correlation = np.nan_to_num(own / errors / errors[:, None])
        multiples = covariances / errors @ np.linalg.pinv(correlation, hermitian=True) / errors
        multiples = np.where(np.abs(multiples) * errors > 1e-9 * margin[:, None], multiples, 0)

        def squared(reaches: Array) -> Array:
            parts = np.where(multiples == 0, 0, multiples * reaches)
            return np.where(np.isinf(parts).any(axis=1), np.inf, np.vecdot(parts @ correlation, parts))

        sides = np.where(multiples > 0, below, above), np.where(multiples > 0, above, below)
        return np.sqrt(margin**2 + np.fmax([squared(side) - squared(usual) for side in sides], 0))


@dataclass(frozen=True)
class WeakWald(Wald):
    """A multiple of one endogenous coefficient gets Anderson and Rubin's test and interval. Others get wider ones.

    The first stage's F is high in just the samples in which t errs most. A plain switch from one test to the other
    would then err too often. So where the instruments are `nearly_strong`, a value is rejected only by both tests.
    """

    anderson_rubin: AndersonRubin = field(kw_only=True)
    nearly_strong: bool = field(kw_only=True)

    def each(self, contrasts: Array, constants: Array, level: float, valid: Mask) -> dict[str, Array]:
        table = super().each(contrasts, constants, level, valid)
        df = [
            self.df(row[None]) if error > 0 else np.nan
            for row, error in zip(contrasts, table["std_error"], strict=True)
        ]
        return self.widened(table, contrasts, constants, np.array(df), level)

    def widened(
        self, table: dict[str, Array], contrasts: Array, constants: Array, df: Array | float, level: float
    ) -> dict[str, Array]:
        """A table of Student's tests and intervals of these contrasts, with weak instruments allowed for."""
        robust, estimate, errors = self.anderson_rubin, table["estimate"], table["std_error"]
        covariances = self.times(contrasts, robust.covariances)
        limits = np.array([table["conf_low"], table["conf_high"]])
        margin, usual = errors * t_multiplier(level, df), errors * t_multiplier(0.95, df)
        reach = robust.reach(margin, covariances, level)
        low, high = limits[0] + margin - reach[0], limits[1] - margin + reach[1]
        with np.errstate(all="ignore"):  # The test takes the standard error that the 95% interval implies.
            below, above = reach if level == 0.95 else robust.reach(usual, covariances, 0.95)
            implied = np.where(estimate > 0, below, above) * errors / usual
            p_value = np.maximum(table["p_value"], f_p_value(np.square(estimate / implied), 1, df))
        for i in np.flatnonzero((errors > 0) & contrasts[:, robust.places].any(axis=1)):
            if (column := self._column(contrasts[i])) is not None and (span := robust.span(column, level)) is not None:
                multiple = contrasts[i, robust.places[column]]
                ends = multiple * span + constants[i]
                p_value[i] = robust.test(column, -constants[i] / multiple).p_value
                if self.nearly_strong:
                    ends = np.append(ends, limits[:, i])
                    p_value[i] = max(p_value[i], table["p_value"][i])
                low[i], high[i] = ends.min(), ends.max()
        return table | {"p_value": p_value, "conf_low": low, "conf_high": high}

    def joint(self, contrasts: Array, constants: Array | None = None) -> FTest:
        test = super().joint(contrasts, constants)
        if np.isnan(test.p_value):
            return test
        constants = np.zeros(len(contrasts)) if constants is None else constants
        if len(contrasts) > 1:
            statistic = test.statistic * self._shrinkage(contrasts, constants)
            return test._replace(statistic=statistic, p_value=float(f_p_value(statistic, test.df, test.df_resid)))
        p_value = float(self.each(contrasts, constants, 0.95, np.ones(1, dtype=bool))["p_value"][0])
        if (column := self._column(contrasts[0])) is not None:
            robust = self.anderson_rubin.test(column, -constants[0] / contrasts[0, self.anderson_rubin.places[column]])
            return robust if robust.p_value == p_value else test
        return test._replace(p_value=p_value)

    def _shrinkage(self, contrasts: Array, constants: Array) -> float:
        """What is left of Wald's F once the errors are as large as the ends of the 95% sets imply."""
        robust, root = self.anderson_rubin, self.coefficients.root
        assert root is not None
        usual = robust.margins(0.95)
        reach = np.minimum(robust.reach(usual, robust.covariances[robust.places], 0.95), 1e6 * usual)
        stretch, rest = (reach / usual).max(), robust.reduced_form.variance_ratio(reach * [[-1], [1]])
        Q, R = np.linalg.qr(self.times(contrasts, root).T)
        values = np.linalg.solve(R.T, self.estimate(contrasts) + constants)
        shared = Q.T @ np.linalg.qr(to_float(root)[robust.places].T)[0]
        inflated = rest * np.eye(len(values)) + (stretch**2 - rest) * shared @ shared.T
        return float(values @ np.linalg.solve(inflated, values) / (values @ values or 1))

    def _column(self, contrast: Array) -> int | None:
        """The number of the endogenous column whose coefficient this contrast is a multiple of, if there is one."""
        sizes = np.abs(contrast) * np.nan_to_num(self.coefficients.std_error)
        used = np.flatnonzero(sizes > 1e-9 * sizes.max()).tolist()
        places = self.anderson_rubin.places.tolist()
        return places.index(used[0]) if len(used) == 1 and used[0] in places else None
