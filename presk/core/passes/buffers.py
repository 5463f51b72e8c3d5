"""Hands out the values that a run's `update`s give to the buffers of its first argument.

fn M.f(θ, x)                            fn M.f(θ, x, old)
  %2 = θ.centre                           %2 = θ.centre
  %3 = latest %2          becomes         %4 = add old, x
  %4 = add %3, x                          %6 = stop_grad %4
  %5 = update %2, %4                      return (x, %6)
  return x

A buffer's value is passed from update to update, beside the tree, which stays as it came. So the
result is that of the program as written. Functions keep their names, and bindings their numbers.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Entry
from presk.core.ir import (
    Apply,
    Call,
    Closure,
    Core,
    Field,
    Fold,
    Function,
    FunctionRole,
    Let,
    MakeRecord,
    Op,
    Var,
    functions_of,
)
from presk.core.ops.base import tensor
from presk.core.value import Value
from presk.diag import Code, Label, PreskError
from presk.types import Binding, DimVar, StackType, TreeType, TupleType, Type, leaves


class Slot(NamedTuple):
    """A leaf of a function's parameter. Its value has the axes of the stacks around it."""

    parameter: int
    path: tuple[str, ...]


class Origin(NamedTuple):
    """Where a variable lies in a parameter: below a path, and in one layer of some stacks."""

    slot: Slot
    layers: tuple[int, ...] = ()

    def below(self, path: tuple[str, ...]) -> Origin:
        return Origin(Slot(self.slot.parameter, self.slot.path + path), self.layers)


def with_updates(core: Core, entry: Entry) -> tuple[Core, Entry]:
    """The entry that gives `(result, the flat tree of the updated buffers' next values)`.

    `core` is as written, in no mode yet.
    """
    threading, running = _Threading(core), {fn.name for fn in core.reachable([entry.function])}
    lambdas = {name for fn in core.functions.values() for name in _lambdas(fn)}
    for fn in core.reachable(core.functions):
        _Body(threading, fn, hands_out=fn.name not in lambdas).run()
        if fn.name in running:
            _refuse_lost_updates(fn, threading.updating)

    b = Builder()
    args = [b.param(parameter.type, parameter.name) for parameter in entry.parameters]
    slots = threading.slots.get(entry.function, [])
    first = [_leaf(args[slot.parameter], slot.path) for slot in slots]
    call = Call(entry.function, entry.binding)
    result, *last = _called(b, call, entry.result, args, first)
    own = {
        ".".join(slot.path): x for slot, x in zip(slots, last, strict=True) if not slot.parameter
    }
    paths = [leaf.path for arg in args[:1] for leaf in leaves(arg.type) if leaf.path in own]
    tree = TreeType("buffers", (), tuple((path, own[path].type) for path in paths))
    both = b.tuple(result, b.bind(MakeRecord(), tree, *(own[path] for path in paths)))
    dims = [DimVar(name) for name in entry.dims]
    fn = b.finish(f"{entry.function}.updates", both, dims)
    whole = core.including([*threading.functions, fn])
    return whole, replace(entry, function=fn.name, binding=Binding.identity(dims), result=both.type)


def _is_loop(op: Op) -> bool:
    return isinstance(op, Fold) and not op.has_layers


def _lambdas(fn: Function) -> list[str]:
    operations = [let.op for let in fn.body]
    holders = [op for op in operations if isinstance(op, Closure) or _is_loop(op)]
    holders += [op for op in operations if isinstance(op, Call) and op.backward]
    return [name for op in holders for name in functions_of(op)]


def _leaf(tree: Value, path: tuple[str, ...]) -> Value:
    name = ".".join(path)
    selected = tree.then(ops.SelectLeaves((name,)))
    assert isinstance(tree.emitter, Builder)
    return tree.emitter.field(selected, name).then(ops.StopGrad())


def _leaf_type(tree: Type, path: tuple[str, ...]) -> Type:
    return next(leaf.type for leaf in leaves(tree) if leaf.path == ".".join(path))


