"""The typed tree: the source's expressions, with names, axes and callees resolved.

Read a node's type through `Function.type_of`, because it may have been solved after the node was
made. A chain of operators nests along first operands, up to 20,000 deep: walk it with `spine`.
"""

from __future__ import annotations

from presk.core.ir import Number
from presk.core.ops import Primitive, Sum
from presk.diag import Span
from presk.language.front.program import Signature
from presk.language.front.solver import Solver
from presk.language.front.terms import Stack, Term
from presk.language.syntax.tree import Part
from presk.types import Axis, Dim, DimVar

# The positions that lead to a component of nested tuples.
Path = tuple[int, ...]


class Node(Part):
    span: Span
    term: Term


class Local(Node):
    """A parameter, or a variable of a `let` or a lambda. `level` counts the lambdas around it."""

    name: str
    level: int


class Variable(Node):
    local: Local


class Member(Node):
    """A `param`, or the tree of a `use`, of the enclosing module."""

    tree: Local
    name: str


class Buffer(Member):
    """An `update` reads the latest value, and all else the one in the tree."""

    is_latest: bool


class Literal(Node):
    """A number or a constant."""

    value: Number


class WholeDecimal(Literal):
    """A constant such as `2.0`, which is a `nat` and may be passed for an `f64`."""


class LayerIndex(Literal):
    """An argument whose value is, for each layer of a stack, its number."""


class Operation(Node):
    """An operator, a selector or a builtin. A plain number beside a tensor is under a `real`."""

    primitive: Primitive
    operands: tuple[Expr, ...]


class Dropout(Node):
    rate: Expr
    key: Expr
    operand: Expr


class Tuple(Node):
    items: tuple[Expr, ...]


class Call(Node):
    """`operands` are the callee's run-time arguments, with its tree and its defaults.

    `stacks` are those that the call folds over, outermost first. If it selects layers or tells
    them their number, `layers` has what it takes of each stack, and each layer is a call.
    """

    callee: Signature
    operands: tuple[Expr, ...]
    dims: tuple[tuple[DimVar, Dim], ...]
    prefix: int | None
    label: str
    stacks: tuple[Stack, ...]
    layers: tuple[int | range, ...] = ()


class Lambda(Node):
    captures: tuple[Local, ...]
    parameters: tuple[Local, ...]
    body: Expr


class Callback(Node):
    """The lambda that a builtin runs on one value, of which each parameter takes a component.

    `helpers` are the named lambdas that it reaches, each after those that it reads itself, and
    `captures` all other variables that it or they read.
    """

    function: Lambda
    paths: tuple[Path, ...]
    captures: tuple[Local, ...]
    helpers: tuple[tuple[Local, Lambda], ...]


class Scan(Node):
    """`step` gets `(state, element)`. `places` has the axis in each tensor of the inputs."""

    axis: Axis
    places: tuple[int, ...]
    step: Callback
    start: Expr
    inputs: Expr


class Map(Node):
    """`step` gets the element. `places` has the axis in each tensor of the inputs."""

    axis: Axis
    places: tuple[int, ...]
    step: Callback
    inputs: Expr


class Reduced(Node):
    """A sum or a mean along an axis of each tensor and stack of trees. `places` is as in `Map`."""

    family: type[Sum]
    axis: str
    places: tuple[int, ...]
    operand: Expr


class CustomGrad(Node):
    """`rule` gets `(point, value, cotangent)`."""

    function: Callback
    rule: Callback
    point: Expr


class Iterate(Node):
    count: int
    step: Callback
    start: Expr
    until: Callback | None


class Jvp(Node):
    function: Callback
    point: Expr
    direction: Expr


class Gradient(Node):
    function: Expr


class Apply(Node):
    function: Expr
    operands: tuple[Expr, ...]


class Unpacking(Node):
    items: tuple[Local | Unpacking, ...]


class Lets(Node):
    bindings: tuple[tuple[Local | Unpacking, Expr], ...]
    body: Expr


class Unevaluable(Node):
    """An expression that has a type and no value, or one with an error."""


Expr = (
    Variable
    | Member
    | Literal
    | Operation
    | Dropout
    | Tuple
    | Call
    | Lambda
    | Scan
    | Map
    | Reduced
    | CustomGrad
    | Iterate
    | Jvp
    | Gradient
    | Apply
    | Lets
    | Unevaluable
)


def is_layer_index(node: Expr) -> bool:
    """It may have been passed for a real."""
    inner = node.operands if isinstance(node, Operation) else (node,)
    return any(isinstance(each, LayerIndex) for each in inner)


def spine(operation: Operation) -> list[Operation]:
    """The operation and those nested in first operands, innermost first."""
    chain = [operation]
    while chain[-1].operands and isinstance(first := chain[-1].operands[0], Operation):
        chain.append(first)
    return chain[::-1]


class Function(Part):
    """`parameters` are the run-time ones, each with its default.

    `draws` holds the calls of random builtins, and `unevaluable` what lowering has to refuse.
    """

    signature: Signature
    parameters: tuple[tuple[Local, Expr | None], ...]
    body: Expr
    lets: tuple[Local, ...]
    calls: tuple[tuple[Signature, Span], ...]
    draws: tuple[Span, ...]
    unevaluable: tuple[tuple[Span, str], ...]
    solver: Solver

    def type_of(self, node: Node) -> Term:
        return self.solver.final(node.term)
