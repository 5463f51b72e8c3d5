"""What fusion finds. That it changes no bit is tested on the random programs."""

from importlib.resources import files

import pytest

import presk
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.footprint import footprint
from presk.backends.cpu.native import kernels_of
from presk.backends.cpu.program import Product, launches
from presk.lowering.schedule.buffers import Home

EXAMPLES = files("presk") / "examples"

# Other names, grouped heads, odd sizes, and the scale on the queries.
GROUPED = """
dim N
dim S
type Asked = ℝ[n: N, group: 2, member: 3, at: S, c: 13]
type Known = ℝ[n: N, group: 2, at: S, c: 13]
fn mix(a : Asked, b : Known, c : Known) -> Asked =
  let likeness = ein[n, group, member, at, at2]((a / 3) * b)
  ein[n, group, member, at, c](softmax(axis at2, likeness{mask}) * c)
"""
MASK = ", where = causal_mask(at: S)"


def host(program, entry, wrt=None, **options):
    pipeline = program.compile(entry, backend="kernel", realize="f32", **options).pipeline
    return (pipeline.value_vjp(wrt) if wrt else pipeline).host()


def each_launch(program):
    return [launch for launch, _ in launches(program.body)]


def products(launch):
    return [step for step in launch.steps if isinstance(step.routine, Product)]


@pytest.mark.parametrize(("wrt", "count"), [(None, 2), ([0, 1, 2], 6)])
@pytest.mark.parametrize("mask", [MASK, ""])
def test_attention_is_one_launch_that_skips_what_is_masked(mask, wrt, count):
    (launch,) = each_launch(host(presk.loads(GROUPED.format(mask=mask)), "mix", wrt))
    assert [step.clip is not None for step in products(launch)] == [bool(mask)] * count


@pytest.mark.parametrize("realize", ["f32", "bf16"])
@pytest.mark.parametrize("model", ["gpt", "llama"])
def test_no_product_of_a_models_attention_computes_the_masked_half(model, realize):
    fn = presk.load(EXAMPLES / f"{model}.psk").compile("loss", backend="kernel", realize=realize)
    made = each_launch(fn.pipeline.value_vjp([0]).host())
    batched = [step for launch in made if len(launch.outer) > 1 for step in products(launch)]
    assert [step.clip is not None for step in batched] == [True] * 6


def test_attention_forward_needs_memory_linear_in_the_length():
    program = host(presk.loads(GROUPED.format(mask=MASK)), "mix")
    short, long = (footprint(program, {"N": 2, "S": s}, 2) for s in (10_000, 100_000))
    assert short.arena == long.arena == 0
    assert long.total < 10.1 * short.total


def test_a_normalisation_a_gated_layer_and_its_residual_are_one_launch():
    program = presk.loads("""
        dim R
        type Rows = ℝ[row: R, c: 21]
        fn block(x : Rows, gate : ℝ[21, 35], up : ℝ[21, 35], down : ℝ[35, 21]) -> Rows =
          let y = x / sqrt(mean(axis c, x^2) + 1e-5)
          let opening = y · gate
          x + (opening * sigmoid(opening) * (y · up)) · down
    """)
    (launch,) = each_launch(host(program, "block"))
    assert len(products(launch)) == 3
    assert {step.slots[0].buffer.home for step in launch.steps} == {Home.SCRATCH, Home.OUTPUT}
    assert len(each_launch(host(program, "block", merge=False))) == 9


def test_the_optimizer_updates_each_leaf_in_place_in_one_launch():
    program = presk.load(EXAMPLES / "gpt.psk", {"D": 16, "H": 2, "L": 2, "V": 7, "CTX": 4})
    text = [[1, 2, 3, 4]]
    update = program.trainer(objective="loss", data=(text, text), batch=1, backend="kernel").update
    made = update.pipeline.host(None, update.updates)
    writing = [
        {x.buffer for step in launch.steps for x in step.written if x.buffer.home is Home.INPUT}
        for launch in each_launch(made)
    ]
    assert [len(each) for each in writing if each] == [3] * len(program.init("GPT"))
    assert arena_of(made, {}).size <= 8 * 64  # Only the step's scalars.


def test_depth_changes_neither_the_kernels_nor_the_length_of_the_host_program():
    shallow, deep = (
        host(presk.load(EXAMPLES / "gpt.psk", {"L": depth}), "loss_grad") for depth in (2, 48)
    )
    assert kernels_of(shallow) == kernels_of(deep)
    assert len(each_launch(shallow)) == len(each_launch(deep))


def test_heads_and_slices_are_strides_so_only_the_residual_stream_is_copied():
    program = host(presk.load(EXAMPLES / "gpt.psk"), "loss_grad")
    copies = [
        step
        for launch in each_launch(program)
        for step in launch.steps
        if len(getattr(step.routine, "values", ())) == len(step.slots) - 1 == 1
        if step.routine.effect == "store"
    ]
    assert [step.origins[0].op for step in copies] == ["fold"]
