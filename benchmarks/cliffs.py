"""Cross every model with every option, kind of term, kind of table and question, and list the calls that cost the most.

python benchmarks/cliffs.py [MODEL ...] [--rows N] [--only TEXT] [--over RATIO]

Each call is compared with the model's plain fit on the same rows, in processor time. A call that a model refuses is
left out. Where a call has more arithmetic to do than the plain fit, the table says what it is.
"""

import argparse
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from run import duration

import lineal

LONGEST = 10  # Seconds of processor time, after which a call is stopped.
TERMS = "x0 + x1 + x2 + x3"


class Model(NamedTuple):
    function: str
    formula: str = f"y ~ {TERMS} {{}}"  # Further terms go in the braces.
    options: dict[str, Any] = {}  # noqa: RUF012


MODELS = {
    "ols": Model("ols"),
    "logistic": Model("glm", f"yes ~ {TERMS} {{}}", {"family": "binomial"}),
    "poisson": Model("glm", f"count ~ {TERMS} {{}}", {"family": "poisson"}),
    "iv": Model("iv", "y ~ x1 + x2 + x3 {} | x0 ~ instrument"),
    "ridge": Model("ridge"),
    "lasso": Model("lasso"),
    "elastic_net": Model("elastic_net"),
    "logistic_lasso": Model("lasso", f"yes ~ {TERMS} {{}}", {"family": "binomial"}),
    "bayes": Model("bayes"),
    "pls": Model("pls"),
    "sgd": Model("sgd"),
    "quantile": Model("quantile"),
    "robust": Model("robust"),
    "local": Model("local", "y ~ x0"),
    "loess": Model("loess", "y ~ x0"),
    "gam": Model("gam", "y ~ s(x0) + x1 + x2 + x3 {}"),
    "mixed": Model("mixed", f"y ~ {TERMS} {{}} + (1 | unit)"),
    "gls": Model("gls", f"y ~ {TERMS} {{}} + ar1(visit | unit)"),
}

# What each call is, and then any further arithmetic that it has to do.
OPTIONS: list[tuple[dict[str, Any], str]] = [
    ({"weights": "w"}, ""),
    ({"counts": "repeats"}, ""),
    ({"by": "kind"}, "4 fits"),
    ({"by": "site"}, "50 fits"),
    ({"time": "visit", "panel": "unit"}, ""),
    ({"missing": "fill"}, ""),
    ({"threads": 1}, ""),
    *[({"cov": name}, "") for name in ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "nid", "kernel")],
    ({"cov": "HAC", "lags": 5}, ""),
    ({"cov": "HAC", "time": "row"}, ""),
    ({"cov": "HAC", "time": "visit", "panel": "unit"}, ""),
    ({"cov": "bootstrap", "draws": 200}, "hundreds of refits"),
    ({"cov": "wild", "cluster": "site"}, "thousands of draws"),
    *[({"cluster": name}, "") for name in ("site", "unit", ("site", "visit"))],
    *[({"cluster": name, "cov": cov}, "") for name in ("site", "unit") for cov in ("CR1", "CR2")],
    ({"cluster": "site", "weights": "w"}, ""),
    ({"sampling_weights": "w"}, ""),
    ({"sampling_weights": "w", "strata": "site", "cluster": "unit"}, ""),
    ({"absorb": "unit"}, ""),
    ({"absorb": ("unit", "visit")}, ""),
    ({"absorb": "unit", "cluster": "site"}, ""),
    ({"absorb": "unit", "cluster": "visit"}, ""),
    ({"absorb": ("unit", "visit"), "cluster": "unit"}, ""),
    ({"absorb": ("unit", "kind"), "cov": "HC3"}, "leverages of two absorbed factors"),
    ({"link": "probit"}, ""),
    ({"link": "cloglog"}, ""),
    ({"family": "quasipoisson"}, ""),
    ({"family": "negative_binomial"}, ""),
    ({"family": "tweedie", "power": 1.5}, ""),
    ({"method": "liml"}, ""),
    ({"method": "huber"}, ""),
    ({"cv": 10}, "10 folds"),
    ({"cv_groups": "unit"}, "10 folds"),
    ({"cv_time": "row"}, "10 folds"),
    ({"cv_ordered": True}, "10 folds"),
    ({"rule": "1se"}, ""),
    ({"penalty": 0.01}, ""),
    ({"standardize": False}, ""),
    ({"standardize_response": False}, ""),
    ({"penalty_factors": {"x0": 0}}, ""),
    ({"positive": True}, ""),
    ({"signs": {"x0": -1}}, ""),
    ({"n_penalties": 20, "min_ratio": 1e-6}, ""),
    ({"l1_ratio": 0.01}, ""),
    ({"prior": "shared"}, ""),
    ({"prior_sd": 1.0, "prior_mean": 0.5}, ""),
    ({"prior_sd": {"x0": 1.0}, "named_per_sd": True}, ""),
    ({"noise_sd": 1.0}, ""),
    ({"components": 2}, ""),
    ({"max_components": 3}, ""),
    ({"loss": "quantile"}, "a loss that is not smooth"),
    ({"learning_rate": 0.001, "epochs": 3}, ""),
    ({"batch_size": 32, "average": False, "shuffle": False, "learning_rate": 0.01, "epochs": 3}, ""),
    ({"tolerance": 1e-8}, ""),
    ({"batch_size": "full"}, ""),
    ({"tau": 0.99}, ""),
    ({"tau": (0.1, 0.5, 0.9), "sort": False}, "3 fits"),
    ({"bands": "plain"}, ""),
    ({"autocorrelation": False}, ""),
    ({"bandwidth": 0.01}, ""),
    ({"span": 0.01}, ""),
    ({"degree": 0}, ""),
    ({"robust": True}, "4 refits"),
    ({"shrink": False}, ""),
    ({"reml": False}, ""),
    ({"df": "kenward-roger"}, ""),
    ({"inference": "lme4"}, ""),
    ({"variance_by": "kind"}, ""),
    ({"variance_power": "w"}, "a covariance for each unit"),
]
FURTHER_TERMS = [
    ("kind", ""),
    ("site", "49 more columns"),
    ("kind:x0", ""),
    ("rare", ""),
    ("log(w) + I(x1^2)", ""),
    ("scale(w)", ""),
    ("poly(w, 3)", ""),
    ("ns(w, 4)", ""),
    ("bs(w, df=5)", ""),
    ("row + row^2", ""),
    ("day + month(day)", ""),
    ("cut(w, [0, 1, 2, 100])", ""),
    ("center(w, by=unit)", ""),
    ("lag(x1)", ""),
    ("offset(log(w))", ""),
    ("twin", "more digits"),
    ("copy", ""),
    ("constant", ""),
]


