"""Files as people save them give the clean file's fit, or a message that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
import unicodedata

import numpy as np
import polars as pl
import pytest
from catalogue import TESTS, assert_close, assert_same

import lineal
from lineal.cli.main import main
from lineal.sources import delimited, formats
from lineal.sources.opening import open_source
from lineal.sources.source import Run

rng = np.random.default_rng(0)
X = np.round(rng.normal(50, 20, 40), 2)
G = np.array(["café", "east", "north"])[np.arange(40) % 3]
Y = np.round(2000 + 30 * X + 100 * (G == "east") + rng.normal(0, 50, 40), 1)
TABLE = pl.DataFrame({"y": Y, "x": X, "région": G, "note": [f"n{k}" for k in range(40)]})
CLEAN = TABLE.write_csv()
FORMULA = "y ~ x + région"
BETA = np.linalg.lstsq(np.column_stack([np.ones(40), X, G == "east", G == "north"]), Y)[0]


@pytest.fixture(params=["held", "streamed"])
def save(request, tmp_path, monkeypatch):
    """Writes a file, which is then read whole, or in blocks of a few rows."""
    if request.param == "streamed":
        monkeypatch.setattr(formats, "SMALL", 0)
        monkeypatch.setattr(delimited, "BLOCK", 300)
        monkeypatch.setattr(delimited, "SAMPLE", 300)

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def assert_clean(data):
    fit = lineal.ols(FORMULA, data)
    assert list(fit.coef) == ["Intercept", "x", "région[east]", "région[north]"]
    assert_close(list(fit.coef.values()), BETA)
    assert fit.notices == []


def with_cell(line, column, value):
    rows = [row.split(",") for row in CLEAN.splitlines()]
    rows[line - 1][column] = value
    return "\n".join(map(",".join, rows)) + "\n"


def column_of(data, name="v", role="number"):
    return [value for part in open_source(data, [name]).parts({name: role}, Run()) for value in part.columns[name]]


def listing(values, sep=","):
    return "".join(f"{k}{sep}{value}\n" for k, value in [("k", "v"), *enumerate(values)])


def as_r_writes(sep):
    """With row names that the header does not name, and a backslash before a quote within a value."""
    rows = [[f'"{k + 1}"', str(Y[k]), str(X[k]), f'"{G[k]}"', '"a  \\"b\\" c"'] for k in range(40)]
    return "".join(sep.join(row) + "\n" for row in [[f'"{name}"' for name in TABLE.columns], *rows])


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": TABLE.write_csv(decimal_comma=True),
    "thousands": TABLE.with_columns(y=pl.Series([f"{y:,.1f}" for y in Y])).write_csv(),
    "spaced thousands": TABLE.with_columns(y=pl.Series([f"{y:,.1f}".replace(",", "\xa0") for y in Y])).write_csv(),
    "currency": TABLE.with_columns(y=pl.Series([f"${y:,.2f}" for y in Y])).write_csv(),
    "byte-order mark": "\ufeff" + TABLE.write_csv(quote_style="always"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 3).replace("\n", "\r\n", 5),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n , ,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces round quotes": TABLE.write_csv(quote_style="always").replace(",", " , "),
    "upper-case names": CLEAN.replace("y,x,région", "Y,X,RÉGION"),
    "title": "Sales, by région\nx\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "both forms of accent": CLEAN.replace("café", "cafe\u0301", 3),
    "separator after rows": CLEAN.replace("\n", ",\n").replace("note,", "note"),
    "separator after the header": "y,région,x,\n" + TABLE.select("y", "région", "x").write_csv(include_header=False),
    "inch marks": CLEAN.replace("n1", "5'1\""),
    "line breaks in quotes": TABLE.with_columns(note=pl.lit('a,\n"b"\n\nc')).write_csv(),
    "short rows": CLEAN.replace(",n3\n", "\n"),
    "spaces between fields": CLEAN.replace(",", " "),
    "aligned with spaces and tabs": "  " + CLEAN.replace(",", " \t  ").replace("\n", " \r\n "),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "a comment as header": "# " + CLEAN,
    "a comment above the header": "# y x région note\n" + CLEAN.replace(",", " "),
    "backslashes before quotes": TABLE.write_csv(quote_style="non_numeric").replace('"n1', '"27\\" n1'),
    **{f"R's write.table with {sep!r}": as_r_writes(sep) for sep in " \t,"},
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_clean_result(save, form):
    assert_clean(save(FORMS[form], "a folder [1]/my data [2].csv"))


@pytest.mark.parametrize("word", ["", "NA", "N/A", "#N/A", "NaN", "null", "NULL", ".", "-", "None", " na "])
def test_words_for_missing_numbers(save, word):
    fit = lineal.ols("y ~ x", save(with_cell(2, 1, word).replace(f",{X[30]},", f",{word},")))
    kept = np.delete(np.arange(40), [0, 30])
    assert_close(list(fit.coef.values()), np.polyfit(X[kept], Y[kept], 1)[::-1])
    assert fit.notices == ["Dropped 2 of 40 rows for missing values in x (2)."]


def test_a_row_of_missing_values_is_not_a_blank_row(save):
    assert column_of(save("v,w\n1,2\nNA,NA\n,\n3,4\n")) == [1, None, 3]


def test_words_that_can_be_levels_stay_levels(save):
    assert column_of(save(listing(["None", "-", "Na", "NA", "drug"])), role="label") == [
        "None",
        "-",
        "Na",
        None,
        "drug",
    ]
    codes = save(listing(["US", "NA", "DE"]))
    with pytest.raises(lineal.LinealError, match="'NA' in line 3.*na='NA'.*na=''"):
        column_of(codes, role="label")
    assert column_of(lineal.scan(codes, na=""), role="label") == ["US", "NA", "DE"]
    assert column_of(lineal.scan(codes, na="NA"), role="label") == ["US", None, "DE"]


def test_numbers_that_mean_missing(save):
    assert column_of(lineal.scan(save(listing([1, -999, "-999.0", "NA"])), na=-999)) == [1, None, None, None]


@pytest.mark.parametrize(("sep", "late"), [(",", "0.5"), (";", "0,5"), (";", "0.5")])
def test_a_decimal_after_many_integers(save, sep, late):
    assert column_of(save(listing([*range(300), late], sep))) == [*range(300), 0.5]


def test_a_decimal_after_a_million_integers(tmp_path):
    (tmp_path / "a.csv").write_text("y\n" + "1\n" * 10**6 + "1000002.5\n", encoding="utf-8")
    assert_close(lineal.ols("y ~ 1", tmp_path / "a.csv").coef["Intercept"], 2000002.5 / 1000001)


def test_a_column_that_is_empty_at_first_gets_the_kind_of_its_values(save):
    assert open_source(save(listing([""] * 300 + ["a", "b"])), ["v"]).kind("v") == "text"


def test_labels_that_differ_stay_apart(save):
    ids = [*map(str, range(100)), "007", "9007199254740993", "9007199254740992", "1" * 25, "A7", "0.5"]
    path = save("y,id\n" + "".join(f"{k + j},{each}\n" for k, each in enumerate(ids) for j in (-1, 1)))
    fit = lineal.ols("y ~ 0 + factor(id)", path)
    assert_close([fit.coef[f"factor(id)[{each}]"] for each in ids], range(len(ids)), atol=1e-9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(31, 1, "oops"), r"'x' has 'oops' in line 31 .*na='oops'.*skip=31"),
        ("Title\n\n" + with_cell(31, 1, "oops").replace("n3\n", '"n\n3"\n\n'), r"'oops' in line 35 "),
        (with_cell(31, 1, "oops").replace("\n", "\r"), r"'oops' in line 31 "),
        (gzip.compress(with_cell(31, 1, "oops").encode()), r"'oops' in line 31 "),
        (with_cell(9, 1, "#DIV/0!"), r"'x' has '#DIV/0!' in line 9 "),
        (with_cell(9, 2, "#REF!"), r"'région' has '#REF!' in line 9 "),
        (with_cell(29, 1, '"1,234"'), r"'1,234' in line 29 .*decimal='\.'.* 1234.*decimal=','.* 1\.234"),
        (with_cell(29, 1, '"12,5"'), r"'12,5' in line 29 .*decimal mark"),
        (with_cell(29, 1, "12%"), r"'12%' in line 29 .*percentage"),
        (with_cell(29, 1, "inf"), r"'x' has inf in line 29 "),
        (with_cell(29, 1, "1,5"), r"5 fields in line 29 .*4 in the header: 'n27'.*skip=29"),
        (with_cell(29, 3, '"open'), r"quote in line 29 "),
        (CLEAN.replace("note\n", "note\nEUR,kg,,\n"), r"'y' has 'EUR' in line 2 .*skip=2"),
        (CLEAN + "1e5,2e3,,\n".replace("1e5", "Total"), r"line 42 .*'Total'.*skip=42"),
        (with_cell(4, 3, '"open').replace("n3\n", 'n3"\n'), r"quote in line 4 "),
        (with_cell(4, 3, '"open').replace(",n3\n", ',"n3\n'), r"quote in line 4 "),
        (CLEAN + "Total,,,\nSource: a survey\n", r"line 42 .*'Total'.*skip=42"),
        (CLEAN.replace(",n3\n", "\n").replace(",", " "), r"3 fields in line 5 .*ragged"),
        ("y x z région\n" + TABLE.drop("note").write_csv(include_header=False, separator=" "), "3 fields in line 2 "),
        ("y,x,région,z\n1,2,a,3\n1,a,3\n4,5,b,6\n", r"3 fields in line 3 .*ragged"),
        ("1,2,3\n4,5,6\n", r"no header.*names="),
        (CLEAN.encode("cp1252"), r"not UTF-8 text in line 1\..*encoding="),
        (CLEAN.encode("utf-16-le"), r"not UTF-8 text.*encoding="),
        (CLEAN.replace("note", "x"), r"more than one column named 'x'"),
        (CLEAN.replace("y,x", "y,xx"), r"no column 'x'.*Did you mean 'xx'"),
        (gzip.compress(CLEAN.encode())[:-40], r"Cannot read .*ended before"),
        ("", "is empty"),
        ("y,x,région\n", "no rows"),
    ],
    ids=lambda value: value[:24] if len(value) < 80 and isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_named(save, content, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(FORMULA, save(content))


def test_a_long_row_is_seen_though_few_columns_are_read(save):
    rows = ["y,a,b,c,d,e,f,g"] + ["1,2,3,4,5,6,7,8"] * 3 + ["1,2,3,4,5,6,7", "1,5,2,3,4,5,6,7,8"]
    with pytest.raises(lineal.LinealError, match="9 fields in line 6"):
        lineal.ols("y ~ 1", save("\n".join(rows)))


def test_the_options_settle_it(save):
    assert_clean(lineal.scan(save(CLEAN.replace("note\n", "note\nEUR,kg,,\n") + "Total,1,,\n"), skip=[2, 43]))
    assert_clean(lineal.scan(save(CLEAN.replace(",", "   ")), sep=" "))
    for encoding in ("cp1252", "utf-16", "utf-16-be"):
        assert_clean(lineal.scan(save(CLEAN.encode(encoding)), encoding=encoding))
    path = save(listing(["1.234", "950", "12.000"], ";"))
    with pytest.raises(lineal.LinealError, match="two ways"):
        column_of(path)
    assert column_of(lineal.scan(path, decimal=".")) == [1.234, 950, 12]
    assert column_of(lineal.scan(path, decimal=",")) == [1234, 950, 12000]


def test_later_rows_can_settle_the_decimal_mark(save):
    assert column_of(save(listing(["1,234"] * 100 + ["0,5"], ";"))) == [1.234] * 100 + [0.5]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d%b%Y"]
)
@pytest.mark.parametrize("time", ["", " %H:%M", "T%H:%M:%SZ", " %I:%M:%S %p"])
def test_dates(save, form, time):
    moments = [datetime.datetime(2025, 3, 4, 15 if time else 0)] * 30 + [datetime.datetime(2025, 3, 31)]
    path = save(listing([f'"{moment:{form}{time}}"' for moment in moments]))
    moments = [moment.replace(tzinfo=datetime.UTC) for moment in moments] if "Z" in time else moments
    assert column_of(path) == [moment if time else moment.date() for moment in moments]
    assert open_source(path, ["v"]).kind("v") == ("timestamp" if time else "date")


def test_ambiguous_dates_need_their_form(save):
    path = save("y,day\n1,03/04/2025\n3,04/04/2025\n5,05/04/2025\n")
    with pytest.raises(lineal.LinealError, match="'day' has '03/04/2025' in line 2 .*'%d/%m/%Y'.*'%m/%d/%Y'"):
        lineal.ols("y ~ day", path)
    assert_close(lineal.ols("y ~ day", lineal.scan(path, dates="%d/%m/%Y")).coef["day"], 2)
    assert column_of(lineal.scan(save(listing(["03/04/25"])), dates="%m/%d/%y")) == [datetime.date(2025, 3, 4)]


@pytest.mark.parametrize("sep", [",", ";", "\t", "  "])
def test_a_file_with_no_header(save, sep):
    path = save("\ufeff" + TABLE.write_csv(include_header=False).replace(",", sep))
    assert_clean(lineal.scan(path, names=TABLE.columns))
    with pytest.raises(lineal.LinealError, match="4 fields in line 1 "):
        assert_clean(lineal.scan(path, names=TABLE.columns[:3]))
    assert_clean(lineal.scan(save(CLEAN.replace("y,x", "a,b")), names=TABLE.columns, skip=1))


def test_short_rows_where_the_user_allows_them(save):
    assert column_of(lineal.scan(save("u,w,v\n1,2,3\n4,5\n6,7,8\n"), ragged=True)) == [3, None, 8]


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1 b,2 c,4 Subtotal,7 d,3 e,5 f,1 Subtotal,9", 5),
        ("a,1 b,2 c,6 Average,3", 5),
        ("Total,10 a,1 b,2 c,7", 2),
        ("a,1 b,2 c,7 East-total,10 d,1", 5),
    ],
)
def test_totals_anywhere_are_refused(save, rows, line):
    with pytest.raises(lineal.LinealError, match=f"total .* line {line} "):
        column_of(save("k,v\n" + rows.replace(" ", "\n")))


def test_a_last_row_of_sums_with_any_label(save):
    with pytest.raises(lineal.LinealError, match="line 5 .*'Toutes'"):
        column_of(save("k,u,v\na,1,2\nb,3,4\nc,5,9\nToutes,9,15\n"))


@pytest.mark.parametrize("is_held", [True, False])
def test_totals_far_into_a_long_file(tmp_path, monkeypatch, is_held):
    monkeypatch.setattr(formats, "SMALL", formats.SMALL if is_held else 0)
    monkeypatch.setattr(delimited, "BLOCK", 20_000)
    monkeypatch.setattr(delimited, "SAMPLE", 300)
    u, v = np.random.default_rng(2).integers(1, 100, (2, 6000))
    rows = [f"a,{a},{b}" for a, b in zip(u, v, strict=True)]

    def fit(*lines):
        (tmp_path / "a.csv").write_text("\n".join(["k,u,v", *lines]), encoding="utf-8")
        return lineal.ols("v ~ u", tmp_path / "a.csv")

    with pytest.raises(lineal.LinealError, match="line 3,502 .*'Subtotal'"):
        fit(*rows[:3500], f"Subtotal,{u[:3500].sum()},{v[:3500].sum()}", *rows[3500:])
    with pytest.raises(lineal.LinealError, match="line 6,002 .*'Toutes'"):
        fit(*rows, f"Toutes,{u.sum()},{v.sum()}")
    assert fit(*rows[:3500], "Total Recall,150,120", *rows[3500:], "b,90000,80000").glance()["n"][0] == 6002


def test_a_small_file_is_parsed_once(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    calls, read_csv = [], pl.read_csv
    monkeypatch.setattr(pl, "read_csv", lambda *given, **named: calls.append(1) or read_csv(*given, **named))
    assert_clean(tmp_path / "a.csv")
    assert len(calls) == 1


def test_dates_of_digits_alone_where_the_user_says_so(save):
    path = lineal.scan(save("v,w\n20250331,1234567\n20250401,20250401\n"), dates="%Y%m%d")
    assert column_of(path) == [datetime.date(2025, 3, 31), datetime.date(2025, 4, 1)]
    assert column_of(path, "w") == [1234567, 20250401]


def test_a_name_that_holds_the_word_total_is_an_observation(save):
    assert column_of(save("k,v\nAlien,1\nHeat,2\nTotal Recall,7\n")) == [1, 2, 7]


def test_percentages(save):
    path = save(listing(["12%", "0,5 %", "-150%", "NA"], ";"))
    assert column_of(lineal.scan(path, percent="points")) == [12, 0.5, -150, None]
    assert column_of(lineal.scan(path, percent="fraction")) == [0.12, 0.005, -1.5, None]
    with pytest.raises(lineal.LinealError, match="'15' in line 3 .*lacks the %"):
        column_of(lineal.scan(save(listing(["12%", "15"])), percent="fraction"))


@pytest.mark.parametrize("form", ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B-%Y", "%YM%m", "%Y-%b", "%YQ{}", "Q{} %Y"])
def test_months_and_quarters_are_their_first_days(save, form):
    days = [datetime.date(year, month, 1) for year in (2020, 2021) for month in (1, 4, 7, 10)]
    assert column_of(save(listing([day.strftime(form.format(day.month // 3 + 1)) for day in days]))) == days


def test_seasons_are_not_months(save):
    assert open_source(save(listing(["2009-10", "2010-11", "2011-12"])), ["v"]).kind("v") == "text"


@pytest.mark.parametrize("form", ["%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00-05:00", '"%A, %B %dth, %Y"'])
def test_more_ways_to_write_a_day(save, form):
    days = [datetime.date(2025, 3, 4), datetime.date(2025, 9, 5)]
    path = save(listing([day.strftime(form) for day in days]))
    assert (column_of(path), open_source(path, ["v"]).kind("v")) == (days, "date")


def test_ambiguous_dates_are_not_left_as_labels(save):
    with pytest.raises(lineal.LinealError, match="more than one date"):
        column_of(save(listing(["1/1/2018", "2/1/2018"])), role="label")


def levels_in(save, *files):
    paths = [
        save("id,y\n" + "".join(f"{each},{k}\n" for each in ids for k in (0, 1)), f"{number}.csv")
        for number, ids in enumerate(files)
    ]
    return sorted(name[11:-1] for name in lineal.ols("y ~ 0 + factor(id)", paths).coef)


@pytest.mark.parametrize(
    "ids",
    [
        ["250", "250.0", "250.00", "3.1", "003.1", "V10.1"],
        ["1.1", *(f"2.{k}" for k in range(100)), "1.10"],
        ["38259E508", "38259E509", "12E3", "12345"],
        [*map(str, range(100)), "9007199254740993", "9007199254740992"],
    ],
)
def test_codes_stay_as_typed(save, ids):
    assert levels_in(save, ["NA", *ids]) == sorted(ids)


def test_codes_stay_as_typed_in_new_rows(save):
    fit = lineal.ols("y ~ factor(id)", save("id,y\n1.1,0\n1.1,2\n1.10,4\n1.10,6\n"))
    assert_close(fit.predict(save("id\n1.10\n", "new.csv"))["prediction"], [5])
    assert fit.augment()["id"].to_list() == ["1.1", "1.1", "1.10", "1.10"]


@pytest.mark.parametrize("form", ["{} kg", "${}M", "{} m2"])
def test_amounts_are_not_labels(save, form):
    with pytest.raises(lineal.LinealError, match=r"factor\(x\)"):
        lineal.ols(FORMULA, save(TABLE.with_columns(x=pl.Series([form.format(x) for x in X])).write_csv()))


def test_a_number_has_one_label_across_files(save):
    assert levels_in(save, ["1", "2"], ["1.0", "2.0", "2.50"]) == ["1", "2", "2.5"]
    assert levels_in(save, ["0", "1"], ["false", "TRUE"]) == ["0", "1"]
    assert levels_in(save, ["1.10", "1.20"], ["1.1", "1.10"]) == ["1.1", "1.10", "1.20"]


@pytest.mark.parametrize("form", ["{!s}", "{:.9g}", "{:.18e}"])
def test_single_precision_is_known_by_its_digits(save, form):
    a, b, y = np.random.default_rng(1).gamma(3, 10, (3, 200)).astype("f4")
    rows = [",".join(form.format(value) for value in row) for row in zip(y, a, b, a + b, strict=True)]
    assert lineal.ols("y ~ a + b + total", save("\n".join(["y,a,b,total", *rows]))).coef["total"] is None


@pytest.mark.parametrize("digits", [3, 6, 9, 17])
def test_rounded_doubles_are_not_single_precision(save, digits):
    values = np.random.default_rng(1).normal(size=100).round(digits)
    assert open_source(save(listing(values)), ["v"]).kind("v") == "number"


def test_levels_that_differ_only_in_case_get_a_notice(save):
    assert "'East' and 'east'" in " ".join(lineal.ols(FORMULA, save(CLEAN.replace("east", "East", 2))).notices)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_survives_the_round_trip(save, seed):
    choose = random.Random(seed)
    values = ["".join(choose.choices('ab,;"\n é', k=choose.randint(0, 8))) + "z" for _ in range(200)]
    text = io.StringIO()
    csv.writer(text).writerows([("k", "v"), *enumerate("z" + value for value in values)])
    path = save(text.getvalue())
    assert column_of(path, role="text") == ["z" + value for value in values]
    parts = open_source(path, ["k"]).parts({"k": "number"}, Run())
    assert all(list(part.columns["k"]) == list(range(part.start, part.start + part.rows)) for part in parts)


def test_a_glob_matches_columns_by_name(save, tmp_path):
    save(TABLE[:10].write_csv(), "in [x]/a.csv")
    save(TABLE.clear().write_csv(), "in [x]/b.csv")
    save(TABLE[10:].select("région", "x", "y").write_csv(separator=";", decimal_comma=True), "in [x]/c.csv")
    assert_clean(tmp_path / "in [x]" / "*.csv")
    save("y,x\n1,2\n", "in [x]/d.csv")
    with pytest.raises(lineal.LinealError, match="d.csv' has no column 'région'"):
        assert_clean(tmp_path / "in [x]" / "*.csv")
    for path, message in [("*.tsv", "No file matches"), ("in [x]", "is a folder"), ("no.csv", "No such file")]:
        with pytest.raises(lineal.LinealError, match=message):
            assert_clean(tmp_path / path)


def test_streams(save):
    assert_clean(io.BytesIO(gzip.compress(CLEAN.encode())))
    assert_clean(io.StringIO(CLEAN))


def test_standard_input_leaves_no_copy_behind(tmp_path):
    command = [sys.executable, "-m", "lineal", "fit", "-", FORMULA, "--format", "csv"]
    done = subprocess.run(
        command, input=CLEAN.encode(), capture_output=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert_close(pl.read_csv(done.stdout)["estimate"], BETA)
    assert list(tmp_path.iterdir()) == []


def test_typed_formats(save, monkeypatch):
    import pyreadstat

    monkeypatch.setattr(formats, "_CELLS_A_PIECE", 1)
    TABLE.rename({"x": "X"}).write_parquet(path := save("", "a [1].parquet"))
    assert_clean(path)
    TABLE.write_ipc(path := save("", "a.feather"))
    assert_clean(path)
    coded = TABLE.select("y", "x", g=pl.col("région").replace_strict({"café": 1, "east": 2, "north": 3})).to_pandas()
    for write, name in [(pyreadstat.write_dta, "a.dta"), (pyreadstat.write_sav, "a.sav")]:
        write(coded, path := save("", name), variable_value_labels={"g": {1: "one", 2: "two", 3: "three"}})
        fit = lineal.ols("y ~ x + g", path)
        assert list(fit.coef)[2:] == ["g[two]", "g[three]"]
        assert_close(list(fit.coef.values()), BETA)
        write(coded, path, variable_value_labels={"g": {3: "top"}})
        assert list(lineal.ols("y ~ g", path).coef) == ["Intercept", "g"]
    pyreadstat.write_xport(coded, path := save("", "a.xpt"))
    assert_close(list(lineal.ols("y ~ x + factor(g)", path).coef.values()), BETA)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lineal.LinealError, match=r"pip install 'lineal\[stata\]'"):
        lineal.ols("y ~ x", path)
    with pytest.raises(lineal.LinealError, match="Cannot read .*b.parquet"):
        lineal.ols("y ~ x", save("PAR1 but no more", "b.parquet"))


def workbook(path, **sheets):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for k, row in enumerate(rows):
                for j, cell in enumerate(row):
                    is_error = str(cell).startswith("#")
                    sheet.write_formula(k + 2, j + 1, "=1/0", None, cell) if is_error else sheet.write(
                        k + 2, j + 1, cell
                    )
    return path


def test_workbooks(tmp_path):
    rows, path = [["A title"], [], TABLE.columns, *TABLE.rows()], tmp_path / "a.xlsx"
    assert_clean(workbook(path, About=[["Notes on y"]], Empty=[], Data=rows))
    workbook(path, Old=rows[:20], New=rows)
    with pytest.raises(lineal.LinealError, match="'Old' and 'New'.*sheet='Old'"):
        assert_clean(path)
    assert_clean(lineal.scan(path, sheet="New"))
    assert_clean(lineal.scan(path, sheet=2))
    with pytest.raises(lineal.LinealError, match="no sheet 'Neu'.*'New'"):
        assert_clean(lineal.scan(path, sheet="Neu"))
    with pytest.raises(lineal.LinealError, match="'x' has '#DIV/0!' in row 46 of sheet 'Data'"):
        assert_clean(workbook(path, Data=[*rows, [1, "#DIV/0!", "east"]]))


def test_error_cells_of_an_old_workbook():
    """Its x is 2, #DIV/0!, #N/A, empty, 7 and 8, from cell C3 down. Its g has #NAME? in D5."""
    path = TESTS / "data" / "errors.xls"
    with pytest.raises(lineal.LinealError, match="'x' has '#DIV/0!' in row 4 of sheet 'Data'"):
        column_of(path, "x")
    with pytest.raises(lineal.LinealError, match=r"'g' has '#NAME\?' in row 5 "):
        column_of(path, "g", "label")
    assert column_of(lineal.scan(path, na="#DIV/0!"), "x") == [2, None, None, None, 7, 8]


