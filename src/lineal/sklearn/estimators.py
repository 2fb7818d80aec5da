"""The estimators that add little to their base classes."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from lineal.sklearn.base import Estimator, LinearEstimator, TunedEstimator, UpdatingEstimator


class OLS(UpdatingEstimator, model="ols"):
    """Least squares."""


class Ridge(TunedEstimator, model="ridge"):
    """Ridge regression; by default with the penalty that leave-one-out chooses."""

    penalty: Any
    family: str
    link: str | None

    def _leaves_one_out(self) -> bool:
        is_tuned = self.penalty is None or np.size(self.penalty) > 1
        is_least_squares = self.family == "gaussian" and self.link in (None, "identity")
        return is_tuned and is_least_squares and self.cv is None and not self.cv_ordered


class Lasso(TunedEstimator, model="lasso"):
    """The lasso; by default with a cross-validated penalty."""


class ElasticNet(TunedEstimator, model="elastic_net"):
    """The elastic net; by default with a cross-validated penalty."""


class Bayes(UpdatingEstimator, model="bayes"):
    """Bayesian regression with a normal prior; by default with scales from the data."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean; with `return_std`, also the SD of a new response, which includes the noise."""
        mean = super().predict(X)
        if not return_std:
            return mean
        fit: Any = self.fit_
        table = self._table(self._new_rows(X))
        of_mean = fit.predict(table, interval="confidence")["std_error"].to_numpy()
        return mean, np.hypot(of_mean, fit.estimate.noise_sd * fit.coefficients[0].widening)


class SGD(UpdatingEstimator, model="sgd"):
    """Stochastic gradient descent."""


class PLS(TunedEstimator, model="pls"):
    """Partial least squares; by default with a cross-validated number of components."""


class Quantile(LinearEstimator, model="quantile"):
    """Quantile regression. With several `tau`, `predict` has a column for each."""


class LocalEstimator(Estimator):
    """A local regression, whose window is by default chosen by leaving out one row at a time."""

    model_class: ClassVar[Any]  # A local model, which can tell whether its tuning finds the copies of a row.
    window: ClassVar[str]  # The parameter that sets its width.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, y, reset=True)
        per_row = self._weights(sample_weight, X)
        is_tuned = getattr(self, self.window) is None
        if (
            "counts" in per_row
            and is_tuned
            and (self._takes_tables or not self.model_class._finds_copies(X, y, per_row["counts"]))
        ):
            per_row = {"weights": per_row["counts"]}  # With counts, a row would be predicted from its own copies.
        return self._fit(X, y, per_row)


class Local(LocalEstimator, model="local"):
    """Local regression with Gaussian weights."""

    window = "bandwidth"


class Loess(LocalEstimator, model="loess"):
    """Local regression with tricube weights on the nearest rows."""

    window = "span"
