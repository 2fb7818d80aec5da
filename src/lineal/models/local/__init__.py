"""Locally weighted regression, with Gaussian weights or as LOESS."""
