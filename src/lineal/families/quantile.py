from lineal.api import entry
from lineal.models.quantile import Options
from lineal.results.quantile import QuantileFit

__all__ = ["quantile"]

quantile = entry(
    QuantileFit, Options, "Quantile regression, solved exactly. At tau=0.5 it is least absolute deviations."
)
