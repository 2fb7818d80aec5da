"""Any formula or model file gives a result or a LinealError. For a longer search, set LINEAL_EXAMPLES=20000."""

import json
import os
from contextlib import suppress

from catalogue import TESTS, table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lineal
from lineal.fit.storage.file import checksum
from lineal.formula.transforms import TRANSFORMS

EXAMPLES = int(os.environ.get("LINEAL_EXAMPLES", "300"))
search = settings(
    max_examples=EXAMPLES,
    derandomize=EXAMPLES == 300,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

ATOMS = ["x", "v", "z", "g", "k", "w", "y", ".", "0", "1", "2", "3", "0.5", "1e999", "'west'", "True", "None", "`x`"]
OPERATORS = ["+", "-", "*", "/", ":", "^", "|", "||", "&", "==", "<", "%in%", "%%", "~", ","]
FUNCTIONS = ["", "", "I", "log", "exp", "factor", "offset", "c", "round", "ifelse", "cbind", *TRANSFORMS]
KEYWORDS = ["ref", "degree", "raw", "df", "knots", "base", "period"]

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


@search
@given(formulas)
def test_any_formula(formula):
    rows = table()["y", "x", "v", "z", "g", "k", "w"].head(40)
    with suppress(lineal.LinealError):
        fit = lineal.ols(formula, rows)
        assert str(fit)
        assert fit.predict(rows).height == fit.augment().height == 40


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
