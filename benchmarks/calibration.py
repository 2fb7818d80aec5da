"""Measure the rates of the default intervals, tests and checks beside the classical ones, as a Markdown table.

python benchmarks/calibration.py [PREFIX ...] [--seed N] [--scale F]
"""

import argparse
import sys
import warnings

import numpy as np
from simulation import all_simulations, rates

import lineal

HEADER = (
    "| Design | Default, % | Width | Classical | Its rate, % | Its width |\n| --- | ---: | ---: | --- | ---: | ---: |"
)


def cells(rate):
    return f"{rate.percent:.1f} | {'' if np.isnan(rate.width) else f'{rate.width:.3g}'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of draws")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", lineal.LinealWarning)
    print(HEADER)
    missed = 0
    for simulation in all_simulations():
        if not simulation.name.startswith(tuple(arguments.prefixes)):
            continue
        draws = max(round(simulation.draws * arguments.scale), 2)
        classical = rates(simulation, draws, arguments.seed, simulation.classical) if simulation.classical else {}
        for measure, rate in rates(simulation, draws, arguments.seed).items():
            name = ": ".join(filter(None, [simulation.name, measure]))
            if not rate.holds(simulation.expected):
                missed += 1
                name += " **missed**"
            beside = " | | "
            if measure in classical:
                method = ", ".join(f"{option}={value!r}" for option, value in simulation.classical.items())
                beside = f"`{method}` | {cells(classical[measure])}"
            print(f"| {name} | {cells(rate)} | {beside} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
