from lineal.api import entry
from lineal.models.mixed.estimate import Options
from lineal.results.mixed import MixedFit

__all__ = ["mixed"]

mixed = entry(MixedFit, Options, "A multilevel model, with random terms such as (x | group), by REML or ML.")
