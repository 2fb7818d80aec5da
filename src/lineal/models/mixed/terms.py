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


def require_independent(R: Array, noise: Array, names: Sequence[str], group: str) -> None:
    """Raise if a random term's columns, whose QR decomposition has this R, depend on each other within `noise`."""
    for j, name in enumerate(names):
        if j >= len(R) or abs(R[j, j]) <= noise[j]:
            reason = f"a linear combination of {listed(names[:j])}" if noise[j] else "always zero"
            raise LinealError(
                f"The variance of {name} by {group} cannot be estimated: {name} is {reason}. "
                "Remove it from the random term."
            )


def count_parameters(terms: Sequence[CovarianceTerm]) -> int:
    return sum(len(term.names) * (len(term.names) + 1) // 2 for term in terms)


def _terms(encoding: Encoding, f: int, grouping: GroupingFactor) -> Iterator[CovarianceTerm]:
    start = 0
    for i in grouping.terms:
        names = encoding.random[i].names
        if not names:
            raise LinealError(f"A random term of {grouping.name} has no columns. Remove it.")
        for correlated in [names] if encoding.formula.random[i].correlated else [[name] for name in names]:
            loadings = grouping.loadings[:, start : start + len(correlated)]
            start += len(correlated)
            span, triangle = np.linalg.qr(loadings)
            # A column is measured by its variation, as its offset does not bear on what it adds to an intercept.
            variation, size = np.linalg.norm(loadings[1:], axis=0), np.abs(loadings[0])
            require_independent(triangle, _COLLINEAR * variation + 1e-15 * size, correlated, grouping.name)
            yield CovarianceTerm(f, tuple(correlated), span, np.linalg.inv(triangle))
