"""A comparison from start to end: the common rows, their folds, and each fold in turn."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lineal.errors import LinealError, counted, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.formula.derived import stored_columns
from lineal.formula.scales import InverseTransform
from lineal.formula.syntax import Name, Node
from lineal.grouped.many import ManyFits
from lineal.numerics.arrays import Codes, Mask
from lineal.rows.deriving import with_derived
from lineal.rows.design import Design, require_columns
from lineal.rows.folds import Folds
from lineal.rows.request import bind, request_of, run_of
from lineal.rows.rows import Rows
from lineal.runtime.forks import require_polars_threads
from lineal.selection.candidates import Candidate, Pool, columns_of, fitted_source, require_readable, unwrapped
from lineal.selection.comparison import Comparison
from lineal.selection.in_time import forward_for_lags, training_rows
from lineal.selection.options import CompareOptions, HeldOutLoss
from lineal.selection.scales import common_scale
from lineal.selection.scoring import Score, Scorer
from lineal.sources.opening import Data, open_source
from lineal.sources.selection import Chosen, selected
from lineal.sources.source import Needs, Run, Source


def cross_validate(fits: Mapping[str, Fit], data: Data, options: CompareOptions) -> Comparison:
    """Fit each model again in each fold, and score all of them on the same held-out rows and the same scale."""
    require_polars_threads()
    if len(fits) < 2:
        raise LinealError("compare() needs two or more fits. To score one, compare it with the fit of y ~ 1.")
    wanted = stored_columns(name for fit in fits.values() for name in columns_of(fit))
    pool = Pool(fitted_source(list(fits.values())) if data is None else open_source(data, wanted))
    candidates = [Candidate.of(name, fit, pool.serve(fit)) for name, fit in fits.items()]
    options = forward_for_lags(options, candidates)
    families = [family_of(fit._example if isinstance(fit, ManyFits) else fit) for fit in fits.values()]
    loss = HeldOutLoss.chosen(options, [each.quantiles for each in candidates], families)
    scale, inverses = common_scale([each.encoding for each in candidates], has_trials=all(families))
    notices = _aims(candidates, loss)
    formula, options, columns = _scoring_formula(scale, candidates, pool, options, notices)
    source = pool.source()
    run = replace(run_of(options), progress=False)

    # Find the rows that every model can use.
    for candidate in candidates:
        with candidate.blamed("on the common data"):
            require_readable(candidate, source)
    request = replace(request_of(formula, options), has_binary_response=loss.ranks)
    common = usable(Design(request, selected(source, columns), run))
    needs: list[Needs] = []
    most_rows = 0
    for candidate, fit in zip(candidates, fits.values(), strict=True):
        with candidate.blamed("on the common data"):
            design = candidate.design(selected(source, candidate.columns), run)
            common &= usable(design)
        if data is None:
            _require_same_data(candidate, fit, design, pool.base, run)
        needs.append({candidate.columns[name]: role for name, role in design.reader.needs.items()})
        most_rows = max(most_rows, design.tally.used)
    notices += _rows_lost(common, most_rows)

    # Deal them into folds, and hold out each fold in turn.
    design = Design(request, selected(source, columns, Chosen(common)), run)
    folds = options.folds(design)
    fold, tested = dealt(design, folds, common)
    tuned = [each.inheriting(options, columns) for each in candidates]
    trains_on = training_rows(design, folds, fold, candidates)
    scorer = Scorer(source, design.reader, columns, loss, run)
    scores = []
    with run_of(options).meter(options.progress, "cross-validation") as show:
        for done, k in enumerate(tested):
            training = Chosen(trains_on(k))
            predictors = []
            for candidate, inverse, its_needs in zip(tuned, inverses, needs, strict=True):
                with candidate.blamed(f"in fold {done + 1} with {counted(len(training), 'training row')}"):
                    predictors.append(scorer.trained(candidate, inverse, its_needs, training))
                show((done + len(predictors) / len(candidates)) / len(tested))
            scores.append(scorer.score(predictors, Chosen(fold == k)))

    unpredicted = functools.reduce(Score.merge, scores).unpredicted
    scores = _scored(scores, candidates, unpredicted, notices)
    if loss.metric == "auc" and not (scores := [each for each in scores if not np.isnan(each.rankings[0].auc)]):
        raise LinealError("No fold holds both an event and a non-event, so there is no AUC. Use fewer folds.")
    auc = np.array([[each.auc for each in score.rankings] for score in scores])
    return Comparison(
        names=list(fits),
        models=[each.spec.model_class.model for each in candidates],
        formulas=[each.spec.formula for each in candidates],
        settings=[each.settings for each in candidates],
        response=scale.name if isinstance(scale, Name) else scale.text,
        metric=str(loss) if options.weights is None else f"{loss} weighted by {options.weights}",
        method=folds.described(len(scores)),
        rows=np.array([score.n for score in scores], dtype=int),
        weights=np.array([score.weight for score in scores]),
        auc=auc if loss.ranks else None,
        errors=1 - auc if loss.metric == "auc" else np.array([score.losses / score.weight for score in scores]),
        unpredicted=[each.total() for each in unpredicted],
        remarks=_transform_remarks(candidates, inverses, scorer),
        notices=notices,
    )


def _rows_lost(common: Mask, most_rows: int) -> list[str]:
    """A notice if some rows are not `common` to all models. `most_rows` is the most that any one model can use."""
    shared = int(common.sum())
    if not shared:
        raise LinealError("No row has the values that every model needs.")
    if shared == len(common):
        return []
    more = f"; one model alone could use {most_rows:,}" if shared < most_rows else ""
    return [f"Compared on the {shared:,} of {counted(len(common), 'row')} that every model can use{more}."]


def _aims(candidates: Sequence[Candidate], loss: HeldOutLoss) -> list[str]:
    """Notices for the models that aim at something other than what the loss rewards."""
    notices = []
    for each in candidates:
        if len(each.quantiles) > 1 and loss.tau not in each.quantiles:
            raise LinealError(f"{each.name} does not fit tau {loss.tau:g}. Give one of its quantiles as tau=.")
        if loss.tau not in (each.quantiles or [0.5]):
            aim = f"the quantile {each.quantiles[0]:g}" if each.quantiles else "the mean"
            notices.append(f"{each.name} predicts {aim}, which is not what the {loss} rewards.")
    return notices


def _scoring_formula(
    scale: Node, candidates: Sequence[Candidate], pool: Pool, options: CompareOptions, notices: list[str]
) -> tuple[str, CompareOptions, dict[str, str]]:
    """The formula, options and columns by which rows are dealt and scored. Weights default to the models'."""

    def given(option: str) -> set[str | None]:
        return {each.columns.get(f"({option})", getattr(each.options, option)) for each in candidates}

    if len(given("counts")) > 1:
        raise LinealError("The fits have different counts, so they describe different rows. Give them all the same.")
    taken = ["counts"]
    sampling = {getattr(each.options, "sampling_weights", None) for each in candidates}
    if options.weights is None and len(given("weights")) == 1:
        taken.append("weights")
    elif options.weights is None:
        notices.append("The fits have different weights, so the errors are unweighted. Pass weights= to weigh them.")
    is_whole = isinstance(scale, Name) or len(candidates[0].encoding.responses) > 1
    formula = f"{scale.text if is_whole else f'I({scale.text})'} ~ 1"
    formula, source, options = bind(formula, pool.base, replace(options, functions=candidates[0].options.functions))
    options = replace(options, **{option: getattr(candidates[0].options, option) for option in taken})
    if options.weights is None and len(sampling) == 1:  # A survey's errors are those of its population.
        options = replace(options, weights=sampling.pop())
    given_arrays = pool.add(source)
    known = {**candidates[0].columns, **given_arrays, **pool.add(with_derived(source, "y ~ 1", options), derived=True)}
    nodes = request_of(formula, options).option_nodes()
    read = [name for node in (scale, *nodes) for name in node.columns]
    require_columns([name for name in read if name not in known], pool.base)
    return formula, options, {name: known.get(name, name) for name in read}


