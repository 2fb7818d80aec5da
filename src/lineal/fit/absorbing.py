"""What fits that may absorb factors share: their table of effects, and their predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from lineal.errors import LinealError, counted, listed
from lineal.fit.linear import LinearFit
from lineal.fit.prediction import Columns, Interval
from lineal.fit.tables import frame, led, stacked
from lineal.formula.levels import UNSEEN
from lineal.formula.syntax import Name
from lineal.numerics.arrays import Array
from lineal.numerics.double_double import to_float
from lineal.rows.new_rows import NewRows
from lineal.runtime import serial
from lineal.solvers.absorbed import Absorbed


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AbsorbingFit(LinearFit):
    """Its `estimate` has the fields `solution` and `absorbed`, which is None if the formula absorbs no factor."""

    def effects(self) -> pl.DataFrame:
        """A row per absorbed level. In each `component`, every factor but the first has its first level at zero.

        An effect is on the scale of any link, and is null where it is not finite.

        Examples
        --------
        >>> fit = lineal.ols("body_mass_g ~ flipper_length_mm | species", "examples/penguins.csv")
        >>> fit.effects().columns
        ['group', 'level', 'effect', 'n', 'component']
        """
        if self.estimate.absorbed is None:
            raise LinealError("effects() is for a fit that absorbs factors, as in y ~ x | g.")
        return stacked([self._effects_on(k).to_dict() for k in range(len(self.labels))], self.outcome, self.labels)

    def _effects_on(self, outcome: int) -> pl.DataFrame:
        tables = []
        for node, factor in zip(self.encoding.absorbed, self.estimate.absorbed.effects, strict=True):
            labels = self.encoding.levels[node.text].labels
            component = np.ones(len(labels), dtype=np.int64) if factor.component is None else factor.component + 1
            columns = {"level": labels, "effect": factor.values[:, outcome], "n": factor.rows, "component": component}
            tables.append(led(frame(columns), "group", node.name if isinstance(node, Name) else node.text))
        return serial.concat(tables)

    def _absorbed_remarks(self) -> list[str]:
        """The summary's line on the absorbed factors, if there are any."""
        levels = self.encoding.levels
        each = [f"{node.text} ({counted(len(levels[node.text]), 'level')})" for node in self.encoding.absorbed]
        return [f"absorbed {listed(each)}"] if each else []

    def _fitted(self, new: NewRows) -> list[Array]:
        """Xβ plus the effects of each row's levels; NaN where a level is new or the fit does not determine the sum."""
        absorbed: Absorbed | None = self.estimate.absorbed
        if absorbed is None:
            return super()._fitted(new)
        rows, solution = new.rows, self.estimate.solution
        codes = [rows.groups[node.text] for node in self.encoding.absorbed]
        known = np.ones(len(rows), dtype=bool)
        for node, levels in zip(self.encoding.absorbed, codes, strict=True):
            new.mark(levels == UNSEEN, f"unseen level of {node.text}")
            known &= levels != UNSEEN
        effects = absorbed.fitted(codes)
        estimable = absorbed.is_estimable(rows.X, codes, solution.null_space) & ~np.isnan(effects[:, 0])
        new.mark(known & ~estimable, "not estimable")
        means = (to_float(rows.X @ solution.coef) + effects).T
        if rows.offset is not None:
            means = means + rows.offset
        return list(np.where(known & estimable, means, np.nan))

    def _predict(self, new: NewRows, interval: Interval, level: float) -> Columns:
        if interval is not None and self.encoding.absorbed:
            raise LinealError(
                "Absorbed effects have no standard errors, so this fit has no intervals for predictions. "
                "For those, add the factors as terms with factor(), or use mixed."
            )
        return super()._predict(new, interval, level)
