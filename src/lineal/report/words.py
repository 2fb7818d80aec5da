"""A model in words: what it is, and what its plainest coefficients say."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lineal.errors import counted, listed
from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.fit.linear import LinearFit
from lineal.fit.summary import number
from lineal.formula.expressions import key_parts
from lineal.formula.layout import Block
from lineal.formula.syntax import Call, Name, Node
from lineal.grouped.many import ManyFits
from lineal.inference.averages import Predictors
from lineal.report.view import example_of, responses_of
from lineal.rows.events import event_labels
from lineal.solvers.families import Binomial

_MOST_READINGS = 8
_UNITS = {"date": "day", "timestamp": "second", "duration": "second"}


class _Change(NamedTuple):
    """A change in the data that moves one column of the design and no other."""

    column: int
    words: str
    size: float = 1.0  # How much it adds to the column.


def description(fit: Fit) -> list[str]:
    """Sentences on what the model estimates, from what, and by which method."""
    encoding = fit.encoding
    example = example_of(fit)
    family = family_of(example)
    subject = estimate_of(fit)
    columns = list(dict.fromkeys(name for node in Predictors(encoding).variables for name in node.columns))
    if columns:
        aim = f"describes how {subject} {'vary' if _is_plural(example) else 'varies'} with {listed(columns)}"
    else:
        aim = f"estimates {subject}"
    sentences = [f"This model {aim}, from {counted(fit.tally.n, 'row')}."]
    if family:
        link, name = (each.name.replace("_", " ") for each in (family.link, family))
        sentences.append(f"The terms add on the {link} scale, and the response varies as in the {name} family.")
    if isinstance(fit, ManyFits):
        sentences.append(f"It is fitted separately in each of {fit._described()}.")
    joint = [block.name for block in encoding.fixed.blocks if len(block.variables) > 1]
    if joint and not (isinstance(fit, LinearFit) and len(fit.labels) == 1):  # Otherwise the findings tell of them.
        sentences.append(f"Through {listed(joint, most=4)}, the effect of one predictor depends on another.")
    if encoding.absorbed:
        factors = listed([node.text for node in encoding.absorbed])
        sentences.append(f"Each level of {factors} has its own intercept, so slopes come from differences within them.")
    for term, layout in zip(encoding.formula.random, encoding.random, strict=True):
        parts = ["intercept"] if layout.intercept else []
        parts += [f"slope on {block.name}" for block in layout.blocks]
        sentences.append(f"Each group of {term.group.text} has its own {listed(parts)}.")
    if fit.options.weights is not None:
        sentences.append(f"Rows are weighted by {fit.options.weights}.")
    if example.description:
        sentences.append(example.description)
    return sentences


def is_readable(fit: Fit) -> bool:
    """Whether a change in its linear predictor has a plain meaning."""
    if not isinstance(fit, LinearFit) or len(fit.labels) > 1:
        return False
    family = family_of(fit)
    return family is None or family.link.name in ("identity", "log", "logit", "cloglog")


def lone_terms(fit: Fit) -> list[Block]:
    """The terms whose columns no other term uses, with the factors first."""
    blocks = fit.encoding.fixed.blocks
    nodes = [*(variable.node for block in blocks for variable in block.variables), *fit.encoding.formula.offsets]
    uses = Counter(name for node in nodes for name in set(node.columns))

    def stands_alone(block: Block) -> bool:
        return len(block.variables) == 1 and all(uses[name] == 1 for name in block.variables[0].node.columns)

    return sorted(filter(stands_alone, blocks), key=lambda block: block.variables[0].levels is None)


def readings(fit: Fit, blocks: list[Block] | None = None) -> list[str]:
    """A sentence for each coefficient of these terms; by default, of all that can be read alone."""
    if not isinstance(fit, LinearFit) or not is_readable(fit):
        return []
    table = LinearFit.tidy(fit)  # A row for every column, where a model's own table may leave out its smooths.
    if table["estimate"].has_nulls():  # The others then hold the effects of what was left out.
        return []
    changes = [change for block in (lone_terms(fit) if blocks is None else blocks) for change in _changes(fit, block)]
    changes = [change for change in changes if table["estimate"][change.column] != 0]
    sentences = [reading(fit, words, size, table.row(k, named=True)) for k, words, size in changes[:_MOST_READINGS]]
    if len(changes) > _MOST_READINGS:
        sentences.append(f"The tables have {len(changes) - _MOST_READINGS:,} more.")
    return sentences


def _changes(fit: Fit, block: Block) -> Iterator[_Change]:
    """The change that each of a term's columns stands for, if the term is a factor, a plain column or its logarithm."""
    (variable,) = block.variables
    node = variable.node
    if variable.levels is not None:
        if variable.contrast == 1 and len(variable.levels) <= _MOST_READINGS:
            baseline, *others = variable.levels.labels
            name = ":".join(part.name if isinstance(part, Name) else part.text for part in key_parts(node))
            for column, level in zip(block.columns, others, strict=True):
                yield _Change(column, f"Where {name} is {level} rather than {baseline}")
    elif isinstance(node, Name):
        yield _Change(block.start, f"For each extra {unit_of(fit, node.name)} of {node.name}")
    elif inner := logged(node):
        yield _Change(block.start, f"Where {inner} is 10% higher", float(np.log(1.1)))


