"""A multilevel model can be fitted to any stream of rows, as models that reweight or whiten theirs need."""

import numpy as np
import polars as pl

import lineal
from lineal.models.mixed import estimate
from lineal.rows.design import Design, Request
from lineal.sources.opening import open_source
from lineal.sources.source import Run


def test_a_reweighted_stream_gives_the_weighted_fit_of_its_working_response():
    rng = np.random.default_rng(0)
    g, x = np.arange(300) % 20, rng.normal(size=300)
    y = np.exp(x + rng.normal(size=20)[g] * (1 + x / 2) + rng.normal(size=20)[g] + rng.normal(size=300))
    data = pl.DataFrame({"y": y, "x": x, "g": g, "w": rng.uniform(0.5, 3, size=300)})
    w = data["w"].to_numpy()
    design = Design(Request("y ~ x + (x | g)"), open_source(data), Run(batch_rows=70))
    stream = design.map(lambda rows: rows.reweighted(w[rows.position], np.log(rows.response)))

    got = estimate.fit(stream, estimate.MixedOptions())

    want = lineal.mixed("log(y) ~ x + (x | g)", data, weights="w").estimate
    np.testing.assert_allclose([got.sigma, got.loglik], [want.sigma, want.loglik], rtol=1e-8)
    np.testing.assert_allclose(got.effects[0], want.effects[0], atol=1e-6)
