"""The options that choose a covariance, which a model's own options inherit."""

from __future__ import annotations

import typing
from dataclasses import dataclass, replace
from typing import Self

from lineal.errors import LinealError
from lineal.inference.covariance.bootstrap import DRAWS
from lineal.inference.covariance.table import COVARIANCES, CovarianceMethod, CovarianceName
from lineal.options import Common, Groups, PerRow, alternatives, option


@dataclass(frozen=True, kw_only=True)
class CovarianceOptions(Common):
    """A model that offers other methods declares `cov` again. One with another default overrides `covariance`."""

    cov: CovarianceName | None = option(None, "the kind of standard errors; by default, what suits the options")
    cluster: Groups | None = option(None, "one or two columns within whose groups errors correlate", reads="groups")
    lags: int | None = option(None, "for HAC, use Newey-West errors with so many lags", within="[0, inf)")
    draws: int | None = option(None, f"for the bootstraps, how many; by default {DRAWS}", within="[2, 1000000]")

    @property
    def covariance(self) -> str:
        """The name in `COVARIANCES` of the method that these options ask for."""
        return self.cov or ("classical" if self.cluster is None else "clustered")

    @property
    def covariance_method(self) -> CovarianceMethod:
        return COVARIANCES[self.covariance]

    @property
    def allows_correlation(self) -> bool:
        """Whether the standard errors stay valid where the rows' errors are correlated."""
        return self.cluster is not None or self.covariance in ("HAC", "NW", "survey")

    def check(self) -> None:
        cov, method = self.covariance, self.covariance_method
        if self.cluster is None and 0 not in method.groupings:
            raise LinealError(f"cov={cov!r} needs cluster=. For independent rows, use cov={self._offered(0)}.")
        if self.cluster is not None and method.groupings == (0,):
            raise LinealError(f"cov={cov!r} takes no clusters. With cluster=, use {self._offered(1)}.")
        for name, declared in self.declared().items():
            users = [other for other, entry in COVARIANCES.items() if name in entry.options and other != "NW"]
            if name in Common.declared():
                continue
            if users and name not in method.options and declared.default is None and getattr(self, name) is not None:
                given = repr(self.cov) if self.cov else "not given"
                raise LinealError(f"{name} is for cov={_either(users)}, and cov is {given}.")
        if "time" in method.options and self.counts is not None and self.time is None:
            raise LinealError(f"cov={cov!r} with counts needs time=, because counted rows have no order.")

    def check_groupings(self, count: int) -> None:
        """Refuse more groupings than the method takes. Their number is known once `cluster` has been read."""
        if count > max(self.covariance_method.groupings):
            cov = self.covariance
            raise LinealError(f"cov={cov!r} takes one grouping in cluster=. For two, use cov={self._offered(2)}.")

    def without_inference(self) -> Self:
        return replace(self, cov=None, cluster=None, lags=None, draws=self.declared()["draws"].default)

    def _offered(self, groupings: int) -> str:
        """The model's choices of `cov` that take so many groupings, in words. Those outside the table take any."""
        names = [name for kind in alternatives(self.declared()["cov"].hint) for name in typing.get_args(kind)]
        return _either([name for name in names if name not in COVARIANCES or groupings in COVARIANCES[name].groupings])


@dataclass(frozen=True, kw_only=True)
class SurveyOptions(CovarianceOptions):
    """For a model that also takes a survey's design. The rows' `weights` are then the sampling weights."""

    sampling_weights: PerRow | None = option(None, "for a survey, how many each row represents", reads="numbers")
    strata: Groups | None = option(None, "for a survey, the strata; cluster names its primary units", reads="groups")

    @property
    def is_survey(self) -> bool:
        return self.sampling_weights is not None or self.strata is not None

    @property
    def covariance(self) -> str:
        return "survey" if self.is_survey and self.cov is None else super().covariance

    def check(self) -> None:
        if self.is_survey and self.weights is not None:
            raise LinealError("weights are precisions, which a survey does not take. Give sampling_weights alone.")
        if self.strata is not None and self.cov is not None:
            raise LinealError(f"cov={self.cov!r} would ignore the strata. Leave it out, for the design's own errors.")
        if self.is_survey and self.cov == "classical":
            raise LinealError(
                "Classical errors do not hold with sampling_weights. Leave out cov, for the design's own."
            )
        super().check()

    def without_inference(self) -> Self:
        return replace(super().without_inference(), strata=None)


def _either(names: list[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} or {last}" if others else last
