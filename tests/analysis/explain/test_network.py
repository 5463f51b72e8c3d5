"""The network's counts against formulas, its paths against the kernels', and its pictures."""

import json
from importlib.resources import files
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import presk
from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.network.diagram import Diagram
from presk.analysis.explain.network.opening import find_box, opening
from presk.analysis.explain.network.scene import compose
from presk.analysis.explain.network.shading import by_path
from presk.analysis.explain.network.svg import as_svg
from presk.analysis.explain.network.tikz import as_tikz
from presk.language import front
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from tests.support.refusals import assert_fails, refused
from tests.support.typesetting import AWKWARD, HOSTILE, assert_compiles

EXAMPLES = files("presk") / "examples"
DIMS = {"B": 2, "T": 8}
FLAGS = ["--stage=network", "--entry=GPT.apply", "--dim=B=2", "--dim=T=8"]

NESTED = """
dim B
module Scale {
  param w, unread : ℝ[3]
  fn apply(x : ℝ[batch: B, 3], k : key) -> ℝ[batch: B, 3] uses Rand = dropout(0.5, k, x * w)
}
module Net {
  use grid : stack{2}(stack{3}(Scale))
  use none : stack{0}(Scale)
  use twice : Scale
  fn apply(x : ℝ[batch: B, 3], k : key) -> ℝ[] uses Rand =
    sum(twice.apply(twice.apply(none.apply(grid.apply(x, k), k), k), k))
}
fn slope(θ : params Net, x : ℝ[batch: B, 3], k : key) -> params Net uses Rand =
  grad(λ p. Net.apply(p, x, k))(θ)
"""


def diagram(program, entry, dims=DIMS, **options):
    if isinstance(program, str):
        program = presk.load(EXAMPLES / f"{program}.psk")
    return Diagram(program.checked, program.compile(entry, dims, **options).pipeline, dims)


def test_a_scan_is_one_box_that_runs_once_for_each_step():
    network = diagram("gru", "loss").network
    steps = next(box for box in network.boxes if box.label == "steps")
    product = next(node for node in network.children(steps) if node.label == "dot")
    assert (steps.stack, product.runs) == (DIMS["T"], DIMS["T"])
    assert product.work == DIMS["T"] * 2 * DIMS["B"] * 128 * 3 * 128


def test_a_dense_layer_is_counted_by_its_formula():
    network = diagram("mlp", "predict", {"B": 2, "D": 4}, realize="f32").network
    widen = find_box(network, "widen")
    assert widen.title == "widen · Dense{4, 16}"
    assert [x.kind for x in network.children(widen)] == [
        "input",
        "op",
        "op",
        "param",
        "param",
        "output",
    ]
    assert widen.params == 4 * 16 + 16
    assert widen.work == 2 * (2 * 4 * 16) + 2 * 16
    assert widen.bytes == 4 * ((2 * 4 + 4 * 16 + 2 * 16) + (2 * 16 + 16 + 2 * 16))
    (arrow,) = (edge for edge in network.edges if edge.source == widen.id)
    assert (arrow.at, arrow.dtype, arrow.bytes) == ("ℝ[batch: 2, 16]", "f32", 128)


@pytest.mark.parametrize(
    ("name", "entry", "params", "options"),
    [
        ("gpt", "loss", 10_781_184, {"opt": True}),
        ("gpt", "loss_grad", 10_781_184, {}),
        ("gpt", "loss_grad", 10_781_184, {"remat": "recompute"}),
        ("llama", "logits", 134_515_008, {"realize": "bf16"}),
    ],
)
def test_every_opening_adds_up_and_no_nodes_overlap(name, entry, params, options):
    drawn = diagram(name, entry, **options)
    network = drawn.network
    assert sum(x.params for x in network.nodes if x.kind == "param") == params
    for level in (0, 2, 4, "all"):
        layout = drawn.layout(opening(network, level))
        folded = [network.nodes[k] for k in layout.rects if k not in layout.headers]
        assert sum(x.work for x in folded) == network.root.work
        assert sum(x.bytes for x in folded) == network.root.bytes
        labels = [route.label for route in layout.routes.values() if route.label]
        rects = [*(layout.rects[x.id] for x in folded), *layout.headers.values(), *labels]
        for a, b in combinations(rects, 2):
            across = min(a.x + a.w, b.x + b.w) - max(a.x, b.x)
            down = min(a.y + a.h, b.y + b.h) - max(a.y, b.y)
            assert min(across, down) < 1


def test_paths_are_those_of_the_host_program():
    drawn = diagram("gpt", "loss_grad")
    memory = call_memory(drawn.pipeline, DIMS)
    shading = drawn.shading("memory")
    assert shading.values[0] == memory.peak
    for call in memory.calls:
        # A stack keeps its residuals where they are made, which its path does not say.
        if "[*]" not in call.path:
            boxes = (box for box in drawn.network.boxes if box.path == call.path)
            assert sum(shading.values[box.id] for box in boxes) == call.share
    assert {call.path for call in memory.calls} <= {box.path for box in drawn.network.boxes}


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("entry", ["Net.apply", "slope"])
def test_nested_shared_and_unread_parameters_count_once(entry, unroll):
    program = presk.Program(front.loads(NESTED, unroll_stack=unroll))
    drawn = diagram(program, entry, {"B": 2}, mode="training")
    network = drawn.network
    assert (network.root.params, network.root.param_bytes) == (7 * 6, 8 * 7 * 6)
    assert find_box(network, "twice#2").params == 0
    layout = drawn.layout(opening(network, "all"))
    assert "k" not in [network.nodes[number].label for number in layout.rects]


