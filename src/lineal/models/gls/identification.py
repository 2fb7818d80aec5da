"""Refusing a covariance that the rows cannot tell, or whose parts cannot be combined, with the reason."""

from __future__ import annotations

import itertools

import numpy as np

from lineal.errors import LinealError, listed
from lineal.formula.encoding import Encoding
from lineal.models.gls.blocks import Derivatives
from lineal.models.gls.likelihood import Deviance
from lineal.models.gls.observations import Observations
from lineal.models.gls.structure import Structure, triangle
from lineal.models.mixed.likelihood import kronecker_traces
from lineal.numerics.arrays import Array, Codes, Mask

MOST_TIMES = {"us": 40, "toep": 100}
MOST_PARAMETERS = 1000
LARGEST_BLOCK = 2000


class Nesting:
    """For the residual term's groups and then each random grouping, the group that encloses each of its own."""

    def __init__(self, structure: Structure, encoding: Encoding) -> None:
        self.structure = structure
        sizes = [len(encoding.levels[name]) if name else 1 for name in (structure.group, *structure.groupings)]
        self.parents = [np.full(size, -1) for size in sizes[:-1]] + [np.zeros(sizes[-1], dtype=int)]

    def add(self, groups: Codes) -> None:
        for level in range(not self.structure.kind, len(self.parents) - 1):
            if not encloses(groups[:, level + 1], groups[:, level], self.parents[level]):
                raise LinealError(self._reason(level))

    def _reason(self, level: int) -> str:
        structure = self.structure
        inner, outer = (structure.group, *structure.groupings)[level : level + 2]
        if inner is None:
            return (
                f"ar1({structure.time}) is one series, which runs across the groups of {outer}. "
                f"For a series in each group, write ar1({structure.time} | {outer})."
            )
        return (
            f"A group of {inner} has rows in several groups of {outer}. With correlated or unequal residuals, or "
            f"cluster=, random effects must be in the same or enclosing groups. If the labels of {inner} begin anew "
            f"in each {outer}, write {outer}:{inner}. If the two are crossed, make one of them a fixed term."
        )


def encloses(outer: Codes, inner: Codes, parents: Codes) -> bool:
    """Whether each inner group has one outer group. That is noted in `parents`, where −1 is not yet known."""
    known = parents[inner]
    parents[inner] = outer
    return bool((parents[inner] == outer).all() and ((known < 0) | (known == outer)).all())


def time_labels(structure: Structure, encoding: Encoding) -> list[str]:
    """The labels of the times, in order."""
    if structure.time is None or structure.places is None:
        return []
    return encoding.levels[structure.time].labels.gather(np.argsort(structure.places)).to_list()


def require_modest(structure: Structure, encoding: Encoding) -> None:
    """Refuse too many parameters, and a variance for each time twice over."""
    kind, time = structure.kind, structure.time
    if structure.times > MOST_TIMES.get(kind, np.inf):
        raise LinealError(
            f"{time} has {structure.times:,} distinct values, and {kind}() takes {MOST_TIMES[kind]} at most. "
            "Use the planned visit in place of the exact time, or ar1()."
        )
    if kind == "us" and structure.variance_by == time:
        raise LinealError(f"us() already has a variance for each {time}. Leave out variance_by.")
    if structure.count > MOST_PARAMETERS:
        raise LinealError(f"The covariance has {structure.count:,} parameters, and the most is {MOST_PARAMETERS:,}.")
    for inner, outer in itertools.pairwise(structure.groupings):
        if len(encoding.levels[inner]) == len(encoding.levels[outer]):
            raise LinealError(
                f"{inner} and {outer} have as many groups, so they are either the same groups or crossed. With "
                "correlated or unequal residuals, random effects must be in the same or enclosing groups. Remove one."
            )


def require_distinct_times(rows: Observations, structure: Structure, encoding: Encoding) -> None:
    """Raise if two rows of a group, which are in order, have one time."""
    repeats = np.flatnonzero(rows.follows() & (np.diff(rows.time) == 0))
    if len(repeats):
        row = repeats[0]
        time, labels = rows.time[row], time_labels(structure, encoding)
        unit = {"date": "D", "timestamp": "s"}.get(encoding.kinds.get(str(structure.time), ""))
        if labels:
            when = labels[int(time)]
        elif unit:
            when = str(np.array(int(time), dtype=f"datetime64[{unit}]"))
        else:
            when = f"{time:.12g}"
        if structure.group is None:
            raise LinealError(
                f"Two rows have {structure.time} {when}, and a series has one row at each time. "
                f"If there are several series, write ar1({structure.time} | group)."
            )
        group = encoding.levels[structure.group].labels[int(rows.groups[row, 0])]
        raise LinealError(
            f"Two rows of {structure.group} {group} have {structure.time} {when}, and {structure.kind}() takes one row "
            "of a group at each time. Drop or average the repeats. If two columns name the groups, write a:b."
        )


