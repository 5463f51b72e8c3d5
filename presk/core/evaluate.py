"""Walks PSK-Core over a tensor algebra. The reference and the machine backends both start here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

from presk.core.algebra import Algebra, Tensor
from presk.core.ir import (
    Apply,
    Call,
    Closure,
    Constant,
    Core,
    Field,
    Fold,
    Function,
    Grad,
    Let,
    MakeRecord,
    MakeTuple,
    Project,
    Var,
    site_name,
)
from presk.core.ops import Primitive, Use
from presk.core.ops.structure import layer_of, stack_layers
from presk.diag import Label, PreskError
from presk.types import Binding, Dim, StackType, TreeType, TupleType, Type, flatten, unflatten


@dataclass(frozen=True)
class Frame:
    """One call of a function. `path` holds the labels of the calls around it.

    In an abridged loop, it stands for `times` calls. `caller` has the binding that makes the call.
    """

    function: Function
    binding: Binding
    path: tuple[str, ...] = ()
    times: int = 1
    caller: tuple[Frame, Let] | None = field(default=None, compare=False, repr=False)

    def use(self, let: Let) -> Use:
        operands = tuple(self.binding.type(arg.type) for arg in let.args)
        return Use(self.binding, operands, self.binding.type(let.var.type))

    def enter(self, callee: Function, let: Let, label: str = "") -> Frame:
        assert isinstance(let.op, Call | Fold)
        path = (*self.path, label) if label else self.path
        binding = self.binding.enter(let.op.binding, callee.dims)
        return Frame(callee, binding, path, self.times, (self, let))


def calls_around(caller: tuple[Frame, Let] | None) -> tuple[str, ...]:
    """The sites of the calls that lead to a frame with this `caller`, the outermost first."""
    sites = []
    while caller:
        frame, let = caller
        sites.append(site_name(frame.function.name, let.var.id))
        caller = frame.caller
    return tuple(reversed(sites))


Tap = Callable[[Frame, Var, Any], Any]


@dataclass(frozen=True)
class Lambda:
    frame: Frame
    captured: tuple[Any, ...]


class Evaluator(ABC):
    """Values have the structure of their types, with `Tensor`s and hyperparameters as leaves.

    `tap` sees each parameter's and binding's value, and returns the one to go on with.
    """

    def __init__(self, core: Core, tap: Tap | None = None) -> None:
        self.core, self.tap = core, tap
        self._last_reads: dict[str, dict[int, int]] = {}

    @property
    @abstractmethod
    def algebra(self) -> Algebra: ...

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        return op.value(self.algebra, frame.use(let), *args)

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        fn = frame.function
        tap = self.tap or (lambda frame, var, value: value)
        values = {x.id: tap(frame, x, arg) for x, arg in zip(fn.params, args, strict=True)}
        last_read = self._last_read(fn)
        for let in fn.body:
            operands = [values[arg.id] for arg in let.args]
            for arg in let.args:
                if last_read[arg.id] == let.var.id:
                    values.pop(arg.id, None)
            try:
                values[let.var.id] = tap(frame, let.var, self.binding(frame, let, operands))
            except PreskError as error:
                raise located(error, let) from None
        return values[fn.result.id]

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        match op := let.op:
            case Primitive():
                return self.primitive(frame, let, op, args)
            case Constant(value):
                return value
            case MakeTuple():
                return tuple(args)
            case Project(index):
                return args[0][index]
            case MakeRecord():
                assert isinstance(let.var.type, TreeType)
                return {name: x for (name, _), x in zip(let.var.type.fields, args, strict=True)}
            case Field(name):
                return args[0][name]
            case Call(callee, _, label):
                return self.run(frame.enter(self.core[callee], let, label), args)
            case Closure(callee):
                return Lambda(replace(frame, function=self.core[callee]), tuple(args))
            case Apply():
                inner = replace(args[0].frame, caller=(frame, let))
                return self.run(inner, [*args[0].captured, *args[1:]])
            case Fold():
                return self.fold(frame, let, op, args)
            case Grad():
                raise AssertionError("differentiate a program before evaluating it")
            case _:
                assert_never(op)

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        """Runs the layers one after another."""
        stack, acc, *extras = args
        callee = self.core[op.callee]
        emitted: dict[int, Any] = {}
        for index in op.order(frame.binding):
            inner = frame.enter(callee, let, op.step(index))
            layer = layer_of(self.algebra, layer_type(let.args[0].type), stack, index)
            before, acc = acc, self.run(inner, [layer, acc, *extras])
            if op.until and index:
                stopped = self.stops(frame, let, before, extras)
                acc = unless_stopped(let.var.type, stopped, before, acc)
                if self.all_stopped(stopped):
                    break
            if op.emits:
                acc, emitted[index] = acc
        if not op.emits:
            return acc
        layers = [emitted[index] for index in sorted(emitted)]
        return acc, stack_layers(self.algebra, emitted_type(frame, let), layers)

    def stops(self, frame: Frame, let: Let, acc: Any, extras: Sequence[Any]) -> Any:
        """The mask of the elements that keep this state."""
        assert isinstance(let.op, Fold) and let.op.until is not None
        return self.run(frame.enter(self.core[let.op.until], let), [acc, *extras])

    def all_stopped(self, stopped: Tensor) -> bool:
        """Whether the remaining steps, which would change nothing, may be left out."""
        return False

    def _last_read(self, fn: Function) -> dict[int, int]:
        """For each variable, the binding after which its value can be let go."""
        if fn.name not in self._last_reads:
            reads = {arg.id: let.var.id for let in fn.body for arg in let.args}
            self._last_reads[fn.name] = reads | {fn.result.id: -1}
        return self._last_reads[fn.name]


def unless_stopped(ty: Type, stopped: Tensor, before: Any, after: Any) -> Any:
    """An element that has stopped keeps its state, so `until` still holds for it."""
    pairs = zip(flatten(ty, before), flatten(ty, after), strict=True)
    return unflatten(ty, [new.algebra.select(stopped, old, new) for old, new in pairs])


def layer_type(stack: Type) -> Type:
    """The type of a layer of a stack, or of a tuple of stacks."""
    if isinstance(stack, TupleType):
        return TupleType(tuple(map(layer_type, stack.items)))
    assert isinstance(stack, StackType)
    return stack.layer


def stacks_of(count: int | Dim, layer: Type) -> Type:
    """The stack of a type's values, or for a tuple, the tuple of its components' stacks."""
    if isinstance(layer, TupleType):
        return TupleType(tuple(stacks_of(count, item) for item in layer.items))
    return StackType(count, layer)


def emitted_type(frame: Frame, fold: Let) -> Type:
    """A stack, or a tuple of them."""
    result = frame.binding.type(fold.var.type)
    assert isinstance(result, TupleType)
    return result.items[1]


def located(error: PreskError, let: Let) -> PreskError:
    """The error with a label on this binding, unless it has one."""
    if let.span is None or error.found[0].labels:
        return error
    labels = (Label(let.span, "this operation fails"),)
    return PreskError.of([replace(error.found[0], labels=labels)])
