"""What a subcommand calls each of several models."""

from collections.abc import Sequence

from lineal.errors import LinealError, counted
from lineal.fit.naming import distinct


def names_of(given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    if given is not None and len(given) != len(defaults):
        raise LinealError(f"--names has {counted(len(given), 'name')} for {counted(len(defaults), 'model')}.")
    return distinct(given or defaults)
