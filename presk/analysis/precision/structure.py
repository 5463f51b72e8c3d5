"""What an entry executes at given dimensions, and which nests read its arguments."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.analysis.precision.flow import Flow, site_of
from presk.core import ops
from presk.core.defined import check_defined
from presk.core.entry import Entry
from presk.core.evaluate import Frame
from presk.core.ir import Call, Closure, Core, Fold, Let, Op, site_name
from presk.core.work import Work, elements, work_of
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing, computes
from presk.types import Leaf, is_real, leaves

ARGUMENT = "argument"
# NumPy makes a pass over memory for each operation, where a product reuses what it loaded.
_ELEMENT_WORK = 20

# The argument leaves that a value copies.
_Sources = frozenset[str]


@dataclass(frozen=True)
class Site:
    """`elements` is of the largest execution. `root` is the site's nest, unless it is carried.

    `sums` is the number of factors in each term, if the site is a sum or a contraction.
    `weight` is the operations that a roofline charges for each element.
    """

    op: str
    elements: int
    root: str | None = None
    sums: int = 0
    weight: int = 1


@dataclass(frozen=True)
class Argument:
    """A real leaf, and the nests that read it."""

    position: int
    leaf: Leaf
    readers: frozenset[str]


@dataclass(frozen=True)
class Structure:
    """`sites` has all that an envelope must have. `work` is in multiply-adds, roughly."""

    sites: dict[str, Site]
    arguments: dict[str, Argument]
    work: int


def structure(core: Core, entry: Entry, dims: Mapping[str, int]) -> Structure:
    check_defined(core, entry, dims)
    survey = _Survey(core, entry)
    survey.walk(dims)
    arguments = {
        site: Argument(*place, frozenset(survey.readers[site]))
        for site, place in survey.arguments.items()
    }
    return Structure(survey.sites, arguments, survey.work)


def op_name(op: Op) -> str:
    return op.name if isinstance(op, ops.Primitive) else type(op).__name__.lower()


def code_digest(core: Core, entry: Entry) -> str:
    """It changes with what the entry computes, but not with comments or the names of `let`s."""

    def text(op: Op) -> str:
        if isinstance(op, Call | Closure | Fold):
            return f"{op.callee} {op.count if isinstance(op, Fold) else ''}"
        return str(op)

    lines = [
        f"{site_name(fn.name, let.var.id)} {text(let.op)} {[x.id for x in let.args]} {let.var.type}"
        for fn in core.reachable([entry.function])
        for let in fn.body
    ]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


class _Survey(Flow[_Sources]):
    def __init__(self, core: Core, entry: Entry) -> None:
        super().__init__(core, entry)
        self.sites: dict[str, Site] = {}
        self.arguments: dict[str, tuple[int, Leaf]] = {}
        self.readers: dict[str, set[str]] = defaultdict(set)
        self.work = 0
        self._typing = Typing(core, Realization())

    def argument(self, site: str, position: int, number: int, leaf: Leaf) -> _Sources:
        if not is_real(leaf.type):
            return frozenset()
        self.arguments[site] = position, leaf
        self.sites[site] = Site(ARGUMENT, elements(leaf.type))
        return frozenset({site})

    def step(
        self, frame: Frame, let: Let, op: ops.Primitive, use: ops.Use, operands: list[_Sources]
    ) -> _Sources:
        if not computes(let):
            return self.join(operands)
        nest = self._typing.nests(frame)[let.var.id]
        root = site_name(frame.function.name, nest.root)
        for site in self.join(operands):
            self.readers[site].add(root)
        summation, size = op.summation(use), elements(use.result)
        adds_once = isinstance(op, ops.EmbedVjp | ops.TakeVjp | ops.ScatterAdd | ops.Cumsum)
        terms = summation.terms if summation and not adds_once else 0
        self.work += size * (_ELEMENT_WORK + terms) // len(leaves(use.result))
        if any(is_real(leaf.type) for leaf in leaves(use.result)):
            factors = summation.factors if summation else 0
            weights = {Work.TRANSCENDENTAL: 8, Work.CONTRACTION: 2 * terms}
            weight = weights.get(work_of(op), 1)
            self._note(site_of(frame, let.var), Site(op.name, size, root, factors, weight))
        return frozenset()

    def join(self, facts: Sequence[_Sources]) -> _Sources:
        return frozenset().union(*facts)

    def bound(self, frame: Frame, let: Let, fact: _Sources) -> _Sources:
        if not computes(let):
            size = elements(frame.binding.type(let.var.type))
            self._note(site_of(frame, let.var), Site(op_name(let.op), size))
        return fact

    def _note(self, name: str, site: Site) -> None:
        if name not in self.sites or site.elements > self.sites[name].elements:
            self.sites[name] = site
