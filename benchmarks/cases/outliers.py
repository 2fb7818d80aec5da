import numpy as np
import polars as pl
from harness import Case, Peer, Python, R

import lineal


def spoiled(seed, n=200_000, p=10):
    """Correlated predictors in mixed units. A tenth of the responses are wrong, and half of those have a wrong x0."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((p, n)) + 0.5 * rng.standard_normal(n)
    y = rng.standard_normal(p) @ x + rng.standard_normal(n)
    wrong = rng.permutation(n)[: n // 10]
    y[wrong] += 20
    x[0, wrong[::2]] += 10
    x = (x + rng.uniform(0, 20, (p, 1))) * 10 ** rng.uniform(-2, 3, (p, 1))
    return pl.DataFrame({"y": y} | {f"x{j}": x[j] for j in range(p)})


def with_factor(seed):
    table, rng = spoiled(seed, 50_000, 5), np.random.default_rng(seed + 1)
    level = np.minimum(rng.geometric(0.15, len(table)), 50)
    return table.with_columns(y=table["y"] + rng.normal(0, 3, 51)[level], g=np.char.add("level ", level.astype(str)))


def own(**options):
    return Python(lambda table: lineal.robust("y ~ .", table, **options), lambda fit: [fit.coef["x1"]])


def peer(package, call):
    return R(f"library({package})", call, 'coef(r)["x1"]')


CASES = [
    Case(
        "robust_tall_mm",
        "200,000 rows, 10 predictors, a tenth of the rows wrong",
        spoiled,
        own(),
        [Peer("robustbase lmrob", peer("robustbase", "lmrob(y ~ ., d)"), 6, 1e-4)],
    ),
    Case(
        "robust_tall_huber",
        "The same with Huber's estimate",
        spoiled,
        own(method="huber"),
        [Peer("MASS rlm", peer("MASS", "rlm(y ~ ., d)"), 5, 1e-2)],
    ),
    Case("robust_levels", "50,000 rows, five predictors and a factor of 50 levels, some rare", with_factor, own()),
]
