from lineal.api import entry
from lineal.models.ols import Options
from lineal.results import absorbed  # noqa: F401  Loading a model needs its class to exist.
from lineal.results.ols import OLSFit

__all__ = ["ols"]

ols = entry(OLSFit, Options, "Least squares, which is also Gaussian maximum likelihood.")
