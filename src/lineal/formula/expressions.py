"""What a variable in a formula means: whether it is a factor, which columns it reads, and its values."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from lineal.errors import LinealError, did_you_mean
from lineal.formula.bases import fourier, polynomials, radial, smooths, splines  # noqa: F401  (they register functions)
from lineal.formula.group_means import GroupMeans
from lineal.formula.periods import period_length
from lineal.formula.syntax import Call, Chain, Constant, Name, Node, Prefix
from lineal.formula.transforms import TRANSFORMS, Transform
from lineal.numerics.arrays import Array, Codes
from lineal.numerics.double_double import Real, to_double_double, to_float
from lineal.runtime.forks import require_polars_threads
from lineal.sources.columns import Column, Kind, as_numbers, as_text, kind_of, widened
from lineal.sources.source import Role

_UNARY = "sqrt cbrt exp expm1 log1p log2 log10 abs sign floor ceil trunc sin cos tan sinh cosh tanh".split()
_FUNCTIONS: dict[str, tuple[Callable[..., Array], int, int]] = {  # The function; its fewest and most arguments.
    **{name: (getattr(np, name), 1, 1) for name in _UNARY},
    **{f"a{name}": (getattr(np, f"arc{name}"), 1, 1) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "log": (lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base), 1, 2),
    "logit": (lambda p: np.log(p) - np.log1p(-p), 1, 1),
    "expit": (lambda x: 1 / (1 + np.exp(-x)), 1, 1),
    "atan2": (np.arctan2, 2, 2),
    "round": (lambda x, digits=0: np.rint(x * 10.0**digits) / 10.0**digits, 1, 2),
    "ceiling": (np.ceil, 1, 1),
    "pmin": (np.minimum, 2, 2),
    "pmax": (np.maximum, 2, 2),
    "ifelse": (lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no)), 3, 3),
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_STEP_FUNCTIONS = ("sign", "floor", "ceil", "ceiling", "trunc", "round")
_HAS_OFFSET = re.compile(r":\d\d(\.\d+)?\s*(Z|[-+]\d)").search
_MOST_EXACT_POWER = 64

FUNCTION_NAMES = frozenset((*_FUNCTIONS, *TRANSFORMS, "factor", "i", "offset", "I", "c", "cbind", "pi", ""))


def bare(node: Node) -> Node:
    """The expression without any brackets or I() around it."""
    while isinstance(node, Call) and node.function in ("", "I") and len(node.children) == len(node.arguments) == 1:
        node = node.arguments[0]
    return node


def is_logical(node: Node) -> bool:
    """Whether an expression is true or false in each row, as a comparison is."""
    node = bare(node)
    return isinstance(node, Chain | Prefix) and (node.operator in _LOGIC or node.operator in ("!", "%in%"))


def is_factor(node: Node, kinds: Mapping[str, Kind]) -> bool:
    """Whether a variable has levels: text, a category, a flag, a comparison or a call of `factor()`."""
    if isinstance(node, Name):
        return kinds.get(node.name) in ("text", "category", "flag")
    return is_logical(node) or (isinstance(node, Call) and node.function in ("factor", "i"))


def is_monomial(node: Node, learned: Mapping[str, Transform]) -> bool:
    """Whether `node` only multiplies columns, so that exact arithmetic adds no rounding to theirs."""
    match node := bare(node):
        case Chain(operator="^", rest=((_, Constant(value=float(power))),)):
            return power.is_integer() and is_monomial(node.first, learned)
        case Chain(operator="*" | "/"):
            return all(is_monomial(child, learned) for child in node.children)
        case Call() if node.text in learned:
            return learned[node.text].is_monomial and all(is_monomial(each, learned) for each in data_arguments(node))
    return isinstance(node, Name | Constant)


def key_parts(node: Node) -> tuple[Node, ...]:
    """The expressions whose values together name a level: two for `a:b`, one for `factor(a)`."""
    if isinstance(node, Chain) and node.operator == ":":
        return tuple(part for child in node.children for part in key_parts(child))
    if isinstance(node, Call) and node.function in ("factor", "i"):
        if len(node.arguments) != 1 or any(key not in ("ref", "base", "levels") for key, _ in node.keywords):
            raise node.place.error("factor() takes one column, ref= for its baseline, and levels= for their order.")
        return key_parts(node.arguments[0])
    return (bare(node),)


def within_groups(node: Node) -> Node | None:
    """The grouping `g` of `center(x, by=g)` or `mean(x, by=g)`."""
    if isinstance(node, Call) and node.function in ("center", "mean"):
        return dict(node.keywords).get("by")
    return None


def data_arguments(call: Call) -> list[Node]:
    """The arguments of a call that read columns, as against its settings."""
    return [argument for argument in call.arguments if argument.columns]


def reads(node: Node, as_key: bool = False) -> Iterator[tuple[str, Role]]:
    """The columns that `node` reads, and how."""
    if as_key:
        for part in key_parts(node):
            if isinstance(part, Name):
                yield part.name, "label"
            else:
                yield from reads(part)
    elif isinstance(node, Name):
        yield node.name, "number"
    elif matched := _text_match(node):
        yield matched[0].name, "label"
    elif by := within_groups(node):
        yield from reads(node.children[0])
        yield from reads(by, as_key=True)
    else:
        for child in node.children:
            yield from reads(child)


def columns_read(nodes: Iterable[Node], role: Role, as_key: bool = False) -> list[str]:
    """The columns that these expressions read in this role, in order and with repeats."""
    return [name for node in nodes for name, used_as in reads(node, as_key) if used_as == role]


def setting(node: Node) -> Any:
    """The value of an argument that reads no column: a number, text, a flag, or a list of them."""
    if node.columns:
        hint = " Put text in quotes." if isinstance(node, Name) else ""
        raise node.place.error(f"Expected a fixed value here, not a column.{hint}")
    if isinstance(node, Call) and node.function == "c":
        return [setting(each) for each in node.arguments]
    value = node.value if isinstance(node, Constant) else float(Batch({}, {}, np.arange(1), str).vector(node)[0])
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def settings_of(call: Call, kinds: Mapping[str, Kind]) -> tuple[list[Any], dict[str, Any]]:
    """The settings after a transform's columns, by position and by name. A period's unit becomes its column's."""
    columns = data_arguments(call)
    by_position = [setting(node) for node in call.arguments[len(columns) :]]
    by_name = {key: setting(node) for key, node in call.keywords}
    if call.function not in ("fourier", "s"):
        return by_position, by_name
    column = bare(columns[0])
    kind = kinds.get(column.name) if isinstance(column, Name) else None
    try:
        if isinstance(by_name.get("period"), str):
            by_name["period"] = period_length(by_name["period"], kind)
        if len(by_position) > 1 and isinstance(by_position[1], str):
            by_position[1] = period_length(by_position[1], kind)
    except LinealError as error:
        raise call.place.error(str(error)) from None
    return by_position, by_name


