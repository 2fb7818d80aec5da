"""The families of a generalised model, in which g(μ) = η and Var y = φ·V(μ)/w (McCullagh and Nelder 1989).

A family holds its link. Its methods take the linear predictor η, offset included, because μ loses its digits near 1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from lineal.errors import LinealError, listed
from lineal.lazy import special
from lineal.numerics.arrays import Array, Mask
from lineal.options import Common, option
from lineal.rows.rows import Rows
from lineal.solvers.links import LINKS, Link, LinkName

FamilyName: TypeAlias = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "negative_binomial",
    "gamma",
    "inverse_gaussian",
    "tweedie",
]

_CANONICAL = (("binomial", "logit"), ("poisson", "log"), ("gamma", "inverse"))
_TINY = 1e-300  # Added inside a logarithm whose factor is zero wherever its argument is.


class Working(NamedTuple):
    """One step of Fisher scoring regresses η + `residual` on X, with these weights times the prior weights."""

    weights: Array  # (dμ/dη)² / V(μ).
    residual: Array  # (y - μ) / (dμ/dη).

    @property
    def score(self) -> Array:
        """The derivative of minus half the unit deviance with respect to η."""
        return self.weights * self.residual


@dataclass(frozen=True)
class Family(ABC):
    """A distribution and a link. A binomial `y` is the share of successes, and its trials are among the weights."""

    name: FamilyName
    link: Link

    links: ClassVar[tuple[LinkName, ...]]  # Those that it takes, the default first.
    is_discrete: ClassVar[bool] = False

    @property
    def has_dispersion(self) -> bool:
        """Whether φ is estimated. Otherwise it is 1."""
        return self.name not in ("binomial", "poisson", "negative_binomial")

    @property
    def has_likelihood(self) -> bool:
        return self.name not in ("quasibinomial", "quasipoisson", "tweedie")

    @property
    def is_least_squares(self) -> bool:
        return self.name == "gaussian" and self.link.name == "identity"

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return self.is_least_squares or (self.name.removeprefix("quasi"), self.link.name) in _CANONICAL

    @property
    def is_convex(self) -> bool:
        """Whether the deviance is convex in η and finite everywhere, so that any start will do."""
        if self.link.complement or self.is_least_squares:
            return True
        return self.link.name == "log" and self.bounds == (0, np.inf) and getattr(self, "power", 1) <= 2

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The limits of the mean."""

    @property
    @abstractmethod
    def rule(self) -> str:
        """What a response must be, in words."""

    @abstractmethod
    def allows(self, y: Array) -> Mask:
        """Which responses are in the family's range."""

    @abstractmethod
    def variance(self, mu: Array) -> Array:
        """The variance function V(μ)."""

    @abstractmethod
    def variance_slope(self, mu: Array) -> Array:
        """V'(μ)."""

    @abstractmethod
    def deviance(self, y: Array, eta: Array) -> Array:
        """Each row's deviance at a weight of 1. It is NaN or infinite where η gives no valid mean."""

    @abstractmethod
    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        """Each row's log density, for a family that `has_likelihood`."""

    def working(self, y: Array, eta: Array) -> Working:
        """The working weights and working residuals at η."""
        mu = self.link.mean(eta)
        slope = mu if self.link.name == "log" else self.link.slope(eta)
        return Working(slope / self.variance(mu) * slope, (y - mu) / slope)

    def curvature(self, eta: Array, working: Working) -> Array:
        """The observed information of each row, for Newton's method. It is kept above a share of the expected one."""
        if self.is_canonical:
            return working.weights
        by_variance = self.variance_slope(self.link.mean(eta)) * working.weights / self.link.slope(eta)
        return working.weights * np.maximum(1 - working.residual * (self.link.bend(eta) - by_variance), 0.01)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """Each row's deviance, score and curvature. The usual links have closed forms that share the mean."""
        working = self.working(y, eta)
        return self.deviance(y, eta), working.score, self.curvature(eta, working)

    def reweighted(self, rows: Rows, eta: Array) -> Rows:
        """The rows of one step from η: their working weights, and their working response less any offset."""
        weights, residual = self.working(rows.response[0], eta)
        return rows.reweighted(weights, eta + residual if rows.offset is None else eta - rows.offset + residual)

    def start(self, y: Array, mean: float) -> Array:
        """A valid η for each row, from its response and the mean of all responses, in any units."""
        mu = (y + mean) / 2
        return self.link.predictor(mu if self.is_least_squares else np.where(mu > 0, mu, abs(mean) / 2))

    def mean(self, eta: Array) -> Array:
        """μ, or NaN where η gives none in the family's range."""
        low, high = self.bounds
        with np.errstate(all="ignore"):
            mu = self.link.mean(eta)
        is_valid = (mu > low) & (mu <= high)
        if self.link.needs_positive:
            is_valid = is_valid & (eta > 0)
        return np.where(is_valid, mu, np.nan)

    def _valid_mean(self, eta: Array) -> Array:
        return self.link.mean(eta) if self.link.name == "log" else self.mean(eta)


