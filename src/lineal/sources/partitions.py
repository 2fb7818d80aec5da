"""The columns that a partitioned data set keeps in the names of its folders, such as `year=2024/region=north`."""

import datetime as dt
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import polars as pl

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def partition_columns(paths: Sequence[str], wanted: Collection[str]) -> list[pl.Series]:
    """A column for each key, with a value for each file.

    A folder that holds all the files tells none of them apart, so its key counts only if it is `wanted`.
    """
    each = [_keys(os.path.dirname(path)) for path in paths]
    names = [name for name in each[0] if all(name in keys for keys in each)]
    names = [name for name in names if name in wanted or len({keys[name] for keys in each}) > 1]
    return [_typed(name, [keys[name] for keys in each]) for name in names]


def _keys(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in PurePath(folder).parts if "=" in part)
    return {unquote(key): None if value == _MISSING else unquote(value) for key, value in pairs}


def _typed(name: str, texts: Sequence[str | None]) -> pl.Series:
    """The values in the first type that reads them all; as text if none does."""
    readers: list[Callable[[str], Any]] = [_integer, _float, _flag, _time]
    for read in readers:
        with suppress(ValueError, KeyError, TypeError, OverflowError):
            values = [None if text is None else read(text) for text in texts]
            if len(set(values)) == len(set(texts)):
                return pl.Series(name, values)
    return pl.Series(name, texts, pl.String)


def _integer(text: str) -> int:
    if str(int(text)) != text:  # A code such as 007 is a label.
        raise ValueError(text)
    return int(text)


def _float(text: str) -> float:
    if text not in (repr(float(text)), repr(float(text)).removesuffix(".0")):
        raise ValueError(text)
    return float(text)


def _flag(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _time(text: str) -> dt.datetime:
    dt.datetime.strptime(text[:10], "%Y-%m-%d")
    return dt.datetime.fromisoformat(text)
