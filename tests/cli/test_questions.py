"""The command's flags for tests, margins, diagnostics and windows give the library's tables."""

import io
import json

import polars as pl
import pytest
from catalogue import TESTS, assert_same, table

import lineal
from lineal.cli.main import main

FORMULA = "y ~ g*x + factor(site)"
COMMAND = ["fit", str(TESTS / "data" / "catalogue.csv"), FORMULA]


@pytest.mark.parametrize(
    ("flags", "ask"),
    [
        ("--test x=1", lambda fit: fit.test("x=1")),
        ("--anova", lambda fit: fit.anova()),
        ("--anova 3", lambda fit: fit.anova(3)),
        ("--against y~x --likelihood-ratio", lambda fit: lineal.anova(lineal.ols("y~x", table()), fit, test="LR")),
        ("--slopes x --within g --level 0.9", lambda fit: fit.slopes("x", "g", level=0.9)),
        (
            "--means g --at x=1,2 site=3 --over rows",
            lambda fit: fit.means("g", at={"x": [1, 2], "site": 3}, over="rows"),
        ),
        ("--contrasts g --adjust holm", lambda fit: fit.contrasts("g", adjust="holm")),
        ("--vif", lambda fit: fit.vif()),
        ("--check", lambda fit: fit.check()),
        ("--influence", lambda fit: fit.influence()),
        ("--window 100 --step 50", lambda fit: lineal.rolling(FORMULA, table(), 100, step=50).tidy()),
        ("--expanding --order k", lambda fit: lineal.expanding(FORMULA, table(), order="k").tidy()),
    ],
)
def test_flags_give_the_librarys_tables(flags, ask, capsys):
    assert main([*COMMAND, *flags.split(), "--format", "csv"]) == 0
    assert_same(pl.read_csv(io.StringIO(capsys.readouterr().out)), ask(lineal.ols(FORMULA, table())))


def test_several_questions_as_text_and_json(capsys):
    assert main([*COMMAND, "--anova", "--check", "--format", "json"]) == 0
    assert {"tidy", "anova", "check"} <= set(json.loads(capsys.readouterr().out))
    assert main([*COMMAND, "--anova", "--check"]) == 0
    assert "\nTests of terms\nterm " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--anova --vif --format csv", "one table"),
        ("--within g", "goes with --slopes"),
        ("--step 2", "go with --window"),
        ("--means g --at x", "COLUMN=VALUES"),
        ("--model ridge --influence", "ridge has no --influence"),
    ],
)
def test_flags_that_do_not_belong_are_named(flags, message, capsys):
    assert main([*COMMAND, *flags.split()]) == 2
    assert message in capsys.readouterr().err
