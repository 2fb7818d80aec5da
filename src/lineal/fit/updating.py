"""Adding rows to a fit that is a function of its moments, without reading the earlier rows again."""

from typing import TypeVar

import numpy as np

from lineal.fit.base import Fit
from lineal.formula.encoding import Encoding
from lineal.numerics.arrays import Codes
from lineal.rows.design import Design
from lineal.rows.request import request_of, run_of
from lineal.rows.stream import RowStream
from lineal.solvers.least_squares import rests_on_rounding, with_new_rows
from lineal.solvers.mean_variance import ColumnStatistics
from lineal.solvers.moments import Moments, moments_of
from lineal.sources.source import Source

Columns = TypeVar("Columns", Moments, ColumnStatistics)


def merged_moments(fit: Fit, moments: Moments, rows: Source) -> tuple[Design, Moments] | None:
    """A design with the encoding and tally of all rows, and their moments.

    None where the earlier rows are at hand and a fit to all would have other columns: new knots, or a new baseline.
    Also None where reading them again would give more digits. Without them, what was learned stays as it is.
    """
    old = fit.encoding
    if fit.design is not None and (old.fills or any(not each.is_monomial for each in old.learned.values())):
        return None
    design = Design(request_of(fit.formula, fit.options), rows, run_of(fit.options), known=old)
    new = design.encoding
    if fit.design is not None and any(
        len(levels) > len(old.levels[text]) and not levels.values.is_sorted() for text, levels in new.levels.items()
    ):
        return None
    merged = add_rows(widened(moments, old, new), design)
    if fit.design is not None and rests_on_rounding(merged, new):
        return None
    design.tally = fit.tally.merge(design.tally)
    return design, merged


def add_rows(moments: Moments, stream: RowStream, *, for_least_squares: bool = True) -> Moments:
    """These moments merged with those of the stream, which is read again if least squares needs more digits."""
    later = moments_of(stream, extended=moments.is_extended)
    return with_new_rows(moments, stream, later) if for_least_squares else moments.merge(later)


def widened(summary: Columns, old: Encoding, new: Encoding) -> Columns:
    """A summary of [1, X, y] with zeros in the columns of the levels that the `new` encoding has gained."""
    if new.fixed.width == old.fixed.width:
        return summary
    first = int(not new.fixed.intercept)  # The constant comes first even where X has none.
    width = first + new.fixed.width + len(new.responses)
    responses = np.arange(first + new.fixed.width, width)
    return summary.placed(np.concatenate([np.arange(first), first + new_places(old, new), responses]), width)


def new_places(old: Encoding, new: Encoding) -> Codes:
    """Where each column of the old X is in the new one."""
    place = {name: j for j, name in enumerate(new.fixed.names)}
    return np.array([place[name] for name in old.fixed.names])
