"""A page of the manual names each package that its examples need and that lineal does not install."""

import re
import sys

import pytest
from catalogue import TESTS

INSTALLED = {"lineal", "matplotlib", "numpy", "polars", "scipy", *sys.stdlib_module_names}
CODE = re.compile(r"^```.*?^```", re.S | re.M)


@pytest.mark.parametrize("page", sorted((TESTS.parent / "docs").rglob("*.md")), ids=lambda page: page.name)
def test_a_page_names_the_packages_that_it_needs(page):
    text = page.read_text(encoding="utf-8")
    code, prose = "\n".join(CODE.findall(text)), CODE.sub("", text).lower().replace("scikit-learn", "sklearn")
    needed = set(re.findall(r"^(?:import|from) (\w+)", code, re.M)) - INSTALLED
    assert {name for name in needed if name not in prose} == set()
