import numpy as np
import polars as pl
from harness import Case, Peer, Python, R

import lineal


def curves(seed, n=1_000_000):
    """A wave, a bend, a narrow peak and nothing, in x0 to x3, and a line in x4."""
    rng = np.random.default_rng(seed)
    x = rng.beta(2, 2, (5, n))
    mean = 2 * np.cos(7 * x[0]) + 6 * x[1] ** 3 + 3 / (1 + np.square((x[2] - 0.6) / 0.15)) ** 2 + x[4]
    return pl.DataFrame({"y": mean + 2 * rng.standard_normal(n)} | {f"x{j}": x[j] for j in range(5)})


def groups(seed):
    table, rng = curves(seed, 100_000), np.random.default_rng(seed + 1)
    g = rng.integers(5000, size=len(table))
    return table.with_columns(y=table["y"] + rng.standard_normal(5000)[g], g=g)


def events(seed):
    table = curves(seed, 200_000)
    return table.with_columns(y=(table["y"] > 3).cast(pl.Float64))


def smooths(settings=""):
    return "y ~ " + " + ".join(f"s(x{j}{settings})" for j in range(4)) + " + x4"


def own(formula, **options):
    return Python(lambda table: lineal.gam(formula, table, **options), lambda fit: [fit.coef["x4"]])


def bam(settings):
    formula = smooths(", bs = 'cr', k = 20")
    return R("library(mgcv)", f"bam({formula}, data = d, {settings})", 'coef(r)["x4"]')


DISCRETE = "discrete = TRUE, nthreads = 2"
CASES = [
    Case(
        "additive_tall",
        "1M rows, four smooths of 20 knots and a line",
        curves,
        own(smooths(", k=20")),
        [Peer("mgcv bam(discrete = TRUE)", bam(DISCRETE), 12, 1e-2)],
    ),
    Case("additive_default", "The same with the default basis, of 40 knots", curves, own(smooths())),
    Case("additive_groups", "100,000 rows, four smooths and 5,000 groups", groups, own(smooths() + " + (1 | g)")),
    Case(
        "additive_logistic",
        "200,000 yes-or-no rows, four smooths of 20 knots",
        events,
        own(smooths(", k=20"), family="binomial"),
        [Peer("mgcv bam(discrete = TRUE)", bam(f"family = binomial, {DISCRETE}"), rtol=1e-2)],
    ),
]
