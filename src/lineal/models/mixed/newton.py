"""A safeguarded Newton step on a deviance, which `mixed` and `gls` both take."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lineal.lazy import cached_property
from lineal.numerics.arrays import Array

FLAT = 1e-9  # A curvature below this is zero, on a scale where the Hessian's diagonal is 1.
SADDLE = 1e-5  # One below minus this shows a way down.


class Quadratic:
    """A deviance near a point, along the eigenvectors of its Hessian H, which is first scaled by `diagonal`.

    `limits` give a change of each parameter that is large but not wild. `newton_decrement` is ½g'H⁻¹g, the fall in
    the deviance that the quadratic predicts for a full step.
    """

    def __init__(self, gradient: Array, hessian: Array, diagonal: Array, limits: Array, saddle: float = SADDLE) -> None:
        self.gradient, self.limits = gradient, limits
        self.scale = diagonal[:, None] ** -0.5
        self.curvatures, axes = np.linalg.eigh(hessian * self.scale * self.scale.T)
        self.vectors: Array = axes * self.scale
        slopes = gradient @ self.vectors
        self.lengths = -slopes / np.maximum(np.abs(self.curvatures), FLAT)  # Downhill along every eigenvector.
        self.newton_decrement = -float(slopes @ self.lengths) / 2
        self.is_saddle = bool(self.curvatures[0] < -saddle)

    @cached_property
    def covariance_root(self) -> Array:
        """At an optimum, the estimates have the covariance 2H⁻¹, which is this times its transpose."""
        curved = self.curvatures > FLAT
        return np.asarray(self.vectors[:, curved] * np.sqrt(2 / self.curvatures[curved]))

    @cached_property
    def chart(self) -> Array:
        """At an optimum, the steps along which the deviance rises by about 1, as columns."""
        return self._within_limits(self.vectors * np.sqrt(2 / np.maximum(self.curvatures, 1e-6)))

    def trial_steps(self) -> Iterator[tuple[Array, float]]:
        """Yield ever shorter steps, each with the change in the deviance that it must beat (Armijo's rule).

        The first is Newton's, lengthened to leave a saddle, and with each eigenvector's part held within the `limits`.
        """
        lengths = self.lengths.copy()
        if self.is_saddle and abs(lengths[0]) < 1:
            lengths[0] = math.copysign(1, lengths[0])
        step = self._within_limits(self.vectors * lengths).sum(axis=1)
        for _ in range(25):
            yield step, 0.01 * float(self.gradient @ step)
            step = step / 3

    def _within_limits(self, steps: Array) -> Array:
        """Shorten each column by itself, so that a flat direction does not hold back the rest."""
        return np.asarray(steps / np.abs(steps / self.limits[:, None]).max(axis=0, initial=1))
