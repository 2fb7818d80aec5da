"""What a table says about its columns, apart from their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Metadata:
    """The parts of a pandas, Parquet, Stata or SPSS table that its columns alone do not show."""

    index_names: tuple[str, ...] = ()  # The levels of a pandas index. A formula may name them, but '.' skips them.
    index: Any = None  # The pandas index by which a series given beside the table is paired with its rows.
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # By column, the label of each code.
