"""Fits side by side, in each format and through maketables."""

import html
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import statsmodels.formula.api as smf
from catalogue import every_case, table

import lineal
from lineal.cli.main import main

T = table()
AWKWARD = "<b>a|b</b> & 5% $x_1$ \\input{f} *收入* \x1b[0m"


def cells(made):
    page = ElementTree.fromstring(made.html().replace("<br>", "<br/>"))
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def test_cells_hold_each_fits_own_figures():
    want = smf.ols("y ~ x + v", T.to_pandas()).fit(cov_type="HC3")
    fits = {"A": lineal.ols("y ~ v", T.head(100)), "B": lineal.ols("y ~ x + v", T, cov="HC3")}
    rows = cells(lineal.table(fits, keep=["x"], stars=True, statistics=["r2"]))
    stars = "*" * sum(want.pvalues["x"] < each for each in (0.05, 0.01, 0.001))
    assert rows[:4] == [
        ["", "A", "B"],
        ["", "y", "y"],
        ["x", "", f"{want.params['x']:#.4g}{stars}"],
        ["", "", f"({want.bse['x']:#.4g})"],
    ]
    assert rows[4:6] == [["n", "100", "240"], ["Standard errors", "classical", "HC3"]]
    assert rows[6][::2] == ["R²", f"{want.rsquared:#.4g}"]


@every_case
def test_every_fit_has_its_columns_or_a_reason(case):
    fit = case.fit()
    if case.model in ("local", "loess"):
        with pytest.raises(lineal.LinealError, match="no single set"):
            lineal.table([fit])
        return
    rows = {row[0]: row[1:] for row in cells(lineal.table([fit], below="interval"))}
    assert rows["n"] == [f"{n:,.0f}" for n in fit.glance()["n"].drop_nulls()]
    assert ("none" in rows["Standard errors"]) == ("std_error" not in fit.tidy().columns)
    assert set(fit.tidy()["term"]) <= set(rows)


def test_users_text_stays_text():
    fit = lineal.ols(
        f"y ~ `{AWKWARD}`".replace("\\", "").replace("\x1b", ""), T.rename({"x": re.sub(r"[\\\x1b]", "", AWKWARD)})
    )
    made = lineal.table({AWKWARD: fit}, labels={"y": AWKWARD, "Intercept": "[1]"}, caption=AWKWARD)
    shown = AWKWARD.replace("\x1b", r"\x1b")
    assert shown in made.text() and "\x1b" not in made.text() + made.markdown() + made.latex() + made.html()
    assert cells(made)[0] == ["", shown] and "<b>" not in made.html()
    rendered = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table").render(made.markdown())
    assert html.unescape(re.findall(r"<th[ >].*?>(.*)</th>", rendered)[1]) == shown and "<b>" not in rendered
    assert r"a\textbar{}b\textless{}/b\textgreater{} \& 5\% \$x\_1\$ \textbackslash{}input\{f\}" in made.latex()
    assert "\n{[}1{]}" in made.latex()
    assert {len(re.findall(r"(?<!\\)&", row)) for row in made.latex().splitlines() if row.endswith(r"\\")} == {1}


def test_latex_sets_a_power_of_ten_with_stars_as_valid_mathematics():
    made = lineal.table(lineal.ols("I(y / 1e9) ~ x", T), stars=True, keep=["x"]).latex()
    assert re.search(r"\$\d\.\d{3}\\times10\^\{-\d+\}\{\}\^\{\*\*\*\}\$", made)


def test_keep_and_drop_take_whole_terms_and_refuse_unknown_ones():
    fit = lineal.ols("y ~ x + g + v", T)
    terms = [row[0] for row in cells(lineal.table(fit, drop=["g", "Intercept"], below=None))]
    assert terms[2:5] == ["x", "v", "n"]
    with pytest.raises(lineal.LinealError, match="Did you mean 'Intercept'"):
        lineal.table(fit, keep=["intercept"])


def test_the_command_writes_the_same_table_from_saved_models(tmp_path):
    fits = {"a": lineal.ols("y ~ x | site", T, cluster="unit"), "b": lineal.mixed("y ~ x + (1 | unit)", T)}
    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.json")
    paths = [str(tmp_path / name) for name in ("a.json", "b.json", "out.tex")]
    assert main(["table", *paths[:2], "--stars", "--output", paths[2]]) == 0
    lineal.table(fits, stars=True).save(tmp_path / "want.tex")
    assert (tmp_path / "out.tex").read_text(encoding="utf-8") == (tmp_path / "want.tex").read_text(encoding="utf-8")
    assert main(["table", *paths[:2], "--output", paths[0]]) == 2


def test_maketables_reads_a_fit_as_it_reads_statsmodels():
    from maketables import ETable

    fits = [lineal.ols("y ~ x + v", T), smf.ols("y ~ x + v", T.to_pandas()).fit()]
    frame = ETable(fits, model_stats=["N", "r2", "adj_r2", "ll"]).df
    assert frame.iloc[:, 0].tolist() == frame.iloc[:, 1].tolist()
    others = [lineal.lasso("y ~ x", T), lineal.bayes("y ~ x", T), lineal.ols("y ~ x | site", T, cov="HC1")]
    made = ETable(others).make(type="tex")
    assert all(words in made for words in ("posterior SD", "HC1", "site"))


def test_importing_lineal_loads_nothing_for_plots_or_pages():
    code = "import lineal, sys; sys.exit(bool({'matplotlib', 'jinja2', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_likelihoods_keep_their_decimals_and_reml_is_labelled():
    data = table()
    fits = [lineal.ols("y ~ x", data), lineal.mixed("y ~ x + (1 | site)", data)]
    lines = [line.split() for line in str(lineal.table(fits, statistics=["aic"])).splitlines()]
    assert ["AIC", *(f"{fit.glance()['aic'][0]:,.2f}" for fit in fits)] in lines
    assert ["Likelihood", "ML", "REML"] in lines
    assert "REML" not in str(lineal.table(fits))