def unknown_function(call: Call, others: Iterable[str] = ()) -> LinealError:
    """The error for a function that is neither lineal's nor among the `others` that a formula may call."""
    known = sorted(name for name in (*FUNCTION_NAMES, *others) if len(name) > 1)
    hint = did_you_mean(call.function.rpartition(".")[2], known)
    if not hint.startswith("Did"):
        hint = "Make the column beforehand, or pass a function of your own with functions=."
    return call.place.error(f"There is no function {call.function!r}. {hint}")


def _is_step(node: Node) -> bool:
    """Whether the value of `node` jumps at a threshold, where the last bit of an operand decides it."""
    if isinstance(node, Chain):
        return node.operator in _LOGIC or node.operator in ("%in%", "%%")
    return isinstance(node, Call) and node.function in _STEP_FUNCTIONS


def _as_decimals(values: Array) -> Array:
    """Each single-precision value as the shortest decimal that gives it: 0.2 for 0.20000000298."""
    single = values.astype(np.float32)
    decimals = widened(pl.Series(single)).to_numpy()
    return np.where(single == values, decimals, values)


def _time_in(text: str, name: str, kind: Kind, zone: str | None) -> float:
    """A date or time in a formula, on the scale of the column `name`. With no offset, it is in that column's zone."""
    time = pl.Series([text])
    if zone and not _HAS_OFFSET(text):
        require_polars_threads()
        seconds = as_numbers(time, "timestamp", name, lambda _: "the formula")
        clock = pl.Series(np.rint(seconds * 1e6).astype("datetime64[us]"))
        time = clock.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return float(as_numbers(time, kind, name, lambda _: "the formula", zone)[0])


