"""A fit for each group."""

from importlib import import_module

from sweeps.jobs import MIXED, Rival, fits, on, own, report


def fitted_line():
    return import_module("polars_ds").simple_lin_reg("x0", target="y", add_bias=True)


def jobs():
    rivals = [Rival("polars-ds", on("polars", lambda s, table: table.group_by("g").agg(report(s.numbers))))]
    yield from fits("ols-by", MIXED, own("ols", lambda s: s.numeric_formula, by="g"), rivals)
    rivals = [Rival("polars-ds", on("polars", lambda s, table: table.group_by("id").agg(fitted_line())))]
    yield from fits("ols-by-tiny", ("messy",), own("ols", lambda s: "y ~ x0", by="id"), rivals, ["polars"], 1e7)
