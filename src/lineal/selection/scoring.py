"""One fold of a comparison: each model fitted to the training rows, and all scored in one pass over the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.models.mixed.fit import MixedFit
from lineal.numerics.arrays import Array
from lineal.rows.design import rows_of
from lineal.rows.reader import Reader
from lineal.selection.candidates import Entrant
from lineal.selection.options import HeldOutLoss
from lineal.selection.scales import InverseTransform
from lineal.sources.selection import Chosen, narrowed, selected
from lineal.sources.source import Needs, Run, Source, Table

_LARGEST = 1e70  # Squares of the squares of larger errors could overflow.


class Observed(NamedTuple):
    y: Array
    weights: Array  # Times the counts.
    counts: Array


@dataclass(frozen=True, eq=False)
class Referee:
    """Reads the response on the common scale, and what each row counts for."""

    reader: Reader
    columns: Mapping[str, str]

    @property
    def needs(self) -> Needs:
        return {self.columns[name]: role for name, role in self.reader.needs.items()}

    def observed(self, part: Table) -> Observed:
        own = narrowed(part, {name: self.columns[name] for name in self.reader.needs})
        (raw,) = self.reader.raw(own, own.rows)
        rows, ones = rows_of(self.reader, raw, own), np.ones(own.rows)
        return Observed(rows.y[0], *(ones if each is None else each for each in (rows.total_weights, rows.counts)))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit to a fold's training rows, as it predicts on the common scale."""

    entrant: Entrant
    fit: Fit
    needs: Needs  # By the pool's names.
    column: str
    back: InverseTransform
    spread: Array | None = None  # What smearing adds; for a multilevel model, a second row is for new groups.

    def on_own_scale(self, part: Table, fit: Fit | None = None) -> pl.DataFrame:
        columns = {name: old for name, old in self.entrant.columns.items() if old in self.needs}
        answers = (fit or self.fit).predict_batches(narrowed(part, columns))
        return pl.concat(each.select(z=pl.nth(each.columns.index(self.column)), why="status") for _, each in answers)

    def __call__(self, part: Table) -> tuple[Array, pl.Series]:
        answer, spread = self.on_own_scale(part), self.spread
        if spread is not None:
            spread = spread[answer["why"].str.contains("new group of").to_numpy() * (len(spread) - 1)].T
        with np.errstate(over="ignore"):
            prediction = self.back(answer["z"].to_numpy(), spread)
        for row in np.flatnonzero(np.abs(prediction) > _LARGEST)[:1]:
            raise LinealError(
                f"{self.entrant.name} predicts {prediction[row]:g} for {part.place(row)}, which is too large to "
                "score. Leave out that model, or that row."
            )
        return prediction, answer["why"]


@dataclass(frozen=True, eq=False)
class Score:
    """Sums over the held-out rows that every model predicts."""

    n: float
    weight: float
    losses: Array  # Per model.
    unpredicted: tuple[Counter[str], ...]  # Per model: how many rows it could not predict, by status.

    def merge(self, later: Score) -> Score:
        unpredicted = tuple(a + b for a, b in zip(self.unpredicted, later.unpredicted, strict=True))
        return Score(self.n + later.n, self.weight + later.weight, self.losses + later.losses, unpredicted)


@dataclass(frozen=True, eq=False)
class Scorer:
    pool: Source
    referee: Referee
    loss: HeldOutLoss
    run: Run

    def smears(self, entrant: Entrant, back: InverseTransform) -> bool:
        """Squared error rewards the mean, which a curve does not carry over. It does carry over quantiles."""
        return back.curve is not None and self.loss.metric == "squared" and not entrant.taus

    def trained(self, entrant: Entrant, back: InverseTransform, needs: Needs, training: Chosen) -> Predictor:
        fit = entrant.fitted(selected(self.pool, entrant.columns, training), self.run)
        column = f"prediction_{self.loss.tau}" if len(entrant.taus) > 1 else "prediction"
        predictor = Predictor(entrant, fit, needs, column, back)
        return replace(predictor, spread=self._spread(predictor, training)) if self.smears(entrant, back) else predictor

    def score(self, predictors: Sequence[Predictor], held_out: Chosen) -> Score:
        referee, loss = self.referee, self.loss
        nothing = Score(0.0, 0.0, np.zeros(len(predictors)), tuple(Counter() for _ in predictors))

        def summarise(part: Table) -> Score:
            if not part.rows:
                return nothing
            (y, weights, counts), answers = referee.observed(part), [predict(part) for predict in predictors]
            predictions = np.array([prediction for prediction, _ in answers])
            lost = np.isnan(predictions)
            kept = ~lost.any(axis=0)
            reasons = tuple(
                Counter(dict(why.filter(rows).value_counts().rows()) if rows.any() else {})
                for (_, why), rows in zip(answers, lost, strict=True)
            )
            losses = loss(y[kept] - predictions[:, kept]) @ weights[kept]
            return Score(counts[kept].sum(), weights[kept].sum(), losses, reasons)

        rows, needs, run = self._reading(predictors, held_out)
        return rows.reduce(needs, summarise, Score.merge, run)

    def _spread(self, predictor: Predictor, training: Chosen) -> Array:
        """One pass over the training rows. A new group's effect is unknown, so it is part of its rows' residuals."""
        referee, fit = self.referee, predictor.fit
        fits = [fit, fit.population()] if isinstance(fit, MixedFit) else [fit]

        def each_fit(part: Table) -> Iterator[Array]:
            y, weights, _ = referee.observed(part)
            for each in fits:
                z = predictor.on_own_scale(part, each)["z"].to_numpy()
                kept = ~np.isnan(z)
                yield np.append(predictor.back.spread(y[kept], z[kept]) @ weights[kept], weights[kept].sum())

        def summarise(part: Table) -> Array:
            return np.array(list(each_fit(part))) if part.rows else np.zeros((len(fits), 3))

        rows, needs, run = self._reading([predictor], training)
        sums = rows.reduce(needs, summarise, lambda a, b: a + b, run)
        return sums[:, :2] / sums[:, 2:]

    def _reading(self, predictors: Sequence[Predictor], chosen: Chosen) -> tuple[Source, Needs, Run]:
        each = [self.referee.needs, *(predictor.needs for predictor in predictors)]
        labels: Needs = {name: role for own in each for name, role in own.items() if role == "label"}
        needs = {name: labels.get(name, role) for own in each for name, role in own.items()}
        together = max(self.run.batch_rows, *(predictor.fit._rows_together for predictor in predictors))
        return (
            selected(self.pool, {name: name for name in needs}, chosen),
            needs,
            replace(self.run, batch_rows=together),
        )
