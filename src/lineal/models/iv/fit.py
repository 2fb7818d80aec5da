"""The result of a model with instruments."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl

from lineal.errors import LinealError, listed
from lineal.fit.absorbing import AbsorbingFit
from lineal.fit.assumptions import Assumptions, Check
from lineal.fit.base import Fit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.sandwich import SandwichFit
from lineal.fit.summary import Section, Summary, number, p_value
from lineal.fit.tables import frame, result
from lineal.formula.instruments import USAGE, as_from_ivreg, parts_of
from lineal.formula.terms import sides
from lineal.inference.checks import Finding
from lineal.inference.covariance.equations import EstimatingEquations
from lineal.inference.wald import Wald
from lineal.lazy import cached_property
from lineal.models.iv import estimate as iv
from lineal.models.iv.estimate import IVEstimate, IVOptions
from lineal.models.iv.weak import AndersonRubin, WeakWald
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level, f_p_value
from lineal.numerics.double_double import to_float
from lineal.options import Common, argument
from lineal.rows.design import Design
from lineal.rows.new_rows import NewRows
from lineal.sources.opening import Data
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot

IntervalKind = Literal["auto", "wald", "anderson_rubin"]

_STRONG = 104.7  # From this F, the t test has its stated size (Lee, McCrary, Moreira and Porter 2022).
_STRONG_PER_INSTRUMENT = 10  # The bias of 2SLS, in standard errors, is up to √(instruments/F).
_VERY_WEAK = 10  # The rule of Staiger and Stock (1997).


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IVFit(AbsorbingFit, SandwichFit, model="iv"):
    """y = Xβ + e, where some columns of X are correlated with e, and the instruments are not."""

    title = "Instrumental variables"
    description = "It estimates the effect of each endogenous term from the part of it that the instruments predict."
    takes = frozenset({"absorbed", "instruments"})

    options: IVOptions
    estimate: IVEstimate

    _estimate = staticmethod(iv.fit)

    @classmethod
    def require_suitable(cls, design: Design) -> None:
        super().require_suitable(design)
        if not design.encoding.formula.endogenous:
            meant = as_from_ivreg(*sides(design.encoding.text))
            example = f" If the part after '|' lists the instruments, write {meant}." if meant else ""
            raise LinealError(f"iv needs a formula of the form {USAGE}.{example}")

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        return parts_of(sides(formula)[1]) is not None

    @classmethod
    def _from(cls, design: Design, options: Common, estimate: Any) -> Self:
        """The fit's own encoding has no instruments, so neither do the rows that it predicts."""
        fit = super()._from(design, options, estimate)
        tally = replace(fit.tally, n=estimate.n) if estimate.absorbed else fit.tally  # Singletons do not count.
        fit = replace(fit, encoding=replace(fit.encoding, has_instruments=False), tally=tally)
        fit.notices.extend(fit._weakness())
        return fit

    def tidy(
        self, level: float = 0.95, *, interval: IntervalKind = "auto", standardize: bool = False, data: Data = None
    ) -> pl.DataFrame:
        """A row per coefficient, with its test and interval.

        Parameters
        ----------
        level : float
            The intervals' level.
        interval : {"auto", "wald", "anderson_rubin"}
            Student's t, or for the endogenous terms Anderson and Rubin's test and the span of their set. "auto"
            takes the latter where the instruments are too weak for t, and widens the other terms' intervals to match.
        standardize : bool
            Give slopes in standard deviations, over the fit's rows or those of `data`.
        data : table or path, optional
            The rows for `standardize`; by default, those given to the fit.

        Examples
        --------
        >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ species", "examples/penguins.csv")
        >>> fit.tidy(interval="wald")["term"].to_list()
        ['Intercept', 'sex[male]', 'flipper_length_mm']
        """
        interval = argument("interval", interval, IntervalKind)
        table = {name: np.array(values) for name, values in self.coefficients[0].table(level).items()}
        notes = []
        wald = self.wald()
        if interval == "auto" and isinstance(wald, WeakWald):
            p = len(self.terms)
            table = wald.widened(table, np.eye(p), np.zeros(p), self.coefficients[0].df, level)
            notes.append("The p-values and intervals allow for weak instruments, by Anderson and Rubin's test.")
        elif interval == "anderson_rubin":
            for column, j in enumerate(self.estimate.endogenous.tolist()):
                span, test = self._anderson_rubin.span(column, level), self._anderson_rubin.test(column)
                figures = np.full(3, np.nan) if span is None else (*span, test.p_value)
                table["conf_low"][j], table["conf_high"][j], table["p_value"][j] = figures
            notes.append(f"The p-values and intervals of {listed(self._endogenous)} are Anderson and Rubin's.")
        tidy = result(frame({"term": self.terms, **table}), notes)
        return self._in_standard_units(tidy, data) if argument("standardize", standardize, bool) else tidy

    def first_stage(self) -> pl.DataFrame:
        """A row per endogenous column, with the strength of the instruments by the fit's kind of covariance.

        `statistic` is the F of the excluded instruments, and `partial_r2` their share of what the exogenous terms
        leave. `effective_f` is that of Montiel Olea and Pflueger. With several endogenous columns, it and Sanderson and
        Windmeijer's `conditional_f` are for the part of each that the instruments can tell from the others.

        Examples
        --------
        >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ species", "examples/penguins.csv")
        >>> fit.first_stage()["df"].to_list()
        [2]
        """
        return frame({"term": self._endogenous, **self.estimate.reduced_form.first_stage()})

    def anderson_rubin(self, level: float = 0.95) -> pl.DataFrame:
        """The confidence set of each endogenous coefficient that holds however weak the instruments are.

        It has a row for each piece, which may reach infinity, with the test that the coefficient is zero. An empty
        set, whose ends are null, says that no value agrees with all the instruments.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the set.

        Examples
        --------
        >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ bill_length_mm", "examples/penguins.csv")
        >>> fit.anderson_rubin(level=0.9)["term"].to_list()
        ['flipper_length_mm']
        """
        check_level(level)
        terms, rows = [], []
        for column, term in enumerate(self._endogenous):
            pieces, test = self._anderson_rubin.accepted(column, level), self._anderson_rubin.test(column)
            if pieces is None or not len(pieces):
                pieces = np.full((1, 2), np.nan)
            for low, high in pieces.tolist():
                terms.append(term)
                rows.append((low, high, *test))
        names = ("conf_low", "conf_high", "statistic", "df", "df_resid", "p_value")
        return frame({"term": terms, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))})

    def glance(self) -> pl.DataFrame:
        """One row: the fit, the Wald F of the slopes, the least effective F, and the tests of the instruments.

        The overidentification test is Sargan's under classical errors, and otherwise Hansen's J. The endogeneity test
        is Wu and Hausman's F. R² uses the real endogenous columns, so it can be negative.

        Examples
        --------
        >>> fit = lineal.iv("body_mass_g ~ sex | flipper_length_mm ~ species", "examples/penguins.csv")
        >>> fit.glance()["n"].item()
        333
        """
        return frame(self._statistics())

    def wald(self, outcome: int = 0, *, tested: bool = False) -> Wald:
        wald = super().wald(outcome, tested=tested)
        if not self._is_weak:
            return wald
        nearly_strong = bool(self._strength.min() >= self._strong / 4)
        return WeakWald(**vars(wald), anderson_rubin=self._anderson_rubin, nearly_strong=nearly_strong)

    def summary(self) -> Summary:
        method = f"LIML with kappa {self.estimate.kappa:.6g}" if self.options.method == "liml" else "2SLS"
        summary = self._summary([method, self._robust.method, "95% intervals"], self._remarks())
        table = self.tidy()
        sections = [
            Section("", frame({name: table[name] for name in summary.sections[0].table.columns})),
            Section(f"First stage, on {listed(self.estimate.instruments, most=3)}", self.first_stage()),
        ]
        return replace(summary, sections=sections)

    def _statistics(self) -> dict[str, Any]:
        estimate = self.estimate
        wald = estimate.covariance
        df = estimate.solution.rank - self.encoding.fixed.intercept
        unexplained = estimate.solution.rss[0] / (estimate.total_squares or np.nan)
        has_constant = self.encoding.fixed.intercept or bool(self.encoding.absorbed)
        columns = {
            "n": np.int64(estimate.n),
            "df_resid": np.int64(estimate.df_resid),
            "sigma": self._noise_sd(0),
            "r2": 1 - unexplained,
            "adj_r2": 1 - unexplained * (estimate.n - has_constant) / estimate.df_resid,
            "statistic": wald.statistic[0],
            "df": df,
            "p_value": f_p_value(wald.statistic[0], df, wald.df),
            "kappa": estimate.kappa,
            "effective_f": self._strength.min(),
        }
        for name, test in (("overid", estimate.overid), ("endogeneity", estimate.endogeneity)):
            columns |= {f"{name}_statistic": test.statistic, f"{name}_df": test.df, f"{name}_p_value": test.p_value}
        return columns

    def _remarks(self) -> list[str]:
        estimate, statistics = self.estimate, self._statistics()
        remarks = self._absorbed_remarks()
        remarks.append(f"sigma {number(statistics['sigma'])}, R² {number(statistics['r2'])}")
        for name, test in (
            (f"overidentification: {self._overid_name}", estimate.overid),
            ("endogeneity: Wu-Hausman F", estimate.endogeneity),
        ):
            if not np.isnan(test.statistic):
                remarks.append(f"{name} {number(test.statistic)} on {test.df} df, p {p_value(test.p_value)}")
        if not estimate.overid.df:
            remarks.append("overidentification: no test, as the model is exactly identified")
        sets = [
            f"{term}: " + " and ".join(f"[{number(low)}, {number(high)}]" for low, high in pieces)
            for term, pieces in self._default_sets().items()
            if pieces is not None and len(pieces)
        ]
        if sets:
            remarks.append(
                f"With an effective F below {number(self._strong)}, t tests may mislead. So the p-values and intervals "
                f"allow for weak instruments, from the Anderson-Rubin 95% set for {'; '.join(sets)}."
            )
        return remarks

    def _weakness(self) -> list[str]:
        """Notices of instruments so weak, or so at odds, that the estimates mislead."""
        notices = []
        for (term, pieces), strength in zip(self._default_sets().items(), self._strength, strict=False):
            kept = "Its interval is Student's, which may be too short."
            if pieces is None:
                notices.append(f"The Anderson-Rubin test of {term} is undefined, as with too few clusters. {kept}")
            elif not len(pieces):
                notices.append(f"The Anderson-Rubin set of {term} is empty: the instruments disagree about it. {kept}")
            elif strength < _VERY_WEAK:
                notices.append(
                    f"The instruments are weak for {term}, with an effective F of {number(strength, 3)}. Trust its "
                    "Anderson-Rubin interval, and not the estimates or their standard errors."
                )
        return notices

    @property
    def _endogenous(self) -> list[str]:
        return [self.terms[j] for j in self.estimate.endogenous]

    @property
    def _strong(self) -> float:
        """The effective F from which intervals are Student's."""
        if self.options.method == "liml":
            return _STRONG
        return max(_STRONG, _STRONG_PER_INSTRUMENT * self.estimate.reduced_form.instruments)

    @cached_property
    def _strength(self) -> Array:
        return self.estimate.reduced_form.strength()

    @property
    def _is_weak(self) -> bool:
        """One endogenous column that is weakly identified spoils the t tests of the others too."""
        return bool(not self._strength.min() >= self._strong and self.estimate.solution.rss[0] > 0)

    @property
    def _overid_name(self) -> str:
        return "Sargan" if self.options.covariance == "classical" else "Hansen J"

    @cached_property
    def _anderson_rubin(self) -> AndersonRubin:
        return AndersonRubin(self.estimate.reduced_form, self.estimate.endogenous, self.coefficients[0])

    def _default_sets(self) -> dict[str, Array | None]:
        """Each endogenous column's 95% set, if the instruments are weak."""
        terms = self._endogenous if self._is_weak else []
        return {term: self._anderson_rubin.accepted(column, 0.95) for column, term in enumerate(terms)}

    def _source(self, data: Data, purpose: str, keep: Sequence[str] = ()) -> Source:
        """New rows are not given the lags that only the instruments read."""
        encoding, history = self.encoding, self.encoding.history
        if history is None:
            return super()._source(data, purpose, keep)
        parts = parts_of(sides(self.formula)[1])
        assert parts is not None
        read = (*encoding.formula.responses, *encoding.variables, parts.rest)
        unread = set(parts.instruments.columns) - {name for node in read for name in node.columns}
        history = replace(history, names=tuple(name for name in history.names if name not in unread))
        return Fit._source(replace(self, encoding=replace(encoding, history=history)), data, purpose, keep)

    def _table_rows(self) -> dict[str, float | None]:
        return {"Effective F": float(self._strength.min())}

    def _bread(self, outcome: int) -> Array:
        return self.estimate.bread

    def _equations(self, design: Design) -> EstimatingEquations:
        return iv.equations(iv.solved(design, self.options), self.options)

    def _noise_sd(self, outcome: int) -> float:
        estimate = self.estimate
        mean_weight = estimate.weight / estimate.n if self.options.is_survey else 1.0
        return float(np.sqrt(estimate.solution.rss[0] / estimate.df_resid / mean_weight))

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        columns = super()._predict(new, interval, level)
        if interval is None or not self._is_weak:
            return columns
        robust, mean = self._anderson_rubin, columns["prediction"]
        covariances = to_float(new.rows.X.shifted(self.coefficients[0].x_center) @ robust.covariances)
        below, above = robust.reach(columns["upper"] - mean, covariances, level)
        return {**columns, "lower": mean - below, "upper": mean + above}

    @property
    def _allows_for(self) -> Mapping[str, str]:
        checks = [] if self.options.covariance == "classical" else ["unequal variance"]
        if self.options.allows_correlation:
            checks.append("autocorrelation")
        return dict.fromkeys(checks, f"The {self.error_kind} standard errors allow")

    @property
    def _assumptions(self) -> Assumptions:
        reason = "The residuals are expected to move with the endogenous terms, so a pattern in them shows no fault."
        return Assumptions(
            not_assumed={"non-linearity": reason},
            advice={"unequal variance": "Use cov='HC3', which the tests of the instruments then follow too."},
        )

    def _own_checks(self, source: Source) -> list[Check]:
        strength, overid = self._strength, self.estimate.overid
        term = self._endogenous[strength.argmin()]
        weak = f"The instruments are weak for {term}." if strength.min() < _VERY_WEAK else ""
        at_odds = "The instruments give different estimates." if overid.p_value < 0.05 else ""
        return [
            Check(
                "weak instruments",
                Finding("effective F", float(strength.min()), problem=weak),
                "The instruments predict the endogenous terms.",
                "Rely on anderson_rubin(), and not on standard errors. With many instruments, use method='liml'.",
            ),
            Check(
                "overidentification",
                Finding(self._overid_name, overid.statistic, overid.df, overid.p_value, at_odds),
                "No sign that the instruments disagree.",
                "One may affect the response directly, or the effect may differ among those whom each one moves.",
                "It needs more instruments than endogenous terms.",
            ),
        ]

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import COEFFICIENTS, EFFECTS

        return [COEFFICIENTS, EFFECTS] if self.encoding.absorbed else [COEFFICIENTS]
