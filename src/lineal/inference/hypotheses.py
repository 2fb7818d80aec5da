"""Hypotheses written as text, such as `a = b`, `a / b = 1` or `2*x - z = 1, region = 0`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from lineal.errors import LinealError, did_you_mean, warn_of
from lineal.formula.layout import Layout
from lineal.formula.syntax import Chain, parse
from lineal.inference.delta import FUNCTIONS, Tangents
from lineal.inference.wald import Wald
from lineal.numerics.arrays import Array

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])")
_QUOTED = re.compile(r"`((?:[^`]|``)+)`")
_WORD = re.compile(r"(?:[^-+*/^=,;()\[\]]|\[[^\]]*\]?|(?<=\w)\([^)]*\)?)+|.")
_FUNCTION = re.compile(rf"({'|'.join(FUNCTIONS)})(?=\()")
_SYMBOLS = "+-*/^()=,;"
_FORM = "Write equations in coefficients and numbers, such as 'a = b', 'a / b = 1' or '2*a - b = 1, c = 0'."


def hypothesis_test(wald: Wald, layout: Layout, text: str, level: float) -> tuple[dict[str, object], bool]:
    """One F test of all the equations in `text`, and whether they are linear.

    A single equation also gets an estimate: its left less its right.
    """
    tangents = Tangents(wald.estimate(np.eye(layout.width)))
    equations = _independent(np.array(list(_equations(text, layout, tangents))), text)
    for divisor in tangents.divisors:
        limits = wald.each(divisor[None, :-1], divisor[-1:], level, np.array([True]))
        if limits["conf_low"][0] <= 0 <= limits["conf_high"][0]:
            warn_of([f"A divisor in {text!r} may be zero, so the ratio has no bounds and the delta method misleads."])
    contrasts, constants = equations[:, :-1], equations[:, -1]
    if wald.coefficients.estimable is not None:
        for row in contrasts[~wald.estimable(contrasts)]:
            if len(aliased := np.flatnonzero((row != 0) & ~wald.coefficients.estimable)):
                raise LinealError(f"{layout.names[aliased[0]]} cannot be estimated, so {text!r} cannot be tested.")
    single = wald.each(contrasts[:1], constants[:1], level, np.array([len(contrasts) == 1]))
    return {
        "hypothesis": [text],
        **{name: single[name] for name in ("estimate", "std_error")},
        **wald.joint(contrasts, constants)._asdict(),
        **{name: single[name] for name in ("conf_low", "conf_high")},
    }, tangents.is_linear


def _equations(text: str, layout: Layout, tangents: Tangents) -> Iterator[Array]:
    """Each equation c'β + k = 0 in the text, or its tangent at the estimates, as the vector c followed by k."""
    columns: dict[str, range] = {_squeezed(block.name): block.columns for block in layout.blocks}
    columns |= {_squeezed(name): range(j, j + 1) for j, name in enumerate(layout.names)}
    tokens = list(_tokens(_squeezed(text), columns, layout))
    if all(token in (",", ";") for token in tokens):
        raise LinealError(f"The hypothesis is empty. {_FORM}")
    for is_gap, group in itertools.groupby(tokens, lambda token: token in (",", ";")):
        if is_gap:
            continue
        words = list(group)
        if isinstance(words[0], range) and words[1:] in ([], ["=", "0"]):  # A whole term: each of its columns is zero.
            yield from map(tangents.unit, words[0])
            continue
        for word in words:
            if isinstance(word, range) and len(word) != 1:
                raise LinealError(
                    f"In {text!r}, a term with {len(word)} coefficients can only be set to 0. Name one coefficient, "
                    f"such as {layout.names[word[0] if word else 0]!r}."
                )
        spelled = " ".join(word.replace("=", "==") if isinstance(word, str) else f"b{word[0]}" for word in words)
        try:
            tree = parse(spelled)
            is_equation = isinstance(tree, Chain) and tree.operator == "=="
            with np.errstate(all="raise", under="ignore"):
                sides = [tangents.of(side) for side in (tree.children if is_equation else [tree])]
                found = [a - b for a, b in itertools.pairwise(sides)] if is_equation else sides
        except ArithmeticError:
            raise LinealError(f"{text!r} has no finite value or slope at the estimates.") from None
        except (LinealError, TypeError):
            raise LinealError(f"{text!r} is not a hypothesis. {_FORM}") from None
        yield from found


def _squeezed(text: str) -> str:
    """Without the spaces that change no meaning, and with one kind of quote, power and equals sign."""
    if text.isidentifier():
        return text
    text = re.sub(r"\s*([^\w\s])\s*", r"\1", text.strip())
    return text.replace("**", "^").replace("==", "=").replace('"', "'")


def _tokens(text: str, columns: Mapping[str, range], layout: Layout) -> Iterator[str | range]:
    """Symbols and numbers as text, and names as their columns. Names hold symbols too, so the longest one wins."""
    at = 0
    sizes = sorted({len(name) for name in columns}, reverse=True)
    while at < len(text):
        quoted, number = _QUOTED.match(text, at), _NUMBER.match(text, at)
        fitting = (text[at : at + size] for size in sizes if text[at + size : at + size + 1] in _SYMBOLS + " ")
        name = next((each for each in fitting if each in columns), "")
        if number and len(number[0]) >= len(name):
            word = number[0]
            yield word
        elif name:
            word = name
            yield columns[name]
        elif quoted and (unquoted := quoted[1].replace("``", "`")) in columns:
            word = quoted[0]
            yield columns[unquoted]
        elif function := _FUNCTION.match(text, at):
            word = function[0]
            yield word
        elif (word := text[at]) in _SYMBOLS:
            yield word
        elif word != " ":
            word = next(_WORD.finditer(text, at))[0]
            if set(word) & set("<>!"):
                raise LinealError(f"{text!r} is not a hypothesis. {_FORM}")
            raise LinealError(f"The model has no coefficient {word!r}. {did_you_mean(word, layout.names)}")
        at += len(word)


def _independent(equations: Array, text: str) -> Array:
    """The equations that the earlier ones do not imply, found by Gaussian elimination."""
    kept = []
    reduced = equations.copy()
    sizes = np.abs(equations)  # Of what has been added into each entry, and so of its rounding.
    for i, row in enumerate(reduced):
        row[np.abs(row) <= 1e-12 * sizes[i]] = 0
        if row[:-1].any():
            kept.append(i)
            j = np.abs(row[:-1]).argmax()
            later = i + 1 + np.flatnonzero(reduced[i + 1 :, j])
            step = np.outer(reduced[later, j] / row[j], row)
            reduced[later] -= step
            sizes[later] += np.abs(step)
        elif row[-1]:
            raise LinealError(f"No coefficients satisfy {text!r}: its equations contradict each other.")
    if not kept:
        raise LinealError(f"{text!r} says nothing about the coefficients. {_FORM}")
    return equations[kept]