def test_an_old_workbook_with_empty_cells_reads_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert column_of(TESTS / "data" / "errors.xls", "x") == [2, None, None, None, 7, 8]


def test_cells_keep_their_digits_and_types(tmp_path):
    day = datetime.datetime(2025, 3, 4)
    rows = [["v", "day", "id", "ok"], [0.1234567890123456, day, "007", True], [1e-20, day, 8, False], ["#N/A", day]]
    path = workbook(tmp_path / "a.xlsx", Data=rows)
    assert column_of(path) == [0.1234567890123456, 1e-20, None]
    assert column_of(path, "day") == [day.date()] * 3
    assert column_of(path, "id", "text") == ["007", "8", None]
    assert [open_source(path, ["v"]).kind(name) for name in ("day", "ok")] == ["date", "flag"]


@pytest.mark.parametrize(
    ("style", "seconds"), [("[h]:mm:ss", [270, 0, 200_000]), ("[h]:mm", [10**7, 10**6]), ("h:mm:ss", [270.5, 80_000])]
)
def test_durations_in_a_workbook(tmp_path, style, seconds):
    import xlsxwriter

    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(1, 1, ["k", *range(len(seconds))])
        sheet.write_column(1, 2, ["v", *(each / 86400 for each in seconds)], book.add_format({"num_format": style}))
    assert [span.total_seconds() for span in column_of(path)] == seconds