def with_gaps(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.when(pl.col("row") % 37 > 0).then("x0").alias("x0"))


def saved_as(kind: str) -> Callable[[pl.DataFrame], str]:
    def write(table: pl.DataFrame) -> str:
        path = f"{FOLDER.name}/table.{kind}"
        getattr(table, f"write_{kind}")(path)
        return path

    return write


FOLDER = tempfile.TemporaryDirectory()
TABLES = {
    "pandas": (pl.DataFrame.to_pandas, ""),
    "lazy": (pl.DataFrame.lazy, ""),
    "Arrow": (pl.DataFrame.to_arrow, ""),
    "lists": (lambda table: table.to_dict(as_series=False), "converting Python's numbers"),
    "Parquet": (saved_as("parquet"), "reading"),
    "CSV": (saved_as("csv"), "parsing"),
    "many chunks": (lambda table: pl.concat(table.iter_slices(100), rechunk=False), ""),
    "missing values": (with_gaps, ""),
    "float32": (lambda table: table.cast({pl.Float64: pl.Float32}), ""),
    "sorted by y": (lambda table: table.sort("y"), ""),
    "sorted by x0": (lambda table: table.sort("x0"), ""),
    "shuffled": (lambda table: table.sample(fraction=1, shuffle=True, seed=0), ""),
    "rounded": (lambda table: table.with_columns(pl.col("y", "^x.$").round()), ""),
    "far from zero": (lambda table: table.with_columns(pl.col("y", "^x.$") + 1e6), ""),
    "heavy tails": (lambda table: table.with_columns(pl.col("y", "^x.$") ** 5), ""),
    "a nearly exact fit": (lambda table: table.with_columns(y=pl.col("x0") + 1e-7 * pl.col("y")), "more digits"),
}


def save_and_load(fit: Any, table: pl.DataFrame) -> None:
    fit.save(Path(FOLDER.name, "model"))
    lineal.load(Path(FOLDER.name, "model"))


