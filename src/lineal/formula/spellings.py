"""This module is now `dialects`."""

from lineal.formula.dialects import columns_named, respelled, with_random_intercept

__all__ = ["columns_named", "respelled", "with_random_intercept"]
