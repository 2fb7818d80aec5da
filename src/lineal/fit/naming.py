"""Several fits as a user passes them: in a list, or by name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from lineal.errors import LinealError
from lineal.fit.base import Fit

Fits: TypeAlias = Fit | Iterable[Fit] | Mapping[str, Fit]


def named(fits: Fits, purpose: str) -> dict[str, Fit]:
    """A fit in a list is named for its model."""
    listing = [fits] if isinstance(fits, Fit | str) or not isinstance(fits, Iterable) else fits
    given = list(listing.values() if isinstance(listing, Mapping) else listing)
    checked = [each for each in given if isinstance(each, Fit)]
    if not given or len(checked) < len(given):
        got = next((type(each).__name__ for each in given if not isinstance(each, Fit)), "none")
        raise LinealError(f"{purpose} takes a list of fits, or a mapping from names to fits; got {got}.")
    names = list(map(str, listing)) if isinstance(listing, Mapping) else [fit.model for fit in checked]
    return dict(zip(distinct(names), checked, strict=True))


def distinct(names: Sequence[str]) -> list[str]:
    """A name that comes twice gains its place in the list."""
    times = Counter(names)
    numbered = [f"{name} ({k})" if times[name] > 1 else name for k, name in enumerate(names, 1)]
    return numbered if len(set(numbered)) == len(names) else distinct(numbered)
