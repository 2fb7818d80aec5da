"""One row at a time, as a service predicts. lineal gets a mapping, and scikit-learn the row's columns ready made."""

import numpy as np
import polars as pl
from harness import Case, Peer, Python
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import lineal

NUMBERS = ["x0", "x1", "x2", "x3", "x4"]
TERMS = " + ".join(NUMBERS)


def table(seed):
    rng = np.random.default_rng(seed)
    X, kind, region = rng.uniform(1, 2, (5, 2000)), rng.integers(4, size=2000), rng.integers(30, size=2000)
    y = X.sum(axis=0) + np.sin(kind) + np.cos(region) + rng.standard_normal(2000)
    labels = {"kind": [f"kind {k}" for k in "abcd"], "region": [f"region {k:02}" for k in range(30)]}
    factors = {name: pl.Series(labels[name]).gather(codes) for name, codes in (("kind", kind), ("region", region))}
    return pl.DataFrame({"y": y, "yes": y > np.median(y), **dict(zip(NUMBERS, X, strict=True)), **factors})


def with_dummies(rows):
    return rows.select(*NUMBERS, "kind", "region").to_dummies(["kind", "region"], drop_first=True)


def pipeline(rows):
    """What a user of scikit-learn needs in order to predict from text."""
    X = rows.select(*NUMBERS, "kind", "region")
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["kind", "region"]), remainder="passthrough")
    encoder.set_params(sparse_threshold=0)
    return make_pipeline(encoder, LinearRegression()).fit(X, rows["y"].to_numpy()), X.head(1)


def transformed(rows):
    return rows.select(pl.col("x0").log(), "x1", "x2", "x3", square=pl.col("x1") ** 2, x=pl.col("x2") * pl.col("x3"))


def case(name, job, fit, reads, columns, estimator, response="y", method="predict", others=()):
    def ours(rows):
        return fit(rows), rows.select(reads).row(0, named=True)

    def theirs(rows):
        X = columns(rows).to_numpy(order="c")
        return getattr(estimator.fit(X, rows[response].to_numpy()), method), X[:1]

    peer = Python(lambda pair: pair[0](pair[1]), lambda result: result.ravel()[-1:], theirs)
    own = Python(lambda pair: pair[0].predict(pair[1]), lambda result: result["prediction"], ours)
    return Case(name, f"`predict` for one row, {job}", table, own, [Peer("scikit-learn on an array", peer, 1), *others])


CASES = [
    case(
        "predict_row",
        "five numbers",
        lambda rows: lineal.ols(f"y ~ {TERMS}", rows),
        NUMBERS,
        lambda rows: rows[NUMBERS],
        LinearRegression(),
    ),
    case(
        "predict_row_factors",
        "with two text factors",
        lambda rows: lineal.ols(f"y ~ {TERMS} + kind + region", rows),
        [*NUMBERS, "kind", "region"],
        with_dummies,
        LinearRegression(),
        others=[Peer("scikit-learn pipeline", Python(lambda pair: pair[0].predict(pair[1]), prepare=pipeline))],
    ),
    case(
        "predict_row_terms",
        "with a logarithm, a square and a product",
        lambda rows: lineal.ols("y ~ log(x0) + x1 + x1^2 + x2*x3", rows),
        NUMBERS[:4],
        transformed,
        LinearRegression(),
    ),
    case(
        "predict_row_logistic",
        "binomial",
        lambda rows: lineal.glm(f"yes ~ {TERMS}", rows, family="binomial"),
        NUMBERS,
        lambda rows: rows[NUMBERS],
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10),
        "yes",
        "predict_proba",
    ),
]
