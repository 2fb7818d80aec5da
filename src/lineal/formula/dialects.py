"""Formulas as users of R, patsy, formulaic and fixest write them, rewritten in lineal's own spelling.

A formula is rewritten once, when a model is fitted. So the summary, the names of the coefficients and the saved model
all show how it was read, and the rest of lineal knows one spelling of each thing.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from lineal.formula import dialect_names
from lineal.formula.derived import shifts_written, stored_columns
from lineal.formula.expressions import FUNCTION_NAMES, bare, is_logical, unknown_function
from lineal.formula.instruments import parts_of
from lineal.formula.residual_terms import STRUCTURES, is_residual_term, residual_term
from lineal.formula.syntax import DERIVED, Call, Chain, Constant, Derived, Name, Node, Prefix, parse, quoted
from lineal.formula.terms import has_random_term, sides

Settings = dict[str, str]  # The text of each keyword argument.

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_FACTORS = ("factor", "C", "relevel", "interaction")
_MOST_IN_A_RANGE = 1000
_STRAY_SIGN = (
    "Nothing stands before this '{}'. If a name in `backticks` is missing here, the shell has removed it: "
    "put the formula in 'single quotes'."
)


def respelled(text: str, columns: Collection[str], functions: Collection[str], is_grouping: bool = False) -> str:
    """A formula, or an option such as `weights` or `cluster`, in lineal's spelling.

    The data's `columns` and the user's own `functions` keep their meanings.
    """
    shadowed = frozenset(name for name in dialect_names.CONSTANTS if name in text and name in columns)
    return _respelled(text, shadowed, frozenset(functions), is_grouping)


def columns_named(formula: str, functions: Collection[str] = ()) -> Sequence[str]:
    """The columns that `formula` may read. It is for data that are not open yet, so `pi` counts as one."""
    sides(formula)
    return _columns_named(formula, frozenset(functions))


@lru_cache(maxsize=256)
def _columns_named(formula: str, functions: frozenset[str]) -> tuple[str, ...]:
    spelled = sides(respelled(formula, dialect_names.CONSTANTS, functions))
    return tuple(stored_columns(name for side in spelled for name in side.columns))


def with_random_intercept(formula: str) -> str:
    """`y ~ 1 | g` as `y ~ (1 | g)`, for a model that has random terms and absorbs nothing."""
    right = sides(formula)[1]
    if not (isinstance(right, Chain) and right.operator == "|") or has_random_term(formula):
        return formula
    if right.first.text != "1":  # lme4 would leave x out of the fixed part, and nlme would keep it.
        x, g = right.first.text, right.children[1].text
        slopes = "" if "(" in x else f", or {x} + ({x} | {g}) for slopes too"
        raise right.children[1].place.error(
            f"This model does not absorb factors after '|'. Add {g} as a term, or as a random term. "
            f"A random term goes in brackets: {x} + (1 | {g}) for an intercept per group{slopes}."
        )
    start = right.place.at
    return f"{formula[:start]}({formula[start:]})"


@lru_cache(maxsize=256)
def _respelled(text: str, shadowed: frozenset[str], functions: frozenset[str], is_grouping: bool) -> str:
    tree, speller = parse(text), _Speller(shadowed, functions)
    if is_grouping:
        spelled = speller.grouping(tree)
    elif isinstance(tree, Chain) and tree.operator == "~" and len(tree.rest) == 1:
        spelled = f"{speller.response(tree.first)} ~ {speller.terms(tree.children[1])}"
    elif isinstance(tree, Chain) and tree.operator == "~" and (parts := parts_of(sides(text)[1])):
        spelled = "{} ~ {} | {} ~ {}".format(speller.response(tree.first), *map(speller.terms, parts))
    else:
        spelled = speller.expression(tree)
    return text if spelled == tree.text or parse(spelled).text == tree.text else spelled


@dataclass(frozen=True)
class _Speller:
    """Writes a tree as text. An operator's meaning depends on its place: among terms, groups or in arithmetic."""

    shadowed: frozenset[str]  # The columns that are named like a constant, such as `pi`.
    functions: frozenset[str]

    def response(self, node: Node) -> str:
        if isinstance(node, Call) and node.function == "c":  # fixest's several responses.
            return " + ".join(map(self.operand, node.arguments)) or node.text
        _refuse_stray_plus(node)
        return self.expression(node)

    def terms(self, node: Node) -> str:
        _refuse_stray_plus(node)
        match node:
            case Chain(operator="|" | "||", first=first, rest=rest):
                parts = [(bar, each) for bar, each in rest if each.text != "0"]  # lfe writes 0 for an empty part.
                if len(parts) > 1 or (parts and parts[0][1] is not rest[0][1]):
                    raise parts[-1][1].place.error(
                        "A formula has one part after '|', as in y ~ x | a + b. Name clusters with cluster=. "
                        "For instruments, use iv with y ~ exogenous | endogenous ~ instruments."
                    )
                return self.terms(first) + "".join(f" {bar} {self.grouping(each)}" for bar, each in parts)
            case Chain(operator="+" | "-" | "*" | "/" | ":" | "^" | "%in%"):
                return _joined(node, [self.terms(child) for child in node.children])
            case Prefix(operator="-"):
                return "-" + self.terms(node.operand)
            case Call(function="", arguments=(inner,)):
                return f"({self.terms(inner)})"
            case Call(arguments=(inner,), keywords=()) if is_residual_term(node):
                return f"{node.function}({self.terms(inner)})"
            case Call(function=name) if name in STRUCTURES and name not in self.functions:
                return residual_term(node).text  # It lacks its group, so this raises the error that says so.
            case Derived(call=call):
                return self.derived(call, is_term=True)
            case Name():  # A constant is not a term, so this `pi` can only be a column.
                return node.text
        return self.expression(node)

    def grouping(self, node: Node) -> str:
        _refuse_stray_plus(node)
        match node:
            case Call() if is_residual_term(node) or (not node.function and _has_bar(node)):
                raise node.place.error(
                    f"{node.text} is not a group. A model with such a term does not absorb factors after '|', "
                    "so add them as terms."
                )
            case Chain(operator="^", first=first, rest=((_, second),)) if second.columns:  # fixest's a^b.
                return f"{self.grouping(first)}:{self.grouping(second)}"
            case Chain(operator="+" | "-" | "*" | "/" | ":" | "^" | "%in%"):
                return _joined(node, [self.grouping(child) for child in node.children])
            case Call(function="", arguments=(inner,)):
                return f"({self.grouping(inner)})"
            case Name() if not isinstance(node, Derived):
                return node.text
        return self.expression(node)

    def derived(self, call: Call, is_term: bool = False) -> str:
        """Among terms, `lag(x, 1:2)` is a sum of two."""
        if call.function in self.functions:
            return self.call(call)
        columns = [self.expression(each) for each in call.arguments[:1]]
        arguments = [*columns, *map(self.setting, call.arguments[1:])]
        return shifts_written(call, arguments, {key: self.setting(each) for key, each in call.keywords}, is_term)

    def expression(self, node: Node) -> str:
        match node:
            case Derived(call=call):
                return self.derived(call)
            case Name(name=name) if name in dialect_names.CONSTANTS and name not in self.shadowed:
                return dialect_names.CONSTANTS[name]
            case Constant(value=str(value)):
                return f'"{value}"' if "'" in value else f"'{value}'"
            case Constant():
                return node.text.replace("inf", "1e999")
            case Prefix():
                return node.operator + self.expression(node.operand)
            case Chain() if any(symbol == "%/%" for symbol, _ in node.rest):
                if len(node.rest) > 1:
                    raise node.place.error("Put brackets around a whole-number division, or write floor(a/b).")
                return "floor({}/{})".format(*map(self.operand, node.children))
            case Chain(operator="%in%", first=first, rest=((_, options),)):
                return f"{self.expression(first)} %in% {self.setting(options)}"
            case Chain(rest=(_, _, *_)) if node.operator in _COMPARISONS:  # Python's 0 < x < 1.
                pairs = itertools.pairwise(map(self.expression, node.children))
                steps = [f"{a} {symbol} {b}" for (a, b), (symbol, _) in zip(pairs, node.rest, strict=True)]
                return f"({' & '.join(steps)})"
            case Chain(operator="==" | "!="):  # factor(g) == 'a' compares the labels of g.
                return _joined(node, [self.factor(child)[0] for child in node.children])
            case Chain():
                return _joined(node, [self.expression(child) for child in node.children])
            case Call():
                return self.call(node)
        return node.text

    def operand(self, node: Node) -> str:
        """An expression that can stand beside any operator."""
        text = self.expression(node)
        return f"({text})" if isinstance(node, Chain | Prefix) else text

    def setting(self, node: Node) -> str:
        """An argument that is a fixed value, where R's `T` and `1:3` have their meanings."""
        match node:
            case Name(name=name) if name in dialect_names.FLAGS:
                return dialect_names.FLAGS[name]
            case Chain(first=Constant(value=float(low)), rest=((":", Constant(value=float(high))),)):
                if low.is_integer() and high.is_integer() and abs(high - low) < _MOST_IN_A_RANGE:
                    step = 1 if high >= low else -1
                    return f"c({', '.join(map(str, range(int(low), int(high) + step, step)))})"
        return self.expression(node)

    def call(self, call: Call) -> str:
        if call.function in self.functions:
            arguments = [self.expression(each) for each in call.arguments]
            return _written(call.function, arguments, {key: self.setting(each) for key, each in call.keywords})
        name = dialect_names.plain_name(call.function)
        if name in dialect_names.ADVICE:
            raise call.place.error(f"There is no function {call.function!r}. {dialect_names.ADVICE[name]}")
        if name in _FACTORS:
            column, settings = self.factor(call)
            return _written("factor", [column], settings)
        if name == "i":
            return self.indicators(call)
        if name in DERIVED:
            return self.derived(Call(call.place, name, call.arguments, call.keywords))
        if name in ("Q", "as.Date", "Timestamp"):
            match call.children:
                case (Constant(value=str(text)) as only,) if text:
                    return quoted(text) if name == "Q" else self.expression(only)
            raise call.place.error(f"{call.function}() takes one text in quotes.")
        if name in dialect_names.TEMPLATES:
            return self.from_template(call, dialect_names.TEMPLATES[name])
        if name not in FUNCTION_NAMES:
            return self.method(call)
        if name in ("min", "max") and len(call.arguments) > 1:
            raise call.place.error(f"{name}() takes one column. For the {name}imum in each row, write p{name}().")
        renamed = dialect_names.KEYWORDS.get(name, {})
        spell = self.expression if name in ("log", "round") else self.setting  # Their keywords may be columns.
        settings = {renamed.get(key, key): spell(each) for key, each in call.keywords if key != "na.rm"}
        settings = dialect_names.DEFAULTS.get(call.function.rpartition(".")[2], {}) | settings
        return _written(name, [self.expression(each) for each in call.arguments], settings)

    def indicators(self, call: Call) -> str:
        """fixest's `i(f, x, ref)`, where the reference may come without its name."""
        columns = [self.expression(each) for each in call.arguments if each.columns]
        references = [("ref", each) for each in call.arguments[len(columns) :]] + list(call.keywords)
        if len(columns) not in (1, 2) or [key for key, _ in references] not in ([], ["ref"]):
            raise call.place.error("i() takes a factor, any column to multiply it by, and ref=: i(period, x, ref=3).")
        return _written("i", columns, {key: self.setting(each) for key, each in references})

    def from_template(self, call: Call, template: str) -> str:
        count = template.count("{}")
        if call.keywords or len(call.arguments) != count:
            raise call.place.error(f"{call.function}() takes {count} plain argument{'s' if count > 1 else ''}.")
        if template == "I({})":
            (only,) = call.arguments  # I() of a comparison would be a factor, and the user asks for a number.
            return f"I(1 * {self.operand(only)})" if is_logical(only) else f"I({self.factor(only)[0]})"
        return template.format(*map(self.operand, call.arguments))

    def method(self, call: Call) -> str:
        """A method of a pandas column, such as `x.mean()`, which the parser takes for a function's name."""
        column, _, method = call.function.rpartition(".")
        if column and column not in dialect_names.MODULES and not call.keywords:
            template = dialect_names.METHODS.get(method, "")
            if template.count("{}") == 1 + len(call.arguments):
                return template.format(quoted(column), *map(self.expression, call.arguments))
            if method in dialect_names.ADVICE:
                raise call.place.error(f"There is no function {call.function!r}. {dialect_names.ADVICE[method]}")
        raise unknown_function(call, [*self.functions, *DERIVED, "relevel", "interaction"])

    def factor(self, node: Node) -> tuple[str, Settings]:
        """The column and the settings of the `factor()` that `node` amounts to."""
        if not isinstance(node, Call) or node.function in self.functions:
            return self.expression(node), {}
        name = dialect_names.plain_name(node.function)
        if name not in _FACTORS:
            return self.expression(node), {}
        if not node.arguments:
            raise node.place.error(f"{node.function}() needs a column.")
        if name == "interaction":
            return self.interaction(node), {}
        column, settings = self.factor(node.arguments[0])
        second = {"factor": "levels", "C": "contrast", "relevel": "ref"}[name]
        for key, value in [*((second, each) for each in node.arguments[1:]), *node.keywords]:
            if key in ("contrast", "contrasts", "contr"):
                settings = _merged(settings, self.coding(value))
            elif key == "ref" and name == "relevel" and isinstance(value, Constant) and type(value.value) is float:
                settings = _merged(settings, {"base": value.text})  # R reads a number here as a position.
            elif key in ("ref", "base", "levels"):
                settings = _merged(settings, {key: self.setting(value)})
            elif key != "ordered":
                raise node.place.error(f"{node.function}() takes one column, and ref= or levels=.")
            elif self.setting(value) != "False":
                raise value.place.error(dialect_names.ADVICE["ordered"])
        return column, settings

    def interaction(self, call: Call) -> str:
        parts = [each for each in call.arguments if each.columns]  # paste() may have separators among its columns.
        if not parts or any(key not in ("drop", "sep", "lex.order") for key, _ in call.keywords):
            raise call.place.error(f"{call.function}() takes columns, as in interaction(a, b).")
        columns = [self.factor(each)[0] for each in parts]
        return ":".join(f"({text})" if isinstance(parse(text), Chain | Prefix) else text for text in columns)

    def coding(self, node: Node) -> Settings:
        """The baseline that a coding such as `Treatment('a')` or `contr.treatment(3, base=2)` chooses."""
        node = bare(node)
        name = node.function if isinstance(node, Call) else node.text.strip("'")
        name = name.removeprefix("patsy.").removeprefix("contr.")
        if name not in ("Treatment", "treatment", "SAS"):
            raise node.place.error(dialect_names.OTHER_CODINGS)
        if name == "SAS":
            return {"base": "-1"}
        if not isinstance(node, Call):
            return {}
        keywords = dict(node.keywords)
        if keywords.keys() - {"reference", "base", "n"}:
            raise node.place.error(f"{node.function}() takes the baseline alone, as in Treatment('a').")
        if name == "treatment" and (node.arguments or "n" in keywords):  # R's takes the number of levels first.
            chosen = [*node.arguments[1:], *(value for key, value in node.keywords if key != "n")]
            return {"base": self.setting(chosen[0])} if chosen else {}
        return {"ref": self.setting(node.children[0])} if node.children else {}


