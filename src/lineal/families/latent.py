from lineal.api import entry
from lineal.models.pls import Options
from lineal.results.pls import PLSFit

__all__ = ["pls"]

pls = entry(PLSFit, Options, "Partial least squares, for one response or several.")
