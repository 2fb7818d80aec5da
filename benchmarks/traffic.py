"""Count each model's passes over a Dask frame, and the bytes that a partition sends, as a Markdown table.

python benchmarks/traffic.py [MODEL ...] [--rows N]
"""

import argparse
import warnings

import dask.dataframe as dd
import numpy as np
import workloads

import lineal
from lineal.sources.opening import open_source

PARTITIONS = 8
TEN = "y ~ " + " + ".join(f"x{j}" for j in range(10))
FITS = [
    ("ols", TEN, {}),
    ("ols", TEN, {"cov": "HC3"}),
    ("ols", TEN, {"cluster": "g"}),
    ("ols", TEN, {"absorb": ["g", "h"]}),
    ("ols", TEN, {"by": "h"}),
    ("glm", f"I(y > 0){TEN[1:]}", {"family": "binomial"}),
    ("iv", "y ~ x0 + x1 + x2 + x3 + x4 + x5 + x6 | x7 ~ x8 + x9", {}),
    ("gam", f"{TEN} - x0 + s(x0)", {}),
    ("robust", TEN, {}),
    ("gls", TEN, {"variance_by": "h"}),
    ("ridge", TEN, {}),
    ("lasso", TEN, {}),
    ("elastic_net", TEN, {}),
    ("bayes", TEN, {}),
    ("pls", TEN, {}),
    ("sgd", TEN, {}),
    ("quantile", TEN, {"cov": None}),
    ("quantile", TEN, {}),
    ("local", "y ~ x0", {"bandwidth": 0.1}),
    ("local", "y ~ x0", {}),
    ("loess", "y ~ x0", {"span": 0.3}),
    ("mixed", TEN + " + (x0 | g)", {}),
    ("mixed", TEN + " + (1 | g) + (1 | h)", {}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--rows", type=int, default=2_000_000)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, table = np.random.default_rng(0), workloads.make("file", scale=given.rows / 1e7).to_pandas()
    for name, levels in (("g", 1000), ("h", 100)):
        table[name] = rng.integers(levels, size=len(table))
        table["y"] += rng.standard_normal(levels)[table[name]]
    frame = dd.from_pandas(table, npartitions=PARTITIONS)
    print("| Model | Options | Passes | Largest summary | All passes |\n| --- | --- | ---: | ---: | ---: |")
    for model, formula, options in FITS:
        if model in (given.models or [model]):
            source = open_source(frame)
            getattr(lineal, model)(formula, source, **options)
            given_options = [f"{name}={value!r}" for name, value in options.items()]
            what = " ".join([formula.removeprefix(TEN).replace("|", "\\|"), *given_options]).strip()
            sizes = f"{max(source.sent) / 1e3:,.1f} kB | {sum(source.sent) / 1e3:,.1f} kB"
            print(f"| {model} | {what} | {len(source.sent)} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