def _has_bar(node: Node) -> bool:
    return any(isinstance(each, Chain) and each.operator in ("|", "||") for each in node.children)


def _refuse_stray_plus(node: Node) -> None:
    if isinstance(node, Prefix) and node.operator == "+":
        raise node.place.error(_STRAY_SIGN.format("+"))
    if isinstance(node, Chain) and node.operator in ("+", "-"):
        _refuse_stray_plus(node.first)
        for symbol, each in node.rest:
            _refuse_stray_plus(each)
            if symbol == "+" and isinstance(each, Prefix) and each.place.source[each.place.at + 1].isspace():
                raise each.place.error(_STRAY_SIGN.format("-"))  # As in `x +  - 1`, but not R's `x + -1`.


def _merged(earlier: Settings, later: Settings) -> Settings:
    """A later choice of baseline replaces an earlier one."""
    if later:
        earlier = {key: text for key, text in earlier.items() if key == "levels"}
    return earlier | later


def _joined(chain: Chain, operands: list[str]) -> str:
    symbols = [symbol if symbol in "^:/" else f" {symbol} " for symbol, _ in chain.rest]
    return operands[0] + "".join(symbol + text for symbol, text in zip(symbols, operands[1:], strict=True))


def _written(function: str, arguments: list[str], settings: Mapping[str, str]) -> str:
    return f"{function}({', '.join([*arguments, *(f'{quoted(key)}={text}' for key, text in settings.items())])})"
