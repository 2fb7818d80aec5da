"""Predicting for the average group, which every model with random terms offers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Interval
from lineal.lazy import cached_property
from lineal.sources.opening import Data


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitWithGroups(LinearFit):
    """A fit whose predictions include the random effects of known groups, unless it is `for_population`."""

    for_population: bool = False

    def predict(
        self, data: Data = None, interval: Interval = None, level: float = 0.95, population: bool = False, **more: Any
    ) -> Any:
        """With a known group's effects. With `population`, for the average group, and no group columns are needed.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response.
        level : float, default 0.95
            The confidence level of the intervals.
        population : bool, default False
            Whether to leave out the groups' effects.
        **more
            `scale`, as for any fit. With correlated or unequal residuals also `history`, as in `gls`.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> table = fit.predict({"sex": ["male"], "species": ["Gentoo"]}, interval="prediction")
        """
        return super(FitWithGroups, self.population() if population else self).predict(data, interval, level, **more)

    def population(self) -> Self:
        """This fit as it predicts for the average group: `predict` and `augment` leave out the groups' effects.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.population().predict({"sex": ["male"]})["status"].item()
        'ok'
        """
        return self._for_average_group if self.encoding.formula.random and not self.for_population else self

    @cached_property
    def _for_average_group(self) -> Self:
        return replace(self, for_population=True)

    def _population(self) -> Self:
        return self.population()
