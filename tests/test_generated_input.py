"""Any formula or model file gives a result or a LinealError. For a longer search, set LINEAL_EXAMPLES=20000."""

import datetime as dt
import json
import os
from contextlib import suppress

import polars as pl
from catalogue import TESTS, assert_same, table
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

import lineal
from lineal.fit.storage.file import checksum
from lineal.formula.dialect_names import TEMPLATES
from lineal.formula.residual_terms import STRUCTURES
from lineal.formula.syntax import DERIVED
from lineal.formula.transforms import TRANSFORMS

EXAMPLES = int(os.environ.get("LINEAL_EXAMPLES", "300"))
search = settings(
    max_examples=EXAMPLES,
    derandomize=EXAMPLES == 300,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

ATOMS = "x v z g k w y unit visit day . 0 1 2 3 0.5 1e999 'west' '1y' True T None Inf pi `x` 1:3 [1,2] x.mean()".split()
OPERATORS = ["+", "-", "*", "/", ":", "^", "|", "||", "&", "==", "<", "%in%", "%%", "%/%", "~", ","]
FUNCTIONS = ["", "", "I", "log", "exp", "factor", "offset", "c", "round", "ifelse", "cbind", "i", "C", "Q", "relevel"]
FUNCTIONS += ["interaction", "Treatment", "np.log", *sorted({*TRANSFORMS, *DERIVED, *STRUCTURES, *TEMPLATES})]
KEYWORDS = ["ref", "degree", "raw", "df", "knots", "base", "period", "by", "k", "levels", "labels", "right"]

expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner),
        st.builds("{}({}, {})".format, st.sampled_from(FUNCTIONS), inner, inner),
        st.builds("{}({}, {}={})".format, st.sampled_from(FUNCTIONS), inner, st.sampled_from(KEYWORDS), inner),
        st.builds("{}{}".format, st.sampled_from("-!"), inner),
    ),
    max_leaves=6,
)
formulas = st.one_of(
    st.builds("y ~ {}".format, expressions),
    st.builds("y ~ x + {}".format, expressions),
    st.builds("{} ~ x".format, expressions),
    st.builds("y ~ {}".format, st.text(max_size=12)),
)


def panel():
    """Twelve units at five visits."""
    row = pl.int_range(pl.len())
    rows = table()["y", "x", "v", "z", "g", "k", "w"].head(60)
    return rows.with_columns(unit=row // 5, visit=row % 5, day=dt.date(2020, 1, 1) + pl.duration(days=17 * row))


# Each model that has terms of its own, with an ending that makes a formula one of that model.
ENDINGS = {"ols": "", "iv": " | v ~ w", "gam": " + s(z, k=4)", "mixed": " + (1 | unit)", "gls": " + cs(visit | unit)"}


@search
@given(st.sampled_from([*ENDINGS, "ols", "ols"]), formulas, st.booleans())
def test_any_formula(model, formula, with_ending):
    rows = panel()
    with suppress(lineal.LinealError):
        fit = getattr(lineal, model)(formula + ENDINGS[model] * with_ending, rows)
        assert str(fit)
        assert fit.predict(rows).height == fit.augment().height == len(rows)


def written(*templates, **parts):
    """Any of the templates, with each name in braces filled from its strategy."""
    return st.builds(str.format, st.sampled_from(templates), **parts)


numbers = st.recursive(
    st.sampled_from(["x", "v", "z", "w"]),
    lambda inner: written(
        *("lag({a})", "lead({a})", "diff({a}, 2)", "np.abs({a})", "I({a} * {b})", "{{{a} - {b}}}", "np.square({a})"),
        *("np.where({a} > 1, {b}, 0)", "np.clip({a}, 0, 5)", "center({a}, by=unit)", "standardize({a})"),
        a=inner,
        b=inner,
    ),
    max_leaves=3,
)
factors = written(
    *("g", "C(k)", "relevel(g, 'west')", "lag(g)", "month(day)", "weekday(day)", "cut({a}, 3)", "I({a} > 1)"),
    *("cut({a}, [-Inf, 1, Inf])", "interaction(g, k)"),
    a=numbers,
)
terms = written(
    *("{a}", "{f}", "{a}*{f}", "{a}:{f}", "{f}/{a}", "poly({a}, 2)", "ns({a}, 2)", "lag({a}, 1:2)", "offset({a})"),
    *("i(visit, {a}, ref=1)", "fourier(day, 1, period='1y')"),
    a=numbers,
    f=factors,
)


@search
@given(st.lists(terms, min_size=1, max_size=2), st.sampled_from(["", " - 1", " | unit"]))
def test_a_sound_formula_means_the_same_when_rewritten_shuffled_or_saved(tmp_path_factory, terms, ending):
    rows, options = panel(), {"time": "visit", "panel": "unit"}
    try:
        fit = lineal.ols(f"y ~ {' + '.join(terms)}{ending}", rows, **options)
    except lineal.LinealError:
        reject()
    predictions = fit.predict(rows)
    assert_same(lineal.ols(fit.formula, rows.reverse(), **options).predict(rows), predictions, 1e-6, 1e-6)
    path = tmp_path_factory.getbasetemp() / "sound.json"
    fit.save(path)
    assert_same(lineal.load(path).predict(rows), predictions)


junk = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 10**20) | st.floats(-1e308, 1e308) | st.sampled_from(["", "x", "nan"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "float", "text"]), inner),
    max_leaves=3,
)


@search
@given(st.sampled_from(sorted((TESTS / "saved").glob("*/*.json"))), st.data())
def test_any_edit_of_a_model_file_with_its_checksum_renewed(tmp_path_factory, saved, data):
    document = json.loads(saved.read_text(encoding="utf-8"))
    parent, key = document, "fit"
    while isinstance(child := parent[key], dict | list) and child and data.draw(st.integers(0, 7)):
        parent, key = child, data.draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child))))
    parent[key] = data.draw(junk)
    document["sha256"] = checksum(document["fit"])
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(document), encoding="utf-8")
    with suppress(lineal.LinealError):
        assert str(lineal.load(path))
