"""Additive models: penalised splines whose smoothness REML chooses."""
