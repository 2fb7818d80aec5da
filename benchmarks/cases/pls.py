import contextlib

import numpy as np
from harness import Case, Peer, Python, arrays

import lineal
from lineal.rows.folds import Folds


def own(data):
    return lineal.pls("y ~ .", lineal.matrix(data[0], y=data[1]))


def with_folds(table):
    """The same folds for both, so that the error curves can be compared."""
    rows = type("Positions", (), {"position": np.arange(table.height)})
    return *arrays(table), Folds.random(10, 0).of(rows)


def ikpls(data):
    from ikpls.fast_cross_validation.numpy import PLS

    def squares(y, predictions):
        return np.square(predictions - y).sum(axis=(1, 2))

    X, y, folds = data
    with contextlib.redirect_stdout(None):
        errors = PLS(algorithm=2).cross_validate(X, y, 30, folds, squares, n_jobs=1, verbose=0)
    return sum(errors.values()) / len(y)


CASES = [
    Case(
        "pls",
        "20,000 × 500 from arrays, 30 components, 10 folds",
        "pls",
        Python(own, lambda fit: fit.cv_curve()["error"][1:], arrays),
        [Peer("ikpls fast cross-validation", Python(ikpls, prepare=with_folds), 2.5)],
    )
]
