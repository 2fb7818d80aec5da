"""The generalised linear model as an estimator."""

from __future__ import annotations

from typing import Any, ClassVar

from lineal.fit.generalised import GeneralisedFit
from lineal.numerics.arrays import Array
from lineal.sklearn.base import LinearEstimator


class GLM(LinearEstimator, model="glm"):
    """A generalised linear model, by default Gaussian. `predict` gives the mean, and `coef_` is on the link's scale."""

    defaults: ClassVar[dict[str, Any]] = {"family": "gaussian"}

    @property
    def _takes_responses(self) -> bool:
        return False

    def _predict(self, X: Any) -> Array:
        fit = self.fit_
        assert isinstance(fit, GeneralisedFit)
        if fit.estimate.separated.any():  # The coefficients that separation leaves null still serve the other rows.
            return self._predictions(fit, self._table(X))
        return super()._predict(X)
