import numpy as np
import polars as pl
import workloads
from harness import Case, Peer, Python, R

import lineal

FACTORS = {"f0": 3, "f1": 6, "f2": 11, "f3": 20, "f4": 50, "f5": 100}
NUMBERS = [f"x{j}" for j in range(5)]


def votes(seed, n=1_000_000, p=50):
    rng = np.random.default_rng(seed)
    x = workloads.predictors(rng, n, p)
    log_odds = x @ rng.normal(0, 1.5 / np.sqrt(p), p) - 1
    return pl.DataFrame({"y": 1.0 * (rng.logistic(size=n) < log_odds), **workloads.in_real_units(rng, x)})


def policies(seed, n=1_000_000):
    """Rare counts over an exposure, with five numbers and six text factors."""
    rng = np.random.default_rng(seed)
    x, exposure = workloads.predictors(rng, n, len(NUMBERS)), rng.uniform(0.05, 1, n)
    codes = {name: workloads.skewed_groups(rng, n, size) for name, size in FACTORS.items()}
    log_rate = x @ rng.normal(0, 0.15, len(NUMBERS)) - 2
    log_rate += sum(rng.normal(0, 0.2, FACTORS[name])[each] for name, each in codes.items())
    labels = {name: "l" + pl.Series(each).cast(pl.String).str.zfill(3) for name, each in codes.items()}
    y = 1.0 * rng.poisson(exposure * np.exp(log_rate))
    return pl.DataFrame({"y": y, "exposure": exposure, **workloads.in_real_units(rng, x), **labels})


def trade(seed, n=1_000_000, places=5_000, years=20):
    """Overdispersed counts between two places in a year."""
    rng = np.random.default_rng(seed)
    x = workloads.predictors(rng, n, 3)
    keys = {name: workloads.skewed_groups(rng, n, places) for name in ("origin", "destination")}
    year = rng.integers(years, size=n)
    log_mean = 0.5 + x @ [0.4, -0.3, 0.1] + year / 50 + sum(rng.normal(size=places)[each] for each in keys.values())
    y = 1.0 * rng.negative_binomial(2, 2 / (2 + np.exp(log_mean)))
    return pl.DataFrame({"y": y, **workloads.in_real_units(rng, x), **keys, "year": year})


def own(formula, **options):
    def slopes(fit):
        return fit.tidy().filter(pl.col("term").str.starts_with("x"))["estimate"]

    return Python(lambda table: lineal.glm(formula, table, **options), slopes)


def glum(family):
    def prepare(table):
        frame = table.drop("y", "exposure", strict=False).to_pandas()
        frame = frame.astype(dict.fromkeys(frame.columns.intersection(list(FACTORS)), "category"))
        offset = np.log(table["exposure"].to_numpy()) if "exposure" in table.columns else None
        return frame, table["y"].to_numpy(), offset

    def job(data):
        from glum import GeneralizedLinearRegressor

        X, y, offset = data
        model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True, gradient_tol=1e-8, robust=False)
        return model.fit(X, y, offset=offset, store_covariance_matrix=True)

    return Python(job, lambda fit: fit.coef_[[name.startswith("x") for name in fit.feature_names_]], prepare)


def small(name, family, data):
    job = f"summary(glm(y ~ x0 + x1 + x2, {family}, d))"
    peer = Peer("stats `glm`", R("", job, "coef(r)[-1, 1]"), 1, 1e-4)
    return Case(name, f"200 × 3, {family}", data, own("y ~ x0 + x1 + x2", family=family), [peer])


FEPOIS = "fepois(y ~ x0 + x1 + x2 | origin + destination + year, d, cluster = ~origin, notes = FALSE)"

CASES = [
    Case(
        "glm_logistic",
        "1M × 50, binomial",
        votes,
        own("y ~ .", family="binomial"),
        [Peer("glum", glum("binomial"), 4, 1e-4)],
    ),
    Case(
        "glm_claims",
        "1M rows, Poisson, six text factors and an offset",
        policies,
        own(f"y ~ {' + '.join([*NUMBERS, *FACTORS])} + offset(log(exposure))", family="poisson"),
        [Peer("glum", glum("poisson"), 4, 1e-4)],
    ),
    Case(
        "glm_absorb",
        "1M rows, Poisson, three absorbed factors, clustered",
        trade,
        own("y ~ x0 + x1 + x2 | origin + destination + year", family="poisson", cluster="origin", cov="CR1"),
        [Peer("fixest", R("library(fixest); setFixest_nthreads(0)", FEPOIS, "coef(r)"), 2, 1e-5)],
    ),
    small("glm_small_logistic", "binomial", lambda seed: votes(seed, 200, 3)),
    small("glm_small_poisson", "poisson", lambda seed: trade(seed, 200, 1)),
]
