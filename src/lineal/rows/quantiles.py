"""Exact quantiles of a number that is computed for each row, from a few passes in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lineal.formula.quantiles import quantiles
from lineal.numerics.arrays import Array

Batch = TypeVar("Batch")


def quantiles_by_passes(
    reduce: Callable[[Callable[[Batch], Any], Any], Any], values: Callable[[Batch], tuple[Array, Array]], shares: Array
) -> Array:
    """`reduce` makes a pass, as a `RowStream`'s does, and `values` gives a batch's numbers with their counts."""
    steps, found = quantiles(shares), None
    try:
        while True:
            step = steps.send(found)
            found = reduce(partial(_summarise, step.summarise, values), step.merge)
    except StopIteration as stop:
        return np.asarray(stop.value)


def _summarise(summarise: Callable[..., Any], values: Callable[[Batch], tuple[Array, Array]], batch: Batch) -> Any:
    numbers, counts = values(batch)
    return summarise(numbers[None], counts)
