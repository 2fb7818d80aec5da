"""Robust and clustered covariances, for any model that gives a bread and scores."""