def usable(design: Design) -> Mask:
    """For each row of the source, whether the design keeps it."""

    def summarise(rows: Rows) -> list[tuple[int, NDArray[np.uint8]]]:
        first = int(rows.position[0])
        return [(first, np.packbits(np.bincount(rows.position - first)))]

    pieces = design.reduce(summarise, operator.iadd)
    kept = np.zeros(design.tally.read + 8, dtype=bool)
    for first, bits in pieces:
        kept[first : first + 8 * len(bits)] |= np.unpackbits(bits).view(bool)
    return kept[:-8]


def _require_same_data(candidate: Candidate, fit: Fit, shared: Design, base: Source, run: Run) -> None:
    """Refuse a fit whose rows differ from those on which it is about to be compared."""
    assert fit.design is not None  # `fitted_source` has checked that its rows are there, and unchanged.
    source, columns = fit.design.source, list(shared.reader.needs)
    if unwrapped(source)[0] is base:
        return
    original = candidate.design(selected(source, {name: name for name in candidate.columns}), run)
    if original.reader.needs != shared.reader.needs or original.fingerprint(columns) != shared.fingerprint(columns):
        raise LinealError(
            f"{candidate.name} was fitted to other rows or values than another of the fits. "
            "Pass the table to compare them on as data=."
        )


def dealt(design: Design, folds: Folds, common: Mask) -> tuple[Codes, Sequence[int]]:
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
    scores: Sequence[Score], candidates: Sequence[Candidate], unpredicted: Sequence[Counter[str]], notices: list[str]
) -> list[Score]:
    """The folds in which some row was predicted by all."""
    lost = [
        f"{each.name} could not predict {counted(why.total(), 'held-out row')}: {listed(sorted(why), most=3)}."
        for each, why in zip(candidates, unpredicted, strict=True)
        if why
    ]
    if not (scores := [score for score in scores if score.weight]):
        advice = "No row is left to score. Use other folds, or a model that predicts for new groups, such as mixed."
        raise LinealError(" ".join([*lost, advice]))
    if lost:
        notices += [*lost, "Those rows are left out of every model's error."]
    if len(scores) == 1:
        notices.append("Only one fold was scored, so there are no standard errors.")
    return scores


def _transform_remarks(
    candidates: Sequence[Candidate], inverses: Sequence[InverseTransform], scorer: Scorer
) -> list[str]:
    """A sentence on how each transformed response is brought to the common scale."""
    ways: dict[str, list[str]] = {}
    for each, inverse in zip(candidates, inverses, strict=True):
        if inverse != InverseTransform():
            smeared = "Duan's smearing, from each fold's training residuals"
            how = smeared if scorer.smears(each, inverse) else "the plain inverse"
            ways.setdefault(f"{each.encoding.responses[0]} is taken back by {how}", []).append(each.name)
    return [f"For {listed(names)}, {way}." for way, names in ways.items()]
