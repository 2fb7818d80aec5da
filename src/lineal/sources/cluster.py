"""Passes on Dask: each worker summarises its own rows, and the summaries merge in a tree.

Functions and summaries travel as pickled bytes. A merge may reuse its arguments' memory, and Dask runs a task again
when a worker is lost; bytes cannot have been spoilt by the first run.
"""

from __future__ import annotations

import functools
import os
import pickle
import zlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import polars as pl

from lineal.errors import LinealError
from lineal.runtime.threads import single_blas_thread
from lineal.sources.columns import Kind, common_kind
from lineal.sources.files import Files, read
from lineal.sources.formats import Format, Need
from lineal.sources.frames import PandasTable
from lineal.sources.metadata import Metadata
from lineal.sources.source import Needs, Run, Source, Table

try:
    import cloudpickle  # type: ignore[import-untyped]
    import dask
    import distributed
except ImportError:
    raise LinealError("Fitting on a cluster needs an extra: pip install 'lineal[dask]'.") from None

S = TypeVar("S")

_FAN_IN = 4
_CONNECT_SECONDS = 10
_GLANCE = 32  # The rows of a partition by which it is known again.


class Unsteady(LinealError):
    """A partition gave other rows than before."""


class Shard(NamedTuple):
    """`rows` is a Dask task or a plain value; `open(rows, run)` gives its parts on a worker."""

    rows: Any
    open: Callable[[Any, Run], Iterator[Table]]


class Distributed(Source):
    """`sent` has the size in bytes of the largest summary of each pass so far."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.sent: list[int] = []
        self.counted: int | None = None

    @property
    def rows(self) -> int | None:  # type: ignore[override]
        """Every pass needs the count, for its rows' positions; and a model that knows it sends a smaller sample."""
        if self.counted is None:
            self._shards(self._likely_needs(), Run())
        return self.counted

    def _likely_needs(self) -> Needs:
        return {}

    @abstractmethod
    def _shards(self, needs: Needs, run: Run) -> Sequence[Shard]: ...

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        level = leaves = self._tasks(needs, lambda parts: functools.reduce(merge, map(summarise, parts)), run)
        merging = _shared(merge)
        while len(level) > 1:
            level = [dask.delayed(_merge)(merging, *level[k : k + _FAN_IN]) for k in range(0, len(level), _FAN_IN)]
        *sizes, result = self._results([*map(dask.delayed(len), leaves), *level], run)
        self.sent.append(max(sizes))
        summary: S = pickle.loads(result)
        return summary

    def fold(self, needs: Needs, step: Callable[[S, Table], S], state: S, run: Run) -> S:
        stepping, now, sizes = _shared(step), _shared(state), []
        for shard in self._shards(needs, run):
            now = dask.delayed(_step)(stepping, now, _shared(shard.open), shard.rows, run.batch_rows)
            sizes.append(dask.delayed(len)(now))
        *sizes, result = self._results([*sizes, now], run)
        self.sent.append(max(sizes))
        state = pickle.loads(result)
        return state

    def map(self, needs: Needs, task: Callable[[Table], S], run: Run) -> Iterator[S]:
        tasks = self._tasks(needs, lambda parts: list(map(task, parts)), run)
        ahead = 2 * max(sum(self.client.nthreads().values()), 1) if self.client else os.cpu_count() or 1
        with run.meter(run.progress):
            for k in range(0, len(tasks), ahead):  # Results wait for the caller, so only a few are made at a time.
                for result in self._results(tasks[k : k + ahead], run, k / len(tasks), len(tasks)):
                    yield from pickle.loads(result)

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        """This brings the rows to the caller, so no pass of a fit uses it."""
        return self.map(needs, lambda part: Table(dict(part.columns), part.rows, part.start), run)

    def _tasks(self, needs: Needs, work: Callable[[Iterator[Table]], Any], run: Run) -> list[Any]:
        shared, shards = _shared(work), self._shards(needs, run)
        return [dask.delayed(_work)(shared, _shared(shard.open), shard.rows, run.batch_rows) for shard in shards]

    def _results(self, tasks: Sequence[Any], run: Run, before: float = 0.0, total: int | None = None) -> list[Any]:
        if self.client is None:
            return list(dask.compute(*tasks))
        futures = self.client.compute(list(tasks))
        try:
            with run.meter(run.progress) as show:
                for done, future in enumerate(distributed.as_completed(futures), 1):
                    if future.status != "finished":
                        future.result()
                    show(before + done / (total or len(tasks)))
            return list(self.client.gather(futures))
        except distributed.KilledWorker:
            raise LinealError(
                "Workers died each time that they ran one task, most likely for lack of memory. Use smaller partitions."
            ) from None
        finally:
            for future in futures:  # This also stops the work after an error or Ctrl-C.
                future.release()


