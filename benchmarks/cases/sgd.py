import numpy as np
from harness import Case, Peer, Python, arrays

import lineal


def scikit_learn(data):
    from sklearn.linear_model import SGDRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    one_epoch = SGDRegressor(penalty=None, average=True, max_iter=1, tol=None, random_state=0)
    return make_pipeline(StandardScaler(), one_epoch).fit(*data), data


def loss(result):
    model, (X, y) = result
    return np.square(y - model.predict(X)).sum()


CASES = [
    Case(
        "sgd",
        "1M × 50, from raw columns to within 0.1% of the least loss",
        "ols_tall",
        Python(lambda table: lineal.sgd("y ~ .", table), lambda fit: fit.glance()["loss"]),
        [Peer("scikit-learn scaling and one averaged epoch", Python(scikit_learn, loss, arrays), 4, rtol=1e-3)],
    )
]
