"""Link functions: the g for which g(μ) is a model's linear predictor η."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from lineal.lazy import special
from lineal.numerics.arrays import Array

LinkName: TypeAlias = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared", "sqrt"]
Function: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Link:
    """A link with its inverse. The inverse stops just short of where a mean or its square would underflow."""

    name: LinkName
    predictor: Function  # η = g(μ).
    mean: Function  # μ = g⁻¹(η).
    slope: Function  # dμ/dη, as a function of η.
    bend: Function  # The derivative of log |dμ/dη|, as a function of η.
    complement: Function | None = None  # 1 - μ as a function of η, with all its digits where μ is near 1.
    needs_positive: bool = False  # Whether it is defined only for η above zero.

    @property
    def is_unitless(self) -> bool:
        """Whether η is free of the response's units. Such a link sends a mean of zero to minus infinity."""
        return self.name in ("log", "logit", "probit", "cloglog")

    def limits(self, eta: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """The means at the limits of an interval about η, the lesser first. It stops where the link has no inverse."""
        if self.needs_positive or self.name == "inverse":
            low, high = np.where(eta > 0, np.maximum(low, 0.0), low), np.where(eta < 0, np.minimum(high, -0.0), high)
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = self.mean(low), self.mean(high)
        return np.minimum(*ends), np.maximum(*ends)

    def __reduce__(self) -> tuple[Any, ...]:
        return link_named, (self.name,)


def link_named(name: str) -> Link:
    return LINKS[name]


def _within(x: Any, low: float, high: float) -> Array:
    return np.asarray(np.minimum(np.maximum(x, low), high))


def _exp(eta: Any) -> Array:
    return np.asarray(np.exp(_within(eta, -230, 230)))


def _logistic(eta: Any) -> Array:
    return 1 / (1 + _exp(-eta))


def _logistic_density(eta: Any) -> Array:
    odds = _exp(eta)
    return odds / np.square(1 + odds)


def _normal(eta: Any) -> Array:
    return np.asarray(special.ndtr(_within(eta, -25, 25)))


def _normal_density(eta: Any) -> Array:
    return np.asarray(np.exp(-0.5 * np.square(_within(eta, -25, 25))) / np.sqrt(2 * np.pi))


def _hazard(eta: Any) -> Array:
    return np.asarray(np.exp(_within(eta, -230, 5.7)))


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Link("identity", np.asarray, np.asarray, np.ones_like, np.zeros_like),
        Link("log", np.log, _exp, _exp, np.ones_like),
        Link(
            "logit",
            lambda mu: np.log(mu) - np.log1p(-mu),
            _logistic,
            _logistic_density,
            lambda eta: -np.tanh(eta / 2),
            lambda eta: _logistic(-eta),
        ),
        Link("probit", lambda mu: special.ndtri(mu), _normal, _normal_density, np.negative, lambda eta: _normal(-eta)),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-_hazard(eta)),
            lambda eta: _hazard(eta) * np.exp(-_hazard(eta)),
            lambda eta: 1 - _hazard(eta),
            lambda eta: np.exp(-_hazard(eta)),
        ),
        Link("inverse", lambda mu: 1 / mu, lambda eta: 1 / eta, lambda eta: -1 / eta**2, lambda eta: -2 / eta),
        Link(
            "inverse_squared",
            lambda mu: 1 / mu**2,
            lambda eta: 1 / np.sqrt(eta),
            lambda eta: -0.5 / (eta * np.sqrt(eta)),
            lambda eta: -1.5 / eta,
            needs_positive=True,
        ),
        Link("sqrt", np.sqrt, np.square, lambda eta: 2 * eta, lambda eta: 1 / eta, needs_positive=True),
    )
}