class DaskFrame(Distributed):
    """A Dask DataFrame, on the current client, or without one on Dask's own threads."""

    def __init__(self, frame: Any, wanted: Collection[str]) -> None:
        from dask.dataframe.utils import make_meta, meta_nonempty

        try:
            super().__init__(distributed.get_client())
        except ValueError:
            super().__init__(None)
        self.frame = frame
        self.example = PandasTable(meta_nonempty(make_meta(frame)))  # Made-up rows with the frame's types.
        self.labels = {str(label): label for label in frame.columns}
        self.surveys: dict[frozenset[str], list[Shard]] = {}
        self.wanted, self.persisted = wanted, False
        self.metadata = Metadata(index_names=self.example.metadata.index_names)
        self.kinds: dict[str, Kind] = {}

    @property
    def names(self) -> Collection[str]:
        return self.example.names

    def kind(self, name: str) -> Kind:
        if name not in self.kinds:
            column = self.example.columns[name]
            if isinstance(column, pl.Series) and column.dtype == pl.Datetime:
                tasks = [dask.delayed(_kind_in)(each, name) for each in self._partitions([name])]
                self.kinds[name] = common_kind(name, self._results(tasks, Run(progress=False)))
            else:
                self.kinds[name] = self.example.kind(name)
        return self.kinds[name]

    def _partitions(self, names: Sequence[str]) -> Any:
        """The partitions with these columns. The levels of the index come with any column."""
        labels = [self.labels[name] for name in names if name in self.labels]
        return self.frame[labels or list(self.labels.values())[:1]].to_delayed()

    def reduce(self, needs: Needs, summarise: Callable[[Table], S], merge: Callable[[S, S], S], run: Run) -> S:
        try:
            return super().reduce(needs, summarise, merge, run)
        except Unsteady:
            if self.sent or self.persisted:
                raise
        # A shuffle or a join orders its rows anew each time. No pass has seen them yet, so fix one order.
        self.frame, self.surveys, self.persisted = self.frame.persist(), {}, True
        return super().reduce(needs, summarise, merge, run)

    def _likely_needs(self) -> Needs:
        return {name: "label" for name in self.wanted if name in self.labels}

    def _shards(self, needs: Needs, run: Run) -> Sequence[Shard]:
        """Dask may cut a frame otherwise for other columns, so each choice of columns is counted once."""
        key, names = frozenset(needs), sorted(needs)
        if key not in self.surveys:
            partitions = self._partitions(names)
            marks = self._results([dask.delayed(_mark)(each) for each in partitions], run)
            starts = list(accumulate((rows for rows, _ in marks), initial=0))
            self.counted = starts.pop()
            self.surveys[key] = [
                Shard(each, functools.partial(_open_partition, names, start, mark))
                for each, start, mark in zip(partitions, starts, marks, strict=True)
            ]
        return self.surveys[key]


def _kind_in(partition: Any, name: str) -> Kind:
    return PandasTable(partition).kind(name)


