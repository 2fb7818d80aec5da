"""A model in words: what it is, and what its plainest coefficients say."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from lineal.errors import counted, listed
from lineal.fit.base import Fit
from lineal.fit.linear import LinearFit
from lineal.fit.summary import number
from lineal.formula.expressions import key_parts
from lineal.formula.layout import Block
from lineal.formula.syntax import Call, Name, Node
from lineal.grouped.many import ManyFits
from lineal.inference.averages import Predictors

_MOST_READINGS = 8
_UNITS = {"date": "day", "timestamp": "second", "duration": "second"}
_METHODS = {
    "ols": "Least squares takes the coefficients that make the squared residuals smallest.",
    "ridge": "A ridge penalty pulls all slopes towards zero, which accepts some bias for steadier predictions.",
    "lasso": "A lasso penalty pulls the slopes towards zero, and sets those that add little to exactly zero.",
    "elastic_net": "The penalty pulls the slopes towards zero, drops some, and tends to keep correlated ones together.",
    "bayes": "The coefficients have a normal prior, which the rows turn into a posterior: a distribution for each.",
    "sgd": "The coefficients are found by gradient descent, in small steps that each lower the loss on a few rows.",
    "pls": "The predictors are condensed into a few components, chosen to vary most with the response.",
    "quantile": "Each quantile has its own coefficients, so a predictor may move the top and the bottom differently.",
    "local": "It assumes no shape: each point of the curve is a fit in which distant rows count less.",
    "loess": "It assumes no shape: each point of the curve is a fit to the nearest rows, and the nearest count most.",
    "mixed": "A group with few rows borrows from the others, so its effects are pulled towards the average.",
}


def description(fit: Fit) -> list[str]:
    """Sentences."""
    encoding, options = fit.encoding, fit.options
    own = fit._member(int(fit._fitted_members.argmax())) if isinstance(fit, ManyFits) else fit
    columns = list(dict.fromkeys(name for node in Predictors(encoding).variables for name in node.columns))
    subject = f"{_target(own)} of {listed(encoding.responses)}"
    aim = f"describes how {subject} {'vary' if _is_plural(own) else 'varies'} with {listed(columns)}"
    sentences = [f"This model {aim if columns else f'estimates {subject}'}, from {counted(fit.tally.n, 'row')}."]
    if isinstance(fit, ManyFits):
        sentences.append(f"It is fitted separately in each of {fit._described()}.")
    if joint := [block.name for block in encoding.fixed.blocks if len(block.variables) > 1]:
        sentences.append(f"Through {listed(joint, most=4)}, the effect of one predictor depends on another.")
    if encoding.absorbed:
        factors = listed([node.text for node in encoding.absorbed])
        sentences.append(f"Each level of {factors} has its own intercept, so slopes come from differences within them.")
    for term, layout in zip(encoding.formula.random, encoding.random, strict=True):
        parts = ["intercept"] * layout.intercept + [f"slope on {block.name}" for block in layout.blocks]
        sentences.append(f"Each group of {term.group.text} has its own {listed(parts)}.")
    if options.weights is not None:
        sentences.append(f"Rows are weighted by {options.weights}.")
    return [*sentences, _METHODS[fit.model]]


def readings(fit: Fit) -> list[str]:
    """A sentence for each coefficient that can be read alone, because no other term uses its column."""
    if not isinstance(fit, LinearFit) or len(fit.labels) > 1:
        return []
    blocks, table = fit.encoding.fixed.blocks, fit.tidy()
    if table["estimate"].has_nulls():  # The others then hold the effects of what was left out.
        return []
    nodes = [*(each.node for block in blocks for each in block.variables), *fit.encoding.formula.offsets]
    uses = Counter(name for node in nodes for name in set(node.columns))
    found = [
        (column, change)
        for block in blocks
        if len(block.variables) == 1 and all(uses[name] == 1 for name in block.variables[0].node.columns)
        for column, change in _changes(fit, block)
        if table["estimate"][column] != 0
    ]
    sentences = [_reading(fit, change, table.row(column, named=True)) for column, change in found[:_MOST_READINGS]]
    return sentences + [f"The tables have {len(found) - _MOST_READINGS:,} more."] * (len(found) > _MOST_READINGS)


def _changes(fit: Fit, block: Block) -> Iterator[tuple[int, tuple[str, float]]]:
    """For each of its columns: a change in the data, and how much that adds to the column."""
    (variable,) = block.variables
    node = variable.node
    if variable.levels is not None:
        if variable.contrast and len(variable.levels) <= _MOST_READINGS:
            baseline, *others = variable.levels.labels
            name = ":".join(part.name if isinstance(part, Name) else part.text for part in key_parts(node))
            for column, level in zip(block.columns, others, strict=True):
                yield column, (f"Where {name} is {level} rather than {baseline}", 1.0)
    elif isinstance(node, Name):
        yield block.start, (f"For each extra {_UNITS.get(fit.encoding.kinds[node.name], 'unit')} of {node.name}", 1.0)
    elif logged := _logged(node):
        yield block.start, (f"Where {logged} is 10% higher", float(np.log(1.1)))


def _reading(fit: Fit, change: tuple[str, float], row: dict[str, Any]) -> str:
    names = [name for name in ("estimate", "conf_low", "conf_high") if row.get(name) is not None]
    values, response, unit = change[1] * np.array([row[name] for name in names]), fit.encoding.responses[0], ""
    if (name := _logged(fit.encoding.formula.responses[0])) and np.abs(values).max() < 10:
        values, response, unit = 100 * np.expm1(values), name, "%"
    direction, values = ("higher", values) if values[0] > 0 else ("lower", -values)
    size, *ends = (number(value, 3) + unit for value in (values[0], *sorted(values[1:])))
    sentence = f"{change[0]}, {response} is {size} {direction}"
    if len(ends) < 2:
        return f"{sentence}."
    if values[1:].min() < 0:
        ends = [
            f"{ends[0].removeprefix('-')} {'lower' if direction == 'higher' else 'higher'}",
            f"{ends[1]} {direction}",
        ]
    return f"{sentence} (95% interval: {ends[0]} to {ends[1]})."


def _logged(node: Node) -> str | None:
    """The column, if `node` is its natural logarithm."""
    match node:
        case Call(function="log", arguments=(Name(name=name),), keywords=()):
            return name
    return None


def _taus(fit: Fit) -> list[float]:
    if fit.model != "quantile" and getattr(fit.options, "loss", None) != "quantile":
        return []
    return sorted(np.atleast_1d(vars(fit.options)["tau"]).tolist())


def _is_plural(fit: Fit) -> bool:
    return len(_taus(fit)) > 1 or len(fit.encoding.responses) > 1


def _target(fit: Fit) -> str:
    taus, ending = _taus(fit), "s" * _is_plural(fit)
    if not taus:
        return f"the mean{ending}"
    return "the median" if taus == [0.5] else f"the {listed([f'{tau:g}' for tau in taus])} quantile{ending}"