def test_workbooks_need_no_pyarrow(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[["y", "x"], [1, 2], [2, "#REF!"], [3, 5]])
    code = "import sys; sys.modules['pyarrow'] = None; import lineal; lineal.ols('y ~ x', sys.argv[1])"
    assert b"'#REF!' in row 5" in subprocess.run([sys.executable, "-c", code, path], capture_output=True).stderr


def test_a_file_that_changes_never_gives_a_mixed_fit(save, request):
    path = save(CLEAN)
    fit = lineal.ols(FORMULA, path)
    save(with_cell(2, 0, "9" * len(str(Y[0]))))
    if "held" in request.node.name:
        assert_close(fit.augment()["y"], Y)
    else:
        with pytest.raises(lineal.LinealError, match="has changed"):
            fit.augment()


def test_kept_columns_stay_as_typed(save, tmp_path, capsys):
    train = pl.DataFrame({"y": [1.0, 2, 4, 5, 9], "x": [0.0, 1, 0, 1, 5], "g": ["007", "007", "a", "a", "a"]})
    lineal.ols("y ~ x + g", train).save(model := str(tmp_path / "m.json"))
    path = save("ID;x;g;note\n007;1.000,50;007;NA\n1.10;;007; a \n")
    assert main(["predict", model, str(path), "--keep", "id", "x", "note", "--format", "json"]) == 0
    first, second = json.loads(capsys.readouterr().out)
    assert [first[name] for name in ("id", "x", "note")] == ["007", "1.000,50", "NA"]
    assert (second["id"], second["note"], second["status"]) == ("1.10", " a ", "missing x")
    assert_close(first["prediction"], 1001.5)


