"""What a file of any format can do; and the formats whose columns have types of their own."""

from __future__ import annotations

import base64
import copy
import io
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple, Self, TypeAlias

import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.lazy import cached_property
from lineal.sources.columns import Kind, as_text, common_kind, kind_of, kind_of_dtype, merged_order, with_order
from lineal.sources.disk import File
from lineal.sources.frames import arrow_table, stored_index
from lineal.sources.header import names_for
from lineal.sources.metadata import Metadata
from lineal.sources.parquet import dictionaries, row_count
from lineal.sources.partitions import partition_columns
from lineal.sources.settings import Settings
from lineal.sources.source import Role, Table

SMALL = 32 * 2**20  # A source of up to this many bytes is read once and held.
SHARD = 128 * 2**20  # The bytes in one task on a cluster.
_CELLS_A_PIECE = 2**21

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class Need(NamedTuple):
    name: str
    role: Role
    kind: Kind


class Piece(NamedTuple):
    """Some rows that any thread can load, counted from 0; and the share of the file that they complete."""

    load: Callable[[], Table]
    done: float


class Format(ABC):
    """One file, or a stretch of one. It can be sent to a worker."""

    size: int  # Roughly, the bytes that holding it takes.
    is_held = False
    metadata = Metadata()

    def __init__(self, file: File, cells: Sequence[str], wanted: Collection[str]) -> None:
        self.file, names = file, names_for(cells, wanted)
        self.places = {name: j for j, name in enumerate(names) if name}
        self.repeated = {name for name, count in Counter(names).items() if count > 1}

    def place_of(self, name: str) -> int:
        if name not in self.places:
            raise LinealError(f"{self.file.name} has no column {name!r}. {did_you_mean(name, self.places)}")
        if name in self.repeated:
            raise LinealError(f"{self.file.name} has more than one column named {name!r}. Rename all but one.")
        return self.places[name]

    @abstractmethod
    def kind(self, name: str) -> Kind | None:
        """The column's kind, or None if it has no value."""

    @abstractmethod
    def pieces(self, needs: Mapping[str, Need]) -> Iterator[Piece]:
        """The file's rows, in at least one piece. Their tables have the keys of `needs` as columns."""

    @abstractmethod
    def hold(self) -> None:
        """Keep the file's content in memory, so that the disk is never read again."""

    def prepare(self, needs: Mapping[str, Need]) -> None:
        """Settle how these columns are read, here and in all shards."""
        for need in needs.values():
            self.place_of(need.name)

    def shards(self, mapper: Mapper) -> Sequence[Format]:
        """Stretches that workers can read apart from each other. `mapper` runs a function on the workers."""
        return [self]


