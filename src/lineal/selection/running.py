"""A comparison from start to end: the common rows, their folds, and each fold in turn."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lineal.errors import LinealError, counted, listed
from lineal.fit.base import Fit
from lineal.formula.syntax import Name, Node
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.design import Design, require_columns
from lineal.rows.request import bind, request_of, run_of
from lineal.rows.rows import Rows
from lineal.selection.candidates import Entrant, Pool, columns_of, own_data, require_readable, unwrapped
from lineal.selection.comparison import Comparison
from lineal.selection.options import CompareOptions, HeldOutLoss
from lineal.selection.scales import InverseTransform, common_scale
from lineal.selection.scoring import Referee, Score, Scorer
from lineal.solvers.folds import Folds
from lineal.sources.opening import Data, open_source
from lineal.sources.selection import Chosen, selected
from lineal.sources.source import Needs, Run, Source


def cross_validate(fits: Mapping[str, Fit], data: Data, options: CompareOptions) -> Comparison:
    if len(fits) < 2:
        raise LinealError("compare() needs two or more fits. To score one, compare it with the fit of y ~ 1.")
    wanted = [name for fit in fits.values() for name in columns_of(fit)]
    pool = Pool(own_data(list(fits.values())) if data is None else open_source(data, wanted))
    entrants = [
        Entrant.of(name, fit, pool.add(fit.design.source if fit.design else None)) for name, fit in fits.items()
    ]
    scale, backs = common_scale([each.encoding for each in entrants])
    loss = HeldOutLoss.chosen(options, [each.taus for each in entrants])
    notices = _aims(entrants, loss)
    formula, options, columns = _refereeing(scale, entrants, pool, options, notices)
    source, run = pool.source(), replace(run_of(options), progress=False)

    # The rows that all can use.
    for entrant in entrants:
        with entrant.blamed("on the common data"):
            require_readable(entrant, source)
    request = request_of(formula, options)
    common, needs, most = _usable(Design(request, selected(source, columns), run)), list[Needs](), 0
    for entrant, fit in zip(entrants, fits.values(), strict=True):
        with entrant.blamed("on the common data"):
            design = entrant.design(selected(source, entrant.columns), run)
            common &= _usable(design)
        if data is None:
            _require_same_data(entrant, fit, design, pool.base, run)
        needs.append({entrant.columns[name]: role for name, role in design.reader.needs.items()})
        most = max(most, design.tally.used)
    if not (shared := int(common.sum())):
        raise LinealError("No row has the values that every model needs.")
    if shared < len(common):
        more = f"; one model alone could use {most:,}" * (shared < most)
        notices.append(f"Compared on the {shared:,} of {counted(len(common), 'row')} that every model can use{more}.")

    design = Design(request, selected(source, columns, Chosen(common)), run)
    folds = options.folds(design)
    fold, tested = _dealt(design, folds, common)
    scorer, scores = Scorer(source, Referee(design.reader, columns), loss, run), []
    with run_of(options).meter(options.progress, "cross-validation") as show:
        for done, k in enumerate(tested):
            training, predictors = Chosen(common & (fold < k if folds.is_forward else fold != k)), []
            for entrant, back, own in zip(entrants, backs, needs, strict=True):
                with entrant.blamed(f"in fold {done + 1} with {counted(len(training), 'training row')}"):
                    predictors.append(scorer.trained(entrant, back, own, training))
                show((done + len(predictors) / len(entrants)) / len(tested))
            scores.append(scorer.score(predictors, Chosen(fold == k)))

    unpredicted = [sum(each, Counter[str]()) for each in zip(*(score.unpredicted for score in scores), strict=True)]
    scores = _scored(scores, entrants, unpredicted, notices)
    return Comparison(
        names=list(fits),
        models=[each.model_class.model for each in entrants],
        formulas=[each.encoding.text for each in entrants],
        settings=[each.settings for each in entrants],
        response=scale.name if isinstance(scale, Name) else scale.text,
        metric=str(loss) + f" weighted by {options.weights}" * (options.weights is not None),
        method=folds.described(len(scores)),
        rows=np.array([score.n for score in scores], dtype=int),
        weights=np.array([score.weight for score in scores]),
        errors=np.array([score.losses / score.weight for score in scores]),
        unpredicted=[each.total() for each in unpredicted],
        remarks=_ways_back(entrants, backs, scorer),
        notices=notices,
    )


def _aims(entrants: Sequence[Entrant], loss: HeldOutLoss) -> list[str]:
    """Notices for the models that aim at something other than what the loss rewards."""
    notices = []
    for each in entrants:
        if len(each.taus) > 1 and loss.tau not in each.taus:
            raise LinealError(f"{each.name} does not fit tau {loss.tau:g}. Give one of its quantiles as tau=.")
        if loss.tau not in (each.taus or [0.5]):
            aim = f"the quantile {each.taus[0]:g}" if each.taus else "the mean"
            notices.append(f"{each.name} predicts {aim}, which is not what the {loss} rewards.")
    return notices


def _refereeing(
    scale: Node, entrants: Sequence[Entrant], pool: Pool, options: CompareOptions, notices: list[str]
) -> tuple[str, CompareOptions, dict[str, str]]:
    """The formula, options and columns by which rows are dealt and scored. Weights default to the models' own."""

    def given(option: str) -> set[str | None]:
        return {each.columns.get(f"({option})", getattr(each.options, option)) for each in entrants}

    if len(given("counts")) > 1:
        raise LinealError("The fits have different counts, so they describe different rows. Give them all the same.")
    taken = ["counts", *["weights"] * (options.weights is None and len(given("weights")) == 1)]
    if options.weights is None and "weights" not in taken:
        notices.append("The fits have different weights, so the errors are unweighted. Pass weights= to weigh them.")
    formula = f"{scale.text if isinstance(scale, Name) else f'I({scale.text})'} ~ 1"
    formula, source, options = bind(formula, pool.base, replace(options, functions=entrants[0].options.functions))
    options = replace(options, **{option: getattr(entrants[0].options, option) for option in taken})
    known, nodes = {**entrants[0].columns, **pool.add(source)}, request_of(formula, options).option_nodes()
    read = [name for node in (scale, *nodes) for name in node.columns]
    require_columns([name for name in read if name not in known], pool.base)
    return formula, options, {name: known.get(name, name) for name in read}


