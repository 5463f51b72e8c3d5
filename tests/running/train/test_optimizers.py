"""Twenty steps of each optimizer against PyTorch, and optimizers that users write."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import presk
from presk.backends.cpu.program import launches
from tests.running.train.optimized import (
    ADAGRAD,
    BUFFERS,
    CLIP,
    EMA,
    FIELDS,
    MODEL,
    samples,
    settings,
    write_run,
)
from tests.running.train.runs import files
from tests.support.models import finished
from tests.support.refusals import refused

STEPS = 20


@pytest.fixture(scope="module")
def prog():
    return presk.loads(MODEL + ADAGRAD)


def trainer(prog, steps=STEPS, **keywords):
    usual = {"objective": "loss", "data": samples(), "batch": 8, "backend": "kernel"}
    return prog.trainer(steps, **usual | keywords)


class Lion:
    """As its paper has it, in NumPy. PyTorch has none."""

    def __init__(self, tensors, lr, betas=(0.9, 0.99), weight_decay=0):
        self.param_groups = [{"params": tensors, "lr": lr}]
        self.betas, self.decay, self.means = betas, weight_decay, [0] * len(tensors)

    def step(self):
        [group], (first, second) = self.param_groups, self.betas
        for k, tensor in enumerate(group["params"]):
            x, g = tensor.detach().numpy(), tensor.grad.numpy()
            x -= group["lr"] * (np.sign(first * self.means[k] + (1 - first) * g) + self.decay * x)
            self.means[k] = second * self.means[k] + (1 - second) * g


def oracle(kind, x, fields):
    fields = dict(fields)
    match kind:
        case "muon" if x.ndim > 1:
            del fields["betas"]
            return torch.optim.Muon([x], adjust_lr_fn="match_rms_adamw", **fields)
        case "adamw" | "muon":
            fields.pop("momentum", None)
            return torch.optim.AdamW([x], **fields)
        case "adafactor":
            fields |= {"beta2_decay": -fields.pop("decay"), "eps": (1e-7, fields.pop("eps2"))}
            return torch.optim.Adafactor([x], **fields)
        case "adagrad":
            start = fields.pop("start")
            return torch.optim.Adagrad(
                [x], initial_accumulator_value=start, lr_decay=0.05, **fields
            )
    return {"sgd": torch.optim.SGD, "lion": Lion}[kind]([x], **fields)


def torch_loss(p, x, y):
    running = (p[path][0] for path in BUFFERS)
    h = functional.batch_norm(x @ p["first"][0], *running, *p["norm.weight"], *p["norm.bias"], True)
    for up, down, bias in zip(p["layers.up"], p["layers.down"], p["layers.bias"], strict=True):
        h = h + torch.tanh(h @ up) @ down + bias
    return ((h @ p["pairs"][0].reshape(2, 4).T + p["shift"][0] - y) ** 2).mean()


@pytest.mark.parametrize("kind", FIELDS)
def test_twenty_steps_agree_with_pytorch(prog, kind, monkeypatch):
    # PyTorch's Muon would orthogonalise in bfloat16.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    given = settings(kind)
    t = trainer(prog, **given)
    start = t.params
    if kind == "muon":
        start["pairs"] = start["pairs"].reshape(2, 4)
    # PyTorch has a tensor for each layer of a stack.
    p = {
        path: [torch.tensor(x) for x in (leaf if path.startswith("layers") else [leaf])]
        for path, leaf in start.items()
    }
    trained = [(path, x.requires_grad_()) for path in p if path not in BUFFERS for x in p[path]]
    optimizers = []
    for path, x in trained:
        own, fields = kind, FIELDS[kind] | ({"lr": 0.015} if path.endswith("down") else {})
        if path == "norm.bias":
            shared = {name: fields[name] for name in ("lr", "weight_decay") if name in fields}
            fields = shared | given["groups"][path]
            own = fields.pop("kind")
        optimizers.append((oracle(own, x, fields), fields["lr"]))

    def weights():
        every = {path: torch.stack(p[path]).detach().numpy() for path in p}
        return {path: every[path].reshape(x.shape) for path, x in t.params.items()}

    averaged = weights()
    for step, record in enumerate(t, 1):
        decayed = (1 + math.cos(math.pi * max(step - 2, 0) / (STEPS - 2))) / 2
        share = min(step / 2, 1) * (0.1 + 0.9 * decayed)
        loss = torch_loss(p, *map(torch.tensor, t.inputs(step)["batch"]))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_([x for _, x in trained], CLIP)
        expected = {"loss": loss.item(), "grad_norm": norm.item(), "lr": FIELDS[kind]["lr"] * share}
        assert {key: record[key] for key in expected} == pytest.approx(expected, rel=1e-9)
        for (optimizer, lr), (_, x) in zip(optimizers, trained, strict=True):
            optimizer.param_groups[0]["lr"] = lr * share
            optimizer.step()
            x.grad = None
        averaged = {path: EMA * averaged[path] + (1 - EMA) * x for path, x in weights().items()}

    assert (
        t.step == STEPS
        and min(x["grad_norm"] for x in t.log) < max(x["grad_norm"] for x in t.log) > CLIP
    )
    for found, wanted in ((t.params, weights()), (t.ema, averaged)):
        for path, leaf in found.items():
            # Dividing by √v + ε magnifies the rounding of a gradient near 0.
            np.testing.assert_allclose(leaf, wanted[path], rtol=0, atol=1e-9, err_msg=path)


# The gradient of each weight is its own value, so an optimizer's formula is easy to follow.
BOWL = """
dim B
module Row { param w : ℝ[2] init = ones }
module Bowl {
  param u : ℝ[2, 3] init = normal(std = 1.0)
  param c : ℝ init = constant(2)
  use rows : stack{2}(Row)
}
fn loss(θ : params Bowl, x : ℝ[batch: B]) -> ℝ = sum(θ * θ) / 2 + 0 * mean(x)
fn halving(t : ℝ) -> ℝ = 0.5 ^ t
"""


def bowl(own="", steps=4, **keywords):
    usual = {"objective": "loss", "data": np.zeros(2), "batch": 2, "backend": "kernel"}
    return presk.loads(BOWL + own).trainer(steps, **usual | keywords)


def assert_scaled(t, factors):
    """By path, or one for all."""
    start = t.params
    list(t)
    for path, leaf in t.params.items():
        factor = factors[path] if isinstance(factors, dict) else factors
        np.testing.assert_allclose(leaf, start[path] * factor, rtol=1e-13, err_msg=path)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant(warmup = 4)", [0.25, 0.5, 0.75, 1, 1, 1]),
        ("linear(warmup = 2, floor = 0.2)", [0.5, 1, 0.8, 0.6, 0.4, 0.2]),
        ("cosine(floor = 0.5, warmup = 3)", [1 / 3, 2 / 3, 1, 0.875, 0.625, 0.5]),
        ("step(every = 2)", [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ("step(every = 1, factor = 0.5, floor = 0.1)", [1, 0.5, 0.25, 0.125, 0.1, 0.1]),
        ("halving", [2.0**-t for t in range(1, 7)]),
        (lambda t: 1 / t, [1 / t for t in range(1, 7)]),
    ],
)
def test_a_schedule_gives_each_step_its_share_of_the_rate(schedule, shares):
    t = bowl(steps=6, optimizer={"kind": "sgd", "lr": 0.3, "schedule": schedule})
    rates = 0.3 * np.array(shares)
    assert_scaled(t, np.prod(1 - rates))
    assert [record["lr"] for record in t.log] == pytest.approx(rates, rel=1e-14)
    if "(" in str(schedule):
        folded = bowl(steps=6, optimizer={"lr": 0.3, "schedule": schedule}, adamw="folded64")
        assert [record["lr"] for record in folded] == pytest.approx(rates, rel=1e-14)


def test_groups_apply_in_their_order_and_another_kind_keeps_only_the_shared_fields():
    groups = {
        "*": {"kind": "sgd"},
        "[uc]": {"lr": 0.2, "schedule": "halving"},
        "c": {"lr": 0.4, "weight_decay": 0},
    }
    t = bowl(steps=1, optimizer={"lr": 0.1, "weight_decay": 0.5, "eps": 9}, groups=groups)
    assert_scaled(t, {"u": 1 - 0.1 * 1.5, "c": 1 - 0.2, "rows.w": 1 - 0.1 * 1.5})
    assert t.log[0]["lr"] == 0.1


def test_an_optimizer_may_come_from_another_program_and_keep_nothing():
    cell = presk.loads("""
      fn loss(x : ℝ[...]) -> ℝ[...] = 2 * x
      fn twice_init(θ : ℝ[...]) = ()
      fn twice_step(θ : ℝ[...], s : (), g : ℝ[...], lr : ℝ) = (θ - lr * loss(g), s)
    """)
    t = bowl(optimizer={"kind": cell, "lr": 0.1})
    assert_scaled(t, 0.8**4)
    assert not t.state.kept


@pytest.mark.parametrize("backend", ["kernel", "interp", "native"])
def test_an_update_in_place_reads_the_old_values(backend):
    """The state is the last two gradients, which it only passes on."""
    own = """
      fn late_init(θ : ℝ[...]) = (θ, -θ)
      fn late_step(θ : ℝ[...], s : (ℝ[...], ℝ[...]), g : ℝ[...], lr : ℝ = 0.25) =
        let (newer, older) = s
        (θ - lr * older, (g, newer))
    """
    assert_scaled(bowl(own, optimizer={"kind": "late"}, backend=backend), 1 - 0.25 * 2.25)


def test_an_optimizer_of_one_tensor_sees_each_layer_of_a_stack_alone():
    own = """
      fn unit_init(θ : ℝ[...]) -> ℝ = real(0)
      fn unit_step(θ : ℝ[...], far : ℝ, g : ℝ[...], t : nat, lr : ℝ, power : nat = 2) =
        let size = sqrt(sum(g * g))
        (θ - lr * real(t * power) * g / size, far + size)
    """
    t = bowl(own, steps=2, optimizer={"kind": "unit", "lr": 0.1, "power": 1})
    sizes = {"u": np.linalg.norm(t.params["u"]), "c": 2, "rows.w": math.sqrt(2)}
    assert_scaled(t, {path: 1 - 0.3 / size for path, size in sizes.items()})
    np.testing.assert_allclose(t.state.kept["state:rows.w"], [2 * math.sqrt(2) - 0.1] * 2)


def test_an_optimizer_of_the_whole_tree_sees_zeros_for_frozen_leaves(tmp_path):
    own = """
      fn whole_init(θ : params Bowl) = (θ, real(0))
      fn whole_step(θ : params Bowl, s : (params Bowl, ℝ), g : params Bowl, lr : ℝ = 0.1) =
        let (first, far) = s
        (θ - lr * first / sqrt(sum(g * g)), (first, far + 1))
    """
    given = {"optimizer": {"kind": "whole"}, "train": ["c", "rows.*"], "steps": 2}
    first = 1 - 0.1 / math.sqrt(8)
    second = first - 0.1 / (first * math.sqrt(8))
    assert_scaled(whole := bowl(own, **given), {"u": 1, "c": second, "rows.w": second})
    next(part := bowl(own, **given))
    part.save(tmp_path / "part")
    assert finished(bowl(own, resume=tmp_path / "part.psk.s", **given))[0] == finished(whole)[0]


INIT = "fn mine_init(θ : ℝ[...]) = θ\n"


def step_with(further="lr : ℝ = 1", result="(θ, s)", ty="ℝ[...]", state=None):
    return f"fn mine_step(θ : {ty}, s : {state or ty}, g : {ty}, {further}) = {result}\n"


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (step_with(), "lacks the function `mine_init`"),
        (INIT + step_with("lr : f64 = 1.0"), "declare `lr : ℝ`"),
        (INIT + step_with("lr : ℝ"), "no default for `lr`"),
        (INIT + step_with("lr : ℝ = 1, k : key"), "no `key` to give for `k`"),
        (INIT + step_with("lr : ℝ = 1, ema : ℝ = 0"), "`ema` is the trainer's own"),
        (INIT + step_with(result="θ"), "it returns"),
        (INIT + step_with(state="(ℝ[...], ℝ[...])"), "gives the state `ℝ[...]`"),
        (INIT + step_with(state="bool[...]"), "more than real tensors"),
        (INIT + step_with(ty="ℝ[2, 3]"), "`c` is `ℝ[]`"),
        ("fn mine_init(θ : params Row) = θ\n" + step_with(ty="params Row"), "has `params Bowl`"),
    ],
)
def test_functions_that_are_no_optimizer_are_refused(own, words):
    with pytest.raises(presk.PreskError) as caught:
        bowl(own, optimizer={"kind": "mine"})
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"optimizer": {"kind": "loin"}}, "did you mean `lion`"),
        ({"optimizer": {"kind": 3}}, "`kind` is a name"),
        ({"optimizer": {"kind": "sgd", "betas": (0.9, 0.9)}}, "field of the optimizer `sgd`"),
        ({"optimizer": {"kind": "sgd", "momentum": 1.5}}, "below 1"),
        ({"optimizer": {"kind": "adafactor", "d": -1}}, "`d` must be at least 0"),
        ({"optimizer": {"kind": "lion"}, "adamw": "folded32"}, "does not go with"),
        ({"optimizer": {"schedule": "cosine(floor = 2)"}}, "at most 1"),
        ({"optimizer": {"schedule": "step(factor = 0.5)"}}, "`schedule` is"),
        ({"optimizer": {"schedule": "loss"}}, "cannot be a schedule"),
        ({"optimizer": {"schedule": lambda t: 2 - t}}, "step 3: the schedule gives -1"),
        ({"groups": {"rows": {"lr": 1}}}, "did you mean `rows.*`"),
        ({"groups": {"u": {"lr": 1}}, "train": "c"}, "matches no parameter that is trained"),
        ({"groups": {"u": {"momentum": 0.5}}}, "no field `momentum`, which `u` sets"),
        ({"groups": {"u": {"grad_clip": 1}}}, "the whole gradient"),
        ({"groups": {"u": 0.1}}, "dicts of fields"),
        ({"ema": 1}, "below 1"),
        ({"ema": 0.999, "optimizer": {"kind": "sgd"}, "realize": "bf16"}, "keep `sgd.step` in f32"),
    ],
)
def test_settings_that_do_not_fit_are_refused(given, words):
    with pytest.raises(presk.PreskError) as caught:
        list(bowl(**given))
    assert words in str(caught.value)


def test_a_state_resumes_no_other_optimizer(tmp_path):
    given = {"optimizer": {"kind": "lion"}, "groups": {"u": {"lr": 0.1}}, "ema": 0.5}
    bowl(**given).save(tmp_path / "lion")
    changes = {"optimizer": {"kind": "sgd"}}, {"groups": {"u": {"lr": 0.2}}}, {"ema": 0.6}
    for change in changes:
        with refused("E9005", "run digest"):
            bowl(resume=tmp_path / "lion.psk.s", **given | change)


def test_a_running_mean_is_not_rounded_to_the_activations_type():
    prog = presk.loads("""
      dim B
      module M {
        param w : ℝ
        buffer seen : ℝ[2] init = ones
        buffer unused : ℝ[2] init = ones
        fn apply(x : ℝ[batch: B, 2]) -> ℝ =
          update seen = seen + 0.001 * (mean(axis batch, x) - seen)
          mean(x) * w
      }
    """)
    given = {"objective": "M.apply", "data": np.full((2, 2), 2.0), "batch": 2, "backend": "kernel"}
    for replicas in (1, 2):
        fields = {"kind": "sgd", "weight_decay": 1}
        list(t := prog.trainer(3, realize="mixed", replicas=replicas, optimizer=fields, **given))
        np.testing.assert_allclose(t.params["seen"], 2 - 0.999**3, rtol=1e-6)
        assert t.params["unused"].tolist() == [1, 1]


def test_the_blocks_and_the_flags_say_what_python_does(cli, tmp_path):
    prog, flags = presk.load(write_run(tmp_path)), ["--backend", "kernel", "--updates", 2]
    assert 'group("shift", kind = lion)' in cli("check", "net.psk", "--summary").stdout
    fields = {"lr": 0.02, "weight_decay": 0.1, "grad_clip": 0.7, "kind": "muon"}
    groups = {
        "first": {"kind": "adafactor", "lr": 0.1},
        "norm.*": {"kind": "adamw", "betas": (0.8, 0.9), "schedule": "sawtooth"},
        "layers.bias": {"kind": "sgd", "momentum": 0.5},
        "shift": {"kind": "lion"},
        "pairs": {"kind": "adagrad", "start": 0.2},
    }
    fields["schedule"] = "step(every = 2, factor = 0.5, warmup = 2)"
    t = prog.trainer(optimizer=fields, groups=groups, ema=0.9, backend="kernel")
    next(t), next(t), t.save("python/final")
    assert cli("train", "net.psk", *flags, "--ckpt", "block").exit_code == 0
    assert files("block") == files("python") and len(files("block")) == 3
    averaged = prog.read_params("Net", "block/final.ema.psk.d")
    assert all(averaged[path].tobytes() == x.tobytes() for path, x in t.ema.items())

    words = ["--set", "kind=sgd", "--group", "*.up:kind=lion", "--group", "*.up:lr=0.5"]
    assert cli("train", "net.psk", *flags, *words, "--ema", 0.5, "--ckpt", "block").exit_code == 0
    groups = {"*.up": {"kind": "lion", "lr": 0.5}}
    t = prog.trainer(optimizer={"kind": "sgd"}, groups=groups, ema=0.5, backend="kernel")
    next(t), next(t), t.save("again/final")
    assert files("block") == files("again") and files("block/earlier-1") == files("python")


@pytest.mark.parametrize("kind", ["lion", "muon"])
def test_the_entries_of_any_optimizer_take_the_trainers_step(kind):
    blocks = f"optimizer {kind} {{ lr = 0.1 }}\n"
    blocks += f"training run {{\n model = Bowl\n objective = loss\n optimizer = {kind}\n}}"
    prog, t = presk.loads(BOWL + blocks), bowl(blocks, steps=1)
    init, rate, step = (
        prog.compile(f"{kind}.{x}", {"B": 1}, backend="kernel") for x in ("init", "lr", "step")
    )
    moved, _ = step(t.params, init(t.params), t.params, 1, 1)
    assert next(t)["lr"] == rate(1, 1) == 0.1
    assert {path: x.tobytes() for path, x in moved.items()} == {
        path: x.tobytes() for path, x in t.params.items()
    }


def test_memory_counts_the_state_and_the_exports_follow_or_refuse(cli, tmp_path):
    write_run(tmp_path)
    step = cli("memory", "net.psk", "--step", "--dim", "B=8", "--json").stdout
    counted = json.loads(step)["store"]["held"]
    kept = presk.load("net.psk").trainer(backend="kernel").state.kept
    for name, prefix in (("moments", "state"), ("averages", "ema")):
        assert counted[name] == sum(x.nbytes for key, x in kept.items() if key.startswith(prefix))

    step = cli("memory", "net.psk", "--step", "--dim", "B=8", "--json", "--group", "*:kind=adamw")
    held = json.loads(step.stdout)["store"]["held"]
    assert held["moments"] == 2 * (held["parameters"] - 2 * 4 * 8)

    result = cli("export", "net.psk", "--target", "pytorch", "--train", "-o", "out")
    assert "E8001" in result.stderr and "`muon`" in result.stderr and not Path("out").exists()
    with pytest.raises(presk.PreskError, match="schedule in Python"):
        presk.load("net.psk").export("out", train=True, optimizer={"schedule": lambda t: 1})


@pytest.mark.parametrize(("realize", "error"), [("f32", 5e-3), ("bf16", 1e-2)])
def test_muon_keeps_singular_values_of_every_size_apart(realize, error):
    """Its steps run on x xᵀ, whose condition number is the square of the gradient's."""
    prog = presk.loads("""
      module M {
        param w : ℝ[a: 48, b: 32]
        fn apply(g : ℝ[batch: 1, a: 48, b: 32]) -> ℝ = sum(g * w)
      }
    """)
    u, _, v = np.linalg.svd(np.random.default_rng(0).normal(size=(48, 32)), full_matrices=False)
    g = (
        torch.tensor(u * np.logspace(0, -7, 32) @ v)
        .to(getattr(torch, {"f32": "float32"}.get(realize, "bfloat16")))
        .double()
        .numpy()
    )
    fields = {"kind": "muon", "lr": 1, "momentum": 0, "betas": (0, 0)}
    given = {"objective": "M.apply", "data": g[None], "backend": "kernel", "realize": realize}
    next(t := prog.trainer(1, optimizer=fields, **given))
    u, sizes, v = np.linalg.svd(g / np.linalg.norm(g), full_matrices=False)
    for _ in range(5):
        sizes = 3.4445 * sizes - 4.775 * sizes**3 + 2.0315 * sizes**5
    assert np.linalg.norm(t.params["w"] / (0.2 * math.sqrt(48)) + u * sizes @ v, 2) < error


def test_a_program_that_went_to_another_process_keeps_its_kinds_fields():
    prog = pickle.loads(pickle.dumps(presk.loads(BOWL + "optimizer lion { betas = (0.5, 0.6) }")))
    given = {"optimizer": {"kind": "lion"}, "groups": {"u": {"kind": "lion"}}}
    assert "betas (0.5, 0.6)" in trainer(prog, data=np.zeros(8), **given).description


@pytest.mark.parametrize("kind", ["sgd", "lion", "adamw"])
def test_an_elementwise_update_passes_once_over_each_leaf(kind):
    t = bowl(optimizer={"kind": kind}, train="u")
    program = t.update.pipeline.host(t.plan.dims, t.update.updates)
    steps = (step for launch, _ in launches(program.body) for step in launch.steps)
    assert sum(math.prod(step.extents) == 6 for step in steps) == 1
