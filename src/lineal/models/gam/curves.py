"""A fitted smooth on a grid, with its band: its values, its slopes, and its difference from another group's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.fit.tables import frame
from lineal.formula.expressions import data_arguments
from lineal.formula.syntax import Call, Name, Node
from lineal.models.gam.penalties import SmoothTerm
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import check_level, t_multiplier
from lineal.numerics.double_double import to_float
from lineal.options import argument
from lineal.runtime.forks import require_polars_threads
from lineal.sources.source import set_aside

if TYPE_CHECKING:
    from lineal.models.gam.fit import GAMFit


def arguments_of(term: SmoothTerm) -> list[Node]:
    assert isinstance(term.variable.node, Call)
    return data_arguments(term.variable.node)


def axis_names(term: SmoothTerm) -> list[str]:
    return [node.name if isinstance(node, Name) else node.text for node in arguments_of(term)]


def chosen(terms: list[SmoothTerm], names: str | Sequence[str] | None) -> list[SmoothTerm]:
    """The smooths that go by these names: their own, those without the level of `by`, or those of their columns."""
    if not terms:
        raise LinealError("This model has no smooth such as s(x).")
    if names is None:
        return terms
    known = [(term.name, term.name.partition("):")[0] + ")", *term.variable.node.columns) for term in terms]
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if not any(name in each for each in known):
            raise LinealError(f"The model has no smooth {name!r}. {did_you_mean(str(name), [t.name for t in terms])}")
    return [term for term, each in zip(terms, known, strict=True) if set(each) & set(wanted)]


def grid(term: SmoothTerm, points: int) -> list[Array]:
    """For each axis, its value at every point of an even grid of about this size."""
    axes = term.basis.axes
    each = (np.linspace(axis.knots[0], axis.knots[-1], max(round(points ** (1 / len(axes))), 2)) for axis in axes)
    return [values.ravel() for values in np.meshgrid(*each, indexing="ij")]


def contrasts_of(fit: GAMFit, term: SmoothTerm, x: Sequence[Array]) -> Array:
    """A row of the design for each point, with zeros in all other terms."""
    rows = np.zeros((len(x[0]), len(fit.terms)))
    rows[:, term.columns] = to_float(term.basis(*x)).T
    return rows


def band(fit: GAMFit, contrasts: Array, level: float) -> dict[str, Array]:
    """Each contrast's estimate and interval."""
    wald = fit.wald()
    assert wald.coefficients.root is not None
    estimate, variance = wald.estimate(contrasts), np.square(wald.times(contrasts, wald.coefficients.root)).sum(axis=1)
    margin = t_multiplier(level, fit._df(contrasts, variance)) * np.sqrt(variance)
    limits = {"conf_low": estimate - margin, "conf_high": estimate + margin}
    return {"estimate": estimate, "std_error": np.sqrt(variance), **limits}


def table(fit: GAMFit, names: str | Sequence[str] | None, points: int, level: float) -> pl.DataFrame:
    check_level(level)
    require_polars_threads()
    points = argument("points", points, int, "[2, 100000]")
    tables, figures = [], ["estimate", "std_error", "conf_low", "conf_high"]
    for term in chosen(fit._smooth_terms, names):
        x, renamed = grid(term, points), set_aside(axis_names(term), ["term", *figures])
        places = {renamed.get(name, name): values for name, values in zip(axis_names(term), x, strict=True)}
        tables.append(
            frame({"term": [term.name] * len(x[0]), **places, **band(fit, contrasts_of(fit, term, x), level)})
        )
    every = pl.concat(tables, how="diagonal")
    return every[[*(name for name in every.columns if name not in figures), *figures]]
