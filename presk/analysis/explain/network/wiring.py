"""Puts nodes into their boxes, draws the arrows between them, and counts each parameter once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from presk.analysis.explain.network.drafts import (
    Computed,
    Draft,
    Link,
    Passed,
    Value,
    Weight,
    typed,
)
from presk.analysis.explain.network.model import Node
from presk.core.work import elements
from presk.diag import PreskError

MAX_NODES = 100_000


@dataclass
class Scope:
    """A box that is being walked, within its caller's."""

    box: Draft
    outer: Scope | None = None
    weights: dict[object, Draft] = field(default_factory=dict)


class Wiring:
    """`uncounted` has the elements and bytes of each leaf that no node has counted yet."""

    def __init__(self) -> None:
        self.links: dict[Link, dict[Value, None]] = {}
        self.uncounted: dict[str, tuple[int, int]] = {}
        self.counted: set[object] = set()
        self.size = 0

    def add(self, scope: Scope, draft: Draft) -> Draft:
        self.size += 1
        if self.size > MAX_NODES:
            message = f"the network of this entry has more than {MAX_NODES:,} nodes"
            raise PreskError(None, message, help="draw one of the functions that it calls")
        box = scope.box.node
        draft.node = replace(
            draft.node,
            depth=box.depth + 1,
            path=draft.node.path or box.path,
            function=box.callee or "",
            runs=box.runs * (1 if box.stack is None else box.stack),
        )
        scope.box.children.append(draft)
        return draft

    def read(self, scope: Scope, value: Value, reader: Draft, port: Draft | None = None) -> bool:
        """Draw the arrows that bring a value to a node, and say whether they are new."""
        if isinstance(value, Weight):
            source = self.weight(scope, value)
        elif isinstance(value, Passed):
            source = value.port
            assert scope.outer
            if source not in scope.box.children:
                self.add(scope, source)
            self.read(scope.outer, value.outer, scope.box, source)
        else:
            assert isinstance(value, Computed)
            source = value.source
        if source is reader:
            return False
        carried = self.links.setdefault(Link(scope.box, source, reader, port), {})
        is_new = value not in carried
        carried[value] = None
        return is_new

    def weight(self, scope: Scope, weight: Weight) -> Draft:
        """A parameter counts where it is first read, however often it is shared."""
        key = weight.path, weight.layers
        if key not in scope.weights:
            left, room = self.uncounted[weight.path]
            count = 0 if key in self.counted else min(left, elements(weight.at) * weight.copies)
            size = room * count // left if left else 0
            self.counted.add(key)
            self.uncounted[weight.path] = left - count, room - size
            name = f"θ.{weight.path.rpartition('.')[2]}"
            node = Node("param", f"θ.{weight.path}", name, weight.site)
            types = (weight.dtype,) if count else ()
            node = replace(node, params=count, param_bytes=size, param_types=types)
            scope.weights[key] = self.add(scope, typed(Draft(node), [weight]))
        return scope.weights[key]
