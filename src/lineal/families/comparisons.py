from lineal.results.comparing import anova

__all__ = ["anova"]
