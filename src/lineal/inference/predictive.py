"""The distribution of one response of a generalised model, from its mean and variance."""

from __future__ import annotations

import numpy as np

from lineal.lazy import special
from lineal.numerics.arrays import Array
from lineal.solvers.families import Binomial, Family, Gaussian, Tweedie

_LEAST_TAIL = 1e-300
_SMALL_COUNT = 100


def quantile(family: Family, mean: Array, variance: Array, probability: float) -> Array:
    """A quantile of a count or an amount. A count is negative binomial, which is Poisson where the two are equal."""
    if family.is_discrete:
        return _count_quantile(mean, variance, probability)
    if family.name == "inverse_gaussian":
        from scipy.stats import invgauss

        return np.asarray(invgauss.ppf(probability, variance / mean**2, scale=mean**3 / variance))
    zero, shape, scale = _zero_and_gamma(family, mean, variance)
    return np.asarray(special.gammaincinv(shape, np.maximum(probability - zero, 0) / (1 - zero)) * scale)


def quantile_residuals(family: Family, y: Array, mean: Array, variance: Array, trials: Array, draws: Array) -> Array:
    """Residuals that are standard normal if the model is right (Dunn and Smyth 1996).

    Where the response has a mass, the uniform `draws` choose a place within it. Each tail is found directly.
    """
    below: list[tuple[Array, Array]]
    if isinstance(family, Gaussian):
        return (y - mean) / np.sqrt(variance)
    if isinstance(family, Binomial):
        k = np.rint(y * trials)
        below = [_binomial_tails(each, np.maximum(np.rint(trials), 1), mean) for each in (k - 1, k)]
    elif family.is_discrete:
        below = [count_tails(each, mean, variance) for each in (np.rint(y) - 1, np.rint(y))]
    elif family.name == "inverse_gaussian":
        root = np.sqrt(mean**3 / variance / y)
        far = np.exp(2 * mean**2 / variance + special.log_ndtr(-root * (y / mean + 1)))
        near = root * (y / mean - 1)
        below = [(special.ndtr(near) + far, special.ndtr(-near) - far)] * 2
    else:
        zero, shape, scale = _zero_and_gamma(family, mean, variance)
        tails: tuple[Array, Array]
        tails = zero + (1 - zero) * special.gammainc(shape, y / scale), (1 - zero) * special.gammaincc(shape, y / scale)
        below = [(np.where(y > 0, tails[0], 0), np.where(y > 0, tails[1], 1)), tails]
    lower, upper = ((1 - draws) * before + draws * at for before, at in zip(*below, strict=True))
    return np.where(lower < upper, 1, -1) * special.ndtri(np.maximum(np.minimum(lower, upper), _LEAST_TAIL))


def chance_of_zero(mean: Array, variance: Array) -> Array:
    """The chance that a count is zero."""
    size = _size(mean, variance)
    return np.asarray(np.exp(-size * np.log1p(mean / size)))


def _size(mean: Array, variance: Array) -> Array:
    """The negative binomial's θ. One that is huge stands for the Poisson distribution."""
    return mean / np.maximum(variance / mean - 1, 1e-9)


def count_tails(k: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """P(Y ≤ k) and P(Y > k)."""
    next_count = np.maximum(k, 0) + 1
    if (variance > mean * (1 + 1e-9)).any():
        size = _size(mean, variance)
        lower = special.betainc(size, next_count, size / (size + mean))
        upper = special.betainc(next_count, size, mean / (size + mean))
    else:
        lower, upper = special.gammaincc(next_count, mean), special.gammainc(next_count, mean)
    return np.where(k < 0, 0, lower), np.where(k < 0, 1, upper)


def _binomial_tails(k: Array, trials: Array, chance: Array) -> tuple[Array, Array]:
    if (trials == 1).all():
        lower, upper = 1 - chance, chance
    else:
        successes, failures = np.maximum(k, 0) + 1, np.maximum(trials - k, 1)
        lower, upper = special.betainc(failures, successes, 1 - chance), special.betainc(successes, failures, chance)
    return np.where(k < 0, 0, np.where(k < trials, lower, 1)), np.where(k < 0, 1, np.where(k < trials, upper, 0))


def _count_quantile(mean: Array, variance: Array, probability: float) -> Array:
    """The least k with P(Y ≤ k) ≥ `probability`. A small one comes from adding up the chances of 0, 1, 2 and so on."""
    size, chance = _size(mean, variance), chance_of_zero(mean, variance)
    ratio, total, quantiles = mean / (mean + size), chance, 0 * chance
    for k in range(_SMALL_COUNT):
        if not (is_short := total < probability).any():
            return quantiles
        chance = chance * ratio * (size + k) / (k + 1)
        total, quantiles = total + chance, quantiles + is_short
    quantiles[is_short] = _by_bisection(mean[is_short], variance[is_short], probability)
    return quantiles


def _by_bisection(mean: Array, variance: Array, probability: float) -> Array:
    """The same quantile, from between Cantelli's bounds."""
    sd, size = np.sqrt(variance), _size(mean, variance)
    low = np.maximum(np.floor(mean - sd * np.sqrt((1 - probability) / probability)) - 1, -1)
    high = np.ceil(mean + sd * np.sqrt(probability / (1 - probability)))
    while (high - low > np.maximum(1, 1e-12 * high)).any():
        middle = np.maximum(np.floor((low + high) / 2), 0)
        is_enough = special.betainc(size, middle + 1, size / (size + mean)) >= probability
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high


def _zero_and_gamma(family: Family, mean: Array, variance: Array) -> tuple[Array | float, Array, Array]:
    """The chance of a zero, and the shape and scale of the gamma distribution that has the other values' moments."""
    if not (isinstance(family, Tweedie) and family.power < 2):
        return 0.0, mean**2 / variance, variance / mean
    positive = -np.expm1(-(mean**2) / variance / (2 - family.power))
    their_mean = mean / positive
    their_variance = np.maximum((variance + mean**2) / positive - their_mean**2, 1e-12 * variance)
    return 1 - positive, their_mean**2 / their_variance, their_variance / their_mean
