import numpy as np
import polars as pl
import workloads
from harness import Case, Peer, Python, R

import lineal


def curve(rows, dims=1):
    return lambda seed: pl.DataFrame(workloads.curve(np.random.default_rng(seed), rows, dims))


def fitted(model, interval=None, **options):
    return Python(
        lambda table: model("y ~ .", table, **options).predict(table, interval), lambda result: result["prediction"]
    )


def r_loess(more=""):
    return R("", f'fitted(loess(y ~ ., d, span = 0.1, statistics = "none"{more}))', "r")


# locfit's Gaussian kernel is exp(-(2.5 u / h)² / 2).
LOCFIT = R("library(locfit)", 'fitted(locfit(y ~ lp(x0, h = 0.25, deg = 1), d, kern = "gauss", maxk = 1000))', "r")
GAUSSIAN, LOESS = fitted(lineal.local, bandwidth=0.1), fitted(lineal.loess, span=0.1)

CASES = [
    Case(
        "local_gaussian",
        "200,000 rows, bandwidth 0.1, all fitted values",
        "local_1d",
        GAUSSIAN,
        [Peer("locfit (interpolated)", LOCFIT, 50, rtol=0.2)],
    ),
    Case(
        "local_loess",
        "200,000 rows, span 0.1, all fitted values",
        "local_1d",
        LOESS,
        [Peer("stats `loess`, interpolated", r_loess(), 2, rtol=0.2)],
    ),
    Case(
        "local_loess_2d",
        "20,000 × 2, span 0.1, all fitted values",
        "local_2d",
        LOESS,
        [Peer("stats `loess`, direct", r_loess(', surface = "direct"'), 10, rtol=1e-8)],
    ),
    Case(
        "local_loess_robust",
        "200,000 rows, span 0.1, robust",
        "local_1d",
        fitted(lineal.loess, span=0.1, robust=True),
        [Peer("stats `loess`, interpolated", r_loess(', family = "symmetric"'), rtol=0.2)],
    ),
    Case("local_gaussian_1m", "1M rows, bandwidth 0.1", curve(10**6), GAUSSIAN),
    Case("local_gaussian_10m", "10M rows, bandwidth 0.1", curve(10**7), GAUSSIAN),
    Case("local_loess_1m", "1M rows, span 0.1", curve(10**6), LOESS),
    Case("local_loess_10m", "10M rows, span 0.1", curve(10**7), LOESS),
    Case("local_gaussian_auto", "200,000 rows, bandwidth by leave-one-out", "local_1d", fitted(lineal.local)),
    Case("local_loess_auto", "200,000 rows, span by leave-one-out", "local_1d", fitted(lineal.loess)),
    Case(
        "local_gaussian_bands",
        "200,000 rows, prediction bands at all",
        "local_1d",
        fitted(lineal.local, "prediction", bandwidth=0.1),
    ),
    Case(
        "local_loess_bands",
        "200,000 rows, prediction bands at all",
        "local_1d",
        fitted(lineal.loess, "prediction", span=0.1),
    ),
    Case("local_gaussian_5d", "20,000 × 5, bandwidth 1", curve(20_000, 5), fitted(lineal.local, bandwidth=1)),
    Case("local_loess_5d", "20,000 × 5, span 0.1", curve(20_000, 5), LOESS),
]