@dataclass(frozen=True)
class Gaussian(Family):
    links = ("identity", "log", "inverse")
    bounds = (-np.inf, np.inf)
    rule = "a number"

    def allows(self, y: Array) -> Mask:
        return np.isfinite(y)

    def variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def variance_slope(self, mu: Array) -> Array:
        return np.zeros_like(mu)

    def deviance(self, y: Array, eta: Array) -> Array:
        return np.square(y - self.link.mean(eta))

    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        return np.asarray(
            -0.5 * (np.log(2 * np.pi * dispersion / weights) + weights * self.deviance(y, eta) / dispersion)
        )


@dataclass(frozen=True)
class Binomial(Family):
    links = ("logit", "probit", "cloglog", "log", "identity")
    is_discrete = True
    bounds = (0.0, 1.0)
    rule = "from 0 to 1 (for counts of successes, write cbind(successes, failures))"

    def allows(self, y: Array) -> Mask:
        return (y >= 0) & (y <= 1)

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def variance_slope(self, mu: Array) -> Array:
        return 1 - 2 * mu

    def chances(self, eta: Array) -> tuple[Array, Array]:
        """μ and 1 - μ."""
        if self.link.name == "logit":  # One exponential gives both.
            odds = LINKS["log"].mean(eta)
            rest = 1 / (1 + odds)
            return odds * rest, rest
        if self.link.complement:
            return self.link.mean(eta), self.link.complement(eta)
        mu = self.mean(eta)
        return mu, 1 - mu

    def working(self, y: Array, eta: Array) -> Working:
        p, q = self.chances(eta)
        variance = p * q
        error = y * q - (1 - y) * p  # y - μ, with its digits where μ is near 1.
        if self.link.name == "logit":
            return Working(variance, error / variance)
        slope = self.link.slope(eta)
        return Working(slope / variance * slope, error / slope)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if self.link.name != "logit":
            return super().derivatives(y, eta)
        p, q = self.chances(eta)
        return self._deviance(y, p, q), y * q - (1 - y) * p, p * q

    def deviance(self, y: Array, eta: Array) -> Array:
        return self._deviance(y, *self.chances(eta))

    def _deviance(self, y: Array, p: Array, q: Array) -> Array:
        rest = 1 - y
        if np.vdot(y, rest) == 0:  # Each row is a yes or a no.
            return np.asarray(-2 * np.log(y * p + rest * q))
        return np.asarray(2 * (y * np.log(y / p + _TINY) + rest * np.log(rest / q + _TINY)))

    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        p, q = self.chances(eta)
        successes, failures = weights * y, weights * (1 - y)
        density = successes * np.log(p) + failures * np.log(q)
        if (successes * failures).any():
            density += special.gammaln(weights + 1) - special.gammaln(successes + 1) - special.gammaln(failures + 1)
        return np.asarray(density)

    def start(self, y: Array, mean: float) -> Array:
        return self.link.predictor((y + min(max(mean, 0.01), 0.99)) / 2)


@dataclass(frozen=True)
class Tweedie(Family):
    """V(μ) = μ^`power`. The Poisson, gamma and inverse Gaussian families have powers of 1, 2 and 3."""

    power: float

    links: ClassVar[tuple[LinkName, ...]] = ("log", "identity", "sqrt", "inverse", "inverse_squared")
    bounds = (0.0, np.inf)

    @property
    def rule(self) -> str:
        return "0 or more" if self.power < 2 else "above 0 (tweedie with a power between 1 and 2 allows zeros)"

    def allows(self, y: Array) -> Mask:
        return y >= 0 if self.power < 2 else y > 0

    def variance(self, mu: Array) -> Array:
        return mu if self.power == 1 else np.asarray(mu**self.power)

    def variance_slope(self, mu: Array) -> Array:
        return np.asarray(self.power * mu ** (self.power - 1))

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.is_convex:
            return super().derivatives(y, eta)
        mu, p = self.link.mean(eta), self.power
        if p == 1:
            return self._deviance(y, mu), y - mu, mu
        factor = mu ** (1 - p)
        return self._deviance(y, mu), (y - mu) * factor, np.maximum((2 - p) * mu + (p - 1) * y, 0.01 * mu) * factor

    def deviance(self, y: Array, eta: Array) -> Array:
        return self._deviance(y, self._valid_mean(eta))

    def _deviance(self, y: Array, mu: Array) -> Array:
        ratio, p = y / mu, self.power
        if p == 1:
            return np.asarray(2 * (y * np.log(ratio + _TINY) - (y - mu)))
        if p == 2:
            return np.asarray(2 * (ratio - 1 - np.log(ratio)))
        return np.asarray(2 * mu ** (2 - p) * ((ratio ** (2 - p) - 1) / (2 - p) - (ratio - 1)) / (1 - p))

    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        precision = weights / dispersion
        if self.name == "gamma":
            at_mean = precision * (np.log(precision) - 1) - special.gammaln(precision) - np.log(y)
        else:  # The saddlepoint density, which is exact for the inverse Gaussian family.
            at_mean = -0.5 * (np.log(2 * np.pi / precision) + self.power * np.log(y))
        return np.asarray(at_mean - 0.5 * precision * self.deviance(y, eta))


