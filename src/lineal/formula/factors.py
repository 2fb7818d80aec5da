"""The settings of `factor()`, which choose its baseline and the order of its levels."""

from dataclasses import replace

import polars as pl

from lineal.errors import LinealError, counted, did_you_mean, listed
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import setting
from lineal.formula.layout import Layout
from lineal.formula.levels import UNSEEN, Levels
from lineal.formula.syntax import Call, Node
from lineal.formula.transforms import whole_number


def arranged(node: Node, levels: Levels, encoding: Encoding) -> Levels:
    """`levels` in the order that `node` asks for, if it is a call of `factor()` or `i()`."""
    if not (isinstance(node, Call) and node.function in ("factor", "i")):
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
            has_several = node.function == "i" and isinstance(settings["ref"], list)
            references = settings["ref"] if has_several else [settings["ref"]]
            for reference in reversed(references):
                levels = _with_baseline(levels, _code_of_baseline(levels, reference))
            if _has_redundant_level(node, encoding, levels):  # Of columns that depend on each other, the last goes.
                levels = replace(levels, values=levels.values.gather([*range(1, len(levels)), 0]))
    except LinealError as error:
        raise node.place.error(str(error)) from None
    return levels


def _has_redundant_level(node: Call, encoding: Encoding, levels: Levels) -> bool:
    """Whether the factor has a column for every level, beside effects of units that may hold the sum of them all.

    So it is in `treated:factor(period, ref=3) | unit + period`, and with those effects written as terms.
    """
    formula = encoding.formula
    terms = [term for term in formula.fixed.terms if any(each.text == node.text for each in term)]
    main = [term[0] for term in formula.fixed.terms if len(term) == 1 and term[0] in encoding.factors]
    has_effects = bool(encoding.absorbed) or any(each.columns == node.columns for each in main)
    if node.function == "i" or not has_effects or formula.random or any(len(term) == 1 for term in terms):
        return False
    layout = Layout.of(formula.fixed, {node.text: levels}, {}, spanned=True)
    return not any(each.contrast for block in layout.blocks for each in block.variables)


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
