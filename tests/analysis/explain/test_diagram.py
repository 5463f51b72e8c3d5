"""What the diagram's colours say, and the frames that the live diagram nests."""

import json
from itertools import pairwise
from xml.etree import ElementTree

import pytest

import presk
from presk.analysis.explain.network import component, frames
from presk.analysis.explain.network.opening import find_box
from presk.analysis.explain.network.scene import Box, Text
from presk.analysis.explain.network.shading import by_path, heat
from presk.analysis.explain.network.svg import as_svg
from presk.api.diagrams import diagram
from tests.support.figures import assert_colours_add_up
from tests.support.models import EXAMPLES


def drawn(name, entry, **options):
    program = presk.load(EXAMPLES / name)
    dims = dict.fromkeys(program.checked.entry(entry).dims, 4)
    return diagram(program.compile(entry, dims, **options))


@pytest.fixture(scope="module")
def gpt():
    return drawn("gpt.psk", "GPT.apply")


@pytest.fixture(
    scope="module",
    params=["gpt.psk loss_grad", "gru.psk loss", "convnet.psk loss", "translator.psk loss"],
)
def example(request):
    return drawn(*request.param.split())


def test_parts_add_up_to_their_box_and_any_opening_to_the_whole(example):
    assert_colours_add_up(example)


def test_an_open_box_with_the_largest_share_is_the_darkest(gpt):
    shares = {"layers[2]": 0.99, "layers[2].attn": 0.004, "layers[4]": 0.005, "last": 0.001}
    shapes = gpt.scene(1, shares).shapes
    fills = {x.hint.split("\n")[0]: x.fill for x in shapes if isinstance(x, Box)}
    assert fills["layers[*]"] == heat(1, 1)
    assert fills["layers[*].attn"] == heat(0.004, 0.995) == "#ffffff"
    words = [x.paragraph.lines[0] for x in shapes if isinstance(x, Text)]
    assert {"0.999, own 0.995", "most in [2]"} <= set(words)
    assert {"layer 2: 0.994", "layer 4: 0.005", "layer 5: 0"} <= fills.keys()


def test_the_live_diagram_gets_each_layers_figures(gpt):
    network, shares = gpt.network, {"layers[1].attn.out": 3, "layers[*]": 12, "last": float("inf")}
    made = component.coloring(network, lambda layer: by_path(network, shares, "", "", layer))
    stack, attn = (find_box(network, name).id for name in ("layers", "attn"))
    assert [bar["value"] for bar in made["bars"][stack]] == [2, 5, 2, 2, 2, 2]
    assert [layer[attn]["value"] for layer in made["layers"]] == [0, 3, 0, 0, 0, 0]
    assert made["layers"][1][stack]["own"]["text"] == "2"
    assert '"text": "inf"' in json.dumps(made, allow_nan=False)


def test_a_closed_box_has_its_shapes_and_its_formulas_only_when_asked(gpt):
    def words(**state):
        tree = ElementTree.fromstring(as_svg(gpt.scene(box="layers", **state)))
        return "\n".join(x.text for x in tree.findall("{*}text"))

    assert "ℝ[4, 4, 384] → ℝ[4, 4, 1536]" in words()
    assert "centred =" not in words() and "centred =" in words(formulas=True)
    assert "Nothing matches “sofmax”" in words(search="sofmax")
    assert "Nothing" not in words(search="softmax")


@pytest.mark.parametrize("by_graphviz", [True, False])
def test_in_a_frame_nothing_overlaps_and_each_arrow_has_a_lane(example, by_graphviz, monkeypatch):
    network = example.network
    monkeypatch.setattr(frames, "MAX_SLOTS", frames.MAX_SLOTS * by_graphviz)
    monkeypatch.setattr(frames, "_layers", frames._layers.__wrapped__)
    for frame in frames.frames_of(network).values():
        layer_of, present = {}, set()
        for k, layer in enumerate(frame.layers):
            nodes = [frame.children[slot.child] for slot in layer]
            spans = [
                (slot.x, 0 if slot.is_lane else frames.card_size(network, node)[0] / 2)
                for slot, node in zip(layer, nodes, strict=True)
            ]
            assert all(a + left < b - right for (a, left), (b, right) in pairwise(spans))
            present |= {(node.id, k) for node in nodes}
            layer_of |= {x.id: k for x, slot in zip(nodes, layer, strict=True) if not slot.is_lane}
        assert sorted(layer_of) == sorted(node.id for node in frame.children)
        for edge in frame.edges:
            passed = range(layer_of[edge.source], layer_of[edge.target])
            assert passed and all((edge.source, k) in present for k in passed)