def test_outputs_are_whole_and_never_over_an_input(save, tmp_path, capsys):
    path, model, out = save(CLEAN), tmp_path / "m.json", tmp_path / "out.txt"
    fit = lineal.ols(FORMULA, path)
    fit.save(model)
    with pytest.raises(lineal.LinealError, match="would replace data"):
        fit.save(path)
    for data, output in [(path, path), (tmp_path / "*.csv", path), (path, model)]:
        assert main(["predict", str(model), str(data), "--output", str(output)]) == 2
        assert "would replace" in capsys.readouterr().err
    assert path.read_text(encoding="utf-8") == CLEAN
    out.write_text("earlier", encoding="utf-8")
    assert main(["predict", str(model), str(save(with_cell(41, 1, "oops"))), "--output", str(out)]) == 2
    assert out.read_text(encoding="utf-8") == "earlier"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["data.csv", "m.json", "out.txt"]


def test_augment_returns_the_file_s_columns(save):
    assert_same(lineal.ols(FORMULA, save(FORMS["decimal commas"])).augment().select(TABLE.columns), TABLE)


def test_a_fault_in_a_column_that_the_model_does_not_use_stops_nothing(save):
    assert lineal.ols(FORMULA, save(with_cell(40, 3, "#REF!"))).augment()["note"][-3:].to_list() == [
        "n37",
        "#REF!",
        "n39",
    ]


