"""The scale on which a plot shows the response, and which of its axes are logarithmic."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lineal.fit.base import Fit
from lineal.fit.generalised import family_of
from lineal.formula.scales import InverseTransform, original_scale, peeled
from lineal.formula.syntax import Call, Name, Node
from lineal.inference.averages import Predictors
from lineal.inference.margins import Scale
from lineal.numerics.arrays import Array
from lineal.report.view import Outcome, View
from lineal.report.words import event_of
from lineal.rows.events import event_labels
from lineal.solvers.links import Link

_LOGARITHMS = ("log", "log2", "log10")


@dataclass(frozen=True)
class ResponseAxis:
    """One outcome on the scale that `scale=` asks for. By default, a logarithm is drawn as its column on a log axis."""

    label: str
    scale: Scale = "response"  # On which to predict.
    link: Link | None = None
    inverse: InverseTransform | None = None
    is_logarithmic: bool = False

    @staticmethod
    def of(view: View[Fit], outcome: Outcome) -> ResponseAxis:
        fit, settings = view.fit, view.settings
        if family := family_of(fit):
            label = f"Chance of {event_of(fit)}" if event_labels(fit.encoding) else outcome.response
            if settings.scale == "link" and family.link.name != "identity":
                return ResponseAxis(f"{label}, {family.link.name.replace('_', ' ')} scale", "link", family.link)
            if family.link.name != "identity" or settings.scale != "original":
                return ResponseAxis(label)
        node = fit.encoding.formula.responses[fit.encoding.responses.index(outcome.response)]
        inner, inverse = original_scale(node) if settings.scale == "original" else list(peeled(node))[-1]
        name = inner.name if isinstance(inner, Name) else inner.text
        if settings.scale == "original" and inner.text != node.text:
            return ResponseAxis(name, "original", inverse=inverse)
        if settings.scale is None and settings.log and inverse.curve == "exp" and inverse.c == 0 < inverse.d:
            return ResponseAxis(name, inverse=inverse, is_logarithmic=True)
        return ResponseAxis(outcome.response)

    def placed(self, values: Array) -> Array:
        """Where values of the formula's left side lie on this axis."""
        with np.errstate(all="ignore"):
            if self.link:
                return np.asarray(self.link.predictor(values))
            return self.inverse(values) if self.inverse else values

    def predicted(self, values: Array) -> Array:
        """Where predictions that were made on its `scale` lie."""
        return self.placed(values) if self.scale == "response" else values


def has_log_axis(view: View[Fit], name: str) -> bool:
    """Whether the terms use a column only through its logarithm, and the caller allows such axes."""

    def uses(node: Node) -> Iterator[bool]:
        match node:
            case Call(function=function, arguments=(Name(name=used), *_)) if function in _LOGARITHMS:
                yield from [True] if used == name else []
            case Name(name=used):
                yield from [False] if used == name else []
            case _:
                yield from (each for child in node.children for each in uses(child))

    predictors = Predictors(view.fit.encoding)
    found = [each for node in predictors.variables for each in uses(node)]
    is_allowed = view.settings.log and view.settings.scale != "original"
    return is_allowed and bool(found) and all(found) and name not in predictors.columns("label")
