"""The slopes, marginal means and contrasts of a fit with coefficients, on the scale that is asked for."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, warn_of
from lineal.fit.base import Fit
from lineal.fit.tables import result, stacked
from lineal.formula.scales import peeled
from lineal.inference import contrasts, margins
from lineal.inference.averages import Averages, Predictors
from lineal.inference.comparisons import Comparison, Custom
from lineal.inference.contrasts import Ratio
from lineal.inference.linked_averages import LinkedAverages, Undoing
from lineal.inference.margins import At, Margins, Names, Over, Scale
from lineal.inference.multiplicity import Adjust, adjusted, adjustment_note
from lineal.inference.wald import Wald
from lineal.numerics.distributions import check_level
from lineal.options import argument
from lineal.rows.request import run_of
from lineal.solvers.links import Link
from lineal.sources.opening import Data
from lineal.sources.source import set_aside


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MarginalFit(Fit):
    """The part of `LinearFit` that averages predictions."""

    outcome: ClassVar[str] = "response"  # The name of the column that tells the outcomes apart.

    @property
    def labels(self) -> Sequence[str | float]:
        """One per outcome."""
        return list(self.encoding.responses)  # Other fits may share the encoding.

    @abstractmethod
    def wald(self, outcome: int = 0, *, tested: bool = False) -> Wald:
        """What tests contrasts of an outcome's coefficients."""

    def slopes(
        self,
        variables: Names = None,
        by: Names = None,
        *,
        at: At = None,
        level: float = 0.95,
        scale: Scale = "response",
        data: Data = None,
    ) -> pl.DataFrame:
        """Average marginal effects, through any interactions and bases; for a factor, each level less its baseline.

        Parameters
        ----------
        variables : str or list of str, optional
            The columns to take slopes in. By default, all.
        by : str or list of str, optional
            Average within each group of these columns.
        at : mapping, optional
            A value, or a list of values, that some columns are first set to in every row.
        level : float
            Of the intervals.
        scale : {"response", "link", "original"}
            "original" gives the slopes of the prediction with the response's `log` or `sqrt` undone.
        data : table or path, optional
            The rows to average over. By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ species*bill_depth_mm", "examples/penguins.csv")
        >>> fit.slopes("bill_depth_mm", by="species")["estimate"].round().to_list()
        [217.0, 205.0, 369.0]
        """
        averages = self._averages(data, "slopes")
        table = self._slopes(averages, lambda each: margins.slopes(each, self.tally, variables, by, at), level, scale)
        return result(table, self._scale_notes(scale))

    def _slopes(
        self, averages: Averages, find: Callable[[Averages], Margins], level: float, scale: Scale
    ) -> pl.DataFrame:
        self._require_no_absorbed(scale)
        return self._margins(self._on_scale(averages, scale, lambda each, _: find(each)), level)

    def means(
        self,
        factors: Names = None,
        by: Names = None,
        *,
        at: At = None,
        over: Over = "balanced",
        level: float = 0.95,
        scale: Scale = "response",
        data: Data = None,
    ) -> pl.DataFrame:
        """The predicted mean at each level of `factors`.

        Parameters
        ----------
        factors, by : str or list of str, optional
            Predictors. A number with at most 10 values gets a row for each, and any other is held at its mean.
        at : mapping, optional
            A value, or a list of values, for some columns.
        over : {"balanced", "rows"}
            Weigh the other factors' levels equally and hold numbers at their means, or average over the rows.
        level : float
            Of the intervals.
        scale : {"response", "link", "original"}
            "original" undoes the response's `log` or `sqrt`. After a logarithm, that gives geometric means.
        data : table or path, optional
            The rows to average over. By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.ols("log(body_mass_g) ~ species + sex", "examples/penguins.csv")
        >>> fit.means("sex", scale="original")["sex"].to_list()
        ['female', 'male']
        """
        if self.encoding.absorbed:
            raise LinealError("Marginal means would lack the absorbed effects. Use contrasts() for their differences.")
        averages = self._averages(data, "means")
        grid = margins.Grid.of(averages, factors, by, at, over)
        found = self._on_scale(averages, scale, lambda each, _: margins.means(each, grid))
        return result(self._margins(found, level), self._scale_notes(scale))

    def contrasts(
        self,
        factors: Names,
        by: Names = None,
        *,
        against: Any = None,
        custom: Custom = None,
        trend: bool = False,
        interaction: bool = False,
        slope: str | None = None,
        ratio: Ratio = None,
        at: At = None,
        over: Over = "balanced",
        adjust: Adjust | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        data: Data = None,
    ) -> pl.DataFrame:
        """Comparisons of `means`; by default each less each later one, adjusted for their number.

        Parameters
        ----------
        factors : str or list of str
            The predictors whose levels, or combinations of levels, are compared.
        by : str or list of str, optional
            Compare within each level of these.
        against : level, optional
            Compare each level with this control. For several factors, a mapping from each to its control.
        custom : mapping, optional
            Your own contrasts, as `{"name": {level: weight}}`. A level that is left out has a weight of zero.
        trend : bool
            Give the linear, quadratic and higher polynomial contrasts.
        interaction : bool
            Give differences of differences: every product of one contrast of each factor.
        slope : str, optional
            Compare the slopes in this column, in place of the means.
        ratio : bool or "odds", optional
            Give ratios of the means, or of their odds. It is the default where `scale="original"` undoes a transform.
        adjust : {"tukey", "dunnett", "holm", "bonferroni", "none"}, optional
            By default Tukey's method for pairs, Dunnett's with a control, and none for the others.
        at, over, level, scale, data
            As in `means`.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ species*sex", "examples/penguins.csv")
        >>> fit.contrasts("species", against="Adelie")["contrast"].to_list()
        ['Chinstrap - Adelie', 'Gentoo - Adelie']
        """
        flags = argument("trend", trend, bool), argument("interaction", interaction, bool)
        comparison = Comparison(against, custom, *flags)
        adjust = comparison.adjustment(argument("adjust", adjust, Adjust | None))
        ratio = argument("ratio", ratio, Ratio)
        averages = self._averages(data, "contrasts")
        grid = margins.Grid.of(averages, factors, by, at, over)
        if slope is None:
            if ratio is None:
                ratio = any(isinstance(self._link_to(scale, k), Undoing) for k in range(len(self.labels)))
            found = self._on_scale(
                averages, scale, lambda each, wald: contrasts.of_means(each, grid, comparison, ratio, wald), bool(ratio)
            )
        else:
            if ratio:
                raise LinealError("Slopes are compared by their differences. For a ratio, use test('a / b').")
            self._require_no_absorbed(scale)
            name = averages.predictors.column(slope)
            found = self._on_scale(
                averages, scale, lambda each, _: contrasts.of_slopes(each, grid, comparison, name, self.tally)
            )
        return result(self._margins(found, level, adjust), self._scale_notes(scale))

    def _averages(self, data: Data, purpose: str) -> Averages:
        source = self._source(data, purpose)
        reader = self._reader(source, responses=True, weights=True)
        may_nest = bool(np.isnan(self.wald().coefficients.estimate).any())
        return Averages(Predictors(self.encoding), reader, source, run_of(self.options), may_nest)

    @property
    def _link(self) -> Link | None:
        """What leads from the linear predictor to the mean of the response, if they differ."""
        return None

    def _link_to(self, scale: Scale, outcome: int) -> Link | None:
        """What leads from an outcome's linear predictor to this scale, if they differ."""
        if argument("scale", scale, Scale) != "original":
            return self._link if scale == "response" else None
        responses = self.encoding.formula.responses
        undoing = Undoing.of(responses[outcome % len(responses)])
        if undoing and self._link:
            raise LinealError("scale='original' cannot undo both a link and a transform of the response.")
        return undoing or self._link

    def _require_no_absorbed(self, scale: Scale) -> None:
        for k in range(len(self.labels)):
            if self.encoding.absorbed and (link := self._link_to(scale, k)):
                raise LinealError(contrasts.absorbed_effects(link))

    def _on_scale(
        self, averages: Averages, scale: Scale, find: Callable[[Averages, Wald], Margins], is_curved: bool = False
    ) -> list[Margins]:
        """What `find` gives for each outcome. Where it is linear in the coefficients, one answer serves them all."""
        links = [self._link_to(scale, k) for k in range(len(self.labels))]
        if not is_curved and not any(links):
            return [find(averages, self.wald())] * len(links)
        found = []
        for k, link in enumerate(links):
            wald, width = self.wald(k), self.encoding.fixed.width
            found.append(
                find(LinkedAverages.of(averages, link, wald.estimate(np.eye(width))) if link else averages, wald)
            )
        return found

    def _scale_notes(self, scale: Scale) -> list[str]:
        notes = ["The random effects are at zero."] if self.encoding.formula.random else []
        if self._link:
            on_link = f"Results are on the {self._link.name.replace('_', ' ')} scale of the link."
            return [
                *notes,
                on_link if scale == "link" else "Results are for the response's mean, not the link's scale.",
            ]
        for node in self.encoding.formula.responses:
            if scale == "original" and (undoing := Undoing.of(node)):
                notes.append(undoing.note(node.text, of_means=not self.quantiles))
            elif (inner := list(peeled(node))[-1][0]).text != node.text:
                notes.append(f"Results are on the scale of {node.text}, not of {inner.text}.")
        return notes

    def _margins(self, found: Sequence[Margins], level: float, adjust: Adjust = "none") -> pl.DataFrame:
        check_level(level)
        first = found[0]
        valid = [self.wald().estimable(each.contrasts[:, :-1]) for each in found]
        if not valid[0].all():
            lost = counted(int((~valid[0]).sum()), "row")
            warn_of(
                [f"The fitted rows do not determine {lost} of this table, as with an empty cell, so those are null."]
            )

        def table(k: int) -> Mapping[str, Any]:
            wald, rows, constants = self.wald(k), found[k].contrasts[:, :-1], found[k].contrasts[:, -1]
            tests = adjusted(wald.each(rows, constants, level, valid[k]), wald, rows, first.family, adjust, level)
            return self._labelled(first.labels, found[k].reported(self._margin_columns(tests)))

        whole = self._by_outcome(table)
        adjustment = adjustment_note(adjust, first.family, len(first.labels)) if "p_value" in whole.columns else []
        return result(whole, [*first.notes, *adjustment])

    def _margin_columns(self, tests: dict[str, Any]) -> dict[str, Any]:
        """The columns that the model reports, from those of a Wald test."""
        return tests

    def _labelled(self, labels: pl.DataFrame, columns: Mapping[str, Any]) -> dict[str, Any]:
        taken = [*columns, *([self.outcome] if len(self.labels) > 1 else [])]
        renamed = set_aside(labels.columns, taken)
        return {**{renamed.get(each.name, each.name): each for each in labels}, **columns}

    def _by_outcome(self, table: Callable[[int], Mapping[str, Any]]) -> pl.DataFrame:
        return stacked([table(k) for k in range(len(self.labels))], self.outcome, self.labels)
