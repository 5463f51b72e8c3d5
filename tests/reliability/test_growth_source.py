"""Ten times the source, or ten times the depth, costs about ten times the work and the memory."""

import pytest

from presk.diag import PreskError
from presk.diag.render import as_json, as_text
from presk.language.front import loads
from presk.running.pipeline import Options, Pipeline
from tests.support.growth import assert_proportional

ROW = "ℝ[c: 4]"
LAYER = f"{{\nparam w : ℝ[4, c: 4]\nfn apply(x : {ROW}) -> {ROW} = x + tanh(x · w)\n}}\n"


def lines(template, n):
    return "".join(template.replace("#", str(k)) + "\n" for k in range(n))


def loss(body):
    return f"fn f(x : {ROW}) -> ℝ =\n{body}"


def network(uses, body):
    return (
        f"module Net {{\n{uses}fn apply(x : {ROW}) -> {ROW} =\n{body}\n}}\n"
        f"fn f(θ : params Net, x : {ROW}) -> ℝ = sum(Net.apply(θ, x))"
    )


def stack(n):
    return f"module M {LAYER}" + network(f"use s : stack{{{n}}}(M)\n", "s.apply(x)")


PROGRAMS = {
    "functions": lambda n: (
        lines(f"fn g#(x : {ROW}) -> {ROW} = tanh(x) * #", n)
        + loss(lines("let x = g#(x)", n) + "sum(x)")
    ),
    "untyped callees": lambda n: (
        loss(lines("let x = g#(x)", n) + "sum(x)\n")
        + lines(f"fn g#(x : {ROW}, by = 2.0) -> {ROW} = x * by", n)
    ),
    "modules": lambda n: (
        lines(f"module M# {LAYER}", n)
        + network(lines("use m# : M#", n), lines("let x = m#.apply(x)", n) + "x")
    ),
    "chain": lambda n: loss("let y = x\n" + "let y = y / sum(y^2) + x\n" * n + "sum(y)"),
    "one line": lambda n: loss("sum(x" + "".join(f" + x * {k}" for k in range(n)) + ")"),
    "nesting": lambda n: loss("sum(" + "sin(x + " * n + "x" + ")" * (n + 1)),
    "layers": stack,
    "unrolled layers": stack,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_checking_differentiating_and_compiling(name):
    def prepare(n):
        text = PROGRAMS[name](n)

        def work():
            checked = loads(text, unroll_stack=name == "unrolled layers")
            pipeline = Pipeline(checked.core, checked.entry("f"), Options(backend="kernel"))
            pipeline.value_vjp([0]).host({})

        return work

    assert_proportional(prepare, 10 if name == "untyped callees" else 4)


def test_imports():
    def prepare(n):
        files = {str(k): f"module M {LAYER}" for k in range(n)}
        return lambda: loads(lines('import "#" as a#', n), virtual=files)

    assert_proportional(prepare, 10)


@pytest.mark.parametrize("template", ["fn g#(θ : ℝ[N]) = θ", "fn g#(x : ℝ) = wrong(x)"])
def test_diagnostics(template):
    def prepare(n):
        def work():
            try:
                found = loads(lines(template, n)).warnings
            except PreskError as error:
                found = error.found
            assert len([(as_text(each), as_json(each)) for each in found]) == n

        return work

    assert_proportional(prepare, 8)
