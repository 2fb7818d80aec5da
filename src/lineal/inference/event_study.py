"""The periods of an event study: their table in order, and the test of those before the event."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import setting
from lineal.formula.layout import Block
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Call
from lineal.inference.coefficients import Coefficients
from lineal.inference.wald import Wald
from lineal.numerics.arrays import Codes, Mask
from lineal.sources.columns import as_column


@dataclass(frozen=True)
class EventStudy:
    """A term's periods in the order of time. `columns` are theirs in the design, and `event` counts those before."""

    name: str
    periods: pl.Series
    columns: Codes  # Negative for a reference that has no column.
    is_reference: Mask
    event: int
    width: int

    @staticmethod
    def of(encoding: Encoding, event: Any = None) -> EventStudy:
        blocks = event_terms(encoding)
        if not blocks:
            raise LinealError("An event study needs a term with a reference period, as in i(period, treated, ref=3).")
        block = blocks[0]
        factor = next(each for each in block.variables if each.levels is not None)
        levels, call = factor.levels, factor.node
        assert levels is not None
        assert isinstance(call, Call)
        ref = setting(dict(call.keywords)["ref"])
        references = levels.codes(pl.Series([str(each) for each in (ref if isinstance(ref, list) else [ref])]))
        kind = encoding.kinds.get(call.columns[0])
        periods = levels.values
        if levels.numeric_share == 1 and not periods.dtype.is_integer():
            periods = periods.cast(pl.Float64)
        if periods.dtype == pl.String and kind not in ("date", "timestamp") and not _are_dated(periods):
            raise LinealError(f"The periods of {call.text} must be numbers or dates, since labels have no sure order.")
        order = np.argsort(periods.to_numpy(), kind="stable")
        is_reference = np.isin(order, references)
        first = int(np.flatnonzero(is_reference & (order != _sentinel(references, order)))[-1]) + 1
        if event is not None:
            (code,) = levels.codes(as_column("event", [event]))
            if code == UNSEEN:
                raise LinealError(f"{call.text} has no period {event!r}. {did_you_mean(str(event), levels.labels)}")
            first = int(np.flatnonzero(order == code)[0])
        columns = np.where(order < factor.contrast, -1, block.start + order - factor.contrast)
        name = call.arguments[0].text
        return EventStudy(name, periods.gather(order), columns, is_reference, first, encoding.fixed.width)

    def table(self, coefficients: Coefficients, level: float) -> dict[str, Any]:
        """The columns of `tidy` for each period, with `before` and `reference`."""
        figures = {
            name: np.where(self.is_reference, 0.0 if name == "estimate" else np.nan, values[self.columns])
            for name, values in coefficients.table(level).items()
        }
        before = np.arange(len(self.periods)) < self.event
        return {
            "period": self.periods,
            **figures,
            "before": pl.Series(before),
            "reference": pl.Series(self.is_reference),
        }

    def before(self, wald: Wald) -> dict[str, Any]:
        """The F test that each period before the event differs by nothing from the reference."""
        tested = self.columns[: self.event][~self.is_reference[: self.event]]
        tested = tested[~np.isnan(wald.coefficients.estimate[tested])]
        if not len(tested):
            raise LinealError("No period but the reference comes before the event, so there is nothing to test.")
        contrasts = np.zeros((len(tested), self.width))
        contrasts[np.arange(len(tested)), tested] = 1
        has_error = wald.coefficients.has_error(contrasts)  # A period of one treated cluster has none.
        contrasts = contrasts[has_error] if has_error.any() else contrasts
        hypothesis = f"no effect up to {self.name} {self.periods[self.event - 1]}"
        return {"hypothesis": [hypothesis], **{name: [x] for name, x in wald.joint(contrasts)._asdict().items()}}


def event_terms(encoding: Encoding) -> list[Block]:
    """The terms with a column for each period but a reference: `i(period, ref=)`, alone or times a number.

    So is `treated:factor(period, ref=)` beside absorbed factors.
    """
    found = []
    for block in encoding.fixed.blocks:
        factors = [each for each in block.variables if each.levels is not None]
        if len(factors) != 1 or block.width != block.cells or not isinstance(call := factors[0].node, Call):
            continue
        is_interaction = len(block.variables) > 1 and bool(encoding.absorbed)
        if "ref" in dict(call.keywords) and (call.function == "i" or is_interaction):
            found.append(block)
    return found


def _sentinel(references: Codes, order: Codes) -> int:
    """Of several references, one that is the last period only marks the units that are never treated."""
    return int(order[-1]) if len(references) > 1 else UNSEEN


def _are_dated(labels: pl.Series) -> bool:
    """Whether labels begin with a year, as 2020-03 and 2020Q1 do, so that their order as text is that of time."""
    return len({len(label) for label in labels}) == 1 and all(label[:4].isdigit() for label in labels)
