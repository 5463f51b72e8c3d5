"""Any routine in the loop IR at given lengths, for a cost model to count its operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.layout.ir import Apply, Block, Loops, Read, Set, Statement, Var, Write
from presk.backends.cpu.layout.rewrites import contraction, nested, vectorised
from presk.core.algebra import Scalar
from presk.lowering.graph import expressions
from presk.lowering.graph.expressions import Compute, Load
from presk.lowering.schedule.ir import SCATTERS, Effect, Kernel, Operand, Stride
from presk.types.formats import Format

# The rows of the prebuilt register tile.
TILE_ROWS = 6

Lengths = tuple[int, ...]


@dataclass(frozen=True)
class Products:
    """One worker's share of a prebuilt product: so many, each of these lengths."""

    count: int
    rows: int
    columns: int
    depth: int


@dataclass(frozen=True)
class Counted:
    """`strides` go by operand and axis. `workers` share the loop of the axis `split`."""

    loops: Loops
    extents: Lengths
    strides: tuple[Lengths, ...]
    split: int | None = None
    workers: int = 1
    # What the tiles of a prebuilt product stand for.
    products: Products | None = None


def _operands(dtypes: Sequence[Format | None], strides: Sequence[Lengths]) -> tuple[Operand, ...]:
    known = {0: Stride.ZERO, 1: Stride.ONE}
    return tuple(
        Operand(dtype, tuple(known.get(stride, Stride.ANY) for stride in own))
        for dtype, own in zip(dtypes, strides, strict=True)
    )


def kernel_loops(kernel: Kernel, strides: Sequence[Lengths]) -> Loops:
    """The kernel's loads and operations, inside as many more loops as the strides have.

    It is for counting only: a routine such as `argmax` stands as one comparison for each element.
    """
    operands = _operands([operand.dtype for operand in kernel.operands], strides)
    summed = (False,) * (len(strides[0]) - len(kernel.summed)) + kernel.summed
    names = [Var(f"v{number}", value.dtype) for number, value in enumerate(kernel.values)]
    literals: list[Statement] = []
    body: list[Statement] = []
    for var, value in zip(names, kernel.values, strict=True):
        if isinstance(value, expressions.Literal):
            literals.append(Set(var, float.fromhex(value.hex)))
        elif isinstance(value, Compute):
            body.append(Apply(var, value.op, tuple(names[arg] for arg in value.args)))
        else:
            body.append(Read(var, value.operand if isinstance(value, Load) else value.weights))
    results = [names[result] for result in kernel.results]
    if not results:
        results = [Var(f"x{k}", x.dtype or Format.I64) for k, x in enumerate(operands) if k]
        body += [Read(var, k) for k, var in enumerate(results, 1)]
    block = _with_effect(kernel, summed, body, results)
    return Loops(summed, operands, (*literals, *block))


def _with_effect(
    kernel: Kernel, summed: Sequence[bool], body: list[Statement], results: list[Var]
) -> Block:
    axes, total = range(len(summed)), Var("total", results[0].dtype)
    if kernel.effect is Effect.STORE or not any(summed):
        return nested(axes, [*body, Write(results[0])])
    if kernel.effect is Effect.DOT:
        term = Apply(total, "fma", (*results, total))
    else:
        adds = kernel.effect in (Effect.SUM, Effect.TREE_SUM, Effect.SCATTER, Effect.CUMSUM)
        term = Apply(total, Scalar.ADD if adds else Scalar.LT, (total, results[0]))
    first = summed.index(True)
    if all(summed[first:]) and kernel.effect not in (*SCATTERS, Effect.CUMSUM):
        terms = nested(axes[first:], [*body, term])
        return nested(axes[:first], [Set(total, 0.0), *terms, Write(total)])
    return nested(axes, [*body, Read(total, 0), term, Write(total)])


def panel_vectors(vector_bytes: int) -> int:
    """Across the prebuilt register tile."""
    return 4 if vector_bytes == 64 else 2


def packed_loops(
    dtype: Format,
    lengths: Lengths,
    strides: Sequence[Lengths],
    split: int | None,
    layout: Layout,
    vector_bytes: int,
) -> list[Counted]:
    """The copy into panels and the register tiles of the prebuilt product, edges counting whole.

    The given axes are a `Product`'s. Here they become: the further ones, blocks of columns,
    rows, the columns of a block, blocks of the depth, and the depth of a block.
    """
    assert layout.blocks is not None
    blocks, workers = layout.blocks, layout.workers
    lanes = vector_bytes // dtype.size
    width = lanes * panel_vectors(vector_bytes)
    rows, columns, depth, *further = lengths
    across, deep = (max(1, -(-n // most)) for n, most in ((columns, blocks[2]), (depth, blocks[1])))
    columns, depth = -(-columns // (across * width)) * width, -(-depth // deep)
    extents = (*further, across, -(-rows // TILE_ROWS) * TILE_ROWS, columns, deep, depth)

    c, a, b = ((*rest, j * columns, i, j, k * depth, k) for i, j, k, *rest in strides)
    panels = (*(0 for _ in further), 0, 0, 1, 0, columns)
    kept = len(further) + 3
    unblocked = _operands([dtype] * 3, [(*x[:-2], x[-1]) for x in (c, a, panels)])
    tiles = contraction(unblocked, kept, Layout("tiled", (TILE_ROWS, width), depth, "KIJ", lanes))

    element, order = Var("b", dtype), [*range(kept - 2), kept, kept + 1, kept - 1]
    body = nested(order, [Read(element, 1), Write(element)])
    copy = Loops((False,) * len(extents), _operands([dtype] * 2, [panels, b]), body)

    own = [-(-n // workers) if axis == split else n for axis, n in enumerate(lengths)]
    products = Products(math.prod(own[3:]), *own[:3])
    if split is not None:
        split = (kept - 2, kept - 1, kept)[split] if split < 3 else split - 3
    # Workers that share the rows each copy all the panels.
    copying = None if split == kept - 2 else split
    return [
        Counted(vectorised(copy, kept - 1, lanes), extents, (panels, b), copying, workers),
        Counted(tiles, extents, (c, a, panels), split, workers, products),
    ]
