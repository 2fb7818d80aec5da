"""The result of an additive model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted
from lineal.fit.assumptions import Assumptions, Check
from lineal.fit.criteria import criteria_line, information_criteria
from lineal.fit.generalised import GeneralisedFit
from lineal.fit.population import FitWithGroups
from lineal.fit.prediction import Columns, Interval, noise_variance, with_interval
from lineal.fit.summary import Section, Summary, number
from lineal.fit.tables import frame, notes_of, result
from lineal.formula.layout import Layout
from lineal.formula.syntax import Call
from lineal.formula.terms import sides
from lineal.inference.anova import anova, type_note
from lineal.inference.checks import inflation
from lineal.inference.coefficients import Coefficients
from lineal.inference.margins import Names
from lineal.inference.wald import Wald
from lineal.lazy import cached_property
from lineal.models.gam import checks, curves
from lineal.models.gam import estimate as gam
from lineal.models.gam.estimate import GAMEstimate, GAMOptions
from lineal.models.gam.penalties import SmoothTerm, smooth_terms
from lineal.models.gam.predictor import Predictor
from lineal.models.gam.random_terms import RandomTerms
from lineal.models.gam.uncertainty import satterthwaite_df
from lineal.models.mixed.groups import POPULATION_REMARK, mark_new_groups, without_groupings
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.options import argument
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.rows import Rows
from lineal.runtime import serial
from lineal.schema import saved
from lineal.solvers.families import Family, with_theta
from lineal.sources.opening import Data
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot


@saved("gam", "for_population")
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GAMFit(FitWithGroups, GeneralisedFit, model="gam"):
    """A generalised additive model: g(μ) = Xβ + Σfⱼ(xⱼ) + Zb, where each fⱼ is a penalised spline."""

    title = "Additive model"
    description = "Each smooth is a spline whose bending is penalised, by as much as the rows themselves suggest."
    takes = frozenset({"smooths", "random", "responses"})

    _has_leverage = True

    options: GAMOptions
    estimate: GAMEstimate

    _estimate = staticmethod(gam.fit)

    @property
    def coefficients(self) -> Sequence[Coefficients]:
        return [self.estimate.coefficients]

    @property
    def error_kind(self) -> str:
        return "Bayesian"

    def tidy(
        self,
        level: float = 0.95,
        *,
        exponentiate: bool = False,
        basis: bool = False,
        standardize: bool = False,
        data: Data = None,
    ) -> pl.DataFrame:
        """A row for each coefficient of the ordinary terms. `anova` has a row for each smooth.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        exponentiate
            Whether to give odds, rate or hazard ratios.
        basis
            Whether to list the coefficients of the smooths' B-splines too, as `coef` and `vcov` do.
        standardize
            Whether to give slopes in standard deviations, over the fit's rows or those of `data`.
        data : table or path, optional
            The rows for `standardize`; by default, those given to the fit.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + sex", "examples/penguins.csv")
        >>> fit.tidy()["term"].to_list()
        ['Intercept', 'sex[male]']
        """
        table = super().tidy(level, exponentiate=exponentiate, standardize=standardize, data=data)
        if argument("basis", basis, bool):
            return table
        is_ordinary = pl.Series(np.bincount(self._ordinary, minlength=len(table)) > 0)
        return result(pl.DataFrame([column.filter(is_ordinary) for column in table]), notes_of(table))

    def glance(self) -> pl.DataFrame:
        """One row. `edf` counts every coefficient and random effect by how free the penalties leave it.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + sex", "examples/penguins.csv")
        >>> edf = fit.glance()["edf"].item()
        """
        return frame(self._statistics())

    def anova(self, type: int = 2, *, by: Names = None, data: Data = None) -> pl.DataFrame:
        """An F test for each ordinary term, then for each smooth, with its effective degrees of freedom, `edf`.

        A smooth's test is that it is zero throughout, given all other terms. `type` applies to the ordinary terms.
        `by` tests the ordinary terms alone, within each of its levels.

        Parameters
        ----------
        type : {1, 2, 3}, default 2
            Test a term after the earlier ones, after all that do not contain it, or after all others.
        by : str or list of str, optional
            The factors within whose levels to test.
        data : table or path, optional
            The rows for `by`; by default, those given to the fit.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + species", "examples/penguins.csv")
        >>> fit.anova()["term"].to_list()
        ['species', 's(bill_length_mm)']
        """
        if by:
            return super().anova(by=by, data=data)
        wald, layout = self._ordinary_part()
        assert wald.coefficients.root is not None
        ordinary: dict[str, Any] = anova(wald, layout, type, wald.coefficients.root)
        ordinary["edf"], smooths = ordinary["df"], self._smooth_tests()
        numbers = {name: np.append(ordinary[name], values) for name, values in smooths.items() if name != "term"}
        terms = pl.Series([*ordinary["term"], *smooths["term"]], dtype=pl.String)
        return result(frame({"term": terms, **numbers}), [type_note(type)])

    def smooths(self, terms: str | Sequence[str] | None = None, points: int = 100, level: float = 0.95) -> pl.DataFrame:
        """Each smooth on an even grid, with its band, on the scale of the link.

        Parameters
        ----------
        terms
            The smooths to show, by their names in `anova` or by a column that they use. By default, all.
        points
            About how many points each smooth gets.
        level
            The confidence level of the band at each point.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + species", "examples/penguins.csv")
        >>> fit.smooths(points=5).columns
        ['term', 'bill_length_mm', 'estimate', 'std_error', 'conf_low', 'conf_high']
        """
        return curves.table(self, terms, points, level)

    def vif(self, data: Data = None) -> pl.DataFrame:
        """How many times the other ordinary terms inflate each one's variance. `check` has the smooths' concurvity.

        Parameters
        ----------
        data : table or path, optional
            Not needed, as the fit holds what this reads.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + sex + species", "examples/penguins.csv")
        >>> fit.vif()["term"].to_list()
        ['sex', 'species']
        """
        root = self.estimate.unwidened_root[self._ordinary]
        return frame(inflation(self._ordinary_part()[1], root, np.count_nonzero(root, axis=1) > 0))

    def variances(self) -> pl.DataFrame:
        """A row for each variance and covariance of the random terms, and for the residual variance if there is one.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + (1 | species)", "examples/penguins.csv")
        >>> fit.variances()["group"].to_list()
        ['species', 'Residual']
        """
        return self._random.variances_table(self.estimate.dispersion, self._family.has_dispersion)

    def effects(self) -> pl.DataFrame:
        """Each group's departure from the rest of the model: a row for each group and term.

        Examples
        --------
        >>> fit = lineal.gam("body_mass_g ~ s(bill_length_mm) + (1 | species)", "examples/penguins.csv")
        >>> fit.effects()["level"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        return self._random.effects_table(self._predictor.effects, self.encoding.levels)

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        coefficients = self.coefficients[0]
        moved = contrasts - contrasts[:, :1] * coefficients.x_center
        return float(self._df(moved, np.square(contrasts @ coefficients.raw_root).sum(axis=1)).min())

    def summary(self) -> Summary:
        random = self.estimate.random
        facts = [f"{counted(each.size, 'group')} of {each.name}" for each in (random.groupings if random else ())]
        if not self._family.is_least_squares:
            facts += self._family_facts()
        sections = []
        if len(ordinary := self.tidy()):
            sections.append(Section("", ordinary if random else serial.without(ordinary, "df")))
        if self.estimate.smooths:
            smooths = {name: values for name, values in self._smooth_tests().items() if name != "df_resid"}
            sections.append(Section("Smooths", frame(smooths)))
        if random:
            sections.append(Section("Variances", self.variances()))
        return replace(self._summary([*facts, "REML", "95% intervals"], self._remarks()), sections=sections)

    def _remarks(self) -> list[str]:
        figures = self._statistics()
        shown = {name: number(value) for name, value in figures.items()}
        if self._family.is_least_squares:
            fitted = [f"sigma {shown['sigma']}", f"R² {shown['r2']}", f"adjusted R² {shown['adj_r2']}"]
        else:
            fitted = [f"deviance {shown['deviance']}", f"null deviance {shown['null_deviance']}"]
            if self._family.has_dispersion:
                fitted.append(f"dispersion {shown['dispersion']}")
            if self.estimate.theta is not None:
                fitted.append(f"theta {shown['theta']}")
        remarks = [", ".join([*fitted, f"{figures['edf']:.1f} effective degrees of freedom"])]
        if np.isfinite(figures["loglik"]):
            remarks.append(criteria_line(figures))
        if self.estimate.smooths:
            remarks.append("A smooth's edf is 1 for a line and 0 for no effect. Its test is that it has no effect.")
        if self.for_population:
            remarks.append(POPULATION_REMARK)
        return remarks

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        return any(isinstance(node, Call) and node.function in ("s", "te") for node in sides(formula)[1].walk())

    def _plots(self) -> list[Plot]:
        from lineal.models.gam.plots import plots_of

        return plots_of(self)

    def _plotted_figures(self, new: NewRows) -> Columns:
        return {**super()._plotted_figures(new), "working_residual": self._residuals(new)["working_residual"]}

    def _table_rows(self) -> dict[str, float | None]:
        return {f"edf: {smooth.name}": smooth.edf for smooth in self.estimate.smooths}

    @property
    def _assumptions(self) -> Assumptions:
        advice = {
            "non-linearity": "Write s(x) for a predictor that is still straight, or te(x, z) for two that interact.",
            "autocorrelation": "A smooth mistakes such noise for a curve. Add a lag of the response, or a random term.",
        }
        if self._family.is_least_squares:
            advice["unequal variance"] = "Give weights=, transform the response, or use a family such as 'gamma'."
        usual = super()._assumptions
        return replace(usual, advice={**usual.advice, **advice})

    def _own_checks(self, source: Source) -> list[Check]:
        return [*super()._own_checks(source), *checks.of_smooths(self.estimate, self.encoding, self.vif())]

    @cached_property
    def _smooth_terms(self) -> list[SmoothTerm]:
        return smooth_terms(self.encoding)

    @cached_property
    def _ordinary(self) -> Codes:
        """The columns that belong to no smooth."""
        return np.setdiff1d(np.arange(len(self.terms)), [j for term in self._smooth_terms for j in term.columns])

    @property
    def _random(self) -> RandomTerms:
        if self.estimate.random is None:
            raise LinealError("This model has no random term such as (1 | g).")
        return self.estimate.random

    @cached_property
    def _predictor(self) -> Predictor:
        coefficients, root = self.coefficients[0], self.coefficients[0].root
        assert root is not None
        coef, root = to_float(coefficients.coef), to_float(root) / np.sqrt(self.estimate.dispersion or 1)
        return Predictor(coef, root, coefficients.x_center, coefficients.y_center, self.estimate.random)

    def _df(self, rows: Array, variance: Array) -> Array:
        return satterthwaite_df(rows, variance, self.estimate.variance_slopes, self._df_resid)

    @property
    def _df_resid(self) -> float:
        """The degrees of freedom of the dispersion, which are infinite where the family fixes it."""
        return max(self.tally.n - self.estimate.edf, 1e-3) if self._family.has_dispersion else np.inf

    def _statistics(self) -> dict[str, Any]:
        estimate, n = self.estimate, self.tally.n
        explained = 1 - estimate.deviance / (estimate.null_deviance or np.nan)
        count = estimate.edf + self.options.distribution.has_dispersion + (estimate.theta is not None)
        if self._family.is_least_squares:
            adjusted = 1 - (1 - explained) * (n - 1) / self._df_resid
            fitted = {"sigma": np.sqrt(estimate.dispersion), "r2": explained, "adj_r2": adjusted}
        else:
            fitted = {"pseudo_r2": explained, "theta": np.nan if estimate.theta is None else estimate.theta}
        return {
            "n": int(n),
            "edf": estimate.edf,
            "df_resid": n - estimate.edf,
            **fitted,
            "dispersion": estimate.dispersion,
            "deviance": estimate.deviance,
            "null_deviance": estimate.null_deviance,
            **information_criteria(estimate.loglik, count, n),
        }

    def _smooth_tests(self) -> dict[str, Any]:
        smooths = self.estimate.smooths
        table = {name: np.array([getattr(each, name) for each in smooths]) for name in ("edf", "df", "statistic")}
        table |= {"df_resid": np.full(len(smooths), self._df_resid), "p_value": np.array([s.p_value for s in smooths])}
        return {"term": [each.name for each in smooths], **table}

    def _ordinary_part(self) -> tuple[Wald, Layout]:
        """The model without its smooths, for tests of the other terms."""
        whole, layout, columns = self.coefficients[0], self.encoding.fixed, self._ordinary
        blocks = [each._replace(start=int(columns.searchsorted(each.start))) for each in layout.blocks]
        by_column = ("coef", "x_center", "root", "df", "estimable", "null_space", "lengths")
        part = {name: values[columns] for name in by_column if np.ndim(values := getattr(whole, name))}
        placing = np.eye(layout.width)[columns]
        wald = Wald(replace(whole, **part), lambda contrasts: self.contrast_df(contrasts @ placing), lambda _: 1.0)
        return wald, Layout(layout.intercept, tuple(each for each in blocks if not each.is_smooth), len(columns))

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        reader = super()._reader(source, responses=responses, weights=weights)
        if not self.for_population:
            return reader
        return without_groupings(reader, [each.name for each in self._random.groupings])

    @cached_property
    def _family(self) -> Family:
        family = replace(self.options.distribution, name=self.estimate.family)
        return with_theta(family, self.estimate.theta)

    @property
    def _dispersion(self) -> float:
        return self.estimate.dispersion

    def _fitted(self, new: NewRows) -> list[Array]:
        (eta,) = super()._fitted(new)
        random = self.estimate.random
        if random is None:
            return [eta]
        mark_new_groups(new, [each.name for each in random.groupings])
        return [eta + random.of_rows(self._predictor.effects, new.rows)[:, 0]]

    def _predict_link(self, new: NewRows, interval: Interval, level: float) -> Columns:
        is_refused = interval == "prediction" and not self._family.is_least_squares
        if interval is None or is_refused:
            return super()._predict_link(new, interval, level)
        (mean,) = self._fitted(new)
        dispersion = self.estimate.dispersion
        known, unseen = self._predictor.variances(new.rows)
        variance = np.where(np.isnan(mean), np.nan, dispersion * (known + (0 if self.for_population else unseen)))
        total = variance
        if interval == "prediction":
            total = dispersion * (known + unseen) + noise_variance(new, np.sqrt(dispersion))
        df = self._df(self._predictor.departures(new.rows), total) if self.estimate.random else self._df_resid
        return with_interval(mean, np.sqrt(variance), np.sqrt(total), df, level)

    def _unit_leverage(self, rows: Rows) -> tuple[Array, float] | None:
        if self.for_population:
            return None
        known, unseen = replace(self._predictor, root=self.estimate.unwidened_root).variances(rows)
        return np.where(unseen > 0, np.nan, known), max(self.estimate.edf, 1)