@dataclass(frozen=True)
class Poisson(Tweedie):
    power: float = 1.0

    links = ("log", "identity", "sqrt")
    is_discrete = True

    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        """A row of weight w counts w times, as in R."""
        mu = self._valid_mean(eta)
        return np.asarray(weights * (y * np.log(mu) - mu - _log_factorial(y)))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """V(μ) = μ + μ²/θ. An infinite θ gives the Poisson family."""

    theta: float = np.inf

    links = Poisson.links
    is_discrete = True
    bounds = (0.0, np.inf)
    rule = "0 or more"

    def allows(self, y: Array) -> Mask:
        return y >= 0

    def variance(self, mu: Array) -> Array:
        return mu * (1 + mu / self.theta)

    def variance_slope(self, mu: Array) -> Array:
        return 1 + 2 * mu / self.theta

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.is_convex:
            return super().derivatives(y, eta)
        mu = self.link.mean(eta)
        factor = 1 / (1 + mu / self.theta)
        return self._deviance(y, mu), (y - mu) * factor, mu * (1 + y / self.theta) * factor**2

    def deviance(self, y: Array, eta: Array) -> Array:
        return self._deviance(y, self._valid_mean(eta))

    def _deviance(self, y: Array, mu: Array) -> Array:
        theta, excess = self.theta, y - mu
        if np.isfinite(theta):  # (y + θ)·log((y + θ)/(μ + θ)), with its digits however large θ or μ is.
            excess = (y + theta) * np.copysign(np.log1p(np.abs(excess) / (np.minimum(y, mu) + theta)), excess)
        return np.asarray(2 * (y * np.log(y / mu + _TINY) - excess))

    def log_likelihood(self, y: Array, eta: Array, weights: Array | float = 1.0, dispersion: float = 1.0) -> Array:
        mu, theta = self._valid_mean(eta), self.theta
        if np.isinf(theta):
            return Poisson("poisson", self.link).log_likelihood(y, eta, weights)
        ways = -special.betaln(theta, y + 1) - np.log(theta + y)
        return np.asarray(weights * (ways - theta * np.log1p(mu / theta) - y * np.log1p(theta / mu)))


def _log_factorial(y: Array) -> Array:
    """log y!, from a table where the counts are small and whole."""
    if len(y) and (most := y.max()) < min(len(y), 4096) and ((whole := y.astype(np.intp)) == y).all():
        return np.append(0, np.log(np.arange(1, most + 1)).cumsum()).take(whole)
    return np.asarray(special.gammaln(y + 1))


_KINDS: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "quasibinomial": Binomial,
    "poisson": Poisson,
    "quasipoisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Tweedie,
    "inverse_gaussian": Tweedie,
    "tweedie": Tweedie,
}
_POWERS = {"gamma": 2.0, "inverse_gaussian": 3.0}


@dataclass(frozen=True, kw_only=True)
class FamilyOptions(Common):
    """The options of a model that takes a family. One that needs `family` to be given declares it again as None."""

    family: FamilyName | None = option("gaussian", "the distribution of the response")
    link: LinkName | None = option(None, "the function of the mean that is linear; by default the family's usual one")
    power: float | None = option(None, "for tweedie, the power of the mean in the variance", within="[1, 10]")

    def check(self) -> None:
        super().check()
        if self.family is None:
            raise LinealError(f"Give family=, one of {listed([repr(name) for name in _KINDS], most=len(_KINDS))}.")
        if self.family == "tweedie" and self.power is None:
            raise LinealError("family='tweedie' needs power=, such as 1.5 for amounts that are often zero.")
        if self.family != "tweedie" and self.power is not None:
            raise LinealError(f"power is for family='tweedie', and family is {self.family!r}.")
        links = _KINDS[self.family].links
        if self.link not in (None, *links):
            raise LinealError(f"The {self.family} family takes the links {listed(list(map(repr, links)))}.")

    @property
    def distribution(self) -> Family:
        """The family with its link. A negative binomial's θ is infinite until `replace` sets it."""
        assert self.family is not None
        kind = _KINDS[self.family]
        link = LINKS[self.link or kind.links[0]]
        if kind is Tweedie:
            return Tweedie(self.family, link, self.power or _POWERS[self.family])
        return kind(self.family, link)

    @property
    def has_binary_response(self) -> bool:
        return self.family in ("binomial", "quasibinomial")


def with_theta(family: Family, theta: float | None) -> Family:
    """The family at an estimated θ. Only the negative binomial has one."""
    if isinstance(family, NegativeBinomial) and theta is not None:
        return replace(family, theta=theta)
    return family
