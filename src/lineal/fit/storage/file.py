"""The model file, which is versioned JSON with a checksum. A pickle carries the same document."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lineal.errors import LinealError
from lineal.fit.storage import format_1
from lineal.fit.storage.codec import decode, encode
from lineal.runtime.writing import atomic_write
from lineal.schema import RECORDS

FORMAT = "lineal model"
VERSION = 2

_MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: format_1.migrate}  # Each takes a fit to the next version.


def write(fit: object, path: str | os.PathLike[str]) -> None:
    body = encode(fit)
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(body), "fit": body}
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    with atomic_write(path) as file:
        file.write(text.encode() + b"\n")


def read(path: str | os.PathLike[str]) -> Any:
    """The fit that a file holds. Only a file that has changed since it was written is called damaged."""
    name = repr(str(path))
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise LinealError(f"Cannot read {name}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise LinealError(f"{name} is not a lineal model, or is damaged: it is not complete JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LinealError(f"{name} is not a lineal model.")
    version = document.get("version")
    _refuse_newer(name, version)
    if version not in (*_MIGRATIONS, VERSION) or document.get("sha256") != checksum(document.get("fit")):
        raise LinealError(f"{name} is damaged: it has changed since it was saved. Fit and save the model again.")
    try:
        fit = _fit_of(document)
        repr(fit)  # Parts that are each well formed may still not belong together.
    except Exception as error:
        raise LinealError(
            f"{name} is as it was written, but lineal cannot open it: {error}. "
            "Unless another program wrote it, this is a fault of lineal's: keep the file, and report it."
        ) from error
    return fit


def checksum(body: Any) -> str:
    """The digest of the values, so that reformatting the file does not change it."""
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def pickled(fit: object) -> tuple[Any, ...]:
    """What `Fit.__reduce__` returns."""
    return _unpickle, ({"format": FORMAT, "version": VERSION, "fit": encode(fit, for_pickle=True)},)


def _unpickle(document: dict[str, Any]) -> Any:
    _refuse_newer("This pickle", document["version"])
    return _fit_of(document)


_unpickle.__module__ = "lineal"  # This is the one name of lineal's in a pickle, so `lineal._unpickle` must never move.


def _fit_of(document: dict[str, Any]) -> Any:
    body = document["fit"]
    for version in range(document["version"], VERSION):
        body = _MIGRATIONS[version](body)
    return decode(body, RECORDS["fit"])


def _refuse_newer(name: str, version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise LinealError(
            f"{name} was saved by a newer lineal, in format {version}; this one reads up to {VERSION}. Upgrade lineal."
        )