def _usable(design: Design) -> Mask:
    """For each row of the source, whether the design keeps it."""

    def summarise(rows: Rows) -> list[tuple[int, NDArray[np.uint8]]]:
        return [(first := int(rows.position[0]), np.packbits(np.bincount(rows.position - first)))]

    pieces = design.reduce(summarise, operator.iadd)
    usable = np.zeros(design.tally.read + 8, dtype=bool)
    for first, bits in pieces:
        usable[first : first + 8 * len(bits)] |= np.unpackbits(bits).view(bool)
    return usable[:-8]


def _require_same_data(entrant: Entrant, fit: Fit, shared: Design, base: Source, run: Run) -> None:
    source, columns = fit.require_design("compare()").source, list(shared.reader.needs)
    if unwrapped(source)[0] is base:
        return
    own = entrant.design(selected(source, {name: name for name in entrant.columns}), run)
    if own.reader.needs != shared.reader.needs or own.fingerprint(columns) != shared.fingerprint(columns):
        raise LinealError(
            f"{entrant.name} was fitted to other rows or values than another of the fits. "
            "Pass the table to compare them on as data=."
        )


def _dealt(design: Design, folds: Folds, common: Mask) -> tuple[Codes, Sequence[int]]:
    """Each row's fold, or -1; and the folds to hold out."""
    kind = np.min_scalar_type(-folds.count)
    pieces = design.reduce(lambda rows: [folds.of(rows).astype(kind)], operator.iadd)
    present = np.flatnonzero(sum(np.bincount(each, minlength=folds.count) for each in pieces)).tolist()
    if len(present) < 2:
        raise LinealError(
            "Cross-validation needs rows in two folds, and these data have too few rows, groups or times."
        )
    fold = np.full(len(common), -1, dtype=kind)
    fold[common] = np.concatenate(pieces)
    return fold, folds.tested(present)


def _scored(
    scores: Sequence[Score], entrants: Sequence[Entrant], unpredicted: Sequence[Counter[str]], notices: list[str]
) -> list[Score]:
    """The folds in which some row was predicted by all."""
    lost = [
        f"{each.name} could not predict {counted(why.total(), 'held-out row')}: {listed(sorted(why), most=3)}."
        for each, why in zip(entrants, unpredicted, strict=True)
        if why
    ]
    if not (scores := [score for score in scores if score.weight]):
        advice = "No row is left to score. Use other folds, or a model that predicts for new groups, such as mixed."
        raise LinealError(" ".join([*lost, advice]))
    notices += [*lost, "Those rows are left out of every model's error."] * bool(lost)
    notices += ["Only one fold was scored, so there are no standard errors."] * (len(scores) == 1)
    return scores


def _ways_back(entrants: Sequence[Entrant], backs: Sequence[InverseTransform], scorer: Scorer) -> list[str]:
    ways: dict[str, list[str]] = {}
    for each, back in zip(entrants, backs, strict=True):
        if back != InverseTransform():
            smeared = "Duan's smearing, from each fold's training residuals"
            how = smeared if scorer.smears(each, back) else "the plain inverse"
            ways.setdefault(f"{each.encoding.responses[0]} is taken back by {how}", []).append(each.name)
    return [f"For {listed(names)}, {way}." for way, names in ways.items()]