class Typed(Format):
    """A format that can give any range of rows."""

    def __init__(self, file: File, cells: Sequence[str], wanted: Collection[str], rows: int) -> None:
        super().__init__(file, cells, wanted)
        self.cells, self.rows, self.size = list(cells), range(rows), 8 * rows * len(cells)
        self.kinds: dict[str, Kind | None] = {}

    @abstractmethod
    def _read(self, columns: Sequence[str], rows: range) -> pl.DataFrame: ...

    @abstractmethod
    def _kind(self, column: str) -> Kind | None:
        """The kind of the column that has this name in the file, if its timestamps are not dates."""

    def kind(self, name: str) -> Kind | None:
        stored = self.cells[self.place_of(name)]
        if stored not in self.kinds:
            kind = self._kind(stored)
            if kind == "timestamp" and all(kind_of(each) != "timestamp" for each in self._stretches(stored)):
                kind = "date"
            self.kinds[stored] = kind
        return self.kinds[stored]

    def _stretches(self, column: str) -> Iterator[pl.Series]:
        return (self._slice([column], rows)[column] for rows in self._ranges(_CELLS_A_PIECE))

    def _column(self, column: pl.Series, need: Need) -> pl.Series:
        return column

    def pieces(self, needs: Mapping[str, Need]) -> Iterator[Piece]:
        for rows in self._ranges(_CELLS_A_PIECE // max(len(needs), 4)):
            yield Piece(partial(self._load, needs, rows), (rows.stop - self.rows.start) / max(len(self.rows), 1))

    def shards(self, mapper: Mapper) -> Sequence[Format]:
        return [self._over(rows) for rows in self._ranges(SHARD // (8 * len(self.cells)))]

    def _over(self, rows: range) -> Self:
        shard = copy.copy(self)
        shard.rows = rows
        return shard

    def _ranges(self, step: int) -> Iterable[range]:
        step = max(step, 1024, len(self.rows) if self.is_held else 0)
        return [self.rows[start : start + step] for start in range(0, len(self.rows) or 1, step)]

    def _slice(self, columns: Sequence[str], rows: range) -> pl.DataFrame:
        if self.is_held:
            return self._read(columns, rows)
        self.file.require_unchanged()
        frame = self._read(columns, rows)
        self.file.require_unchanged()
        return frame

    def _load(self, needs: Mapping[str, Need], rows: range) -> Table:
        stored = {key: self.cells[self.place_of(need.name)] for key, need in needs.items()}
        frame = self._slice(list(dict.fromkeys(stored.values())), rows) if needs else pl.DataFrame()
        columns = {key: self._column(frame.get_column(stored[key]), need) for key, need in needs.items()}
        return Table(columns, len(rows), 0, lambda row: f"row {rows.start + row + 1:,} of {self.file.name}")


class Columnar(Typed):
    """Parquet, or Arrow's own file format."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        self.is_ipc = file.signature.startswith(b"ARROW1")
        self.source: str | bytes = file.path
        self.constants: list[pl.Series] = []
        with file.reading(pl.exceptions.PolarsError):
            self.schema = self._scan().collect_schema()
            if self.is_ipc:
                rows, notes = self._scan().select(pl.len()).collect().item(), {}
            else:
                with self._opened() as stream:
                    rows, notes = row_count(stream), pl.read_parquet_metadata(file.path)
        super().__init__(file, self.schema.names(), wanted, rows)
        self.size = max(self.size, file.size)
        unnamed = [name for name in self.cells if re.fullmatch(r"__index_level_\d+__|__null_dask_index__", name)]
        from_pandas = json.loads(notes.get("pandas", "{}"))
        self.metadata = Metadata(index_names=(*stored_index(from_pandas), *unnamed))
        described = from_pandas.get("columns", ())
        # Parquet stores a pandas categorical of numbers as plain numbers.
        self.categorical = {each.get("field_name") for each in described if each.get("pandas_type") == "categorical"}
        self.is_from_polars = b"_PL_CATEGORICAL" in base64.b64decode(notes.get("ARROW:schema", ""))
        self.orders: dict[str, list[str]] = {}

    def add_constant(self, value: pl.Series) -> None:
        """Give every row of the file the one value in `value`, as a further column."""
        self.constants.append(value)
        self.schema[value.name] = value.dtype
        self.places[value.name] = len(self.cells)
        self.cells.append(value.name)

    def hold(self) -> None:
        """The file's bytes are kept, and only the columns that are asked for are decoded."""
        with self.file.reading(), self._opened() as stream:
            self.source, self.is_held = stream.read(), True
        self.file.require_unchanged()

    def _scan(self) -> pl.LazyFrame:
        query = (pl.scan_ipc if self.is_ipc else pl.scan_parquet)(self.source, glob=False)
        return query.with_columns(pl.lit(value).first() for value in self.constants) if self.constants else query

    def _opened(self) -> IO[bytes]:
        return open(self.source, "rb") if isinstance(self.source, str) else io.BytesIO(self.source)

    def _kind(self, column: str) -> Kind | None:
        dtype = self.schema[column]
        if column in self.categorical:
            return "category"
        return None if dtype == pl.Null else kind_of_dtype(dtype)

    def _column(self, column: pl.Series, need: Need) -> pl.Series:
        is_ordered = column.dtype == pl.Categorical and need.role == "label"
        return with_order(column, self._order(column.name)) if is_ordered else column

    def _order(self, column: str) -> list[str]:
        """The order that the file declares for a category's levels. A polars categorical declares none."""
        if column not in self.orders:
            with self.file.reading(pl.exceptions.PolarsError), self._opened() as stream:
                if self.is_ipc:
                    self.orders[column] = self._order_in_ipc(stream, column)
                else:
                    self.orders[column] = [] if self.is_from_polars else merged_order(dictionaries(stream, column))
        return self.orders[column]

    def _order_in_ipc(self, stream: IO[bytes], column: str) -> list[str]:
        if b"_PL_CATEGORICAL" in stream.read(2**20):
            return []
        try:
            from pyarrow import feather
        except ImportError:
            raise LinealError(
                f"Reading the order of the levels of {column!r} in {self.file.name} needs pyarrow. "
                "Install it, or save the table as Parquet."
            ) from None
        dtype = arrow_table(feather.read_table(stream, [column])).columns[column].dtype
        return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []

    def _read(self, columns: Sequence[str], rows: range) -> pl.DataFrame:
        with self.file.reading(pl.exceptions.PolarsError):
            query = self._scan().select(pl.selectors.by_name(*columns))
            return (query if self.is_held else query.slice(rows.start, len(rows))).collect()


class Statistical(Typed):
    """Stata, SPSS or SAS. A column in which every value has a label is a factor, with levels in their codes' order."""

    READERS: Mapping[str, str] = {
        ".dta": "dta",
        ".sav": "sav",
        ".zsav": "sav",
        ".sas7bdat": "sas7bdat",
        ".xpt": "xport",
    }
    held: pl.DataFrame

    def __init__(self, file: File, suffix: str, settings: Settings, wanted: Collection[str]) -> None:
        self.file, self.reader, self.encoding = file, f"read_{self.READERS[suffix]}", settings.encoding
        about = self._call(metadataonly=True)[1]
        rows = about.number_rows
        if rows is None or rows < 0:  # A transport file does not say.
            rows = self._call(usecols=about.column_names[:1])[0].height
        super().__init__(file, about.column_names, wanted, rows)
        self.labels: dict[str, dict[Any, str]] = about.variable_value_labels
        self.singles = {name for name, stored in about.readstat_variable_types.items() if stored == "float"}
        labelled = {name: self._codes(self.cells[place]) for name, place in self.places.items()}
        self.metadata = Metadata(value_labels={name: codes for name, codes in labelled.items() if codes})

    def hold(self) -> None:
        self.held, self.is_held = self._slice(self.cells, self.rows), True

    @cached_property
    def schema(self) -> pl.Schema:
        return self._slice(self.cells, self.rows[: max(2**16 // len(self.cells), 16)]).schema

    def _kind(self, column: str) -> Kind | None:
        dtype = self.schema[column]
        if dtype == pl.Null:
            dtype = next((each.dtype for each in self._stretches(column) if each.dtype != pl.Null), dtype)
        known = list(self._codes(column))
        if known and all(as_text(each.unique()).is_in(known).all() for each in self._stretches(column)):
            return "category"
        return None if dtype == pl.Null else kind_of_dtype(dtype)

    def _codes(self, column: str) -> dict[str, str]:
        """Each code's label, but for those of Stata's .a to .z, which are missing. Codes never share a label."""
        labels = self.labels.get(column, {})
        codes = {str(code).removesuffix(".0"): labels[code] for code in sorted(c for c in labels if type(c) is not str)}
        shared = {label for label, count in Counter(codes.values()).items() if count > 1}
        return {code: f"{label} ({code})" if label in shared else label for code, label in codes.items()}

    def _column(self, column: pl.Series, need: Need) -> pl.Series:
        if column.dtype == pl.String:
            return column.replace("", None)  # These programs have no other missing text.
        if need.role != "number" and need.kind in ("category", "text") and (codes := self._codes(column.name)):
            text = as_text(column).replace(codes)
            return text.cast(pl.Enum(list(codes.values()))) if text.is_in(list(codes.values())).all() else text
        return column

    def _read(self, columns: Sequence[str], rows: range) -> pl.DataFrame:
        if self.is_held:
            return self.held.slice(rows.start, len(rows))
        frame: pl.DataFrame = self._call(usecols=list(columns), row_offset=rows.start, row_limit=len(rows))[0]
        # pyreadstat widens Stata's float, which would hide how few digits it has.
        return pl.DataFrame(
            [each.cast(pl.Float32) if each.name in self.singles and each.dtype.is_float() else each for each in frame]
        )

    def _call(self, **arguments: Any) -> Any:
        try:
            import pyreadstat
        except ImportError:
            raise LinealError(f"Reading {self.file.name} needs an extra: pip install 'lineal[stata]'.") from None
        with self.file.reading(pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
            read = getattr(pyreadstat, self.reader)
            return read(self.file.path, output_format="polars", encoding=self.encoding, **arguments)


def add_partition_columns(each: Sequence[Format], wanted: Collection[str]) -> None:
    """Give Parquet and Arrow files the columns that the names of their folders hold."""
    files = [one for one in each if isinstance(one, Columnar)]
    if len(files) == len(each):
        for column in partition_columns([one.file.path for one in files], wanted):
            for k, one in enumerate(files):
                if column.name not in one.schema:
                    one.add_constant(column.slice(k, 1))


def kind_across(each: Sequence[Format], name: str) -> Kind:
    """A column's kind in several files. The first text file with a value decides for the text files after it."""
    kinds: list[Kind] = []
    for one in each:
        if (isinstance(one, Typed) or not kinds) and (kind := one.kind(name)):
            kinds.append(kind)
    return common_kind(name, kinds or ["number"])