def _mark(partition: Any) -> tuple[int, int]:
    """A partition's length, and a checksum of a few of its rows."""
    import pandas as pd

    glance = partition.iloc[:: len(partition) // _GLANCE + 1, :_GLANCE]
    to_float = {
        k: column.astype("float32") if column.dtype == float else column.astype(str)
        for k, (_, column) in enumerate(glance.items())
    }
    return len(partition), zlib.crc32(pd.util.hash_pandas_object(pd.DataFrame(to_float), index=False).to_numpy())


def _open_partition(names: list[str], start: int, mark: tuple[int, int], partition: Any, run: Run) -> Iterator[Table]:
    if _mark(partition) != mark:
        raise Unsteady("The Dask frame gives other rows each time that it is computed. Call .persist() on it first.")
    columns = PandasTable(partition).columns
    table = Table({name: columns[name] for name in names}, len(partition), start)
    return table.parts(dict.fromkeys(names, "label"), run)


class SharedFiles(Distributed, Files):
    """Files that the workers read for themselves, a stretch each."""

    def __init__(self, each: Sequence[Format], kinds: Mapping[str, Kind], scheduler: Any) -> None:
        Files.__init__(self, each, kinds)
        Distributed.__init__(self, _connect(scheduler) if isinstance(scheduler, str) else scheduler)
        if not isinstance(self.client, distributed.Client):
            raise LinealError(f"scheduler must be an address or a Dask client; got {scheduler!r:.60}.")
        self.starts: list[int] = []
        self.stretches: list[Format] = []

    def _shards(self, needs: Needs, run: Run) -> Sequence[Shard]:
        def mapper(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
            shared = _shared(function)
            return self._results([dask.delayed(_apply)(shared, _shared(item)) for item in items], run)

        spelled = self.spelled_out(needs)
        for one in self.each:
            one.prepare(spelled)
        if not self.stretches:
            stretches = [stretch for one in self.each for stretch in one.shards(mapper)]
            *self.starts, self.counted = accumulate(mapper(_count, stretches), initial=0)
            self.stretches = stretches
        return [
            Shard(None, functools.partial(_open_stretch, stretch, spelled, start))
            for stretch, start in zip(self.stretches, self.starts, strict=True)
        ]


def _count(stretch: Format) -> int:
    return sum(piece.load().rows for piece in stretch.pieces({}))


def _open_stretch(stretch: Format, needs: Mapping[str, Need], start: int, rows: None, run: Run) -> Iterator[Table]:
    return read([stretch], needs, run, start)


_clients: dict[str, Any] = {}


def _connect(address: str) -> Any:
    if address not in _clients or _clients[address].status != "running":
        try:
            _clients[address] = distributed.Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise LinealError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    return _clients[address]


def _shared(value: Any) -> Any:
    """One node of the graph, however many tasks use it."""
    return dask.delayed(cloudpickle.dumps(value), traverse=False)


def _apply(function: bytes, item: bytes) -> Any:
    return pickle.loads(function)(pickle.loads(item))


def _work(work: bytes, open: bytes, rows: Any, batch_rows: int) -> bytes:
    with single_blas_thread():
        summary = pickle.loads(work)(pickle.loads(open)(rows, Run(batch_rows, threads=1, progress=False)))
    return bytes(cloudpickle.dumps(summary))


def _step(step: bytes, state: bytes, open: bytes, rows: Any, batch_rows: int) -> bytes:
    parts = pickle.loads(open)(rows, Run(batch_rows, threads=1, progress=False))
    return bytes(cloudpickle.dumps(functools.reduce(pickle.loads(step), parts, pickle.loads(state))))


def _merge(merge: bytes, *summaries: bytes) -> bytes:
    if len(summaries) == 1:
        return summaries[0]
    return bytes(cloudpickle.dumps(functools.reduce(pickle.loads(merge), map(pickle.loads, summaries))))
