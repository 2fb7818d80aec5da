"""Which method fits a request.

A quadratic penalty has a closed form, and any other needs the elastic net's path solver. Either works from the
moments of tall data, and from the rows themselves where the data are wide or sparse.
"""

from lineal.models.penalised import elastic_net, ridge
from lineal.models.penalised.estimate import PenalisedEstimate, require_predictors
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, Penalised, RidgeOptions
from lineal.rows.design import Design
from lineal.rows.sparse import sparse_if_possible
from lineal.solvers.data import ColumnTable, is_wide

_MOST_DECOMPOSED = 3000  # Rows or columns, whichever are fewer: the work grows with their cube.
_MOST_CELLS = 10**8  # Of a sparse matrix that is made dense for it.


def fit_ridge(design: Design, options: RidgeOptions) -> PenalisedEstimate:
    return _fit_quadratic(design, options, options.leaves_one_out)


def fit_lasso(design: Design, options: LassoOptions) -> PenalisedEstimate:
    return _fit_mixture(design, options, 1.0)


def fit_elastic_net(design: Design, options: ElasticNetOptions) -> PenalisedEstimate:
    return _fit_mixture(design, options, options.l1_ratio)


def _fit_mixture(design: Design, options: Penalised, l1_ratio: float) -> PenalisedEstimate:
    if options.penalty == 0:
        return _fit_quadratic(design, options, leave_one_out=False)
    require_predictors(design)
    return _fit_path(design, options, l1_ratio)


def _fit_path(design: Design, options: Penalised, l1_ratio: float | None) -> PenalisedEstimate:
    stream = sparse_if_possible(design)
    table = ColumnTable.of(stream) if stream.is_sparse or is_wide(stream) else None
    return elastic_net.fit(stream, options, l1_ratio, table)


def _fit_quadratic(design: Design, options: Penalised, leave_one_out: bool) -> PenalisedEstimate:
    require_predictors(design)
    if options.required_signs(design.encoding).any():
        return _fit_path(design, options, None)
    p = design.encoding.fixed.width
    if not is_wide(design) or p <= min(design.count_rows(), _MOST_DECOMPOSED):
        return ridge.fit(design, options, None, leave_one_out)
    stream = sparse_if_possible(design)
    table = ColumnTable.of(stream)
    n = stream.count_rows()
    if n <= min(p, _MOST_DECOMPOSED) and n * p <= _MOST_CELLS:
        return ridge.fit(stream, options, table, leave_one_out)
    return elastic_net.fit(stream, options, None, table)
