"""A model, a formula and options: all that is needed to fit again, to other rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from lineal.formula.syntax import Name
from lineal.options import Common
from lineal.rows.design import Design, Request
from lineal.rows.request import request_of, run_of
from lineal.sources.source import Run, Source

if TYPE_CHECKING:
    from lineal.fit.base import Fit


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model before it has seen any rows. Every fit, even a loaded one, gives its own as `_spec`.

    The formula and options are spelled as `bind` returns them. Fits by group and by window have subclasses of this.
    """

    model_class: type[Fit]
    formula: str
    options: Common
    also: tuple[str, ...] = ()  # Columns that a row must have, though the model does not read them. '.' skips them.
    for_population: bool = False  # Whether the fit predicts without its groups' effects.

    @property
    def request(self) -> Request:
        return request_of(self.formula, self.options, self.also)

    def fit(self, source: Source, run: Run | None = None) -> Fit:
        """Fit the model to the source. What the formula learns and what the options leave to tuning come from it alone.

        `run` says how to read the source; by default, as the options do.
        """
        design = Design(self.request, source, run or run_of(self.options))
        fit = self.model_class.of(design, self.options)
        return fit._population() if self.for_population else fit

    def without_inference(self) -> Self:
        """A model that predicts the same, but spends nothing on standard errors."""
        lean = replace(self, options=self.options.without_inference())
        still_named = lean._named_columns()
        return lean.requiring(*(name for name in self._named_columns() if name not in still_named))

    def requiring(self, *columns: str) -> Self:
        """This model for the rows that have these columns too."""
        return replace(self, also=tuple(dict.fromkeys([*self.also, *columns])))

    def _named_columns(self) -> list[str]:
        """The columns that the options name, which '.' must go on skipping when such an option is dropped."""
        return [node.name for node in self.request.option_nodes() if isinstance(node, Name)]
