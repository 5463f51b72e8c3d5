"""Executes kernels on NumPy arrays, a whole loop nest or a large slice of it at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cython_kernels import elementary
from presk.backends.cpu.program import Emulated, Grouped, Product
from presk.backends.numpy.strides import as_strided
from presk.backends.numpy.units import summed_on
from presk.core.algebra import CUMSUM_BLOCK
from presk.data import keys
from presk.data.reals import convert, widen
from presk.lowering.graph.elements import Array, compute
from presk.lowering.graph.expressions import Compute, Literal, Load, Recurrence, Value
from presk.lowering.graph.graph import literal
from presk.lowering.graph.summation import Pieces, as_tree
from presk.lowering.schedule.ir import Effect, Kernel
from presk.types.formats import Format

LANES = 16
# NumPy hears no interrupt inside an operation, so larger nests are computed and summed in slices.
SLICE = 1 << 20


def run_kernel(kernel: Kernel, operands: Sequence[Array], pieces: Pieces | None = None) -> None:
    """Each operand is a view with an axis for each loop, and one more for what a `row` picks.

    With `pieces`, the kernel is a sum that is taken in those.
    """
    terms = _terms(kernel, operands, operands[0].shape[:-1])
    if len(kernel.outputs) == 1:
        _write(kernel, 0, terms, operands, pieces)
        return
    # A term may be a view of what an earlier output overwrites.
    for number, term in enumerate([term.copy() for term in terms]):
        _write(kernel, number, [term], operands, pieces)


def _write(
    kernel: Kernel,
    number: int,
    terms: list[Array],
    operands: Sequence[Array],
    pieces: Pieces | None,
) -> None:
    output = operands[number]
    summed = [axis for axis, is_summed in enumerate(kernel.summed) if is_summed]
    match kernel.outputs[number].effect:
        case Effect.STORE:
            output[..., 0] = terms[0]
        case Effect.SCATTER | Effect.SCATTER_MAX as effect:
            _scatter(output, terms[0], terms[1], summed, largest=effect is Effect.SCATTER_MAX)
        case Effect.RANK:
            order = np.argsort(operands[1][..., 0], kind="stable")
            _kept(output, summed)[...] = order[..., : output.shape[-1]]
        case Effect.ITERATE if kernel.recurrence:
            for row, final in enumerate(_iterate(kernel.recurrence, terms)):
                output[..., row] = final
        case Effect.CUMSUM:
            output[..., 0] = _prefix_sums(operands[1][..., 0])
        case Effect.UNIFORM | Effect.NORMAL | Effect.SPLIT_KEY:
            _draw(kernel.effect, output, operands[1], operands[2][..., 0])
        case effect:
            rows = [_by_rows(x, summed) for x in terms or [x[..., 0] for x in operands[1:]]]
            if kernel.resumes:
                rows = [np.concatenate([_kept(output, summed), rows[0]], axis=-1)]
            if pieces:
                # −0, and −0 times 0, leave every sum as it is.
                rows = [pieces.split(x, zero) for x, zero in zip(rows, (-0.0, 0.0), strict=False)]
            total = _reduce(effect, rows)
            _kept(output, summed)[..., 0] = as_tree(total) if pieces else total


def run_product(product: Product, c: Array, a: Array, b: Array, summed: Sequence[int]) -> None:
    """The operands are views over all the axes, of which `summed` lists some from the outermost."""
    output = _kept(c, summed)
    total = output.copy() if product.resumes else np.zeros_like(output)
    front = range(len(summed))
    a, b = (np.moveaxis(x, summed, front) for x in (a, b))
    if isinstance(product, Emulated):
        output[...] = summed_on(product.unit, a, b, len(summed))
        return
    for term in np.ndindex(a.shape[: len(summed)]):
        elementary.fma(widen(a[term]), widen(b[term]), total, out=total)
    output[...] = total


def run_grouped(grouped: Grouped, operands: Sequence[Array], summed: Sequence[int]) -> None:
    """The plain meaning, a term at a time. The operands still have the axis of the table."""
    c, a, b, index = operands
    front = range(len(summed))
    a, b, index = (np.moveaxis(x, summed, front) for x in (a[..., 0], b, index[..., 0]))
    table = _kept(c, summed)
    table[...] = 0
    grid = np.indices(table.shape[:-1], sparse=True)
    for term in np.ndindex(a.shape[: len(summed)]):
        if grouped.terms:
            products = np.asarray(widen(a[term]) * widen(b[term][..., 0]))
            table[*grid, index[term]] += widen(convert(products, grouped.terms))
        else:
            chosen = widen(_gather(b[term], index[term]))
            elementary.fma(widen(a[term]), chosen, table[..., 0], out=table[..., 0])


def run_collected(c: Array, terms: Array, index: Array) -> None:
    """The first axis has the columns. `c` still has the axis of its rows."""
    table = _kept(c, range(1, terms.ndim))
    totals = np.zeros(table.shape[::-1])
    if totals.size:
        np.add.at(totals, index[0], np.moveaxis(widen(terms), 0, -1).astype(np.float64))
    table[...] = totals.T


def _kept(output: Array, summed: Sequence[int]) -> Array:
    """The output without the axes along which it stays put, which may be empty."""
    kept = [axis for axis in range(output.ndim) if axis not in summed]
    shape, strides = (
        [numbers[axis] for axis in kept] for numbers in (output.shape, output.strides)
    )
    return as_strided(output, shape, strides)


def _terms(kernel: Kernel, operands: Sequence[Array], shape: tuple[int, ...]) -> list[Array]:
    """The kernel's results at every point of the nest."""
    points = math.prod(shape)
    if points <= SLICE or not any(isinstance(value, Compute) for value in kernel.values):
        values = _values(kernel.values, operands)
        return [np.broadcast_to(values[result], shape) for result in kernel.results]
    terms = [np.empty(shape, kernel.values[result].dtype.numpy) for result in kernel.results]
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    step = max(1, SLICE * shape[axis] // points)
    for start in range(0, shape[axis], step):
        part = (*[slice(None)] * axis, slice(start, start + step))
        sliced = [x[part] for x in operands]
        for whole, some in zip(terms, _terms(kernel, sliced, sliced[0].shape[:-1]), strict=True):
            whole[part] = some
    return terms


def _values(listed: Sequence[Value], operands: Sequence[Array]) -> list[Array]:
    values: list[Array] = []
    for value in listed:
        match value:
            case Load(_, operand, None):
                values.append(operands[operand][..., 0])
            case Load(_, operand, row) if row is not None:
                values.append(_gather(operands[operand], values[row]))
            case Literal(dtype, digits):
                values.append(literal(float.fromhex(digits), dtype))
            case Compute(dtype, op, args):
                values.append(compute(op, dtype, *(values[arg] for arg in args)))
    return values


def _iterate(recurrence: Recurrence, variables: list[Array]) -> list[Array]:
    going = np.ones(variables[0].shape, bool)
    for _ in range(recurrence.count):
        values = _values(recurrence.values, [x[..., None] for x in variables])
        for number, following in enumerate(recurrence.following):
            variables[number] = np.where(going, values[following], variables[number])
        if recurrence.stop is not None:
            going &= values[recurrence.stop] == 0
        if not going.any():
            break
    return [variables[number] for number in recurrence.kept]


def _prefix_sums(x: Array) -> Array:
    *outer, length = x.shape
    blocks = _in_rounds(x, min(CUMSUM_BLOCK, max(length, 1)))
    sums: Array = np.add.accumulate(blocks, axis=-1) + x.dtype.type(0)
    if length > CUMSUM_BLOCK:
        sums[..., 1:, :] += _prefix_sums(sums[..., :-1, -1])[..., None]
    return sums.reshape((*outer, math.prod(sums.shape[-2:])))[..., :length]


def _gather(table: Array, rows: Array) -> Array:
    picked = np.broadcast_to(rows, table.shape[:-1])[..., None]
    return np.take_along_axis(table, picked, -1)[..., 0]


def _by_rows(x: Array, summed: Sequence[int]) -> Array:
    """The terms of each output along one last axis, in row-major order."""
    x = np.moveaxis(x, summed, range(x.ndim - len(summed), x.ndim))
    split = x.ndim - len(summed)
    return x.reshape((*x.shape[:split], math.prod(x.shape[split:])))


def _reduce(effect: Effect, rows: Sequence[Array]) -> Array:
    x = rows[0]
    match effect:
        case Effect.SUM:
            return _in_order(x)
        case Effect.DOT:
            total = np.zeros(x.shape[:-1], x.dtype)
            for k in range(x.shape[-1]):
                elementary.fma(x[..., k], rows[1][..., k], total, out=total)
            return total
        case Effect.TREE_SUM:
            lanes = _in_order(_in_rounds(x, LANES).swapaxes(-1, -2))
            while (half := lanes.shape[-1] // 2) > 0:
                lanes = lanes[..., :half] + lanes[..., half:]
            return lanes[..., 0]
        case Effect.MAXIMUM:
            # A zero's sign is dropped, so that the order of the comparisons cannot show.
            return np.asarray(np.max(x, axis=-1, initial=-np.inf) + x.dtype.type(0))
        case Effect.ARGMAX:
            backwards = np.where(np.isnan(x), -np.inf, x)[..., ::-1]
            return np.asarray(x.shape[-1] - 1 - np.argmax(backwards, axis=-1))
        case Effect.PICK:
            terms = elementary.exp(x - np.fmax.reduce(x, axis=-1, initial=-np.inf, keepdims=True))
            passed = rows[1] < np.add.accumulate(terms / _in_order(terms)[..., None], axis=-1)
            passed[..., -1] = True
            return np.asarray(np.argmax(passed, axis=-1))
    raise AssertionError(effect)


def _in_order(x: Array) -> Array:
    """From +0, left to right. `accumulate` does that, where `sum` would add pairwise."""
    total = np.zeros((*x.shape[:-1], 1), x.dtype)
    step = max(1, SLICE // max(1, total.size))
    for start in range(0, x.shape[-1], step):
        terms = np.concatenate([total, x[..., start : start + step]], axis=-1)
        total = np.add.accumulate(terms, axis=-1)[..., -1:]
    return total[..., 0]


def _in_rounds(x: Array, width: int) -> Array:
    """The last axis cut into rows of this width, filled up with zeros."""
    rounds = -(-x.shape[-1] // width)
    padding = np.zeros((*x.shape[:-1], rounds * width - x.shape[-1]), x.dtype)
    return np.concatenate([x, padding], axis=-1).reshape((*x.shape[:-1], rounds, width))


def _scatter(
    output: Array, terms: Array, rows: Array, summed: Sequence[int], *, largest: bool = False
) -> None:
    table = _kept(output, summed)
    table[...] = -np.inf if largest else 0
    columns = np.indices(terms.shape, sparse=True)
    kept = [columns[axis] for axis in range(terms.ndim) if axis not in summed]
    # `add.at` is unbuffered, and goes through the terms in row-major order.
    (np.maximum if largest else np.add).at(table, (*kept, rows), terms + 0 if largest else terms)


def _draw(effect: Effect, output: Array, words: Array, numbers: Array) -> None:
    if not numbers.size:
        return
    key = words[(0,) * numbers.ndim].tobytes()
    if effect is Effect.SPLIT_KEY:
        output[...] = np.frombuffer(keys.split(key, int(numbers)), Format.I64.numpy)
    else:
        draws = keys.uniform if effect is Effect.UNIFORM else keys.normal
        output[..., 0] = draws(key, int(numbers.max()) + 1)[numbers]
