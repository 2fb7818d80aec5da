"""Stochastic gradient descent."""

from lineal.models.sgd.fitting import Estimate, fit, update
from lineal.models.sgd.options import Options

__all__ = ["Estimate", "Options", "fit", "update"]
