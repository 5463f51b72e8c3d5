"""Each verifier passes a sound program, and names a fault that is planted in it."""

from dataclasses import replace

import pytest

import presk
from presk.backends.cpu import launch
from presk.backends.cpu.verify import host_faults
from presk.core.algebra import Scalar
from presk.diag import verifying
from presk.diag.verifying import InvalidIR
from presk.lowering.graph.expressions import Compute
from presk.lowering.graph.graph import Graph, Loop, needed
from presk.lowering.graph.operations import TreeSum, Variable
from presk.lowering.schedule import body, staging
from presk.lowering.schedule.ir import Effect, Output, Stride
from presk.lowering.schedule.verify import kernel_fault
from presk.types.formats import Format

SOURCE = """
fn f(x : ℝ[row: 9, c: 40]) -> ℝ[row: 9, c: 40] =
  x * sum(axis c, x^2) / sum(axis c, tanh(x))
"""


def pipeline():
    return presk.loads(SOURCE).compile("f", backend="kernel", realize="f32").pipeline


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("dtype", Format.F64, "is f64, from f32"),
        ("shape", (8,), "has the shape"),
        ("args", (), "has 0 operands"),
        ("id", 1, "comes before an operand"),
        ("op", Variable(0), "has left its recurrence"),
        ("loop", Loop("#0", 2, False, None), "a loop that it is not in"),
    ],
)
def test_a_fault_in_the_graph_is_caught(field, value, words):
    graph = pipeline().traced()
    assert not list(graph.faults())
    setattr(next(x for x in needed(graph.outputs) if isinstance(x.op, TreeSum)), field, value)
    assert words in next(graph.faults())


def test_tracing_is_verified_only_in_tests(monkeypatch):
    def unconverted(graph, x, dtype):
        return x

    monkeypatch.setattr(Graph, "convert", unconverted)
    rounding = presk.loads("fn f(x : ℝ[4]) -> ℝ[4] = x + 1")
    with pytest.raises(InvalidIR, match="after `trace`"):
        rounding.compile("f", backend="kernel", realize="f32").pipeline.traced()
    monkeypatch.setattr(verifying, "ENABLED", False)
    rounding.compile("f", backend="kernel", realize="f32").pipeline.traced()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stage: replace(stage, order=stage.order[1:]), "nests the axes"),
        (lambda stage: replace(stage, summed=stage.order), "writes along a summed axis"),
        (lambda stage: replace(stage, accesses=stage.accesses[:1]), "from no operand"),
        (lambda stage: replace(stage, results=(99,)), "a result that is no value"),
    ],
)
def test_a_fault_in_a_stage_is_caught(monkeypatch, damage, words):
    finish = body.Body.finish
    monkeypatch.setattr(body.Body, "finish", lambda *args: damage(finish(*args)))
    with pytest.raises(InvalidIR, match=f"after `build_stages`.*{words}"):
        pipeline().host()


def test_stages_out_of_order_are_caught(monkeypatch):
    def backwards(entries, key):
        return sorted(entries, key=key, reverse=True)

    monkeypatch.setattr(staging, "sorted", backwards, raising=False)
    with pytest.raises(InvalidIR, match=r"after `build_stages`.*before it is written"):
        pipeline().host()


def with_operand(kernel, number, **changes):
    operands = list(kernel.operands)
    operands[number] = replace(operands[number], **changes)
    return replace(kernel, operands=tuple(operands))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda k: replace(k, values=k.values[::-1]), "not defined yet"),
        (
            lambda k: replace(k, values=(*k.values, Compute(Format.F64, Scalar.NEG, (0,)))),
            "neg f32",
        ),
        (lambda k: replace(k, outputs=(Output(Effect.STORE, (0,)), k.outputs[1])), "the outputs"),
        (lambda k: replace(k, outputs=(Output(Effect.DOT, (0,)),)), "gives dot 1 results"),
        (lambda k: with_operand(k, 1, dtype=Format.F64), "writes f32 to f64"),
        (lambda k: with_operand(k, 2, dtype=Format.F64), "loads f32"),
        (lambda k: with_operand(k, 1, steps=(Stride.ONE,) * 2), "along a summed loop"),
    ],
)
def test_a_fault_in_a_kernel_is_caught(damage, words):
    kernel = pipeline().host().body[0].steps[0].routine
    assert len(kernel.outputs) == 2 and kernel_fault(kernel) is None
    assert words in kernel_fault(damage(kernel))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda steps: steps[::-1], "before it is written"),
        (lambda steps: steps[:-1], "no step writes leaf 0"),
        (lambda steps: (replace(steps[0], row=2), *steps[1:]), "cuts an axis"),
        (lambda steps: (replace(steps[0], slots=steps[0].slots[:-1]), *steps[1:]), "operands"),
    ],
)
def test_a_fault_in_the_host_program_is_caught(damage, words):
    program = pipeline().host()
    (only,) = program.body
    damaged = replace(program, body=(replace(only, steps=damage(only.steps)),))
    assert words in next(host_faults(damaged))


def test_a_kernel_compiled_for_other_strides_is_caught(monkeypatch):
    monkeypatch.setattr(launch, "step_of", lambda stride: Stride.ONE if stride else Stride.ZERO)
    with pytest.raises(InvalidIR, match=r"after `assemble`.*other strides"):
        pipeline().host()
