"""Records as plain JSON values, and back.

Reading follows the declared schema and the type annotations, so a file can build only what a fit may hold.
"""

import base64
import dataclasses
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from lineal.errors import LinealError
from lineal.options import Common, alternatives
from lineal.schema import RECORDS, saved_fields, tag_of

_MOST_LISTED = 4096  # Longer arrays are written as base64.
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_NOT_FINITE = ("nan", "inf", "-inf")


def encode(value: Any, *, for_pickle: bool = False) -> Any:
    """`value` as JSON's types. For a pickle, arrays are bytes and the user's functions stay as they are."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            return _encode_array(value.astype(_DTYPES[value.dtype.kind], copy=False), for_pickle)
        if isinstance(value, pl.Series):
            return {"text": value.to_list()} if value.dtype == pl.String else plain(value.to_numpy())
        if isinstance(value, Common):
            options = {name: plain(getattr(value, name)) for name in value.declared() if name != "functions"}
            return options | {"functions": functions(value.functions)}
        if dataclasses.is_dataclass(value):
            cls: type = type(value)
            record = {"type": tag_of(cls)}
            for field in saved_fields(cls):
                content = getattr(value, field.attribute)
                record[field.name] = functions(content) if _holds_functions(field.hint) else plain(content)
            return record
        if isinstance(value, Mapping):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        raise TypeError(f"{type(value).__name__} cannot be saved")

    def functions(value: Any) -> Any:
        if (callable(value) or value) and not for_pickle:
            raise LinealError(
                "This model calls a function of your own, and a model file holds no code. "
                "Pickle the fit instead, or add the function's columns to the data."
            )
        return value

    return plain(value)


def decode(data: Any, hint: Any) -> Any:
    """The value of the type `hint` that `data` stand for. Raises TypeError, ValueError or KeyError if there is none."""
    *others, last = alternatives(hint)
    for kind in others:
        try:
            return decode(data, kind)
        except (TypeError, KeyError):
            continue
    origin = typing.get_origin(last) or last
    arguments = typing.get_args(last)
    if hasattr(origin, "__value__"):  # An alias made by the `type` statement, as NDArray is from NumPy 2.5.
        return decode(data, origin.__value__)
    if origin is np.ndarray:
        return _decode_array(data)
    if origin is pl.Series:
        if "text" in data:
            return pl.Series(decode(data["text"], list[str]), dtype=pl.String)
        return pl.Series(_decode_array(data))
    if origin is Any:
        return _with_floats(data)
    if origin is Literal and data in arguments:
        return data
    if origin is Callable and callable(data):
        return data
    if origin is float and (isinstance(data, dict) or type(data) in (int, float)):
        return _with_floats(data) + 0
    if origin in (str, int, bool, type(None)) and type(data) is origin:
        return data
    if origin in (dict, Mapping) and isinstance(data, dict):
        return {key: decode(each, arguments[1]) for key, each in data.items()}
    if origin in (list, tuple, Sequence) and isinstance(data, list):
        return _decode_sequence(data, origin, arguments)
    if isinstance(origin, type) and isinstance(data, dict):
        return _decode_record(data, origin)
    raise TypeError(f"expected {getattr(origin, '__name__', origin)}, found {data!r:.40}")


def _holds_functions(hint: Any) -> bool:
    return any(typing.get_origin(each) is Callable for each in (hint, *typing.get_args(hint)))


def _decode_sequence(data: list[Any], origin: Any, arguments: tuple[Any, ...]) -> Any:
    has_fixed_length = origin is tuple and arguments[-1] is not ...
    hints = arguments if has_fixed_length else [arguments[0]] * len(data)
    values = [decode(each, hint) for each, hint in zip(data, hints, strict=True)]
    return values if origin is list else tuple(values)


def _decode_record(data: dict[str, Any], expected: type) -> Any:
    if issubclass(expected, Common):
        return expected.checked(_with_floats(data))
    cls: Any = RECORDS[data["type"]]
    if expected not in cls.__mro__:
        raise TypeError(f"expected {expected.__name__}, found {data['type']}")
    present = [field for field in saved_fields(cls) if field.name in data]
    return cls(**{field.attribute: decode(data[field.name], field.hint) for field in present})


def _with_floats(data: Any) -> Any:
    """Plain JSON values, with the floats that JSON lacks put back."""
    if isinstance(data, dict):
        if data.get("float") in _NOT_FINITE:
            return float(data["float"])
        return {key: _with_floats(each) for key, each in data.items()}
    return [_with_floats(each) for each in data] if isinstance(data, list) else data


def _encode_array(array: np.ndarray, as_bytes: bool) -> dict[str, Any]:
    head = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if as_bytes:
        return head | {"bytes": array.tobytes()}
    if array.size > _MOST_LISTED:
        return head | {"base64": base64.b64encode(array.tobytes()).decode()}
    return head | {"values": [x if math.isfinite(x) else repr(x) for x in array.ravel().tolist()]}


def _decode_array(data: Any) -> np.ndarray:
    dtype = {"float64": "<f8", "int64": "<i8", "bool": "|b1"}[data["dtype"]]
    if "values" in data:
        return np.array(data["values"], dtype=dtype).reshape(data["shape"])
    content = data["bytes"] if "bytes" in data else base64.b64decode(data["base64"], validate=True)
    return np.frombuffer(content, dtype).reshape(data["shape"]).copy()