def test_a_lazy_frame_over_a_file_that_changes(tmp_path):
    (path := tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    fit = lineal.ols(FORMULA, pl.scan_csv(path))
    path.write_text(with_cell(2, 0, "9"), encoding="utf-8")
    with pytest.raises(lineal.LinealError, match="other values"):
        fit.augment()


@pytest.mark.parametrize(
    "option",
    [
        {"sep": ";;"},
        {"decimal": "x"},
        {"encoding": "klingon"},
        {"skip": 0},
        {"dates": "dmy"},
        {"sheet": 1.5},
        {"names": [1]},
        {"percent": True},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(lineal.LinealError, match=next(iter(option))):
        lineal.scan("a.csv", **option)


def test_rows_in_other_containers():
    import pandas as pd

    fit = lineal.ols(FORMULA, TABLE.to_dicts())
    assert_close(fit.predict({"x": 2.0, "région": "east"})["prediction"], [BETA @ [1, 2, 1, 0]])
    months = pd.period_range("2025-01", periods=40, freq="M")
    frame = pd.DataFrame({"y": Y, "bin": pd.cut(X, [0, 50, 200]), "month": months})
    assert_close(lineal.ols("y ~ bin", frame).coef["bin[(50, 200]]"], Y[X > 50].mean() - Y[(X > 0) & (X <= 50)].mean())
    days = (months.to_timestamp() - pd.Timestamp(0)).days
    assert_close(lineal.ols("y ~ month", frame).coef["month"], np.polyfit(days, Y, 1)[0])
