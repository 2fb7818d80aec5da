"""Files as a source: one, or all that a glob matches."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from io import IOBase
from itertools import accumulate
from typing import IO, Any, TypeVar

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.runtime.forks import require_polars_threads
from lineal.runtime.threads import cores, in_parallel
from lineal.sources import formats
from lineal.sources.blocks import Text
from lineal.sources.columns import Column, Kind, as_series, joined
from lineal.sources.delimited import Delimited
from lineal.sources.disk import File, files_of
from lineal.sources.formats import Columnar, Format, Need, Piece, Statistical, Typed
from lineal.sources.settings import Settings, several
from lineal.sources.source import Needs, Role, Run, Source, Table
from lineal.sources.workbooks import open_sheet

S = TypeVar("S")

_AS_TYPED = "\0"  # Before a column's name, asks for its cells as they were typed.
_MOST_READERS = 4  # polars parses each piece on all cores; a few at once only fill the gaps.


class Scan:
    """A file, a glob, a list of files or an open stream, and what settles how to read it. It stands for `data`.

    Parameters
    ----------
    path : str, path, list of paths or open file
        What to read.
    sep : str, optional
        The character between fields; by default whichever of , ; | tab and spaces shows the formula's columns.
    decimal : {".", ","}, optional
        The decimal mark; the other may then part thousands.
    na : str, number or list, optional
        More words or numbers that mean missing; with "" among them, the only ones in text columns.
    encoding : str, optional
        The encoding of the text; by default UTF-8.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1; by default the one that holds the formula's columns.
    dates : str, optional
        The form of dates that could be read in two ways, such as "%d/%m/%Y".
    skip : int or list of int, optional
        The numbers of lines that are not data, such as a row of units.
    names : list of str, optional
        The names of the columns, in order, for a file with no header.
    percent : {"fraction", "points"}, optional
        Whether 12% is read as 0.12 or as 12.
    ragged : bool, default False
        Whether a row may leave out its last fields, which are then missing.
    scheduler : str or Client, optional
        The address of a Dask scheduler, or a client, whose workers see the files at the same paths.

    Examples
    --------
    >>> data = lineal.scan("examples/penguins.csv", sep=",", na="unknown")
    >>> lineal.ols("body_mass_g ~ flipper_length_mm", data).glance()["n"].item()
    342
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | IO[Any] | IOBase,
        *,
        sep: str | None = None,
        decimal: str | None = None,
        na: str | float | Sequence[str | float] | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        dates: str | None = None,
        skip: int | Sequence[int] | None = None,
        names: Sequence[str] | None = None,
        percent: str | None = None,
        ragged: bool = False,
        scheduler: Any = None,
    ) -> None:
        self.path, self.scheduler = path, scheduler
        sep = "\t" if sep in ("\\t", "tab") else sep
        words = tuple(str(word).strip() for word in several(na))
        self.settings = Settings(
            sep, decimal, words, encoding, sheet, dates, several(skip), several(names), percent, ragged
        )

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in vars(self.settings).items() if value)
        return f"scan({self.path!r}{given})"

    def open(self, wanted: Collection[str]) -> Source:
        """Where `wanted` maps each column to the kind that a model knows it by, it is read as that kind."""
        require_polars_threads()
        each = [_open(file, self.settings, wanted) for file in self._files()]
        formats.add_partition_columns(each, wanted)
        kinds = wanted if isinstance(wanted, Mapping) else {}
        if self.scheduler is None and all(size <= formats.SMALL for size in accumulate(one.size for one in each)):
            return HeldFiles(each, kinds)
        for one in each:
            one.file.take_checksum()
        if self.scheduler is None:
            return Files(each, kinds)
        from lineal.sources.cluster import SharedFiles

        if hasattr(self.path, "read"):
            raise LinealError("Workers cannot read a stream. Save it as a file that they can see.")
        return SharedFiles(each, kinds, self.scheduler)

    def _files(self) -> list[File]:
        if hasattr(self.path, "read"):
            return [self._copy]
        paths: Sequence[Any] = self.path if isinstance(self.path, list | tuple) else [self.path]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise LinealError(f"scan takes a path, a glob, a list of paths or an open file; got {self.path!r:.60}.")
        return [file for path in paths for file in files_of(os.fspath(path))]

    @cached_property
    def _copy(self) -> File:
        stream: Any = self.path
        name = getattr(stream, "name", None)
        if name == "<stdin>":
            return File.spooled(stream, "standard input")
        return File.spooled(stream, repr(name) if name else "the stream")


scan = Scan


