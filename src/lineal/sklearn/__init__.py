"""The models as scikit-learn estimators."""

from importlib.util import find_spec

from lineal.errors import LinealError

if find_spec("sklearn") is None:
    raise LinealError("The estimators need an extra: pip install 'lineal[sklearn]'.")

from lineal.sklearn.estimators import OLS, PLS, SGD, Bayes, ElasticNet, Lasso, Local, Loess, Quantile, Ridge
from lineal.sklearn.gam import GAM
from lineal.sklearn.glm import GLM
from lineal.sklearn.logistic import Logistic
from lineal.sklearn.mixed import Mixed
from lineal.sklearn.robust import Robust

__all__ = [
    "GAM",
    "GLM",
    "OLS",
    "PLS",
    "SGD",
    "Bayes",
    "ElasticNet",
    "Lasso",
    "Local",
    "Loess",
    "Logistic",
    "Mixed",
    "Quantile",
    "Ridge",
    "Robust",
]
