"""Adding rows to a fit that is a function of its moments, without reading the earlier rows again."""

import numpy as np

from lineal.fit.base import Fit
from lineal.numerics.double_double import DoubleDouble
from lineal.rows.design import Design
from lineal.rows.request import request_of, run_of
from lineal.solvers.least_squares import rests_on_rounding, with_new_rows
from lineal.solvers.moments import Moments, moments_of
from lineal.sources.source import Source


def merged_moments(fit: Fit, moments: Moments, rows: Source) -> tuple[Design, Moments] | None:
    """A design with the encoding and tally of all rows, and their moments.

    None where the earlier rows are at hand and a fit to all would have other columns: new knots, or a new baseline.
    Also None where reading them again would give more digits. Without them, what was learned stays as it is.
    """
    old = fit.encoding
    if fit.design is not None and any(not each.is_monomial for each in old.learned.values()):
        return None
    design = Design(request_of(fit.formula, fit.options), rows, run_of(fit.options), known=old)
    new = design.encoding
    if fit.design is not None and any(
        len(levels) > len(old.levels[text]) and not levels.values.is_sorted() for text, levels in new.levels.items()
    ):
        return None
    later = moments_of(design, extended=isinstance(moments.gram, DoubleDouble))
    if new.fixed.width > old.fixed.width:
        first, place = int(not new.fixed.intercept), {name: j for j, name in enumerate(new.fixed.names)}
        responses = range(first + new.fixed.width, len(later.shift))
        places = [0] * first + [first + place[name] for name in old.fixed.names] + [*responses]
        moments = moments.placed(np.array(places), len(later.shift))
    merged = with_new_rows(moments, design, later)
    if fit.design is not None and rests_on_rounding(merged, new):
        return None
    design.tally = fit.tally.merge(design.tally)
    return design, merged
