"""The models that a comparison fits again, and the one source that they all read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.fit.base import Fit
from lineal.fit.spec import ModelSpec
from lineal.formula.derived import derivation
from lineal.formula.encoding import Encoding
from lineal.formula.syntax import Name, parse, quoted
from lineal.grouped.windows import WindowSpec
from lineal.options import Common
from lineal.rows.deriving import with_derived
from lineal.rows.design import Design, require_columns
from lineal.rows.validation import Validated
from lineal.sources.columns import Column, as_series
from lineal.sources.combined import Attached
from lineal.sources.matrices import MatrixTable
from lineal.sources.source import Run, Source

_UNSHOWN = ("threads", "progress", "functions")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of the models in a comparison. It holds no rows."""

    name: str
    spec: ModelSpec
    encoding: Encoding  # That of the fit that was given.
    quantiles: list[float]  # Those that it predicts; none if it predicts the mean.
    columns: Mapping[str, str]  # From each name that it reads to that column's name in the pool.
    folded: ModelSpec | None = None  # The model as it is tuned on folds of the comparison's kind.

    @staticmethod
    def of(name: str, fit: Fit, arrays: Mapping[str, str]) -> Candidate:
        spec = fit._spec
        if isinstance(spec, WindowSpec):
            raise LinealError(f"{name} is a fit by windows. Compare the plain fit, with folds by cv_time.")
        columns = {column: arrays.get(column, column) for column in columns_of(fit)}
        return Candidate(name, spec, fit.encoding, fit.quantiles, columns)

    @property
    def options(self) -> Common:
        return self.spec.options

    @property
    def settings(self) -> str:
        """The options that were given, which tell apart two fits of one formula."""
        declared = [each for each in self.options.declared().values() if each.name not in _UNSHOWN]
        given = [(each, getattr(self.options, each.name)) for each in declared]
        return ", ".join(f"{each.name}={value!s:.40}" for each, value in given if value != each.default)

    def design(self, source: Source, run: Run) -> Design:
        return Design(self.spec.request, source, run)

    def inheriting(self, outer: Validated, pooled: Mapping[str, str]) -> Candidate:
        """This model, tuned on folds by the comparison's groups or time, unless it has such folds of its own.

        Random folds would tune it to predict rows like those it has seen, and the comparison scores it on others.
        `pooled` has the pool's name for each column that `outer` reads.
        """
        if not isinstance(self.options, Validated) or fold_rule(self.options) or not (rule := fold_rule(outer)):
            return self
        added = {}
        for name, text in rule.items():
            if isinstance(text, str) and isinstance(node := parse(text), Name):
                # Under its own name, '.' would skip a column that the model may have as a predictor.
                rule[name], added[f"({name})"] = quoted(f"({name})"), pooled[node.name]
            elif isinstance(text, str):
                added |= {each: pooled[each] for each in parse(text).columns if each not in self.columns}
        spec = self.spec.requiring(*added)
        folded = replace(spec, options=replace(self.options, **rule))
        return replace(self, spec=spec, columns={**self.columns, **added}, folded=folded)

    def fit(self, source: Source, run: Run) -> Fit:
        """A fit that serves only to predict."""
        if self.folded is not None:
            with suppress(LinealError):  # Training rows of one group or time can only be dealt at random.
                return _lean_fit(self.folded, source, run)
        return _lean_fit(self.spec, source, run)

    @contextmanager
    def blamed(self, when: str) -> Iterator[None]:
        """Put this model's name, and `when`, in front of any error."""
        try:
            yield
        except LinealError as error:
            raise LinealError(f"{self.name}, {when}: {error}") from None


def fold_rule(options: Common) -> dict[str, Any]:
    """The option, if any, that makes the folds other than random."""
    if not isinstance(options, Validated):
        return {}
    return {name: value for name in ("cv_groups", "cv_time", "cv_ordered") if (value := getattr(options, name))}


def _lean_fit(spec: ModelSpec, source: Source, run: Run) -> Fit:
    """Standard errors are left out, since they can cost more than the fit."""
    spec = spec.without_inference()
    quiet = replace(spec.options, threads=run.threads, progress=False)
    return replace(spec, options=quiet).fit(source, run)._detached()


class Pool:
    """A source, and the arrays that any fit was given beside it. Equal arrays share a name."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.arrays: dict[str, Column] = {}

    def serve(self, fit: Fit) -> dict[str, str]:
        """Take in a fit's arrays, and derive its lags from all of the pool's rows. Return the pool's name for each."""
        names = self.add(fit.design.source if fit.design else None)
        if fit.encoding.history is None:
            return names
        arrays = {name: self.arrays[key] for name, key in names.items()}
        source = Attached(self.base, arrays) if arrays else self.base
        return names | self.add(with_derived(source, fit.formula, fit._spec.options), derived=True)

    def add(self, source: Source | None, derived: bool = False) -> dict[str, str]:
        """Take in the arrays, or else the `derived` columns, attached to `source`. Return the pool's name for each."""
        names = {}
        for name, values in unwrapped(source)[1].items() if source else ():
            if bool(derivation(name)) != derived:
                continue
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
    """The source without the arrays that are attached to it, and those arrays."""
    arrays: dict[str, Column] = {}
    while isinstance(source, Attached):
        arrays, source = {**source.arrays, **arrays}, source.source
    return source, arrays


def columns_of(fit: Fit) -> list[str]:
    """The columns that a fit reads. Those of '.' come first, so that it keeps its meaning and its order."""
    return list(dict.fromkeys([*fit.encoding.dot, *fit._kinds]))


def fitted_source(fits: Sequence[Fit]) -> Source:
    """The longest of the fits' sources that has every fit's columns."""
    wanted: set[str] = set()
    sources = []
    for fit in sorted(fits, key=lambda fit: -fit.tally.read):
        source, arrays = unwrapped(fit.require_design("compare()").source)
        wanted |= set(columns_of(fit)) - set(arrays)
        sources.append(source)
    for source in sources:
        if wanted <= set(source.names):
            return source
    raise LinealError("The fits were made on different tables, and none has all their columns. Pass one as data=.")


def require_readable(candidate: Candidate, pool: Source) -> None:
    """Refuse a model that reads a column, or was given an array, which the pool lacks."""
    for option, declared in candidate.options.declared().items():
        array = f"({option})"
        if declared.reads and candidate.columns.get(array) == array and array not in pool.names:
            raise LinealError(f"Its {option} came as an array, which it no longer holds. Fit it with a column instead.")
    require_columns(candidate.columns.values(), pool)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=True)
    return as_series(one).equals(as_series(other))
