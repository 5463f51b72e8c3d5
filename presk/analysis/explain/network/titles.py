"""What the node of an operation or of a box says."""

from __future__ import annotations

from dataclasses import replace

from presk.analysis.explain.network.formulas import BACKWARD, Notation
from presk.analysis.explain.network.model import Kind, Node
from presk.core import ops
from presk.core.ir import site_name

NAMED_MEMBERS = 4


def operation_node(
    notation: Notation, op: ops.Primitive, name: str, numbers: tuple[int, ...], site: str
) -> Node:
    """For these bindings of the function `name`, which run as one nest."""
    lets = notation.members(name, numbers)[::-1]
    steps = [let.op.name for let in lets if isinstance(let.op, ops.Primitive)]
    label = " · ".join(steps)
    distinct = list(dict.fromkeys(step for step in steps if step != "real")) or steps
    title = " · ".join(distinct[:NAMED_MEMBERS] + ["…"] * (len(distinct) > NAMED_MEMBERS))
    kind: Kind = "host" if op.role is ops.Role.HOST else "group" if len(lets) > 1 else "op"
    text, tex = notation.of_nest(name, numbers)
    return Node(
        kind,
        label,
        f"{title} → {lets[0].var.name}" if lets[0].var.name else title,
        site,
        text=text,
        tex=tex,
        members=tuple(site_name(name, number) for number in numbers),
    )


def box_node(
    notation: Notation, stage: str, kind: Kind, label: str, title: str, callee: str
) -> Node:
    text, tex = notation.of_function(callee)
    generated = notation.core[callee].role
    title += " (backward)" * (generated in BACKWARD and kind != "root")
    node = Node(kind, label, title, f"{stage}:fn {callee}", text=text, tex=tex)
    source = notation.core[callee].source
    return replace(
        node, callee=callee, generated=generated and generated.value, generated_from=source
    )
