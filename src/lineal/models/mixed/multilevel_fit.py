"""What every fit of `mixed` says of its groups, whatever the covariance of its residuals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean, listed
from lineal.fit.population import FitWithGroups
from lineal.fit.prediction import Columns, over_rows
from lineal.fit.tables import frame, led
from lineal.formula.levels import Levels, Seen, levels_of, merge_seen, see
from lineal.models.mixed.estimate import MixedOptions, MixedProblem
from lineal.models.mixed.groups import ConditionalModes, GroupEffects
from lineal.models.mixed.levels import group_coefficients_of
from lineal.models.mixed.simulation import draw_effects
from lineal.numerics.arrays import Array
from lineal.options import argument
from lineal.rows.design import require_columns
from lineal.rows.new_rows import NewRows
from lineal.rows.reader import Reader
from lineal.rows.request import run_of
from lineal.rows.rows import Rows
from lineal.runtime import serial
from lineal.runtime.memory import require_memory
from lineal.sources.opening import Data
from lineal.sources.source import Run, Source

if TYPE_CHECKING:
    from lineal.report.view import Plot


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MultilevelFit(FitWithGroups):
    """The tables of groups' effects and the simulation, which `MixedFit` and `CorrelatedMixedFit` share."""

    title = "Multilevel model"
    description = "A group with few rows borrows from the others, so its effects are pulled towards the average."
    takes = frozenset({"random", "residual"})

    options: MixedOptions

    def effects(self) -> pl.DataFrame:
        """Each group's departure from the fixed part, as a conditional mean and SD: a row per group and term.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.effects()["level"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        tables = []
        for group, name, mean, sd in self._conditional_modes:
            table = frame({"level": self.encoding.levels[group].labels, "effect": mean, "sd": sd})
            tables.append(led(led(table, "term", name), "group", group)[["group", "level", "term", "effect", "sd"]])
        return serial.concat(tables)

    def group_coefficients(self, group: str | None = None) -> pl.DataFrame:
        """Each group's own intercept and slopes, with its group-level predictors and the groups that hold it.

        Parameters
        ----------
        group : str, optional
            The grouping. It must be named if the model has several.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.group_coefficients().columns
        ['species', 'Intercept']
        """
        problem = self._problem
        names = [each.name for each in problem.groupings]
        if group is None and len(names) > 1:
            raise LinealError(f"Name the grouping: one of {listed([repr(name) for name in names])}.")
        if group is not None and group not in names:
            raise LinealError(f"The model has no grouping {group!r}. {did_you_mean(str(group), names)}")
        f, beta = names.index(group or names[0]), self.coefficients[0].estimate
        by_group = group_coefficients_of(problem, self.encoding, beta, self._conditional_modes, f)
        return frame({names[f]: self.encoding.levels[names[f]].labels, **by_group})

    def icc(self) -> pl.DataFrame:
        """Each grouping's share of the variance that the fixed terms leave. The shares sum to `glance`'s `icc`.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.icc()["icc"].round(2).item()
        0.86
        """
        names = [each.name for each in self._group_effects]
        sizes = [len(self.encoding.levels[name]) for name in names]
        return frame({"group": names, "n_groups": sizes, "icc": self._icc})

    def simulate(self, data: Data = None, draws: int = 1, seed: int | None = None, conditional: bool = False) -> Any:
        """Responses for each row, with new effects for each group; if `conditional`, known groups keep their own.

        Parameters
        ----------
        data : table or path, optional
            The rows; by default, those given to the fit. A loaded model holds none, so it needs them.
        draws : int, default 1
            How many responses for each row.
        seed : int, optional
            By default, the fit's own.
        conditional : bool, default False
            Whether the fitted groups keep their effects.

        Examples
        --------
        >>> fit = lineal.mixed("body_mass_g ~ sex + (1 | species)", "examples/penguins.csv")
        >>> fit.simulate(draws=2).columns
        ['draw_1', 'draw_2']
        """
        draws = argument("draws", draws, int, "[1, inf)")
        seed = int(argument("seed", self.options.seed if seed is None else seed, int, "[0, inf)"))
        source, run = self._source(data, "simulate"), run_of(self.options)
        reader = self._reader(source, responses=False, weights=True)
        found = _groups_in(source, reader, run)  # Rows of one group share its effects, even if the fit never saw it.
        levels = [found.get(each.name, self.encoding.levels[each.name]) for each in self._group_effects]
        cells = sum(len(groups) * len(each.root) for groups, each in zip(levels, self._group_effects, strict=True))
        require_memory(16 * draws * (cells + (source.rows or 0)), f"Simulating {draws:,} draws", "Use fewer draws.")
        effects = draw_effects([each.root for each in self._group_effects], list(map(len, levels)), draws, [seed])
        if conditional:
            for (name, _, means), groups, drawn in zip(self._group_effects, levels, effects, strict=True):
                fitted = self.encoding.levels[name].labels.to_frame("label").with_row_index("old")
                both = groups.labels.to_frame("label").with_row_index("new").join(fitted, on="label")
                drawn[:, :, both["new"].to_numpy()] = means[:, both["old"].to_numpy()]
        fit, noise, coefficients = self._detached(), self._noise(source, draws, seed), self.coefficients[0]

        def compute(new: NewRows) -> Columns:
            rows = new.rows
            mean = np.where(coefficients.can_predict(rows.X, fit.encoding), coefficients.predict(rows.X), np.nan)
            mean = mean if rows.offset is None else mean + rows.offset
            return {f"draw_{k}": y for k, y in enumerate(mean + fit._group_part(rows, effects) + noise(new), 1)}

        reader = replace(reader, levels=found)
        parts = over_rows(source, reader, self.tally, compute, run, extended=coefficients.is_extended, status=False)
        return source.answer(serial.concat([results for _, results in parts]))

    def _plots(self) -> list[Plot]:
        from lineal.report.estimates import EFFECTS

        return [EFFECTS, *super()._plots()]

    @property
    def _icc(self) -> Array:
        """A grouping's variance is the mean over the rows of z'Gz (Johnson 2014), which in its basis is tr G."""
        random = np.array([np.square(each.root).sum() for each in self._group_effects])
        return np.asarray(random / (random.sum() + self.estimate.residual_variance))

    # What each kind of fit supplies.

    @property
    def _conditional_modes(self) -> list[ConditionalModes]:
        raise NotImplementedError

    @property
    def _group_effects(self) -> list[GroupEffects]:
        raise NotImplementedError

    @property
    def _problem(self) -> MixedProblem:
        """The sums by group, which tell the fixed columns that describe the groups."""
        raise NotImplementedError

    def _group_part(self, rows: Rows, effects: Sequence[Array]) -> Array:
        """Zb, for each grouping's `effects` as draws × width × groups."""
        raise NotImplementedError

    def _noise(self, source: Source, draws: int, seed: int) -> Callable[[NewRows], Array]:
        """A function that gives the simulated residuals of any batch of the source, as draws × rows."""
        raise NotImplementedError


def _groups_in(source: Source, reader: Reader, run: Run) -> dict[str, Levels]:
    """The groups that the source has. A grouping that is also a fixed factor keeps the fit's levels."""
    require_columns(reader.needs, source)
    factors = {node.text for node in reader.encoding.factors}
    nodes = [node for node in reader.groups if node.text not in factors]
    reader = replace(reader, numbers={})
    seen: list[list[Seen]] = []
    for part in source.parts(reader.needs, run):
        for raw in reader.raw(part, run.batch_rows):
            raw, tally = reader.complete(raw, part)
            if tally.used:
                seen.append([see(reader.batch(raw, part).key(node)) for node in nodes])
    return {
        node.text: levels_of(functools.reduce(merge_seen, each))
        for node, *each in zip(nodes, *seen, strict=True)
        if each
    }
