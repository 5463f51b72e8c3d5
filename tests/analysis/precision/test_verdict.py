"""PyTorch and ONNX Runtime are the oracles: their sound runs pass, and a planted bug is placed."""

import numpy as np
import pytest
import torch
from torch import nn

import presk
import workbench as wb
from presk.api.verdict import recording, verdict
from tests.support.verdicts import BUGS, trial

DECODERS = ("GPT2LMHeadModel", "LlamaForCausalLM")


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        (DECODERS[0], ["autocast bf16", "f32", "f16"]),
        (DECODERS[1], ["autocast bf16", "autocast f16", "bf16"]),
        ("ViTModel", ["autocast bf16", "f32"]),
    ],
)
def test_a_sound_run_is_rounding(name, formats):
    for seed, format in enumerate(formats):
        (whole, alone), _ = trial(name, format, seed)
        assert (whole.answer, whole.layer, alone.answer) == ("rounding", None, "rounding"), format
        assert len(whole.checks) > 40 and len(alone.checks) == 1
        # A limit that nothing comes near would pass any bug.
        assert max(check.ratio for check in whole.checks) > 0.5 and alone.checks[0].ratio > 0.1


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_at_its_layer_and_nowhere_else(name, bug):
    for seed, format in enumerate(("autocast bf16", "f32"), 7):
        (whole, alone), faulty = trial(name, format, seed, bug)
        assert (whole.answer, whole.layer) == ("not rounding", faulty)
        assert {x.within for x in whole.checks if x.answer != "rounding"} == {faulty}
    assert (alone.answer, alone.layer) == ("not rounding", "")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        hidden = torch.relu_(self.up(self.norm(x)))
        return self.norm(x + self.down(hidden))


@pytest.fixture(scope="module")
def imported():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), Block(), Block(), Block()).eval()
    prog, θ = presk.from_torch(model, x := torch.randn(24, 8), check=False)
    assert "layers_from_2" in prog.source
    return model, prog.compile("forward", backend="kernel"), θ, x


def recorded(model, x):
    with torch.no_grad(), recording(model) as layers:
        return {"output": model(x), "layers": layers}


def test_the_least_wrong_epsilon_shows_in_f32_at_a_second_call(imported, monkeypatch):
    model, fn, θ, x = imported
    sound = verdict(fn, θ, x, **recorded(model, x), format=torch.float32)
    assert (sound.answer, sound.unused) == ("rounding", ("1",))
    assert {"3.norm", "3.norm#2", "4.up"} <= {check.module for check in sound.checks}
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())

    monkeypatch.setattr(model[3].norm, "eps", 1e-6)
    theirs = recorded(model, x)
    found = verdict(fn, θ, x, **theirs, format="f32")
    assert [x.module for x in found.checks if x.answer != "rounding"] == ["3.norm", "3.norm#2"]
    blocks = {f"layers_from_2[{k}]": theirs["layers"][str(k + 2)][0].numpy() for k in range(3)}
    by_hand = verdict(fn, θ, x, output=theirs["output"], layers=blocks, format="f32")
    assert by_hand.layer == "layers_from_2[1]"


def test_a_function_of_the_library_is_not_taken_for_a_module():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix, self.silu = nn.Linear(8, 8), nn.SiLU()

        def forward(self, x):
            return self.silu(self.mix(nn.functional.silu(x)))

    prog, θ = presk.from_torch(model := Gated(), x := torch.randn(9, 8), check=False)
    assert "nn.silu" in prog.source
    found = verdict(prog.compile("forward"), θ, x, **recorded(model, x), format="f32")
    assert (found.answer, found.unused) == ("rounding", ("silu",))


def test_the_format_decides(imported):
    model, fn, θ, x = imported
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        output = model(x).float()
    names = "autocast-bf16", "autocast-tf32", "half"
    answers = [verdict(fn, θ, x, output=output, format=name).answer for name in names]
    assert answers == ["rounding", "not rounding", "not rounding"]
    tensor_cores = fn.program.compile("forward", realize="autocast-tf32/a100", backend="kernel")
    output = tensor_cores(θ, x)
    answers = [verdict(fn, θ, x, output=output, format=name).answer for name in (names[1], "f32")]
    assert answers == ["rounding", "not rounding"]
    double = verdict(fn, θ, x, output=fn(θ, x) * (1 + 2**-52), format=np.float64)
    assert double.answer == "rounding"


