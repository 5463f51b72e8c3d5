"""What the figures of any explanation must satisfy: parts add up, and nothing counts twice."""

import random

import pytest

from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.memory.owners import held_by_nodes
from presk.analysis.explain.network.opening import Opening
from presk.analysis.explain.network.shading import by_path
from presk.analysis.explain.record import as_figures
from presk.backends.cpu.arena import lives
from presk.core.evaluate import calls_around


def assert_figures_add_up(found):
    compilation, record = found.compilation, as_figures(found)
    network, table = compilation.diagram.network, record["table"]
    of_node = [table[node["figures"]] for node in record["nodes"]]
    whole = {"work": network.root.work, "held": compilation.memory.peak}
    if compilation.measurement:
        steps = (
            step for launch in compilation.measurement.profile.launches for step in launch.steps
        )
        whole["seconds"] = pytest.approx(sum(step.seconds for step in steps))
    assert {name: of_node[0][name] for name in whole} == whole
    for tile in of_node[0]["tiles"]:
        assert tile["detail"].startswith("100%") or not tile["number"], tile

    assert_colours_add_up(compilation.diagram)
    # The panel, the cards and the shading state the same numbers.
    assert [x["work"] for x in of_node] == [node.work for node in network.nodes]
    assert [x["held"] for x in of_node] == held_by_nodes(network, compilation.pipeline)
    # Only a loop's own copies, and a copy of an argument to the result, lie in no child.
    for box in network.boxes:
        for name in whole:
            rest = of_node[box.id][name] - sum(of_node[k][name] or 0 for k in box.children)
            has_own = box.kind != "call" and name != "work"
            assert rest >= -1e-12 if has_own else rest == pytest.approx(0), (box, name)

    lines = [line for file in record["lines"] for line in file]
    for name in whole:
        assert sum(table[line["own"]][name] or 0 for line in lines) == whole[name]
        assert all((x[name] or 0) <= of_node[0][name] for x in table)
        assert all((table[x["own"]][name] or 0) <= (table[x["figures"]][name] or 0) for x in lines)

    # Each buffer and step is found in its very call, and not merely in one around it.
    known = {(x.nest, x.calls) for x in network.operations}
    program = compilation.pipeline.host(network.dims)
    origins = [x.origin for x in lives(program)] + [x.step.origins[0] for x in compilation.steps]
    for origin in origins:
        assert not origin.site or (origin.site, calls_around(origin.caller)) in known, origin


def _painted(network, shading, rng):
    """The sum of all that the colours of a random opening stand for."""
    opened = frozenset({0, *(box.id for box in network.boxes if rng.random() < 0.7)})
    shown = Opening(0, opened, keys=True).shown(network)
    return sum(shading.painted(node.id, node.id in opened) or 0 for node in shown)


def assert_colours_add_up(diagram):
    network, rng = diagram.network, random.Random(0)
    shares = {box.path.replace("*", "0"): rng.random() for box in network.boxes * 2}
    wholes = [
        (by_path(network, shares, "", ""), sum(shares.values())),
        (diagram.shading("memory"), call_memory(diagram.pipeline, network.dims).peak),
        *((diagram.shading(x), getattr(network.root, x)) for x in ("params", "work", "bytes")),
    ]
    for shading, whole in wholes:
        for _ in range(3):
            assert _painted(network, shading, rng) == pytest.approx(whole)
        for box in network.boxes:
            inside = sum(shading.values.get(child, 0) for child in box.children)
            own = shading.own.get(box.id, 0)
            assert inside + own == pytest.approx(shading.values.get(box.id, 0))
        for stack, bars in shading.bars.items():
            assert sum(bars) == pytest.approx(shading.values[stack])
