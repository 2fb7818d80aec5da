"""A quick part of the simulations in `benchmarks/`: the defaults hold their stated rates."""

import pytest
from simulation import all_simulations, rates

QUICK = [simulation for simulation in all_simulations() if simulation.quick_draws]


@pytest.mark.parametrize("simulation", QUICK, ids=lambda simulation: simulation.name)
def test_a_default_holds_its_rate(simulation):
    for measure, rate in rates(simulation, simulation.quick_draws).items():
        assert rate.holds(simulation.expected), (measure, rate)
