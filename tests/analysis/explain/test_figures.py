"""The figures of lines, calls and nodes, against formulas and against what a run does."""

import re

import pytest

import presk
from presk.analysis.explain.figures import percent
from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.memory.survey import survey_call
from presk.analysis.explain.network.marks import element_of
from presk.api.documents import trace_table
from presk.api.explanation import explain_call
from presk.backends.numpy import interpreted
from presk.diag import PreskError
from tests.support.figures import assert_figures_add_up
from tests.support.models import EXAMPLES, TINY_GPT

B, T, D, L, H = 4, 64, 384, 6, 6
TOKENS = B * T
LAYER = "loss.logits.GPT.apply.layers[*]"


def explained(example, consts=None, dims=None, measure=False, **options):
    program = presk.load(EXAMPLES / f"{example}.psk", consts)
    fn = program.compile("loss_grad", dims or {"B": B, "T": T}, "f32", **options)
    return fn, explain_call(fn, exact=False, measure=measure)


@pytest.fixture(scope="module")
def gpt():
    return explained("gpt")[1]


def line(found, text):
    ((file, number),) = (
        (file, number)
        for file, source in found.sources.items()
        for number, written in enumerate(source.split("\n"), 1)
        if text in written
    )
    return found.trace_line(number, file)


def tiles(figures):
    return {tile.name: tile for tile in figures.tiles}


def nodes(found, path, label):
    every = found.compilation.diagram.network.nodes
    return [node for node in every if (node.path, node.label) == (path, label)]


def test_a_line_counts_its_calls_with_what_they_keep_for_the_backward_pass(gpt):
    figures = line(gpt, "thirds(qkv.apply(x))").figures
    outputs = L * TOKENS * 3 * D
    # A product and its two derivatives, and the bias and its gradient.
    assert figures.work == 3 * 2 * D * outputs + 2 * outputs
    assert figures.held == 4 * outputs
    assert str(tiles(figures)["Memory"]).startswith("Memory: 7.08 MB, ")
    assert "7.08 MB" in trace_table(line(gpt, "thirds(qkv.apply(x))")).rows[-1][-1]
    # `presk memory` says the same of that call.
    (call,) = (x for x in gpt.compilation.memory.calls if x.path == f"{LAYER}.attn.qkv")
    assert call.share == 4 * outputs
    assert line(gpt, "let shares").figures.held == 4 * L * B * H * T * T


def test_a_node_counts_its_own_call_and_a_line_all_calls_of_its_function(gpt):
    ledger = gpt.provenance.ledger
    (dot,) = nodes(gpt, f"{LAYER}.attn.out", "dot")
    assert ledger.of_node(dot).work == L * 2 * TOKENS * D * D
    assert {step.path for step in ledger.steps_of(dot)} == {dot.path}
    everywhere = gpt.trace(dot.element).figures
    assert everywhere.work == L * 2 * TOKENS * D * (3 * D + D + 4 * D + 4 * D)
    assert "4 places" in everywhere.scope


def test_a_mask_has_no_real_type(gpt):
    mask, *_ = nodes(gpt, "loss.logits.GPT.apply", "causal_mask")
    trace = gpt.trace(element_of(mask))
    assert tiles(trace.figures)["Type"].value == "bool"
    assert [site.facts["type"] for site in trace.stage("precision")] == ["bool"]
    assert [nest.facts["dtype"] for nest in trace.stage("fusion")] == ["bool"]


def test_a_type_that_only_one_layer_has_is_named():
    realization = {"default": "f32", "paths": {"layers[1].attn": "bf16"}}
    program = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    found = explain_call(program.compile("logits", {"B": 2, "T": 8}, realization), exact=False)
    shown = [tiles(line(found, x).figures)["Type"].value for x in ("let shares", "let wide")]
    assert shown == ["f32, bf16", "f32"]
    assert_figures_add_up(found)


