"""The terms that say how residuals correlate: `us(t | g)`, `cs(t | g)`, `toep(t | g)`, `ar1(t | g)` and `ar1(t)`."""

from __future__ import annotations

from dataclasses import dataclass

from lineal.formula.syntax import Call, Chain, Constant, Name, Node

STRUCTURES = ("us", "cs", "toep", "ar1")
CLOCK = "(time)"  # The key in `Rows.numbers` of a residual term's time, where that is a number or a date.

_OTHER_NAMES = {"un": "us", "csh": "cs", "toeph": "toep", "ar1h": "ar1"}


@dataclass(frozen=True)
class ResidualTerm:
    """Residuals that correlate by `time` within each `group`, or in one series if there is none."""

    structure: str
    time: Node
    group: Node | None

    @property
    def text(self) -> str:
        within = "" if self.group is None else f" | {self.group.text}"
        return f"{self.structure}({self.time.text}{within})"


def is_residual_term(node: Node) -> bool:
    """Whether a node is a residual term, or one in another tool's spelling, which `residual_term` will point out.

    Without a '|', a call such as `cs(x)` may be of the user's own function.
    """
    if not (isinstance(node, Call) and (node.function in STRUCTURES or node.function in _OTHER_NAMES)):
        return False
    return node.function == "ar1" or any(isinstance(each, Chain) and each.operator == "|" for each in node.arguments)


def residual_term(call: Call) -> ResidualTerm:
    """What a call such as `us(visit | subject)` means."""
    name = call.function
    if name in _OTHER_NAMES:
        unequal = ", with variance_by= for a variance at each time" if name.endswith("h") else ""
        raise call.place.error(f"Write {_OTHER_NAMES[name]}() in place of {name}(){unequal}.")
    usage = f"{name}() takes a time and a group, as in {name}(visit | subject)."
    if len(call.arguments) != 1 or call.keywords:
        raise call.place.error(usage)
    time, group = call.arguments[0], None
    if isinstance(time, Chain) and time.operator == "|" and len(time.rest) == 1:
        time, group = time.children
    elif name != "ar1":
        raise call.place.error(usage)
    if isinstance(time, Chain) and time.operator in "+-" and any(isinstance(each, Constant) for each in time.children):
        bare = " + ".join(each.text for each in time.children if each.columns)
        raise time.place.error(
            f"{call.text} is glmmTMB's notation for a random effect. Here {name}() describes the residuals, as in "
            f"mmrm: write {ResidualTerm(name, Name(time.place, bare), group).text.replace('`', '')}."
        )
    if not isinstance(time, Name | Call) or not time.columns:
        raise time.place.error(f"{usage} Put arithmetic inside I().")
    if isinstance(group, Chain) and group.operator == "/":
        outer, cells = group.first.text, ":".join(each.text for each in group.children)
        raise group.place.error(
            f"For groups whose labels begin anew in each {outer}, write {cells}. For a covariance that differs by "
            f"{outer}, which is what mmrm means by this, add variance_by={outer!r}, or fit each with by={outer!r}."
        )
    is_cells = isinstance(group, Chain) and group.operator == ":"
    if group is not None and not (is_cells or (isinstance(group, Name | Call) and group.columns)):
        raise group.place.error(f"{usage} For the cells of two columns, write a:b.")
    return ResidualTerm(name, time, group)
