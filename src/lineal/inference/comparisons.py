"""The weights that turn marginal means into contrasts: pairs, against a control, trends, and the user's own."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.inference.multiplicity import Adjust
from lineal.numerics.arrays import Array
from lineal.sources.columns import as_text

Custom: TypeAlias = Mapping[str, Mapping[Any, float] | Sequence[float]] | None

_MOST_CONTRASTS = 20_000
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


class Weights(NamedTuple):
    """A name and a row of `matrix` for each contrast, with a column for each mean."""

    names: list[str]
    matrix: Array


@dataclass(frozen=True)
class Comparison:
    """Which contrasts are wanted. With none of these, they are all the pairs."""

    against: Any = None
    custom: Custom = None
    trend: bool = False
    interaction: bool = False

    def __post_init__(self) -> None:
        if self.custom is not None and (self.against is not None or self.trend or self.interaction):
            raise LinealError(
                "custom= gives the contrasts in full, so it cannot go with against, trend or interaction."
            )
        if self.trend and self.against is not None and not self.interaction:
            raise LinealError("Give against= or trend=True, not both.")

    def adjustment(self, wanted: Adjust | None) -> Adjust:
        """The `wanted` adjustment, or else the usual one for these contrasts."""
        usual: Adjust
        if self.custom is not None or self.trend or self.interaction:
            usual = "none"
        elif self.against is None:
            usual = "tukey"
        else:
            usual = "dunnett"
        if wanted == "tukey" and usual != "tukey":
            raise LinealError("Tukey's adjustment is for all pairs. adjust='dunnett' serves any contrasts.")
        return wanted or usual

    def weights(self, levels: Mapping[str, pl.Series], sets: int, sign: str) -> Weights:
        """For the cells of these factors, the last varying fastest. `sign` stands between two levels in a name."""
        if self.interaction:
            return self._products(levels, sets, sign)
        if self.trend:
            if len(levels) > 1:
                raise LinealError("A trend is along one factor. Put the others in by=, or add interaction=True.")
            return _trends(*levels.values())
        cells = _Cells(levels)
        if self.custom is not None:
            return cells.custom(self.custom)
        return cells.differences(self.against, sets, sign)

    def notes(self, levels: Mapping[str, pl.Series]) -> list[str]:
        if not self.trend:
            return []
        name = next(name for name in levels if name not in self._controls(levels))
        if _as_numbers(levels[name]) is not None:
            return [f"Trends are orthogonal polynomials in the values of {name}."]
        order = listed(as_text(levels[name]).to_list(), most=12)
        return [f"Trends take the levels of {name} as equally spaced, in the order {order}."]

    def _controls(self, levels: Mapping[str, pl.Series]) -> Mapping[str, Any]:
        """The control of each factor that has one. A bare level is the first factor's."""
        if not isinstance(self.against, Mapping):
            return {} if self.against is None else {next(iter(levels)): self.against}
        if unknown := [name for name in self.against if name not in levels]:
            name = unknown[0]
            raise LinealError(f"against= names {name!r}, which is not compared. {did_you_mean(str(name), levels)}")
        return self.against

    def _products(self, levels: Mapping[str, pl.Series], sets: int, sign: str) -> Weights:
        """Every product of one contrast of each factor. A trend is along the first factor that has no control."""
        if len(levels) < 2:
            raise LinealError("interaction=True needs two or more factors, as in contrasts(['a', 'b'], ...).")
        controls = self._controls(levels)
        along = [name for name in levels if name not in controls][:1] if self.trend else []
        if self.trend and not along:
            raise LinealError("Every factor has a control, so none is left for the trend.")
        parts = [
            _trends(values) if name in along else _Cells({name: values}).differences(controls.get(name), sets, sign)
            for name, values in levels.items()
        ]
        _require_few(sets * math.prod(len(part.names) for part in parts))
        names = [" by ".join(f"({name})" for name in each) for each in itertools.product(*(p.names for p in parts))]
        return Weights(names, functools.reduce(np.kron, [part.matrix for part in parts]))


