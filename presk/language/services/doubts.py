"""Which errors may only follow from another. The strict check needs no such rule: it stops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from presk.diag import Diagnostic, Span
from presk.language.front.program import File
from presk.language.syntax import tree

# The constants that a builtin reads without naming them.
_UNSPOKEN = dict.fromkeys(("split_heads", "merge_heads"), ("H", "HD"))


def touches(diagnostic: Diagnostic, places: Iterable[Span]) -> bool:
    return any(_overlap(label.span, place) for label in diagnostic.labels[:1] for place in places)


def _overlap(a: Span, b: Span) -> bool:
    return a.source is b.source and a.start <= b.end and b.start <= a.end


def _units(files: Iterable[File]) -> Iterator[tree.Node]:
    """The declarations, with a module's members in the place of the module."""
    for node in (node for file in files for node in file.syntax.declarations):
        yield from node.members if isinstance(node, tree.Module) else (node,)


def _declared(unit: tree.Node) -> list[str]:
    if isinstance(unit, tree.Param | tree.Use):
        return [name.text for name in unit.names]
    return [name.text] if (name := getattr(unit, "name", None)) else []


def _read(nodes: Iterable[tree.Node | None]) -> set[str]:
    names = set()
    for part in (part for node in nodes if node for part in tree.parts(node)):
        if isinstance(part, tree.Path):
            names |= {name.text for name in part.names} | set(_UNSPOKEN.get(str(part), ()))
        elif isinstance(part, tree.Member | tree.Update):
            names.add(part.name.text)
    return names


def _read_by_type(unit: tree.Node) -> set[str]:
    """A function's body decides its type only if the signature leaves something out."""
    if isinstance(unit, tree.Function) and unit.result and all(x.type for x in unit.parameters):
        return _read([*unit.parameters, unit.result])
    return _read([unit])


def declared_at(files: Sequence[File], places: Sequence[Span]) -> set[str]:
    """The names whose declarations have an error there. A function bears its own."""
    hit = (x for x in _units(files) if any(_overlap(x.span, place) for place in places))
    return {name for x in hit if not isinstance(x, tree.Function) for name in _declared(x)}


def depending_on(files: Sequence[File], names: set[str]) -> list[Span]:
    """The declarations and members that read these names, directly or through others."""
    if not names:
        return []
    readers: dict[str, list[tree.Node]] = defaultdict(list)
    for unit in _units(files):
        for name in _read_by_type(unit):
            readers[name].append(unit)
    doubted, pending = set(names), list(names)
    while pending:
        reached = {name for unit in readers.pop(pending.pop(), ()) for name in _declared(unit)}
        pending += reached - doubted
        doubted |= reached
    return [unit.span for unit in _units(files) if not doubted.isdisjoint(_read([unit]))]
