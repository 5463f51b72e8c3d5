"""The examples that convolve, scan and differentiate, against models written in PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file, save_file

import presk
from benchmarks.resnet import ResNet18, random_resnet
from presk.backends.cpu.footprint import footprint
from presk.running.call.options import make_options
from presk.running.pipeline import Pipeline
from presk.running.serve.engine import Engine
from presk.types import leaves
from tests.support.models import EXAMPLES, random_params

MAP = EXAMPLES / "resnet.map.json"
# Of the largest element. Sums in f64 differ by their order, and by far less than this.
TIGHT = 1e-11


def gap(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def tensors(params):
    return {path: torch.tensor(x, requires_grad=True) for path, x in params.items()}


def test_resnet_has_the_logits_of_the_published_model():
    try:
        path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("needs the Hugging Face Hub, or its cached timm/resnet18.a1_in1k")
    model = ResNet18().eval()
    model.load_state_dict(load_file(path))
    assert sum(x.numel() for x in model.parameters()) == 11_689_512
    program = presk.load(EXAMPLES / "resnet.psk")
    with pytest.warns(UserWarning, match="num_batches_tracked"):
        params = program.read_params("ResNet", path, names=MAP)
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 192), np.float32)
    with torch.no_grad():
        expected = model(torch.tensor(images))
    assert gap(program.compile("logits", realize="f32")(params, images), expected) < 1e-4


@pytest.mark.filterwarnings("ignore:.*num_batches_tracked")
def test_the_gradient_of_resnet(tmp_path):
    """The map turns PyTorch's gradients into a tree, as it does the weights."""
    model, rng = random_resnet(width=3, classes=5).double(), np.random.default_rng(0)
    images, labels = rng.standard_normal((2, 3, 64, 32)), np.array([4, 1])
    F.cross_entropy(model(torch.tensor(images)), torch.tensor(labels)).backward()
    slopes = {key: torch.zeros_like(x) for key, x in model.state_dict().items()}
    slopes |= {key: x.grad for key, x in model.named_parameters()}
    text = (EXAMPLES / "resnet.psk").read_text("utf-8")
    text += "fn slopes(θ : params ResNet, x : Images, y : idx[5][batch: B]) ="
    program = presk.loads(text + " grad(λ p. loss(p, (x, y)))(θ)", {"W": 3, "CLASSES": 5})

    def tree(state):
        save_file(state, tmp_path / "model.safetensors")
        return program.read_params("ResNet", tmp_path / "model.safetensors", names=MAP)

    found = program.compile("slopes")(tree(model.state_dict()), images, labels)
    for path, expected in tree(slopes).items():
        if path.endswith(("centre", "variance")):
            assert not found[path].any()
        else:
            assert gap(found[path], expected) < TIGHT, path


def test_the_gradient_of_the_gru():
    program = presk.load(EXAMPLES / "gru.psk", {"V": 7, "D": 4, "N": 5})
    params = random_params(program, "Speller")
    text, later = np.random.default_rng(0).integers(7, size=(2, 3, 9))
    own, cell = tensors(params), torch.nn.GRU(4, 5, batch_first=True).double()
    weights = {"weight_ih_l0": own["gru.input"].T, "weight_hh_l0": own["gru.recurrent"].T}
    weights |= {"bias_ih_l0": own["gru.input_bias"], "bias_hh_l0": own["gru.state_bias"]}
    arguments = own["tokens"][torch.tensor(text)], own["start"].expand(1, 3, 5)
    states, _ = torch.func.functional_call(cell, weights, arguments)
    F.cross_entropy((states @ own["out"]).mT, torch.tensor(later)).backward()
    found = program.compile("loss_grad")(params, (text, later))
    assert max(gap(found[path], own[path].grad) for path in own) < TIGHT


def test_the_memory_of_a_scan_is_linear_in_its_length():
    checked = presk.load(EXAMPLES / "gru.psk").checked
    host = Pipeline(checked.core, checked.entry("loss_grad"), make_options(threads=1)).host()
    a, b, c = (footprint(host, {"B": 16, "T": n}, 1).arena for n in (1000, 10_000, 100_000))
    assert (c - b) / (b - a) == pytest.approx(10, rel=0.01)


