"""Which files a path stands for, their bytes, and whether they are still as they were."""

from __future__ import annotations

import glob
import importlib
import io
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, NamedTuple

from lineal.errors import LinealError
from lineal.runtime.writing import IN_USE

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ": "lzma"}
_SAMPLED_BLOCKS, _BLOCK_SIZE = 16, 2**14


class File:
    """A file as it was when first seen. `name` is how a message refers to it."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.path, self.name = os.path.abspath(path), name or repr(path)
        with self.reading(), open(self.path, "rb") as file:
            self.stamp, self.signature = _stamp(self.path), file.read(8)
        self.size = self.stamp.size
        self.checksum: int | None = None
        self.compression = next((name for key, name in _COMPRESSIONS.items() if self.signature.startswith(key)), None)
        IN_USE.add(self)

    @staticmethod
    def spooled(stream: IO[Any], name: str) -> File:
        """A temporary copy of what can be read only once, since a fit may make several passes."""
        handle, path = tempfile.mkstemp(prefix="lineal-")
        try:
            with open(handle, "wb") as copy:
                if isinstance(stream.read(0), str):
                    copy.writelines(line.encode() for line in stream)
                else:
                    shutil.copyfileobj(stream, copy)
            file = File(path, name)
        except BaseException as error:
            os.unlink(path)
            if isinstance(error, OSError):
                raise LinealError(f"Cannot copy {name} to a temporary file: {error.strerror or error}.") from None
            raise
        weakref.finalize(file, _remove, path, os.getpid())
        return file

    @contextmanager
    def reading(self, *errors: type[BaseException]) -> Iterator[None]:
        """Words what goes wrong with the disk, or with a library that raises `errors`."""
        errors = (OSError, EOFError, zlib.error, *errors)
        try:
            yield
        except LinealError:
            raise
        except errors as error:
            reason = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
            raise LinealError(f"Cannot read {self.name}: {reason}.") from None

    @contextmanager
    def opened(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """The content, decompressed; and the file on disk, whose position tells how much has been read."""
        module = importlib.import_module(self.compression) if self.compression else None
        with self.reading(getattr(module, "LZMAError", OSError)), open(self.path, "rb") as file:
            yield module.open(file) if module else file, file

    def take_checksum(self) -> None:
        """For a file that will be read again later, when its status may have changed though its content has not."""
        with self.reading(), open(self.path, "rb") as file:
            self.checksum = _sampled_checksum(file, self.size)

    def require_unchanged(self) -> None:
        with self.reading():
            stamp = _stamp(self.path)
            if stamp != self.stamp and not self._has_same_content(stamp):
                raise LinealError(f"The file {self.name} has changed since the fit began to read it. Fit again.")
        self.stamp = stamp

    def _has_same_content(self, stamp: Stamp) -> bool:
        """New permissions, owners or links change a file's time of status, but not its time of modification."""
        is_checked_whole = self.size <= _SAMPLED_BLOCKS * _BLOCK_SIZE
        if stamp.size != self.size or (stamp.modified != self.stamp.modified and not is_checked_whole):
            return False
        with open(self.path, "rb") as file:
            return _sampled_checksum(file, self.size) == self.checksum


class Stamp(NamedTuple):
    """A file's size, and the times at which its content and its status last changed."""

    size: int
    modified: int
    status_changed: int


class TemporaryFolder:
    """A folder that is removed when nothing refers to it any longer."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="lineal-")
        weakref.finalize(self, _remove, self.path, os.getpid())


class Recoded(io.RawIOBase):
    """Text in any encoding and with any line ends, as UTF-8 with line feeds."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self.text, self.pending = io.TextIOWrapper(stream, encoding), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.pending = self.pending or self.text.read(len(buffer)).encode()
        size = min(len(buffer), len(self.pending))
        buffer[:size], self.pending = self.pending[:size], self.pending[size:]
        return size


def paths_of(pattern: str) -> list[str]:
    """The path itself if it exists; otherwise the files that it matches as a glob, in order of their names."""
    pattern = os.path.expanduser(pattern)
    if os.path.lexists(pattern):
        return [pattern]
    # Brackets are more often part of a folder's name than a class of characters.
    found = glob.glob(pattern.replace("[", "[[]"), recursive=True) or glob.glob(pattern, recursive=True)
    return sorted(path for path in found if os.path.isfile(path) and not os.path.basename(path).startswith("~$"))


def files_of(pattern: str) -> list[File]:
    if re.match(r"\w\w+://", pattern):
        raise LinealError(f"Cannot read {pattern!r}: it is not a local file. Pass a polars lazy frame or a Dask frame.")
    paths = paths_of(pattern)
    if not paths and re.search(r"[*?]", pattern):
        raise LinealError(f"No file matches {pattern!r}.")
    path = paths[0] if paths else pattern
    if os.path.isdir(path):
        if parts := _parquet_files(path):
            return [File(part) for part in parts]
        raise LinealError(f"{path!r} is a folder. Name its files with a glob, such as {os.path.join(path, '*.csv')!r}.")
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "rb") as pipe:
            return [File.spooled(pipe, repr(path))]
    return [File(path) for path in paths or [path]]


def _parquet_files(folder: str) -> list[str]:
    """The Parquet files below a folder. Names that begin with _ or . are a writer's own records, and hold no rows."""
    found = glob.glob(os.path.join("**", "*.parquet"), root_dir=folder, recursive=True)
    visible = [path for path in found if not any(part.startswith("_") for part in path.split(os.sep))]
    return sorted(filter(os.path.isfile, (os.path.join(folder, path) for path in visible)))


def _stamp(path: str) -> Stamp:
    status = os.stat(path)
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _sampled_checksum(file: BinaryIO, size: int) -> int:
    """The checksum of blocks spread evenly from a file's start to its end. They cover the whole of a small file."""
    checksum = 0
    for start in range(0, size, max(size // _SAMPLED_BLOCKS, _BLOCK_SIZE)):
        file.seek(start)
        checksum = zlib.crc32(file.read(_BLOCK_SIZE), checksum)
    file.seek(max(size - _BLOCK_SIZE, 0))
    return zlib.crc32(file.read(_BLOCK_SIZE), checksum)


def _remove(path: str, owner: int) -> None:
    if os.getpid() != owner:  # A forked child must leave its parent's copy alone.
        return
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.exists(path):
        os.unlink(path)
