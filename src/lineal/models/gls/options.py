"""The options that `gls` and `mixed` share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, Self

from lineal.errors import LinealError
from lineal.options import Common, Groups, PerRow, option


@dataclass(frozen=True, kw_only=True)
class GLSOptions(Common):
    reml: bool = option(True, "restricted maximum likelihood; without it, maximum likelihood")
    df: Literal["satterthwaite", "kenward-roger"] | None = option(
        None, "how tests allow for a small sample; by default Kenward-Roger with few groups, and else Satterthwaite"
    )
    variance_by: Groups | None = option(None, "a column with a residual variance for each level", reads="keys")
    variance_power: PerRow | None = option(None, "the residual SD is a power of this column", reads="numbers")
    cluster: Groups | None = option(None, "a column whose groups give robust standard errors", reads="groups")
    cov: Literal["CR1", "CR2"] | None = option(None, "with cluster, the kind of standard errors; by default CR2")

    @property
    def has_unequal_variances(self) -> bool:
        return self.variance_by is not None or self.variance_power is not None

    def check(self) -> None:
        super().check()
        if self.cov is not None and self.cluster is None:
            raise LinealError(f"cov={self.cov!r} needs cluster=.")
        if self.df == "kenward-roger" and self.cluster is not None:
            raise LinealError(
                "Kenward-Roger tests rest on the model's covariance, which cluster= replaces. Choose one."
            )
        if self.df == "kenward-roger" and not self.reml:
            raise LinealError("Kenward-Roger tests need a REML fit. Use reml=True, or df='satterthwaite'.")

    def without_inference(self) -> Self:
        return replace(self, df="satterthwaite", cluster=None, cov=None)
