"""Regression that outliers cannot move."""
