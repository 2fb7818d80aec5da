"""Linear regression, all of it: one formula, one kind of result."""

from lineal.errors import LinealError, LinealWarning
from lineal.families import MODELS
from lineal.results.fit import Fit, load
from lineal.sources.files import scan
from lineal.sources.matrices import matrix

__version__ = "0.1.0"

__all__ = [
    "Fit",
    "LinealError",
    "LinealWarning",
    "load",
    "matrix",
    "scan",
]
globals().update(MODELS)
