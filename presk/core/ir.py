"""The IR: a function is a list of bindings and one result, generic in its dimensions."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar

from presk.diag import Span
from presk.types import Binding, Dim, DimVar, Type

if TYPE_CHECKING:
    from presk.core.ops import Primitive

T = TypeVar("T")
Number = int | float | Fraction


@dataclass(frozen=True, slots=True)
class Var:
    """`%id`. Within one function the number alone identifies a variable."""

    id: int
    type: Type = field(compare=False)
    name: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"%{self.id}"


@dataclass(frozen=True, slots=True)
class Constant:
    """A hyperparameter literal."""

    value: Number


@dataclass(frozen=True, slots=True)
class MakeTuple:
    """The tuple of the arguments."""


@dataclass(frozen=True, slots=True)
class Project:
    index: int


@dataclass(frozen=True, slots=True)
class MakeRecord:
    """The tree of the binding's type whose fields are the arguments."""


@dataclass(frozen=True, slots=True)
class Field:
    name: str


@dataclass(frozen=True, slots=True)
class Call:
    """`label` is the call's step in a call path: the `use` member, or else the function's name.

    `backward(*arguments, value, cotangent)` gives the cotangent of the last argument, in place of
    the callee's own derivative.
    """

    callee: str
    binding: Binding = Binding()
    label: str = ""
    backward: str | None = None


@dataclass(frozen=True, slots=True)
class Closure:
    """A lifted lambda over the arguments, which are its first parameters.

    The lambda shares the dimensions and the prefix of the function that holds it.
    """

    callee: str


@dataclass(frozen=True, slots=True)
class Grad:
    """The gradient of a closure, as a function. Differentiation removes it.

    A `forward` one takes a point and a direction, and gives the value and the tangent.
    """

    forward: bool = False


@dataclass(frozen=True, slots=True)
class Apply:
    """The first argument, a function, applied to the others."""


@dataclass(frozen=True, slots=True)
class Fold:
    """With the arguments `stack, acc, *extras`: `acc ← callee(stack[i], acc, *extras)` for each i.

    The stack may also be a tuple of stacks, whose layer is the tuple of their layers. If the fold
    `emits`, the callee returns `(acc, y)` and the fold `(acc, the stack of the ys)`.

    An `int` counts the layers of a `use`, each of which has a call path. A `Dim` counts the steps
    of a `scan` or an `iterate`, which share the path around them. The stack of `iterate` is `()`.

    `until(acc, *extras)` gives a mask: after each step, the elements where it holds keep their
    state. It and the callee are then elementwise, and the fold does not emit.

    A fold that `is_map` emits and has no state, so batching can take all its steps at once.
    """

    callee: str
    count: int | Dim
    binding: Binding = Binding()
    label: str = ""
    reverse: bool = False
    emits: bool = False
    until: str | None = None
    is_map: bool = False

    @property
    def has_layers(self) -> bool:
        return isinstance(self.count, int)

    @property
    def kind(self) -> str:
        """Its word in a listing."""
        return "map" if self.is_map else ("scan" if self.emits else "fold") + " down" * self.reverse

    def times(self, caller: Binding) -> Dim:
        return caller.dim(Dim.of(self.count))

    def order(self, caller: Binding) -> range:
        """The positions in the order of their execution, once the dimensions are numbers."""
        return range(int(self.times(caller)))[:: -1 if self.reverse else 1]

    def step(self, index: int | str) -> str:
        """What one execution of the callee adds to the call path."""
        return f"{self.label}[{index}]" if self.has_layers else ""


Structure = Constant | MakeTuple | Project | MakeRecord | Field
Op: TypeAlias = "Structure | Call | Closure | Grad | Apply | Fold | Primitive"


@dataclass(frozen=True, slots=True)
class Derivation:
    """Provenance: the site that a generated binding was made from, and how."""

    function: str
    id: int
    how: Literal["copy", "adjoint", "tangent", "batch", "rewrite"]
    rule: str = ""

    @property
    def site(self) -> str:
        return site_name(self.function, self.id)


