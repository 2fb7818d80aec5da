"""Whether the levels that were learned make a sensible factor, above all where they come from text."""

from lineal.errors import LinealError
from lineal.formula.encoding import Encoding
from lineal.formula.expressions import key_parts
from lineal.formula.level_checks import refuse_amounts
from lineal.formula.levels import Levels
from lineal.formula.syntax import Name, Node
from lineal.rows.learning import factor_notices
from lineal.rows.reader import Reader
from lineal.sources.columns import Kind, as_numbers
from lineal.sources.source import Run, Source


def checked_factor(node: Node, levels: Levels, encoding: Encoding, source: Source, run: Run, rows: int) -> list[str]:
    """Refuse text that is really numbers or amounts, and return what else a user should know of the factor."""
    if not isinstance(node, Name) or encoding.kinds[node.name] != "text":
        return list(factor_notices(node, levels, is_text=False))
    is_filled = bool(encoding.fills and node.name in encoding.fills.unlabelled)
    allowed_share = 1.5 / len(levels) if is_filled else 0  # The level of the filled rows is no stray word.
    if levels.numeric_share <= 0.5:
        refuse_amounts(node.name, node.text, levels, rows)
    elif levels.numeric_share < 1 - allowed_share:
        _refuse_stray_word(node, source, run)
    return list(factor_notices(node, levels, is_text=True))


def codes_as_text(reader: Reader) -> dict[str, Kind]:
    """The columns of codes such as 250 and 250.0, which new rows must give as text to keep them apart."""
    kinds: dict[str, Kind] = {}
    for node in reader.keys:
        levels = reader.levels[node.text]
        for part, own in zip(key_parts(node), levels.parts or [levels], strict=True):
            if not isinstance(part, Name) or part.name in reader.stacked:
                continue
            if reader.encoding.kinds.get(part.name) in ("number", "float32") and own.has_equal_numbers:
                kinds[part.name] = "text"
    return kinds


def _refuse_stray_word(node: Name, source: Source, run: Run) -> None:
    """Raise an error that points at the first word in a text column that mostly holds numbers."""
    try:
        for part in source.parts({node.name: "label"}, run):
            as_numbers(part.columns[node.name], "number", node.name, part.place)
    except LinealError as error:
        raise LinealError(f"{error} If the values are labels, write factor({node.text}).") from None
