"""The worked analyses show what their code prints and draws. `python scripts/run_analyses.py` writes them again."""

import re
import runpy

import pytest
from catalogue import TESTS
from PIL import Image

SCRIPT = runpy.run_path(str(TESTS.parent / "scripts" / "run_analyses.py"))


@pytest.mark.parametrize("page", sorted(SCRIPT["FOLDER"].glob("*.md")), ids=lambda page: page.stem)
def test_output_and_figures_are_current(page):
    text, figures = SCRIPT["run"](page)
    assert text == page.read_text(encoding="utf-8")
    assert re.findall(r"\]\((\S+\.png)\)", text) == list(figures)
    for name, figure in figures.items():
        with Image.open(page.parent / name) as shown:
            assert shown.info["Description"] == SCRIPT["description"](figure), name
