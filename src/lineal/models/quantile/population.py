"""The solver under its earlier name."""

from typing import Any

from lineal.models.quantile.points import Points
from lineal.models.quantile.solver import QuantileSolver, Task, survey

__all__ = ["Population", "Task", "survey"]


class Population(QuantileSolver):
    design: Any = property(lambda self: self.rows.design)
    reduce: Any = property(lambda self: self.rows.reduce)

    @property
    def points_of(self) -> Any:
        transform = self.coordinates.transform
        return lambda rows: Points.of(rows if "<norms>" in rows.numbers else transform(rows))
