"""What the fits of `mixed` and `gls` share: a covariance from the likelihood, and tests that allow for its error."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from lineal.errors import counted
from lineal.fit.base import Fit
from lineal.fit.criteria import criteria_line, information_criteria
from lineal.fit.linear import LinearFit
from lineal.fit.summary import Section, Summary
from lineal.inference.coefficients import Coefficients
from lineal.lazy import cached_property
from lineal.models.gls.options import GLSOptions
from lineal.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class REMLFit(LinearFit):
    """A fit by REML or maximum likelihood. Its `estimate` has a `loglik`, `n_parameters` and a `small_sample`."""

    options: GLSOptions

    @cached_property
    def coefficients(self) -> list[Coefficients]:
        if self._robust:
            return list(self._robust.coefficients)
        plain, small_sample = self._unadjusted, self.estimate.small_sample
        root = plain.root if small_sample.inflation is None else plain.root @ small_sample.inflation
        return [replace(plain, root=root, df=small_sample.df(plain.raw_root))]

    @property
    def error_kind(self) -> str:
        if self._robust:
            return self._robust.method.replace(" standard errors", "")
        return "model-based" if self.estimate.small_sample.inflation is None else "Kenward-Roger"

    def contrast_df(self, contrasts: Array, outcome: int = 0) -> float:
        return super().contrast_df(contrasts, outcome) if self._robust else self._joint(contrasts)[0]

    def contrast_scale(self, contrasts: Array, outcome: int = 0) -> float:
        return super().contrast_scale(contrasts, outcome) if self._robust else self._joint(contrasts)[1]

    def comparable(self, others: Sequence[Fit]) -> Self:
        """REML's likelihoods compare only where the fixed columns are the same; otherwise this is the ML fit."""
        same = (getattr(fit.options, "reml", False) and getattr(fit, "terms", None) == self.terms for fit in others)
        return self if all(same) or not self.options.reml else self._by_other_likelihood

    def _for_f_tests(self) -> Self:
        """ML's variances are too small, so F tests use REML's. A robust covariance needs no such help."""
        return self if self.options.reml or self._robust else self._by_other_likelihood

    @cached_property
    def _by_other_likelihood(self) -> Self:
        return self._refitted(replace(self.options, reml=not self.options.reml, df="satterthwaite"))

    def _refitted(self, options: Any) -> Self:
        raise NotImplementedError

    @property
    def _unadjusted(self) -> Coefficients:
        """The coefficients with the covariance that takes the variances as known."""
        raise NotImplementedError

    def _joint(self, contrasts: Array) -> tuple[float, float]:
        df, scale = self.estimate.small_sample.joint(np.atleast_2d(contrasts) @ self._unadjusted.raw_root)
        return df, scale

    def _statistics(self, **own: float) -> dict[str, Any]:
        """The row of `glance`, with the model's `own` figures."""
        n, count, loglik = self.tally.n, self.estimate.n_parameters, self.estimate.loglik
        criteria = information_criteria(loglik, count, n)
        return {"n": int(n), "n_parameters": count, "df_resid": int(n) - count} | own | criteria

    def _summary_with(self, groupings: Iterable[str], facts: list[str], sections: list[Section]) -> Summary:
        """The summary, with the method, the tests and the likelihood."""
        method = "REML" if self.options.reml else "ML"
        tests = "Satterthwaite tests" if self.estimate.small_sample.inflation is None else "Kenward-Roger tests"
        groups = [f"{counted(len(self.encoding.levels[name]), 'group')} of {name}" for name in groupings]
        return self._summary(
            [*groups, *facts, method, self._robust.method if self._robust else tests, "95% intervals"],
            [f"{method} {criteria_line(self._statistics())}"],
            sections,
        )

    def _rows_for(self, variances: pl.DataFrame, groupings: Iterable[str]) -> dict[str, float | None]:
        """For `lineal.table`: these SDs and correlations, and the number of groups."""
        rows: dict[str, float | None] = {}
        for group, term, other_term, value in variances.drop("covariance").rows():
            names = [each for each in (term, other_term) if each]
            label = ", ".join(["residual", *names]) if group == "Residual" else f"{', '.join(names)} | {group}"
            rows[f"{'Correlation' if other_term else 'SD'}: {label}"] = value
        return rows | {f"Groups: {name}": len(self.encoding.levels[name]) for name in groupings}
