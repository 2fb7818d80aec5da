"""The parts of `y ~ exogenous | absorbed | endogenous ~ instruments`, and the ways in which other tools write them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lineal.formula.syntax import Call, Chain, Constant, Node

USAGE = "y ~ exogenous | endogenous ~ instruments"


class Parts(NamedTuple):
    """The right side of a formula with instruments. `rest` holds the exogenous terms and any absorbed factors."""

    rest: Node
    endogenous: Node
    instruments: Node


def parts_of(right: Node) -> Parts | None:
    """The parts of a formula's right side, if it has instruments."""
    if not (isinstance(right, Chain) and right.operator == "~"):
        return None
    before, instruments = right.children[:2]
    if len(right.rest) > 1 or not (isinstance(before, Chain) and all(bar == "|" for bar, _ in before.rest)):
        raise right.children[-1].place.error(f"A formula has only one '~', or with instruments reads {USAGE}.")
    if isinstance(instruments, Chain) and instruments.operator in ("|", "||"):
        raise instruments.children[1].place.error(
            "Instruments come last: y ~ exogenous | absorbed | endogenous ~ instruments. Name clusters with cluster=."
        )
    *absorbed, (_, endogenous) = before.rest
    rest = Chain(before.place, before.first, tuple(absorbed)) if absorbed else before.first
    return Parts(rest, endogenous, instruments)


def refuse_brackets(left: Node, right: Node) -> None:
    """Point out linearmodels' `y ~ w + [x ~ z]` and lfe's `y ~ w | g | (x ~ z)`."""
    for node in right.walk():
        if not (isinstance(node, Call) and node.function in ("", "c") and node.arguments):
            continue
        inner = node.arguments[0]
        if isinstance(inner, Chain) and inner.operator == "~":
            first, *others = _split(right, "|")
            exogenous = [each for each in _split(first, "+") if each is not node]
            absorbed = [each.text for each in others[:1] if each is not node and each.columns]
            parts = [_sum(exogenous), *absorbed, _sum(_split(inner.first, "|"))]
            raise node.place.error(
                "Instruments go last, without brackets. "
                f"Use iv, with {left.text} ~ {' | '.join(parts)} ~ {inner.children[1].text}."
            )


def as_from_ivreg(left: Node, right: Node) -> str | None:
    """What `y ~ x + w | z + w` means to R's ivreg, in lineal's spelling; None if it could not mean that."""
    if not (isinstance(right, Chain) and right.operator == "|" and len(right.rest) == 1):
        return None
    regressors, listed = terms_around_bar(right)
    endogenous = [node for text, node in regressors.items() if text not in listed]
    instruments = [node for text, node in listed.items() if text not in regressors]
    if not 0 < len(endogenous) <= len(instruments):
        return None
    exogenous = [node for text, node in regressors.items() if text in listed]
    return f"{left.text} ~ {_sum(exogenous)} | {_sum(endogenous)} ~ {_sum(instruments)}"


def terms_around_bar(right: Node) -> tuple[dict[str, Node], dict[str, Node]]:
    """The terms before and after the one '|' of a right side, by their text."""
    before, after = right.children
    return _terms(before), _terms(after)


def _split(node: Node, operator: str) -> tuple[Node, ...]:
    return node.children if isinstance(node, Chain) and all(op == operator for op, _ in node.rest) else (node,)


def _terms(side: Node) -> dict[str, Node]:
    return {node.text: node for node in _split(side, "+") if not isinstance(node, Constant)}


def _sum(nodes: Iterable[Node]) -> str:
    return " + ".join(node.text for node in nodes) or "1"
