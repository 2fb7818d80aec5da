"""Results print whole, and a fit answers to other tools' names with lineal's."""

import pickle

import polars as pl
import pytest
from catalogue import every_case, table

import lineal
from lineal.fit.tables import ResultTable, frame, result


def test_a_long_table_prints_every_row_and_is_a_polars_frame():
    contrasts = lineal.ols("y ~ factor(site)", table()).contrasts("site")
    assert isinstance(contrasts, pl.DataFrame)
    assert len(contrasts) > 12
    for text in (str(contrasts), contrasts._repr_html_()):
        assert all(f"{value:#.4g}" in text for value in contrasts["estimate"])
    assert pickle.loads(pickle.dumps(contrasts)).equals(contrasts)


def test_advice_is_not_cut():
    checks = lineal.ols("y ~ x", table()).check()
    printed = " ".join(str(checks).split())
    assert all(advice in printed for advice in checks["advice"])
    assert max(map(len, str(checks).splitlines())) <= 120


def test_a_wide_table_goes_on_in_blocks_and_ends_with_its_notes():
    columns = {"name": ["<b>"], "df": [45.000006], **{f"column_{j}": [j + 0.5] for j in range(30)}}
    wide = result(frame(columns), ["Averaged over <i>."])
    lines = str(wide).splitlines()
    assert lines[1].split()[:2] == ["<b>", "45"]
    assert (max(map(len, lines)) <= 120, lines[-3].endswith("29.5"), lines[-1]) == (True, True, "Averaged over <i>.")
    assert "<b>" not in wide._repr_html_() and "&lt;i&gt;" in wide._repr_html_()


@every_case
def test_the_tables_of_every_model_print_so(case):
    fit = case.fit()
    assert all(isinstance(each, ResultTable) for each in (fit.tidy(), fit.glance()))
    assert not {"std_error", "conf_low", "p_value", "sd_or_correlation"} & set(str(fit).split())


@pytest.mark.parametrize("by", [None, "g"])
def test_another_tools_name_gets_lineals(by):
    fit = lineal.ols("y ~ x", table(), by=by)
    for name, ours in (("params", "fit.coef"), ("resid", "augment"), ("aic", "glance")):
        with pytest.raises(AttributeError, match=ours):
            getattr(fit, name)
    assert {"tidy", "predict", "anova"} <= set(dir(fit))
    assert not {"design", "encoding", "require_design", "wald", "_source"} & set(dir(fit))
