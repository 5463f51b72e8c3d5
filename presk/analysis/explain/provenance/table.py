"""Elements, the links between them, and the trace of a selection."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from presk.analysis.explain.ledger import Figures, Ledger

K = TypeVar("K")
V = TypeVar("V")

# Each stage's title and its section of the document. A link leads down this list.
STAGES = {
    "source": ("Source", 1),
    "elab": ("Equations", 2),
    "core": ("PSK-Core", 3),
    "ad": ("Differentiation", 4),
    "precision": ("Types", 6),
    "opt": ("Rewriting", 5),
    "fusion": ("Rounding groups", 7),
    "layout": ("Layouts", 8),
    "launch": ("Steps", 9),
    "kernel": ("Kernels", 9),
    "c": ("C", 10),
}


@dataclass(frozen=True)
class Element:
    """`summary` says in words what the stage decided, and `ends` why there is no child."""

    stage: str
    key: str
    label: str
    group: str
    summary: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    ends: str | None = None

    @property
    def name(self) -> str:
        return f"{self.stage}:{self.key}"


@dataclass(frozen=True)
class Link:
    child: str
    parents: tuple[str, ...]
    how: str
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    """A selection with its ancestors and descendants, in the order of the table."""

    selected: tuple[Element, ...]
    elements: tuple[Element, ...]
    figures: Figures

    def stage(self, stage: str) -> list[Element]:
        return [element for element in self.elements if element.stage == stage]


@dataclass(frozen=True, eq=False)
class Provenance:
    """`elements` go by their names, stage after stage."""

    elements: Mapping[str, Element]
    links: tuple[Link, ...]
    ledger: Ledger

    @cached_property
    def parents(self) -> Mapping[str, Sequence[str]]:
        return grouped((link.child, parent) for link in self.links for parent in link.parents)

    @cached_property
    def children(self) -> Mapping[str, Sequence[str]]:
        return grouped((parent, link.child) for link in self.links for parent in link.parents)

    def stage(self, stage: str) -> list[Element]:
        return [element for element in self.elements.values() if element.stage == stage]

    def ancestors(self, *names: str) -> set[str]:
        """With the elements themselves."""
        return _closure(names, self.parents)

    def descendants(self, *names: str) -> set[str]:
        """With the elements themselves."""
        return _closure(names, self.children)

    def trace(self, *names: str) -> Trace:
        """An equation lies beside the path from a span to its binding, and is part of it too."""
        reached = self.ancestors(*names)
        beside = (child for name in reached for child in self.children.get(name, ()))
        reached |= {name for name in beside if name.startswith("elab:")} | self.descendants(*names)
        ordered = tuple(element for name, element in self.elements.items() if name in reached)
        return Trace(tuple(self.elements[name] for name in names), ordered, self.figures(*names))

    def figures(self, *names: str) -> Figures:
        """What these elements cost together, with all that they call."""
        return self.ledger.of_trace(names, self.ancestors(*names) | self.descendants(*names))

    @cached_property
    def lines(self) -> Mapping[tuple[str, int], Sequence[str]]:
        """By file and line, the spans that start there, or else the innermost one over it."""
        spans = sorted(self.stage("source"), key=lambda x: x.facts["span"][0] - x.facts["span"][1])
        reaching = {
            (x.facts["file"], line): [x.name]
            for x in spans
            for line in range(x.facts["lines"][0] + 1, x.facts["lines"][1] + 1)
        }
        starting = (((x.facts["file"], x.facts["lines"][0]), x.name) for x in self.stage("source"))
        return reaching | grouped(starting)


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _closure(names: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    seen = set(names)
    pending = list(seen)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - seen
        seen |= fresh
        pending += fresh
    return seen


class Table:
    """The table while the stages fill it."""

    def __init__(self) -> None:
        self.elements: dict[str, Element] = {}
        self._links: list[Link] = []

    def add(self, element: Element) -> str:
        """The first element of a name stays. Its `ends` stays only if it gets no child."""
        self.elements.setdefault(element.name, element)
        return element.name

    def link(self, child: str, parents: Iterable[str], how: str, **details: Any) -> None:
        if distinct := tuple(dict.fromkeys(parents)):
            self._links.append(Link(child, distinct, how, details))

    def amend(self, name: str, **changes: Any) -> None:
        element = self.elements[name]
        facts = {**element.facts, **changes.pop("facts", {})}
        self.elements[name] = replace(element, facts=facts, **changes)

    def first(self, key: str, *stages: str) -> str | None:
        """The name that the key has in the first of these stages that holds it."""
        return next((x for stage in stages if (x := f"{stage}:{key}") in self.elements), None)

    def finish(self, ledger: Ledger) -> Provenance:
        continued = {parent for link in self._links for parent in link.parents}
        order = {stage: number for number, stage in enumerate(STAGES)}
        elements = {
            x.name: replace(x, ends=None) if x.name in continued else x
            for x in sorted(self.elements.values(), key=lambda element: order[element.stage])
        }
        return Provenance(elements, tuple(self._links), ledger)


def stated(**facts: Any) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}
