"""Plans in whole programs: what they change in the launches, and what is refused."""

import json
import random

import numpy as np
import pytest

import presk
from presk.backends.cpu.blocking import blocking
from presk.backends.cpu.layout.decisions import Layout, Split
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.plan_file import read_plan, write_plan
from presk.backends.cpu.program import Product, launches
from presk.core.ir import Core
from presk.lowering.graph.expressions import Compute
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import nests
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Kernel
from presk.running.call.nests import nests_of
from presk.running.call.options import make_options
from presk.running.invocation import invocation
from presk.types.formats import Format
from tests.backends.cpu.layout.plans import ATTENTION, DENSE, PRODUCTS, call_of, changed_leaves
from tests.support.bits import same_bits
from tests.support.models import (
    EXAMPLES,
    LINE_RUN,
    TINY_GPT,
    finished,
    random_params,
    write_program,
)
from tests.support.refusals import assert_fails, refused

SIZES = {"B": 8, "I": 8, "K": 64, "J": 16, "T": 32}


def planned(source, entry, layout, realize="f32", **options):
    plan = {"realization": realize, "layout": layout}
    return call_of(source, entry, SIZES | options.pop("dims", {}), plan=plan, **options)


def result_of(call):
    return call.pipeline.executable()(call.arguments(print), call.dims)


def launches_of(call):
    return [launch for launch, _ in launches(call.pipeline.host(call.dims).body)]


def assert_same_result(source, entry, layout, realize="f32", backend="native"):
    call = planned(source, entry, layout, realize, backend=backend)
    assert same_bits(result_of(call), result_of(planned(source, entry, {}, realize)))
    return launches_of(call)


def test_a_stated_product_leaves_its_merge_and_the_rest_stays_merged():
    layout = {"tile": [2, 8], "pack": True, "lanes": 4, "split": {"depth": 1, "workers": 2}}
    assert len(launches_of(planned(ATTENTION, "attend", {}))) == 1
    pack, product, rest = assert_same_result(ATTENTION, "attend", {"attend/scores": layout})
    (step,) = product.steps
    assert isinstance(step.routine, Loops) and step.slots[2].buffer is pack.steps[0].slots[0].buffer
    assert step.layout == Layout("tiled", (2, 8), "none", "IJ", 4, Split(1, 2), pack=True)
    cut = blocking(product, {"T": 32}, 4)
    assert (cut.threads, cut.blocks, cut.unit, step.row) == (2, 2, 2, 1)
    assert all(step.layout is None for step in rest.steps)


@pytest.mark.parametrize("passes", [2, 3])
def test_a_layout_that_merging_keeps_is_merged_and_clipped(passes):
    layout = {"attend/%4": {"blocks": [48, 256, 128]}, "attend/%5": {"passes": passes}}
    (launch,) = assert_same_result(ATTENTION, "attend", layout)
    keys = {step.layout.key for step in launch.steps if step.layout}
    assert keys == {"form=packed,blocks=48x256x128", f"lanes=1,passes={passes}"}
    products = [step for step in launch.steps if isinstance(step.routine, Product)]
    assert [step.clip is not None for step in products] == [True, True]


@pytest.mark.parametrize(("passes", "exponentials", "writes"), [(3, 2, 1), (2, 1, 2)])
def test_the_passes_of_a_softmax(passes, exponentials, writes):
    (launch,) = assert_same_result(PRODUCTS, "rows", {"rows/%1": {"passes": passes}})
    values = [x for step in launch.steps for x in step.routine.values if isinstance(x, Compute)]
    assert sum(value.op == "exp" for value in values) == exponentials
    assert sum(step.slots[0].buffer.home is Home.OUTPUT for step in launch.steps) == writes


@pytest.mark.parametrize(
    ("realize", "layout"),
    [
        ("f32", {"tile": [2, 8]}),
        ("f32", {"tile": [1, 4], "kblock": 32, "order": "KIJ", "lanes": 1}),
        ("f64", {"form": "row-wise"}),
        ("bf16", {"tile": [1, 4]}),
        ("bf16", {"form": "packed", "split": {"depth": 1, "workers": 4}}),
    ],
)
def test_an_epilogue_saves_the_launch_of_its_add(realize, layout):
    with_it = {"layer/%3": layout | {"epilogue": True}}
    assert len(launches_of(planned(DENSE, "layer", {"layer/%3": layout}, realize))) == 2
    assert len(assert_same_result(DENSE, "layer", with_it, realize)) == 1
    assert_same_result(DENSE, "layer", with_it, realize, "kernel")


def test_a_gradients_forward_pass_inherits_the_layout():
    made = assert_same_result(DENSE, "slope", {"bent/%2": {"form": "row-wise"}}, backend="kernel")
    planned = [step for launch in made for step in launch.steps if step.layout]
    assert [step.origins[0].site for step in planned] == ["bent.fwd/%2"]


