"""Fitting an additive model: a basis that is large enough, REML, and a covariance whose bands cover."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal.errors import listed
from lineal.formula.bases.smooths import Smooth
from lineal.inference.coefficients import Coefficients
from lineal.models.gam.basis_size import BasisTest, basis_tests, grown, has_room
from lineal.models.gam.fitting import Fitter, REMLOptimum
from lineal.models.gam.penalties import require_plain_smooths
from lineal.models.gam.random_terms import RandomTerms
from lineal.models.gam.smooth_tests import SmoothSummary, summaries
from lineal.models.gam.uncertainty import covariance_root, satterthwaite_df, variance_slopes
from lineal.models.glm.deviance import log_likelihood, null_deviance
from lineal.numerics.arrays import Array, Mask
from lineal.options import option
from lineal.rows.design import Design
from lineal.schema import saved
from lineal.solvers.families import Family, FamilyName, FamilyOptions, NegativeBinomial

_MOST_GROWTHS = 3
_MOST_COLUMNS = 4000
_SEPARATED = 1e3  # Vanishing weights have multiplied a variance by this many times the number of rows.
_UNKNOWN = 1e5  # A variance of a level's effect that no rows with an event could leave.


@dataclass(frozen=True, kw_only=True)
class GAMOptions(FamilyOptions):
    shrink: bool = option(True, "let a smooth shrink to nothing, and not only to a line, unless it names its knots")


@saved(
    "gam.estimate",
    "coefficients unwidened_root random smooths basis_tests variance_slopes",
    "family theta edf dispersion deviance null_deviance loglik",
)
@dataclass(frozen=True, eq=False)
class GAMEstimate:
    coefficients: Coefficients
    unwidened_root: Array  # Of (X'WX + S)⁻¹, from which leverages follow.
    random: RandomTerms | None
    smooths: list[SmoothSummary]
    basis_tests: list[BasisTest]
    variance_slopes: Array  # How the covariance moves with each standardised error in the random terms' variances.
    family: FamilyName  # As it was fitted: counts that are overdispersed get the quasi-likelihood.
    theta: float | None  # Of a negative binomial family.
    edf: float  # Over all coefficients and random effects.
    dispersion: float
    deviance: float
    null_deviance: float
    loglik: float


def fit(design: Design, options: GAMOptions) -> GAMEstimate:
    """Choose the knots and the smoothing parameters by REML, and then let smooths that barely help shrink away."""
    require_plain_smooths(design.encoding)
    design.encoding.fixed.refuse_beyond(_MOST_COLUMNS)
    fitter, solved, tests = _with_knots_enough(design, options.distribution)
    shrinking = fitter.coordinates.shrinking()
    is_exact = solved.family.has_dispersion and solved.deviance <= solved.point.noise
    may_shrink = options.shrink and shrinking.shrunk and solved.converged and not is_exact
    final = fitter.fit(shrinking, solved) if may_shrink else solved
    null, loglik = _likelihood(fitter, final, options.distribution)
    family = final.family
    if fitter.is_overdispersed(final):
        family = _quasi(family)
    df_resid = max(fitter.moments.n - final.edf, 1e-3)
    dispersion, df = (final.pearson / df_resid, df_resid) if family.has_dispersion else (1.0, np.inf)
    if family.name != options.family:
        design.notice(
            f"The response has {dispersion:.3g} times the {options.family} variance, so the fit is {family.name}."
        )
    if is_exact:
        design.notice("The fit is exact, so its standard errors and tests mean nothing.")
    elif df < 1:
        design.notice(
            "The smooths pass through nearly every row, so nothing tells the noise. Use fewer, or a small k=."
        )
    if not (solved.converged and final.converged) and not solved.is_perfect:
        design.notice("The iterations did not settle, so the estimates are rough. Try fewer terms or another link.")
    root = covariance_root(solved, final, dispersion)
    slopes = dispersion * variance_slopes(solved.point)
    coefficients = Coefficients(final.predictor.coef, fitter.x_center, fitter.y_center, root, df)
    if len(slopes):
        rows = _at_origin(fitter.x_center)
        coefficients = replace(coefficients, df=satterthwaite_df(rows, coefficients.std_error**2, slopes, df))
    return GAMEstimate(
        coefficients=_with_inestimable_marked(coefficients, design, fitter, solved),
        unwidened_root=final.predictor.root,
        random=final.predictor.random if design.encoding.random else None,
        smooths=summaries(solved, final.point, design.encoding.fixed, dispersion, df),
        basis_tests=tests,
        variance_slopes=slopes,
        family=family.name,
        theta=family.theta if isinstance(family, NegativeBinomial) else None,
        edf=final.edf,
        dispersion=dispersion,
        deviance=final.deviance,
        null_deviance=null,
        loglik=loglik,
    )


def _with_knots_enough(design: Design, family: Family) -> tuple[Fitter, REMLOptimum, list[BasisTest]]:
    """Fit, and fit again with more knots while the residuals show that a smooth had too few."""
    for growths in range(_MOST_GROWTHS + 1):
        fitter = Fitter(design, family)
        solved = fitter.fit(fitter.coordinates)
        tests = basis_tests(fitter.stream, solved, fitter.moments.n)
        larger = grown(design.encoding, tests, fitter.moments.n) if growths < _MOST_GROWTHS else None
        if larger is None:
            break
        design.reader = replace(design.reader, encoding=larger)
    # REML would take the excess variance of counts for a curve. A smooth that names its knots keeps its definition.
    if fitter.is_overdispersed(solved) and not any(term.basis.has_given_knots for term in fitter.coordinates.terms):
        solved = fitter.fit(fitter.coordinates, solved._replace(family=_quasi(family)))
    for test in tests:
        if is_too_small(test, design.encoding.learned[test.smooth]):
            design.notice(
                f"The residuals show a pattern that {test.smooth} cannot follow with "
                f"{' × '.join(map(str, test.knots))} knots. Give it more."
            )
    return fitter, solved, tests


def _quasi(family: Family) -> Family:
    return replace(family, name="quasipoisson" if family.name == "poisson" else "quasibinomial")


def _with_inestimable_marked(
    coefficients: Coefficients, design: Design, fitter: Fitter, solved: REMLOptimum
) -> Coefficients:
    """Mark the ordinary columns that have no estimate, and say why."""
    estimable = fitter.coordinates.estimable
    if not estimable.all():
        null_space = fitter.coordinates.null_space
        coefficients = replace(coefficients, estimable=estimable, null_space=null_space, lengths=fitter.lengths)
        design.notice(f"The other terms already give {_named(design, ~estimable)}, so the table has no estimate there.")
    if solved.is_perfect:
        is_ordinary = fitter.coordinates.basis[:, fitter.coordinates.owner < 0].any(axis=1)
        coefficients = replace(coefficients, estimable=estimable & ~is_ordinary)
        design.notice("Separation: the terms tell every yes from every no, so the size of their effects is unknown.")
    elif (separated := _separated(fitter, solved)).any():
        coefficients = replace(coefficients, estimable=estimable & ~separated)
        design.notice(
            f"Separation: some rows are fitted exactly only as {_named(design, separated)} would become infinite, "
            "so the table has no estimate there."
        )
    return coefficients


def is_too_small(test: BasisTest, smooth: object) -> bool:
    return test.shows_pattern and isinstance(smooth, Smooth) and has_room(smooth)


def _named(design: Design, columns: Mask) -> str:
    return listed([design.encoding.fixed.names[j] for j in np.flatnonzero(columns)])


def _separated(fitter: Fitter, solved: REMLOptimum) -> Mask:
    """The ordinary columns whose coefficients only rows with vanishing weights hold back."""
    coordinates, point = fitter.coordinates, solved.point
    if not solved.family.is_discrete:
        return np.zeros(len(coordinates.basis), dtype=bool)
    is_ordinary = coordinates.owner < 0
    basis = coordinates.basis[:, is_ordinary]
    unweighted = np.linalg.inv(basis.T @ fitter.random.products.AA[:-2, :-2] @ basis)
    basis = _at_origin(fitter.x_center) @ basis
    usual, actual = (
        np.einsum("ij,ij->i", basis @ each, basis)
        for each in (unweighted, point.covariance[np.ix_(is_ordinary, is_ordinary)])
    )
    sums = fitter.moments.weight * fitter.moments.mean[-1 - len(actual) : -1]
    is_indicator = np.isclose(sums, np.square(fitter.lengths), rtol=1e-9, atol=0)
    has_no_information = (actual > _SEPARATED * fitter.moments.n * usual) | (is_indicator & (actual > _UNKNOWN))
    return np.asarray(has_no_information & (actual > _SEPARATED * usual))


def _at_origin(x_center: Array) -> Array:
    """The matrix that turns the coefficients of centred columns into those of the columns themselves."""
    rows = np.eye(len(x_center))
    rows[0] -= x_center
    return rows


def _likelihood(fitter: Fitter, solved: REMLOptimum, asked: Family) -> tuple[float, float]:
    """The null deviance, and the log-likelihood of the `asked` family given the random effects, as mgcv has it."""
    predictor, moments = solved.predictor, fitter.moments
    family = solved.family if solved.family.name == asked.name else asked
    dispersion = max(solved.deviance / moments.n, 1e-300) if family.has_dispersion else 1.0
    if fitter.responses is None:
        loglik = -0.5 * (moments.n * (np.log(2 * np.pi * dispersion) + 1) - moments.log_weights)
        return float(moments.scatter[-1, -1]), float(loglik)
    loglik = np.nan
    if family.has_likelihood:
        loglik = fitter.stream.reduce(
            lambda rows: log_likelihood(rows, predictor(rows), family, dispersion), float.__add__
        )
    return null_deviance(fitter.stream, family, fitter.responses), loglik
