"""The covariance matrices to be estimated: one for each set of effects that may be correlated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.lazy import cached_property
from lineal.models.mixed.group_products import GroupingFactor
from lineal.numerics.arrays import Array, Codes
from lineal.schema import saved

MOST_PARAMETERS = 1000
_COLLINEAR = 1e-7


@saved("mixed.term", "grouping names span to_data_units")
@dataclass(frozen=True, eq=False)
class CovarianceTerm:
    """A set of random effects with one covariance matrix.

    They are estimated along `span`, which holds orthonormal columns in their grouping's basis. `to_data_units` turns
    those effects into the effects of the user's columns.
    """

    grouping: int
    names: tuple[str, ...]
    span: Array
    to_data_units: Array

    @cached_property
    def pairs(self) -> tuple[Codes, Codes]:
        """The row and column of each parameter in a lower triangle."""
        rows, columns = np.nonzero(np.tri(len(self.names)))
        return rows, columns


def terms_of(encoding: Encoding, groupings: Sequence[GroupingFactor]) -> tuple[CovarianceTerm, ...]:
    """The formula's terms, in the order of their groupings. `(x || g)` gives a term for each column."""
    terms = tuple(term for f, grouping in enumerate(groupings) for term in _terms(encoding, f, grouping))
    if (count := count_parameters(terms)) > MOST_PARAMETERS:
        raise LinealError(
            f"The random terms have {count:,} variances and covariances, and mixed takes {MOST_PARAMETERS:,} at most. "
            "For a factor f with many levels, write (1 | g/f) in place of (f | g)."
        )
    return terms


def joint_roots(terms: Sequence[CovarianceTerm], roots: Sequence[Array]) -> list[Array]:
    """A root of each grouping's G, in its basis, from the roots of its terms."""
    parts: dict[int, list[Array]] = {}
    for term, root in zip(terms, roots, strict=True):
        parts.setdefault(term.grouping, []).append(term.span @ root)
    return [each[0] if len(each) == 1 else np.concatenate(each, axis=1) for each in parts.values()]


def correlated_sets(encoding: Encoding, term: int) -> list[tuple[int, ...]]:
    """The columns of a random term, in sets that may be correlated: all together, or for `||` each alone."""
    columns = range(encoding.random[term].width)
    return [tuple(columns)] if encoding.formula.random[term].correlated else [(j,) for j in columns]


def boundary_notice(names: Sequence[str], group: str, rank: int) -> str:
    """The sentence for effects whose estimated covariance matrix has less than full rank."""
    if rank == 0:
        return (
            f"The variance of {listed(names)} by {group} is estimated as zero: the groups differ no more than chance "
            "explains."
        )
    how = "a correlation of ±1" if len(names) == 2 else f"a singular covariance matrix, of rank {rank}"
    return f"The effects {listed(names)} by {group} are estimated to have {how}: a simpler random term may fit as well."


def count_parameters(terms: Sequence[CovarianceTerm]) -> int:
    return sum(len(term.names) * (len(term.names) + 1) // 2 for term in terms)


def _terms(encoding: Encoding, f: int, grouping: GroupingFactor) -> Iterator[CovarianceTerm]:
    start = 0
    for i in grouping.terms:
        names = encoding.random[i].names
        if not names:
            raise LinealError(f"A random term of {grouping.name} has no columns. Remove it.")
        for correlated in ([names[j] for j in columns] for columns in correlated_sets(encoding, i)):
            loadings = grouping.loadings[:, start : start + len(correlated)]
            start += len(correlated)
            span, triangle = np.linalg.qr(loadings)
            # A column is measured by its variation, as its offset does not bear on what it adds to an intercept.
            noise = _COLLINEAR * np.linalg.norm(loadings[1:], axis=0) + 1e-15 * np.abs(loadings[0])
            for j, name in enumerate(correlated):
                if j >= len(triangle) or abs(triangle[j, j]) <= noise[j]:
                    reason = f"a linear combination of {listed(correlated[:j])}" if noise[j] else "always zero"
                    raise LinealError(
                        f"The variance of {name} by {grouping.name} cannot be estimated: {name} is {reason}. "
                        "Remove it from the random term."
                    )
            yield CovarianceTerm(f, tuple(correlated), span, np.linalg.inv(triangle))
