"""The model file: versioned JSON with a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, TypeVar

from lineal.errors import LinealError
from lineal.fit.storage.codec import decode, encode
from lineal.runtime.writing import atomic_write

T = TypeVar("T")

FORMAT = "lineal model"
VERSION = 1


def write(fit: object, path: str | os.PathLike[str]) -> None:
    body = encode(fit)
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(body), "fit": body}
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    with atomic_write(path) as file:
        file.write(text.encode() + b"\n")


def read(path: str | os.PathLike[str], kind: type[T]) -> T:
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise LinealError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise LinealError(f"{str(path)!r} is not a lineal model, or is damaged: it is not complete JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LinealError(f"{str(path)!r} is not a lineal model.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise LinealError(
            f"{str(path)!r} was saved by a newer lineal, in format {version}; this one reads up to {VERSION}. "
            "Upgrade lineal."
        )
    if version != VERSION or document.get("sha256") != checksum(document.get("fit")):
        raise LinealError(f"{str(path)!r} is damaged: it has changed since it was saved. Fit and save the model again.")
    try:
        fit: T = decode(document["fit"], kind)
        repr(fit)  # Parts that are each well formed may still not belong together.
    except Exception as error:
        raise LinealError(
            f"{str(path)!r} is as it was written, but lineal cannot open it: {error}. "
            "Unless another program wrote it, this is a fault of lineal's: keep the file, and report it."
        ) from error
    return fit


def checksum(body: Any) -> str:
    """Of the values, so that reformatting the file does not change it."""
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
