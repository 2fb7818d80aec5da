"""The command, as a process and as a function."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest
from catalogue import TESTS, assert_same, table

import lineal
from lineal.cli.main import main

DATA = TESTS / "data" / "catalogue.csv"


def test_a_pipe_from_fit_to_predict_needs_no_compiler(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "lineal", *arguments]
        done = subprocess.run(command, input=DATA.read_bytes(), capture_output=True, cwd=tmp_path, check=True)
        assert not {b"numba", b"pandas", b"matplotlib", b"scipy.stats"} & set(done.stderr.split())
        return pl.read_csv(io.BytesIO(done.stdout))

    fit = lineal.ols("y ~ x + z + unit", table())
    assert_same(run("fit", "-", fit.formula, "--save", "m.json", "--format", "csv"), fit.tidy())
    want = table()["unit", "site"].hstack(fit.predict(table(), "prediction"))
    assert_same(run("predict", "m.json", "-", "--interval", "prediction", "--keep", "unit", "site"), want)


def test_json_holds_the_tables_and_the_notices(capsys):
    assert main(["fit", str(DATA), "y ~ z", "--format", "json"]) == 0
    out, err = capsys.readouterr()
    fit = lineal.ols("y ~ z", table())
    assert_same(pl.DataFrame(json.loads(out)["tidy"]), fit.tidy())
    assert json.loads(out)["notices"] == fit.notices
    assert err == f"lineal: notice: {fit.notices[0]}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nowhere.csv", "y ~ x"], "nowhere.csv"),
        (["fit", DATA, "y ~ xx"], "Did you mean 'x'?"),
        (["fit", DATA, "y ~ x", "--model", "osl"], "Did you mean 'ols'?"),
        (["fit", DATA, "y ~ x", "--tau", "0.5"], "--tau"),
        (["fit", DATA, "y ~ x", "--threads", "many"], "threads must be a whole number"),
        (["fit", DATA, "y ~ x", "--save", DATA], "would replace"),
        (["predict", DATA, DATA], "not a lineal model"),
    ],
)
def test_bad_input_is_one_message_and_exit_code_2(arguments, message, capsys):
    assert main(list(map(str, arguments))) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("lineal: error:")) == ("", 1)
    assert message in err


def test_csv_output_does_not_run_in_a_spreadsheet(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("y,=x\n1,1\n2,3\n4,4\n")
    main(["fit", str(tmp_path / "d.csv"), "y ~ .", "--format", "csv"])
    assert "\n'=x," in capsys.readouterr().out


def test_a_multilevel_model_predicts_for_the_population_without_its_groups(tmp_path, capsys):
    fit = lineal.mixed("y ~ x + (1 | unit)", table())
    fit.save(tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("x\n2\n")
    assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv"), "--population"]) == 0
    got = pl.read_csv(capsys.readouterr().out.encode())["prediction"][0]
    assert got == pytest.approx(fit.coef["Intercept"] + 2 * fit.coef["x"])
