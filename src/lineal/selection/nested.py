"""F and likelihood-ratio tests between fits of the same rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError, warn_of
from lineal.fit.base import Fit
from lineal.fit.generalised import GeneralisedFit, family_of
from lineal.fit.linear import LinearFit
from lineal.fit.tables import frame
from lineal.formula.encoding import Encoding
from lineal.formula.syntax import Name
from lineal.inference.anova import Spans
from lineal.inference.wald import FTest
from lineal.numerics.distributions import f_p_value
from lineal.rows.design import Design
from lineal.runtime.memory import explains_memory_errors
from lineal.solvers.least_squares import least_squares

_NO_TEST = FTest(np.nan, 0, np.nan, np.nan)
_NO_GAIN = 1e-6  # A likelihood-ratio statistic below this is rounding.


@explains_memory_errors
def anova(*fits: Fit | Sequence[Fit], test: Literal["F", "LR"] | None = None) -> pl.DataFrame:
    """A row per fit, from the smallest, each tested against the one before.

    Parameters
    ----------
    *fits
        Two or more fits of the same rows, or a list of them.
    test : {"F", "LR"}, optional
        The F test, or the likelihood ratio against χ². By default it is F, except between fits with different random
        terms: their likelihood ratio is judged in a way that allows for a variance never being negative.

    Examples
    --------
    >>> fits = [lineal.ols(f"body_mass_g ~ {terms}", "examples/penguins.csv") for terms in ("1", "species")]
    >>> lineal.anova(fits)["df"].to_list()
    [None, 2]
    """
    given = _checked([fit for each in fits for fit in (each if isinstance(each, list | tuple) else [each])])
    if test not in (None, "F", "LR"):
        raise LinealError(f"test must be 'F' or 'LR'; got {test!r}.")
    by_pair = test is None and any(fit.encoding.formula.random or fit._residual_parts for fit in given)
    by_deviance = test != "F" and all(isinstance(fit, GeneralisedFit) and fit._trusts_likelihood for fit in given)
    test = test or ("LR" if by_pair else "F")
    _require_same_rows(given)
    _require_same_family(given)
    notices = []
    refits = {fit: fit for fit in given}
    if test == "LR":
        refits = {fit: fit.comparable([other for other in given if other is not fit]) for fit in given}
        if any(refit is not fit for fit, refit in refits.items()):
            notices.append("The fits were made again by maximum likelihood, so that their likelihoods compare.")
    glances = {fit: refits[fit].glance().row(0, named=True) for fit in given}
    sizes = {fit: _parameters(fit, glances[fit]) for fit in given}
    given.sort(key=sizes.__getitem__)
    tests: list[tuple[str | None, FTest]] = [(None, _NO_TEST)]
    for small, large in itertools.pairwise(given):
        if sizes[small] == sizes[large] or not _is_nested(small, large):
            notices.append(f"{small.formula} is not a special case of {large.formula}: compare them by AIC or BIC.")
            tests.append((None, _NO_TEST))
        elif by_deviance:
            tests.append(("F", _deviance_ratio(glances[small], glances[large], sizes[large] - sizes[small], large)))
        elif by_pair and _adds_fixed_terms(small, large):
            tests.append(("F", _wald(small, large._for_f_tests())))
        elif test == "LR":
            ratio = _likelihood_ratio(glances[small], glances[large], sizes[large] - sizes[small], large)
            tests.append(_test_of_variances(small, large, ratio) if by_pair else ("LR", ratio))
        elif all(fit.is_classical for fit in given):
            tests.append(("F", _variance_ratio(glances[small], glances[large], glances[given[-1]])))
        else:
            tests.append(("F", _wald(small, large)))
    methods, results = zip(*tests, strict=True)
    warn_of(notices)
    shown = [
        name for name in ("loss", "deviance", "loglik", "aic", "bic") if all(name in each for each in glances.values())
    ]
    columns: dict[str, Any] = {
        "formula": [fit.formula for fit in given],
        "parameters": [sizes[fit] for fit in given],
        **{name: np.array([glances[fit][name] for fit in given], dtype=float) for name in shown},
        "df": pl.Series([each.df or None for each in results], dtype=pl.Int64),
        **{name: [getattr(each, name) for each in results] for name in ("statistic", "df_resid", "p_value")},
    }
    if "F" not in methods and test == "LR":
        del columns["df_resid"]
    if by_pair:
        columns["test"] = pl.Series(methods, dtype=pl.String)
    return frame(columns)


def _checked(fits: Sequence[object]) -> list[LinearFit]:
    if len(fits) < 2:
        raise LinealError("anova() compares two or more fits. For the terms of one fit, use fit.anova().")
    for fit in fits:
        if not isinstance(fit, LinearFit) or len(fit.labels) > 1:
            raise LinealError("anova() compares fits that each have one set of coefficients.")
        has_smooths = any(block.is_smooth for block in fit.encoding.fixed.blocks)
        if has_smooths or (isinstance(fit, GeneralisedFit) and fit.encoding.formula.random):
            raise LinealError(
                f"{fit.formula} chose its own penalties, so a test between fits would not hold its level. "
                "Its anova() tests each term, and compare() judges fits by their held-out error."
            )
        fit.wald(tested=True)
    return [fit for fit in fits if isinstance(fit, LinearFit)]


def _require_same_rows(fits: Sequence[LinearFit]) -> None:
    first = fits[0]
    for fit in fits[1:]:
        if fit.encoding.responses != first.encoding.responses:
            raise LinealError(
                f"The fits have different responses, {first.encoding.responses[0]} and {fit.encoding.responses[0]}."
            )
        if fit.labels != first.labels:
            raise LinealError(f"The fits differ in {fit.outcome}: {first.labels[0]} and {fit.labels[0]}.")
        if _weights(fit) != _weights(first):
            raise LinealError("The fits have different weights, so they cannot be compared.")
        if fit.tally.n != first.tally.n:
            raise LinealError(
                f"The fits use different rows: {first.tally.n:,.0f} in {first.formula}, and {fit.tally.n:,.0f} in "
                f"{fit.formula}. Drop the rows that any of them lacks, and fit again."
            )
    designs = [fit.design for fit in fits if fit.design is not None]
    if len(designs) == len(fits):
        shared = [name for name in designs[0].reader.needs if all(name in each.reader.needs for each in designs)]
        shared = [name for name in shared if len({each.reader.needs[name] for each in designs}) == 1]
        marks: list[object] = [each.fingerprint(shared) for each in designs]
    else:  # Without the rows, their ranges are what can be compared.
        shared = [name for name in first.tally.columns if all(name in fit.tally.columns for fit in fits)]
        marks = [[fit.tally.range_of(name) for name in shared] for fit in fits]
    if any(mark != marks[0] for mark in marks):
        raise LinealError("The fits use different rows, though as many. Fit them to one table, with no missing values.")


def _weights(fit: Fit) -> list[str | None]:
    numbers = fit._spec.request.numbers
    return [numbers.get("weights"), numbers.get("sampling_weights")]


def _require_same_family(fits: Sequence[LinearFit]) -> None:
    families = [family_of(fit) for fit in fits]
    if len({each and (each.name, each.link.name, getattr(each, "power", None)) for each in families}) > 1:
        raise LinealError(
            "The fits differ in their family or link, so neither is a special case. Use compare(), or AIC."
        )


def _deviance_ratio(small: dict[str, Any], large: dict[str, Any], df: int, fit: LinearFit) -> FTest:
    """The fall in the deviance over the dispersion. It is a χ², or `df` times an F if the dispersion is estimated."""
    if large.get("theta") is not None and large["loglik"] is not None:  # Each fit's deviance is at its own θ.
        fall = 2 * (large["loglik"] - small["loglik"])
    else:
        fall = (small["deviance"] - large["deviance"]) / (large["dispersion"] or np.nan)
    df_resid = float(large["df_resid"]) if isinstance(fit, GeneralisedFit) and fit._family.has_dispersion else np.inf
    return FTest(max(fall, 0), df, df_resid, float(f_p_value(max(fall, 0) / df, df, df_resid)))


def _parameters(fit: LinearFit, glance: dict[str, Any]) -> int:
    """How many parameters a fit estimates, with its variances."""
    if glance.get("aic") is not None and glance.get("loglik") is not None:
        return round(glance["aic"] / 2 + glance["loglik"])
    if fit.is_classical:  # An exact fit has no likelihood.
        return int(glance["n"] - glance["df_resid"] + 1)
    if isinstance(fit, GeneralisedFit):
        return round(fit._parameters)
    return int(np.isfinite(fit.coefficients[0].estimate).sum())


def _likelihood_ratio(small: dict[str, Any], large: dict[str, Any], df: int, fit: LinearFit) -> FTest:
    if "loglik" not in small or "loglik" not in large:
        raise LinealError(f"{fit.model} has no likelihood. Use test='F'.")
    is_clustered = "cluster" in fit._spec.request.groups
    if is_clustered or fit._robust or isinstance(fit, GeneralisedFit):  # With classical errors that has its deviance.
        raise LinealError("A likelihood ratio would ignore the robust standard errors. Use test='F'.")
    statistic = np.maximum(2 * (np.array(large["loglik"], dtype=float) - np.array(small["loglik"], dtype=float)), 0)
    return FTest(float(statistic), df, np.inf, float(f_p_value(statistic / df, df, np.inf)))


def _on_the_boundary(ratio: FTest, variances: int) -> FTest:
    """Each added variance is estimated as zero half the time, and then adds no degree of freedom (Stram and Lee)."""
    lost = range(min(variances + 1, ratio.df))
    tails = [f_p_value(ratio.statistic / (ratio.df - k), ratio.df - k, np.inf) for k in lost]
    p_value = sum(math.comb(variances, k) / 2**variances * tails[k] for k in lost)
    return ratio._replace(p_value=1.0 if ratio.statistic < _NO_GAIN else float(p_value))


def _test_of_variances(small: LinearFit, large: LinearFit, ratio: FTest) -> tuple[str, FTest]:
    """Where only random terms are added, REML's ratio replaces this one. ML's variances are too often zero."""
    added = _other_parts(large) - _other_parts(small)
    variances = sum(part[0] == "random" and len(part) == 3 for part in added)  # A covariance has one name more.
    if not variances:
        return "LR", ratio
    is_random = small.terms == large.terms and all(part[0] == "random" for part in added)
    restricted = large._restricted_ratio(small) if is_random and _other_parts(small) <= _other_parts(large) else None
    if restricted is None:
        return "LR, χ² mixture", _on_the_boundary(ratio, variances)
    statistic, p_value = restricted
    if p_value is None:
        return "RLR, χ² mixture", _on_the_boundary(ratio._replace(statistic=statistic), variances)
    return "RLR, exact", ratio._replace(statistic=statistic, p_value=1.0 if statistic < _NO_GAIN else p_value)


def _adds_fixed_terms(small: LinearFit, large: LinearFit) -> bool:
    """Whether `large` is `small` with more fixed terms, and nothing else."""
    inner, outer = small.encoding, large.encoding
    return set(_terms(inner)) < set(_terms(outer)) and _other_parts(small) == _other_parts(large)


def _variance_ratio(small: dict[str, Any], large: dict[str, Any], largest: dict[str, Any]) -> FTest:
    """The classical F test, with the residual variance of the largest fit."""
    df = small["df_resid"] - large["df_resid"]
    df_resid = largest["df_resid"]
    statistic = max(small["loss"] - large["loss"], 0) / df / (largest["sigma"] or np.nan) ** 2
    return FTest(statistic, df, float(df_resid), float(f_p_value(statistic, df, df_resid)))


def _wald(small: LinearFit, large: LinearFit) -> FTest:
    """The Wald test that the larger fit's further terms are zero, by that fit's covariance."""
    inner, outer = _terms(small.encoding), _terms(large.encoding)
    if not set(inner) <= set(outer) or _other_parts(small) != _other_parts(large):
        or_ratio = ", or test='LR'" if large.encoding.formula.random else ""
        raise LinealError(
            f"An F test of these fits needs {large.formula} to be {small.formula} with more fixed terms. "
            f"Write it so, or use test() on the larger fit{or_ratio}."
        )
    wald = large.wald(0, tested=True)
    before, added = ([k for k, term in enumerate(outer) if (term in inner) == wanted] for wanted in (True, False))
    return wald.joint(Spans(wald, large.encoding.fixed).step(before, added)[0])


def _terms(encoding: Encoding) -> list[frozenset[str]]:
    return [frozenset(node.text for node in term) for term in encoding.formula.fixed.terms]


def _other_parts(fit: LinearFit) -> set[tuple[str, ...]]:
    """What a model has besides its fixed terms."""
    encoding, formula = fit.encoding, fit.encoding.formula
    parts: set[tuple[str, ...]] = {("intercept",)} if encoding.fixed.intercept else set()
    parts |= {("offset", node.text) for node in formula.offsets} | {("absorbed", n.text) for n in encoding.absorbed}
    for term, layout in zip(formula.random, encoding.random, strict=True):
        pairs = itertools.combinations(sorted(layout.names), 2) if term.correlated else ()
        parts |= {("random", term.group.text, *names) for names in (*zip(layout.names), *pairs)}
    return parts | fit._residual_parts


def _is_nested(small: LinearFit, large: LinearFit) -> bool:
    """Whether `small` is a special case of `large`: by their terms' names, or else by the rank of their columns."""
    inner, outer = small.encoding, large.encoding
    lacking = _other_parts(small) - _other_parts(large) - {("intercept",)}
    if any(part[0] in ("random", "residual") for part in lacking):
        return False
    offsets = {node.text for node in inner.formula.offsets} ^ {node.text for node in outer.formula.offsets}
    extra = [":".join(sorted(term)) for term in _terms(inner) if term not in _terms(outer)]
    extra += [f"I({text})" for text in sorted(offsets)] + [f"factor({p[1]})" for p in lacking if p[0] == "absorbed"]
    constant = inner.fixed.intercept and not (outer.fixed.intercept or outer.absorbed)
    if not extra and not constant:
        return True
    design = large.require_design("Telling whether these fits are nested")
    if any(name not in design.source.names for node in inner.variables for name in node.columns):
        return False
    outer_terms = [":".join(node.text for node in term) for term in outer.formula.fixed.terms]
    if outer.absorbed:
        named = [node for node in outer.absorbed if isinstance(node, Name)]
        extra = [text for text in extra if not any(text in (node.text, f"factor({node.text})") for node in named)]
        if not extra:
            return True

    def rank(terms: Sequence[str], intercept: bool) -> int:
        formula = f"{outer.formula.responses[0].text} ~ {' + '.join([str(int(intercept)), *terms])}"
        request = replace(design.request, formula=formula, keys={}, groups={}, also=tuple(design.reader.needs))
        return least_squares(Design(request, design.source, design.run))[0].rank

    intercept = outer.fixed.intercept or bool(outer.absorbed)
    return rank([*outer_terms, *extra], intercept or constant) == rank(outer_terms, intercept)
