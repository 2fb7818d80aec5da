"""Robust regression as an estimator."""

from __future__ import annotations

from lineal.sklearn.base import LinearEstimator


class Robust(LinearEstimator, model="robust"):
    """A linear fit that outliers cannot move: an MM-estimate, or Huber's with `method="huber"`."""
