"""Least squares, which is also Gaussian maximum likelihood."""
