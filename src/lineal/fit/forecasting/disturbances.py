"""What makes a forecast uncertain: the noise of each step, and the errors of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal.fit.linear import LinearFit
from lineal.formula.encoding import grouping_parts
from lineal.formula.expressions import bare
from lineal.formula.history import History
from lineal.formula.syntax import Derived
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.numerics.matrix import Matrix
from lineal.rows.series import names_of, time_nodes


@dataclass(frozen=True)
class Disturbances:
    """How each simulated path differs from the forecast, which is path 0.

    `coefficients` has a row per column of the design and `noise` a row per step. `effect` is the error of a unit's
    absorbed effect, which lasts through all steps. `df` is NaN where the paths give no intervals.
    """

    coefficients: Array
    noise: Array
    effect: Array
    df: float

    @staticmethod
    def none(width: int, steps: int) -> Disturbances:
        return Disturbances(np.zeros((width, 1)), np.zeros((steps, 1)), np.zeros(1), np.nan)

    @staticmethod
    def of_noise(sigma: float, width: int, steps: int, paths: int, seed: int) -> Disturbances:
        """Paths that tell how noise carries over to later steps, but give no intervals."""
        noise = np.insert(sigma * _matched_normals(steps, paths, seed), 0, 0.0, axis=-1)
        return Disturbances(np.zeros((width, noise.shape[1])), noise, np.zeros(noise.shape[1]), np.nan)

    @staticmethod
    def of(fit: LinearFit, history: History, steps: int, paths: int) -> Disturbances:
        sigma = fit._noise_sd(0)
        coefficients = fit._with_errors(fit.coefficients[0])
        root = np.nan_to_num(coefficients.raw_root)
        draws = _matched_normals(root.shape[1] + steps + 1, paths, fit.options.seed)
        errors = _about_unbiased(fit, history, root, root @ draws[steps + 1 :])
        levels = max((len(fit.encoding.levels[node.text]) for node in fit.encoding.absorbed), default=0)
        effect = sigma * np.sqrt(levels / fit.tally.n) * draws[steps]
        padded = [np.insert(each, 0, 0.0, axis=-1) for each in (errors, sigma * draws[:steps], effect)]
        return Disturbances(padded[0], padded[1], padded[2], coefficients.least_df)

    @property
    def noise_variance(self) -> float:
        return float(np.square(self.noise[0, 1:]).mean())

    def variance_from_noise(self, values: Array) -> Array:
        """The part of each row's variance over the paths that is due to the noise, whose draws are orthogonal."""
        covariances = np.nan_to_num(values[:, 1:] - values[:, :1]) @ self.noise[:, 1:].T / (values.shape[1] - 1)
        variance: Array = np.square(covariances).sum(axis=1) / (self.noise_variance or 1)
        return variance

    def through(self, X: Matrix, paths: Codes) -> Array:
        """Each row of the design times the errors of the coefficients on its path."""
        columns = [*X.places, *X.index]
        terms = (x * self.coefficients[j, paths] for x, j in zip(to_float(X.vectors), columns, strict=True))
        return sum(terms, np.zeros(len(paths)))


def _matched_normals(count: int, paths: int, seed: int) -> Array:
    """Rows of normal draws with mean 0, variance 1 and no correlation, all exactly, so a linear sum has no noise."""
    half = max(paths // 2, 2 * count)
    draws = np.linalg.qr(np.random.default_rng(seed).normal(size=(half, count)))[0].T * np.sqrt(half)
    return np.hstack([draws, -draws])


def _about_unbiased(fit: LinearFit, history: History, root: Array, errors: Array) -> Array:
    """The coefficients' errors, moved for the bias of the persistence, which is the sum of the response's own lags.

    Least squares finds too little persistence, by about (1 + 3ρ)/n in one series (Kendall 1954) and (1 + ρ)/T beside
    the effects of units (Nickell 1981). Intervals that ignore this are too narrow some steps ahead. The other
    coefficients follow as their covariance says, and no path explodes unless the fit does.
    """
    encoding = fit.encoding
    response = bare(encoding.formula.responses[0]).text
    lags = np.zeros(len(root))  # The contrast that sums the coefficients of the response's lags.
    for block in encoding.fixed.blocks:
        node = block.variables[0].node
        if block.width == len(block.variables) == 1 and isinstance(node, Derived) and node.call.function == "lag":
            lags[block.start] = bare(node.call.arguments[0]).text == response
    variance = float(np.square(lags @ root).sum())
    persistence = float(lags @ np.nan_to_num(fit.coefficients[0].estimate))
    if not variance or abs(persistence) >= 1:
        return errors
    n, units = fit.tally.n, set(names_of(grouping_parts(history.panel)))
    effects = [node for node in (*encoding.absorbed, *encoding.factors) if units & set(node.columns)]
    means = max((len(encoding.levels[node.text]) for node in effects), default=1)
    times = set(names_of(time_nodes(history)))
    means += any(times & set(node.columns) for node in encoding.numerics)  # A trend costs as much as a mean.
    unexplained = min(variance * n / (1 - persistence**2), 1)  # Other predictors that move the response lessen it.
    bias = unexplained * (means * (1 + persistence) + 2 * persistence) / n
    drawn = lags @ errors
    moved: Array = errors + np.outer(root @ (lags @ root) / variance, np.minimum(drawn + bias, 1 - persistence) - drawn)
    return moved