def reading(fit: Fit, change: str, size: float, row: dict[str, Any]) -> str:
    """What the change does to the response, from its coefficient's `row` of `tidy`; in percent, for a logarithm."""
    # The effect comes first, and then any ends of its interval.
    names = [name for name in ("estimate", "conf_low", "conf_high") if row.get(name) is not None]
    values = size * np.array([row[name] for name in names])
    subject, is_ratio = _subject(fit)
    unit = ""
    if is_ratio and np.abs(values).max() < 10:
        values, unit = 100 * np.expm1(values), "%"
    elif is_ratio:
        subject = f"the logarithm of {subject.rpartition(' ')[0]} is"
    direction, opposite = ("higher", "lower") if values[0] > 0 else ("lower", "higher")
    effect, *ends = values if direction == "higher" else -values

    def amount(value: float) -> str:
        return number(value, 3) + unit

    sentence = f"{change}, {subject} {amount(effect)} {direction}"
    if len(ends) < 2:
        return f"{sentence}."
    low, high = sorted(ends)
    if np.isinf(ends).any():
        return f"{sentence}, but the 95% interval is unbounded."
    if low < 0:
        return f"{sentence} (95% interval: {amount(-low)} {opposite} to {amount(high)} {direction})."
    return f"{sentence} (95% interval: {amount(low)} to {amount(high)})."


def _subject(fit: Fit) -> tuple[str, bool]:
    """What a coefficient changes, with its verb; and whether it changes that by a ratio."""
    family, response = family_of(fit), fit.encoding.responses[0]
    if family is None:
        column = logged(fit.encoding.formula.responses[0])
        return f"{column or response} is", column is not None
    link = family.link.name
    if isinstance(family, Binomial):
        noun, verb = {"logit": ("odds", "are"), "cloglog": ("hazard", "is")}.get(link, ("chance", "is"))
        return f"the {noun} of {event_of(fit)} {verb}", link != "identity"
    return f"the mean of {response} is", link == "log"


def unit_of(fit: Fit, name: str) -> str:
    return _UNITS.get(fit.encoding.kinds[name], "unit")


def estimate_of(fit: Fit) -> str:
    """What the model describes, such as "the mean of y" or "the chance of a win"."""
    example = example_of(fit)
    if isinstance(family_of(example), Binomial):
        return f"the chance of {event_of(fit)}"
    return f"{_estimand(example)} of {listed(responses_of(fit))}"


def event_of(fit: Fit) -> str:
    labels, response = event_labels(fit.encoding), fit.encoding.responses[0]
    return f"{response} = {labels[1]}" if labels else response


def logged(node: Node) -> str | None:
    """The column, if `node` is its natural logarithm."""
    match node:
        case Call(function="log", arguments=(Name(name=name),), keywords=()):
            return name
    return None


def _is_plural(fit: Fit) -> bool:
    return len(fit.quantiles) > 1 or len(responses_of(fit)) > 1


def _estimand(fit: Fit) -> str:
    """What the fit estimates of its response, such as "the mean" or "the 0.1 and 0.9 quantiles"."""
    ending = "s" if _is_plural(fit) else ""
    if not fit.quantiles:
        return f"the mean{ending}"
    if fit.quantiles == [0.5]:
        return "the median"
    return f"the {listed([f'{tau:g}' for tau in fit.quantiles])} quantile{ending}"
