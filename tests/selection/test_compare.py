"""`compare` against folds fitted by hand."""

import json

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from catalogue import CASES, assert_close, assert_same, table

import lineal
from lineal.cli.main import main
from lineal.sources.source import Run

T = table()
Y, X, W, SITE = (T[name].to_numpy() for name in ("y", "x", "w", "site"))
POSITIVE = T.with_columns(y=(pl.col("y") / 4).exp())


def line(x, y, train, w=None):
    return np.polyval(np.polyfit(x[train], y[train], 1, w=None if w is None else np.sqrt(w[train])), x)


def errors(result):
    return dict(result.tidy().select("name", "error").rows())


def left_out(predict, groups=SITE):
    """Each row's prediction from the other groups."""
    return sum(np.where(groups == k, predict(groups != k), 0) for k in np.unique(groups))


def by_site(fits, data=None, **options):
    return lineal.compare(fits, data, cv=100, cv_groups="site", **options)


def test_leave_one_out_is_press_with_the_paired_standard_error():
    rows, squares = T.head(30), []
    for design in (np.ones((30, 1)), np.c_[np.ones(30), X[:30]]):
        hat = design @ np.linalg.pinv(design)
        squares.append(((Y[:30] - hat @ Y[:30]) / (1 - hat.diagonal())) ** 2)
    result = lineal.compare({"mean": lineal.ols("y ~ 1", rows), "line": lineal.ols("y ~ x", rows)}, cv=30)
    got, difference = result.tidy(against="line").row(by_predicate=pl.col("name") == "mean"), squares[0] - squares[1]
    want = [squares[0].mean(), squares[0].std(ddof=1) / 30**0.5, difference.mean(), difference.std(ddof=1) / 30**0.5]
    assert_close(got[3:7], want)
    pair = result.differences().row(0, named=True)
    assert_close(pair["conf_high"] - pair["difference"], 2.045229642132703 * want[3])  # qt(0.975, 29)


@pytest.mark.parametrize("as_array", [False, True])
def test_weights_and_counts_weigh_the_fits_and_the_errors(as_array):
    total = W * T["k"].to_numpy()
    fits = [lineal.ols(f, T, weights=W.copy() if as_array else "w", counts="k") for f in ("y ~ x", "y ~ v")]
    want = np.average((Y - left_out(lambda train: line(X, Y, train, total))) ** 2, weights=total)
    result = by_site(fits)
    assert_close(errors(result)["ols (1)"], want)
    assert result.tidy()["n"][0] == T["k"].sum()


def test_fits_with_different_weights_share_the_weights_of_the_errors():
    fits = {"w": lineal.ols("y ~ x", T, weights=W), "z": lineal.ols("y ~ x", T, weights=T["k"])}
    squares = (Y - left_out(lambda train: line(X, Y, train, W))) ** 2
    with pytest.warns(lineal.LinealWarning, match="unweighted"):
        assert_close(errors(by_site(fits))["w"], squares.mean())
    assert_close(errors(by_site(fits, weights=W**2))["w"], np.average(squares, weights=W**2))


@pytest.mark.parametrize(
    ("response", "forward", "inverse"),
    [
        ("log(y)", np.log, np.exp),
        ("log10(y)", np.log10, lambda z: 10**z),
        ("I(3 * log(2 * y + 1, 5) - 1)", lambda y: np.log(2 * y + 1), lambda z: (np.exp(z) - 1) / 2),
        ("log1p(y)", np.log1p, np.expm1),
        ("sqrt(y)", np.sqrt, np.square),
        ("I(y / 1000 - 4)", lambda y: y, lambda z: z),
    ],
)
def test_a_transformed_response_is_smeared_for_the_mean_and_inverted_for_the_median(response, forward, inverse):
    y = POSITIVE["y"].to_numpy()
    z = forward(y)

    def smeared(train):
        fitted = line(X, z, train)
        return inverse(fitted[:, None] + (z - fitted)[train]).mean(axis=1)

    fits = {"curved": lineal.ols(f"{response} ~ x", POSITIVE), "plain": lineal.ols("y ~ x", POSITIVE)}
    assert_close(errors(by_site(fits))["curved"], np.mean((y - left_out(smeared)) ** 2))
    plain = inverse(left_out(lambda train: line(X, z, train)))
    assert_close(errors(by_site(fits, metric="absolute"))["curved"], np.mean(np.abs(y - plain)))


