from lineal.api import entry
from lineal.models.sgd import Options
from lineal.results.sgd import SGDFit

__all__ = ["sgd"]

sgd = entry(SGDFit, Options, "Stochastic gradient descent, for the squared or the quantile loss.")
