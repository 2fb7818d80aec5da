"""Which method fits a request.

A quadratic penalty has a closed form, and any other needs the elastic net's path solver. Either works from the
moments of tall data, and from the rows themselves where the data are wide or sparse.
"""

from lineal.models.penalised import elastic_net, ridge
from lineal.models.penalised.estimate import PenalisedEstimate
from lineal.models.penalised.options import Penalised
from lineal.rows.design import Design
from lineal.solvers.data import held_if_wide, is_wide, require_predictors

_MOST_DECOMPOSED = 3000  # Rows or columns, whichever are fewer: the work grows with their cube.
_MOST_CELLS = 10**8  # Of a sparse matrix that is made dense for it.


def fit(design: Design, options: Penalised) -> PenalisedEstimate:
    require_predictors(design)
    l1_ratio = None if options.penalty == 0 else options.lasso_share
    has_closed_form = l1_ratio is None and not options.required_signs(design.encoding).any()
    p = design.encoding.fixed.width
    if has_closed_form and (not is_wide(design) or p <= min(design.count_rows(), _MOST_DECOMPOSED)):
        return ridge.fit(design, options, None)
    stream, table = held_if_wide(design)
    if has_closed_form and (n := stream.count_rows()) <= min(p, _MOST_DECOMPOSED) and n * p <= _MOST_CELLS:
        return ridge.fit(stream, options, table)
    return elastic_net.fit(stream, options, l1_ratio, table)