def require_pairs(structure: Structure, encoding: Encoding, largest: int, together: Array) -> None:
    """Raise unless some group has two rows, and for `us` unless some group has each pair of times."""
    kind, group = structure.kind, structure.group
    if kind and largest == 1 and (kind != "us" or structure.times > 1):
        raise LinealError(f"Each {group or 'series'} has one row, so {kind}() has no correlation to estimate.")
    if kind != "ar1" and largest > LARGEST_BLOCK:
        raise LinealError(
            f"A group of {group} has {largest:,} rows, and {kind}() takes {LARGEST_BLOCK:,} at most. "
            f"Use mixed with (1 | {group})."
        )
    if len(missing := np.argwhere(together == 0)):
        a, b = missing[0]
        labels = time_labels(structure, encoding)
        raise LinealError(
            f"No {group} has both {structure.time} {labels[a]} and {labels[b]}, so us() cannot estimate their "
            "covariance. Use toep(), ar1() or cs(), perhaps with variance_by=."
        )


def require_identified(point: Deviance, encoding: Encoding) -> None:
    """Raise if some change of θ leaves V as it is, or changes it only where the fixed terms fit the rows exactly."""
    names = np.array(_parameter_names(point.likelihood.structure, encoding))
    information = _information(point)
    scale = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    if values[0] < 1e-11:
        involved = list(dict.fromkeys(names[np.abs(vectors[:, values < 1e-11]).max(axis=1) > 1e-4].tolist()))
        if len(involved) == 1:
            raise LinealError(
                f"The rows cannot tell all of {involved[0]}: its groups lack some of the values or distances that it "
                "needs. Use a simpler term."
            )
        raise LinealError(
            f"The rows cannot tell {listed(involved)} apart: they describe the same variation. Remove one of them."
        )
    root = np.pad(point.root, (0, 1))
    whole, beyond_fixed = point.gradient_for(0 * root), point.gradient_for(root)
    fitted_exactly = names[is_variance(point.likelihood.structure) & (np.abs(beyond_fixed) < 1e-8 * np.abs(whole))]
    if len(fitted_exactly):
        name = fitted_exactly[0]
        raise LinealError(
            f"The fixed terms fit exactly the rows or groups that bear on {name}, so its variance cannot be "
            "estimated. Remove one of the two."
        )


def no_optimum(point: Deviance) -> LinealError:
    """The error for a likelihood that has no maximum."""
    structure = point.likelihood.structure
    advice = "Use a covariance with fewer parameters."
    if structure.kind in ("us", "toep"):
        advice = f"Too few groups may have every {structure.time}. Use ar1() or cs(), perhaps with variance_by=."
    return LinealError(
        "The likelihood has no maximum: it grows as the covariance becomes singular, because some residuals can be "
        f"fitted exactly, or to within a millionth of the others. {advice}"
    )


def _information(point: Deviance) -> Array:
    """A matrix that is singular if the derivatives of V depend on each other: Σ tr(V⁻¹VᵢV⁻¹Vⱼ) within the blocks."""
    likelihood = point.likelihood
    structure, information = likelihood.structure, np.zeros((len(point.theta),) * 2)
    for stack, block, inverse in zip(likelihood.stacks, point.blocks, point.products.inverses, strict=True):
        information += Derivatives(block).traces(inverse, inverse * stack.counts[:, None, None])
    for f, (layer, products, _) in enumerate(point.products.steps, likelihood.within):
        parts = [part for each, part in zip(structure.random, structure.parts[2:], strict=True) if each.grouping == f]
        own, square = slice(parts[0].start, parts[-1].stop), products[:, :, : layer.width]
        slopes = structure.prior_slopes(point.theta, f)[own]
        information[own, own] += kronecker_traces(slopes, square, slopes, square)
    return information


def is_variance(structure: Structure) -> Mask:
    """Which parameters only scale a variance."""
    flags = np.zeros(structure.count, dtype=bool)
    flags[: structure.strata - (structure.kind == "us")] = True
    sizes = [structure.times * (structure.kind == "us"), *(len(each.names) for each in structure.random)]
    for part, size in zip(structure.parts[1:], sizes, strict=True):
        flags[part.start + np.flatnonzero(np.equal(*triangle(size)))] = True
    return flags


def _parameter_names(structure: Structure, encoding: Encoding) -> list[str]:
    term = encoding.formula.residual
    names = [term.text if term else "the residual variance"]
    if structure.variance_by:
        names = [f"variance_by's level {label!r}" for label in encoding.levels[structure.variance_by].labels]
    if structure.kind == "us":  # The first level's variances are those of R itself.
        names = names[1:]
    if structure.log_center is not None:
        names.append("variance_power")
    owners = [term.text if term else ""]
    owners += [f"the random {listed(each.names)} by {structure.groupings[each.grouping]}" for each in structure.random]
    return names + [
        name for name, at in zip(owners, structure.parts[1:], strict=True) for _ in range(at.start, at.stop)
    ]