class _Cells:
    """The combinations of some factors' levels."""

    def __init__(self, levels: Mapping[str, pl.Series]) -> None:
        self.levels = levels
        self.texts = {name: as_text(values).to_list() for name, values in levels.items()}
        self.names = [":".join(each) for each in itertools.product(*self.texts.values())]

    def differences(self, control: Any, sets: int, sign: str) -> Weights:
        """Each cell less the control; without one, each less each later one."""
        count = len(self.names)
        _require_few(sets * (count * (count - 1) // 2 if control is None else count - 1))
        if control is None:
            first, second = np.triu_indices(count, 1)
        else:
            place = self._place(control)
            first, second = np.delete(np.arange(count), place), np.full(count - 1, place)
        matrix = np.zeros((len(first), count))
        matrix[np.arange(len(first)), first] = 1
        matrix[np.arange(len(first)), second] = -1
        return Weights([f"{self.names[i]} {sign} {self.names[j]}" for i, j in zip(first, second, strict=True)], matrix)

    def custom(self, contrasts: Custom) -> Weights:
        if not isinstance(contrasts, Mapping) or not contrasts:
            raise LinealError(f"custom must be such as {{'name': {{'a': 1, 'b': -1}}}}; got {contrasts!r:.60}.")
        matrix = np.zeros((len(contrasts), len(self.names)))
        for row, (name, given) in zip(matrix, contrasts.items(), strict=True):
            if isinstance(given, Mapping):
                pairs = [(self._place(level), weight) for level, weight in given.items()]
            elif np.ndim(given) == 1 and len(given) == len(self.names):
                pairs = list(enumerate(given))
            else:
                raise LinealError(f"The contrast {name!r} needs a weight for each of {listed(self.names)}.")
            for place, weight in pairs:
                if not isinstance(weight, Real) or not math.isfinite(weight):
                    raise LinealError(f"The weights of the contrast {name!r} must be numbers; got {weight!r:.60}.")
                row[place] += float(weight)
            if not row.any():
                raise LinealError(f"The contrast {name!r} has no weight other than zero.")
        return Weights(list(map(str, contrasts)), matrix)

    def _place(self, cell: Any) -> int:
        """A cell is named as in the table, or by its levels in a tuple or a mapping."""
        if isinstance(cell, str) and cell in self.names:
            return self.names.index(cell)
        if isinstance(cell, Mapping):
            parts = [cell.get(name) for name in self.levels]
        else:
            parts = list(cell) if isinstance(cell, tuple | list) else [cell]
        places = [self._level(name, part) for name, part in zip(self.levels, parts, strict=False)]
        if len(parts) != len(self.levels) or None in places:
            raise LinealError(f"{':'.join(self.levels)} has no level {cell!r}. {did_you_mean(str(cell), self.names)}")
        return int(np.ravel_multi_index(np.array(places), [len(each) for each in self.texts.values()]))

    def _level(self, name: str, level: Any) -> int | None:
        pairs = enumerate(zip(self.levels[name].to_list(), self.texts[name], strict=True))
        return next((k for k, (value, text) in pairs if level == value or str(level) in (text, str(value))), None)


def _as_numbers(levels: pl.Series) -> list[Fraction] | None:
    try:
        numbers = list(map(Fraction, levels.to_physical().to_list() if levels.dtype.is_temporal() else as_text(levels)))
    except (ValueError, ZeroDivisionError):
        return None
    return numbers if len(set(numbers)) == len(numbers) else None


def _trends(levels: pl.Series) -> Weights:
    """Orthogonal polynomials: the textbook's whole numbers where levels are equally spaced, else of unit length."""
    scores = np.array(_as_numbers(levels) or list(map(Fraction, range(len(levels)))), dtype=object)
    rows = [scores**0]
    for _ in _DEGREES[: len(levels) - 1]:
        row = rows[-1] * scores
        rows.append(row - sum(earlier * (row @ earlier) / (earlier @ earlier) for earlier in rows[-2:]))
    if len(set(np.diff(np.sort(scores)))) == 1:
        whole = [row * math.lcm(*(each.denominator for each in row)) for row in rows[1:]]
        matrix = np.array([row / math.gcd(*map(int, row)) for row in whole], dtype=float)
    else:
        matrix = np.array(rows[1:], dtype=float)
        matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    return Weights(list(_DEGREES[: len(matrix)]), matrix)


def _require_few(count: int) -> None:
    if count > _MOST_CONTRASTS:
        raise LinealError(f"That makes {count:,} pairs, and {_MOST_CONTRASTS:,} is the most. Choose levels with at=.")
