"""Generalised least squares: correlated and unequal residuals, alone or beside random effects."""
