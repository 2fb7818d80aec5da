"""Members that are solved together equal the fits to their rows alone, whatever the covariance or the trouble."""

import pickle

import numpy as np
import polars as pl
import pytest
from catalogue import assert_same
from scipy import stats

import lineal
from lineal.numerics.distributions import t_multiplier, t_p_value

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")


def awkward(groups=24, n=800):
    """Groups 0 to 4 have a constant column, 5 to 9 a collinear one, 10 an exact fit; many lack a level of f."""
    rng = np.random.default_rng(3)
    x, z, id = rng.normal(size=n), rng.normal(size=n), rng.integers(groups, size=n)
    z = np.where(id < 5, 2.5, np.where(id < 10, 0.3 - 2 * x, z))
    return pl.DataFrame(
        {
            "y": np.where(id == 10, 3.0, x + z + np.exp(x / 2) * rng.normal(size=n)),
            "y2": np.where(rng.random(n) < 0.03, np.nan, rng.normal(size=n)),
            "x": x,
            "z": z,
            "f": rng.choice(["a", "b", "c", "d"], n, p=[0.04, 0.46, 0.46, 0.04]),
            "w": rng.choice([0, 0.5, 3], n, p=[0.04, 0.48, 0.48]),
            "k": rng.integers(1, 4, n),
            "firm": rng.integers(12, size=n) * 1000,
            "year": rng.integers(15, size=n),
            "id": id,
        }
    )


def assert_as_alone(many, tables, member, alone, mine):
    for table, want in zip(tables, (alone.tidy(), alone.glance()), strict=True):
        assert_same(table.filter(mine).drop(*many.keys.columns, "status", strict=False), want, 1e-7, 1e-10)
    assert_same(member.tidy(), alone.tidy(), 1e-7, 1e-10)
    assert_same(member.glance(), alone.glance(), 1e-7, 1e-10)
    assert (member.notices, member.error_kind) == (alone.notices, alone.error_kind)


COVARIANCES = [
    {},
    {"cov": "HC0"},
    {"cov": "HC1", "counts": "k"},
    {"cov": "HC2", "weights": "w"},
    {"cov": "HC3", "counts": "k"},
    {"cov": "CR1", "cluster": "firm", "counts": "k"},
    {"cov": "CR1", "cluster": ["firm", "year"]},
    {"cov": "CR2", "cluster": "firm", "weights": "w"},
    {"cluster": "firm", "weights": "w", "counts": "k"},
    {"cov": "NW"},
    {"cov": "HAC", "lags": 2, "time": "year"},
    {"cov": "HAC"},
    {"cov": "HAC", "time": "year", "weights": "w"},
]


@pytest.mark.parametrize(("k", "options"), list(enumerate(COVARIANCES)), ids=str)
def test_awkward_groups_under_every_covariance(k, options):
    data, formula = awkward(), ["y + y2 ~ x + z + f", "y ~ x + z + f", "y ~ 0 + f + x + z"][k % 3]
    fit = lineal.ols(formula, data, by="id", **options)
    assert len(fit.estimate.fits) <= 2
    loaded = pickle.loads(pickle.dumps(fit._detached()))
    new = data.with_columns(pl.col("x") + pl.col("year") % 2)
    tables, predicted, augmented = (fit.tidy(), fit.glance()), fit.predict(new, "prediction"), loaded.augment(new)
    assert_same(loaded.tidy(), tables[0])
    for key in (k % 5, 5 + k % 5, 10, 11 + k):
        mine, alone = data["id"] == key, lineal.ols(formula, data.filter(id=key), **options)
        assert_as_alone(fit, tables, loaded[key], alone, pl.col("id") == key)
        if len(alone.labels) == 1:
            assert_same(pl.DataFrame([fit.coef[key]]), pl.DataFrame([alone.coef]), 1e-7, 1e-10)
        assert_same(predicted.filter(mine), alone.predict(new.filter(mine), "prediction"), 1e-7, 1e-10)
        assert_same(augmented.filter(mine), alone.augment(new.filter(mine)), 1e-6, 1e-8)


def test_contrasts_keep_their_exact_degrees_of_freedom():
    data = awkward().with_columns(firm=pl.col("year") % 3)
    fit, alone = (lineal.ols("y ~ x", data, cluster="firm", **more) for more in ({"by": "id"}, {}))
    alone = alone.refit(data.filter(id=12))
    for member in (fit[12], pickle.loads(pickle.dumps(fit))[12]):
        assert member.coefficients[0].contrast_df.exact is not None
    assert_same(fit[12].test("x = Intercept"), alone.test("x = Intercept"))


def test_notices_name_the_groups_that_share_a_trouble():
    notices = lineal.ols("y ~ x + z", awkward(), by="id").notices
    assert notices[:2] == [
        "Groups 0, 1, 2 and 2 more: z cannot be estimated: it is constant.",
        "Groups 5, 6, 7 and 2 more: z cannot be estimated: it is a linear combination of Intercept and x.",
    ]


@pytest.mark.parametrize(
    ("formula", "window", "options"),
    [
        ("y ~ t + t^2", 30, {}),
        ("y ~ t + t^2", None, {"cov": "HC1"}),
        ("y ~ x + rare", 30, {"cov": "HC3"}),
        ("y ~ x * flag", 30, {}),
    ],
)
def test_hard_windows_are_solved_together_to_full_accuracy(formula, window, options, monkeypatch):
    monkeypatch.setattr("lineal.grouped.windows._MOST_HELD", 0)
    monkeypatch.setattr("lineal.rows.slices._CELLS_A_PIECE", 2000)
    row = pl.int_range(pl.len())
    data = awkward()[:150].with_columns(t=row * 1.1 + 1e6, rare=(row % 70 == 40) * 1.0, flag=row % 70 // 5 == 8)
    settings = {"window": window} if window else {"min_rows": 30}
    fit = (lineal.rolling if window else lineal.expanding)(formula, data, **settings, **options)
    assert len(fit.estimate.fits) <= 5
    tables, augmented = (fit.tidy(), fit.glance()), fit.augment()
    assert_same(pickle.loads(pickle.dumps(fit)).tidy(), tables[0])
    for k in (0, 50, 90, 120):
        alone = lineal.ols(formula, data[k if window else 0 : k + 30], **options)
        assert_as_alone(fit, tables, fit[k], alone, pl.col("row") == k + 29)
        assert_same(fit[k].tidy()[["estimate", "std_error"]], alone.tidy()[["estimate", "std_error"]], 1e-9)
        assert_same(augmented[k + 29].drop("forecast"), alone.augment()[-1], 1e-7, 1e-9)


@pytest.mark.parametrize("df", [1, 2.5, 54, 1e6, np.inf])
def test_many_p_values_keep_their_digits(df):
    t = np.concatenate([np.geomspace(1e-3, 1e4, 7000), [0, np.nan, np.inf, -2]])
    dfs = np.where(np.arange(len(t)) % 50 == 1, 7, df)
    np.testing.assert_allclose(t_p_value(t, dfs), 2 * stats.t.sf(np.abs(t), dfs), rtol=2e-12)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.99])
def test_many_multipliers_keep_their_digits(level):
    df = np.append(np.geomspace(1, 1e7, 1200), [np.inf, np.nan])
    np.testing.assert_allclose(t_multiplier(level, df), stats.t.isf((1 - level) / 2, df), rtol=1e-10)
