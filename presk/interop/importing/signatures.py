"""Types as text, and the most general parameters that a function's body allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

from presk.interop.importing.graph import Kind, Node
from presk.types.polynomial import Size

# Source text. Its sizes stay numbers, since they may become a module's type parameters.
Text = list[str | int]
# The bound of integers that index nothing. `f32` holds all below it.
WHOLE_NUMBERS = 1 << 24

_T = TypeVar("_T")


def joined(items: Iterable[Sequence[_T]]) -> list[_T | str]:
    parts: list[_T | str] = []
    for item in items:
        parts += [", ", *item]
    return parts[1:]


def length_text(length: Size) -> str | int:
    return length if isinstance(length, int) else str(length)


def type_text(node: Node, prefix: int = 0, loose: Mapping[str, str] | None = None) -> Text:
    """With `...` for the first `prefix` axes, and other lengths on the `loose` ones."""
    if node.kind is Kind.KEY:
        return ["key"]
    axes: list[Text] = [["..."]] * bool(prefix)
    for name, length in node.axes[prefix:]:
        axes.append([f"{name}: ", (loose or {}).get(name) or length_text(length)])
    bound: Text = []
    if node.bound:
        size = node.bound.size
        bound = ["[", WHOLE_NUMBERS if size is None else length_text(size), "]"]
    return [node.kind.value, *bound, "[", *joined(axes), "]"]


def signature(inputs: Mapping[Node, str], body: Sequence[Node] | None = None) -> Text:
    """A `body` that calls no module may serve other shapes too, as a `Linear` does."""
    prefix, loose = 0, {}
    if body and _takes_its_callees_type(list(inputs), body):
        return [f"({', '.join(inputs.values())})"]
    if body and inputs and all(node.pins is not None for node in body):
        pinned = {name for node in body for name in node.pins or ()}
        pinned |= {name for node in body for x in node.operands if not x.call for name in x.names}
        columns = map(set, zip(*(node.names for node in inputs), strict=False))
        prefix = len([*takewhile(lambda names: len(names) == 1 and not names & pinned, columns)])
        axes = [axis for node in inputs for axis in node.axes[prefix:] if axis.name not in pinned]
        if len(inputs) == 1:
            loose = {name: name.capitalize() + "s" for name, _ in axes}
    typed = ([f"{name} : ", *type_text(node, prefix, loose)] for node, name in inputs.items())
    dims = f"{{{' '.join(loose.values())} : dim}}" if loose else ""
    return [f"{dims}(", *joined(typed), ")"]


def _takes_its_callees_type(inputs: Sequence[Node], body: Sequence[Node]) -> bool:
    first, *rest = body
    is_only_reader = not any(x in inputs for node in rest for x in node.operands)
    is_typed = first.is_typed and first.operands[:1] == inputs
    return is_typed and is_only_reader and all(node.pins == () for node in rest)


def effects(inputs: Iterable[Node]) -> str:
    return " uses Rand" * any(node.kind is Kind.KEY for node in inputs)
