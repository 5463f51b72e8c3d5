"""The invariants of the graph, and of the lists of values in recurrences, stages and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from presk.core.algebra import Scalar
from presk.lowering.graph import operations as ops
from presk.lowering.graph.elements import COMPARISONS
from presk.lowering.graph.expressions import Compute, Fetch, Load, Value
from presk.lowering.graph.graph import Loop, Node, needed
from presk.lowering.graph.indexing import Sizes, axes_read
from presk.types.formats import Format

_BINARY = {Scalar.ADD, Scalar.SUB, Scalar.MUL, Scalar.DIV, Scalar.NEAREST, *COMPARISONS}
_BINARY -= {Scalar.NOT}
# The others have one operand, but for those that take any number.
_OPERANDS: dict[type[ops.TensorOperation], int] = {
    **dict.fromkeys((ops.Input, ops.Host, ops.Constant, ops.Positions, ops.Variable), 0),
    **dict.fromkeys((ops.Append, ops.Gather, ops.Scatter, ops.Contract, ops.Pick), 2),
}
_CHOOSING = (ops.Argmax, ops.Ranked, ops.Pick, ops.Uniform, ops.Normal)


def graph_faults(outputs: Iterable[object]) -> Iterator[str]:
    for node in needed(output for output in outputs if isinstance(output, Node)):
        if fault := _node_fault(node):
            yield f"node {node.id}, {node.op!r} of {node.origin.site or 'the entry'}, {fault}"


def _node_fault(node: Node) -> str | None:
    op, args = node.op, node.args
    if isinstance(op, ops.Variable):
        return "has left its recurrence"
    count = _arity(op) if isinstance(op, Scalar) else _OPERANDS.get(type(op), 1)
    if len(args) != count and not isinstance(op, ops.Concat | ops.Iterate):
        return f"has {len(args)} operands"
    if any(arg.id >= node.id for arg in args):
        return "comes before an operand"
    if isinstance(op, ops.Carry) and node not in op.loop.following:
        return "has no next value"
    inside = op.loop if isinstance(op, ops.Final | ops.Stacked) else node.loop
    if not all(_encloses(arg.loop, inside) for arg in (*args, *node.following)):
        return "reads a value of a loop that it is not in"
    if not _is_typed(node):
        return f"is {node.dtype}, from {', '.join(str(arg.dtype) for arg in args)}"
    if not _is_shaped(node):
        return f"has the shape {node.shape}, from {', '.join(str(arg.shape) for arg in args)}"
    if isinstance(op, ops.Iterate):
        return values_fault(op.recurrence.values, op.recurrence.following, len(args))
    return None


def _arity(op: Scalar) -> int:
    return 3 if op is Scalar.SELECT else 2 if op in _BINARY else 1


def _encloses(outer: Loop | None, inner: Loop | None) -> bool:
    return outer is inner or (inner is not None and _encloses(outer, inner.parent))


def _is_typed(node: Node) -> bool:
    dtypes = [arg.dtype for arg in (*node.args, *node.following)]
    match node.op:
        case Scalar():
            return _computes(node.op, node.dtype, dtypes)
        case ops.Gather() | ops.Scatter():
            return dtypes == [node.dtype, Format.I64]
        case ops.Iterate():
            return dtypes[0] is node.dtype
    return isinstance(node.op, _CHOOSING) or all(dtype is node.dtype for dtype in dtypes)


def _computes(op: Scalar, result: Format, operands: Sequence[Format]) -> bool:
    """Only a cast rounds an operand. Masks and indices go with any type."""
    reals = set(operands) - {Format.I64}
    if op in COMPARISONS:
        return result is Format.I64 and len(reals) <= 1
    return op is Scalar.CAST or reals <= {result}


def _is_shaped(node: Node) -> bool:
    shape, shapes = node.shape, [arg.shape for arg in node.args]
    match node.op:
        case Scalar() | ops.Cumsum() | ops.Carry() | ops.Final() | ops.SplitKey():
            return all(_agree(arg.shape, shape) for arg in (*node.args, *node.following))
        case ops.View(index):
            is_inside = axes_read(index) <= set(range(len(shape)))
            return is_inside and len(index) == len(shapes[0]) and node.base.base is node.base
        case ops.Merge(axis):
            outer, inner, *after = shapes[0][axis:]
            return _agree((*shapes[0][:axis], outer * inner, *after), shape)
        case ops.Concat(axis):
            length = sum(part[axis] for part in shapes)
            return all(_agree((*x[:axis], length, *x[axis + 1 :]), shape) for x in shapes)
        case ops.Reduction(axes):
            return _agree(tuple(n for k, n in enumerate(shapes[0]) if k not in axes), shape)
        case ops.Contract(summed):
            return all(_agree(factor, shape + summed) for factor in shapes)
        case ops.Gather() | ops.Argmax() | ops.Pick():
            return _agree(shapes[0][:-1], shape)
        case ops.Ranked():
            return _agree(shapes[0][:-1], shape[:-1])
        case ops.Scatter(first, end):
            return _agree(shapes[0][:first] + shapes[0][end:], shape[:first] + shape[first + 1 :])
        case ops.Stacked():
            return _agree(shapes[0], shape[1:])
    return True


def _agree(first: Sizes, second: Sizes) -> bool:
    """Only numbers are compared, since the equality of dimensions may rest on their bounds."""
    pairs = zip(first, second, strict=False)
    numbers = (a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return len(first) == len(second) and all(numbers)


def values_fault(values: Sequence[Value], results: Sequence[int], operands: int) -> str | None:
    for number, value in enumerate(values):
        load = value.counter if isinstance(value, Fetch) else value
        earlier = value.args if isinstance(value, Compute) else ()
        if isinstance(load, Load):
            earlier = tuple(k for k in (load.row, load.guard) if k is not None)
            if load.operand not in range(operands):
                return f"loads v{number} from no operand"
        if not all(k in range(number) for k in earlier):
            return f"computes v{number} from a value that is not defined yet"
        if isinstance(value, Compute):
            dtypes = [values[k].dtype for k in earlier]
            if len(dtypes) != _arity(value.op) or not _computes(value.op, value.dtype, dtypes):
                return f"computes v{number} : {value.dtype} = {value.op} {', '.join(dtypes)}"
    return None if set(results) <= set(range(len(values))) else "has a result that is no value"
