"""What the rows that are known of a group say of its new rows, and how that would change were θ a little different."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal.formula.levels import UNSEEN
from lineal.models.gls.layers import Layer
from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure
from lineal.models.gls.whitening import given_earlier, whiten
from lineal.numerics.arrays import Array, Codes
from lineal.schema import saved

_STEP = 1e-3


class Conditional(NamedTuple):
    columns: Array  # What is left of X and y, once the groups' effects and residuals have fitted what they can.
    of_effects: Array  # The variance that is left of the effects that a prediction includes.
    noise: Array  # That of the residual, and of any other effects.


@saved("gls.knowledge", "theta layers step")
@dataclass(frozen=True, eq=False)
class EffectsPosterior:
    """The conditional distribution of each random grouping's effects, given some rows and `theta`.

    With a `step`, θ has moved by so many of its standard errors, and the layers have y − Xβ in place of X and y.
    """

    theta: Array
    layers: tuple[Layer, ...]
    step: float = 0.0

    def conditional(
        self, structure: Structure, rows: Observations, known: Observations | None, groupings: Collection[str]
    ) -> Conditional:
        """Given the effects of these `groupings`, and the residuals of any `known` rows."""
        if known is not None and structure.kind:
            columns, noise = given_earlier(structure, self.theta, rows, known)
        else:
            columns, noise = rows.columns, structure.residual_variance(self.theta, rows)
        of_effects = np.zeros(len(columns))
        for name, layer, codes in zip(structure.groupings, self.layers, rows.groups.T[1:], strict=True):
            columns, added = layer.eliminate(columns, codes if name in groupings else np.full(len(codes), UNSEEN))
            if name in groupings:
                of_effects = of_effects + added
            else:
                noise = noise + added
        return Conditional(columns, of_effects, noise)


def posteriors_at(
    structure: Structure,
    points: Sequence[tuple[Array, float]],
    shift: Array,
    rounds: Iterable[Observations],
    sizes: Sequence[int],
) -> tuple[EffectsPosterior, ...]:
    """The posterior at each θ and step of `points`, from one pass over whole groups. `sizes` count the groups."""
    found: list[list[list[tuple[Codes, Layer]]]] = [[] for _ in points]
    for rows in rounds if sizes else ():
        residuals = with_residual(rows, shift)
        for layers, (theta, step) in zip(found, points, strict=True):
            layers.append(whiten(structure, theta, residuals if step else rows).layers)
    return tuple(
        EffectsPosterior(theta, tuple(map(Layer.joined, zip(*layers, strict=True), sizes)), step)
        for layers, (theta, step) in zip(found, points, strict=True)
    )


def nearby(structure: Structure, theta: Array, theta_root: Array) -> Iterator[tuple[Array, float]]:
    """Yield θ after a small step along each of its independent errors, with that step in standard errors.

    Nothing changes to first order in an SD that is estimated as zero, so there the step is a whole one.
    """
    for error in theta_root.T:
        chief = int(np.abs(error).argmax())
        step = 1 / max(abs(float(error[chief])), 1)
        if chief >= structure.parts[1].stop and abs(theta[chief]) < _STEP * abs(step * error[chief]):
            yield theta + step * np.sign(error[chief]) * error, 1.0
        else:
            yield theta + _STEP * step * error, _STEP * step


def with_residual(rows: Observations, shift: Array) -> Observations:
    """The rows with y − Xβ in place of X and y."""
    first = rows.columns.shape[1] - len(shift) - 1
    residual = rows.columns[:, first:] @ np.append(-shift, 1)
    return rows._replace(columns=np.column_stack([rows.columns[:, :first], residual]))
