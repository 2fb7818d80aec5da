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
        return len(self.estimate.losses) - 1

    @property
    def learning_rate(self) -> float | None:
        """The given rate, or the last one chosen. None where no step by rows was needed."""
        return None if np.isnan(self.estimate.rate) else self.estimate.rate

    def history(self) -> pl.DataFrame:
        """`loss` at the start, which is `epoch` 0, and after each epoch; over all rows seen by then."""
        losses = self.estimate.losses
        return frame({"epoch": np.arange(len(losses)), "loss": losses})

    def glance(self) -> pl.DataFrame:
        return frame(self._statistics())

    def summary(self) -> Summary:
        options, estimate, s = self.options, self.estimate, self._statistics()
        squared, size = options.loss == "squared", options.batch_size
        facts = ["squared loss" if squared else f"quantile loss at tau {options.tau:g}"]
        facts += [f"penalty {options.penalty:.4g}{' on standardised columns' * options.standardize}"] * bool(
            options.penalty
        )
        steps = "full batch" if size == "full" else "row by row" if size == 1 else f"mini-batches of {size:,}"
        epochs = counted(self.epochs, "epoch")
        if options.learning_rate is not None:
            how = f"{epochs}, {steps}, at the constant learning rate {options.learning_rate:g}"
        else:
            how = f"{epochs}, {steps}, with the learning rate chosen from the data"
            how += f"; converged to a tolerance of {estimate.tolerance:.1g}" * estimate.converged
        remarks = [f"loss {number(s['loss'])}" + (f", R² {number(s['r2'])}" if squared else ""), how]
        if estimate.columns.moments is None and not options.penalty:
            remarks.append("The columns are too many to test for dependencies. Dependent ones share their effect.")
        if estimate.updates:
            exact = squared and estimate.columns.moments is not None
            remarks.append(counted(estimate.updates, "update") + "; earlier rows count by an estimate" * (not exact))
        return self._summary(facts, remarks)

    def _plots(self) -> list[Plot]:
        from lineal.models.sgd.plots import plots_of

        return plots_of(self)

    def _statistics(self) -> dict[str, float]:
        estimate, loss = self.estimate, float(self.estimate.losses[-1])
        total = estimate.columns.y_sd**2 * estimate.columns.margins.weight
        own = {"r2": 1 - loss / (total or np.nan)} if self.options.loss == "squared" else {"tau": self.options.tau}
        return {
            "n": int(self.tally.n),
            **own,
            "loss": loss,
            "penalty": self.options.penalty,
        }

    def _updated(self, rows: Source) -> Self:
        """From the new rows alone, so that the cost does not grow with those seen before."""
        design = Design(request_of(self.formula, self.options), rows, run_of(self.options), known=self.encoding)
        estimate = sgd.update(self.estimate, self.encoding, design, self.options)
        design.tally = self.tally.merge(design.tally)
        return self._from(design, self.options, estimate)._detached()
