"""A model that a release saved opens, and gives the answers that it gave then."""

import json
import pickle

import polars as pl
import pytest
from catalogue import TESTS, assert_same
from saved_answers import answers

import lineal

FILES = sorted((TESTS / "saved").glob("*/*.json"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")


@every_file
def test_it_gives_the_answers_of_its_release(path, tmp_path):
    recorded = json.loads((path.parent / "answers" / path.name).read_text(encoding="utf-8"))
    fit = lineal.load(path)
    fit.save(tmp_path / "again.json")
    again = pickle.loads(pickle.dumps(lineal.load(tmp_path / "again.json")))
    assert (str(again), again.notices) == (str(fit), recorded["notices"])
    got = answers(again)
    for question, columns in recorded["tables"].items():
        assert question in got, question
        want = pl.DataFrame(columns)
        assert_same(pl.DataFrame(got[question]).select(want.columns), want, 1e-8, 1e-10)