def test_one_wrong_element_is_not_averaged_away():
    fn = presk.loads("fn f(x : ℝ[300, 300]) = tanh(x)").compile("f", backend="kernel")
    (x,) = fn.inputs().values()
    output = np.tanh(x.astype(np.float16))
    assert verdict(fn, x, output=output, format="f16").answer == "rounding"
    output[7, 7] += 0.05
    assert verdict(fn, x, output=output, format="f16").answer == "not rounding"


def test_one_number_gives_no_false_alarms():
    fn = presk.loads("fn f(x : ℝ[64], w : ℝ[64]) = sum(tanh(x) * w)").compile("f", backend="kernel")
    for seed in range(40):
        x, w = (torch.tensor(each) for each in fn.inputs(seed).values())
        output = (torch.tanh(x.bfloat16()) * w.bfloat16()).sum()
        assert verdict(fn, x, w, output=output, format="bf16").answer == "rounding"


def test_an_overflow_is_told_from_a_nan(imported):
    model, fn, θ, x = imported
    large = {name: x.half() for name, x in model.state_dict().items()}
    large["0.weight"] *= 8
    x = 3e4 * x.clamp(-2, 2)
    with torch.no_grad(), recording(model) as layers:
        output = torch.func.functional_call(model, large, x.half())
    scaled = θ | {"layers_0.weight": 8 * θ["layers_0.weight"]}
    found = wb.verdict(fn, scaled, x, output=output, layers=layers, format="f16")
    assert (found.answer, found.layer) == ("overflow", "0") and "beyond the range" in found.caption
    found.figure()
    assert verdict(fn, scaled, x, output=output, format="bf16").answer == "not rounding"


@pytest.mark.filterwarnings("ignore")
def test_onnx_runtime(imported, tmp_path):
    import onnxruntime

    model, _, _, x = imported
    torch.onnx.export(model, (x,), path := tmp_path / "model.onnx", dynamo=False)
    prog, θ = presk.from_onnx(path, check=False)
    session, fn = onnxruntime.InferenceSession(path), prog.compile("forward", backend="kernel")
    output = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert verdict(fn, θ, x, output=output, format="f32").answer == "rounding"
    assert verdict(fn, θ, x * (1 + 1e-4), output=output, format="f32").answer == "not rounding"


def test_the_view_names_the_code_that_computed_an_input(imported, monkeypatch):
    model, fn, θ, x = imported
    monkeypatch.setattr(torch, "relu_", lambda x: nn.functional.leaky_relu(x, 0.01))
    view = wb.verdict(fn, θ, x, **recorded(model, x), format="f32")
    assert view.title == "Verdict: not rounding in 2"
    assert view.caption.startswith("The input of `2.down` is off") and "in `2`." in view.caption
    assert list(view.df.query("answer != 'rounding'")["module"]) == ["2.down", "3.down", "4.down"]
    assert "the input of 2.down" in [text.get_text() for text in view.figure().axes[0].texts]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": np.zeros((16, 24))}, r"shapes \[24, 16\], and `output` has \[16, 24\]"),
        ({"output": "logits"}, "must hold a tensor of reals"),
        ({"layers": [np.zeros(3)]}, "must map"),
        ({"layers": {"blocks.9": np.zeros((24, 16))}}, "none of `layers`"),
        ({"format": "bf61"}, "unknown realization"),
        ({"format": {"default": "f32", "paths": {"nowhere": "f16"}}}, "no call of this entry"),
        ({"format": "int8"}, "has scales"),
        ({"format": "autocast-fp8"}, "has scales"),
        ({"format": {"default": "f32", "params": {"layers_0.bias": "f16"}}}, "no `params`"),
    ],
)
def test_refusals(imported, change, message):
    _, fn, θ, x = imported
    with pytest.raises(presk.PreskError, match=message):
        verdict(fn, θ, x, **{"output": np.zeros((24, 16)), "format": "f32"} | change)
