"""What a penalised fit keeps: its coefficients at the chosen penalty, their path, and the error curve."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lineal.models.penalised.options import Penalised
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.schema import saved
from lineal.solvers.data import Data, Path, has_constant_response
from lineal.solvers.folds import ErrorCurve
from lineal.solvers.standardised import Scaling, anchored

_STILL_FALLING = 0.995  # The ratio of the last two errors below which a smaller penalty would be clearly better.
_ROUNDING = 1e-14  # Of the error at the largest penalty. Moments give the errors no more closely than this.


@saved(
    "penalised.estimate",
    "penalties chosen columns slopes x_center y_center curve weight rss total_squares edf cost x_scale",
)
@dataclass(frozen=True, eq=False)
class PenalisedEstimate:
    """The fit at x is `y_center` + (x - `x_center`)·`slopes[:, chosen]`, on the `columns` that are ever nonzero."""

    penalties: Array
    chosen: int
    columns: Codes  # Counted without the intercept.
    slopes: Array
    x_center: Array
    y_center: float
    curve: ErrorCurve | None
    weight: float
    rss: float
    total_squares: float
    edf: float
    cost: float  # The penalty's part of the loss, in the units of `rss`.
    x_scale: Array | None = field(default=None, kw_only=True)  # The standard deviation of each of the `columns`.

    @property
    def penalty(self) -> float:
        return float(self.penalties[self.chosen])

    @property
    def y_centers(self) -> Array:
        """`y_center` at each penalty."""
        return np.full(len(self.penalties), self.y_center)


class FitSize(NamedTuple):
    """How large the chosen fit's residuals, effective degrees of freedom and penalty are."""

    rss: float
    edf: float
    cost: float


def chosen_step(curve: ErrorCurve | None, options: Penalised) -> int:
    """The chosen penalty's place. Errors at the level of rounding cannot be ranked, and mean that none is needed."""
    if curve is None:
        return 0
    if curve.error[-1] < _ROUNDING * curve.error[0] < np.inf:
        return len(curve.error) - 1
    return curve.choose(options.rule)


def estimate_from(
    stream: RowStream,
    options: Penalised,
    data: Data,
    path: Path,
    penalties: Array,
    curve: ErrorCurve | None,
    size: FitSize,
) -> PenalisedEstimate:
    """Put the path in the data's own units, and leave notices of anything that its reader should know."""
    scaling = data.scaling
    for sentence in scaling.notices(stream.encoding):
        stream.notice(sentence)
    is_constant = has_constant_response(data)
    if is_constant:
        stream.notice(f"The response {stream.encoding.responses[0]} is constant, so R² is undefined.")
    else:
        notice_if_falling(stream, options, penalties, curve, data.yy)
    return PenalisedEstimate(
        penalties,
        chosen_step(curve, options),
        path.columns,
        path.beta / scaling.scale[path.columns, None],
        scaling.x_center[path.columns],
        float(scaling.y_center[0]),
        curve,
        data.weight,
        rss=size.rss,
        total_squares=0.0 if is_constant else data.yy * data.weight,
        edf=size.edf,
        cost=size.cost,
        x_scale=scaling.scale[path.columns],
    )


def notice_if_falling(
    stream: RowStream, options: Penalised, penalties: Array, curve: ErrorCurve | None, null_error: float
) -> None:
    if curve and penalties[-1] > 0 and 1e-12 * null_error < curve.error[-1] < _STILL_FALLING * curve.error[:-1].min():
        advice = "Lower min_ratio" if options.penalty is None else "Give smaller ones"
        stream.notice(f"The cross-validated error is still falling at the smallest penalty. {advice} to go further.")


def residual_squares(stream: RowStream, scaling: Scaling, beta: Array) -> float:
    """Find the RSS by a pass, for a fit so close that moments would lose the digits."""
    coef, shift = anchored(scaling.centred(beta), scaling.shift, stream.encoding.fixed)
    y_center = scaling.y_center[0]

    def summarise(rows: Rows) -> float:
        squares = np.square(rows.y[0] - y_center - to_float(rows.X.shifted(shift) @ coef))
        return float(squares.sum() if rows.total_weights is None else squares @ rows.total_weights)

    return stream.reduce(summarise, float.__add__)
