"""The settings of `factor()`, which choose its baseline and the order of its levels."""

from dataclasses import replace

import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed
from lineal.formula.expressions import setting
from lineal.formula.levels import UNSEEN, Levels
from lineal.formula.syntax import Call, Node
from lineal.formula.transforms import whole_number


def arranged(node: Node, levels: Levels) -> Levels:
    """`levels` in the order that `node` asks for, if it is a call of `factor()`."""
    if not (isinstance(node, Call) and node.function == "factor"):
        return levels
    settings = {key: setting(value) for key, value in node.keywords}
    try:
        if "levels" in settings:
            levels = _in_order(levels, settings["levels"])
        if isinstance(settings.get("base"), str):  # formulaic names the level here, and R gives its position.
            settings["ref"] = settings.pop("base")
        if "base" in settings:
            levels = _with_baseline(levels, _code_at(levels, settings["base"]))
        if "ref" in settings:
            levels = _with_baseline(levels, _code_of_baseline(levels, settings["ref"]))
    except LinealError as error:
        raise node.place.error(str(error)) from None
    return levels


def _in_order(levels: Levels, order: object) -> Levels:
    """A listed level that no row has is left out, as it is from a declared category."""
    if not isinstance(order, list):
        raise LinealError(f"levels must be a list such as ['low', 'high']; got {order!r}.")
    codes = dict.fromkeys(_code_of(levels, level) for level in order)
    codes.pop(UNSEEN, None)
    unlisted = [repr(label) for code, label in enumerate(levels.labels) if code not in codes]
    if unlisted:
        raise LinealError(f"levels= leaves out {listed(unlisted)}. List every level, or drop those rows.")
    return replace(levels, values=levels.values.gather(list(codes)))


def _with_baseline(levels: Levels, baseline: int) -> Levels:
    others = [code for code in range(len(levels)) if code != baseline]
    return replace(levels, values=levels.values.gather([baseline, *others]))


def _code_of(levels: Levels, level: object) -> int:
    if levels.parts:
        code = levels.labels.index_of(str(level))
        return UNSEEN if code is None else code
    value = str(level) if isinstance(level, list | None) else level
    return int(levels.codes(pl.Series([value]))[0])


def _code_of_baseline(levels: Levels, level: object) -> int:
    code = _code_of(levels, level)
    if code == UNSEEN:
        raise LinealError(f"No row has the level {str(level)!r}. {did_you_mean(str(level), levels.labels)}")
    return code


def _code_at(levels: Levels, position: object) -> int:
    """Positions count from 1, as in R, or back from -1 for the last level."""
    if position not in range(-len(levels), len(levels) + 1) or position == 0:
        raise LinealError(
            f"The baseline is given as position {position!r} among {counted(len(levels), 'level')}. "
            f"To choose it by its value, write ref={str(position)!r}."
        )
    place = whole_number("base", position, -len(levels), len(levels))
    return place - 1 if place > 0 else place + len(levels)
