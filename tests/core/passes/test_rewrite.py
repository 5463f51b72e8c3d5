"""The rewriter keeps a function's value, and only ever lowers its cost."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.backends.exact import Reference
from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Entry, Parameter
from presk.core.ir import Core, MakeRecord
from presk.core.passes.differentiate import differentiate
from presk.core.passes.rewrite import Stop, rewrite, saturate
from presk.core.passes.rewrite.driver import read
from presk.core.passes.rewrite.egraph import Parameter as Input
from presk.core.passes.rewrite.patterns import law
from presk.core.passes.rewrite.rules import RULES
from presk.core.printer import show_function
from presk.data.keys import seed_key
from presk.data.synthesize import synthesize
from presk.diag import PreskError
from presk.language.front import load, loads
from presk.lowering.realize.file import read_realization
from presk.running.pipeline import Options, Pipeline
from presk.types import Binding, flatten

GPT = Path(presk.__file__).parent / "examples" / "gpt.psk"
SIGNATURE = "(x : ℝ[i: 3, j: 3], y : ℝ[i: 3, j: 3], z : ℝ[i: 3, j: 3], v : ℝ[i: 3], s : ℝ[])"
ARGUMENTS = [np.random.default_rng(k).uniform(0.5, 1.5, shape) for k, shape in
             enumerate([(3, 3), (3, 3), (3, 3), (3,), ()])]  # fmt: skip


def program(body):
    checked = loads(f"fn f{SIGNATURE} =\n{body}")
    return differentiate(checked.core), checked.entry("f")


def operations(core):
    """The names of the primitives of `f`, apart from its constants."""
    names = [let.op.name for let in core["f"].body if isinstance(let.op, ops.Primitive)]
    return sorted(name for name in names if name != "real")


def assert_equal_values(before, after, entry, args=ARGUMENTS, dims=None):
    results = (Reference(core, entry, 128)(args, dims or {}) for core in (before, after))
    for old, new in zip(*(flatten(entry.result, result) for result in results), strict=True):
        # The operands are near 1, which is thus the scale of a result that cancels.
        assert np.all(abs(old - new) <= 2.0**-100 * np.maximum(abs(old), 1))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x * tanh(y) + z * x", ["add", "mul", "tanh"]),
        ("x * y - x * 3", ["mul", "sub"]),
        ("exp(x) * exp(z) * y", ["add", "exp", "mul"]),
        ("(x + (0 : ℝ)) * (1 : ℝ) / real(1.0)", []),
        ("log(exp(-(-x)))^1", []),
        ("sqrt(abs(x)) * sqrt(abs(x))", ["abs"]),
        ("(x^2)^3", ["pow"]),
        ("x + -y", ["sub"]),
        ("tanh(x + y) + tanh(y + x)", ["add", "add", "tanh"]),
        ("let total = sum(x)\n(sum(2 * x), total, total)", ["mul", "sum"]),
        ("sin(x) * v + y * v", ["add", "mul", "mul", "sin"]),
        ("(x * y + x * 3, x * y, x * 3)", ["add", "mul", "mul"]),
    ],
)
def test_what_an_expression_becomes(body, expected):
    core, entry = program(body)
    better, _ = rewrite(core, ["f"])
    assert operations(better) == expected
    assert_equal_values(core, better, entry)


BIG, TINY, NAN = 3e38, 1e-30, np.nan


@pytest.mark.parametrize(
    ("body", "shared", "values", "expected"),
    [
        ("x / y / y", "x", (TINY, TINY, 0), 1e30),
        ("x / y / y", "x", (1e30, 1e30, 0), 1e-30),
        ("x * y * y", "x", (TINY, 1e30, 0), 1e30),
        ("x * y * y", "x", (1e30, TINY, 0), 1e-30),
        ("x * (x / y)", "x", (1e30, 1e30, 0), 1e30),
        ("x * y + x * z", "x", (TINY, BIG, BIG), 6e8),
        ("x * y - x * z", "x", (TINY, BIG, -BIG), 6e8),
        ("x * (y - z)", "x * y, x * z", (1e30, 1e30, 1e30), 0),
        ("(x + y) + z", "y + z", (1e10, -1e10, 1), 1),
        ("exp(x + y)", "exp(x), exp(y)", (200, -199, 0), np.e),
        ("sum(mean(y) * x)", "sum(x)", (BIG, TINY, 0), 6e8),
        ("mean(0.25 * x)", "mean(x)", (BIG, 0, 0), 7.5e37),
        ("(x · y) * 4", "x * 4", (BIG, TINY, 0), 2.4e9),
        ("(x · y) * mean(z)", "x * mean(z)", (TINY, 1e30, TINY), 2e-30),
        ("max(x / y / y - z * z / y / y, z)", "x", (TINY, TINY, 0), 1e30),
        ("y + x * 0", "x", (NAN, 1, 0), NAN),
        ("y + (x - x)", "x", (np.inf, 1, 0), NAN),
        ("sqrt(x)^2", "x", (-1, 0, 0), NAN),
    ],
)
def test_no_rule_leaves_the_range_cancels_or_hides_a_nan(body, shared, values, expected):
    """The shared terms are computed anyway, so that an unsafe form would be the cheaper one."""
    source = f"fn f(x : ℝ[2], y : ℝ[2], z : ℝ[2]) = ({body}, ({shared}, x), ({shared}, y))"
    fn = presk.loads(source).compile("f", realize="f32", backend="kernel", opt=True)
    result, *_ = fn(*(np.full(2, value, np.float32) for value in values))
    np.testing.assert_allclose(result, expected, rtol=1e-6, equal_nan=True)


def expression(draw, depth):
    """A matrix, with repeated terms and forms that the rules look for."""
    if not depth:
        return draw.choice("xyz")
    a, b, c = (f"({expression(draw, draw.randrange(depth))})" for _ in range(3))
    forms = [
        *(f"{a} {operator} {other}" for operator in "+-*" for other in (a, b, "s", "v", "(0 : ℝ)")),
        *(f"{a} / {other}" for other in ("y", "s", "v", "(1 : ℝ)", "s / z")),
        *(f"{a} * {b} {operator} {a} * {c}" for operator in "+-"),
        *(f"{a} + {total}({b})" for total in ("sum", "mean")),
        *(f"{total}({factor}{a}) * {b}" for total in ("sum", "mean") for factor in ("s * ", "-")),
        *(f"{a} * (1 : ℝ)", f"-{a}", f"-(-{a})", f"{a}^1", f"({a}^2)^2", f"{a} + -{b}"),
        *(f"exp(sin({a})) * exp(y)", f"log(exp(sin({a})))", f"sqrt(y) * {a} * sqrt(y)"),
        *(f"{a} * tanh({b}) - {a} * {c}", f"sum(2 * {a}) * mean(3 * {b}) * x", f"({a} · {b}) / 8"),
        *(f"({a} · {b}) * s", f"matmul({a}, {b} * s) / s", f"ein[i, j]({a}) * s"),
    ]
    return draw.choice(forms)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_expression_and_its_gradient_keep_their_values(seed, monkeypatch):
    monkeypatch.setattr(saturate, "BASE_MATCHES", 1000)
    body = expression(random.Random(seed), 4)
    core, entry = program(f"({body}, grad(λ x. sum(sin({body})))(x))")
    better, report = rewrite(core, ["f"])
    assert_equal_values(core, better, entry)
    assert all(row.cost_after <= row.cost_before for row in report.functions)
    assert Stop.INVALID not in [row.stop for row in report.functions]


def assert_every_node_has_its_class_value(fn, rules):
    """Checks what the rules claim, and not only the terms that extraction happens to choose."""
    graph, _ = read(fn)
    saturate.saturate(graph, rules)
    b = Builder()
    values, pairs = {}, []
    for node in sorted(graph.nodes(), key=lambda node: node.number):
        number, ty = graph.find(node.number), graph.type_of(node.number)
        if isinstance(node.op, Input):
            value = b.param(ty)
        else:
            value = b.bind(node.op, ty, *(values[arg] for arg in node.args))
        if values.setdefault(number, value) is not value:
            pairs.append((values[number], value))
    sides = [b.tuple(*side) for side in zip(*pairs, strict=True)] or [b.tuple()] * 2
    parameters = tuple(Parameter("", var.type) for var in b.params)
    entry = Entry("f", "f", (), Binding(), parameters, sides[0].type)
    assert_equal_values(*(Core({"f": b.finish("f", side)}) for side in sides), entry)


@pytest.mark.parametrize("seed", range(23))
def test_every_equation_that_the_rules_find_holds(seed, monkeypatch):
    monkeypatch.setattr(saturate, "BASE_MATCHES", 300)
    core, _ = program(expression(random.Random(seed), 3))
    assert_every_node_has_its_class_value(core["f"], RULES)


def test_a_wrong_rule_would_be_noticed():
    core, _ = program("x - y")
    with pytest.raises(AssertionError):
        assert_every_node_has_its_class_value(core["f"], [law("wrong", "a - b", "b - a")])


def test_fields_of_records_and_their_zeros_are_resolved():
    tree = loads("module M {\n param a, b : ℝ[3]\n}").tree("M")
    b = Builder()
    u, v = (b.param(tree.fields[0][1]) for _ in range(2))
    zeros = b.field(b.apply(ops.Zeros(tree)), "a")
    total = b.bind(MakeRecord(), tree, u, -zeros) + b.bind(MakeRecord(), tree, zeros, v)
    result = b.tuple(b.field(total, "b"), b.project(b.tuple(v, b.field(total, "a")), 1))
    better, _ = rewrite(Core({"f": b.finish("f", result)}), ["f"])
    (let,) = better["f"].body
    assert let.args == (v.var, u.var)


def test_the_two_zeros_stay_apart():
    b = Builder()
    better, _ = rewrite(Core({"f": b.finish("f", b.tuple(b.real(0.0), b.real(-0.0)))}), ["f"])
    assert len(set(better["f"].body[-1].args)) == 2


def test_names_spans_and_origins_are_kept():
    core, _ = program("let unread = -x\nlet bent = tanh(x)\nlet both = bent * y + z * y\nboth")
    better, report = rewrite(core, ["f"])
    before = {let.var.name: let for let in core["f"].body}
    bent, _, both = better["f"].body
    assert [let.var.id for let in better["f"].body] == [5, 6, 7]
    for let, name, rule in [(bent, "bent", ""), (both, "both", "factor-add")]:
        assert (let.var.name, let.span) == (name, before[name].span)
        assert (let.derivation.id, let.derivation.how) == (before[name].var.id, "rewrite")
        assert let.derivation.rule == rule
    assert report.summary() == "opt: 1 of 1 functions cheaper, lets 5 → 3, cost 6.00 → 4.00"
    assert report.text().splitlines()[1].split()[:4] == ["f", "5", "→", "3"]


@pytest.mark.parametrize(
    ("limit", "stop"),
    [("MAX_ROUNDS", Stop.ROUNDS), ("MAX_NEW_NODES", Stop.NODES), ("BASE_MATCHES", Stop.MATCHES)],
)
def test_each_limit_is_reported(limit, stop, monkeypatch):
    core, _ = program("exp(x) * exp(y) * exp(z) * exp(s) - z - y")
    assert rewrite(core, ["f"])[1].functions[0].stop is Stop.SATURATED
    monkeypatch.setattr(saturate, "MATCHES_PER_NODE", 0)
    monkeypatch.setattr(saturate, limit, 2)
    assert rewrite(core, ["f"])[1].functions[0].stop is stop


def test_a_long_chain_needs_no_deep_recursion():
    b = Builder()
    x = b.param(program("x")[1].result)
    for _ in range(3000):
        x = (x * x).then(ops.Tanh())
    _, report = rewrite(Core({"f": b.finish("f", x)}), ["f"])
    assert report.functions[0].cost_after == 3000 * 2.9


def test_the_gradient_of_gpt_keeps_its_value():
    checked = load(GPT, {"V": 5, "D": 4, "H": 2, "L": 2, "CTX": 3})
    core, entry, dims = differentiate(checked.core), checked.entry("loss_grad"), {"B": 1, "T": 3}
    types = [Binding.numbers(dims).type(parameter.type) for parameter in entry.parameters]
    args = [synthesize(ty, seed_key(1), None) for ty in types]
    assert_equal_values(core, rewrite(core, [entry.function])[0], entry, args, dims)


@pytest.mark.parametrize("scale", [1, 2.0**55], ids=["plain", "squares-would-overflow"])
@pytest.mark.parametrize("mean", ["mean(axis n, {})", "mean({})"])
def test_a_layer_norm_and_its_gradient_stay_accurate_in_f32(mean, scale):
    checked = loads(f"""
