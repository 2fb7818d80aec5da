"""A source with the derived columns of a formula beside its own."""

from collections.abc import Mapping, Sequence

from lineal.formula.history import History
from lineal.sources.columns import Column, Kind
from lineal.sources.combined import Attached
from lineal.sources.source import Source


class WithDerived(Attached):
    """Only the derived columns are held in memory. `notices` say how time was read, where that may surprise."""

    def __init__(
        self,
        source: Source,
        columns: Mapping[str, Column],
        kinds: Mapping[str, Kind],
        history: History,
        notices: Sequence[str] = (),
    ) -> None:
        self.source, self.metadata, self.given_folds = source, source.metadata, source.given_folds
        self.is_in_memory = source.is_in_memory
        self.arrays = dict(columns)
        self.rows = len(next(iter(columns.values())))
        self.kinds, self.history, self.notices = kinds, history, list(notices)

    def kind(self, name: str) -> Kind:
        return self.kinds[name] if name in self.arrays else self.source.kind(name)

    def as_typed(self, name: str) -> str:
        return self.source.as_typed(name)

    def require_known_order(self, consequence: str) -> None:
        self.source.require_known_order(consequence)