@pytest.mark.parametrize(
    "text",
    [
        "fn f() -> ℝ[] = (2 : ℝ)",
        "fn f(k : key) -> (key, key) uses Rand = split_key(k)",
        "fn f(x : ℝ[2], unread : ℝ[3], n : f64) -> (ℝ[2], f64) = (x, n * n)",
        "fn f(x : ℝ[2]) -> ℝ[2] = (λ t. t * x)(x)",
    ],
)
def test_odd_entries_are_drawn(text):
    drawn = diagram(presk.loads(text), "f", {})
    network = drawn.network
    scene = compose(network, drawn.layout(opening(network)), drawn.shading("work"))
    assert "f" in [x.text for x in ElementTree.fromstring(as_svg(scene)).findall("{*}text")]


def test_integer_weights_count_their_scales():
    realize = {"default": "f32", "quant": {"widen.kernel": {"bits": 4, "over": 0, "group": 3}}}
    network = diagram("mlp", "predict", {"B": 2, "D": 4}, realize=realize).network
    (kernel,) = (x for x in network.nodes if x.label == "θ.widen.kernel")
    stored = quantize(np.ones((4, 16)), Quant(4, 0, group=3), "kernel")
    assert (kernel.dtype, kernel.param_bytes) == ("int4", stored.nbytes)


def test_a_box_sums_its_inside_and_a_stack_its_layers():
    network = diagram("gpt", "GPT.apply").network
    values = {"layers[0].attn.qkv": 1, "layers[1].attn": 2, "layers[*].expand": 60, "last": 400}

    def shown(layer):
        totals = by_path(network, values, "", "", layer).values
        return [totals[find_box(network, name).id] for name in ("qkv", "attn", "layers", "last")]

    assert shown(None) == [1, 3, 63, 400]
    assert shown(1) == [0, 2, 12, 400]
    with refused(None, "`layer[0]`"):
        by_path(network, {"layer[0]": 1}, "", "")


def test_the_json_is_a_tree_of_graphs_that_does_not_grow_with_the_depth(cli):
    shallow, deep = (
        json.loads(cli("dump", EXAMPLES / "gpt.psk", *FLAGS, "--format=json", count).stdout)
        for count in ("--const=L=2", "--const=L=200")
    )
    nodes = deep["nodes"]
    assert len(nodes) == len(shallow["nodes"])
    assert [nodes[k]["title"] for k in deep["default"]] == ["GPT.apply", "layers ×200 · Layer"]
    for node in nodes:
        assert np.all(np.diff(node["children"]) == 1)
        assert all(nodes[child]["parent"] == node["id"] for child in node["children"])
    for edge in deep["edges"]:
        assert nodes[edge["from"]]["parent"] == nodes[edge["to"]]["parent"] == edge["parent"]


def test_the_json_has_a_frame_for_each_box_and_says_what_was_generated(cli):
    flags = ["--stage=network", "--entry=mse_grad", "--dim=B=2", "--dim=D=4", "--format=json"]
    found = json.loads(cli("dump", EXAMPLES / "mlp.psk", *flags).stdout)
    nodes, frames = found["nodes"], {frame["box"]: frame for frame in found["frames"]}
    boxes = [node["id"] for node in nodes if node["children"]]
    assert [view["name"] for view in found["views"]] == ["default", "all"]
    assert sorted(frames) == found["views"][1]["open"] == boxes
    for box, frame in frames.items():
        assert [rect[0] for rect in frame["rects"]] == nodes[box]["children"]
        for _, layer, _, y, _, h in frame["rects"]:
            top, height = frame["layers"][layer]
            assert top <= y and y + h <= top + height + 0.1
    for edge in found["edges"]:
        layers = {rect[0]: rect[1] for rect in frames[edge["parent"]]["rects"]}
        assert layers[edge["from"]] < layers[edge["to"]]
    assert {"kind": "bwd", "of": "Dense.apply"} in [node["generated"] for node in nodes]
    # `Dense.apply` takes θ and then x.
    forward = [x for x in found["edges"] if nodes[x["to"]]["callee"] == "Dense.apply"]
    assert {edge["arg"] for edge in forward} == {1}


def test_text_and_svg(cli):
    text = cli("dump", EXAMPLES / "gpt.psk", *FLAGS, "--realize=f32", "--memory").stdout
    assert "= ℝ[batch: 2, seq: 8, model: 384], f32, 6144 elements, 24576 B" in text
    assert "B at the peak" in text
    svg = cli("dump", EXAMPLES / "gpt.psk", *FLAGS, "--format=svg", "--box=attn").stdout
    words = [x.text for x in ElementTree.fromstring(svg).findall("{*}text")]
    assert "qkv · Affine{384, 1152}" in words
    assert "embed" not in words


def test_the_tikz_is_one_page(cli, tmp_path):
    result = cli("dump", EXAMPLES / "gpt.psk", *FLAGS, "--format=tikz", "--standalone", "--memory")
    assert "(1 page," in assert_compiles(result.stdout, tmp_path)


def test_text_stays_text(tmp_path):
    drawn = diagram(presk.loads(AWKWARD), "loss_fn", {"B": 2})
    network = drawn.network
    scene = compose(network, drawn.layout(opening(network, 0)), by_path(network, {}, HOSTILE, ""))
    words = [x.text for x in ElementTree.fromstring(as_svg(scene)).findall("{*}text")]
    assert any(word.startswith(HOSTILE.replace("\n", "\\n")) for word in words)
    assert_compiles(as_tikz(scene, standalone=True), tmp_path)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--level=deep", "natural number or `all`"),
        ("--box=atn", "attn"),
        ("--standalone", "--standalone has no effect"),
        ("--format=latex", "no format `latex`"),
    ],
)
def test_refusals(flag, cause, cli):
    assert_fails(cli("dump", EXAMPLES / "gpt.psk", *FLAGS, flag), None, cause)
