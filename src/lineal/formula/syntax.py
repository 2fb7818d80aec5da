"""The formula language's grammar: text to a tree. Nothing here or elsewhere evaluates a formula as Python."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from lineal.errors import LinealError
from lineal.lazy import cached_property

MAX_NESTING = 40
MAX_LENGTH = 2_000_000

SHIFTS = ("lag", "lead", "diff")
DERIVED = (*SHIFTS, "year", "quarter", "month", "weekday", "hour", "cut")


class Place(NamedTuple):
    """A position in a formula's text."""

    source: str
    at: int

    def error(self, problem: str) -> LinealError:
        start = max(self.at - 50, 0)
        before, after = (
            "".join(c if c.isprintable() else " " for c in part)
            for part in (("..." if start else "") + self.source[start : self.at], self.source[self.at : self.at + 30])
        )
        return LinealError(f"{problem}\n  {before}{after}\n  {' ' * display_width(before)}^")


def display_width(text: str) -> int:
    """How many cells of a terminal `text` fills."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(c) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text
    )


@dataclass(frozen=True)
class Node:
    """`text` is a node's standard spelling: two nodes mean the same where it is the same."""

    place: Place = field(repr=False)

    @cached_property
    def text(self) -> str:
        raise NotImplementedError

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def walk(self) -> Iterator[Node]:
        """Every node of this tree, children before parents."""
        for child in self.children:
            yield from child.walk()
        yield self

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.name for node in self.walk() if isinstance(node, Name)))


@dataclass(frozen=True)
class Name(Node):
    name: str

    def __post_init__(self) -> None:
        vars(self).update(text=quoted(self.name), columns=(self.name,))  # At once: '.' may make thousands.


@dataclass(frozen=True)
class Constant(Node):
    value: float | bool | str | None

    @cached_property
    def text(self) -> str:
        return repr(self.value).removesuffix(".0")


@dataclass(frozen=True)
class Dot(Node):
    @cached_property
    def text(self) -> str:
        return "."


@dataclass(frozen=True)
class Call(Node):
    """`f(a, key=b)`. Brackets are the call with no name, and `[1, 2]` is `c(1, 2)`."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.arguments, *(value for _, value in self.keywords))

    @cached_property
    def text(self) -> str:
        parts = [node.text for node in self.arguments] + [f"{key}={node.text}" for key, node in self.keywords]
        return f"{self.function}({', '.join(parts)})"


@dataclass(frozen=True)
class Derived(Name):
    """A call such as `lag(x)` or `month(d)`, which is worked out before the fit and is then a column like any other."""

    call: Call

    def __post_init__(self) -> None:
        vars(self).update(text=self.name, columns=(self.name,))


@dataclass(frozen=True)
class Prefix(Node):
    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    @cached_property
    def text(self) -> str:
        return self.operator + self.operand.text


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined by operators of equal precedence. It is flat, so ten thousand terms do not nest."""

    first: Node
    rest: tuple[tuple[str, Node], ...]

    @property
    def operator(self) -> str:
        return self.rest[0][0]

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.first, *(node for _, node in self.rest))

    @cached_property
    def text(self) -> str:
        return self.first.text + "".join((op if op in "^:/" else f" {op} ") + node.text for op, node in self.rest)


_LEVELS = (("~",), ("|", "||"), ("&",), ("!",), ("==", "!=", "<", "<=", ">", ">="), ("+", "-"), ("*", "/"))
_PRECEDENCE = {
    op: rank for rank, ops in enumerate((*_LEVELS, ("%in%", "%%", "%/%"), (":",), ("sign",), ("^",))) for op in ops
}
_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "NULL": None}
_PUNCTUATION = r"""\s!-\-/:-@\[-^`{-~"""  # Every other character, of any script, may be part of a name.
_NAME = rf"(?:[^{_PUNCTUATION}0-9.]|\.(?=[^{_PUNCTUATION}0-9]))[^{_PUNCTUATION}]*"
_IS_NAME = re.compile(_NAME).fullmatch
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)|(?P<name>(?:\w+::)?{_NAME})
    |(?P<quoted>`(?:[^`]|``)+`)|(?P<string>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||&&|[=!<>]=|%in%|%%|%/%|[-+*/:^~|&!<>()\[\]{{}},=.])|(?P<end>\Z)|(?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
_QUOTE_ADVICE = "Put a name with spaces or symbols in `backticks`."
_SYNONYMS = {"**": "^", "&&": "&"}
_ADVICE = {  # For what other languages would allow where lineal expects an operator.
    "$": f"Name a column by itself, as in x for data$x. {_QUOTE_ADVICE}",
    "[": "Name a column by itself, as in x for data['x']. For a slope in each group, write factor(g):x.",
    "%": f"Write %% for a remainder. {_QUOTE_ADVICE}",
    "=": "A formula reads like y ~ x, a comparison like I(x == 1), and instruments like y ~ w | x ~ z.",
    ".": "Write a function, as in as.numeric(x > 0), for a method.",
    "and": "Write & for 'and'.",
    "or": "Write | for 'or', inside I().",
    "in": "Write I(g %in% c('a', 'b')).",
    "if": "Write ifelse(test, yes, no).",
}


def _advice(word: str) -> str:
    return _ADVICE.get("." if word.startswith(".") else word, _QUOTE_ADVICE)


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    plain = (name.isidentifier() or _IS_NAME(name)) and name not in _WORDS
    return name if plain else "`" + name.replace("`", "``") + "`"


