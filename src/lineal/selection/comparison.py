"""The result of a comparison: each model's held-out error, and the paired differences between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed
from lineal.fit.summary import Section, Summary
from lineal.fit.tables import frame
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.distributions import check_level, t_multiplier

_MERE_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    """Lists have an entry per model, in the order given. Arrays have a row per fold."""

    names: Sequence[str]
    models: Sequence[str]
    formulas: Sequence[str]
    settings: Sequence[str]  # The options that are not at their defaults.
    response: str
    metric: str
    method: str
    rows: Codes
    weights: Array
    errors: Array  # A column per model.
    unpredicted: Sequence[int]
    remarks: Sequence[str]
    notices: list[str]
    auc: Array | None = None  # A column per model, where they predict chances. NaN in a fold with one outcome.

    @property
    def best(self) -> str:
        """The name of the model with the least error."""
        return self.names[self._ranked[0]]

    def tidy(self, against: str | None = None) -> pl.DataFrame:
        """A row per model, best first: its `error`, and its `difference` from the best or from the model `against`.

        Parameters
        ----------
        against : str, optional
            The name of the model from which differences are taken; by default, the best.

        Examples
        --------
        >>> fits = {"flipper": lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")}
        >>> fits["bill"] = lineal.ols("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
        >>> lineal.compare(fits).tidy(against="bill")["name"].to_list()
        ['flipper', 'bill']
        """
        if against is not None and against not in self.names:
            raise LinealError(f"There is no model {against!r}. {did_you_mean(str(against), self.names)}")
        base = self.names.index(self.best if against is None else against)
        error, std_error = self._mean(self.errors)
        difference, difference_error = self._mean(self.errors - self.errors[:, [base]])
        difference_error[base] = np.nan
        columns = {"name": self.names, "model": self.models, "formula": self.formulas}
        figures = {
            "error": error,
            "std_error": std_error,
            "difference": difference,
            "difference_std_error": difference_error,
        }
        if self.auc is not None:
            known = self.weights * ~np.isnan(self.auc[:, 0])
            figures["auc"] = known @ np.nan_to_num(self.auc) / (known.sum() or np.nan)
        counts = {"n": np.full(len(error), self.rows.sum()), "unpredicted": self.unpredicted}
        return frame(columns | figures | counts)[self._ranked]

    def differences(self, level: float = 0.95) -> pl.DataFrame:
        """A row per pair: the error of `name` less that of `other`, which is the better, with a t interval.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Examples
        --------
        >>> fits = {"flipper": lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")}
        >>> fits["bill"] = lineal.ols("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
        >>> lineal.compare(fits).differences().select("name", "other").row(0)
        ('bill', 'flipper')
        """
        check_level(level)
        better, worse = self._ranked[np.array(np.triu_indices(len(self.names), 1))]
        difference, std_error = self._mean(self.errors[:, worse] - self.errors[:, better])
        margin = t_multiplier(level, len(self.rows) - 1 or np.nan) * std_error
        names = pl.Series(self.names)
        pairs = {"name": names[worse], "other": names[better], "difference": difference, "std_error": std_error}
        return frame({**pairs, "conf_low": difference - margin, "conf_high": difference + margin})

    def folds(self) -> pl.DataFrame:
        """Each model's `error` in each fold, and the `n` rows that it is over.

        Examples
        --------
        >>> fits = {"flipper": lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")}
        >>> fits["bill"] = lineal.ols("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
        >>> lineal.compare(fits, cv=5).folds().shape
        (10, 4)
        """
        folds, models = self.errors.shape
        columns: dict[str, Any] = {"fold": np.repeat(np.arange(1, folds + 1), models), "name": [*self.names] * folds}
        return frame(columns | {"n": np.repeat(self.rows, models), "error": self.errors.ravel()})

    def summary(self) -> Summary:
        """What `print` and a notebook show: the ranking, how the folds were cut, and the notices.

        Examples
        --------
        >>> fits = {"flipper": lineal.ols("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")}
        >>> fits["bill"] = lineal.ols("body_mass_g ~ bill_length_mm", "examples/penguins.csv")
        >>> text = str(lineal.compare(fits).summary())
        """
        table = self.tidy()
        margin = float(t_multiplier(0.95, len(self.rows) - 1 or np.nan))
        slack = margin * pl.col("difference_std_error") + _MERE_ROUNDING * pl.col("error")
        close = table.slice(1).filter(pl.col("difference") <= slack)["name"].to_list()
        verdict = f"{self.best} has the least error."
        if len(self.rows) > 1:
            unclear = f" Its lead over {listed(close, most=12)} may be chance: the 95% interval includes zero."
            verdict += unclear if close else " The 95% interval for each of its leads excludes zero."
        facts = [f"{counted(int(self.rows.sum()), 'held-out row')}, {self.method}, {self.metric}"]
        figures = table.drop("model", "formula", "n")
        if not any(self.unpredicted):
            figures = figures.drop("unpredicted")
        models = table.select("name", "model", "formula")
        if any(self.settings):
            models = models.with_columns(options=pl.Series(self.settings)[self._ranked])
        sections = [Section("", figures), Section("", models)]
        return Summary(
            "Comparison of predictions", self.response, facts, sections, [verdict, *self.remarks], self.notices
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _ranked(self) -> Codes:
        return np.argsort(self.weights @ self.errors, kind="stable")

    def _mean(self, each: Array) -> tuple[Array, Array]:
        """The mean over all rows, from the folds' means, and its standard error with each fold as one cluster."""
        shares = self.weights / self.weights.sum()
        folds = len(each)
        mean = shares @ each
        return mean, np.sqrt(np.square(shares) @ np.square(each - mean) * folds / (folds - 1 or np.nan))
