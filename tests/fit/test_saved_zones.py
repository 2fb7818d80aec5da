"""Models in format 1 whose levels or groups came from timestamps with a time zone.

That release named a level by the local clock for polars, and by the clock in UTC for pandas. The models and the
answers were recorded by running this file under it, and are never rewritten.
"""

import datetime as dt
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import lineal

FOLDER = Path(__file__).parents[1] / "saved" / "1" / "zones"
MODELS = {
    "hours": ("y ~ x + factor(hour)", {}),
    "midnights": ("y ~ x + factor(midnight)", {}),
    "absorbed": ("y ~ x | hour", {}),
    "by-hours": ("y ~ x", {"by": "hour"}),
    "by-midnights": ("y ~ x + factor(hour)", {"by": "midnight"}),
}


def rows(library):
    """The hours follow each other, so a level that is read in the wrong zone is another level."""
    i = np.arange(60)
    start = dt.datetime(2024, 1, 10)
    times = {
        "hour": [start + dt.timedelta(hours=int(k % 4)) for k in i],
        "midnight": [start + dt.timedelta(days=int(k % 3)) for k in i],
    }
    data = pl.DataFrame({"x": np.sin(i), "y": np.cos(i * i) + i % 4 + 5 * (i % 3), **times})
    data = data.with_columns(pl.col(list(times)).dt.replace_time_zone("Europe/Paris"))
    return data.to_pandas() if library == "pandas" else data


def predictions(fit, data):
    return np.asarray(fit.predict(data)["prediction"], dtype=float).tolist()


@pytest.mark.parametrize("library", ["polars", "pandas"])
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_answers_of_its_release(name, library):
    recorded = json.loads((FOLDER / "answers.json").read_text(encoding="utf-8"))[f"{name}-{library}"]
    assert np.isfinite(recorded).all()
    fit = lineal.load(FOLDER / f"{name}-{library}.json")
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(predictions(each, rows(library).head(12)), recorded, rtol=1e-10)
        np.testing.assert_allclose(predictions(each, rows(library).head(1)), recorded[:1], rtol=1e-10)
    if library == "pandas":
        np.testing.assert_allclose(predictions(fit, dict(rows(library).head(12))), recorded, rtol=1e-10)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir()
    answers = {}
    for library in ("polars", "pandas"):
        for name, (formula, options) in MODELS.items():
            path = FOLDER / f"{name}-{library}.json"
            lineal.ols(formula, rows(library), **options).save(path)
            answers[path.stem] = predictions(lineal.load(path), rows(library).head(12))
    (FOLDER / "answers.json").write_text(json.dumps(answers), encoding="utf-8")
