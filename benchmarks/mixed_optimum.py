"""Does lineal find the optimum of a multilevel model? Compare its criterion with lme4's on simulated designs.

    python benchmarks/mixed_optimum.py [--first 0] [--count 300] [--cache DIR]

The designs are unbalanced, often singular or nearly so, and badly scaled, with up to four effects for each group.
Exits 1 if lineal's -2 log-likelihood is ever more than 1e-4 above lme4's. `--cache` keeps lme4's answers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import lineal

ALLOWED = 1e-4
LME4 = """
suppressMessages(library(lme4))
for (name in commandArgs(TRUE)) {
  call <- jsonlite::read_json(paste0(name, ".call"))
  d <- read.csv(paste0(name, ".csv"))
  control <- lmerControl(calc.derivs = FALSE, check.scaleX = "ignore")
  fit <- try(suppressMessages(lmer(as.formula(call[[1]]), d, REML = call[[2]], weights = w, control = control)))
  criterion <- if (inherits(fit, "try-error")) NA else -2 * as.numeric(logLik(fit))
  jsonlite::write_json(criterion, paste0(name, ".json"), digits = NA, na = "null")
}
"""


def design(seed):
    """A formula, whether to use REML, and a table with weights `w`."""
    rng = np.random.default_rng(seed)
    layout = rng.choice(["one", "nested", "crossed"], p=[0.5, 0.25, 0.25])
    groups = int(rng.choice([6, 10, 20, 50]))
    n = groups * int(rng.choice([9, 14, 25])) + 30
    share = rng.lognormal(sigma=rng.choice([0.3, 1.2]), size=groups)
    codes = {"g": rng.choice(groups, n, p=share / share.sum())}
    if layout != "one":
        codes["h"] = 2 * codes["g"] + rng.integers(2, size=n) if layout == "nested" else rng.integers(8, size=n)
    x = rng.standard_normal((n, 3)) @ (np.eye(3) + rng.choice([0, 0.7]) * rng.standard_normal((3, 3)))
    w = rng.lognormal(size=n) if rng.random() < 0.25 else np.ones(n)
    y, terms = x @ rng.standard_normal(3) + rng.standard_normal(n) / np.sqrt(w), []
    for name, code in codes.items():
        k = int(rng.integers(1, 5))
        sd = 10 ** rng.uniform(-1.5, 1, k) * (rng.random(k) > 0.2)
        root = sd[:, None] * rng.standard_normal((k, k)) * rng.choice([1, 1, 0.03, 0], k)
        effects = rng.standard_normal((code.max() + 1, k)) @ root.T
        y += (effects[code] * np.column_stack([np.ones(n), x])[:, :k]).sum(axis=1)
        bar = "||" if k > 1 and rng.random() < 0.25 else "|"
        terms.append(f"({' + '.join(['1', 'x0', 'x1', 'x2'][:k])} {bar} {name})")
    if rng.random() < 0.5:
        x = (x + rng.choice([0, 3, 100], 3)) * 10 ** rng.uniform(-3, 3, 3)
        y = (y + 100) * 10 ** rng.uniform(-3, 3)
    table = pl.DataFrame({"y": y, "w": w, **codes} | {f"x{j}": x[:, j] for j in range(3)})
    return f"y ~ x0 + x1 + x2 + {' + '.join(terms)}", bool(rng.random() < 0.7), table


def own_criterion(seed):
    formula, reml, table = design(seed)
    return -2 * lineal.mixed(formula, table, reml=reml, weights="w").glance()["loglik"].item()


def lme4_criteria(seeds, folder):
    """None where lme4 refuses the design."""
    wanted = [seed for seed in seeds if not (folder / f"{seed}.json").exists()]
    for seed in wanted:
        *call, table = design(seed)
        table.write_csv(folder / f"{seed}.csv")
        (folder / f"{seed}.call").write_text(json.dumps(call), encoding="utf-8")
    if wanted:
        (folder / "fit.R").write_text(LME4, encoding="utf-8")
        subprocess.run(["Rscript", "fit.R", *map(str, wanted)], cwd=folder, check=True, capture_output=True)
    return [json.loads((folder / f"{seed}.json").read_text(encoding="utf-8"))[0] for seed in seeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--cache", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore", lineal.LinealWarning)
    seeds, gaps = range(given.first, given.first + given.count), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.cache or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        criteria = lme4_criteria(seeds, folder)
    for seed, theirs in zip(seeds, criteria, strict=True):
        try:
            gaps.append(own_criterion(seed) - (np.nan if theirs is None else theirs))
        except lineal.LinealError as error:
            gaps.append(np.nan if theirs is None else np.inf)
            print(f"design {seed}: {error}")
        if gaps[-1] > ALLOWED:
            print(f"design {seed}, {design(seed)[0]}: worse by {gaps[-1]:.3g}")
    gaps = np.array(gaps)
    print(
        f"{len(gaps)} designs, of which lme4 refused {np.isnan(gaps).sum()}. By more than {ALLOWED:g}, lineal is worse "
        f"on {(gaps > ALLOWED).sum()} and better on {(gaps < -ALLOWED).sum()}. Its worst gap is {np.nanmax(gaps):.2g}."
    )
    return int((gaps > ALLOWED).any())


if __name__ == "__main__":
    sys.exit(main())