QUESTIONS = {
    "summary": (lambda fit, table: str(fit), ""),
    "glance": (lambda fit, table: fit.glance(), ""),
    "augment": (lambda fit, table: fit.augment(), ""),
    "predict": (lambda fit, table: fit.predict(table), ""),
    "confidence intervals": (lambda fit, table: fit.predict(table, interval="confidence"), ""),
    "prediction intervals": (lambda fit, table: fit.predict(table, interval="prediction"), ""),
    "score": (lambda fit, table: fit.score(table), ""),
    "check": (lambda fit, table: fit.check(), "several auxiliary fits"),
    "anova": (lambda fit, table: fit.anova(), ""),
    "test": (lambda fit, table: fit.test("x1 = x2"), ""),
    "means": (lambda fit, table: fit.means("kind"), ""),
    "contrasts": (lambda fit, table: fit.contrasts("kind"), ""),
    "slopes": (lambda fit, table: fit.slopes("x0"), ""),
    "update": (lambda fit, table: fit.update(table.head(1000)), ""),
    "calibrate": (lambda fit, table: fit.calibrate(), "10 refits"),
    "compare": (lambda fit, table: lineal.compare({"a": fit, "b": fit}), "20 refits"),
    "save and load": (save_and_load, ""),
}


def make_table(rows: int, seed: int = 0) -> pl.DataFrame:
    """Units of 10 visits each, in 50 sites."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((4, rows))
    row = np.arange(rows)
    unit, kind = row // 10, rng.integers(4, size=rows)
    mean = np.array([1, 0.5, -0.5, 0]) @ x + 0.2 * kind
    columns = {f"x{j}": x[j] for j in range(4)}
    columns["y"] = mean + rng.standard_normal(unit[-1] + 1)[unit] + rng.standard_normal(rows)
    columns["yes"] = (rng.logistic(size=rows) < mean).astype(int)
    columns["count"] = rng.poisson(np.exp(mean / 2))
    columns["instrument"] = x[0] + rng.standard_normal(rows)
    columns |= {"w": rng.uniform(0.5, 3, rows), "repeats": rng.integers(1, 4, rows), "rare": row % (rows // 20) == 7}
    columns |= {"twin": x[1] + 1e-6 * rng.standard_normal(rows), "copy": 2 * x[1], "constant": np.ones(rows)}
    columns |= {"row": row, "visit": row % 10, "unit": unit, "day": np.datetime64("2020-01-01") + row % 1500}
    columns |= {"kind": [f"k{k}" for k in kind], "site": [f"s{k}" for k in unit % 50]}
    return pl.DataFrame(columns)


def calls(model: Model, table: pl.DataFrame, only: str) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """Each call's description, its further arithmetic, and the call. The first is the plain fit."""

    def fit(data: Any = table, terms: str = "", **options: Any) -> Any:
        formula = model.formula.format(terms and f"+ {terms}")
        return getattr(lineal, model.function)(formula, data, **model.options | options)

    def fit_and_tabulate(*arguments: Any, **options: Any) -> Callable[[], Any]:
        return lambda: fit(*arguments, **options).glance()

    yield "plain", "", fit_and_tabulate()
    for options, further in OPTIONS:
        yield ", ".join(f"{name}={value!r}" for name, value in options.items()), further, fit_and_tabulate(**options)
    for terms, further in FURTHER_TERMS if "{}" in model.formula else []:
        yield f"+ {terms}", further, fit_and_tabulate(table, terms)
    for name, (convert, further) in TABLES.items():
        if only in f"table: {name}":
            yield f"table: {name}", further, fit_and_tabulate(convert(table))
    for name, (ask, further) in QUESTIONS.items():  # With the fit, as a fit keeps some of its answers.
        yield f"fit, then {name}", further, lambda ask=ask: ask(fit(table, "kind"), table)


def stop_after(deadline: float, *ignored: object) -> None:
    if time.process_time() > deadline:
        raise TimeoutError


def seconds(call: Callable[[], Any], enough: float) -> float:
    """The least processor time of up to three runs. A run that takes less than `enough` ends them."""
    times = []
    while len(times) < 3 and min(times, default=np.inf) > enough and sum(times[1:]) < 1:
        start = time.process_time()
        signal.signal(signal.SIGALRM, partial(stop_after, start + LONGEST))
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
        try:
            call()
        except TimeoutError:
            return LONGEST
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--only", default="", help="make the calls whose descriptions have this text")
    parser.add_argument("--over", type=float, default=5, help="list the calls over this many times the plain fit")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    table, made = make_table(given.rows), 0
    print("| Model | Call | Time | Times the plain fit | Further arithmetic |\n| --- | --- | ---: | ---: | --- |")
    for name in given.models or MODELS:
        others = calls(MODELS[name], table, given.only)
        plain = seconds(next(others)[2], 0)
        for description, further, call in others:
            if given.only not in description:
                continue
            try:
                taken = seconds(call, given.over * plain)
            except lineal.LinealError:
                continue
            made += 1
            if taken > given.over * plain:
                print(f"| {name} | {description} | {duration(taken)} | {taken / plain:.0f} | {further} |", flush=True)
    print(f"\n{made:,} calls were made.")


if __name__ == "__main__":
    main()
