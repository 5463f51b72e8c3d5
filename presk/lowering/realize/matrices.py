"""Which parameters are matrices, how many bits each gets, and along which axis its scales run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from presk.core import ops
from presk.core.entry import Entry
from presk.core.ir import Apply, Call, Closure, Core, Field, Fold, Grad, Let, MakeTuple, Project
from presk.diag import Code, PreskError
from presk.diag.limits import deep_stack
from presk.lowering.realize.parameters import holds_parameters
from presk.lowering.realize.realization import Quant, Realization
from presk.types import Element, TensorType, leaves, unflatten

GROUP = 32
# A tied table's rounding goes straight into the logits, where 4 bits ruin GPT-2.
TIED_BITS = 8


def with_matrices(realization: Realization, core: Core, entry: Entry) -> Realization:
    """The realization with its `matrices` spelled out in `quant`."""
    format, name = realization.matrices, realization.matrices_name
    if format is None:
        return realization
    axes = scale_axes(core, entry)
    if not axes:
        message = f"{name} stores the matrices of a parameter tree, and `{entry.name}` has none"
        raise PreskError(Code.E7001, message, help="use f32")
    free = (path for path in axes if path not in realization.params)
    tied = tied_tables(core, entry)

    def stored(path: str) -> Quant:
        own = (
            Quant(format, axes[path], group=GROUP)
            if isinstance(format, int)
            else Quant.of(format, axes[path])
        )
        is_too_coarse = path in tied and own.bits < TIED_BITS
        return Quant(TIED_BITS, axes[path], group=GROUP) if is_too_coarse else own

    quant = {path: stored(path) for path in free}
    return replace(realization, quant={**quant, **realization.quant}, matrices=None)


def scale_axes(core: Core, entry: Entry) -> dict[str, int]:
    """For each parameter declared with two axes or more, an axis counted from the end.

    It is the innermost one that all the parameter's products contract, or else the last.
    """
    if not entry.parameters or not holds_parameters(tree := entry.parameters[0].type):
        return {}
    readers = _readers(core, entry)

    def axis(path: str) -> int:
        contracted = readers.contracted[path]
        return max(set.intersection(*contracted) if contracted else (), default=-1)

    return {
        leaf.path: axis(leaf.path)
        for leaf in leaves(tree)
        if isinstance(leaf.type, TensorType) and leaf.type.element is Element.REAL
        if len(leaf.type.axes) - len(leaf.stacks) >= 2
    }


def tied_tables(core: Core, entry: Entry) -> set[str]:
    """The paths in the entry's parameter tree that are both looked up and read by a product."""
    readers = _readers(core, entry)
    return readers.looked_up & readers.multiplied


def _readers(core: Core, entry: Entry) -> _Readers:
    readers, tree = _Readers(core), entry.parameters[0].type
    paths = unflatten(tree, [leaf.path for leaf in leaves(tree)])
    with deep_stack():
        readers.run(entry.function, [paths] + [None] * (len(entry.parameters) - 1))
    return readers


@dataclass(frozen=True)
class _Lambda:
    function: str
    captured: Sequence[Any]
    is_gradient: bool = False


class _Readers:
    """Follows the parameters through a program, as far as a product or a lookup.

    A parameter's value is its path. What is made of parameters on the way, such as a transpose, is
    the set of their paths. Any other value is `None`.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.contracted: dict[str, list[set[int]]] = defaultdict(list)
        self.looked_up: set[str] = set()
        self.multiplied: set[str] = set()

    def run(self, name: str, args: Sequence[Any]) -> Any:
        function = self._core[name]
        values = {param.id: arg for param, arg in zip(function.params, args, strict=True)}
        for let in function.body:
            operands = [values[arg.id] for arg in let.args]
            matters = any(operands) or isinstance(let.op, Closure)
            values[let.var.id] = self._value(let, operands) if matters else None
        return values[function.result.id]

    def _value(self, let: Let, args: list[Any]) -> Any:
        match let.op:
            case MakeTuple():
                return tuple(args)
            case Project(key) | Field(key):
                return args[0] if isinstance(args[0], frozenset) else args[0][key]
            case ops.Layer():
                return args[0]
            case Call(callee) | Fold(callee):
                return self.run(callee, args)
            case Closure(callee):
                return _Lambda(callee, args)
            case Grad():
                return replace(args[0], is_gradient=True)
            case Apply():
                result = self.run(args[0].function, [*args[0].captured, *args[1:]])
                return None if args[0].is_gradient else result
        for position, path in enumerate(args):
            if isinstance(path, str) and (axes := _contracted(let, position)):
                self.contracted[path].append(axes)
        sources = _sources(args)
        if isinstance(let.op, ops.Embed | ops.Take):
            self.looked_up |= sources
        elif isinstance(let.op, ops.Dot | ops.Ein) and len(args) > 1:
            self.multiplied |= sources
        else:
            return sources or None
        return None


def _sources(values: Sequence[Any]) -> frozenset[str]:
    paths = frozenset(x for x in values if isinstance(x, str))
    return paths.union(*(x for x in values if isinstance(x, frozenset)))


def _contracted(let: Let, position: int) -> set[int]:
    if isinstance(let.op, ops.Dot):
        return {-len(ops.base.tensor(let.args[1].type).axes) if position else -1}
    if isinstance(let.op, ops.Ein):
        names = let.op.inputs[position]
        return {k - len(names) for k, name in enumerate(names) if name not in let.op.output}
    return set()
