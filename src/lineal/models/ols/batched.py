"""Least squares for many groups or windows at once. It meets the protocol `grouped.batched.BatchedFits`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.prediction import Columns, Interval, noise_variance, side_by_side, with_interval
from lineal.fit.tables import frame
from lineal.formula.encoding import Encoding
from lineal.inference.coefficients import obeys
from lineal.inference.covariance import stacked
from lineal.inference.covariance.stacked import Meats
from lineal.inference.covariance.stacked_errors import StackedErrors
from lineal.inference.influence import standardised
from lineal.lazy import cached_property
from lineal.models.ols import estimate as ols
from lineal.models.ols.estimate import OLSOptions
from lineal.models.ols.fit import OLSFit
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.numerics.distributions import f_p_value
from lineal.numerics.double_double import DoubleDouble, Real, to_float
from lineal.rows.design import Design
from lineal.rows.member_designs import WithoutRows, has_shared_columns
from lineal.rows.new_rows import NewRows, read_new
from lineal.rows.reader import Reader
from lineal.rows.slices import Slices, with_factor_codes
from lineal.rows.tally import Tally
from lineal.solvers.least_squares import dependencies
from lineal.solvers.rounding import rounding_in_a_row
from lineal.solvers.stacked import Solutions, inner
from lineal.solvers.stacked_moments import Stack, dense_columns, of_slices
from lineal.sources.source import Table

_MOST_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class BatchedOLS:
    """The fits of the members of a stack. `places` are places in it."""

    stack: Stack
    encoding: Encoding
    tally: Tally
    options: OLSOptions

    @staticmethod
    def suits(encoding: Encoding, options: OLSOptions) -> bool:
        """Whether each member's columns are among those of a fit to all rows, and its covariance can be stacked."""
        return (
            has_shared_columns(encoding)
            and not encoding.absorbed
            and 0 < encoding.fixed.width <= _MOST_COLUMNS
            and (options.is_plain or (not options.is_survey and stacked.suits(encoding, options)))
        )

    @staticmethod
    def most_rows(options: OLSOptions) -> float:
        return np.inf if options.is_plain else stacked.METHODS[options.covariance].most_rows

    @classmethod
    def of(
        cls, slices: Slices, design: Design, options: OLSOptions, *, extended: bool, ranges: bool
    ) -> BatchedOLS | None:
        if (found := of_slices(slices, extended=extended, ranges=ranges)) is None:
            return None
        stack, rows = found
        fits = cls(stack, design.encoding, design.tally, options)
        if not options.is_plain:
            meats = stacked.meats_of(rows, fits.solutions, stack.n, options)
            stack.covariance.update((name, each) for name, each in meats._asdict().items() if each is not None)
        return fits

    @cached_property
    def solutions(self) -> Solutions:
        return Solutions.of(self.stack, self.encoding)

    @cached_property
    def errors(self) -> StackedErrors | None:
        """The robust errors, unless they are classical."""
        if self.options.is_plain:
            return None
        meats: Any = self.stack.covariance
        return StackedErrors(Meats(**meats), self.solutions, self.stack.n, self.options, self.encoding.fixed.intercept)

    @property
    def is_whole(self) -> bool:
        return self.options.is_plain or stacked.METHODS[self.options.covariance].is_whole

    @property
    def accurate(self) -> Mask:
        is_refused = self.stack.covariance.get("is_refused")
        return self.solutions.accurate if is_refused is None else self.solutions.accurate & (is_refused == 0)

    @property
    def lacks_digits(self) -> Mask:
        return ~self.solutions.accurate & (self.stack.n > 0)

    def member(self, place: int) -> OLSFit:
        present = {text: each[place] for text, each in self.stack.levels.items()}
        design = WithoutRows(self.encoding, present, self.stack.tally(place, self.tally))
        encoding, solution = design.encoding, self.solutions.solution(place)
        design.notices += dependencies(solution, encoding)
        in_joint = np.ones(self.stack.shift.shape[1], dtype=bool)
        in_joint[int(not encoding.fixed.intercept) : -len(solution.rss)] = self.solutions.has_column[:, place]
        moments = self.stack.moments(place, np.flatnonzero(in_joint))
        estimate = ols.estimate_from(solution, moments, design)
        if self.errors and estimate.df_resid:
            estimate = replace(estimate, robust=self.errors.member(place, estimate.equations(design)))
        return OLSFit._from(design, self.options, estimate)._detached()

    def troubles(self) -> Codes:
        """A hash of each member's causes for a notice, such as a dependent column or an exact fit; zero for none."""
        solutions = self.solutions
        signs = [solutions.has_column & ~solutions.estimable, solutions.rss == 0, solutions.total_squares == 0]
        signs += [present.sum(axis=1)[None] == 1 for present in self.stack.levels.values()]
        signs += self.errors.troubles() if self.errors else []
        codes = np.zeros(len(self.stack), dtype=np.int64)
        if len(places := np.flatnonzero(np.concatenate(signs).any(axis=0))):
            null = solutions.null_space[:, :, places]
            null[0] -= inner(null, solutions.x_center[:, None, places])
            shares = np.abs(null) * solutions.lengths[:, None, places]
            signs += [
                np.isnan(self._df)[None],
                *(each.T & (each.sum(axis=1) == 1) for each in self.stack.levels.values()),
            ]
            bits = np.vstack([np.concatenate(signs)[:, places], *(shares > 1e-6 * shares.max(axis=0))])
            codes[places] = np.random.default_rng(0).integers(1, 2**48, len(bits)) @ bits
        return codes

    def estimates(self) -> tuple[Array, Array, Array, Mask]:
        solutions = self.solutions
        estimate = solutions.at_zero(solutions.coef, solutions.y_center)
        directions = solutions.directions
        if self.errors:
            variance, df = self.errors.coefficient_variances(), self.errors.meats.df
        else:
            variance = np.einsum("ijg,ijg->gi", directions, directions)[:, None]
            df = self._df[:, None, None]
        std_error = self._sigma[:, :, None] * np.sqrt(variance)
        if self.errors or not solutions.estimable.all():
            is_lost = ~solutions.estimable.T[:, None]
            std_error = np.where(is_lost, np.nan, std_error)
            estimate = np.where(is_lost.T, np.nan, estimate)
            if np.isnan(std_error).any():
                df = np.where(np.isnan(std_error), np.nan, df)
        return np.ascontiguousarray(estimate.T), np.ascontiguousarray(std_error), df, solutions.has_column.T

    def statistics(self) -> dict[str, Any]:
        solutions, intercept = self.solutions, self.encoding.fixed.intercept
        n, rank = self.stack.n[:, None], solutions.rank[:, None]
        sums = (solutions.rss.T, solutions.total_squares.T, self.stack.log_weights[:, None])
        columns = ols.statistics(n, n - rank, rank - intercept, *sums, intercept)
        if self.errors:
            statistic, df = self.errors.test_of_slopes(self._sigma)
            columns |= {"statistic": statistic, "p_value": f_p_value(statistic, columns["df"], df)}
        return columns

    def predict(
        self, reader: Reader, part: Table, places: Codes, interval: Interval, level: float
    ) -> Iterator[pl.DataFrame]:
        for new, at in self._read(reader, part, places):
            centred, means = self._fitted(new, at)
            outcomes: list[Columns] = [{"prediction": mean} for mean in means]
            if interval:
                white = self._whitened(centred, at)
                if self.errors:
                    variances, dfs = self.errors.of_predictions(white, new.rows.X.dense(), at)
                else:
                    variances, dfs = np.broadcast_arrays(inner(white, white), self._df[at], means)[:2]
                noise = noise_variance(new, 1.0) if interval == "prediction" else 0
                variances = np.where(np.isnan(means), np.nan, variances)
                outcomes = [
                    with_interval(mean, sigma * np.sqrt(variance), sigma * np.sqrt(variance + noise), df, level)
                    for mean, sigma, variance, df in zip(means, self._sigma[at].T, variances, dfs, strict=True)
                ]
            yield self._framed(new, outcomes).hstack([new.status.series()])

    def augment(self, reader: Reader, part: Table, places: Codes) -> Iterator[pl.DataFrame]:
        solutions = self.solutions
        for new, at in self._read(reader, part, places):
            rows = new.rows
            centred, means = self._fitted(new, at)
            outcomes: list[Columns] = [{"fitted": mean} for mean in means]
            if rows.responses:
                weights = 1.0 if rows.weights is None else rows.weights
                white = self._whitened(centred, at)
                with np.errstate(invalid="ignore"):
                    y = rows.joint.vectors[: rows.responses] - solutions.y_center[:, at]
                    residuals = to_float(y - inner(centred[:, None], solutions.coef[:, :, at]))
                for k, (residual, sigma) in enumerate(zip(residuals, self._sigma[at].T, strict=True)):
                    residual = np.where(np.isfinite(residual) & ~np.isnan(means[k]), residual, np.nan)
                    leverage = np.where(new.complete & ~np.isnan(residual), weights * inner(white, white), np.nan)
                    more = standardised(leverage, residual * np.sqrt(weights), sigma, 1)
                    more["cooks_d"] /= solutions.rank[at]
                    outcomes[k] = {**outcomes[k], "residual": residual, **more}
            yield self._framed(new, outcomes)

    @cached_property
    def _df(self) -> Array:
        df = self.stack.n - self.solutions.rank
        return np.where((df > 0) & self.solutions.accurate, df, np.nan)

    @cached_property
    def _sigma(self) -> Array:
        return np.sqrt(self.solutions.rss / self._df).T

    def _read(self, reader: Reader, part: Table, places: Codes) -> Iterator[tuple[NewRows, Codes]]:
        """Batches with the place of each row's member, whose levels and ranges say what is new to it."""
        tally, low, high = self.tally, self.stack.low, self.stack.high
        if low is not None:
            tally = replace(tally, low=tally.low - np.inf, high=tally.high + np.inf)
        columns = {
            name: self.encoding.numbers(name, part.columns[name], part.place) for name in filter(None, reader.measured)
        }
        for new in read_new(with_factor_codes(reader), part, tally, isinstance(self.stack.gram, DoubleDouble)):
            at = places[new.rows.position - part.start]
            is_known = np.ones(len(new.rows), dtype=bool)
            for text, present in self.stack.levels.items():
                is_unseen = ~present[at, new.rows.groups[text]]
                new.mark(is_unseen, f"unseen level of {text}")
                is_known &= ~is_unseen
            if not is_known.all():
                known: Any = np.flatnonzero(is_known)
                new = NewRows(new.rows.view(known), new.where[known], new.complete[known], new.status)
            rows = new.rows.position - part.start
            at = places[rows]
            for name, values in columns.items():
                if low is not None and high is not None:
                    x, j = values[rows], tally.columns.index(name)
                    outside = (x < low[j, at]) | (x > high[j, at])
                    new.mark(outside & new.status.ok_rows()[new.where], f"extrapolation in {name}")
            yield new, at

    def _fitted(self, new: NewRows, at: Codes) -> tuple[Real, Array]:
        """The columns less their members' centres, and a vector of predictions per response."""
        solutions, layout = self.solutions, self.encoding.fixed
        X = dense_columns(new.rows)[int(not layout.intercept) :][: layout.width]
        centred = X - solutions.x_center[:, at]
        offset = 0.0 if new.rows.offset is None else new.rows.offset
        means = to_float(inner(centred[:, None], solutions.coef[:, :, at]) + solutions.y_center[:, at]) + offset
        lost = (solutions.has_column != solutions.estimable).any(axis=0)[at]
        if lost.any():
            null = solutions.null_space[:, :, at[lost]]
            lengths = solutions.lengths[:, at[lost]]
            sizes = np.abs(to_float(X)[:, lost]), lengths, rounding_in_a_row(self.encoding, lengths.T).T
            in_row, in_fit, rounding = (inner(each[:, None], np.abs(null)).T for each in sizes)
            departure = np.abs(to_float(inner(centred[:, None, lost], null))).T - rounding
            lost[lost.copy()] = ~obeys(departure, in_row, in_fit)
            new.mark(lost, "not estimable")
            means[:, lost] = np.nan
        return centred, means

    def _whitened(self, centred: Real, at: Codes) -> Array:
        """Each row in its member's orthonormal basis, where its squared length is x'(X'WX)⁻¹x."""
        r_inverse = self.solutions.r_inverse
        return np.array([to_float(inner(centred, r_inverse[:, j][:, at])) for j in range(len(centred))])

    def _framed(self, new: NewRows, outcomes: list[Columns]) -> pl.DataFrame:
        columns = side_by_side(outcomes, self.encoding.responses)
        return frame({name: new.for_every_row(x) for name, x in columns.items()})
