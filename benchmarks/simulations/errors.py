"""Least squares with clusters, series, absorbed factors and survey designs. Every effect is zero unless it is said."""

from functools import partial

import numpy as np
from simulation import REJECTS, Simulation, ar1, covered

import lineal

CR1 = {"cov": "CR1"}
UNEQUAL = np.ceil(400 / np.arange(1, 41) ** 1.1).astype(int)  # As the sizes of towns fall off.


def ols(formula, data, **options):
    return lineal.ols(formula, data, threads=1, **options)


def trial(rng, sizes, treated, **options):
    """Whole clusters are treated, and a quarter of the variance lies between them."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    arm = (rng.permutation(len(sizes)) < treated) * 1.0
    y = rng.normal(0, 0.5, len(sizes))[g] + rng.normal(0, 0.75**0.5, len(g))
    fit = ols("y ~ arm + x", {"y": y, "arm": arm[g], "x": rng.normal(size=len(g)), "g": g}, cluster="g", **options)
    return {"effect": covered(fit.tidy(), 0, 1), "treated mean": covered(fit.means(at={"arm": 1}), 0)}


def policy(rng, units, periods, treated, cluster="unit", **options):
    """Some units adopt a policy, each at its own time. Every unit's errors are persistent."""
    unit, period = np.divmod(np.arange(units * periods), periods)
    start = np.where(np.arange(units) < treated, rng.integers(2, periods - 1, units), periods)
    y = np.concatenate([ar1(rng, periods, 0.8) for _ in range(units)])
    data = {"y": y, "policy": 1.0 * (period >= start[unit]), "unit": unit, "period": period}
    return covered(ols("y ~ policy | unit + period", data, cluster=cluster, **options).tidy(), 0)


def crossed(rng, firms, years, **options):
    firm, year = np.divmod(np.arange(firms * years), years)
    x, y = (rng.normal(size=firms)[firm] + rng.normal(size=years)[year] + rng.normal(size=len(firm)) for _ in range(2))
    fit = ols("y ~ x", {"y": y, "x": x, "firm": firm, "year": year}, cluster=["firm", "year"], **options)
    return covered(fit.tidy(), 0, 1)


def arms(rng, groups, **options):
    """Whether the test of four arms rejects."""
    g = np.repeat(np.arange(groups), 8)
    data = {"y": rng.normal(size=groups)[g] + rng.normal(size=len(g)), "arm": g % 4, "g": g}
    return (ols("y ~ factor(arm)", data, cluster="g", **options).anova()["p_value"][0] or 1) < 0.05


def series(rng, n, rho, controls=0, control_rho=0.0, cov="HAC"):
    data = {"y": ar1(rng, n, rho), "x": ar1(rng, n, rho)}
    data |= {f"z{j}": ar1(rng, n, control_rho) for j in range(controls)}
    return covered(ols("y ~ .", data, cov=cov).tidy(), 0, 1)


def common_shocks(rng, units, periods, cov="HAC"):
    period = np.tile(np.arange(periods), units)
    x, y = (ar1(rng, periods, 0.6)[period] + rng.normal(size=len(period)) for _ in range(2))
    return covered(ols("y ~ x", {"y": y, "x": x, "t": period}, cov=cov, time="t").tidy(), 0, 1)


def twins(rng, families):
    """Each family's twins and visits connect with no others."""
    twin, visit = np.divmod(np.arange(4 * families), 2)
    x, y = rng.normal(size=(2, len(twin)))
    data = {"y": y, "x": x, "twin": twin, "visit": twin // 2 * 2 + visit}
    return covered(ols("y ~ x | twin + visit", data).tidy(), 0)


def survey(rng, strata, units, share=1.0, **options):
    """People with a large response are sampled twice as often. The population's slope is 1. A `share` is the domain."""
    unit = np.repeat(np.arange(strata * units), 40)
    x, e = rng.normal(size=(2, len(unit))) + rng.normal(0, 0.4, (2, strata * units))[:, unit]
    chance = np.where(x + e > 0, 0.8, 0.4)
    in_domain = rng.random(len(unit)) < share
    columns = {"y": x + e, "x": x, "w": in_domain / chance, "stratum": unit // units, "unit": unit % units}
    sampled = rng.random(len(unit)) < chance
    options = options or {"sampling_weights": "w", "strata": "stratum", "cluster": "unit"}
    table = ols("y ~ x", {name: values[sampled] for name, values in columns.items()}, **options).tidy()
    return {"intercept": covered(table, 0, 0), "slope": covered(table, 1, 1)}


SIMULATIONS = [
    Simulation("cluster: 3 of 24 treated", partial(trial, sizes=[15] * 24, treated=3), classical=CR1),
    Simulation("cluster: 20 of 40 equal", partial(trial, sizes=[15] * 40, treated=20), classical=CR1),
    Simulation("cluster: 20 of 40 unequal", partial(trial, sizes=UNEQUAL, treated=20), classical=CR1),
    Simulation("cluster: 4 of 1,200 treated", partial(trial, sizes=[4] * 1200, treated=4), classical=CR1),
    Simulation("cluster: 40 unequal, 58,000 rows", partial(trial, sizes=40 * UNEQUAL, treated=20), classical=CR1),
    Simulation(
        "cluster: policy in 3 of 25 units",
        partial(policy, units=25, periods=8, treated=3),
        classical=CR1,
        quick_draws=200,
    ),
    Simulation(
        "cluster: two-way, policy in 5 of 40",
        partial(policy, units=40, periods=15, treated=5, cluster=["unit", "period"]),
        classical=CR1,
    ),
    Simulation("cluster: two-way, 30 by 8", partial(crossed, firms=30, years=8), classical=CR1),
    Simulation("cluster: test of 4 arms in 16", partial(arms, groups=16), REJECTS, classical=CR1),
    Simulation("HAC: 120 rows, AR(0.7)", partial(series, n=120, rho=0.7), classical={"cov": "NW"}, quick_draws=300),
    Simulation("HAC: 200 rows, 8 controls", partial(series, n=200, rho=0.7, controls=8), classical={"cov": "NW"}),
    Simulation(
        "HAC: 400 rows, AR(0.9), 8 controls like them",
        partial(series, n=400, rho=0.9, controls=8, control_rho=0.9),
        classical={"cov": "NW"},
    ),
    Simulation("HAC: 120 independent rows", partial(series, n=120, rho=0), classical={"cov": "NW"}),
    Simulation("HAC: panel of 30 periods", partial(common_shocks, units=15, periods=30), classical={"cov": "NW"}),
    Simulation("absorb: 25 components", partial(twins, families=25)),
    Simulation("survey: 15 strata of 2 units", partial(survey, strata=15, units=2), classical={"weights": "w"}),
    Simulation(
        "survey: a tenth as the domain", partial(survey, strata=20, units=3, share=0.1), classical={"weights": "w"}
    ),
]
