"""Instrumental variables: the options, and the steps from rows to an estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.fit.criteria import count_coefficients
from lineal.inference.covariance.options import SurveyOptions
from lineal.inference.covariance.regression import LeastSquaresEquations
from lineal.inference.covariance.robust import RobustCovariance, robust_covariance
from lineal.inference.covariance.scores import clusters_of
from lineal.models.iv.columns import Columns, coefficients_of
from lineal.models.iv.diagnostics import Test, endogeneity_test, instrument_tests
from lineal.models.iv.reduced_form import ReducedForm
from lineal.models.iv.stages import Stages, places_of
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import to_float
from lineal.options import Groups, option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.absorbed import Absorbed, describe
from lineal.solvers.rank import dependencies
from lineal.solvers.solution import Solution


@dataclass(frozen=True, kw_only=True)
class IVOptions(SurveyOptions):
    method: Literal["2sls", "liml"] = option("2sls", "two-stage least squares, or limited-information likelihood")
    absorb: Groups | None = option(None, "factors to project out, as in y ~ x | a + b | d ~ z", reads="keys")


@saved(
    "iv.estimate",
    "solution covariance bread absorbed n weight total_squares kappa endogenous instruments reduced_form overid "
    "endogeneity",
)
@dataclass(frozen=True, eq=False)
class IVEstimate:
    solution: Solution  # Its `r_inverse` is that of the projected columns, and its residuals use the real ones.
    covariance: RobustCovariance
    bread: Array
    absorbed: Absorbed | None
    n: float
    weight: float  # The sum of the weights.
    total_squares: float
    kappa: float
    endogenous: Codes  # Their places among the coefficients.
    instruments: list[str]
    reduced_form: ReducedForm
    overid: Test
    endogeneity: Test

    @property
    def df_resid(self) -> float:
        return self.n - count_coefficients(self.solution, self.absorbed)


def fit(design: Design, options: IVOptions) -> IVEstimate:
    """2SLS or LIML, with the covariance that `options` ask for and the tests of the instruments."""
    options.check_groupings(len(clusters_of(design)))
    stages = solved(design, options)
    columns = stages.columns
    solution = columns.in_data_units(stages.solution)
    effects = _effects(stages)
    if columns.within is None:
        design.notices += dependencies(solution, design.encoding)
    if not solution.rss[0]:
        design.notice(f"The fit to {design.encoding.responses[0]} is exact, so tests are undefined.")
    main = equations(stages, options)
    covariance = robust_covariance(main, options)
    reduced_form, overid = instrument_tests(stages, options)
    return IVEstimate(
        solution=solution,
        covariance=covariance,
        bread=to_float(main.breads[0]),
        absorbed=effects,
        n=columns.moments.n,
        weight=columns.moments.weight,
        total_squares=float(columns.total_squares),
        kappa=stages.kappa,
        endogenous=stages.endogenous,
        instruments=_usable_instruments(stages, design),
        reduced_form=reduced_form,
        overid=overid,
        endogeneity=endogeneity_test(stages, options),
    )


def solved(design: Design, options: IVOptions) -> Stages:
    """Read the rows and solve both stages, without a covariance."""
    columns = Columns.of(design, rereads=options.covariance != "classical")
    rows, regressors = columns.free_rows, places_of(design.encoding)[1]
    if rows <= len(regressors) and columns.regress(columns.unit([-1]), regressors).solution.rank >= rows:
        raise LinealError(f"iv needs more rows than coefficients, and has {counted(int(columns.moments.n), 'row')}.")
    return Stages.of(columns, design.encoding, options.method)


def equations(stages: Stages, options: IVOptions) -> LeastSquaresEquations:
    """The scores are the projected columns times the real residuals."""
    columns, solution = stages.columns, stages.solution
    df = columns.free_rows - solution.rank
    return replace(
        columns.equations(stages.second, stages.residual, np.sqrt(solution.rss / df), df),
        estimates=[coefficients_of(columns.in_data_units(solution))],
        breads=[stages.bread(classical=options.covariance == "classical")],
    )


def _effects(stages: Stages) -> Absorbed | None:
    """The absorbed effects, as those of a fit to all the columns in which the instruments' coefficients are zero."""
    columns, solution = stages.columns, stages.solution
    if columns.within is None:
        return None
    p = len(solution.estimable)
    more = (0, len(columns.center) - 1 - p)
    padded = replace(
        solution,
        estimable=np.pad(solution.estimable, more, constant_values=True),
        lengths=np.pad(solution.lengths, more, constant_values=1),
        x_center=np.pad(solution.x_center, more),
        coef=np.pad(to_float(solution.coef), (more, (0, 0))),
        null_space=np.pad(solution.null_space, (more, (0, 0))),
    )
    effects = describe(columns.within, padded, np.array([columns.total_squares]))
    return replace(effects, noise=effects.noise[:p])


def _usable_instruments(stages: Stages, design: Design) -> list[str]:
    """The names of the instruments that add to the other columns. The rest get a notice."""
    names, instruments = design.encoding.fixed.names, places_of(design.encoding)[2]
    usable = stages.first.solution.estimable[-len(instruments) :]
    if redundant := [names[j] for j in instruments[~usable]]:
        design.notice(
            f"Left out {listed(redundant)} from the instruments: the model's other columns already give that."
        )
    return [names[j] for j in instruments[usable]]
