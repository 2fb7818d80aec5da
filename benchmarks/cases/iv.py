import numpy as np
import polars as pl
import workloads
from harness import Case, Peer, Python, R

import lineal

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm | d ~ z0 + z1"
FEOLS = f'feols({FORMULA}, d, cluster = ~firm, notes = FALSE, fixef.rm = "singleton")'


def confounded(seed, n=2_000_000):
    """A panel with a treatment that shares a cause with the response, and that two instruments move."""
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(workloads.panel(rng, n))
    z0, z1, cause, noise = rng.standard_normal((4, n))
    d = 0.4 * z0 + 0.2 * z1 + cause + noise
    return rows.with_columns(y=rows["y"] + (0.5 * d + cause), d=d, z0=z0, z1=z1)


def own(**options):
    return Python(
        lambda table: lineal.iv(FORMULA, table, cluster="firm", **options).tidy(),
        lambda table: np.sort(table["std_error"].to_numpy()),
    )


CASES = [
    Case(
        "iv_absorb",
        "2M rows, two instruments, two absorbed factors, clustered",
        confounded,
        own(cov="CR1"),
        [Peer("fixest", R("library(fixest); setFixest_nthreads(0)", FEOLS, "sort(se(r))"), 10, 1e-4)],
    ),
    Case("iv_absorb_default", "`iv_absorb` with the default errors for clusters", confounded, own()),
]
