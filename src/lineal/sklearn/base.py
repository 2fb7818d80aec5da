"""From scikit-learn's arrays and parameters to a lineal fit, and back."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from lineal.docstrings import with_parameters
from lineal.errors import LinealError, warn_of
from lineal.fit.base import Fit, model_named
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.formula.syntax import Name, quoted
from lineal.grouped.dispatch import fit_model
from lineal.numerics.arrays import Array, Codes
from lineal.options import Common, Declared
from lineal.rows.folds import GivenFolds
from lineal.runtime import serial
from lineal.sklearn.formulas import require_predicted, source_of, split_formula
from lineal.sources.combined import Attached
from lineal.sources.matrices import matrix
from lineal.sources.source import Source

_COMMON = ("missing", "seed", "threads")
_FORMULA = Declared(
    "formula",
    str | None,
    None,
    "the terms, such as 'log(x) + a*b', for an X that may hold text; by default every column",
    None,
    None,
)
_INTERCEPT = Declared("fit_intercept", bool, True, "whether the model has an intercept", None, None)
_FOLDS_IN_A_REFIT = 10  # A splitter's folds belong to its rows, so `fit_.update` and `compare` deal others.


class Estimator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Its parameters are its model's options, but for those that name columns. `fit_` is the lineal fit."""

    model_class: ClassVar[type[Fit]]
    more: ClassVar[Mapping[str, Any]] = {}  # Parameters that stand for what a formula would say.
    defaults: ClassVar[Mapping[str, Any]] = {}  # Those that differ from the model's, or that the model lacks.
    _option_names: ClassVar[list[str]]
    formula: str | None
    missing: str

    def __init_subclass__(cls, model: str | None = None, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if model is None:
            return
        cls.model_class = model_named(model)
        declared = cls.model_class.options_type().declared().values()
        parameters = [_FORMULA]
        parameters += [each for each in declared if each.name not in Common.declared() and not each.reads]
        parameters += [each for each in declared if each.name in _COMMON]
        cls._option_names = [each.name for each in parameters[1:] if each.name not in cls.more]
        cls.__init__ = _initialiser({**cls.more, **{each.name: each.default for each in parameters}, **cls.defaults})  # type: ignore[method-assign]
        described = [_INTERCEPT] if "fit_intercept" in cls.more else []
        cls.__doc__ = with_parameters(cls.__doc__ or "", "", described + parameters)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, y, reset=True)
        return self._fit(X, y, self._weights(sample_weight, X))

    def predict(self, X: Any) -> Array:
        return self._predict(self._new_rows(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self._sparse)
        tags.input_tags.allow_nan = self._takes_tables
        tags.target_tags.multi_output = self._takes_responses
        return tags

    @property
    def _takes_responses(self) -> bool:
        """Whether y may have a column for each of several responses."""
        return "responses" in self.model_class.takes

    @property
    def _sparse(self) -> str | bool:
        return "csr" if issubclass(self.model_class, LinearFit) else False

    @property
    def _takes_tables(self) -> bool:
        """Whether X goes to lineal as it is, and not as a matrix of finite numbers."""
        return self.formula is not None or self.missing == "fill"

    def _new_rows(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        values, names = (None, None) if self._takes_tables else _if_clean(X, 2)
        known = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        if values is not None and values.shape[1] == self.n_features_in_ and names == known:
            return values
        return validate_data(self, X, reset=False, accept_sparse=self._sparse, skip_check_array=self._takes_tables)

    def _checked(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Array]:
        if reset:
            self._forget()
        several = self._takes_responses
        values, names = _if_clean(X, 2) if reset and not self._takes_tables else (None, None)
        response, _ = _if_clean(y, 1)
        if self._takes_tables:
            X = validate_data(
                self, X if hasattr(X, "shape") else np.array(X, object), reset=reset, skip_check_array=True
            )
            y = check_array(y, ensure_2d=False, input_name="y") if several else column_or_1d(y)
        elif values is not None and response is not None and len(values) == len(response):
            X, y = values, response
            self.n_features_in_: int = X.shape[1]
            if names:
                self.feature_names_in_ = np.array(names, dtype=object)
        else:
            X, y = validate_data(
                self, X, y, reset=reset, accept_sparse=self._sparse, multi_output=several, y_numeric=True
            )
        self._flat = y.ndim == 1
        return X, np.asarray(y, dtype=float)

    def _forget(self) -> None:
        """If the new fit fails, the old coefficients must not be left beside the new features."""
        for name in ("fit_", "coef_", "intercept_", "feature_names_in_"):
            if hasattr(self, name):
                delattr(self, name)

    def _fit(self, X: Any, y: Array, per_row: Mapping[str, Any], folds: Codes | None = None, **given: Any) -> Self:
        """`per_row` are options with a value per row, `folds` are a splitter's, and `given` replace parameters."""
        options = self._options() | given | {name: self._column(name) for name in per_row}
        formula = self._formula(y)
        table = self._table(X, y, per_row)
        table.given_folds = folds
        return self._fitted(self.model_class, formula, table, options)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def _formula(self, y: Array) -> str:
        left = " + ".join(map(quoted, self._responses(y)))
        if self.formula is None:
            return f"{left} ~ {self._terms()}"
        _, written, right = split_formula(self.formula, self._column("y"))
        return f"{written if y.ndim == 1 else left} ~ {self._terms().replace('.', right.strip())}"

    def _fitted(self, model_class: type[Fit], formula: str, table: Source, options: Mapping[str, Any]) -> Self:
        checked = model_class.options_type().checked(options)
        try:
            return self._keep(fit_model(model_class, formula, table, checked))
        except LinealError as error:
            raise LinealError(f"{error} (n_samples={table.rows}, n_features={self.n_features_in_})") from None

    def _keep(self, fit: Fit) -> Self:
        self.fit_ = fit._ready_to_leave()  # The caller may go on to change X in place.
        warn_of(fit.notices)
        return self

    def _terms(self) -> str:
        return "."

    def _predict(self, X: Any) -> Array:
        return self._predictions(self.fit_, self._table(X))

    def _predictions(self, fit: Fit, table: Source) -> Array:
        is_transformed = self.formula is not None and not isinstance(fit.encoding.formula.responses[0], Name)
        scale: dict[str, Any] = {"scale": "original"} if is_transformed else {}
        results = serial.concat(each for _, each in fit.predict_batches(table, **scale))
        if self._takes_tables:
            require_predicted(results)
        predictions = results.select(pl.selectors.starts_with("prediction")).to_numpy(writable=True)
        return predictions[:, 0] if self._flat and predictions.shape[1] == 1 else predictions

    def _weights(self, sample_weight: Any, X: Any) -> dict[str, Array]:
        """In scikit-learn a whole-number weight stands for that many rows."""
        if sample_weight is None:
            return {}
        weights = _checked_weights(sample_weight, X.shape[0])
        return {"weights" if (weights % 1).any() else "counts": weights}

    def _names(self) -> list[str]:
        """A term for each feature. One whose name cannot be a term's is called by its position."""
        if not hasattr(self, "feature_names_in_"):
            return [f"x{j}" for j in range(self.n_features_in_)]
        return [name if _can_be_term(name) else self._column(f"x{j}") for j, name in enumerate(self.feature_names_in_)]

    def _column(self, name: str) -> str:
        """A name that no feature has."""
        while name in getattr(self, "feature_names_in_", ()):
            name += "_"
        return name

    def _responses(self, y: Array) -> dict[str, Array]:
        if y.ndim > 1:
            return {self._column(f"y{k}"): each for k, each in enumerate(y.T)}
        name = self._column("y")
        return {name if self.formula is None else split_formula(self.formula, name)[0]: y}

    def _table(self, X: Any, y: Array | None = None, per_row: Mapping[str, Any] | None = None) -> Source:
        columns = {self._column(name): values for name, values in (per_row or {}).items()}
        columns |= {} if y is None else self._responses(y)
        if not self._takes_tables:
            is_numbered = X.shape[1] == self.n_features_in_ and not hasattr(self, "feature_names_in_")
            return matrix(X, None if is_numbered else self._names(), **columns)
        source = source_of(X, self.fit_._kinds if hasattr(self, "fit_") else ())
        return Attached(source, columns) if columns else source


class LinearEstimator(Estimator):
    """As in scikit-learn, a column that cannot be estimated has the coefficient zero.

    With a `family`, `predict` gives the mean, and `coef_` is on the link's scale.
    """

    more: ClassVar[Mapping[str, Any]] = {"fit_intercept": True}
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self, "family", "gaussian") != "gaussian"
        return tags

    def _terms(self) -> str:
        return "." if self.fit_intercept else "0 + ."

    def _keep(self, fit: Fit) -> Self:
        assert isinstance(fit, LinearFit)
        beta = np.array([outcome.estimate for outcome in fit.coefficients])
        beta[np.isnan(beta)] = 0.0
        first = int(fit.encoding.fixed.intercept)
        which = 0 if self._flat and len(beta) == 1 else slice(None)
        self.coef_ = beta[which, first:]
        self.intercept_ = (beta[:, 0] if first else np.zeros(len(beta)))[which]
        return super()._keep(fit)

    def _predict(self, X: Any) -> Array:
        """One product, unless that would lose digits or leave quantiles crossed."""
        if self._takes_tables:
            return super()._predict(X)
        plain = X @ self.coef_.T + self.intercept_
        fit = self.fit_
        assert isinstance(fit, LinearFit)
        if family := family_of(fit):
            return family.mean(plain)
        if not fit.coefficients[0].is_extended and (fit.outcome == "response" or len(fit.labels) == 1):
            return plain
        careful = super()._predict(X)
        return np.where(np.isnan(careful), plain, careful)


class UpdatingEstimator(LinearEstimator):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the fit, in constant memory. The first call fits."""
        first = not hasattr(self, "fit_")
        X, y = self._checked(X, y, reset=first)
        given = self._weights(sample_weight, X)
        per_row = {"weights": np.ones(len(y)), "counts": np.ones(len(y))} | given
        if first:
            return self._fit(X, y, per_row)
        if any(getattr(self.fit_.options, name) is None for name in given):
            raise LinealError("fit() had no sample_weight of this kind. To vary it, use partial_fit from the start.")
        return self._keep(self.fit_._updated(self._table(X, y, per_row)))


class TunedEstimator(LinearEstimator):
    """`cv` may also be any splitter, or a list of splits."""

    cv: Any
    cv_ordered: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """The rows of each of the `groups` stay in one fold."""
        X, y = self._checked(X, y, reset=True)
        per_row = self._weights(sample_weight, X)
        if self.cv is not None and not isinstance(self.cv, int | float | str | np.number):
            if self.cv_ordered:
                raise LinealError("Give a splitter as cv, or cv_ordered, but not both.")
            splits = self.cv.split(X, y, groups) if hasattr(self.cv, "split") else self.cv
            folds = GivenFolds.table_of(splits, len(y))
            return self._fit(X, y, per_row, folds, cv=_FOLDS_IN_A_REFIT)
        if groups is not None:
            return self._fit(X, y, {**per_row, "cv_groups": groups})
        if "counts" in per_row and self._leaves_one_out():
            per_row = {"weights": per_row["counts"]}  # With counts, a row would be predicted from its own copies.
        return self._fit(X, y, per_row)

    def _leaves_one_out(self) -> bool:
        """Whether the tuning leaves out one observation at a time. Folds hold whole rows, whatever their counts."""
        return False


def _if_clean(data: Any, dimensions: int) -> tuple[Array | None, list[str] | None]:
    """The finite numbers of a NumPy or pandas object, and the names of a frame's columns. None for anything else.

    They need none of scikit-learn's checks, which can take longer than a fit.
    """
    names = None
    if type(data).__module__.startswith("pandas") and getattr(data, "ndim", 0) == dimensions:
        kinds = data.dtypes.tolist() if dimensions == 2 else [data.dtype]
        names = data.columns.tolist() if dimensions == 2 else []
        is_named = all(type(name) is str for name in names) and len(set(names)) == len(names)
        if is_named and all(isinstance(kind, np.dtype) and kind.kind in "fi" for kind in kinds):
            data = data.to_numpy()
    if type(data) is not np.ndarray or data.dtype.char not in "fdlq" or data.ndim != dimensions or not data.size:
        return None, None
    return (data, names) if math.isfinite(np.einsum(data, range(dimensions), [])) else (None, None)


def _checked_weights(sample_weight: Any, rows: int) -> Array:
    """A finite weight for each row, of which none is negative and some are positive."""
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(rows, sample_weight)
    weights: Array = check_array(sample_weight, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight")
    if weights.shape != (rows,):
        raise LinealError(f"sample_weight must have the shape {(rows,)}, a weight for each row; got {weights.shape}.")
    if (weights < 0).any():
        raise LinealError(f"sample_weight must not be negative; got {weights.min():g}.")
    if not weights.any():
        raise LinealError("Every sample_weight is zero. At least one must be non-zero.")
    return weights


def _can_be_term(name: str) -> bool:
    """'.' skips a column with no name, and polars takes some names for patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return name not in ("", "Intercept") and not is_pattern


def _initialiser(defaults: Mapping[str, Any]) -> Any:
    """scikit-learn reads an estimator's parameters from the signature of its `__init__`."""

    def __init__(self: object, **given: Any) -> None:
        if not given.keys() <= defaults.keys():
            signature.bind(self, **given)  # It raises Python's usual error.
        vars(self).update(defaults, **given)

    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x) for name, x in defaults.items()]
    signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *keywords])
    vars(__init__)["__signature__"] = signature
    return __init__
