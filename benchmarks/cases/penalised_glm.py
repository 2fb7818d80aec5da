import numpy as np
import polars as pl
import workloads
from cases.penalised import thirtieth
from harness import Case, Peer, Python, R

import lineal


def churn(seed, n=50_000, p=200, active=30):
    """A yes or no that depends on few of many correlated columns."""
    rng = np.random.default_rng(seed)
    x, slopes = workloads.predictors(rng, n, p), np.zeros(p)
    slopes[rng.permutation(p)[:active]] = rng.normal(0, 1.5 / np.sqrt(active), active)
    return pl.DataFrame({"y": 1.0 * (rng.logistic(size=n) < x @ slopes - 1), **workloads.in_real_units(rng, x)})


GLMNET = R(
    "suppressMessages(library(glmnet)); X <- as.matrix(d[-1])",
    "cv.glmnet(X, d$y, family = 'binomial', nfolds = 10, nlambda = 100)",
    "r$glmnet.fit$beta[, 30]",
)

CASES = [
    Case(
        "glm_lasso",
        "50,000 × 200, binomial, 100 penalties, 10 folds",
        churn,
        Python(lambda table: lineal.lasso("y ~ .", table, family="binomial"), thirtieth),
        [Peer("glmnet", GLMNET, 5, 1e-2)],
    ),
]
