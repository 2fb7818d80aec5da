"""Editors and type checkers know each model's options."""

import re
import runpy
import subprocess
import sys

import pytest
from catalogue import TESTS

PROGRAM = """
import numpy as np
import lineal
from lineal.sklearn import Lasso, Mixed

fit = lineal.ols("y ~ x", data="a.csv", cov="HC3", weights=np.ones(3))
print(fit.coef, fit.influence(), lineal.quantile(formula="y ~ x", data="a.csv", tau=[0.1, 0.9]).process())
print(lineal.ols("y ~ x", "a.csv", by="g")["west"].coef, lineal.rolling("y ~ x", "a.csv", 30)[-1].coef)
print(lineal.load("model.json").coef, lineal.mixed("y ~ (1 | g)", "a.csv", by=["a", "b"])["a", 1].variances())
print(Lasso(penalty=0.1, cv=5, formula="x").fit([[1]], [1]).coef_, Mixed(groups="g", reml=False))
lineal.ols("y ~ x", "a.csv", cov="HC9")  # wrong
lineal.ridge("y ~ x", "a.csv", alpha=1)  # wrong
Lasso(alpha=1)  # wrong
"""


def test_the_stubs_follow_the_options():
    for path, text in runpy.run_path(TESTS.parent / "scripts" / "write_stubs.py")["stubs"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run python scripts/write_stubs.py"


def test_mypy_accepts_what_is_right_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    printed = subprocess.run(command, cwd=TESTS.parent, capture_output=True, encoding="utf-8").stdout
    faulty = {int(line) for line in re.findall(r"program\.py:(\d+): error", printed)}
    assert faulty == {k for k, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}, printed
