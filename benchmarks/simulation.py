"""Seeded simulations of whether an interval covers, a test keeps its size, and a check finds what is there."""

import importlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The rates to expect, in per cent: of 95% intervals, of 5% tests and checks on correct models, and of real faults.
COVERS = (92.5, 99)
REJECTS = (0, 8)
FINDS = (90, 100)


class Outcome(NamedTuple):
    """What one sample gave: the share of intervals that covered or of tests that rejected, and the intervals' width."""

    share: float
    width: float = np.nan


class Simulation(NamedTuple):
    """`draw(rng, **options)` makes one sample, fits it with these options, and returns an `Outcome` or a truth value.

    It may instead return a mapping from the names of several measures to such values.
    """

    name: str
    draw: Callable
    expected: tuple[float, float] = COVERS
    draws: int = 400
    classical: dict | None = None  # The options of the textbook's method, which is measured on the same samples.
    quick_draws: int = 0  # How many draws the tests take, if any. They must be enough to catch the textbook's method.


class Rate(NamedTuple):
    percent: float
    error: float  # Its Monte Carlo standard error.
    width: float  # The median.

    def holds(self, expected: tuple[float, float]) -> bool:
        return expected[0] - 2 * self.error <= self.percent <= expected[1] + 2 * self.error


def covered(table, truth, rows=slice(None)) -> Outcome:
    """How these rows of `tidy`, of a table of margins or of `predict` did. A null interval counts as a miss."""
    names = ("conf_low", "conf_high") if "conf_low" in table.columns else ("lower", "upper")
    low, high = (table[name].to_numpy()[rows] for name in names)
    return Outcome(float(np.mean((low <= truth) & (truth <= high))), float(np.median(high - low)))


def ar1(rng, n, rho):
    """A stationary series of unit variance."""
    series = rng.standard_normal(n)
    for i in range(1, n):
        series[i] = rho * series[i - 1] + np.sqrt(1 - rho**2) * series[i]
    return series


def rates(simulation: Simulation, draws: int, seed: int = 0, options: dict | None = None) -> dict[str, Rate]:
    """The rate of each measure over so many samples."""
    outcomes = {}
    for k in range(draws):
        rng = np.random.default_rng([seed, k, zlib.crc32(simulation.name.encode())])
        result = simulation.draw(rng, **options or {})
        for measure, value in (result if isinstance(result, dict) else {"": result}).items():
            outcomes.setdefault(measure, []).append(value if isinstance(value, Outcome) else Outcome(float(value)))
    return {measure: _rate(*np.array(each).T) for measure, each in outcomes.items()}


def all_simulations() -> list[Simulation]:
    paths = sorted(Path(__file__).parent.glob("simulations/*.py"))
    return [each for path in paths for each in importlib.import_module(f"simulations.{path.stem}").SIMULATIONS]


def _rate(shares, widths) -> Rate:
    known = widths[~np.isnan(widths)]
    error = 100 * shares.std(ddof=1) / np.sqrt(len(shares))
    if not error:  # Samples that all agree do not make the rate certain. Allow half of one sample's share.
        error = 50 / len(shares)
    return Rate(100 * shares.mean(), error, np.median(known) if len(known) else np.nan)
