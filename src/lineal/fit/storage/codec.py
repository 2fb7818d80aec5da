"""Values to JSON and back. Reading is led by type annotations, so a file can only build what a fit may hold."""

import base64
import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.options import TRANSIENT, Common, alternatives

_MOST_LISTED = 4096  # Longer arrays are written as base64.
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_NOT_FINITE = ("nan", "inf", "-inf")


def encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return _encode_array(value.astype(_DTYPES[value.dtype.kind]))
    if isinstance(value, pl.Series):
        return {"text": value.to_list()} if value.dtype == pl.String else encode(value.to_numpy())
    if isinstance(value, Common):
        return {name: encode(getattr(value, name)) for name in value.declared()}
    if dataclasses.is_dataclass(value):
        kind: type = type(value)
        return {"type": kind.__name__} | {name: encode(getattr(value, name)) for name in _saved(kind)}
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if callable(value):
        raise LinealError(
            "This model calls a function of your own, and a model file holds no code. "
            "Pickle the fit instead, or add the function's columns to the data."
        )
    raise TypeError(f"{type(value).__name__} cannot be saved")


def decode(data: Any, hint: Any) -> Any:
    """Raises TypeError, ValueError or KeyError where `data` is not a `hint`."""
    *others, last = alternatives(hint)
    for kind in others:
        try:
            return decode(data, kind)
        except (TypeError, KeyError):
            continue
    origin, arguments = typing.get_origin(last) or last, typing.get_args(last)
    if hasattr(origin, "__value__"):  # An alias made by the `type` statement, as NDArray is from NumPy 2.5.
        return decode(data, origin.__value__)
    if origin is np.ndarray:
        return _decode_array(data)
    if origin is pl.Series:
        return (
            pl.Series(decode(data["text"], list[str]), dtype=pl.String)
            if "text" in data
            else pl.Series(_decode_array(data))
        )
    if origin is Literal and data in arguments:
        return data
    if origin is float and (isinstance(data, dict) or type(data) in (int, float)):
        return _revived(data) + 0
    if origin in (str, int, bool, type(None)) and type(data) is origin:
        return data
    if origin in (dict, Mapping) and isinstance(data, dict):
        return {key: decode(each, arguments[1]) for key, each in data.items()}
    if origin in (list, tuple, Sequence) and isinstance(data, list):
        hints = arguments if origin is tuple and arguments[-1] is not ... else [arguments[0]] * len(data)
        return (list if origin is list else tuple)(decode(*pair) for pair in zip(data, hints, strict=True))
    if isinstance(origin, type) and isinstance(data, dict):
        if issubclass(origin, Common):
            return origin.checked(_revived(data))
        for kind in _descendants(origin):
            if kind.__name__ == data["type"] and dataclasses.is_dataclass(kind):
                return kind(**{name: decode(data[name], each) for name, each in _saved(kind).items() if name in data})
    raise TypeError(f"expected {getattr(origin, '__name__', origin)}, found {data!r:.40}")


@cache
def _saved(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {f.name: hints[f.name] for f in dataclasses.fields(kind) if f.metadata != TRANSIENT}


def _descendants(kind: type[Any]) -> Iterator[type]:
    yield kind
    for child in kind.__subclasses__():
        yield from _descendants(child)


def _revived(data: Any) -> Any:
    """Plain JSON, with the floats that JSON lacks."""
    if isinstance(data, dict):
        if data.get("float") in _NOT_FINITE:
            return float(data["float"])
        return {key: _revived(each) for key, each in data.items()}
    return [_revived(each) for each in data] if isinstance(data, list) else data


def _encode_array(array: np.ndarray) -> dict[str, Any]:
    head = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size > _MOST_LISTED:
        return head | {"base64": base64.b64encode(array.tobytes()).decode()}
    return head | {"values": [x if math.isfinite(x) else repr(x) for x in array.ravel().tolist()]}


def _decode_array(data: Any) -> np.ndarray:
    dtype = {"float64": "<f8", "int64": "<i8", "bool": "|b1"}[data["dtype"]]
    if "base64" in data:
        return np.frombuffer(base64.b64decode(data["base64"], validate=True), dtype).reshape(data["shape"]).copy()
    return np.array(data["values"], dtype=dtype).reshape(data["shape"])
