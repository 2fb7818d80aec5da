"""The result of gradient descent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from lineal.errors import counted
from lineal.fit.linear import LinearFit
from lineal.fit.summary import Summary, number
from lineal.fit.tables import frame
from lineal.inference.coefficients import Coefficients
from lineal.models.sgd import estimate as sgd
from lineal.models.sgd.estimate import SGDEstimate
from lineal.models.sgd.options import SGDOptions
from lineal.rows.design import Design
from lineal.rows.request import request_of, run_of
from lineal.sources.source import Source

if TYPE_CHECKING:
    from lineal.report.view import Plot


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SGDFit(LinearFit, model="sgd"):
    title = "Stochastic gradient descent"
    description = (
        "The coefficients are found by gradient descent, in small steps that each lower the loss on a few rows."
    )

    options: SGDOptions
    estimate: SGDEstimate

    _estimate = staticmethod(sgd.fit)

    @property
    def coefficients(self) -> list[Coefficients]:
        return [self.estimate.coefficients]

    @property
    def quantiles(self) -> list[float]:
        return [self.options.tau] if self.options.loss == "quantile" else []

    @property
    def epochs(self) -> int:
        """How many epochs the descent took."""
        return len(self.estimate.losses) - 1

    @property
    def learning_rate(self) -> float | None:
        """The given rate, or the last one chosen. None where no step by rows was needed."""
        return None if np.isnan(self.estimate.rate) else self.estimate.rate

    def history(self) -> pl.DataFrame:
        """`loss` at the start, which is `epoch` 0, and after each epoch; over all rows seen by then.

        Examples
        --------
        >>> fit = lineal.sgd("body_mass_g ~ flipper_length_mm", "examples/penguins.csv")
        >>> fit.history().columns
        ['epoch', 'loss']
        """
        losses = self.estimate.losses
        return frame({"epoch": np.arange(len(losses)), "loss": losses})

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        options = self.options
        estimate = self.estimate
        statistics = self._statistics()
        squared = options.loss == "squared"
        facts = ["squared loss" if squared else f"quantile loss at tau {options.tau:g}"]
        if options.penalty:
            scale = " on standardised columns" if options.standardize else ""
            facts.append(f"penalty {options.penalty:.4g}{scale}")
        r2 = f", R² {number(statistics['r2'])}" if squared else ""
        remarks = [f"loss {number(statistics['loss'])}{r2}", self._how_it_descended()]
        if estimate.columns.moments is None and not options.penalty:
            remarks.append("The columns are too many to test for dependencies. Dependent ones share their effect.")
        if estimate.updates:
            exact = squared and estimate.columns.moments is not None
            updates = counted(estimate.updates, "update")
            remarks.append(updates if exact else f"{updates}; earlier rows count by an estimate")
        return self._summary(facts, remarks)

    def _how_it_descended(self) -> str:
        size = self.options.batch_size
        steps = {"full": "full batch", 1: "row by row"}.get(size) or f"mini-batches of {size:,}"
        how = f"{counted(self.epochs, 'epoch')}, {steps}"
        if self.options.learning_rate is not None:
            return f"{how}, at the constant learning rate {self.options.learning_rate:g}"
        how += ", with the learning rate chosen from the data"
        if self.estimate.converged:
            how += f"; converged to a tolerance of {self.estimate.tolerance:.1g}"
        return how

    def _plots(self) -> list[Plot]:
        from lineal.models.sgd.plots import plots_of

        return plots_of(self)

    def _statistics(self) -> dict[str, float]:
        estimate, loss = self.estimate, float(self.estimate.losses[-1])
        total = estimate.columns.y_sd**2 * estimate.columns.mean_variance.weight
        by_loss = {"r2": 1 - loss / (total or np.nan)} if self.options.loss == "squared" else {"tau": self.options.tau}
        return {
            "n": int(self.tally.n),
            **by_loss,
            "loss": loss,
            "penalty": self.options.penalty,
        }

    def _updated(self, rows: Source) -> Self:
        """From the new rows alone, so that the cost does not grow with those seen before."""
        design = Design(request_of(self.formula, self.options), rows, run_of(self.options), known=self.encoding)
        estimate = sgd.update(self.estimate, self.encoding, design, self.options)
        design.tally = self.tally.merge(design.tally)
        return self._from(design, self.options, estimate)._detached()
