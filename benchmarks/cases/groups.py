import numpy as np
import polars as pl
import workloads
from harness import Case, Peer, Python, predictors

import lineal

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
WINDOW = 60


def polars_ds(table):
    import polars_ds as pds

    report = pds.lin_reg_report(*predictors(table), target="y", add_bias=True)
    return table.group_by("g").agg(report.alias("r"))


def peer_slopes(column):
    return lambda table: table.sort("g").explode("r").unnest("r").filter(pl.col("features") != "__bias__")[column]


def slopes(column):
    return lambda table: table.filter(pl.col("term") != "Intercept")[column]


def with_clusters(seed):
    table = workloads.make("ols_by", seed)
    return table.with_columns(c=np.random.default_rng(seed).integers(10, size=len(table)))


def robust(name, **options):
    """The peer gives classical errors, so it is the estimates that are compared."""
    is_clustered = "cluster" in options
    return Case(
        f"ols_by_{name.lower()}",
        f"the same with {name} errors{', 10 clusters in each' if is_clustered else ''}",
        with_clusters if is_clustered else "ols_by",
        Python(lambda table: lineal.ols(FORMULA, table, by="g", **options).tidy(), slopes("estimate")),
        [Peer("polars-ds with classical errors", Python(polars_ds, peer_slopes("beta")), 4)],
    )


def polars_ds_rolling(table):
    import polars_ds as pds

    return table.select(r=pds.rolling_lin_reg(*predictors(table), target="y", window_size=WINDOW, add_bias=True))


def series(seed):
    """10,000 windows, with a trend and a dummy that most of them lack."""
    rng, n = np.random.default_rng(seed), 10_000 + WINDOW - 1
    return pl.DataFrame(workloads.dense(rng, n, 2) | {"t": np.arange(n) * 1.0, "rare": (rng.random(n) < 0.005) * 1.0})


def hard_windows(name, formula):
    """The peer is lineal on a plain formula. Its answer is this formula's, from every 500th window fitted alone."""

    def alone(result):
        return np.concatenate([last_term(lineal.ols(formula, result[0][k : k + WINDOW]).tidy()) for k in sampled])

    def last_term(table):
        return table.filter(term=table["term"][-1])["estimate"].fill_null(0).to_numpy()

    sampled = range(0, 10_000, 500)
    plain = Python(lambda table: (table, lineal.rolling("y ~ x0 + x1", table, WINDOW).tidy()), alone)
    return Case(
        name,
        f"10,000 rolling windows of {formula}",
        series,
        Python(lambda table: lineal.rolling(formula, table, WINDOW).tidy(), lambda table: last_term(table)[sampled]),
        [Peer("lineal on y ~ x0 + x1", plain, 0.1, 1e-9)],
    )


CASES = [
    Case(
        "ols_by",
        "10,000 fits of 100 × 5, with standard errors",
        "ols_by",
        Python(lambda table: lineal.ols(FORMULA, table, by="g").tidy(), slopes("std_error")),
        [Peer("polars-ds", Python(polars_ds, peer_slopes("std_err")), 5)],
    ),
    *(robust(cov, cov=cov) for cov in ("HC1", "HC3", "NW", "HAC")),
    robust("CR1", cov="CR1", cluster="c"),
    robust("CR2", cluster="c"),
    Case(
        "ols_rolling",
        "1M rolling windows of 60 × 5, with standard errors",
        "ols_by",
        Python(lambda table: lineal.rolling(FORMULA, table, WINDOW).tidy(), lambda table: table["estimate"][1:6000:6]),
        [
            Peer(
                "polars-ds without errors",
                Python(polars_ds_rolling, lambda table: table["r"].struct[0][WINDOW - 1 :][:1000].list.first()),
                1,
                1e-5,
            )
        ],
    ),
    hard_windows("ols_rolling_trend", "y ~ t + t^2"),
    hard_windows("ols_rolling_dummy", "y ~ x0 + rare"),
]
