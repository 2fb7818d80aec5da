"""The traits by which the shared code knows a model, so that it never asks which model a fit is."""

from __future__ import annotations

import typing
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from lineal.fit.assumptions import Assumptions, Check
from lineal.fit.prediction import Columns
from lineal.formula.encoding import Encoding
from lineal.rows.new_rows import NewRows
from lineal.sources.opening import Data
from lineal.sources.source import Source

if typing.TYPE_CHECKING:
    from lineal.report.view import Plot


class Traits:
    """What a model estimates, assumes and shows. Each default suits a plain model of the mean."""

    model: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str] = ""  # The method in a sentence, for a reader of the report.
    takes: ClassVar[frozenset[str]] = frozenset()  # The parts that a formula may have; see `require_suitable`.

    _interval_name: ClassVar[str] = "confidence"  # What its intervals for a coefficient or a mean are called.
    _has_leverage: ClassVar[bool] = False  # Whether `augment` gives `leverage` and `cooks_d`.
    _reports_term_tests: ClassVar[bool] = True  # Whether the report shows `anova`, if the fit can give it.

    @property
    def quantiles(self) -> list[float]:
        """The quantiles of the response that it estimates, in rising order. A model of the mean has none."""
        return []

    @classmethod
    def _is_implied_by(cls, formula: str, options: Collection[str]) -> bool:
        """Whether the command, given no `--model`, should choose this one for a formula and options of these names."""
        return False

    @classmethod
    def _batched(cls, encoding: Encoding, options: Any) -> Any:
        """The class that solves many groups or windows at once; None if each must be fitted alone."""
        return None

    @property
    def for_population(self) -> bool:
        """Whether it is a multilevel fit that leaves out its groups' effects."""
        return False

    @property
    def _is_conditional(self) -> bool:
        """Whether it predicts from other rows' responses too, so that its residuals overstate a new row's noise."""
        return False

    def _population(self) -> Self:
        """The fit for the average group, which is the fit itself unless it has random effects."""
        return self

    @property
    def _allows_for(self) -> Mapping[str, str]:
        """The findings of `check` that do it no harm, each with the words that say so: "The ridge model allows"."""
        return {}

    def _model_allows(self, *checks: str) -> dict[str, str]:
        """The entries of `_allows_for` for what the model itself does not assume."""
        return dict.fromkeys(checks, f"The {self.model} model allows")

    @property
    def _assumptions(self) -> Assumptions:
        """Which of the usual checks apply to it, and what advice suits it."""
        return Assumptions()

    def _own_checks(self, source: Source) -> list[Check]:
        """The checks that follow those of every model. One with the name of a usual check takes its place."""
        return []

    def _plots(self) -> list[Plot]:
        """The plots that come before those of every model, the default first. With none, the report package chooses.

        An override imports its model's `plots` module when it is called, so that matplotlib is loaded only for a plot.
        """
        return []

    def _plotted_figures(self, new: NewRows) -> Columns:
        """What its own plots need of each row, besides the fitted value, the residual and the influence."""
        return {}

    def _saved_rows(self) -> Data:
        """The rows that the model itself holds, so that it can be plotted once loaded; None if it holds none."""
        return None

    def _table_rows(self) -> dict[str, float | None]:
        """The rows that it adds to `lineal.table` beneath the coefficients, by their labels."""
        return {}

    @property
    def _residual_parts(self) -> set[tuple[str, ...]]:
        """What its residuals' covariance has beyond one variance. Those of a special case of it are a subset."""
        return set()

    def _for_f_tests(self) -> Self:
        """This fit, or a refit of it, whose covariance gives F tests their stated size."""
        return self

    def _restricted_ratio(self, smaller: Any) -> tuple[float, float | None] | None:
        """Its REML likelihood ratio to a fit with fewer random terms, and any exact p-value; None if it has none."""
        return None

    @property
    def _is_extended(self) -> bool:
        """Whether rows must be read as double-double numbers."""
        return False

    @property
    def _rows_together(self) -> int:
        """How many rows to predict at a time, for a model that gains from many; 0 leaves it to the source."""
        return 0
