"""Every public function and method has a docstring in NumPy's style, with an example that runs."""

import doctest
import inspect
import re
import shutil
from functools import cached_property

import pytest
from catalogue import TESTS

import lineal
import lineal.sklearn
from lineal.fit.other_names import is_public
from lineal.report.typesetting import RegressionTable
from lineal.selection.comparison import Comparison


def with_subclasses(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in with_subclasses(child))]


def public_members():
    """From its name to each function, method and property that users are offered, where its docstring is written."""
    found = {name: each for name in lineal.__all__ if inspect.isfunction(each := getattr(lineal, name))}
    found["scan"] = lineal.scan
    kinds = [kind for kind in with_subclasses(lineal.Fit) if kind.__module__.startswith("lineal.")]
    for kind in [*kinds, Comparison, RegressionTable]:
        for name in filter(is_public, dir(kind)):
            definitions = [(base, vars(base)[name]) for base in kind.__mro__ if name in vars(base)]
            if inspect.isfunction(definitions[0][1]) or isinstance(definitions[0][1], property | cached_property):
                # As in help(), an override with no docstring has that of its base.
                owner, member = next((each for each in definitions if each[1].__doc__), definitions[0])
                found[f"{owner.__name__}.{name}"] = member
    return found


MEMBERS = public_members()
FUNCTIONS = {name: member for name, member in MEMBERS.items() if callable(member)}


def described_parameters(function):
    section = re.search(r"^Parameters\n-+\n(.*?)(?:^\w+\n-+$|\Z)", inspect.getdoc(function) or "", re.S | re.M)
    entries = re.findall(r"^[*\w][*\w, ]*", section[1], re.M) if section else []
    return set(re.findall(r"\w+", " ".join(entries)))


def test_the_search_finds_each_kind_of_member():
    assert {"ols", "scan", "Fit.glance", "PLSFit.vip", "GroupedFit.items", "Comparison.best"} <= set(MEMBERS)


def test_everything_public_has_a_docstring():
    assert [name for name, member in MEMBERS.items() if not member.__doc__] == []


def test_every_parameter_is_described():
    lacking = {
        name: missing
        for name, function in FUNCTIONS.items()
        if (missing := set(inspect.signature(function).parameters) - {"self"} - described_parameters(function))
    }
    assert lacking == {}


def test_the_api_reference_shows_everything_public():
    pages = "".join(page.read_text(encoding="utf-8") for page in (TESTS.parent / "docs" / "reference").glob("*.md"))
    shown = set(re.findall(r"^::: .*\.(\w+)$", pages, re.M))
    assert {name.split(".")[0] for name in [*MEMBERS, *lineal.sklearn.__all__]} - shown == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_has_an_example_that_runs(name, tmp_path, monkeypatch):
    docstring = inspect.getdoc(FUNCTIONS[name]) or ""
    example = doctest.DocTestParser().get_doctest(docstring, {"lineal": lineal}, name, None, 0)
    assert "Examples\n--------" in docstring and example.examples
    shutil.copytree(TESTS.parent / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    failures = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(example, out=failures.append)
    assert not failures, "".join(failures)