def _called(
    b: Builder, call: Call, result: Type, args: Sequence[Value], buffers: Sequence[Value]
) -> list[Value]:
    """The callee's own result, and then its buffers."""
    if not buffers:
        return [b.bind(call, result, *args)]
    ty = TupleType((result, *(buffer.type for buffer in buffers)))
    value, *updated = b.unpack(b.bind(call, ty, *args, *buffers))
    return [value, *(buffer.then(ops.StopGrad()) for buffer in updated)]


def _unstacked(x: Value) -> Value:
    return x.then(ops.Unstack(-len(x.tensor.axes)))


def _restacked(stack: Value) -> Value:
    assert isinstance(stack.type, StackType)
    return stack.then(ops.Restack(-1 - len(tensor(stack.type.layer).axes), None))


@dataclass
class _Cell:
    """A buffer's latest value. A stack is cut into its `layers` once one is needed alone."""

    whole: Value
    layers: list[_Cell] = field(default_factory=list)

    def at(self, positions: Sequence[int]) -> _Cell:
        if not positions:
            return self
        if not self.layers:
            stack, count = _unstacked(self.whole), int(self.whole.tensor.lengths[0])
            self.layers = [_Cell(stack.then(ops.Layer(k))) for k in range(count)]
        return self.layers[positions[0]].at(positions[1:])

    def read(self) -> Value:
        if self.layers:
            first, *others = (layer.read() for layer in self.layers)
            self.write(_restacked(first.then(ops.MakeStack(), *others)))
        return self.whole

    def write(self, value: Value) -> None:
        self.whole, self.layers = value, []


@dataclass
class _Threading:
    core: Core
    # The buffers that each rewritten function takes after its parameters, and gives back.
    slots: dict[str, list[Slot]] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    # The functions that update a buffer of any tree, directly or not.
    updating: set[str] = field(default_factory=set)

    def layer_function(self, name: str) -> str:
        """A fold's callee, whose layer has its buffers beside it and which emits them."""
        g, title = self.core[name], f"{name}.updating"
        if title not in self.slots:
            b = Builder()
            types = [_leaf_type(g.params[0].type, slot.path) for slot in self.slots[name]]
            layer, *buffers = b.unpack(b.param(TupleType((g.params[0].type, *types))))
            args = [layer, *(b.param(var.type, var.name) for var in g.params[1:])]
            call = Call(name, Binding.identity(g.dims))
            value, *updated = _called(b, call, g.result.type, args, buffers)
            result = b.tuple(value, b.tuple(*updated))
            self.functions.append(b.derived(g, FunctionRole.STACK, result, title))
            self.slots[title] = []
        return title


