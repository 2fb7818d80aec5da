"""This module is now `dialect_names`."""

from lineal.formula.dialect_names import CONSTANTS

__all__ = ["CONSTANTS"]
