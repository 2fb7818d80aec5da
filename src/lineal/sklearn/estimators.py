"""The estimators that need nothing but their family's name."""

from lineal.sklearn.base import Estimator, LinearEstimator, TunedEstimator, UpdatingEstimator


class OLS(UpdatingEstimator, model="ols"):
    """Least squares."""


class Ridge(TunedEstimator, model="ridge"):
    """Ridge regression; by default with the penalty that leave-one-out chooses."""


class Lasso(TunedEstimator, model="lasso"):
    """The lasso; by default with a cross-validated penalty."""


class ElasticNet(TunedEstimator, model="elastic_net"):
    """The elastic net; by default with a cross-validated penalty."""


class Bayes(UpdatingEstimator, model="bayes"):
    """Bayesian regression with a normal prior; by default with scales from the data."""


class SGD(UpdatingEstimator, model="sgd"):
    """Stochastic gradient descent."""


class PLS(TunedEstimator, model="pls"):
    """Partial least squares; by default with a cross-validated number of components."""


class Quantile(LinearEstimator, model="quantile"):
    """Quantile regression. With several `tau`, `predict` has a column for each."""


class Local(Estimator, model="local"):
    """Local regression with Gaussian weights."""


class Loess(Estimator, model="loess"):
    """Local regression with tricube weights on the nearest rows."""
