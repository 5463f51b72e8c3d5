"""The naive nest of a contraction, and one rewrite of it for each decision.

    for outer…, i, j:
        sum = 0
        for k…: sum = fma(a[outer…, i, k…], b[outer…, k…, j], sum)
        c[outer…, i, j] = sum

No rewrite changes which terms an output adds, or their order. So none changes a bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from presk.backends.cpu.layout.decisions import Layout, require
from presk.backends.cpu.layout.ir import (
    Apply,
    Block,
    For,
    Loops,
    Read,
    Set,
    Simple,
    Statement,
    Var,
    When,
    Write,
    perfect_nest,
    walk,
)
from presk.core.algebra import Scalar
from presk.lowering.schedule.ir import Operand, Stride

OUTPUT, LEFT, RIGHT, ADDEND = range(4)


@lru_cache(maxsize=4096)
def contraction(operands: tuple[Operand, ...], kept: int, layout: Layout) -> Loops:
    """The loops of a complete layout, whose first `kept` axes end in I and J.

    A k-block is one more axis, the last. A fourth operand is the epilogue's.
    """
    loops, rows, columns = naive(operands, kept), kept - 2, kept - 1
    if layout.form == "row-wise":
        loops = row_wise(loops)
    else:
        assert layout.tile and layout.order and layout.lanes
        if layout.kblock != "none":
            loops = k_blocked(loops)
        if "K" in layout.order[:-1]:
            loops = resumed(loops)
        loops = reordered(loops, loop_axes(layout, kept, len(operands[0].steps) - kept))
        loops = vectorised(loops, columns, layout.lanes)
        loops = jammed(jammed(loops, columns, layout.tile[1] // layout.lanes), rows, layout.tile[0])
    return loops


def loop_axes(layout: Layout, kept: int, summed: int) -> list[int]:
    """The axes of the loops that form a perfect nest, from the outermost."""
    if layout.form == "row-wise":
        return list(range(kept - 1))
    axes = {"I": [kept - 2], "J": [kept - 1], "K": list(range(kept, kept + summed))}
    order = (layout.order or "IJ").removesuffix("K")
    return [*range(kept - 2), *(axis for letter in order for axis in axes[letter])]


def nested(axes: Iterable[int], body: Sequence[Statement]) -> Block:
    block = tuple(body)
    for axis in reversed(list(axes)):
        block = (For(axis, block),)
    return block


def naive(operands: tuple[Operand, ...], kept: int) -> Loops:
    rank, stored = len(operands[0].steps), operands[OUTPUT].dtype
    assert stored is not None
    dtype = stored.arithmetic
    total = Var("sum", dtype)

    def read(name: str, operand: int) -> list[Statement]:
        var = Var(name, dtype)
        if (held := operands[operand].dtype or dtype) is dtype:
            return [Read(var, operand)]
        narrow = Var(f"{name}h", held)
        return [Read(narrow, operand), Apply(var, Scalar.CAST, (narrow,))]

    term = Apply(total, "fma", (Var("a", dtype), Var("b", dtype), total))
    result = total if stored is dtype else Var("sumh", stored)
    rounding = [Apply(result, Scalar.CAST, (total,))] * (stored is not dtype)
    ending: list[Statement] = [*rounding]
    if len(operands) > ADDEND:
        ending += [Apply(total, Scalar.CAST, (result,))] * len(rounding)
        ending += [*read("d", ADDEND), Apply(total, Scalar.ADD, (total, Var("d", dtype)))]
        ending += rounding
    terms = nested(range(kept, rank), [*read("a", LEFT), *read("b", RIGHT), term])
    body = nested(range(kept), [Set(total, 0.0), *terms, *ending, Write(result)])
    return Loops(tuple(axis >= kept for axis in range(rank)), operands, body)


def _parts(loops: Loops) -> tuple[list[int], Set, list[For], Block]:
    """Of a nest with its sum in a variable: the kept axes, the start, the summed loops, the end."""
    around = perfect_nest(loops.body)
    start, terms, *ending = around[-1].body
    assert isinstance(start, Set)
    return [loop.axis for loop in around], start, perfect_nest((terms,)), tuple(ending)


def _require_running_output(loops: Loops, total: Var, what: str) -> None:
    stored = loops.operands[OUTPUT].dtype
    fault = f"{what} keeps running sums in the output, which {stored} would round"
    require(stored is total.dtype, 7, fault)


def row_wise(loops: Loops) -> Loops:
    """for j: {sum = 0; for k: …}  becomes  for j: c = 0;  for k: {a; for j: c = fma(a, b, c)}."""
    (*outer, columns), start, summed, ending = _parts(loops)
    _require_running_output(loops, start.var, "the row-wise form")
    body, fetch, put = summed[-1].body, Read(start.var, OUTPUT), Write(start.var)
    hoisted = 1 if loops.operands[LEFT].dtype is start.var.dtype else 2
    row = [*body[:hoisted], For(columns, (fetch, *body[hoisted:], put))]
    statements = [For(columns, (start, put)), *nested((loop.axis for loop in summed), row)]
    if ending != (put,):
        statements.append(For(columns, (fetch, *ending)))
    return replace(loops, body=nested(outer, statements))


def k_blocked(loops: Loops) -> Loops:
    """The innermost summed axis counts blocks, and a new last axis runs through each."""
    kept, start, summed, ending = _parts(loops)

    def divided(operand: Operand) -> Operand:
        *steps, last = operand.steps
        return replace(operand, steps=(*steps, last if last is Stride.ZERO else Stride.ANY, last))

    terms = nested([*(loop.axis for loop in summed), len(loops.summed)], summed[-1].body)
    body = nested(kept, [start, *terms, *ending])
    return Loops((*loops.summed, True), tuple(map(divided, loops.operands)), body)


def resumed(loops: Loops) -> Loops:
    """Each k-block takes the sum from the output and puts it back, so its loop can move out."""
    kept, start, (*blocks, terms), (*ending, put) = _parts(loops)
    _require_running_output(loops, start.var, "a k-block whose `K` is not last")
    axes = tuple(loop.axis for loop in blocks)
    first = When("first", axes, (start,), (Read(start.var, OUTPUT),))
    last = [When("last", axes, tuple(ending))] if ending else []
    return replace(loops, body=nested([*kept, *axes], [first, terms, *last, put]))


def reordered(loops: Loops, axes: Sequence[int]) -> Loops:
    """The loops of the perfect nest in another order. The summed ones keep theirs."""
    around = perfect_nest(loops.body)
    summed = [axis for axis in axes if loops.summed[axis]]
    assert sorted(axes) == sorted(loop.axis for loop in around) and summed == sorted(summed)
    return replace(loops, body=nested(axes, around[-1].body))


def _mapped(block: Block, axis: int, factor: int, change: Callable[[Simple], Block]) -> Block:
    """Each simple statement changed, and the loop of the axis taking longer steps."""
    found: list[Statement] = []
    for statement in block:
        match statement:
            case For(own, body, step):
                inner = _mapped(body, axis, factor, change)
                found.append(For(own, inner, step * factor if own == axis else step))
            case When(edge, axes, body, otherwise):
                branches = (_mapped(each, axis, factor, change) for each in (body, otherwise))
                found.append(When(edge, axes, *branches))
            case _:
                found += change(statement)
    return tuple(found)


def _renamed(statement: Simple, new: Callable[[Var], Var]) -> Simple:
    if isinstance(statement, Apply):
        return Apply(new(statement.var), statement.op, tuple(map(new, statement.args)))
    return replace(statement, var=new(statement.var))


def vectorised(loops: Loops, axis: int, lanes: int) -> Loops:
    """Every variable holds so many neighbours along a kept axis, each lane a sum of its own."""
    if lanes == 1:
        return loops
    assert not loops.summed[axis]

    def widened(statement: Simple) -> Block:
        return (_renamed(statement, lambda var: var._replace(lanes=lanes)),)

    return replace(loops, body=_mapped(loops.body, axis, lanes, widened), vector_axis=axis)


def jammed(loops: Loops, axis: int, count: int) -> Loops:
    """So many iterations of a kept axis run side by side, and share what does not vary along it."""
    if count == 1:
        return loops
    assert not loops.summed[axis]
    step = next(x.step for x in walk(loops.body) if isinstance(x, For) and x.axis == axis)
    shared: set[Var] = set()
    for x in walk(loops.body):
        match x:
            case Read(var, k) if k != OUTPUT and loops.operands[k].steps[axis] is Stride.ZERO:
                shared.add(var)
            case Apply(var, _, args) if shared.issuperset(args):
                shared.add(var)

    def copy(statement: Simple, k: int) -> Simple:
        def own(var: Var) -> Var:
            return var if var in shared else var._replace(name=f"{var.name}_{k}")

        if k and isinstance(statement, Read | Write):
            statement = replace(statement, offsets=(*statement.offsets, (axis, k * step)))
        return _renamed(statement, own)

    def copies(statement: Simple) -> Block:
        return tuple(copy(statement, k) for k in range(1 if statement.var in shared else count))

    return replace(loops, body=_mapped(loops.body, axis, count, copies))