@lru_cache(maxsize=256)
def parse(source: str) -> Node:
    """The tree of a formula or an expression. Trees are frozen, so all callers can share them."""
    if len(source) > MAX_LENGTH:
        raise LinealError(f"A formula may have {MAX_LENGTH:,} characters at most. Use '.' for all other columns.")
    parser = _Parser(source)
    tree = parser.expression(0, 0)
    if parser.kind != "end":
        if parser.word in (")", "]", "}"):
            raise parser.place.error(f"This {parser.word!r} closes nothing.")
        raise parser.place.error(f"Expected an operator such as '+' before {parser.word!r}. {_advice(parser.word)}")
    return tree


class _Parser:
    """Precedence climbing, with R's precedences."""

    def __init__(self, source: str) -> None:
        self.source, self.tokens = source, _TOKEN.finditer(source)
        self.advance()

    def advance(self) -> None:
        token = next(self.tokens)
        self.kind = token.lastgroup or ""
        self.word = _SYNONYMS.get(token[self.kind], token[self.kind])
        self.place = Place(self.source, token.start(self.kind))
        if self.kind == "stray":
            if self.word in "`'\"":
                raise self.place.error("This quote is never closed.")
            raise self.place.error(f"{self.word!r} has no meaning here. {_advice(self.word)}")

    def accept(self, symbol: str) -> bool:
        if found := self.word == symbol:
            self.advance()
        return found

    def precedence(self) -> int:
        return _PRECEDENCE.get(self.word, -1) if self.kind == "symbol" and self.word != "!" else -1

    def expression(self, least: int, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise self.place.error(f"The formula is nested more than {MAX_NESTING} levels deep.")
        tree = self.operand(depth)
        while (rank := self.precedence()) >= least:
            rest = []
            while self.precedence() == rank:
                operator = self.word
                self.advance()
                next_rank = rank if operator == "^" else rank + 1  # Only powers group from the right.
                rest.append((operator, self.expression(next_rank, depth + 1)))
            tree = Chain(tree.place, tree, tuple(rest))
            depth += 1
        return tree

    def operand(self, depth: int) -> Node:
        kind, word, place = self.kind, self.word, self.place
        if kind == "end":
            raise place.error("The formula ends too soon: expected a column, a number or '('.")
        if kind == "symbol" and word not in "([{.-+!":
            example = {"~": " A formula reads like y ~ x.", "/": " Write floor(a/b) for a // b."}.get(word, "")
            raise place.error(f"Expected a column, a number or '(', but found {word!r}.{example}")
        self.advance()
        if kind == "number":
            return Constant(place, float(word.removesuffix("L")))
        if kind == "string":
            return Constant(place, word[1:-1])
        if kind == "quoted":
            return Name(place, word[1:-1].replace("``", "`"))
        if kind == "name":
            if self.accept("("):
                call = self.call(place, word, ")", depth)
                return Derived(place, call.text, call) if word in DERIVED else call
            return Constant(place, _WORDS[word]) if word in _WORDS else Name(place, word)
        if word == ".":
            return Dot(place)
        if word == "[":
            return self.call(place, "c", "]", depth)
        if word == "{":  # formulaic's {x + 1}.
            return self.call(place, "I", "}", depth)
        if word == "(":
            inner = self.expression(0, depth + 1)
            if self.accept(","):  # Python's tuple.
                others = self.call(place, "c", ")", depth)
                return Call(place, "c", (inner, *others.arguments), others.keywords)
            self.close(place, ")")
            return Call(place, "", (inner,))
        return Prefix(place, word, self.expression(_PRECEDENCE["!" if word == "!" else "sign"], depth + 1))

    def call(self, place: Place, function: str, closer: str, depth: int) -> Call:
        arguments, keywords = [], {}
        while self.word != closer:
            value = self.expression(0, depth + 1)
            if isinstance(value, Name) and self.accept("="):
                if value.name in keywords:
                    raise value.place.error(f"{value.name!r} is given twice.")
                keywords[value.name] = self.expression(0, depth + 1)
            else:
                arguments.append(value)
            if not self.accept(","):
                break
        self.close(place, closer)
        return Call(place, function, tuple(arguments), tuple(keywords.items()))

    def close(self, opened: Place, closer: str) -> None:
        if self.kind == "end":
            raise opened.error(f"This is never closed: a {closer!r} is missing.")
        if not self.accept(closer):
            raise self.place.error(f"Expected {closer!r} or an operator before {self.word!r}. {_advice(self.word)}")
