from lineal.api import entry
from lineal.models.local import LocalOptions, LoessOptions
from lineal.results.local import LocalFit, LoessFit

__all__ = ["local", "loess"]

local = entry(LocalFit, LocalOptions, "Local polynomial regression with Gaussian weights, exact at every point.")
loess = entry(LoessFit, LoessOptions, "LOESS: local polynomials on the nearest rows, exact at every point.")
