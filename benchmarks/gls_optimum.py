"""Does lineal find the optimum with correlated and unequal residuals? Compare it with mmrm's and nlme's.

    python benchmarks/gls_optimum.py [--first 0] [--count 200] [--cache DIR]

The designs are small, have drop-outs and missed visits, are in odd units, and are often fitted with a structure that
is wrong for them. Exits 1 if lineal's -2 log-likelihood is ever more than 1e-4 above a peer's, or if lineal refuses a
design that a peer fits. `--cache` keeps the peers' answers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import lineal

ALLOWED = 1e-4
FIXED = "y ~ baseline + arm * week"
PEERS = """
suppressMessages({library(mmrm); library(nlme)})
for (name in commandArgs(TRUE)) {
  d <- read.csv(paste0(name, ".csv"), stringsAsFactors = TRUE)
  criteria <- lapply(jsonlite::read_json(paste0(name, ".call")), function(call) {
    fit <- try(suppressWarnings(suppressMessages(eval(parse(text = call)))), silent = TRUE)
    if (inherits(fit, "try-error")) NA else -2 * as.numeric(logLik(fit))
  })
  jsonlite::write_json(criteria, paste0(name, ".json"), digits = NA, na = "null", auto_unbox = TRUE)
}
"""
BY_VISIT, BY_ARM, POWER = {"variance_by": "visit"}, {"variance_by": "arm"}, {"variance_power": "size"}
IN_NLME = {
    "us(visit | subject)": "corSymm(form = ~ I(week + 1) | subject), weights = varIdent(form = ~ 1 | visit)",
    "cs(visit | subject)": "corCompSymm(form = ~ 1 | subject)",
    "ar1(week | subject)": "corAR1(form = ~ week | subject)",
    "ar1(day | subject)": "corCAR1(form = ~ day | subject)",
    "ar1(turn)": "corAR1(form = ~ turn)",
    "": "NULL",
}
RANDOM = {
    "(1 | subject)": "~ 1 | subject",
    "(week | subject)": "~ week | subject",
    "(1 | site)": "~ 1 | site",
    "(1 | site) + (1 | subject)": "~ 1 | site/subject",
}


class Model(NamedTuple):
    residual: str
    options: dict = {}  # noqa: RUF012
    random: str = ""
    in_mmrm: str = ""


MODELS = [
    *[Model("us(visit | subject)", in_mmrm="us")] * 3,
    Model("cs(visit | subject)", in_mmrm="cs"),
    Model("cs(visit | subject)", BY_VISIT, in_mmrm="csh"),
    Model("toep(visit | subject)", in_mmrm="toep"),
    Model("toep(visit | subject)", BY_VISIT, in_mmrm="toeph"),
    Model("ar1(week | subject)", in_mmrm="ar1"),
    Model("ar1(week | subject)", BY_VISIT, in_mmrm="ar1h"),
    Model("ar1(day | subject)", POWER),
    Model("ar1(turn)"),
    Model("", BY_ARM | POWER),
    Model("", BY_VISIT, "(week | subject)"),
    Model("ar1(week | subject)", {}, "(1 | subject)"),
    Model("ar1(week | subject)", {}, "(week | subject)"),
    Model("ar1(day | subject)", BY_ARM, "(1 | subject)"),
    Model("ar1(day | subject)", {}, "(1 | site) + (1 | subject)"),
    Model("us(visit | subject)", {}, "(1 | site)"),
    Model("cs(visit | subject)", POWER, "(1 | site)"),
    Model("ar1(week | subject)", POWER, "(1 | site)"),
]


def trial(rng):
    subjects, visits = int(rng.choice([16, 24, 40])), int(rng.choice([4, 5, 6]))
    subject, week = np.divmod(np.arange(subjects * visits), visits)
    site, arm, baseline = subject % 4, subject // 4 % 2, rng.standard_normal(subjects)[subject]
    lags = np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    noise = rng.standard_normal((subjects, visits)) @ np.linalg.cholesky(rng.uniform(-0.6, 0.95) ** lags).T
    size = rng.lognormal(0, 0.5, len(week))
    y = noise.ravel() * (1 + rng.choice([0, 0.4]) * week) * size ** rng.choice([0, 1]) + baseline + 0.3 * arm * week
    for group, column in ((site, 1), (subject, 1), (subject, week / 3)):
        y += rng.choice([0, 0.5, 2]) * rng.standard_normal(subjects)[group] * column
    seen = (week < rng.geometric(0.05, subjects)[subject]) & (rng.random(len(week)) > 0.05) | (subject < 2 * visits)
    table = {"y": y * 10 ** rng.uniform(-2, 3), "baseline": 50 + 10 * baseline, "week": week, "size": size}
    table |= {"day": week + rng.uniform(0, 0.8, len(week)), "turn": np.arange(len(week))}
    for name, codes in {"site": site, "arm": arm, "subject": subject, "visit": week}.items():
        table[name] = [f"{name}{code:02}" for code in codes]
    return pl.DataFrame(table).filter(seen)


def design(seed):
    """A model, whether to use REML, and a table."""
    rng = np.random.default_rng(seed)
    return MODELS[seed % len(MODELS)], bool(rng.random() < 0.7), trial(rng)


def calls(model, reml):
    """The R code of each peer that has this model."""
    found = {}
    if model.in_mmrm:
        found["mmrm"] = f"mmrm({FIXED} + {model.in_mmrm}(visit | subject), d, reml = {str(reml).upper()})"
    if model.residual in IN_NLME:
        forms = {"variance_by": "varIdent(form = ~ 1 | {})", "variance_power": "varPower(form = ~ {})"}
        weights = [forms[name].format(column) for name, column in model.options.items()]
        settings = f"correlation = {IN_NLME[model.residual]}, method = '{'REML' if reml else 'ML'}'"
        settings += f", weights = {weights[0] if len(weights) == 1 else f'varComb({_listed(weights)})'}" * bool(weights)
        if "site" in model.random:
            settings = settings.replace("| subject", "| site/subject")
        if model.random:
            found["nlme"] = f"lme({FIXED}, d, {RANDOM[model.random]}, {settings}, control = list(apVar = FALSE))"
        else:
            found["nlme"] = f"gls({FIXED}, d, {settings}, control = list(apVar = FALSE))"
    return found


def _listed(texts):
    return ", ".join(texts)


def by_peers(seeds, folder):
    """For each seed, each peer's criterion; None where it failed."""
    wanted = [str(seed) for seed in seeds if not Path(folder, f"{seed}.json").exists()]
    for seed in wanted:
        model, reml, table = design(int(seed))
        table.write_csv(Path(folder, f"{seed}.csv"))
        Path(folder, f"{seed}.call").write_text(json.dumps(calls(model, reml)), encoding="utf-8")
    if wanted:
        Path(folder, "peers.R").write_text(PEERS, encoding="utf-8")
        subprocess.run(["Rscript", "peers.R", *wanted], cwd=folder, check=True)
    return [json.loads(Path(folder, f"{seed}.json").read_text(encoding="utf-8")) for seed in seeds]


