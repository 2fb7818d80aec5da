"""The fast methods against the definition, summed directly in 350-digit arithmetic or by QR."""

import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

import lineal

N = 1500
LAYOUTS = {
    "uniform": lambda rng: rng.uniform(0, 10, N),
    "skewed": lambda rng: rng.lognormal(0, 1.5, N),
    "ties": lambda rng: rng.uniform(0, 10, N).round(1),
    "one heavy tie": lambda rng: np.where(rng.random(N) < 0.4, 3.0, rng.uniform(0, 10, N)),
    "gap": lambda rng: rng.uniform(0, 2, N) + 30 * (rng.random(N) < 0.5),
    "clusters": lambda rng: rng.choice([0.0, 1.0, 4.0, 9.0], N) + 1e-4 * rng.standard_normal(N),
    "bursts": lambda rng: rng.choice([0.0, 1.0, 4.0, 9.0], N) + 1e-6 * rng.random(N),
    "mixed scales": lambda rng: 10 ** rng.uniform(-6, 1, N),
    "outlier": lambda rng: np.append(rng.uniform(0, 10, N - 1), 1e4),
    "timestamps": lambda rng: 1.7e9 + rng.uniform(0, 10, N).round(3),
}


def exact_fits(x, y, w, q, bandwidth=None, span=None):
    """The value at q for each degree that the rows determine, with more digits than any weight needs."""
    with localcontext(prec=60, Emin=-(10**15)) as context:
        u = [Decimal(each) - Decimal(q) for each in x]
        if span:
            radius = sorted(map(abs, u))[int(len(x) * span + 1e-5) - 1]
            kernel = [(1 - (abs(each) / radius) ** 3) ** 3 if abs(each) < radius else 0 for each in u]
        else:
            context.prec = 25
            logs = [(each / Decimal(bandwidth)) ** 2 / 2 for each in u]
            least = min(logs)
            kernel = [(least - each).exp() if each < least + 600 else 0 for each in logs]
        context.prec = 350
        rows = [(k * Decimal(c), a, Decimal(b)) for k, c, a, b in zip(kernel, w, u, y, strict=True) if k]
        left, right = [0] * 5, [0] * 5
        for term, a, b in rows:
            for j in range(5):
                left[j], right[j], term = left[j] + term, right[j] + term * b, term * a
        values = []
        for terms in range(1, min(len({a for _, a, _ in rows}), 3) + 1):
            system = [[*left[j : j + terms], right[j]] for j in range(terms)]
            while (j := len(system) - 1) > 0:
                last = system.pop()
                system = [[a - row[j] / last[j] * b for a, b in zip(row, last, strict=True)] for row in system]
            values.append(float(system[0][-1] / system[0][0]))
        return values


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("setting", [{"bandwidth": 0.15}, {"bandwidth": 2.0}, {"span": 0.08}, {"span": 0.55}], ids=str)
def test_one_predictor_agrees_with_exact_arithmetic(layout, setting):
    rng = np.random.default_rng(len(layout))
    x, w = LAYOUTS[layout](rng), rng.uniform(0.2, 3, N)
    y = 1000 + np.sin(x) + 0.3 * rng.standard_normal(N)
    points = np.append(x, rng.uniform(x.min() - 1, np.quantile(x, 0.99) + 1, 400))
    model, checked = lineal.loess if "span" in setting else lineal.local, 0
    fits = [model("y ~ x", {"x": x, "y": y, "w": w}, weights="w", degree=degree, **setting) for degree in range(3)]
    got = np.array([fit.predict({"x": points})["prediction"] for fit in fits])
    for j in [x.argmin(), x.argmax(), *rng.choice(N, 2), *rng.choice(400, 2) + N]:
        want = np.array(exact_fits(x, y, w, points[j], **setting))
        np.testing.assert_allclose(got[: len(want), j] - 1000, want - 1000, rtol=1e-8, atol=1e-8 * y.std())
        checked += len(want)
    assert checked >= 6


@pytest.mark.parametrize("origin", [0, 1.7e9])
@pytest.mark.parametrize("setting", [{"bandwidth": 0.4}, {"span": 0.55}], ids=str)
def test_bands_in_tight_clusters_do_not_depend_on_the_other_queries(setting, origin):
    """Many queries share Gauss rules in place of the sites; a few use the sites themselves."""
    rng = np.random.default_rng(0)
    x = origin + rng.choice([0.0, 1.0, 4.0, 9.0], 3000) + 1e-4 * rng.standard_normal(3000)
    data = {"x": x, "y": rng.standard_normal(3000) * rng.uniform(0.1, 2, 3000)}
    fit = (lineal.loess if "span" in setting else lineal.local)("y ~ x", data, degree=2, **setting)
    many, few = (fit.predict({"x": each}, "prediction").drop("status").to_numpy() for each in (x, x[:40]))
    np.testing.assert_allclose(many[:40], few, rtol=1e-6, atol=1e-8)


