import numpy as np
import polars as pl
from harness import Case, Peer, Python, R

import lineal

UNSTRUCTURED = "y ~ baseline + arm*visit + us(visit | subject)"
TREND = "y ~ baseline + arm*week"


def trial(seed, subjects=2000, visits=10):
    """Errors that correlate and grow over the visits. At each, 4% of the subjects drop out, and 5% miss it."""
    rng = np.random.default_rng(seed)
    steps = np.arange(visits)
    covariance = (1 + 0.6 ** np.abs(steps[:, None] - steps)) * np.outer(1 + steps / 10, 1 + steps / 10)
    arm, baseline = rng.integers(2, size=(subjects, 1)), rng.standard_normal((subjects, 1))
    y = 0.6 * baseline + 0.1 * arm * steps + rng.multivariate_normal(np.zeros(visits), covariance, subjects)
    is_seen = (steps < rng.geometric(0.04, (subjects, 1))) & (rng.random(y.shape) > 0.05)
    subject, week = np.nonzero(is_seen)
    table = {"y": y[is_seen], "baseline": baseline[subject, 0], "subject": subject, "week": week}
    labels = {"arm": np.array(["control", "drug"])[arm[subject, 0]], "visit": np.char.add("v", week.astype(str))}
    return pl.DataFrame(table | labels)


def series(seed, n=1_000_000):
    """AR(1) errors, with one time in twenty missing, and the rows shuffled."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    t = rng.permutation(n + n // 20)[:n]
    x, errors = rng.standard_normal((3, n)), lfilter([1], [1, -0.8], rng.standard_normal(n + n // 20))
    return pl.DataFrame({"y": x.sum(axis=0) + errors[t], "t": t} | {f"x{j}": x[j] for j in range(3)})


def own(model, formula):
    def job(table):
        fit = model(formula, table)
        return fit, fit.tidy()

    return Python(job, lambda result: result[0].glance()["loglik"])


MMRM = R(
    "library(mmrm); d$visit <- factor(d$visit); d$subject <- factor(d$subject)",
    f"m <- mmrm({UNSTRUCTURED}, d); coef(summary(m)); m",
    "logLik(r)",
)
NLME = R("library(nlme)", f"lme({TREND}, d, ~ 1 | subject, corAR1(form = ~ week | subject))", "logLik(r)")

# lineal's times include Satterthwaite tests, and so does mmrm's. The answer is the log-likelihood.
CASES = [
    Case(
        "repeated_us",
        "2,000 subjects at 10 visits, unstructured",
        trial,
        own(lineal.gls, UNSTRUCTURED),
        [Peer("mmrm", MMRM, 25)],
    ),
    Case(
        "repeated_ar1",
        "The same, with random intercepts and AR(1)",
        trial,
        own(lineal.mixed, f"{TREND} + (1 | subject) + ar1(week | subject)"),
        [Peer("nlme", NLME, 10)],
    ),
    Case(
        "repeated_slopes",
        "The same, with random slopes too",
        trial,
        own(lineal.mixed, f"{TREND} + (week | subject) + ar1(week | subject)"),
    ),
    Case(
        "repeated_large",
        "100,000 subjects at 10 visits, unstructured",
        lambda seed: trial(seed, 100_000),
        own(lineal.gls, UNSTRUCTURED),
    ),
    Case("repeated_series", "One AR(1) series of 1M rows", series, own(lineal.gls, "y ~ x0 + x1 + x2 + ar1(t)")),
]
