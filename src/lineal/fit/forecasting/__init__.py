"""Forecasts: the periods to come, and the paths that the model takes through them."""