def test_the_gradient_of_the_equations_loss():
    program = presk.load(EXAMPLES / "oscillator.psk", {"N": 6})
    params, times = random_params(program, "Motion"), np.linspace(0, 2, 11)
    own, t = tensors(params), torch.tensor(times, requires_grad=True)
    first = torch.tanh(torch.outer(t, own["rates"]) + own["phases"])
    u = 1 + torch.tanh(2 * t) ** 2 * (
        torch.tanh(first @ own["mixing"] + own["offset"]) @ own["out"]
    )
    (speed,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    (acceleration,) = torch.autograd.grad(speed.sum(), t, create_graph=True)
    (acceleration + speed + 16 * u).square().mean().backward()
    found = program.compile("loss_grad")(params, times)
    assert max(gap(found[path], own[path].grad) for path in own) < TIGHT


def test_training_solves_the_equation():
    program, times = presk.load(EXAMPLES / "oscillator.psk"), np.linspace(0, 2, 64)
    optimizer = {"lr": 1e-2, "schedule": "cosine(warmup = 50)"}
    trainer = program.trainer(2000, objective="loss", data=times, batch=64, optimizer=optimizer)
    for _ in trainer:
        pass
    between, turning = np.linspace(0, 2, 101), np.sqrt(16 - 0.25)
    wave = np.cos(turning * between) + 0.5 / turning * np.sin(turning * between)
    found = program.compile("Motion.apply", backend="kernel")(trainer.params, between)
    assert gap(found, np.exp(-0.5 * between) * wave) < 0.01


@pytest.fixture(scope="module")
def alibi():
    text = (EXAMPLES / "alibi.psk").read_text("utf-8")
    text += "fn newest(θ : params Decoder, text : Text) = Decoder.apply(θ, text)[seq: -1]"
    program = presk.loads(text, {"V": 13, "D": 16, "H": 4, "L": 2, "WINDOW": 5})
    return (
        program,
        random_params(program, "Decoder"),
        np.random.default_rng(0).integers(13, size=(1, 20)),
    )


def test_alibi_has_the_logits_of_masked_attention(alibi):
    program, params, text = alibi
    own, ages = tensors(params), torch.arange(20)[:, None] - torch.arange(20)
    slopes = torch.tensor([1 / 4, 1 / 16, 1 / 64, 1 / 256], dtype=torch.float64)
    bias = (-slopes[:, None, None] * ages).masked_fill((ages < 0) | (ages >= 5), -torch.inf)

    def norm(x):
        return F.rms_norm(x, (16,), eps=1e-5)

    x = own["tokens"][torch.tensor(text[0])]
    for k in range(2):
        heads = (norm(x) @ own[f"layers.attn.{n}"][k].mT for n in ("queries", "keys", "values"))
        read = F.scaled_dot_product_attention(*heads, attn_mask=bias)
        x = x + read.transpose(0, 1).flatten(1) @ own["layers.attn.out"][k].flatten(1).T
        x = x + F.gelu(norm(x) @ own["layers.expand"][k]) @ own["layers.contract"][k]
    found = program.compile("Decoder.apply", backend="kernel")(params, text)[0]
    assert gap(found, (norm(x) @ own["tokens"].T).detach()) < TIGHT


def test_alibi_keeps_its_cache_and_the_bits_of_the_whole_pass(alibi):
    program, params, text = alibi
    checked, options = program.checked, make_options(realize="f32")
    engine = Engine(Pipeline(checked.core, checked.entry("newest"), options), 1, "T", cache=True)
    assert engine.cached
    weights = engine.load(params[leaf.path] for leaf in leaves(checked.tree("Decoder")))
    session = engine.session({"B": 1, "T": 20})
    whole = program.compile("newest", realize="f32", backend="kernel")
    for length in range(3, 21):
        found = session([weights, text[:, :length]])
        assert found.tobytes() == whole(params, text[:, :length]).tobytes()


@pytest.mark.filterwarnings("error:no cache")
def test_alibi_is_served_from_the_cache(alibi):
    program, params, _ = alibi
    served = program.generate(params, [1, 2], 9, temperature=0, backend="kernel")
    text, newest = [1, 2], program.compile("newest", backend="kernel")
    while len(text) < 11:
        text.append(int(newest(params, np.array([text])).argmax()))
    assert served == text[2:]