def _open(file: File, settings: Settings, wanted: Collection[str]) -> Format:
    suffix = os.path.splitext(file.path)[1].lower()
    is_workbook = file.signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    if is_workbook and suffix == ".zip":
        raise LinealError(f"{file.name} is a zip archive. Unpack it, or compress the table with gzip.")
    if is_workbook:
        return open_sheet(file, settings, wanted)
    if settings.sheet is not None:
        raise LinealError(f"{file.name} is not a workbook, so it has no sheet {settings.sheet!r}.")
    is_columnar = suffix == ".parquet" or file.signature.startswith((b"PAR1\x15", b"ARROW1\0"))
    if not is_columnar and suffix not in Statistical.READERS:
        return Delimited(Text.of(file, settings), wanted)
    for name in ("na", "skip", "decimal", "dates", "names", "percent"):
        if getattr(settings, name):
            raise LinealError(f"{name} is for text files and workbooks, but the columns of {file.name} have types.")
    return Columnar(file, wanted) if is_columnar else Statistical(file, suffix, settings, wanted)


class Files(Source):
    """Read anew for each pass, a few pieces at a time. Columns are matched by name, so their order may differ."""

    def __init__(self, each: Sequence[Format], kinds: Mapping[str, Kind]) -> None:
        self.each, self.kinds = each, dict(kinds)
        self.metadata = each[0].metadata

    @cached_property
    def rows(self) -> int | None:  # type: ignore[override]
        sizes = [len(one.rows) for one in self.each if isinstance(one, Typed)]
        return sum(sizes) if len(sizes) == len(self.each) else None

    @property
    def names(self) -> Collection[str]:
        return self.each[0].places.keys()

    def kind(self, name: str) -> Kind:
        if name not in self.kinds:
            self.kinds[name] = formats.kind_across(self.each, name)
        return self.kinds[name]

    def as_typed(self, name: str) -> str:
        return _AS_TYPED + name

    def spelled_out(self, needs: Needs) -> dict[str, Need]:
        return {key: Need(key.removeprefix(_AS_TYPED), role, self._kind_as(key, role)) for key, role in needs.items()}

    def _kind_as(self, name: str, role: Role) -> Kind:
        """The kind that a column is read as. If one file holds codes such as 1.1 and 1.10, all files keep theirs."""
        if role == "text":
            return "text"
        kind = self.kind(name)
        texts = (one for one in self.each if isinstance(one, Delimited))
        if role == "label" and kind in ("number", "float32") and any(one.holds_codes(name) for one in texts):
            return "text"
        return kind

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        return read(self.each, self.spelled_out(needs), run)


def read(each: Sequence[Format], needs: Mapping[str, Need], run: Run, start: int = 0) -> Iterator[Table]:
    """The files' rows in order, the first of which has the position `start`."""
    total = sum(one.file.size for one in each) or 1

    def pieces() -> Iterator[Piece]:
        before = 0
        for one in each:
            for piece in one.pieces(needs):
                yield Piece(piece.load, (before + piece.done * one.file.size) / total)
            before += one.file.size

    threads = min(run.threads or cores(), _MOST_READERS)
    with run.meter(run.progress) as show:
        for table, done in in_parallel(lambda piece: (piece.load(), piece.done), pieces(), threads):
            yield table.moved(start)
            start += table.rows
            show(done, start)


class HeldFiles(Files):
    """Small files: read from the disk once, and each column parsed once."""

    def __init__(self, each: Sequence[Format], kinds: Mapping[str, Kind]) -> None:
        super().__init__(each, kinds)
        self.columns: dict[tuple[str, Role], Column] = {}
        for one in each:
            one.hold()

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        return sum(part.rows for part in self._places)

    def parts(self, needs: Needs, run: Run) -> Iterator[Table]:
        return self._table(needs).parts(needs, run)

    def map(self, needs: Needs, task: Callable[[Table], S], run: Run) -> Iterator[S]:
        return self._table(needs).map(needs, task, run)

    @cached_property
    def _places(self) -> list[Table]:
        """A table with no columns for each file, which counts its rows and can say where one is."""
        return self._load({})

    def _table(self, needs: Needs) -> Table:
        rows = self.rows
        if absent := {name: role for name, role in needs.items() if (name, role) not in self.columns}:
            parts = self._load(absent)
            for name, role in absent.items():
                pieces = [as_series(part.columns[name]) for part in parts]
                self.columns[name, role] = joined(pieces) if len(pieces) > 1 else pieces[0].rechunk()
        return Table({name: self.columns[name, role] for name, role in needs.items()}, rows, 0, self._locate)

    def _load(self, needs: Needs) -> list[Table]:
        spelled = self.spelled_out(needs)
        return [piece.load() for one in self.each for piece in one.pieces(spelled)]

    def _locate(self, position: int) -> str:
        for part in self._places[:-1]:
            if position < part.rows:
                return part.locate(position)
            position -= part.rows
        return self._places[-1].locate(position)
