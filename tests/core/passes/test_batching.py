"""Every row of the table and its gradients on a batch, against one position after another."""

from functools import cache

import numpy as np
import pytest

import presk
from presk.backends.exact import Reference
from presk.core import ops
from presk.core.entry import Entry, Parameter
from presk.core.ir import FunctionRole
from presk.core.passes.batching import with_batched
from presk.core.passes.differentiate import differentiate
from presk.core.verify import verify_function
from presk.types import Binding, Dim, Shape, TensorType, TreeType, flatten
from presk.types.leaves import map_leaves
from tests.support import primitives
from tests.support.primitives import INPUTS, ROWS, SLOPES

BITS = 128
CASES = [("values", row, f"{row.name}_value") for row in ROWS if isinstance(row.body, str)]
CASES += [("slopes", row, f"{row.name}_by_{x}") for row, x in SLOPES]
# Each position takes the draws that the key gives to one, which a longer draw would not repeat.
LOOPED = {ops.Sample}


@cache
def differentiated(table):
    return differentiate(primitives.program(table)[0])


def run(core, name, arguments):
    fn = core[name]
    parameters = tuple(Parameter(x.name, x.type) for x in fn.params)
    entry = Entry(name, name, (), Binding(), parameters, fn.result.type)
    return flatten(entry.result, Reference(core, entry, BITS)(arguments, {}))


def other(ty, value):
    return map_leaves(lambda _, x: x * 0.75 if x.dtype.kind == "f" else np.roll(x, 1), ty, value)


def batches(table, name):
    """For each tensor alone and for all: the positions, and the function on their batch."""
    core = differentiated(table)
    kinds = [isinstance(x.type, TensorType | TreeType) for x in core[name].params]
    positions = [k for k, is_tensor in enumerate(kinds) if is_tensor]
    for chosen in dict.fromkeys([*((k,) for k in positions), tuple(positions)]):
        if chosen:
            yield chosen, *with_batched(core, name, Shape(), chosen, Dim(2))


@pytest.mark.parametrize(("table", "row", "name"), CASES, ids=[name for _, _, name in CASES])
def test_a_batch_gives_what_each_position_does(table, row, name):
    plain, first = differentiated(table)[name], [INPUTS[x][1] for x in row.operands]
    for chosen, core, fn in batches(table, name):
        for made in core.reachable([fn.name]):
            verify_function(core, made)
        second, both = list(first), list(first)
        for k in chosen:
            ty = plain.params[k].type
            second[k] = other(ty, first[k])
            others = iter(flatten(ty, second[k]))
            both[k] = map_leaves(lambda _, x, rest=others: np.stack([x, next(rest)]), ty, first[k])
        expected = zip(run(core, name, first), run(core, name, second), strict=True)
        for actual, pair in zip(run(core, fn.name, both), expected, strict=True):
            if isinstance(actual, bytes):
                assert (actual, actual) == pair
            else:
                # A mean over all axes rounds once more, and nothing else differs.
                assert actual.shape == np.stack(pair).shape
                assert np.all(abs(actual - np.stack(pair)) < 2.0 ** (10 - BITS)), chosen


def test_only_a_draw_runs_in_a_loop():
    looped = set()
    for table, _, name in CASES:
        for _, core, fn in batches(table, name):
            steps = (x for x in core.reachable([fn.name]) if x.role is FunctionRole.EACH)
            looped |= {type(let.op) for step in steps for let in step.body}
    assert {kind for kind in looped if issubclass(kind, ops.Primitive)} == LOOPED


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_lookups_in_an_empty_batch_of_tables_add_up_to_zero(backend):
    program = presk.loads("""
    dim B
    fn cost(w : ℝ[3, c: 2], i : idx[3][4]) -> ℝ = sum(sin(embed(w, i))) + sum(take(w[c: 0], i))
    fn f(w : ℝ[3, c: 2], x : ℝ[b: B, 3, c: 2], i : idx[3][4]) =
      grad(λ v. sum(map(axis b, λ a. cost(a * v, i), x)))(w)
    """)
    slopes = program.compile("f", backend=backend)(
        np.ones((3, 2)), np.ones((0, 3, 2)), [0, 1, 2, 2]
    )
    assert slopes.tolist() == [[0, 0]] * 3
