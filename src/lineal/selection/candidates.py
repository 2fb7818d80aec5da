"""From fits to recipes that can be fitted again, and the one source that they all read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.fit.base import MODELS, Fit
from lineal.formula.encoding import Encoding
from lineal.grouped.groups import GroupedFit
from lineal.grouped.many import ManyFits
from lineal.models.mixed.estimate import MixedOptions
from lineal.models.mixed.fit import MixedFit
from lineal.models.ols.estimate import OLSOptions
from lineal.models.quantile.estimate import QuantileOptions
from lineal.models.sgd.options import SGDOptions
from lineal.options import Common
from lineal.rows.design import Design, require_columns
from lineal.rows.request import request_of
from lineal.sources.columns import Column, as_series
from lineal.sources.combined import Attached
from lineal.sources.matrices import MatrixTable
from lineal.sources.source import Run, Source

_UNSHOWN = ("threads", "progress", "functions")


@dataclass(frozen=True, eq=False)
class Entrant:
    """A model, a formula and options. It holds no rows. `columns` maps the names that it reads to the pool's."""

    name: str
    model_class: type[Fit]
    encoding: Encoding
    options: Common
    columns: Mapping[str, str]
    for_population: bool

    @staticmethod
    def of(name: str, fit: Fit, arrays: Mapping[str, str]) -> Entrant:
        options = fit.options
        if isinstance(fit, GroupedFit):
            options = replace(next(fit.items())[1].options, by=options.by)
        elif isinstance(fit, ManyFits):
            raise LinealError(f"{name} is a fit by windows. Compare the plain fit, with folds by cv_time.")
        columns = {column: arrays.get(column, column) for column in columns_of(fit)}
        for_population = isinstance(fit, MixedFit) and fit.for_population
        return Entrant(name, MODELS[fit.model], fit.encoding, options, columns, for_population)

    @property
    def taus(self) -> list[float]:
        """The quantiles that it predicts; none if it predicts the mean."""
        if isinstance(options := self.options, QuantileOptions):
            return options.taus
        return [options.tau] if isinstance(options, SGDOptions) and options.loss == "quantile" else []

    @property
    def settings(self) -> str:
        """The options that were given, which tell apart two fits of one formula."""
        declared = [each for each in self.options.declared().values() if each.name not in _UNSHOWN]
        given = [(each, getattr(self.options, each.name)) for each in declared]
        return ", ".join(f"{each.name}={value!s:.40}" for each, value in given if value != each.default)

    def design(self, source: Source, run: Run) -> Design:
        return Design(request_of(self.encoding.text, self.options), source, run)

    def fitted(self, source: Source, run: Run) -> Fit:
        """Whatever the options leave open, and whatever the formula learns, comes from these rows alone."""
        options = replace(self._without_inference(), threads=run.threads, progress=False)
        request = request_of(self.encoding.text, options)
        if options.by is not None:
            return GroupedFit.fitted(self.model_class, request, source, run, options)._portable()
        fit = self.model_class.of(Design(request, source, run), options)._detached()
        return fit.population() if self.for_population and isinstance(fit, MixedFit) else fit

    @contextmanager
    def blamed(self, when: str) -> Iterator[None]:
        try:
            yield
        except LinealError as error:
            raise LinealError(f"{self.name}, {when}: {error}") from None

    def _without_inference(self) -> Common:
        """Standard errors change no prediction, and can cost more than the fit."""
        options = self.options
        if isinstance(options, MixedOptions):
            return replace(options, df="satterthwaite")
        if self.encoding.dot and request_of(self.encoding.text, options).groups:  # '.' would take in the clusters.
            return options
        if isinstance(options, OLSOptions):
            return replace(options, cov=None, cluster=None, lags=None, time=None, draws=None)
        return replace(options, cov=None, cluster=None) if isinstance(options, QuantileOptions) else options


class Pool:
    """A source, and the arrays that any fit was given beside it. Equal arrays share a name."""

    def __init__(self, base: Source) -> None:
        self.base, self.arrays = base, dict[str, Column]()

    def add(self, source: Source | None) -> dict[str, str]:
        """The pool's name for each array that is attached to `source`."""
        names = {}
        for name, values in unwrapped(source)[1].items() if source else ():
            same = (key for key, each in self.arrays.items() if key.startswith(name) and _equal(each, values))
            names[name] = next(same, f"{name} {len(self.arrays) + 1}")
            self.arrays[names[name]] = values
        return names

    def source(self) -> Source:
        if not self.arrays:
            return self.base
        attached = Attached(self.base, self.arrays)
        return self.base.beside(self.arrays) if isinstance(self.base, MatrixTable) else attached


def unwrapped(source: Source) -> tuple[Source, dict[str, Column]]:
    arrays: dict[str, Column] = {}
    while isinstance(source, Attached):
        arrays, source = source.arrays | arrays, source.source
    return source, arrays


def columns_of(fit: Fit) -> list[str]:
    """Those of '.' first, so that it stands for the same columns in the same order."""
    return list(dict.fromkeys([*fit.encoding.dot, *fit._kinds]))


def own_data(fits: Sequence[Fit]) -> Source:
    """Of the fits' sources that have every fit's columns, the longest."""
    wanted, sources = set[str](), []
    for fit in sorted(fits, key=lambda fit: -fit.tally.read):
        source, arrays = unwrapped(fit.require_design("compare()").source)
        wanted |= set(columns_of(fit)) - set(arrays)
        sources.append(source)
    for source in sources:
        if wanted <= set(source.names):
            return source
    raise LinealError("The fits were made on different tables, and none has all their columns. Pass one as data=.")


def require_readable(entrant: Entrant, pool: Source) -> None:
    for option, declared in entrant.options.declared().items():
        if declared.reads and entrant.columns.get(f"({option})") == f"({option})" and f"({option})" not in pool.names:
            raise LinealError(f"Its {option} came as an array, which it no longer holds. Fit it with a column instead.")
    require_columns(entrant.columns.values(), pool)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=True)
    return as_series(one).equals(as_series(other))
