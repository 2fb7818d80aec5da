"""Writing a file whole or not at all."""

import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from lineal.errors import LinealError


class InputFile(Protocol):
    path: str


IN_USE: weakref.WeakSet[InputFile] = weakref.WeakSet()  # The inputs of live fits, which must not be overwritten.


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft file, which takes the place of `path` once the block has ended without an error."""
    if not isinstance(path, str | os.PathLike):
        raise LinealError(f"Expected the path of a file to write; got {path!r:.60}.")
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        if any(target == Path(file.path).resolve() for file in list(IN_USE)):
            raise LinealError(f"Writing {str(path)!r} would replace data that a fit has read. Choose another name.")
        draft = target.with_name(f".lineal-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LinealError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