def test_a_parameter_shows_itself_alone(gpt):
    weight, *_ = nodes(gpt, f"{LAYER}.expand", "θ.layers.expand.weight")
    trace = gpt.trace(element_of(weight))
    assert [x.facts["parameter"] for x in trace.stage("precision")] == ["layers.expand.weight"]
    shown = tiles(trace.figures)
    assert (shown["Parameters"].number, shown["Size"].number) == (L * 4 * D * D, L * 16 * D * D)


def test_a_scan_counts_once_and_the_entry_is_all():
    _, found = explained("gru")
    state = 128
    scan, step = line(found, "= scan(").figures, line(found, "λ (state, heard)").figures
    products = 3 * 2 * TOKENS * state * 3 * state
    # The rest is element-wise: the gates, their derivatives, and the sums of the steps' gradients.
    assert products < step.work == scan.work < products * 1.07
    assert tiles(line(found, "grad(λ p.").figures)["Operations"].detail == "100% of all"


def test_a_recomputed_call_is_apart_from_its_first_run():
    _, found = explained("gpt", TINY_GPT, {"B": 2, "T": 8}, remat="recompute")
    assert_figures_add_up(found)
    ledger, dots = found.provenance.ledger, nodes(found, f"{LAYER}.expand", "dot")
    first, again = ({step.number for step in ledger.steps_of(dot)} for dot in dots[:2])
    assert first and again and max(first) < min(again)


def test_the_launches_are_those_that_run(monkeypatch):
    fn, found = explained("gpt", TINY_GPT, {"B": 2, "T": 8}, backend="kernel")
    ran, launch = [], interpreted._Run.launch
    monkeypatch.setattr(interpreted._Run, "launch", lambda *x: (ran.append(x[1]), launch(*x)))
    fn(**fn.inputs())
    summary = {row[0]: row[1] for row in found.document.sections[0].blocks[0].rows}
    assert list(map(int, re.findall(r"\d+", summary["Launches"]))) == [len(set(ran)), len(ran)]
    steps = found.provenance.stage("launch")
    assert len(found.compilation.memory.live) == len({x.group for x in steps}) == len(set(ran))
    assert summary["Kernels"].endswith(f" {len(steps)} steps")


def test_measured_times_add_up_and_the_bytes_held_are_allocated():
    dims = {"B": 3, "T": 8}
    fn, found = explained("gpt", TINY_GPT, dims, measure=True)
    assert_figures_add_up(found)
    fn(**fn.inputs())
    arena = fn.check(**fn.inputs())[1].compiled.executable.sized(dims).runner.arena
    held = line(found, "grad(λ p.").figures.held
    assert held == call_memory(fn.pipeline, dims).peak
    # The arena has gaps between its buffers, each of which begins a line of the cache.
    assert held <= arena.nbytes < 1.5 * held


def test_an_operation_over_several_lines_counts_on_the_first():
    text = "fn f(x : ℝ[4, 4]) -> ℝ[] =\n  sum(\n    exp(x)\n  )"
    found = explain_call(presk.loads(text).compile("f"), exact=False)
    assert [found.trace_line(k).figures.work for k in (1, 2, 3)] == [9 * 16, 16, 8 * 16]
    assert found.trace_line(4).selected == found.trace_line(2).selected


def test_no_memory_is_counted_below_a_dimensions_floor():
    fn = presk.loads("dim T >= 3\nfn f(x : ℝ[T]) -> ℝ[] = sum(exp(x))").compile("f", {"T": 4})
    assert min(survey_call(fn.pipeline, fn.dims, {}).ranges["T"]) >= 3
    with pytest.raises(PreskError, match="below its bound"):
        survey_call(fn.pipeline, fn.dims, {"T": [2, 4]})


def test_only_all_is_a_hundred_percent():
    shares = [percent(part, 10_000) for part in (0, 1, 1234, 9999, 10_000)]
    assert shares == ["0%", "<0.1%", "12.3%", ">99.9%", "100%"]