def _text_match(node: Node) -> tuple[Name, list[str]] | None:
    """The column and texts of `g == "a"`, `g != "a"` or `g %in% c("a", "b")`."""
    if isinstance(node, Chain) and node.operator in ("==", "!=", "%in%") and len(node.rest) == 1:
        for column, other in (node.children, node.children[::-1]):
            options = other.arguments if isinstance(other, Call) and other.function == "c" else (other,)
            texts = [each.value for each in options if isinstance(each, Constant) and isinstance(each.value, str)]
            if isinstance(column, Name) and texts and len(texts) == len(options):
                return column, texts
    return None


class Batch:
    """Some rows' columns, on which variables are evaluated. `position` is each row's place in its source.

    `kinds` and `zones` are the columns' in the fit. `stored` are the columns as these rows' source holds them.
    """

    def __init__(
        self,
        numbers: Mapping[str, Array],
        labels: Mapping[str, Column],
        position: Codes,
        locate: Callable[[int], str],
        learned: Mapping[str, Transform] | None = None,
        extended: bool = False,
        kinds: Mapping[str, Kind] | None = None,
        stored: Mapping[str, Column] | None = None,
        zones: Mapping[str, str] | None = None,
    ) -> None:
        self.numbers = numbers
        self.labels = labels
        self.position = position
        self.locate = locate
        self.learned = learned or {}
        self.extended = extended  # Whether values are double-double numbers.
        self.kinds = kinds or {}
        self.stored = stored or {}
        self.zones = zones or {}
        self.known: dict[str, Real] = {}  # The values of each expression that has been evaluated, by its text.

    def __len__(self) -> int:
        return len(self.position)

    def place(self, row: int) -> str:
        return self.locate(int(self.position[row]))

    def key(self, node: Node) -> list[Column]:
        """The columns whose values name each row's level."""
        columns: list[Column] = []
        for part in key_parts(node):
            if isinstance(part, Name):
                columns.append(self.labels[part.name])
            else:
                values = self.vector(part)
                columns.append(values != 0 if is_logical(part) else values)
        return columns

    def vector(self, node: Node) -> Array:
        """An expression's value in each row, in float64."""
        return to_float(self.operand(node))

    def operand(self, node: Node) -> Real:
        """An expression's value in each row, in the batch's precision. A basis of several columns is an error."""
        values = self.values(node)
        if len(values.shape) > 1:
            raise node.place.error(f"{node.text} has several columns, so it can only be a term of its own.")
        return values

    def values(self, node: Node) -> Real:
        """A vector, or a row per column of a basis. NaN or infinity where it is undefined."""
        if node.text not in self.known:
            if isinstance(node, Name):
                values: Real = self.numbers[node.name]
            else:
                with np.errstate(all="ignore"):
                    values = self._evaluate(node)
            self.known[node.text] = to_double_double(values) if self.extended else values
        return self.known[node.text]

    def band_arguments(self, node: Node) -> list[Node]:
        """The columns of a smooth, from which it is evaluated as a band. Anything else has none."""
        if node.text in self.known or node.text not in self.learned or not self.learned[node.text].band:
            return []
        assert isinstance(node, Call)
        return data_arguments(node)

    def _evaluate(self, node: Node) -> Real:
        if matched := _text_match(node):
            require_polars_threads()
            column, texts = matched
            found = as_text(self.labels[column.name]).is_in(texts).cast(float).to_numpy()
            return 1 - found if isinstance(node, Chain) and node.operator == "!=" else found
        if _is_step(node) and (singles := list(filter(self._is_single, node.columns))):
            return self._in_decimals(singles).vector(node)
        match node:
            case Chain(operator="<" | "<=" | ">" | ">=", first=first, rest=((symbol, second),)):
                return self._logic(self._compared(first, second), symbol, self._compared(second, first))
            case Constant(value=float(value) | bool(value)):
                return np.full(len(self), float(value))
            case Call(function="pi", arguments=(), keywords=()):
                return np.full(len(self), np.pi)
            case Prefix(operator="!"):
                return self._logic(self.operand(node.operand), "==", np.zeros(len(self)))
            case Prefix():
                return -self.operand(node.operand) if node.operator == "-" else self.operand(node.operand)
            case Chain(operator="%in%", rest=((_, Call(function="c") as options),)):
                x = self.vector(node.first)
                return np.where(np.isnan(x), np.nan, np.isin(x, [self.vector(each)[:1] for each in options.arguments]))
            case Chain():
                return reduce(self._combine, node.rest, self.operand(node.first))
            case Call():
                return self._call(node)
        raise node.place.error(f"{node.text} is not a number. Text can only be compared with a column, by == or !=.")

    def _is_single(self, name: str) -> bool:
        if name not in self.numbers:
            return False
        return self.kinds.get(name) == "float32" or (name in self.stored and kind_of(self.stored[name]) == "float32")

    def _in_decimals(self, singles: list[str]) -> Batch:
        """These rows, with the single-precision columns as their user wrote them, so that 0.2 is not above 0.2."""
        numbers = {**self.numbers, **{name: _as_decimals(to_float(self.numbers[name])) for name in singles}}
        kinds = {name: kind for name, kind in self.kinds.items() if kind != "float32"}
        return Batch(numbers, self.labels, self.position, self.locate, self.learned, kinds=kinds)

    def _compared(self, node: Node, other: Node) -> Real:
        """One side of an inequality. Text that is compared with a column of dates is a date."""
        if isinstance(node, Constant) and isinstance(node.value, str) and isinstance(other, Name):
            kind = self.kinds.get(other.name)
            if kind in ("date", "timestamp"):
                return np.full(len(self), _time_in(node.value, other.name, kind, self.zones.get(other.name)))
        return self.operand(node)

    def _combine(self, left: Real, step: tuple[str, Node]) -> Real:
        symbol, node = step
        if symbol == "^" and isinstance(node, Constant) and node.value in range(1, _MOST_EXACT_POWER + 1):
            return reduce(operator.mul, [left] * int(node.value or 1))
        right = self.operand(node)
        if symbol in _ARITHMETIC:
            result: Real = _ARITHMETIC[symbol](left, right)
            return result
        if symbol in _LOGIC:
            return self._logic(left, symbol, right)
        if symbol in ("^", "%%"):
            return (np.power if symbol == "^" else np.mod)(to_float(left), to_float(right))
        raise node.place.error(f"{symbol!r} has no meaning in arithmetic.")

    def _logic(self, left: Real, symbol: str, right: Real) -> Array:
        a, b = to_float(left), to_float(right)
        return np.where(np.isnan(a) | np.isnan(b), np.nan, _LOGIC[symbol](a, b))

    def _call(self, call: Call) -> Real:
        if (inner := bare(call)) is not call:
            return self.values(inner)
        if isinstance(means := self.learned.get(call.text), GroupMeans):
            return means.of(self.operand(call.arguments[0]), self.key(dict(call.keywords)["by"]))
        if call.text in self.learned:
            return self.learned[call.text](*map(self.operand, data_arguments(call)))
        if call.function in ("factor", "i", "offset", "c", "cbind", "pi", "I", *TRANSFORMS):
            raise call.place.error(f"{call.function}() cannot be used like this.")
        if call.function not in _FUNCTIONS:
            raise unknown_function(call)
        function, fewest, most = _FUNCTIONS[call.function]
        if not fewest <= len(call.children) <= most or any(key not in ("base", "digits") for key, _ in call.keywords):
            count = f"{fewest} or {most}" if most > fewest else str(fewest)
            raise call.place.error(f"{call.function}() takes {count} plain argument{'s' if most > 1 else ''}.")
        return function(*map(self.vector, call.children))