def direct_weights(x, q, w, degree, bandwidth=None, span=None):
    """A row per coefficient: what each response counts for in it. Also the kernel."""
    u = x - q
    if span:
        cut = math.ceil(0.1 * len(x))
        distance = np.linalg.norm(u / np.sort(x, axis=0)[cut:-cut].std(axis=0, ddof=1), axis=1)
        kernel = (1 - np.minimum(distance / np.sort(distance)[int(len(x) * span + 1e-5) - 1], 1) ** 3) ** 3
    else:
        kernel = np.exp(-np.square(u / bandwidth).sum(axis=1) / 2)
    terms = [each for k in range(degree + 1) for each in itertools.combinations_with_replacement(range(x.shape[1]), k)]
    root = np.sqrt(kernel * w)
    Q, R = np.linalg.qr(np.array([root * u[:, each].prod(axis=1) for each in terms]).T)
    return np.linalg.solve(R, Q.T) * root, kernel


def surface(dims, n, layout="even"):
    rng = np.random.default_rng(dims)
    x = rng.uniform(0, 4, (n, dims))
    x = {"even": x, "grid": (2 * x).round() / 2, "clusters": x / 4 + 3 * rng.integers(3, size=(n, 1))}[layout]
    y = np.sin(x).prod(axis=1) + (0.1 + 0.1 * x[:, 0]) * rng.standard_normal(n)
    x[:, 0] += 1.7e9
    w = rng.uniform(0.5, 2, n)
    return x, y, w, {"y": y, "w": w} | {f"x{j}": x[:, j] for j in range(dims)}


@pytest.mark.parametrize(
    ("dims", "layout"), [(1, "even"), (2, "even"), (2, "grid"), (2, "clusters"), (3, "grid"), (5, "even")]
)
@pytest.mark.parametrize("setting", [{"bandwidth": 0.5}, {"span": 0.3}], ids=str)
def test_every_local_coefficient_agrees_with_the_direct_sum(dims, layout, setting):
    x, y, w, data = surface(dims, 1200, layout)
    for degree in range(3):
        fit = (lineal.loess if "span" in setting else lineal.local)(
            "y ~ .", data, weights="w", degree=degree, **setting
        )
        got = fit.local_coefficients().drop("status").to_numpy()
        for j in range(0, 1200, 60):
            want = direct_weights(x, x[j], w, degree, **setting)[0] @ y
            np.testing.assert_allclose(got[j], want, rtol=1e-8, atol=1e-8 * y.std())


@pytest.mark.parametrize(("dims", "n"), [(1, 40), (1, 300), (2, 300)])
@pytest.mark.parametrize("setting", [{"bandwidth": 0.6}, {"span": 0.4}], ids=str)
def test_degrees_of_freedom_and_sandwich_errors_follow_from_the_hat_matrix(dims, n, setting):
    x, y, w, data = surface(dims, n)
    fit = (lineal.loess if "span" in setting else lineal.local)("y ~ .", data, weights="w", degree=2, **setting)
    rows = np.array([direct_weights(x, q, w, 2, **setting)[0] for q in x])
    hat = rows[:, 0]
    residual, freedom = y - hat @ y, w * (np.square(np.eye(n) - hat) @ (1 / w))
    got = fit.glance().row(0, named=True)
    assert got["edf"] == pytest.approx(hat.trace(), rel=1e-9)
    assert got["df_resid"] == pytest.approx(freedom.sum(), rel=1e-9)
    assert got["sigma"] == pytest.approx(math.sqrt(w @ residual**2 / freedom.sum()), rel=1e-9)
    np.testing.assert_allclose(fit.augment()["leverage"], hat.diagonal(), rtol=1e-8)
    errors = fit.local_coefficients(std_errors=True).select("^std_error.*$").to_numpy()
    np.testing.assert_allclose(errors, np.sqrt(rows**2 @ (residual**2 / freedom)), rtol=1e-7)


@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize("model", ["local", "loess"])
def test_the_search_scores_each_row_without_itself(model, dims):
    x, y, w, data = surface(dims, 90)
    fit = getattr(lineal, model)("y ~ .", data, weights="w")
    curve, degree = fit.cv_curve(), fit.glance()["degree"][0]
    assert curve.filter("chosen")["error"][0] == pytest.approx(curve["error"].min(), rel=1e-7)
    for row in (curve.filter("chosen").row(0), curve.row(0), curve.filter(curve["edf"] < 40).row(-1)):
        setting = {"span": row[0]} if model == "loess" else {"bandwidth": np.array(row[:dims])}
        errors = [
            y[i] - direct_weights(x, x[i], w * (np.arange(90) != i), degree, **setting)[0][0] @ y for i in range(90)
        ]
        assert row[-2] == pytest.approx(np.average(np.square(errors), weights=w), rel=1e-7)


@pytest.mark.parametrize("degree", [1, 2])
def test_far_from_the_data_the_gaussian_fit_passes_through_the_last_rows(degree):
    x = np.arange(100.0)
    y = np.random.default_rng(0).standard_normal(100)
    got = lineal.local("y ~ x", {"x": x, "y": y}, bandwidth=1, degree=degree).predict({"x": [200.0, 1e4, 1e9]})
    want = np.polyval(np.polyfit(x[-degree - 1 :] - 99, y[-degree - 1 :], degree), np.array([200.0, 1e4, 1e9]) - 99)
    np.testing.assert_allclose(got["prediction"], want, rtol=1e-9)
    assert set(got["status"]) == {"extrapolation in x"}
