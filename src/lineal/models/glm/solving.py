"""From a design to the last weighted regression of its fit, past any rows that are separated."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lineal.errors import LinealError, counted, listed
from lineal.fit.criteria import count_coefficients
from lineal.models.glm.deviance import Totals, fitted_means, log_likelihood
from lineal.numerics.arrays import Mask
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.runtime.threads import kept_threads
from lineal.solvers.absorbed import Absorbed, FactorEffects, describe, lost_columns, solve_within
from lineal.solvers.deviance import total_deviance
from lineal.solvers.families import Binomial, Family, NegativeBinomial
from lineal.solvers.irls import Optimum, first_step, irls, set_up, working_moments
from lineal.solvers.irls_absorbed import WithinStep, informative, irls_absorbed
from lineal.solvers.least_squares import least_squares
from lineal.solvers.moments import Moments, require_cross_products
from lineal.solvers.predictor import LinearPredictor
from lineal.solvers.rank import dependencies
from lineal.solvers.responses import Responses, read_responses
from lineal.solvers.separation import Separated, without_separated
from lineal.solvers.solution import Solution
from lineal.solvers.theta import best_theta
from lineal.solvers.within import Within

S = TypeVar("S", Optimum, WithinStep)

_MOST_ROUNDS = 100
_SHORT_PANEL = 20  # With fewer rows a level, absorbed effects visibly bias a binomial fit.


@dataclass(frozen=True, eq=False)
class GLMSolution:
    """A fit with its rows. `regressed` are those of its last regression: reweighted, and demeaned if it absorbs."""

    family: Family  # With its θ.
    responses: Responses
    all_rows: RowStream
    fitted_rows: RowStream
    regressed: RowStream
    predictor: LinearPredictor
    solution: Solution
    moments: Moments
    totals: Totals
    absorbed: Absorbed | None = None
    separated: Mask | None = None  # The coefficients that have no finite estimate, if any rows are separated.

    @property
    def parameters(self) -> int:
        return count_coefficients(self.solution, self.absorbed)

    @property
    def df_resid(self) -> float:
        return max(self.moments.n - self.parameters, 0)

    @property
    def pearson(self) -> float:
        """Pearson's χ², which is the residual sum of squares of the working response."""
        return float(self.solution.rss[0])

    def loglik(self) -> float:
        """Any dispersion is taken as the mean deviance, as in R. Counts that are not whole have no likelihood."""
        family, predictor = self.family, self.predictor
        if not family.has_likelihood or (family.is_discrete and not self.responses.is_whole):
            return np.nan
        if not family.has_dispersion:
            return self.totals.loglik
        if not (self.pearson and (dispersion := self.totals.deviance / self.moments.n)):
            return np.nan
        return self.fitted_rows.reduce(
            lambda rows: log_likelihood(rows, predictor(rows), family, dispersion), operator.add
        )


@kept_threads()
def solve(design: Design, family: Family) -> GLMSolution:
    """Fit the rows, and fit them again without any that are found to be separated."""
    if not design.encoding.fixed.width and not design.encoding.absorbed:
        raise LinealError("The formula has no intercept and no predictor, so there is nothing to estimate.")
    require_cross_products(design, copies=10)
    all_rows, responses = read_responses(design, family)
    fit = _absorbing if design.encoding.absorbed else _plain
    stream = all_rows
    first_notice = len(design.notices)
    for _ in range(_MOST_ROUNDS):
        try:
            solved = fit(stream, family, responses)
        except Separated as found:
            if not found.rows_left:
                raise _completely_separated(design, found.direction) from None
            del design.notices[first_notice:]
            stream = without_separated(stream, family, found)
        else:
            if stream is all_rows:
                return solved
            solved = _with_separation(replace(solved, all_rows=all_rows), stream, first_notice)
            if solved.absorbed is None and not np.any(solved.separated):  # The rows were only far from the others.
                return _plain(all_rows, family, responses, near=solved)
            return solved
    raise LinealError("The rows are separated in too many ways. Use fewer terms, or ridge with family=.")


def _plain(stream: RowStream, family: Family, responses: Responses, near: GLMSolution | None = None) -> GLMSolution:
    """Fit without absorbed factors. `near` is a fit to most of the rows, which has shown that none is separated."""
    if near is None:
        problem, optimum = irls(stream, family, responses)
    else:
        problem, start = set_up(stream, family, responses, first_step(stream, family, responses))
        problem = replace(problem, held=None)  # The two fits centre the columns differently.
        optimum = problem.minimise(start, to_infimum=True)
        if total_deviance(stream, family, near.predictor) < optimum.deviance:
            optimum = optimum._replace(predictor=near.predictor)

    def refit(family: Family, start: LinearPredictor) -> Optimum:
        return replace(problem, family=family).minimise(start, to_infimum=near is not None)

    family, (predictor, *_) = _with_theta(stream, family, optimum, refit)

    def summarise(rows: Rows) -> tuple[Moments, Totals]:
        eta = predictor(rows)
        totals = Totals.of(rows, eta, family, responses)
        return working_moments(rows, family, eta, predictor.center), totals

    moments, totals = stream.reduce(summarise, lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])))
    moments.require_in_range()
    regressed = stream.map(lambda rows: family.reweighted(rows, predictor(rows)))
    solution, moments = least_squares(regressed, moments)
    return GLMSolution(family, responses, stream, stream, regressed, predictor, solution, moments, totals)


