"""Messages for someone who reads a report, and has neither Python nor the fit.

Notices, advice and notes are written once, for the analyst. Here the options that stand for a method of statistics
become its name, and any clause that still tells of a call or an option is left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lineal.fit.base import Fit
from lineal.report.view import example_of

_NAMED = (
    (r"robust standard errors with cov=", "robust standard errors"),
    (r"(?<=\w )cov='(\w+)'(?: or '\w+')?", r"\1 standard errors"),
    (r"\bcluster='([^']+)'", r"standard errors clustered by \1"),
    (r"\bcluster=", "clustered standard errors"),
    (r"\b(?:give |gls with )variance_by= or variance_power=", lambda found: "use " * ("give" in found[0]) + _UNEQUAL),
    (r"\bvariance_by= or variance_power=", "unequal variances"),
    (r"\bgls with ar1\([^)]*\)", "a model of autocorrelated residuals"),
    (r"\badd ar1\([^)]*\) to the formula", "model the autocorrelation"),
    (r"\btune it with cv_groups=.*? or cv_time=", "tune it on folds that keep groups or periods whole"),
    (r"\btune it with cv_time= or cv_ordered=True", "tune it on folds in the order of time"),
    (
        r"\b(?:glm with )?family='(\w+)' or '(\w+)'",
        lambda found: f"the {found[1]} or {found[2]} family".replace("_", " "),
    ),
    (r"\b(?:glm with )?family='(\w+)'", lambda found: f"the {found[1]} family".replace("_", " ")),
    (r"\blink='(\w+)'", lambda found: f"the {found[1]} link".replace("_", " ")),
    (r"\b(lag|lead)\(\)", r"a \1"),
    (r"\bSee glance\(\), and the notices of fit\[\.\.\.\]", "Their notices are left out"),
    (r"\bridge with family=", "ridge"),
    (r"\bmethod='(\w+)'", lambda found: found[1].upper()),
    (r"\bweights=", "weights"),
    (r"\banderson_rubin\(\)", "the Anderson-Rubin interval"),
    (r"\bas in ns\(x, 4\)(?: or with s\(x\) in gam)?", "as with a spline"),
    (r"\bWrite s\(x\)", "Use a smooth"),
    (r"\bte\(x, z\)", "a surface"),
    (r"\b(use robust or quantile|or with robust|or quantile|or use ridge)(?=[.;,])", r"\1 regression"),
    (r" \(unlike \w+=[^)]*\)", ""),
)
_UNEQUAL = "a model of unequal variances"
_CODE = r"\b[a-z_][a-z_\d]*=|\w\(\)|\b(?:fit|lineal)(?:\[|\.\w)|\bplot\(|\bin (?:predict|augment|tidy)\b|\s--[a-z]"
_SENTENCES = re.compile(r"(?<=[.?])\s+(?=[A-Z]|[a-z_]+[=(\[])")
_CLAUSES = re.compile(r"(; |: |, or |, as )")
_PRIVATE = 0xF0000  # The first of the characters that Unicode leaves for private use.


class Prose:
    """Rewrites one fit's messages. Its own names, such as the term `s(x, by=g)` or a level "n=5", stay as they are."""

    def __init__(self, fit: Fit) -> None:
        options = [rf"\b{name}\b" for name in example_of(fit).options.declared() if "_" in name]
        self._code = re.compile("|".join([_CODE, *options]))
        self._names = sorted({name for name in _names_of(fit) if self._code.search(name)}, key=len, reverse=True)

    def __call__(self, message: str | None) -> str:
        text = message or ""
        hidden = [name for name in self._names if name in text]
        for k, name in enumerate(hidden):
            text = re.sub(rf"(?<!\w){re.escape(name)}(?![\w=])", chr(_PRIVATE + k), text)
        for pattern, words in _NAMED:
            text = re.sub(pattern, words, text)
        text = " ".join(filter(None, (_without(self._code, each) for each in _SENTENCES.split(text))))
        return text.translate({_PRIVATE + k: name for k, name in enumerate(hidden)})


def _without(code: re.Pattern[str], sentence: str) -> str:
    """The sentence as far as its first clause that has code."""
    parts = _CLAUSES.split(sentence)
    for k in range(0, len(parts), 2):
        if code.search(parts[k]):
            return "".join(parts[: k - 1]) + "." if k else ""
    return sentence


def _names_of(fit: Fit) -> Iterable[str]:
    encoding = fit.encoding
    yield from (*encoding.kinds, *encoding.responses, *encoding.fixed.names)
    yield from (block.name for block in encoding.fixed.blocks)
    yield from (variable.node.text for block in encoding.fixed.blocks for variable in block.variables)
    yield from (node.text for node in encoding.groups)
    for levels in encoding.levels.values():
        yield from levels.labels.filter(levels.labels.str.contains(r"[=(\[_]"))