def test_a_split_shares_the_stated_loop_of_any_nest():
    layout = {"rows/%1": {"split": {"depth": 0, "workers": 4}}}
    (launch,) = assert_same_result(PRODUCTS, "rows", layout)
    cut = blocking(launch, SIZES, 4)
    assert (cut.threads, cut.split, len(launch.outer)) == (4, 0, 1)
    assert all(isinstance(step.routine, Kernel) for step in launch.steps)


def test_the_default_tile_follows_each_calls_length():
    plan = {"realization": "f32", "layout": {"plain/%2": {"split": "none"}}}
    fn = presk.loads(PRODUCTS).compile("plain", backend="kernel", plan=plan)
    for columns, form in ((16, "tiled"), (12, "row-wise")):
        assert (fn(np.ones((2, 3)), np.ones((3, columns))) == 3).all()
        (launch,) = fn.pipeline.host({"I": 2, "K": 3, "J": columns}).body
        assert launch.steps[0].layout.form == form


@pytest.mark.parametrize(("depth", "columns"), [(0, 8), (3, 0)])
@pytest.mark.parametrize("backend", ["native", "kernel"])
def test_an_empty_product(depth, columns, backend):
    plan = {"realization": "f32", "layout": {"plain/%2": {"tile": [2, 4], "lanes": 1}}}
    fn = presk.loads(PRODUCTS).compile("plain", backend=backend, plan=plan)
    result = fn(np.ones((2, depth)), np.ones((depth, columns)))
    assert same_bits(result, np.zeros((2, columns), np.float32))


@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_a_models_gradient_under_a_random_plan(realize):
    checked = presk.load(EXAMPLES / "gpt.psk", consts=TINY_GPT).checked
    options = make_options(realize=realize, backend="kernel", mode="training")
    call = invocation(checked, "loss_grad", options, {"B": 2, "T": 8})
    args, rng = call.arguments(print), random.Random(realize)
    assert changed_leaves(call.pipeline, args, call.dims, rng, "kernel") == []


def test_training_under_a_plan_gives_the_same_weights(tmp_path):
    program = presk.load(write_program(tmp_path, LINE_RUN))

    def trained(layout):
        plan = {"realization": "f32", "layout": layout}
        return finished(program.trainer(backend="kernel", plan=plan))

    step = program.compile("adamw.step", backend="kernel").pipeline.final["adamw.step"]
    update = max(nest.root for nest in nests(Core({}), step, Realization()).values())
    layout = {
        "Line.apply/%3": {"tile": [2, 4], "lanes": 1},
        f"adamw.step/%{update}": {"split": "none"},
    }
    with refused("E7002", "Line.apply/%3", "J = 1"):
        trained(layout)
    layout["Line.apply/%3"] = {"form": "row-wise", "epilogue": True}
    assert trained(layout) == trained({})


@pytest.mark.filterwarnings("error")
def test_serving_under_a_plan_gives_the_same_tokens():
    program = presk.load(EXAMPLES / "serve_gpt.psk", consts=TINY_GPT)
    weights = random_params(program, "gpt.GPT")

    def served(layout):
        plan = {"realization": "f32", "layout": layout}
        return program.generate(weights, [1, 3, 2], 6, backend="kernel", plan=plan)

    call = invocation(program.checked, "continuation", make_options(), {"B": 1, "T": 3})
    products = {x.site: x.op for x in nests_of(call.pipeline, call.dims) if x.kind == "contraction"}
    assert set(products.values()) == {"dot", "ein"}
    layout = {site: {"lanes": 1} for site in products}
    assert served(layout) == served({})
    with refused("E7002", "condition 3"):
        served({site: {"tile": [2, 4]} for site, op in products.items() if op == "dot"})


def split(depth, workers=4):
    return {"split": {"depth": depth, "workers": workers}}


