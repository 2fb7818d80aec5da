"""R's term algebra: from a formula's tree to its responses, terms, offsets and groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce

from lineal.errors import LinealError
from lineal.formula.instruments import Parts, parts_of, refuse_brackets
from lineal.formula.residual_terms import ResidualTerm, is_residual_term, residual_term
from lineal.formula.syntax import Call, Chain, Constant, Dot, Name, Node, Place, Prefix, parse

MAX_INTERACTIONS = 100_000

Term = tuple[Node, ...]  # The variables that multiply.


@dataclass(frozen=True)
class Terms:
    """One side of a model: whether it has an intercept, and its terms, from main effects to interactions."""

    intercept: bool
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class RandomTerm:
    """`(effects | group)`, or `(effects || group)` where the effects are not `correlated`."""

    effects: Terms
    group: Node
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """What a formula means, once its operators have been multiplied out."""

    responses: tuple[Node, ...]
    fixed: Terms
    offsets: tuple[Node, ...]
    random: tuple[RandomTerm, ...]
    absorbed: tuple[Node, ...]
    residual: ResidualTerm | None = None
    endogenous: tuple[Term, ...] = ()  # They end `fixed`, unless the instruments follow them there.
    instruments: tuple[Term, ...] = ()

    def with_instruments(self) -> Formula:
        return replace(self, fixed=Terms(self.fixed.intercept, self.fixed.terms + self.instruments))


def sides(text: str) -> tuple[Node, Node]:
    """Parse a formula into the trees to the left and to the right of its first '~'."""
    if not isinstance(text, str):
        raise LinealError(f"The first argument is a formula such as 'y ~ x'; got {type(text).__name__}.")
    return _sides(text)


@lru_cache(maxsize=256)
def _sides(text: str) -> tuple[Node, Node]:
    tree = parse(text)
    if not (isinstance(tree, Chain) and tree.operator == "~"):
        raise Place(text, len(text)).error("A formula needs a response, '~' and predictors, as in y ~ x.")
    right = Chain(tree.rest[0][1].place, tree.rest[0][1], tree.rest[1:]) if tree.rest[1:] else tree.rest[0][1]
    if text.count("~") > 1:
        refuse_brackets(tree.first, right)
        parts_of(right)
    return tree.first, right


def has_random_term(text: str) -> bool:
    def holds(node: Node) -> bool:
        if isinstance(node, Call):
            return not node.function and (_is_bar(node.arguments[0]) or holds(node.arguments[0]))
        return any(map(holds, node.children))

    return holds(sides(text)[1])


def has_residual_term(text: str) -> bool:
    return any(map(is_residual_term, sides(text)[1].walk()))


def expand(text: str, spare: Sequence[str], is_factor: Callable[[Node], bool]) -> Formula:
    """What `text` means. '.' stands for the `spare` columns that are neither a response nor a group."""
    left, right = sides(text)
    responses = _responses(left)
    absorbed: tuple[Node, ...] = ()
    if parts := parts_of(right):
        right = parts.rest
        spare = [name for name in spare if name not in (*parts.endogenous.columns, *parts.instruments.columns)]
    if isinstance(right, Chain) and _is_bar(right):
        if right.operator == "||" or len(right.rest) > 1:
            raise right.rest[-1][1].place.error("Write absorbed factors as y ~ x | a + b, random terms as (x | g).")
        right, absorbed = right.first, groups(right.children[1])
    grouping = [node.children[1] for node in right.walk() if isinstance(node, Chain) and _is_bar(node)]
    taken = {name for node in (left, *absorbed, *grouping) for name in node.columns}
    algebra = _Algebra([name for name in spare if name not in taken], is_factor)
    fixed = algebra.terms(right)
    named = {node.text for node in responses}
    for term in fixed.terms:
        if len(term) == 1 and term[0].text in named:
            raise term[0].place.error(f"{term[0].text} is the response, so it cannot be a predictor too.")
    offsets, random = tuple(algebra.offsets.values()), tuple(algebra.random.values())
    formula = Formula(responses, fixed, offsets, random, absorbed, residual=algebra.residual)
    return _instrumented(formula, parts, is_factor) if parts else formula


def _instrumented(formula: Formula, parts: Parts, is_factor: Callable[[Node], bool]) -> Formula:
    """Add the endogenous terms and the instruments. An exogenous term is its own instrument, listed again or not."""

    def key(term: Term) -> frozenset[str]:
        return frozenset(node.text for node in term)

    def terms_of(tree: Node) -> tuple[Term, ...]:
        algebra = _Algebra([], is_factor)
        found = algebra.terms(tree)
        if not (found.terms and found.intercept) or algebra.random or algebra.residual or algebra.offsets:
            raise tree.place.error("Expected one term or more. Put any 0, - 1 or offset() before the first '|'.")
        return found.terms

    exogenous = set(map(key, formula.fixed.terms))
    endogenous = terms_of(parts.endogenous)
    instruments = tuple(term for term in terms_of(parts.instruments) if key(term) not in exogenous)
    roles = {key((node,)): "the response" for node in formula.responses} | dict.fromkeys(exogenous, "exogenous")
    for role, terms in (("endogenous", endogenous), ("an instrument", instruments)):
        for term in terms:
            if (other := roles.setdefault(key(term), role)) != role:
                raise term[0].place.error(f"{':'.join(n.text for n in term)} cannot be both {other} and {role}.")
    fixed = Terms(formula.fixed.intercept, formula.fixed.terms + endogenous)
    return replace(formula, fixed=fixed, endogenous=endogenous, instruments=instruments)


def groups(tree: Node) -> tuple[Node, ...]:
    """The grouping factors in `a + b`, `a:b` or `a/b`."""
    algebra = _Algebra([], lambda node: True)
    terms = algebra.terms(tree).terms
    if not terms or algebra.random or algebra.residual or algebra.offsets:
        raise tree.place.error("Expected a column that names the groups.")
    return tuple(
        Chain(first.place, first, tuple((":", node) for node in rest)) if rest else first for first, *rest in terms
    )


def _responses(left: Node) -> tuple[Node, ...]:
    responses: tuple[Node, ...] = (left,)
    if isinstance(left, Chain) and left.operator in "+-" and any(op == "+" for op, _ in left.rest):
        if any(op == "-" for op, _ in left.rest):
            raise left.place.error("'+' joins several responses. Put arithmetic inside I().")
        responses = left.children
    elif isinstance(left, Call) and left.function == "cbind" and left.arguments:
        responses = left.arguments
    for node in responses:
        if not node.columns:
            raise node.place.error("The response must use a column of the data.")
    return tuple({node.text: node for node in responses}.values())


def _times_one(node: Node) -> Node:
    return Chain(node.place, Constant(node.place, 1.0), (("*", Call(node.place, "", (node,))),))


def _is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.operator in ("|", "||")


_TermSet = dict[frozenset[int], None]  # Terms in order, each a set of variables' numbers.


@dataclass
class _Algebra:
    """Wilkinson and Rogers's (1973) operators on sets of terms, as R applies them.

    `variables` are numbered as they first appear. The intercept, offsets and random terms are set aside on the way.
    """

    dot: Sequence[str]
    is_factor: Callable[[Node], bool]
    intercept: bool = True
    variables: list[Node] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    offsets: dict[str, Node] = field(default_factory=dict)
    random: dict[str, RandomTerm] = field(default_factory=dict)
    residual: ResidualTerm | None = None
    work: int = 0

    def terms(self, tree: Node) -> Terms:
        found = sorted(self.expand(tree, adding=True), key=len)
        return Terms(self.intercept, tuple(tuple(self.variables[i] for i in sorted(term)) for term in found))

    def expand(self, node: Node, adding: bool | None) -> _TermSet:
        """`adding` is True or False for a term that is added or removed, and None inside a product."""
        match node:
            case Constant(value=value):
                if value not in (0, 1) or isinstance(value, bool):
                    raise node.place.error(
                        f"{node.text} is not a term. Put arithmetic inside I(), and odd names in `backticks`."
                    )
                if adding is None:
                    raise node.place.error("0 and 1 cannot be part of an interaction. Put arithmetic inside I().")
                self.intercept = (value == 1) == adding
                return {}
            case Dot():
                return {self.variable(Name(node.place, name)): None for name in self.dot}
            case Prefix(operator="+" | "-"):
                return self.sum([(node.operator, node.operand)], adding)
            case Chain(operator="+" | "-"):
                return self.sum([("+", node.first), *node.rest], adding)
            case Chain(operator="^"):
                return self.power(node)
            case Chain(operator="*" | "/" | ":" | "%in%"):
                return reduce(self.product, node.rest, self.expand(node.first, None))
            case Call(function="", arguments=(Chain(operator="|" | "||") as bar,)):
                self.add_random(bar, adding)
                return {}
            case Call(function="", arguments=(inner,)):
                return self.expand(inner, adding)
            case Call(function="s" | "te") if (by := dict(node.keywords).get("by")) and by.columns:
                # s(x, by=g) is g + s(x):g, since a smooth is centred and so leaves each group's mean to g.
                smooth = self.variable(replace(node, keywords=tuple(each for each in node.keywords if each[0] != "by")))
                groups = self.expand(by, None)
                return (groups if adding else {}) | self.interact({smooth: None}, groups, node)
            case Call() if is_residual_term(node):
                if not adding or self.residual:
                    raise node.place.error("A formula takes one residual term, which can only be added with '+'.")
                self.residual = residual_term(node)
                return {}
            case Call(function="i", arguments=(factor, x)):
                if self.is_factor(x) and not (isinstance(x, Call) and x.function == "factor"):
                    x = Call(x.place, "I", (x if isinstance(x, Name) else _times_one(x),))  # True counts as 1.
                return {self.variable(Call(node.place, "i", (factor,), node.keywords)) | self.variable(x): None}
            case Call(function="offset"):
                if not adding or len(node.children) != 1 or node.keywords:
                    raise node.place.error("offset() takes one expression, and can only be added with '+'.")
                self.offsets[node.text] = node.arguments[0]
                return {}
            case Chain(operator="~" | "|" | "||"):
                raise node.rest[0][1].place.error(f"{node.operator!r} does not belong here.")
        return {self.variable(node): None}

    def variable(self, node: Node) -> frozenset[int]:
        number = self.numbers.setdefault(node.text, len(self.variables))
        if number == len(self.variables):
            self.variables.append(node)
        return frozenset((number,))

    def sum(self, operands: Iterable[tuple[str, Node]], adding: bool | None) -> _TermSet:
        terms: _TermSet = {}
        for sign, node in operands:
            if sign == "+":
                terms |= self.expand(node, adding)
            else:
                for term in self.expand(node, None if adding is None else not adding):
                    terms.pop(term, None)
        return terms

    def product(self, left: _TermSet, step: tuple[str, Node]) -> _TermSet:
        """Apply '*', ':', '/' or '%in%' to the terms so far and the next operand."""
        operator, node = step
        right = self.expand(node, None)
        if operator == "/":
            return left | self.interact({frozenset[int]().union(*left): None}, right, node)
        if operator == "%in%":
            return self.interact(left, {frozenset[int]().union(*right): None}, node)
        crossed = self.interact(left, right, node)
        return left | right | crossed if operator == "*" else crossed

    def interact(self, left: _TermSet, right: _TermSet, node: Node) -> _TermSet:
        self.work += len(left) * len(right)
        if self.work > MAX_INTERACTIONS:
            raise node.place.error(f"The formula expands to more than {MAX_INTERACTIONS:,} interactions.")
        return {a | b: None for a in left for b in right}

    def power(self, node: Chain) -> _TermSet:
        """Expand (a + b)^k to all interactions up to order k. The power of one number column is a variable."""
        base, exponent = node.first, node.rest[0][1]
        while isinstance(base, Call) and not base.function and not _is_bar(base.arguments[0]):
            base = base.arguments[0]
        order = exponent.value if isinstance(exponent, Constant) else None
        single = isinstance(base, Name) or (isinstance(base, Call) and base.function not in ("", "offset"))
        if single and order != 1 and not exponent.columns and not self.is_factor(base):
            return {self.variable(Chain(node.place, base, node.rest)): None}
        if not isinstance(order, float) or order < 1 or not order.is_integer():
            raise exponent.place.error("The power of a sum or a factor is a whole number from 1. Or use I().")
        terms = each = self.expand(base, None)
        for _ in range(int(min(order, len(each))) - 1):
            terms = self.interact(each, terms, node)
        return terms

    def add_random(self, bar: Chain, adding: bool | None) -> None:
        if not adding or len(bar.rest) > 1:
            raise bar.place.error("A random term reads (x | group), and can only be added with '+'.")
        inner = _Algebra(self.dot, self.is_factor)
        effects = inner.terms(bar.first)
        if inner.random or inner.residual or inner.offsets or not (effects.intercept or effects.terms):
            raise bar.place.error("Before the '|' a random term needs 1 or predictors, and nothing else.")
        for group in groups(bar.rest[0][1]):
            self.random[f"{bar.first.text}|{group.text}"] = RandomTerm(effects, group, bar.operator == "|")