def _absorbing(given: RowStream, family: Family, responses: Responses) -> GLMSolution:
    """Fit with absorbed factors, without the levels whose effects are not finite."""
    stream, kept, n = informative(given, family)

    def refit(family: Family, start: LinearPredictor | None) -> WithinStep:
        try:
            return irls_absorbed(stream, family, responses, start)
        except Separated as found:  # The rows that were set aside here will be so again.
            effects = {text: _widened(values, kept[text], 0.0) for text, values in found.direction.effects.items()}
            raise Separated(replace(found.direction, effects=effects), found.rows_left, found.floor) from None

    family, step = _with_theta(stream, family, refit(family, None), refit)
    predictor, within = step.predictor, step.within
    totals = stream.reduce(lambda rows: Totals.of(rows, predictor(rows), family, responses), Totals.merge)
    absorbed = describe(within, step.solution, step.total_squares)
    if lost := responses.n - n:
        bound = "never varies" if isinstance(family, Binomial) else "is always zero"
        given.notice(
            f"Left out {counted(lost, 'row')} whose means go to a bound, as in a level of "
            f"{within.factors.any_of} where the response {bound}. Such levels have no finite effect."
        )
    if isinstance(family, Binomial) and responses.weight / responses.n * n < _SHORT_PANEL * absorbed.parameters:
        given.notice(
            f"There are only {n / absorbed.parameters:.1f} rows for each absorbed effect, which biases the slopes of "
            "a binomial model away from zero. Least squares on the same response has no such bias."
        )
    effects = tuple(_every_level(each, kept[text]) for each, text in zip(absorbed.effects, within.texts, strict=True))
    absorbed = replace(absorbed, effects=effects)
    return GLMSolution(
        family, responses, given, stream, within, predictor, step.solution, step.moments, totals, absorbed
    )


def _with_theta(
    stream: RowStream, family: Family, fit: S, refit: Callable[[Family, LinearPredictor], S]
) -> tuple[Family, S]:
    """From a Poisson fit, estimate θ and the coefficients in turn. They are orthogonal, so few rounds are needed."""
    if not isinstance(family, NegativeBinomial):
        return family, fit
    for _ in range(_MOST_ROUNDS):
        theta = best_theta(stream, partial(fitted_means, family.link, fit.predictor), family.theta)
        if theta == family.theta or abs(theta / family.theta - 1) < 1e-8:
            return replace(family, theta=theta), fit
        family = replace(family, theta=theta)
        fit = refit(family, fit.predictor)
    raise LinealError("The negative binomial's theta did not converge. Use family='poisson', whose errors are robust.")


def _widened(values: Any, kept: Mask, fill: float) -> Any:
    whole = np.full((len(kept), *values.shape[1:]), fill, dtype=values.dtype)
    whole[kept] = values
    return whole


def _every_level(effects: FactorEffects, kept: Mask) -> FactorEffects:
    """The effects of the kept levels among those of all levels. The others have none."""
    if kept.all():
        return effects
    component = None if effects.component is None else _widened(effects.component, kept, 0)
    rows = _widened(effects.rows, kept, 0)
    return FactorEffects(_widened(effects.values, kept, np.nan), rows, component, _widened(effects.null_space, kept, 0))


def _with_separation(solved: GLMSolution, rows_left: RowStream, first_notice: int) -> GLMSolution:
    """Mark the coefficients that all rows could tell apart, but the rows that are left cannot, and name them."""
    design, solution = solved.all_rows.design, solved.solution
    whole, of_all_rows = _rank_of_all_rows(solved)
    newly_lost = whole.estimable[~solution.estimable]
    combinations = solution.null_space[:, newly_lost].copy()
    combinations[:1] -= solution.x_center @ combinations
    shares = np.abs(combinations) * whole.lengths[:, None]
    separated = (shares > 1e-6 * shares.max(axis=0, initial=0)).any(axis=1) & whole.estimable
    others = [each for each in design.notices[first_notice:] if "cannot be estimated" not in each]
    design.notices[first_notice:] = [*of_all_rows, *others]
    names = [name for name, is_lost in zip(design.encoding.fixed.names, separated, strict=True) if is_lost]
    if not names and solved.absorbed is not None:
        names = ["a combination of the absorbed effects"]
    if names:
        rows = counted(solved.responses.n - rows_left.reduce(lambda rows: rows.n, operator.add), "row")
        verb = "have" if len(names) > 1 else "has"
        design.notice(
            f"Separation: {listed(names)} {verb} no finite estimate, because the model can "
            f"predict {rows} perfectly. The other estimates are those of the remaining rows."
        )
    return replace(solved, separated=separated)


def _rank_of_all_rows(solved: GLMSolution) -> tuple[Solution, list[str]]:
    """Least squares on all rows, for which columns it can estimate, and its notices on the others."""
    stream = solved.all_rows
    if solved.absorbed is None:
        solution = first_step(stream, solved.family, solved.responses)
        return solution, dependencies(solution, stream.encoding)
    within = Within(informative(stream, solved.family).stream)
    solution = solve_within(within)[0]
    return solution, lost_columns(within, solution)


def _completely_separated(design: Design, direction: LinearPredictor) -> LinealError:
    layout = design.encoding.fixed
    terms = [block.name for block in layout.blocks if direction.coef[block.columns].any()]
    terms += [node.text for node in design.encoding.absorbed]
    return LinealError(
        f"Complete separation: {listed(terms)} predict{'' if len(terms) > 1 else 's'} every row perfectly, so no "
        "coefficient has a finite estimate. Leave out a term that gives the response away, or use ridge with family=."
    )
