"""Choosing between models, by tests of nested fits or by cross-validation."""
