"""This module is now `level_checks`."""

from lineal.formula.level_checks import require_time_order

__all__ = ["require_time_order"]
