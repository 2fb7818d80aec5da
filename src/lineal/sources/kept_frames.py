"""Frames that are made once and read in each pass."""

import bisect
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from lineal.errors import LinealError
from lineal.lazy import cached_property
from lineal.sources.columns import joined
from lineal.sources.disk import TemporaryFolder


class KeptFrames:
    """The first `most_held` bytes stay in memory, and the rest go to temporary files. `what` names them in errors."""

    def __init__(self, what: str, most_held: int) -> None:
        self.what, self.room = what, float(most_held)
        self.kept: list[pl.DataFrame | str] = []
        self.starts = [0]  # The position of each frame's first row, and then the number of rows.

    def append(self, frame: pl.DataFrame) -> None:
        self.room -= frame.estimated_size()
        is_held = self.room >= 0 or pl.Object in frame.dtypes  # No file can hold Python objects.
        self.kept.append(frame if is_held else self._written(frame))
        self.starts.append(self.starts[-1] + frame.height)

    def frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (_query(each).select(pl.selectors.by_name(*names)).collect() for each in self.kept)

    def rows(self, start: int, stop: int) -> dict[str, pl.Series]:
        """All columns of the rows from `start` to `stop`."""
        first = min(bisect.bisect_right(self.starts, start), len(self.kept)) - 1
        pieces = []
        for k in range(first, max(bisect.bisect_left(self.starts, stop), first + 1)):
            skipped = max(start - self.starts[k], 0)
            pieces.append(_query(self.kept[k]).slice(skipped, stop - self.starts[k] - skipped).collect())
        return {name: joined([piece[name] for piece in pieces]) for name in pieces[0].columns}

    def __getstate__(self) -> dict[str, Any]:
        """A worker cannot see the temporary files, so it gets their rows."""
        kept = [_query(each).collect() for each in self.kept]
        return {"what": self.what, "room": self.room, "starts": self.starts, "kept": kept}

    @cached_property
    def _folder(self) -> TemporaryFolder:
        return TemporaryFolder()

    def _written(self, frame: pl.DataFrame) -> str:
        try:
            path = os.path.join(self._folder.path, f"{len(self.kept)}.arrow")
            frame.write_ipc(path, compression="lz4")
        except (OSError, pl.exceptions.PolarsError) as error:
            raise LinealError(
                f"Cannot keep {self.what} in {tempfile.gettempdir()}: {error}. "
                "Use fewer columns, or set TMPDIR to a folder with more room."
            ) from None
        return path


def _query(kept: pl.DataFrame | str) -> pl.LazyFrame:
    return pl.scan_ipc(kept, glob=False) if isinstance(kept, str) else kept.lazy()
