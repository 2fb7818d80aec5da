"""Formulas as users of other tools write them: each is read as they mean it, or refused with lineal's spelling."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from catalogue import assert_close

import lineal

rng = np.random.default_rng(0)
N = 60
x, z, y = rng.uniform(1, 3, N), rng.normal(size=N), rng.uniform(1, 2, N)
g, h, k = rng.choice(list("abc"), N), rng.choice(list("uv"), N), rng.choice([2, 4, 6], N)
DATA = {"y": y, "x": x, "z": z, "g": g, "h": h, "k": k, "net pay": x**2, "T": z}


def dummies(values, *levels):
    return [values == level for level in levels]


cells = np.char.add(g, h)
COLUMNS = {
    ("C(g)", "as.factor(g)", "as_factor(g)", "C(g, Treatment)", "C(g, Treatment())", "C(g, contr.treatment)",
     "pd.Categorical(g)", "factor(g, ordered=F)", "C(Q('g'))"): dummies(g, "b", "c"),
    ("C(g, Treatment('b'))", "C(g, Treatment(reference='b'))", "relevel(g, ref='b')", "relevel(factor(g), 'b')",
     "relevel(as.factor(g), ref = 2)", "C(g, contr.treatment(3, base=2))", "C(g, contr.treatment(base='b'))",
     "C(g, base=2)", "fct_relevel(g, 'b')", "relevel(relevel(g, 'c'), 'b')"): dummies(g, "a", "c"),
    ("C(g, contr.SAS)",): dummies(g, "a", "b"),
    ("C(g, levels=['c', 'b', 'a'])", "factor(g, levels=c('c', 'none', 'b', 'a'))",
     "factor(g, c('c', 'b', 'a'))"): dummies(g, "b", "a"),
    ("C(k)", "as.character(k)", "factor(k, levels=1:6)"): dummies(k, 4, 6),
    ("C(k, Treatment(4))", "relevel(factor(k), ref='4')", "relevel(factor(k), 2)"): dummies(k, 2, 6),
    ("interaction(g, h)", "interaction(g, factor(h), drop=TRUE)", "paste(g, h, sep='_')",
     "factor(g:h)"): dummies(cells, "av", "bu", "bv", "cu", "cv"),
    ("relevel(interaction(g, h), 'c:v')",): dummies(cells, "au", "av", "bu", "bv", "cu"),
    ("np.log(x)", "numpy.log(x)", "math.log(x)", "ln(x)", "base::log(x)", "log(x, np.e)"): [np.log(x)],
    ("np.log1p(x)", "np.log(x + 1)", "log(x + 1L)"): [np.log(x + 1)],
    ("np.power(x, 2)", "np.square(x)", "pow(x, 2)", "{x**2}", "Q('net pay')", 'Q("net pay")',
     "poly(x, 1, raw=T):x"): [x**2],
    ("np.power(x + 1, -z)",): [(x + 1) ** -z],
    ("np.abs(z)", "np.absolute(z)", "z.abs()"): [abs(z)],
    ("np.arcsinh(z)",): [np.arcsinh(z)],
    ("np.cbrt(z)",): [np.cbrt(z)],
    ("plogis(z)", "expit(z)"): [1 / (1 + np.exp(-z))],
    ("qlogis(x/4)",): [np.log(x / (4 - x))],
    ("np.maximum(z, 0)", "np.where(z > 0, z, 0)", "dplyr::if_else(z > 0, z, 0)"): [np.maximum(z, 0)],
    ("np.clip(z, -1, 1)", "z.clip(-1, 1)"): [np.clip(z, -1, 1)],
    ("sin(2*pi*x/12)", "np.sin(2*np.pi*x/12)", "I(sin(math.pi*x/6))", "sin(np.radians(30*x))"): [np.sin(np.pi * x / 6)],
    ("as.numeric(z > 0)", "as.integer(z > 0)", "int(z > 0)", "I(z > 0 && x > 0)", "(z > 0)"): [z > 0],
    ("I(-1 < z < 1)",): [abs(z) < 1],
    ("I(k %in% 2:4)", "k.isin([2, 4])", "np.isin(k, (2, 4))"): [k < 5],
    ("as.numeric(g == 'b')", "g.isin(['b'])", "I(C(g) == 'b')"): [g == "b"],
    ("as.numeric(k)", "as.numeric(as.character(k))"): [k],
    ("I(k %/% 4)",): [k // 4],
    ("I(x - mean(x))", "I(x - np.mean(x))", "I(x - x.mean())", "I(x - mean(x, na.rm=TRUE))",
     "scale(x, scale=FALSE)", "scale(x, center=T, scale=F)"): [x - x.mean()],
    ("I((x - mean(x))/sd(x))", "I((x - x.mean())/x.std())"): [(x - x.mean()) / x.std(ddof=1)],
    ("standardize(x)", "I(center(x)/np.std(x))"): [(x - x.mean()) / x.std()],
    ("scale(x, center=FALSE)",): [x / np.sqrt(x @ x / (N - 1))],
    ("scale(x, 2, 10)",): [(x - 2) / 10],
    ("I((x - min(x))/(max(x) - min(x)))",): [(x - x.min()) / np.ptp(x)],
    ("poly(x, 2, raw=T)", "stats::poly(x, degree=2, raw=TRUE)"): [x, x**2],
}  # fmt: skip


@pytest.mark.parametrize(("term", "columns"), [(term, each) for terms, each in COLUMNS.items() for term in terms])
def test_a_term_gives_the_columns_that_its_user_means(term, columns):
    want = np.linalg.lstsq(np.column_stack([np.ones(N), *columns]), y)[0]
    assert_close(list(lineal.ols(f"y ~ {term}", DATA).coef.values()), want, 1e-9)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("np.log(y) ~ C(g)*x", "log(y) ~ factor(g) * x"),
        ("y ~ x | g^h", "y ~ x | g:h"),
        ("y ~ x | k + g^h^k", "y ~ x | k + g:h:k"),
        ("y ~ x | C(g) + interaction(h, k)", "y ~ x | factor(g) + factor(h:k)"),
        ("y ~ x | 0", "y ~ x"),
        ("y ~ x | g | 0 | 0", "y ~ x | g"),
        ("c(y, z) ~ x", "y + z ~ x"),
        ("y ~ splines::ns(x, df=3)", "y ~ ns(x, df=3)"),
        ("y ~ 0 + bs(x, knots=(1.5, 2), include_intercept=True)", "y ~ 0 + bs(x, knots=c(1.5, 2), intercept=True)"),
        ("y ~ z + offset(np.log(x))", "y ~ z + offset(log(x))"),
        ("y~-1+x*g   +I(+z)", "y~-1+x*g   +I(+z)"),
    ],
)
def test_the_fit_shows_how_its_formula_was_read(theirs, ours):
    assert lineal.ols(theirs, DATA).formula == ours


def test_a_bar_without_brackets_in_a_multilevel_model():
    assert lineal.mixed("y ~ 1 | g", DATA).formula == "y ~ (1 | g)"
    assert lineal.mixed("y ~ x + (1 | g^h)", DATA).formula == "y ~ x + (1 | g:h)"
    with pytest.raises(lineal.LinealError, match=r"x \+ \(1 \| g\)"):
        lineal.mixed("y ~ x | g", DATA)


def test_marginal_means_of_a_combined_factor():
    want = [np.mean([y[cells == a + b].mean() for b in "uv"]) for a in "abc"]
    assert_close(lineal.ols("y ~ interaction(g, h)", DATA).means("g")["estimate"], want)


def test_options_take_the_same_spellings():
    theirs = lineal.ols("y ~ z", DATA, weights="np.sqrt(x)", cluster="g^h")
    assert theirs.tidy().equals(lineal.ols("y ~ z", DATA, weights=np.sqrt(x), cluster=cells).tidy())


def test_the_users_own_names_come_first():
    assert_close(lineal.ols("y ~ I(2*pi)", {"y": 6 * x, "pi": x}).coef["I(2 * pi)"], 3)
    assert_close(lineal.ols("y ~ C(x)", {"y": 6 * x, "x": x}, functions={"C": lambda x: 2 * x}).coef["C(x)"], 3)


def test_text_is_unchanged_by_respelling():
    data = {"y": [1, 3, 1, 3], "g": ["a", "it's\\\xa0"] * 2}
    assert_close(list(lineal.ols('y ~ C(g, Treatment("it\'s\\\xa0"))', data).coef.values()), [3, -2])


def test_what_was_learned_is_saved(tmp_path):
    fit = lineal.ols("y ~ I(x - x.mean()) + interaction(g, h) + np.sin(pi*z)", DATA)
    fit.save(tmp_path / "m.json")
    first = pl.DataFrame(DATA).head(2)
    assert_close(lineal.load(tmp_path / "m.json").predict(first)["prediction"], fit.augment()["fitted"][:2])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ fctor(g)", "no function 'fctor'. Did you mean 'factor'"),
        ("y ~ np.lgo(g)", "no function 'np.lgo'. Did you mean 'log'"),
        ("y ~ winsorize(g, nowhere)", "no function 'winsorize'.*functions="),
        ("y ~ x | fctor(g)", "no function 'fctor'"),
        ("y ~ C(g, Sum)", r"factor\(g\).*type=3"),
        ("y ~ C(g, contr.helmert)", r"factor\(g\)"),
        ("y ~ ordered(g)", "levels="),
        ("y ~ factor(g, ordered=TRUE)", "levels="),
        ("y ~ factor(g, levels=c('a', 'b'))", "leaves out 'c'"),
        ("y ~ relevel(factor(k), ref=6)", "ref='6'"),
        ("y ~ cr(x, df=4)", r"ns\(x"),
        ("y ~ is.na(x)", "missing value"),
        ("y ~ max(z, 0)", "pmax"),
        ("y ~ k.astype(str)", r"factor\(x\)"),
        ("y ~ I(z > 0).astype(int)", "as.numeric"),
        ("data$y ~ data$x", "by itself"),
        ("y ~ data['x']", "by itself"),
        ("y ~ x | g[z]", r"factor\(g\):x"),
        ("y ~ x | g | 0 | h", "cluster="),
        ("y ~ x | 0 | 0 | h", "cluster="),
        ("y ~ csw(x, z)", "table"),
        ("y ~ x + Error(g)", "mixed"),
        ("y ~ I(k % 4)", "%%"),
        ("y ~ I(k // 4)", "floor"),
        ("y ~ I(x > 2 and z > 0)", "&"),
        ("y = x", "y ~ x"),
        ("y ~  + x", "single quotes"),
        ("y ~ x +  + z", "single quotes"),
        ("y ~ x *  + z", "single quotes"),
        ("y ~ x -  + z", "single quotes"),
        ("y ~ x +  - 1", "single quotes"),
        ("y ~ ( + x)^2", "single quotes"),
        ("y ~ x |  + g", "single quotes"),
        (" + y ~ x", "single quotes"),
        ("y ~ x + ", "ends too soon"),
    ],
)
def test_a_refusal_gives_the_right_spelling(formula, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(formula, DATA)


def test_a_saved_formula_with_a_stray_plus_still_loads(tmp_path, monkeypatch):
    path = tmp_path / "m.json"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("lineal.formula.dialects._respelled", lambda text, *rest: text)
        lineal.ols("y ~  + x", {"y": 2 * x, "x": x}).save(path)
    assert lineal.load(path).formula == "y ~  + x"
    assert_close(lineal.load(path).predict({"x": [4]})["prediction"], [8])


@pytest.mark.parametrize(
    ("step", "period", "steps_in_a_period"),
    [
        (dt.timedelta(days=7), "1y", 365.25 / 7),
        (dt.timedelta(days=1), "1w", 7),
        (dt.timedelta(days=1), "6 months", 365.25 / 2),
        (dt.timedelta(hours=125), "1y", 365.25 * 24 / 125),
        (dt.timedelta(hours=1), "1d", 24),
        (dt.timedelta(minutes=7), "1h30m", 90 / 7),
    ],
)
def test_a_period_with_a_unit(step, period, steps_in_a_period):
    start = dt.datetime(1970, 1, 1) if step.seconds else dt.date(1970, 1, 1)
    data = {"t": [start + i * step for i in range(N)], "y": np.sin(2 * np.pi * np.arange(N) / steps_in_a_period)}
    for formula in (f"y ~ fourier(t, 1, period='{period}')", f"y ~ fourier(t, 1, '{period}')"):
        assert_close(list(lineal.ols(formula, data).coef.values()), [0, 1, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("column", "period", "message"),
    [
        ("y", "1y", "needs a column of dates"),
        ("d", "1m", "'1mo'"),
        ("d", "1M", "must read"),
        ("d", "", "positive|days"),
    ],
)
def test_a_period_that_does_not_suit_its_column(column, period, message):
    data = {"x": x, "y": y, "d": [dt.date(2020, 1, 1) + dt.timedelta(i) for i in range(N)]}
    with pytest.raises(lineal.LinealError, match=message):
        lineal.ols(f"x ~ fourier({column}, 1, period='{period}')", data)


@pytest.mark.parametrize(
    ("term", "want"),
    [
        ("I(dose > 0.2)", [0, 0, 1, 1]),
        ("I(0.7 <= dose)", [0, 0, 0, 1]),
        ("I(dose == 0.3)", [0, 0, 1, 0]),
        ("I(dose != 0.1)", [0, 1, 1, 1]),
        ("I(dose %in% c(0.1, 0.7))", [1, 0, 0, 1]),
        ("ifelse(dose - 0.2 > 0, 1, 0)", [0, 0, 1, 1]),
        ("floor(10*dose)", [1, 2, 3, 7]),
    ],
)
def test_a_threshold_sees_single_precision_as_it_was_written(term, want):
    doses = np.array([0.1, 0.2, 0.3, 0.7])
    for fitted in (np.float32, np.float64):
        fit = lineal.ols(f"y ~ {term}", {"dose": doses.astype(fitted), "y": want})
        assert_close(list(fit.coef.values()), [0, 1], atol=1e-12)
        for new in (np.float32, np.float64):
            assert_close(fit.predict({"dose": doses.astype(new)})["prediction"], want, atol=1e-12)


@pytest.mark.parametrize("limit", ["'2020-01-03'", "as.Date('2020-01-03')"])
def test_a_date_compares_with_text(limit):
    data = {"d": [dt.date(2020, 1, day) for day in range(1, 6)], "y": [0, 0, 1, 1, 1]}
    assert_close(list(lineal.ols(f"y ~ I(d >= {limit})", data).coef.values()), [0, 1], atol=1e-12)


@pytest.mark.parametrize("limit", ["2024-01-02", "2024-01-02 00:00", "2024-01-02T05:00:00+00:00"])
def test_a_time_in_a_formula_is_in_its_columns_zone(limit):
    start = dt.datetime(2024, 1, 1)
    times = pl.datetime_range(start, start + dt.timedelta(hours=47), "1h", time_zone="America/New_York", eager=True)
    fit = lineal.ols(f"y ~ I(t >= '{limit}')", {"t": times, "y": [0] * 24 + [1] * 24})
    assert_close(list(fit.coef.values()), [0, 1], atol=1e-12)
