"""What a mean in original units needs to know of the residuals (Duan, 1983)."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lineal.errors import LinealError, warn_of
from lineal.fit.by_part import ByPart
from lineal.formula.scales import InverseTransform, original_scale
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Array, Codes, Mask
from lineal.schema import saved
from lineal.sources.source import Source, Table

if TYPE_CHECKING:
    from lineal.fit.base import Fit


@saved("smearing", "terms")
@dataclass(frozen=True, eq=False)
class Smearing:
    """The means of `smearing_terms`, and then the variance that estimating them adds to the logarithm of a mean.

    `terms` has axes for the members, the outcomes, known and new groups, and those three numbers.
    """

    terms: Array

    def of_member(self, member: int) -> Smearing | None:
        """That of one group or window as a fit of its own, if it is known."""
        return None if np.isnan(self.terms[member]).all() else Smearing(self.terms[member : member + 1])

    def of_rows(self, outcome: int, members: Codes, in_new_group: Mask) -> Array:
        terms: Array = self.terms[members, outcome, in_new_group.astype(int)].T
        return terms


def inverses_of(fit: Fit) -> list[InverseTransform]:
    """For each response, the transform that leads to its original units."""
    return [original_scale(node)[1] for node in fit.encoding.formula.responses]


def is_smeared(fit: Fit) -> bool:
    """Whether it predicts the mean of a curve of the response. A quantile needs only the plain inverse."""
    if all(isinstance(node, Name) for node in fit.encoding.formula.responses):
        return False
    with suppress(LinealError):
        return any(each.curve for each in inverses_of(fit)) and not fit.quantiles
    return False


def learn_smearing(fit: Fit) -> None:
    """Read the fit's rows once more, if it needs smearing and has them. Fitting leaves this until it is wanted."""
    if fit.smearing is None and fit.design is not None and is_smeared(fit) and not fit._is_conditional:
        vars(fit)["smearing"] = fit._smearing_of_rows()


def smearing_of(fit: Fit) -> Smearing:
    """The smearing of the fit's own rows. A model that never saw them all at once takes its residuals as normal."""
    learn_smearing(fit)
    if fit.smearing is not None:
        return fit.smearing
    glance = fit.glance()
    if fit._example is not fit or fit.encoding.formula.random or fit.options.weights or "sigma" not in glance.columns:
        raise LinealError("This model holds no record of its residuals, which scale='original' needs. Use refit().")
    warn_of(["This model holds no record of its residuals, so its means in original units take them as normal."])
    terms = np.zeros((1, len(glance), 2, 3))
    for k, (inverse, sigma) in enumerate(zip(inverses_of(fit), glance["sigma"].to_numpy(), strict=True)):
        terms[0, k] = normal_smearing(inverse, np.full(2, sigma**2)).T
    return Smearing(terms)


def normal_smearing(inverse: InverseTransform, variances: Array) -> Array:
    """The three terms of `Smearing`, as rows, for normal residuals of these variances."""
    variances, zeros = inverse.b**2 * variances, np.zeros(len(variances))
    return np.array([np.exp(variances / 2), zeros, zeros] if inverse.curve == "exp" else [zeros, variances, zeros])


def smearing_over(fit: Fit, source: Source, members: int = 1, inverses: Sequence[InverseTransform] = ()) -> Smearing:
    """The smearing of these rows, from one pass. For a new group, its unknown effect counts as part of the residual."""
    known = ByPart.of(fit, source, responses=True)
    inverses = inverses or inverses_of(fit)
    population = known.for_population()
    views = [known, population] if population else [known]

    def summarise(part: Table) -> Array:
        observed, owners = known.observed(part), known.members(part)
        sums = np.zeros((7, members, len(inverses), len(views)))
        for j, view in enumerate(views):
            for k, (inverse, z) in enumerate(zip(inverses, view.values(view.predicted(part)), strict=True)):
                residual = observed.y[k] - z
                kept = np.isfinite(residual) & (observed.weights > 0)
                e, weights = inverse.b * residual[kept], observed.weights[kept]
                first, second = inverse.smearing_terms(inverse(observed.y[k][kept]), z[kept])
                terms = [1.0, first, second, first**2, e, e**2, weights / observed.counts[kept]]
                sums[:, :, k, j] = [np.bincount(owners[kept], weights * each, members) for each in terms]
        return sums

    weight, *sums = known.reduce(source, summarise, lambda a, b: a + b)
    with np.errstate(invalid="ignore", divide="ignore"):
        first, second, first_squared, mean, square, typical_weight = np.array(sums) / weight
        # The fit's own standard error covers the variance of the mean residual, which leaves this excess.
        excess = np.maximum(first_squared / first**2 - 1 - (square - mean**2), 0) * typical_weight / weight
    is_logarithm = np.array([each.curve == "exp" for each in inverses])[:, None]
    terms = np.stack([first, second, np.where(is_logarithm, excess, 0)], axis=-1)
    return Smearing(terms[:, :, [0, -1]])
