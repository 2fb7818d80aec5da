"""The questions that are put to every saved model, and the recording of a release's answers.

`tests/saved/VERSION/` holds model files that a release wrote, and `answers/` in it what that release said on loading
them. Neither is ever rewritten. To record a release, run this file under it, with the folder as its argument.
"""

import datetime as dt
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from catalogue import CASES, table

import lineal

BASES = "y ~ center(x) + scale(z) + bs(v, df=4) + ns(w, df=2) + rbf(y2, df=3) + fourier(k, 1, period=7)"
WITHOUT_ARGUMENTS = """tidy glance vcov anova path cv_curve priors evidence variances effects group_coefficients icc
    explained loadings y_loadings vip distance_limits process equal_slopes history loglik
    first_stage anderson_rubin covariance correlation""".split()


def rows():
    """The catalogue's table, with a column of each other kind."""
    i = pl.int_range(pl.len())
    return table().with_columns(
        day=dt.date(2020, 1, 1) + pl.duration(days=i),
        midnight=dt.datetime(2020, 1, 1) + pl.duration(days=i),
        stamp=dt.datetime(2020, 1, 1) + pl.duration(minutes=97 * i),
        lasted=pl.duration(seconds=(i * 37) % 101),
        single=pl.col("v").cast(pl.Float32),
        flag=pl.col("v") > 0,
        visit=i.over("unit"),
        size=pl.col("g").cast(pl.Enum(sorted(set(table()["g"]), reverse=True))),
    )


def other_fits():
    """Fits that hold what those of the catalogue do not."""
    data = rows()
    return {
        "ols-bases": lineal.ols(BASES, data),
        "ols-kinds": lineal.ols("y ~ day + lasted + single + flag + size + factor(site, ref=2) + offset(v)", data),
        "ols-midnights": lineal.ols("y ~ midnight + x", data),
        "ols-timestamps": lineal.ols("y ~ stamp + x", data),
        "ols-exact": lineal.ols("y ~ poly(z, 7, raw=True)", data),
        "ols-cr2-rows": lineal.ols("y ~ x", data, cov="CR2", cluster="unit"),
        "ols-absorb-two": lineal.ols("y ~ x + v | unit + site:g", data),
        "lasso-wide": lineal.lasso("y ~ unit*x + v", data.head(30), n_penalties=8, cv=3),
        "mixed-population": lineal.mixed("y ~ x + (1 | site/g)", data, reml=False).population(),
        "groups-stacked": lineal.ols("y ~ x", data, by=["unit", "flag"]),
        "groups-quantile": lineal.quantile("y ~ x", data, by="g"),
        "rolling": lineal.rolling("y ~ x", data, "60d", order="day", by="g", step=10),
        "expanding-ridge": lineal.expanding("y ~ x + v", data, model="ridge", penalty=1, min_rows=80, step=80),
        "groups-robust": lineal.ols("y ~ x", data, by="g", cov="HC1"),
        "ols-lags": lineal.ols("y ~ lag(y) + x + month(day) + cut(v, 3) + center(z, by=g)", data, time="day"),
        "ols-survey": lineal.ols("y ~ x + g", data, sampling_weights="w", strata="site", cluster="unit"),
        "ridge-calibrated": lineal.ridge("log(z) ~ x + g", data, missing="fill", n_penalties=8).calibrate(),
        "gls-unstructured": lineal.gls("y ~ x + us(visit | unit)", data.filter(pl.col("visit") < 3)),
    }


def answers(fit):
    """Each table that the fit gives without its own rows, by the question's name."""
    data = rows()
    new = data.head(6)
    questions = {name: lambda name=name: getattr(fit, name)() for name in WITHOUT_ARGUMENTS}
    questions |= {
        "predict": lambda: fit.predict(new),
        "confidence": lambda: fit.predict(new, interval="confidence"),
        "prediction": lambda: fit.predict(new, interval="prediction", level=0.8),
        "augment": lambda: fit.augment(new).drop(new.columns),
        "test": lambda: fit.test("2 * x = 1"),
        "slopes": lambda: fit.slopes("x", data=data),
        "means": lambda: fit.means("g", data=data),
        "scores": lambda: fit.scores(new),
        "original": lambda: fit.predict(new, scale="original"),
        "update": lambda: fit.update(new).tidy(),
    }
    found = {}
    for name, ask in questions.items():
        try:
            answer = ask()
        except (AttributeError, lineal.LinealError):
            continue
        if not isinstance(answer, pl.DataFrame):
            answer = pl.DataFrame({"value": np.ravel(answer)[:60]}, nan_to_null=True)
        answer = answer.head(60).with_columns(pl.selectors.temporal().cast(pl.String))
        found[name] = answer.to_dict(as_series=False)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    (folder / "answers").mkdir(parents=True, exist_ok=True)
    for name, fit in ({case.name: case.fit() for case in CASES} | other_fits()).items():
        if not (folder / f"{name}.json").exists():
            fit.save(folder / f"{name}.json")
    for path in folder.glob("*.json"):
        if not (folder / "answers" / path.name).exists():
            fit = lineal.load(path)
            record = {"notices": fit.notices, "tables": answers(fit)}
            (folder / "answers" / path.name).write_text(json.dumps(record, separators=(",", ":")), encoding="utf-8")
