"""The model file, whole and damaged."""

import json
import pickle
import pickletools

import numpy as np
import pytest
from catalogue import TESTS, table

import lineal
from lineal.schema import RECORDS, saved_fields


@pytest.fixture
def path(tmp_path):
    lineal.ols("y ~ x + g", table()).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "not complete JSON"),
        (lambda text: "[1, 2]", "not a lineal model"),
        (lambda text: text.replace('"version":2', '"version":99'), "newer lineal"),
        (lambda text: text.replace("west", "wast"), "damaged: it has changed since it was saved"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(path, damage, message):
    path.write_text(damage(path.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(lineal.LinealError, match=message):
        lineal.load(path)


def test_reformatting_is_no_damage(path):
    want = str(lineal.load(path))
    path.write_text(
        json.dumps(json.loads(path.read_text(encoding="utf-8")), indent=4, sort_keys=True),
        encoding="utf-8-sig",
        newline="\r\n",
    )
    assert str(lineal.load(path)) == want


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(lineal.LinealError, match="No space left"):
        lineal.ols("y ~ v", table()).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_no_rows_are_saved_or_pickled(tmp_path):
    x, y, w = np.random.default_rng(0).random((3, 50_000))
    fit = lineal.ols("y ~ x", {"x": x, "y": y}, weights=w)
    fit.save(tmp_path / "model.json")
    assert max((tmp_path / "model.json").stat().st_size, len(pickle.dumps(fit))) < 10_000
    with pytest.raises(lineal.LinealError, match="augment needs the fit's rows"):
        lineal.load(tmp_path / "model.json").augment()


def test_a_fault_of_the_loader_is_not_called_damage(path, monkeypatch):
    monkeypatch.setattr("lineal.fit.storage.file.decode", lambda *arguments: 1 / 0)
    with pytest.raises(lineal.LinealError, match="fault of lineal's") as caught:
        lineal.load(path)
    assert "damaged" not in str(caught.value)


def test_the_schema_is_the_one_on_record():
    """A name that was released may change only with a new format version and its migration."""
    records = {tag: cls for tag, cls in RECORDS.items() if cls.__module__.startswith("lineal.")}
    schema = {tag: sorted(field.name for field in saved_fields(cls)) for tag, cls in records.items()}
    lines = (TESTS / "saved" / "schema.txt").read_text(encoding="utf-8").splitlines()
    listed = {tag: names for tag, *names in map(str.split, lines)}
    assert schema == listed


def test_a_pickle_names_nothing_of_lineal_but_its_one_entry():
    content = pickle.dumps(lineal.mixed("y ~ ns(x, 3) + (1 | unit)", table()), protocol=2)
    names = {argument for code, argument, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert {name for name in names if name.startswith("lineal")} == {"lineal _unpickle"}


def test_a_column_may_have_the_name_of_a_field_of_the_format(tmp_path):
    rows = table().rename({"g": "type", "x": "float", "v": "text"})
    fit = lineal.ols("y ~ type + float + text", rows)
    fit.save(tmp_path / "model.json")
    assert lineal.load(tmp_path / "model.json").coef == fit.coef
