"""The parts of `y ~ exogenous | absorbed | endogenous ~ instruments`, and the ways in which other tools write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lineal.formula.syntax import Call, Chain, Constant, Name, Node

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
    regressors, listed = (_terms(side) for side in right.children)
    endogenous = [node for text, node in regressors.items() if text not in listed]
    instruments = [node for text, node in listed.items() if text not in regressors]
    if not 0 < len(endogenous) <= len(instruments):
        return None
    exogenous = [node for text, node in regressors.items() if text in listed]
    return f"{left.text} ~ {_sum(exogenous)} | {_sum(endogenous)} ~ {_sum(instruments)}"


def refuse_ivreg(left: Node, right: Chain, is_factor: Callable[[Node], bool]) -> None:
    """Point out `y ~ x + w | z + w`. Absorbing a column of numbers that is also a term would leave it no estimate."""
    regressors, listed = (_terms(side) for side in right.children)
    shared = [node for text, node in listed.items() if text in regressors and not is_factor(node)]
    has_labels = any(isinstance(node, Name) and is_factor(node) for t, node in listed.items() if t not in regressors)
    if shared and not has_labels and (spelled := as_from_ivreg(left, right)):
        raise shared[0].place.error(
            f"{shared[0].text} is on both sides of the '|', as in R's ivreg. For instruments, use iv with {spelled}. "
            f"To absorb {shared[0].text}, leave it out before the '|'."
        )


def _split(node: Node, operator: str) -> tuple[Node, ...]:
    return node.children if isinstance(node, Chain) and all(op == operator for op, _ in node.rest) else (node,)


def _terms(side: Node) -> dict[str, Node]:
    return {node.text: node for node in _split(side, "+") if not isinstance(node, Constant)}


def _sum(nodes: Iterable[Node]) -> str:
    return " + ".join(node.text for node in nodes) or "1"
