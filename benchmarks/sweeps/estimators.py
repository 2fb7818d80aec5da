"""The models that scikit-learn also has."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn import cross_decomposition, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sweeps.jobs import MIXED, NUMERIC, Job, Rival, after, fits, on, own

import lineal
import lineal.sklearn


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def searched_pls():
    return GridSearchCV(cross_decomposition.PLSRegression(), {"n_components": range(1, 6)}, cv=10)


# The name, lineal's estimator and options, scikit-learn's counterpart, and the most cells to give that.
ESTIMATORS = [
    ("ols", "OLS", {}, linear_model.LinearRegression, 6e6),
    ("ridge", "Ridge", {"penalty": 1.0}, linear_model.Ridge, 6e6),
    ("ridge-cv", "Ridge", {}, partial(linear_model.RidgeCV, np.geomspace(1e-2, 1e6, 100)), 1e6),
    ("lasso", "Lasso", {"penalty": 0.05}, partial(linear_model.Lasso, 0.05), 6e6),
    ("lasso-cv", "Lasso", {}, partial(linear_model.LassoCV, cv=10), 1e6),
    ("elastic_net-cv", "ElasticNet", {}, partial(linear_model.ElasticNetCV, cv=10, eps=1e-2), 1e6),
    ("bayes", "Bayes", {}, linear_model.BayesianRidge, 6e6),
    ("pls", "PLS", {"components": 3}, partial(cross_decomposition.PLSRegression, 3), 6e6),
    ("pls-cv", "PLS", {"max_components": 5}, searched_pls, 1e5),
    ("sgd", "SGD", {}, lambda: scaled(linear_model.SGDRegressor(random_state=0)), 1e6),
]


def jobs():
    for name, kind, options, theirs, most in ESTIMATORS:
        tables = (*NUMERIC, *["fat"] * name.startswith(("ridge", "lasso", "elastic", "pls")))

        def ours(sample, data, kind=kind, options=options):
            return getattr(lineal.sklearn, kind)(**options).fit(*data)

        def other(sample, data, theirs=theirs):
            return theirs().fit(*data)

        def with_dummies(sample, frame, theirs=theirs):
            frame = frame[["y", *sample.numbers, *sample.factors]].dropna()
            return theirs().fit(pd.get_dummies(frame.drop(columns="y"), drop_first=True), frame["y"])

        rivals = [Rival("scikit-learn", on("arrays", other), most)]
        yield Job(f"{name}/sklearn", tables, on("arrays", ours), rivals)
        if name == "ols":
            rivals = [Rival("scikit-learn", after("arrays", other, lambda model, data: model.predict(data[0])), most)]
            yield Job("predict/sklearn", NUMERIC, after("arrays", ours, lambda m, data: m.predict(data[0])), rivals)
        else:
            rivals = [Rival("scikit-learn", on("pandas", with_dummies), most)]
            yield from fits(name, ("narrow", *MIXED), own(name.removesuffix("-cv"), **options), rivals, ["pandas"])
