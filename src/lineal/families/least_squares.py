from lineal.api import entry
from lineal.models.ols import Options
from lineal.results.ols import OLSFit

__all__ = ["ols"]

ols = entry(OLSFit, Options, "Least squares, which is also Gaussian maximum likelihood.")
