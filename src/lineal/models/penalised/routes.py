"""Which method fits a request."""

from lineal.models.penalised import elastic_net, ridge
from lineal.models.penalised.estimate import PenalisedEstimate, require_predictors
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, Penalised, RidgeOptions
from lineal.models.penalised.samples import hold, is_wide, row_count
from lineal.rows.design import Design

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
    return elastic_net.fit(design, options, l1_ratio, hold(design, is_wide(design)))


def _fit_quadratic(design: Design, options: Penalised, leave_one_out: bool) -> PenalisedEstimate:
    require_predictors(design)
    wide, p = is_wide(design), design.encoding.fixed.width
    if options.required_signs(design.encoding).any():
        return elastic_net.fit(design, options, None, hold(design, wide))
    if not wide or p <= min(row_count(design), _MOST_DECOMPOSED):
        return ridge.fit(design, options, None, leave_one_out)
    held = hold(design, wide)
    n = row_count(design)
    if n <= min(p, _MOST_DECOMPOSED) and n * p <= _MOST_CELLS:
        return ridge.fit(design, options, held, leave_one_out)
    return elastic_net.fit(design, options, None, held)
