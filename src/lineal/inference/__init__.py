"""Covariances, tests and resampling, shared by the models."""
