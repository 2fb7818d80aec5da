"""A two-dimensional array, dense or sparse, as a source."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.numerics.arrays import Array
from lineal.sources.columns import Column, Kind, as_column, kind_of
from lineal.sources.frames import paired_by_index
from lineal.sources.source import Needs, Run, Table, row_number


def matrix(X: Any, /, names: Sequence[str] | None = None, **columns: Any) -> MatrixTable:
    """A NumPy or SciPy sparse matrix as `data`, without a copy.

    Parameters
    ----------
    X : two-dimensional array or sparse matrix
        The numbers, with a row for each observation.
    names : list of str, optional
        The names of its columns; by default x0, x1 and so on.
    **columns : array
        More columns, such as the response, each with a value per row.

    Examples
    --------
    >>> data = lineal.matrix([[1, 0], [2, 1], [3, 0], [4, 2]], names=["a", "b"], y=[2, 5, 6, 9])
    >>> lineal.ols("y ~ .", data).terms
    ['Intercept', 'a', 'b']
    """
    if hasattr(X, "iloc"):
        paired = paired_by_index({"(X)": X, **columns})[0]
        columns = {name: paired[name] for name in columns}
    else:
        columns = paired_by_index(columns)[0]
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "fiub":
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    X = X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "fiub":
        raise LinealError(f"X must be a matrix of numbers; got {X.dtype} with the shape {X.shape}.")
    place = _default_places(X.shape[1]) if names is None else dict(zip(map(str, names), itertools.count()))
    if len(place) != X.shape[1] or not place.keys().isdisjoint(columns):
        raise LinealError(f"X has {X.shape[1]:,} columns, and each needs a name that no other column has.")
    others = {name: as_column(name, values) for name, values in columns.items()}
    for name, values in others.items():
        if len(values) != X.shape[0]:
            raise LinealError(f"Column {name!r} has {len(values):,} values, but X has {X.shape[0]:,} rows.")
    return MatrixTable(X, place, others)


@functools.lru_cache(maxsize=4)
def _default_places(width: int) -> dict[str, int]:
    return {f"x{j}": j for j in range(width)}


class MatrixTable(Table):
    """`place` gives each name's column of `X`. A sparse `X` is made dense one batch at a time."""

    def __init__(
        self,
        X: Any,
        place: Mapping[str, int],
        others: Mapping[str, Column],
        start: int = 0,
        locate: Callable[[int], str] = row_number,
    ) -> None:
        self.X, self.place_of, self.others = X, place, others
        super().__init__(_Columns(X, place, others), X.shape[0], start, locate)

    @cached_property
    def names(self) -> Collection[str]:
        return {**self.place_of, **self.others}.keys() if self.others else self.place_of.keys()

    def kind(self, name: str) -> Kind:
        return self.kinds_of([name])[name]

    def kinds_of(self, names: Collection[str]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(names, "float32" if self.X.dtype.char in "ef" else "number")
        kinds.update({name: kind_of(self.others[name]) for name in self.others.keys() & kinds.keys()})
        return kinds

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        if self.rows <= run.batch_rows:
            yield self
            return
        for empty in Table({}, self.rows).parts({}, run):
            yield self.slice(empty.start, empty.start + empty.rows)

    def slice(self, start: int, stop: int) -> MatrixTable:
        others = {name: column[start:stop] for name, column in self.others.items()}
        return MatrixTable(self.X[start:stop], self.place_of, others, self.start + start, self.locate)

    def beside(self, columns: Mapping[str, Column]) -> MatrixTable:
        return MatrixTable(self.X, self.place_of, {**self.others, **columns}, self.start, self.locate)

    def stacker(self, names: Sequence[str], numbers: Callable[[str], Any]) -> Callable[[int, int], Array]:
        """A function that gives a range of rows, with a vector per name. `numbers` gives the columns outside X."""
        places = np.fromiter(map(self.place_of.get, names, itertools.repeat(-1)), int, len(names))
        outside = {j: numbers(names[j]) for j in np.flatnonzero(places < 0).tolist()}
        into, taken = _as_slice(np.flatnonzero(places >= 0)), _as_slice(places[places >= 0])

        def stack(start: int, stop: int) -> Array:
            block, rows = np.empty((len(names), stop - start)), self.X[start:stop][:, taken]
            if isinstance(rows, np.ndarray):
                step = max(2**15 // len(names), 128)  # Transposing is quick for a tile that fits in cache.
                for first in range(0, stop - start, step):
                    block[into, first : first + step] = rows[first : first + step].T
            else:
                block[into] = rows.toarray(order="F").T
            for j, column in outside.items():
                block[j] = column[start:stop]
            return block

        return stack


class _Columns(Mapping[str, Column]):
    def __init__(self, X: Any, place: Mapping[str, int], others: Mapping[str, Column]) -> None:
        self.X, self.place, self.others = X, place, others

    def __getitem__(self, name: str) -> Column:
        if name in self.others:
            return self.others[name]
        j = self.place[name]
        return self.X[:, j] if isinstance(self.X, np.ndarray) else self.X[:, [j]].toarray()[:, 0]

    def __contains__(self, name: object) -> bool:
        return name in self.place or name in self.others

    def __iter__(self) -> Iterator[str]:
        yield from self.place
        yield from self.others

    def __len__(self) -> int:
        return len(self.place) + len(self.others)


def _as_slice(indices: np.ndarray) -> Any:
    """Consecutive indices as a slice, which gives a view rather than a copy."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
