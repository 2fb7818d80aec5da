"""Intervals in small trials with drop-outs, and in short series."""

from functools import partial

import numpy as np
import polars as pl
from simulation import REJECTS, Simulation, ar1, covered

import lineal

VISITS = 4
SD = 1 + np.arange(VISITS) / 3
CORRELATION = 0.3 + 0.7 * 0.6 ** np.abs(np.subtract.outer(np.arange(VISITS), np.arange(VISITS)))
EFFECT = 0.4 * np.arange(VISITS)


def trial(rng, subjects):
    """Two arms at four visits. A quarter drop out by the end, chiefly those who did badly at the visit before."""
    arm, baseline = np.arange(subjects)[:, None] % 2, rng.standard_normal((subjects, 1))
    errors = rng.multivariate_normal(np.zeros(VISITS), CORRELATION, subjects)
    leaves = rng.random(errors.shape) < 1 / (1 + np.exp(2.5 - errors))
    subject, visit = np.nonzero(np.cumsum(leaves, axis=1) - leaves == 0)
    y = (baseline + arm * EFFECT + errors * SD)[subject, visit]
    labels = {"arm": np.array(["active", "control"])[1 - arm[subject, 0]], "visit": np.char.add("v", visit.astype(str))}
    return pl.DataFrame({"y": y, "baseline": baseline[subject, 0], "subject": subject, "week": visit} | labels)


def last_visit(rng, subjects, term="us", **options):
    fit = lineal.gls(f"y ~ baseline + arm*visit + {term}(visit | subject)", trial(rng, subjects), threads=1, **options)
    found = {"the last visit's effect": covered(fit.contrasts("arm", by="visit"), EFFECT[-1], -1)}
    if term == "us":
        found["variances"] = covered(fit.variances("wald"), SD, slice(VISITS))
        found["correlations"] = covered(fit.correlation(), CORRELATION[np.triu_indices(VISITS, 1)])
    return found


def next_visit(rng, subjects):
    fit = lineal.gls("y ~ baseline + arm*visit + us(visit | subject)", trial(rng, subjects), threads=1)
    new = trial(rng, 60)
    last = new.filter(week=VISITS - 1)
    return covered(
        fit.predict(last, "prediction", history=new.filter(pl.col("week") < VISITS - 1)), last["y"].to_numpy()
    )


def growth(rng, subjects=12, weeks=6):
    subject, week = np.divmod(np.arange(subjects * weeks), weeks)
    level, noise = (
        rng.standard_normal(subjects)[subject],
        np.concatenate([ar1(rng, weeks, 0.5) for _ in range(subjects)]),
    )
    rows = pl.DataFrame({"y": level + noise, "level": level, "week": week, "subject": subject, "arm": subject % 2})
    rows = rows.filter(week < 2 + rng.geometric(0.12, subjects)[subject])
    fit = lineal.mixed("y ~ arm*week + (1 | subject) + ar1(week | subject)", rows, threads=1)
    means = covered(fit.predict(interval="confidence"), rows["level"].to_numpy())
    return {"coefficients": covered(fit.tidy(), 0), "subjects' means": means}


def trend(rng, n=60):
    fit = lineal.gls("y ~ t + ar1(t)", {"y": ar1(rng, n, 0.7), "t": np.arange(n)}, threads=1)
    return covered(fit.tidy(), 0, 1)


def false_alarm(rng, subjects=40):
    fit = lineal.gls("y ~ baseline + arm*visit + us(visit | subject)", trial(rng, subjects), threads=1)
    return "warning" in fit.check()["status"]


SIMULATIONS = [
    Simulation(
        "gls: 24 subjects with drop-outs, unstructured",
        partial(last_visit, subjects=24),
        classical={"df": "satterthwaite"},
    ),
    Simulation(
        "gls: 40 subjects, a wrong structure and cluster=",
        partial(last_visit, subjects=40, term="cs", cluster="subject"),
        draws=300,
        classical={"cluster": None},
    ),
    Simulation("gls: a new subject's last visit from the earlier ones", partial(next_visit, subjects=30), draws=100),
    Simulation("gls: 12 subjects with random intercepts and AR(1)", growth, draws=200),
    Simulation("gls: a trend in 60 rows of AR(0.7)", trend, quick_draws=60),
    Simulation("gls: check() of a correct unstructured model", false_alarm, REJECTS, draws=150),
]
