"""What a fit with coefficients adds: their tables, and prediction from them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed, warn_of
from lineal.fit import maketables
from lineal.fit.marginal import MarginalFit
from lineal.fit.prediction import Columns, Interval, noise_variance, side_by_side, with_interval
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame, notes_of, result
from lineal.fit.unused import stand_ins
from lineal.inference.anova import anova, type_note
from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.covariance.options import CovarianceOptions
from lineal.inference.covariance.robust import RobustCovariance, estimate_meat
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.event_study import EventStudy
from lineal.inference.hypotheses import hypothesis_test
from lineal.inference.joint_tests import JointTests
from lineal.inference.margins import Names, names_of
from lineal.inference.standardising import standard_deviations
from lineal.inference.wald import Wald
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.options import argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.runtime.forks import require_polars_threads
from lineal.sources.matrices import MatrixTable
from lineal.sources.opening import Data
from lineal.sources.source import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearFit(MarginalFit):
    """A fit with coefficients for each of one or more outcomes, such as responses or quantiles."""

    @property
    @abstractmethod
    def coefficients(self) -> Sequence[Coefficients]:
        """One per outcome."""

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients, in the order of `vcov`."""
        return list(self.encoding.fixed.names)

    @property
    def coef(self) -> dict[Any, Any]:
        """From term to estimate, None where there is none. With several outcomes, one such mapping for each."""
        each = [
            {term: None if x != x else x for term, x in zip(self.terms, coefficients.estimate.tolist(), strict=True)}
            for coefficients in self.coefficients
        ]
        return each[0] if len(each) == 1 else dict(zip(self.labels, each, strict=True))

    def vcov(self) -> Array:
        """The estimates' covariance matrix, in the order of `tidy`. With several outcomes, a stack of them.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm + species", "examples/penguins.csv")
        >>> fit.vcov().shape
        (4, 4)
        """
        each = [self._with_errors(coefficients).covariance for coefficients in self.coefficients]
        return each[0] if len(each) == 1 else np.array(each)

    def tidy(self, level: float = 0.95, *, standardize: bool = False, data: Data = None) -> pl.DataFrame:
        """A row per coefficient, with its test and interval.

        Parameters
        ----------
        level : float
            Of the intervals.
        standardize : bool
            Give each slope per SD of its column, in SDs of the response; with a family, on the scale of the link.
        data : table or path, optional
            The rows whose SDs those are. By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.tidy(standardize=True)["estimate"].round(2).to_list()
        [None, 0.87]
        """
        tables = [coefficients.table(level) for coefficients in self.coefficients]
        table = self._by_outcome(lambda k: {"term": self.terms, **tables[k]})
        return self._in_standard_units(table, data) if argument("standardize", standardize, bool) else table

    def test(self, hypothesis: str | Sequence[str], level: float = 0.95) -> pl.DataFrame:
        """A Wald test of equations in the coefficients, all together. The delta method serves those that are curved.

        Parameters
        ----------
        hypothesis : str or list of str
            Such as "a = b", "2*a - b = 1, c = 0" or "a / b". Backticks hold a name that has operators.
        level : float
            Of the interval that a single equation gets for its left side less its right.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.test("-Intercept / flipper_length_mm")["estimate"].round().to_list()
        [116.0]
        """
        parts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
        if not all(isinstance(each, str) for each in parts):
            raise LinealError(f"A hypothesis is text such as 'a = b', or a list of such; got {hypothesis!r:.60}.")
        text = ", ".join(map(str, parts))
        layout = self.encoding.fixed
        tests = [hypothesis_test(self.wald(k, tested=True), layout, text, level) for k in range(len(self.labels))]
        notes = [] if tests[0][1] else ["The standard error, test and interval are by the delta method."]
        return result(_with_notices(self._by_outcome(lambda k: tests[k][0]), "hypothesis"), notes)

    def anova(self, type: int = 2, *, by: Names = None, data: Data = None) -> pl.DataFrame:
        """An F test for each term. Least squares adds its `partial_eta2`.

        Parameters
        ----------
        type : {1, 2, 3}
            Test a term after the earlier ones, after all that do not contain it, or after all others.
        by : str or list of str, optional
            Test the other terms within each level of these, from the marginal means. `type` then plays no part.
        data : table or path, optional
            With `by`, the rows at whose means the numbers are held. By default, the fit's own.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ species*sex", "examples/penguins.csv")
        >>> fit.anova(by="sex").select("sex", "term", "df").rows()
        [('female', 'species', 2), ('male', 'species', 2)]
        """
        within = None
        if names_of(by):
            require_polars_threads()
            within = JointTests(self._averages(data, "anova(by=)"), self.tally, names_of(by))

        def table(k: int) -> Mapping[str, Any]:
            wald = self.wald(k, tested=True)
            tests = within.table(wald) if within else anova(wald, self.encoding.fixed, type, self._anova_root(type, k))
            if (residual := self._residual_squares(k)) is not None:
                with np.errstate(invalid="ignore"):
                    tests["partial_eta2"] = tests["sum_sq"] / (tests["sum_sq"] + residual)
            return self._labelled(within.labels, tests) if within else tests

        return result(_with_notices(self._by_outcome(table), "term"), [within.note if within else type_note(type)])

    def event_study(self, event: Any = None, level: float = 0.95) -> pl.DataFrame:
        """A row per period of a term such as `i(period, treated, ref=3)`, in order, with the reference at zero.

        Parameters
        ----------
        event : number or date, optional
            The first period of treatment; by default, the one after the reference.
        level : float, default 0.95
            The confidence level of the intervals.

        Examples
        --------
        >>> rows = {"t": [1, 2, 3] * 4, "treated": [0] * 6 + [1] * 6, "y": [1, 2, 3, 2, 3, 5, 3, 4, 9, 4, 6, 9]}
        >>> fit = lineal.ols("y ~ treated + i(t, treated, ref=2) | t", rows)
        >>> fit.event_study()["estimate"].round(2).to_list()
        [-0.5, 0.0, 2.5]
        """
        return self._by_outcome(lambda k: EventStudy.of(self.encoding, event).table(self.coefficients[k], level))

    def pretrends(self, event: Any = None) -> pl.DataFrame:
        """The joint test that an event study's effects are zero in every period before the `event`.

        Parameters
        ----------
        event : number or date, optional
            The first period of treatment; by default, the one after the reference.

        Examples
        --------
        >>> rows = {"t": [1, 2, 3] * 4, "treated": [0] * 6 + [1] * 6, "y": [1, 2, 3, 2, 3, 5, 3, 4, 9, 4, 6, 9]}
        >>> fit = lineal.ols("y ~ treated + i(t, treated, ref=2) | t", rows)
        >>> fit.pretrends()["p_value"].round(2).item()
        0.72
        """
        study = EventStudy.of(self.encoding, event)
        return _with_notices(self._by_outcome(lambda k: study.before(self.wald(k, tested=True))), "hypothesis")

    def wald(self, outcome: int = 0, *, tested: bool = False) -> Wald:
        """What tests contrasts of an outcome's coefficients. `tested` refuses a fit with no standard errors."""
        coefficients = self.coefficients[outcome]
        return Wald(
            self._with_errors(coefficients) if tested else coefficients,
            lambda contrasts: self.contrast_df(contrasts, outcome),
            lambda contrasts: self.contrast_scale(contrasts, outcome),
            self._unit_root(outcome),
        )

    @property
    def error_kind(self) -> str | None:
        """The kind of its standard errors, in a few words; None if it has none."""
        return None

    @property
    def __maketables_coef_table__(self) -> Any:
        return maketables.coefficient_table(self)

    def __maketables_stat__(self, key: str) -> Any:
        return maketables.statistic(self, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self.encoding.responses[0]

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(node.text for node in self.encoding.absorbed) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "se_type", *(key for key in ("r2", "pseudo_r2") if self.__maketables_stat__(key) is not None)]

    @property
    def is_classical(self) -> bool:
        """Whether its tests are those of least squares with independent errors of one variance."""
        return False

    def contrast_scale(self, contrasts: Array, outcome: int = 0) -> float:
        """What a small-sample method multiplies the F statistic of these contrasts by."""
        if (contrast_df := self.coefficients[outcome].contrast_df) and len(contrasts) > 1:
            return contrast_df.joint(contrasts)[1]
        if self._has_df_by_contrast and len(contrasts) > 1:
            return self._hotelling(contrasts, outcome)[1]
        return 1.0

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        """The denominator degrees of freedom for testing together the rows of `contrasts` times the estimates."""
        coefficients = self.coefficients[outcome]
        if not coefficients.has_error(contrasts).all():
            return np.nan
        if coefficients.contrast_df:
            return coefficients.contrast_df.joint(contrasts)[0]
        if not self._has_df_by_contrast:
            return coefficients.least_df
        terms = np.flatnonzero(contrasts.any(axis=0))
        if len(terms) == 1:
            return float(np.atleast_1d(coefficients.df)[terms[0]])
        return self._hotelling(contrasts, outcome)[0]

    @property
    def _robust(self) -> RobustCovariance | None:
        """The result of `robust_covariance`. A model that offers CR2 overrides this, `_bread` and `_equations`."""
        return None

    def _bread(self, outcome: int) -> Real:
        """The bread of the estimating equations, which needs no rows."""
        raise NotImplementedError

    def _equations(self, design: Design) -> EstimatingEquations:
        """The estimating equations over the fit's own rows, to find again what `_robust` did not keep."""
        raise NotImplementedError

    @property
    def _has_df_by_contrast(self) -> bool:
        if self._robust is None or not isinstance(self.options, CovarianceOptions):
            return False
        return self.options.covariance_method.df_by_contrast

    def _hotelling(self, contrasts: Array, outcome: int) -> tuple[float, float]:
        """The denominator degrees of freedom and the factor on F in the approximate Hotelling test of CR2."""
        directions = self.coefficients[outcome].at_zero(self._bread(outcome))
        return self._satterthwaite.joint(contrasts @ directions)

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        if self._robust and self._robust.satterthwaite:
            return self._robust.satterthwaite
        design = self.require_design("With small or very many clusters, CR2 for a combination of coefficients")
        assert isinstance(self.options, CovarianceOptions)
        satterthwaite = estimate_meat(self._equations(design), self.options).satterthwaite
        assert satterthwaite is not None
        return satterthwaite

    def _unit_root(self, outcome: int) -> Real | None:
        """The root of the classical covariance at a residual variance of 1, where sums of squares have a meaning."""
        return None

    def _anova_root(self, type: int, outcome: int) -> Real:
        """The root of the covariance by which types 1 and 2 set a term apart from the terms that they leave out."""
        unit, root = self._unit_root(outcome), self.coefficients[outcome].root
        assert root is not None
        return unit if type == 1 and unit is not None else root

    def _residual_squares(self, outcome: int) -> float | None:
        """The residual sum of squares, where a term's share of it is an effect size."""
        return None

    @property
    def _has_response_units(self) -> bool:
        """Whether its coefficients are in the units of the response."""
        return True

    def _in_standard_units(self, table: pl.DataFrame, data: Data) -> pl.DataFrame:
        """The table of `tidy` in standard deviations, which are taken as known. The intercept has no such value."""
        columns, responses = standard_deviations(self._averages(data, "tidy(standardize=True)"))
        if not self._has_response_units:
            factors = columns * np.sqrt(self.tally.n / max(self.tally.n - 1, 1))
            units = "on the scale of the link"
        elif len(responses):
            response_sds = np.resize(np.where(responses > 0, responses, np.nan), len(self.labels))
            factors = (columns / response_sds[:, None]).ravel()
            units = "in SDs of the response"
        else:
            raise LinealError(f"Standardised slopes need the response, {self.encoding.responses[0]}, in the data.")
        changed = table.to_dict()
        scaled: dict[str, Any] = {}
        for name in (name for name, column in changed.items() if column.dtype.is_float() and name != self.outcome):
            is_test = name in ("statistic", "df", "p_value")
            scaled[name] = changed[name].to_numpy() * (np.where(np.isnan(factors), np.nan, 1) if is_test else factors)
        note = f"Slopes are per SD of each column, indicators too, and {units}."
        return result(frame(changed | scaled), [*notes_of(table), note])

    def _summary(self, facts: Sequence[str], remarks: Sequence[str], sections: Sequence[Section] = ()) -> Summary:
        """The row count and `facts`, a table of coefficients per outcome, then `sections` and `remarks`."""
        tables = []
        for label, coefficients in zip(self.labels, self.coefficients, strict=True):
            table = {"term": self.terms, **coefficients.table(0.95)}
            if np.ndim(coefficients.df) == 0:
                table.pop("df", None)
            tables.append(Section(f"{self.outcome} {label}" if len(self.labels) > 1 else "", frame(table)))
        lead = ", ".join([self._rows_counted, *facts])
        remarks = [*remarks, *self.encoding.units, *self._calibration_remarks]
        return Summary(self.title, self.formula, [lead], [*tables, *sections], remarks, self.notices)

    def _reader(self, source: Source, *, responses: bool, weights: bool) -> Reader:
        """A model that has selected its terms predicts without the others' columns. A matrix has them all anyway."""
        reader = super()._reader(source, responses=responses, weights=weights)
        if responses or isinstance(source, MatrixTable) or not self._stand_ins:
            return reader
        named = {name for node in reader.numbers.values() for name in node.columns}
        return replace(reader, stand_ins={name: x for name, x in self._stand_ins.items() if name not in named})

    @cached_property
    def _stand_ins(self) -> Mapping[str, float | pl.Series]:
        """A coefficient with a standard error matters to an interval, even if it is zero."""
        if any(each.root is not None for each in self.coefficients) or self.encoding.formula.random:
            return {}
        is_zero = np.all([each.estimate == 0 for each in self.coefficients], axis=0)
        return stand_ins(self.encoding, self.tally, is_zero) if is_zero.any() else {}

    def _noise_sd(self, outcome: int) -> float:
        """The SD of a new response of weight 1 about its mean."""
        raise LinealError(f"{self.model} has no prediction intervals of its own. calibrate() gives it some.")

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        means = self._fitted(new)
        if interval is None:
            return side_by_side([{"prediction": mean} for mean in means], self.labels)
        if interval == "prediction" and self.coefficients[0].root is None:
            raise LinealError(
                f"This {self.model} fit has no standard errors, so no intervals of its own. For prediction intervals, "
                "use calibrate()."
            )
        outcomes = []
        unit_noise = noise_variance(new, 1.0) if interval == "prediction" else None
        for k, (mean, coefficients) in enumerate(zip(means, self.coefficients, strict=True)):
            variance = np.where(np.isnan(mean), np.nan, self._with_errors(coefficients).variance(new.rows.X))
            noise = 0.0 if unit_noise is None else unit_noise * self._noise_sd(k) ** 2
            df = coefficients.prediction_df(new.rows.X)
            outcomes.append(with_interval(mean, np.sqrt(variance), np.sqrt(variance + noise), df, level))
        return side_by_side(outcomes, self.labels)

    def _augment(self, new: NewRows) -> Columns:
        rows = new.rows
        outcomes: list[Columns] = []
        for k, fitted in enumerate(self._fitted(new)):
            if rows.responses:
                residual = np.where(np.isnan(fitted), np.nan, self._residual(new, k, fitted))
                outcomes.append({"fitted": fitted, "residual": residual, **self._diagnostics(new, k, residual)})
            else:
                outcomes.append({"fitted": fitted})
        return side_by_side(outcomes, self.labels)

    def _fitted(self, new: NewRows) -> list[Array]:
        """Each outcome's prediction, NaN where the fitted rows do not determine it."""
        X = new.rows.X
        means = [coefficients.predict(X) for coefficients in self.coefficients]
        if new.rows.offset is not None:
            means = [mean + new.rows.offset for mean in means]
        if self.coefficients[0].null_space is None:
            return means
        estimable = self.coefficients[0].can_predict(X, self.encoding)
        new.mark(~estimable, "not estimable")
        return [np.where(estimable, mean, np.nan) for mean in means]

    def _residual(self, new: NewRows, outcome: int, fitted: Array) -> Array:
        rows = new.rows
        residual: Array = rows.y[outcome % rows.responses] - (fitted if rows.offset is None else fitted - rows.offset)
        return np.where(np.isfinite(residual), residual, np.nan)

    def _diagnostics(self, new: NewRows, outcome: int, residual: Array) -> Columns:
        """The columns that `augment` gives after the residual, such as the leverage."""
        return {}

    @property
    def _is_extended(self) -> bool:
        return self.coefficients[0].is_extended

    def _with_errors(self, coefficients: Coefficients) -> Coefficients:
        if coefficients.root is None:
            raise LinealError(f"This {self.model} fit has no standard errors, so no covariance, tests or intervals.")
        return coefficients


def _with_notices(tests: pl.DataFrame, name: str) -> pl.DataFrame:
    """Warn of the tests that are null, and say why."""
    reasons = {
        "the other terms already give its columns": pl.col("df") == 0,
        "its covariance is singular or undefined, as with too few clusters or an exact fit": pl.col("df") > 0,
    }
    if tests["statistic"].has_nulls():
        null = tests.filter(pl.col("statistic").is_null())
        found = {reason: null.filter(which)[name].unique(maintain_order=True) for reason, which in reasons.items()}
        warn_of([f"No test for {listed(each.to_list())}: {reason}." for reason, each in found.items() if len(each)])
    return tests
