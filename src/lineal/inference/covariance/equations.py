"""What a covariance needs to know of a model, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from lineal.inference.coefficients import Coefficients
from lineal.inference.covariance.contrast_df import ContrastDF
from lineal.inference.covariance.satterthwaite import Satterthwaite
from lineal.inference.covariance.scores import Clusters, Score
from lineal.inference.covariance.wild import WildDraws
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import Real
from lineal.rows.rows import Rows
from lineal.rows.stream import RowStream

S = TypeVar("S")

# What an estimate with no standard error rests on, as its notice says.
ONE_ROW = "a row with leverage 1"
ONE_CLUSTER = "a single cluster"


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatingEquations:
    """A fit as the solution of Σ sᵢ(β) = 0, where sᵢ is the score of row i.

    To first order, the error of an outcome's estimates is σB Σ sᵢ, with the bread B and the scale σ. So their
    covariance is the sandwich σ²BMB', and the methods differ only in how they estimate the meat M = Var(Σ sᵢ).

    The scores are standardised: M is near the identity if the model's own assumptions hold, and the classical
    covariance is σ²BB'. That keeps the digits of M, and makes its repairs independent of the columns' units.
    """

    stream: RowStream
    estimates: Sequence[Coefficients]  # One per outcome, without standard errors.
    breads: Sequence[Real]  # One per outcome, with a row per coefficient and a column per standardised score.
    scale: Array  # One per outcome. It is zero for an exact fit.
    scores: Score  # It may run on a worker.
    basis: Array | None = None  # The scores times this are standardised. It is None if they already are.
    extended: bool = False  # Whether `scores` needs rows of double-double numbers.
    n: float
    df_resid: float
    normal_tests: bool = False  # Whether tests use the normal where they would use t with `df_resid`.
    clusters: Clusters
    cluster_scale: float = 1.0  # What CR1 multiplies the meat by, beside G/(G - 1).
    joint: bool = False  # Whether the outcomes' roots are to share columns, and so give their cross-covariances too.

    @property
    def rank(self) -> int:
        return int(self.breads[0].shape[1])

    @property
    def df(self) -> float:
        """The degrees of freedom of tests, for a method that has none of its own."""
        return np.inf if self.normal_tests else self.df_resid

    def reduce(self, summarise: Callable[[Rows], S], merge: Callable[[S, S], S]) -> S:
        """Make one pass over the rows that `scores` takes."""
        return self.stream.reduce(summarise, merge, extended=self.extended)

    def standardised(self, meats: Array) -> Array:
        """Turn sums of the outer products of `scores` into those of the standardised scores."""
        return meats if self.basis is None else self.basis.T @ meats @ self.basis

    def directions(self, outcome: int = 0) -> Array:
        """The bread for the estimates as they are reported, with the intercept at zero and not at the means."""
        return self.estimates[outcome].at_zero(self.breads[outcome])


class CovarianceEstimate(NamedTuple):
    """An estimate of the meat, with what tests that use it need to know."""

    method: str  # In words, for the summary.
    roots: list[Array]  # For each outcome, an R such that RR' is the meat of the standardised scores.
    df: Array | float  # One number, one per coefficient, or a row of those per outcome.
    unknown: Array | None = None  # Its columns span the directions in which the rows cannot tell the error.
    cause: str = ""  # What the estimates in those directions rest on.
    wild: list[WildDraws] | None = None
    satterthwaite: Satterthwaite | None = None
    contrast_dfs: list[ContrastDF] | None = None  # One per outcome.

    def df_of(self, outcome: int) -> Array | float:
        return self.df[outcome] if isinstance(self.df, np.ndarray) and self.df.ndim == 2 else self.df


def span(products: Array) -> Array | None:
    """Columns that span the vectors, none much longer than 1, whose outer products sum to `products`."""
    if not products.any():
        return None
    values, vectors = np.linalg.eigh(products)
    present = values > 1e-10
    if not present.any():
        return None
    return vectors[:, present] * np.sqrt(values[present])
