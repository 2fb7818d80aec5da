"""`fit.score`: how well a fit, as it stands, predicts some rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed, warn_of
from lineal.fit.adjusted import Adjuster
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.tables import frame, stacked
from lineal.grouped.many import ManyFits
from lineal.inference.held_out import Ranking
from lineal.numerics.arrays import Array
from lineal.options import argument
from lineal.selection.options import HeldOutLoss
from lineal.sources.source import Source, Table


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over the rows that have a response and a prediction, for each outcome and member."""

    totals: Array  # Of the counts, the weights, and the weighted squared errors, absolute errors and losses.
    mean: Array  # Of the responses.
    squares: Array  # About that mean.
    rankings: dict[int, Ranking]  # By member, where the predictions are chances.
    unpredicted: Counter[str]  # By status.

    def merge(self, later: Sums) -> Sums:
        weight, gap = self.totals[1] + later.totals[1], later.mean - self.mean
        share = later.totals[1] / np.where(weight > 0, weight, 1)
        squares = self.squares + later.squares + gap**2 * share * self.totals[1]
        rankings = self.rankings | later.rankings
        rankings |= {k: each.merge(later.rankings[k]) for k, each in self.rankings.items() if k in later.rankings}
        totals, unpredicted = self.totals + later.totals, self.unpredicted + later.unpredicted
        return Sums(totals, self.mean + gap * share, squares, rankings, unpredicted)


def score(fit: Fit, source: Source, scale: str) -> pl.DataFrame:
    argument("scale", scale, Literal["response", "original"])
    adjuster = Adjuster.of(fit, source, None, 0.95, scale, responses=True)
    losses = _own_losses(fit, adjuster)
    size = len(fit) if isinstance(fit, ManyFits) else 1
    sums = adjuster.model.reduce(source, lambda part: _sums(adjuster, losses, size, part), Sums.merge)
    why = listed(sorted(sums.unpredicted), most=3)
    if not sums.totals[0].any():
        raise LinealError(f"No row has both a response and a prediction{f': {why}' if why else ''}.")
    if sums.unpredicted:
        warn_of([f"The score leaves out {counted(sums.unpredicted.total(), 'row')} without a prediction: {why}."])
    members = np.flatnonzero(sums.totals[0].any(axis=0))
    tables = []
    for k, loss in enumerate(losses):
        n, weight, squared, absolute, own = sums.totals[:, k, members]
        weight, squares = (np.where(each > 0, each, np.nan) for each in (weight, sums.squares[k, members]))
        table = {"n": n.astype(int), "rmse": np.sqrt(squared / weight), "mae": absolute / weight}
        table["r2"] = 1 - squared / squares
        if loss.metric != "squared":
            table["deviance" if loss.family else "quantile_loss"] = own / weight
        if loss.ranks:
            table["auc"] = np.array([sums.rankings[member].auc for member in members.tolist()])
        tables.append(table)
    example = fit._example
    outcome, labels = getattr(example, "outcome", "response"), getattr(example, "labels", example.encoding.responses)
    scores = stacked(tables, outcome, labels) if len(tables) > 1 else frame(tables[0])
    if not isinstance(fit, ManyFits):
        return scores
    owners = np.tile(members, len(tables))
    return fit._led([(owners, scores), (owners[:0], scores.clear())])


def _own_losses(fit: Fit, adjuster: Adjuster) -> list[HeldOutLoss]:
    """For each outcome, the loss that the model aims at. A deviance belongs to the scale of its family."""
    if fit.quantiles:
        taus = getattr(fit._example, "labels", ()) if len(fit.quantiles) > 1 else fit.quantiles  # In the order given.
        return [HeldOutLoss("quantile", float(tau)) for tau in taus]
    family = None if adjuster.smearing else family_of(fit._example)
    return [HeldOutLoss("deviance" if family else "squared", family=family)] * len(adjuster.model.suffixes)


def _sums(adjuster: Adjuster, losses: list[HeldOutLoss], size: int, part: Table) -> Sums:
    model = adjuster.model
    observed, predicted, members = model.observed(part), adjuster(part), model.members(part)
    totals, (mean, squares) = np.zeros((5, len(losses), size)), np.zeros((2, len(losses), size))
    rankings, lost = {}, np.zeros(part.rows, dtype=bool)
    for k, (loss, prediction) in enumerate(zip(losses, model.values(predicted), strict=True)):
        y = observed.response(k)
        y = adjuster.inverses[k % len(adjuster.inverses)](y) if adjuster.inverses else y
        is_known = ~np.isnan(y) & (observed.weights > 0)
        if loss.family and (wrong := is_known & ~loss.family.allows(y)).any():
            row, family = int(wrong.argmax()), loss.family
            raise LinealError(f"The response is {y[row]:g} in {part.place(row)}, but it must be {family.rule}.")
        kept = is_known & ~np.isnan(prediction)
        lost |= is_known & ~kept
        y, prediction, weights, owners = y[kept], prediction[kept], observed.weights[kept], members[kept]
        terms = [1.0, np.square(y - prediction), np.abs(y - prediction), loss(y, prediction[None])[0]]
        totals[0, k] = np.bincount(owners, observed.counts[kept], size)
        totals[1:, k] = [np.bincount(owners, weights * each, size) for each in terms]
        mean[k] = np.bincount(owners, weights * y, size) / np.where(totals[1, k] > 0, totals[1, k], 1)
        squares[k] = np.bincount(owners, weights * np.square(y - mean[k, owners]), size)
        if loss.ranks and len(owners):
            order = np.argsort(owners, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
                rankings[int(owners[rows[0]])] = Ranking.of(y[rows], prediction[rows], weights[rows])
    return Sums(totals, mean, squares, rankings, Counter(predicted["status"][np.flatnonzero(lost)]))
