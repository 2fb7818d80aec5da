"""The options of ridge, lasso and elastic net."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lineal.formula.encoding import Encoding
from lineal.formula.per_term import per_column
from lineal.numerics.arrays import Array
from lineal.options import option
from lineal.rows.validation import Validated
from lineal.solvers.families import FamilyOptions


@dataclass(frozen=True, kw_only=True)
class Penalised(FamilyOptions, Validated):
    penalty: float | Sequence[float] | None = option(
        None, "the penalty, or several to choose from; by default, chosen by cross-validation", within="[0, 1e250]"
    )
    standardize: bool = option(True, "apply the penalty to columns of unit variance")
    penalty_factors: Mapping[str, float] | Sequence[float] | None = option(
        None, "multiply a term's penalty: 0 leaves it free, and inf leaves it out", within="[0, inf]"
    )
    positive: bool = option(False, "allow no negative coefficient but the intercept")
    signs: Mapping[str, Literal[-1, 0, 1]] | None = option(None, "the sign that a term must have: 1, -1, or 0 for any")
    n_penalties: int = option(100, "how many penalties to choose from", within="[2, 10000]")
    min_ratio: float | None = option(None, "the smallest of them, as a share of the largest", within="(0, 1)")

    @property
    def given(self) -> Array | None:
        """The penalties that the user gave, largest first."""
        if self.penalty is None:
            return None
        distinct = set(self.penalty) if isinstance(self.penalty, Sequence) else {self.penalty}
        return np.array(sorted(distinct, reverse=True), dtype=float)

    @property
    def is_tuned(self) -> bool:
        return self.given is None or len(self.given) > 1

    @property
    def lasso_share(self) -> float | None:
        """The lasso's share of the penalty. None for ridge, whose penalty is set against RSS rather than its mean."""
        return None

    @property
    def leaves_one_out(self) -> bool:
        return False

    @property
    def scales_response(self) -> bool:
        """Whether ridge's part of a mixed penalty is divided by the response's standard deviation."""
        return False

    def grid(self, largest: float, ratio: float) -> Array:
        """The given penalties, or else a geometric series from `largest`."""
        given = self.given
        return largest * np.geomspace(1, self.min_ratio or ratio, self.n_penalties) if given is None else given

    def factors(self, encoding: Encoding) -> Array:
        return per_column("penalty_factors", self.penalty_factors, 1.0, encoding)

    def required_signs(self, encoding: Encoding) -> Array:
        return per_column("signs", self.signs, self.positive, encoding)


@dataclass(frozen=True, kw_only=True)
class RidgeOptions(Penalised):
    cv: int | None = option(
        None, "how many folds to cross-validate on; by default leave-one-out, or 10 with a family", within="[2, 10000]"
    )

    @property
    def leaves_one_out(self) -> bool:
        return self.cv is None and self.cv_groups is None and self.cv_time is None and not self.cv_ordered


@dataclass(frozen=True, kw_only=True)
class LassoOptions(Penalised):
    lasso_share = 1.0


@dataclass(frozen=True, kw_only=True)
class ElasticNetOptions(Penalised):
    l1_ratio: float = option(0.5, "the lasso's share of the penalty; the rest is ridge's", within="[0, 1]")
    standardize_response: bool = option(True, "with standardize, give the same fit in any units of the response")

    @property
    def lasso_share(self) -> float:
        return self.l1_ratio

    @property
    def scales_response(self) -> bool:
        return self.standardize and self.standardize_response