@pytest.mark.parametrize(
    ("site", "layout", "realize", "condition", "words"),
    [
        ("plain/%9", {}, "f32", 1, "no such binding"),
        ("layer/%2", {}, "f32", 1, "no such binding"),
        ("scaled/%4", {"split": "none"}, "f32", 1, "inside `scaled/%5`"),
        ("plain/%2", {"passes": 2}, "f32", 1, "no decision `passes`"),
        ("rows/%1", {"tile": [1, 8]}, "f32", 1, "no decision `tile`"),
        ("rows/%1", {"passes": 4}, "f32", 1, "3 passes or 2"),
        ("twice/%2", {"form": "tiled"}, "f32", 1, "so it is packed"),
        ("bent/%2", {"epilogue": True}, "f32", 1, "no `add`"),
        ("scaled/%3", {"epilogue": True}, "f32", 1, "fused"),
        ("plain/%2", {"tile": [3, 8]}, "f32", 3, "a tile is"),
        ("vector/%2", {"tile": [2, 8]}, "f32", 3, "I = 1"),
        ("plain/%2", {"kblock": 128}, "f32", 3, "K = 64"),
        ("plain/%2", {"kblock": 0}, "f32", 3, "32 or 128"),
        ("plain/%2", {"order": "KIJ"}, "f32", 3, "without a k-block"),
        ("plain/%2", {"form": "row-wise", "tile": [1, 8]}, "f32", 3, "has no tile"),
        ("plain/%2", {"blocks": [1, 1, 1]}, "f32", 3, "[96, 384, 192]"),
        ("plain/%2", {"lanes": 2}, "f32", 4, "1 or 4"),
        ("plain/%2", {"lanes": 4}, "bf16", 4, "is 1"),
        ("plain/%2", {"tile": [1, 1], "lanes": 4}, "f32", 4, "do not divide"),
        ("scores/%2", {"tile": [1, 8], "lanes": 4}, "f32", 4, "need `pack`"),
        ("rows/%1", {"lanes": 4}, "f32", 4, "only a tiled"),
        ("plain/%2", {"form": "packed", **split(0, 3)}, "f32", 5, "4 workers"),
        ("plain/%2", {"form": "row-wise"}, "bf16", 7, "row-wise"),
        ("plain/%2", {"kblock": 32, "order": "IKJ"}, "bf16", 7, "not last"),
        ("rows/%1", {"passes": 2}, "bf16", 7, "two passes"),
        ("plain/%2", split(2), "f32", 8, "perfect nest"),
        ("plain/%2", {"kblock": 32, "order": "KIJ", **split(0)}, "f32", 8, "over K"),
        ("plain/%2", {"tile": [1, 16], **split(1)}, "f32", 8, "fewer than two"),
        ("rows/%1", split(2), "f32", 8, "perfect nest"),
        ("plain/%2", {"pack": True}, "f32", 9, "NT"),
    ],
)
def test_an_ill_formed_layout_is_refused(site, layout, realize, condition, words):
    entry = site.partition("/")[0]
    source = PRODUCTS if f"fn {entry}" in PRODUCTS else DENSE
    backend = "native" if condition == 5 else "kernel"
    with refused("E7002", f"`{site}`", f"condition {condition}:", words):
        result_of(planned(source, entry, {site: layout}, realize, backend=backend))


def test_rewriting_is_refused_under_layouts():
    with refused("E7002", "`opt` renumbers", "plain/%2"):
        result_of(planned(PRODUCTS, "plain", {"plain/%2": {"lanes": 1}}, opt=True))


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"layout": {}}, "`realization`"),
        ({"realization": "f32", "layouts": {}}, "unknown field `layouts`"),
        ({"realization": "f32", "layout": {"f/%1": {"tiles": [1, 8]}}}, "`f/%1`"),
        ({"realization": "f32", "layout": {"f/%1": {"split": 2}}}, "`split`"),
        ({"realization": "f15"}, "f15"),
        ({"default": "f32"}, "pass it as `realize`"),
    ],
)
def test_a_malformed_plan_is_a_usage_error(plan, words):
    with refused(None, words):
        read_plan(plan)


def test_a_plan_is_read_as_it_was_written(tmp_path):
    realization = Realization(Format.F32, storage={"θ/%1": Format.BF16})
    plan = Plan(realization, {"θ/%1": Layout(tile=(2, 8), split=Split(1, 2))}, "machine.json")
    write_plan(plan, tmp_path / "p.json")
    assert read_plan(f"@{tmp_path / 'p.json'}") == plan
    (tmp_path / "r.json").write_text('{"default": "bf16"}')
    (tmp_path / "q.json").write_text('{"realization": "@r.json"}')
    assert read_plan(tmp_path / "q.json") == Plan(Realization(Format.BF16))


def test_the_commands_take_a_plan(cli, tmp_path):
    (tmp_path / "m.psk").write_text(DENSE)
    plan = {"realization": "f32", "layout": {"layer/%3": {"tile": [2, 8], "lanes": 4}}}
    (tmp_path / "p.json").write_text(json.dumps(plan))
    call, flag = ["m.psk", "--entry", "layer", "--dim", "B=4"], ["--plan", "@p.json"]
    run = ["run", *call, "--backend", "kernel"]
    assert cli(*run, *flag).stdout == cli(*run, "--realize", "f32").stdout != ""
    assert "fma a_1, b_1, sum_1_1" in cli("dump", *call, "--stage", "kernel", *flag).stdout
    listed = cli("dump", "m.psk", "--stage", "realize", *flag).stdout
    assert "layer/%3  dot  tile=2x8,lanes=4" in listed
    assert_fails(cli(*run, *flag, "--realize", "f64"), None, "--plan or --realize")
    for command in (["run", "--backend", "kernel"], ["memory"], ["dump", "--stage", "kernel"]):
        assert_fails(cli(*command, *call[:-1], "B=3", *flag), "E7002", "I = 3")
