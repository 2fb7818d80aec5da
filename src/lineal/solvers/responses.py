"""Reading the response of a generalised model: its trials, its range, and what its values say of the family."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.formula.syntax import Call
from lineal.formula.terms import sides
from lineal.numerics.arrays import Mask
from lineal.numerics.double_double import DoubleDouble
from lineal.numerics.matrix import Matrix
from lineal.rows.design import Design
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream
from lineal.solvers.families import Binomial, Family


class Responses(NamedTuple):
    """A summary of the responses. A binomial one is a share, whose trials are among the weights."""

    n: float  # The rows, each as often as its count.
    weight: float
    total: float  # Weighted.
    low: float
    high: float
    is_count: bool  # Whether every response is a whole number.
    is_rate: bool  # Whether every response times its trials, or its weight, is.
    is_binary: bool  # Whether each row is one yes or no of a binomial model.
    first_wrong: tuple[int, float] | None  # The position and value of the first response outside the family's range.

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def is_whole(self) -> bool:
        return self.is_count or self.is_rate

    def merge(self, later: Responses) -> Responses:
        return Responses(
            self.n + later.n,
            self.weight + later.weight,
            self.total + later.total,
            min(self.low, later.low),
            max(self.high, later.high),
            self.is_count and later.is_count,
            self.is_rate and later.is_rate,
            self.is_binary and later.is_binary,
            self.first_wrong or later.first_wrong,
        )


def with_trials(rows: Rows) -> Rows:
    """Rows of cbind(successes, failures) as rows of one response, the share of successes, weighted by their trials.

    `numbers["trials"]` holds the trials alone. Other rows are returned as they are.
    """
    if rows.responses != 2:
        return rows
    successes, failures = rows.response
    trials = successes + failures
    share = successes / np.where(trials == 0, 1, trials)
    share = np.where(np.minimum(successes, failures) < 0, np.minimum(successes, failures), share)  # Out of range.
    joint = rows.joint
    matrix = Matrix(joint.vectors[1:], np.delete(joint.places, 1), joint.index, joint.width - 1)
    numbers = {**rows.numbers, "trials": trials, "weights": trials if rows.weights is None else trials * rows.weights}
    rows = replace(rows, joint=matrix, responses=1, numbers=numbers, observed=share[None])
    return rows.reweighted(None, share if rows.offset is None else share - rows.offset)


def read_responses(design: Design, family: Family, held: Rows | None = None) -> tuple[RowStream, Responses]:
    """The cached stream of rows with one response each, and their summary. A response out of range is an error.

    A caller that has `held` all the rows, perhaps without their predictors, spares reading them again.
    """
    names = design.encoding.responses
    stream = design if held is None else design.holding(held)
    left = sides(design.encoding.text)[0] if len(names) == 2 else None
    if isinstance(left, Call) and isinstance(family, Binomial):  # It is cbind(), and not a + b.
        stream = stream.flat_map(_rows_with_trials, _with_one_response(design.encoding))
    elif len(names) > 1:
        raise LinealError(
            "A model with a family takes one response, or cbind(successes, failures) with family='binomial'."
        )
    stream = stream.cached()
    found = stream.reduce(lambda rows: _summary(rows, family), Responses.merge)
    if found.first_wrong:
        position, value = found.first_wrong
        place = _place_of(design, position)
        if len(names) == 2:
            raise LinealError(f"{names[0]} and {names[1]} must be 0 or more, but one is {value:g} in {place}.")
        raise LinealError(f"{names[0]} is {value:g} in {place}, but a {family.name} response must be {family.rule}.")
    if not found.weight:
        raise LinealError(f"{names[0]} and {names[-1]} are zero in every row, so there are no trials.")
    if found.low == found.high and found.low in family.bounds:
        raise LinealError(f"The response is {found.low:g} in every row, so a {family.name} model has no estimate.")
    return stream, found


def subset(rows: Rows, kept: Mask) -> Rows:
    """The `kept` rows, with all their digits if they hold double-double numbers."""
    taken, vectors = rows.take(kept), rows.joint.vectors
    return replace(taken, joint=taken.joint.holding(vectors[:, kept])) if isinstance(vectors, DoubleDouble) else taken


def _with_one_response(encoding: Encoding) -> Encoding:
    successes, failures = encoding.formula.responses
    dot = tuple(name for name in encoding.dot if name not in (*successes.columns, *failures.columns))
    return replace(encoding, text=f"I({successes.text}) ~ {sides(encoding.text)[1].text}", dot=dot)


def _rows_with_trials(rows: Rows) -> list[Rows]:
    rows = with_trials(rows)
    is_empty = (rows.numbers["trials"] == 0) & (rows.response[0] == 0)
    return [subset(rows, ~is_empty) if is_empty.any() else rows]


def _summary(rows: Rows, family: Family) -> Responses:
    y, weights = rows.response[0], rows.total_weights
    allowed = family.allows(y)
    wrong = None if allowed.all() else (int(rows.position[allowed.argmin()]), float(y[allowed.argmin()]))
    is_count = is_rate = bool((y == np.rint(y)).all())
    if family.is_discrete and rows.weights is not None:
        successes = y * rows.numbers.get("trials", rows.weights)
        is_rate = bool((np.abs(successes - np.rint(successes)) <= 1e-3 * np.minimum(successes, 1)).all())
    weight, total = (len(y), y.sum()) if weights is None else (weights.sum(), weights @ y)
    is_binary = isinstance(family, Binomial) and "trials" not in rows.numbers and bool((y * y == y).all())
    low, high = float(y.min()), float(y.max())
    return Responses(rows.n, float(weight), float(total), low, high, is_count, is_rate, is_binary, wrong)


def _place_of(design: Design, position: int) -> str:
    """Where the row at this position is, in its source's words."""
    reader = design.reader
    return design.reduce_raw(
        lambda raw, part: (reader.complete(raw, part)[1], part.locate(position) if position in raw.position else ""),
        lambda earlier, later: earlier or later,
    )
