"""The HTML report: its words, its command, and what a browser makes of it."""

import base64
import html
import json
import os
import pickle
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from catalogue import CASES, TESTS, table

import lineal
from lineal.cli.main import main

CSV = str(TESTS / "data" / "catalogue.csv")
RESPONSE, NUMBER, FACTOR = "<b>体重</b> $_$", "</td><script>x=1</script>", "وزن & {{ 7*7 }}"
LEVEL, TITLE = '"><img src=x>Ж', "</title><h1>हिन्दी"

# The report forbids scripts, so a page around it asks the browser what it found.
PROBE = """<!DOCTYPE html><meta charset="utf-8"><iframe src="report.html" width="420" height="800"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = [...page.querySelectorAll("*")];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.querySelector("h1").textContent,
    text: page.body.innerText,
    tags: all.map(each => each.localName),
    widths: [...page.images].map(each => each.naturalWidth),
    links: all.map(each => each.src || each.href).filter(each => each && !each.startsWith("data:")),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};</script>"""


def written(fit, folder, **settings):
    fit.report(folder / "report.html", **settings)
    return (folder / "report.html").read_text(encoding="utf-8")


def pictures(page):
    return [ElementTree.fromstring(base64.b64decode(each)) for each in re.findall(r'svg\+xml;base64,([^"]+)', page)]


@pytest.mark.parametrize("case", {case.model: case for case in CASES}.values(), ids=lambda case: case.name)
def test_every_family_has_a_report(case, tmp_path):
    page = written(case.fit(), tmp_path)
    assert html.escape(case.formula) in page and re.search("Non-linearity|checks found nothing", page)
    assert len(pictures(page)) == page.count("<figure>") >= 2


def test_groups_and_windows_have_a_report(tmp_path):
    page = written(lineal.ols("y ~ x", table(), by="g"), tmp_path)
    assert "checks found nothing amiss" in page and "west" in set(pictures(page)[0].itertext())
    assert len(pictures(written(lineal.rolling("y ~ x", table(), 50), tmp_path))) == 1


def test_words_give_the_effects_in_the_datas_terms(tmp_path):
    x, g = np.arange(1.0, 41), np.array(["a", "b"] * 20)
    noise = np.tile([1, -1, -1, 1, -1, 1, 1, -1], 5) * 1e-6
    data = {"x": x, "g": g, "y": np.exp(2 * np.log(x) + np.log(0.75) * (g == "b") + noise), "z": 5 - 2.5 * x + noise}
    page = written(pickle.loads(pickle.dumps(lineal.ols("log(y) ~ log(x) + g", data))), tmp_path)
    assert "Where x is 10% higher, y is 21.0% higher" in page and "Where g is b rather than a, y is 25.0% lower" in page
    assert "holds no rows" in page
    assert "For each extra unit of x, z is 2.50 lower" in written(lineal.ols("z ~ x", data), tmp_path)
    assert "For each extra" not in written(lineal.ols("z ~ x*g", data), tmp_path)


def test_the_command_writes_the_librarys_page(tmp_path, capsys):
    assert main(["report", CSV, "y ~ x + I(2*x)", "-o", str(tmp_path / "command.html")]) == 0
    fit = lineal.ols("y ~ x + I(2*x)", CSV)
    page = (tmp_path / "command.html").read_text(encoding="utf-8")
    assert page == written(fit, tmp_path)
    assert fit.notices[0] in html.unescape(page) and fit.notices[0] in capsys.readouterr().err


def test_a_failure_leaves_files_as_they_were(tmp_path):
    data, old = shutil.copy(CSV, tmp_path), tmp_path / "old.html"
    old.write_text("old", encoding="utf-8")
    assert main(["report", data, "y ~ x", "-o", data]) == main(["report", data, "y ~ q", "-o", str(old)]) == 2
    with pytest.raises(lineal.LinealError, match="no column 'y'"):
        lineal.ols("y ~ x", table()).report(old, table().drop("y"))
    assert (
        old.read_text(encoding="utf-8") == "old"
        and pl.read_csv(data).equals(table())
        and len(list(tmp_path.iterdir())) == 2
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_a_browser_shows_markup_and_any_script_as_text(tmp_path):
    data = table().with_columns(pl.col("g").replace("west", LEVEL), x=pl.col("x").shift(1))
    data = data.rename({"y": RESPONSE, "x": NUMBER, "g": FACTOR})
    drawn = pictures(written(lineal.ols(f"`{RESPONSE}` ~ `{NUMBER}` + `{FACTOR}`", data), tmp_path, title=TITLE))
    assert {RESPONSE, NUMBER, FACTOR, LEVEL} <= set(drawn[0].itertext())
    (tmp_path / "probe.html").write_text(PROBE, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120, check=True)
    found = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", shown.stdout.decode(), re.S)[1]))
    assert found["title"] == TITLE and "Dropped 1 of 240 rows" in found["text"]
    assert all(text in found["text"] for text in (RESPONSE, NUMBER, FACTOR, LEVEL))
    assert not {"script", "b"} & set(found["tags"]) and found["tags"].count("h1") == 1
    assert len(found["widths"]) == len(drawn) == 4 and min(found["widths"]) > 300
    assert not found["links"] and found["overflow"] == 0
