"""The command, as a process and as a function."""

import datetime as dt
import io
import json
import os
import subprocess
import sys
import zipfile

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
    (tmp_path / "d.csv").write_text("y,=x\n1,1\n2,3\n4,4\n", encoding="utf-8")
    main(["fit", str(tmp_path / "d.csv"), "y ~ .", "--format", "csv"])
    assert "\n'=x," in capsys.readouterr().out


def test_a_multilevel_model_predicts_for_the_population_without_its_groups(tmp_path, capsys):
    fit = lineal.mixed("y ~ x + (1 | unit)", table())
    fit.save(tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("x\n2\n", encoding="utf-8")
    assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv"), "--population"]) == 0
    got = pl.read_csv(capsys.readouterr().out.encode())["prediction"][0]
    assert got == pytest.approx(fit.coef["Intercept"] + 2 * fit.coef["x"])


READERS = {
    "csv": pl.read_csv,
    "tsv": lambda path: pl.read_csv(path, separator="\t"),
    "parquet": pl.read_parquet,
    "jsonl": pl.read_ndjson,
    "json": pl.read_json,
    "xlsx": pl.read_excel,
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """In a fresh folder, a model of y = 1 + 2x in m.json."""
    monkeypatch.chdir(tmp_path)
    lineal.ols("y ~ x", {"y": [0.5, 1.5, 2.5, 3.5], "x": [0, 0, 1, 1]}).save("m.json")
    return tmp_path


@pytest.mark.parametrize("ending", READERS)
def test_every_subcommand_follows_the_outputs_ending(ending, saved):
    def written(*arguments):
        assert main([*map(str, arguments), "--output", f"out.{ending}"]) == 0
        if ending == "json" and arguments[0] in ("fit", "compare"):
            return pl.DataFrame(json.loads((saved / "out.json").read_bytes())["tidy"])
        return READERS[ending](f"out.{ending}")

    assert written("fit", DATA, "y ~ x")["term"].to_list() == ["Intercept", "x"]
    assert written("predict", "m.json", DATA)["prediction"].to_list() == pytest.approx(list(1 + 2 * table()["x"]))
    assert written("compare", DATA, "y ~ x", "y ~ 1", "--cv", "2").height == 2
    assert float(written("table", "m.json").filter(term="x")["m"][0]) == 2


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx", "json"])
def test_a_table_in_many_parts_is_written_whole(ending, saved):
    from lineal.cli.formats import write_tables

    parts = [pl.DataFrame({"a": [None]}), pl.DataFrame({"a": [1.5, 2.5]}), pl.DataFrame({"a": [3.5]})]
    with open(f"out.{ending}", "wb") as file:
        write_tables((part.with_columns(b=pl.lit("t")) for part in parts), ending, file)
    assert READERS[ending](f"out.{ending}")["a"].to_list() == [None, 1.5, 2.5, 3.5]


def test_a_workbook_keeps_text_as_text(saved):
    notes = ["=1+1", "{=SUM(A1)}", "007", "https://example.org", "<r>a & b</r>", "@x"]
    rows = {"x": range(6), "note": notes, "id": [2**53 + 1] * 6, "day": [dt.date(2020, 2, 29)] * 6}
    pl.DataFrame(rows).write_parquet("new.parquet")
    assert main(["predict", "m.json", "new.parquet", "--keep", "note", "id", "day", "-o", "out.xlsx"]) == 0
    got = pl.read_excel("out.xlsx")
    assert (got["note"].to_list(), got["id"][0], got["day"][0]) == (notes, str(2**53 + 1), dt.date(2020, 2, 29))
    with zipfile.ZipFile("out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b"</f>" not in sheet and b"hyperlink" not in sheet


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "m.json", DATA, "-o", "out.xlsx"], "A sheet holds 9 rows"),
        (["predict", "m.json", DATA, "-o", "out.dta"], "does not write .dta"),
        (["predict", "m.json", DATA, "-o", "out.xlsx", "--format", "csv"], "does not fit"),
        (["report", DATA, "y ~ x", "-o", "out.xlsx"], "It writes .html"),
        (["fit", DATA, "y ~ x", "--anova", "--vif", "-o", "out.parquet"], "holds one table"),
        (["fit", DATA, "y ~ x", "--slopes", "--at", "x=1,two", "-o", "out.xlsx"], "'two' in --at"),
    ],
)
def test_a_refused_output_leaves_the_earlier_file(arguments, message, saved, capsys, monkeypatch):
    monkeypatch.setattr("lineal.cli.workbook._MOST_ROWS", 10)
    target = saved / arguments[arguments.index("-o") + 1]
    target.write_bytes(b"earlier")
    assert main(list(map(str, arguments))) == 2
    assert message in capsys.readouterr().err
    assert (target.read_bytes(), len(list(saved.iterdir()))) == (b"earlier", 2)


def test_at_reads_dates_flags_and_labels(saved):
    days = [dt.date(2020, 1, day) for day in (1, 2, 4, 8, 16, 3)]
    rows = pl.DataFrame({"d": days, "on": [True, False] * 3, "id": [2**53, 2**53, 2**53 + 1] * 2})
    rows = rows.with_columns(y=pl.col("d").dt.day() + 100 * pl.col("on") + 1000 * (pl.col("id") % 2))
    rows.write_parquet("d.parquet")
    at = ["--at", "d=2020-01-10,2020-01-20", "on=true", f"id={2**53 + 1}"]
    assert main(["fit", "d.parquet", "y ~ d + on + factor(id)", "--means", "d", *at, "-o", "out.csv"]) == 0
    assert pl.read_csv("out.csv")["estimate"].to_list() == pytest.approx([1110, 1120])


def test_flags_for_reading_a_file(saved):
    (saved / "d.csv").write_text("1,10%\n2,20%\n4,40%\n", encoding="utf-8")
    assert main(["fit", "d.csv", "y ~ x", "--names", "y,x", "--percent", "fraction", "-o", "out.csv"]) == 0
    assert pl.read_csv("out.csv")["estimate"][1] == pytest.approx(10)


def process(*arguments, encoding="utf-8", **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, "-m", "lineal", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding, **streams)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_message(saved, capsys):
    for arguments in (["fit", DATA, "y ~ x"], ["--help"]):
        with open("/dev/full", "wb") as full:
            done = process(*arguments, stdout=full)
        assert (done.returncode, done.stderr.count("\n"), done.stderr[:28]) == (2, 1, "lineal: error: Cannot write:")
    for format in ("csv", "parquet", "xlsx"):
        assert main(["predict", "m.json", str(DATA), "--format", format, "-o", "/dev/full"]) == 2
        assert "Cannot write '/dev/full'" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_closed_pipe_is_silent(format, saved):
    reading, writing = os.pipe()
    os.close(reading)
    done = process("predict", "m.json", DATA, "--format", format, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", "größe"), ("cp932", "体重")])
def test_a_console_with_few_characters(encoding, shown, saved):
    (saved / "d.csv").write_text("größe,体重\n1,1\n2,3\n4,4\n", encoding="utf-8")
    assert shown in process("fit", "d.csv", "größe ~ 体重", encoding=encoding).stdout
    assert "--penalty" in process("fit", "--model", "sgd", "--help", encoding=encoding).stdout
