"""Whether forecasts' intervals cover, some steps ahead, and whether the test of an event study keeps its size."""

import numpy as np
from simulation import REJECTS, Outcome, Simulation, ar1, covered

import lineal

STEPS = 8


def by_step(table, truth, fit, plug_in):
    """The first and the last step. `plug_in` gives the textbook's interval, which takes the estimates for the truth."""
    outcomes = {}
    for step in (1, STEPS):
        rows = table["step"].to_numpy() == step
        outcomes[f"step {step}"] = covered(table, truth[step - 1], rows)
        if plug_in:
            margin = 1.96 * fit.glance()["sigma"][0] * np.linalg.norm(fit.coef["lag(y)"] ** np.arange(step))
            errors = truth[step - 1] - table["prediction"].to_numpy()[rows]
            outcomes[f"step {step}"] = Outcome(float(np.mean(np.abs(errors) <= margin)), 2 * margin)
    return outcomes


def one_series(n, rho, trend=False):
    def draw(rng, plug_in=False):
        t = np.arange(n + STEPS)
        y = 10 + 0.1 * trend * t + ar1(rng, n + STEPS, rho)
        fit = lineal.ols("y ~ lag(y)" + (" + t" if trend else ""), {"t": t[:n], "y": y[:n]}, time="t", threads=1)
        return by_step(fit.forecast(STEPS), y[n:], fit, plug_in)

    return draw


def panel(rng, plug_in=False, units=20, periods=12):
    y = np.array([rng.normal(0, 2) + ar1(rng, periods + STEPS, 0.7) for _ in range(units)])
    unit, t = np.divmod(np.arange(units * periods), periods)
    rows = {"unit": unit, "t": t, "y": y[:, :periods].ravel()}
    fit = lineal.ols("y ~ lag(y) | unit", rows, time="t", panel="unit", threads=1)
    return by_step(fit.forecast(STEPS), y[:, periods:].T, fit, plug_in)


def levels_from_growth(rng, n=60):
    y = np.exp(np.cumsum(0.01 + 0.05 * ar1(rng, n + STEPS, 0.5)))
    fit = lineal.ols("diff(log(y)) ~ lag(diff(log(y)))", {"t": np.arange(n), "y": y[:n]}, time="t", threads=1)
    return by_step(fit.forecast(STEPS, scale="original"), y[n:], fit, plug_in=False)


def pretrends(rng, cluster="unit", units=30, periods=8):
    unit, period = np.divmod(np.arange(units * periods), periods)
    treated = 1 * (unit < 10)
    noise = np.concatenate([ar1(rng, periods, 0.8) for _ in range(units)]) * (1 + treated)
    rows = {"unit": unit, "period": period, "treated": treated, "y": noise + treated * (period > 4)}
    fit = lineal.ols("y ~ i(period, treated, ref=4) | unit + period", rows, cluster=cluster, threads=1)
    return fit.pretrends()["p_value"][0] < 0.05


PLUG_IN = {"plug_in": True}
SIMULATIONS = [
    Simulation("forecast: 30 periods, persistence 0.5", one_series(30, 0.5), classical=PLUG_IN),
    Simulation("forecast: 40 periods, persistence 0.9", one_series(40, 0.9), classical=PLUG_IN, quick_draws=120),
    Simulation("forecast: 100 periods, persistence 0.98", one_series(100, 0.98), classical=PLUG_IN),
    Simulation("forecast: 50 periods, persistence 0.8, a trend", one_series(50, 0.8, trend=True), classical=PLUG_IN),
    Simulation("forecast: 20 units of 12 periods, absorbed", panel, draws=100, classical=PLUG_IN),
    Simulation("forecast: levels from 60 growth rates", levels_from_growth),
    Simulation("event study: periods before, 10 of 30 units treated", pretrends, REJECTS, classical={"cluster": None}),
]
