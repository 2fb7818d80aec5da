"""Penalised logistic and Poisson regression, on tall, wide and sparse columns. Every tool scales the columns."""

from functools import partial
from importlib import import_module

import numpy as np
from harness import Python
from scipy import sparse
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sweeps.glm import redrawn
from sweeps.jobs import NUMERIC, Job, Rival

import lineal.sklearn

PENALTY = 0.01  # Against half the mean deviance, as in glmnet and glum.


def dense(sample):
    return sample.arrays


def one_hot(sample):
    """The numbers, and a dummy column for each level of each text column. There is an `id` for every ten rows."""
    table = sample.polars.drop_nulls()
    dummies = OneHotEncoder().fit_transform(table.select(*sample.factors, "id", "id2").to_numpy())
    return sparse.hstack([table.select(sample.numbers).to_numpy(), dummies], format="csr"), table["y"].to_numpy()


def ours(family, l1_ratio, tuned, X, y):
    if l1_ratio:
        return lineal.sklearn.Lasso(family=family, penalty=None if tuned else PENALTY).fit(X, y)
    return lineal.sklearn.Ridge(family=family, penalty=None if tuned else PENALTY * len(y)).fit(X, y)


def glum(family, l1_ratio, tuned, X, y):
    module, options = import_module("glum"), {"family": family, "l1_ratio": l1_ratio, "scale_predictors": True}
    if tuned:
        ratio = 1e-2 if X.shape[1] > len(y) else 1e-4
        return module.GeneralizedLinearRegressorCV(cv=10, min_alpha_ratio=ratio, **options).fit(X, y)
    return module.GeneralizedLinearRegressor(alpha=PENALTY, **options).fit(X, y)


def scikit_learn(family, l1_ratio, tuned, X, y):
    options = {"solver": "liblinear", "intercept_scaling": 100} if l1_ratio else {}
    if family == "poisson":
        model = linear_model.PoissonRegressor(alpha=PENALTY)
    elif tuned:
        Cs = np.geomspace(5, 500 if X.shape[1] > len(y) else 5e4, 100) / len(y)
        model = linear_model.LogisticRegressionCV(Cs=Cs, cv=10, l1_ratios=[l1_ratio], scoring="neg_log_loss", **options)
    else:
        model = linear_model.LogisticRegression(C=1 / (PENALTY * len(y)), l1_ratio=l1_ratio, **options)
    return make_pipeline(StandardScaler(with_mean=not sparse.issparse(X)), model).fit(X, y)


def timed(fit, columns, family, l1_ratio, tuned):
    return Python(lambda data: fit(family, l1_ratio, tuned, *data), prepare=lambda s: columns(redrawn(s, family)))


def jobs():
    for family in ("binomial", "poisson"):
        for model, l1_ratio in {"ridge": 0.0, "lasso": 1.0}.items():
            for tuned in (False, True):
                for kind, columns, tables in ("sklearn", dense, (*NUMERIC, "fat")), ("sparse", one_hot, ("messy",)):
                    tool = partial(timed, columns=columns, family=family, l1_ratio=l1_ratio, tuned=tuned)
                    most = 1e5 if tuned else 6e6
                    rivals = [Rival("glum", tool(glum), most)]
                    if family == "binomial" or not (l1_ratio or tuned):  # It has no other Poisson model.
                        rivals.append(Rival("scikit-learn", tool(scikit_learn), most))
                    name = f"{model}-{family}{'-cv' if tuned else ''}/{kind}"
                    yield Job(name, tables, tool(ours), rivals, 1e6 if tuned else np.inf)
