"""Logistic regression as a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from lineal.errors import LinealError, listed
from lineal.numerics.arrays import Array
from lineal.options import argument
from lineal.runtime import serial
from lineal.sklearn.base import LinearEstimator
from lineal.sklearn.estimators import ElasticNet, Lasso, Ridge
from lineal.sklearn.formulas import require_predicted
from lineal.sklearn.glm import GLM
from lineal.solvers.families import Binomial
from lineal.solvers.links import LINKS

ModelName = Literal["ridge", "lasso", "elastic_net", "glm"]

_REGRESSORS: dict[str, Any] = {"ridge": Ridge, "lasso": Lasso, "elastic_net": ElasticNet, "glm": GLM}
_LEARNED = ("n_features_in_", "feature_names_in_", "fit_")


class Logistic(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression for two classes; by default with a ridge penalty that held-out deviance chooses.

    The second of `classes_` is the event, and `fit_` is the lineal fit.

    Parameters
    ----------
    model : {"ridge", "lasso", "elastic_net", "glm"}, default "ridge"
        The kind of penalty. "glm" has none, and its `fit_` has standard errors.
    formula : str, optional
        The terms, such as "log(x) + a*b", for an X that may hold text; by default every column.
    penalty : float or list of float, optional
        The size of the penalty, or several to choose from; by default, chosen by cross-validation.
    l1_ratio, standardize, penalty_factors, positive, signs, n_penalties, min_ratio, cv, cv_ordered, rule
        As for `ElasticNet`. `cv` may be any splitter.
    fit_intercept, missing, seed, threads
        As for every estimator.

    Examples
    --------
    >>> from lineal.sklearn import Logistic
    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> Logistic(model="lasso", penalty=0.01).fit(X, y).predict([[0], [9]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        *,
        model: ModelName = "ridge",
        formula: str | None = None,
        penalty: float | Sequence[float] | None = None,
        l1_ratio: float = 0.5,
        standardize: bool = True,
        penalty_factors: Mapping[str, float] | Sequence[float] | None = None,
        positive: bool = False,
        signs: Mapping[str, int] | None = None,
        n_penalties: int = 100,
        min_ratio: float | None = None,
        cv: Any = 10,
        cv_ordered: bool = False,
        rule: Literal["min", "1se"] = "min",
        fit_intercept: bool = True,
        missing: str = "drop",
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """The rows of each of the `groups` stay in one fold."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        classes, events = _two_classes(y)
        if (weights := np.asarray(sample_weight)).shape == events.shape and len(set(events[weights != 0])) == 1:
            raise LinealError("Only one class has rows whose sample_weight is above zero, and two are needed.")
        regressor = self._regressor()
        if isinstance(regressor, GLM):
            regressor.fit(X, events, sample_weight)
        else:
            regressor.fit(X, events, sample_weight, groups)
        self.__dict__.update({name: getattr(regressor, name) for name in _LEARNED if hasattr(regressor, name)})
        self.regressor_: LinearEstimator = regressor
        self.classes_ = classes
        self.coef_, self.intercept_ = regressor.coef_[None], np.atleast_1d(regressor.intercept_)
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class."""
        check_is_fitted(self)
        regressor = self.regressor_
        X = regressor._new_rows(X)
        if regressor._takes_tables or np.isnan(regressor.fit_.coefficients[0].estimate).any():  # type: ignore[attr-defined]
            results = serial.concat(
                each for _, each in regressor.fit_.predict_batches(regressor._table(X), scale="link")
            )
            require_predicted(results)
            return np.array(results["prediction"])
        return np.asarray(X @ self.coef_[0] + self.intercept_[0])

    def predict_proba(self, X: Any) -> Array:
        """A column of probabilities for each of `classes_`."""
        event, other = Binomial("binomial", LINKS["logit"]).chances(self.decision_function(X))
        return np.column_stack([other, event])

    def predict_log_proba(self, X: Any) -> Array:
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Any:
        """The more probable class."""
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags = get_tags(Ridge(formula=self.formula, missing=self.missing)).input_tags
        return tags

    def _regressor(self) -> Any:
        """The estimator of the event's probability. A parameter that it would ignore is an error."""
        parameters = self.get_params(deep=False)
        model = argument("model", parameters.pop("model"), ModelName)
        if isinstance(self.penalty, str):
            raise LinealError("penalty is a number. For its kind, give model='ridge', 'lasso', 'elastic_net' or 'glm'.")
        regressor = _REGRESSORS[model](family="binomial")
        taken, defaults = regressor.get_params(), Logistic().get_params()
        for name in parameters.keys() - taken.keys():
            if not np.array_equal(parameters[name], defaults[name]):
                raise LinealError(f"{name} does not apply to model={model!r}.")
        return regressor.set_params(**{name: value for name, value in parameters.items() if name in taken})


def _two_classes(y: Any) -> tuple[Any, Array]:
    """The sorted labels, and 1 for each row that has the second."""
    if y is None:
        raise LinealError("Logistic requires y to be passed, but the target y is None.")
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) != 2:
        labels = listed([repr(each) for each in classes.tolist()])
        found = f"y has {len(classes)} classes: {labels}" if len(classes) > 1 else f"y has one class, {labels}"
        advice = " For more, wrap it in OneVsRestClassifier." if len(classes) > 2 else ""
        raise LinealError(f"Only binary classification is supported, and {found}.{advice}")
    return classes, codes.astype(float)