class _Body:
    """A lambda does not hand its buffers out, since it is passed around by its type."""

    def __init__(self, threading: _Threading, fn: Function, *, hands_out: bool) -> None:
        self.threading, self.fn = threading, fn
        self.b = Builder(
            1 + max(var.id for var in (fn.result, *fn.params, *(x.var for x in fn.body)))
        )
        self.b.params = list(fn.params)
        trees = [x for x in enumerate(fn.params) if isinstance(x[1].type, TreeType | StackType)]
        self.origins = {var: Origin(Slot(k, ())) for k, var in trees} if hands_out else {}
        self.cells: dict[Slot, _Cell] = {}
        self.stands_for: dict[Var, Var] = {}

    def run(self) -> None:
        fn, b = self.fn, self.b
        for let in fn.body:
            b.span = let.span
            self._visit(replace(let, args=tuple(self.stands_for.get(x, x) for x in let.args)))
        if fn.name not in self.threading.updating:
            return
        result = b.value(self.stands_for.get(fn.result, fn.result))
        if self.cells:
            result = b.tuple(result, *(cell.read() for cell in self.cells.values()))
            self.threading.slots[fn.name] = list(self.cells)
        rewritten = replace(fn, params=tuple(b.params), body=tuple(b.body), result=result.var)
        self.threading.functions.append(rewritten)

    def _cell(self, var: Var, path: tuple[str, ...] = ()) -> _Cell:
        """The updates of a tree that was computed go nowhere."""
        if var not in self.origins:
            return _Cell(self.b.zeros(_leaf_type(var.type, path)))
        slot, layers = self.origins[var].below(path)
        if slot not in self.cells:
            ty = _leaf_type(self.fn.params[slot.parameter].type, slot.path)
            self.cells[slot] = _Cell(self.b.param(ty, "latest"))
        return self.cells[slot].at(layers)

    def _visit(self, let: Let) -> None:
        b, op, threading = self.b, let.op, self.threading
        origin = self.origins.get(let.args[0]) if let.args else None
        callee = op.callee if isinstance(op, Call | Fold) else None
        if isinstance(op, ops.Latest | ops.Update) or callee in threading.updating:
            threading.updating.add(self.fn.name)
        match op:
            case ops.Latest():
                self.stands_for[let.var] = self._cell(let.args[0]).read().var
                return
            case ops.Update():
                self._cell(let.args[0]).write(b.value(let.args[1]).then(ops.StopGrad()))
                return
            case Fold() if callee in threading.slots:
                if any(slot.parameter for slot in threading.slots[op.callee]):
                    raise _in_a_loop(let)
                self._fold(let, op)
                return
            case Call() if callee in threading.slots:
                self._call(let, op)
                return
            case Field(name) if origin:
                self.origins[let.var] = origin.below((name,))
            case ops.Layer(index) if origin:
                self.origins[let.var] = Origin(origin.slot, (*origin.layers, index))
            case ops.StopGrad() if origin:
                self.origins[let.var] = origin
        b.body.append(let)

    def _call(self, let: Let, op: Call) -> None:
        slots = self.threading.slots[op.callee]
        cells = [self._cell(let.args[slot.parameter], slot.path) for slot in slots]
        if len(set(map(id, cells))) < len(cells):
            message = "this call gets one tree twice, and updates its buffers through both"
            raise _refusal(let, message, "pass the tree once")
        args, buffers = list(map(self.b.value, let.args)), [cell.read() for cell in cells]
        self._take(let, cells, *_called(self.b, op, let.var.type, args, buffers))

    def _fold(self, let: Let, op: Fold) -> None:
        b, (stack, *others) = self.b, map(self.b.value, let.args)
        cells = [self._cell(stack.var, slot.path) for slot in self.threading.slots[op.callee]]
        buffers = [_unstacked(cell.read()) for cell in cells]
        fold = replace(op, callee=self.threading.layer_function(op.callee), emits=True)
        ty = TupleType((let.var.type, TupleType(tuple(buffer.type for buffer in buffers))))
        value, emitted = b.unpack(b.bind(fold, ty, b.tuple(stack, *buffers), *others))
        updated = (_restacked(x).then(ops.StopGrad()) for x in b.unpack(emitted))
        self._take(let, cells, value, *updated)

    def _take(self, let: Let, cells: Sequence[_Cell], value: Value, *updated: Value) -> None:
        # The value keeps its site, which a realization may name.
        body = self.b.body
        at = next(k for k in reversed(range(len(body))) if body[k].var == value.var)
        body[at] = replace(body[at], var=let.var)
        for cell, buffer in zip(cells, updated, strict=True):
            cell.write(buffer)


def _refuse_lost_updates(fn: Function, updating: Set[str]) -> None:
    """A derivative has no updates, but a lambda that runs as it is written would lose its own."""
    holders = {let.var: let for let in fn.body if not updating.isdisjoint(functions_of(let.op))}
    for let in fn.body:
        if let.var in holders and _is_loop(let.op):
            raise _in_a_loop(let)
        if isinstance(let.op, Apply) and let.args[0] in holders:
            raise _refusal(let, "this lambda updates a buffer", "make it a function")


def _in_a_loop(let: Let) -> PreskError:
    message = "this repeats a call whose updates go to one shared buffer"
    return _refusal(let, message, "call the module outside the loop, or give each layer its own")


def _refusal(let: Let, message: str, help: str) -> PreskError:
    labels = [Label(let.span, "here")] if let.span else []
    return PreskError(Code.E2012, message, labels=labels, help=help)
