"""A source with the derived columns of a formula beside its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from lineal.formula.history import History
from lineal.sources.columns import Column, Kind, joined
from lineal.sources.combined import Attached
from lineal.sources.kept_frames import KeptFrames
from lineal.sources.source import Needs, Source, Table


class KeptColumns(Mapping[str, Column]):
    """The derived columns of a long file. A pass reads them a part at a time; to look one up is to read it whole."""

    def __init__(self, names: Sequence[str], frames: KeptFrames) -> None:
        self.names, self.frames = names, frames

    def __getitem__(self, name: str) -> Column:
        return joined([frame.to_series() for frame in self.frames.frames([name])])

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def beside(self, part: Table) -> Table:
        return part.beside(self.frames.rows(part.start, part.start + part.rows))


class WithDerived(Attached):
    """A source and its derived columns. `notices` say how time was read, where that may surprise."""

    def __init__(
        self,
        source: Source,
        columns: Mapping[str, Column],
        kinds: Mapping[str, Kind],
        history: History,
        notices: Sequence[str] = (),
    ) -> None:
        self.source = source
        self.metadata = source.metadata
        self.given_folds = source.given_folds
        self.is_in_memory = source.is_in_memory
        self.arrays = columns
        self.rows = columns.frames.starts[-1] if isinstance(columns, KeptColumns) else len(next(iter(columns.values())))
        self.kinds, self.history, self.notices = kinds, history, list(notices)

    def kind(self, name: str) -> Kind:
        return self.kinds[name] if name in self.arrays else self.source.kind(name)

    def as_typed(self, name: str) -> str:
        return self.source.as_typed(name)

    def require_known_order(self, consequence: str) -> None:
        self.source.require_known_order(consequence)

    def _transform(self, needs: Needs) -> Callable[[Table], Table]:
        return self.arrays.beside if isinstance(self.arrays, KeptColumns) else super()._transform(needs)
