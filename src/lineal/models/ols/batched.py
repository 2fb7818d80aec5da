"""Tables and predictions for many least-squares fits at once, from their stacked moments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.fit.prediction import Columns, Interval, noise_variance, side_by_side, with_interval
from lineal.fit.tables import frame
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import reads
from lineal.inference.coefficients import obeys, wald_table
from lineal.inference.influence import standardised
from lineal.lazy import cached_property
from lineal.models.ols import estimate as ols
from lineal.models.ols.estimate import OLSEstimate, OLSOptions
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.rows.new_rows import NewRows, read_new
from lineal.rows.reader import Reader
from lineal.rows.tally import Tally
from lineal.solvers.least_squares import dependencies
from lineal.solvers.stacked import Solutions, Stack
from lineal.sources.source import Table

_MOST_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class BatchedOLS:
    """Least squares for every group or window at once. It meets the protocol `grouped.batched.BatchedFits`.

    Each member's X'WX lies in the `stack`. `members` and `codes` are arrays of places in it.
    """

    stack: Stack
    encoding: Encoding
    tally: Tally

    @staticmethod
    def suits(encoding: Encoding, options: OLSOptions) -> bool:
        """Whether each member's fit is plain least squares, on the columns that a fit to all rows would have."""
        return (
            options.is_plain
            and not (encoding.absorbed or encoding.formula.random or encoding.functions)
            and all(each.is_monomial for each in encoding.learned.values())
            and 0 < encoding.fixed.width <= _MOST_COLUMNS
        )

    @cached_property
    def solutions(self) -> Solutions:
        return Solutions.of(self.stack, self.encoding)

    @property
    def accurate(self) -> Mask:
        return self.solutions.accurate

    def member(self, k: int) -> tuple[OLSEstimate, list[str]]:
        estimate = OLSEstimate(self.solutions.solution(k), self.stack.moments(k))
        return estimate, self._notices_of(k)

    def notices(self, members: Codes) -> dict[int, list[str]]:
        """Of those members that have any, beyond what their tallies say."""
        return {k: self._notices_of(k) for k in members[np.isnan(self._df(members))].tolist()}

    def _notices_of(self, k: int) -> list[str]:
        if self.stack.n[k] > self.solutions.rank[k]:
            return []
        return [*dependencies(self.solutions.solution(k), self.encoding), ols.SATURATED]

    def tidy(self, members: Codes, level: float) -> tuple[Codes, pl.DataFrame]:
        """The members' coefficient tables as one, and the member that each of its rows belongs to."""
        solutions = self.solutions
        names = self.encoding.fixed.names
        estimate, root = solutions.coef[members], solutions.r_inverse[members]
        if self.encoding.fixed.intercept:
            for values in (estimate, root):
                values[:, 0] -= np.einsum("gi,gij->gj", solutions.x_center[members], values)
            estimate[:, 0] += solutions.y_center[members]
        estimate[np.arange(len(names)) >= solutions.rank[members, None]] = np.nan
        std_error = self._sigma(members)[:, :, None] * np.sqrt(np.einsum("gij,gij->gi", root, root))[:, None]
        table = wald_table(estimate.transpose(0, 2, 1), std_error, self._df(members)[:, None, None], level)
        return self._flattened(members, table, {"term": names})

    def glance(self, members: Codes) -> tuple[Codes, pl.DataFrame]:
        solutions = self.solutions
        layout = self.encoding.fixed
        n, rank = self.stack.n[members, None], solutions.rank[members, None]
        sums = (solutions.rss[members], solutions.total_squares[members], self.stack.log_weights[members, None])
        table = ols.statistics(n, n - rank, rank - layout.intercept, *sums, layout.intercept)
        return self._flattened(members, table, {})

    def predict(
        self, reader: Reader, part: Table, codes: Codes, interval: Interval, level: float
    ) -> Iterator[pl.DataFrame]:
        for new, members in self._read(reader, part, codes):
            centred, means = self._fitted(new, members)
            outcomes: list[Columns] = [{"prediction": mean} for mean in means]
            if interval:
                variance = self._unit_variance(centred, members)
                noise = noise_variance(new, 1.0) if interval == "prediction" else 0
                df = self._df(members)
                outcomes = [
                    with_interval(mean, sigma * np.sqrt(variance), sigma * np.sqrt(variance + noise), df, level)
                    for mean, sigma in zip(means, self._sigma(members).T, strict=True)
                ]
            yield self._framed(new, outcomes).with_columns(new.status.series())

    def augment(self, reader: Reader, part: Table, codes: Codes) -> Iterator[pl.DataFrame]:
        for new, members in self._read(reader, part, codes):
            rows, (centred, means) = new.rows, self._fitted(new, members)
            outcomes: list[Columns] = [{"fitted": mean} for mean in means]
            if rows.responses:
                weights = 1.0 if rows.weights is None else rows.weights
                has_fit = new.complete & ~np.isnan(means[0])
                leverage = np.where(has_fit, weights * self._unit_variance(centred, members), np.nan)
                residuals = rows.y - self.solutions.y_center[members].T - self._centred_fit(centred, members)
                for k, (residual, sigma) in enumerate(zip(residuals, self._sigma(members).T, strict=True)):
                    residual = np.where(np.isfinite(residual) & ~np.isnan(means[k]), residual, np.nan)
                    more = standardised(leverage, residual * np.sqrt(weights), sigma, centred.shape[1])
                    outcomes[k] = {**outcomes[k], "residual": residual, **more}
            yield self._framed(new, outcomes)

    def _df(self, members: Codes) -> Array:
        df = self.stack.n[members] - self.solutions.rank[members]
        return np.where(df > 0, df, np.nan)

    def _sigma(self, members: Codes) -> Array:
        return np.sqrt(self.solutions.rss[members] / self._df(members)[:, None])

    def _flattened(
        self, members: Codes, table: dict[str, Any], inner: dict[str, list[str]]
    ) -> tuple[Codes, pl.DataFrame]:
        """A long table from arrays whose axes are the member, the response and then each of `inner`."""
        axes = {"response": self.encoding.responses, **inner}
        shape = (len(members), *map(len, axes.values()))
        places = [np.broadcast_to(each, shape).ravel() for each in np.indices(shape, sparse=True)]
        labels = {
            name: pl.Series(texts).gather(place)
            for (name, texts), place in zip(axes.items(), places[1:], strict=True)
            if name in inner or len(texts) > 1
        }
        return members[places[0]], frame(labels | {n: np.broadcast_to(x, shape).ravel() for n, x in table.items()})

    def _read(self, reader: Reader, part: Table, codes: Codes) -> Iterator[tuple[NewRows, Codes]]:
        """Batches with each row's member, whose ranges say what is an extrapolation."""
        tally, low, high = self.tally, self.stack.low, self.stack.high
        if low is not None:
            tally = replace(tally, low=tally.low - np.inf, high=tally.high + np.inf)
        measured = {name for node in self.encoding.numerics for name, role in reads(node) if role == "number"}
        columns = {n: self.encoding.numbers(n, part.columns[n], part.place) for n in measured}
        for new in read_new(reader, part, tally, False):
            rows = new.rows.position - part.start
            members = codes[rows]
            if low is not None and high is not None:
                for name in filter(measured.__contains__, reader.stacked):
                    x, j = columns[name][rows], tally.columns.index(name)
                    outside = (x < low[j, members]) | (x > high[j, members])
                    new.mark(outside & (new.status.codes[new.where] == 0), f"extrapolation in {name}")
            yield new, members

    def _fitted(self, new: NewRows, codes: Codes) -> tuple[Array, Array]:
        """The rows less their members' shifts, and a vector of predictions per response."""
        centred = new.rows.X.dense() - self.solutions.x_center[codes]
        offset = 0.0 if new.rows.offset is None else new.rows.offset
        means = self._centred_fit(centred, codes) + self.solutions.y_center[codes].T + offset
        lost = self.solutions.rank[codes] < centred.shape[1]
        if lost.any():
            null, rows = self.solutions.null_space[codes[lost]], centred[lost]
            sizes = np.abs(rows + self.solutions.x_center[codes[lost]]), self.solutions.lengths[codes[lost]]
            in_row, in_fit = (np.einsum("ij,ijk->ik", each, np.abs(null)) for each in sizes)
            lost[lost.copy()] = ~obeys(np.abs(np.einsum("ij,ijk->ik", rows, null)), in_row, in_fit)
            new.mark(lost, "not estimable")
            means[:, lost] = np.nan
        return centred, means

    def _centred_fit(self, centred: Array, codes: Codes) -> Array:
        return np.einsum("ij,ijr->ri", centred, self.solutions.coef[codes])

    def _unit_variance(self, centred: Array, codes: Codes) -> Array:
        """x'(X'WX)⁻¹x for each row x and its member's X."""
        r_inverse = self.solutions.r_inverse
        variance = np.zeros(len(codes))
        for j in range(centred.shape[1]):
            variance += np.einsum("ij,ij->i", centred[:, : j + 1], r_inverse[codes, : j + 1, j]) ** 2
        return variance

    def _framed(self, new: NewRows, outcomes: list[Columns]) -> pl.DataFrame:
        return frame(
            {name: new.for_every_row(x) for name, x in side_by_side(outcomes, self.encoding.responses).items()}
        )
