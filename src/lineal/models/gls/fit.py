"""The result of generalised least squares."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.assumptions import Assumptions
from lineal.fit.prediction import Columns, Interval, with_interval
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame
from lineal.formula.residual_terms import CLOCK
from lineal.formula.terms import has_random_term, has_residual_term
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.robust import RobustCovariance
from lineal.lazy import cached_property
from lineal.models.gls import estimate as gls
from lineal.models.gls.clustered import ClusterRobustFit, Solved
from lineal.models.gls.conditional import Conditional, with_residual
from lineal.models.gls.estimate import GLSEstimate
from lineal.models.gls.history import History, normalised, normalised_by_position, usable
from lineal.models.gls.intervals import profile_limits, wald_limits
from lineal.models.gls.observations import Observations
from lineal.models.gls.options import GLSOptions
from lineal.models.gls.tables import ResidualMatrices, entries_at
from lineal.models.mixed.variances import values_of, variance_table
from lineal.numerics.arrays import Array
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.runtime import serial
from lineal.schema import TRANSIENT
from lineal.sources.opening import Data
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot

_STRUCTURES = {"us": "unstructured", "cs": "compound-symmetric", "toep": "Toeplitz", "ar1": "AR(1)"}
_WIDEST_MATRIX = 12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLSFit(ClusterRobustFit, model="gls"):
    """A linear model whose residuals are correlated, or have unequal variances."""

    title = "Generalised least squares"
    description = "The residuals' variances and correlations are estimated with the coefficients, and weigh the rows."
    takes = frozenset({"residual"})

    options: GLSOptions
    estimate: GLSEstimate
    _history: History | None = field(default=None, metadata=TRANSIENT)  # The rows on which predictions are conditional.
    _normalised: Array | None = field(default=None, metadata=TRANSIENT)  # By position, for the source being read.

    _estimate = staticmethod(gls.fit)

    def glance(self) -> pl.DataFrame:
        """One row with the likelihood, AIC and BIC. `sigma` is the residual SD at the first time or level.

        Examples
        --------
        >>> fit = lineal.gls("body_mass_g ~ species", "examples/penguins.csv", variance_by="species")
        >>> fit.glance()["sigma"].round().item()
        459.0
        """
        return frame(self._statistics())

    def variances(self, interval: Literal["wald", "profile"] | None = None, level: float = 0.95) -> pl.DataFrame:
        """A row for each parameter of the covariance.

        Parameters
        ----------
        interval : {"wald", "profile"}, optional
            Adds bounds for `sd_or_correlation`, from the curvature of the likelihood, or from its profile.
        level : float
            The intervals' confidence.

        Examples
        --------
        >>> fit = lineal.gls("body_mass_g ~ species", "examples/penguins.csv", variance_by="species")
        >>> fit.variances()["sd_or_correlation"].round().to_list()
        [459.0, 384.0, 504.0]
        """
        if interval not in (None, "wald", "profile"):
            raise LinealError(
                f"With correlated or unequal residuals, interval must be 'wald', 'profile' or None; got {interval!r}."
            )
        estimate, power = self.estimate, str(self.options.variance_power)
        entries = partial(entries_at, estimate.structure, self.encoding, power)
        rows, limits = entries(estimate.theta), None
        if interval == "wald":
            limits = wald_limits(estimate, lambda x: values_of(entries(x)), np.array([x.kind for x in rows]), level)
        elif interval == "profile":
            problem = gls.Problem(self.require_design("A profile of the likelihood"), self.options)
            limits = profile_limits(problem.likelihood(estimate.shift), estimate.theta, entries, level)
        return variance_table(rows, limits)

    def covariance(self, level: float = 0.95, wide: bool = False) -> pl.DataFrame:
        """The residuals' covariance at each pair of times, with an interval. For the coefficients', see `vcov`.

        Parameters
        ----------
        level : float
            The intervals' confidence.
        wide : bool
            Gives the matrix, with a row and a column for each time and no intervals.

        Examples
        --------
        >>> rows = {"id": [1, 2, 3, 4, 5] * 2, "visit": [1] * 5 + [2] * 5, "y": [3, 5, 4, 8, 6, 4, 7, 4, 9, 9]}
        >>> table = lineal.gls("y ~ visit + us(visit | id)", rows).covariance(wide=True)
        """
        if wide:
            return self._matrices.wide(as_correlation=False)
        return self._matrices.long(as_correlation=False, level=level)

    def correlation(self, level: float = 0.95, wide: bool = False) -> pl.DataFrame:
        """The residuals' correlation at each pair of times, with an interval.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.
        wide : bool, default False
            Gives the matrix, with a row and a column for each time and no intervals.

        Examples
        --------
        >>> rows = {"id": [1, 2, 3, 4, 5] * 2, "visit": [1] * 5 + [2] * 5, "y": [3, 5, 4, 8, 6, 4, 7, 4, 9, 9]}
        >>> table = lineal.gls("y ~ visit + us(visit | id)", rows).correlation(level=0.9)
        """
        if wide:
            return self._matrices.wide(as_correlation=True)
        return self._matrices.long(as_correlation=True, level=level)

    def predict(
        self, data: Data = None, interval: Interval = None, level: float = 0.95, *, history: Data = None, **more: Any
    ) -> Any:
        """`prediction` and `status` for each row; with an `interval` also `std_error`, `lower` and `upper`.

        Parameters
        ----------
        data : table, optional
            The rows to predict; by default those of the fit.
        interval : {"confidence", "prediction"}, optional
            For the mean, or for a new response.
        level : float
            The interval's confidence.
        history : table, optional
            Rows with responses, such as a subject's earlier visits. Each prediction is then conditional on the rows
            of its group there. The groups need not have been in the fit.
        **more
            `scale`, as for any fit.

        Examples
        --------
        >>> rows = {"id": [1, 2, 3, 4, 5] * 2, "visit": [1] * 5 + [2] * 5, "y": [3, 5, 4, 8, 6, 4, 7, 4, 9, 9]}
        >>> fit = lineal.gls("y ~ visit + us(visit | id)", rows)
        >>> table = fit.predict({"id": [6], "visit": [2]}, history={"id": [6], "visit": [1], "y": [7]})
        """
        fit = self
        if history is not None:  # The held-out errors of a calibration were those without a history.
            fit = replace(self, _history=History.of(self, self._source(history, "history")), calibration=None)
        return super(GLSFit, fit).predict(data, interval, level, **more)

    def summary(self) -> Summary:
        structure, variances = self.estimate.structure, self.variances()
        sections = [Section("Variances", variances)]
        if structure.kind == "us" and 2 < structure.times <= _WIDEST_MATRIX:
            labels, values = self._matrices.labels, self._matrices.values(self.estimate.theta, True)[0]
            times = {"time": [f"({k}) {label}" for k, label in enumerate(labels, 1)]}
            matrix = frame(times | {f"({k})": column for k, column in enumerate(values, 1)})
            sections = [Section("Variances", self._without_matrix(variances))]
            sections.append(Section("Residual correlations", matrix))
        facts = [f"{_STRUCTURES[structure.kind]} residuals"] if structure.kind else []
        return self._summary_with(self._groupings, facts, sections)

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        has_part = "variance_by" in options or "variance_power" in options or has_residual_term(formula)
        return has_part and not has_random_term(formula)

    @property
    def _robust(self) -> RobustCovariance | None:
        return self.estimate.robust

    @property
    def _solved(self) -> Solved:
        return self.estimate.solved

    @property
    def _residual_parts(self) -> set[tuple[str, ...]]:
        """A structure holds those that are special cases of it."""
        structure = self.estimate.structure
        kind, time, group = structure.kind, str(structure.time), str(structure.group)
        held = {"us": ["us", "toep", "cs", "ar1"], "toep": ["toep", "cs"]}.get(kind, [kind] if kind else [])
        if kind == "toep":
            values = self.encoding.levels[time].values
            if not values.dtype.is_numeric() or np.ptp(np.diff(values.to_numpy())) < 1e-9:  # Evenly spaced times.
                held.append("ar1")
        parts: set[tuple[str, ...]] = {("residual", each, "" if each == "cs" else time, group) for each in held}
        if structure.variance_by:
            parts.add(("residual", "variance_by", structure.variance_by))
        if kind == "us":
            parts.add(("residual", "variance_by", time))
        powers = (self.options.variance_power, time if ("residual", "variance_by", time) in parts else None)
        return parts | {("residual", "variance_power", str(each)) for each in powers if each is not None}

    @property
    def _assumptions(self) -> Assumptions:
        structure = self.estimate.structure
        richer = "us(time | group)" if structure.group else "lags of the response"
        return Assumptions(
            advice={
                "unequal variance": "Model it with variance_by= or variance_power=, or use cluster=.",
                "autocorrelation": f"Try {richer if structure.kind else 'a residual term such as ar1(time | group)'}, "
                "and compare the AICs.",
            },
            series=structure.group,
            time=structure.time,
        )

    def _checked(self, new: NewRows) -> Columns:
        columns = self._augment(new)
        structure = self.estimate.structure
        variance = structure.residual_variance(self.estimate.theta, structure.observe(new.rows))
        return {**columns, "weight": 1 / variance, "normal_residual": columns["std_residual"]}

    def _for_rows_of(self, source: Source) -> Self:
        """A normalised residual depends on the other rows of its group, which any batch may hold."""
        fit = self._detached()
        if any(name not in source.names for node in self.encoding.formula.responses for name in node.columns):
            return fit
        return replace(fit, _normalised=normalised_by_position(fit, source))

    def _refitted(self, options: GLSOptions) -> Self:
        design = self.require_design(f"Fitting again by {'REML' if options.reml else 'maximum likelihood'}")
        spec = replace(self._spec, options=options)
        return cast(Self, spec.requiring(*design.request.also).fit(design.source, design.run))

    def _plots(self) -> list[Plot]:
        from lineal.models.gls.plots import plots_of

        return plots_of(self)

    def _table_rows(self) -> dict[str, float | None]:
        return self._rows_for(self._without_matrix(self.variances()), self._groupings)

    def _without_matrix(self, variances: pl.DataFrame) -> pl.DataFrame:
        """Without the correlations of `us`, which are too many for a row each."""
        pairs, is_unstructured = variances["group", "other_term"].rows(), self.estimate.structure.kind == "us"
        is_shown = [not is_unstructured or group != "Residual" or other is None for group, other in pairs]
        return serial.rows_at(variances, np.flatnonzero(is_shown))

    @property
    def _groupings(self) -> list[str]:
        structure = self.estimate.structure
        return list(dict.fromkeys(filter(None, (structure.group, *structure.groupings))))

    @property
    def _matrices(self) -> ResidualMatrices:
        if not self.estimate.structure.kind:
            raise LinealError("This model has no residual term, so its residuals are uncorrelated. See variances().")
        return ResidualMatrices(self.estimate, self.encoding, str(self.options.variance_power))

    @cached_property
    def _unadjusted(self) -> Coefficients:
        return self.estimate.solved.coefficients

    def _statistics(self, **own: float) -> dict[str, Any]:
        entries = entries_at(self.estimate.structure, self.encoding, "", self.estimate.theta)
        return super()._statistics(sigma=next(x.sd_or_correlation for x in entries if x.group == "Residual"), **own)

    @property
    def _is_conditional(self) -> bool:
        return self._history is not None

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        """What only the covariance needs is read for residuals, intervals and histories, where the source has it."""
        is_needed = responses or weights or self._history is not None
        reader = super()._reader(source, responses=responses, weights=is_needed)
        clock = self.encoding.clock
        if self._history:
            require_columns([x for node in (*reader.groups, *filter(None, [clock])) for x in node.columns], source)
        groups = [
            node
            for node in reader.groups
            if node.text in self._groupings_read or (is_needed and all(name in source.names for name in node.columns))
        ]
        numbers = reader.numbers
        if clock and is_needed and all(name in source.names for name in clock.columns):
            numbers = {**numbers, CLOCK: clock}
        return replace(reader, groups=groups, numbers=numbers, levels=self._history.levels if self._history else {})

    @property
    def _groupings_read(self) -> tuple[str, ...]:
        """The random groupings whose effects predictions include."""
        return ()

    def _conditional(self, rows: Observations) -> Conditional:
        estimate, history = self.estimate, self._history
        known = history.rows if history else None
        return (history or estimate).knowledge.conditional(estimate.structure, rows, known, self._groupings_read)

    def _from_theta(self, rows: Observations, found: Conditional, has_noise: bool) -> Array:
        """The variance that the error of θ gives to each prediction, and to its conditional variance."""
        estimate, history = self.estimate, self._history
        rows, known = with_residual(rows, estimate.shift), history.residuals if history else None
        mean, variance = found.columns @ np.append(-estimate.shift, 1), found.of_effects + has_noise * found.noise
        total = np.zeros((2, len(mean)))
        for each in (history or estimate).nearby:
            there = each.conditional(estimate.structure, rows, known, self._groupings_read)
            if history or self._groupings_read:
                total[0] += np.square((there.columns[:, 0] - mean) / each.step)
            total[1] += np.square((there.of_effects + has_noise * there.noise - variance) / each.step)
        return np.nan_to_num(total)

    def _fitted(self, new: NewRows) -> list[Array]:
        (mean,) = super()._fitted(new)
        estimate = self.estimate
        if not self._history and not self._groupings_read:
            return [mean]
        structure = estimate.structure
        rows = structure.observe(new.rows, with_response=False)
        names = list(self._groupings_read)
        if self._history and structure.group and structure.group not in names:
            names.append(structure.group)
        for name in names:
            new.mark(new.rows.groups[name] < 0, f"no history for {name}" if self._history else f"new group of {name}")
        left = self._conditional(rows).columns
        explained = rows.columns[:, -left.shape[1] :] - left
        return [mean + structure.scale * explained @ np.append(-estimate.shift, 1)]

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        (mean,) = self._fitted(new)
        if interval is None:
            return {"prediction": mean}
        estimate, structure = self.estimate, self.estimate.structure
        rows = structure.observe(new.rows, with_response=False)
        found = self._conditional(rows)
        has_noise = interval == "prediction"
        fixed = found.columns[:, :-1] @ estimate.root
        between, within = np.square(fixed @ self._inflation).sum(axis=1), found.of_effects
        df = self.coefficients[0].least_df if self._robust else estimate.small_sample.df(fixed)
        noise = found.noise if has_noise else 0.0
        if has_noise:
            new.mark(np.isnan(found.noise), "no variance for the interval")
        if has_noise or self._history or self._groupings_read:
            # As Prasad and Rao showed, θ's error counts twice: in the prediction, and as a bias of its variance.
            of_prediction, of_variance = self._from_theta(rows, found, has_noise)
            within = within + 2 * of_prediction
            denominator = between**2 / np.nan_to_num(df, nan=np.inf) + of_variance / 2  # Of Welch's formula.
            df = np.maximum((between + within + noise) ** 2 / np.where(denominator > 0, denominator, np.nan), 1)
        std_error, total = structure.scale * np.sqrt([between + within, between + within + noise])
        std_error = np.where(np.isfinite(mean), std_error, np.nan)
        return with_interval(mean, std_error, total, np.nan_to_num(df, nan=1e9), level)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        """`std_residual` is the normalised residual. Without `_for_rows_of`, groups are as this batch has them."""
        if self._normalised is not None:
            return {"std_residual": self._normalised.take(new.rows.position, mode="clip")}
        return {"std_residual": normalised(self.estimate, usable(self.estimate, new, True), len(residual))}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs what the copy made for one call has read of other rows. A user's own fit has none of it."""
        read = {name: each for name in ("_history", "_normalised") if (each := getattr(self, name)) is not None}
        return (*super().__reduce__(), read or None)