def by_lineal(seed):
    model, reml, table = design(seed)
    formula = " + ".join(filter(None, [FIXED, model.random, model.residual]))
    shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
    fit = (lineal.mixed if model.random else lineal.gls)(formula, shuffled, reml=reml, threads=1, **model.options)
    return -2 * fit.glance()["loglik"][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(arguments.first, arguments.first + arguments.count)
    with tempfile.TemporaryDirectory() as folder:
        answers = by_peers(seeds, arguments.cache or folder)
    excess, faults = {"mmrm": [], "nlme": []}, 0
    for seed, peers in zip(seeds, answers, strict=True):
        try:
            own = by_lineal(seed)
        except lineal.LinealError as error:
            print(f"{seed}: {design(seed)[0]}: {error} The peers gave {peers}.")
            own = np.inf
        for name, criterion in peers.items():
            excess[name].append(np.nan if criterion is None else own - criterion)
            if excess[name][-1] > ALLOWED:
                print(f"{seed}: {design(seed)[0]} is {excess[name][-1]:.3g} above {name}")
                faults += 1
    for name, each in excess.items():
        print(
            f"{name}: {len(each)} designs, of which it failed on {np.isnan(each).sum()}. lineal was at most "
            f"{np.nanmax(each, initial=-np.inf):.1e} above it, "
            f"and more than {ALLOWED:g} below on {np.less(each, -ALLOWED).sum()}."
        )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
