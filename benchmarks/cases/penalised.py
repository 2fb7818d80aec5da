import numpy as np
from harness import Case, Peer, Python, R, arrays

import lineal

RIDGE_PENALTIES = np.geomspace(1e6, 1e-2, 100)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def slopes(fit):
    return fit.tidy()["estimate"][1:]


def scaled(table):
    """scikit-learn's models do not standardise, so it gets columns that need none, and the scales to map back by."""
    X, y = arrays(table)
    return standardised(X), y, X.std(axis=0)


def scikit_learn(name, answer, **options):
    def job(data):
        from sklearn import linear_model

        return getattr(linear_model, name)(**options).fit(*data[:2]), data[2]

    return Python(job, lambda result: answer(*result), scaled)


def as_matrix(table):
    X, y = arrays(table, order="fortran")
    return lineal.matrix(X, y=y)


def glmnet(alpha):
    return R(
        "suppressMessages(library(glmnet)); X <- as.matrix(d[-1])",
        f"cv.glmnet(X, d$y, alpha = {alpha}, nfolds = 10, nlambda = 100, lambda.min.ratio = 0.01)",
        "r$glmnet.fit$beta[, 30]",
    )


def thirtieth(fit):
    """The slopes at one penalty of the path: the chosen one depends on each tool's folds."""
    path = fit.path().filter(penalty=fit.cv_curve()["penalty"][29])
    found = dict(zip(path["term"], path["estimate"], strict=True))
    return [found.get(term, 0.0) for term in fit.terms[1:]]


def with_shared_prior(result):
    """The default prior is timed. scikit-learn has only the shared one, so that is the answer to compare."""
    return slopes(lineal.bayes("y ~ .", result[1], prior="shared"))


CASES = [
    Case(
        "ridge_tall",
        "100,000 × 200, 100 penalties, leave-one-out",
        "penalised_tall",
        Python(lambda table: lineal.ridge("y ~ .", table, penalty=RIDGE_PENALTIES), slopes),
        [Peer("scikit-learn", scikit_learn("RidgeCV", lambda m, sd: m.coef_ / sd, alphas=RIDGE_PENALTIES), 20)],
    ),
    Case(
        "lasso_tall",
        "100,000 × 200, 100 penalties, 10 folds",
        "penalised_tall",
        Python(lambda table: lineal.lasso("y ~ .", table), slopes),
        # The folds differ, and so does the penalty that each chooses.
        [Peer("scikit-learn", scikit_learn("LassoCV", lambda m, sd: m.coef_ / sd, cv=10, eps=1e-4), 10, 1e-2)],
    ),
    Case(
        "bayes_tall",
        "100,000 × 200, scales from the data",
        "penalised_tall",
        Python(lambda table: (lineal.bayes("y ~ .", table), table), with_shared_prior),
        [Peer("scikit-learn", scikit_learn("BayesianRidge", lambda m, sd: m.coef_ / sd), 10)],
    ),
    Case(
        "lasso_wide",
        "500 × 10,000, 100 penalties down to 1%, 10 folds",
        "penalised_wide",
        Python(lambda data: lineal.lasso("y ~ .", data), thirtieth, as_matrix),
        [Peer("glmnet", glmnet(1), 4, 1e-2)],
    ),
]