def test_smearing_for_a_new_group_includes_the_groups_variance():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(12), 15)
    data = pl.DataFrame({"site": g, "y": np.exp(rng.normal(size=12)[g] + rng.normal(size=180) / 5)})
    fits = [lineal.mixed("log(y) ~ 1 + (1 | site)", data), lineal.ols("y ~ 1", data)]
    got = errors(by_site(fits))  # A constant, smeared by its own residuals, is the mean of y.
    assert_close(got["mixed"], got["ols"])


def test_tuning_and_knots_see_only_the_training_rows():
    def fits(data, **folds):
        return [
            lineal.lasso("y ~ ns(x, 4) + w + v", data, **folds),
            lineal.pls("y ~ x + w + v", data, **folds),
            lineal.loess("y ~ x", data),
        ]

    third = SITE % 3
    want = np.zeros(3)
    for k in range(3):
        for j, fit in enumerate(fits(T.filter(third != k), cv_groups=third[third != k])):
            want[j] += ((fit.predict(T)["prediction"].to_numpy() - Y)[third == k] ** 2).sum() / len(Y)
    got = errors(lineal.compare(fits(T), cv_groups=third))
    assert_close([got[name] for name in ("lasso", "pls", "loess")], want)


def test_folds_in_time_look_only_back():
    data = T.with_columns(t=np.arange(240)).sample(fraction=1, shuffle=True, seed=1)
    result = lineal.compare({"x": lineal.ols("y ~ x", data), "v": lineal.ols("y ~ v", data)}, cv=3, cv_time="t")
    want = [np.mean((Y - line(X, Y, np.arange(240) < k))[k : k + 60] ** 2) for k in (60, 120, 180)]
    assert_close(result.folds().filter(name="x")["error"], want)


def test_only_rows_that_every_model_can_use_and_predict_count():
    at = pl.int_range(pl.len())
    data = T.with_columns(v=pl.when(at >= 20).then("v"), g=pl.when(at == 50).then(pl.lit("rare")).otherwise("g"))
    result = by_site({"x": lineal.ols("y ~ x", data), "more": lineal.ols("y ~ v + g", data)})
    squares = (Y[20:] - left_out(lambda train: line(X[20:], Y[20:], train), SITE[20:])) ** 2
    assert_close(errors(result)["x"], np.delete(squares, 30).mean())
    assert dict(result.tidy().select("name", "unpredicted").rows()) == {"x": 0, "more": 1}
    assert "220 of 240" in result.notices[0] and "unseen level of g" in result.notices[1]


def test_quantile_models_are_scored_by_their_own_loss():
    fits = {"one": lineal.quantile("y ~ x", T, tau=0.8), "several": lineal.quantile("y ~ x", T, tau=[0.2, 0.8])}
    residual = Y - left_out(
        lambda train: lineal.quantile("y ~ x", T.filter(train), tau=0.8).predict(T)["prediction"].to_numpy()
    )
    assert_close(list(errors(by_site(fits)).values()), [np.maximum(0.8 * residual, -0.2 * residual).mean()] * 2)


def test_every_family_takes_part_and_a_saved_model_scores_as_its_original(tmp_path):
    fits = {case.name: case.fit() for case in CASES if "counts" not in case.options and case.name != "groups"}
    fits = {name: fit for name, fit in fits.items() if fit.encoding.responses == ["y"]}
    fits["groups"] = lineal.lasso("y ~ x + z", T, by="g", penalty=0.3)
    for name, fit in fits.items():
        fit.save(tmp_path / name)
    loaded = {name: lineal.load(tmp_path / name) for name in fits}
    want = lineal.compare(fits, cv=2).tidy()
    assert want["error"].is_between(0, 10 * Y.var()).all()
    assert_same(lineal.compare(loaded, T, cv=2).tidy(), want)