fn norm(x : ℝ[n: 4]) =
  let m = {mean.format("x")}
  (x - m) / sqrt({mean.format("(x - m) * (x - m)")} + real(1e-5))
fn f(x : ℝ[n: 4]) = (norm(x), grad(λ x. norm(x)[n: 0])(x))
""")
    options = Options("kernel", realization=read_realization("f32"), opt=True)
    call = Pipeline(checked.core, checked.entry("f"), options).executable()
    value, slopes = call([np.array([30000.0, 30002, 30004, 30010]) * scale], {})
    y = np.array([-4, -2, 0, 6]) / np.sqrt(14)
    np.testing.assert_allclose(value, y, rtol=1e-6)
    np.testing.assert_allclose(
        slopes * scale, (np.eye(4)[0] - (1 + y[0] * y) / 4) / np.sqrt(14), rtol=1e-5
    )


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_an_undefined_operation_is_refused_though_it_is_rewritten_away(backend):
    checked = loads("fn f(x : ℝ[0]) =\nlet (a, b) = (mean(x), x)\nb")
    pipeline = Pipeline(checked.core, checked.entry("f"), Options(backend, opt=True))
    assert operations(pipeline.final) == []
    with pytest.raises(PreskError, match="E7003"):
        pipeline.executable()([np.zeros(0)], {})


@pytest.mark.parametrize("opt", [False, True])
def test_a_forward_pass_keeps_the_type_of_its_function(opt):
    checked = loads("fn g(x : ℝ[]) = exp(x)\nfn f(x : ℝ[]) = grad(λ x. g(x))(x)")
    realization = read_realization({"default": "f64", "functions": {"g": "bf16"}})
    pipeline = Pipeline(
        checked.core, checked.entry("f"), Options("kernel", realization=realization, opt=opt)
    )
    assert pipeline.executable()([np.array(1.0)], {}) == 2.71875


def test_the_output_does_not_depend_on_the_hashes_of_a_process():
    body = "grad(λ x. sum(x * y * exp(x) + x * z * exp(y) / s))(x)"
    script = f"from tests.core.passes.test_rewrite import listing; print(ascii(listing({body!a})))"
    root, environment = Path(__file__).parents[3], os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.check_output([sys.executable, "-c", script], cwd=root, env=environment)
    assert other.decode().strip() == ascii(listing(body))


def listing(body):
    better, report = rewrite(program(body)[0], ["f"])
    return [*map(show_function, better.reachable(["f"])), report.text()]