@dataclass(frozen=True, slots=True)
class Let:
    var: Var
    op: Op
    args: tuple[Var, ...]
    span: Span | None = None
    derivation: Derivation | None = None


class FunctionRole(StrEnum):
    """What a generated function does for its source. Realizations spell these in its name."""

    LAMBDA = "lambda"  # Is written in its body.
    STACK = "stack"  # Folds it over a stack of layers.
    FORWARD = "fwd"  # Gives its value and the residuals.
    BACKWARD = "bwd"  # Gives the cotangents from the residuals.
    VJP = "vjp"  # Gives the cotangents, and computes again what they need.
    VALUE_VJP = "value_vjp"  # Gives its value and the cotangents.
    GRAD = "grad"  # Gives the gradient in its last parameter.
    SCAN = "scan"  # Is a fold's body that also emits what the way back needs.
    STEP = "step"  # Is a fold's body on the way back.
    JVP = "jvp"  # Gives its value and the tangent.
    PAIRS = "pairs"  # Is a fold's body on pairs of values and tangents.
    MAP = "map"  # Computes it for all the positions of a batch.
    EACH = "each"  # Is one of its bindings that has no batched form, at one position.
    BATCH = "batch"  # Calls its `map` on stacks of arguments.
    PAIRED = "paired"  # Is the inner product of a backward rule's result with a tangent.
    TRANSPOSED = "transposed"  # Gives the tangent that a backward rule implies.

    def of(self, source: str) -> str:
        """The name of the function that has this role for the source."""
        return f"{source}.{self}"


@dataclass(frozen=True)
class Function:
    name: str
    dims: tuple[DimVar, ...]
    params: tuple[Var, ...]
    body: tuple[Let, ...]
    result: Var
    span: Span | None = None
    # Of a generated function: the one that it was made from, and what it does for that one.
    source: str | None = None
    role: FunctionRole | None = None


@dataclass(frozen=True)
class Core:
    """A whole program, by function name."""

    functions: Mapping[str, Function]

    def __getitem__(self, name: str) -> Function:
        return self.functions[name]

    def including(self, functions: Iterable[Function]) -> Core:
        return Core({**self.functions, **{fn.name: fn for fn in functions}})

    def in_place_of_vjp(self, name: str, role: FunctionRole) -> Function | None:
        """The function of this role whose source's `vjp` would have this name."""
        having = (fn for fn in self.functions.values() if fn.role is role)
        return next((fn for fn in having if name == FunctionRole.VJP.of(fn.source or "")), None)

    def reachable(self, roots: Iterable[str]) -> list[Function]:
        """The roots and all that they refer to, callees before their callers."""
        return [self[name] for name in post_order(roots, lambda name: callees(self[name]))]

    def reaching(self, is_sought: Callable[[Op], bool]) -> set[str]:
        """The functions that hold such an operation, or refer to one that does."""
        found: set[str] = set()
        for fn in self.reachable(self.functions):
            if any(is_sought(let.op) for let in fn.body) or not found.isdisjoint(callees(fn)):
                found.add(fn.name)
        return found


def callees(fn: Function) -> list[str]:
    return [name for let in fn.body for name in functions_of(let.op)]


def functions_of(op: Op) -> list[str]:
    """The functions that an operation names."""
    if isinstance(op, Fold) and op.until:
        return [op.callee, op.until]
    if isinstance(op, Call) and op.backward:
        return [op.callee, op.backward]
    return [op.callee] if isinstance(op, Call | Closure | Fold) else []


def post_order(roots: Iterable[T], successors: Callable[[T], Sequence[T]]) -> list[T]:
    """All that the roots lead to, each after its successors. Chains are too long for recursion."""
    order: dict[T, None] = {}
    pending = [(node, False) for node in reversed(list(roots))]
    while pending:
        node, entered = pending.pop()
        if entered:
            order[node] = None
        elif node not in order:
            pending.append((node, True))
            pending.extend((successor, False) for successor in reversed(successors(node)))
    return list(order)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def site_name(function: str, number: int) -> str:
    return f"{function}/%{number}"