@pytest.mark.parametrize("container", ["parquet", "lazy", "pandas", "dask"])
def test_any_source_in_any_batches_gives_the_same(container, tmp_path, monkeypatch):
    data = POSITIVE.with_columns(v=pl.when(pl.int_range(pl.len()) >= 50).then("v"))

    def compared(data):
        fits = [lineal.ols("log(y) ~ x + g", data, weights=W), lineal.lasso("y ~ x + v", data, cv=3)]
        return lineal.compare([*fits, lineal.quantile("y ~ x", data), lineal.ols("y ~ x", data, by="g")], cv=2).folds()

    want = compared(data)
    if container == "parquet":
        data.write_parquet(source := tmp_path / "rows.parquet")
    elif container == "dask":
        source = pytest.importorskip("dask.dataframe").from_pandas(data.to_pandas(), npartitions=5)
    else:
        source = data.lazy() if container == "lazy" else data.to_pandas()
    monkeypatch.setattr("lineal.selection.running.run_of", lambda options: Run(batch_rows=40))
    assert_same(compared(source), want, rtol=1e-7)


def test_a_sparse_matrix_and_a_dot_keep_their_columns():
    matrix = lineal.matrix(scipy.sparse.csr_array(T.select("x", "v").to_numpy()), y=Y)
    got = lineal.compare([lineal.lasso("y ~ .", matrix, penalty=0.1, weights=W), lineal.ols("y ~ .", matrix)])
    narrow = T.select("y", "x", "v", "site")
    fits = [lineal.lasso("y ~ x + v", T, penalty=0.1, weights="w"), lineal.ols("y ~ .", narrow, cluster="site")]
    assert_same(got.folds(), lineal.compare(fits).folds(), rtol=1e-6)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: lineal.ols("y2 ~ x", T), {}, "different scales"),
        (lambda: lineal.ols("I(1 / y) ~ x", T), {}, "different scales"),
        (lambda: lineal.ols("scale(y) ~ x", T), {}, "differ in each fold"),
        (lambda: lineal.ols("y + y2 ~ x", T), {}, "one response"),
        (lambda: lineal.ols("y ~ x", T.head(100)), {}, "other rows"),
        (lambda: lineal.ols("y ~ x", T.with_columns(pl.col("x").reverse())), {}, "other rows"),
        (lambda: lineal.ols("y ~ x", T, counts="k"), {}, "different counts"),
        (lambda: lineal.ols("y ~ x | site", T), {"cv_groups": "site"}, "No row is left"),
        (lambda: lineal.rolling("y ~ x", T, 100), {}, "windows"),
        (lambda: lineal.quantile("y ~ x", T, tau=[0.1, 0.9]), {}, "does not fit tau 0.5"),
        (lambda: lineal.ols("y ~ v", T), {"cv_groups": "sight"}, "Did you mean 'site'"),
        (lambda: lineal.ols("y ~ v", T), {"cv": 1}, "cv must lie"),
        (lambda: lineal.ols("y ~ v", T), {"data": T.drop("v")}, r"ols \(2\).*no column 'v'"),
        (lambda: "y ~ v", {}, "list of fits"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_the_reason(other, options, message):
    with pytest.raises(lineal.LinealError, match=message):
        lineal.compare([lineal.ols("y ~ x", T), other()], **options)


def test_the_command_gives_the_librarys_answer(tmp_path, capsys):
    T.write_csv(path := tmp_path / "rows.csv")
    (saved := lineal.mixed("y ~ x + (1 | unit)", T)).save(tmp_path / "units.json")
    models = ["y ~ x + v", "y ~ x --model ridge --penalty 50", str(tmp_path / "units.json")]
    assert main(["compare", str(path), *models, "--model", "ols", "bayes", "--cv", "3", "--format", "json"]) == 0
    fits = {"ols": lineal.ols("y ~ x + v", T), "bayes": lineal.bayes("y ~ x + v", T)}
    want = lineal.compare(fits | {"ridge": lineal.ridge("y ~ x", T, penalty=50), "units": saved}, T, cv=3)
    assert_same(pl.DataFrame(json.loads(capsys.readouterr().out)["folds"]), want.folds(), rtol=1e-6)


def test_the_summary_tells_fits_of_one_formula_apart_and_says_which_leads_are_clear():
    fits = {"plain": lineal.ridge("y ~ x + v", T, penalty=0), "slight": lineal.ridge("y ~ x + v", T, penalty=1e-9)}
    assert "penalty=1e-09" in (text := " ".join(str(lineal.compare(fits)).split())) and "may be chance" in text
    exact = T.with_columns(y=pl.col("x") + pl.col("v") / 100)
    assert "excludes zero" in str(lineal.compare([lineal.ols("y ~ x", exact), lineal.ols("y ~ 1", exact)]))
