"""The parts of a docstring that follow from a model's options, in NumPy's style."""

import inspect
import re
import textwrap
from collections.abc import Iterable

from lineal.options import Declared, described

_SECTION = re.compile(r"^\w[\w ]*\n-{3,}$", re.MULTILINE)


def with_parameters(doc: str, first: str, options: Iterable[Declared], returns: str = "") -> str:
    """`doc` with a section of parameters: the `first` ones, and then the options. Its own sections come last."""
    doc = inspect.cleandoc(doc)
    found = _SECTION.search(doc)
    summary, sections = (doc[: found.start()], doc[found.start() :]) if found else (doc, "")
    parameters = "\n".join(filter(None, ["Parameters\n----------", inspect.cleandoc(first), *map(_entry, options)]))
    return "\n\n".join(filter(None, [summary.strip(), parameters, inspect.cleandoc(returns), sections]))


def _entry(option: Declared) -> str:
    sentence = f"{option.help[0].upper()}{option.help[1:]}."
    if option.within:
        sentence += f" It lies in {option.within}."
    values = "a column, an expression or an array" if option.reads else described(option)
    lines = textwrap.wrap(sentence, 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join([f"{option.name} : {values}, default {option.default!r}", *lines])
